"""One dictionary for a text column, out of those of its blocks."""

from collections.abc import Collection, Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from regcli.numeric import arrow
from regcli.numeric.arrays import Ints
from regcli.numeric.batches import Batches
from regcli.sources.keys.levels import number_label
from regcli.sources.table import Block, Layer, Table, Text


class Dictionary:
    def __init__(self) -> None:
        self._labels = Batches(self._unified)
        self._labels.add(arrow.strings([]))
        self._positions: list[Ints] = []  # of each partition's labels among all

    def add(self, labels: pa.Array) -> None:
        self._labels.add(labels)

    def cells(self) -> pa.Array:
        """All the distinct cells so far."""
        return self._labels.merged()

    def _unified(self, parts: list[pa.Array]) -> pa.Array:
        """The first part holds the cells so far, which keep their positions."""
        chunks = [
            pa.DictionaryArray.from_arrays(arrow.from_numpy(np.arange(len(own), dtype="i4")), own)
            for own in parts
        ]
        merged = pa.chunked_array(chunks).unify_dictionaries().chunks
        self._positions += [arrow.view(chunk.indices, np.int32) for chunk in merged[1:]]
        return merged[0].dictionary

    def install(self, table: Table, key: str, codes: Ints) -> None:
        """Give the table's rows their codes, from the code of each distinct cell."""
        for partition, position in zip(table.partitions, self._positions, strict=True):
            lookup = np.append(codes[position], -1).astype(np.int32)
            partition.coders[key] = partial(_looked_up, key, lookup)


def gather_dictionaries(
    table: Table, keys: Sequence[str], numeric: Collection[str]
) -> dict[str, Dictionary]:
    """In one pass. Some blocks of the `numeric` columns came as numbers."""
    if mixed := [key for key in keys if key in numeric]:
        table.add_layer(partial(_numbers_as_text, mixed))
    dictionaries = {key: Dictionary() for key in keys}
    for labels in table.map(partial(_labels, keys), "Finding levels") if keys else ():
        for dictionary, label in zip(dictionaries.values(), labels, strict=True):
            dictionary.add(label)
    return dictionaries


def _labels(keys: Sequence[str], block: Block) -> list[pa.Array]:
    return [arrow.compact(block.text[key].labels) for key in keys]


def _looked_up(key: str, lookup: Ints, block: Block) -> Ints:
    return lookup.astype(np.intp)[block.text[key].codes]


def _numbers_as_text(keys: Sequence[str], block: Block) -> tuple[Layer, None]:
    text = {}
    for key in (key for key in keys if key not in block.text):
        values, codes = np.unique(block.numbers[key], return_inverse=True)
        labels = ["" if np.isnan(value) else number_label(value) for value in values.tolist()]
        text[key] = Text(codes.astype(np.int32), arrow.strings(labels))
    return Layer(text=text), None
