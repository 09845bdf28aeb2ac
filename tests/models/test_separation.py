"""Separation, against linear programming, which finds the separated rows exactly."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from scipy.optimize import linprog
from support import close, codes, column, outcomes, write

FAMILIES = {"logit": sm.families.Binomial, "poisson": sm.families.Poisson}


def separated_rows(formula, frame, family):
    """Maximise the number of rows that one direction moves towards their response."""
    model = smf.ols(formula, frame)
    x = model.exog
    y = model.endog
    side = 2 * y - 1 if family == "logit" else -1.0 * (y == 0)
    rows, width = x.shape
    solution = linprog(
        np.r_[np.zeros(width), -np.abs(side)],
        A_ub=np.c_[-side[:, None] * x, np.eye(rows)],
        b_ub=np.zeros(rows),
        A_eq=np.c_[x * (side == 0)[:, None], np.zeros((rows, rows))],
        b_eq=np.zeros(rows),
        bounds=[(None, None)] * width + [(0, 1)] * rows,
    )
    return solution.x[width:] > 0.5


def two_markets(seed, family):
    """Firms of one market also appear in the other's years, but always with a response of zero."""
    rng = np.random.default_rng(seed)
    market = np.repeat([0, 1, 2], [70, 70, 4])
    frame = pd.DataFrame({"x": rng.normal(size=len(market))})
    frame["firm"] = rng.integers(5, size=len(market)) + 5 * (market == 1)
    frame["year"] = rng.integers(4, size=len(market)) + 4 * (market > 0)
    counts = rng.poisson(np.exp(frame.x / 2 - 0.3)) * (market < 2)
    return frame.assign(y=np.minimum(counts, 1) if family == "logit" else counts)


# The markets share no firm or year once the rows are dropped, so one dummy is redundant.
@pytest.mark.filterwarnings("ignore:The design matrix is rank-deficient")
@settings(max_examples=20)
@given(st.integers(0, 10**6), st.sampled_from(list(FAMILIES)))
def test_rows_that_the_fixed_effects_separate_are_dropped(regress, seed, family):
    frame = two_markets(seed, family)
    dummies = "y ~ C(firm) + C(year) + x"
    separated = separated_rows("y ~ C(firm) + C(year)", frame, family)
    assume((separated == separated_rows(dummies, frame, family)).all())

    options = ["--family", family, "--residuals", "--block-size", 900]
    fit = regress.json(write("d.csv", frame), "y ~ x | firm + year", *options)
    assert list(np.isnan(column(fit, "fitted", "residuals"))) == list(separated)
    expected = smf.glm(dummies, frame[~separated], family=FAMILIES[family]()).fit(tol=1e-12)
    close(column(fit, "estimate"), expected.params["x"], 1e-6)


def test_separated_rows_are_counted_in_their_own_group_and_column(regress):
    frame = two_markets(0, "poisson")
    data = write("d.csv", pd.concat([frame.assign(g="a"), frame[:140].assign(g="b")]))
    options = ["--family", "ols", "--family", "poisson", "--by", "g"]
    fits = regress.json(data, "y ~ x | firm + year", *options)["models"]
    assert [fit["nobs"] for fit in fits] == [144, 140, 140, 140]
    assert ["separation" in codes(fit) for fit in fits] == [False, True, False, False]
    common = regress.json(data, "y ~ x | firm + year", *options, "--rows", "common")["models"]
    assert [fit["nobs"] for fit in common] == [140] * 4


@settings(max_examples=40)
@given(st.integers(0, 10**6), st.sampled_from([1, 1e9]))
def test_a_small_fit_is_refused_exactly_if_it_is_separated(regress, seed, distance):
    frame = outcomes(seed, rows=16)
    assume(frame.yes.nunique() == 2 and frame.h.nunique() == 2)
    is_separated = separated_rows("yes ~ a + h", frame, "logit").any()
    if not is_separated:  # a further row cannot then bring separation about
        frame = pd.concat([frame, frame[:1].assign(a=frame.a[0] * distance)])
    run = regress(write("d.csv", frame), "yes ~ a + h", "--family", "logit", "--na", "")
    assert run.status == (3 if is_separated else 0)
    assert ("separation" in run.err) == is_separated


@pytest.mark.parametrize("distance", [1e9, 1e12, 1e20])
@pytest.mark.parametrize(("family", "response", "side"), [("logit", "yes", 1), ("poisson", "n", 0)])
def test_a_far_row_that_agrees_with_the_fit_changes_nothing(
    regress, distance, family, response, side
):
    frame = outcomes()
    formula = f"{response} ~ h + a"
    expected = smf.glm(formula, frame[1:], family=FAMILIES[family]()).fit(tol=1e-13)
    frame.loc[0, ["a", response]] = [distance if side else -distance, side]
    fit = regress.json(write("d.csv", frame), formula, "--family", family, "--na", "")
    close(column(fit, "estimate"), expected.params, 1e-8)


def test_a_nearly_separated_group_converges_among_many_separated_ones(regress):
    """It must not have to converge again in the very step in which the last other group does."""
    rng = np.random.default_rng(3)
    frame = pd.DataFrame(rng.normal(size=(1500 * 200, 3)).round(5), columns=["a", "b", "c"])
    frame["y"] = (40 * frame.sum(axis=1) + rng.logistic(size=len(frame)) > 0).astype(int)
    frame["g"] = np.arange(len(frame)) % 1500
    fit = [write("d.csv", frame), "y ~ a + b + c", "--family", "logit", "--by", "g"]
    models = regress.json(*fit)["models"]
    assert all("separation" in model["error"] for model in models if "error" in model)
    for model in [model for model in models if "error" not in model][:20]:
        rows = frame[int(model["group"]["g"]) :: 1500]
        predictors = sm.add_constant(rows[["a", "b", "c"]])
        expected = sm.GLM(rows.y, predictors, sm.families.Binomial()).fit(tol=1e-13)
        close(column(model, "estimate"), expected.params, 1e-6)
