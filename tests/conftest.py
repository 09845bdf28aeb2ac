import io
import json
import os
import re
import sys
from pathlib import Path
from typing import NamedTuple

# As the command does; it also keeps parallel test processes from crowding each other.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import pytest
from hypothesis import HealthCheck, settings
from support import shell

from regcli.cli.main import main

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.register_profile(
    "thorough", settings.get_profile("seeded"), derandomize=False, max_examples=3000
)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "seeded"))


class Run(NamedTuple):
    status: int
    out: str
    err: str


class Regress:
    """The command, run in this process. With None for its arguments, it takes the process's own."""

    def __call__(self, *arguments, stdin=b""):
        data = stdin.encode() if isinstance(stdin, str) else stdin
        streams = [io.TextIOWrapper(io.BytesIO(own), "utf-8") for own in (data, b"", b"")]
        usual = sys.stdin, sys.stdout, sys.stderr
        sys.stdin, sys.stdout, sys.stderr = streams
        try:
            status = main(None if arguments == (None,) else list(map(str, arguments)))
        finally:
            sys.stdin, sys.stdout, sys.stderr = usual
        for stream in streams[1:]:
            stream.flush()
        return Run(status, *(stream.buffer.getvalue().decode() for stream in streams[1:]))

    def ok(self, *arguments, **more):
        run = self(*arguments, **more)
        assert run.status == 0, run.err
        return run.out

    def json(self, *arguments, **more):
        def refuse(constant):
            raise AssertionError(f"{constant} is not JSON")

        return json.loads(self.ok(*arguments, "--json", **more), parse_constant=refuse)

    def refused(self, *arguments, status=3, **more):
        run = self(*arguments, **more)
        assert (run.status, run.out) == (status, ""), run.err
        return run.err

    def remedies(self, *arguments, **more):
        """The options that an error offers, as bash reads them when they are pasted."""
        run = self(*arguments, **more)
        assert run.status in (2, 3), run.out
        offered = re.findall(", add: (.*)", run.err)
        return [shell(f"printf '%s\\0' {line}").stdout.split("\0")[:-1] for line in offered]


@pytest.fixture
def regress():
    return Regress()


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    """Each test has an empty folder, a plain terminal, and the command on its PATH."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("REGRESS_DEBUG", "1")
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setattr("locale.getencoding", lambda: "UTF-8")
    for name in ("COLUMNS", "FORCE_COLOR", "NO_COLOR"):
        monkeypatch.delenv(name, raising=False)
