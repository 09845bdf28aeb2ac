"""The tables of `--estimate`, `--at`, `--means` and `--slopes`."""

import math
from collections.abc import Sequence
from itertools import combinations, product
from typing import Any, NamedTuple

import numpy as np

from regcli import limits
from regcli.design.comparisons import ColumnScope
from regcli.design.derived_columns import DerivedColumns
from regcli.design.passes import Accumulator
from regcli.errors import UsageError
from regcli.formula.expressions import evaluate
from regcli.formula.parser import parse_expression
from regcli.hints import shell_word
from regcli.inference.summary import Ranges
from regcli.margins.averaging import Answers, Fixer, Linearised, Scenario
from regcli.margins.marginal_effects import MarginalEffect, linearised, marginal_effect
from regcli.margins.settings import (
    Setting,
    absorbed_with,
    at_values,
    each_level,
    predictor_columns,
    require_effects_unmoved,
    setting,
    weight_columns,
)
from regcli.models.estimator import Analysis, Fit
from regcli.numeric.arrays import Floats
from regcli.numeric.double_double import to_double
from regcli.numeric.segments import Segments
from regcli.options import Analyses
from regcli.results import Results, ResultTable
from regcli.vcov.wald import new_row_noise


class Expressions(Analysis):
    def report(self, fit: Fit, asked: Analyses, results: Results) -> Results:
        if not asked.estimate:  # among several formulas, another has their terms
            return results
        answers = Answers(fit)
        figures = linearised(answers, list(map(parse_expression, asked.estimate)))
        columns = {"expression": asked.estimate, **answers.inference(figures)}
        return results.with_added(
            tables={"estimates": ResultTable.whole(columns, fit.frame.groups)}
        )


class _Slope(NamedTuple):
    """A marginal effect at one combination of --at and --means, and the averages that it needs."""

    effect: MarginalEffect
    point: Sequence[Setting]
    cases: Sequence[Scenario]


class Margins(Analysis):
    """Means at chosen values, their pairwise differences, and slopes, from one averaging pass."""

    def accumulators(self, draft: Fit, asked: Analyses) -> Sequence[Accumulator]:
        values = at_values(asked.at).items()
        chosen = [[setting(draft, name, text) for text in texts] for name, texts in values]
        self._levels: list[Setting] = []
        if asked.means:
            self._levels = _levels_to_compare(each_level(draft, asked.means), chosen)
            chosen = [settings for settings in chosen if settings[0].name != self._levels[0].name]
        effects = [marginal_effect(draft, name) for name in asked.slopes]
        _require_few(math.prod(map(len, chosen)), self._levels, effects)

        self._others = list(product(*chosen))
        points = list(product(*chosen, *filter(None, [self._levels])))
        self._slopes = [
            _Slope(effect, point, effect.cases(draft, point))
            for effect in effects
            for point in points
        ]
        # Slopes may still be known at a level of a fixed effect, although the means are not.
        has_only_slopes = effects and absorbed_with(draft, Scenario(points[0]).names)
        self._means = []
        if points[0] and not has_only_slopes:
            require_effects_unmoved(draft, points[0])
            self._means = list(map(Scenario, points))

        numeric = [settings[0].name for settings in chosen if settings[0].number is not None]
        self._ranges = Ranges(numeric, draft.frame.groups)
        return [self._ranges] if numeric else []

    def report(self, fit: Fit, asked: Analyses, results: Results) -> Results:
        if not (self._means or self._slopes):
            return results
        answers = Answers(fit)
        groups = fit.frame.groups
        sets = [self._means, *(slope.cases for slope in self._slopes)]
        means, *slopes = answers.averages_of_each(sets)

        tables = {}
        if self._means:
            tables["means"] = ResultTable.whole(self._means_table(answers, means), groups)
        if self._means and self._levels:
            tables["pairs"] = ResultTable.whole(self._pairs_table(answers, means), groups)
        if self._slopes:
            tables["slopes"] = self._slopes_table(answers, slopes)
        return results.with_added(tables=tables)

    def _slopes_table(self, answers: Answers, averages: Sequence[Linearised]) -> ResultTable:
        """Make a row for each derivative, and one for each contrast of a column with levels."""
        rows: list[dict[str, Any]] = []
        present = []
        for effect, point, _ in self._slopes:
            row = {"column": effect.column, "at": _shown([Scenario(point)])[0]}
            if not effect.levels:
                rows.append(row | {"level": None, "versus": None})
                present.append(np.ones(answers.fit.frame.groups, dtype=bool))
            labels = [level.shown for level in effect.levels]
            for level, reference, groups in effect.contrasts:
                rows.append({**row, "level": labels[level], "versus": labels[reference]})
                present.append(groups)

        names = ["column", "at"]
        if any(slope.effect.levels for slope in self._slopes):
            names += ["level", "versus"]
        pairs = zip(self._slopes, averages, strict=True)
        slopes = Linearised.joined([slope.effect.from_averages(part) for slope, part in pairs])
        columns: dict[str, Any] = {name: [row[name] for row in rows] for name in names}
        return ResultTable(columns | answers.inference(slopes), np.stack(present, axis=1))

    def _means_table(self, answers: Answers, means: Linearised) -> dict[str, Any]:
        fit, model = answers.fit, answers.model
        known = DerivedColumns.among(fit.frame.table.derived).determined_by(self._means[0].names)
        is_one_row = known.issuperset(predictor_columns(fit)) and not model.effects
        found = answers.means(means, are_predictions=is_one_row)
        columns = {name: found[name] for name in ("estimate", "std_error", "conf_low", "conf_high")}
        if is_one_row and model.traits.has_additive_errors:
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
        from regcli.numeric.distributions import tukey_critical, tukey_tails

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
            "at": _shown([Scenario(self._others[at]) for at, *_ in pairs]),
            **found,
        }


