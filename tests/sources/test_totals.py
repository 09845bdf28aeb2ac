"""Rows of totals at the top of a table, and totals beside rates or subtotals."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import assert_fits_like, synthetic, write

FRAME = synthetic(rows=30)[["g", "y", "a"]].assign(y=lambda frame: frame.y.abs())


def summary(frame, how="sum", label="Total"):
    return pd.DataFrame([{"g": label, **frame[["y", "a"]].agg(how)}])


@given(st.integers(0, 99), st.integers(4, 40), st.sampled_from([20, 10**6]), st.booleans())
@settings(max_examples=20)
def test_the_hint_for_a_total_at_the_top_leaves_the_data(regress, seed, rows, block, with_mean):
    frame = synthetic(seed, rows + with_mean)[["g", "y", "a"]]
    top = [summary(frame), summary(frame, "mean", "Mean")] if with_mean else [summary(frame)]
    path = write("d.csv", "Title\n\n" + pd.concat([*top, frame]).to_csv(index=False))
    options = regress.remedies(path, "y ~ a", "--block-size", block)[0]
    assert options == ["--skip-lines", "4-5" if with_mean else "4"]
    assert_fits_like(regress.json(path, "y ~ a", *options), "y ~ a", frame)


def test_a_first_row_can_be_declared_data(regress):
    frame = pd.concat([summary(FRAME), FRAME])
    path = write("d.csv", frame)
    options = regress.remedies(path, "y ~ a")[1]
    assert_fits_like(regress.json(path, "y ~ a", *options), "y ~ a", frame)


@pytest.mark.parametrize("order", [1, -1], ids=["top", "bottom"])
def test_a_total_beside_an_average_is_found(regress, order):
    total = summary(FRAME).assign(a=10.1)
    path = write("d.csv", pd.concat([total, FRAME][::order]))
    options = regress.remedies(path, "y ~ a")[0]
    assert_fits_like(regress.json(path, "y ~ a", *options), "y ~ a", FRAME)


@pytest.mark.parametrize("order", [1, -1], ids=["top", "bottom"])
def test_a_total_that_where_leaves_out_does_no_harm(regress, order):
    path = write("d.csv", pd.concat([summary(FRAME), FRAME][::order]))
    assert_fits_like(regress.json(path, "y ~ a", "--where", "g != 'Total'"), "y ~ a", FRAME)


def test_a_total_among_subtotals_is_refused_without_a_partial_fix(regress):
    parts = [summary(FRAME), summary(FRAME[:10]), FRAME[:10], summary(FRAME[10:]), FRAME[10:]]
    message = regress.refused(write("d.csv", pd.concat(parts)), "y ~ a")
    assert "line 2: this row is half the sum" in message
    assert "--skip-lines" not in message


def test_no_lines_are_offered_for_a_total_in_one_of_several_files(regress):
    files = [write("1.csv", FRAME), write("2.csv", pd.concat([summary(FRAME), FRAME]))]
    message = regress.refused(*files, "y ~ a")
    assert "2.csv, line 2: this row is the sum" in message
    assert "--skip-lines" not in message


@pytest.mark.parametrize(
    "y",
    [[6, 1, 2, 3], [1, 0, 1, 0, 0, 0], [-12, 5, -20, 3, 1, -1], 100 / 2.0 ** np.arange(24)],
    ids=["counts", "indicator", "signed", "dilution"],
)
def test_a_first_value_may_equal_the_sum_by_chance_or_design(regress, y):
    frame = pd.DataFrame({"y": y})
    assert_fits_like(regress.json(write("d.csv", frame), "y ~ 1"), "y ~ 1", frame)


def test_a_coded_design_has_no_row_of_totals(regress):
    frame = pd.DataFrame({"y": [1, 0, 0, 0, 0, 0, 1], "a": [0, -1, 1, 0, -1, 1, 0]})
    assert_fits_like(regress.json(write("d.csv", frame), "y ~ a"), "y ~ a", frame)
