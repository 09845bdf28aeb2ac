"""Against a real Dask scheduler and workers, as processes on loopback."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
from distributed import Client
from support import shell, synthetic, write

from regcli.sources.table import Table

pytestmark = pytest.mark.xdist_group("cluster")

MODEL = ["y ~ poly(a, 2) + g*b", "--block-size", 20_000]


def free_address():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"tcp://127.0.0.1:{probe.getsockname()[1]}"


class Cluster:
    def __init__(self, folder):
        self.address, self.folder, self.processes = free_address(), folder, []
        port = self.address.rpartition(":")[2]
        self.start("scheduler", "--port", port, "--no-dashboard")

    def start(self, *arguments):
        local = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0"]
        command = [sys.executable, "-m", "dask", *arguments, *local]
        self.processes.append(subprocess.Popen(command, cwd=self.folder, stderr=subprocess.DEVNULL))
        return self.processes[-1]

    def add_worker(self):
        return self.start("worker", self.address, "--nthreads", "1", "--no-nanny", "--no-dashboard")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    cluster = Cluster(tmp_path_factory.mktemp("cluster"))
    try:
        cluster.add_worker(), cluster.add_worker()
        with Client(cluster.address, timeout=60, set_as_default=False) as cluster.client:
            cluster.client.wait_for_workers(2, timeout=60)
            yield cluster
    finally:
        for process in cluster.processes:
            process.kill()
            process.wait()


@pytest.fixture
def data():
    frame = synthetic(rows=3000)
    frame["note"] = 'a,b,c,d,e,f,g,h,i,j\n1,2,3,4,5,6,7,8,9,0\n"'  # misleads the cutter
    return write("d.csv", frame.assign(note=frame.note.where(frame.index % 3 == 0, "")))


@pytest.mark.parametrize(
    "options",
    [
        ["--diagnose", "--weights", "w", "--se", "hc3", "--where", "h == 'no'"],
        ["--by", "h", "--cluster", "firm", "--cluster", "year"],
        ["--se", "hac"],
        ["y ~ c | a ~ b + w", "--cluster", "firm"],
        ["diff(y) ~ lag(b)", "--time", "line", "--panel", "h", "--se", "hac"],
        ["y ~ ns(a, 3) + g*b", "--means", "g", "--slopes", "a", "--cv"],
    ],
)
def test_the_same_figures_as_a_local_run(regress, cluster, data, options):
    local = regress.json(data, *MODEL, *options)
    assert regress.json(data, *MODEL, *options, "--scheduler", cluster.address) == local


def test_a_family_too(regress, cluster, data):
    fit = [data, "I(y > 5) ~ a + g", "--family", "probit", "--means", "g", "--block-size", 20_000]
    assert regress.json(*fit, "--scheduler", cluster.address) == regress.json(*fit)


def test_parquet_row_groups_and_check(regress, cluster):
    synthetic(rows=3000).to_parquet("d.parquet", row_group_size=700)
    slope = regress.ok("d.parquet", "y ~ a + g", "--get", "coef(a)").strip()
    check = ["check", "d.parquet", "y ~ a + g", "--scheduler", cluster.address, "--assert"]
    assert [regress(*check, f"abs(coef(a) - {slope}) {mark} 1e-12").status for mark in "<>"] == [
        0,
        1,
    ]


def test_a_bad_row_keeps_its_file_and_line(regress, cluster):
    good = "y,x\n" + "1,2\n3,5\n" * 4000
    for bad, words in (("1,2,3", "3 fields"), ("1,?", "'?'"), ("1,0", "infinite")):
        files = write("a.csv", good), write("b.csv", good + bad + "\n1,2\n")
        said = regress.refused(
            *files, "y ~ log(x)", "--block-size", 9000, "--scheduler", cluster.address
        )
        assert "b.csv, line 8002" in said
        assert words in said


def test_what_is_not_served_is_refused_by_name(regress, cluster, data):
    remote = ["--scheduler", cluster.address]
    assert "fixed effects" in regress.refused(data, "y ~ a | firm", *remote, status=2)
    assert "standard input" in regress.refused("y ~ x", *remote, stdin="y,x\n1,2\n", status=2)
    assert "--plot" in regress.refused(data, "y ~ a", "--plot", *remote, status=2)


def test_a_worker_killed_in_mid_run(regress, cluster):
    data, victim = write("d.csv", synthetic(rows=30_000)), cluster.add_worker()
    cluster.client.wait_for_workers(3, timeout=60)
    (address,) = (
        worker for worker, pid in cluster.client.run(os.getpid).items() if pid == victim.pid
    )
    command = ["regress", data, *map(str, MODEL), "--json", "--scheduler", cluster.address]
    run = subprocess.Popen(command, stdout=subprocess.PIPE)
    while len(cluster.client.has_what([address])[address]) < 15:
        assert run.poll() is None
        time.sleep(0.01)
    victim.kill()
    assert run.poll() is None
    assert json.loads(run.communicate(timeout=100)[0]) == regress.json(data, *MODEL)


def test_an_unreachable_scheduler(data):
    run = shell(f"regress d.csv 'y ~ a' --scheduler {free_address()}")
    assert (
        run.returncode,
        "no Dask scheduler answers" in run.stderr,
        "Traceback" in run.stderr,
    ) == (3, True, False)


def test_a_stalled_scheduler_is_reported(regress, cluster, data, monkeypatch):
    scheduler, append = cluster.processes[0], Table.append

    def append_and_stall(*arguments):
        append(*arguments)
        scheduler.send_signal(signal.SIGSTOP)

    monkeypatch.setattr(Table, "append", append_and_stall)
    monkeypatch.setattr("regcli.execute.dask_cluster._STALL_SECONDS", 0.5)
    try:
        assert "stopped answering" in regress.refused(data, *MODEL, "--scheduler", cluster.address)
    finally:
        scheduler.send_signal(signal.SIGCONT)


def test_a_file_replaced_under_the_workers(regress, cluster, data, monkeypatch):
    append = Table.append

    def append_and_replace(*arguments):
        append(*arguments)
        os.replace(shutil.copy2(data, "new.csv"), data)

    monkeypatch.setattr(Table, "append", append_and_replace)
    assert "changed while" in regress.refused(data, *MODEL, "--scheduler", cluster.address)


def test_a_scheduler_of_another_version(regress, data, monkeypatch):
    def connect(*arguments, **settings):
        raise TypeError("Scheduler.identity() got an unexpected keyword argument 'n_workers'")

    monkeypatch.setattr("distributed.Client", connect)
    assert "same version of Dask" in regress.refused(data, "y ~ a", "--scheduler", free_address())


def test_a_baseline_is_saved_and_checked_alike(regress, cluster, data):
    runs = []
    for where in ([], ["--scheduler", cluster.address]):
        regress.ok(data, "y ~ a + g", "--batch", "year", "--save", "m.json", *where)
        check = regress("check", data, "--baseline", "m.json", "--json", *where)
        runs.append((Path("m.json").read_text(), check.status, check.out))
    assert runs[0] == runs[1]
    assert runs[0][1] == 1  # all six years at once are too many rows
