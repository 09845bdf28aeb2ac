"""How the cells of a categorical column become levels."""

from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
import statsmodels.formula.api as smf
from pyarrow import parquet
from support import close, codes, column, synthetic, terms

WORDS = "y,g\n1,None\n2,null\n4,NA\n3,Low\n5,low\n9,\n7,None\n"
TOO_LONG_FOR_A_DOUBLE = 2**60 + 1


def csv_with_ids(ids):
    return "y,id\n" + "".join(f"{row % 7},{label}\n" for row, label in enumerate(ids))


def test_only_na_and_empty_cells_are_missing_among_words(regress):
    fit = regress.json("y ~ g", stdin=WORDS)
    assert terms(fit) == ["Intercept", "g[None]", "g[low]", "g[null]"]
    assert fit["dropped"] == [{"cause": "missing", "column": "g", "rows": 2}]


def test_levels_that_differ_in_letter_case_get_a_note(regress):
    assert codes(regress.json("y ~ g", stdin=WORDS)) == ["label-case", "missing-values"]


def test_a_misspelled_level_in_a_filter_gets_a_suggestion(regress):
    fit = regress.json("y ~ 1", "--where", "g != 'Lo'", stdin=WORDS)
    assert "Did you mean" in fit["notes"][1]["message"]


@pytest.mark.parametrize(
    "late_ids", [["007", "7"], ["9007199254740992", "9007199254740993"], ["0x10", "16"]]
)
def test_identifiers_are_never_merged(regress, late_ids):
    ids = [*["1", "2"] * 300, *late_ids, *late_ids]
    text = csv_with_ids(ids)
    fit = regress.json("y ~ C(id)", "--block-size", 200, stdin=text)
    reference_level = fit["baselines"][0]["level"]
    levels = {*terms(fit)[1:], f"id[{reference_level}]"}
    assert levels == {f"id[{label}]" for label in ids}


@pytest.mark.parametrize(
    "ids",
    [
        pa.array([TOO_LONG_FOR_A_DOUBLE + n for n in range(4)]),
        pa.array([2**63 + n for n in range(4)], pa.uint64()),
        pa.array([Decimal(TOO_LONG_FOR_A_DOUBLE + n) for n in range(4)], pa.decimal128(38, 0)),
        pa.array([Decimal(f"0.12345678901234567{n + 1}") for n in range(4)]),
        pa.array([2.0**60 + 256 * n for n in range(4)]),
        pa.array([TOO_LONG_FOR_A_DOUBLE + n for n in range(4)], pa.timestamp("ns")),
        pa.array([f"2024-01-01 00:00:00.00000000{n}" for n in range(4)]),
    ],
    ids=lambda ids: str(ids.type),
)
def test_identifiers_too_long_for_a_double_stay_apart(regress, ids):
    frame = synthetic(rows=40).assign(id=np.arange(40) % 4)
    table = pa.table({"y": frame.y, "a": frame.a, "id": ids.take(list(frame.id))})
    parquet.write_table(table, "d.pq")
    expected = smf.ols("y ~ a + C(id)", frame).fit()
    close(column(regress.json("d.pq", "y ~ a | id"), "estimate"), expected.params.a)
    close(column(regress.json("d.pq", "y ~ C(id) + a"), "estimate"), expected.params)
    assert len(regress.json("d.pq", "y ~ a", "--by", "id")["models"]) == 4


def test_two_spellings_of_a_number_can_be_two_levels_or_one(regress):
    ids = [*["3.1", "3.2"] * 300, "3.10", "3.10"]
    text = csv_with_ids(ids)
    command = ["y ~ C(id)", "--block-size", 200]
    as_text, as_number = regress.remedies(*command, stdin=text)
    assert terms(regress.json(*command, *as_text, stdin=text))[1:] == ["id[3.10]", "id[3.2]"]
    assert terms(regress.json(*command, *as_number, stdin=text))[1:] == ["id[3.2]"]
