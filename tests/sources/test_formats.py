"""Every format feeds the same blocks, under the same rules."""

import bz2
import os
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from support import close, codes, same, synthetic, write

from regcli.sources.table import Table

FORMULA = "y ~ a + g + day + flag + C(year)"


@pytest.fixture
def frame():
    frame = synthetic(rows=80).assign(flag=lambda f: f.c > -2)
    frame["day"] = pd.to_datetime("2024-01-01") + pd.to_timedelta(np.arange(80) ** 2 % 97, "D")
    frame.loc[3, "a"] = np.nan
    return frame


def packed(data, codec):
    return bz2.compress(data) if codec == "bz2" else pa.compress(data, codec, asbytes=True)


WRITERS = {
    "parquet": lambda f, p: f.astype({"g": "category"}).to_parquet(p, row_group_size=30),
    "xlsx": lambda f, p: f.to_excel(p, index=False, startrow=2, startcol=1),
    "dta": lambda f, p: f.to_stata(p, write_index=False, convert_dates={"day": "td"}),
    "jsonl": lambda f, p: f.assign(day=f.day.astype(str)).to_json(p, orient="records", lines=True),
    **{
        codec: lambda f, p, codec=codec: write(p, packed(f.to_csv().encode(), codec))
        for codec in ("gzip", "bz2", "zstd")
    },
}


@pytest.mark.parametrize("kind", WRITERS)
def test_each_format_matches_its_csv_twin(regress, frame, kind):
    want, path = regress.json(write("d.csv", frame), FORMULA), f"d.{kind}"
    WRITERS[kind](frame, path)
    same(regress.json(path, FORMULA), want)
    same(regress.json(FORMULA, stdin=Path(path).read_bytes()), want)
    assert len(regress.ok(path, FORMULA, "--residuals", "--format", "csv").splitlines()) == 81
    assert regress.json("describe", path)["rows"] == 80


