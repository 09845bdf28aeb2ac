"""Absorbed fixed effects, compared with regressions on explicit dummy variables."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg, sparse
from scipy.sparse.linalg import spsolve
from support import close, codes, column, synthetic, terms, write

from regcli.linalg import cross_tables, effect_structure, sparse_effects

pytestmark = pytest.mark.filterwarnings("ignore::Warning:statsmodels")


def model_with_dummies(frame, predictors, effects):
    """Return a statsmodels model, weighted by w, with a full-rank basis of the effects' dummies."""
    dummies = pd.get_dummies(frame[effects].astype(str), dtype=float).to_numpy()
    root_weights = np.sqrt(frame.w.to_numpy())
    design = np.c_[frame[predictors], linalg.orth(dummies)]
    return sm.OLS(frame.y.to_numpy() * root_weights, design * root_weights[:, None])


def without_singletons(frame, effects):
    """Drop the rows that are alone in their level of some effect, until none is left."""
    while True:
        has_company = np.all([frame[effect].duplicated(keep=False) for effect in effects], axis=0)
        if has_company.all():
            return frame
        frame = frame[has_company]


def chains_of_firms():
    """Return two chains of 200 firms, each linked to the next firm by one worker who moves."""
    rows = []
    for firm in range(400):
        stayer = 2 * firm
        mover = 2 * firm + 1
        ends_chain = firm % 200 == 199
        next_firm = firm if ends_chain else firm + 1
        rows += [(stayer, firm), (stayer, firm), (mover, firm), (mover, next_firm), (mover, firm)]

    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rows, columns=["worker", "firm"])
    frame["a"] = rng.normal(size=len(frame)) + frame.firm / 10
    frame["w"] = rng.uniform(1, 2, len(frame))
    frame["size"] = frame.firm**2 + frame.worker  # The two effects absorb this column.
    frame["y"] = frame.a + frame.firm / 5 + rng.normal(size=len(frame))
    return frame


@pytest.fixture
def iterative_solver(monkeypatch):
    """Send even small problems to the iterative solver."""
    monkeypatch.setattr(cross_tables, "_MAX_DIRECT_LEVELS", 10)


@pytest.fixture
def implicit_tables(monkeypatch):
    """Store no cross-table, however small. The result lists the products that took a pass."""
    for name in ("_MAX_LOCAL_CELLS", "_MAX_CELLS_PER_LEVEL", "_MAX_LEVERAGE_CELLS"):
        monkeypatch.setattr(cross_tables, name, 0)

    products = []
    multiply = cross_tables.ImplicitTable.__matmul__

    def recorded(table, values):
        products.append(table.shape)
        return multiply(table, values)

    monkeypatch.setattr(cross_tables.ImplicitTable, "__matmul__", recorded)
    return products


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("effects", [["firm", "year"], ["year", "g", "firm"], ["firm", "worker"]])
def test_implicit_tables_equal_explicit_dummies(regress, implicit_tables, effects, weighted):
    frame = synthetic(3, 900)
    # Workers move only among four firms, so these two effects have many connected components.
    frame["worker"] = frame.firm // 4 * 100 + np.random.default_rng(3).integers(9, size=900)
    frame["size"] = frame.firm**2  # The effects absorb this column.
    formula = "y ~ a + b + size | " + " + ".join(effects)
    options = ["--weights", "w"] if weighted else []
    fit = regress.json(write("d.csv", frame), formula, "--block-size", 20_000, *options)

    used = without_singletons(frame if weighted else frame.assign(w=1.0), effects)
    expected = model_with_dummies(used, ["a", "b"], effects).fit()
    assert implicit_tables
    assert fit["df_resid"] == expected.df_resid
    close(column(fit, "estimate"), [*expected.params[:2], np.nan])
    close(column(fit, "std_error"), [*expected.bse[:2], np.nan])


