"""What is printed: its shape, its rounding, and users' text staying text."""

import csv
import io
import json
import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt
from support import CHOLESTEROL, SAMPLES, synthetic, write

from regcli import rounding as numbers
from regcli.hints import Flag, Message
from regcli.report.document import Paragraph
from regcli.report.formats import document_bytes

SIMPLE = (SAMPLES / "biometricdata.csv", "Weight ~ Height")
EVERYTHING = (
    "--anova",
    "--diagnose",
    "--explain",
    "--residuals",
    "--standardize",
    "--test",
    "meds = 0",
)
NAMES = [
    "Weight [kg]",
    "rate [/s]",
    "dose:sun:age",
    "a|b_c *d* <i>",
    "50% & $x^2 #{\\end}",
    "\x1b[31mred",
]
FIGURE = re.compile(r"-?\d+\.?\d*(?:e[-+]\d+)?")


def hostile():
    frame = synthetic(rows=30)[["y", "a", "b", "c", "w", "firm", "year"]]
    return write("d.csv", frame.set_axis(["y", *NAMES], axis=1))


def test_a_simple_fit_fills_one_screen_at_most(regress):
    lines = regress.ok(*SIMPLE).splitlines()
    assert len(lines) <= 22
    assert max(map(len, lines)) <= 80
    assert lines[3].strip() == "Weight = -82.60 + 3.084 × Height"


@pytest.mark.parametrize("width", [40, 60, 80])
def test_a_narrow_screen_loses_no_number(regress, monkeypatch, width):
    def at(columns):
        monkeypatch.setenv("COLUMNS", str(columns))
        return regress.ok(CHOLESTEROL, "chol ~ poly(eucalyptus, 2)*breakfast + meds", *EVERYTHING)

    narrow, wide = at(width), at(200)
    assert max(map(len, narrow.splitlines())) <= width
    assert set(FIGURE.findall(narrow)) == set(FIGURE.findall(wide))


def test_an_ascii_locale_gets_ascii(regress, monkeypatch):
    monkeypatch.setattr("locale.getencoding", lambda: "ANSI_X3.4-1968")
    assert regress.ok(CHOLESTEROL, "chol ~ meds", *EVERYTHING, "--plot", "all").isascii()


@pytest.mark.parametrize("colour", [False, True])
def test_names_stay_text_in_a_terminal(regress, monkeypatch, colour):
    monkeypatch.setenv("FORCE_COLOR", "1" * colour)
    out = regress.ok(hostile(), "y ~ .", "--plot", "coef")
    assert all(name.replace("\x1b", "\\x1b") in out for name in NAMES)
    assert ("\x1b[1m" in out, "\x1b[31mred" in out) == (colour, False)
    assert "\x1b[31mred" not in regress.refused("d.csv", "y ~ nothing", status=2)
    monkeypatch.setenv("NO_COLOR", "1")
    assert "\x1b" not in regress.ok("d.csv", "y ~ .")


def test_names_stay_text_in_markdown(regress):
    text = regress.ok(hostile(), "y ~ .", "y ~ 1", "--format", "markdown")
    tokens = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(text)
    cells = [tokens[n + 1].children for n, token in enumerate(tokens) if token.type == "td_open"]
    cells = [[own for own in cell if own.content not in ("<span>", "</span>")] for cell in cells]
    assert {child.type for cell in cells for child in cell} == {"text"}
    assert {"".join(child.content for child in cell) for cell in cells} >= set(NAMES[:-1])


def test_latex_is_escaped_and_has_booktabs_rules(regress):
    text = regress.ok(hostile(), "y ~ .", "y ~ 1", "--format", "latex")
    assert r"50\% \& \$x\textasciicircum{}2 \#\{\textbackslash{}end\}" in text
    assert text.count(r"\toprule") == text.count(r"\bottomrule") == 1


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles(regress):
    parts = [
        regress.ok(hostile(), "y ~ .", "y ~ 1", "--format", "latex"),
        regress.ok(CHOLESTEROL, "chol ~ meds", *EVERYTHING, "--format", "latex"),
        regress.ok("describe", "d.csv", "--format", "latex"),
    ]
    write(
        "t.tex",
        "\\documentclass{article}\\usepackage{booktabs}\\begin{document}\n"
        + "\n".join(parts)
        + "\\end{document}",
    )
    run = subprocess.run(["pdflatex", "-halt-on-error", "t.tex"], capture_output=True, input=b"")
    assert run.returncode == 0, run.stdout[-800:]


