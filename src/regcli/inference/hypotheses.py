"""`--test` and `--anova`: F tests of linear restrictions, and of each term.

The analysis of variance has type II tests, which measure what a term adds to all the other terms
that do not contain it. As in R's car, the statistic is Wald's χ² for the term together with the
terms that contain it, less Wald's χ² for the containing terms alone. That needs no further fit,
and holds for any covariance.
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
from regcli.formula.terms import Term, Variable, term_columns, term_label
from regcli.formula.transforms import transform_of
from regcli.hints import Alternatives, Flag, Message
from regcli.inference.notes import source_columns
from regcli.inference.pasteable import tested_name
from regcli.linalg.decomposition import from_root
from regcli.linalg.estimates import Estimates
from regcli.models.estimator import Analysis, Fit
from regcli.numeric.arrays import Bools, Floats, Ints, any_along
from regcli.numeric.tolerances import SAME_SQUARES
from regcli.options import AnalysisOptions
from regcli.results import Note, Results, ResultTable, stack_columns
from regcli.vcov.covariance import Covariance
from regcli.vcov.wald import FTest, columns_of_tests, f_test, restriction_test, wald

LOG_FUNCTIONS = ("log", "log2", "log10")  # These are zero where their argument is 1.


# Linear restrictions


class Hypotheses(Analysis):
    """Reports an F test of each hypothesis of `--test`."""

    def report(self, fit: Fit, asked: AnalysisOptions, results: Results) -> Results:
        hypotheses = asked.test
        if not hypotheses:  # Among several formulas, another one has their terms.
            return results
        all_restrictions = [restrictions_on(fit.design, hypothesis) for hypothesis in hypotheses]

        tests = []
        conditions = []
        notes = list(results.notes)
        for hypothesis, restrictions in zip(hypotheses, all_restrictions, strict=True):
            tests.append(_test_hypothesis(fit, hypothesis, restrictions))
            tested_columns = any_along(restrictions.matrix != 0, 0)
            conditions.append(_implied_conditions(fit.design, tested_columns))
            notes += _partial_test_notes(fit.design, hypothesis, restrictions)

        n_groups = fit.frame.n_groups
        columns = {
            "hypothesis": hypotheses,
            **columns_of_tests(tests, n_groups, fit.traits.has_known_dispersion),
            "when": stack_columns(conditions, n_groups),
        }
        table = ResultTable.with_all_rows(columns, n_groups)
        return results.with_added(tables={"tests": table})._replace(notes=notes)


def _test_hypothesis(fit: Fit, hypothesis: str, restrictions: Restrictions) -> FTest:
    """Test one hypothesis in every group.

    The coefficient of a reference level counts as zero. The name of a term stands for those of
    the term's columns that a group has.
    """
    design = fit.design
    named = restrictions.named_coefficients  # (restriction, coefficient)
    is_from_term = restrictions.is_from_term  # (restriction,)

    # These are (group, coefficient), with the reference levels after the design's columns.
    _, is_reference = index_with_references(design)
    n_references = is_reference.shape[1] - design.n_coded_columns
    is_estimated = np.pad(
        fit.estimates.reported[:, : design.n_coded_columns], ((0, 0), (0, n_references))
    )
    is_unknown = ~(is_estimated | is_reference)

    needs_unknown = (is_unknown @ named.T) & ~is_from_term  # (group, restriction)
    if not fit.frame.options.by and needs_unknown.any():
        column = int((named[~is_from_term] & is_unknown).any(axis=0).argmax())
        option = Alternatives(f"--test {hypothesis!r}", f"test={hypothesis!r}")
        name = design.coding.names[column]
        raise DataError(
            Message(
                "{} cannot be tested, because {} was dropped as collinear and has no coefficient.",
                option,
                name,
            )
        )

    is_skipped = (~is_estimated @ named.T) & is_from_term
    untestable = np.asarray(needs_unknown.any(axis=1))
    matrix = np.pad(restrictions.matrix, ((0, 0), (0, design.width - design.n_coded_columns)))
    return restriction_test(
        fit.estimates, fit.covariance, matrix, restrictions.values, ~is_skipped, untestable
    )


def _partial_test_notes(design: Design, hypothesis: str, restrictions: Restrictions) -> list[Note]:
    """Note that a test of a predictor leaves out some of its terms, such as its square."""
    is_named = restrictions.matrix != 0
    if restrictions.values.any() or (is_named.sum(axis=1) > 1).any():
        return []  # It says something other than that some coefficients are zero.
    tested, untested = _split_terms(design, any_along(is_named, 0))

    # A test of a power alone is a test of curvature, and is meant that way.
    predictors = [
        term[0] for term in tested if len(term) == 1 and term[0].node.unwrapped.kind != "power"
    ]
    omitted = [term for term in untested if any(_depends_on(term, one) for one in predictors)]
    if all(len(term) > 1 for term in omitted):
        return []  # The condition under which the test holds already mentions any interactions.

    complete = Flag("--test", ", ".join([hypothesis, *map(tested_name, omitted)]))
    statement = (
        f"The test of {hypothesis} does not include {join_words(list(map(term_label, omitted)))}."
    )
    advice = Message("To test these terms together, use {}", complete)
    return [Note("partial-test", np.ones(len(design.active), bool), lambda _: statement, advice)]


def _depends_on(term: Term, variable: Variable) -> bool:
    """Return whether a term uses all the columns of a variable, or lags of them."""
    sources = {source for name in term_columns(term) for source in source_columns(name)}
    return sources.issuperset(variable.column_names)


def _split_terms(design: Design, tested_columns: Bools) -> tuple[list[Term], list[Term]]:
    """Return the terms that have a tested column, and the other terms."""
    tested = []
    untested = []
    for term, columns in zip(design.formula.terms, design.coding.term_indices, strict=True):
        if tested_columns[columns].any():
            tested.append(term)
        else:
            untested.append(term)
    return tested, untested


# Where a test inside an interaction holds


def _implied_conditions(design: Design, tested_columns: Bools) -> NDArray[Any]:
    """Return for each group the condition under which a test holds, such as `g is east`, or None.

    The coefficients of a term describe its effect where the variables that it interacts with are
    zero or at their reference level. A test of them holds only there, unless the interaction is
    tested too.
    """
    n_groups = len(design.active)
    clauses_by_partner = []
    for partner in _untested_partners(design, tested_columns):
        factor = design.factors.get(partner.key)
        if factor is None:
            clauses = [describe_zero_point(partner)] * n_groups
        else:
            clauses = [f"{partner.label} is {factor.labels[level]}" for level in factor.reference]
        clauses_by_partner.append(clauses)

    if not clauses_by_partner:
        return np.full(n_groups, None)
    clauses_by_group = zip(*clauses_by_partner, strict=True)
    conditions = [join_words(list(dict.fromkeys(clauses))) for clauses in clauses_by_group]
    return np.array(conditions, dtype=object)


def _untested_partners(design: Design, tested_columns: Bools) -> list[Variable]:
    """List the variables that interact with a tested term in an interaction that is not tested."""
    tested_terms, untested_terms = _split_terms(design, tested_columns)
    partners: list[Variable] = []
    for untested in untested_terms:
        for tested in tested_terms:
            if set(tested) < set(untested):
                partners.extend(variable for variable in untested if variable not in tested)
    return list(dict.fromkeys(partners))


def describe_zero_point(variable: Variable, relabel: Callable[[str], str] = str) -> str:
    """Say where a numeric variable is zero, as in `b is 1` for log(b).

    `relabel` gives the name to show for a column or variable.
    """
    transform = transform_of(variable.node.unwrapped)
    if transform and transform.origin_phrase:
        return transform.origin_phrase.format(relabel(transform.argument.label))
    column, value = zero_point(variable)
    if column is None:
        return f"{relabel(variable.label)} is 0"
    return f"{relabel(column.label)} is {value}"


def zero_point(variable: Variable) -> tuple[Node | None, int]:
    """Return the column, and the value of that column, at which a variable is zero.

    The column is None unless the variable is a column or a simple function of one.
    """
    node = variable.node.unwrapped
    transform = transform_of(node)
    if transform and transform.origin_phrase:
        return None, 0

    is_log = node.is_call(*LOG_FUNCTIONS)
    keeps_zero = transform or node.kind == "power" or node.is_call("sqrt", "abs", "log1p")
    argument = node.args[0].unwrapped if is_log or keeps_zero else node
    column = argument if argument.kind == "name" else None
    value = 1 if is_log else 0
    return column, value


# The analysis of variance


class _Contribution(NamedTuple):
    """What a term adds to the terms that do not contain it. Each field has the shape (group,)."""

    chi_squared: Floats
    sum_of_squares: Floats
    df: Floats


class Anova(Analysis):
    """Reports a type II test of each term."""

    def report(self, fit: Fit, asked: AnalysisOptions, results: Results) -> Results:
        terms = fit.design.formula.terms
        term_indices = fit.design.coding.term_indices
        columns_by_term = dict(zip(map(frozenset, terms), term_indices, strict=True))
        interactions = [term for term in columns_by_term if len(term) > 1]

        tests = []
        sums_of_squares = []
        for term, own_columns in columns_by_term.items():
            containing = [columns_by_term[other] for other in interactions if term < other]
            no_columns = own_columns[:0]  # np.concatenate needs at least one array
            containing_columns = np.concatenate([no_columns, *containing])
            test, sum_of_squares = _test_term(fit, own_columns, containing_columns)
            tests.append(test)
            sums_of_squares.append(sum_of_squares)

        n_groups = fit.frame.n_groups
        sum_sq = stack_columns(sums_of_squares, n_groups)
        if not fit.traits.is_ordinary:
            sum_sq = np.full_like(sum_sq, np.nan)
        test_columns = columns_of_tests(tests, n_groups, fit.traits.has_known_dispersion)
        columns = {
            "term": [term_label(term) for term in terms],
            "df": test_columns["df"],  # named here so that it comes before the sum of squares
            "sum_sq": sum_sq,
            **test_columns,
        }
        return results.with_added(tables={"anova": ResultTable.with_all_rows(columns, n_groups)})


def _test_term(fit: Fit, own_columns: Ints, containing_columns: Ints) -> tuple[FTest, Floats]:
    """Return a term's type II test and its sum of squares.

    `containing_columns` are the columns of the interactions that contain the term.
    """
    estimates = fit.estimates
    covariance = fit.covariance
    added = _contribution_by_wald(estimates, covariance, own_columns, containing_columns)
    if estimates.dropped.any() and estimates.dependencies[:, own_columns].any():
        added = _contribution_by_refitting(
            estimates, covariance, own_columns, containing_columns, added
        )

    test = f_test(estimates, np.maximum(added.chi_squared, 0), added.df, covariance.df)
    sum_of_squares = np.where(added.df > 0, np.maximum(added.sum_of_squares, 0), np.nan)
    return test, sum_of_squares


def _contribution_by_wald(
    estimates: Estimates, covariance: Covariance, own_columns: Ints, containing_columns: Ints
) -> _Contribution:
    """Measure what a term adds by the difference of two Wald statistics."""
    kept = estimates.kept
    coefficients = np.where(kept, estimates.solution.coefficients.high, 0)
    all_columns = np.concatenate([containing_columns, own_columns])

    def wald_difference(under: Covariance) -> Floats:
        with_term = wald(under, all_columns, coefficients[:, all_columns], kept[:, all_columns])
        without_term = wald(
            under,
            containing_columns,
            coefficients[:, containing_columns],
            kept[:, containing_columns],
        )
        return with_term - without_term

    # Under the covariance inverse(X'X), Wald's statistic is a sum of squares.
    inverse = estimates.decomposition.inverse
    unscaled = Covariance(inverse, inverse, None, np.ones(len(coefficients)), covariance.df)
    sum_of_squares = wald_difference(unscaled)
    df = kept[:, own_columns].sum(axis=1).astype(np.float64)
    if covariance.is_classical:
        return _Contribution(sum_of_squares / estimates.dispersion, sum_of_squares, df)

    if estimates.minimum_norm:
        # The coefficients above are those of the kept columns, not of the minimum-norm solution.
        covariance = covariance._replace(bread=covariance.working_bread)
    return _Contribution(wald_difference(covariance), sum_of_squares, df)


def _contribution_by_refitting(
    estimates: Estimates,
    covariance: Covariance,
    own_columns: Ints,
    containing_columns: Ints,
    by_wald: _Contribution,
) -> _Contribution:
    """Measure what a term adds by solving the models with and without it, which takes no pass.

    This is needed under collinearity, where a dropped column can stand in for the term. A robust
    test exists only in the groups where the result agrees with `by_wald`.
    """
    solution = estimates.solution
    with_term = solution.active.copy()
    with_term[:, containing_columns] = False
    without_term = with_term.copy()
    without_term[:, own_columns] = False

    coordinates = estimates.decomposition.coordinates
    larger = from_root(coordinates, with_term, solution.noise, solution.rows)
    smaller = from_root(coordinates, without_term, solution.noise, solution.rows)
    sum_of_squares = (
        smaller.residual_norms[:, RESPONSE] ** 2 - larger.residual_norms[:, RESPONSE] ** 2
    )
    df = larger.kept.sum(axis=1, dtype=np.float64) - smaller.kept.sum(axis=1)

    same_squares = np.isclose(sum_of_squares, by_wald.sum_of_squares, rtol=SAME_SQUARES, atol=0)
    agrees_with_wald = (df == by_wald.df) & same_squares
    from_squares = sum_of_squares / estimates.dispersion if covariance.is_classical else np.nan
    chi_squared = np.where(agrees_with_wald, by_wald.chi_squared, from_squares)
    return _Contribution(chi_squared, sum_of_squares, df)
