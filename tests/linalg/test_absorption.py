import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg
from support import close, codes, column, synthetic, terms, write

from regcli.linalg import absorption, sparse_effects

pytestmark = pytest.mark.filterwarnings("ignore::Warning:statsmodels")


def test_tiny_weights_hide_no_link_between_effects(regress):
    frame = synthetic(rows=120).assign(firm=np.arange(120) // 30, w=1.0)
    frame["year"] = frame.firm // 2 * 2 + np.arange(120) % 2
    frame.loc[0, ["year", "w"]] = 3, 1e-13
    fit = regress.json(write("d.csv", frame), "y ~ a | firm + year", "--weights", "w")
    assert fit["df_resid"] == 120 - 1 - (4 + 4 - 1)


def test_counties_beside_their_states_get_one_note(regress):
    frame = synthetic(rows=900).assign(county=np.arange(900) % 300)
    data = write("d.csv", frame.assign(state=frame.county // 2))
    fit = regress.json(data, "y ~ a + C(county) + C(state)")
    theirs = smf.ols("y ~ a + C(county)", frame).fit()
    close(column(fit, "estimate")[[1, 2, -1]], [theirs.params.a, theirs.params.iloc[1], np.nan])
    assert [note["message"] for note in fit["notes"]] == [
        "149 of the 149 columns of state are collinear with county. They were dropped."
    ]


def with_dummies(frame, predictors, effects):
    """statsmodels on a full-rank set of dummies."""
    dummies = pd.get_dummies(frame[effects].astype(str), dtype=float).to_numpy()
    x = np.c_[frame[predictors], linalg.orth(dummies)] * np.sqrt(frame[["w"]].to_numpy())
    return sm.OLS(frame.y.to_numpy() * np.sqrt(frame.w.to_numpy()), x)


def without_singletons(frame, effects):
    while (alone := ~np.all([frame[e].duplicated(keep=False) for e in effects], axis=0)).any():
        frame = frame[~alone]
    return frame


@given(
    st.integers(0, 999),
    st.sampled_from([["firm"], ["firm", "year"], ["year", "g", "firm"], ["firm", "worker"]]),
    st.booleans(),
    st.sampled_from(["classical", "hc1", "hc3"]),
)
def test_absorbed_equals_explicit(regress, seed, effects, weighted, se):
    frame = synthetic(seed, 300)
    frame["worker"] = frame.firm // 4 * 100 + np.random.default_rng(seed).integers(25, size=300)
    se = "hc1" if "worker" in effects and se == "hc3" else se  # a bridge has a leverage of 1
    options = ["--se", se, "--residuals", "--block-size", 2000, *["--weights", "w"] * weighted]
    fit = regress.json(write("d.csv", frame), "y ~ a + b | " + " + ".join(effects), *options)
    used = without_singletons(frame if weighted else frame.assign(w=1.0), effects)
    theirs = with_dummies(used, ["a", "b"], effects).fit(
        cov_type=se.upper().replace("CLASSICAL", "nonrobust")
    )
    assert (fit["nobs"], fit["df_resid"]) == (theirs.nobs, theirs.df_resid)
    close(column(fit, "estimate"), theirs.params[:2])
    close(column(fit, "std_error"), theirs.bse[:2], 1e-8)
    close(fit["within_r_squared"], 1 - theirs.ssr / with_dummies(used, [], effects).fit().ssr)
    close(
        column(fit, "leverage", "residuals")[used.index],
        theirs.get_influence().hat_matrix_diag,
        1e-8,
    )
    close(
        column(fit, "residual", "residuals")[used.index],
        theirs.resid / np.sqrt(used.w),
        1e-8,
        1e-10,
    )
    assert ("singletons" in codes(fit)) == (len(used) < 300)


def workers_and_firms(seed):
    """Two long chains of firms, each joined to the next by one worker who moves."""
    rng, rows = np.random.default_rng(seed), []
    for firm in range(400):
        moves = firm % 200 != 199
        rows += [
            (2 * firm, firm),
            (2 * firm, firm),
            (2 * firm + 1, firm),
            (2 * firm + 1, firm + moves),
        ]
        rows += [(2 * firm + 1, firm)]
    frame = pd.DataFrame(rows, columns=["worker", "firm"])
    frame["a"] = rng.normal(size=len(frame)) + frame.firm / 10
    frame["w"], frame["size"] = rng.uniform(1, 2, len(frame)), frame.firm**2 + frame.worker
    return frame.assign(y=frame.a + frame.firm / 5 + rng.normal(size=len(frame)))


@pytest.mark.parametrize("quick_steps", [5, 2000])
def test_sparsely_connected_effects_by_both_large_solvers(regress, monkeypatch, quick_steps):
    monkeypatch.setattr(absorption, "_MOST_INVERTED", 10)
    monkeypatch.setattr(sparse_effects, "_QUICK_STEPS", quick_steps)
    frame = workers_and_firms(0)
    fit = regress.json(write("d.csv", frame), "y ~ a + size | worker + firm", "--weights", "w")
    theirs = with_dummies(frame, ["a"], ["worker", "firm"]).fit()
    assert fit["df_resid"] == theirs.df_resid == 2000 - 1 - (800 + 400 - 2)
    close(
        [column(fit, "estimate"), column(fit, "std_error")],
        [[theirs.params[0], np.nan], [theirs.bse[0], np.nan]],
    )
    assert "hc1" in regress.refused("d.csv", "y ~ a | worker + firm", "--se", "hc3", status=2)


def test_failure_to_converge_is_an_error(regress, monkeypatch):
    monkeypatch.setattr(absorption, "_MOST_INVERTED", 10)
    for name in ("_QUICK_STEPS", "_MOST_STEPS", "_MOST_PRODUCTS"):
        monkeypatch.setattr(sparse_effects, name, 3)
    assert "did not converge" in regress.refused(
        write("d.csv", workers_and_firms(0)), "y ~ a | worker + firm"
    )


def test_a_predictor_that_the_effects_swallow(regress):
    frame = synthetic().assign(age=lambda f: f.year - 1950 + f.firm * 0.1)
    fit = regress.json(write("d.csv", frame), "y ~ age + a + h | firm + year")
    theirs = smf.ols("y ~ a + h + C(firm) + C(year)", frame).fit()
    close(column(fit, "estimate"), [np.nan, theirs.params["a"], theirs.params["h[T.yes]"]])
    close(
        [fit["r_squared"], fit["adj_r_squared"], fit["aic"]],
        [theirs.rsquared, theirs.rsquared_adj, theirs.aic],
    )
    assert "fixed effects" in fit["notes"][0]["message"]


def test_effects_nested_in_the_clusters_are_left_out_of_k(regress):
    frame = synthetic(2, 600).assign(state=lambda f: f.firm // 2)
    fit = regress.json(write("d.csv", frame), "y ~ a | firm + year", "--cluster", "state")
    settings = {"groups": frame.state, "use_correction": False}
    plain = smf.ols("y ~ a + C(firm) + C(year)", frame).fit(cov_type="cluster", cov_kwds=settings)
    close(column(fit, "std_error"), [plain.bse["a"] * np.sqrt(25 / 24 * 599 / (600 - 1 - 6))])


def test_combined_effects_and_reset(regress):
    frame = synthetic(4, 500)
    fit = regress.json(write("d.csv", frame), "y ~ a + b | g:year + h", "--diagnose")
    formula = "y ~ a + b + C(cell) + h"
    frame["cell"] = frame.g + frame.year.astype(str)
    theirs = smf.ols(formula, frame).fit()
    larger = smf.ols(formula + " + I(f**2) + I(f**3)", frame.assign(f=theirs.fittedvalues)).fit()
    close(column(fit, "estimate"), theirs.params[["a", "b"]])
    close(fit["reset"], larger.compare_f_test(theirs)[0], 1e-7)


def test_a_table_counts_dummies_as_effects(regress):
    formulas = ["y ~ a | year", "y ~ a + C(year)", "y ~ a | g:year", "y ~ a + year + a:g"]
    lines = [
        line.split() for line in regress.ok(write("d.csv", synthetic()), *formulas).split("\n")
    ]
    assert ["year", "effects", "yes", "yes", "yes", "no"] in lines
    assert ["g:year", "effects", "no", "no", "yes", "no"] in lines


def test_instruments_in_the_notation_of_r_are_not_run_as_effects(regress):
    data = write("d.csv", synthetic())
    said = regress.refused(data, "y ~ a + year | firm + year", status=2)
    assert "year is both a predictor and a fixed effect" in said
    assert "a:year" in terms(regress.json(data, "y ~ a*year | firm + year"))
