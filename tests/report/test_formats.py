"""What is printed: its shape, its rounding, and users' text staying text."""

import csv
import html
import io
import json
import re
import shutil
import subprocess
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt
from support import CHOLESTEROL, SAMPLES, synthetic, write

from regcli.hints import Flag, Message
from regcli.report.document import Paragraph
from regcli.report.formats import document_bytes
from regcli.rounding import Decimals, rounded, rounded_p

SIMPLE = (SAMPLES / "biometricdata.csv", "Weight ~ Height")
ALL_ANALYSES = (
    "--anova",
    "--diagnose",
    "--explain",
    "--residuals",
    "--standardize",
    "--test",
    "meds = 0",
)
AWKWARD_NAMES = [
    "Weight [kg]",
    "rate [/s]",
    "dose:sun:age",
    "a|b_c *d* <i>",
    "50% & $x^2 #{\\end}",
    "\x1b[31mred",
]
NUMBER = re.compile(r"-?\d+\.?\d*(?:e[-+]\d+)?")


def awkward_file():
    """Write a file whose column names look like markup, and return its path."""
    frame = synthetic(rows=30)[["y", "a", "b", "c", "w", "firm", "year"]]
    return write("d.csv", frame.set_axis(["y", *AWKWARD_NAMES], axis=1))


def test_a_simple_fit_fills_one_screen_at_most(regress):
    lines = regress.ok(*SIMPLE).splitlines()
    assert len(lines) <= 22
    assert max(map(len, lines)) <= 80
    assert lines[3].strip() == "Weight = -82.60 + 3.084 × Height"


@pytest.mark.parametrize("width", [40, 60, 80])
def test_a_narrow_screen_loses_no_number(regress, monkeypatch, width):
    def output_at(columns):
        monkeypatch.setenv("COLUMNS", str(columns))
        return regress.ok(CHOLESTEROL, "chol ~ poly(eucalyptus, 2)*breakfast + meds", *ALL_ANALYSES)

    narrow = output_at(width)
    wide = output_at(200)
    assert max(map(len, narrow.splitlines())) <= width
    assert set(NUMBER.findall(narrow)) == set(NUMBER.findall(wide))


def test_an_ascii_locale_gets_ascii(regress, monkeypatch):
    monkeypatch.setattr("locale.getencoding", lambda: "ANSI_X3.4-1968")
    assert regress.ok(CHOLESTEROL, "chol ~ meds", *ALL_ANALYSES, "--plot", "all").isascii()


@pytest.mark.parametrize("colour", [False, True])
def test_names_stay_text_in_a_terminal(regress, monkeypatch, colour):
    monkeypatch.setenv("FORCE_COLOR", "1" if colour else "")
    out = regress.ok(awkward_file(), "y ~ .", "--plot", "coef")
    assert all(name.replace("\x1b", "\\x1b") in out for name in AWKWARD_NAMES)
    assert ("\x1b[1m" in out) == colour
    assert "\x1b[31mred" not in out
    assert "\x1b[31mred" not in regress.refused("d.csv", "y ~ nothing", status=2)


@pytest.mark.parametrize("force_color", ["", "1"])
def test_no_color_turns_off_all_escape_codes(regress, monkeypatch, force_color):
    monkeypatch.setenv("FORCE_COLOR", force_color)
    monkeypatch.setenv("NO_COLOR", "1")
    assert "\x1b" not in regress.ok(awkward_file(), "y ~ .")


def test_names_stay_text_in_markdown(regress):
    text = regress.ok(awkward_file(), "y ~ .", "y ~ 1", "--format", "markdown")
    tokens = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(text)
    cells = [content for opening, content in pairwise(tokens) if opening.type == "td_open"]

    texts = set()
    for cell in cells:
        pieces = [piece for piece in cell.children if piece.content not in ("<span>", "</span>")]
        assert all(piece.type == "text" for piece in pieces)
        texts.add("".join(piece.content for piece in pieces))
    assert texts >= set(AWKWARD_NAMES[:-1])


@pytest.mark.parametrize("formulas", [["y ~ ."], ["y ~ .", "y ~ 1"]], ids=["summary", "paper"])
def test_names_stay_text_in_html_tables(regress, formulas):
    page = regress.ok(awkward_file(), *formulas, "--format", "html")
    assert "<i>" not in page
    assert "\x1b" not in page
    cells = re.findall(r"<t[dh][^<>]*>([^<>]*)</t[dh]>", page)
    assert {html.unescape(cell) for cell in cells} >= set(AWKWARD_NAMES[:-1])


