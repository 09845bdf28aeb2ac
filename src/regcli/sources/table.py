"""The parsed input, stored in partitions so that any number of passes can run over it.

A `Table` holds only metadata. The values stay with its executor, as one or more layers for each
partition. A pass (`Table.map`) calls a function with each `Block`, which is a view of a range of
rows in one partition.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from regcli.errors import Place
from regcli.execute.executor import Executor, Result, Task
from regcli.execute.threads import Threads
from regcli.numeric.arrays import Floats, Ints

if TYPE_CHECKING:
    from regcli.formula.syntax import Node
    from regcli.sources.levels import Levels
    from regcli.sources.periods import Timeline

# The name of a hidden column that --time adds. It rises by 1 from each period of a panel unit to
# the next.
TICK = "\0tick"

# A function that returns the level code of each row of a block, for one categorical column.
Coder = Callable[["Block"], Ints]


class Column(NamedTuple):
    """The type of a column, and how its cells are written.

    `kind` is number, boolean, date, time, text, labelled or mixed. A labelled column holds numbers
    that all have value labels. A mixed column has invalid cells, which only `describe` tolerates.
    """

    kind: str
    decimal: str = "."
    date_format: str | None = None
    first_year: int | None = None  # the first of the 100 years that two-digit years stand for
    unit: str | None = None
    any_unit: bool = False  # whether --as removes the unit, whatever it is
    complete: bool = False  # whether every cell is a finite number
    problem: str | None = None  # what is wrong with the cells, for `describe`


class Text(NamedTuple):
    """A dictionary-encoded column of text."""

    codes: Ints  # each row's index in `labels`, or -1 for a null
    labels: pa.Array
    label_shapes: pa.Array | None = None  # the labels with digits masked, cached if there are many


class Layer(NamedTuple):
    """Some stored columns of one partition.

    A later layer adds columns to the earlier layers, or replaces their columns. Only the first
    layer of a partition has `lines`, `cells` and `original_positions`.
    """

    names: tuple[str, ...] = ()  # the names of the numeric columns
    numbers: Floats = np.zeros((0, 0))  # shape (len(names), rows)
    text: Mapping[str, Text] = {}
    codes: Mapping[str, Ints] = {}  # the level codes of categorical columns
    lines: Ints | None = None  # offsets from the partition's first line; None means 0, 1, 2, ...
    cells: Sequence[pa.Array] = ()  # every column of the input, as text or as doubles
    original_positions: OriginalPositions | None = None  # only if the rows have been reordered


class OriginalPositions(NamedTuple):
    """The original positions of a partition's rows, after a table has been reordered."""

    rows: Ints  # each row's index in the input
    files: Mapping[int, str]  # the name of each file, by the index of its first row in the input

    def file(self, row: int) -> str:
        """Return the file that a row of the partition came from."""
        file_start = max(start for start in self.files if start <= self.rows[row])
        return self.files[file_start]


class Partition(NamedTuple):
    """The metadata of consecutive rows that are stored together."""

    file: str
    unit: str  # what messages call a position in the file: "line" or "row"
    first_line: int
    start: int  # the number of rows in all earlier partitions
    size: int
    coders: dict[str, Coder]  # for categorical columns whose codes are computed, not stored


class Block:
    """A range of rows of one partition, as a pass sees them.

    Methods take row indices that count from the start of the block.
    """

    def __init__(self, partition: Partition, rows: slice, layers: Sequence[Layer]) -> None:
        self.partition = partition
        self.size: int = rows.stop - rows.start
        self.start: int = partition.start + rows.start
        self.numbers: dict[str, Floats] = {}
        self.text: dict[str, Text] = {}
        self._codes: dict[str, Ints] = {}
        self._rows = rows
        self._layers = layers
        for layer in layers:
            self.numbers.update(zip(layer.names, layer.numbers[:, rows], strict=True))
            for name, text in layer.text.items():
                self.text[name] = text._replace(codes=text.codes[rows])
            for name, codes in layer.codes.items():
                self._codes[name] = codes[rows]

    def values(self, name: str) -> Floats:
        """Return a numeric column, with NaN for missing values."""
        return self.numbers[name]

    def codes(self, name: str) -> Ints:
        """Return each row's index among a categorical column's levels, or -1 if it is missing."""
        if name not in self._codes:
            self._codes[name] = self.partition.coders[name](self)
        return self._codes[name]

    def lines(self, rows: Ints) -> Ints:
        """Return the line number in the input of each of the rows."""
        offsets = rows + self._rows.start
        stored_offsets = self._layers[0].lines
        if stored_offsets is not None:
            offsets = stored_offsets[offsets]
        lines: Ints = offsets + self.partition.first_line
        return lines

    def place(self, row: int, column: str | None = None) -> Place:
        """Return the position of a row or a cell in the input, for a message."""
        line = int(self.lines(np.asarray(row)))
        origins = self._layers[0].original_positions
        file = origins.file(row + self._rows.start) if origins else self.partition.file
        return Place(file, line, column, self.partition.unit)

    def input_rows(self, rows: Ints) -> Ints:
        """Return the index that each of the rows had in the whole input, before any reordering."""
        origins = self._layers[0].original_positions
        return origins.rows[rows + self._rows.start] if origins else rows + self.start

    def cells(self) -> list[pa.Array]:
        """Return every column of the input, as text."""
        return [column.cast(pa.string()) for column in self.stored_cells()]

    def stored_cells(self) -> list[pa.Array]:
        """Return every column of the input as text, or as doubles if the input has that type."""
        return [column[self._rows] for column in self._layers[0].cells]


