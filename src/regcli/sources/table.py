"""The parsed input: partitions that any number of passes can map over."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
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

TICK = "\0tick"  # with --time, a column that rises by 1 from one period of a unit to its next
Coder = Callable[["Block"], Ints]


class Column(NamedTuple):
    """What a column turned out to hold."""

    kind: str  # number, boolean, date, time, text or labelled (both); for `describe` also mixed
    decimal: str = "."
    date_format: str | None = None
    first_year: int | None = None  # of the century that two-digit years stand for
    unit: str | None = None
    any_unit: bool = False  # --as takes it off, whatever it is
    complete: bool = False  # every cell is a finite number
    problem: str | None = None


class Text(NamedTuple):
    codes: Ints  # into the labels; -1 for null
    labels: pa.Array
    shapes: pa.Array | None = None  # of many labels, blurred once for all passes


class Layer(NamedTuple):
    """Stored columns of one partition. A later layer adds to, or replaces, the earlier ones."""

    names: tuple[str, ...] = ()
    numbers: Floats = np.zeros((0, 0))
    text: Mapping[str, Text] = {}
    codes: Mapping[str, Ints] = {}
    lines: Ints | None = None
    cells: Sequence[pa.Array] = ()  # every column of the input, as text
    origins: Origins | None = None  # of rows that have been put in another order


class Origins(NamedTuple):
    rows: Ints  # in the input
    files: Mapping[int, str]  # by their first rows

    def file(self, row: int) -> str:
        return self.files[max(start for start in self.files if start <= self.rows[row])]


class Partition(NamedTuple):
    file: str
    unit: str
    first_line: int
    start: int  # the rows in all partitions before it
    size: int
    coders: dict[str, Coder]


class Block:
    """Some rows of one partition, as a pass sees them."""

    def __init__(self, partition: Partition, rows: slice, layers: Sequence[Layer]) -> None:
        self.partition, self._rows, self._layers = partition, rows, layers
        self.size: int = rows.stop - rows.start
        self.start: int = partition.start + rows.start
        self.numbers: dict[str, Floats] = {}
        self.text: dict[str, Text] = {}
        self._codes: dict[str, Ints] = {}
        for layer in layers:
            self.numbers.update(zip(layer.names, layer.numbers[:, rows], strict=True))
            self.text.update({k: v._replace(codes=v.codes[rows]) for k, v in layer.text.items()})
            self._codes.update({name: codes[rows] for name, codes in layer.codes.items()})

    def values(self, name: str) -> Floats:
        return self.numbers[name]

    def codes(self, key: str) -> Ints:
        """Each row's position among the key's levels, or -1 for a gap."""
        if key not in self._codes:
            self._codes[key] = self.partition.coders[key](self)
        return self._codes[key]

    def lines(self, rows: Ints) -> Ints:
        own, rows = self._layers[0].lines, rows + self._rows.start
        lines: Ints = (rows if own is None else own[rows]) + self.partition.first_line
        return lines

    def place(self, row: int, column: str | None = None) -> Place:
        line, origins = int(self.lines(np.asarray(row))), self._layers[0].origins
        file = origins.file(row + self._rows.start) if origins else self.partition.file
        return Place(file, line, column, self.partition.unit)

    def input_rows(self, rows: Ints) -> Ints:
        origins = self._layers[0].origins
        return origins.rows[rows + self._rows.start] if origins else rows + self.start

    def cells(self) -> list[pa.Array]:
        """The input's own columns, as text."""
        return [column[self._rows] for column in self._layers[0].cells]


