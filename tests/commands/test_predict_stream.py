"""predict --stream answers each row as it arrives, with the numbers of plain predict."""

import gzip
import io
import json
import os
import subprocess
import sys
import threading
from itertools import pairwise
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st
from support import close, outcomes, same, write

from regcli.persist import restoring

FRAME = outcomes().assign(day=pd.date_range("2024-01-01", periods=240).strftime("%d/%m/%Y"))
REFERENCE = smf.ols("y ~ a + g", FRAME).fit()


@pytest.fixture(autouse=True)
def model(regress, workplace):
    regress.ok(write("d.csv", FRAME), "y ~ a + g", "--save", "m.json")


@pytest.fixture
def stream(regress, monkeypatch):
    """Run the command on an input that arrives in exactly these chunks."""

    def run(chunks, *options):
        encoded = [chunk.encode() if isinstance(chunk, str) else chunk for chunk in chunks]
        monkeypatch.setattr("regcli.sources.live_input._receive", lambda *_: iter(encoded))
        return regress("predict", "m.json", "--stream", *options)

    return run


def expected_fit(a, g):
    return REFERENCE.predict({"a": [a], "g": [g]})[0]


def table(text):
    return pd.read_csv(io.StringIO(text))


@pytest.fixture
def start():
    """Start the command as a process, which is ended if it keeps a test waiting."""
    started = []

    def start_process(*arguments):
        command = [sys.executable, "-m", "regcli", "predict", "m.json", "--stream", *arguments]
        pipe = subprocess.PIPE
        process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, bufsize=0)
        timer = threading.Timer(60, process.kill)
        timer.start()
        started.append((process, timer))
        return process

    yield start_process
    for process, timer in started:
        timer.cancel()
        with process:
            process.kill()


def test_each_row_is_answered_before_the_next_is_sent(start):
    process = start()
    process.stdin.write(b"a,g\n")
    assert process.stdout.readline().startswith(b"a,g,line,fitted,")
    for line, a in enumerate([1, 2.5, 99], 2):
        process.stdin.write(f"{a},east\n".encode())
        fields = process.stdout.readline().split(b",")
        close([float(field) for field in fields[2:4]], [line, expected_fit(a, "east")])
    # The error ends the command although its input is still open.
    process.stdin.write(b"1,nowhere\n")
    assert process.wait() == 3
    assert b"line 5" in process.stderr.read()


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_json_lines_are_answered_from_a_named_pipe(start):
    os.mkfifo("pipe")
    process = start("pipe", "--json")
    with open("pipe", "wb", buffering=0) as pipe:
        for a in (1, 2):
            pipe.write(json.dumps({"a": a, "g": "west"}).encode() + b"\n")
            close(json.loads(process.stdout.readline())["fitted"], expected_fit(a, "west"))
    assert process.wait() == 0


@pytest.mark.parametrize(
    ("fit", "options"),
    [
        (["log(w) ~ poly(a, 2) + g*h + C(year)"], ["--level", 0.8]),
        (["y ~ a + g", "--by", "h", "--weights", "w"], []),
        (["y ~ a | firm + year"], []),
        (["yes ~ a + g", "--family", "logit"], []),
        (["y ~ day + month(day)"], []),
        (["y ~ a + g"], ["--solve", "a"]),
        (["y ~ a + g", "--where", "g != 'east'"], ["--unseen", "missing"]),
    ],
)
@pytest.mark.parametrize("input_format", ["csv", "jsonl"])
def test_single_rows_get_the_numbers_of_plain_predict(regress, stream, fit, options, input_format):
    regress.ok("d.csv", *fit, "--save", "m.json")
    rows = FRAME[:15].copy()
    rows.loc[[0, 4], ["a", "w"]] = np.nan
    rows.loc[6, "g"] = None
    text = rows.to_csv(index=False)
    if input_format == "jsonl":
        text = rows.to_json(orient="records", lines=True)
    plain = regress.json("predict", "m.json", *options, stdin=text)["predictions"]
    run = stream(text.splitlines(keepends=True), *options, "--json")
    answers = list(map(json.loads, run.out.splitlines()))
    for answer in answers:
        assert list(answer.pop("input")) == list(rows)
    same(answers, plain, rtol=1e-13)


