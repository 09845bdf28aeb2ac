"""Every note and verdict: data that calls for it, and ordinary data that does not."""

import numpy as np
import pandas as pd
import pytest
from support import codes, synthetic, write

from regcli import glossary


def changed(**columns):
    return write("d.csv", synthetic().assign(**columns))


def first(values, value):
    return np.where(np.arange(len(values)) == 0, value, values)


def one_missing_value():
    return changed(b=lambda d: first(d.b, np.nan))


def separated_by_effects():
    """Only the first row joins the two halves of the data, and its response is zero."""
    half = np.arange(240) // 120
    return changed(y=lambda d: first(d.w, 0), f=half, t=first(half, 1))


def two_sheets():
    with pd.ExcelWriter("d.xlsx") as book:
        for name in ("one", "two"):
            synthetic().to_excel(book, sheet_name=name, index=False)
    return "d.xlsx"


def top_coded():
    synthetic().to_stata("d.dta", value_labels={"firm": {19: "or more"}})
    return "d.dta"


def many_levels():
    rng = np.random.default_rng(0)
    frame = synthetic(rows=20_000).assign(
        firm=rng.integers(2000, size=20_000), year=rng.integers(2000, size=20_000)
    )
    return write("d.csv", frame)


def chessboard():
    """Scores that cancel within each row and column leave only the subtracted term."""
    rows, columns = np.divmod(np.arange(64), 8)
    frame = pd.DataFrame({"y": (-1.0) ** (rows + columns), "r": rows, "c": columns})
    return write("d.csv", frame.assign(x=np.random.default_rng(0).normal(size=64)))


NOTED = {
    "missing-values": lambda: (changed(a=lambda d: first(d.a, np.nan)), "y ~ a"),
    "zero-weights": lambda: (changed(w=lambda d: first(d.w, 0)), "y ~ a", "--weights", "w"),
    "singletons": lambda: (changed(firm=lambda d: first(d.firm, 500)), "y ~ a | firm"),
    "no-variation": lambda: (changed(), "I(a > 9 & firm > 0) ~ b | firm", "--family", "logit"),
    "separation": lambda: (separated_by_effects(), "y ~ a | f + t", "--family", "poisson"),
    "binary-response": lambda: (changed(), "I(a > 10) ~ a"),
    "overdispersed": lambda: (changed(), "I(firm^2) ~ a", "--family", "poisson"),
    "trials": lambda: (changed(), "I(b / 5) ~ a", "--family", "logit", "--se", "classical"),
    "few-rows": lambda: (changed(h=lambda d: first(d.h, "maybe")), "b ~ h", "--family", "poisson"),
    "short-panel": lambda: (changed(), "log(b) ~ lag(log(b)) | firm", "--time", "line"),
    "not-instrumented": lambda: (changed(), "y ~ a:b | a ~ c"),
    "missing-periods": lambda: (changed(t=np.arange(240) * 5 // 4), "y ~ lag(a)", "--time", "t"),
    "weak-instruments": lambda: (changed(), "y ~ 1 | a ~ c"),
    "pi-column": lambda: (changed(pi=lambda d: d.b), "y ~ sin(pi*a)"),
    "common-rows": lambda: (one_missing_value(), "y ~ a + b", "y ~ a", "--rows", "common"),
    "different-rows": lambda: (one_missing_value(), "y ~ a", "y ~ a + b"),
    "collinear": lambda: (changed(b=lambda d: 2 * d.a), "y ~ a + b"),
    "exact-fit": lambda: (changed(y=lambda d: 2 * d.a), "y ~ a"),
    "no-residual-df": lambda: (write("d.csv", "y,a\n1,2\n3,5\n"), "y ~ a"),
    "uncentred": lambda: (changed(), "y ~ 0 + a"),
    "ill-conditioned": lambda: (changed(b=lambda d: d.a + 1e-6 * d.c), "y ~ a + b"),
    "few-clusters": lambda: (changed(), "y ~ a", "--cluster", "g"),
    "covariance-adjusted": lambda: (chessboard(), "y ~ x", "--cluster", "r", "--cluster", "c"),
    "no-leverage": lambda: (many_levels(), "y ~ a | firm + year", "--diagnose"),
    "no-cv": lambda: (changed(h=lambda d: first(d.h, "maybe")), "y ~ h", "--cv"),
    "label-case": lambda: (changed(h=lambda d: first(d.h, "Yes")), "y ~ h"),
    "label-merged": lambda: (changed(k=["1", "1.0", "2"] * 80), "y ~ C(k)"),
    "unknown-label": lambda: (changed(), "y ~ a", "--where", "g != 'nort'"),
    "repeated-file": lambda: (changed(), "d.csv", "y ~ a"),
    "units-row": lambda: (write("d.csv", "y,a\nkg,m\n1,2\n3,5\n4,4\n"), "y ~ a"),
    "header-again": lambda: (write("d.csv", "y,a\n1,2\n3,5\n" * 2), "y ~ a"),
    "value-labels": lambda: (top_coded(), "y ~ firm"),
    "sheet": lambda: (two_sheets(), "y ~ a"),
}
FLAGGED = {
    "heteroscedastic": lambda x, z, e: (x, z, x + e * np.exp(x)),
    "nonlinear": lambda x, z, e: (x, z, x + x**2 + e),
    "autocorrelated": lambda x, z, e: (x, z, x + np.cumsum(e)),
    "high-vif": lambda x, z, e: (x, x + z / 10, x + e),
    "influential": lambda x, z, e: (first(x, 20), z, x + e),
    "outliers": lambda x, z, e: (x, z, x + first(e, 8)),
}


@pytest.mark.parametrize("code", glossary.NOTES)
def test_each_note(regress, code):
    report = regress.json(*NOTED[code]())
    assert code in codes(report["models"][-1] if "models" in report else report)


def test_ordinary_data_gets_no_note(regress):
    assert codes(regress.json(changed(), "y ~ a + g | firm")) == []


@pytest.mark.parametrize("code", glossary.VERDICTS)
def test_each_verdict(regress, code):
    def flagged(x, z, y):
        write("d.csv", pd.DataFrame({"x": x, "z": z, "y": y}))
        verdicts = regress.json("d.csv", "y ~ x + z", "--diagnose")["diagnostics"]
        return [row["code"] for row in verdicts if row["flagged"]]

    x, z, e = np.random.default_rng(1).normal(size=(3, 300))
    assert flagged(x, z, x + e) == []
    assert code in flagged(*FLAGGED[code](x, z, e))
