"""The real process, in real pipelines and on a real terminal."""

import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support import CHOLESTEROL, close, shell, synthetic, write

from regcli import __version__

pytestmark = pytest.mark.skipif(os.name != "posix", reason="uses bash, signals and ptys")


@pytest.fixture
def data():
    return write("d.csv", synthetic(rows=20_000))


def on_terminal(command):
    """All that a terminal shows of a shell command."""
    import pty

    reader, terminal = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
    process = subprocess.Popen(
        ["bash", "-c", command], env=os.environ | {"TERM": "xterm"}, **streams
    )
    os.close(terminal)
    shown = b""
    try:
        while chunk := os.read(reader, 65536):
            shown += chunk
    except OSError:
        pass
    os.close(reader)
    return process.wait(), shown.decode()


def test_a_closed_pipe_ends_quietly(data):
    run = shell("set -o pipefail; regress d.csv 'y ~ a' --residuals --format csv | head -1")
    assert (run.returncode, run.stderr, run.stdout.count("\n")) == (0, "", 1)
    assert (
        shell("set -o pipefail; regress check d.csv y~a --assert 'nobs < 1' | true").returncode == 1
    )


@pytest.mark.skipif(not shutil.which("jq"), reason="needs jq")
def test_through_gzip_and_jq(data):
    run = shell(
        "gzip -c d.csv | regress y~a --json --residuals | jq '.r_squared, (.residuals | length)'"
    )
    close(run.stdout.split(), [synthetic(rows=20_000)[["y", "a"]].corr().y.a ** 2, 20_000])
    assert shell("regress <(cat d.csv) y~a --get nobs").stdout == "20000\n"


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
@pytest.mark.parametrize(
    "ending", ["> /dev/full", "--residuals --json > /dev/full", "--save /dev/full"]
)
def test_a_full_disk(data, ending):
    run = shell(f"regress d.csv 'y ~ a' {ending}")
    assert (run.returncode, run.stderr.count("\n")) == (3, 1)
    assert "No space left" in run.stderr


def test_closed_standard_streams(data):
    assert "standard output is closed" in shell("regress d.csv y~a >&-").stderr
    assert "no input" in shell("regress y~a <&-").stderr


def test_a_failed_or_killed_write_leaves_the_old_model(data):
    shell("regress d.csv 'y ~ a' --save m.json", check=True)
    old = Path("m.json").read_bytes()
    run = shell("ulimit -f 1; regress d.csv 'y ~ a*g' --save m.json")
    assert (run.returncode, sorted(os.listdir())) == (3, ["d.csv", "m.json"])
    killer = "import os; os.fsync = lambda _: os.kill(os.getpid(), 9); import regcli.__main__"
    killed = subprocess.run([sys.executable, "-c", killer, data, "y ~ b", "--save", "m.json"])
    assert (killed.returncode, Path("m.json").read_bytes()) == (-9, old)


@pytest.mark.parametrize(
    "opening", [b"y,x\n1,2\n", b"\x1f\x8b\x08" + bytes(7) + b"\x00\xff\xff\x00\x00" + b"y" * 99]
)
def test_ctrl_c_on_a_stalled_pipe(opening):
    process = subprocess.Popen(["regress", "y ~ x"], stdin=subprocess.PIPE, stderr=subprocess.PIPE)
    process.stdin.write(opening)
    process.stdin.flush()
    time.sleep(1.5)
    process.send_signal(signal.SIGINT)
    assert (process.wait(20), process.stderr.read()) == (130, b"")
    process.stdin.close(), process.stderr.close()


def test_on_a_terminal(data):
    status, shown = on_terminal("regress 'y ~ a'")
    assert (status, "no input" in shown) == (2, True)
    status, shown = on_terminal("regress d.csv 'y ~ a' --residuals")
    assert (status, shown.count("\n") < 45, "--format csv" in shown) == (0, True, True)
    slow = "(head -9000 d.csv; sleep 2; tail -9000 d.csv) | regress 'y ~ a' --block-size 9000 > out"
    assert "Reading standard input" in on_terminal(slow)[1]
    write("e.csv", "y,x,n\n1,1,\x1b[2J\n2,3,b\n4,4,c\n")
    assert "\x1b[2J" not in on_terminal("regress e.csv y~x --residuals --format csv")[1]


@pytest.mark.parametrize(
    ("arguments", "spared"),
    [
        ("--help", {"numpy", "pyarrow", "rich"}),
        (f"{CHOLESTEROL} chol~meds --se robust", {"numpy"}),
        (f"{CHOLESTEROL} chol~meds --plot residual", {"numpy"}),
        (
            f"{CHOLESTEROL} chol~meds*breakfast",
            {"pandas", "scipy", "matplotlib", "uniplot", "rich"},
        ),
        (f"{CHOLESTEROL} chol~meds --residuals --format csv", {"pandas", "scipy"}),
        (f"{CHOLESTEROL} chol~meds|breakfast --json --diagnose", {"pandas", "scipy"}),
    ],
    ids=["help", "choice", "plot", "fit", "csv", "effects"],
)
def test_a_small_run_loads_only_what_it_needs(arguments, spared):
    command = [sys.executable, "-X", "importtime", "-m", "regcli", *arguments.split()]
    run = subprocess.run(command, capture_output=True, text=True)
    assert run.returncode == (2 if spared == {"numpy"} else 0)
    loaded = {line.rpartition("|")[2].strip() for line in run.stderr.splitlines()}
    assert "click" in loaded
    assert not spared & loaded


def test_version_and_completion(data):
    assert shell("regress --version").stdout == f"regress {__version__}\n"

    def offered(words):
        settings = {
            "_REGRESS_COMPLETE": "bash_complete",
            "COMP_WORDS": words,
            "COMP_CWORD": str(len(words.split()) - 1),
        }
        return shell("regress", env=os.environ | settings).stdout.split()

    assert offered("regress d.csv -y ye") == ["plain,year"]
    assert offered("regress d.csv y~a+fi") == ["plain,y~a+firm"]
    assert offered("regress describe d.csv fi") == ["plain,firm"]
    assert offered("regress pre") == ["plain,predict"]
    assert offered("regress d.csv --clu") == ["plain,--cluster"]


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


def test_a_log_or_a_read_only_file_is_not_replaced(data):
    write("log", "earlier\n")
    assert shell("regress d.csv y~a --save log >> log").returncode == 2
    assert "read-only" in shell("chmod a-w log; regress d.csv y~a --save log").stderr
    assert Path("log").read_text() == "earlier\n"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_stopped_write_leaves_no_draft(data, number):
    stop = f"import os; os.fsync = lambda _: os.kill(os.getpid(), {number}); import regcli.__main__"
    run = subprocess.run([sys.executable, "-c", stop, data, "y ~ b", "--save", "m.json"])
    assert (run.returncode, os.listdir()) == (-number, ["d.csv"])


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
    assert (run.returncode, "internal" in run.stderr) == (status, False)