@pytest.mark.parametrize("character", ["\x7f", "\x9b", "\u202e"], ids=ascii)
def test_json_escapes_control_codes(regress, character):
    name = f"a{character}b"
    data = write("d.csv", synthetic()[["y", "a"]].rename(columns={"a": name}))
    text = regress.ok(data, "y ~ .", "--json")
    assert character not in text
    assert json.loads(text)["coefficients"][1]["term"] == name


def test_latex_is_escaped_and_has_booktabs_rules(regress):
    text = regress.ok(awkward_file(), "y ~ .", "y ~ 1", "--format", "latex")
    assert r"50\% \& \$x\textasciicircum{}2 \#\{\textbackslash{}end\}" in text
    assert text.count(r"\toprule") == text.count(r"\bottomrule") == 1


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles(regress):
    parts = [
        regress.ok(awkward_file(), "y ~ .", "y ~ 1", "--format", "latex"),
        regress.ok(CHOLESTEROL, "chol ~ meds", *ALL_ANALYSES, "--format", "latex"),
        regress.ok("describe", "d.csv", "--format", "latex"),
    ]
    preamble = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    write("t.tex", "\n".join([preamble, *parts, r"\end{document}"]))
    run = subprocess.run(["pdflatex", "-halt-on-error", "t.tex"], capture_output=True, input=b"")
    assert run.returncode == 0, run.stdout[-800:]


SPREADSHEET_FORMULAS = ["=1+1", "+cmd", "-2+3", "@SUM(A1)", " =A1", "-inf"]
HARMLESS_CELLS = ["-1.5", "-1,5", 'say "hi"']


