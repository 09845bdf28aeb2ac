"""Parquet output has the table of CSV output, with types."""

import datetime
import io
import os

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import statsmodels.formula.api as smf
from pyarrow import parquet
from support import close, shell, synthetic, write

from regcli.report.formats import parquet_output


@pytest.fixture
def data(regress):
    frame = synthetic()
    frame.loc[0, "year"] = 1999  # a group that cannot be fitted
    frame.loc[3, "a"] = np.nan
    write("d.csv", frame)
    regress.ok("d.csv", "y ~ a + g", "--save", "m.json")
    return frame


def written(regress, *arguments):
    assert regress(*arguments, "-o", "out.parquet").status in (0, 1)
    return parquet.read_table("out.parquet")


@pytest.mark.parametrize(
    "arguments",
    [
        ["d.csv", "y ~ a + g"],
        ["d.csv", "y ~ a + g", "--standardize", "--cv"],
        ["d.csv", "y ~ a", "y ~ a + b", "--by", "year"],
        ["d.csv", "y ~ a + g", "--anova"],
        ["d.csv", "y ~ 1", "y ~ a", "--anova"],
        ["d.csv", "y ~ a + g", "--diagnose"],
        ["d.csv", "y ~ a + g", "--test", "a = 1", "--by", "h"],
        ["d.csv", "y ~ a + b", "--estimate", "a / b"],
        ["d.csv", "y ~ a + g", "--means", "g", "--at", "a=1", "--at", "a=2.5"],
        ["d.csv", "y ~ a", "y ~ a*g", "--slopes", "a", "--slopes", "g"],
        ["d.csv", "y ~ a + g", "--residuals"],
        ["d.csv", "y ~ lag(b)", "--time", "line", "--residuals"],
        ["d.csv", "./d.csv", "y ~ a", "y ~ b", "--residuals"],
        ["predict", "m.json", "d.csv"],
        ["predict", "m.json", "d.csv", "--solve", "a"],
        ["predict", "m.json", "--at", "a=1.5", "--at", "g=east"],
        ["describe", "d.csv"],
        ["check", "d.csv", "y ~ a", "--assert", "r_squared > 0.99"],
    ],
    ids=" ".join,
)
def test_parquet_has_the_same_table_as_csv(regress, data, arguments):
    text = regress(*arguments, "--format", "csv", "--verbatim").out
    expected = pd.read_csv(io.StringIO(text))
    frame = written(regress, *arguments).to_pandas()
    assert list(frame) == list(expected)
    for name in expected:
        present = expected[name].notna()
        assert frame[name][present].tolist() == expected[name][present].tolist(), name
        assert set(frame[name][~present].dropna()) <= {""}, name


def test_the_results_have_types_and_a_failed_group_has_nulls(regress, data):
    table = written(regress, "d.csv", "y ~ b", "--by", "year")
    types = dict(zip(table.schema.names, map(str, table.schema.types), strict=True))
    expected = {"year": "int64", "term": "string", "estimate": "double", "nobs": "int64"}
    assert types.items() >= expected.items()
    failed, first, *_ = table.to_pylist()
    assert {name for name, value in failed.items() if value is not None} == {"year", "error"}
    assert first["error"] is None
    close(first["estimate"], smf.ols("y ~ b", data[data.year == 2010]).fit().params["Intercept"])


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1", "NA", " -3"], [1, None, -3]),
        (["1", "", "2.5e3"], [1.0, None, 2500.0]),
        (["9007199254740993", "1", "2"], [9007199254740993, 1, 2]),
        (["TRUE", "false", ""], [True, False, None]),
        (["2024-02-29", "", ""], [datetime.date(2024, 2, 29), None, None]),
        (["=A1", "NA", ""], ["=A1", "NA", None]),
        (["1", "2", "007"], None),
        (["1", "2", "+49301234"], None),
        (["1", "2", "12345678901234567890123"], None),
        (["1.5", "2", "9007199254740993"], None),
        (["2024-01-01", "2024-01-02", "2023-02-29"], None),
    ],
)
def test_a_copied_column_gets_a_type_only_if_nothing_is_lost(regress, cells, values):
    rows = [f"{row % 7},{row},{cell}\n" for row, cell in enumerate(np.repeat(cells, 100))]
    write("d.csv", "y,x,other\n" + "".join(rows))
    table = written(regress, "d.csv", "y ~ x", "--residuals", "--block-size", 300)
    copied = table["other"].to_pylist()[::100]
    assert list(map(repr, copied)) == list(map(repr, values or cells))


