"""Many cells reduced to their few shapes: `$1,200.50` and `$3,999.95` are both `$9,999.99`.

Each shape is read once in Python, and what was learned is applied to the cells as arrays.
"""

from collections.abc import Collection

import numpy as np
import pyarrow as pa

from regcli.numeric import arrow
from regcli.numeric.arrays import Bools, Ints
from regcli.sources.cells.spelling import Look, Spelling, read_cell

_FEW_LABELS = 500  # are their own shapes


class Shapes:
    def __init__(
        self,
        labels: pa.Array,
        missing: frozenset[str],
        any_unit: bool = False,
        known: pa.Array | None = None,
    ) -> None:
        """`known` is the result of `blurred`, if it is at hand."""
        self.labels = labels
        self.of_label: Ints = np.arange(min(len(labels), _FEW_LABELS))
        self.named_gaps: Bools | None = None  # those like -999, whose shape others have too
        shapes = labels
        if len(labels) > _FEW_LABELS:
            encoded = blurred(labels, any_unit) if known is None or any_unit else known
            shapes = encoded.dictionary
            self.of_label = arrow.view(encoded.indices, np.int32).astype(np.intp)
            if with_digits := [word for word in missing if any(map(str.isdigit, word))]:
                self.named_gaps, missing = _among(labels, with_digits), missing - {*with_digits}
        self.texts: list[str] = shapes.to_pylist()
        self.cells = [read_cell(text, missing, any_unit) for text in self.texts]

    def spellings(self) -> tuple[list[Spelling], Ints]:
        """The distinct spellings, of which a gap is the first, and each label's among them."""
        found = {Spelling(Look.MISSING): 0}
        of_shape = [found.setdefault(cell.spelling, len(found)) for cell in self.cells]
        of_label = np.take(np.array(of_shape, np.intp), self.of_label)
        if self.named_gaps is not None:
            of_label[self.named_gaps] = 0
        return list(found), of_label

    def looking(self, looks: Collection[Look]) -> Bools:
        """Which labels have one of the looks."""
        spellings, of_label = self.spellings()
        return np.array([spelling.look in looks for spelling in spellings])[of_label]


def blurred(labels: pa.Array, any_unit: bool = False) -> pa.Array:
    """A dictionary of shapes. Digits become 9, but for a leading 0, and the 2 of a unit `m2`."""
    bounds, data = arrow.text_buffers(labels)
    digit = (data - ord("0")) < 10
    changed = np.concatenate([[False], digit])
    changed[bounds] = False
    changed = changed[:-1]
    changed |= data != ord("0")
    changed &= digit
    if any_unit:
        changed[1:] &= ((data[:-1] | 32) - ord("a")) >= 26
    shapes = ord("9") - data
    shapes *= changed.view(np.uint8)
    shapes += data
    return arrow.from_text_buffers(bounds, shapes).dictionary_encode()


def _among(labels: pa.Array, words: list[str]) -> Bools:
    import pyarrow.compute as pc

    return arrow.truths(pc.is_in(pc.utf8_trim_whitespace(labels), arrow.strings(words)))
