"""Finding a change to the formula that would improve the fit, so that the advice can name it.

Each candidate is one further column z, such as a square. With z̃ the part of z that the model's
predictors and fixed effects do not explain, adding z lowers the RSS by (z'e)² / z̃'z̃. So one pass
compares all candidates without refitting. In a GLM the same number is a score statistic.

The square of a binary predictor has z̃ = 0, as does a term that the model already contains, and the
log of zero is not finite. Such candidates are never chosen.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import combinations
from typing import NamedTuple

import numpy as np

from regcli.design.coding import CodedTerm
from regcli.design.design import Design, RowScope
from regcli.design.matrix import Matrix
from regcli.design.passes import GroupSums, LevelPart, LevelSums, run_pass, sums_by_level
from regcli.design.rows import UsedRows
from regcli.diagnostics.influence import Outliers
from regcli.diagnostics.residual_tests import Diagnostics, absorbed_products, to_orthonormal_basis
from regcli.formula.syntax import Node
from regcli.formula.terms import Variable, make_variable, term_columns
from regcli.inference.pasteable import spelled
from regcli.linalg.problem import ResidualMaker, Residuals
from regcli.models.estimator import Fit, ResidualPassNeeds
from regcli.models.fitting import fit_formula
from regcli.models.residual_moments import residual_shape
from regcli.numeric.arrays import Bools, Floats, Ints, diagonal, matvec, sum_squares
from regcli.numeric.double_double import to_double
from regcli.numeric.tolerances import REDUNDANT_REGRESSOR
from regcli.options import AnalysisOptions
from regcli.results import Results

_LOGARITHMS = ("log", "log2", "log10", "log1p", "asinh")

# A change that needs fewer coefficients wins a close contest.
_LOG_PREFERENCE = 1.25
_CUBIC_PREFERENCE = 0.7

_MAX_INTERACTION_DF = 30

# These bound the time and the memory of the pass.
_MAX_CURVED_TERMS = 20
_MAX_CROSSED_TERMS = 8
_MAX_SUMS = 2**22  # candidates times the groups' columns, or times the levels of fixed effects
_MIN_CANDIDATES = 9
_BLOCK_ROWS = 2**14

_Column = Callable[[Residuals], Floats]  # runs on the workers, so it must be picklable


class _Candidate(NamedTuple):
    """A change to the predictors, and the column that it adds."""

    action: str
    column: _Column
    replaced_index: int | None = None  # the design column that it takes the place of
    is_possible: Bools | bool = True  # in each group
    preference: float = 1  # multiplies its gain


class Change(NamedTuple):
    """A change to the formula, and how much it helps in one group."""

    action: str  # completes the sentence "Try ..."
    gain: float  # the share of the RSS that it removes, or 0 if the change cannot be made


class FormulaChanges:
    """Finds each group's best change to the predictors, and the gain from a logged response."""

    def __init__(self, fit: Fit) -> None:
        self._fit = fit
        n_groups = fit.frame.n_groups
        n_levels = sum(len(effect.counts) for effect in fit.effects.effects) if fit.effects else 0
        most_candidates = _MAX_SUMS // max(n_groups * fit.design.width, n_levels)
        candidates = [*_curves(fit), *_interactions(fit)]
        if not (fit.estimates.has_effects or fit.design.formula.spans_constant):
            candidates.insert(0, _Candidate("adding an intercept", _ones))
        self._candidates = candidates[: max(most_candidates, _MIN_CANDIDATES)]

        # The last column is the log of the response.
        columns = [*(candidate.column for candidate in self._candidates), _log_response]
        self._sums, absorbed = _sum_products(fit, columns)
        products_by_candidate = self._sums["x'z"].swapaxes(0, 1)
        self._coordinates = np.stack(  # (group, candidate, column)
            [to_orthonormal_basis(fit.estimates, products) for products in products_by_candidate],
            axis=1,
        )
        self._unexplained = self._sums["z'z"] - absorbed - sum_squares(self._coordinates)
        self._gains = [self._gain(index) for index in range(len(self._candidates))]
        self._log_response_gains = self._log_response_gain()

    def of_predictors(self, group: int) -> Change:
        """Return the change to the predictors that helps most."""
        changes = [
            Change(candidate.action, gains[group])
            for candidate, gains in zip(self._candidates, self._gains, strict=True)
        ]
        return max(changes, key=lambda change: change.gain, default=Change("", 0))

    def of_response(self, group: int) -> Change:
        """Return the change to the log of the response."""
        response = spelled(self._fit.design.formula.response.node.unwrapped)
        return Change(f"log({response}) as the response", self._log_response_gains[group])

    def _gain(self, index: int) -> Floats:
        """Return the share of each group's RSS that a candidate removes."""
        candidate = self._candidates[index]
        unexplained = self._unexplained[:, index]
        gain = self._sums["z'e"][:, index] ** 2 / unexplained
        if candidate.replaced_index is not None:
            gain -= self._loss(index, candidate.replaced_index)

        is_defined = self._sums["undefined"][:, index] == 0
        is_new = unexplained > REDUNDANT_REGRESSOR * self._sums["z'z"][:, index]
        is_useful = candidate.is_possible & is_defined & is_new & (gain > 0)
        return np.where(is_useful, candidate.preference * gain / self._fit.squared_residuals, 0)

    def _loss(self, index: int, replaced_index: int) -> Floats:
        """Return the rise in the RSS from removing a column, once a candidate has been added."""
        estimates = self._fit.estimates
        inverse = estimates.decomposition.inverse
        unexplained = self._unexplained[:, index]
        overlap = matvec(inverse, self._coordinates[:, index])[:, replaced_index]
        added_coefficient = self._sums["z'e"][:, index] / unexplained
        coefficient = estimates.values[:, replaced_index] - added_coefficient * overlap
        variance = sum_squares(inverse[:, replaced_index]) + overlap**2 / unexplained
        loss: Floats = coefficient**2 / variance
        return loss

    def _log_response_gain(self) -> Floats:
        """Compare the likelihoods of the response and of its log, as Box and Cox do.

        That is a comparison of the two RSS, after the log is multiplied by the geometric mean.
        """
        fit = self._fit
        formula = fit.design.formula
        is_logged = any(node.is_call(*_LOGARITHMS) for node in formula.response.node.walk())
        if is_logged or formula.offsets or not fit.traits.is_ordinary:
            return np.zeros(fit.frame.n_groups)
        geometric_mean = np.exp(self._sums["z'1"][:, -1] / fit.estimates.nobs)
        rss_of_log = self._unexplained[:, -1] * geometric_mean**2
        gain = 1 - rss_of_log / fit.squared_residuals
        return np.where((gain > 0) & (self._sums["undefined"][:, -1] == 0), gain, 0)


