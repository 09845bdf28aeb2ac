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
    def __init__(self, labels: pa.Array, missing: frozenset[str], any_unit: bool = False) -> None:
        self.labels = labels
        self.of_label: Ints = np.arange(len(labels))
        self.named_gaps: Bools | None = None  # those like -999, whose shape others have too
        shapes = labels
        if len(labels) > _FEW_LABELS:
            encoded = _blurred(labels, any_unit).dictionary_encode()
            shapes, self.of_label = encoded.dictionary, arrow.view(encoded.indices, np.int32)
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
        return np.array([own.look in looks for own in spellings])[of_label]


def _blurred(labels: pa.Array, any_unit: bool) -> pa.Array:
    """Every digit becomes a 9, but for a 0 that leads a run of digits, and the 2 of `m2`."""
    bounds, data = arrow.text_buffers(labels)
    digit = (data - ord("0")) < 10
    follows_digit = np.concatenate([[False], digit])
    follows_digit[bounds] = False
    blurred = digit & (follows_digit[:-1] | (data != ord("0")))
    if any_unit:
        blurred[1:] &= ((data[:-1] | 32) - ord("a")) >= 26
    return arrow.from_text_buffers(bounds, data + (ord("9") - data) * blurred)


def _among(labels: pa.Array, words: list[str]) -> Bools:
    import pyarrow.compute as pc

    return arrow.truths(pc.is_in(pc.utf8_trim_whitespace(labels), arrow.strings(words)))
