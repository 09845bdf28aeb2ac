import os

import pytest
from support import synthetic, write

from regcli.execute.threads import BlockStore, allowed_cores

pytestmark = pytest.mark.skipif(os.name != "posix", reason="uses bash, signals and ptys")


@pytest.fixture
def data():
    return write("d.csv", synthetic(rows=20_000))


def test_blocks_past_the_budget_go_to_disk_and_come_back(regress, monkeypatch, data):
    command = [data, "y ~ a + g | firm", "--residuals", "--format", "csv", "--block-size", 30_000]
    in_memory = regress.ok(*command)
    monkeypatch.setattr("regcli.execute.threads.BlockStore", lambda _: BlockStore(100_000))
    assert regress.ok(*command) == in_memory
    monkeypatch.setattr("tempfile.TemporaryFile", lambda **_: open("/dev/full", "wb", 0))  # noqa: SIM115
    assert "TMPDIR" in regress.refused(*command)


def test_a_container_quota_limits_the_cores():
    assert allowed_cores(write("cpu.max", "50000 100000\n")) == 1
