"""The transforms center(), scale() and poly(), which learn constants from the rows used."""

import numpy as np
import pytest
from support import close, column, synthetic, write


@pytest.fixture
def data():
    return write("d.csv", synthetic())


def test_poly_is_orthonormal_over_the_rows_used(regress, data):
    frame = synthetic().query("a > 8")
    basis, triangle = np.linalg.qr(np.vander(frame.b - frame.b.mean(), 4, increasing=True))
    expected = (basis * np.sign(np.diag(triangle))).T @ frame.y
    fit = regress.json(data, "y ~ poly(b, 3)", "--where", "a > 8", "--block-size", 500)
    close(column(fit, "estimate")[1:], expected[1:])


def test_an_outer_transform_learns_from_the_result_of_an_inner_one(regress, data):
    frame = synthetic()
    squares = (frame.a - frame.a.mean()) ** 2
    scaled = (squares - squares.mean()) / squares.std()
    slope, intercept = np.polyfit(scaled, frame.y, 1)
    fit = regress.json(data, "y ~ scale(center(a)^2)")
    close(column(fit, "estimate"), [intercept, slope])
