"""Every row's levels of the fixed effects: the one thing that is held in memory row by row."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from regcli.accumulate.passes import gather
from regcli.design.sample import Rows, Sample
from regcli.errors import UsageError
from regcli.formula.terms import Formula
from regcli.numeric.arrays import Bools, Floats, Ints
from regcli.options import ModelOptions
from regcli.sources.keys import key_codes
from regcli.sources.table import Table

if TYPE_CHECKING:
    from regcli.stats.absorption import Absorber


class EffectCodes(NamedTuple):
    codes: Mapping[str, Ints]  # of the effects, and of the clusters
    counts: Mapping[str, Ints]
    weights: Floats | None
    alive: Mapping[str, Bools]  # empty if there are no singletons


def within_groups(table: Table, options: ModelOptions, columns: Sequence[str]) -> str:
    """The key for some columns' levels. With --by, each group has its own."""
    return key_codes.combine(table, [*options.by, *columns])


def level_groups(table: Table, sample: Sample, key: str) -> Ints:
    """The group of each level of a key from `within_groups`."""
    every = np.arange(len(table.levels[key]))
    if sample.group_key is None or sample.group_of is None:
        return np.zeros_like(every)
    return sample.group_of[key_codes.part_codes(table, key, every, sample.group_key)]


def gather_panel(
    table: Table, sample: Sample, formulas: Sequence[Formula], options: ModelOptions
) -> EffectCodes | None:
    effects = [within_groups(table, options, e) for formula in formulas for e in formula.effects]
    if not effects:
        return None
    from regcli.stats.singletons import surviving_rows

    clusters = [within_groups(table, options, [name]) for name in options.cluster]
    sizes = {key: len(table.levels[key]) for key in effects}
    held = gather(table, sample, _Codes(table.rows, sizes, clusters, sample), "Finding levels")
    codes = {key: own[: held.rows] for key, own in held.codes.items()}
    weights = None if held.weights is None else held.weights[: held.rows]
    rows = surviving_rows([codes[key] for key in sizes], list(held.counts.values()))
    if rows is None:
        return EffectCodes(codes, held.counts, weights, {})
    alive = {key: np.append(counts > 0, True) for key, counts in held.counts.items()}
    codes = {key: own[rows] for key, own in codes.items()}
    return EffectCodes(codes, held.counts, None if weights is None else weights[rows], alive)


def build_absorber(
    table: Table, sample: Sample, panel: EffectCodes, effects: Sequence[str]
) -> "Absorber":
    from regcli.stats.absorption import Absorber, Effect

    if len(set(effects)) < len(effects):
        raise UsageError("two of the fixed effects are the same within each --by group")
    parts = [
        Effect(key, panel.codes[key], panel.counts[key], level_groups(table, sample, key))
        for key in effects
    ]
    return Absorber(parts, panel.weights, sample.groups)


class _Codes:
    def __init__(
        self, rows: int, sizes: Mapping[str, int], more: Sequence[str], sample: Sample
    ) -> None:
        self.codes = {key: np.empty(rows, np.int32) for key in [*sizes, *more]}
        self.counts = {key: np.zeros(size, np.int64) for key, size in sizes.items()}
        self.weights = None if sample.weights is None else np.empty(rows)
        self.measure, self.rows = partial(_codes, list(self.codes)), 0

    def add(self, part: tuple[dict[str, Ints], Floats | None, int]) -> None:
        codes, weights, size = part
        rows = slice(self.rows, self.rows + size)
        for key, own in codes.items():
            self.codes[key][rows] = own
        for key, counts in self.counts.items():
            np.add.at(counts, codes[key], 1)
        if self.weights is not None:
            self.weights[rows] = weights
        self.rows += size


def _codes(names: Sequence[str], rows: Rows) -> tuple[dict[str, Ints], Floats | None, int]:
    return {key: rows.codes(key) for key in names}, rows.weights, rows.size
