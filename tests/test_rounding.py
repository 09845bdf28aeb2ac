"""Rounding keeps the digits that are asked for, and never makes a number look like a bound."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from regcli.rounding import (
    Decimals,
    format_number,
    rounded,
    rounded_array,
    rounded_near_one,
    rounded_p,
)


@given(
    st.floats(allow_nan=False, allow_infinity=False, max_value=1e300, min_value=-1e300),
    st.integers(1, 17),
)
def test_rounding_keeps_the_digits_asked_for(value, digits):
    assert float(format_number(value, digits)) == pytest.approx(
        value, rel=0.51 * 10.0 ** (1 - digits), abs=0
    )


@pytest.mark.parametrize(
    ("rounding", "value", "expected"),
    [
        (rounded_near_one, 0.9999996, "0.9999996"),
        (rounded_near_one, 1.0, "1.000"),
        (rounded_p, 0.0, "<1e-300"),
        (rounded_p, 4.2e-7, "4.2e-07"),
    ],
)
def test_a_statistic_near_its_bound(rounding, value, expected):
    assert str(rounding(value)) == expected


@pytest.mark.parametrize(
    "digits",
    [1, 4, 9, Decimals(0), Decimals(3)],
    ids=lambda digits: f"{type(digits).__name__}-{digits}",
)
def test_an_array_is_rounded_as_its_values_are(digits):
    rng = np.random.default_rng(0)
    values = rng.normal(size=2000) * 10.0 ** rng.integers(-30, 9, 2000)
    one_by_one = [float(str(rounded(value, digits))) for value in values.tolist()]
    assert rounded_array(values, digits).tolist() == one_by_one
