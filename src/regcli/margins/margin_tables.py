"""The tables of `--estimate`, `--at`, `--means` and `--slopes`."""

import math
from collections.abc import Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from regcli import limits
from regcli.design.comparisons import ColumnScope
from regcli.design.derived_columns import MovingColumns
from regcli.design.passes import Accumulator
from regcli.errors import UsageError
from regcli.formula.expressions import INVERSES, evaluate_in_doubles
from regcli.formula.parser import parse_expression
from regcli.hints import Flag, Message
from regcli.inference.hypotheses import LOG_FUNCTIONS
from regcli.inference.summary import RangeAccumulator
from regcli.margins.averaging import Averager, Linearised, require_few_gradients
from regcli.margins.cells import Cells, cells_to_compare
from regcli.margins.differences import Comparisons
from regcli.margins.marginal_effects import MarginalEffect, chosen_effects, linearised
from regcli.margins.scenarios import ColumnSetter, Scenario
from regcli.margins.settings import (
    Point,
    absorbed_with,
    at_values,
    parse_setting,
    predictor_columns,
    refuse_setting_fixed_effects,
    require_within_breaks,
    shown,
    weight_columns,
)
from regcli.models.estimator import Analysis, Fit
from regcli.numeric.arrays import Floats
from regcli.numeric.segments import Segments
from regcli.options import AnalysisOptions
from regcli.results import Note, Results, ResultTable
from regcli.vcov.wald import new_row_noise

_AT = Flag("--at")
_MEANS = Flag("--means")

# The fields that a logged response adds to each table, and the field that each is the antilog of.
_EXPONENTIATED = {
    "means": {
        "original": "estimate",
        "original_low": "conf_low",
        "original_high": "conf_high",
        "original_pred_low": "pred_low",
        "original_pred_high": "pred_high",
    },
    "pairs": {"ratio": "estimate", "ratio_low": "conf_low", "ratio_high": "conf_high"},
}


class Expressions(Analysis):
    """The table of --estimate."""

    def report(self, fit: Fit, asked: AnalysisOptions, results: Results) -> Results:
        if not asked.estimate:  # among several formulas, another has their terms
            return results
        _require_few_rows(fit, len(asked.estimate))
        require_few_gradients(fit, len(asked.estimate), "expressions")
        averager = Averager(fit)
        estimates = linearised(averager, [parse_expression(text) for text in asked.estimate])
        columns = {"expression": asked.estimate, **averager.inference(estimates)}
        table = ResultTable.with_all_rows(columns, fit.frame.n_groups)
        return results.with_added(tables={"estimates": table})


class _Slope(NamedTuple):
    """A marginal effect at one point, and the averages that it needs."""

    effect: MarginalEffect
    point: Point
    scenarios: Sequence[Scenario]


