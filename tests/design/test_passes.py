"""Sums by cell and by level, against plain loops."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from regcli.design import passes
from regcli.design.matrix import Matrix
from regcli.numeric.segments import Segments

blocks_of_codes = st.tuples(
    st.integers(0, 999),  # the seed
    st.sampled_from([3, 50, 5000]),  # the number of codes
    st.sampled_from([1, 12]),  # the length of a run
)


def make_blocks(seed, n_codes, run_length):
    """Yield the codes and the values of five blocks. The values are whole, so sums are exact."""
    rng = np.random.default_rng(seed)
    for _ in range(5):
        lowest = rng.integers(n_codes)
        codes = rng.integers(lowest, n_codes, rng.integers(1, 60)).repeat(run_length)
        yield codes, rng.integers(-3, 4, len(codes)).astype(float)


@given(shape=blocks_of_codes, counts=st.booleans(), in_batches=st.booleans())
def test_cell_sums_equal_a_loop(shape, counts, in_batches):
    _, n_codes, _ = shape
    sums = passes.CellSums((n_codes,), None, np.uint16 if counts else np.float64)
    expected = np.zeros(n_codes)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(passes, "_CACHED_TABLE_BYTES", 0 if in_batches else 10**9)
        for codes, values in make_blocks(*shape):
            sums.add(passes.sums_by_cell(codes, None if counts else values))
            for code, value in zip(codes, values, strict=True):
                expected[code] += 1 if counts else value
    assert sums.totals.tolist() == expected.tolist()


@given(shape=blocks_of_codes)
def test_level_sums_equal_a_loop(shape):
    _, n_codes, _ = shape
    sums = passes.LevelTotals(2, n_codes)
    expected = np.zeros((2, n_codes))
    for codes, values in make_blocks(*shape):
        matrix = Matrix(1, np.arange(1), values[None], [], Segments.whole(len(codes)))
        sums.add(passes.sums_by_level(matrix, codes, values, counted=True))
        for code, value in zip(codes, values, strict=True):
            expected[:, code] += [value * value, 1]
    assert sums.totals.tolist() == expected.tolist()