def test_a_poisson_model_with_implicit_tables_predicts_as_dummies_do(regress, implicit_tables):
    frame = synthetic(4, 900)
    frame["y"] = np.random.default_rng(4).poisson(np.exp(1 + frame.a / 10 + frame.firm / 50))
    data = write("d.csv", frame)
    regress.ok(data, "y ~ a | firm + year", "--family", "poisson", "--save", "m.json")
    predictions = regress.json("predict", "m.json", data)

    expected = smf.glm("y ~ a + C(firm) + C(year)", frame, family=sm.families.Poisson()).fit()
    assert implicit_tables
    close(column(predictions, "fitted", "predictions"), expected.fittedvalues, 1e-7)


@given(
    seed=st.integers(0, 999),
    effects=st.sampled_from(
        [["firm"], ["firm", "year"], ["year", "g", "firm"], ["firm", "worker"]]
    ),
    weighted=st.booleans(),
    se=st.sampled_from(["classical", "hc1", "hc3"]),
)
def test_absorbing_equals_explicit_dummies(regress, seed, effects, weighted, se):
    frame = synthetic(seed, 300)
    frame["worker"] = frame.firm // 4 * 100 + np.random.default_rng(seed).integers(25, size=300)
    if "worker" in effects and se == "hc3":
        se = "hc1"  # A row that is the only link between two sets of levels has a leverage of 1.
    options = ["--se", se, "--residuals", "--block-size", 2000]
    if weighted:
        options += ["--weights", "w"]
    fit = regress.json(write("d.csv", frame), "y ~ a + b | " + " + ".join(effects), *options)

    used = without_singletons(frame if weighted else frame.assign(w=1.0), effects)
    cov_type = "nonrobust" if se == "classical" else se.upper()
    expected = model_with_dummies(used, ["a", "b"], effects).fit(cov_type=cov_type)
    effects_only = model_with_dummies(used, [], effects).fit()

    assert fit["nobs"] == expected.nobs
    assert fit["df_resid"] == expected.df_resid
    assert ("singletons" in codes(fit)) == (len(used) < 300)
    close(column(fit, "estimate"), expected.params[:2])
    close(column(fit, "std_error"), expected.bse[:2], 1e-8)
    close(fit["within_r_squared"], 1 - expected.ssr / effects_only.ssr)
    leverage = column(fit, "leverage", "residuals")[used.index]
    close(leverage, expected.get_influence().hat_matrix_diag, 1e-8)
    residuals = column(fit, "residual", "residuals")[used.index]
    close(residuals, expected.resid / np.sqrt(used.w), 1e-8, 1e-10)


