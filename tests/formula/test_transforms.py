import numpy as np
import pytest
from support import close, column, synthetic, write


@pytest.fixture
def data():
    return write("d.csv", synthetic())


def test_poly_is_orthonormal_over_the_rows_used(regress, data):
    frame = synthetic().query("a > 8")
    basis, triangle = np.linalg.qr(np.vander(frame.b - frame.b.mean(), 4, increasing=True))
    want = (basis * np.sign(np.diag(triangle))).T @ frame.y
    fit = regress.json(data, "y ~ poly(b, 3)", "--where", "a > 8", "--block-size", 500)
    close(column(fit, "estimate")[1:], want[1:])


def test_nested_constants(regress, data):
    frame = synthetic()
    inner = (frame.a - frame.a.mean()) ** 2
    want = np.polyfit((inner - inner.mean()) / inner.std(), frame.y, 1)[::-1]
    close(column(regress.json(data, "y ~ scale(center(a)^2)"), "estimate"), want)
