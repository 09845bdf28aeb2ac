"""Factorial cells, letters, comparisons with a control, geometric means and predictions."""

import io
import re
from itertools import combinations, product

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from support import close, column, synthetic, write

import regcli
from regcli.margins.letters import letter_display

LEVELS = ["east", "north", "south", "west"]
CELLS = list(product(LEVELS, ["no", "yes"]))


def letter_sets(letters):
    return [set(re.findall(r"[a-zA-Z]\d*", text)) for text in letters]


def samples(frame, cells=CELLS):
    return [frame.y[(frame.g == g) & (frame.h == h)] for g, h in cells]


def assert_tukeys(record, groups):
    """Compare the estimable pairs with SciPy's, and the letters with SciPy's p-values."""
    reference = stats.tukey_hsd(*groups).pvalue
    p_values = column(record, "p_value", "pairs")
    close(p_values[~np.isnan(p_values)], reference[np.triu_indices(len(groups), 1)], 1e-6, 1e-9)
    letters = letter_sets(row["letters"] for row in record["means"] if row["letters"])
    for i, j in combinations(range(len(groups)), 2):
        assert bool(letters[i] & letters[j]) == (reference[i, j] >= 0.05)
    assert "a" in letters[np.argmax([group.mean() for group in groups])]


def test_cells_of_an_unbalanced_factorial(regress):
    frame = synthetic(rows=90)
    record = regress.json(write("d.csv", frame), "y ~ g*h", "--means", "g:h")
    assert [tuple(row["at"].values()) for row in record["means"]] == CELLS
    assert (record["pairs"][0]["level"], record["pairs"][0]["versus"]) == ("east:yes", "east:no")
    close(column(record, "estimate", "means"), [group.mean() for group in samples(frame)])
    assert_tukeys(record, samples(frame))


def test_an_empty_cell_has_no_letters_and_is_not_counted(regress):
    frame = synthetic(rows=90).query("g != 'north' or h != 'yes'")
    record = regress.json(write("d.csv", frame), "y ~ g*h", "--means", "g:h")
    assert (record["means"][3]["estimate"], record["means"][3]["letters"]) == (None, None)
    assert_tukeys(record, samples(frame, CELLS[:3] + CELLS[4:]))


@given(st.integers(0, 10_000), st.integers(1, 30), st.floats(0, 1))
def test_means_share_a_letter_exactly_when_they_do_not_differ(seed, n_means, share):
    differs = np.triu(np.random.default_rng(seed).random((n_means, n_means)) < share, 1)
    differs |= differs.T
    letters = letter_sets(letter_display(differs))
    assert [[not first & second for first in letters] for second in letters] == differs.tolist()
    assert "a" in letters[0]


def test_letters_continue_after_z():
    letters = letter_display(~np.eye(54, dtype=bool))
    assert letters[25:27] + letters[51:] == ["z", "A", "Z", "a2", "b2"]


def test_an_exact_fit_has_no_letters():
    result = regcli.fit({"y": [1, 2, 4], "g": list("abc")}, "y ~ g")
    assert result.means("g")["letters"].isna().all()


def test_dunnetts_comparisons_match_scipy():
    frame = synthetic(rows=50)
    control, *others = (frame.y[frame.g == level] for level in ["south", "east", "north", "west"])
    reference = stats.dunnett(*others, control=control, random_state=0)
    table = regcli.fit(frame, "y ~ g").pairs("g", versus="south")
    assert table.index.tolist() == [("east", "south"), ("north", "south"), ("west", "south")]
    close(table["statistic"], reference.statistic)
    close(table["p_value"], reference.pvalue, 0, 1e-3)
    close(table["conf_low"], reference.confidence_interval().low, 0, 1e-2)


def test_dunnetts_comparisons_use_the_robust_covariance():
    frame = synthetic(rows=40)
    frame["y"] *= np.where(frame.g == "east", 5, 1)
    reference = smf.ols("y ~ g + a", frame).fit(cov_type="HC3")
    covariance = reference.cov_params().to_numpy()[1:4, 1:4]
    errors = np.sqrt(np.diag(covariance))
    joint = stats.multivariate_t(shape=covariance / np.outer(errors, errors), df=35, seed=0)

    table = regcli.fit(frame, "y ~ g + a", se="hc3").pairs("g", versus="east")
    critical = ((table["conf_high"] - table["estimate"]) / errors).iloc[0]
    bounds = [*np.abs(reference.tvalues.iloc[1:4]), critical]
    inside = [joint.cdf([t] * 3, lower_limit=[-t] * 3, maxpts=100_000) for t in bounds]
    close([*(1 - table["p_value"]), 0.95], inside, 0, 3e-4)


@pytest.mark.parametrize("versus", [None, "north"])
def test_each_group_is_adjusted_as_if_it_were_alone(versus):
    frame = synthetic(rows=120).query("g != 'west' or h != 'yes'")
    grouped = regcli.fit(frame, "y ~ g + a", by="h")
    for level, rows in frame.groupby("h"):
        alone = regcli.fit(rows, "y ~ g + a")
        close(
            grouped.pairs("g", versus=versus).loc[level].dropna(),
            alone.pairs("g", versus=versus),
            1e-6,
        )
        letters = grouped.means("g")["letters"].loc[level].dropna()
        assert letters.tolist() == alone.means("g")["letters"].tolist()


