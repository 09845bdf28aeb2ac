"""Text files as people save them: the clean twin's result, or an error that names the cause."""

import csv
import io
import tracemalloc
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet
from support import close, codes, column, same, synthetic, terms, write

ROWS = [
    (-1.5, 1200.5, "b"),
    (2.25, 3.0, "a"),
    (4.0, 15.5, "é"),
    (3.5, 2400.0, "a"),
    (8.75, 7.25, "b"),
    (0.5, 1.0, "é"),
]
CLEAN = "y,x,g\n" + "".join(f"{y},{x},{g}\n" for y, x, g in ROWS)
COMMAS = CLEAN.replace(",", ";").replace(".", ",")
TWINS = {
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "mixed ends": CLEAN.replace("\n", "\r", 2).replace("a\n", "a\r\n"),
    "no last end": CLEAN.rstrip(),
    "bom": "\ufeff" + CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "spaces": "  " + CLEAN.replace(",", "   ").replace("\n", " \n\t"),
    "padding": CLEAN.replace(",", " , "),
    "all quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "padded quotes": "".join(
        '"' + line.replace(",", '", "') + '"\n' for line in CLEAN.splitlines()
    ),
    "decimal commas": COMMAS,
    "thousands points": COMMAS.replace("1200", "1.200").replace("2400", "2.400"),
    "thousands spaces": COMMAS.replace("1200", "1\u00a0200"),
    "thousands commas": CLEAN.replace("1200.5", '"1,200.5"').replace("2400.0", '"2,400"'),
    "minus sign": CLEAN.replace("-", "\u2212"),
    "exponent": CLEAN.replace("2400.0", "+2.4E3"),
    "decomposed accent": CLEAN.replace("é", "e\u0301", 1),
    "upper case names": CLEAN.replace("y,x,g", "Y, X ,G"),
    "title": "Growth of y against x and g\n\n" + CLEAN,
    "padded title": "Report,,\n,,\n" + CLEAN,
    "comments": '# by "us, 2024\n# Columns: id,y,x,g\n' + CLEAN,
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "blank rows": CLEAN.replace("a\n", "a\n\n  \n,,\n , ,\n,,,,\n"),
    "all end in a comma": CLEAN.replace("\n", ",\n"),
    "rows end in a comma": "y,x,g\n" + CLEAN[6:].replace("\n", ",\n"),
    "header ends in a comma": CLEAN.replace("g\n", "g,\n"),
    "one row ends in a comma": CLEAN.replace("é\n", "é,\n", 1),
    "unnamed index": "".join(f"{n or ''},{line}\n" for n, line in enumerate(CLEAN.splitlines())),
}


@pytest.mark.parametrize("name", TWINS)
def test_an_ordinary_file_gives_the_clean_result(regress, name):
    clean, data = regress.json("y ~ x + g", stdin=CLEAN), write("d.csv", TWINS[name])
    same(regress.json(data, "y ~ x + g"), clean)
    same(regress.json(data, "y ~ x + g", "--block-size", 1), clean)
    close(column(regress.json(data, "y ~ ."), "estimate"), column(clean, "estimate"))
    described = regress.json("describe", data)
    assert (described["rows"], [own["kind"] for own in described["columns"]]) == (
        6,
        ["number", "number", "text"],
    )


@pytest.mark.parametrize(
    ("cells", "words", "mend"),
    [
        ("1.5 2 12.5kg 4", "line 4, column 'x': '12.5kg'", ["--na", "12.5kg"]),
        ("1.5 19,6 3.5 4.5", "line 3, column 'x': '19,6'", None),
        ("1,234 2,500 987 4", "--decimal", ["--decimal", "."]),
        ("1.234 2.500 987 4", "--decimal", ["--decimal", ","]),
        ("1.5 2,125 4.25 7.5", "--decimal", ["--decimal", "."]),
        ("1,5 2.125 4,25 7,5", "--decimal", ["--decimal", ","]),
        ("TRUE FALSE ? TRUE", "'?' is not TRUE or FALSE", ["--na", "?"]),
        ("USD10 USD12 USD9 USD31", "plain numbers", None),
        ("20/01/13 20/02/14 21/03/15 21/04/20", "%y/%m/%d", ["--date-format", "%y/%m/%d"]),
        ("0x10 2 3 4", "'0x10'", None),
        ("$1.5 $2 $3 $4", "'$1.5' is not a number", None),
        ("(1.5) 2 3 4", "'(1.5)'", None),
        ("? ? ? 4", "--na '?'", None),
        ("EU NA APAC EU", "--na", ["--na", ""]),
        (
            "01/02/2024 03/02/2024 05/02/2024 07/03/2024",
            "--date-format %d/%m/%Y",
            ["--date-format", "%d/%m/%Y"],
        ),
        ("2024-01-05 2024-02-30 2024-03-01 2024-03-09", "line 3", None),
        ("2024-01-05 soon 2024-03-01 2024-03-09", "'soon' is not a date", ["--na", "soon"]),
        ("13/02/65 14/02/71 15/02/80 16/02/90", "century", None),
    ],
)
def test_an_ambiguous_column_names_its_cause(regress, cells, words, mend):
    text = "y;x\n" + "".join(f"{y};{x}\n" for y, x in zip([3, 1, 4, 7], cells.split(), strict=True))
    assert words in regress.refused("y ~ x", stdin=text)
    assert words in regress.json("describe", stdin=text)["columns"][1]["problem"]
    if mend:
        assert regress.json("y ~ x", *mend, stdin=text)["nobs"] >= 3


