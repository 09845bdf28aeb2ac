"""The coefficient table, and the statistics and small tables that every fit has."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from regcli import glossary
from regcli.design.coding import CONSTANT, RESPONSE, Role
from regcli.design.passes import Accumulator
from regcli.formula.terms import Variable, term_label
from regcli.linalg.estimates import condition_number
from regcli.linalg.problem import Residuals
from regcli.models.estimator import Analysis, Fit
from regcli.numeric.arrays import Bools, Floats, Ints
from regcli.numeric.tolerances import as_correlation, varies
from regcli.options import Analyses
from regcli.results import Results, ResultTable, stacked
from regcli.vcov.wald import t_tests

_RATIOS = {"ratio": "estimate", "ratio_low": "conf_low", "ratio_high": "conf_high"}


class Coefficients(Analysis):
    def report(self, fit: Fit, asked: Analyses, results: Results) -> Results:
        coding, reported = fit.design.coding, fit.estimates.reported
        values = np.where(reported, fit.estimates.values, np.nan)
        errors = np.where(reported, fit.covariance.standard_errors, np.nan)
        columns = t_tests(values, errors, fit.covariance.df, fit.frame.options.level)
        if fit.traits.ratio:
            columns |= {ratio: np.exp(columns[name]) for ratio, name in _RATIOS.items()}
        if asked.standardize:
            columns["standardized"] = values * _sd_ratios(fit)
        columns = {name: own[:, : fit.design.size] for name, own in columns.items()}
        table = ResultTable({"term": coding.names, **columns}, coding.active)
        return results.with_added(tables={"coefficients": table})


def _sd_ratios(fit: Fit) -> Floats:
    """SD(column) / SD(response), or with a link SD(column) alone. The intercept has none."""
    squares, rows = fit.totals.centred, fit.estimates.nobs
    unit = fit.totals.weight * (rows - 1) / rows if fit.traits.has_link else squares[:, RESPONSE]
    ratios: Floats = np.sqrt(squares / unit[:, None])
    ratios[:, CONSTANT] = np.nan
    return ratios


class Summary(Analysis):
    def report(self, fit: Fit, asked: Analyses, results: Results) -> Results:
        tables = {
            "variables": _variables(fit),
            "baselines": _baselines(fit),
            "dropped": _dropped(fit),
            **_fixed_effects(fit),
            **fit.covariance_estimator.tables(),
            **fit.estimator.tables(fit),
        }
        heading = results.heading | ({"units": units} if (units := _units(fit)) else {})
        if (timeline := fit.frame.table.timeline) and timeline.clock.period:
            heading["period"] = str(timeline.clock.period)
        if offsets := fit.design.formula.offsets:
            heading["offsets"] = [offset.node.args[0].label for offset in offsets]
        if instruments := fit.design.formula.instruments:
            heading["instruments"] = list(map(term_label, instruments))
        results = results.with_added(_figures(fit), tables)
        return results._replace(heading=heading, factors=_factor_columns(fit))


def _units(fit: Fit) -> dict[str, str]:
    """Of the columns that the formula uses as numbers."""
    columns, formula = fit.frame.table.columns, fit.design.formula
    numeric = [
        variable for variable in (formula.response, *formula.variables) if not variable.factor
    ]
    names = (name.value for variable in numeric for name in variable.inner.names())
    return {name: unit for name in names if name in columns and (unit := columns[name].unit)}


def _figures(fit: Fit) -> dict[str, Floats]:
    """Every figure of the glossary's summary. Those that the estimator lacks are undefined."""
    estimates, read = fit.estimates, fit.frame.counts.read[:-1].astype(np.float64)
    figures = dict.fromkeys(glossary.SUMMARY, np.full(len(read), np.nan))
    figures |= fit.estimator.statistics(fit) | _pair(fit)
    minus_twice_log_likelihood = -2 * figures["log_likelihood"]
    figures |= {
        "nobs": estimates.nobs,
        "rows_read": read,
        "rows_dropped": read - estimates.nobs,
        "df_model": estimates.df_model,
        "df_resid": estimates.df_resid,
        "aic": 2 * estimates.parameters + minus_twice_log_likelihood,
        "bic": np.log(estimates.nobs) * estimates.parameters + minus_twice_log_likelihood,
        "condition_number": condition_number(estimates),
    }
    return figures | fit.covariance_estimator.statistics()


