import numpy as np
import pandas as pd
import pytest
from support import close, codes, column, synthetic, write


@pytest.fixture
def frame():
    frame = synthetic(rows=80).assign(flag=lambda f: f.c > -2)
    frame["day"] = pd.to_datetime("2024-01-01") + pd.to_timedelta(np.arange(80) ** 2 % 97, "D")
    frame.loc[3, "a"] = np.nan
    return frame


def test_describe(regress, frame):
    text = "A title\n" + frame.assign(odd=["12.5kg", *range(79)]).to_csv(sep=";", index=False)
    described = regress.json("describe", write("d.csv", text), "--block-size", 700)
    assert (described["separator"], described["header_line"], described["rows"]) == (";", 2, 80)
    columns = {own["name"]: own for own in described["columns"]}
    kinds = [columns[name]["kind"] for name in ("a", "g", "flag", "day", "odd")]
    assert kinds == ["number", "text", "boolean", "date", "mixed"]
    figures = [columns["a"][name] for name in ("count", "mean", "sd", "min", "max")]
    close(figures, frame.a.agg(["count", "mean", "std", "min", "max"]))
    assert {level["label"]: level["count"] for level in columns["g"]["levels"]} == dict(
        frame.g.value_counts()
    )
    names = ["a", "b", "y"]
    for key, want in (("correlation", frame[names].corr()), ("covariance", frame[names].cov())):
        close(pd.DataFrame(described[key]).loc[names, names], want)
    close(
        column(regress.json("describe", "d.csv", "Y", "b"), "mean", "columns"),
        frame[["y", "b"]].mean(),
    )
    for style in ("table", "csv", "markdown", "latex"):
        assert "12.5kg" in regress.ok("describe", "d.csv", "--format", style)


def test_describe_leaves_out_matrices_that_are_too_large(regress):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(9, 1001))).add_prefix("c")
    described = regress.json("describe", write("d.csv", frame))
    close(column(described, "sd", "columns"), frame.std())
    assert (described["correlation"], codes(described)) == ({}, ["no-matrices"])
