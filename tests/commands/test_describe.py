"""`describe`, against pandas."""

import numpy as np
import pandas as pd
import pytest
from support import close, codes, column, synthetic, write

import regcli


@pytest.fixture
def frame():
    """Return data with a column of each kind, and one missing value."""
    frame = synthetic(rows=80)
    frame["flag"] = frame.c > -2
    frame["day"] = pd.to_datetime("2024-01-01") + pd.to_timedelta(np.arange(80) ** 2 % 97, "D")
    frame["odd"] = ["12.5kg", *range(79)]
    frame.loc[3, "a"] = np.nan
    return frame


@pytest.fixture
def data(frame):
    return write("d.csv", "A title\n" + frame.to_csv(sep=";", index=False))


@pytest.fixture
def description(regress, data):
    return regress.json("describe", data, "--block-size", 700)


@pytest.fixture
def columns(description):
    return {record["name"]: record for record in description["columns"]}


def test_the_layout_of_the_file(description):
    assert description["separator"] == ";"
    assert description["header_line"] == 2
    assert description["rows"] == 80


def test_the_kind_of_each_column(columns):
    kinds = [columns[name]["kind"] for name in ("a", "g", "flag", "day", "odd")]
    assert kinds == ["number", "text", "boolean", "date", "mixed"]


def test_the_statistics_of_a_column_with_a_missing_value(columns, frame):
    statistics = [columns["a"][name] for name in ("count", "mean", "sd", "min", "max")]
    close(statistics, frame.a.agg(["count", "mean", "std", "min", "max"]))


def test_the_counts_of_levels(columns, frame):
    counts = {level["label"]: level["count"] for level in columns["g"]["levels"]}
    assert counts == dict(frame.g.value_counts())


def test_the_matrices_use_the_rows_that_are_complete_for_each_pair(description, frame):
    names = ["a", "b", "y"]
    close(pd.DataFrame(description["correlation"]).loc[names, names], frame[names].corr())
    close(pd.DataFrame(description["covariance"]).loc[names, names], frame[names].cov())


def test_columns_can_be_named_in_any_letter_case(regress, data, frame):
    description = regress.json("describe", data, "Y", "b")
    close(column(description, "mean", "columns"), frame[["y", "b"]].mean())


@pytest.mark.parametrize("output_format", ["table", "csv", "markdown", "latex"])
def test_each_format_shows_the_cell_that_makes_a_column_mixed(regress, data, output_format):
    assert "12.5kg" in regress.ok("describe", data, "--format", output_format)


def test_matrices_that_are_too_large_are_left_out(regress):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(9, 1001))).add_prefix("c")
    description = regress.json("describe", write("d.csv", frame))
    close(column(description, "sd", "columns"), frame.std())
    assert description["correlation"] == {}
    assert codes(description) == ["no-matrices"]


def test_only_the_hundred_commonest_levels_are_listed(regress):
    common = [f"common {number}" for number in range(100)]
    rare = [f"a rare {number}" for number in range(20)]
    data = write("d.csv", pd.DataFrame({"label": rare + common * 2, "x": range(220)}))
    (record,) = regress.json("describe", data, "label")["columns"]
    assert record["distinct"] == 120
    assert {level["label"] for level in record["levels"]} == set(common)


def test_a_problem_names_options_as_python_keywords():
    text = repr(regcli.describe(write("d.csv", "x,y\n1,2\ninf,3\n2,5\n")))
    assert "where=" in text
    assert "--where" not in text


def test_a_later_argument_may_be_a_wildcard(regress):
    write("a.csv", "x,y\n1,2\n3,5\n")
    write("b.csv", "x,y\n4,4\n")
    assert regress.json("describe", "a.csv", "b*.csv", "x")["rows"] == 3
