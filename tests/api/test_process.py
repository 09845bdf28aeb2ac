"""The Python API leaves the user's process as it found it."""

import pytest
import threadpoolctl
from support import synthetic, write

import regcli


def blas_threads():
    return {
        own["num_threads"] for own in threadpoolctl.threadpool_info() if "numpy" in own["filepath"]
    }


@pytest.mark.skipif(not blas_threads(), reason="numpy's BLAS cannot be limited")
def test_blas_has_one_thread_only_during_a_call():
    during = []

    class Watched:
        def __fspath__(self):
            during.append(blas_threads())
            return str(write("d.csv", synthetic()))

    with threadpoolctl.threadpool_limits(2, "blas"):
        regcli.fit(Watched(), "y ~ a")
        with pytest.raises(regcli.UsageError):
            regcli.fit(synthetic(), "y ~ nothing")
        assert (during[0], blas_threads()) == ({1}, {2})