def diagnose_log_response(fit: Fit) -> Results:
    """Fit the log of the response to the same rows, and return its tests and its outliers."""
    formula = fit.design.formula
    response = formula.response.node
    logged = make_variable(Node("call", response.span, "log", (response,)))

    # The tests do not depend on the standard errors, so the cheapest kind is used.
    request = fit.frame.request
    options = request.options._replace(se=None, cluster=())
    frame = fit.frame._replace(request=request._replace(options=options))

    asked = AnalysisOptions()
    analyses = [Diagnostics(), Outliers()]
    gatherers = [partial(analysis.accumulators, asked=asked) for analysis in analyses]
    needs = ResidualPassNeeds(gatherers, leverage=True)
    refit = fit_formula(frame, formula._replace(response=logged), fit.effects, needs)

    results = Results({}, frame.group_labels, refit.failures.failed, refit.failures.headline)
    results = results.with_added(residual_shape(refit.estimates, refit.moments))
    for analysis in analyses:
        results = analysis.report(refit, asked, results)
    return results


# The candidates


def _main_effects(fit: Fit) -> list[CodedTerm]:
    return [coded for coded in fit.design.coding.terms if len(coded.term) == 1]


def _curves(fit: Fit) -> Iterator[_Candidate]:
    """Yield the next power of each numeric predictor, and its log where that can replace it."""
    formula = fit.design.formula
    keys = {variable.key for variable in formula.variables}
    numeric_terms = [coded for coded in _main_effects(fit) if coded.term[0].is_smooth]
    for coded in numeric_terms[:_MAX_CURVED_TERMS]:
        (variable,) = coded.term
        text = spelled(variable.node)
        if variable.node.is_call("poly"):
            degree = variable.width + 1
            action = f"replacing {text} with poly({spelled(variable.expression)}, {degree})"
            yield _Candidate(action, _power(fit, make_variable(variable.expression), degree))
        elif variable.column or variable.node.is_call(*_LOGARITHMS, "center", "scale"):
            degree = 2
            while f"{variable.key}^{degree}" in keys:
                degree += 1
            yield _Candidate(f"adding {text}^{degree}", _power(fit, variable, degree))
            if degree == 2:
                # An S-shaped curve needs the cube. With the square as well, the gain is no less.
                cube = _power(fit, variable, 3)
                action = f"adding {text}^2 + {text}^3"
                yield _Candidate(action, cube, preference=_CUBIC_PREFERENCE)

        if variable.column and _can_be_logged(fit, variable.column):
            log = partial(_log, fit.design, variable)
            index = int(coded.column_indices[0])
            yield _Candidate(
                f"replacing {text} with log({text})", log, index, preference=_LOG_PREFERENCE
            )


