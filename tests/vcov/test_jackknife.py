"""The cluster jackknife equals a refit without each cluster, and refuses what it cannot do."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import stats
from support import close

import regcli
from regcli import limits
from regcli.errors import DataError, UsageError


def state_panel(seed=1, states=8, years=6):
    """An unbalanced panel of counties within states, in which three states are treated."""
    rng = np.random.default_rng(seed)
    rows = states * years * 12
    frame = pd.DataFrame({"state": rng.integers(states, size=rows)})
    frame["year"] = rng.integers(years, size=rows)
    frame["county"] = 3 * frame.state + rng.integers(3, size=rows)
    frame["industry"] = rng.integers(5, size=rows)
    frame["half"] = rng.integers(2, size=rows)
    frame["g"] = rng.choice(["a", "b", "c"], rows)
    frame["x"] = rng.normal(size=rows) + frame.state / 3
    frame["w"] = rng.uniform(0.5, 3, rows)
    frame["treated"] = 1 * ((frame.state < 3) & (frame.year > 2))
    shocks = rng.normal(size=(states, years))[frame.state, frame.year]
    frame["y"] = frame.x + frame.treated + shocks + rng.normal(size=rows)
    return frame


def refitted_covariance(frame, formula, terms, cluster, weights=None):
    def estimate(rows):
        return smf.wls(formula, rows, weights=rows[weights] if weights else 1).fit().params[terms]

    clusters = frame[cluster].unique()
    changes = (
        np.array([estimate(frame[frame[cluster] != c]) for c in clusters]) - estimate(frame).values
    )
    return changes.T @ changes * (len(clusters) - 1) / len(clusters)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize(
    ("effects", "dummies", "cluster"),
    [
        ("", "", "state"),
        ("| county", "+ C(county)", "state"),
        ("| year", "+ C(year)", "state"),
        ("| state + year", "+ C(state) + C(year)", "state"),
        ("| state + year", "+ C(state) + C(year)", "county"),
        ("| county + year + industry", "+ C(county) + C(year) + C(industry)", "state"),
        (
            "| county + state:industry + year",
            "+ C(county) + C(state):C(industry) + C(year)",
            "state",
        ),
    ],
)
def test_it_equals_refitting_without_each_cluster(effects, dummies, cluster, weights):
    frame = state_panel()
    result = regcli.fit(
        frame, f"y ~ treated + x*g {effects}", se="jackknife", cluster=cluster, weights=weights
    )
    table = result.coefficients
    terms = ["Intercept"] * (not effects) + [
        "treated",
        "x",
        "g[T.b]",
        "g[T.c]",
        "x:g[T.b]",
        "x:g[T.c]",
    ]
    expected = refitted_covariance(frame, f"y ~ treated + x*g {dummies}", terms, cluster, weights)
    close(table.std_error, np.sqrt(np.diag(expected)))
    df = frame[cluster].nunique() - 1
    close(table.p_value, 2 * stats.t.sf(np.abs(table.estimate / table.std_error), df))
    if effects and weights is None:
        close(result.f_statistic, table.estimate @ np.linalg.solve(expected, table.estimate) / 6)


@pytest.mark.filterwarnings("ignore")
def test_a_crossed_level_may_leave_with_its_cluster():
    frame = state_panel()
    frame.loc[(frame.state == 4) & (frame.year == 0), "year"] = 99
    result = regcli.fit(frame, "y ~ x | state + year", se="jackknife:state")
    expected = refitted_covariance(frame, "y ~ x + C(state) + C(year)", ["x"], "state")
    close(result.coefficients.std_error, np.sqrt(expected[0]))


@pytest.mark.parametrize("formula", ["y ~ x + g", "y ~ treated + x | state + year"])
def test_each_group_equals_its_own_fit(formula):
    frame = state_panel().query("not (half == 1 and (year == 1 or state == 7))")
    grouped = regcli.fit(frame, formula, se="jackknife:state", by="half", weights="w")
    for half in (0, 1):
        alone = regcli.fit(frame[frame.half == half], formula, se="jackknife:state", weights="w")
        table = grouped.coefficients.reset_index()
        close(table[table.half.astype(int) == half].std_error, alone.coefficients.std_error)


def test_nearly_collinear_columns_keep_their_digits():
    frame = state_panel()
    frame["near"] = frame.x + frame.w / 2**20
    near = regcli.fit(frame, "y ~ x + near", se="jackknife:state").coefficients
    expected = refitted_covariance(frame, "y ~ x + w", ["w"], "state")
    assert near.std_error.iloc[2] == pytest.approx(2**20 * expected[0, 0] ** 0.5, rel=1e-7)


def test_a_table_has_clustered_and_jackknife_columns():
    frame = state_panel()
    alone = [regcli.fit(frame, "y ~ x", se=se, cluster="state") for se in ("cluster", "jackknife")]
    for options in (
        {"se": ["hc1", "cluster", "jackknife"], "cluster": "state"},
        {"se": ["hc1", "cluster:state", "jackknife:state"]},
    ):
        table = regcli.fit(frame, "y ~ x", **options)
        assert "jackknife by state" in repr(table)
        for column, expected in zip([table[1], table[2]], alone, strict=True):
            close(column.coefficients.std_error, expected.coefficients.std_error)


@pytest.mark.parametrize("effects", ["", "| state + year"])
def test_a_coefficient_that_leaves_with_a_cluster_is_an_error(effects):
    frame = state_panel().eval("treated = treated * (state == 2)")
    with pytest.raises(
        DataError, match="treated cannot be estimated without the cluster state = 2"
    ):
        regcli.fit(frame, f"y ~ x + treated {effects}", se="jackknife:state")


@pytest.mark.parametrize(
    ("formula", "options", "words"),
    [
        ("y ~ x", {}, "needs cluster"),
        ("y ~ x", {"cluster": ["state", "year"]}, "two-way"),
        ("treated ~ x", {"cluster": "state", "family": "logit"}, "cannot be used with family"),
        ("y ~ 1 | x ~ w", {"cluster": "state"}, "instrumental variables"),
    ],
)
def test_what_cannot_be_exact_is_refused(formula, options, words):
    with pytest.raises(UsageError, match=words):
        regcli.fit(state_panel(), formula, se="jackknife", **options)


def test_the_limit_counts_crossed_levels(monkeypatch):
    monkeypatch.setattr(limits, "JACKKNIFE_CELLS", 200)
    regcli.fit(state_panel(), "y ~ x | county", se="jackknife:state")
    with pytest.raises(UsageError, match="8 clusters and 9 columns, and the limit is 200"):
        regcli.fit(state_panel(), "y ~ x | county + year", se="jackknife:state")


def notes(frame, formula, **options):
    return {
        n["code"]: n["message"] for n in regcli.fit(frame, formula, **options).to_dict()["notes"]
    }


def test_the_note_on_few_clusters_offers_the_jackknife_only_where_it_works():
    frame = state_panel()
    assert "use --se jackknife." in notes(frame, "y ~ x | year", cluster="state")["few-clusters"]
    assert "use --se jackknife:state." in notes(frame, "y ~ x", se="cluster:state")["few-clusters"]
    for formula, options in [
        ("treated ~ x", {"family": "logit"}),
        ("y ~ 1 | x ~ w", {}),
        ("y ~ x + C(state)", {}),
        ("y ~ x + I(state == 2)", {}),
    ]:
        assert "jackknife" not in notes(frame, formula, cluster="state", **options)["few-clusters"]


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize(
    ("effects", "dummies"), [("", ""), ("| state + year", "+ C(state) + C(year)")]
)
def test_a_single_treated_cluster_gets_a_warning(effects, dummies, weights):
    frame = state_panel().eval("treated = treated * (state == 2)")
    w = frame[weights] if weights else 1
    squares = w * smf.wls(f"treated ~ x + g {dummies}", frame, weights=w).fit().resid ** 2
    share = squares[frame.state == 2].sum() / squares.sum()
    found = notes(frame, f"y ~ x + g + treated {effects}", cluster="state", weights=weights)
    assert (
        f"treated has {share:.0%} of its information from one cluster, state = 2"
        in found["one-cluster"]
    )


def test_an_explanation_opens_with_the_warning(regress, tmp_path):
    frame = state_panel().eval("treated = treated * (state == 2)")
    frame.to_csv(tmp_path / "data.csv", index=False)
    record = regress.json(tmp_path / "data.csv", "y ~ treated", "--cluster", "state", "--explain")
    assert record["explanation"][0].startswith("A coefficient depends mostly on one cluster")


def test_the_warning_is_a_footnote_of_a_table_and_covers_factors():
    frame = state_panel()
    frame["law"] = np.where((frame.state == 2) & (frame.year > 2), "yes", "no")
    table = regcli.fit(frame, ["y ~ law", "y ~ law | state + year"], cluster="state")
    assert "from one cluster" in table.to_latex()


@pytest.mark.parametrize(
    "formula", ["y ~ treated | state + year", "y ~ x + C(state)", "y ~ x + name", "y ~ C(state):x"]
)
def test_controls_for_the_clusters_get_no_warning(formula):
    frame = state_panel().query("state != 5 or year == 0")
    frame["name"] = "s" + frame.state.astype(str)
    assert "one-cluster" not in notes(frame, formula, cluster="state")


@pytest.mark.parametrize(
    ("n_treated", "expected"), [(1, ["one-cluster"]), (2, ["few-effective-clusters"]), (10, [])]
)
def test_the_warning_depends_on_the_number_of_treated_clusters(n_treated, expected):
    state, year = np.divmod(np.arange(400), 10)
    frame = pd.DataFrame({"state": state, "year": year, "y": np.sin(np.arange(400.0) ** 2)})
    frame["treated"] = 1 * ((state < n_treated) & (year > 4))
    assert list(notes(frame, "y ~ treated | state + year", cluster="state")) == expected


@pytest.mark.parametrize(
    ("n_states", "n_treated", "is_warned"),
    [(50, 2, True), (20, 2, True), (50, 10, False), (6, 3, False)],
)
def test_the_jackknife_warns_of_few_treated_clusters_among_many(n_states, n_treated, is_warned):
    state, year = np.divmod(np.arange(10 * n_states), 10)
    frame = pd.DataFrame({"state": state, "year": year, "y": np.sin(np.arange(len(year)) ** 2)})
    frame["treated"] = 1 * ((state < n_treated) & (year > 4))
    warnings = notes(frame, "y ~ treated | state + year", cluster="state", se="jackknife")
    assert list(warnings) == ["few-effective-clusters"] * is_warned
    assert all("about treated, so the jackknife standard" in text for text in warnings.values())