class Margins(Analysis):
    """Means at chosen values, their pairwise differences, and slopes, from one averaging pass."""

    def accumulators(self, draft: Fit, asked: AnalysisOptions) -> Sequence[Accumulator]:
        by_column = []  # the settings of each column of --at
        for name, texts in at_values(asked.at).items():
            by_column.append([parse_setting(draft, name, text) for text in texts])
            for setting in by_column[-1]:
                require_within_breaks(draft, setting)

        self._cells = None
        if asked.means:
            self._cells = cells_to_compare(draft, asked.means, asked.versus, by_column)
            compared = self._cells.columns
            by_column = [settings for settings in by_column if settings[0].name not in compared]
        effects, self._skipped = chosen_effects(draft, asked.slopes)
        _require_few(draft, math.prod(map(len, by_column)), self._cells, effects)

        self._combinations = list(product(*by_column))
        cells = self._cells.points if self._cells else [()]
        points = [(*combination, *cell) for combination in self._combinations for cell in cells]
        self._slopes = [
            _Slope(effect, point, effect.scenarios(draft, point))
            for effect in effects
            for point in points
        ]

        # Slopes may still be known at a level of a fixed effect, although the means are not.
        has_only_slopes = effects and absorbed_with(draft, Scenario(points[0]).names)
        self._means = []
        if points[0] and not has_only_slopes:
            refuse_setting_fixed_effects(draft, points[0])
            self._means = [Scenario(point) for point in points]

        numeric = [settings[0].name for settings in by_column if settings[0].number is not None]
        self._ranges = RangeAccumulator(numeric, draft.frame.n_groups)
        return [self._ranges] if numeric else []

    def report(self, fit: Fit, asked: AnalysisOptions, results: Results) -> Results:
        if not (self._means or self._slopes):
            return results
        averager = Averager(fit)
        sets = [self._means, *(slope.scenarios for slope in self._slopes)]
        means, *slopes = averager.averages_of_each(sets)
        if self._means:
            results = self._with_means(results, averager, means)
        if self._slopes:
            results = results.with_added(tables={"slopes": self._slopes_table(averager, slopes)})
        return results._replace(notes=[*results.notes, *self._notes_on_skipped(fit)])

    def _with_means(self, results: Results, averager: Averager, means: Linearised) -> Results:
        """Add the table of means, and that of their comparisons if there are any."""
        fit = averager.fit
        heading = dict(results.heading)
        is_one_row = _sets_every_predictor(averager, self._means[0])
        tables = {"means": self._means_columns(averager, means, is_one_row)}
        if self._cells:
            comparisons = Comparisons(averager, means, self._cells, self._combinations)
            tables["pairs"] = comparisons.columns
            heading["adjustment"] = "tukey" if self._cells.control is None else "dunnett"
            if self._cells.control is None:
                tables["means"]["letters"] = comparisons.letters(tables["means"]["estimate"])
        elif is_one_row:
            heading["means_are_predictions"] = True

        response = fit.design.formula.response.node.unwrapped
        if response.is_call(*LOG_FUNCTIONS) and not fit.traits.has_link:
            heading["original_response"] = response.args[0].label
            for name, columns in tables.items():
                for field, log_field in _EXPONENTIATED[name].items():
                    if log_field in columns:
                        columns[field] = INVERSES[response.value](columns[log_field])

        for name, columns in tables.items():
            table = ResultTable.with_all_rows(columns, fit.frame.n_groups)
            results = results.with_added(tables={name: table})
        return results._replace(heading=heading)

    def _notes_on_skipped(self, fit: Fit) -> list[Note]:
        """Say which predictors have no marginal effect, and why."""
        notes = []
        for name, reason in self._skipped.items():
            message = Message("{} skips {}. {}", Flag("--slopes", "all"), name, reason.message)
            notes.append(Note.always("no-slope", ~fit.failures.failed, message))
        return notes

    def _slopes_table(self, averager: Averager, averages: Sequence[Linearised]) -> ResultTable:
        """Make a row for each derivative, and one for each contrast of a column with levels."""
        rows: list[dict[str, Any]] = []
        present = []
        for effect, point, _ in self._slopes:
            row = {"column": effect.column, "at": shown(point)}
            if not effect.levels:
                rows.append(row | {"level": None, "versus": None})
                present.append(np.ones(averager.fit.frame.n_groups, dtype=bool))
            labels = [level.shown for level in effect.levels]
            for level, reference, groups in effect.contrasts:
                rows.append({**row, "level": labels[level], "versus": labels[reference]})
                present.append(groups)

        names = ["column", "at"]
        if any(slope.effect.levels for slope in self._slopes):
            names += ["level", "versus"]
        columns: dict[str, Any] = {name: [row[name] for row in rows] for name in names}

        effects = []
        for slope, slope_averages in zip(self._slopes, averages, strict=True):
            effects.append(slope.effect.from_averages(slope_averages))
        columns |= averager.inference(Linearised.joined(effects))
        return ResultTable(columns, np.stack(present, axis=1))

    def _means_columns(
        self, averager: Averager, means: Linearised, is_one_row: bool
    ) -> dict[str, Any]:
        """Return the table of means, with a prediction interval if each is that of one row."""
        fit = averager.fit
        model = averager.model
        inference = averager.means(means, are_predictions=is_one_row)

        columns: dict[str, Any] = {"at": [shown(scenario.settings) for scenario in self._means]}
        for name in ("estimate", "std_error", "conf_low", "conf_high"):
            columns[name] = inference[name]
        if is_one_row and model.traits.has_additive_errors:
            weights = np.array([_weight_of_new_row(fit, scenario) for scenario in self._means])
            variance = inference["std_error"] ** 2 + new_row_noise(model.sigma[:, None], weights)
            margin = model.critical_value(fit.frame.options.level)[:, None] * np.sqrt(variance)
            columns["pred_low"] = inference["estimate"] - margin
            columns["pred_high"] = inference["estimate"] + margin

        outside = np.zeros(means.value.shape, dtype=bool)
        for name, ends in self._ranges.by_column().items():
            values = np.concatenate([_number_set(scenario, name) for scenario in self._means])
            outside |= (values < ends[:, :1]) | (values > ends[:, 1:])
        columns["extrapolated"] = outside
        return columns


