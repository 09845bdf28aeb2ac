"""Settings for a process that is ours alone. The Python API has `api/keywords.py`."""

import gc
import io
import os
import signal
import sys
from contextlib import suppress
from typing import NoReturn

_TRIM_THRESHOLD, _TOP_PAD, _MMAP_THRESHOLD = -1, -2, -3  # from glibc's malloc.h


def run() -> NoReturn:
    """The entry point."""
    _tune()
    _tidy_up_when_stopped()
    use_utf8_on_windows()
    from regcli.cli.main import main

    _leave(main())


def use_utf8_on_windows() -> None:
    """Write redirected output as UTF-8 on Windows, unless PYTHONIOENCODING names an encoding.

    Python would use the system's code page, which lacks the letters of most other languages.
    A console is written in Unicode already.
    """
    if sys.platform == "win32" and not os.environ.get("PYTHONIOENCODING"):
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(encoding="utf-8", errors=stream.errors)


def _tune() -> None:
    """Before numpy and Arrow load, since they read the environment once."""
    for name in ("OPENBLAS_NUM", "OMP_NUM", "MKL_NUM", "VECLIB_MAXIMUM"):
        os.environ.setdefault(f"{name}_THREADS", "1")  # our own threads fill the cores
    # Most large arrays are touched once, and a virtual machine's host is slow to find huge pages.
    os.environ.setdefault("NUMPY_MADVISE_HUGEPAGE", "0")
    gc.set_threshold(200_000, 50, 100)
    if sys.platform == "linux":
        _keep_freed_memory()


def _tidy_up_when_stopped() -> None:
    """No half-written file is left, and the process still ends by the signal that it was sent."""

    def stop(number: int, _: object) -> None:
        from regcli.files import discard_drafts

        discard_drafts()
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)

    for name in ("SIGTERM", "SIGHUP"):
        number = getattr(signal, name, None)
        if number and signal.getsignal(number) == signal.SIG_DFL:  # nohup's choice stands
            signal.signal(number, stop)


def _leave(status: int) -> NoReturn:
    """At once: tearing down numpy and Arrow would add a tenth to a small run."""
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, AttributeError, ValueError):
            stream.flush()
    os._exit(status)


def _keep_freed_memory() -> None:
    """glibc hands freed blocks back to the kernel, and page faults then cost a fifth of a run."""
    import ctypes

    mallopt = getattr(ctypes.CDLL(None), "mallopt", None)
    if mallopt and mallopt(_MMAP_THRESHOLD, 32 * 2**20):
        mallopt(_TRIM_THRESHOLD, 64 * 2**20)
        mallopt(_TOP_PAD, 16 * 2**20)
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
