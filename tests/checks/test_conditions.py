"""The conditions that a user states, the expressions in them, and files of several checks."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from junitparser import Error, Failure, JUnitXml
from support import close, outcomes, synthetic, write

import regcli
from regcli.errors import UsageError


@pytest.fixture
def data():
    return write("d.csv", synthetic())


def conditions_of(run):
    return json.loads(run.out)["checks"][0]["conditions"]


def verdicts_of(run):
    """Return whether each condition passed, by its text."""
    return {condition["condition"]: condition["passed"] for condition in conditions_of(run)}


def repeated(flag, values):
    """Return the words that give an option once for each value."""
    words = []
    for value in values:
        words += [flag, value]
    return words


# --get


@pytest.mark.parametrize(
    ("expression", "expected_from"),
    [
        ("coef(a)", lambda fit: fit.params["a"]),
        ("se(g[north]:a)", lambda fit: fit.bse["a:g[T.north]"]),
        ("p(b^2)", lambda fit: fit.pvalues["I(b ** 2)"]),
        ("100 * abs(t('g[west]'))", lambda fit: 100 * abs(fit.tvalues["g[T.west]"])),
        ("conf_high(Intercept) - conf_low(Intercept)", lambda fit: np.ptp(fit.conf_int().iloc[0])),
    ],
)
def test_get_agrees_with_statsmodels(regress, data, expression, expected_from):
    reference = smf.ols("y ~ a*g + I(b**2)", synthetic()).fit()
    output = regress.ok(data, "y ~ a*g + I(b^2)", "--get", expression)
    close(float(output), expected_from(reference))


def test_get_prints_one_bare_value(regress, data):
    assert regress.ok(data, "y ~ a", "--get", "nobs") == "240\n"


def test_get_refuses_an_undefined_statistic(regress, data):
    assert "undefined" in regress.refused(data, "y ~ a + b", "--get", "correlation")


@pytest.mark.parametrize(
    ("expression", "expected_from"),
    [
        ("mean(y)", lambda read, used: used.y.mean()),
        ("sd(c)", lambda read, used: used.c.std()),
        ("max(a) - min(w)", lambda read, used: used.a.max() - used.w.min()),
        ("gaps(a)", lambda read, used: 1 / 8),
        ("gaps(g)", lambda read, used: read.g.isna().mean()),
    ],
)
def test_statistics_of_columns(regress, expression, expected_from):
    frame = synthetic()
    frame = frame.assign(a=frame.a.mask(frame.index % 8 == 0), g=frame.g.mask(frame.c > 0))
    used = frame[frame.a.notna() & (frame.b > 2)]
    options = ["--where", "b > 2", "--block-size", 999, "--get", expression]
    output = regress.ok(write("d.csv", frame), "y ~ a", *options)
    close(float(output), expected_from(frame, used))


@pytest.mark.parametrize(
    ("expression", "message"),
    [("mean(g)", "categorical"), ("mean(z)", "no column"), ("baseline(nobs)", "--baseline")],
)
def test_get_refuses_what_it_cannot_look_up(regress, data, expression, message):
    assert message in regress.refused(data, "y ~ a", "--get", expression, status=2)


# --assert and --fail-on

VERDICTS = {
    "nobs > 1000": False,
    "0 < coef(a) < 2": True,
    "-9 < coef(b) < -5": False,
    "vif(a) < 2 & covariance == 'classical'": True,
    "correlation > 0 | nobs > 0": False,  # An undefined operand fails the whole assertion.
    "within_r_squared != 2": False,
}


def test_every_assertion_is_judged(regress, data):
    run = regress("check", data, "y ~ a + b", *repeated("--assert", VERDICTS), "--json")
    assert verdicts_of(run) == VERDICTS


def test_a_log_shows_the_values_in_each_assertion(regress, data):
    run = regress("check", data, "y ~ a + b", *repeated("--assert", VERDICTS))
    assert run.status == 1
    assert "FAIL nobs > 1000: nobs = 240" in run.out
    assert "correlation is undefined" in run.out


def test_markdown_shows_the_conditions_as_a_table(regress, data):
    run = regress("check", data, "y ~ a + b", "--assert", "nobs > 1000", "--format", "markdown")
    assert "| FAIL | nobs \\> 1000 | nobs = 240 |" in run.out


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "no condition"),
        (["--assert", "r_sqared > 0"], "'r_squared'"),
        (["--assert", "coef(z) > 0"], "no coefficient 'z'"),
        (["--assert", "r_squared"], "must be a condition"),
        (["--assert", "open(nobs) > 0"], "no function named open()"),
        (["--fail-on", "missing"], "'missing-values'"),
        (["--assert", "nobs > 0", "--max-drift", "1"], "--baseline"),
    ],
)
def test_wrong_conditions_are_status_2(regress, data, options, message):
    assert message in regress.refused("check", data, "y ~ a", *options, status=2)


def test_options_beside_a_baseline_are_named_as_keywords_in_python(data):
    with pytest.raises(UsageError, match=r"baseline= uses the options that .* Remove by= and se="):
        regcli.check(data, baseline="m.json", by="g", se="hc1")


@pytest.mark.parametrize(("options", "status"), [([], 1), (["--allow", "collinear"], 0)])
def test_a_collinear_term_fails_unless_it_is_allowed(regress, data, options, status):
    run = regress("check", data, "y ~ a + I(2*a)", "--assert", "nobs > 0", *options)
    assert run.status == status


def test_fail_on_judges_each_code(regress, data):
    codes = repeated("--fail-on", ["heteroscedastic", "missing-values"])
    run = regress("check", data, "y ~ b", *codes, "--json")
    assert verdicts_of(run) == {"no note: heteroscedastic": False, "no note: missing-values": True}


def test_fail_on_fails_a_diagnostic_that_cannot_be_tested(regress):
    options = ["--family", "logit", "--fail-on", "heteroscedastic", "--json"]
    run = regress("check", write("d.csv", outcomes()), "yes ~ a", *options)
    assert verdicts_of(run) == {"no note: heteroscedastic": False}


def test_the_rows_behind_a_note(regress):
    frame = synthetic()
    frame.loc[5, "y"] = 200
    frame.loc[9, "a"] = np.nan
    codes = repeated("--fail-on", ["outliers", "missing-values"])
    regress("check", write("d.csv", frame), "y ~ a", *codes, "--bad-rows", "bad.csv")
    bad_rows = pd.read_csv("bad.csv")
    assert bad_rows.line.tolist() == [7, 11]
    assert bad_rows.reason.tolist() == ["the row is an outlier", "a is missing"]


def test_conditions_must_hold_in_each_group(regress):
    text = "y,x,g\n1,1,a\n2,2,a\n4,3,a\n3,1,b\n2,2,b\n0,3,b\n1,1,c\n"
    run = regress("check", "y ~ x", "--by", "g", "--assert", "coef(x) > 0", stdin=text)
    assert run.status == 1
    assert "pass coef(x) > 0 [g = a]" in run.out
    assert "FAIL coef(x) > 0 [g = b]" in run.out
    assert "FAIL the model can be fitted [g = c]" in run.out


def test_quiet_shows_only_what_fails(regress, data):
    command = ["check", data, "y ~ a", "--assert", "nobs > 5", "-q"]
    assert regress.ok(*command) == ""
    log = regress(*command, "--assert", "sigma < 0").out
    assert "sigma" in log
    assert "nobs" not in log


# Conditions that use baseline()


def test_the_baseline_in_assertions_is_that_of_each_group(regress, data):
    regress.ok(data, "y ~ a", "--by", "h", "--save", "m.json")
    group = synthetic().query("h == 'yes'")
    reference = smf.ols("y ~ a", group).fit()
    expected = {
        "baseline(r_squared)": reference.rsquared,
        "baseline(coef(a))": reference.params.a,
        "baseline(conf_low(a))": reference.conf_int().loc["a", 0],
        "baseline(mean(a))": group.a.mean(),
    }

    write("new.csv", synthetic(1).query("h == 'yes'"))
    assertion = " + ".join(expected) + " > 0"
    options = ["--assert", assertion, "--allow", "levels", "--allow", "stuck"]
    record = regress.json("check", "new.csv", "--baseline", "m.json", *options)
    condition = record["checks"][0]["conditions"][0]
    assert condition["group"] == {"h": "yes"}
    close(list(condition["values"].values()), list(expected.values()))


@pytest.mark.parametrize("level", [0.8, 0.99])
def test_the_baselines_confidence_interval_is_at_its_saved_level(regress, data, level):
    regress.ok(data, "y ~ a", "--level", level, "--save", "m.json")
    assertion = "baseline(conf_low(a)) < baseline(conf_high(a))"
    run = regress("check", data, "--baseline", "m.json", "--assert", assertion, "--json")
    expected = smf.ols("y ~ a", synthetic()).fit().conf_int(alpha=1 - level).loc["a"]
    close(list(conditions_of(run)[0]["values"].values()), expected)


# --max-drift


@pytest.fixture
def saved_slope(regress, data):
    """Save a model with scale(a) as m.json, and return its slope on the unscaled column."""
    regress.ok(data, "y ~ scale(a) + g", "--save", "m.json")
    return smf.ols("y ~ a + g", synthetic()).fit().params["a"]


def test_drift_is_measured_on_the_saved_scale(regress, saved_slope):
    # Stretching a along the fitted line would double its coefficient, if it were scaled anew.
    frame = synthetic()
    write("new.csv", frame.assign(a=2 * frame.a, y=frame.y + saved_slope * frame.a))
    run = regress("check", "new.csv", "--baseline", "m.json", "--max-drift", "0.001%", "--json")
    assert verdicts_of(run)["drift of scale(a) within 0.001%"]


@pytest.mark.parametrize("change", [0.2, -0.2], ids=["rise", "fall"])
@pytest.mark.parametrize(
    ("limits", "status"),
    [
        (["scale(a)=19%"], 1),
        (["scale(a)=21%"], 0),
        (["g=1e-6"], 0),
        (["0.01"], 1),
        (["scale(a)=21%", "1%"], 0),
        (["z=1"], 2),
        (["much"], 2),
    ],
    ids=str,
)
def test_drift_of_a_slope_by_a_fifth(regress, saved_slope, change, limits, status):
    frame = synthetic()
    centred = frame.a - frame.a.mean()
    write("new.csv", frame.assign(y=frame.y + change * saved_slope * centred))
    run = regress("check", "new.csv", "--baseline", "m.json", *repeated("--max-drift", limits))
    assert run.status == status


def check_drift_without_level(regress, level, limit):
    frame = synthetic()
    regress.ok(write("d.csv", frame), "y ~ a + g", "--save", "m.json")
    write("new.csv", frame[frame.g != level])
    options = ["--allow", "levels", "--max-drift", limit]
    return regress("check", "new.csv", "--baseline", "m.json", *options)


def test_drift_ignores_a_level_that_has_vanished(regress):
    assert check_drift_without_level(regress, "west", "a=20%").status == 0


def test_drift_fails_if_a_level_that_it_names_has_vanished(regress):
    assert "now dropped" in check_drift_without_level(regress, "west", "g[west]=20%").out


def test_drift_cannot_be_judged_without_the_reference_level(regress):
    assert "cannot be compared" in check_drift_without_level(regress, "east", "a=20%").out


def test_new_data_needs_the_baselines_columns(regress, data):
    regress.ok(data, "y ~ a + g", "--save", "m.json")
    write("new.csv", synthetic().drop(columns="a"))
    assert "'a'" in regress.refused("check", "new.csv", "--baseline", "m.json")


def test_drift_of_a_term_that_the_baseline_dropped(regress):
    frame = synthetic()
    regress.ok(write("d.csv", frame.assign(k=2 * frame.a)), "y ~ a + k", "--save", "m.json")
    options = ["--baseline", "m.json", "--max-drift", "k=1%", "--allow", "collinear"]
    assert "names no coefficient" in regress.refused("check", "d.csv", *options, status=2)

    run = regress("check", write("new.csv", frame.assign(k=frame.b)), *options)
    assert run.status == 1
    assert "was dropped" in run.out


# --config and --junit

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


@pytest.fixture
def config():
    """Write the TOML file and its data into a subfolder, and return the file's path."""
    Path("ci").mkdir()
    write("ci/part-1.csv", synthetic()[:200])
    write("ci/part-2.csv", synthetic()[200:])
    return write("ci/regress.toml", CONFIG)


