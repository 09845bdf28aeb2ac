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
# For each shell: the flag that skips the user's settings, and the line that loads the completion.
SHELLS = {
    "bash": ("--norc", f'eval "$({SOURCE})"'),
    "zsh": ("-f", f'autoload compinit; compinit -u -D; eval "$({SOURCE})"'),
    "fish": ("--private", f"{SOURCE} | source"),
}


def type_into(shell, flag, lines):
    """Type lines into an interactive shell, and wait until it has run each of them."""
    process, terminal = pty.fork()
    if process == 0:
        settings = {"HOME": os.path.abspath("home"), "TERM": "xterm"}
        os.execvpe(shell, [shell, flag, "-i"], os.environ | settings)
    try:
        for number, line in enumerate(lines):
            marker = f"home/{number}"
            os.write(terminal, f"{line}; touch {marker}\n".encode())
            wait_for_file(marker, terminal)
    finally:
        os.kill(process, signal.SIGKILL)
        os.waitpid(process, 0)
        os.close(terminal)


def wait_for_file(path, terminal):
    """Keep reading from the terminal meanwhile, so that the shell never blocks on its output."""
    deadline = time.monotonic() + 30
    shown = b""
    while not os.path.exists(path):
        assert time.monotonic() < deadline, shown[-300:]
        readable, _, _ = select.select([terminal], [], [], 0.02)
        if readable:
            shown += os.read(terminal, 65536)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("shell", SHELLS)
def test_a_completed_name_is_never_run(shell):
    if not shutil.which(shell):
        pytest.skip(f"needs {shell}")
    os.mkdir("home")
    names_with_commands = {"a": "touch ran", "b": "b$(touch ran)", "c": "c's;touch ran"}
    write("d.csv", synthetic().rename(columns=names_with_commands))
    typed = ['"y ~ tou', "'y ~ tou", "y~tou", "-y y -x tou", "'y ~ b", "y~b", "-y y -x c"]
    flag, setup = SHELLS[shell]
    lines = [f"regress --get nobs d.csv {start}\t >> out" for start in typed]
    type_into(shell, flag, [setup.format(shell), *lines])
    assert sorted(os.listdir()) == ["d.csv", "home", "out"]
    assert Path("out").read_text().split() == ["240"] * len(typed)
