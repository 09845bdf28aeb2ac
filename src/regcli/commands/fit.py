"""`fit`: from a request to a report, and to a result for every row."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from regcli.accumulate.residuals import Fitted
from regcli.analyses.summary import results_of
from regcli.errors import UsageError
from regcli.estimate.fitting import Estimate, estimate
from regcli.estimate.model_frame import Request, prepare
from regcli.execute.executor import Executor
from regcli.numeric.arrays import Bools
from regcli.options import Analyses
from regcli.results import glossary
from regcli.results.records import Chart, Report, RowBatch, RowStream
from regcli.sources.table import Block, Table
from regcli.stats.influence import Scales, row_measures

_DIAGNOSED_SHEETS = ("diagnostics", "vif", "influential", "outliers")


class Outcome(NamedTuple):
    report: Report
    estimates: Sequence[Estimate]

    def shown(self, diagnose: bool, explain: bool) -> Report:
        """Without what was worked out only for another output, such as a page or a plot."""
        hidden = () if diagnose else (*_DIAGNOSED_SHEETS, *glossary.DIAGNOSED)
        models = [
            model._replace(hidden=hidden, explain=model.explain if explain else None)
            for model in self.report.models
        ]
        return self.report._replace(models=models)

    @np.errstate(all="ignore")
    def charts(self, kinds: Sequence[str]) -> list[Chart]:
        from regcli.analyses.charts import charts_of

        return charts_of(self.estimates[0], self.report.models[0].record(), kinds)


@np.errstate(all="ignore")
def fit(request: Request, analyses: Analyses, executor: Executor) -> Outcome:
    for hypothesis in analyses.test:
        from regcli.formula.restrictions import parse_hypothesis

        parse_hypothesis(hypothesis)
    if analyses.plots and (request.options.by or len(request.formulas) > 1):
        raise UsageError(
            "plots and reports show one model, so they do not go with --by or several formulas",
            hint="Pick a group with --where, or cross it in: y ~ x * group."
            * bool(request.options.by),
        )
    estimates = [estimate(frame, own, analyses) for own, frame in prepare(request, executor)]
    comparisons = None
    if len(estimates) > 1:
        from regcli.analyses.comparison import compare_neighbours

        comparisons = compare_neighbours(estimates)
    tests = _testable(estimates, analyses.test)
    models = [
        results_of(e, analyses._replace(test=own)) for e, own in zip(estimates, tests, strict=True)
    ]
    return Outcome(Report(models, comparisons), estimates)


def _testable(estimates: Sequence[Estimate], hypotheses: Sequence[str]) -> list[tuple[str, ...]]:
    """Each model gets the hypotheses whose terms it has. One that fits none fails in all."""
    if len(estimates) == 1:
        return [tuple(hypotheses)]
    from regcli.design.naming import has_terms_of

    fits = [[has_terms_of(estimate.design, text) for estimate in estimates] for text in hypotheses]
    return [
        tuple(
            text for text, own in zip(hypotheses, fits, strict=True) if own[number] or not any(own)
        )
        for number in range(len(estimates))
    ]


def residual_rows(estimates: Sequence[Estimate]) -> RowStream:
    """With several models, each result's name ends in the model's number."""
    suffixes = [f"_{n + 1}" for n in range(len(estimates))] if len(estimates) > 1 else [""]
    models = [_Model(e.with_leverage(), Scales.of(e.fit), e.failures.failed) for e in estimates]
    fields = [name + suffix for suffix in suffixes for name in glossary.RESIDUALS]
    most_rows = min(e.solved.problem.most_rows(e.fitted.ill_conditioned) for e in estimates)
    return row_stream(estimates[0].frame.table, fields, partial(_residuals, models), most_rows)


def row_stream(
    table: Table, fields: Sequence[str], work: Callable[[Block], Sequence[Any]], most_rows: int
) -> RowStream:
    def run(encode: Callable[[RowBatch], Any]) -> Any:
        return table.map(partial(_encoded, fields, work, encode), "Writing", most_rows)

    several = len({partition.file for partition in table.partitions}) > 1
    return RowStream(fields, table.names, table.rows, several, run)


class _Model(NamedTuple):
    fitted: Fitted
    scales: Scales
    failed: Bools


def _residuals(models: Sequence[_Model], block: Block) -> list[Any]:
    columns = []
    for fitted, scales, failed in models:
        rows = fitted.problem.sample._replace(focus=~failed).rows(block)
        if rows is None:
            columns += [np.full(block.size, np.nan)] * len(glossary.RESIDUALS)
            continue
        own = fitted.on(rows)
        measures = row_measures(
            scales.by_row(rows.segments.spread), own.observed, own.raw, own.pearson, own.leverage
        )
        columns += [rows.scattered(measures[name]) for name in glossary.RESIDUALS]
    return columns


def _encoded(
    fields: Sequence[str],
    work: Callable[[Block], Sequence[Any]],
    encode: Callable[[RowBatch], Any],
    block: Block,
) -> Any:
    columns = {
        "line": block.lines(np.arange(block.size)),
        **dict(zip(fields, work(block), strict=True)),
    }
    return encode(RowBatch(block.partition.file, columns, block.cells))
