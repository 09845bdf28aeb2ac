"""Choosing the rows that each fit uses, and dividing them into the groups of --by.

Each fit uses the rows that it would use alone, unless --rows common is given. Fits whose rows are
sure to be the same share one frame, so that its passes are made once.
"""

import copy
from collections.abc import Container, Hashable, Mapping, Sequence

from regcli.design.coding import require_within_column_limit
from regcli.design.derived_columns import DerivedColumnPlan
from regcli.design.model_frame import ModelFrame
from regcli.design.request import Request
from regcli.design.required_columns import RequiredColumns, required_by, required_by_expression
from regcli.design.row_filter import Grouping, RowFilter
from regcli.design.survey import RowCounts, Surveyor, count_rows, find_groups
from regcli.design.timeline import in_time_order
from regcli.errors import DataError, join_words, pluralize
from regcli.formula.terms import Formula
from regcli.hints import Flag, Message, join_messages
from regcli.models.fixed_effects import prune_levels
from regcli.numeric.arrays import Ints
from regcli.sources.cells.kinds import DESCRIBE_HINT
from regcli.sources.level_codes import combination_name, index_combination, labels_of
from regcli.sources.table import Table

# For each kind of `DropReason`, the words that follow a count of rows.
_REASONS = {
    "where": Message("excluded by {}", Flag("--where")),
    "window": "in other batches",
    "outlying": "in outlying batches",
    "zero-weight": "with a weight of zero",
    "singleton": "alone in a level of a fixed effect (singletons)",
    "no-variation": "in levels of a fixed effect where the response never varies",
    "separation": "predicted perfectly by the fixed effects (separation)",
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
        row_filter = RowFilter(
            required.attach_to(table),
            where=request.where,
            weights=request.weights,
            dropped_batches=request.dropped_batches,
        )
        groups, self._group_labels = groups_of(table, row_filter, request.options.by)
        self._row_filter = row_filter._replace(groups=groups)
        _index_levels(table, formulas, request)

    def sharing_rows(self) -> list[list[int]]:
        """Divide the formulas into sets that use the same rows."""
        numbers = list(range(len(self._formulas)))
        if len(numbers) == 1 or self._request.rows == "common":
            return [numbers]

        rules = self._required(numbers).missing_value_rules(self._table)
        may_be_incomplete = {name for rule in rules for name in (*rule.numeric, *rule.categorical)}
        sets = self._divide(may_be_incomplete)
        if len(sets) == 1 or not rules:
            return sets

        # One pass shows which columns really have missing values, so that more fits can share.
        causes = count_rows(
            self._table, self._row_filter._replace(missing_value_rules=rules)
        ).dropped
        return self._divide({cause.column for cause in causes if cause.column})

    def frames(self, numbers: Sequence[int], separated: Ints | None) -> list[ModelFrame]:
        """Return a frame for each of these formulas, with the rows that all of them can use.

        `separated` has the sorted indices of further rows of the input to leave out.
        """
        formulas = [self._formulas[number] for number in numbers]
        requests = [self._request.for_formula(number) for number in numbers]
        table = self._in_time_order(self._uses_lags(numbers))
        rules = self._required(numbers).missing_value_rules(table)
        row_filter = self._row_filter._replace(missing_value_rules=rules, separated=separated)

        models = list(zip(formulas, requests, strict=True))
        row_filter, level_counts = prune_levels(table, row_filter, models)
        counts = count_rows(table, row_filter)
        if not counts.used.any():
            raise _no_rows(table, counts)

        variables = [variable for formula in formulas for variable in formula.variables]
        factor_keys = [variable.codes_key for variable in variables if variable.is_factor]
        frame = ModelFrame(
            request=self._request,
            table=table,
            table_as_read=self._table,
            formulas=formulas,
            row_filter=row_filter,
            group_labels=self._group_labels,
            counts=counts,
            level_counts=level_counts,
            surveyor=Surveyor(table, row_filter, factor_keys),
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
            required |= request.required_by_options()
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
        rules = self._required([number]).missing_value_rules(self._table)
        for numeric, categorical, handler in rules:
            for name in (*numeric, *categorical):
                if name in incomplete:
                    missing.append((name, handler.key if handler else None))

        # With a family, a level of a fixed effect is dropped if its response never varies.
        family = self._request.for_formula(number).options.family
        response = (family, formula.response.key) if family and formula.fixed_effects else None
        return tuple(missing), formula.fixed_effects, response, self._uses_lags([number])

    def _uses_lags(self, numbers: Sequence[int]) -> bool:
        if not self._table.derived:
            return False
        required = self._required(numbers) | required_by_expression(self._request.where)
        return DerivedColumnPlan(self._table.derived).uses_lags(required)

    def _in_time_order(self, uses_lags: bool) -> Table:
        """Return the table in the order of --time, if that is given.

        A fit with lags counts its periods in all rows, and any other in those that pass --where.
        """
        if self._table.timeline is None:
            return self._table
        derived = DerivedColumnPlan(self._table.derived)
        needs_new_timeline = bool(derived.lags and self._request.where) and not uses_lags
        if needs_new_timeline not in self._tables_in_time_order:
            table = copy.copy(self._table)
            if needs_new_timeline:
                options = self._request.options
                table.timeline = derived.timeline(table, options, None, self._row_filter.chosen)
            self._tables_in_time_order[needs_new_timeline] = in_time_order(table)
        return self._tables_in_time_order[needs_new_timeline]


def groups_of(
    table: Table, row_filter: RowFilter, by: Sequence[str]
) -> tuple[Grouping, Mapping[str, Sequence[str]]]:
    """Find the groups of --by among the chosen rows. Return them, and each column's labels."""
    if not by:
        return Grouping(), {}
    index_combination(table, by)
    codes = find_groups(table, row_filter, combination_name(by))
    require_within_column_limit(1, len(codes), "The formula")
    return Grouping.numbered(table, by, codes), labels_of(table, by, codes)


def _index_levels(table: Table, formulas: Sequence[Formula], request: Request) -> None:
    """Index the levels of every fixed effect and cluster, separately within each group."""
    effects = [effect for formula in formulas for effect in formula.fixed_effects]
    clusters = [columns for each in request.for_each_clustering() for columns in each.clusterings]
    for columns in [*effects, *clusters]:
        index_combination(table, [*request.options.by, *columns])


def _no_rows(table: Table, counts: RowCounts) -> DataError:
    """Return the error for a fit that has no rows left, with how many each reason cost."""
    reasons = []
    for reason, rows in counts.dropped.items():
        if reason.kind == "missing":
            words = f"with a missing value in {reason.column}"
        else:
            words = _REASONS[reason.kind]
        reasons.append(f"{rows.sum():,} " + words)
    hints = [message for code, message in table.notes if code == "unknown-label"]
    return DataError(
        Message(
            "No rows are left to fit. The input has {}: {}.",
            pluralize(table.n_rows, "row"),
            join_words(reasons),
        ),
        hint=join_messages(" ", [*hints, DESCRIBE_HINT]),
    )
