"""--get with groups or several formulas."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from support import close


@pytest.fixture
def frame():
    random = np.random.default_rng(5)
    frame = pd.DataFrame(random.normal(size=(80, 3)), columns=["y", "x", "z"])
    frame["site"] = np.repeat(["east", "west"], 40)
    frame["year"] = np.tile([2020, 2021], 40)
    frame.to_csv("d.csv", index=False)
    return frame


def fields(output):
    return [line.split("\t") for line in output.splitlines()]


def test_each_fit_has_a_line_with_its_labels_its_formula_and_its_value(regress, frame):
    formulas = ["y ~ x", "y ~ x + z"]
    lines = fields(regress.ok("d.csv", *formulas, "--by=site", "--by=year", "--get", "se(x)"))
    expected = [
        (site, str(year), formula, smf.ols(formula, rows).fit().bse["x"])
        for (site, year), rows in frame.groupby(["site", "year"])
        for formula in formulas
    ]
    assert [tuple(line[:3]) for line in lines] == [fit[:3] for fit in expected]
    close([float(line[3]) for line in lines], [fit[3] for fit in expected])


def test_fits_of_one_formula_are_named_by_their_quantiles(regress, frame):
    quantiles = ["--quantile=0.25", "--quantile=0.75"]
    lines = fields(regress.ok("d.csv", "y ~ x", *quantiles, "--get", "coef(x)"))
    assert [name for name, _ in lines] == ["y ~ x --quantile 0.25", "y ~ x --quantile 0.75"]
    expected = [smf.quantreg("y ~ x", frame).fit(q).params["x"] for q in (0.25, 0.75)]
    close([float(value) for _, value in lines], expected, atol=1e-4)


@pytest.mark.parametrize(
    "options",
    [
        ["--family ols", "--family huber"],
        ["--se classical", "--se hc3"],
        ["--se cluster:site", "--se cluster:site,year"],
    ],
)
def test_fits_of_one_formula_are_named_by_the_options_that_differ(regress, frame, options):
    lines = fields(regress.ok("d.csv", "y ~ x", *" ".join(options).split(), "--get", "nobs"))
    assert lines == [[f"y ~ x {option}", "80"] for option in options]


def test_fits_of_different_formulas_are_named_by_the_formula_alone(regress, frame):
    output = regress.ok("d.csv", "y ~ x", "y ~ z", "--se=hc1", "--se=hc3", "--get", "nobs")
    assert output == "y ~ x\t80\ny ~ z\t80\n"


def test_the_statistics_of_a_column_are_by_group(regress, frame):
    lines = fields(regress.ok("d.csv", "y ~ x", "--by", "site", "--get", "mean(z)"))
    close([float(value) for _, value in lines], frame.groupby("site").z.mean())


def test_a_formula_that_lacks_the_term_has_no_value(regress, frame):
    run = regress("d.csv", "y ~ x", "y ~ x + z", "--get", "coef(z)")
    assert (run.status, fields(run.out)[0]) == (0, ["y ~ x", "NA"])
    assert "undefined for 1 of 2 fits" in run.err
    error = regress.refused("d.csv", "y ~ x", "y ~ 1", "--get", "coef(z)", status=2)
    assert "no coefficient 'z'" in error


def test_a_group_that_lacks_the_level_has_no_value(regress, frame):
    frame["kind"] = [*"ab" * 20, *"abcd" * 10]
    frame.to_csv("d.csv", index=False)
    east, west = fields(regress.ok("d.csv", "y ~ kind", "--by", "site", "--get", "coef(kind[c])"))
    assert east == ["east", "NA"]
    close(float(west[1]), smf.ols("y ~ kind", frame[40:]).fit().params["kind[T.c]"])


def test_a_failed_group_keeps_its_line(regress, frame):
    frame.loc[0, "site"] = "alone"
    frame.to_csv("d.csv", index=False)
    run = regress("d.csv", "y ~ x", "--by", "site", "--get", "nobs")
    assert (run.status, run.out) == (0, "alone\tNA\neast\t39\nwest\t40\n")
    assert "1 of 3 groups cannot be fitted" in run.err


def test_it_is_an_error_if_no_fit_has_a_value(regress, frame):
    error = regress.refused("d.csv", "y ~ x + z", "--by", "site", "--get", "correlation")
    assert "undefined for every fit" in error


def test_labels_cannot_break_the_lines(regress, frame):
    frame["site"] = np.repeat(["a\tb", "a\nb", "a\\tb", "a\x1b[2J"], 20)
    frame.to_csv("d.csv", index=False)
    lines = fields(regress.ok("d.csv", "y ~ x", "--by", "site", "--get", "nobs"))
    labels = [r"a\tb", r"a\nb", r"a\\tb", r"a\x1b[2J"]
    assert sorted(lines) == sorted([label, "20"] for label in labels)