@pytest.mark.parametrize("fit", [["y ~ C(g)"], ["y ~ 1 | g"], ["y ~ 1", "--by", "g"]])
def test_levels_of_equal_value_stay_apart_in_single_rows(regress, stream, fit):
    levels = ["3.1", "3.10", "1", "01", "1.0", "other"]
    frame = FRAME.assign(g=levels * 40)
    regress.ok(write("versions.csv", frame), *fit, "--save", "m.json")
    run = stream([f"{line}\n" for line in ["g", *levels]])
    close(table(run.out)["fitted"], frame.groupby("g").y.mean()[levels])


def test_nested_keys_are_read(regress, stream):
    objects = [json.dumps({"y": row.y, "in": {"a": row.a}}) + "\n" for row in FRAME.itertuples()]
    regress.ok("y ~ in.a", "--save", "m.json", stdin="".join(objects))
    close(table(stream(objects[:3]).out)["fitted"], smf.ols("y ~ a", FRAME).fit().fittedvalues[:3])


AWKWARD = (
    '\ufeff"a",g,note\r\n1,east,"two\r\nlines, ""quoted"""\r\n\r\n2,west,12" pipe\r\n'
    'NA,east,=é\r3,"south",\n4,north,last'
).encode()


def test_the_output_does_not_depend_on_how_the_bytes_arrive(regress, stream):
    text = AWKWARD
    plain = regress.ok("predict", "m.json", stdin=text)
    assert table(plain)["line"].tolist() == [2, 5, 6, 7, 8]

    @given(st.sets(st.integers(1, len(text) - 1)))
    def check(cuts):
        bounds = [0, *sorted(cuts), len(text)]
        run = stream([text[start:end] for start, end in pairwise(bounds)])
        pd.testing.assert_frame_equal(table(run.out), table(plain), rtol=1e-13)

    check()
    assert stream([bytes([byte]) for byte in text]).status == 0


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("A title\n\na,g\n1,east\n2,west\n", ["--skip", 2]),
        ("a;g\n1,5;east\n2;west\n", []),
        ("a\tg\n1\teast\na\tg\n2\twest\n", []),
        ("a g\n1 east\n2   west\n", ["--sep", " "]),
        ("# a comment\na,g\n1,east\n", []),
        ("a,g\n", []),
    ],
)
def test_other_layouts_are_read_line_by_line(regress, stream, text, options):
    plain = regress.ok("predict", "m.json", *options, stdin=text)
    run = stream(text.splitlines(keepends=True), *options)
    pd.testing.assert_frame_equal(table(run.out), table(plain), rtol=1e-13)


def test_another_encoding_is_converted(stream):
    data = "a,g,note\n1,east,é\n".encode("utf-16")
    run = stream([data[:7], data[7:]], "--encoding", "utf-16")
    assert table(run.out)["note"].tolist() == ["é"]


@pytest.mark.parametrize(
    ("bad_row", "message"),
    [
        (b"oops,east", "'oops' is not a number"),
        (b"1,nowhere", "not fitted to any rows with 'nowhere'"),
        (b"1,east,3", "has 3 fields"),
        (b"1,\xff", "not valid UTF-8"),
        (b'1,"east', "never closed"),
    ],
)
@pytest.mark.parametrize("n_good", [1, 57])
def test_an_error_comes_after_the_good_rows(regress, bad_row, message, n_good):
    text = b"a,g\n" + b"1,east\n" * n_good + bad_row + b"\n" + b"2,west\nlater,east\n"
    run = regress("predict", "m.json", "--stream", stdin=text)
    assert run.status == 3
    assert table(run.out)["line"].tolist() == list(range(2, n_good + 2))
    assert f"line {n_good + 2}" in run.err
    assert message in run.err
    assert "--skip" not in run.err