def _levels_to_compare(levels: list[Setting], chosen: Sequence[list[Setting]]) -> list[Setting]:
    """Return the levels of --means: those that --at names for the same column, or else all."""
    name = levels[0].name
    named = next((settings for settings in chosen if settings[0].name == name), None)
    if named is None:
        return levels
    compared = [level for level in levels if any(map(level.is_same_as, named))]
    if len(compared) < 2:
        hint = f"Repeat --at for two or more levels of {name}, or leave it out to compare them all."
        raise UsageError(f"--means needs at least two levels of {name} to compare", hint=hint)
    return compared


def _require_few(others: int, levels: Sequence[Setting], effects: Sequence[MarginalEffect]) -> None:
    """`others` is the number of combinations of --at, and `levels` are those of --means."""
    points = others * max(len(levels), 1)
    most_levels = max([len(effect.levels) for effect in effects], default=0)
    counts = {
        "combinations": points * max(most_levels, 1),
        "pairs": others * math.comb(len(levels), 2),
    }
    for noun, count in counts.items():
        if count <= limits.CASES:
            continue
        hint = "Give --at fewer values."
        if len(levels) > 2:
            words = [shell_word(f"{level.name}={level.shown}") for level in levels[:2]]
            hint = f"Choose the levels to compare, as in: --at {words[0]} --at {words[1]}"
        elif others == 1:
            hint = "Compare the levels that matter with --means and --at."
        raise UsageError(f"that makes {count:,} {noun}; the limit is {limits.CASES:,}", hint=hint)


def _shown(cases: Sequence[Scenario]) -> list[dict[str, float | str]]:
    return [{fixed.name: fixed.shown for fixed in case.settings} for case in cases]


def _number_of(settings: Sequence[Setting], name: str) -> Floats:
    return next(
        fixed.number for fixed in settings if fixed.name == name and fixed.number is not None
    )


def _weight(fit: Fit, case: Scenario) -> float:
    """Of one new row; NaN unless the case fixes what it is made of."""
    weights = fit.frame.request.weights
    if weights is None:
        return 1.0
    fixer = Fixer.of(fit)
    if not fixer.derived.determined_by(case.names).issuperset(weight_columns(fit)):
        return np.nan
    scope = ColumnScope(fixer.rows(None, Segments.whole(1), case), fit.design.comparisons)
    return float(to_double(evaluate(weights, scope)).flat[0])
