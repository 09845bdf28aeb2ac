import numpy as np
import pytest
from support import close, column, synthetic, write


@pytest.mark.parametrize(
    ("term", "values", "slopes"),
    [
        ("asinh(a)", lambda d: np.log(d.a + np.sqrt(d.a**2 + 1)), lambda d: (d.a**2 + 1) ** -0.5),
        ("pmax(a - 9, 0)", lambda d: (d.a - 9).clip(0), lambda d: d.a > 9),
        ("pmin(8, 3*b, a)", lambda d: d.a.clip(None, 3 * d.b).clip(None, 8), None),
        ("I(a*floor(a/4))", lambda d: d.a * (d.a // 4), lambda d: d.a // 4),
        ("I(a*round(c))", lambda d: d.a * d.c.map(round), lambda d: d.c.map(round)),
    ],
)
def test_values_and_slopes(regress, term, values, slopes):
    frame = synthetic()
    record = regress.json(write("d.csv", frame), f"y ~ {term}", "--slopes", "a")
    want = np.polyfit(values(frame), frame.y, 1)
    close(column(record, "estimate"), want[::-1])
    by_row = slopes(frame) if slopes else values(frame) == frame.a
    close(column(record, "estimate", "slopes"), [want[0] * by_row.mean()])


@pytest.mark.parametrize(
    ("arguments", "want"),  # from R 4
    [
        ("2.5", 2),
        ("-3.5", -4),
        ("0.15, 1", 0.1),
        ("0.45, 1", 0.4),
        ("2.675, 2", 2.67),
        ("1250, -2", 1200),
    ],
)
def test_rounding_is_that_of_r(regress, arguments, want):
    data = write("d.csv", synthetic())
    assert float(regress.ok(data, "y ~ a", "--get", f"round({arguments})")) == want


def test_what_they_cannot_do(regress):
    data = write("d.csv", synthetic())
    for term in ("pmin(a)", "round(a, 1, 2)", "pmax(a, b, na.rm=TRUE)", "floor(a, 1)"):
        assert "takes" in regress.refused(data, f"y ~ {term}", status=2)
    assert "steps" in regress.refused(data, "y ~ floor(a)", "--slopes", "a", status=2)