@pytest.mark.parametrize("kind", WRITERS)
def test_a_damaged_file_is_never_fitted_in_part(regress, kind):
    frame, path = synthetic(rows=3000).assign(day=pd.Timestamp("2024-01-01")), f"d.{kind}"
    WRITERS[kind](frame, path)
    whole = Path(path).read_bytes()
    for end in (len(whole) // 2 + 1, len(whole) - 3):
        assert path in regress.refused(write(path, whole[:end]), "y ~ a")


def test_gzip_members_are_all_read_and_checked(regress):
    first, second = (packed(text, "gzip") for text in (b"y,x\n1,1\n3,2\n", b"2,4\n9,5\n"))
    assert regress.json("y ~ x", stdin=first + second)["nobs"] == 4
    assert "damaged" in regress.refused("y ~ x", stdin=first + second[:-8] + bytes(8))


def test_stray_text_has_its_place_in_every_format(regress):
    frame = pd.DataFrame({"y": [1, 2, 4, 3], "x": ["1", "2", "n.a.", "5"]})
    frame.to_parquet("d.parquet"), frame.to_excel("d.xlsx", index=False)
    assert "row 3, column 'x'" in regress.refused("d.parquet", "y ~ x")
    assert "row 4, column 'x'" in regress.refused("d.xlsx", "y ~ x")
    lines = '{"y": 1, "x": 1}\n\n{"y": 2, "x": 5}\n{"y": 2, "x": "?"}\n'
    assert "line 4, column 'x'" in regress.refused("y ~ x", stdin=lines)
    assert "line 3" in regress.refused("y ~ x", stdin=lines.replace("5}", "5"))


def test_stata_labels_keep_the_order_of_their_codes(regress, frame):
    order = ["west", "south", "north", "east"]
    frame.assign(g=pd.Categorical(frame.g, order))[["y", "g"]].to_stata("d.dta", write_index=False)
    fit = regress.json("d.dta", "y ~ g", "--where", "g > 'west'")
    assert (fit["baselines"][0]["level"], fit["nobs"]) == ("south", sum(frame.g != "west"))


def test_typed_numbers_are_never_taken_for_thousands(regress):
    frame = pd.DataFrame({"y": [1, 2, 4, 3], "x": [1.234, 4.125, 7.001, 2.25], "other": "1,5"})
    frame.to_excel("d.xlsx", index=False)
    close(regress.json("d.xlsx", "y ~ x")["variables"][1]["mean"], frame.x.mean())
    frame.assign(x=[1.234, 4.125, 7.001, "2,5"]).to_excel("d.xlsx", index=False)
    assert "'2,5'" in regress.refused("d.xlsx", "y ~ x")


def test_single_precision_reads_as_its_csv_twin(regress):
    frame = synthetic()[["y", "a"]].round(2).assign(k=lambda f: (f.a + 273.15).round(2))
    frame.astype("float32").to_parquet("d.parquet")
    same(regress.json("d.parquet", "y ~ a + k"), regress.json(write("d.csv", frame), "y ~ a + k"))


def test_sheets(regress, frame):
    with pd.ExcelWriter("d.xlsx") as book:
        pd.DataFrame({"Read me": ["notes"]}).to_excel(book, sheet_name="About", index=False)
        frame.to_excel(book, sheet_name="Old", index=False)
        frame[:40].to_excel(book, sheet_name="New", index=False)
    first = regress.json("d.xlsx", "y ~ b")
    assert (first["nobs"], codes(first)) == (80, ["sheet"])
    assert [regress.json("d.xlsx", "y ~ b", "--sheet", sheet)["nobs"] for sheet in ("New", 3)] == [
        40,
        40,
    ]
    assert "'New'" in regress.refused("d.xlsx", "y ~ b", "--sheet", "Neww", status=2)
    assert "--sheet" in regress.refused(write("d.csv", frame), "y ~ b", "--sheet", "New", status=2)


def test_several_files_are_one_table(regress, frame):
    write("1.csv", frame[:30])
    frame[30:60].iloc[:, ::-1].to_csv("2.csv", sep=";", decimal=",", index=False)
    frame[60:].to_parquet("3.parquet", index=False)
    same(
        regress.json("1.csv", "2.csv", "3.parquet", FORMULA),
        regress.json(write("d.csv", frame), FORMULA),
    )
    row = regress.json("1.csv", "2.csv", FORMULA, "--residuals")["residuals"][30]
    assert (row["file"], row["line"]) == ("2.csv", 2)
    assert "'w'" in regress.refused("1.csv", write("4.csv", frame.drop(columns="w")), FORMULA)


@pytest.mark.parametrize("kind", ["csv", "parquet"])
@pytest.mark.parametrize("how", ["renamed", "rewritten", "rewritten with its old time"])
def test_a_file_that_changes_under_us_is_never_blended(regress, monkeypatch, kind, how):
    x = np.arange(600_000) % 4 + 1
    for name, slope in (("d", 1), ("new", 2)):
        frame = pd.DataFrame({"x": x, "y": slope * x})
        getattr(frame, f"to_{kind}")(name, index=False)
    append = Table.append

    def append_and_change(*arguments):
        append(*arguments)
        if Path("new").exists():
            before = os.stat("d")
            os.replace("new", "d") if how == "renamed" else write("d", Path("new").read_bytes())
            Path("new").unlink(missing_ok=True)
            if how.endswith("time"):
                os.utime("d", ns=(before.st_atime_ns, before.st_mtime_ns))

    monkeypatch.setattr(Table, "append", append_and_change)
    said = regress.refused("d", "y ~ x", "--block-size", 99_999, "--jobs", 1)
    assert "d: the file changed while it was read" in said


def test_json_lines_with_a_new_key_each(regress):
    lines = "".join(f'{{"y": {n % 7}, "x": {n % 3}, "k{n}": 1}}\n' for n in range(3000))
    assert regress.json("y ~ x", stdin=lines)["nobs"] == 3000
    assert "3,002 keys" in regress.refused("y ~ x", "--residuals", "--format", "csv", stdin=lines)


def test_an_endless_json_line(regress):
    data = packed(b'{"y": 1}\n{"y": "' + b"a" * 17 * 2**20, "gzip")
    assert "line 2: this line is longer than" in regress.refused("y ~ 1", stdin=data)


def test_a_stray_cell_far_from_the_table(regress):
    for cell, near in (("XFD3", True), ("A99999", True), ("XFD9999", False), ("Z1048576", False)):
        synthetic(rows=20)[["y", "a"]].to_excel("d.xlsx", index=False)
        book = openpyxl.load_workbook("d.xlsx")
        book.active[cell] = "NA"
        book.save("d.xlsx")
        if near:
            assert regress.json("d.xlsx", "y ~ a")["nobs"] == 20
        else:
            assert f"reaches to {cell}" in regress.refused("d.xlsx", "y ~ a")
