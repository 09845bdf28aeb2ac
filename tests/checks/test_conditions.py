import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from junitparser import Error, Failure, JUnitXml
from support import close, synthetic, write


@pytest.fixture
def data():
    return write("d.csv", synthetic())


def conditions(run):
    return {
        row["condition"]: row["passed"] for row in json.loads(run.out)["checks"][0]["conditions"]
    }


def test_get_prints_one_bare_value(regress, data):
    theirs = smf.ols("y ~ a*g + I(b**2)", synthetic()).fit()
    for expression, want in {
        "coef(a)": theirs.params["a"],
        "se(g[north]:a)": theirs.bse["a:g[T.north]"],
        "p(b^2)": theirs.pvalues["I(b ** 2)"],
        "100 * abs(t('g[west]'))": 100 * abs(theirs.tvalues["g[T.west]"]),
        "conf_high(Intercept) - conf_low(Intercept)": np.ptp(theirs.conf_int().iloc[0]),
    }.items():
        close(float(regress.ok(data, "y ~ a*g + I(b^2)", "--get", expression)), want)
    assert regress.ok(data, "y ~ a", "--get", "nobs") == "240\n"
    assert "undefined" in regress.refused(data, "y ~ a + b", "--get", "correlation")


def test_every_condition_is_shown_with_its_value(regress, data):
    wanted = {
        "nobs > 1000": False,
        "0 < coef(a) < 2": True,
        "-9 < coef(b) < -5": False,
        "vif(a) < 2 & covariance == 'classical'": True,
        "correlation > 0 | nobs > 0": False,
        "within_r_squared != 2": False,
    }
    command = [
        "check",
        data,
        "y ~ a + b",
        *(word for text in wanted for word in ("--assert", text)),
    ]
    assert conditions(regress(*command, "--json")) == wanted
    run = regress(*command)
    assert run.status == 1
    assert "FAIL nobs > 1000: nobs = 240" in run.out
    assert "correlation is undefined" in run.out
    assert "| FAIL | nobs \\> 1000 | nobs = 240 |" in regress(*command, "--format", "markdown").out


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ([], "no condition"),
        (["--assert", "r_sqared > 0"], "'r_squared'"),
        (["--assert", "coef(z) > 0"], "no coefficient 'z'"),
        (["--assert", "r_squared"], "not a condition"),
        (["--assert", "open(nobs) > 0"], "not a function"),
        (["--fail-on", "missing"], "'missing-values'"),
        (["--assert", "nobs > 0", "--max-drift", "1"], "--baseline"),
    ],
)
def test_wrong_conditions_are_status_2(regress, data, options, words):
    assert words in regress.refused("check", data, "y ~ a", *options, status=2)


def test_notes_as_failures(regress, data):
    collinear = ["check", data, "y ~ a + I(2*a)", "--assert", "nobs > 0"]
    assert [regress(*collinear, *more).status for more in ([], ["--allow", "collinear"])] == [1, 0]
    run = regress(
        "check",
        data,
        "y ~ b",
        "--fail-on",
        "heteroscedastic",
        "--fail-on",
        "missing-values",
        "--json",
    )
    assert conditions(run) == {"no note: heteroscedastic": False, "no note: missing-values": True}


def test_conditions_hold_for_each_group(regress):
    text = "y,x,g\n1,1,a\n2,2,a\n4,3,a\n3,1,b\n2,2,b\n0,3,b\n1,1,c\n"
    run = regress("check", "y ~ x", "--by", "g", "--assert", "coef(x) > 0", stdin=text)
    assert run.status == 1
    for line in (
        "pass coef(x) > 0 [g = a]",
        "FAIL coef(x) > 0 [g = b]",
        "FAIL the model can be fitted [g = c]",
    ):
        assert line in run.out


