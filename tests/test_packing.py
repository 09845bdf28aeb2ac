import pickle

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from regcli.execute.packing import take_apart


def through_disk(columns):
    with np.errstate(all="ignore"):
        outline, buffers = take_apart(columns, packed=True)
    return pickle.loads(outline, buffers=buffers), sum(map(len, buffers))


@given(st.integers(0, 12), st.integers(-3, 12), st.floats())
def test_every_value_comes_back(decimals, power, late):
    columns = (np.random.default_rng(0).normal(size=(3, 100)) * 10.0**power).round(decimals)
    columns[1, 90] = late
    np.testing.assert_array_equal(through_disk(columns)[0], columns)


def test_rounded_numbers_take_half_the_room():
    columns = np.random.default_rng(0).normal(size=(3, 1000)).round(5)
    assert through_disk(columns)[1] < 0.51 * columns.nbytes
