"""Every row's levels of the fixed effects: the one thing that is held in memory row by row."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from regcli.accumulate.passes import run_pass
from regcli.accumulate.sums import RowValues
from regcli.design.rows import UsedRows
from regcli.design.sample import Sample
from regcli.errors import UsageError
from regcli.formula.terms import Formula
from regcli.numeric.arrays import Bools, Ints
from regcli.sources.table import Table

if TYPE_CHECKING:
    from regcli.stats.effects import EffectStructure


class EffectCodes(NamedTuple):
    codes: Mapping[str, Ints]  # of the effects, and of the clusters
    counts: Mapping[str, Ints]  # the rows in each level of each effect
    alive: Mapping[str, Bools]  # the levels that are no singletons; empty if none is

    def structure(self, table: Table, sample: Sample, formula: Formula) -> "EffectStructure":
        from regcli.stats.absorption import Effect
        from regcli.stats.effects import EffectStructure

        keys = list(map(sample.groups.key_within, formula.effects))
        if len(set(keys)) < len(keys):
            raise UsageError("two of the fixed effects are the same within each --by group")
        effects = [
            Effect(key, self.codes[key], self.counts[key], sample.groups.of_levels(table, key))
            for key in keys
        ]
        return EffectStructure(effects, sample.groups.size)


def gather_effect_codes(
    table: Table, sample: Sample, formulas: Sequence[Formula], cluster: Sequence[str]
) -> EffectCodes | None:
    """One pass. Singletons are then left out."""
    within = sample.groups.key_within
    sizes = {within(own): len(table.levels[within(own)]) for f in formulas for own in f.effects}
    if not sizes:
        return None
    from regcli.stats.singletons import surviving_rows

    keys = [*sizes, *(within([name]) for name in cluster)]
    gathered = {key: RowValues(table.rows, np.int32, partial(_codes, key)) for key in keys}
    run_pass(table, sample, list(gathered.values()), "Finding levels")
    codes = {key: own.values for key, own in gathered.items()}
    counts = {key: _count(codes[key], size) for key, size in sizes.items()}
    rows = surviving_rows([codes[key] for key in sizes], list(counts.values()))
    if rows is None:
        return EffectCodes(codes, counts, {})
    codes = {key: own[rows] for key, own in codes.items()}
    counts = {key: _count(codes[key], size) for key, size in sizes.items()}
    return EffectCodes(codes, counts, {key: np.append(n > 0, True) for key, n in counts.items()})


def _codes(key: str, rows: UsedRows) -> Ints:
    return rows.codes(key)


def _count(codes: Ints, levels: int) -> Ints:
    """`np.bincount` would first copy all the codes to 64 bits."""
    counts = np.zeros(levels, np.int64)
    np.add.at(counts, codes, 1)
    return counts
