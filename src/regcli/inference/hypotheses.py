"""`--test` and `--anova`: F tests of linear restrictions, and of each term.

Type II tests: what each term adds to all the others that do not contain it.

As in R's car, that is Wald's statistic for the term together with those that contain it, less the
statistic for those alone. It needs no further fit, and holds for any covariance.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from regcli.design.coding import RESPONSE
from regcli.design.design import Design
from regcli.design.naming import index_with_references, restrictions_on
from regcli.errors import DataError, join_words
from regcli.formula.restrictions import Restrictions
from regcli.formula.syntax import Node
from regcli.formula.terms import Variable, term_label
from regcli.formula.transforms import transform_of
from regcli.linalg.decomposition import from_root
from regcli.linalg.estimates import Estimates
from regcli.models.estimator import Analysis, Fit
from regcli.numeric.arrays import Bools, Floats, Ints, any_each
from regcli.numeric.tolerances import SAME_SQUARES
from regcli.options import Analyses
from regcli.results import Results, ResultTable, stacked
from regcli.vcov.covariance import Covariance
from regcli.vcov.wald import FTest, columns_of_tests, f_test, restriction_test, wald

LOGS = ("log", "log2", "log10")


def numeric_origin(variable: Variable, say: Callable[[str], str] = str) -> str:
    transform = transform_of(variable.node.bare)
    if transform and transform.origin:
        return transform.origin.format(say(transform.inner.label))
    column, value = zero_at(variable)
    return f"{say(variable.label)} is 0" if column is None else f"{say(column.label)} is {value}"


def zero_at(variable: Variable) -> tuple[Node | None, int]:
    """The column, and the value of it, that make the variable zero, if that is plain."""
    node = variable.node.bare
    logged = node.is_call(*LOGS)
    transform = transform_of(node)
    if transform and transform.origin:
        return None, 0
    rooted = logged or transform or node.kind == "power" or node.is_call("sqrt", "abs", "log1p")
    inner = node.args[0].bare if rooted else node
    return inner if inner.kind == "name" else None, int(logged)


def where_it_holds(design: Design, tested: Bools) -> NDArray[Any]:
    """For each group, what a test of these slots takes for granted; None if nothing.

    A term is read where its partners are zero, unless their interaction is tested with it.
    """
    pairs = list(zip(design.formula.terms, design.coding.term_indices, strict=True))
    inside = [set(term) for term, column_indices in pairs if tested[column_indices].any()]
    partners = dict.fromkeys(
        part
        for term, column_indices in pairs
        for variable in inside
        if variable < set(term) and not tested[column_indices].any()
        for part in term
        if part not in variable
    )
    groups = len(design.active)
    clauses = [
        [f"{part.label} is {factor.labels[level]}" for level in factor.reference]
        if (factor := design.factors.get(part.key))
        else [numeric_origin(part)] * groups
        for part in partners
    ]
    texts = [join_words(list(dict.fromkeys(own))) for own in zip(*clauses, strict=True)]
    return np.array(texts, dtype=object) if texts else np.full(groups, None)


class Hypotheses(Analysis):
    def report(self, fit: Fit, asked: Analyses, results: Results) -> Results:
        texts, groups = asked.test, fit.frame.groups
        if not texts:  # among several formulas, another has their terms
            return results
        restrictions = [restrictions_on(fit.design, text) for text in texts]
        tests = [_test(fit, *pair) for pair in zip(texts, restrictions, strict=True)]
        where = [
            where_it_holds(fit.design, any_each(restriction.rows != 0, 0))
            for restriction in restrictions
        ]
        columns = {
            "hypothesis": texts,
            **columns_of_tests(tests, groups, fit.traits.has_known_dispersion),
            "when": stacked(where, groups),
        }
        return results.with_added(tables={"tests": ResultTable.whole(columns, groups)})


def _test(fit: Fit, text: str, restrictions: Restrictions) -> FTest:
    """A baseline level counts as zero. A term's name stands for the columns that a group has."""
    design, (rows, values, of_term, named) = fit.design, restrictions
    zero = index_with_references(design)[1]
    reported = np.pad(
        fit.estimates.reported[:, : design.size], ((0, 0), (0, zero.shape[1] - design.size))
    )
    lacking = (~(reported | zero) @ named.T) & ~of_term
    if not fit.frame.options.by and lacking.any():
        column_index = int((named[~of_term] & ~(reported | zero)).any(axis=0).argmax())
        raise DataError(
            f"--test {text!r} needs {design.coding.names[column_index]}, which was dropped as collinear"
        )
    used = ~((~reported @ named.T) & of_term)
    rows = np.pad(rows, ((0, 0), (0, design.width - design.size)))
    untestable = np.asarray(lacking.any(axis=1))
    return restriction_test(fit.estimates, fit.covariance, rows, values, used, untestable)


