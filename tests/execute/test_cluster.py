"""Runs on a real Dask scheduler and workers, which are processes on the loopback interface."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from distributed import Client
from pyarrow import parquet
from support import shell, synthetic, write

import regcli
from regcli.errors import UsageError
from regcli.execute import dask_cluster
from regcli.execute.executor import Task
from regcli.sources.table import Table

pytestmark = pytest.mark.xdist_group("cluster")

MODEL = ["y ~ poly(a, 2) + g*b", "--block-size", 20_000]


def free_address():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        _, port = probe.getsockname()
        return f"tcp://127.0.0.1:{port}"


class Cluster:
    """A Dask scheduler, and the workers that are added to it."""

    def __init__(self, folder):
        self.address = free_address()
        self.option = ["--scheduler", self.address]
        self.folder = folder
        self.processes = []
        _, _, port = self.address.rpartition(":")
        self.scheduler = self.start("scheduler", "--port", port, "--no-dashboard")

    def start(self, *arguments):
        loopback_only = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0"]
        command = [sys.executable, "-m", "dask", *arguments, *loopback_only]
        process = subprocess.Popen(command, cwd=self.folder, stderr=subprocess.DEVNULL)
        self.processes.append(process)
        return process

    def add_worker(self):
        return self.start("worker", self.address, "--nthreads", "1", "--no-nanny", "--no-dashboard")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    cluster = Cluster(tmp_path_factory.mktemp("cluster"))
    try:
        cluster.add_worker()
        cluster.add_worker()
        with Client(cluster.address, timeout=60, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=60)
            cluster.client = client
            yield cluster
    finally:
        for process in cluster.processes:
            process.kill()
            process.wait()


@pytest.fixture
def data():
    # Every third row has a quoted cell that looks like rows, to mislead the split into blocks.
    frame = synthetic(rows=3000)
    frame["note"] = ""
    frame.loc[frame.index % 3 == 0, "note"] = 'a,b,c,d,e,f,g,h,i,j\n1,2,3,4,5,6,7,8,9,0\n"'
    return write("d.csv", frame)


def after_each_block(monkeypatch, action):
    """Call `action` each time that a parsed block is added to a table."""
    append = Table.append

    def append_and_act(*arguments):
        append(*arguments)
        action()

    monkeypatch.setattr(Table, "append", append_and_act)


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
def test_a_fit_equals_the_local_one(regress, cluster, data, options):
    local = regress.json(data, *MODEL, *options)
    assert regress.json(data, *MODEL, *options, *cluster.option) == local


def test_a_probit_fit_equals_the_local_one(regress, cluster, data):
    fit = [data, "I(y > 5) ~ a + g", "--family", "probit", "--means", "g", "--block-size", 20_000]
    assert regress.json(*fit, *cluster.option) == regress.json(*fit)


@pytest.mark.parametrize(("comparison", "status"), [("<", 0), (">", 1)])
def test_a_check_of_parquet_row_groups(regress, cluster, comparison, status):
    synthetic(rows=3000).to_parquet("d.parquet", row_group_size=700)
    local_slope = regress.ok("d.parquet", "y ~ a + g", "--get", "coef(a)").strip()
    assertion = f"abs(coef(a) - {local_slope}) {comparison} 1e-12"
    run = regress("check", "d.parquet", "y ~ a + g", *cluster.option, "--assert", assertion)
    assert run.status == status


def test_a_baseline_is_saved_and_checked_as_it_is_locally(regress, cluster, data):
    def save_and_check(*options):
        regress.ok(data, "y ~ a + g", "--batch", "year", "--save", "m.json", *options)
        check = regress("check", data, "--baseline", "m.json", "--json", *options)
        return Path("m.json").read_text(), check

    local_model, local_check = save_and_check()
    remote_model, remote_check = save_and_check(*cluster.option)
    assert remote_model == local_model
    assert remote_check.out == local_check.out
    # The check fails, because all six years at once are too many rows for one batch.
    assert remote_check.status == local_check.status == 1


@pytest.mark.parametrize(
    ("bad_row", "reason"), [("1,2,3", "3 fields"), ("1,?", "'?'"), ("1,0", "infinite")]
)
def test_an_error_names_the_file_and_line_of_a_bad_row(regress, cluster, bad_row, reason):
    good_rows = "y,x\n" + "1,2\n3,5\n" * 4000
    files = [write("a.csv", good_rows), write("b.csv", good_rows + bad_row + "\n1,2\n")]
    message = regress.refused(*files, "y ~ log(x)", "--block-size", 9000, *cluster.option)
    assert "b.csv, line 8002" in message
    assert reason in message


@pytest.mark.parametrize(
    "model",
    [
        ["y ~ a + g | firm + year", "--cluster", "firm", "--diagnose", "--slopes", "a"],
        ["y ~ a | firm + year", "--weights", "w", "--se", "hc3", "--by", "h"],
        ["y ~ a | firm^year + g", "--se", "jackknife:firm"],
        ["y ~ c | firm + year | a ~ b + w", "--cluster", "firm", "--cluster", "g"],
        ["I(y > 5) ~ a | firm^year + g", "--family", "poisson"],
        ["y ~ a | firm^year^g + h^year"],  # Many levels are singletons.
    ],
)
def test_a_fit_with_fixed_effects_equals_the_local_one(regress, cluster, data, model):
    fit = [data, *model, "--block-size", 20_000]
    assert regress.json(*fit, *cluster.option) == regress.json(*fit)


def test_standard_input_is_refused(regress, cluster):
    message = regress.refused("y ~ x", *cluster.option, stdin="y,x\n1,2\n", status=2)
    assert "standard input" in message


def test_plots_are_refused(regress, cluster, data):
    assert "--plot" in regress.refused(data, "y ~ a", "--plot", *cluster.option, status=2)


def test_a_run_survives_the_loss_of_a_worker(regress, cluster):
    data = write("d.csv", synthetic(rows=30_000))
    victim = cluster.add_worker()
    cluster.client.wait_for_workers(3, timeout=60)
    address_by_pid = {pid: address for address, pid in cluster.client.run(os.getpid).items()}
    address = address_by_pid[victim.pid]

    command = ["regress", data, *map(str, MODEL), "--json", *cluster.option]
    run = subprocess.Popen(command, stdout=subprocess.PIPE)
    # The worker is killed once it holds some results, and while the run still needs them.
    while len(cluster.client.has_what([address])[address]) < 15:
        assert run.poll() is None
        time.sleep(0.01)
    victim.kill()
    assert run.poll() is None

    output, _ = run.communicate(timeout=100)
    assert json.loads(output) == regress.json(data, *MODEL)


def test_an_unreachable_scheduler_is_reported(data):
    run = shell(f"regress {data} 'y ~ a' --scheduler {free_address()}")
    assert run.returncode == 3
    assert "No Dask scheduler responds" in run.stderr
    assert "Traceback" not in run.stderr


def test_a_stalled_scheduler_is_reported(regress, cluster, data, monkeypatch):
    after_each_block(monkeypatch, lambda: cluster.scheduler.send_signal(signal.SIGSTOP))
    monkeypatch.setattr("regcli.execute.dask_cluster._STALL_SECONDS", 0.5)
    try:
        assert "stopped responding" in regress.refused(data, *MODEL, *cluster.option)
    finally:
        cluster.scheduler.send_signal(signal.SIGCONT)


def test_a_file_that_is_replaced_during_the_run_is_reported(regress, cluster, data, monkeypatch):
    after_each_block(monkeypatch, lambda: os.replace(shutil.copy2(data, "new.csv"), data))
    assert "changed while" in regress.refused(data, *MODEL, *cluster.option)


def test_a_scheduler_of_another_version_is_reported(regress, data, monkeypatch):
    def connect(*arguments, **settings):
        raise TypeError("Scheduler.identity() got an unexpected keyword argument 'n_workers'")

    monkeypatch.setattr("distributed.Client", connect)
    assert "same version of Dask" in regress.refused(data, "y ~ a", "--scheduler", free_address())


@pytest.mark.filterwarnings("error")
def test_large_functions_and_results_need_few_tasks_and_give_no_warning(cluster):
    by_level = np.ones(2**22)  # 32 MB
    submitted = []

    def tasks():
        for number in range(8):
            submitted.append(number)
            yield Task(number)

    with closing(dask_cluster.Cluster(cluster.address)) as executor:
        for number, result in enumerate(executor.map(partial(np.multiply, by_level), tasks())):
            assert result[-1] == number
            assert len(submitted) - (number + 1) <= 4  # two for each worker


# Results for each row

SMALL_BLOCKS = ["--block-size", 20_000]


def assert_parts_equal_file(folder, file):
    assert len(list(Path(folder).glob("part-*.parquet"))) > 1
    assert parquet.read_table(folder).equals(parquet.read_table(file))
    assert pl.read_parquet(folder).equals(pl.read_parquet(file))
    pd.testing.assert_frame_equal(pd.read_parquet(folder), pd.read_parquet(file))


def contents(folder):
    return {str(path): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "model",
    [
        ["y ~ a + g", "y ~ b", "--weights", "w", "--where", "h == 'no'"],
        ["y ~ a", "--by", "g", "--huber"],
        ["y ~ a | firm + year", "--cluster", "firm"],
        ["I(y > 5) ~ a | year", "--family", "logit", "--by", "h"],
        ["diff(y) ~ lag(b)", "--time", "line", "--panel", "h"],
    ],
)
def test_the_workers_write_the_same_residuals(regress, cluster, data, model):
    command = [data, *model, "--residuals", *SMALL_BLOCKS]
    local = regress(*command, "-o", "local.parquet")
    assert regress(*command, "-o", "parts.parquet", *cluster.option) == local
    assert_parts_equal_file("parts.parquet", "local.parquet")


@pytest.mark.parametrize(
    ("formula", "options"),
    [("log(w) ~ a + g", []), ("y ~ a | firm + g", []), ("y ~ a + g", ["--solve", "a"])],
)
def test_the_workers_write_the_same_predictions(regress, cluster, data, formula, options):
    regress.ok(data, formula, "--where", "b > 0", "--save", "m.json")
    frame = synthetic(rows=1000)
    frame.loc[::7, "g"] = "unseen"
    frame.loc[::11, "a"] = np.nan
    frame.loc[900, "year"] = np.nan  # Only one part has a missing value in this column.
    files = [data, write("new.csv", frame.assign(note="1"))]

    command = ["predict", "m.json", *files, "--unseen", "missing", *options, *SMALL_BLOCKS]
    local = regress(*command, "-o", "local.parquet")
    assert local.status == 0
    assert regress(*command, "-o", "parts.parquet", *cluster.option) == local
    assert_parts_equal_file("parts.parquet", "local.parquet")
    read_back = ["y ~ line", "--get", "coef(line)"]
    slopes = [float(regress.ok(name, *read_back)) for name in ("parts.parquet", "local.parquet")]
    assert slopes[0] == pytest.approx(slopes[1])


@pytest.mark.parametrize("output_format", ["csv", "json"])
def test_rows_in_other_formats_equal_the_local_ones(regress, cluster, data, output_format):
    regress.ok(data, "y ~ a + g", "--save", "m.json")
    for command in (["predict", "m.json", data], [data, "y ~ a", "--residuals"]):
        command += [*SMALL_BLOCKS, "--format", output_format]
        assert regress.ok(*command, *cluster.option) == regress.ok(*command)


def test_python_collects_the_rows_from_a_cluster(cluster, data):
    local = regcli.fit(data, "y ~ a + g")
    remote = regcli.fit(data, "y ~ a + g", scheduler=cluster.address)
    pd.testing.assert_frame_equal(remote.residuals, local.residuals)
    predictions = remote.predict(data, scheduler=cluster.address)
    pd.testing.assert_frame_equal(predictions, local.predict(data))
    with pytest.raises(UsageError, match="forecast cannot run"):
        remote.predict(data, ahead=1, scheduler=cluster.address)


def test_an_input_without_rows_gives_one_empty_part(regress, cluster, data):
    regress.ok(data, "y ~ a", "--save", "m.json")
    command = ["predict", "m.json", write("empty.csv", "a,b\n")]
    regress.ok(*command, "-o", "local.parquet")
    regress.ok(*command, "-o", "parts.parquet", *cluster.option)
    assert parquet.read_table("parts.parquet").equals(parquet.read_table("local.parquet"))


def test_a_second_run_leaves_no_stale_parts_and_a_failed_one_changes_nothing(
    regress, cluster, data
):
    regress.ok(data, "y ~ g", "--save", "m.json")
    to_parts = ["-o", "parts.parquet", *SMALL_BLOCKS, *cluster.option]
    regress.ok("predict", "m.json", data, *to_parts)
    regress.ok("predict", "m.json", write("few.csv", synthetic(rows=5)), *to_parts)
    assert len(pd.read_parquet("parts.parquet")) == 5

    bad = write("bad.csv", "g\nunseen\n")
    before = contents(".")
    assert "bad.csv, line 2" in regress.refused("predict", "m.json", bad, *to_parts)
    assert contents(".") == before


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        (["parts.parquet"], "contains an input"),
        (["parts.parquet/part-00000.parquet"], "contains an input"),
        (["d.csv", "--save", "parts.parquet/m.json"], "inside the output folder"),
    ],
)
def test_a_folder_that_is_in_use_is_not_replaced(regress, cluster, data, arguments, reason):
    command = ["y ~ a", "--residuals", "-o", "parts.parquet", *cluster.option]
    regress.ok(data, *command)
    before = contents(".")
    assert reason in regress.refused(*arguments, *command, status=2)
    assert contents(".") == before


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        (["d.csv", "--format", "table"], "-o rows.parquet"),
        (["--at", "a=1"], "--at"),
        (["d.csv", "--ahead", 1], "--ahead"),
        (["--stream"], "--stream"),
        (["-"], "standard input"),
    ],
)
def test_what_predict_cannot_do_on_a_cluster_is_refused(regress, cluster, data, options, reason):
    regress.ok(data, "y ~ a", "--save", "m.json")
    command = ["predict", "m.json", *options, *cluster.option]
    assert reason in regress.refused(*command, stdin="a\n1\n", status=2)
