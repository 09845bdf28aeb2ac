"""Text files as people save them: the clean twin's result, or an error that names the cause."""

import csv
import io
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import close, column, same, synthetic, terms, write

from regcli.sources.text import delimited, framing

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


def test_rows_above_a_late_header_are_not_lost_in_silence(regress):
    text = "y,z\n1,2\n2,4.5\n3,6\n" + CLEAN
    assert "line 2: the header is on line 5" in regress.refused("y ~ x", stdin=text)
    assert regress.json("y ~ x", "--skip", 4, stdin=text)["nobs"] == 6
    assert (
        regress.json("y ~ x", stdin="Latitude,52.1\nLongitude,4.3\nHeight,7\n" + CLEAN)["nobs"] == 6
    )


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


@pytest.mark.parametrize("blank", ["\n", "\r\n", "\r", ",,\n", " \n"])
def test_a_sea_of_blank_lines_takes_little_memory(regress, blank):
    text = 'y,x,n\n1,1,"a\n\nb"\n3,2,c\n' + blank * 10**6 + "4,7,d\n" + blank * 9
    tracemalloc.start()
    fit = regress.json("y ~ x", "--residuals", stdin=text)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert column(fit, "line", "residuals").tolist() == [2, 5, 10**6 + 6]
    assert peak < 60 * 10**6


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("long_cell", ["", "z" * 5000])
def test_a_wide_file_is_the_same_in_strides(regress, monkeypatch, end, long_cell):
    monkeypatch.setattr(delimited, "_WIDE_STRIDE", 4096)
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(300, 70)).round(3)).add_prefix("x")
    frame["g"], frame.loc[17, "x5"] = np.repeat(list("cab"), 100), np.nan
    frame["y"], frame["note"] = rng.normal(size=300), ["", long_cell, ""] * 100
    lines = frame.to_csv(index=False).splitlines()
    fit = regress.json(write("d.csv", end.join([*lines[:200], "", *lines[200:]])), "y ~ . - note")
    used = pd.get_dummies(frame.drop(columns="note").dropna(), drop_first=True, dtype=float)
    design = np.c_[np.ones(len(used)), used.drop(columns="y")]
    close(column(fit, "estimate"), np.linalg.lstsq(design, used.y)[0], 1e-9)


@pytest.mark.parametrize("before", range(8))
def test_a_leading_zero_is_seen_across_the_parts_of_a_block(monkeypatch, before):
    monkeypatch.setattr(framing, "_CACHED_BYTES", 4)
    assert framing.has_leading_zeros(b"1" * before + b",07\n", ",")
    assert not framing.has_leading_zeros(b"1" * before + b",0.7\n", ",")