def junit_cases():
    """Return the test cases in out.xml, as a list for each suite."""
    return [list(suite) for suite in JUnitXml.fromfile("out.xml")]


def test_a_config_and_its_junit_file(regress, config):
    run = regress("check", "--config", config, "--junit", "out.xml")
    assert run.status == 1
    assert "\x1b" not in run.out

    suites = list(JUnitXml.fromfile("out.xml"))
    assert [(suite.tests, suite.failures) for suite in suites] == [(3, 0), (3, 1), (2, 0)]
    assert suites[1].name.startswith("<nightly> &")
    (failure,) = junit_cases()[1][1].result
    assert type(failure) is Failure
    assert failure.message == "nobs = 40"


def test_a_check_that_cannot_run_does_not_stop_the_others(regress, config):
    write("ci/part-1.csv", pd.DataFrame({"y": [1, 2, 3], "a": [1, "?", 2], "b": 1}))
    run = regress("check", "--config", config, "--junit", "out.xml")
    assert run.status == 3
    assert "nobs = 40" in run.out
    assert type(junit_cases()[0][0].result[0]) is Error


def test_control_characters_are_spelled_out_in_a_junit_failure(regress):
    write("d.csv", synthetic().rename(columns={"b": "b\x07"}))
    regress("check", "d.csv", "y ~ a", "--assert", "max(`b\x07`) < 0", "--junit", "out.xml")
    ((test_case,),) = junit_cases()
    (failure,) = test_case.result
    assert "b\\x07" in test_case.name
    assert "b\\x07" in failure.message
    assert "b\\x07" in failure.text