def test_a_control_cell_may_have_a_colon_in_a_level_or_a_column():
    frame = synthetic().replace({"g": {"north": "9:30"}}).rename(columns={"h": "h:m"})
    table = regcli.fit(frame, "y ~ g * `h:m`").pairs("g:h:m", versus="9:30:yes")
    assert table.index.get_level_values("versus").tolist() == ["9:30:yes"] * 7


@pytest.mark.parametrize("function", ["log", "log2", "log10"])
def test_geometric_means_and_their_ratios(regress, function):
    frame = synthetic(rows=60)
    record = regress.json(write("d.csv", frame), f"{function}(b) ~ g", "--means", "g")
    groups = [frame.b[frame.g == level] for level in LEVELS]
    close(column(record, "original", "means"), [stats.gmean(group) for group in groups])
    reference = stats.tukey_hsd(*map(np.log, groups))
    pairs = np.triu_indices(4, 1)[::-1]
    close(column(record, "ratio", "pairs"), np.exp(reference.statistic[pairs]))
    close(
        column(record, "ratio_low", "pairs"),
        np.exp(reference.confidence_interval().low[pairs]),
        1e-7,
    )


def test_tables_lead_with_the_original_units_and_use_labels(regress):
    arguments = [write("d.csv", synthetic()), "log(b) ~ g*h", "--means", "g:h"]
    text = regress.ok(*arguments, "--label", "b=Mass", "--label", "g[east]=E")
    assert re.search(r"g +h +Geometric mean of Mass +Lower 95%", text)
    assert "E:yes / E:no" in text


def test_csv_has_letters_for_means_and_ratios_for_pairs(regress):
    arguments = [write("d.csv", synthetic()), "log(b) ~ g", "--means", "g", "--by", "h"]
    table = pd.read_csv(io.StringIO(regress.ok(*arguments, "--format", "csv")))
    assert table["letters"].notna().tolist() == table["level"].isna().tolist()
    assert table["ratio"].notna().tolist() == table["level"].notna().tolist()


def test_only_a_formula_with_both_factors_gets_their_cells(regress):
    arguments = [write("d.csv", synthetic()), "y ~ g", "y ~ g*h"]
    models = regress.json(*arguments, "--means", "g:h", "--versus", "east:no")["models"]
    assert [len(model.get("pairs", [])) for model in models] == [0, 7]


def test_setting_every_predictor_is_titled_as_a_prediction(regress):
    path = write("d.csv", synthetic())
    assert re.search(r"Prediction\na +Predicted y", regress.ok(path, "y ~ a", "--at", "a=5"))
    assert "Predicted y" not in regress.ok(path, "y ~ a + b", "--at", "a=5")
    logit = regress.ok(path, "I(y > 5) ~ a", "--family", "logit", "--at", "a=5")
    assert re.search(r"Prediction\na +Predicted (P\(|probability)", logit)


@pytest.mark.parametrize(
    ("formula", "options", "words"),
    [
        ("y ~ I(g == 'east')", "--means g", "only inside I(g == 'east')"),
        ("y ~ g*a", "--means g:a", "write C(a)"),
        ("y ~ g", "--means g:g", "same column twice"),
        ("y ~ g", "--versus east", "needs --means"),
        ("y ~ g", "--means g --versus eats", "Did you mean 'east'?"),
        ("y ~ g*h", "--means g:h --versus east", "--versus east:no"),
        ("y ~ g", "--means g --versus east --at g=west --at g=north", "not among the levels"),
        ("y ~ C(id)", "--means id --versus 0", "101 comparisons with one control"),
        ("y ~ C(id) + h", "--means id:h", "The limit is 2,000"),
    ],
)
def test_refusals(regress, formula, options, words):
    path = write("d.csv", synthetic(rows=204).assign(id=np.arange(204) // 2))
    assert words in regress.refused(path, formula, *options.split(), status=2)


@pytest.mark.parametrize(
    ("written", "hint"),
    [
        (["g | h"], "--means g --at h=no --at h=yes"),
        (["pairwise ~ g|h"], "--means g --at h=no --at h=yes"),
        (["g*h"], "--means g:h"),
        (["~ g + h"], "--means g:h"),
        (["g:h", "--versus", "west"], "--means g --at h=no --at h=yes --versus west"),
    ],
)
def test_the_notation_of_emmeans_gets_a_hint_that_works(regress, written, hint):
    fit = [write("d.csv", synthetic()), "y ~ g*h"]
    assert regress.refused(*fit, "--means", *written, status=2).rstrip().endswith(hint)
    regress.ok(*fit, *hint.split())


@pytest.mark.parametrize(
    ("formula", "options", "words"),
    [
        ("y ~ C(level)", ["--means", "level"], "too many pairs to compute: 1,225 pairs"),
        ("y ~ a", [f"--at=a={value}" for value in range(2000)], "2,002,000 rows"),
        ("y ~ a", ["--slopes=a", *(f"--at=a={value}" for value in range(2000))], "2,002,000 rows"),
        ("y ~ C(level) + a", [f"--estimate=a*{value}" for value in range(500)], "500 expressions"),
    ],
)
def test_the_limits_count_all_the_groups(regress, formula, options, words):
    group, row = np.divmod(np.arange(1001 * 52), 52)
    frame = synthetic(rows=len(row))[["y", "a"]].assign(group=group, level=row % 50)
    error = regress.refused(write("d.csv", frame), formula, "--by", "group", *options, status=2)
    assert words in error
    assert "--where" in error