class Table:
    def __init__(self, executor: Executor, names: Sequence[str]) -> None:
        self.executor, self.names = executor, tuple(names)
        self.partitions: list[Partition] = []
        self.columns: dict[str, Column] = {}  # those whose values are used
        self.keys: dict[str, Column] = {}  # how the labels of each key were read
        self.levels: dict[str, Levels] = {}
        self.places: Collection[str] = ()  # `line` and `file`, where they stand for a row's place
        self.derived: dict[str, Node] = {}  # the call behind each column such as lag(x)
        self.notes: list[tuple[str, str]] = []
        self.rows = 0
        self.timeline: Timeline | None = None
        self._kept: list[tuple[Any, ...]] = []

    def __getstate__(self) -> dict[str, Any]:
        """With its layers in hand, since an executor stays with its process."""
        tasks = (Task(None, kept) for kept in self._kept)
        return self.__dict__ | {"executor": None, "_kept": list(self.executor.map(_layers, tasks))}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__ = state | {"executor": Threads(spill=False)}
        self._kept = [tuple(map(self._keep, layers)) for layers in self._kept]

    def __copy__(self) -> Table:
        table = Table.__new__(Table)
        table.__dict__ = dict(self.__dict__)
        return table

    @property
    def text_columns(self) -> frozenset[str]:
        return frozenset(name for name, column in self.columns.items() if column.kind == "text")

    @property
    def labelled_columns(self) -> frozenset[str]:
        """Numbers that all have value labels: factors, whose codes can also be computed with."""
        return frozenset(name for name, own in self.columns.items() if own.kind == "labelled")

    @property
    def complete_columns(self) -> frozenset[str]:
        return frozenset(name for name, column in self.columns.items() if column.complete)

    def files_of(self, rows: Ints) -> NDArray[np.object_]:
        files = np.array([partition.file for partition in self.partitions], dtype=object)
        starts = [partition.start for partition in self.partitions]
        return np.take(files, np.searchsorted(starts, rows, "right") - 1)

    def append(self, file: str, unit: str, first_line: int, size: int, layer: Any) -> None:
        self.partitions.append(Partition(file, unit, first_line, self.rows, size, {}))
        self._kept.append((layer,))
        self.rows += size

    def map(
        self, function: Callable[[Block], Result], stage: str, most_rows: int | None = None
    ) -> Iterator[Result]:
        """One pass, in row order. `most_rows` bounds the blocks for work that is wide."""
        tasks = list(self._tasks(most_rows))
        for done, result in enumerate(self.executor.map(partial(_apply, function), tasks), 1):
            self.executor.progress(stage, done / len(tasks))
            yield result

    def on_first(self, function: Callable[[Block], Result]) -> Result:
        return next(self.executor.map(partial(_apply, function), [next(self._tasks(None))]))

    def add_layer(self, function: Callable[[Block], tuple[Layer, Result]]) -> list[Result]:
        made = list(self.executor.keep(partial(_apply, function), list(self._tasks(None))))
        self._kept = [(*kept, new) for kept, (new, _) in zip(self._kept, made, strict=True)]
        return [result for _, result in made]

    def gather(self, function: Callable[[Block], Any], stage: str) -> NDArray[Any]:
        """A value for every row, all in memory."""
        return np.concatenate([*self.map(function, stage)] or [np.zeros(0, np.intp)])

    def scatter(self, layer_of: Callable[[slice], Layer]) -> None:
        """Add a layer that is made here, from each partition's range of rows."""
        tasks = (Task(layer_of(slice(p.start, p.start + p.size))) for p in self.partitions)
        made = self.executor.keep(_as_it_is, tasks)
        self._kept = [(*kept, new) for kept, (new, _) in zip(self._kept, made, strict=True)]

    def emptied(self) -> Table:
        """With the same columns, levels and partitions, and no layer yet."""
        table = copy.copy(self)
        table.partitions = [
            partition._replace(first_line=0, coders={}) for partition in self.partitions
        ]
        table._kept = [()] * len(self.partitions)
        return table

    def thinned(self, blocks: int, rows: int) -> Table:
        """About so many rows, from the tops of so many partitions at most, evenly spaced."""
        thin, step = copy.copy(self), -(-len(self.partitions) // blocks)
        chosen, thin._kept = self.partitions[step // 2 :: step], self._kept[step // 2 :: step]
        share = min(rows / sum(own.size for own in chosen), 1)
        thin.partitions = [own._replace(size=math.ceil(share * own.size)) for own in chosen]
        thin.rows = sum(partition.size for partition in thin.partitions)
        return thin

    def _keep(self, layer: Layer) -> Any:
        return next(self.executor.keep(_as_it_is, [Task(layer)]))[0]

    def _tasks(self, most_rows: int | None) -> Iterator[Task]:
        for partition, kept in zip(self.partitions, self._kept, strict=True):
            parts = -(-partition.size // (most_rows or partition.size))
            for part in range(parts):
                rows = slice(partition.size * part // parts, partition.size * (part + 1) // parts)
                yield Task((partition, rows), kept)


def _apply(
    function: Callable[[Block], Result], where: tuple[Partition, slice], *layers: Layer
) -> Result:
    return function(Block(*where, layers))


def _as_it_is(layer: Layer) -> tuple[Layer, None]:
    return layer, None


def _layers(_: None, *layers: Layer) -> tuple[Layer, ...]:
    return layers
