"""A result for every input row, which is streamed and never held whole."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from numpy.typing import NDArray


class RowBatch(NamedTuple):
    file: str
    columns: Mapping[str, NDArray[Any]]  # `line`, then the results; NaN is undefined
    cells: Callable[[], list[Any]]  # the input's own columns, as Arrow strings


class RowStream(NamedTuple):
    """A result for every input row. `map` runs an encoder on the workers and yields in order."""

    fields: Sequence[str]
    input_names: Sequence[str]
    size: int
    several_files: bool
    map: Callable[[Callable[[RowBatch], Any]], Iterator[Any]]