def test_cells_stay_text_in_a_spreadsheet(regress):
    notes = ["=1+1", "+cmd", "-2+3", "@SUM(A1)", " =A1", "-1.5", "-1,5", 'say "hi"', "-inf"]
    lines = io.StringIO()
    csv.writer(lines).writerows(
        [["y", "x", "=note"], *([n * n % 7, n, note] for n, note in enumerate(notes))]
    )

    def cells(*more):
        text = regress.ok("y ~ x", "--residuals", "--format", "csv", *more, stdin=lines.getvalue())
        return [row[2] for row in csv.reader(io.StringIO(text))]

    assert cells("--verbatim") == ["=note", *notes]
    assert cells() == ["'=note", *("'" + note for note in notes[:5]), *notes[5:8], "'-inf"]
    assert "\n'=note[" in regress.ok("y ~ C(`=note`)", "--format", "csv", stdin=lines.getvalue())


def test_csv_has_one_table_at_full_precision(regress):
    model = (CHOLESTEROL, "chol ~ meds + breakfast")
    for flags, key in (([], "coefficients"), (["--anova"], "anova"), (["--test", "meds"], "tests")):
        rows = csv.DictReader(io.StringIO(regress.ok(*model, *flags, "--format", "csv")))
        for ours, theirs in zip(rows, regress.json(*model, *flags)[key], strict=True):
            read = [type(theirs[name])(cell) if cell else None for name, cell in ours.items()]
            assert read == list(theirs.values())


@pytest.mark.parametrize("style", ["table", "markdown", "latex"])
def test_long_tables_have_every_row(regress, style):
    frame = synthetic(rows=2500)
    frame.loc[5, "a"] = None
    out = regress.ok(write("d.csv", frame), "y ~ a", "--residuals", "--format", style)
    assert re.findall(r"^\W*(\d+) ", out, re.MULTILINE)[-2500:] == list(map(str, range(2, 2502)))
    assert "nan" not in out


def test_notes_go_to_stderr_except_in_a_table(regress):
    text = "y,x\n1,1\n2,\n4,3\n3,5\n"
    assert ["Dropped 1 row" in own for own in regress("y ~ x", stdin=text)[1:]] == [True, False]
    for style in ("csv", "markdown", "latex"):
        assert [
            "Dropped 1 row" in own for own in regress("y ~ x", "--format", style, stdin=text)[1:]
        ] == [False, True]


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
        "--get nobs --by breakfast",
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
    assert regress.refused(CHOLESTEROL, "chol ~ meds", *options.split(), status=2).startswith(
        "regress: error"
    )


@pytest.mark.parametrize("style", [["--digits", "2"], ["--decimals", "1"], []])
def test_a_long_table_of_groups_rounds_each_figure_as_if_alone(regress, style):
    rng = np.random.default_rng(5)
    group = np.repeat(np.arange(400), 4)
    x = rng.normal(size=len(group))
    y = (x + rng.normal(size=len(x))) * 10.0 ** rng.integers(-6, 6, 400)[group]
    data = write("d.csv", pd.DataFrame({"y": y, "x": x, "g": group}))
    arguments = [data, "y ~ x", "--by", "g"]
    table = regress.ok(*arguments, "--format", "markdown", *style)
    shown = [line.split(" | ")[2:6] for line in table.splitlines() if line.startswith("| ")][2:]
    digits = numbers.Decimals(1) if "--decimals" in style else int(style[1]) if style else 4
    expected = [
        [
            *(str(numbers.rounded(row[k], digits)) for k in ("estimate", "std_error", "statistic")),
            str(numbers.rounded_p(row["p_value"], digits)).replace("<", "\\<"),
        ]
        for fit in json.loads(regress.ok(*arguments, "--json"))["models"]
        for row in fit["coefficients"]
    ]
    assert shown == expected


def test_control_codes_in_a_message_are_spelled_out_in_html():
    message = Message("Leave out {} with {}.", "a\u202eb", Flag("--where"))
    page = document_bytes([Paragraph(message)], "html").decode()
    assert r"Leave out a\u202eb with --where." in page


def test_an_option_of_zero_is_not_ignored(regress):
    message = regress.refused("check", "--config", "absent.toml", "--level", "0", status=2)
    assert "--level belongs in the --config file" in message