class Table:
    """The columns that have been read from the input, and the passes over their rows."""

    def __init__(self, executor: Executor, names: Sequence[str]) -> None:
        self.executor = executor
        self.names = tuple(names)  # all names in the header, whether or not they were read
        # The header of every input, in the order given, including the inputs that have no rows.
        self.names_by_file: dict[str, tuple[str, ...]] = {}
        self.digests: tuple[str, ...] = ()  # the columns that were read only as digests
        self.n_rows = 0
        self.partitions: list[Partition] = []
        self.columns: dict[str, Column] = {}  # the columns whose values are used
        self.categorical_columns: dict[str, Column] = {}  # how the text of each was read
        self.levels: dict[str, Levels] = {}
        # The categorical columns that are known to have no missing value.
        self.complete_codes: frozenset[str] = frozenset()
        self.pseudo_columns: Collection[str] = ()  # those in use, such as `line` and `file`
        self.derived: dict[str, Node] = {}  # the call that defines each column such as lag(x)
        self.notes: list[tuple[str, str]] = []  # pairs of a code and a message
        self.timeline: Timeline | None = None
        # For each partition, the executor's handle of each layer.
        self._handles: list[tuple[Any, ...]] = []

    @property
    def text_columns(self) -> frozenset[str]:
        """The names of the columns that hold text."""
        return self._columns_of_kind("text")

    @property
    def labelled_columns(self) -> frozenset[str]:
        """The names of the numeric columns in which every value has a value label.

        These are factors, but their codes can also be used in arithmetic.
        """
        return self._columns_of_kind("labelled")

    @property
    def complete_columns(self) -> frozenset[str]:
        """The names of the columns in which every cell is a finite number."""
        return frozenset(name for name, column in self.columns.items() if column.complete)

    def files_of(self, rows: Ints) -> NDArray[np.object_]:
        """Return the name of the file that each of the table's `rows` came from."""
        files = np.array([partition.file for partition in self.partitions], dtype=object)
        starts = [partition.start for partition in self.partitions]
        return np.take(files, np.searchsorted(starts, rows, "right") - 1)

    def append(self, file: str, unit: str, first_line: int, size: int, layer: Any) -> None:
        """Add a partition of `size` rows. `layer` is the executor's handle of its first layer."""
        self.partitions.append(Partition(file, unit, first_line, self.n_rows, size, {}))
        self._handles.append((layer,))
        self.n_rows += size

    def map(
        self, function: Callable[[Block], Result], stage: str, most_rows: int | None = None
    ) -> Iterator[Result]:
        """Call a function with every block, and yield the results in row order.

        `stage` labels the progress bar. `most_rows` limits the size of a block, for work that needs
        much memory for each row.
        """
        tasks = list(self._tasks(most_rows))
        results = self.executor.map(partial(_call_with_block, function), tasks)
        for n_done, result in enumerate(results, 1):
            self.executor.progress(stage, n_done / len(tasks))
            yield result

    def call_on_first_block(self, function: Callable[[Block], Result]) -> Result:
        """Call a function with the first block only, and return the result."""
        first_task = next(self._tasks())
        return next(self.executor.map(partial(_call_with_block, function), [first_task]))

    def gather(self, function: Callable[[Block], Any], stage: str) -> NDArray[Any]:
        """Return one array with a value for every row, from a function that gives a block's."""
        values: NDArray[Any] = np.zeros(0, np.intp)
        start = 0
        for part in self.map(function, stage):
            if start == 0:
                values = np.empty(self.n_rows, part.dtype)
            np.copyto(values[start : start + len(part)], part)
            start += len(part)
        return values

    def add_layer(self, function: Callable[[Block], tuple[Layer, Result]]) -> list[Result]:
        """Add a layer that the workers compute from each partition.

        The function returns the layer and a result. The results are returned in row order.
        """
        stored = list(self.executor.keep(partial(_call_with_block, function), list(self._tasks())))
        self._add_handles(handle for handle, _ in stored)
        return [result for _, result in stored]

    def scatter(self, layer_of: Callable[[slice], Layer]) -> None:
        """Add a layer that this process computes from each partition's range of rows."""
        ranges = [slice(part.start, part.start + part.size) for part in self.partitions]
        self._add_handles(self._store(map(layer_of, ranges)))

    def without_layers(self) -> Table:
        """Return a copy with the same columns, levels and partition sizes, but no layers."""
        table = copy.copy(self)
        table.partitions = [
            partition._replace(first_line=0, coders={}) for partition in self.partitions
        ]
        table._handles = [()] * len(self.partitions)
        return table

    def with_partitions(self, indices: Sequence[int]) -> Table:
        """Return a table of some partitions, which shares their storage and may gain columns."""
        table = copy.copy(self)
        table.levels = dict(self.levels)
        table.notes = list(self.notes)
        table._handles = [self._handles[index] for index in indices]
        table.partitions = []
        table.n_rows = 0
        for index in indices:
            partition = self.partitions[index]
            table.partitions.append(
                partition._replace(start=table.n_rows, coders=dict(partition.coders))
            )
            table.n_rows += partition.size
        return table

    def subsample(self, blocks: int, rows: int) -> Table:
        """Return a subsample of about `rows` rows, which shares this table's storage.

        It consists of the first rows of at most `blocks` evenly spaced partitions.
        """
        step = math.ceil(len(self.partitions) / blocks)
        selection = slice(step // 2, None, step)
        partitions = self.partitions[selection]
        fraction = min(rows / sum(partition.size for partition in partitions), 1)

        table = copy.copy(self)
        table._handles = self._handles[selection]
        table.partitions = [
            partition._replace(size=math.ceil(fraction * partition.size))
            for partition in partitions
        ]
        table.n_rows = sum(partition.size for partition in table.partitions)
        return table

    def __getstate__(self) -> dict[str, Any]:
        """Replace the handles with the layers, because an executor cannot leave its process."""
        tasks = (Task(None, handles) for handles in self._handles)
        with self.executor.lock:
            layers = list(self.executor.map(_fetch_layers, tasks))
        return self.__dict__ | {"executor": None, "_handles": layers}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__ = state | {"executor": Threads(spill=False)}
        self._handles = [tuple(self._store(layers)) for layers in state["_handles"]]

    def __copy__(self) -> Table:
        """Share the stored layers. The default would fetch them through `__getstate__`."""
        table = Table.__new__(Table)
        table.__dict__ = dict(self.__dict__)
        return table

    def _columns_of_kind(self, kind: str) -> frozenset[str]:
        return frozenset(name for name, column in self.columns.items() if column.kind == kind)

    def _store(self, layers: Iterable[Layer]) -> list[Any]:
        """Hand layers to the executor, and return their handles."""
        tasks = (Task(layer) for layer in layers)
        return [handle for handle, _ in self.executor.keep(_keep_layer, tasks)]

    def _add_handles(self, new_handles: Iterable[Any]) -> None:
        """Add one layer to each partition, without changing a list that a copy may share."""
        self._handles = [
            (*handles, new_handle)
            for handles, new_handle in zip(self._handles, new_handles, strict=True)
        ]

    def _tasks(self, most_rows: int | None = None) -> Iterator[Task]:
        """Yield a task for each block, splitting a large partition into nearly equal blocks."""
        for partition, handles in zip(self.partitions, self._handles, strict=True):
            n_blocks = math.ceil(partition.size / (most_rows or partition.size))
            for index in range(n_blocks):
                start = partition.size * index // n_blocks
                stop = partition.size * (index + 1) // n_blocks
                yield Task((partition, slice(start, stop)), handles)


def _call_with_block(
    function: Callable[[Block], Result], location: tuple[Partition, slice], *layers: Layer
) -> Result:
    partition, rows = location
    return function(Block(partition, rows, layers))


def _keep_layer(layer: Layer) -> tuple[Layer, None]:
    return layer, None


def _fetch_layers(_: None, *layers: Layer) -> tuple[Layer, ...]:
    return layers