class _Added(NamedTuple):
    chi_squared: Floats
    squares: Floats
    df: Floats


def term_test(
    estimates: Estimates, covariance: Covariance, own: Ints, containing: Ints
) -> tuple[FTest, Floats]:
    """The test and the sum of squares, from the slots of the term and of those that contain it."""
    added = _by_wald(estimates, covariance, own, containing)
    if estimates.dropped.any() and estimates.dependencies[:, own].any():
        added = _by_comparison(estimates, covariance, own, containing, added)
    test = f_test(estimates, np.maximum(added.chi_squared, 0), added.df, covariance.df)
    return test, np.where(added.df > 0, np.maximum(added.squares, 0), np.nan)


def _by_wald(estimates: Estimates, covariance: Covariance, own: Ints, containing: Ints) -> _Added:
    slopes = np.where(estimates.kept, estimates.solution.coefficients.high, 0)
    together = np.concatenate([containing, own])

    def added(by: Covariance) -> Floats:
        larger, smaller = (
            wald(by, column_indices, slopes[:, column_indices], estimates.kept[:, column_indices])
            for column_indices in (together, containing)
        )
        return larger - smaller

    inverse = estimates.decomposition.inverse
    squares = added(Covariance(inverse, inverse, None, np.ones(len(slopes)), covariance.df))
    df = estimates.kept[:, own].sum(axis=1).astype(np.float64)
    if covariance.is_classical:
        return _Added(squares / estimates.dispersion, squares, df)
    if estimates.minimum_norm:  # the slopes here are those of the kept columns
        covariance = covariance._replace(bread=covariance.working_bread)
    return _Added(added(covariance), squares, df)


def _by_comparison(
    estimates: Estimates, covariance: Covariance, own: Ints, containing: Ints, by_wald: _Added
) -> _Added:
    """A dropped column can stand in for the term, so the two models are really compared."""
    solution = estimates.solution
    with_term = solution.active.copy()
    with_term[:, containing] = False
    without_term = with_term.copy()
    without_term[:, own] = False
    larger, smaller = (
        from_root(estimates.decomposition.coordinates, active, solution.noise, solution.rows)
        for active in (with_term, without_term)
    )
    squares = smaller.remainder[:, RESPONSE] ** 2 - larger.remainder[:, RESPONSE] ** 2
    df = larger.kept.sum(axis=1, dtype=np.float64) - smaller.kept.sum(axis=1)
    same = (df == by_wald.df) & np.isclose(squares, by_wald.squares, SAME_SQUARES, 0)
    classical = squares / estimates.dispersion if covariance.is_classical else np.nan
    return _Added(np.where(same, by_wald.chi_squared, classical), squares, df)


class Anova(Analysis):
    def report(self, fit: Fit, asked: Analyses, results: Results) -> Results:
        terms, groups = fit.design.formula.terms, fit.frame.groups
        column_indices = dict(
            zip(map(frozenset, terms), fit.design.coding.term_indices, strict=True)
        )
        interactions = [term for term in column_indices if len(term) > 1]
        tests, squares = [], []
        for term, own in column_indices.items():
            containing = [
                own[:0],
                *(column_indices[other] for other in interactions if term < other),
            ]
            test, added = term_test(fit.estimates, fit.covariance, own, np.concatenate(containing))
            tests.append(test)
            squares.append(added)
        found = columns_of_tests(tests, groups, fit.traits.has_known_dispersion)
        columns = {
            "term": list(map(term_label, terms)),
            "df": found["df"],
            "sum_sq": stacked(squares, groups) * (1 if fit.traits.is_ordinary else np.nan),
            **found,
        }
        return results.with_added(tables={"anova": ResultTable.whole(columns, groups)})