def test_drift_within_limits_on_the_saved_scale(regress, data):
    regress.ok(data, "y ~ scale(a) + g", "--save", "m.json")
    frame = synthetic()
    slope = smf.ols("y ~ a + g", frame).fit().params["a"]
    # Stretching a along the fitted line would double its coefficient, were it scaled anew.
    write("same.csv", frame.assign(a=2 * frame.a, y=frame.y + slope * frame.a))
    run = regress("check", "same.csv", "--baseline", "m.json", "--max-drift", "0.001%", "--json")
    assert conditions(run)["drift of scale(a) within 0.001%"]
    moved = [
        "check",
        write("new.csv", frame.assign(y=frame.y + 0.2 * slope * (frame.a - frame.a.mean()))),
        "--baseline",
        "m.json",
    ]
    limits = {"scale(a)=19%": 1, "scale(a)=21%": 0, "g=1e-6": 0, "0.01": 1, "z=1": 2, "much": 2}
    assert {limit: regress(*moved, "--max-drift", limit).status for limit in limits} == limits
    assert regress(*moved, "--max-drift", "scale(a)=21%", "--max-drift", "1%").status == 0


def test_drift_across_changed_levels(regress, data):
    regress.ok(data, "y ~ a + g", "--save", "m.json")
    new, check = synthetic(), ["--baseline", "m.json", "--allow", "levels", "--max-drift"]
    no_west = write("new.csv", new[new.g != "west"])
    assert regress("check", no_west, *check, "a=20%").status == 0
    assert "now dropped" in regress("check", no_west, *check, "g[west]=20%").out
    no_east = write("new.csv", new[new.g != "east"])
    assert "cannot be compared" in regress("check", no_east, *check, "a=20%").out
    no_a = write("n.csv", new.drop(columns="a"))
    assert "'a'" in regress.refused("check", no_a, "--baseline", "m.json")


def test_a_term_that_the_baseline_dropped(regress):
    regress.ok(
        write("d.csv", synthetic().assign(k=lambda f: 2 * f.a)), "y ~ a + k", "--save", "m.json"
    )
    check = ["--baseline", "m.json", "--max-drift", "k=1%", "--allow", "collinear"]
    assert "no such coefficient" in regress.refused("check", "d.csv", *check, status=2)
    run = regress("check", write("new.csv", synthetic().assign(k=lambda f: f.b)), *check)
    assert (run.status, "was dropped" in run.out) == (1, True)


def test_figures_of_columns(regress):
    frame = synthetic().assign(
        a=lambda f: f.a.mask(f.index % 8 == 0), g=lambda f: f.g.mask(f.c > 0)
    )
    used, data = frame[frame.a.notna() & (frame.b > 2)], write("d.csv", frame)
    for expression, want in {
        "mean(y)": used.y.mean(),
        "sd(c)": used.c.std(),
        "max(a) - min(w)": used.a.max() - used.w.min(),
        "gaps(a)": 1 / 8,
        "gaps(g)": frame.g.isna().mean(),
    }.items():
        options = ["--where", "b > 2", "--block-size", 999, "--get", expression]
        close(float(regress.ok(data, "y ~ a", *options)), want)
    assert "labels" in regress.refused(data, "y ~ a", "--get", "mean(g)", status=2)
    assert "no column" in regress.refused(data, "y ~ a", "--get", "mean(z)", status=2)
    assert "--baseline" in regress.refused(data, "y ~ a", "--get", "baseline(nobs)", status=2)


def test_the_baseline_in_assertions_is_that_of_each_group(regress, data):
    regress.ok(data, "y ~ a", "--by", "h", "--save", "m.json")
    own = synthetic().query("h == 'yes'")
    theirs = smf.ols("y ~ a", own).fit()
    want = {
        "baseline(r_squared)": theirs.rsquared,
        "baseline(coef(a))": theirs.params.a,
        "baseline(conf_low(a))": theirs.conf_int().loc["a", 0],
        "baseline(mean(a))": own.a.mean(),
    }
    new = write("new.csv", synthetic(1).query("h == 'yes'"))
    assertion = ["--assert", " + ".join(want) + " > 0", "--allow", "levels", "--allow", "stuck"]
    (row, *_) = regress.json("check", new, "--baseline", "m.json", *assertion)["checks"][0][
        "conditions"
    ]
    assert row["group"] == {"h": "yes"}
    close(list(row["values"].values()), list(want.values()))


