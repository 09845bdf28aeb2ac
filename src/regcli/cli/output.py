"""Everything that the commands print: results, notes, errors and the progress bar.

A command describes its result as a `Printout`, and `show` prints it in the chosen format.
"""

import errno
import io
import locale
import math
import os
import re
import stat
import sys
import textwrap
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout, suppress
from typing import TYPE_CHECKING, Any, NamedTuple, TextIO

import click

from regcli.errors import DataError, RegressError, UsageError
from regcli.files import atomic_file, is_stream, require_writable
from regcli.options import RunOptions
from regcli.report.document import Document, visible
from regcli.report.formats import document_bytes, terminal
from regcli.rounding import DIGITS
from regcli.urls import is_url

if TYPE_CHECKING:
    from regcli.execute.executor import Executor
    from regcli.report.formats.flat_tables import FlatTable
    from regcli.results import Record, Report, RowStream

# The formats that write one flat table, and their names in messages.
FLAT_FORMATS = {"csv": "CSV", "parquet": "Parquet"}
# The formats that contain the full results, which are never rounded or styled.
DATA_FORMATS = {"json": "JSON", **FLAT_FORMATS}

_PROGRESS_DELAY_SECONDS = 1.0  # a shorter run shows no progress bar
_DEFAULT_WIDTH = 80
_MIN_WIDTH = 30
# What a message keeps on one line: quoted text, with any option before it, and an option with
# its value.
_UNBREAKABLE = r"""(?:--[a-z-]+ )?(?:(?<!\w)'[^']*'|"[^"]*"|`[^`]*`)|--[a-z-]+ \S+"""


# Results


class JsonContent(NamedTuple):
    """A record or a report, and any per-row results, which are streamed under `rows_key`."""

    record: "Record | Report"
    rows_key: str = ""
    rows: "Sequence[RowStream]" = ()


class ReportTable(NamedTuple):
    """One table of a report, such as its coefficients."""

    report: "Report"
    name: str


class Page(NamedTuple):
    """A document for people, and any per-row results, which follow it as a table."""

    document: Document
    rows: "RowStream | None" = None
    digits: int = DIGITS  # for the rows; the document is rounded already
    wrapped: bool = True  # whether plain text breaks long paragraphs into lines


class Printout(ABC):
    """The result of a command, in each shape that a format may need.

    `show` calls only the methods that the chosen format needs, so no other shape is computed.
    """

    @abstractmethod
    def notes(self) -> Sequence[str]:
        """Return the notes, for standard error."""

    @abstractmethod
    def record(self) -> JsonContent:
        """Return the content of the JSON output."""

    @abstractmethod
    def rows(self) -> "list[Record] | ReportTable | RowStream":
        """Return the one table of CSV or Parquet output."""

    @abstractmethod
    def page(self, with_notes: bool) -> Page:
        """Return the content of the formats for people.

        `with_notes` is false if the notes have been printed on standard error.
        """


def show(printout: Printout, output_format: str, verbatim: bool) -> None:
    """Print a command's result in the chosen format.

    The default format, `table`, includes the notes. Any other format is meant for a program or a
    file, so the notes go to standard error, where the user still sees them.
    """
    with_notes = output_format == "table"
    if not with_notes:
        print_notes(printout.notes())

    if output_format == "json":
        _write_json(printout.record())
    elif output_format == "csv":
        from regcli.report.formats.csv_output import table_csv

        write(table_csv(_flat_table(printout.rows()), verbatim))
    elif output_format == "parquet":
        from regcli.report.formats.parquet_output import table_parquet

        write(table_parquet(_flat_table(printout.rows())))
    else:
        _write_page(printout.page(with_notes), output_format)


