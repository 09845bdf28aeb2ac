import shlex

import numpy as np
import pandas as pd
import pytest
from support import close, synthetic, write


@pytest.fixture
def data():
    return write("d.csv", synthetic())


@pytest.mark.parametrize(
    ("where", "query"),
    [
        ("a > 9 & g != 'east'", "a > 9 and g != 'east'"),
        ("!(b < 2) | 'yes' == h", "b >= 2 or h == 'yes'"),
        ("8 < a <= 12 and not year %% 2 == 0", "8 < a <= 12 and year % 2 == 1"),
        ("-c^2 < -4 || g >= 'south'", "c * c > 4 or g >= 'south'"),
        ("year == '2012'", "year == 2012"),
    ],
)
def test_where(regress, data, where, query):
    assert regress.json(data, "y ~ a", "--where", where)["nobs"] == len(synthetic().query(query))


def test_where_keeps_a_row_whose_gap_cannot_matter(regress):
    text = "y,x,z\n1,1,\n3,2,5\n2,3,\n7,4,0\n5,9,1\n"
    assert regress.json("y ~ x", "--where", "z > 0 | x < 2", stdin=text)["nobs"] == 3


LONG = 2**60 + 1


@pytest.mark.parametrize(
    ("where", "rows"),
    [
        (f"id == {LONG + 1}", 10),
        (f"{LONG + 1} != id", 30),
        (f"id > {LONG}", 30),
        (f"{LONG} < id <= {LONG + 2}", 20),
        (f"negative >= -{LONG + 1}", 20),
        ("id == other", 10),
        ("t == '2024-01-01 00:00:00.000000002'", 10),
        ("t > '2024-01-01T00:00:00.000000001'", 20),
    ],
)
def test_comparisons_see_every_digit(regress, where, rows):
    frame = synthetic(rows=40).assign(id=LONG + np.arange(40) % 4, other=LONG)
    frame = frame.assign(negative=-frame.id, t=pd.Timestamp("2024-01-01").as_unit("ns"))
    frame["t"] += pd.to_timedelta(frame.id - LONG, "ns")
    frame.to_parquet("d.parquet")
    for data in (write("d.csv", frame), "d.parquet"):
        assert regress.json(data, "y ~ a", "--where", where)["nobs"] == rows
    assert "2^53" in regress.refused("d.csv", "y ~ a", "--where", "id %% 2 == 0")


def test_line_and_file_are_columns_unless_the_input_has_its_own(regress):
    frames = [synthetic(seed)[["y", "a"]] for seed in (0, 1)]
    files = [write(f"{name}.csv", frame) for name, frame in zip("ba", frames, strict=True)]
    fits = regress.json(*files, "y ~ .", "--by", "file", "--where", "line != 2")["models"]
    assert [fit["group"]["file"] for fit in fits] == files
    close(fits[1]["variables"][0]["mean"], frames[1].y[1:].mean())
    own = write("own.csv", frames[0].assign(line=np.arange(240) % 2))
    assert regress.json(own, "y ~ a", "--where", "line == 1")["nobs"] == 120


@pytest.mark.parametrize("files", [1, 2])
def test_the_advice_on_an_outlier_leaves_it_out(regress, files):
    frame = synthetic()
    frame.loc[5, "y"] = 200
    names = [write("it's.csv", frame), write("b.csv", synthetic(1))][:files]
    advice = regress.json(*names, "y ~ a", "--diagnose")["diagnostics"][-1]["advice"]
    options = shlex.split(advice.partition("the fit with ")[2])
    assert regress.json(*names, "y ~ a", *options)["nobs"] == 240 * files - 1


def test_a_saved_model_keeps_no_condition_on_lines(regress):
    data = write("d.csv", synthetic())
    regress.ok(data, "y ~ a", "--where", "line != 6 & (b > 0 | a > 0)", "--save", "m.json")
    regress.ok("check", data, "--baseline", "m.json", "--assert", "nobs == baseline(nobs) + 1")
    assert "--batch" in regress.refused(data, "y ~ a", "--by", "file", "--save", "m.json", status=2)
