"""A paper's table, in every format."""

import re
import shutil
import subprocess
from pathlib import Path

import docx
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from support import close, column, synthetic, write

TWO = ["y ~ a", "y ~ a*g + log(b)"]
HOSTILE = r"<b>&amp; $x$ a:x:b 50% #1 @you \input{x}_[y] | *z* ~^"


@pytest.fixture
def data():
    return write("d.csv", synthetic())


def cells(markdown):
    rows = (line.replace("\\", "") for line in markdown.splitlines() if line.startswith("| "))
    return [[cell.strip() for cell in row.split("|")[1:-1]] for row in rows]


def table(regress, *arguments):
    header, _, *rows = cells(regress.ok(*arguments, "--format", "markdown"))
    return header, rows


def test_rows_are_chosen_ordered_and_labelled(regress, data):
    labels = ["A=Age", "b=Size", "g=Region", "g[west]=Far west", "north=North", "nobs=People"]
    options = [word for label in labels for word in ("--label", label)]
    options += ["--keep", "log(b)", "--keep", "g, g:a", "--drop", "a:g[south]", "--stats", "nobs"]
    shown = regress.ok(data, *TWO, *options, "--format", "markdown")
    assert [row[0] for row in cells(shown)[2:14:2]] == [
        *("log(Size)", "Region: North", "Region: south", "Far west"),
        *("Age × Region: North", "Age × Far west"),
    ]
    assert cells(shown)[14] == ["People", "240", "240"]
    assert "Not shown: Age in (1); Age and Age × Region: south in (2)." in shown
    assert "Baseline: Region = east" in shown


def test_decimals_stars_and_figures(regress, data):
    want = smf.ols("y ~ a + c + I(1e6*b)", synthetic()).fit()
    options = [
        "--decimals",
        2,
        "--stars",
        "0.9,1e-9",
        "--stats",
        "r_squared,f_p_value,response_mean",
    ]
    _, rows = table(regress, data, "y ~ a + c + I(1e6*b)", *options)
    for number, name in ((2, "a"), (4, "c")):
        stars = "*" * sum(want.pvalues[name] < level for level in (0.9, 1e-9))
        assert rows[number][1] == f"{want.params[name]:.2f}{stars}"
        assert rows[number + 1][1] == f"({want.bse[name]:.2f})"
    assert rows[6][1].rstrip("*") == f"{want.params.iloc[3]:.7f}" == "-0.0000007"
    mean = synthetic().y.mean()
    assert [row[1] for row in rows[8:]] == [f"{want.rsquared:.2f}", "<0.001", f"{mean:.2f}"]
    assert "*" not in regress.ok(data, "y ~ a", "y ~ b", "--stars", "none")


def test_each_column_has_its_own_errors(regress, data):
    options = ["--se", "classical", "--se", "hac", "--lags", 2, "--se", "cluster", "--cluster", "g"]
    model, frame = smf.ols("y ~ a", synthetic()), synthetic()
    wanted = [
        model.fit(),
        model.fit(cov_type="HAC", cov_kwds={"maxlags": 2, "use_correction": True}),
        model.fit(cov_type="cluster", cov_kwds={"groups": pd.factorize(frame.g)[0]}),
    ]
    for fit, want in zip(regress.json(data, "y ~ a", *options)["models"], wanted, strict=True):
        close(column(fit, "std_error"), want.bse)
    rows = table(regress, data, "y ~ a", *options)[1]
    assert ["Standard errors", "classical", "Newey–West", "by g"] in rows
    assert "3 times, for 2" in regress.refused(data, *TWO, *options, status=2)