def observed(regress, cells, *options):
    text = "x;y\n" + "".join(f"{n};{cell}\n" for n, cell in enumerate(cells))
    return column(
        regress.json("y ~ 1", "--residuals", *options, stdin=text), "observed", "residuals"
    )


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1", "", "NA", "n/a", "NaN", "NAN", "null", ".", "#N/A", "2"], [1, *[np.nan] * 8, 2]),
        (["TRUE", "false", "NA", "True"], [1, 0, np.nan, 1]),
        (["1970-01-02", "1969-12-31"], [1, -1]),
        (["1970-01-02", "1970-01-01 00:01:00.5"], [86400, 60.5]),
        (["1970-01-01T01:00:00+01:00", "1970-01-01T00:00:09Z"], [0, 9]),
        (["13.01.1970", "02.01.1970"], [12, 1]),
        (["1/13/1970 1:00 PM", "2/1/1970"], [12.5 * 86400 + 3600, 31 * 86400]),
        (["5 Jan 1970", "1 Feb 1970"], [4, 31]),
        (["May 2, 1970", "May 9, 1970"], [121, 128]),
        (["Jan-70", "Feb-70"], [0, 31]),
        (["1970/01", "1970/02"], [0, 31]),
        (["02Jan1970", "01Feb1970"], [1, 31]),
        (["1970-01-01 10:00 PM", "1970-01-01 1:00 AM"], [79200, 3600]),
        (["1,234", "0,5"], [1.234, 0.5]),
        (["1,234", "1,234,567"], [1234, 1234567]),
    ],
)
def test_spellings(regress, cells, values):
    close(observed(regress, cells), values, 1e-15)


def test_na_replaces_the_list(regress):
    close(
        observed(regress, ["1", "-999", "-999.0", "", "3"], "--na", "-999"), [1, *[np.nan] * 3, 3]
    )
    assert "'NaN'" in regress.refused("y ~ 1", "--na", "x", stdin="y\n" + "1\n2\n" * 300 + "NaN\n")


def test_the_whole_column_decides_even_far_from_its_start(regress):
    close(
        observed(regress, [*["1", "2"] * 400, "1,234", "19,5"], "--block-size", 300)[-2:],
        [1.234, 19.5],
    )
    close(observed(regress, [*[""] * 400, "2,5", "1"], "--block-size", 300)[-2:], [2.5, 1])
    close(observed(regress, [*["150.5"] * 400, "1,234"], "--block-size", 300)[-1], 1234)
    close(observed(regress, [*["1,5"] * 400, "\u22122,5"], "--block-size", 300)[-2:], [1.5, -2.5])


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


def test_footers_and_totals(regress):
    clean = regress.json("y ~ x", stdin=CLEAN)
    total = CLEAN + "17.5,3627.25,Total\n\n"
    assert "line 8: this row is the sum" in regress.refused("y ~ x", stdin=total)
    assert regress.json("y ~ x", "--skip-footer", 1, stdin=total) == clean
    assert regress.json("y ~ x", "--skip-footer", 0, stdin=total)["nobs"] == 7
    rounded = CLEAN.replace("0.5,1.0", "0.57,1.0") + "17.6,3627.3,Total\n,,Source\n"
    assert "is the sum" in regress.refused("y ~ x", stdin=rounded)
    means = CLEAN + f"{17.5 / 6},{3627.25 / 6},Mean\n"
    assert "line 8: this row is the mean" in regress.refused("y ~ x", stdin=means)
    assert "--skip-footer 3" in regress.refused(
        "y ~ x", "--block-size", 5, stdin=total + "1,2,SD\n"
    )
    notes = CLEAN + '___\n\n"Source:\nus"\n'
    assert "--skip-footer 4" in regress.refused("y ~ x", stdin=notes)
    same(regress.json("y ~ x", "--skip-footer", 4, "--block-size", 9, stdin=notes), clean)