def csv_with_notes(notes):
    """Return CSV text that has the notes in its third column, under the name `=note`."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(["y", "x", "=note"])
    for x, note in enumerate(notes):
        writer.writerow([x * x % 7, x, note])
    return text.getvalue()


def echoed_notes(regress, notes, *options):
    """Return the column of notes, with its name, as --residuals writes it in CSV."""
    arguments = ["y ~ x", "--residuals", "--format", "csv", *options]
    text = regress.ok(*arguments, stdin=csv_with_notes(notes))
    return [row[2] for row in csv.reader(io.StringIO(text))]


def test_cells_stay_text_in_a_spreadsheet(regress):
    disarmed = ["'" + formula for formula in SPREADSHEET_FORMULAS]
    echoed = echoed_notes(regress, SPREADSHEET_FORMULAS + HARMLESS_CELLS)
    assert echoed == ["'=note", *disarmed, *HARMLESS_CELLS]


@pytest.mark.parametrize("word", ["-inf", "-NaN"])
def test_a_signed_word_among_numbers_stays_text_in_a_spreadsheet(regress, word):
    numbers = ["-1.5", "2", "3e4"]
    assert echoed_notes(regress, [*numbers, word]) == ["'=note", *numbers, "'" + word]


def test_verbatim_leaves_the_cells_as_they_are(regress):
    notes = SPREADSHEET_FORMULAS + HARMLESS_CELLS
    assert echoed_notes(regress, notes, "--verbatim") == ["=note", *notes]


def test_terms_stay_text_in_a_spreadsheet(regress):
    data = csv_with_notes(SPREADSHEET_FORMULAS + HARMLESS_CELLS)
    assert "\n'=note[" in regress.ok("y ~ C(`=note`)", "--format", "csv", stdin=data)


@pytest.mark.parametrize(
    ("options", "key"),
    [([], "coefficients"), (["--anova"], "anova"), (["--test", "meds"], "tests")],
)
def test_csv_has_one_table_at_full_precision(regress, options, key):
    arguments = [CHOLESTEROL, "chol ~ meds + breakfast", *options]
    csv_rows = csv.DictReader(io.StringIO(regress.ok(*arguments, "--format", "csv")))
    json_rows = regress.json(*arguments)[key]
    for csv_row, json_row in zip(csv_rows, json_rows, strict=True):
        parsed = [type(json_row[name])(cell) if cell else None for name, cell in csv_row.items()]
        assert parsed == list(json_row.values())


@pytest.mark.parametrize("style", ["table", "markdown", "latex"])
def test_long_tables_have_every_row(regress, style):
    frame = synthetic(rows=2500)
    frame.loc[5, "a"] = None
    out = regress.ok(write("d.csv", frame), "y ~ a", "--residuals", "--format", style)
    line_numbers = re.findall(r"^\W*(\d+) ", out, re.MULTILINE)
    assert line_numbers[-2500:] == [str(line) for line in range(2, 2502)]
    assert "nan" not in out


WITH_MISSING_VALUE = "y,x\n1,1\n2,\n4,3\n3,5\n"


def test_the_default_format_includes_the_notes(regress):
    run = regress("y ~ x", stdin=WITH_MISSING_VALUE)
    assert "Dropped 1 row" in run.out
    assert "Dropped 1 row" not in run.err


@pytest.mark.parametrize("output_format", ["csv", "markdown", "latex"])
def test_other_formats_send_the_notes_to_stderr(regress, output_format):
    run = regress("y ~ x", "--format", output_format, stdin=WITH_MISSING_VALUE)
    assert "Dropped 1 row" not in run.out
    assert "Dropped 1 row" in run.err


@pytest.mark.parametrize(
    "options",
    [
        "--json --format csv",
        "--json --digits 3",
        "--verbatim",
        "--se hc1 --cluster breakfast",
        "--lags 2",
        "--level 95",
        "--where meds",
        "--where meds>1 --where meds<9",
        "--get nobs --json",
        "--format csv --anova --residuals",
        "--json --plot",
        "--plot --by breakfast",
        "--plot-file out.gif",
        "-y chol",
        "--no-intercept",
        "chol~1 --save m.json",
        "--scheduler nowhere --residuals",
    ],
)
def test_options_that_do_not_combine_are_refused(regress, options):
    message = regress.refused(CHOLESTEROL, "chol ~ meds", *options.split(), status=2)
    assert message.startswith("regress: error")


@pytest.mark.parametrize(
    ("options", "digits"), [(["--digits", "2"], 2), (["--decimals", "1"], Decimals(1)), ([], 4)]
)
def test_a_long_table_of_groups_rounds_each_number_as_if_alone(regress, options, digits):
    rng = np.random.default_rng(5)
    group = np.repeat(np.arange(400), 4)
    x = rng.normal(size=len(group))
    y = (x + rng.normal(size=len(x))) * 10.0 ** rng.integers(-6, 6, 400)[group]
    data = write("d.csv", pd.DataFrame({"y": y, "x": x, "g": group}))
    arguments = [data, "y ~ x", "--by", "g"]

    expected = []
    for fit in regress.json(*arguments)["models"]:
        for row in fit["coefficients"]:
            cells = [
                str(rounded(row[key], digits)) for key in ("estimate", "std_error", "statistic")
            ]
            p_value = str(rounded_p(row["p_value"], digits)).replace("<", "\\<")
            expected.append([*cells, p_value])

    table = regress.ok(*arguments, "--format", "markdown", *options)
    lines = [line for line in table.splitlines() if line.startswith("| ")]
    shown = [line.split(" | ")[2:6] for line in lines[2:]]
    assert shown == expected


def test_control_codes_in_a_message_are_spelled_out_in_html():
    message = Message("Leave out {} with {}.", "a\u202eb", Flag("--where"))
    page = document_bytes([Paragraph(message)], "html").decode()
    assert r"Leave out a\u202eb with --where." in page


def test_an_option_of_zero_is_not_ignored(regress):
    message = regress.refused("check", "--config", "absent.toml", "--level", "0", status=2)
    assert "--level cannot be used with --config" in message


@pytest.mark.parametrize(
    "options", ["--slopes a", "--at a=1", "--means h", "--estimate a", "--anova"]
)
def test_every_csv_table_names_each_of_several_quantiles(regress, options):
    fit = [write("d.csv", synthetic()), "y ~ a + h", *options.split(), "--format", "csv"]
    several = pd.read_csv(io.StringIO(regress.ok(*fit, "--quantile=0.25", "--quantile=0.75")))
    assert several.groupby("model")["quantile"].unique().map(list).tolist() == [[0.25], [0.75]]
    assert "quantile" not in regress.ok(*fit, "--quantile", "0.25")