@pytest.mark.parametrize(
    ("rows", "counts"), [([], [240, 230, 240]), (["own"], [240, 230, 240]), (["common"], [230] * 3)]
)
def test_which_rows_are_shared(regress, rows, counts):
    data = write("d.csv", synthetic().assign(b=lambda f: f.b.mask(f.index < 10)))
    arguments = [data, "y ~ a", "y ~ a + b", "c ~ a", *(["--rows", *rows] if rows else [])]
    found = regress.json(*arguments)
    assert [fit["nobs"] for fit in found["models"]] == counts
    assert ("comparisons" in found) == (rows == ["common"])
    assert ("AIC" in regress.ok(*arguments[:3], *arguments[4:])) == (rows == ["common"])


def test_groups_side_by_side(regress):
    frame = synthetic().assign(y=lambda f: f.y.mask(f.g == "west", 1))
    arguments = [write("d.csv", frame), "y ~ a", "--by", "g", "--side-by-side", "--cluster", "firm"]
    header, rows = table(regress, *arguments, "--label", "east=East")
    assert header == ["", "(1) East", "(2) north", "(3) south", "(4) west"]
    slope = smf.ols("y ~ a", frame[frame.g == "north"]).fit().params["a"]
    assert rows[2][2].rstrip("*") == f"{slope:.4f}"
    assert re.search(
        r"Not fitted: the response y is 1.* in \(4\)", " ".join(regress.ok(*arguments).split())
    )


def test_labels_reach_all_that_people_read(regress):
    frame = synthetic().rename(columns={"a": "q1", "g": "q2", "y": "q3", "b": "q4"})
    labels = [f"--label=q{n}={text}" for n, text in enumerate(["Age", "Region", "Pay", "Size"], 1)]
    options = ["--explain", "--anova", "--means", "q2", "--slopes", "q1", "--plot", "all", *labels]
    for formula, more in (
        ("log(q3 + 20) ~ q1*q2 + poly(q4, 2)", []),
        ("q3 ~ q1*scale(q4) + q2", ["--plot", "residuals:q2"]),
        ("I(q3 > 5) ~ q1 + q2 + q4", ["--family", "logit"]),
    ):
        shown = regress.ok(write("d.csv", frame), formula, *options, *more, "--label", "east=E")
        doubts = r"(?s)Some assumptions.*?\n\n"
        assert not re.search(r"q\d|east", re.sub(doubts, "", shown.replace(formula, "")))
    assert regress.json("d.csv", "q3 ~ q1 + q2 + q4", *labels) == regress.json(
        "d.csv", "q3 ~ q1 + q2 + q4"
    )


def test_a_label_stays_text(regress, data):
    options = [data, *TWO, "--label", f"a={HOSTILE}", "--title", HOSTILE]
    markdown = regress.ok(*options, "--format", "markdown")
    assert ":x:" not in markdown
    assert not re.search(r"(?<!<span>)[$@]|(?<!\\)<b>", markdown)
    regress.ok(*options, "-o", "t.html")
    page = Path("t.html").read_text("utf-8")
    assert (page.count("<table"), page.count("<b>"), page.count("&lt;b&gt;&amp;amp;")) == (1, 0, 6)
    regress.ok(*options, "-o", "t.docx")
    document = docx.Document("t.docx")
    (made,) = document.tables
    assert [own.text for own in document.paragraphs] == [HOSTILE]
    assert made.rows[4].cells[0].text == HOSTILE
    assert made.rows[-1].cells[0].text.startswith("In parentheses")
    latex = regress.ok(*options, "--format", "latex")
    assert (latex.count(r"\begin{tabular}"), latex.count(r"\input"), latex.count("sim$ a")) == (
        1,
        0,
        0,
    )


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="it needs LaTeX")
@pytest.mark.parametrize("title", [[], ["--title", HOSTILE]])
def test_the_latex_compiles(regress, data, title):
    regress.ok(data, *TWO, "--label", f"b={HOSTILE[:20]} ≥ χ²", *title, "-o", "t.tex")
    page = r"\documentclass{article}\usepackage{booktabs}\begin{document}\input{t}\end{document}"
    done = subprocess.run(["pdflatex", "-halt-on-error", write("p.tex", page)], capture_output=True)
    assert done.returncode == 0
    assert b"Overfull" not in done.stdout


