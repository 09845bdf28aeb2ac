"""A folder of parts replaces the old output whole or not at all, whatever the workers do."""

import os
import shutil
import stat
from pathlib import Path

import pytest

from regcli import files
from regcli.errors import DataError

OUTPUT = Path("out.parquet")


def write(*texts):
    files.write_parts(str(OUTPUT), lambda write_part: [write_part([text]) for text in texts])


def parts():
    assert os.listdir() == [OUTPUT.name]  # No draft is left.
    return [path.read_bytes() for path in sorted(OUTPUT.glob("[!_]*"))]


def test_a_repeated_task_adds_no_part():
    def write_all(write_part):
        write_part([b"lost with its worker"])
        second = write_part([b"b"])
        return [write_part([b"a"]), second]

    files.write_parts(str(OUTPUT), write_all)
    assert parts() == [b"a", b"b"]


def test_alphabetical_order_is_the_order_of_very_many_parts():
    names = files.part_names(100_001)
    assert names == sorted(set(names))


def test_a_worker_without_the_folder_is_an_error():
    def write_all(write_part):
        shutil.rmtree(next(Path().glob(".regress-*")))
        return [write_part([b"new"])]

    write(b"old")
    with pytest.raises(DataError, match="worker cannot write") as error:
        files.write_parts(str(OUTPUT), write_all)
    assert "shares with every worker" in error.value.guidance
    assert parts() == [b"old"]


def test_a_part_that_never_arrives_is_an_error():
    write(b"old")
    with pytest.raises(DataError, match="cannot be written"):
        files.write_parts(str(OUTPUT), lambda write_part: [write_part([b"new"]), "elsewhere"])
    assert parts() == [b"old"]


def test_an_interruption_between_the_last_two_renames_restores_the_old_output(monkeypatch):
    rename = os.rename

    def interrupt_the_last(source, destination):
        if os.path.basename(source) == "new":
            assert not OUTPUT.exists()
            raise KeyboardInterrupt
        rename(source, destination)

    write(b"old")
    monkeypatch.setattr(os, "rename", interrupt_the_last)
    with pytest.raises(KeyboardInterrupt):
        write(b"new")
    assert parts() == [b"old"]


def test_a_private_file_becomes_a_private_folder():
    OUTPUT.touch(0o600)
    write(b"new")
    assert parts() == [b"new"]
    assert stat.S_IMODE(OUTPUT.stat().st_mode) == 0o700


@pytest.mark.parametrize(
    ("is_ours", "name"), [(False, "part-00000.parquet"), (True, "notes.txt"), (True, ".git")]
)
def test_a_folder_with_another_file_is_never_replaced(is_ours, name):
    if is_ours:
        write(b"old")
    OUTPUT.mkdir(exist_ok=True)
    (OUTPUT / name).write_text("precious")
    with pytest.raises(DataError, match="regress did not write"):
        files.require_writable([str(OUTPUT)], [], str(OUTPUT))
    with pytest.raises(DataError, match="regress did not write"):
        write(b"new")
    assert (OUTPUT / name).read_text() == "precious"
