"""`predict --solve`: calibration, for one case or a file of unknowns."""

from functools import partial
from typing import NamedTuple

import numpy as np

from regcli.design.sample import Sample
from regcli.errors import Place, UsageError, counted, quoted, suggestion
from regcli.estimate.calibration import Calibration
from regcli.estimate.restoring import Restored
from regcli.estimate.settings import find_column
from regcli.formula.expressions import moves_in_steps
from regcli.numeric.arrays import Floats
from regcli.results import glossary
from regcli.sources.table import Block, Table

MOST_ROWS = 2**12  # of a block, each of which is tried at every point of a grid
_TROUBLES = (
    "no {} gives the response",
    "more than one {} gives the response",
    "a gap or an undefined term leaves {} unknown",
    "the band never leaves the response, so {} has no bounded interval",
)


def solved_column(restored: Restored, name: str) -> str:
    variables = restored.formula.variables
    steps = [
        node for variable in variables for node in variable.inner.walk() if moves_in_steps(node)
    ]
    steps += [variable.inner for variable in variables if variable.factor]
    stepped = {name.value for node in steps for name in node.names()}
    known = [name for name in restored.saved.fits[0].ranges if name not in stepped]
    found = find_column(name, known)
    if found is None:
        message = f"--solve takes a predictor that moves the fit smoothly, and not {quoted(name)}"
        raise UsageError(message, hint=suggestion(name, known, "ones that do"))
    return found


class Solver(NamedTuple):
    sample: Sample
    calibration: Calibration

    def solve(self, block: Block) -> list[Floats]:
        rows = self.sample.rows(block)
        if rows is None:
            return [np.full(block.size, np.nan)] * len(glossary.SOLVED)
        return list(map(rows.scattered, self.calibration.solve(rows)))

    def notes(self, table: Table, has_intervals: bool) -> list[str]:
        """One pass, so that the rows without an answer are told of before any is written."""
        counts, places = np.zeros(len(_TROUBLES), np.int64), dict[int, Place]()
        for found in table.map(partial(_troubles, self), "Solving", MOST_ROWS):
            for trouble, (count, place) in found.items():
                counts[trouble] += count
                places.setdefault(trouble, place)
        notes = []
        for trouble, place in sorted(places.items()):
            where = f"In {counted(counts[trouble], 'row')}, first on {place.unit} {place.line}, "
            text = _TROUBLES[trouble].format(self.calibration.column)
            if has_intervals or trouble < 3:
                notes.append(f"{where if table.rows > 1 else 'Here '}{text}.")
        return notes


def _troubles(solver: Solver, block: Block) -> dict[int, tuple[int, Place]]:
    _, low, _, count, _ = solver.solve(block)
    kinds = enumerate([count == 0, count > 1, np.isnan(count), (count == 1) & np.isnan(low)])
    return {
        n: (int(rows.sum()), block.place(int(rows.argmax()))) for n, rows in kinds if rows.any()
    }