def parts_folder(params: Mapping[str, Any], output_format: str) -> str | None:
    """Return the folder in which a cluster's workers write the per-row results, if they do.

    CSV and JSON, and Parquet on a pipe, come through this process a block at a time instead.
    """
    if not params["scheduler"]:
        return None
    if output_format not in DATA_FORMATS:
        raise UsageError(
            "With --scheduler, the results for each row cannot be shown as a formatted table.",
            hint="Let the workers write the rows as Parquet files, as in: -o rows.parquet",
        )
    path: str | None = params["output"]
    if output_format != "parquet" or path is None or is_stream(path):
        return None
    return path


def require_outputs(paths: Sequence[str | None], inputs: Sequence[str], folder: str | None) -> None:
    """Refuse outputs that cannot safely be written. One of them may be the `parts_folder`."""
    if folder and is_url(folder):
        from regcli.report.formats.stored_parts import require_new_folder

        require_new_folder(folder, inputs)
        paths = [path for path in paths if path != folder]
    require_writable(paths, inputs, folder)


def write_from_workers(printout: Printout, folder: str) -> None:
    """Write a command's table as a folder of Parquet files, and print its notes."""
    from regcli.report.formats.parquet_output import write_parquet_parts

    print_notes(printout.notes())
    write_parquet_parts(_flat_table(printout.rows()), folder)


def show_latest_rows(rows: "RowStream", output_format: str, verbatim: bool, is_first: bool) -> None:
    """Print some rows of a stream as CSV or JSON Lines, and pass them on to the reader at once."""
    from regcli.report.formats.csv_output import table_csv
    from regcli.report.formats.json_output import rows_json_lines

    if output_format == "json":
        write(rows_json_lines(rows))
    else:
        write(table_csv(_flat_table(rows), verbatim, with_header=is_first))
    flush()


def _write_json(content: JsonContent) -> None:
    from regcli.report.formats.json_output import record_json, report_json

    if isinstance(content.record, dict):
        write(record_json(content.record, content.rows_key, *content.rows))
    else:
        write(report_json(content.record, content.rows_key, content.rows))


def _flat_table(content: "list[Record] | ReportTable | RowStream") -> "FlatTable":
    from regcli.report.formats import flat_tables

    if isinstance(content, list):
        return flat_tables.from_records(content)
    if isinstance(content, ReportTable):
        return flat_tables.from_report(content.report, content.name)
    return flat_tables.from_rows(content)


def _write_page(page: Page, output_format: str) -> None:
    """Write the document and its rows. A long table is streamed instead of being laid out."""
    rows = page.rows
    if rows is None or rows.size == 0:
        _write_document(page.document, output_format, page.wrapped)
        return

    from regcli.report.formats.row_tables import MOST_LAID_OUT, row_records, stream_table
    from regcli.report.sections import rows_grid

    if rows.size <= MOST_LAID_OUT:
        grid = rows_grid(row_records(rows), page.digits, rows.titles)
        _write_document([*page.document, grid], output_format, page.wrapped)
    elif output_format in ("html", "docx"):
        raise UsageError(
            f"The table has {rows.size:,} rows, but the limit for {output_format} output is "
            f"{MOST_LAID_OUT:,}.",
            hint="Write the rows as CSV instead.",
        )
    else:
        _write_document(page.document, output_format, page.wrapped)
        _write(b"\n")
        write(stream_table(rows, output_format, page.digits))


def _write_document(document: Document, output_format: str, wrapped: bool) -> None:
    if not document:  # as from `check --quiet`, when everything passes
        return
    if output_format == "table":
        write_text(terminal.render(document, screen()._replace(wrapped=wrapped)))
    else:
        _write(document_bytes(document, output_format))


# Standard output


class ClosedPipeError(Exception):
    """The reader of the output has left, as `head` does. This is not a failure."""


def write(chunks: Iterable[Any]) -> None:
    """Write chunks of UTF-8. On a terminal, control codes from the data are spelled out."""
    is_terminal = on_terminal()
    for chunk in chunks:
        if is_terminal:
            lines = bytes(chunk).decode(errors="replace").split("\n")
            chunk = "\n".join(map(visible, lines)).encode()
        _write(chunk)


