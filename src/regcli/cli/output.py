"""Standard output and standard error, and the progress bar."""

import errno
import io
import locale
import os
import re
import stat
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout, suppress
from typing import TYPE_CHECKING, Any, NamedTuple, TextIO

import click

from regcli.errors import DataError, RegressError, UsageError
from regcli.report.document import Document, visible
from regcli.rounding import DIGITS

if TYPE_CHECKING:
    from regcli.execute.executor import Executor
    from regcli.options import RunOptions
    from regcli.report.formats.terminal import Screen
    from regcli.results import Record, Report, RowStream


_PATIENCE_SECONDS = 1.0

_NARROWEST = 30
_KEPT_WHOLE = r"""(?:--[a-z-]+ )?(?:(?<!\w)'[^']*'|"[^"]*"|`[^`]*`)|--[a-z-]+ \S+"""  # on a line


@contextmanager
def working(options: "RunOptions") -> Iterator["Executor"]:
    """An executor that shows its progress on a terminal's stderr."""
    import numpy as np

    from regcli.execute.threads import start_executor

    if options.scheduler:
        import logging

        logging.disable()  # Dask logs tracebacks of what we report in a line
    is_watched = sys.stderr is not None and sys.stderr.isatty()
    executor = start_executor(options, bar.update if is_watched else None)
    bar.restart()
    try:
        with np.errstate(all="ignore"):
            yield executor
    finally:
        bar.stop()
        executor.close()


class _Progress:
    def __init__(self) -> None:
        self._due = float("inf")
        self._bar: Any = None

    def restart(self) -> None:
        self._due = time.monotonic() + _PATIENCE_SECONDS

    def update(self, stage: str, share: float | None) -> None:
        if time.monotonic() < self._due:
            return
        if self._bar is None:
            from rich import progress
            from rich.console import Console

            text = progress.TextColumn("{task.description}", markup=False)
            columns = (text, progress.BarColumn(20), progress.TaskProgressColumn())
            console = Console(stderr=True, emoji=False)
            self._bar = progress.Progress(
                *columns, console=console, transient=True, redirect_stdout=False
            )
            self._bar.add_task(visible(stage), total=None)
            self._bar.start()
        self._bar.update(
            0, description=visible(stage), completed=share or 0, total=None if share is None else 1
        )

    def stop(self) -> None:
        self._due = float("inf")
        if self._bar is not None:
            self._bar.stop()
            self._bar = None

    def give_way(self) -> None:
        """Output that goes to a file leaves the terminal to the bar."""
        with suppress(OSError, ValueError):
            if self._due < float("inf") and not stat.S_ISREG(os.fstat(sys.stdout.fileno()).st_mode):
                self.stop()


bar = _Progress()


class ClosedPipeError(Exception):
    """The reader has all that it wants, which is no failure."""


def screen() -> "Screen":
    from regcli.report.formats.terminal import Screen

    width = _width(sys.stdout)
    return Screen(width or 80, _has_unicode(sys.stdout), _has_colour(sys.stdout), bool(width))


def on_terminal() -> bool:
    return _is_terminal(sys.stdout)


def write(chunks: Iterable[Any]) -> None:
    """Bytes in UTF-8. On a terminal, control codes from the data are spelled out."""
    terminal = on_terminal()
    for chunk in chunks:
        if terminal:
            lines = bytes(chunk).decode(errors="replace").split("\n")
            chunk = "\n".join(map(visible, lines)).encode()
        _write(chunk)


def write_text(text: str) -> None:
    _write(text.encode(getattr(sys.stdout, "encoding", "utf-8"), "backslashreplace"))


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
        """Return the one table of the CSV output."""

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
        tell(printout.notes())

    if output_format == "json":
        _write_json(printout.record())
    elif output_format == "csv":
        _write_csv(printout.rows(), verbatim)
    else:
        _write_page(printout.page(with_notes), output_format)


def _write_json(content: JsonContent) -> None:
    from regcli.report.formats.json_output import record_json, report_json

    if isinstance(content.record, dict):
        write(record_json(content.record, content.rows_key, *content.rows))
    else:
        write(report_json(content.record, content.rows_key, content.rows))


def _write_csv(table: "list[Record] | ReportTable | RowStream", verbatim: bool) -> None:
    from regcli.report.formats.csv_output import records_csv, report_csv, stream_csv

    if isinstance(table, list):
        write(records_csv(table, verbatim))
    elif isinstance(table, ReportTable):
        write(report_csv(table.report, table.name, verbatim))
    else:
        write(stream_csv(table, verbatim))


