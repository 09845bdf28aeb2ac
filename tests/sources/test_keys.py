from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
import statsmodels.formula.api as smf
from pyarrow import parquet
from support import close, codes, column, synthetic, terms


def test_labels(regress):
    text = "y,g\n1,None\n2,null\n4,NA\n3,Low\n5,low\n9,\n7,None\n"
    fit = regress.json("y ~ g", stdin=text)
    assert terms(fit) == ["Intercept", "g[None]", "g[low]", "g[null]"]
    assert codes(fit) == ["label-case", "missing-values"]
    assert fit["dropped"] == [{"cause": "missing", "column": "g", "rows": 2}]
    assert (
        "Did you mean"
        in regress.json("y ~ 1", "--where", "g != 'Lo'", stdin=text)["notes"][1]["message"]
    )


@pytest.mark.parametrize(
    "late", [["007", "7"], ["9007199254740992", "9007199254740993"], ["0x10", "16"]]
)
def test_identifiers_are_never_merged(regress, late):
    ids = [*["1", "2"] * 300, *late, *late]
    text = "y,id\n" + "".join(f"{n % 7},{label}\n" for n, label in enumerate(ids))
    fit = regress.json("y ~ C(id)", "--block-size", 200, stdin=text)
    levels = {*terms(fit)[1:], f"id[{fit['baselines'][0]['level']}]"}
    assert levels == {f"id[{label}]" for label in ids}


LONG = 2**60 + 1


@pytest.mark.parametrize(
    "ids",
    [
        pa.array([LONG + n for n in range(4)]),
        pa.array([2**63 + n for n in range(4)], pa.uint64()),
        pa.array([Decimal(LONG + n) for n in range(4)], pa.decimal128(38, 0)),
        pa.array([Decimal(f"0.12345678901234567{n + 1}") for n in range(4)]),
        pa.array([2.0**60 + 256 * n for n in range(4)]),
        pa.array([LONG + n for n in range(4)], pa.timestamp("ns")),
        pa.array([f"2024-01-01 00:00:00.00000000{n}" for n in range(4)]),
    ],
    ids=lambda ids: str(ids.type),
)
def test_keys_too_long_for_a_double_stay_apart(regress, ids):
    frame = synthetic(rows=40).assign(id=np.arange(40) % 4)
    parquet.write_table(
        pa.table({"y": frame.y, "a": frame.a, "id": ids.take(list(frame.id))}), "d.pq"
    )
    want = smf.ols("y ~ a + C(id)", frame).fit()
    close(column(regress.json("d.pq", "y ~ a | id"), "estimate"), want.params.a)
    close(column(regress.json("d.pq", "y ~ C(id) + a"), "estimate"), want.params)
    assert len(regress.json("d.pq", "y ~ a", "--by", "id")["models"]) == 4


def test_keys_of_one_value_and_two_spellings_are_in_doubt(regress):
    ids = [*["3.1", "3.2"] * 300, "3.10", "3.10"]
    text = "y,id\n" + "".join(f"{n % 7},{label}\n" for n, label in enumerate(ids))
    command = ["y ~ C(id)", "--block-size", 200]
    remedies = regress.remedies(*command, stdin=text)
    assert [terms(regress.json(*command, *own, stdin=text))[1:] for own in remedies] == [
        ["id[3.10]", "id[3.2]"],
        ["id[3.2]"],
    ]