def _can_be_logged(fit: Fit, name: str) -> bool:
    """Return whether a column is a plain number that only one term uses."""
    n_uses = sum(name in term_columns(term) for term in fit.design.formula.terms)
    return n_uses == 1 and fit.frame.table.columns[name].kind == "number"


def _power(fit: Fit, variable: Variable, degree: int) -> _Column:
    """Return a power of a variable. Standardising it first keeps the digits of the sums."""
    index = {described.key: index for described, index in fit.design.described}[variable.key]
    has_constant = fit.estimates.spans_constant | fit.estimates.has_effects
    centre = fit.totals.means[:, index] * has_constant
    return partial(
        _standardised_power, fit.design, variable, centre, fit.totals.sds[:, index], degree
    )


def _interactions(fit: Fit) -> Iterator[_Candidate]:
    """Yield the interaction of each pair of main effects.

    Its column is the product of what the two terms contribute to the fit, as in Tukey's test of
    additivity. That is one column even for categorical predictors.
    """
    estimates = fit.estimates
    coefficients = np.nan_to_num(estimates.values) * estimates.reported
    has_constant = estimates.spans_constant | estimates.has_effects

    def contribution(coded: CodedTerm) -> _Column:
        indices = coded.column_indices
        mean = (fit.totals.means[:, indices] * coefficients[:, indices]).sum(axis=1)
        return partial(_contribution, fit.design, coded, coefficients, mean * has_constant)

    # A column that has several terms, such as x and x^2, is represented by the first one.
    by_columns: dict[tuple[str, ...], CodedTerm] = {}
    for coded in _main_effects(fit):
        by_columns.setdefault(tuple(term_columns(coded.term)), coded)

    for first, second in combinations(list(by_columns.values())[:_MAX_CROSSED_TERMS], 2):
        df = estimates.kept[:, first.column_indices].sum(axis=1)
        df = df * estimates.kept[:, second.column_indices].sum(axis=1)
        yield _Candidate(
            f"adding the interaction {spelled(first.term[0].node)}:{spelled(second.term[0].node)}",
            partial(_product, contribution(first), contribution(second)),
            is_possible=df <= np.minimum(_MAX_INTERACTION_DF, estimates.df_resid / 2),
        )


# The columns of the candidates, for one block