def test_a_row_with_a_tiny_weight_still_links_two_effects(regress):
    # Firms 0 and 1 share years 0 and 1, and firms 2 and 3 share years 2 and 3, but for one row.
    frame = synthetic(rows=120).assign(firm=np.arange(120) // 30, w=1.0)
    frame["year"] = frame.firm // 2 * 2 + np.arange(120) % 2
    frame.loc[0, "year"] = 3
    frame.loc[0, "w"] = 1e-13
    fit = regress.json(write("d.csv", frame), "y ~ a | firm + year", "--weights", "w")
    assert fit["df_resid"] == 120 - 1 - (4 + 4 - 1)


def test_state_dummies_after_county_dummies_get_one_note(regress):
    frame = synthetic(rows=900).assign(county=np.arange(900) % 300)
    frame["state"] = frame.county // 2
    fit = regress.json(write("d.csv", frame), "y ~ a + C(county) + C(state)")

    expected = smf.ols("y ~ a + C(county)", frame).fit()
    estimates = column(fit, "estimate")
    close(estimates[[1, 2, -1]], [expected.params.a, expected.params.iloc[1], np.nan])
    assert [note["message"] for note in fit["notes"]] == [
        "149 of the 149 columns of state are collinear with county. They were dropped, because "
        "their effects cannot be estimated separately (perfect multicollinearity). Check the "
        "formula for redundant terms."
    ]


@pytest.mark.usefixtures("iterative_solver")
@pytest.mark.parametrize("jacobi_steps", [5, 2000], ids=["factorisation", "jacobi"])
def test_sparsely_connected_effects_with_each_preconditioner(regress, monkeypatch, jacobi_steps):
    monkeypatch.setattr(sparse_effects, "_JACOBI_STEPS", jacobi_steps)
    frame = chains_of_firms()
    fit = regress.json(write("d.csv", frame), "y ~ a + size | worker + firm", "--weights", "w")

    expected = model_with_dummies(frame, ["a"], ["worker", "firm"]).fit()
    assert fit["df_resid"] == expected.df_resid == 2000 - 1 - (800 + 400 - 2)
    close(column(fit, "estimate"), [expected.params[0], np.nan])
    close(column(fit, "std_error"), [expected.bse[0], np.nan])


@pytest.mark.usefixtures("iterative_solver")
def test_hc3_is_refused_where_the_effects_are_solved_iteratively(regress):
    data = write("d.csv", chains_of_firms())
    assert "hc1" in regress.refused(data, "y ~ a | worker + firm", "--se", "hc3", status=2)


@pytest.mark.usefixtures("iterative_solver")
def test_failure_to_converge_is_an_error(regress, monkeypatch):
    for name in ("_JACOBI_STEPS", "_MAX_STEPS", "_MAX_SCHUR_MULTIPLICATIONS"):
        monkeypatch.setattr(sparse_effects, name, 3)
    data = write("d.csv", chains_of_firms())
    assert "did not converge" in regress.refused(data, "y ~ a | worker + firm")


def test_a_predictor_that_the_effects_absorb_is_dropped(regress):
    frame = synthetic()
    frame["age"] = frame.year - 1950 + frame.firm * 0.1
    fit = regress.json(write("d.csv", frame), "y ~ age + a + h | firm + year")

    expected = smf.ols("y ~ a + h + C(firm) + C(year)", frame).fit()
    close(column(fit, "estimate"), [np.nan, expected.params["a"], expected.params["h[T.yes]"]])
    close(fit["r_squared"], expected.rsquared)
    close(fit["adj_r_squared"], expected.rsquared_adj)
    close(fit["aic"], expected.aic)
    assert "fixed effects" in fit["notes"][0]["message"]


def test_effects_nested_in_the_clusters_are_left_out_of_k(regress):
    frame = synthetic(2, 600)
    frame["state"] = frame.firm // 2
    fit = regress.json(write("d.csv", frame), "y ~ a | firm + year", "--cluster", "state")

    model = smf.ols("y ~ a + C(firm) + C(year)", frame)
    settings = {"groups": frame.state, "use_correction": False}
    uncorrected = model.fit(cov_type="cluster", cov_kwds=settings)
    k = 1 + 6  # the slope and the six years, but not the firms
    correction = 25 / 24 * 599 / (600 - k)
    close(column(fit, "std_error"), [uncorrected.bse["a"] * np.sqrt(correction)])


@pytest.mark.parametrize(
    ("first", "second"), [("state", "shift"), ("shift", "state"), ("shift", "firm")]
)
def test_effects_nested_in_either_of_two_cluster_variables_are_left_out_of_k(
    regress, first, second
):
    frame = synthetic(2, 600)
    frame["state"] = frame.firm // 2
    frame["shift"] = np.arange(600) % 20  # Neither effect is nested in this variable.
    clusters = ["--cluster", first, "--cluster", second]
    fit = regress.json(write("d.csv", frame), "y ~ a | firm + year", *clusters)

    model = smf.ols("y ~ a + C(firm) + C(year)", frame)

    def uncorrected_variance(groups):
        settings = {"groups": groups, "use_correction": False}
        return model.fit(cov_type="cluster", cov_kwds=settings).bse["a"] ** 2

    intersection = frame.groupby([first, second]).ngroup()
    variance = (
        uncorrected_variance(frame[first])
        + uncorrected_variance(frame[second])
        - uncorrected_variance(intersection)
    )
    k = 1 + 6  # the slope and the six years, but not the firms
    correction = 20 / 19 * 599 / (600 - k)  # The 20 shifts are the fewest clusters.
    close(column(fit, "std_error"), [np.sqrt(variance * correction)])


def test_an_interacted_effect_gives_the_estimates_and_reset_test_of_dummies(regress):
    frame = synthetic(4, 500)
    fit = regress.json(write("d.csv", frame), "y ~ a + b | g:year + h", "--diagnose")

    frame["cell"] = frame.g + frame.year.astype(str)
    formula = "y ~ a + b + C(cell) + h"
    expected = smf.ols(formula, frame).fit()
    frame["fitted"] = expected.fittedvalues
    with_powers = smf.ols(formula + " + I(fitted**2) + I(fitted**3)", frame).fit()
    f_statistic, _, _ = with_powers.compare_f_test(expected)
    close(column(fit, "estimate"), expected.params[["a", "b"]])
    close(fit["reset"], f_statistic, 1e-7)


def test_a_table_of_models_counts_dummies_as_fixed_effects(regress):
    formulas = ["y ~ a | year", "y ~ a + C(year)", "y ~ a | g:year", "y ~ a + year + a:g"]
    output = regress.ok(write("d.csv", synthetic()), *formulas)
    lines = [line.split() for line in output.split("\n")]
    assert ["year", "fixed", "effects", "Yes", "Yes", "Yes", "No"] in lines
    assert ["g:year", "fixed", "effects", "No", "No", "Yes", "No"] in lines


def test_instruments_in_the_notation_of_r_are_not_run_as_fixed_effects(regress):
    data = write("d.csv", synthetic())
    message = regress.refused(data, "y ~ a + year | firm + year", status=2)
    assert "year is both a predictor and a fixed effect" in message


def test_a_fixed_effect_may_be_interacted_with_a_predictor(regress):
    fit = regress.json(write("d.csv", synthetic()), "y ~ a*year | firm + year")
    assert "a:year" in terms(fit)


def test_one_late_row_in_another_cluster_means_that_an_effect_is_not_nested(regress, monkeypatch):
    monkeypatch.setattr(effect_structure, "_SAMPLE_ROWS", 100)
    frame = synthetic(2, 600)
    frame["state"] = frame.firm // 2
    frame.loc[599, "state"] = (frame.state[599] + 1) % 25
    fit = regress.json(write("d.csv", frame), "y ~ a | firm", "--cluster", "state")

    # statsmodels counts every dummy variable in k.
    model = smf.ols("y ~ a + C(firm)", frame)
    expected = model.fit(cov_type="cluster", cov_kwds={"groups": frame.state})
    close(column(fit, "std_error"), [expected.bse["a"]])


@pytest.mark.usefixtures("iterative_solver")
def test_an_effect_that_another_one_contains_takes_no_degrees_of_freedom(regress):
    frame = synthetic(2, 600).assign(worker=np.arange(600) % 100, w=1.0)
    frame["state"] = frame.firm // 2
    fit = regress.json(write("d.csv", frame), "y ~ a | worker + firm + state")

    expected = model_with_dummies(frame, ["a"], ["worker", "firm", "state"]).fit()
    assert fit["df_resid"] == expected.df_resid
    close(column(fit, "std_error"), expected.bse[:1])


def test_three_effects_on_long_chains_of_firms_converge(regress):
    """Each firm is linked only to the next, by one worker, in four separate chains."""
    pairs = []
    for firm in range(2000):
        next_firm = firm if firm % 500 == 499 else firm + 1
        stayer = 2 * firm
        mover = 2 * firm + 1
        pairs += [(stayer, firm), (stayer, firm), (mover, firm), (mover, next_firm), (mover, firm)]
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(pairs, columns=["worker", "firm"])
    frame["year"] = rng.integers(6, size=len(frame))
    frame["a"] = rng.normal(size=len(frame)) + frame.firm / 10
    frame["y"] = frame.a + rng.normal(size=len(frame))

    # The reference has a dummy for every level but one year, and one firm of each chain.
    def dummies(codes):
        return sparse.csc_array((np.ones(len(codes)), (np.arange(len(codes)), codes)))

    firms = dummies(frame.firm)[:, np.flatnonzero(np.arange(2000) % 500)]
    design = sparse.hstack([dummies(frame.worker), firms, dummies(frame.year)[:, 1:]]).tocsc()
    data = frame[["y", "a"]].to_numpy()
    y, a = (data - design @ spsolve(design.T @ design, design.T @ data)).T

    fit = regress.json(write("d.csv", frame), "y ~ a | worker + firm + year")
    close(column(fit, "estimate"), a @ y / (a @ a))
    close(fit["rss"], y @ y - (a @ y) ** 2 / (a @ a))
