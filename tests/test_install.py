"""From a built wheel, in a new environment outside the checkout."""

import json
import subprocess
import sys
import venv
from pathlib import Path

import pandas as pd
import pytest
from support import CHOLESTEROL, ROOT, close


@pytest.mark.install
def test_the_wheel_does_the_main_job():
    def run(*command):
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout

    run(sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", "dist", ROOT)
    venv.create("env", with_pip=True)
    run("env/bin/pip", "install", "--quiet", *Path("dist").glob("*.whl"))
    fit = json.loads(run("env/bin/regress", CHOLESTEROL, "chol ~ meds", "--json"))
    close(fit["correlation"], pd.read_csv(CHOLESTEROL)[["chol", "meds"]].corr().chol.meds)
    assert "┌" in run("env/bin/python", "-m", "regcli", CHOLESTEROL, "chol ~ meds", "--plot")
    shown = f"import regcli; print(regcli.fit({str(CHOLESTEROL)!r}, 'chol ~ meds')._repr_html_())"
    assert "<table>" in run("env/bin/python", "-c", shown)
    assert list(Path("env").glob("lib/*/site-packages/regcli/py.typed"))
