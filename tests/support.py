"""Synthetic data, and answers that do not come from regcli."""

import subprocess
from fractions import Fraction
from pathlib import Path

import numpy as np
import pandas as pd

ROOT = Path(__file__).parent.parent
SAMPLES = ROOT / "sample_data"
CHOLESTEROL = SAMPLES / "cholesterol.csv"


def synthetic(seed=0, rows=240):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "a": rng.normal(10, 3, rows).round(4),
            "b": rng.uniform(1, 5, rows).round(4),
            "c": rng.normal(-2, 1, rows).round(4),
            "g": rng.choice(["north", "east", "south", "west"], rows),
            "h": rng.choice(["no", "yes"], rows),
            "firm": rng.integers(max(rows // 12, 2), size=rows),
            "year": rng.integers(2010, 2016, size=rows),
            "w": rng.uniform(0.5, 3, rows).round(3),
        }
    )
    signal = 1 + 0.5 * frame.a - frame.b + (frame.g == "east") + frame.firm % 5
    frame["y"] = (signal + rng.normal(size=rows) * frame.b).round(4)
    return frame


def outcomes(seed=0, rows=240):
    """With a response of 0 and 1, and one of counts."""
    frame, rng = synthetic(seed, rows), np.random.default_rng(seed + 1)
    signal = 0.25 * (frame.a - 10) + 0.3 * (frame.c + 2) + 0.4 * (frame.g == "east")
    return frame.assign(
        yes=(signal + rng.logistic(size=rows) > 0) * 1, n=rng.poisson(np.exp(signal / 2 + 0.5))
    )


def write(name, content):
    if isinstance(content, pd.DataFrame):
        content = content.to_csv(index=False, lineterminator="\n")
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return name


def column(record, name, sheet="coefficients"):
    return np.array([row[name] for row in record[sheet]], dtype=float)


def terms(record):
    return [row["term"] for row in record["coefficients"]]


def codes(record):
    return [note["code"] for note in record["notes"]]


def close(got, want, rtol=1e-9, atol=0.0):
    np.testing.assert_allclose(np.asarray(got, float), np.asarray(want, float), rtol, atol)


def same(got, want, rtol=1e-9):
    """Two JSON values, to within rounding."""
    if isinstance(want, dict):
        assert got.keys() == want.keys()
        for key in want:
            same(got[key], want[key], rtol)
    elif isinstance(want, list):
        for ours, theirs in zip(got, want, strict=True):
            same(ours, theirs, rtol)
    elif isinstance(want, float):
        close(got, want, rtol, 1e-11)
    else:
        assert got == want


def exact_fit(columns, response):
    """Least squares in rational arithmetic: the estimates, the RSS, and diag(inverse(X'X))."""
    xs, y = [list(map(Fraction, own)) for own in columns], list(map(Fraction, response))
    size = len(xs)

    def dot(left, right):
        return sum(a * b for a, b in zip(left, right, strict=True))

    rows = [
        [dot(x, other) for other in (*xs, y)] + [Fraction(i == j) for j in range(size)]
        for i, x in enumerate(xs)
    ]
    for i in range(size):
        rows[i] = [cell / rows[i][i] for cell in rows[i]]
        for j in set(range(size)) - {i}:
            rows[j] = [a - rows[j][i] * b for a, b in zip(rows[j], rows[i], strict=True)]
    estimates = [row[size] for row in rows]
    rss = dot(y, y) - dot(estimates, [dot(x, y) for x in xs])
    return estimates, rss, [rows[i][size + 1 + i] for i in range(size)]


def shell(command, **more):
    return subprocess.run(
        ["bash", "-c", command], capture_output=True, encoding="utf-8", timeout=100, **more
    )


def assert_fits_like(fit, formula, frame):
    """Compare a fit's row count and estimates with statsmodels' fit of the clean data."""
    import statsmodels.formula.api as smf

    expected = smf.ols(formula, frame).fit()
    assert fit["nobs"] == expected.nobs
    close(column(fit, "estimate"), expected.params, 1e-8)


def with_missing_values(frame, seed):
    """Blank a few cells of a synthetic frame, and give a few rows a weight of zero."""
    rng = np.random.default_rng(seed)
    frame = frame.astype({"firm": float, "g": object})
    for name in ("y", "a", "g", "firm", "w"):
        frame.loc[rng.choice(len(frame), 3), name] = np.nan
    frame.loc[rng.choice(len(frame), 4), "w"] = 0
    return frame
