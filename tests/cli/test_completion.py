"""Completion in real shells, on a real terminal."""

import os
import select
import shutil
import signal
import time
from pathlib import Path

import pytest
from support import synthetic, write

pty = pytest.importorskip("pty")
SOURCE = "_REGRESS_COMPLETE={}_source regress"
SHELLS = {
    "bash": ("--norc", f'eval "$({SOURCE})"'),
    "zsh": ("-f", f'autoload compinit; compinit -u -D; eval "$({SOURCE})"'),
    "fish": ("--private", f"{SOURCE} | source"),
}


def type_into(shell, flag, lines):
    process, terminal = pty.fork()
    if not process:
        home = {"HOME": os.path.abspath("home"), "TERM": "xterm"}
        os.execvpe(shell, [shell, flag, "-i"], os.environ | home)
    try:
        for number, line in enumerate(lines):
            os.write(terminal, f"{line}; touch home/{number}\n".encode())
            deadline, shown = time.monotonic() + 30, b""
            while not os.path.exists(f"home/{number}"):
                assert time.monotonic() < deadline, shown[-300:]
                if select.select([terminal], [], [], 0.02)[0]:
                    shown += os.read(terminal, 65536)
    finally:
        os.kill(process, signal.SIGKILL)
        os.waitpid(process, 0)
        os.close(terminal)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("shell", SHELLS)
def test_a_completed_name_is_never_run(shell):
    if not shutil.which(shell):
        pytest.skip(f"needs {shell}")
    os.mkdir("home")
    odd = {"a": "touch ran", "b": "b$(touch ran)", "c": "c's;touch ran"}
    write("d.csv", synthetic().rename(columns=odd))
    typed = ['"y ~ tou', "'y ~ tou", "y~tou", "-y y -x tou", "'y ~ b", "y~b", "-y y -x c"]
    flag, setup = SHELLS[shell]
    lines = [f"regress --get nobs d.csv {own}\t >> out" for own in typed]
    type_into(shell, flag, [setup.format(shell), *lines])
    assert sorted(os.listdir()) == ["d.csv", "home", "out"]
    assert Path("out").read_text().split() == ["240"] * len(typed)
