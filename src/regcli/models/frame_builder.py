"""Choosing the rows of each fit, and pruning the levels of fixed effects that tell nothing.

The rows that a fit uses, and their groups.

Each fit uses the rows that it would use alone, unless --rows common is given. Fits whose rows are
sure to be the same share one frame, so that its passes are made once.
"""

import copy
from collections.abc import Container, Hashable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from regcli.design.coding import require_within_column_limit
from regcli.design.comparisons import ColumnScope
from regcli.design.derived_columns import DerivedColumnPlan
from regcli.design.model_frame import EffectCodes, ModelFrame
from regcli.design.passes import RowValues, run_pass
from regcli.design.request import Request
from regcli.design.required_columns import RequiredColumns, required_by, required_by_expression
from regcli.design.rows import UsedRows
from regcli.design.sample import Grouping, RowFilter
from regcli.design.survey import RowCounts, Surveyor, count_rows, find_groups
from regcli.errors import DataError, UsageError, join_words, pluralize
from regcli.formula.expressions import evaluate
from regcli.formula.terms import Formula, Variable
from regcli.numeric.arrays import CACHED_ROWS, Bools, Ints, binned, distinct
from regcli.numeric.double_double import to_double
from regcli.options import ModelOptions
from regcli.sources.cells.kinds import DESCRIBE_HINT
from regcli.sources.level_codes import combined_key, index_combination, labels_of
from regcli.sources.table import Table

if TYPE_CHECKING:
    from regcli.linalg.absorption import EffectStructure


_REASONS = {
    "where": "fail --where",
    "missing": "lack {}",
    "zero-weight": "have a weight of zero",
    "singleton": "are alone in a level of a fixed effect",
    "no-variation": "are in a level of a fixed effect whose response never varies",
    "separation": "are predicted perfectly by the fixed effects",
}


class SeparatedRowsError(Exception):
    """The fixed effects alone predict some rows perfectly, so a fit needs a frame without them."""

    def __init__(self, rows: Ints) -> None:
        super().__init__(rows)
        self.rows = rows  # their positions in the input


