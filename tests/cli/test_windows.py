"""Behaviour that is particular to Windows, simulated on any platform."""

import errno
import io
import os
import sys
from datetime import UTC, datetime, timedelta

import pyarrow as pa
import pytest
from pyarrow import parquet
from support import close, column, write

from regcli.cli import process
from regcli.cli.main import main

DATA = "y,city\n1,Łódź\n2,Bern\n5,Łódź\n3,Bern\n"


class ClosedPipe(io.RawIOBase):
    """A pipe whose reader has gone, which Windows reports as an invalid argument."""

    def writable(self):
        return True

    def write(self, data):
        raise OSError(errno.EINVAL, "Invalid argument")


def on_platform(monkeypatch, module, platform):
    """Change the platform for one module, since libraries must still see the real one."""

    class System:
        def __getattr__(self, name):
            return platform if name == "platform" else getattr(sys, name)

    monkeypatch.setattr(f"regcli.cli.{module}.sys", System())


@pytest.mark.parametrize(("platform", "status"), [("win32", 0), ("linux", 3)])
def test_an_invalid_argument_means_a_closed_pipe_only_on_windows(monkeypatch, platform, status):
    on_platform(monkeypatch, "output", platform)
    monkeypatch.setattr("sys.stdout", io.TextIOWrapper(ClosedPipe(), "utf-8"))
    assert main([write("d.csv", DATA), "y ~ city"]) == status


def test_a_device_that_lies_in_no_folder_can_be_written(regress, monkeypatch):
    real_path = os.path.realpath
    monkeypatch.setattr(
        "os.path.realpath",
        lambda path, **more: r"\\.\NUL" if path == os.devnull else real_path(path, **more),
    )
    assert regress.json("y ~ city", "--save", os.devnull, stdin=DATA)["nobs"] == 4


@pytest.mark.parametrize(("chosen", "encoding"), [("", "utf-8"), ("cp1250", "cp1250")])
def test_redirected_output_is_utf8_unless_the_user_chooses(monkeypatch, chosen, encoding):
    on_platform(monkeypatch, "process", "win32")
    monkeypatch.setenv("PYTHONIOENCODING", chosen)
    monkeypatch.setattr("sys.stdout", io.TextIOWrapper(io.BytesIO(), chosen or "cp1252"))
    monkeypatch.setattr("sys.stderr", io.TextIOWrapper(io.BytesIO(), chosen or "cp1252"))
    process.use_utf8_on_windows()
    assert main([write("d.csv", DATA), "y ~ city"]) == 0
    assert "city[Łódź]".encode(encoding) in sys.stdout.buffer.getvalue()


@pytest.fixture
def no_zone_database(monkeypatch):
    def fail(array):
        raise pa.ArrowInvalid("Cannot locate timezone")

    monkeypatch.setattr("pyarrow.compute.local_timestamp", fail)


def write_times(seconds, zone):
    """Write a Parquet file with a column of times, given as seconds since 1970."""
    epoch = datetime(1970, 1, 1, tzinfo=UTC)
    times = [None if value is None else epoch + timedelta(seconds=value) for value in seconds]
    table = pa.table({"t": pa.array(times, pa.timestamp("us", zone)), "y": [1, 3, 2, 7]})
    parquet.write_table(table, "d.parquet")
    return "d.parquet"


UTC_OFFSETS = {"UTC": 0, "Etc/UTC": 0, "+05:30": 19_800, "-08:00": -28_800, "Etc/GMT+5": -18_000}


@pytest.mark.usefixtures("no_zone_database")
@pytest.mark.parametrize("zone", UTC_OFFSETS)
def test_local_midnights_at_a_fixed_offset_need_no_zone_database(regress, zone):
    midnights = [day * 86_400 - UTC_OFFSETS[zone] for day in (1, 5, 40)]
    path = write_times([*midnights, None], zone)
    fit = regress.json(path, "t ~ 1", "--residuals")
    close(column(fit, "observed", "residuals"), [1, 5, 40, float("nan")])


@pytest.mark.usefixtures("no_zone_database")
@pytest.mark.parametrize("zone", UTC_OFFSETS)
def test_times_at_a_fixed_offset_need_no_zone_database(regress, zone):
    fit = regress.json(write_times([10, 4000, 90_000, 7], zone), "t ~ 1", "--residuals")
    close(column(fit, "observed", "residuals"), [10, 4000, 90_000, 7])


@pytest.mark.usefixtures("no_zone_database")
def test_a_zone_that_cannot_be_looked_up_is_named(regress):
    path = write_times([10, 4000, 90_000, 7], "Europe/Warsaw")
    assert "time zone 'Europe/Warsaw'" in regress.refused(path, "y ~ t")
    assert "1970-01-01 00:00:10" in regress.ok(path, "y ~ 1", "--residuals", "--format", "csv")
