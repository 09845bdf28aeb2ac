"""Derived columns: lags, parts of dates and categories, such as `lag(x)` and `cut(x, c(0, 5, 9))`.

A formula or an option uses a derived column as it would a column of the input. The column's name
is the text of its call, and a `DerivedColumn` reads from that call what it is computed from.

- `DerivedColumnPlan` is for reading. It finds the derived columns among the required names, says
  which columns must be read in their place, and adds them to the table.
- `MovingColumns` is for marginal effects. When `day` or `x` is set to another value, `month(day)`
  and `diff(x)` must move with it. A lag does not move, because it belongs to another row.
- `ScenarioRows` are rows in which some columns are set, and which recompute the ones that move.
"""

import math
from collections.abc import Callable, Collection, Container, Iterable, Mapping
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np

from regcli import limits
from regcli.design.comparisons import ColumnScope, LabelComparisons, label_comparisons
from regcli.design.required_columns import RequiredColumns, required_by_expression
from regcli.design.row_filter import RowFilter
from regcli.design.rows import Rows, codes_among
from regcli.design.timeline import codes_layer, find_timeline, gather_codes
from regcli.errors import DataError, Remedy, UsageError
from regcli.formula.bins import Bins
from regcli.formula.expressions import evaluate_in_doubles, require_arithmetic
from regcli.formula.parser import parse_derived
from regcli.formula.syntax import (
    CATEGORY_FUNCTIONS,
    DATE_PARTS,
    LAG_FUNCTIONS,
    Node,
    derived_name_node,
    is_derived_name,
    lag_periods,
)
from regcli.hints import Flag, Message
from regcli.numeric.arrays import Bools, Floats, Ints
from regcli.numeric.segments import Segments
from regcli.options import ModelOptions
from regcli.sources.cells.dates import UNIT_SECONDS
from regcli.sources.header import fold_name
from regcli.sources.level_codes import column_numbers, index_numbers
from regcli.sources.levels import Levels
from regcli.sources.periods import Clock, Timeline, date_part
from regcli.sources.table import Block, Column, Layer, Table

# Gives the code of each row's level, or -1. It must be picklable.
_Coder = Callable[[Block | Rows], Ints]


class DerivedColumn(NamedTuple):
    """One derived column, and what it is computed from."""

    name: str
    call: Node

    @property
    def function(self) -> str:
        """Return the name of the function, such as "lag" or "month"."""
        return self.call.value

    @property
    def argument(self) -> Node:
        """Return the expression to which the function is applied."""
        return self.call.args[0]

    @property
    def inputs(self) -> list[str]:
        """Return the columns that the call names. Some of them may be derived too."""
        return [node.value for node in self.call.names()]

    @property
    def is_date_part(self) -> bool:
        return self.function in DATE_PARTS

    @property
    def is_category(self) -> bool:
        """Return whether the column has levels and no numbers, as that of cut() does."""
        return self.function in CATEGORY_FUNCTIONS

    @property
    def is_difference(self) -> bool:
        return self.function == "diff"

    @property
    def lagged_column(self) -> str | None:
        """Return x for `lag(x)`, which is which has labels if x has them."""
        argument = self.argument.unwrapped
        if self.function == "lag" and argument.kind == "name":
            return argument.value
        return None

    @property
    def depends_on_same_row(self) -> bool:
        """Return whether its value changes with that of its argument in the same row."""
        if self.is_date_part or self.is_category:
            return True
        if self.is_difference:
            return lag_periods(self.call) != 0
        return lag_periods(self.call) == 0


def lag_behind(difference: Node) -> Node:
    """Return the name of the lag that a difference subtracts: `lag(x, 4)` for `diff(x, 4)`."""
    return derived_name_node(difference._replace(value="lag"))


def _columns(calls: Mapping[str, Node]) -> list[DerivedColumn]:
    return [DerivedColumn(name, call) for name, call in calls.items()]


def _inputs(calls: Mapping[str, Node], name: str) -> list[str]:
    """Return the columns from which one is computed. A column of the input has none."""
    if name not in calls:
        return []
    return DerivedColumn(name, calls[name]).inputs


