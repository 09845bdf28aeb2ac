"""Driscoll-Kraay standard errors, against the definition with fixest's corrections."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import stats
from support import close

import regcli
from regcli.errors import DataError, UsageError


def shocked_panel(seed=2, firms=12, periods=40, shock=1.0):
    """A shuffled, unbalanced panel that lacks one period altogether."""
    rng = np.random.default_rng(seed)
    firm, t = np.divmod(np.arange(firms * periods), periods)
    frame = pd.DataFrame({"firm": firm, "t": t, "w": rng.uniform(0.5, 3, len(t))})
    frame["z"] = rng.normal(size=periods)[t] + rng.normal(size=len(t))
    frame["x"] = frame.z + rng.normal(size=len(t))
    frame["y"] = frame.x + shock * rng.normal(size=periods)[t] + rng.normal(size=len(t))
    frame["count"] = rng.poisson(np.exp(frame.y / 4))
    frame["half"] = firm % 2
    return frame[frame.t != 7].sample(frac=0.9, random_state=rng, ignore_index=True)


def by_definition(x, residuals, weights, times, lags=None):
    scores = pd.DataFrame(x * np.asarray(weights * residuals)[:, None])
    sums = scores.groupby(np.asarray(times)).sum().to_numpy()
    periods = np.arange(len(sums))
    lags = int(len(sums) ** 0.25) if lags is None else lags
    kernel = np.maximum(1 - np.abs(periods[:, None] - periods) / (lags + 1), 0)
    bread = np.linalg.inv(x.T * np.asarray(weights) @ x)
    factor = len(sums) / (len(sums) - 1) * (len(x) - 1) / (len(x) - x.shape[1])
    return np.sqrt(factor * np.diag(bread @ sums.T @ kernel @ sums @ bread))


@pytest.mark.parametrize("options", [{}, {"panel": "firm"}, {"lags": 0}, {"lags": 5}])
@pytest.mark.parametrize(("effects", "dummies"), [("", ""), ("| firm + t", "+ C(firm) + C(t)")])
def test_least_squares(effects, dummies, options):
    frame = shocked_panel()
    result = regcli.fit(frame, f"y ~ x {effects}", se="dk", time="t", weights="w", **options)
    model = smf.wls(f"y ~ x {dummies}", frame, weights=frame.w).fit()
    errors = by_definition(model.model.exog, model.resid, frame.w, frame.t, options.get("lags"))
    slope = result.coefficients.iloc[-1]
    close(slope.std_error, errors[-1])
    close(slope.conf_high - slope.estimate, stats.t.ppf(0.975, 38) * errors[-1])
    assert (result.periods, result.lags) == (39, options.get("lags", 2))


def test_instruments_and_poisson():
    frame = shocked_panel()
    fitted = sm.add_constant(smf.ols("x ~ z", frame).fit().fittedvalues).to_numpy()
    residuals = frame.y - sm.add_constant(frame.x) @ np.linalg.lstsq(fitted, frame.y)[0]
    result = regcli.fit(frame, "y ~ 1 | x ~ z", se="dk", time="t")
    close(result.coefficients.std_error, by_definition(fitted, residuals, 1, frame.t))

    model = smf.poisson("count ~ x", frame).fit(disp=0, tol=1e-13)
    mean = model.predict()
    expected = by_definition(model.model.exog, frame["count"] / mean - 1, mean, frame.t)
    result = regcli.fit(frame, "count ~ x", se="dk", time="t", family="poisson")
    close(result.coefficients.std_error, expected)


def test_dates_quarters_groups_and_small_blocks():
    frame = shocked_panel().query("half == 0 or t < 15")
    frame["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(7 * frame.t, "D")
    frame["quarter"] = [f"Q{t % 4 + 1} {2000 + t // 4}" for t in frame.t]
    frame.to_csv("panel.csv", index=False)
    expected = []
    for _, rows in frame.groupby("half"):
        model = smf.ols("y ~ x", rows).fit()
        expected += list(by_definition(model.model.exog, model.resid, 1, rows.t))
    for time in ("t", "day", "quarter"):
        result = regcli.fit("panel.csv", "y ~ x", se="dk", time=time, by="half", block_size=2048)
        close(result.coefficients.std_error, expected)


def test_refusals_and_the_warning():
    frame = shocked_panel()
    with pytest.raises(UsageError, match="needs time"):
        regcli.fit(frame, "y ~ x", se="dk")
    with pytest.raises(DataError, match="needs more than 39 periods"):
        regcli.fit(frame, "y ~ x", se="dk", time="t", lags=39)
    with pytest.raises(DataError, match="only one period"):
        regcli.fit(frame, "y ~ x", se="dk", time="t", where="t == 3")
    with pytest.raises(DataError, match="same t"):  # Newey-West still needs the units.
        regcli.fit(frame, "y ~ x", se=["dk", "hac"], time="t")
    short = regcli.fit(frame, "y ~ x", se="dk", time="t", where="t < 6").to_dict()
    assert [note["code"] for note in short["notes"]] == ["few-periods"]


@pytest.mark.parametrize(
    ("shock", "formula", "options", "is_offered"),
    [
        (1, "y ~ x | firm", {}, True),
        (1, "y ~ x | firm", {"cluster": "firm"}, True),
        (1, "y ~ x | firm", {"cluster": ["firm", "t"]}, False),
        (1, "y ~ x | firm", {"se": "dk"}, False),
        (1, "y ~ x | firm", {"where": "t < 10"}, False),
        (1, "y ~ x | firm + t", {}, False),
        (0, "y ~ x | firm", {}, False),
    ],
)
def test_the_diagnostics_offer_it_for_common_shocks(shock, formula, options, is_offered):
    frame = shocked_panel(shock=shock)
    result = regcli.fit(frame, formula, time="t", panel="firm", diagnose=True, **options)
    assert ("--se dk" in str(result.to_dict()["diagnostics"])) == is_offered


@pytest.mark.parametrize("effects", ["", "| firm"])
@pytest.mark.parametrize(
    ("term", "expected"),
    [("I(t == 20)", ["one-period"]), ("I(t > 20)", []), ("C(t)", ["one-period"]), ("t", [])],
)
def test_an_event_in_one_period_gets_a_warning(term, expected, effects):
    result = regcli.fit(shocked_panel(), f"y ~ x + {term} {effects}", se="dk", time="t")
    assert [note["code"] for note in result.to_dict()["notes"]] == expected


def test_period_dummies_get_one_warning_unless_they_are_absorbed():
    def notes(formula):
        return regcli.fit(shocked_panel(), formula, se="dk", time="t").to_dict()["notes"]

    (note,) = notes("y ~ x + C(t)")
    assert "The coefficients of t each describe a single period" in note["message"]
    assert not notes("y ~ x | t")
