"""Write a folder of parts to object storage, as `files.write_parts` does on a disk.

Object storage cannot rename a folder. So an existing output is never replaced, and the parts are
copied from the draft one by one, by the server. Until the last one is there, the folder contains an
object that is not valid Parquet, so that no reader can mistake it for the whole table.
"""

import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

from regcli.errors import DataError, UsageError
from regcli.files import PartWriter, discarding, draft_name, part_names
from regcli.sources.object_storage import list_objects, writing

_UNFINISHED = "UNFINISHED.parquet"
_CUT_OFF_PARQUET = b"PAR1\x15"  # how a Parquet file begins
_COPIES_AT_ONCE = 16


def require_new_folder(url: str, inputs: Iterable[str]) -> None:
    """Refuse an output that exists, is inside an input folder, or may not be written."""
    folder = url.rstrip("/")
    if folder.count("/") < 3:
        message = f"The output cannot be the whole bucket {folder}."
        raise UsageError(message, hint=f"Name a new folder in it, as in: -o {folder}/rows.parquet")
    if any(f"{folder}/".startswith(path.rstrip("/") + "/") for path in inputs):
        message = f"The output {url} is an input, or is inside an input folder."
        raise UsageError(message, hint="Choose a different name for the output.")
    _require_absent(folder)

    # Without this trial, a lack of permission would show only after the whole fit.
    draft = _draft_beside(folder)
    _write_part(folder, draft, [])
    _discard_draft(draft)


def write_stored_parts(url: str, write_all: Callable[[PartWriter], Sequence[str]]) -> None:
    """Write a new folder of numbered Parquet files. `write_all` is as for `files.write_parts`."""
    folder = url.rstrip("/")
    draft = _draft_beside(folder)
    with discarding(partial(_discard_draft, draft)):
        receipts = write_all(partial(_write_part, folder, draft))
        _require_absent(folder)  # It may have appeared during a long run.

        with writing(folder) as (file_system, path), ThreadPoolExecutor(_COPIES_AT_ONCE) as pool:
            with file_system.open_output_stream(f"{path}/{_UNFINISHED}") as stream:
                stream.write(_CUT_OFF_PARQUET)
            sources = [f"{_path_of(draft)}/{receipt}" for receipt in receipts]
            targets = [f"{path}/{name}" for name in part_names(len(receipts))]
            list(pool.map(file_system.copy_file, sources, targets))
            file_system.delete_file(f"{path}/{_UNFINISHED}")


def _require_absent(folder: str) -> None:
    with writing(folder) as (file_system, path):
        is_object = file_system.get_file_info(path).is_file
    if is_object or list_objects(folder):
        raise DataError(
            f"The output {folder} exists already, and regress never replaces anything in object "
            "storage.",
            hint="Choose a different name for the output, or delete the old output yourself.",
        )


def _draft_beside(folder: str) -> str:
    parent, _, _ = folder.rpartition("/")
    return f"{parent}/{draft_name()}"


def _path_of(url: str) -> str:
    return url.partition("://")[2]


def _write_part(folder: str, draft: str, chunks: Iterable[bytes]) -> str:
    """Write an object under a new name in the draft, and return the name. This runs on a worker."""
    receipt = os.urandom(12).hex()
    content = b"".join(chunks)
    with (
        writing(folder) as (file_system, _),
        file_system.open_output_stream(f"{_path_of(draft)}/{receipt}") as stream,
    ):
        stream.write(content)
    return receipt


def _discard_draft(draft: str) -> None:
    # A failure here must not hide the error that ended the run, and the draft is only clutter.
    with suppress(DataError), writing(draft) as (file_system, path):
        file_system.delete_dir(path)
