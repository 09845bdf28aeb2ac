"""The work's executor, and the bar that shows its progress on a terminal."""

import os
import stat
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

from regcli.render.documents.document import visible

if TYPE_CHECKING:
    from regcli.execute.executor import Executor
    from regcli.options import RunOptions

_PATIENCE_SECONDS = 1.0


@contextmanager
def working(options: "RunOptions") -> Iterator["Executor"]:
    """An executor that shows its progress on a terminal's stderr."""
    import numpy as np

    from regcli.execute.starting import start_executor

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