class FrameBuilder:
    """Builds the frames for the formulas of one request. A formula is known by its number."""

    def __init__(self, request: Request, table: Table, formulas: Sequence[Formula]) -> None:
        self._request = request
        self._table = table
        self._formulas = formulas
        self._tables_in_time_order: dict[bool, Table] = {}

        required = self._required(range(len(formulas))) | required_by_expression(request.where)
        sample = RowFilter(required.attach_to(table), where=request.where, weights=request.weights)
        groups, self._group_labels = groups_of(table, sample, request.options.by)
        self._sample = sample._replace(groups=groups)
        _index_keys(table, formulas, request.options)

    def sharing_rows(self) -> list[list[int]]:
        """Divide the formulas into sets that use the same rows."""
        numbers = list(range(len(self._formulas)))
        if len(numbers) == 1 or self._request.rows == "common":
            return [numbers]

        gaps = self._required(numbers).missing_value_rules(self._table)
        may_be_incomplete = {name for gap in gaps for name in (*gap.numbers, *gap.keys)}
        sets = self._divide(may_be_incomplete)
        if len(sets) == 1 or not gaps:
            return sets

        # One pass shows which columns really have missing values, so that more fits can share.
        causes = count_rows(self._table, self._sample._replace(missing_value_rules=gaps)).lost
        return self._divide({cause.column for cause in causes if cause.column})

    def frames(self, numbers: Sequence[int], separated: Bools | None) -> list[ModelFrame]:
        """Return a frame for each of these formulas, with the rows that all of them can use.

        `separated` flags further rows of the input to leave out.
        """
        formulas = [self._formulas[number] for number in numbers]
        requests = [self._request.for_formula(number) for number in numbers]
        table = self._in_time_order(self._uses_lags(numbers))
        gaps = self._required(numbers).missing_value_rules(table)
        sample = self._sample._replace(missing_value_rules=gaps, separated=separated)

        models = list(zip(formulas, [request.options for request in requests], strict=True))
        codes = gather_effect_codes(table, sample, models)
        if codes:
            sample = sample._replace(dead_levels=codes.dead_levels)
        counts = count_rows(table, sample)
        if not counts.used.any():
            raise _no_rows(table, counts)

        variables = [variable for formula in formulas for variable in formula.variables]
        factor_keys = [variable.codes_key for variable in variables if variable.factor]
        frame = ModelFrame(
            request=self._request,
            table=table,
            as_read=self._table,
            formulas=formulas,
            row_filter=sample,
            group_labels=self._group_labels,
            counts=counts,
            effect_codes=codes,
            surveyor=Surveyor(table, sample, factor_keys),
        )
        return [frame._replace(request=request) for request in requests]

    def _required(self, numbers: Sequence[int]) -> RequiredColumns:
        """Return the columns in which a missing value drops a row from one of these fits."""
        required = required_by([self._formulas[number] for number in numbers])
        by_cluster = {}
        for number in numbers:
            request = self._request.for_formula(number)
            by_cluster[request.options.cluster] = request
        for request in by_cluster.values():
            required |= request.required_beside_formulas()
        return required

    def _divide(self, incomplete: Container[str]) -> list[list[int]]:
        """Divide the formulas by their rows, given the columns that have missing values."""
        by_key: dict[Hashable, list[int]] = {}
        for number in range(len(self._formulas)):
            by_key.setdefault(self._row_key(number, incomplete), []).append(number)
        return list(by_key.values())

    def _row_key(self, number: int, incomplete: Container[str]) -> Hashable:
        """Return a value that is equal for two formulas only if they use the same rows."""
        formula = self._formulas[number]
        missing = []
        for numeric, categorical, handler in self._required([number]).missing_value_rules(
            self._table
        ):
            for name in (*numeric, *categorical):
                if name in incomplete:
                    missing.append((name, handler.key if handler else None))

        # With a family, a level of a fixed effect is dropped if its response never varies.
        family = self._request.for_formula(number).options.family
        response = (family, formula.response.key) if family and formula.effects else None
        return tuple(missing), formula.effects, response, self._uses_lags([number])

    def _uses_lags(self, numbers: Sequence[int]) -> bool:
        required = self._required(numbers) | required_by_expression(self._request.where)
        return DerivedColumnPlan(self._table.derived).uses_lags(required)

    def _in_time_order(self, uses_lags: bool) -> Table:
        """Return the table in the order of --time, if that is given.

        A fit with lags counts its periods in all rows, and any other in those that pass --where.
        """
        if self._table.timeline is None:
            return self._table
        from regcli.design.timeline import in_time_order

        derived = DerivedColumnPlan(self._table.derived)
        needs_new_timeline = bool(derived.lags and self._request.where) and not uses_lags
        if needs_new_timeline not in self._tables_in_time_order:
            table = copy.copy(self._table)
            if needs_new_timeline:
                options = self._request.options
                table.timeline = derived.timeline(table, options, None, self._sample.chosen)
            self._tables_in_time_order[needs_new_timeline] = in_time_order(table)
        return self._tables_in_time_order[needs_new_timeline]


def groups_of(
    table: Table, sample: RowFilter, by: Sequence[str]
) -> tuple[Grouping, Mapping[str, Sequence[str]]]:
    if not by:
        return Grouping(), {}
    index_combination(table, by)
    codes = find_groups(table, sample, combined_key(by))
    require_within_column_limit(1, len(codes), "the formula")
    return Grouping.numbered(table, by, codes), labels_of(table, by, codes)


def _index_keys(table: Table, formulas: Sequence[Formula], options: ModelOptions) -> None:
    """Each group has levels of its own of every effect and cluster."""
    effects = [effect for formula in formulas for effect in formula.effects]
    for columns in [*effects, *options.clusterings]:
        index_combination(table, [*options.by, *columns])


def _no_rows(table: Table, counts: RowCounts) -> DataError:
    causes = [
        f"{rows.sum():,} {_REASONS[cause.kind].format(cause.column)}"
        for cause, rows in counts.lost.items()
    ]
    hints = [message for code, message in table.notes if code == "unknown-label"]
    return DataError(
        f"none of the {pluralize(table.rows, 'row')} can be used: {join_words(causes)}",
        hint=" ".join([*hints, DESCRIBE_HINT]),
    )


def effect_structure(
    codes: EffectCodes, table: Table, sample: RowFilter, effects: Sequence[Sequence[str]]
) -> "EffectStructure":
    """Return the structure of some fixed effects, each of which is given by its columns."""
    from regcli.linalg.absorption import EffectStructure
    from regcli.linalg.cross_tables import Effect

    groups = sample.groups
    keys = list(map(groups.key_within, effects))
    if len(set(keys)) < len(keys):
        raise UsageError("two of the fixed effects are the same within each --by group")
    return EffectStructure(
        [
            Effect(key, codes.codes[key], codes.counts[key], groups.of_levels(table, key))
            for key in keys
        ],
        groups.size,
    )


