"""A pandas RangeIndex, which Parquet and Arrow files keep in their metadata."""

import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import feather, parquet
from support import assert_fits_like, close, synthetic, terms

FRAME = synthetic(rows=9000)[["y", "a"]].set_axis(pd.RangeIndex(20_000, 2000, -2, name="t"))


@pytest.fixture(params=[parquet.write_table, feather.write_feather])
def indexed_file(request, monkeypatch):
    """Write a file with a named RangeIndex, and have it read in several blocks."""
    write_table = request.param
    monkeypatch.setattr("regcli.sources.typed.arrow_types._BLOCK_CELLS", 1)
    write_table(pa.Table.from_pandas(FRAME), "d")
    return "d"


def test_a_named_range_index_is_a_column(regress, indexed_file):
    assert_fits_like(regress.json(indexed_file, "y ~ t + a"), "y ~ t + a", FRAME.reset_index())


def test_a_range_index_can_be_the_only_column_in_use(regress, indexed_file):
    close(regress.json(indexed_file, "t ~ 1")["coefficients"][0]["estimate"], 11_001)


def test_a_range_index_is_copied_to_the_residuals(regress, indexed_file):
    lines = regress.ok(indexed_file, "y ~ a", "--residuals", "--format", "csv").splitlines()
    assert lines[-1].split(",")[2] == "2002"


def test_an_unnamed_range_index_is_not_a_predictor(regress):
    FRAME.reset_index(drop=True).to_parquet("d")
    assert terms(regress.json("d", "y ~ .")) == ["Intercept", "a"]


def test_the_index_of_a_table_that_was_filtered_later_is_ignored(regress):
    parquet.write_table(pa.Table.from_pandas(FRAME).slice(10), "d")
    assert "no column 't'" in regress.refused("d", "y ~ t", status=2)
