"""Every format feeds the same blocks, under the same rules."""

import bz2
import json
import lzma
import os
import sqlite3
import uuid
import zipfile
from datetime import timedelta
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyreadstat
import pytest
import statsmodels.formula.api as smf
from pyarrow import parquet
from support import close, codes, column, same, synthetic, terms, write

import regcli
from regcli.sources.table import Table

FORMULA = "y ~ a + g + day + flag + C(year)"


@pytest.fixture
def frame():
    frame = synthetic(rows=80).assign(flag=lambda f: f.c > -2)
    frame["day"] = pd.to_datetime("2024-01-01") + pd.to_timedelta(np.arange(80) ** 2 % 97, "D")
    frame.loc[3, "a"] = np.nan
    return frame


def packed(data, codec):
    own = {"bz2": bz2, "xz": lzma}.get(codec)
    return own.compress(data) if own else pa.compress(data, codec, asbytes=True)


def zipped(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


def plain(frame):
    """For formats that have no booleans."""
    return frame.assign(day=frame.day.dt.date, flag=frame.get("flag", 0) * 1)


WRITERS = {
    "parquet": lambda f, p: f.astype({"g": "category"}).to_parquet(p, row_group_size=30),
    "xlsx": lambda f, p: f.to_excel(p, index=False, startrow=2, startcol=1),
    "dta": lambda f, p: f.to_stata(p, write_index=False, convert_dates={"day": "td"}),
    "jsonl": lambda f, p: f.assign(day=f.day.astype(str)).to_json(p, orient="records", lines=True),
    "json": lambda f, p: f.assign(day=f.day.astype(str)).to_json(p, orient="records", indent=1),
    "feather": lambda f, p: f.to_feather(p, chunksize=30),
    "sav": lambda f, p: pyreadstat.write_sav(plain(f), p),
    "xpt": lambda f, p: pyreadstat.write_xport(plain(f), p),
    "zip": lambda f, p: zipped(p, {"README": "", "d/d.csv": f.to_csv(), "__MACOSX/._d": ""}),
    **{
        codec: lambda f, p, codec=codec: write(p, packed(f.to_csv().encode(), codec))
        for codec in ("gzip", "bz2", "zstd", "xz")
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


def test_json_lines_with_any_line_end_or_a_faulty_first_line(regress):
    lines = ['{"y": 1}', '{"y": 5}', '{"y": 2}']
    assert regress.json("y ~ 1", "--block-size", 1, stdin="\r".join(lines))["nobs"] == 3
    path = write("d.jsonl", "\n".join(["// export", *lines]))
    (options,) = regress.remedies(path, "y ~ 1")
    assert regress.json(path, "y ~ 1", *options)["nobs"] == 3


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


def test_padded_gzip_and_a_skippable_zstd_frame(regress):
    text = b"y,x\n1,1\n3,2\n2,4\n"
    skippable = b"\x50\x2a\x4d\x18\x04\x00\x00\x00" + bytes(4)
    for data in (packed(text, "gzip") + bytes(512), skippable + packed(text, "zstd")):
        assert regress.json("y ~ x", stdin=data)["nobs"] == 3


def test_what_is_not_read_is_named(regress):
    with sqlite3.connect("d.db") as database:
        database.execute("create table t (y, x)")
    database.close()
    two = zipped("d.zip", {"a.csv": "y\n1\n", "b.csv": "y\n2\n"})
    for path, words in (("d.db", "SQLite"), (two, "'b.csv'"), (write("d", bytes(99)), "neither")):
        said = regress.refused(path, "y ~ x")
        assert words in said
        assert "--encoding" not in said


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le", "utf-16-be"])
def test_the_encoding_that_is_offered_works(regress, encoding):
    data = "y,g\n1,a\n2,é\n4,a\n".encode(encoding)
    (options,) = regress.remedies("y ~ g", stdin=data)
    assert terms(regress.json("y ~ g", *options, stdin=data))[1] == "g[é]"


@pytest.mark.parametrize("kind", ["parquet", "csv"])
def test_a_folder_gives_its_partitions_as_columns(regress, kind):
    frame = synthetic().replace({"g": {"east": "far/east"}})
    for (g, year), part in frame.groupby(["g", "year"]):
        folder = Path(f"d/g={g.replace('/', '%2F')}/year={year}")
        folder.mkdir(parents=True)
        getattr(part[["y", "a"]], f"to_{kind}")(folder / "part-0", index=False)
    write("d/_SUCCESS", "done")
    want = smf.ols("y ~ g + a + year", frame).fit().params
    close(column(regress.json("d", "y ~ g + a + year"), "estimate"), want, 1e-8)
    rows = regress.ok("d", "y ~ a", "--residuals", "--format", "csv").splitlines()
    assert rows[1].split(",")[2:4] == ["far/east", "2010"]
    assert "inside a folder" in regress.refused("d", "y ~ a", "--save", "d/m.json", status=2)


def test_patterns_expand_in_files_alone(regress, monkeypatch):
    write("a1.csv", synthetic()), write("a2.csv", synthetic(1)), write("y~a-b", "")
    monkeypatch.setattr("sys.argv", ["regress", "a?.csv", "y~a*b", "--get", "nobs"])
    monkeypatch.setattr("click.core.os", SimpleNamespace(**vars(os) | {"name": "nt"}))
    assert regress(None).out == "480\n"


@pytest.mark.parametrize("write_labelled", [pyreadstat.write_dta, pyreadstat.write_sav])
def test_value_labels(regress, write_labelled):
    frame = synthetic()[["y", "firm"]].assign(sex=lambda f: 1 + f.firm % 2, k=lambda f: f.firm % 3)
    labels = {"firm": {19: "or more"}, "sex": {1: "m", 2: "f"}, "k": {0: "a", 1: "b", 2: "b"}}
    write_labelled(frame, "d", variable_value_labels=labels)
    want = smf.ols("y ~ sex + firm", frame).fit().params
    fit = regress.json("d", "y ~ sex + firm", "--save", "m.json")
    assert (terms(fit)[1:], codes(fit)) == (["sex[f]", "firm"], ["value-labels"])
    close(column(fit, "estimate")[1:], want[1:])
    close(column(regress.json("d", "y ~ I(sex + 0) + firm"), "estimate"), want)
    close(column(regress.json("d", "y ~ sex + firm", "--as", "sex=number"), "estimate"), want)
    close(regress.json("d", "sex ~ y")["variables"][0]["mean"], frame.sex.mean())
    for where in ("sex == 2", "sex == 'f'", "sex > 'm'"):
        assert regress.json("d", "y ~ firm", "--where", where)["nobs"] == sum(frame.sex == 2)
    assert terms(regress.json("d", "y ~ C(k, ref=1)"))[1:] == ["k[a]", "k[b (2)]"]
    predicted = column(regress.json("predict", "m.json", "d"), "fitted", "predictions")
    close(predicted, want.Intercept + want.sex * frame.sex + want.firm * frame.firm)


def test_stata_periods_keep_their_unit(regress):
    frame = pd.DataFrame({"y": [1, 3, 2], "x": [200.0, 201, 205], "day": [3653.0, 3654, 3656]})
    pyreadstat.write_dta(frame, "d", variable_format={"x": "%tq", "day": "%tdDD/NN/CCYY"})
    fit = regress.json("d", "y ~ x + day")
    assert fit["units"] == {"x": "quarters since 1960", "day": "days since 1970"}
    close(column(fit, "mean", "variables"), [2, 202, 4 / 3])


DAYS = pd.to_datetime(["1970-01-02", "1970-07-01", "1970-01-09"])
TYPED = {
    "durations": (pa.array([timedelta(hours=n) for n in (1, 30, 2)]), [3600, 108_000, 7200]),
    "intervals": (
        pa.array([bytes([0] * 4 + [n, 0, 0, 0] * 2) for n in (0, 1, 2)], pa.binary(12)),
        [0, 86400.001, 172800.002],
    ),
    "local midnights": (pa.array(DAYS.tz_localize("America/New_York")), [1, 181, 8]),
    "midnights elsewhere": (
        pa.array(DAYS.tz_localize("UTC").tz_convert("Asia/Tokyo")),
        np.array([1, 181, 8]) * 86400,
    ),
    "money": (pa.array(["$1.50", "$2", "($3)"]), [1.5, 2, -3]),
    "far days": (pa.array([-200_000 * 86400, 0, 86400], pa.timestamp("s")), [-200_000, 0, 1]),
}


@pytest.mark.parametrize("name", TYPED)
def test_typed_columns(regress, name):
    values, want = TYPED[name]
    old = name == "far days"
    parquet.write_table(pa.table({"y": values}), "d", use_deprecated_int96_timestamps=old)
    close(column(regress.json("d", "y ~ 1", "--residuals"), "observed", "residuals"), want)


@pytest.mark.parametrize(
    ("cells", "words"),
    [
        (["1.250", "987", "2.500"], "thousands"),
        ([1.5, True, 2.5], "'True'"),
        ([1, 2, 3, -999], "missing value"),
    ],
)
def test_the_guards_hold_for_typed_input(regress, cells, words):
    frame = pd.DataFrame({"y": pd.Series(cells, dtype=object)})
    with pytest.raises(regcli.DataError, match=words):
        regcli.fit(frame, "y ~ 1")
    for lines in (True, False):
        assert words in regress.refused("y ~ 1", stdin=frame.to_json(orient="records", lines=lines))


def test_odd_columns_of_frames_and_warehouses(regress):
    frame, order = synthetic(), ["west", "south", "north", "east"]
    want = smf.ols("y ~ a + g", frame).fit().params.a
    ids = pa.array([uuid.UUID(int=order.index(g)).bytes for g in frame.g], pa.binary(16))
    table = pa.table(
        {"y": frame.y, "a": frame.a, "g": pa.ExtensionArray.from_storage(pa.uuid(), ids)}
    )
    parquet.write_table(table, "d")
    for data in (
        "d",
        frame.assign(a=frame.a.astype("Sparse[float]")),
        frame.assign(g=pd.Series([g + "\ud800" for g in frame.g], dtype=object)),
        pl.DataFrame(frame[["y", "a", "g"]].to_dict("list")),
    ):
        close(regcli.fit(data, "y ~ a + g").coefficients.estimate["a"], want)


def test_a_stored_order_of_labels_is_kept(regress):
    frame, order = synthetic()[["y", "g"]], ["west", "south", "north", "east"]
    frame.assign(g=pd.Categorical(frame.g, order)).to_parquet("d", row_group_size=2)
    polars = pl.DataFrame(frame.to_dict("list"))
    assert frame.g[0] != "east"
    for data, baseline in (
        ("d", "west"),
        (polars.cast({"g": pl.Enum(order)}), "west"),
        (polars.cast({"g": pl.Categorical}), "east"),
    ):
        assert regcli.fit(data, "y ~ g").baselines[0]["level"] == baseline


def test_merged_cells_durations_and_a_hidden_sheet(regress):
    book = openpyxl.Workbook()
    book.active.append(["y", "g"]), book.active.append([1, "a"]), book.active.append([2, "b"])
    book.active.sheet_state = "hidden"
    sheet = book.create_sheet("Shown")
    for row in (
        ["Report"],
        ["y", "g"],
        *([timedelta(hours=9 * n + 1), "ab"[n // 2]] for n in range(4)),
    ):
        sheet.append(row)
    for cells in ("A1:B1", "B3:B4", "B5:B6"):
        sheet.merge_cells(cells)
    book.active = 1
    book.save("d.xlsx")
    fit = regress.json("d.xlsx", "y ~ g")
    close(column(fit, "estimate"), [5.5 * 3600, 18 * 3600])
    assert (fit["nobs"], codes(fit)) == (4, [])
    assert regress.json("describe", "d.xlsx")["header_line"] == 2
    assert regress.json("d.xlsx", "y ~ g", "--sheet", 1)["nobs"] == 2


def test_json_lines_in_blocks_whose_types_and_keys_change(regress, monkeypatch):
    monkeypatch.setattr("regcli.limits.JSON_KEY_BYTES", 20_000)
    frame = synthetic(rows=3000)[["y", "a", "firm"]].assign(firm=lambda f: f.firm % 3 + 2**60)
    rows = frame.to_dict("records")
    rows[1500]["a"] = str(rows[1500]["a"])
    for row in rows[2000:]:
        row["late"] = row["a"]
    text = "\r\n".join([*map(json.dumps, rows[:2500]), "", *map(json.dumps, rows[2500:])])
    fit = regress.json("y ~ C(firm) + a", "--block-size", 9999, "--residuals", stdin=text)
    close(column(fit, "estimate"), smf.ols("y ~ C(firm) + a", frame).fit().params)
    assert fit["residuals"][-1]["line"] == 3001
    assert regress.json("y ~ late", "--block-size", 9999, stdin=text)["nobs"] == 1000
    assert "line 2001: the key 'late'" in regress.refused("y ~ .", stdin=text)