@pytest.mark.parametrize("xs", [[1, 2, 3], [1, 2, 3, 4, 5, 6], [1, 3, 4, 5, 2, 3]])
def test_proportional_data_is_no_summary(regress, xs):
    assert regress.json("y ~ x", stdin="y,x\n" + "".join(f"{2 * x},{x}\n" for x in xs))[
        "nobs"
    ] == len(xs)


def test_rows_above_a_late_header_are_not_lost_in_silence(regress):
    text = "y,z\n1,2\n2,4.5\n3,6\n" + CLEAN
    assert "line 2: the header is on line 5" in regress.refused("y ~ x", stdin=text)
    assert regress.json("y ~ x", "--skip", 4, stdin=text)["nobs"] == 6
    assert (
        regress.json("y ~ x", stdin="Latitude,52.1\nLongitude,4.3\nHeight,7\n" + CLEAN)["nobs"] == 6
    )
    assert "header seems to be repeated" in regress.refused("y ~ x", stdin=CLEAN * 2)


def test_overrides(regress):
    want = column(regress.json("y ~ x", stdin=CLEAN), "estimate")
    text = "1:2\n" + CLEAN[6:].replace(",", ":")
    close(
        column(
            regress.json("V1 ~ V2", "--no-header", "--skip", 1, "--sep", ":", stdin=text),
            "estimate",
        ),
        want,
    )
    for encoding in ("cp1252", "utf-16"):
        assert "--encoding" in regress.refused("y ~ x", stdin=CLEAN.encode(encoding))
        assert "g[é]" in terms(
            regress.json("y ~ g", "--encoding", encoding, stdin=CLEAN.encode(encoding))
        )


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "no rows"),
        ("y,x\n", "no rows"),
        ("y,x,x\n1,2,3\n2,1,5\n", "columns 2 and 3"),
        ("y,X,x \n", "no rows"),
    ],
)
def test_unusable_tops(regress, text, words):
    assert words in regress.refused("y ~ x", stdin=text)


FAULTS = {
    "stray text": (b"1.5,pending,a", "'pending'"),
    "decimal comma": (b'1.5,"19,6",a', "'19,6'"),
    "long row": (b"1.5,2,a,b", "4 fields"),
    "short row": (b"1.5,2", "2 fields"),
    "open quote": (b'1.5,2,"a', "quote"),
    "text after a quote": (b'1.5,2,"a"b', "quote"),
    "bad byte": (b"1.5,2,\xe9", "--encoding"),
    "infinity": (b"1.5,inf,a", "infinite"),
}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("end", [b"\n", b"\r\n", b"\r"])
@pytest.mark.parametrize("at", [4500, 5999])
def test_faults_keep_their_line_in_any_block_and_through_a_pipe(regress, fault, end, at):
    rows = [b"%d.25,%d.5,plain words" % (n % 17, n % 5) for n in range(6000)]
    rows[7], rows[4000], rows[4001] = b'1,2,"two' + end + b'lines"', b"", b"1,2,5'10\""
    rows[at], words = FAULTS[fault]
    data = end.join([b"Title", b"y,x,note", *rows, b""])
    for options in ([], ["--block-size", 997], ["--block-size", data.index(rows[at]) - 17]):
        for source, stdin in (([write("d.csv", data)], b""), ([], data)):
            said = regress.refused(*source, "y ~ x", *options, stdin=stdin)
            assert f"line {at + 4}" in said
            assert words in said


def test_two_stray_quotes_do_not_swallow_the_rows_between(regress):
    assert "line 3" in regress.refused(
        "y ~ x", stdin='y,x,n\n1,1,a\n2,3,"b\n4,4,c\n3,9,"d\n5,5,e\n'
    )


def test_blocks_jobs_and_pipes_do_not_change_the_result(regress):
    data = write("d.csv", synthetic(rows=6000).sort_values("g"))
    model = ["y ~ poly(a, 2) + g*b", "--se", "hac", "--diagnose"]
    small = regress.json(data, *model, "--block-size", 5000, "--jobs", 1)
    assert regress.json(data, *model, "--block-size", 5000, "--jobs", 64) == small
    with open(data, "rb") as file:
        assert regress.json(*model, "--block-size", 5000, stdin=file.read()) == small
    same(regress.json(data, *model), small, 1e-8)


