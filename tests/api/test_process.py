"""The Python API leaves the user's process as it found it."""

import gc
import os
import signal
import threading
import warnings

import numpy as np
import pyarrow as pa
import pytest
import threadpoolctl
from support import synthetic, write

import regcli


def blas_threads():
    libraries = threadpoolctl.threadpool_info()
    return {library["num_threads"] for library in libraries if "numpy" in library["filepath"]}


def process_state():
    return {
        "signal handlers": [signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)],
        "threads": {thread.name for thread in threading.enumerate()},
        "Arrow's threads": pa.cpu_count(),
        "garbage collector": [gc.isenabled(), gc.get_threshold()],
        "floating-point errors": np.geterr(),
        "environment": dict(os.environ),
    }


def test_calls_change_no_state_and_print_nothing(capfd):
    data = write("d.csv", synthetic(rows=2000))
    state_before = process_state()
    with warnings.catch_warnings(action="error"):
        result = regcli.fit(data, "y ~ a + I(2*a) + g", by="firm", explain=True, block_size=5000)
        assert len(result.residuals) == 2000
        assert len(result.predict(data, unseen="missing")) == 2000
        assert repr(result)
        assert result.coefficients.estimate.isna().any()
    assert process_state() == state_before
    assert capfd.readouterr() == ("", "")


@pytest.mark.skipif(not blas_threads(), reason="numpy's BLAS cannot be limited")
def test_blas_has_one_thread_only_during_a_call():
    threads_during_call = []

    class ObservingPath:
        def __fspath__(self):
            threads_during_call.append(blas_threads())
            return str(write("d.csv", synthetic()))

    with threadpoolctl.threadpool_limits(2, "blas"):
        regcli.fit(ObservingPath(), "y ~ a")
        with pytest.raises(regcli.UsageError):
            regcli.fit(synthetic(), "y ~ nothing")
        assert threads_during_call[0] == {1}
        assert blas_threads() == {2}
