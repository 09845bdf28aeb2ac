"""The real process, in real pipelines and on a real terminal."""

import os
import shutil
import signal
import stat
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest
from support import CHOLESTEROL, close, shell, synthetic, write

from regcli import __version__

pytestmark = pytest.mark.skipif(os.name != "posix", reason="uses bash, signals and ptys")


@pytest.fixture
def data():
    return write("d.csv", synthetic(rows=20_000))


def on_terminal(command):
    """Run a shell command on a terminal, and return its status and all that it shows."""
    import pty

    reader, terminal = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
    process = subprocess.Popen(
        ["bash", "-c", command], env=os.environ | {"TERM": "xterm"}, **streams
    )
    os.close(terminal)
    shown = b""
    with suppress(OSError):  # Linux reports the end of a terminal's output as an error
        while chunk := os.read(reader, 65536):
            shown += chunk
    os.close(reader)
    return process.wait(), shown.decode()


def restore_default_signals():
    """Undo what a child inherits if pytest runs under nohup or as a script's background job."""
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def ignore_hangups():
    """Do what nohup does."""
    signal.signal(signal.SIGHUP, signal.SIG_IGN)


def save_model_and_signal(data, signal_number, set_up=restore_default_signals):
    """Run --save in a process that sends itself a signal just before the file is complete."""
    script = (
        "import os\n"
        f"os.fsync = lambda _: os.kill(os.getpid(), {signal_number})\n"
        "import regcli.__main__"
    )
    command = [sys.executable, "-c", script, data, "y ~ b", "--save", "m.json"]
    return subprocess.run(command, preexec_fn=set_up)


def test_a_closed_pipe_ends_quietly(data):
    run = shell("set -o pipefail; regress d.csv 'y ~ a' --residuals --format csv | head -1")
    assert (run.returncode, run.stderr) == (0, "")
    assert run.stdout.count("\n") == 1


def test_a_closed_pipe_does_not_hide_a_failed_check(data):
    run = shell("set -o pipefail; regress check d.csv y~a --assert 'nobs < 1' | true")
    assert run.returncode == 1


@pytest.mark.skipif(not shutil.which("jq"), reason="needs jq")
def test_through_gzip_and_jq(data):
    run = shell(
        "gzip -c d.csv | regress y~a --json --residuals | jq '.r_squared, (.residuals | length)'"
    )
    frame = synthetic(rows=20_000)
    close(run.stdout.split(), [frame.y.corr(frame.a) ** 2, 20_000])


def test_process_substitution(data):
    assert shell("regress <(cat d.csv) y~a --get nobs").stdout == "20000\n"


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
@pytest.mark.parametrize(
    "ending", ["> /dev/full", "--residuals --json > /dev/full", "--save /dev/full"]
)
def test_a_full_disk(data, ending):
    run = shell(f"regress d.csv 'y ~ a' {ending}")
    assert (run.returncode, run.stderr.count("\n")) == (3, 1)
    assert "No space left" in run.stderr


def test_closed_standard_output(data):
    assert "standard output is closed" in shell("regress d.csv y~a >&-").stderr


def test_closed_standard_input():
    assert "no input" in shell("regress y~a <&-").stderr


@pytest.fixture
def old_model(data):
    """Save a model as m.json, and return the content of the file."""
    shell("regress d.csv 'y ~ a' --save m.json", check=True)
    return Path("m.json").read_bytes()


def test_a_failed_write_leaves_the_old_model(old_model):
    run = shell("ulimit -f 1; regress d.csv 'y ~ a*g' --save m.json")
    assert run.returncode == 3
    assert sorted(os.listdir()) == ["d.csv", "m.json"]
    assert Path("m.json").read_bytes() == old_model


def test_a_killed_write_leaves_the_old_model(data, old_model):
    run = save_model_and_signal(data, signal.SIGKILL)
    assert run.returncode == -signal.SIGKILL
    assert Path("m.json").read_bytes() == old_model


@pytest.mark.parametrize("mode", [0o600, 0o664], ids=oct)
def test_an_overwritten_file_keeps_its_permissions(regress, data, mode):
    path = Path(write("m.json", "earlier"))
    path.chmod(mode)
    regress.ok(data, "y ~ a", "--save", path)
    assert path.read_text().startswith("{")
    assert stat.S_IMODE(path.stat().st_mode) == mode


@pytest.mark.parametrize(
    "opening",
    [b"y,x\n1,2\n", b"\x1f\x8b\x08" + bytes(7) + b"\x00\xff\xff\x00\x00" + b"y" * 99],
    ids=["text", "gzip"],
)
def test_ctrl_c_on_a_stalled_pipe(opening):
    process = subprocess.Popen(
        ["regress", "y ~ x"],
        stdin=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=restore_default_signals,
    )
    process.stdin.write(opening)
    process.stdin.flush()
    time.sleep(1.5)
    process.send_signal(signal.SIGINT)
    assert (process.wait(20), process.stderr.read()) == (130, b"")
    process.stdin.close()
    process.stderr.close()


def test_a_terminal_is_not_read_as_input():
    status, shown = on_terminal("regress 'y ~ a'")
    assert status == 2
    assert "no input" in shown


def test_a_terminal_gets_only_some_of_the_residuals(data):
    status, shown = on_terminal("regress d.csv 'y ~ a' --residuals")
    assert status == 0
    assert shown.count("\n") < 45
    assert "--format csv" in shown