@pytest.mark.parametrize(
    ("name", "form"),
    [
        ("o.md", "markdown"),
        ("o.TEX", "latex"),
        ("o.csv", "csv"),
        ("o.json", "json"),
        ("o.txt", "table"),
    ],
)
def test_the_extension_picks_the_format(regress, data, name, form):
    regress.ok(data, "y ~ a", "--save", "m.json")
    for command in (
        [data, "y ~ a", "--residuals"],
        ["predict", "m.json", data],
        ["describe", data],
        ["check", data, "--baseline", "m.json"],
    ):
        assert regress.ok(*command, "-o", name) == ""
        assert Path(name).read_text("utf-8") == regress.ok(*command, "--format", form)
        regress.ok(*command, "-o", "o.docx")
        assert docx.Document("o.docx").tables


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (["--label", "aa=Age"], "Did you mean 'a'"),
        (["--label", "a"], "NAME=TEXT"),
        (["--keep", "c"], "no formula has the term 'c'"),
        (["--stats", "r2"], "Did you mean 'r_squared'"),
        (["--stars", "5%"], "0.1,0.05,0.01"),
        (["--decimals", 2, "--digits", 3], "give one"),
        (["--keep", "a", "--json"], "JSON has it all"),
        (["-o", "d.csv"], "is an input"),
        (["-o", "t.xlsx"], ".docx"),
        (["-o", "t.tex", "--json"], "different formats"),
        (["--se", "cluster"], "needs --cluster"),
    ],
)
def test_what_has_no_meaning_is_refused(regress, data, options, said):
    run = regress(data, *TWO, *options)
    assert (run.status, run.out) == (2, "")
    assert said in run.err
    assert sorted(path.name for path in Path().iterdir()) == ["d.csv"]


def test_the_footnote_is_true_of_the_table(regress):
    frame = synthetic().assign(big=["u", "v"] * 120, size=2.0 + np.arange(240))
    frame.loc[:9, "b"] = np.nan
    data = write("d.csv", frame)
    assert "Each column uses all the rows" in regress.ok(data, "y~a", "a~g", "y~b")
    assert "All columns use only the rows" in regress.ok(data, "y~a", "y~b", "--rows", "common")
    assert "Baseline: big = u\n" in regress.ok(data, "y ~ g + big", "--keep", "big")
    assert "+ log(Area)" in regress.ok(data, "y ~ a + offset(log(size))", "--label", "size=Area")


def test_least_squares_stands_beside_logit_and_probit(regress):
    frame = synthetic().assign(high=lambda frame: 1 * (frame.y > frame.y.median()))
    arguments = [
        write("d.csv", frame),
        "high ~ a",
        *(f"--family={f}" for f in ("ols", "logit", "probit")),
    ]
    for fit, model in zip(
        regress.json(*arguments)["models"], (smf.ols, smf.logit, smf.probit), strict=True
    ):
        close(column(fit, "estimate"), model("high ~ a", frame).fit(disp=0).params, 1e-7)
    table = regress.ok(*arguments)
    assert re.search("Estimator +OLS +Logit +Probit", table)
    assert "AIC" not in table


def test_headings_powers_and_symbols_need_no_editing(regress):
    frame = synthetic().assign(old=[0, 1] * 120, a=lambda frame: 1e4 * frame.a)
    data, labels = write("d.csv", frame), ["--label", "a=Δ CO₂ (μg)", "--label", "(2)=Curved"]
    table = regress.ok(data, "y ~ a", "y ~ a + a^2", *labels, "--decimals", 2, "--format", "latex")
    assert " & y & Curved" in table
    assert r"$\Delta$ CO$_2$ ($\mu$g)$^2$ &" in table
    assert re.search(r"\(0\.0000+[1-9]\)", table)
    assert "old = 0" in regress.ok(data, "y ~ a", "--by", "old", "--side-by-side")