class DerivedColumnPlan(NamedTuple):
    """The derived columns that a command needs, and how to compute them for a table."""

    calls: Mapping[str, Node] = {}  # by the column's name, with inner calls first
    categorical: frozenset[str] = frozenset()  # the columns whose levels are needed

    @classmethod
    def among(
        cls, required: RequiredColumns, header: Container[str], constant_pi: bool
    ) -> "DerivedColumnPlan":
        """Find the derived columns among the required names, and those nested inside them.

        A column of the input is taken as it is, even if it is named like a call.
        """
        calls: dict[str, Node] = {}
        categorical = set(required.categorical)

        def visit(name: str) -> None:
            if name in header or not is_derived_name(name):
                return
            column = DerivedColumn(name, parse_derived(name, constant_pi))
            require_arithmetic(column.argument)
            if name in categorical and column.lagged_column:
                categorical.add(column.lagged_column)
            if column.function == "interaction":
                categorical.update(column.inputs)
            for input_name in column.inputs:
                visit(input_name)
            calls[name] = column.call

        for name in required.names:
            visit(name)
        return cls(calls, frozenset(categorical))

    @classmethod
    def judging_by_names(cls, required: RequiredColumns, constant_pi: bool) -> "DerivedColumnPlan":
        """Find the derived columns without a header: all that are named like a valid call."""
        try:
            return cls.among(required, (), constant_pi)
        except UsageError:  # A column of the input may be named like a call that makes no sense.
            return cls()

    @property
    def columns(self) -> list[DerivedColumn]:
        """Return the derived columns, with each one after those from which it is computed."""
        return _columns(self.calls)

    @property
    def lags(self) -> list[str]:
        """Return the names of the lags and the differences."""
        return [column.name for column in self.columns if column.function in LAG_FUNCTIONS]

    def without_lags(self) -> "DerivedColumnPlan":
        """Return a plan in which the lags and differences count as columns of the input."""
        lags = self.lags
        calls = {name: call for name, call in self.calls.items() if name not in lags}
        return self._replace(calls=calls)

    def sources(self, name: str) -> list[str]:
        """Return the columns of the input from which one is made: itself, if it is not derived."""
        if name not in self.calls:
            return [name]
        sources = []
        for input_name in _inputs(self.calls, name):
            sources += self.sources(input_name)
        return sources

    def columns_to_read(self, required: RequiredColumns) -> RequiredColumns:
        """Return the columns to read: the required ones, with sources in place of derived ones."""
        for column in reversed(self.columns):
            lagged = column.lagged_column
            if column.function == "interaction":
                required |= RequiredColumns(
                    categorical={arg.value: arg for arg in column.call.args}
                )
            elif lagged is None or column.name in required.values:
                required |= required_by_expression(column.argument)
            if lagged and column.name in self.categorical:
                required |= RequiredColumns(categorical={lagged: column.argument})

        def not_derived(mentions: Mapping[str, Node | None]) -> dict[str, Node | None]:
            return {name: node for name, node in mentions.items() if name not in self.calls}

        return RequiredColumns(not_derived(required.values), not_derived(required.categorical))

    def uses_lags(self, required: RequiredColumns) -> bool:
        """Return whether any of the required columns is made from a lag or a difference."""
        return any(self._is_made_from_lag(name) for name in required.names)

    def require_time(self, options: ModelOptions) -> None:
        """Raise an error if there is a lag, but no column that puts the rows in order."""
        if not self.lags or options.time:
            return
        message = Message(
            "{} needs {} to name the column that puts the rows in time order.",
            self.lags[0],
            Flag("--time"),
        )
        hint = Message(
            "For panel data, also add {} with the column that identifies each firm, person or "
            "other unit.",
            Flag("--panel"),
        )
        raise UsageError(message, hint=hint)

    def add_to(self, table: Table, options: ModelOptions, clock: Clock | None) -> None:
        """Compute every derived column, and add it to the table.

        If there is a lag, the table also gets a timeline over all of its rows.
        """
        # The columns without lags come first, because the timeline may need one: --time year(day).
        for column in sorted(self.columns, key=lambda column: self._is_made_from_lag(column.name)):
            name = column.name
            table.derived[name] = column.call
            if column.is_date_part:
                _add_date_part(table, column)
            elif column.is_category:
                _add_category(table, column)
            else:
                if table.timeline is None:
                    table.timeline = self.timeline(table, options, clock)
                _add_lag(table, column, is_categorical=name in self.categorical)
            if name in self.categorical and name not in table.levels:
                values = index_numbers(table, name, partial(column_numbers, name))
                table.levels[name] = Levels(values)

    def timeline(
        self,
        table: Table,
        options: ModelOptions,
        clock: Clock | None,
        chosen: Callable[[Block], Bools | None] | None = None,
        *,
        may_repeat: bool = False,
    ) -> Timeline:
        """Return the order in time of a table's rows, or of the `chosen` ones.

        Each group of --by counts time separately, unless the groups are stretches of time, such as
        year(day), or the times already differ within each unit of --panel.
        """
        assert options.time is not None
        time = fold_name(options.time)
        by = tuple(
            name
            for name in options.by
            if fold_name(self.sources(name)[0]) != time and name not in self.lags
        )
        unit_choices = [(options.panel,), (*by, options.panel)] if options.panel else [by]
        by_row = options.period == "row"
        return find_timeline(
            table,
            options.time,
            unit_choices,
            saved=clock,
            by_row=by_row,
            may_repeat=may_repeat,
            chosen=chosen,
        )

    def _is_made_from_lag(self, name: str) -> bool:
        if name not in self.calls:
            return False
        if self.calls[name].value in LAG_FUNCTIONS:
            return True
        return any(self._is_made_from_lag(inner) for inner in _inputs(self.calls, name))