NOTES = st.text(st.sampled_from('ab ,;|\t"\n\r1é'), max_size=8)


@given(
    st.lists(st.tuples(st.none() | st.floats(-1e9, 1e9), NOTES), min_size=2, max_size=30),
    st.sampled_from(",;\t|"),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.booleans(),
    st.integers(1, 200),
)
def test_random_tables_in_random_dialects_read_back(
    regress, rows, separator, end, quoting, commas, block
):
    rows, text, lines = [(0.5, "a"), (2.0, "b"), *rows], "", []
    for number, (value, note) in enumerate([("y", "note"), *rows]):
        lines.append(len(text.encode().splitlines()) + 1)
        cell = "" if value is None else str(value).replace(".", "," if commas else ".")
        line = io.StringIO()
        csv.writer(line, delimiter=separator, quoting=quoting).writerow([number or "n", cell, note])
        text += line.getvalue()[:-2] + end
    options = ["y ~ 1", "--residuals", "--block-size", block, "--skip-footer", 0]
    out = regress.ok(*options, "--format", "csv", "--verbatim", stdin=text)
    back = list(csv.DictReader(io.StringIO(out, newline="")))
    assert [float(row["observed"]) if row["observed"] else None for row in back] == [
        value for value, _ in rows
    ]
    assert [row["note"].strip(" ") for row in back] == [note.strip(" ") for _, note in rows]
    assert [int(row["line"]) for row in back] == lines[1:]


@given(
    st.lists(st.sampled_from([*'12,,"\n\n\r .a', '""', "1,2,3\n", ',"a\n1,2,3"\n']), max_size=40),
    st.integers(1, 30),
)
def test_any_bytes_are_read_alike_wherever_they_are_cut(regress, pieces, block):
    text = "y,x,n\n1,1,a\n2.5,3,b\n4,4,c\n" + "".join(pieces)
    whole, cut = (
        regress("y ~ x", "--json", "--residuals", *more, stdin=text)
        for more in ([], ["--block-size", block])
    )
    assert whole.status == cut.status
    if whole.status:
        assert whole.err.splitlines()[0] == cut.err.splitlines()[0]
    else:
        ours, theirs = (
            pd.DataFrame(pd.read_json(io.StringIO(run.out), typ="series").residuals)
            for run in (whole, cut)
        )
        assert ours[["line", "observed"]].equals(theirs[["line", "observed"]])


def test_a_stray_byte_order_mark_at_the_start_of_a_block(regress):
    assert "line 8" in regress.refused("y ~ x", "--block-size", 1, stdin=CLEAN + "\ufeff\n1,2,a\n")


def test_limits_are_refused(regress):
    long = "y,x\n" + "1,2\n" * 50_000 + "1," + "7" * 17 * 2**20 + "\n"
    assert "line 50002: this line is longer than the limit of 16 MB" in regress.refused(
        "y ~ x", stdin=long
    )
    for rows in (6000, 60_000):
        ids = "y,id\n" + "".join(f"{n % 9},user_{n}\n" for n in range(rows))
        assert "| effects" in regress.refused("y ~ id", stdin=ids)
    mostly_gaps = "y,id\n" + "".join(f"{n if n < 3 else ''},user_{n}\n" for n in range(60_000))
    assert regress.json("y ~ id", stdin=mostly_gaps)["nobs"] == 3


def test_trailing_spaces_make_no_field_among_spaces(regress):
    for block in (1, 999):
        text = "y x n\n1 1 a\n2 5 b\n4 7 \t\n3 3 c\n"
        assert "line 4" in regress.refused("y ~ x", "--block-size", block, stdin=text)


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


@pytest.mark.parametrize("blank", ["\n", "\r\n", "\r", ",,\n", " \n"])
def test_a_sea_of_blank_lines_takes_little_memory(regress, blank):
    text = 'y,x,n\n1,1,"a\n\nb"\n3,2,c\n' + blank * 10**6 + "4,7,d\n" + blank * 9
    tracemalloc.start()
    fit = regress.json("y ~ x", "--residuals", stdin=text)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert column(fit, "line", "residuals").tolist() == [2, 5, 10**6 + 6]
    assert peak < 60 * 10**6
