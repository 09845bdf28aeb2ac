"""Dropping a row can make another level useless, so levels are dropped until none is left."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from support import close, column, write

from regcli.sources.table import Table


def balanced_panel():
    """Return 6 firms in 5 years, with positive counts. No level of it is useless."""
    rng = np.random.default_rng(0)
    firm, year = np.divmod(np.arange(30), 5)
    x = rng.normal(size=30)
    return pd.DataFrame({"firm": firm, "year": year, "x": x, "y": 1 + rng.poisson(4, 30)})


def panel_with_chain(length):
    """Append a chain of rows, in which only the last is a singleton at first.

    The first row shares a firm with the panel. Each later row shares a year or a firm, in turn,
    with the row before it. So each round of dropping exposes exactly one more singleton.
    """
    position = np.arange(length)
    chain = pd.DataFrame(
        {"firm": 5 + (position + 1) // 2, "year": 5 + position // 2, "x": position, "y": 1}
    )
    return pd.concat([balanced_panel(), chain])


def rows_dropped_by_cause(fit):
    return {entry["cause"]: entry["rows"] for entry in fit["dropped"]}


def test_a_longer_chain_of_singletons_takes_no_more_passes(regress, monkeypatch):
    passes = []
    run_pass = Table.map

    def counted_pass(*arguments):
        passes.append(None)
        return run_pass(*arguments)

    def count_passes(length):
        passes.clear()
        fit = regress.json(write("d.csv", panel_with_chain(length)), "y ~ x | firm + year")
        assert rows_dropped_by_cause(fit) == {"singleton": length}
        return len(passes)

    monkeypatch.setattr(Table, "map", counted_pass)
    assert count_passes(1) == count_passes(2) == count_passes(41)


def test_a_fit_drops_a_whole_chain_of_singletons(regress):
    fit = regress.json(write("d.csv", panel_with_chain(7)), "y ~ x | firm + year", "--se", "hc1")
    expected = smf.ols("y ~ x + C(firm) + C(year)", balanced_panel()).fit(cov_type="HC1")
    assert rows_dropped_by_cause(fit) == {"singleton": 7}
    close(column(fit, "estimate"), expected.params["x"])
    close(column(fit, "std_error"), expected.bse["x"])


def test_singletons_and_levels_without_variation_expose_each_other(regress):
    extra_rows = pd.DataFrame(
        [
            (10, 20, 0.1, 3),  # This row is alone in firm 10.
            (0, 20, 0.2, 0),  # Without it, year 20 has only these two zeros.
            (11, 20, 0.3, 0),
            (11, 0, 0.4, 2),  # Without year 20, this row is alone in firm 11.
        ],
        columns=["firm", "year", "x", "y"],
    )
    data = write("d.csv", pd.concat([balanced_panel(), extra_rows]))
    fit = regress.json(data, "y ~ x | firm + year", "--family", "poisson")
    expected = smf.poisson("y ~ x + C(firm) + C(year)", balanced_panel()).fit(disp=False)
    assert rows_dropped_by_cause(fit) == {"singleton": 2, "no-variation": 2}
    assert fit["nobs"] == 30
    close(column(fit, "estimate"), expected.params["x"], 1e-7)


@pytest.mark.parametrize("count", [0, 3])
def test_a_singleton_is_counted_as_one_whatever_its_response(regress, count):
    singleton = pd.DataFrame([(10, 0, 0.1, count)], columns=["firm", "year", "x", "y"])
    data = write("d.csv", pd.concat([balanced_panel(), singleton]))
    fit = regress.json(data, "y ~ x | firm + year", "--family", "poisson")
    assert rows_dropped_by_cause(fit) == {"singleton": 1}
