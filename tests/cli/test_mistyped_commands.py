"""A first command goes wrong, and the one that is offered works when it is pasted."""

import json
import os
import re

import pandas as pd
import pytest
from support import SAMPLES, shell, synthetic, terms, write

from regcli.errors import nearest

pytestmark = pytest.mark.skipif(os.name != "posix", reason="the commands are typed into bash")


@pytest.fixture(autouse=True)
def data():
    names = {"y": "Weight", "a": "Height", "b": "Body Mass", "g": "Sex"}
    frame = synthetic().rename(columns=names)
    write("my data.csv", frame[["Body Mass", "Height", "Weight", "Sex"]])


@pytest.mark.parametrize(
    ("typed", "predictors"),
    [
        ("", ["Height"]),
        ("weight height", ["Height"]),
        ("Weight, Height, body mass", ["Height", "Body Mass"]),
        ("'Weight = Height + Body Mass'", ["Height", "Body Mass"]),
        ("Weight = Height", ["Height"]),
        ("Weight ~ Height", ["Height"]),
        ("Weight ~ Height + 'Body Mass'", ["Height", "Body Mass"]),
        ("Weight~Height + 'log(Height)'", ["Height", "log(Height)"]),
        ("Weight~ Height", ["Height"]),
        ("Weight ~Height", ["Height"]),
        ("\u201cWeight ~ Height\u201d", ["Height"]),
        ("\u201cWeight~Height\u201d", ["Height"]),
        ("\"'Weight ~ Height'\"", ["Height"]),
        ("'Weight \u223c Height'", ["Height"]),
        ("Weight \u02dc Height", ["Height"]),
        ('"Weight ~ Height + Body Mass"', ["Height", "Body Mass"]),
        ("\"'Weight' ~ 'Body Mass'\"", ["Body Mass"]),
        ("'Weight ~ Height body mass'", ["Height", "Body Mass"]),
        ("'Weight ~ Height \u00d7 Body Mass'", ["Height", "Body Mass", "Height:Body Mass"]),
        ("'Weight ~ Height' -explain", ["Height"]),
        ("'Weight ~ Height' explain", ["Height"]),
        ("'Weight ~ Height' --at Height = 2", ["Height"]),
        ("'Weight ~ Height' --plot fit.png", ["Height"]),
        ("'Weight ~ Height' --select best", ["Height"]),
        ("--cv 5 'Weight ~ Height'", ["Height"]),
        ("'Weight ~ Height' --anova Height", ["Height"]),
        ("-y Weight -x Height --select best", ["Height"]),
        ("\u201cWeight~Height\u201d --where \u201cHeight != 1\u201d", ["Height"]),
        ("'Weight ~ Height' \u2013explain \u2014se=hc1", ["Height"]),
    ],
)
def test_the_corrected_command_works(typed, predictors):
    run = shell(f"regress 'my data.csv' {typed} --json")
    assert run.returncode == 2
    (command,) = re.findall("^  (regress .*)", run.stderr, re.MULTILINE)
    fit = json.loads(shell(command).stdout)
    assert fit["response"] == "Weight"
    assert terms(fit)[1:] == predictors


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["my data.csv"], "'Body Mass', 'Height', 'Weight' and 'Sex'"),
        (["my data", "Weight ~ Height"], "Did you mean 'my data.csv'?"),
        (["mydata.csv", "Weight ~ Height"], "Did you mean 'my data.csv'?"),
        (
            ["my data.csv", "Weight ~ Height", "--plot", "residual"],
            "Did you mean --plot residuals?",
        ),
        (["my data.csv", "Weight ~ Height", "--se", "robust"], "use: --se hc1"),
        (["my data.csv", "Weight ~ Height", "--format", "tex"], "use: --format latex"),
        (["my data.csv", "Weight ~ Height", "--get", "R2"], "Did you mean 'r_squared'?"),
        (["my data.csv", "Weight ~ Height", "--get", "zzz"], "'breusch_godfrey_effect'"),
    ],
)
def test_an_error_names_the_nearest_choice_or_all_of_them(regress, arguments, expected):
    assert expected in regress(*arguments).err


def test_a_value_after_a_switch_is_explained(regress):
    error = regress.refused("my data.csv", "Weight ~ .", "--select", "best", status=2)
    assert "--select takes no value" in error
    assert "Find the best subset" in error


@pytest.mark.parametrize(
    "arguments",
    [["--json", "absent", "y ~ x"], ["my data.csv", "Weight ~ Height", "--json", "absent.csv"]],
)
def test_a_missing_file_is_not_mistaken_for_the_value_of_a_switch(regress, arguments):
    assert "does not exist" in regress.refused(*arguments)


def test_a_missing_file_is_not_mistaken_for_a_command(regress):
    error = regress("price", "y~x").err
    assert "price" in error
    assert "predict" not in error
    assert "regress check" in regress("chek", "my data.csv", "Weight ~ Height").err


@pytest.mark.parametrize(
    ("typed", "expected"),
    [("port", []), ("orth", ["north"]), ("nrt", ["north"]), ("distance", ["dist"])],
)
def test_only_close_spellings_are_suggested(typed, expected):
    assert nearest(typed, ["north", "dist"]) == expected


def test_the_short_help_fits_one_screen(regress):
    lines = regress().err.splitlines()
    assert len(lines) < 24
    assert max(map(len, lines)) <= 80


@pytest.mark.parametrize("word", ["-h", "help"])
def test_the_short_help_can_be_asked_for(regress, word):
    assert regress(word).out == regress().err


def test_help_takes_the_name_of_a_command(regress):
    assert regress.ok("help", "predict") == regress.ok("predict", "--help")


def test_the_full_help_has_the_common_options_first(regress):
    text = regress.ok("--help")
    assert text.index("--explain ") < text.index("--collinear") < text.index("--scheduler")


def test_a_simple_fit_fits_one_screen_with_both_divisors(regress):
    frame = pd.read_csv(SAMPLES / "StudentData3.csv")[["BU_GPA", "HS_GPA"]]
    shown = regress.ok(SAMPLES / "StudentData3.csv", "BU_GPA ~ HS_GPA")
    assert len(shown.splitlines()) < 23
    assert max(map(len, shown.splitlines())) <= 80

    sd_y, sd_x = frame.std(ddof=0)
    mse = sd_y**2 * (1 - frame.corr().iloc[0, 1] ** 2)
    assert f"covariance {frame.cov().iloc[0, 1]:.4f}\n" in shown
    covariance = frame.cov(ddof=0).iloc[0, 1]
    assert f"instead of n - 1: SDs {sd_y:.4f} and {sd_x:.4f}, covariance {covariance:.5f}" in shown
    assert re.search(rf"MSE \(divisor n\) +{mse:.4f}", shown)


def test_a_large_sample_shows_only_one_divisor(regress):
    assert "With divisor n" not in regress.ok(SAMPLES / "biometricdata.csv", "Weight ~ Height")


@pytest.mark.parametrize("nothing", ["", " ", ",", "+"])
def test_an_argument_without_a_name_is_no_formula(regress, nothing):
    run = regress(write("d.csv", "x,y\n1,2\n2,5\n3,4\n"), nothing)
    assert run.status == 2
    assert "regress d.csv " in run.err
    assert "y ~ x" in run.err


@pytest.mark.parametrize("typed", ["decribe 'my data.csv'", "'my data.csv' describe"])
def test_a_command_out_of_place_is_put_first(typed):
    assert 'regress describe "my data.csv"' in shell(f"regress {typed}").stderr
