"""The numeric types of Parquet and Arrow become the same doubles as their values in Python."""

import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest
from support import synthetic

from regcli.sources.pieces import Selection
from regcli.sources.typed.arrow_types import convert_columns


def converted(array, categorical=()):
    selection = Selection({"x": 0}, frozenset(categorical))
    return convert_columns({"x": array}, selection, "d")["x"].to_pylist()


@pytest.mark.parametrize("name", [f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)])
def test_a_slice_of_integers_keeps_its_values_and_missing_values(name):
    least, most = int(np.iinfo(name).min), int(np.iinfo(name).max)
    array = pa.array([1, least, None, most], name)[1:]
    assert converted(array) == [float(least), None, float(most)]


def test_a_slice_of_single_precision_keeps_its_decimals_and_missing_values():
    values = converted(pa.array([1, 0.2, None], pa.float32())[1:])
    np.testing.assert_array_equal(np.array(values, float), [0.2, np.nan])


@pytest.mark.parametrize("identifier", [2**53 + 1, -(2**53) - 1])
def test_a_long_identifier_stays_text(identifier):
    assert converted(pa.array([None, identifier]), ["x"]) == [None, str(identifier)]


def test_plain_numbers_do_not_load_the_compute_library():
    frame = synthetic()[["y", "a", "b"]].astype({"a": "float32", "b": "int32"})
    frame.to_parquet("d.parquet")
    code = (
        "import sys; from regcli.cli.main import main; status = main(['d.parquet', 'y ~ a + b']); "
        "sys.exit(status or 'pyarrow.compute' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)