def _values(design: Design, variable: Variable, residuals: Residuals) -> Floats:
    scope = RowScope(residuals.rows, design.comparisons, design.learned)
    return to_double(scope.columns_of(variable)[0])


def _standardised_power(
    design: Design,
    variable: Variable,
    centre: Floats,
    scale: Floats,
    degree: int,
    residuals: Residuals,
) -> Floats:
    by_row = residuals.segments.broadcast
    standardised: Floats = (_values(design, variable, residuals) - by_row(centre)) / by_row(scale)
    return standardised**degree


def _log(design: Design, variable: Variable, residuals: Residuals) -> Floats:
    logs: Floats = np.log(_values(design, variable, residuals))
    return logs


def _log_response(residuals: Residuals) -> Floats:
    logs: Floats = np.log(residuals.observed)
    return logs


def _ones(residuals: Residuals) -> Floats:
    return np.ones(residuals.segments.rows)


def _contribution(
    design: Design, coded: CodedTerm, coefficients: Floats, mean: Floats, residuals: Residuals
) -> Floats:
    values = design.term_matrix([coded], residuals.rows).times_in_doubles(coefficients)
    centred: Floats = values - residuals.segments.broadcast(mean)
    return centred


def _product(first: _Column, second: _Column, residuals: Residuals) -> Floats:
    return first(residuals) * second(residuals)


# The pass


class _Block(NamedTuple):
    """A block's residuals, and the values of the candidate terms in its rows."""

    residuals: Residuals
    columns: Floats  # (candidate, row), with zero in place of a value that is not finite
    is_undefined: Bools  # (candidate, row)


def _sum_products(fit: Fit, columns: Sequence[_Column]) -> tuple[GroupSums, Floats | float]:
    """Return the candidates' sums, and the part of each z'z that the fixed effects explain."""
    sums = GroupSums(fit.frame.n_groups, _block_products)
    by_level = {}
    effects = fit.effects.effects if fit.effects else ()
    for effect in effects:
        measure = partial(_block_sums_by_level, effect.key)
        by_level[effect.key] = LevelSums(len(columns), len(effect.counts), measure)

    maker = fit.residual_maker
    run_pass(
        fit.frame.table,
        maker.problem.row_filter,
        [sums, *by_level.values()],
        "Trying other terms",
        min(maker.problem.max_block_rows(maker.ill_conditioned), _BLOCK_ROWS),
        partial(_evaluate_block, maker, columns),
    )
    if not by_level:
        return sums, 0.0
    return sums, diagonal(absorbed_products(fit, by_level))


def _evaluate_block(maker: ResidualMaker, columns: Sequence[_Column], rows: UsedRows) -> _Block:
    residuals = maker.residuals_of(rows)
    values = np.stack([column(residuals) for column in columns])
    is_undefined = ~np.isfinite(values)
    return _Block(residuals, np.where(is_undefined, 0, values), is_undefined)


def _block_products(block: _Block) -> tuple[Ints, dict[str, Floats]]:
    """Sum a block's cross-products. In the keys, `x` is the predictors and `e` the residuals."""
    residuals = block.residuals
    segments = residuals.segments
    weighted = residuals.working.weighted(block.columns)
    with_predictors = [residuals.score_regressors.transpose_times(column) for column in weighted]
    return segments.ids, {
        "x'z": np.stack(with_predictors, axis=1),
        "z'z": segments.sum(weighted * block.columns),
        "z'e": segments.sum(weighted * residuals.unweighted),
        "z'1": segments.sum(block.columns),
        "undefined": segments.sum(block.is_undefined.astype(np.float64)),
    }


def _block_sums_by_level(effect_key: str, block: _Block) -> LevelPart:
    residuals = block.residuals
    n_columns = len(block.columns)
    matrix = Matrix(n_columns, np.arange(n_columns), block.columns, [], residuals.segments)
    return sums_by_level(matrix, residuals.rows.codes(effect_key), residuals.working.weights)
