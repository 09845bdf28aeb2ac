import pytest
from hypothesis import given
from hypothesis import strategies as st

from regcli.rounding import format_number, rounded_p, rounded_share


@given(
    st.floats(allow_nan=False, allow_infinity=False, max_value=1e300, min_value=-1e300),
    st.integers(1, 17),
)
def test_rounding_keeps_the_digits_asked_for(value, digits):
    assert float(format_number(value, digits)) == pytest.approx(
        value, rel=0.51 * 10.0 ** (1 - digits), abs=0
    )


def test_figures_near_their_bounds():
    cells = rounded_share(0.9999996), rounded_share(1.0), rounded_p(0.0), rounded_p(4.2e-7)
    assert list(map(str, cells)) == ["0.9999996", "1.000", "<1e-300", "4.2e-07"]