def write_text(text: str) -> None:
    """Write text in the encoding of standard output, and escape what that encoding lacks."""
    encoding = getattr(sys.stdout, "encoding", "utf-8")
    _write(text.encode(encoding, "backslashreplace"))


def _write(data: Any) -> None:
    stream = _stdout().buffer
    with translating_write_errors():
        _progress_bar.make_way_for_output()
        remaining = memoryview(data)
        while len(remaining):  # under PYTHONUNBUFFERED a write may be partial
            n_written = stream.write(remaining)
            remaining = remaining[n_written:]


def flush() -> None:
    """Flush standard output."""
    with translating_write_errors():
        _stdout().flush()


def _stdout() -> TextIO:
    if sys.stdout is None:
        raise DataError("The output cannot be written, because standard output is closed.")
    return sys.stdout


@contextmanager
def translating_write_errors() -> Iterator[None]:
    """Turn a failure to write the output into a `ClosedPipeError` or a `DataError`."""
    try:
        yield
    except BrokenPipeError as error:
        raise ClosedPipeError from error
    except OSError as error:
        # Windows reports a pipe whose reader has gone as an invalid argument.
        if sys.platform == "win32" and error.errno == errno.EINVAL:
            raise ClosedPipeError from error
        raise DataError(f"The output cannot be written: {error.strerror}.") from error


class _OutputFile(io.TextIOWrapper):
    """The file of --output. It has its own type so that not even FORCE_COLOR gives it colours."""


@contextmanager
def redirected(path: str | None) -> Iterator[None]:
    """Send standard output to a file, if one is named. The file is written whole or not at all."""
    if path is None:
        yield
        return
    with atomic_file(path) as file, redirect_stdout(_OutputFile(file, "utf-8")) as stream:
        try:
            yield
        finally:
            stream.detach()  # `atomic_file` closes the file


# Notes and errors


def print_notes(messages: Sequence[str]) -> None:
    """Print notes on standard error."""
    for message in messages:
        _print_message("note", "yellow", _wrap(message, "note"))


def report_error(error: RegressError) -> int:
    """Print an error on standard error, and return its exit status.

    Indented lines of guidance are commands. They and the remedies are never wrapped, so that the
    user can paste them.
    """
    lines = _wrap(error.headline, "error")
    if error.span:
        span = error.span._replace(text=_blank_control_codes(error.span.text))
        lines += ["    " + line for line in span.pointer()]
    guidance = error.guidance or ""
    for line in guidance.splitlines():
        if line.startswith(" "):
            lines.append(line)
        else:
            lines += _wrap(line)
    lines += [str(remedy) for remedy in error.remedies]
    _print_message("error", "red", lines)
    return error.exit_status


def _blank_control_codes(text: str) -> str:
    """Replace each control code by one space, so that a caret stays under its character."""
    return "".join(character if character.isprintable() else " " for character in text)


def _wrap(text: str, label: str = "") -> list[str]:
    """Break a message between words, leaving room for its label on the first line.

    A terminal would break it inside a word. A log is not wrapped, since it is searched by line.
    """
    width = _width(sys.stderr)
    if width is None or not _is_terminal(sys.stderr):
        return [text]

    prefix = f"regress: {label}: " if label else ""
    # NUL stands in for the spaces that must not become line breaks.
    protected = re.sub(_UNBREAKABLE, lambda match: match[0].replace(" ", "\0"), visible(text))
    lines = textwrap.wrap(prefix + protected, width, break_long_words=False, break_on_hyphens=False)
    wrapped = "\n".join(lines).replace("\0", " ")
    without_prefix = wrapped.removeprefix(prefix.rstrip()).lstrip()
    return without_prefix.split("\n")


def _print_message(label: str, colour: str, lines: Sequence[str]) -> None:
    _progress_bar.stop()
    text = "\n".join(map(visible, lines))
    if not _has_unicode(sys.stderr):
        text = text.replace("²", "^2")
    styled_label = click.style(f"{label}:", fg=colour, bold=True)
    with suppress(OSError):
        click.echo(f"regress: {styled_label} {text}", err=True, color=_has_colour(sys.stderr))


