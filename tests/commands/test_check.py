import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from junitparser import Error, Failure, JUnitXml
from statsmodels.stats.multitest import multipletests
from support import close, synthetic, write

from regcli.stats.drift import change_p_values, holm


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
    regress.ok("check", "same.csv", "--baseline", "m.json", "--max-drift", "0.001%")
    moved = [
        "check",
        write("new.csv", frame.assign(y=frame.y + 0.2 * slope * (frame.a - frame.a.mean()))),
        "--baseline",
        "m.json",
    ]
    limits = {"scale(a)=19%": 1, "scale(a)=21%": 0, "g=1e-6": 0, "0.01": 1, "z=1": 2, "much": 2}
    assert {limit: regress(*moved, "--max-drift", limit).status for limit in limits} == limits
    assert regress(*moved, "--max-drift", "scale(a)=21%", "--max-drift", "1%").status == 0


def test_significant_drift_and_changed_levels(regress, data):
    regress.ok(data, "y ~ a + g", "--save", "m.json")

    def failures(frame):
        run = regress("check", write("new.csv", frame), "--baseline", "m.json", "--json")
        return [text for text, passed in conditions(run).items() if not passed], run.out

    new = synthetic(1)
    assert failures(new)[0] == []
    assert failures(new.assign(y=new.y + new.a))[0] == ["no significant drift of a"]
    garbage = new.assign(y=new.y.mask(new.index == 7, -8888))
    assert failures(garbage)[0] == ["residual SD like the baseline's"]
    regress.ok("check", "new.csv", "--baseline", "m.json", "--allow", "noisier")
    assert "'a'" in regress.refused(
        "check", write("n.csv", new.drop(columns="a")), "--baseline", "m.json"
    )
    failed, said = failures(new.replace({"g": {"west": "central"}}))
    assert failed == ["same levels of g"]
    assert "new: 'central'; vanished: 'west'" in said
    assert "cannot be compared" in failures(new[new.g != "east"])[1]


def test_a_term_that_the_baseline_dropped(regress):
    regress.ok(
        write("d.csv", synthetic().assign(k=lambda f: 2 * f.a)), "y ~ a + k", "--save", "m.json"
    )
    check = ["--baseline", "m.json", "--max-drift", "k=1%", "--allow", "collinear"]
    assert "nothing was checked" in regress.refused("check", "d.csv", *check, status=2)
    run = regress("check", write("new.csv", synthetic().assign(k=lambda f: f.b)), *check)
    assert (run.status, "was dropped" in run.out) == (1, True)


def test_the_false_alarm_rate_is_at_most_one_percent():
    """Simulated on pairs of independent fits of one model, with five coefficients."""
    rng, trials, fits = np.random.default_rng(0), 10_000, []
    for rows in (60, 25):
        x = np.concatenate([np.ones((trials, rows, 1)), rng.normal(size=(trials, rows, 4))], 2)
        y, inverse = rng.normal(size=(trials, rows, 1)), np.linalg.pinv(x)
        variance = ((y - x @ inverse @ y) ** 2).sum(axis=1) / (rows - 5)
        fits.append(((inverse @ y)[..., 0], np.sqrt((inverse**2).sum(axis=2) * variance), rows - 5))
    (old, new), errors, df = zip(*fits, strict=True)
    p_values = change_p_values(new - old, errors, df)
    close(holm(p_values[0]), multipletests(p_values[0], method="holm")[1])
    rate = np.mean([holm(own).min() < 0.01 for own in p_values])
    assert 0.006 < rate < 0.01 + 3 * np.sqrt(0.01 / trials)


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