def test_a_terminal_shows_the_progress_of_a_slow_run(data):
    slow_input = "(head -9000 d.csv; sleep 2; tail -9000 d.csv)"
    _, shown = on_terminal(f"{slow_input} | regress 'y ~ a' --block-size 9000 > out")
    assert "Reading standard input" in shown


def test_control_codes_in_csv_do_not_reach_a_terminal():
    write("e.csv", "y,x,n\n1,1,\x1b[2J\n2,3,b\n4,4,c\n")
    _, shown = on_terminal("regress e.csv y~x --residuals --format csv")
    assert "\x1b[2J" not in shown


def imported_modules(arguments, status):
    """Run the command, check its status, and return the names of the modules that it imported."""
    command = [sys.executable, "-X", "importtime", "-m", "regcli", *arguments]
    run = subprocess.run(command, capture_output=True, text=True)
    assert run.returncode == status
    modules = {line.rpartition("|")[2].strip() for line in run.stderr.splitlines()}
    assert "click" in modules
    return modules


@pytest.mark.parametrize("command", ["", "predict", "check", "describe"])
def test_help_loads_no_large_library(command):
    modules = imported_modules([*command.split(), "--help"], status=0)
    assert not modules & {"numpy", "pyarrow", "rich"}


@pytest.mark.parametrize("options", ["--se robust", "--plot residual", "--json --format csv"])
def test_a_usage_error_does_not_load_numpy(options):
    assert "numpy" not in imported_modules([CHOLESTEROL, "chol~meds", *options.split()], status=2)


@pytest.mark.parametrize(
    ("arguments", "unneeded"),
    [
        ("chol~meds*breakfast", {"pandas", "scipy", "matplotlib", "uniplot", "rich"}),
        ("chol~meds --residuals --format csv", {"pandas", "scipy"}),
        ("chol~meds|breakfast --json --diagnose", {"pandas", "scipy"}),
    ],
    ids=["fit", "csv", "fixed effects"],
)
def test_a_small_run_loads_only_what_it_needs(arguments, unneeded):
    assert not unneeded & imported_modules([CHOLESTEROL, *arguments.split()], status=0)


def test_version():
    assert shell("regress --version").stdout == f"regress {__version__}\n"


@pytest.mark.parametrize(
    ("line", "completion"),
    [
        ("regress d.csv -y ye", "year"),
        ("regress d.csv y~a+fi", "y~a+firm"),
        ("regress describe d.csv fi", "firm"),
        ("regress pre", "predict"),
        ("regress d.csv --clu", "--cluster"),
    ],
)
def test_completion_of_the_last_word(data, line, completion):
    settings = {
        "_REGRESS_COMPLETE": "bash_complete",
        "COMP_WORDS": line,
        "COMP_CWORD": str(len(line.split()) - 1),
    }
    run = shell("regress", env=os.environ | settings)
    assert run.stdout.split() == [f"plain,{completion}"]


@pytest.mark.parametrize(
    "command",
    [
        "regress d.csv y~a --save /dev/stdout >> log",
        "regress d.csv y~a --save /dev/fd/3 3>> log",
        "regress check d.csv y~a --assert 'nobs > 0' --junit /dev/stderr 2>> log",
        "ln -s /dev/stdout link; regress d.csv y~a --save link >> log",
    ],
)
def test_a_log_is_added_to(data, command):
    write("log", "earlier\n")
    shell(command, check=True)
    assert Path("log").read_text().startswith(("earlier\n{", "earlier\n<?xml"))


def test_the_file_that_takes_standard_output_is_not_replaced(data):
    write("log", "earlier\n")
    assert shell("regress d.csv y~a --save log >> log").returncode == 2
    assert Path("log").read_text() == "earlier\n"


def test_a_read_only_file_is_not_replaced(data):
    write("log", "earlier\n")
    assert "read-only" in shell("chmod a-w log; regress d.csv y~a --save log").stderr
    assert Path("log").read_text() == "earlier\n"


@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
def test_a_stopped_write_leaves_no_draft(data, name):
    signal_number = getattr(signal, name)
    run = save_model_and_signal(data, signal_number)
    assert run.returncode == -signal_number
    assert os.listdir() == ["d.csv"]


def test_a_hangup_does_not_stop_a_run_under_nohup(data):
    run = save_model_and_signal(data, signal.SIGHUP, set_up=ignore_hangups)
    assert run.returncode == 0
    assert sorted(os.listdir()) == ["d.csv", "m.json"]


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        ("--help > /dev/full", 3),
        ("check --help > /dev/full", 3),
        ("--version > /dev/full", 3),
        ("2> /dev/full", 2),
        ("--no-such-option 2> /dev/full", 2),
        ("absent.csv y~x 2> /dev/full", 3),
        ("absent.csv y~x 2>&-", 3),
        ("--no-such-option 2>&-", 2),
    ],
)
def test_a_failed_write_never_looks_like_a_failed_check(arguments, status):
    run = shell(f"regress {arguments}")
    assert run.returncode == status
    assert "internal" not in run.stderr


def test_a_broken_config_overwrites_no_file_but_junit(regress):
    """The file may be an input, since the config that names the inputs cannot be read."""
    write("c.toml", "[[check")
    write("input.csv", "y,x\n1,2\n")
    regress.refused("check", "--config", "c.toml", "--junit", "input.csv", status=2)
    assert Path("input.csv").read_text() == "y,x\n1,2\n"
