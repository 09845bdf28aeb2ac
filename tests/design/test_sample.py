import numpy as np
import pandas as pd
import pytest
from support import synthetic, write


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
