"""--by, against separate fits."""

import csv
import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import close, column, same, synthetic, terms, write

FORMULAS = [
    "y ~ a",
    "y ~ 0 + a + g",
    "log(b) ~ poly(a, 2) + g*c",
    "y ~ scale(a) + h",
    "y ~ a + g | year",
]
OPTIONS = [
    [],
    ["--weights", "w", "--se", "hc3"],
    ["--se", "hac"],
    ["--cluster", "firm"],
    ["--cluster", "firm", "--cluster", "year", "--standardize"],
    ["--diagnose", "--anova", "--weights", "w"],
]


@given(st.integers(0, 999), st.sampled_from(FORMULAS), st.sampled_from(OPTIONS))
def test_each_group_is_its_own_fit(regress, seed, formula, options):
    frame = synthetic(seed, 700)
    frame["part"] = np.random.default_rng(seed).choice(["p", "q", "r"], 700, p=[0.5, 0.3, 0.2])
    frame = frame[(frame.part != "q") | (frame.g != "east")]  # so one group has another baseline
    frame.loc[frame.part == "r", "a"] += 1000
    data = write("d.csv", frame.assign(t=frame.groupby("part").cumcount()))
    options = [*options, "--time", "t"] if "hac" in options and "|" in formula else options
    models = regress.json(data, formula, "--by", "part", "--block-size", 3000, *options)["models"]
    assert [model.pop("group") for model in models] == [{"part": part} for part in "pqr"]
    for part, model in zip("pqr", models, strict=True):
        alone = regress.json(data, formula, "--where", f"part == '{part}'", *options)
        for key in ("where", "rows_read", "rows_dropped", "dropped"):
            alone.pop(key), model.pop(key, None)
        for verdict in (*alone.get("diagnostics", []), *model.get("diagnostics", [])):
            verdict.pop("advice")  # it repeats --where
        same(model, alone, 1e-6)


def test_many_tiny_groups(regress):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"id": rng.integers(3000, size=20_000) * 10**7, "x": rng.normal(size=20_000)}
    )
    frame["y"] = frame.x * (frame.id % 7) + rng.normal(size=20_000)
    text = regress.ok(
        write("d.csv", frame), "y ~ x", "--by", "id", "--format", "csv", "--block-size", 50_000
    )
    ours = pd.read_csv(io.StringIO(text))
    groups = frame.groupby("id")
    assert (
        ours[ours.error.notna()].id.tolist()
        == groups.size().pipe(lambda n: n[n == 1]).index.tolist()
    )
    centred = frame[["x", "y"]] - groups[["x", "y"]].transform("mean")
    sums = centred.mul(centred.x, axis=0).groupby(frame.id).sum()
    close(ours[ours.term == "x"].estimate, (sums.y / sums.x).dropna(), 1e-8)


TEXT = "y,x,g,k\n1,1,a,9\n3,2,a,9\n4,4,a,9\n5,1,b,10\n5,2,b,10\n1,0,c,9\n2,1,c,9\n,1,d,9\n7,7,,9\n"


def test_a_group_that_cannot_be_fitted_does_not_stop_the_rest(regress):
    models = regress.json("y ~ log(x)", "--by", "g", stdin=TEXT)["models"]
    close(column(models[0], "estimate"), np.polyfit(np.log([1, 2, 4]), [1, 3, 4], 1)[::-1])
    assert "1 row with a gap in g" in models[0]["notes"][0]["message"]
    for model, words in zip(
        models[1:], ["response y is 5", "line 7", "none of its rows"], strict=True
    ):
        assert words in model["error"]
    assert "g = b: the response" in regress.ok("y ~ x", "--by", "g", stdin=TEXT)
    assert "no group can be fitted" in regress.refused(
        "y ~ x", "--by", "g", "--where", "g == 'b'", stdin=TEXT
    )


def test_several_columns_come_in_level_order_and_stay_out_of_the_dot(regress):
    models = regress.json("y ~ .", "--by", "k", "--by", "g", stdin=TEXT)["models"]
    assert [tuple(model["group"].values()) for model in models] == [
        ("9", "a"),
        ("9", "c"),
        ("9", "d"),
        ("10", "b"),
    ]
    assert terms(models[0]) == ["Intercept", "x"]


@pytest.mark.parametrize("formulas", [["y ~ a"], ["y ~ b", "y ~ a"]])
def test_residuals_come_in_file_order(regress, formulas):
    frame = synthetic()
    text = regress.ok(
        write("d.csv", frame), *formulas, "--by", "g", "--residuals", "--format", "csv"
    )
    name = "fitted" if len(formulas) == 1 else "fitted_2"
    fitted = pd.Series([float(row[name]) for row in csv.DictReader(io.StringIO(text))])
    for _, own in frame.groupby("g"):
        close(fitted[own.index], np.polyval(np.polyfit(own.a, own.y, 1), own.a))


def test_one_column_in_two_spellings_is_named_twice(regress):
    data = write("d.csv", synthetic())
    regress.ok(data, "y ~ a", "--save", "m.json")
    for arguments in (
        (data, "y ~ a", "--cluster", "g", "--cluster", "G"),
        (data, "y ~ a", "--by", "g", "--by", "G"),
        ("predict", "m.json", "--at", "A=1", "--at", "a=2"),
    ):
        assert "same column twice" in regress(*arguments).err
