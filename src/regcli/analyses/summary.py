"""An estimate as results: every figure and small table that any output format shows."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from regcli.analyses.notes import remarks_on
from regcli.errors import DataError
from regcli.estimate.fitting import Estimate
from regcli.formula.terms import related_terms, term_label
from regcli.formula.variables import Variable
from regcli.numeric.arrays import Bools, Floats, any_each, as_correlation
from regcli.numeric.segments import Segments
from regcli.numeric.tolerances import varies
from regcli.options import Analyses
from regcli.results import glossary
from regcli.results.records import Results, ResultTable
from regcli.stats import inference
from regcli.stats.influence import Scales, outlier_p_values, row_measures
from regcli.stats.shape import residual_shape

_OUTLIER_LEVEL = 0.01  # at 5%, one healthy file in twenty would fail a check
_FROM_FIT = (
    *("nobs", "df_model", "df_resid", "r_squared", "adj_r_squared", "rss", "ess", "tss", "sigma"),
    *("log_likelihood", "aic", "bic", "condition_number"),
)


def results_of(estimate: Estimate, analyses: Analyses) -> Results:
    design, options = estimate.design, estimate.frame.options
    heading = {
        "formula": design.formula.text,
        "response": design.formula.response.label,
        "covariance": options.covariance,
        "level": options.level,
    }
    heading |= {name: value for name in ("weights", "where") if (value := getattr(options, name))}
    figures = _figures(estimate)
    tables = {
        "coefficients": _coefficients(estimate, analyses.standardize),
        "variables": _variables(estimate),
        "baselines": _baselines(estimate),
        "dropped": _dropped(estimate),
        **_structure(estimate),
    }
    if analyses.test:
        tables["tests"] = _tests(estimate, analyses.test)
    if analyses.anova:
        tables["anova"] = _anova(estimate)
    if estimate.diagnosed:
        from regcli.stats.diagnostics import variance_inflation

        figures |= estimate.diagnosed
        tables["vif"] = _by_term(
            estimate, variance_inflation(estimate.fit, design.coding.term_slots)
        )
    if estimate.influential is not None:
        tables["influential"] = _rows_sheet(estimate, estimate.influential)
    if estimate.outlying is not None:
        tables["outliers"] = _outliers(estimate, estimate.outlying)
    failures = estimate.failures
    results = Results(
        heading,
        estimate.frame.groups,
        failures.failed,
        lambda group: failures.error(group).headline,
        figures,
        tables,
        remarks_on(estimate, analyses),
        factors=_factor_columns(estimate),
    )
    return _in_words(results, estimate, analyses) if estimate.diagnosed else results


def _in_words(results: Results, estimate: Estimate, analyses: Analyses) -> Results:
    from regcli.words.explanation import explain
    from regcli.words.verdicts import verdict_sheet

    related = set(map(term_label, related_terms(estimate.design.formula)))
    verdicts = verdict_sheet(results, related, estimate.response_kind)
    results = results._replace(tables={**results.tables, "diagnostics": verdicts})
    if not analyses.explain or estimate.ranges is None:
        return results
    kinds = {name: column.kind for name, column in estimate.frame.table.columns.items()}
    return results._replace(explain=partial(explain, estimate.design, estimate.ranges, kinds))


def _factor_columns(estimate: Estimate) -> list[frozenset[str]]:
    formula, factors = estimate.design.formula, estimate.design.factors
    dummies = [term for term in formula.terms if all(part.key in factors for part in term)]
    columns = [*formula.effects, *([factors[part.key].key for part in term] for term in dummies)]
    return list(map(frozenset, columns))


def _figures(estimate: Estimate) -> dict[str, Floats]:
    fit, counts, design = estimate.fit, estimate.frame.counts, estimate.design
    test = inference.model_test(fit, estimate.covariance)
    read = counts.read[:-1].astype(np.float64)
    found = {name: getattr(fit, name) for name in _FROM_FIT} | residual_shape(fit, estimate.moments)
    found |= {"rows_read": read, "rows_dropped": read - fit.nobs, "mse": fit.rss / fit.nobs}
    found |= {"f_statistic": test.f_statistic, "f_p_value": test.p_value}
    totals, slot = fit.totals, 1
    simple = design.size == 2 and not design.factors and not design.formula.effects
    product = totals.with_response[:, slot] if simple else np.full(len(read), np.nan)
    moves = varies(np.sqrt(totals.centred[:, slot] / totals.weight), totals.means[:, slot])
    correlation = product / np.sqrt(totals.centred[:, slot]) / np.sqrt(totals.centred[:, -1])
    found["correlation"] = np.where(moves, as_correlation(correlation), np.nan)
    found["covariance_xy"] = product * moves / totals.weight
    figures = {name: found[name] for name in glossary.SUMMARY}
    if fit.has_effects:
        figures["within_r_squared"] = fit.within_r_squared
    if estimate.sandwich.lags is not None:
        figures["lags"] = estimate.sandwich.lags.astype(np.float64)
    return figures


def _sheet(columns: Mapping[str, Any], groups: int, present: Bools | None = None) -> ResultTable:
    size = len(next(iter(columns.values())))
    return ResultTable(columns, np.ones((groups, size), dtype=bool) if present is None else present)


def _stacked(columns: Sequence[Any], groups: int) -> Any:
    return np.stack(columns, axis=1) if len(columns) else np.zeros((groups, 0))


def _coefficients(estimate: Estimate, standardize: bool) -> ResultTable:
    design, fit = estimate.design, estimate.fit
    table = inference.coefficient_table(fit, estimate.covariance, estimate.frame.options.level)
    if standardize:
        table["standardized"] = inference.standardized(fit)
    columns = {name: values[:, : design.size] for name, values in table.items()}
    return ResultTable({"term": design.coding.names, **columns}, design.coding.active)


def _variables(estimate: Estimate) -> ResultTable:
    totals, described = estimate.fit.totals, estimate.design.described
    slots, rows = [slot for _, slot in described], totals.rows[:, None]
    means = totals.means[:, slots]
    spread = np.sqrt(totals.centred[:, slots] / totals.weight[:, None])
    spread[~varies(spread, means)] = 0
    columns = {"name": [variable.label for variable, _ in described], "mean": means}
    return _sheet(
        columns | {"sd": spread * np.sqrt(rows / (rows - 1)), "sd_population": spread}, len(rows)
    )


def _baselines(estimate: Estimate) -> ResultTable:
    design, groups = estimate.design, estimate.frame.sample.groups
    shown: dict[Variable, Bools] = {}
    for (_, variable), relative in design.relative_to_baseline().items():
        if relative.any():
            shown[variable] = shown.get(variable, relative) | relative
    factors = [design.factors[variable.key] for variable in shown]
    levels = [np.array(factor.labels, dtype=object)[factor.baseline] for factor in factors]
    columns = {"factor": [variable.label for variable in shown], "level": _stacked(levels, groups)}
    return ResultTable(columns, _stacked(list(shown.values()), groups).astype(bool))


def _dropped(estimate: Estimate) -> ResultTable:
    lost, groups = estimate.frame.counts.lost, estimate.frame.sample.groups
    rows = _stacked([counts[:-1] for counts in lost.values()], groups)
    causes: dict[str, Any] = {
        "cause": [cause.kind for cause in lost],
        "column": [cause.column for cause in lost],
    }
    return ResultTable({**causes, "rows": rows}, rows > 0)


def _structure(estimate: Estimate) -> dict[str, ResultTable]:
    """The fixed effects and the clusters."""
    absorber, groups, tables = estimate.solved.absorber, estimate.frame.sample.groups, {}
    if absorber:
        names = [":".join(effect) for effect in estimate.design.formula.effects]
        levels = _stacked([absorber.levels(effect) for effect in absorber.effects], groups)
        tables["effects"] = _sheet({"name": names, "levels": levels}, groups)
    if clusters := estimate.frame.options.cluster:
        counts = _stacked(estimate.sandwich.cluster_counts, groups)
        tables["clusters"] = _sheet({"name": clusters, "count": counts}, groups)
    return tables


def _tests(estimate: Estimate, hypotheses: Sequence[str]) -> ResultTable:
    from regcli.design.naming import restrictions_on
    from regcli.words.origins import where_it_holds

    design, fit, groups = estimate.design, estimate.fit, estimate.frame.sample.groups
    tests, conditions = [], []
    for text in hypotheses:
        rows, values, of_term = restrictions_on(design, text)
        conditions.append(where_it_holds(design, any_each(rows != 0, 0)))
        rows = np.pad(rows, ((0, 0), (0, design.width - design.size)))
        absent = ~fit.reported @ (rows != 0).T
        if not estimate.frame.groups and (absent & ~of_term).any():
            slot = int(((rows[~of_term] != 0) & ~fit.reported).any(axis=0).argmax())
            name = design.coding.names[slot]
            raise DataError(f"--test {text!r} needs {name}, which was dropped as collinear")
        tests.append(
            inference.restriction_test(fit, estimate.covariance, rows, values, ~(absent & of_term))
        )
    columns = {
        name: _stacked([getattr(t, name) for t in tests], groups)
        for name in inference.FTest._fields
    }
    return _sheet(
        {"hypothesis": hypotheses, **columns, "when": _stacked(conditions, groups)}, groups
    )


def _anova(estimate: Estimate) -> ResultTable:
    slots = estimate.design.coding.term_slots
    terms = [frozenset(part.key for part in term) for term in estimate.design.formula.terms]
    crossed = [(term, own) for term, own in zip(terms, slots, strict=True) if len(term) > 1]
    pairs = [
        (own, np.concatenate([own[:0], *(theirs for other, theirs in crossed if term < other)]))
        for term, own in zip(terms, slots, strict=True)
    ]
    return _by_term(estimate, inference.term_tests(estimate.fit, estimate.covariance, pairs))


def _by_term(estimate: Estimate, columns: Mapping[str, Floats]) -> ResultTable:
    labels = list(map(term_label, estimate.design.formula.terms))
    return _sheet({"term": labels, **columns}, estimate.frame.sample.groups)


def _outliers(estimate: Estimate, points: Mapping[str, Any]) -> ResultTable:
    scales = Scales.of(estimate.fit).by_row(lambda values: values[points["group"]])
    p_values = outlier_p_values(scales, points["pearson"], points["leverage"])
    columns, present = _rows_sheet(estimate, points, p_value=p_values)
    return ResultTable(columns, present & (np.asarray(columns["p_value"]) < _OUTLIER_LEVEL))


def _rows_sheet(estimate: Estimate, points: Mapping[str, Any], **more: Floats) -> ResultTable:
    group = points["group"]
    scales = Scales.of(estimate.fit).by_row(lambda values: values[group])
    measures = row_measures(
        scales, *(points[n] for n in ("observed", "residual", "pearson", "leverage"))
    )
    partitions = estimate.frame.table.partitions
    files = np.array([partition.file for partition in partitions], dtype=object)
    starts = [partition.start for partition in partitions]
    found = {
        "file": files[np.searchsorted(starts, points["row"], "right") - 1],
        "line": points["line"],
    }
    segments = Segments.of(group)
    rank = np.arange(len(group)) - segments.repeat(segments.starts)
    present = np.zeros((estimate.frame.sample.groups, rank.max() + 1), dtype=bool)
    present[group, rank] = True
    columns = {}
    for name, values in (found | measures | more).items():
        if name != "file" or len(set(files)) > 1:
            columns[name] = np.zeros(present.shape, values.dtype)
            columns[name][group, rank] = values
    return ResultTable(columns, present)