def _pair(fit: Fit) -> dict[str, Floats]:
    """How the response goes with the predictor, if there is just one."""
    design, totals = fit.design, fit.totals
    column_indices = design.column_indices(Role.EXOGENOUS)
    has_more = design.factors or fit.effects or design.offset_indices
    if len(column_indices) != 1 or has_more or not fit.traits.is_ordinary:
        return {}
    product, squares = (
        totals.with_response[:, column_indices[0]],
        totals.centred[:, column_indices[0]],
    )
    moves = varies(totals.spreads, totals.means)[:, column_indices[0]]
    correlation = product / np.sqrt(squares) / np.sqrt(totals.centred[:, RESPONSE])
    return {
        "correlation": np.where(moves, as_correlation(correlation), np.nan),
        "covariance_xy": np.where(moves, product / totals.weight, 0),
    }


def _variables(fit: Fit) -> ResultTable:
    variables, column_indices = zip(*fit.design.described, strict=True)
    means, spreads = fit.totals.means[:, column_indices], fit.totals.spreads[:, column_indices]
    spreads, rows = np.where(varies(spreads, means), spreads, 0), fit.estimates.nobs[:, None]
    units = _units(fit)
    columns = {
        "name": [variable.label for variable in variables],
        "unit": [units.get(variable.column or "") for variable in variables],
        "mean": means,
        "sd": spreads * np.sqrt(rows / (rows - 1)),
        "sd_population": spreads,
    }
    return ResultTable.whole(columns, fit.frame.groups)


def _baselines(fit: Fit) -> ResultTable:
    design, groups = fit.design, fit.frame.groups
    shown: dict[Variable, Bools] = {}
    for (_, variable), relative in design.relative_to_reference().items():
        if relative.any():
            shown[variable] = shown.get(variable, relative) | relative
    factors = [design.factors[variable.key] for variable in shown]
    levels = [np.array(factor.labels, dtype=object)[factor.reference] for factor in factors]
    columns: dict[str, Any] = {
        "factor": [variable.label for variable in shown],
        "level": stacked(levels, groups),
    }
    return ResultTable(columns, stacked(list(shown.values()), groups).astype(bool))


def _dropped(fit: Fit) -> ResultTable:
    lost = fit.frame.counts.lost
    rows = stacked([counts[:-1] for counts in lost.values()], fit.frame.groups)
    kinds, columns = [cause.kind for cause in lost], [cause.column for cause in lost]
    return ResultTable({"cause": kinds, "column": columns, "rows": rows}, rows > 0)


def _fixed_effects(fit: Fit) -> dict[str, ResultTable]:
    groups, tables = fit.frame.groups, {}
    if fit.effects:
        names = [":".join(effect) for effect in fit.design.formula.effects]
        levels = stacked(list(map(fit.effects.levels, fit.effects.effects)), groups)
        tables["effects"] = ResultTable.whole({"name": names, "levels": levels}, groups)
    return tables


def _factor_columns(fit: Fit) -> list[frozenset[str]]:
    formula = fit.design.formula
    dummies = [term for term in formula.terms if all(part.factor for part in term)]
    columns = [*formula.effects, *([part.codes_key for part in term] for term in dummies)]
    return list(map(frozenset, columns))


class Ranges:
    def __init__(self, names: Sequence[str], groups: int) -> None:
        self.names, self.measure = list(names), partial(_ranges, names)
        self.low, self.high = np.full((2, groups, len(names)), np.nan)

    def by_column(self) -> dict[str, Floats]:
        """(group, 2) for each. Zeros where it has only gaps, as ifelse() allows."""
        ends = np.stack([self.low, self.high], axis=-1)
        return {name: np.nan_to_num(ends[:, n]) for n, name in enumerate(self.names)}

    def add(self, part: tuple[Ints, Floats, Floats]) -> None:
        ids, low, high = part
        self.low[ids] = np.fmin(self.low[ids], low)
        self.high[ids] = np.fmax(self.high[ids], high)


def _ranges(names: Sequence[str], residuals: Residuals) -> tuple[Ints, Floats, Floats]:
    rows = residuals.rows
    low, high = np.empty((2, rows.segments.count, len(names)))
    for index, name in enumerate(names):
        values = rows.values(name)
        low[:, index] = np.fmin.reduceat(values, rows.segments.starts)
        high[:, index] = np.fmax.reduceat(values, rows.segments.starts)
    return rows.segments.ids, low, high


class ColumnRanges(Analysis):
    def accumulators(self, draft: Fit, asked: Analyses) -> Sequence[Accumulator]:
        self._ranges = Ranges(numeric_columns(draft), draft.frame.groups)
        return [self._ranges]

    def report(self, fit: Fit, asked: Analyses, results: Results) -> Results:
        return results._replace(ranges=self._ranges.by_column())


def numeric_columns(fit: Fit) -> list[str]:
    """The input's columns that the predictors use as numbers."""
    numeric = (variable for variable in fit.design.formula.variables if not variable.factor)
    names = dict.fromkeys(name.value for variable in numeric for name in variable.inner.names())
    columns = fit.frame.table.columns
    return [name for name in names if name in columns and columns[name].kind != "text"]
