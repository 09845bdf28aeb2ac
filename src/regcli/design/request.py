"""What is to be fitted: the input, the formulas and their options."""

from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from regcli.declarations import pick
from regcli.design.column_plan import column_names, parse_option
from regcli.design.required_columns import (
    RequiredColumns,
    required_as_categorical,
    required_by_expression,
    required_by_time,
)
from regcli.errors import UsageError
from regcli.formula.syntax import Node
from regcli.formula.terms import Formula
from regcli.numeric.arrays import Floats
from regcli.options import Allowances, ModelOptions, ReadOptions, TableColumns, pick_columns
from regcli.sources.table import Column

if TYPE_CHECKING:
    from regcli.sources.periods import Clock


class EarlierLevels(Protocol):
    """What a refit keeps of a factor."""

    @property
    def baseline(self) -> str: ...


class EarlierFit(Protocol):
    """What a refit keeps of one group's fit, so that its coefficients mean the same."""

    @property
    def group(self) -> Mapping[str, str]: ...
    @property
    def terms(self) -> Sequence[str]: ...
    @property
    def factors(self) -> Mapping[str, EarlierLevels]: ...
    @property
    def constants(self) -> Mapping[str, Mapping[str, Floats]]: ...


class Baseline(NamedTuple):
    """What a refit keeps of the saved model that it is compared with."""

    formula: Formula
    constant_pi: bool
    clock: "Clock | None"
    columns: Mapping[str, Column]  # how the values of each column were read
    keys: Mapping[str, Column]  # and the labels of each categorical column
    fits: Sequence[EarlierFit]


class Request(NamedTuple):
    data: Collection[Any]  # paths, or one table in memory
    formulas: Sequence[str]
    reading: ReadOptions = ReadOptions()
    options: ModelOptions = ModelOptions()
    cells: bool = False  # the input's own columns will be written out
    baseline: Baseline | None = None  # its columns, levels and constants are kept
    described: Sequence[str] = ()  # further columns, whose gaps cost no row
    per_formula: Sequence[ModelOptions] = ()  # which may differ in their errors and family
    rows: str | None = None  # own or common
    allow: Sequence[str] = ()  # the codes of refusals that are lifted
    apart: Sequence[str] = ()  # columns that came beside the table: `.` leaves them out
    constant_pi: bool = False  # the input is known to have no column of that name

    @classmethod
    def of(
        cls, data: Collection[Any], formulas: Sequence[str], given: Mapping[str, Any]
    ) -> "Request":
        """From options as a shell or a caller gives them."""
        texts, each = zip(*pick_columns(formulas, given), strict=True)
        options, rows = max(each, key=lambda own: len(own.cluster)), pick(TableColumns, given).rows
        if rows and len(texts) == 1:
            raise UsageError("--rows has a meaning only with several formulas")
        reading = pick(ReadOptions, given)
        allow = pick(Allowances, given).allow
        return cls(data, texts, reading, options, per_formula=each, rows=rows, allow=allow)

    def for_formula(self, number: int) -> "Request":
        if not self.per_formula:
            return self
        its = self.per_formula[number]
        cluster = self.options.cluster if its.cluster else ()
        options = self.options._replace(
            se=its.se, lags=its.lags, cluster=cluster, family=its.family
        )
        return self._replace(options=options)

    @property
    def where(self) -> Node | None:
        return parse_option(self.options.where, self.constant_pi)

    @property
    def weights(self) -> Node | None:
        return parse_option(self.options.weights, self.constant_pi)

    def required_beside_formulas(self) -> RequiredColumns:
        """Those in which a gap costs a row its place. --where has rules of its own."""
        keys = required_as_categorical([*self.options.by, *self.options.cluster])
        return keys | required_by_time(self.options) | required_by_expression(self.weights)

    def required_otherwise(self) -> RequiredColumns:
        """Those in which a gap costs no row its place."""
        batch = required_as_categorical(filter(None, [self.options.batch]))
        return (
            batch
            | RequiredColumns(dict.fromkeys(self.described))
            | required_by_expression(self.where)
        )

    def validated(self) -> "Request":
        options = self.options.plain()
        by, cluster = column_names(options.by), column_names(options.cluster)
        single = (options.batch, options.time, options.panel)
        batch, time, panel = (own and column_names([own])[0] for own in single)
        options = options._replace(by=by, cluster=cluster, batch=batch, time=time, panel=panel)
        options.validate()
        return self._replace(options=options)
