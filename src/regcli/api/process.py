"""Making room for our threads in a process that is the user's. The command has `cli/process.py`."""

import threading
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

_LARGEST_REUSED = 31 * 2**20  # glibc adapts to blocks of up to 32 MB


def room_for_threads() -> AbstractContextManager[Any]:
    """BLAS's own threads would crowd ours, so it has one until the call returns.

    The limit is the whole process's, and threads that set it in turn could leave it in place.
    """
    _keep_freed_memory()
    if threading.current_thread() is not threading.main_thread():
        return nullcontext()
    limit: AbstractContextManager[Any] = _blas().limit(limits=1)
    return limit


@cache
def _keep_freed_memory() -> None:
    """Once it has freed a large block, glibc reuses smaller ones without asking the kernel."""
    np.empty(_LARGEST_REUSED, np.uint8)


@cache
def _blas() -> Any:
    return ThreadpoolController().select(user_api="blas")