def test_the_columns_of_the_model_are_written_as_it_read_them(regress):
    rows = ["1,5;1.250;7;1;1.250", "2,5;2.000;-99;2;3", "4;3.100;8;1;4", "3;900;6;2;5"]
    write("d.csv", "\n".join(["Y;x;z;code;other", *rows * 3]))
    options = ["--decimal", ",", "--na", "-99", "--as", "code=text", "--residuals"]
    columns = written(regress, "d.csv", "y ~ x + z", "y ~ code", *options)[:2].to_pydict()
    assert [columns[name] for name in ("Y", "x", "z", "code", "other")] == [
        [1.5, 2.5],
        [1250, 2000],
        [7, None],
        ["1", "2"],
        ["1.250", "3"],
    ]


def test_repeated_names_are_numbered(regress, data):
    write("new.csv", "a,g,n,n,n_2,fitted\n1,east,1,2,3,4\n")
    names = written(regress, "predict", "m.json", "new.csv").schema.names
    assert names[2:6] == ["n", "n_3", "n_2", "input_fitted"]


def test_an_input_without_rows_gives_a_table_without_rows(regress, data):
    table = written(regress, "predict", "m.json", write("new.csv", "a,g\n"))
    assert (table.num_rows, table["fitted"].type) == (0, pa.float64())


def test_a_long_table_has_several_row_groups(regress, data, monkeypatch):
    monkeypatch.setattr(parquet_output, "_ROW_GROUP_BYTES", 5000)
    table = written(regress, "predict", "m.json", "d.csv", "--block-size", 1000)
    assert table["line"].to_pylist() == list(range(2, len(data) + 2))
    assert parquet.ParquetFile("out.parquet").num_row_groups > 2


def test_an_error_leaves_the_old_file(regress, data):
    write("out.parquet", "old")
    regress.refused("predict", "m.json", write("new.csv", "a,g\n1,?\n"), "-o", "out.parquet")
    assert os.path.getsize("out.parquet") == 3


def test_parquet_can_go_through_a_pipe(data):
    command = "regress predict m.json d.csv --format parquet | regress 'fitted ~ a' --get nobs"
    assert shell(command).stdout == "239\n"


def test_parquet_is_not_written_to_a_terminal(regress, data, monkeypatch):
    monkeypatch.setattr("regcli.cli.output.on_terminal", lambda: True)
    assert "binary" in regress.refused("d.csv", "y ~ a", "--format", "parquet", status=2)


@pytest.mark.parametrize("options", ["--digits 3", "--keep a", "--explain", "--anova --residuals"])
def test_what_csv_refuses_is_refused_for_parquet(regress, data, options):
    error = regress.refused("d.csv", "y ~ a", *options.split(), "-o", "out.parquet", status=2)
    assert "Parquet" in error


def test_doubles_in_the_input_are_copied_like_their_text(regress):
    n_rows = 150
    whole = np.arange(n_rows, dtype=float)
    columns = {
        "y": np.sin(whole),
        "whole": whole,
        "late_fraction": np.append(whole[1:], 0.5),
        "with_nan": np.append(np.nan, whole[1:] / 7),
    }
    parquet.write_table(pa.table(columns), "in.parquet")
    command = ["in.parquet", "y ~ late_fraction", "--residuals"]
    regress.ok(*command, "-o", "out.parquet")
    copied = parquet.read_table("out.parquet", columns=list(columns))
    assert copied.schema.types == [pa.float64(), pa.int64(), pa.float64(), pa.float64()]
    assert copied["late_fraction"].to_pylist() == columns["late_fraction"].tolist()
    assert copied["with_nan"].to_pylist() == [None, *columns["with_nan"][1:]]
    assert regress.ok(*command, "--format", "csv").splitlines()[1].startswith("0,0,1,nan,1,")
