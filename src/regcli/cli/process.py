"""The entry point, and the settings that it makes for the whole process.

The Python API shares its process with other code, and so makes none of these settings.
"""

import gc
import io
import os
import signal
import sys
from contextlib import suppress
from typing import NoReturn

from regcli.files import discard_drafts

_THREAD_VARIABLES = (
    "OPENBLAS_NUM_THREADS",
    "OMP_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
)

# The parameters of mallopt, from glibc's malloc.h.
_M_TRIM_THRESHOLD = -1
_M_TOP_PAD = -2
_M_MMAP_THRESHOLD = -3


def run() -> NoReturn:
    """Set up the process, run the command, and exit."""
    _tune_for_speed()
    _handle_stop_signals()
    use_utf8_on_windows()

    # The imports are faster once the garbage collector has been tuned.
    from regcli.cli.main import main

    _exit_at_once(main())


def _tune_for_speed() -> None:
    """Tune the libraries and the memory allocator.

    This must happen before numpy and Arrow load, because they read the environment only once.
    """
    for name in _THREAD_VARIABLES:
        os.environ.setdefault(name, "1")  # the executor's threads fill the cores already
    # Most large arrays are touched once, and a virtual machine's host is slow to find huge pages.
    os.environ.setdefault("NUMPY_MADVISE_HUGEPAGE", "0")
    gc.set_threshold(200_000, 50, 100)
    if sys.platform == "linux":
        _keep_freed_memory()


def _keep_freed_memory() -> None:
    """Make glibc reuse freed blocks.

    By default it hands them back to the kernel, and page faults then cost a fifth of a run.
    """
    import ctypes

    mallopt = getattr(ctypes.CDLL(None), "mallopt", None)
    if mallopt is None:
        return
    succeeded = mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)
    if succeeded:
        mallopt(_M_TRIM_THRESHOLD, 64 * 2**20)
        mallopt(_M_TOP_PAD, 16 * 2**20)
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")


def _handle_stop_signals() -> None:
    """Make sure that SIGTERM and SIGHUP leave no half-written file behind."""
    for name in ("SIGTERM", "SIGHUP"):
        number = getattr(signal, name, None)  # Windows has no SIGHUP
        # A signal that is being ignored, as under nohup, stays ignored.
        if number is not None and signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, _stop)


def _stop(number: int, _frame: object) -> None:
    """Remove the unfinished files, and then let the same signal end the process."""
    discard_drafts()
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)


def use_utf8_on_windows() -> None:
    """Write redirected output as UTF-8 on Windows, unless PYTHONIOENCODING names an encoding.

    Python would use the system's code page, which lacks the letters of most other languages.
    A console is written in Unicode already.
    """
    if sys.platform == "win32" and not os.environ.get("PYTHONIOENCODING"):
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(encoding="utf-8", errors=stream.errors)


def _exit_at_once(status: int) -> NoReturn:
    """Exit without tearing down numpy and Arrow, which would add a tenth to a small run."""
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, AttributeError, ValueError):
            stream.flush()
    os._exit(status)
