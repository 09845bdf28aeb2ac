"""Terms that have a value in spite of a gap, against the same columns made by pandas."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st
from support import close, column, synthetic, write

TERMS = {
    "ifelse(is.na(a), 0, a)": lambda d: d.a.fillna(0),
    "is.na(a)": lambda d: d.a.isna(),
    "is.na(g)": lambda d: d.g.isna(),
    "I(g %in% c('east', 'west'))": lambda d: d.g.isin(["east", "west"]),
    "I(!floor(b) %in% c(1, 3))": lambda d: ~(d.b // 1).isin([1, 3]),
    "ifelse(h == 'no', a^2, b)": lambda d: (d.a**2).where(d.h == "no", d.b),
    "ifelse(b > 2, w, year)": lambda d: d.w.where(d.b > 2, d.year).where(d.b.notna()),
    "I(a > 10 | b > 3)": lambda d: (d.a.astype("Float64") > 10) | (d.b.astype("Float64") > 3),
    "sqrt(b)": lambda d: d.b**0.5,
}


def with_gaps(seed=0):
    frame, rng = synthetic(seed), np.random.default_rng(seed)
    return frame.assign(**{name: frame[name].mask(rng.random(240) < 0.15) for name in "abg"})


@given(
    st.integers(0, 1000),
    st.lists(st.sampled_from(list(TERMS)), min_size=1, max_size=4, unique=True),
)
def test_only_an_undefined_term_drops_a_row(regress, seed, terms):
    frame = with_gaps(seed)
    made = pd.DataFrame({f"t{n}": TERMS[own](frame).astype(float) for n, own in enumerate(terms)})
    theirs = smf.ols("y ~ " + " + ".join(made), made.assign(y=frame.y)).fit()
    fit = (write("d.csv", frame), "y ~ " + " + ".join(terms), "--block-size", 3000)
    record = regress.json(*fit, "--save", "m.json")
    close([record["nobs"], record["rss"]], [theirs.nobs, theirs.ssr])
    fitted = column(regress.json("predict", "m.json", "d.csv"), "fitted", "predictions")
    close(fitted, theirs.fittedvalues.reindex(frame.index), 1e-8, 1e-9)


def test_where_and_slopes(regress):
    frame = with_gaps()
    rows = frame[~frame.g.isin(["east"])]
    fit = (write("d.csv", frame), "y ~ ifelse(is.na(a), 0, log(a))", "--slopes", "a")
    record = regress.json(*fit, "--where", "!g %in% c('east')")
    slope = np.polyfit(np.log(rows.a).fillna(0), rows.y, 1)[0]
    close(column(record, "estimate", "slopes"), [slope * (1 / rows.a).fillna(0).mean()])


def test_a_group_of_nothing_but_gaps_is_saved(regress):
    frame = synthetic().assign(a=lambda own: own.a.where(own.h == "no"))
    data = write("d.csv", frame)
    regress.ok(data, "y ~ center(ifelse(is.na(a), b, a))", "--by", "h", "--save", "m.json")
    fitted = column(regress.json("predict", "m.json", data), "fitted", "predictions")
    rows = frame.h == "yes"
    close(fitted[rows], smf.ols("y ~ b", frame[rows]).fit().fittedvalues)
    assert regress("check", data, "--baseline", "m.json").status == 0


@pytest.mark.parametrize(
    ("where", "cause"),
    [
        ("year %in% 2010", "takes a list"),
        ("year %in% c()", "takes a list"),
        ("year %% 2 %in% c(0)", "two ways"),
        ("g %in% c('east', 2)", "only numbers"),
        ("g %in% c(east)", "quotes"),
        ("ifelse(a > 1, 1) > 0", "two values"),
    ],
)
def test_slips(regress, where, cause):
    assert cause in regress.refused(
        write("d.csv", synthetic()), "y ~ a", "--where", where, status=2
    )
