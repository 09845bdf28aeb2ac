"""Counting the periods between times."""

import numpy as np
import pytest

from regcli.sources.periods import Period


@pytest.mark.parametrize(("interval", "expected"), [(91, 1), (109, 1), (209, 2)])
def test_an_interval_may_be_off_by_a_tenth_of_a_period(interval, expected):
    assert Period("number", 100).count_between(np.array([0.0, interval])).tolist() == [expected]


@pytest.mark.parametrize("interval", [5, 89, 111, 211])
def test_any_other_interval_is_irregular(interval):
    assert np.isnan(Period("number", 100).count_between(np.array([0.0, interval]))).all()