def _sets_every_predictor(averager: Averager, scenario: Scenario) -> bool:
    """Return whether a scenario leaves nothing to average over, so that it predicts one row."""
    fit = averager.fit
    known = MovingColumns.among(fit.frame.table.derived).determined_by(scenario.names)
    return known.issuperset(predictor_columns(fit)) and not averager.model.effects


def _require_few(
    fit: Fit, n_combinations: int, cells: Cells | None, effects: Sequence[MarginalEffect]
) -> None:
    """Refuse too many averages or pairs, given the combinations of --at and cells of --means."""
    n_cells = cells.size if cells else 1
    n_pairs = cells.n_pairs if cells else 0
    most_levels = max([len(effect.levels) for effect in effects], default=0)
    counts = [
        ("combinations", n_combinations * n_cells * max(most_levels, 1), limits.SCENARIOS),
        ("pairs", n_combinations * n_pairs, limits.SCENARIOS),
    ]
    if cells and cells.control is not None:
        in_all = fit.frame.n_groups * n_combinations * n_pairs
        counts.append(("comparisons with one control", n_pairs, limits.CONTROL_COMPARISONS))
        counts.append(("comparisons with a control in all groups", in_all, limits.DUNNETT_TESTS))

    for noun, count, limit in counts:
        if count > limit:
            raise UsageError(
                f"These options ask for {count:,} {noun}. The limit is {limit:,}.",
                hint=_hint_to_ask_for_fewer(n_combinations, cells, fit.frame.n_groups),
            )

    n_slopes = sum(max(len(effect.contrasts), 1) for effect in effects) * n_combinations * n_cells
    n_means = n_combinations * n_cells
    _require_few_rows(fit, max(n_means, n_slopes, n_combinations * n_pairs))
    require_few_gradients(fit, n_combinations * n_pairs, "pairs")
    require_few_gradients(fit, n_slopes, "marginal effects")


def _require_few_rows(fit: Fit, n_rows: int) -> None:
    """Refuse a table that would be too long, given its number of rows in each group."""
    n_groups = fit.frame.n_groups
    if n_groups * n_rows > limits.MARGIN_ROWS:
        raise UsageError(
            f"These options ask for a table of {n_groups * n_rows:,} rows, with {n_rows:,} in each "
            f"of {n_groups:,} groups. The limit is {limits.MARGIN_ROWS:,}.",
            hint=Message(
                "Ask for fewer values or levels, or select fewer groups with {}.", Flag("--where")
            ),
        )


def _hint_to_ask_for_fewer(n_combinations: int, cells: Cells | None, n_groups: int) -> str:
    if cells and cells.control is not None and n_groups > cells.size:
        return Message("Select fewer groups with {}.", Flag("--where"))
    if cells and cells.size > 2:
        values = [f"{level.name}={level.shown}" for level in cells.example_levels()]
        return Message("Choose the levels to compare, as in: {}", Flag("--at", values))
    if n_combinations == 1:
        return Message("Compare the levels that matter with {} and {}.", _MEANS, _AT)
    return Message("Give fewer values to {}.", _AT)


def _number_set(scenario: Scenario, name: str) -> Floats:
    """Return the number to which a scenario sets a numeric column."""
    number = next(setting.number for setting in scenario.settings if setting.name == name)
    assert number is not None
    return number


def _weight_of_new_row(fit: Fit, scenario: Scenario) -> float:
    """Return a new row's weight, or NaN if the scenario does not set the columns that make it."""
    weights = fit.frame.request.weights
    if weights is None:
        return 1.0
    setter = ColumnSetter.for_fit(fit)
    if not setter.derived.determined_by(scenario.names).issuperset(weight_columns(fit)):
        return np.nan
    scope = ColumnScope(setter.rows(None, Segments.whole(1), scenario), fit.design.comparisons)
    return float(evaluate_in_doubles(weights, scope).flat[0])
