"""Comparing models: tests between nested formulas, and the leave-one-out error of `--cv`."""

from collections.abc import Sequence
from functools import partial
from itertools import product

import numpy as np

from regcli.design.coding import RESPONSE
from regcli.design.passes import Accumulator, GroupSums, run_pass
from regcli.design.rows import UsedRows
from regcli.design.sample import RowFilter
from regcli.errors import UsageError
from regcli.formula.terms import Formula, Variable, term_label
from regcli.linalg.decomposition import invert_upper
from regcli.linalg.estimates import SumsOfSquares
from regcli.linalg.problem import Problem, Residuals
from regcli.models.estimator import Analysis, Fit
from regcli.numeric.arrays import Bools, Floats, Ints, identity_outside, squares, times
from regcli.numeric.tolerances import SPANNED
from regcli.options import Analyses
from regcli.results import Note, Report, Results, ResultTable
from regcli.vcov.wald import FTest, columns_of_tests, f_test, restriction_test, wald


def with_comparisons(models: Sequence[Results], fits: Sequence[Fit]) -> Report:
    """Return the report of several fits, with a test for each pair of nested neighbours.

    A pair is tested only in the groups where both fits use the same rows.
    """
    models = list(models)
    if len({fit.frame.options.family for fit in fits}) > 1:
        return Report(models)

    numbers = []
    tests = []
    present = []
    for left in range(len(fits) - 1):
        right = left + 1
        if _given(fits[left].design.formula) != _given(fits[right].design.formula):
            continue
        fitted = ~fits[left].failures.failed & ~fits[right].failures.failed
        comparable = fitted & _use_same_rows(fits[left], fits[right])
        untested = fitted & ~comparable
        if untested.any() and _could_be_tested(fits[left], fits[right]):
            note = _different_rows_note(left + 1, right + 1, untested)
            models[right] = models[right]._replace(notes=[*models[right].notes, note])
        if not comparable.any():
            continue
        for small, large in ((left, right), (right, left)):
            test = _test(fits[small], fits[large])
            if test is not None and (comparable & (test.df > 0)).any():
                numbers.append((small + 1, large + 1))
                tests.append(test)
                present.append(comparable & (test.df > 0))
                break
    if not tests:
        return Report(models)

    columns = columns_of_tests(tests, fits[0].frame.groups, fits[0].traits.has_known_dispersion)
    smaller, larger = zip(*numbers, strict=True)
    table = ResultTable({"smaller": smaller, "larger": larger, **columns}, np.stack(present, 1))
    return Report(models, table)


def _could_be_tested(first: Fit, second: Fit) -> bool:
    """Return whether the terms alone show that two fits would be compared on the same rows."""
    small, large = sorted((first, second), key=lambda fit: len(_spanned(fit)))
    if not _spanned(small) < _spanned(large):
        return False
    is_by_loss = large.covariance.is_classical and not large.traits.is_instrumented
    return is_by_loss or small.design.formula.effects == large.design.formula.effects


def _different_rows_note(first: int, second: int, groups: Bools) -> Note:
    message = (
        f"Models ({first}) and ({second}) use different rows, so they are not compared. "
        "To fit them to the same rows, add --rows common."
    )
    return Note.always("different-rows", groups, message)


def _use_same_rows(first: Fit, second: Fit) -> Bools:
    """Return, for each group, whether two fits use exactly the same rows."""
    same_count: Bools = first.frame.rows == second.frame.rows
    if first.frame.row_filter is second.frame.row_filter or not same_count.any():
        return same_count
    sums = GroupSums(first.frame.groups, partial(_count_rows_left_out, second.frame.row_filter))
    run_pass(first.frame.as_read, first.frame.row_filter, [sums], "Comparing")
    same_rows: Bools = same_count & (sums["left_out"] == 0)
    return same_rows


def _count_rows_left_out(other: RowFilter, rows: UsedRows) -> tuple[Ints, dict[str, Floats]]:
    used = other.screen(rows.block)[0]
    left_out = np.zeros(rows.size, dtype=bool) if used is None else ~used[rows.positions]
    return rows.segments.ids, {"left_out": rows.segments.tally(left_out)}


def _test(small: Fit, large: Fit) -> FTest | None:
    """Names show most nesting. Where they do not, as for conc in C(conc), the columns do."""
    ours, theirs = small.design.formula, large.design.formula
    if large.traits.is_instrumented:  # the second stage minimises nothing that could be compared
        return _by_wald(small, large)
    is_classical = large.covariance.is_classical
    if _spanned(small) <= _spanned(large):
        test = _by_loss(small, large) if is_classical else _by_wald(small, large)
        if test is not None:
            return test
    if ours.effects != theirs.effects or not (small.estimates.rank < large.estimates.rank).any():
        return None
    if large.traits.has_link and large.effects:  # each takes its effects out with its own weights
        return None
    inside = _overlap(small, large)
    nested = small.estimates.rank - squares(inside).sum(axis=1) < SPANNED
    test = _by_loss(small, large) if is_classical else _beyond(large, inside)
    return test._replace(df=test.df * nested)


def _given(formula: Formula) -> tuple[set[str], set[str], set[str]]:
    """What two formulas must share to be compared."""
    instrumented, instruments = (
        set(map(term_label, own)) for own in (formula.instrumented, formula.instruments)
    )
    return (
        {offset.key for offset in (formula.response, *formula.offsets)},
        instrumented,
        instruments,
    )