def _write_page(page: Page, output_format: str) -> None:
    """Write the document and its rows. A long table is streamed instead of being laid out."""
    rows = page.rows
    if rows is None or rows.size == 0:
        _write_document(page.document, output_format, page.wrapped)
        return

    from regcli.report.formats.row_tables import MOST_LAID_OUT, row_records, stream_table
    from regcli.report.sections import rows_grid

    if rows.size <= MOST_LAID_OUT:
        grid = rows_grid(row_records(rows), page.digits)
        _write_document([*page.document, grid], output_format, page.wrapped)
    elif output_format in ("html", "docx"):
        raise UsageError(
            f"{rows.size:,} rows are too many for {output_format}; the limit is {MOST_LAID_OUT:,}",
            hint="Write them as CSV.",
        )
    else:
        _write_document(page.document, output_format, page.wrapped)
        _write(b"\n")
        write(stream_table(rows, output_format, page.digits))


def _write_document(document: Document, output_format: str, wrapped: bool) -> None:
    if not document:  # as from `check --quiet`, when everything passes
        return
    if output_format == "table":
        from regcli.report.formats import terminal

        write_text(terminal.render(document, screen()._replace(wrapped=wrapped)))
    else:
        from regcli.report.formats import document_bytes

        _write(document_bytes(document, output_format))


@contextmanager
def redirected(path: str | None) -> Iterator[None]:
    """What would be printed goes to a file, whole or not at all."""
    if path is None:
        yield
        return
    from regcli.files import atomic_file

    with atomic_file(path) as file, redirect_stdout(_File(file, "utf-8")) as stream:
        try:
            yield
        finally:
            stream.detach()


class _File(io.TextIOWrapper):
    """It never gets colours."""


def flush() -> None:
    with writing():
        _stdout().flush()


def tell(messages: Sequence[str], label: str = "note") -> None:
    for message in messages:
        _say(label, "yellow", _wrapped(message, label))


def report_error(error: RegressError) -> int:
    """Commands and options stay on one line, to be pasted."""
    lines = _wrapped(error.headline, "error")
    if error.span:
        pointer = error.span._replace(text=_one_line(error.span.text)).pointer()
        lines += ["    " + line for line in pointer]
    for line in (error.guidance or "").splitlines():
        lines += [line] if line.startswith(" ") else _wrapped(line)
    _say("error", "red", [*lines, *map(str, error.remedies)])
    return error.exit_status


def _wrapped(text: str, label: str = "") -> list[str]:
    """Between words, where a terminal would break inside one. A log keeps whole lines."""
    if not (_is_terminal(sys.stderr) and (width := _width(sys.stderr))):
        return [text]
    import textwrap

    opening = f"regress: {label}: " if label else ""
    glued = re.sub(_KEPT_WHOLE, lambda match: match[0].replace(" ", "\0"), visible(text))
    lines = textwrap.wrap(opening + glued, width, break_long_words=False, break_on_hyphens=False)
    return "\n".join(lines).replace("\0", " ").removeprefix(opening.rstrip()).lstrip().split("\n")


def _width(stream: TextIO) -> int:
    """Zero if it is unknown."""
    columns = os.environ.get("COLUMNS", "")
    if columns.isdecimal() and int(columns):
        return max(int(columns), _NARROWEST)
    with suppress(OSError):
        if _is_terminal(stream) and (width := os.get_terminal_size(stream.fileno()).columns):
            return max(width, _NARROWEST)
    return 0


def _write(data: Any) -> None:
    stream = _stdout().buffer
    with writing():
        bar.give_way()
        rest = memoryview(data)
        while len(rest):  # under PYTHONUNBUFFERED a write may be partial
            rest = rest[stream.write(rest) :]


@contextmanager
def writing() -> Iterator[None]:
    try:
        yield
    except BrokenPipeError as error:
        raise ClosedPipeError from error
    except OSError as error:
        # Windows reports a pipe whose reader has gone as an invalid argument.
        if sys.platform == "win32" and error.errno == errno.EINVAL:
            raise ClosedPipeError from error
        raise DataError(f"cannot write the output: {error.strerror}") from error


def _stdout() -> TextIO:
    if sys.stdout is None:
        raise DataError("cannot write the output: standard output is closed")
    return sys.stdout


def _say(label: str, colour: str, lines: Sequence[str]) -> None:
    bar.stop()
    text = "\n".join(map(visible, lines))
    if not _has_unicode(sys.stderr):
        text = text.replace("²", "^2")
    with suppress(OSError):
        styled = click.style(f"{label}:", fg=colour, bold=True)
        click.echo(f"regress: {styled} {text}", err=True, color=_has_colour(sys.stderr))


def _one_line(text: str) -> str:
    """Of the same length, so that a caret stays under its place."""
    return "".join(character if character.isprintable() else " " for character in text)


def _is_terminal(stream: TextIO | None) -> bool:
    return stream is not None and stream.isatty()


def _has_colour(stream: TextIO) -> bool:
    wanted = _is_terminal(stream) or bool(
        os.environ.get("FORCE_COLOR") and type(stream) is not _File
    )
    return wanted and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def _has_unicode(stream: TextIO) -> bool:
    """In the C locale Python still writes UTF-8, so the locale is asked too."""
    encodings = [
        getattr(stream, "encoding", None) or "",
        *([locale.getencoding()] if os.name == "posix" else []),
    ]
    return all(encoding.lower().startswith("utf") for encoding in encodings)