def expected_header_names(required: RequiredColumns) -> list[str]:
    """Return the names that the header is likely to have, before it has been read."""
    derived = DerivedColumnPlan.judging_by_names(required, constant_pi=True)
    return [name for name in derived.columns_to_read(required).names if name != "pi"]


def _add_date_part(table: Table, derived: DerivedColumn) -> None:
    name = derived.name
    source = derived.argument.unwrapped.value
    dates = table.columns[source]
    if dates.kind not in UNIT_SECONDS:
        remedy = Remedy("If the column contains dates", ["--as", f"{source}=date"])
        message = f"{name} needs dates, but {source} was not read as dates."
        if dates.kind == "number" and _has_decimal_years(table, source):
            column = derived.argument.unwrapped.key
            raise DataError(
                message,
                hint=f"If {source} contains decimal years, such as 2015.583, the year is "
                f"floor({column}). For an effect of each month, write: "
                f"C(round(12 * {column}) %% 12 + 1)",
            )
        raise DataError(message, remedies=[remedy])
    if derived.function == "hour" and dates.kind == "date":
        raise DataError(f"{name} needs a time of day, but {source} contains only dates.")
    seconds_per_unit = UNIT_SECONDS[dates.kind]
    table.add_layer(partial(_date_part_layer, name, derived.function, source, seconds_per_unit))
    table.columns[name] = Column("number", complete=dates.complete)


def _date_part_layer(
    name: str, part: str, source: str, seconds_per_unit: float, block: Block
) -> tuple[Layer, None]:
    values = date_part(part, block.values(source) * seconds_per_unit)
    return Layer((name,), values[None]), None


def _has_decimal_years(table: Table, name: str) -> bool:
    values = table.gather(partial(column_numbers, name), "Reading dates")
    return bool((values % 1 > 0).any() and not ((values < 1000) | (values > 3000)).any())


def _add_category(table: Table, derived: DerivedColumn) -> None:
    """Add the column of cut() or interaction(), which is then like a column of text."""
    if derived.function == "cut":
        required_by_expression(derived.argument).attach_to(table)  # for its notes on labels
        labels = Bins.of(derived.call).labels
    else:
        labels = _combined_labels(table, derived)
    table.add_layer(partial(_category_layer, derived.name, _coder(table, derived)))
    table.levels[derived.name] = Levels(labels)
    table.levels[derived.name].verbatim = True  # The combination 1.10 is not the number 1.1.
    table.columns[derived.name] = Column("text")


def _combined_labels(table: Table, interaction: DerivedColumn) -> list[str]:
    """Return the label of every combination of levels. As in R, the first column varies fastest."""
    levels = [table.levels[name] for name in interaction.inputs]
    n_combinations = math.prod(map(len, levels))
    if n_combinations > limits.INTERACTION_LEVELS:
        raise DataError(
            f"{interaction.name} has {n_combinations:,} possible levels, but the limit is "
            f"{limits.INTERACTION_LEVELS:,}.",
            hint="For a fixed effect for each combination of a and b, write y ~ x | a:b.",
        )
    labels_by_column = [column.labels(np.arange(len(column))) for column in reversed(levels)]
    labels = [".".join(reversed(parts)) for parts in product(*labels_by_column)]
    if len(set(labels)) < len(labels):
        raise DataError(
            f"Two levels of {interaction.name} would have the same label, because the labels "
            "of its columns contain dots.",
            hint="Write the interaction as C(a):C(b).",
        )
    return labels


def _coder(table: Table, derived: DerivedColumn) -> _Coder:
    """Return the function that computes the codes of cut() or interaction()."""
    if derived.function == "cut":
        comparisons = label_comparisons(table, [derived.argument])
        return partial(_bin_codes, Bins.of(derived.call), derived.argument, comparisons)
    sizes = [(name, len(table.levels[name])) for name in derived.inputs]
    return partial(_combined_codes, sizes)