# Progress


@contextmanager
def executor_with_progress(options: RunOptions) -> Iterator["Executor"]:
    """Start an executor that shows a progress bar if standard error is a terminal."""
    import numpy as np
    import pyarrow as pa

    from regcli.execute.threads import Threads, start_executor

    if options.scheduler:
        import logging

        logging.disable()  # Dask would log a traceback for each error that is reported in a line

    on_progress = _progress_bar.update if _is_terminal(sys.stderr) else None
    executor = start_executor(options, on_progress)
    if isinstance(executor, Threads):
        # Arrow decodes Parquet on its own threads, of which OMP_NUM_THREADS would leave only one.
        pa.set_cpu_count(executor.threads)
    _progress_bar.start()
    try:
        with np.errstate(all="ignore"):
            yield executor
    finally:
        _progress_bar.stop()
        executor.close()


class _ProgressBar:
    """A progress bar that appears only if the work takes long, and vanishes when it ends."""

    def __init__(self) -> None:
        self._appears_at = math.inf  # infinite while the bar is stopped
        self._display: Any = None

    def start(self) -> None:
        self._appears_at = time.monotonic() + _PROGRESS_DELAY_SECONDS

    def update(self, stage: str, share: float | None) -> None:
        """Show a stage of the work, with the share of it that is done if that is known."""
        if time.monotonic() < self._appears_at:
            return
        description = visible(stage)
        if self._display is None:
            self._open_display(description)
        total = None if share is None else 1
        self._display.update(0, description=description, completed=share or 0, total=total)

    def stop(self) -> None:
        self._appears_at = math.inf
        if self._display is not None:
            self._display.stop()
            self._display = None

    def make_way_for_output(self) -> None:
        """Stop the bar, unless standard output is a file and so cannot reach the terminal."""
        if self._appears_at == math.inf:
            return
        with suppress(OSError, ValueError):
            mode = os.fstat(sys.stdout.fileno()).st_mode
            if not stat.S_ISREG(mode):
                self.stop()

    def _open_display(self, description: str) -> None:
        from rich import progress
        from rich.console import Console

        self._display = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(20),
            progress.TaskProgressColumn(),
            console=Console(stderr=True, emoji=False),
            transient=True,
            redirect_stdout=False,
        )
        self._display.add_task(description, total=None)
        self._display.start()


_progress_bar = _ProgressBar()


# What a stream can show


def screen() -> terminal.Screen:
    """Describe what standard output can show."""
    width = _width(sys.stdout)
    return terminal.Screen(
        width=width or _DEFAULT_WIDTH,
        unicode=_has_unicode(sys.stdout),
        colour=_has_colour(sys.stdout),
        tables_must_fit=width is not None,
    )


def on_terminal() -> bool:
    """Return whether standard output is a terminal."""
    return _is_terminal(sys.stdout)


def _is_terminal(stream: TextIO | None) -> bool:
    return stream is not None and stream.isatty()


def _width(stream: TextIO) -> int | None:
    """Return the width that COLUMNS or else the terminal gives, or None if it is unknown."""
    columns = os.environ.get("COLUMNS", "")
    width = int(columns) if columns.isdecimal() else 0
    with suppress(OSError):
        if width == 0 and _is_terminal(stream):
            width = os.get_terminal_size(stream.fileno()).columns
    if width == 0:
        return None
    return max(width, _MIN_WIDTH)


def _has_colour(stream: TextIO) -> bool:
    if os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb":
        return False
    if _is_terminal(stream):
        return True
    return bool(os.environ.get("FORCE_COLOR")) and not isinstance(stream, _OutputFile)


def _has_unicode(stream: TextIO) -> bool:
    encodings = [getattr(stream, "encoding", None) or ""]
    if os.name == "posix":
        # In the C locale Python still writes UTF-8, which the terminal may not understand.
        encodings.append(locale.getencoding())
    return all(encoding.lower().startswith("utf") for encoding in encodings)
