"""Standard output and standard error, and the progress bar."""

import errno
import io
import locale
import os
import re
import stat
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout, suppress
from typing import TYPE_CHECKING, Any, TextIO

import click

from regcli.errors import DataError, RegressError, UsageError
from regcli.report.document import Document, visible

if TYPE_CHECKING:
    from regcli.execute.executor import Executor
    from regcli.options import RunOptions
    from regcli.report.formats.terminal import Screen
    from regcli.results import RowStream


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


def write_document(document: Document, form: str, wrapped: bool = True) -> None:
    if form == "table":
        from regcli.report.formats import terminal

        write_text(terminal.render(document, screen()._replace(wrapped=wrapped)))
    else:
        from regcli.report.formats import document_bytes

        _write(document_bytes(document, form))


def write_with_rows(document: Document, rows: "RowStream", form: str, digits: int) -> None:
    """Many rows are streamed below the document."""
    from regcli.report.formats.row_tables import MOST_LAID_OUT, row_records, stream_table
    from regcli.report.sections import rows_grid

    if rows.size <= MOST_LAID_OUT:
        grids = [rows_grid(row_records(rows), digits)] if rows.size else []
        write_document([*document, *grids], form)
    elif form in ("html", "docx"):
        message = f"{rows.size:,} rows are too many for {form}; the limit is {MOST_LAID_OUT:,}"
        raise UsageError(message, hint="Write them as CSV.")
    else:
        write_document(document, form)
        _write(b"\n")
        write(stream_table(rows, form, digits))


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