def _overlap(small: Fit, large: Fit) -> Floats:
    """Q_large' Q_small, by one pass. Its columns have length 1 just if the one spans the other."""
    solutions = [fit.estimates.solution for fit in (large, small)]
    bases = [(solution.problem, solution.decomposition.inverse) for solution in solutions]
    sums = GroupSums(large.frame.groups, partial(_orthonormal_products, bases))
    most_rows = min(solution.problem.most_rows(expanded=True) for solution in solutions)
    run_pass(large.frame.table, large.frame.row_filter, [sums], "Comparing", most_rows)
    # Under the larger model's working weights, the smaller's basis may be orthonormal no more.
    root = np.linalg.cholesky(identity_outside(sums["small"], small.estimates.kept))
    return sums["products"] @ invert_upper(np.asarray(root, np.float64).swapaxes(1, 2))


def _orthonormal_products(
    bases: Sequence[tuple[Problem, Floats]], rows: UsedRows
) -> tuple[Ints, dict[str, Floats]]:
    working = [problem.evaluate(rows) for problem, _ in bases]
    large, small = (
        own.matrix.scaled(working[0].root_weights).transformed(to).dense
        for own, (_, to) in zip(working, bases, strict=True)
    )
    cross = rows.segments.cross
    return rows.segments.ids, {"products": cross(large, small), "small": cross(small, small)}


def _beyond(large: Fit, inside: Floats) -> FTest:
    """Wald's test of the orthonormal coefficients, in the directions that the smaller lacks."""
    estimates, covariance = large.estimates, large.covariance
    kept, coordinates = estimates.kept, estimates.decomposition.coordinates
    outside = np.eye(kept.shape[1]) * kept[:, None] - inside @ inside.swapaxes(1, 2)
    values, vectors = np.linalg.eigh(np.nan_to_num(outside))
    used, rows = values > 0.5, vectors.swapaxes(1, 2)
    orthonormal = covariance._replace(
        bread=coordinates @ covariance.working_bread, orthonormal=None
    )
    statistic = wald(orthonormal, rows, times(rows, coordinates[..., RESPONSE]) * used, used)
    return f_test(estimates, statistic, used.sum(axis=1), covariance.df)


def _by_loss(small: Fit, large: Fit) -> FTest:
    """F = (deviance of the smaller - deviance of the larger) / (df · dispersion)."""
    before, after = (fit.estimator.deviance(fit) for fit in (small, large))
    estimates, df = large.estimates, small.estimates.df_resid - large.estimates.df_resid
    gain = np.maximum(before - after, 0) / estimates.dispersion
    return f_test(estimates, gain, df, large.covariance.df)


def _by_wald(small: Fit, large: Fit) -> FTest | None:
    """Of the coefficients that the larger model adds."""
    ours, theirs = _columns(small), _columns(large)
    if small.design.formula.effects != large.design.formula.effects or not set(ours) <= set(theirs):
        return None
    added = [column_index for column, column_index in theirs.items() if column not in ours]
    rows, used = np.eye(large.design.width)[added], large.estimates.kept[:, added]
    return restriction_test(large.estimates, large.covariance, rows, np.zeros(len(added)), used)


def _columns(fit: Fit) -> dict[frozenset[tuple[str, str | None]], int]:
    coding = fit.design.coding
    return {
        frozenset((part.variable.key, part.subscript) for part in parts): column_index
        for column_index, parts in enumerate(coding.columns)
        if coding.active[:, column_index].any()
    }


def _spanned(fit: Fit) -> set[frozenset[str]]:
    """The products that a model spans, spelled so that x is found in poly(x, 2) or in x:g."""
    formula = fit.design.formula
    terms = [
        [_spans(variable, formula.intercept and len(term) == 1) for variable in term]
        for term in formula.terms
    ]
    terms += [[_dummies(name) for name in effect] for effect in formula.effects]
    if formula.intercept:
        terms.append([])
    return {frozenset(filter(None, factors)) for term in terms for factors in product(*term)}


def _spans(variable: Variable, beside_constant: bool) -> list[str]:
    if variable.factor:
        return _dummies(variable.codes_key)
    return variable.transform.spans(beside_constant) if variable.transform else [variable.key]


def _dummies(key: str) -> list[str]:
    """They span the constant too, which is spelled as nothing."""
    return [f"C({key})", ""]


class CrossValidation(Analysis):
    needs_leverage = True

    def accumulators(self, draft: Fit, asked: Analyses) -> Sequence[Accumulator]:
        if not draft.traits.is_ordinary:
            hint = "Fit one file with --save, and score another file with `regress predict`."
            raise UsageError("--cv is exact only for ordinary least squares", hint=hint)
        self._sums = GroupSums(draft.frame.groups, _left_out_squares)
        return [self._sums]

    def report(self, fit: Fit, asked: Analyses, results: Results) -> Results:
        press = self._sums["press"] * ~fit.estimates.exact
        total = SumsOfSquares(fit.estimates, fit.totals).tss
        figures = {"cv_rmse": np.sqrt(press / fit.totals.weight), "cv_r_squared": 1 - press / total}
        return results.with_added(figures)


def _left_out_squares(residuals: Residuals) -> tuple[Ints, dict[str, Floats]]:
    """NaN if a coefficient rests wholly on one row, which then has no prediction."""
    room = np.where(residuals.leverage < 1, 1 - residuals.leverage, np.nan)
    return residuals.segments.ids, {
        "press": residuals.segments.sum((residuals.pearson / room) ** 2)
    }
