"""What is to be fitted: the input, the formulas and their options."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from regcli.declarations import build_options
from regcli.design.clusters import cluster_names
from regcli.design.column_plan import column_names, parse_option
from regcli.design.required_columns import (
    RequiredColumns,
    required_as_categorical,
    required_as_values,
    required_by_expression,
    required_by_time,
)
from regcli.design.row_filter import DroppedBatches
from regcli.errors import UsageError
from regcli.formula.syntax import Node
from regcli.formula.terms import Formula
from regcli.hints import Flag, Message
from regcli.numeric.arrays import Floats
from regcli.options import (
    ESTIMATOR_OPTIONS,
    Allowances,
    ModelOptions,
    ReadOptions,
    TableColumns,
    options_per_fit,
)
from regcli.sources.periods import Clock
from regcli.sources.table import Column


class EarlierLevels(Protocol):
    """What a refit keeps of a factor."""

    @property
    def baseline(self) -> str:
        """Return the label of the reference level."""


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
    clock: Clock | None
    columns: Mapping[str, Column]  # how the values of each column were read
    categorical_columns: Mapping[str, Column]  # how the labels of each categorical column were read
    fits: Sequence[EarlierFit]
    other_columns: Sequence[str]  # those outside the model that a check looks at
    ranges: Mapping[str, tuple[float, float]]  # the lowest and highest value of each column


class Request(NamedTuple):
    """One or more formulas to fit to one input."""

    data: Collection[Any]  # paths, or one table in memory
    formulas: Sequence[str]
    reading: ReadOptions = ReadOptions()
    options: ModelOptions = ModelOptions()
    cells: bool = False  # keep the input's columns as text, because they will be written out
    baseline: Baseline | None = None  # a refit keeps its columns, levels and constants
    extra_columns: Sequence[str] = ()  # further columns to read, whose missing values drop no row
    extra_labels: Sequence[str] = ()  # the same, for columns that are read as categorical
    other_columns: Sequence[str] = ()  # outside the model, but checked. `load` finds them.
    dropped_batches: DroppedBatches | None = None
    history: object = None  # the measured batches of a fit with --batch, for saving the model
    per_formula: Sequence[ModelOptions] = ()  # these may differ in standard errors and estimator
    rows: str | None = None  # the value of --rows: "own" or "common"
    allow: Sequence[str] = ()  # the codes of the refusals that are lifted
    passed_as_arrays: Sequence[str] = ()  # columns given beside the table, which `.` leaves out
    constant_pi: bool = False  # `pi` is the number, because the input has no column of that name
    cluster_parts: Mapping[str, tuple[str, ...]] = {}  # of each cluster a:b. `load` finds them.

    @classmethod
    def of(
        cls, data: Collection[Any], formulas: Sequence[str], given: Mapping[str, Any]
    ) -> "Request":
        """Build a request from options as the command line or a Python caller gives them."""
        texts, per_formula = zip(*options_per_fit(formulas, given), strict=True)
        rows = build_options(TableColumns, given).rows
        if rows and len(texts) == 1:
            message = Message("{} applies only when you give several formulas.", Flag("--rows"))
            raise UsageError(message)
        return cls(
            data=data,
            formulas=texts,
            reading=build_options(ReadOptions, given),
            options=per_formula[0],
            per_formula=per_formula,
            rows=rows,
            allow=build_options(Allowances, given).allow,
        )

    def validated(self) -> "Request":
        """Return the request with plain column names, or raise an error if its options conflict."""
        options = self.options.normalized()
        options = options._replace(
            by=column_names(options.by),
            cluster=cluster_names(options.cluster),
            batch=_column_name(options.batch),
            time=_column_name(options.time),
            panel=_column_name(options.panel),
        )
        options.validate()
        return self._replace(options=options)

    def for_formula(self, number: int) -> "Request":
        """Return the request with the standard errors and the estimator of one formula."""
        if not self.per_formula or self.per_formula[number] == self.options:
            return self
        specific = self.per_formula[number]
        options = self.options._replace(
            se=specific.se,
            lags=specific.lags,
            cluster=cluster_names(specific.cluster),
            **{name: getattr(specific, name) for name in ESTIMATOR_OPTIONS},
        )
        return self._replace(options=options)

    def for_each_clustering(self) -> list["Request"]:
        """Return a request for each choice of clusters among the formulas, including none."""
        requests = [self.for_formula(number) for number in range(len(self.per_formula))] or [self]
        return list({request.options.cluster: request for request in requests}.values())

    @property
    def cluster_ways(self) -> list[tuple[str, ...]]:
        """Return, for each name in --cluster, the columns whose combinations are its clusters."""
        return [self.cluster_parts.get(name, (name,)) for name in self.options.cluster]

    @property
    def cluster_columns(self) -> list[str]:
        """Return every column that the clusters are made of."""
        return [name for columns in self.cluster_ways for name in columns]

    @property
    def clusterings(self) -> list[tuple[str, ...]]:
        """Return each way of clustering, followed for two ways by their intersection."""
        ways = self.cluster_ways
        return [*ways, tuple(self.cluster_columns)] if len(ways) == 2 else ways

    @property
    def where(self) -> Node | None:
        """Return the parsed condition of --where."""
        return parse_option(self.options.where, self.constant_pi)

    @property
    def weights(self) -> Node | None:
        """Return the parsed expression of --weights."""
        return parse_option(self.options.weights, self.constant_pi)

    def required_by_options(self) -> RequiredColumns:
        """Return the columns that options name, and in which a missing value drops the row."""
        categorical = required_as_categorical([*self.options.by, *self.cluster_columns])
        return categorical | required_by_time(self.options) | required_by_expression(self.weights)

    def required_without_dropping(self) -> RequiredColumns:
        """Return the columns that options name, and in which a missing value drops no row.

        The columns of --where are among these, because the condition alone decides on a row.
        """
        batch = [self.options.batch] if self.options.batch else []
        labels = required_as_categorical([*batch, *self.extra_labels])
        return labels | required_as_values(self.extra_columns) | required_by_expression(self.where)


def _column_name(name: str | None) -> str | None:
    return column_names([name])[0] if name else name