def _bin_codes(bins: Bins, x: Node, comparisons: LabelComparisons, rows: Block | Rows) -> Ints:
    return bins.codes(evaluate_in_doubles(x, ColumnScope(rows, comparisons)))


def _combined_codes(sizes: list[tuple[str, int]], rows: Block | Rows) -> Ints:
    """Return each row's combination of levels. `sizes` has each column's number of levels."""
    combined = np.zeros(rows.size, np.intp)
    for name, n_levels in reversed(sizes):
        codes = rows.codes(name)
        combined = np.where((combined < 0) | (codes < 0), -1, combined * n_levels + codes)
    return combined


def _category_layer(name: str, coder: _Coder, block: Block) -> tuple[Layer, None]:
    return Layer(codes={name: coder(block).astype(np.int32)}), None


def _add_lag(table: Table, derived: DerivedColumn, is_categorical: bool) -> None:
    """Add a lag or a difference to the table. The lag of a plain column has that column's kind."""
    assert table.timeline is not None
    name = derived.name
    if table.timeline.clock.period is None:
        remedy = Remedy("To use the previous row in time order as the lag", ["--period", "row"])
        raise DataError(
            f"{name} needs evenly spaced times, but the times in the data have no regular period.",
            remedies=[remedy],
        )
    earlier_rows = table.timeline.lagged_rows(lag_periods(derived.call), table.n_rows)

    source = derived.lagged_column
    if source is None:
        _add_lagged_numbers(table, derived, earlier_rows)
        table.columns.setdefault(name, Column("number"))
        return

    column = table.columns.get(source)  # None if only the labels of the source were read
    holds_labels = column is not None and column.kind in ("text", "labelled")
    if source in table.levels and (is_categorical or holds_labels):
        codes = np.append(gather_codes(table, source), -1)[earlier_rows]
        table.scatter(partial(codes_layer, name, codes))
        table.levels[name] = table.levels[source]
    if column is not None:
        table.columns[name] = column._replace(complete=False)
        if column.kind != "text":
            _add_lagged_numbers(table, derived, earlier_rows)


def _add_lagged_numbers(table: Table, derived: DerivedColumn, earlier_rows: Ints) -> None:
    """Store the values of a lag or a difference. A row whose earlier row is -1 gets NaN."""
    current = _evaluate_table(table, derived.argument)

    def lagged_layer(rows: slice) -> Layer:
        values = np.where(earlier_rows[rows] < 0, np.nan, current[earlier_rows[rows]])
        if derived.is_difference:
            # inf - inf would be NaN, which would pass for a missing value.
            are_infinite = np.isinf(current[rows]) & np.isinf(values)
            values = np.where(are_infinite, np.inf, current[rows] - values)
        return Layer((derived.name,), values[None])

    table.scatter(lagged_layer)


def _evaluate_table(table: Table, node: Node) -> Floats:
    """Return an expression's value in every row.

    NaN stands only for a missing value. An undefined value, such as log(-1), becomes infinite, so
    that the fit reports it instead of dropping the row.
    """
    required = required_by_expression(node)
    row_filter = RowFilter(required.attach_to(table), required.missing_value_rules(table))
    return table.gather(partial(_evaluate_block, row_filter, node), "Computing lags")


def _evaluate_block(row_filter: RowFilter, node: Node, block: Block) -> Floats:
    values = row_filter.evaluate(node, block)
    is_complete = row_filter.screen(block).used
    is_undefined = np.isnan(values)
    if is_complete is not None:
        is_undefined &= is_complete
    return np.where(is_undefined, np.inf, values)