def test_quiet_shows_only_what_fails(regress, data):
    check = ["check", data, "y ~ a", "--assert", "nobs > 5", "-q"]
    assert regress.ok(*check) == ""
    out = regress(*check, "--assert", "sigma < 0").out
    assert ("sigma" in out, "nobs" in out) == (True, False)


def test_the_rows_behind_a_note(regress):
    frame = synthetic()
    frame.loc[5, "y"], frame.loc[9, "a"] = 200, np.nan
    codes = ["--fail-on", "outliers", "--fail-on", "missing-values"]
    regress("check", write("d.csv", frame), "y ~ a", *codes, "--bad-rows", "bad.csv")
    assert pd.read_csv("bad.csv")[["line", "reason"]].values.tolist() == [
        [7, "an outlier"],
        [11, "a is empty"],
    ]


CONFIG = """
[defaults]
formula = "y ~ a"
assert = "sigma > 0"

[[check]]
name = "<nightly> & \\u001b[31m"
files = "part-*.csv"
each = true
assert = ["nobs >= 100", "coef(a) > 0"]

[[check]]
files = ["part-1.csv", "part-2.csv"]
where = "b > 0"
assert = "nobs == 240"
"""


def test_a_config_and_its_junit_file(regress):
    Path("ci").mkdir()
    write("ci/part-1.csv", synthetic()[:200]), write("ci/part-2.csv", synthetic()[200:])
    run = regress("check", "--config", write("ci/regress.toml", CONFIG), "--junit", "out.xml")
    assert (run.status, "\x1b" in run.out) == (1, False)
    suites = list(JUnitXml.fromfile("out.xml"))
    assert [(suite.tests, suite.failures) for suite in suites] == [(3, 0), (3, 1), (2, 0)]
    assert suites[1].name.startswith("<nightly> &")
    (failure,) = list(suites[1])[1].result
    assert (type(failure), failure.message) == (Failure, "nobs = 40")

    write("ci/part-1.csv", pd.DataFrame({"y": [1, 2, 3], "a": [1, "?", 2], "b": 1}))
    run = regress("check", "--config", "ci/regress.toml", "--junit", "out.xml")
    assert (run.status, "nobs = 40" in run.out) == (3, True)
    assert type(next(iter(next(iter(JUnitXml.fromfile("out.xml"))))).result[0]) is Error


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("where", "wher", "'where'"),
        ("[defaults]", "[default]", "unknown key"),
        ("true", '"yes"', "true or false"),
        ("]]", "]", "not TOML"),
    ],
)
def test_a_wrong_config(regress, old, new, words):
    config = write("c.toml", CONFIG.replace(old, new))
    assert words in regress.refused("check", "--config", config, "--junit", "out.xml", status=2)
    assert JUnitXml.fromfile("out.xml").errors == 1


def test_checks_on_one_file_have_junit_names_of_their_own(regress, data):
    lines = ['formula = "y ~ a"', 'formula = "y ~ b"', 'formula = "y ~ b"\nwhere = "a > 9"']
    config = "".join(
        f'[[check]]\nfiles = "d.csv"\nassert = "sigma > 0"\n{line}\n' for line in [*lines, lines[0]]
    )
    regress.ok("check", "--config", write("c.toml", config), "--junit", "out.xml")
    assert [case.classname for suite in JUnitXml.fromfile("out.xml") for case in suite] == [
        "d.csv: y ~ a",
        "d.csv: y ~ b",
        "d.csv: y ~ b --where a > 9",
        "d.csv: y ~ a (2)",
    ]
