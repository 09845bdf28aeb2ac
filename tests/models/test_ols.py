"""Random formulas, data and options, against statsmodels on columns that are built by hand."""

import numpy as np
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st
from statsmodels.stats import stattools
from support import close, column, synthetic, terms, write

from regcli.sources.table import Table

TERMS = {
    "a": "a",
    "log(b)": "np.log(b)",
    "c^2": "I(c**2)",
    "a:c": "a:c",
    "g": "g",
    "h*b": "h*b",
    "g*c": "g*c",
    "g*h": "g*h",
    "C(year)": "C(year)",
}
RIGHT_SIDES = st.lists(st.sampled_from(list(TERMS)), min_size=1, max_size=4, unique=True)
ERRORS = {
    (): {},
    **{("--se", kind): {"cov_type": kind.upper()} for kind in ("hc0", "hc1", "hc2", "hc3")},
    ("--se", "hac", "--lags", "5"): {
        "cov_type": "HAC",
        "cov_kwds": {"maxlags": 5, "use_correction": True},
    },
    ("--cluster", "firm"): {"cov_type": "cluster"},
}
FIGURES = {
    "nobs": "nobs",
    "df_model": "df_model",
    "df_resid": "df_resid",
    "r_squared": "rsquared",
    "adj_r_squared": "rsquared_adj",
    "rss": "ssr",
    "ess": "ess",
    "tss": "centered_tss",
    "log_likelihood": "llf",
    "aic": "aic",
    "bic": "bic",
    "f_statistic": "fvalue",
    "f_p_value": "f_pvalue",
    "condition_number": "condition_number",
}


def our_name(name):
    name = name.replace("[T.", "[").replace("np.", "").replace("I(c ** 2)", "c^2")
    return frozenset(name.replace("C(year)", "year").split(":"))


def with_gaps(frame, seed):
    rng, frame = np.random.default_rng(seed), frame.astype({"firm": float, "g": object})
    for name in ("y", "a", "g", "firm", "w"):
        frame.loc[rng.choice(len(frame), 3), name] = np.nan
    frame.loc[rng.choice(len(frame), 4), "w"] = 0
    return frame


@given(
    st.integers(0, 999),
    RIGHT_SIDES,
    st.sampled_from(list(ERRORS)),
    st.booleans(),
    st.sampled_from([(400, 700), (400, 10**6), (9000, 60_000)]),
)
def test_weights_gaps_and_every_kind_of_error(regress, seed, right, errors, weighted, sizes):
    frame = with_gaps(synthetic(seed, sizes[0]), seed)
    options = [*errors, *["--weights", "w"] * weighted, "--block-size", sizes[1]]
    fit = regress.json(write("d.csv", frame), "y ~ " + " + ".join(right), *options)

    formula = "y ~ " + " + ".join(TERMS[term] for term in right)
    needed = ["y", *["a"] * any("a" in t for t in right if t != "C(year)")]
    needed += ["g"] * any(t.startswith("g") for t in right) + ["firm"] * ("firm" in errors)
    used = frame.dropna(subset=needed)
    used = used[used.w > 0] if weighted else used.assign(w=1.0)
    settings = ERRORS[errors] | ({"cov_kwds": {"groups": used.firm}} if "firm" in errors else {})
    theirs = smf.wls(formula, used, weights=used.w).fit(use_t=True, **settings)

    order = [list(map(our_name, theirs.params.index)).index(our_name(t)) for t in terms(fit)]
    low, high = theirs.conf_int().to_numpy()[order].T
    close(column(fit, "estimate"), theirs.params.iloc[order], 1e-8, 1e-11)
    close(column(fit, "std_error"), theirs.bse.iloc[order], 1e-8)
    close(column(fit, "p_value"), theirs.pvalues.iloc[order], 1e-6, 1e-300)
    close([column(fit, "conf_low"), column(fit, "conf_high")], [low, high], 1e-7, 1e-10)
    for ours, name in FIGURES.items():
        close(fit[ours], getattr(theirs, name), 1e-6, 1e-300)
    shape = ("jarque_bera", "jarque_bera_p_value", "skew", "kurtosis", "omnibus", "omnibus_p_value")
    wanted = [*stattools.jarque_bera(theirs.wresid), *stattools.omni_normtest(theirs.wresid)]
    close([fit[name] for name in shape], wanted, 1e-7, 1e-300)
    close(fit["durbin_watson"], stattools.durbin_watson(theirs.wresid))
    assert fit["rows_dropped"] == len(frame) - len(used)


def test_an_offset_is_taken_off_the_response(regress):
    frame = synthetic()
    options = ["--residuals", "--save", "m.json", "--at", "b=2", "--slopes", "b"]
    fit = regress.json(write("d.csv", frame), "y ~ a + offset(log(b)) + offset(c)", *options)
    offset = np.log(frame.b) + frame.c
    want = smf.ols("rest ~ a", frame.assign(rest=frame.y - offset)).fit()
    close([*column(fit, "std_error"), fit["r_squared"]], [*want.bse, want.rsquared])
    close(fit["variables"][0]["mean"], frame.y.mean())
    close(column(fit, "fitted", "residuals"), want.fittedvalues + offset)
    predicted = regress.json("predict", "m.json", "d.csv")
    close(column(predicted, "fitted", "predictions"), want.fittedvalues + offset)
    close(fit["means"][0]["estimate"], want.fittedvalues.mean() + np.log(2) + frame.c.mean())
    close(fit["slopes"][0]["estimate"], 0.5)
    for formula in ("y ~ a*offset(b)", "y ~ a - offset(b)", "y ~ I(offset(b))", "y ~ offset(1)"):
        assert "offset" in regress.refused("d.csv", formula, status=2)


def test_further_formulas_repeat_no_survey(regress, monkeypatch):
    stages, passes = [], Table.map

    def watched(table, function, stage, *more):
        stages.append(stage)
        return passes(table, function, stage, *more)

    monkeypatch.setattr(Table, "map", watched)
    data = write("d.csv", synthetic())
    regress.ok(data, "y ~ poly(a, 3) + g")
    alone, stages[:] = list(stages), []
    regress.ok(data, "y ~ poly(a, 3) + g", "y ~ poly(a, 3) + g + b")
    for stage in ("Surveying", "Finding levels"):
        assert stages.count(stage) == alone.count(stage) > 0
