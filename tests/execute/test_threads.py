"""The local executor: its store of blocks, and its number of threads."""

import os

import pytest
from support import synthetic, write

from regcli.execute.executor import prefetch
from regcli.execute.threads import BlockStore, allowed_cores

pytestmark = pytest.mark.skipif(os.name != "posix", reason="uses /dev/full and cgroup files")


@pytest.fixture
def command():
    data = write("d.csv", synthetic(rows=20_000))
    return [data, "y ~ a + g | firm", "--residuals", "--format", "csv", "--block-size", 30_000]


def shrink_memory_budget(monkeypatch):
    monkeypatch.setattr("regcli.execute.threads.BlockStore", lambda budget: BlockStore(100_000))


def test_blocks_past_the_budget_go_to_disk_and_come_back(regress, monkeypatch, command):
    in_memory = regress.ok(*command)
    shrink_memory_budget(monkeypatch)
    assert regress.ok(*command) == in_memory


def test_a_full_disk_is_reported(regress, monkeypatch, command):
    def open_full_device(buffering):
        return open("/dev/full", "wb", buffering)

    shrink_memory_budget(monkeypatch)
    monkeypatch.setattr("tempfile.TemporaryFile", open_full_device)
    assert "TMPDIR" in regress.refused(*command)


def test_a_container_quota_limits_the_cores():
    assert allowed_cores(write("cpu.max", "50000 100000\n")) == 1


def test_no_more_tasks_than_the_window_are_started_in_advance():
    tasks = iter(range(100))
    assert next(prefetch(tasks, window=3)) == 0
    assert next(tasks) == 4  # Only tasks 1, 2 and 3 have been drawn ahead of their turn.
