"""`--estimate`, `--at`, `--means` and `--slopes`."""

import math
from collections.abc import Sequence
from itertools import combinations, product
from typing import Any

import numpy as np

from regcli import limits
from regcli.accumulate.passes import Accumulator
from regcli.accumulate.ranges import Ranges
from regcli.analyses.analysis import Analysis
from regcli.design.comparisons import ColumnScope
from regcli.design.fixing import FixedRows
from regcli.errors import UsageError
from regcli.estimate.answers import Answers
from regcli.estimate.cases import Case, Linearised
from regcli.estimate.expressions import linearised, slope_case
from regcli.estimate.fitting import Fit
from regcli.estimate.settings import (
    Setting,
    at_values,
    each_level,
    predictor_columns,
    setting,
    weight_columns,
)
from regcli.formula.expressions import evaluate
from regcli.formula.parser import parse_expression
from regcli.numeric.arrays import Floats
from regcli.numeric.double_double import to_double
from regcli.numeric.segments import Segments
from regcli.options import Analyses
from regcli.results.records import Results, ResultTable
from regcli.stats.inference import new_row_noise


class Expressions(Analysis):
    def report(self, fit: Fit, asked: Analyses, results: Results) -> Results:
        if not asked.estimate:  # among several formulas, another has their terms
            return results
        answers = Answers(fit)
        figures = linearised(answers, list(map(parse_expression, asked.estimate)))
        columns = {"expression": asked.estimate, **answers.inference(figures)}
        return results.adding(tables={"estimates": ResultTable.whole(columns, fit.frame.groups)})


class Margins(Analysis):
    """Means at chosen values, their pairwise differences, and slopes, from one averaging pass."""

    def accumulators(self, draft: Fit, asked: Analyses) -> Sequence[Accumulator]:
        values = at_values(asked.at)
        chosen = [[setting(draft, name, own) for own in each] for name, each in values.items()]
        self._levels = each_level(draft, asked.means) if asked.means else []
        if self._levels and any(own[0].name == self._levels[0].name for own in chosen):
            raise UsageError(f"--means goes through every level of {asked.means}, so --at cannot")
        _require_few(math.prod(map(len, chosen)), len(self._levels))
        self._others = list(product(*chosen))
        self._means = [Case(own) for own in product(*chosen, *filter(None, [self._levels]))]
        self._slopes = [
            slope_case(draft, n, own.settings) for n in asked.slopes for own in self._means
        ]
        self._means = self._means if chosen or self._levels else []
        numeric = [own[0].name for own in chosen if own[0].number is not None]
        self._ranges = Ranges(numeric, draft.frame.groups)
        return [self._ranges] if numeric else []

    def report(self, fit: Fit, asked: Analyses, results: Results) -> Results:
        if not (self._means or self._slopes):
            return results
        answers, tables = Answers(fit), {}
        figures = answers.averages([*self._means, *self._slopes])
        means, slopes = (
            figures.pick(slice(*own)) for own in ([len(self._means)], [len(self._means), None])
        )
        if self._means:
            tables["means"] = self._means_table(answers, means)
        if self._levels:
            tables["pairs"] = self._pairs_table(answers, means)
        if self._slopes:
            columns = {"column": [own.slope for own in self._slopes], "at": _shown(self._slopes)}
            tables["slopes"] = columns | answers.inference(slopes)
        groups = fit.frame.groups
        return results.adding(
            tables={k: ResultTable.whole(table, groups) for k, table in tables.items()}
        )

    def _means_table(self, answers: Answers, means: Linearised) -> dict[str, Any]:
        fit, model = answers.fit, answers.model
        is_one_row = self._means[0].names.issuperset(predictor_columns(fit)) and not model.effects
        found = answers.means(means, are_predictions=is_one_row)
        columns = {name: found[name] for name in ("estimate", "std_error", "conf_low", "conf_high")}
        if is_one_row and not model.family:
            weights = np.array([_weight(fit, case) for case in self._means])
            noise = np.sqrt(found["std_error"] ** 2 + new_row_noise(model.sigma[:, None], weights))
            margin = model.critical(fit.frame.options.level)[:, None] * noise
            columns |= {
                "pred_low": found["estimate"] - margin,
                "pred_high": found["estimate"] + margin,
            }
        outside = np.zeros(means.value.shape, dtype=bool)
        for name, ends in self._ranges.by_column().items():
            at = np.concatenate([_number_of(case.settings, name) for case in self._means])
            outside |= (at < ends[:, :1]) | (at > ends[:, 1:])
        return {"at": _shown(self._means), **columns, "extrapolated": outside}

    def _pairs_table(self, answers: Answers, means: Linearised) -> dict[str, Any]:
        from regcli.stats.tukey import tukey_critical, tukey_tails

        count, level = len(self._levels), answers.fit.frame.options.level
        pairs = [
            (at, *own) for at in range(len(self._others)) for own in combinations(range(count), 2)
        ]
        first, second = ([at * count + pair[side] for at, *pair in pairs] for side in (0, 1))
        found = answers.inference(means.pick(second).minus(means.pick(first)))
        present = (
            np.isfinite(means.value).reshape(len(means.value), -1, count).any(axis=1).sum(axis=1)
        )
        for number in np.unique(present).tolist():
            own, df = present == number, answers.model.df[present == number]
            statistic = found["statistic"][own]
            found["p_value"][own] = tukey_tails(
                statistic, number, np.broadcast_to(df[:, None], statistic.shape)
            )
            margin = tukey_critical(level, number, df)[:, None] * found["std_error"][own]
            found["conf_low"][own] = found["estimate"][own] - margin
            found["conf_high"][own] = found["estimate"][own] + margin
        return {
            "level": [self._levels[later].shown for _, _, later in pairs],
            "versus": [self._levels[earlier].shown for _, earlier, _ in pairs],
            "at": _shown([Case(self._others[at]) for at, *_ in pairs]),
            **found,
        }


def _require_few(others: int, levels: int) -> None:
    for count, noun in (
        (others * max(levels, 1), "combinations"),
        (others * math.comb(levels, 2), "pairs"),
    ):
        if count > limits.CASES:
            hint = "Choose the levels to compare with --at or --where."
            raise UsageError(
                f"that makes {count:,} {noun}; the limit is {limits.CASES:,}", hint=hint
            )


def _shown(cases: Sequence[Case]) -> list[dict[str, float | str]]:
    return [{fixed.name: fixed.shown for fixed in case.settings} for case in cases]


def _number_of(settings: Sequence[Setting], name: str) -> Floats:
    return next(
        fixed.number for fixed in settings if fixed.name == name and fixed.number is not None
    )


def _weight(fit: Fit, case: Case) -> float:
    """Of one new row; NaN unless the case fixes what it is made of."""
    weights = fit.frame.request.weights
    if weights is None or not case.names.issuperset(weight_columns(fit)):
        return 1.0 if weights is None else np.nan
    numbers = {fixed.name: fixed.number for fixed in case.settings if fixed.number is not None}
    codes = {
        fixed.name: np.array([fixed.code]) for fixed in case.settings if fixed.code is not None
    }
    scope = ColumnScope(FixedRows(None, Segments.whole(1), numbers, codes), fit.design.comparisons)
    return float(to_double(evaluate(weights, scope)).flat[0])