def gather_effect_codes(
    table: Table, sample: RowFilter, fits: Sequence[tuple[Formula, ModelOptions]]
) -> EffectCodes | None:
    """One pass. The levels that tell nothing of the coefficients are then left out."""
    within = sample.groups.key_within
    sizes = {
        within(effect): len(table.levels[within(effect)]) for f, _ in fits for effect in f.effects
    }
    if not sizes:
        return None
    keys = [*sizes, *(within([name]) for _, options in fits for name in options.cluster)]
    gathered = {key: RowValues(table.rows, np.int32, partial(_codes, key)) for key in keys}
    bounded = {(f.response.key, o.family): (f.response, o.family) for f, o in fits if o.family}
    ends = [RowValues(table.rows, np.int8, partial(_ends, sample, *y)) for y in bounded.values()]
    run_pass(table, sample, [*gathered.values(), *ends], "Finding levels")
    codes = {key: gathered.pop(key).values for key in list(gathered)}
    return _pruned(codes, sizes, [own.values for own in ends])


def _pruned(codes: dict[str, Ints], sizes: Mapping[str, int], ends: list[Ints]) -> EffectCodes:
    """Each row that goes may leave another level alone, or without variation."""
    dead: dict[str, dict[str, Bools]] = {}
    counts = {key: _count(codes[key], size) for key, size in sizes.items()}
    while True:
        flat = {key: _all_at_one_end(codes[key], own, ends) for key, own in counts.items()}
        if any(own.any() for own in flat.values()):
            cause, rows = "no-variation", ~np.any([flat[key][codes[key]] for key in flat], axis=0)
        elif (alive := surviving_rows([codes[k] for k in sizes], [*counts.values()])) is not None:
            cause, rows = "singleton", alive
        else:
            return EffectCodes(codes, counts, dict(sorted(dead.items())))
        lost = np.flatnonzero(~rows)
        for key, size in sizes.items():
            before, counts[key] = counts[key], counts[key] - _count(codes[key][lost], size)
            gone = np.append((before > 0) & (counts[key] == 0), False)
            dead.setdefault(cause, {})[key] = gone | dead.get(cause, {}).get(key, False)
        for key in codes:  # one at a time, since they are long
            codes[key] = codes[key][rows]
        ends = [own[rows] for own in ends]


def _ends(sample: RowFilter, response: Variable, family: str, rows: UsedRows) -> Ints:
    """With --family: -1 where the response is at its lowest, 1 at its highest, and otherwise 0."""
    from regcli.models.glm.families import FAMILIES

    y = to_double(evaluate(response.inner, ColumnScope(rows, sample.comparisons)))
    ends: Ints = np.subtract(y == FAMILIES[family].highest, y == 0, dtype=np.int8)
    return ends


def _all_at_one_end(codes: Ints, counts: Ints, ends: Sequence[Ints]) -> Bools:
    """The levels whose effect on some response would be infinite."""
    flat = np.zeros(len(counts), dtype=bool)
    for own in ends:
        totals = np.zeros(len(counts), np.int64)
        for start in range(0, len(codes), CACHED_ROWS):
            part = slice(start, start + CACHED_ROWS)
            np.add.at(totals, codes[part], own[part].astype(np.int64))
        flat |= (counts > 0) & (np.abs(totals) == counts)
    return flat


def _codes(key: str, rows: UsedRows) -> Ints:
    return rows.codes(key)


def _count(codes: Ints, levels: int) -> Ints:
    return binned(codes, None, levels).astype(np.int64)


def surviving_rows(codes: Sequence[Ints], counts: Sequence[Ints]) -> Bools | None:
    """None if all survive. `counts` are the rows in each level of each effect."""
    lone = [np.flatnonzero(count == 1) for count in counts]
    if not any(map(len, lone)):
        return None
    # In a level with one row left, the sum of the row numbers is that row: no round scans all rows.
    numbers, counts = np.arange(len(codes[0]), dtype=np.int64), [own.copy() for own in counts]
    sums = [np.zeros(len(count), np.int64) for count in counts]
    for total, own in zip(sums, codes, strict=True):
        np.add.at(total, own, numbers)
    alive = np.ones(len(numbers), dtype=bool)
    while any(map(len, lone)):
        rows = distinct(np.concatenate([total[at] for total, at in zip(sums, lone, strict=True)]))
        alive[rows], lone = False, []
        for total, count, own in zip(sums, counts, codes, strict=True):
            touched = own[rows]
            np.subtract.at(total, touched, rows)
            np.subtract.at(count, touched, 1)
            lone.append(touched[count[touched] == 1])
    return alive