def test_control_characters_are_spelled_out_in_a_junit_error(regress):
    text = '[[check]]\nfiles = "absent\\u0007.csv"\nformula = "y ~ a"\nassert = "nobs > 0"\n'
    regress("check", "--config", write("c.toml", text), "--junit", "out.xml")
    ((test_case,),) = junit_cases()
    (error,) = test_case.result
    assert "absent\\x07.csv" in error.message
    assert "absent\\x07.csv" in error.text


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("where", "wher", "'where'"),
        ("[defaults]", "[default]", "'default' is unknown"),
        ("true", '"yes"', "true or false"),
        ("]]", "]", "not valid TOML"),
    ],
)
def test_a_wrong_config(regress, right, wrong, message):
    write("c.toml", CONFIG.replace(right, wrong))
    assert message in regress.refused("check", "--config", "c.toml", "--junit", "out.xml", status=2)
    assert JUnitXml.fromfile("out.xml").errors == 1


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (["--asert", "nobs > 1"], "has no option --asert"),
        (["--window", "many"], "'many' is not a valid integer"),
        (["--se", "robust"], "robust"),
        (["--json", "--format", "csv"], "ask for different formats"),
        (["--output", "absent/out.txt"], "its folder does not exist"),
    ],
)
def test_a_wrong_option_replaces_an_earlier_junit_file(regress, data, mistake, message):
    command = [data, "y ~ a", "--assert", "nobs > 1", "--junit", "out.xml"]
    regress.ok("check", *command)
    assert message in regress("check", *mistake, *command).err
    ((test_case,),) = junit_cases()
    (error,) = test_case.result
    assert type(error) is Error
    assert message in error.message


def test_a_wrong_option_overwrites_no_file_but_junit(regress, data):
    write("notes.txt", "keep")
    regress.refused("check", data, "--asert", "--junit", "notes.txt", status=2)
    assert Path("notes.txt").read_text() == "keep"


def test_checks_on_one_file_have_distinct_junit_names(regress, data):
    models = [
        'formula = "y ~ a"',
        'formula = "y ~ b"',
        'formula = "y ~ b"\nwhere = "a > 9"',
        'formula = "y ~ a"',
    ]
    tables = [f'[[check]]\nfiles = "d.csv"\nassert = "sigma > 0"\n{model}\n' for model in models]
    regress.ok("check", "--config", write("c.toml", "".join(tables)), "--junit", "out.xml")
    assert [test_case.classname for (test_case,) in junit_cases()] == [
        "d.csv: y ~ a",
        "d.csv: y ~ b",
        "d.csv: y ~ b --where a > 9",
        "d.csv: y ~ a (2)",
    ]
