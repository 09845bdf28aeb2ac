"""The rows that a fit uses, and their groups.

Each fit uses the rows that it would use alone, unless --rows common is given. Fits whose rows are
sure to be the same share one frame, so that its passes are made once.
"""

import copy
from collections.abc import Container, Hashable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from regcli.accumulate.survey import RowCounts, Surveyor, count_rows, find_groups
from regcli.design.coding import require_room
from regcli.design.groups import Grouping
from regcli.design.sample import Sample
from regcli.errors import DataError, counted, listed
from regcli.estimate.derived_columns import Derived
from regcli.estimate.effect_codes import EffectCodes, gather_effect_codes
from regcli.estimate.request import Request
from regcli.estimate.required_columns import RequiredColumns, required_by, required_by_expression
from regcli.formula.terms import Formula
from regcli.numeric.arrays import Bools, Floats, Ints
from regcli.options import ModelOptions
from regcli.sources.cells.strays import DESCRIBE_HINT
from regcli.sources.keys import key_codes
from regcli.sources.table import Table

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


class ModelFrame(NamedTuple):
    request: Request
    table: Table  # in the order of --time, if there is one
    as_read: Table
    formulas: Sequence[Formula]  # all that share it
    sample: Sample
    group_labels: Mapping[str, Sequence[str]]  # by column of --by
    counts: RowCounts
    effect_codes: EffectCodes | None
    surveyor: Surveyor

    @property
    def options(self) -> ModelOptions:
        return self.request.options

    @property
    def groups(self) -> int:
        return self.sample.groups.size

    @property
    def rows(self) -> Floats:
        """Those used, in each group."""
        return self.counts.used[:-1].astype(np.float64)


class FrameBuilder:
    """Builds the frames for the formulas of one request. A formula is known by its number."""

    def __init__(self, request: Request, table: Table, formulas: Sequence[Formula]) -> None:
        self._request = request
        self._table = table
        self._formulas = formulas
        self._tables_in_time_order: dict[bool, Table] = {}

        required = self._required(range(len(formulas))) | required_by_expression(request.where)
        sample = Sample(required.attach_to(table), where=request.where, weights=request.weights)
        groups, self._group_labels = groups_of(table, sample, request.options.by)
        self._sample = sample._replace(groups=groups)
        _index_keys(table, formulas, request.options)

    def sharing_rows(self) -> list[list[int]]:
        """Divide the formulas into sets that use the same rows."""
        numbers = list(range(len(self._formulas)))
        if len(numbers) == 1 or self._request.rows == "common":
            return [numbers]

        gaps = self._required(numbers).gaps(self._table)
        may_be_incomplete = {name for gap in gaps for name in (*gap.numbers, *gap.keys)}
        sets = self._divide(may_be_incomplete)
        if len(sets) == 1 or not gaps:
            return sets

        # One pass shows which columns really have missing values, so that more fits can share.
        causes = count_rows(self._table, self._sample._replace(gaps=gaps)).lost
        return self._divide({cause.column for cause in causes if cause.column})

    def frames(self, numbers: Sequence[int], separated: Bools | None) -> list[ModelFrame]:
        """Return a frame for each of these formulas, with the rows that all of them can use.

        `separated` flags further rows of the input to leave out.
        """
        formulas = [self._formulas[number] for number in numbers]
        requests = [self._request.for_formula(number) for number in numbers]
        table = self._in_time_order(self._uses_lags(numbers))
        gaps = self._required(numbers).gaps(table)
        sample = self._sample._replace(gaps=gaps, separated=separated)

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
            sample=sample,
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
        for numeric, categorical, handler in self._required([number]).gaps(self._table):
            for name in (*numeric, *categorical):
                if name in incomplete:
                    missing.append((name, handler.key if handler else None))

        # With a family, a level of a fixed effect is dropped if its response never varies.
        family = self._request.for_formula(number).options.family
        response = (family, formula.response.key) if family and formula.effects else None
        return tuple(missing), formula.effects, response, self._uses_lags([number])

    def _uses_lags(self, numbers: Sequence[int]) -> bool:
        required = self._required(numbers) | required_by_expression(self._request.where)
        return Derived(self._table.derived).uses_lags(required)

    def _in_time_order(self, uses_lags: bool) -> Table:
        """Return the table in the order of --time, if that is given.

        A fit with lags counts its periods in all rows, and any other in those that pass --where.
        """
        if self._table.timeline is None:
            return self._table
        from regcli.sources.time.timeline import in_time_order

        derived = Derived(self._table.derived)
        needs_new_timeline = bool(derived.lags and self._request.where) and not uses_lags
        if needs_new_timeline not in self._tables_in_time_order:
            table = copy.copy(self._table)
            if needs_new_timeline:
                options = self._request.options
                table.timeline = derived.timeline(table, options, None, self._sample.chosen)
            self._tables_in_time_order[needs_new_timeline] = in_time_order(table)
        return self._tables_in_time_order[needs_new_timeline]


def groups_of(
    table: Table, sample: Sample, by: Sequence[str]
) -> tuple[Grouping, Mapping[str, Sequence[str]]]:
    if not by:
        return Grouping(), {}
    key_codes.index_combination(table, by)
    codes = find_groups(table, sample, key_codes.combined_key(by))
    require_room(1, len(codes), "the formula")
    return Grouping.numbered(table, by, codes), key_codes.labels_of(table, by, codes)


def _index_keys(table: Table, formulas: Sequence[Formula], options: ModelOptions) -> None:
    """Each group has levels of its own of every effect and cluster."""
    effects = [effect for formula in formulas for effect in formula.effects]
    for columns in [*effects, *options.clusterings]:
        key_codes.index_combination(table, [*options.by, *columns])


def _no_rows(table: Table, counts: RowCounts) -> DataError:
    causes = [
        f"{rows.sum():,} {_REASONS[cause.kind].format(cause.column)}"
        for cause, rows in counts.lost.items()
    ]
    hints = [message for code, message in table.notes if code == "unknown-label"]
    return DataError(
        f"none of the {counted(table.rows, 'row')} can be used: {listed(causes)}",
        hint=" ".join([*hints, DESCRIBE_HINT]),
    )
