"""`predict --solve`: calibration, for one case or a file of unknowns."""

from collections.abc import Container, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from regcli.design.derived import DerivedColumns
from regcli.design.sample import Sample
from regcli.errors import Place, UsageError, counted, quoted, suggestion
from regcli.estimate.calibration import Calibration
from regcli.estimate.derived_columns import Derived
from regcli.estimate.required_columns import required_by
from regcli.estimate.restoring import Restored
from regcli.estimate.settings import find_column
from regcli.formula.derived import DATE_PARTS
from regcli.formula.expressions import moves_in_steps
from regcli.formula.syntax import Node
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
    formula = restored.formula
    derived = DerivedColumns.among(_derived_calls(restored))
    expressions = [variable.inner for variable in formula.variables]
    expressions += [call.args[0] for call in derived.calls.values()]
    steps = [node for part in expressions for node in part.walk() if moves_in_steps(node)]
    steps += [variable.inner for variable in formula.variables if variable.factor]
    steps += [call for call in derived.calls.values() if call.value in DATE_PARTS]
    categorical = [name.value for node in steps for name in node.names()]
    categorical += [name for effect in formula.effects for name in effect]
    stepped = derived.with_sources(categorical)
    known = [name for name in ranged_columns(restored) if name not in stepped]
    found = find_column(name, known)
    if found is None:
        message = f"--solve takes a predictor that moves the fit smoothly, and not {quoted(name)}"
        raise UsageError(message, hint=suggestion(name, known, "ones that do"))
    return found


def ranged_columns(restored: Restored) -> dict[str, str]:
    """Map each numeric column to the one with a saved range: itself, or else its difference."""
    ranged = {name: name for name in restored.saved.fits[0].ranges}
    for name, call in _derived_calls(restored).items():
        source = call.args[0].bare
        if name in ranged and call.value == "diff" and source.kind == "name":
            ranged.setdefault(source.value, name)
    return ranged


def moving_columns(restored: Restored, column: str, given: Container[str]) -> DerivedColumns:
    """Return the derived columns that move with the one that is solved for, such as diff(x).

    One that is `given` as a column of the input keeps its values.
    """
    calls = {name: call for name, call in _derived_calls(restored).items() if name not in given}
    moved = DerivedColumns.among(calls).moved_by([column]) - {column}
    return DerivedColumns({name: call for name, call in calls.items() if name in moved})


def _derived_calls(restored: Restored) -> Mapping[str, Node]:
    required = required_by([restored.formula], fitting=False)
    return Derived.judging_by_names(required, restored.saved.constant_pi).calls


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
