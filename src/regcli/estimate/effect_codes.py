"""Every row's levels of the fixed effects: the one thing that is held in memory row by row."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from regcli.accumulate.passes import run_pass
from regcli.accumulate.sums import RowValues
from regcli.design.comparisons import ColumnScope
from regcli.design.rows import UsedRows
from regcli.design.sample import DeadLevels, Sample
from regcli.errors import UsageError
from regcli.formula.expressions import evaluate
from regcli.formula.terms import Formula
from regcli.formula.variables import Variable
from regcli.numeric.arrays import CACHED_ROWS, Bools, Ints, binned
from regcli.numeric.double_double import to_double
from regcli.options import ModelOptions
from regcli.sources.table import Table

if TYPE_CHECKING:
    from regcli.stats.effects import EffectStructure


class EffectCodes(NamedTuple):
    """The level of each fixed effect and cluster in every row that a fit uses."""

    codes: Mapping[str, Ints]  # of the effects, and of the clusters
    counts: Mapping[str, Ints]  # the rows in each level of each effect
    dead_levels: DeadLevels  # whose rows are left out


def effect_structure(
    codes: EffectCodes, table: Table, sample: Sample, effects: Sequence[Sequence[str]]
) -> "EffectStructure":
    """Return the structure of some fixed effects, each of which is given by its columns."""
    from regcli.stats.cross_tables import Effect
    from regcli.stats.effects import EffectStructure

    groups = sample.groups
    keys = list(map(groups.key_within, effects))
    if len(set(keys)) < len(keys):
        raise UsageError("two of the fixed effects are the same within each --by group")
    return EffectStructure(
        [
            Effect(key, codes.codes[key], codes.counts[key], groups.of_levels(table, key))
            for key in keys
        ],
        groups.size,
    )


def gather_effect_codes(
    table: Table, sample: Sample, fits: Sequence[tuple[Formula, ModelOptions]]
) -> EffectCodes | None:
    """One pass. The levels that tell nothing of the coefficients are then left out."""
    within = sample.groups.key_within
    sizes = {
        within(effect): len(table.levels[within(effect)]) for f, _ in fits for effect in f.effects
    }
    if not sizes:
        return None
    keys = [*sizes, *(within([name]) for _, options in fits for name in options.cluster)]
    gathered = {key: RowValues(table.rows, np.int32, partial(_codes, key)) for key in keys}
    bounded = {(f.response.key, o.family): (f.response, o.family) for f, o in fits if o.family}
    ends = [RowValues(table.rows, np.int8, partial(_ends, sample, *y)) for y in bounded.values()]
    run_pass(table, sample, [*gathered.values(), *ends], "Finding levels")
    codes = {key: gathered.pop(key).values for key in list(gathered)}
    return _pruned(codes, sizes, [own.values for own in ends])


def _pruned(codes: dict[str, Ints], sizes: Mapping[str, int], ends: list[Ints]) -> EffectCodes:
    """Each row that goes may leave another level alone, or without variation."""
    from regcli.stats.singletons import surviving_rows

    dead: dict[str, dict[str, Bools]] = {}
    counts = {key: _count(codes[key], size) for key, size in sizes.items()}
    while True:
        flat = {key: _all_at_one_end(codes[key], own, ends) for key, own in counts.items()}
        if any(own.any() for own in flat.values()):
            cause, rows = "no-variation", ~np.any([flat[key][codes[key]] for key in flat], axis=0)
        elif (alive := surviving_rows([codes[k] for k in sizes], [*counts.values()])) is not None:
            cause, rows = "singleton", alive
        else:
            return EffectCodes(codes, counts, dict(sorted(dead.items())))
        lost = np.flatnonzero(~rows)
        for key, size in sizes.items():
            before, counts[key] = counts[key], counts[key] - _count(codes[key][lost], size)
            gone = np.append((before > 0) & (counts[key] == 0), False)
            dead.setdefault(cause, {})[key] = gone | dead.get(cause, {}).get(key, False)
        for key in codes:  # one at a time, since they are long
            codes[key] = codes[key][rows]
        ends = [own[rows] for own in ends]


def _ends(sample: Sample, response: Variable, family: str, rows: UsedRows) -> Ints:
    """With --family: -1 where the response is at its lowest, 1 at its highest, and otherwise 0."""
    from regcli.stats.families import FAMILIES

    y = to_double(evaluate(response.inner, ColumnScope(rows, sample.comparisons)))
    ends: Ints = np.subtract(y == FAMILIES[family].highest, y == 0, dtype=np.int8)
    return ends


def _all_at_one_end(codes: Ints, counts: Ints, ends: Sequence[Ints]) -> Bools:
    """The levels whose effect on some response would be infinite."""
    flat = np.zeros(len(counts), dtype=bool)
    for own in ends:
        totals = np.zeros(len(counts), np.int64)
        for start in range(0, len(codes), CACHED_ROWS):
            part = slice(start, start + CACHED_ROWS)
            np.add.at(totals, codes[part], own[part].astype(np.int64))
        flat |= (counts > 0) & (np.abs(totals) == counts)
    return flat


def _codes(key: str, rows: UsedRows) -> Ints:
    return rows.codes(key)


def _count(codes: Ints, levels: int) -> Ints:
    return binned(codes, None, levels).astype(np.int64)