class MovingColumns(NamedTuple):
    """The derived columns that move when another column of the same row is set."""

    calls: Mapping[str, Node] = {}  # by the column's name, with inner calls first
    seconds_per_unit: Mapping[str, float] = {}  # of each column of dates
    level_values: Mapping[str, Floats] = {}  # of the derived columns that are also categorical
    comparisons: LabelComparisons = {}
    coders: Mapping[str, _Coder] = {}  # of the columns that have levels and no numbers

    @classmethod
    def among(cls, calls: Mapping[str, Node]) -> "MovingColumns":
        """Keep the calls that depend on their own row. That is enough to tell what moves."""
        moving = [column for column in _columns(calls) if column.depends_on_same_row]
        return cls({column.name: column.call for column in moving})

    def for_table(self, table: Table) -> "MovingColumns":
        """Add what is needed to compute the columns in a table's rows."""
        seconds_per_unit = {
            name: UNIT_SECONDS[column.kind]
            for name, column in table.columns.items()
            if column.kind in UNIT_SECONDS
        }
        level_values = {}
        for name in self.calls.keys() & table.levels.keys():
            values = table.levels[name].values
            if not isinstance(values, list):
                level_values[name] = values
        arguments = [column.argument for column in _columns(self.calls)]
        expressions = [argument for argument in arguments if argument.unwrapped.kind != "name"]
        comparisons = label_comparisons(table, expressions)
        coders = {
            column.name: _coder(table, column)
            for column in _columns(self.calls)
            if column.is_category
        }
        return MovingColumns(self.calls, seconds_per_unit, level_values, comparisons, coders)

    def with_sources(self, names: Iterable[str]) -> list[str]:
        """Return these columns, and all that they are derived from within a row."""
        columns = []
        for name in names:
            columns += [name, *self.with_sources(_inputs(self.calls, name))]
        return list(dict.fromkeys(columns))

    def with_smooth_sources(self, names: Iterable[str]) -> set[str]:
        """Return these columns, and those by which they have a derivative. Only a lag has one."""
        columns = set()
        for name in names:
            columns.add(name)
            if name in self.calls and self.calls[name].value in LAG_FUNCTIONS:
                columns |= self.with_smooth_sources(_inputs(self.calls, name))
        return columns

    def moved_by(self, names: Collection[str]) -> set[str]:
        """Return these columns, and the derived ones that change when they are set."""
        moved = set(names)
        for column in _columns(self.calls):
            if moved.intersection(column.inputs):
                moved.add(column.name)
        return moved

    def determined_by(self, names: Collection[str]) -> set[str]:
        """Return these columns, and the derived ones that follow from them without any row."""
        known = set(names)
        for column in _columns(self.calls):
            needed = set(column.inputs)
            if column.is_difference:
                needed.add(lag_behind(column.call).value)
            if needed <= known:
                known.add(column.name)
        return known


class ScenarioRows(Rows):
    """Rows in which some columns are set to numbers or codes, and derived columns follow them.

    Any other column comes from the rows `others`, which may be None if no other column is needed.
    `computed` has a function for each factor, such as C(x > 5), whose codes must be recomputed.
    """

    def __init__(
        self,
        others: Rows | None,
        segments: Segments,
        numbers: Mapping[str, Floats],
        codes: Mapping[str, Ints],
        derived: MovingColumns,
        computed: Mapping[str, Callable[[Rows], Ints]] = {},
    ) -> None:
        super().__init__(segments, numbers, codes)
        self.derived = derived
        self._others = others
        self._computed = computed
        self._moved = derived.moved_by({*numbers, *codes}) & derived.calls.keys()

    def values(self, name: str) -> Floats:
        if name in self.numbers:
            return np.broadcast_to(self.numbers[name], self.size)
        if name in self._moved:
            return np.broadcast_to(self._derived_values(name), self.size)
        assert self._others is not None
        return self._others.values(name)

    def codes(self, key: str) -> Ints:
        if key in self._computed:
            return self._computed[key](self)
        if key in self._codes:
            return np.broadcast_to(self._codes[key], self.size)
        if key in self._moved:
            return self._derived_codes(key)
        assert self._others is not None
        return self._others.codes(key)

    def _derived_values(self, name: str) -> Floats:
        column = DerivedColumn(name, self.derived.calls[name])
        current = self._argument_in(self, column)
        if column.is_date_part:
            (dates,) = column.inputs
            return date_part(column.function, current * self.derived.seconds_per_unit[dates])
        if column.is_difference:
            return current - self._previous(column)
        return current  # The column is a lag of zero periods.

    def _previous(self, difference: DerivedColumn) -> Floats:
        """Return the earlier value that a difference subtracts, from its lag if there is one."""
        lag = lag_behind(difference.call).value
        if lag in self.numbers:
            return self.values(lag)
        assert self._others is not None
        if lag in self._others.numbers:
            return self._others.values(lag)
        return self._argument_in(self._others, difference) - self._others.values(difference.name)

    def _derived_codes(self, name: str) -> Ints:
        if name in self.derived.coders:
            return self.derived.coders[name](self)
        if name in self.derived.level_values:
            return codes_among(self.derived.level_values[name], self.values(name))
        # The only other derived column that moves and holds text is a lag of zero periods.
        (source,) = _inputs(self.derived.calls, name)
        return self.codes(source)

    def _argument_in(self, rows: Rows, column: DerivedColumn) -> Floats:
        return evaluate_in_doubles(column.argument, ColumnScope(rows, self.derived.comparisons))
