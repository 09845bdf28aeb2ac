"""F tests between neighbouring formulas, where one is nested in the other."""

from collections.abc import Sequence
from itertools import product

import numpy as np

from regcli.estimate.fitting import Estimate
from regcli.formula.variables import Variable
from regcli.results.records import ResultTable
from regcli.stats.inference import FTest, nested_test, restriction_test


def compare_neighbours(estimates: Sequence[Estimate]) -> ResultTable | None:
    numbers, tests, present = [], [], []
    for left in range(len(estimates) - 1):
        for small, large in ((left, left + 1), (left + 1, left)):
            test = _test(estimates[small], estimates[large])
            if test is not None and (test.df > 0).any():
                numbers.append((small + 1, large + 1))
                tests.append(test)
                fitted = ~estimates[small].failures.failed & ~estimates[large].failures.failed
                present.append(fitted & (test.df > 0))
                break
    if not tests:
        return None
    columns = {name: np.stack([getattr(t, name) for t in tests], axis=1) for name in FTest._fields}
    smaller, larger = zip(*numbers, strict=True)
    return ResultTable({"smaller": smaller, "larger": larger, **columns}, np.stack(present, axis=1))


def _test(small: Estimate, large: Estimate) -> FTest | None:
    lesser, greater = small.design.formula, large.design.formula
    if lesser.response.key != greater.response.key:
        return None
    if not _spanned(small) <= _spanned(large):
        return None
    if large.covariance.meat is None:
        return nested_test(small.fit, large.fit)
    # With robust errors the test is Wald's, of the coefficients that the larger model adds.
    ours, theirs = _columns(small), _columns(large)
    if lesser.effects != greater.effects or not set(ours) <= set(theirs):
        return None
    added = [slot for column, slot in theirs.items() if column not in ours]
    rows = np.eye(large.design.width)[added]
    return restriction_test(
        large.fit, large.covariance, rows, np.zeros(len(added)), large.fit.kept[:, added]
    )


def _columns(estimate: Estimate) -> dict[frozenset[tuple[str, str | None, int]], int]:
    coding = estimate.design.coding
    return {
        frozenset((part.variable.key, part.level, part.power) for part in parts): slot
        for slot, parts in enumerate(coding.columns)
        if coding.active[:, slot].any()
    }


def _spanned(estimate: Estimate) -> set[frozenset[str]]:
    """The products that a model spans, spelled so that x is found in poly(x, 2) or in x:g."""
    formula, factors = estimate.design.formula, estimate.design.factors
    terms = [
        [
            [f"C({factors[v.key].key})", ""]
            if v.key in factors
            else _atoms(v, formula.intercept and len(term) == 1)
            for v in term
        ]
        for term in formula.terms
    ]
    terms += [[[f"C({name})", ""] for name in effect] for effect in formula.effects]
    terms += [[]] if formula.intercept else []
    return {frozenset(filter(None, atoms)) for term in terms for atoms in product(*term)}


def _atoms(variable: Variable, shiftable: bool) -> list[str]:
    """Orthogonal polynomials span the raw powers only beside a constant."""
    if not variable.degree or (variable.orthogonal and not shiftable):
        return [variable.key]
    base = variable.inner.key
    return [base, *(f"{base}^{power}" for power in range(2, variable.degree + 1))]
