"""A least-squares problem as the passes see it: rows in, centred and demeaned matrices out."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from regcli.design.design import Design, Evaluated
from regcli.design.sample import Rows, Sample
from regcli.numeric.arrays import Bools, Floats

_BLOCK_CELLS = 2**20
_LEAST_ROWS = 2048

Effects = Mapping[str, Floats]  # for each fixed effect, (slot, level), without the constant


class Problem(NamedTuple):
    sample: Sample
    design: Design
    shift: Floats | None = None  # (group, slot): taken off each dense column
    effects: Effects = {}
    corrections: Effects = {}  # to the effects; taking them off needs double-double

    def evaluate(self, rows: Rows, extended: bool = False, response: bool = True) -> Evaluated:
        evaluated = self.design.evaluate(rows, extended or bool(self.corrections), response)
        matrix = evaluated.matrix
        if self.shift is not None:
            matrix.subtract(rows.segments.repeat(self.shift[rows.segments.ids][:, matrix.slots]))
        for key, effects in [*self.effects.items(), *self.corrections.items()]:
            matrix.subtract(np.take(effects, rows.codes(key), axis=1), slice(1, None))
        return evaluated

    def focused(self, groups: Bools) -> "Problem":
        """For a pass that only some groups need."""
        return self._replace(sample=self.sample._replace(focus=groups))

    def most_rows(self, expanded: bool = False) -> int:
        """How many rows a block may have, for its matrix to stay small."""
        width = self.design.width if expanded else len(self.design.dense_slots)
        return max(_BLOCK_CELLS // width, _LEAST_ROWS)