def test_later_json_objects_may_have_other_keys(stream):
    lines = [
        '{"a": 1, "g": "east"}\n',
        '{"g": "west", "a": 2, "new": 1}\n',
        '{"g": "east"}\n',
        "[\n",
    ]
    run = stream(lines)
    close(table(run.out)["fitted"], [expected_fit(1, "east"), expected_fit(2, "west"), np.nan])
    assert run.status == 3
    assert "line 4" in run.err


def test_a_far_value_is_marked_and_not_refused(stream):
    run = stream(["a,g\n" + "".join(f"{a},east\n" for a in [8, 9, 10, 11, -999])])
    assert table(run.out)["extrapolated"].tolist() == [False] * 4 + [True]


def test_lags_must_be_given_as_columns(regress, stream):
    regress.ok("d.csv", "y ~ lag(a)", "--time", "day", "--save", "m.json")
    run = stream(["a,day\n1,01/02/2024\n"])
    assert (run.status, run.out) == (2, "")
    assert "cannot compute lag(a)" in run.err
    expected = smf.ols("y ~ b", FRAME.assign(b=FRAME.a.shift())).fit().predict({"b": [3]})
    close(table(stream(["lag(a)\n", "3\n"]).out)["fitted"], expected)


@pytest.mark.parametrize(
    "options",
    [
        "-o out.csv",
        "--format table",
        "--format parquet",
        "--digits 3",
        "--at a=1",
        "--skip-footer 1",
        "--encoding hex",
        "--sheet 1",
        "d.csv d.csv",
    ],
)
def test_options_that_cannot_stream_are_refused(regress, options):
    regress.refused("predict", "m.json", "--stream", *options.split(), stdin="a,g\n", status=2)


@pytest.mark.parametrize(
    "data",
    [gzip.compress(b"a,g\n"), FRAME.to_parquet(), FRAME.to_json(orient="records")],
    ids=["gzip", "Parquet", "JSON"],
)
def test_formats_that_cannot_stream_are_refused(regress, data):
    error = regress.refused("predict", "m.json", "--stream", stdin=data, status=2)
    assert "only CSV and JSON Lines" in error


@pytest.mark.parametrize(
    ("files", "text", "message"),
    [([], "", "no rows"), ([], "a,h\n1,2\n", "'g'"), (["nowhere.csv"], "", "nowhere.csv")],
)
def test_a_bad_start_is_reported_before_any_output(regress, files, text, message):
    assert message in regress.refused("predict", "m.json", "--stream", *files, stdin=text)


@pytest.mark.parametrize("request_id", ["r-1", 'a "b" \\ c', "é\n\u202e"])
def test_json_answers_keep_the_fields_of_the_input(stream, request_id):
    fields = {"id": request_id, "a": "2", "g": "west", "fitted": "x"}
    answer = json.loads(stream([json.dumps(fields) + "\n"], "--json").out)
    assert answer["input"] == fields
    close(answer["fitted"], expected_fit(2, "west"))


@pytest.mark.parametrize(
    ("formula", "options"), [("y ~ a", ["--by", "k"]), ("y ~ a | k", []), ("y ~ a + C(k)", [])]
)
def test_a_model_with_many_levels_is_built_once(regress, stream, monkeypatch, formula, options):
    frame = FRAME[["y", "a"]].assign(k=np.arange(len(FRAME)) % 30)
    regress.ok(write("k.csv", frame), formula, *options, "--save", "m.json")
    reference = smf.ols("y ~ a * C(k)" if options else "y ~ a + C(k)", frame).fit()
    build = Mock(wraps=restoring._build_model)
    monkeypatch.setattr(restoring, "_build_model", build)

    run = stream(["a,k\n", "1,7\n", "2,29.0\n", "3,0\n3,1\n", "4,30\n"], "--unseen", "missing")
    *known, unseen = table(run.out)["fitted"]
    np.testing.assert_allclose(known, reference.predict({"a": [1, 2, 3, 3], "k": [7, 29, 0, 1]}))
    assert np.isnan(unseen)
    assert build.call_count == 1
