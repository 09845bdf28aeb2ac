"""The rows that a fit uses, and their groups.

Unless --rows says otherwise, formulas with one response share a frame,
so that their fits can be compared.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from regcli.accumulate.survey import RowCounts, Surveyor, count_rows, find_groups
from regcli.design.coding import require_room
from regcli.design.groups import Grouping
from regcli.design.sample import Sample
from regcli.errors import DataError, counted, listed
from regcli.estimate.effect_codes import EffectCodes, gather_effect_codes
from regcli.estimate.request import Request
from regcli.estimate.required_columns import required_by, required_by_expression
from regcli.formula.terms import Formula
from regcli.numeric.arrays import Floats
from regcli.options import ModelOptions
from regcli.sources.cells.strays import DESCRIBE_HINT
from regcli.sources.keys import key_codes
from regcli.sources.table import Table

_REASONS = {
    "where": "fail --where",
    "missing": "lack {}",
    "zero-weight": "have a weight of zero",
    "singleton": "are alone in a level of a fixed effect",
    "no-variation": "are in a level of a fixed effect whose response never varies",
}


class ModelFrame(NamedTuple):
    request: Request
    table: Table  # in the order of --time, if there is one
    as_read: Table
    formulas: Sequence[Formula]  # all that share it
    sample: Sample
    group_labels: Mapping[str, Sequence[str]]  # by column of --by
    counts: RowCounts
    effect_codes: EffectCodes | None
    surveyor: Surveyor

    @property
    def options(self) -> ModelOptions:
        return self.request.options

    @property
    def groups(self) -> int:
        return self.sample.groups.size

    @property
    def rows(self) -> Floats:
        """Those used, in each group."""
        return self.counts.used[:-1].astype(np.float64)


def model_frames(
    request: Request, table: Table, formulas: Sequence[Formula]
) -> list[tuple[Formula, ModelFrame]]:
    """Each formula with its frame."""
    options = request.options
    beside = request.required_beside_formulas()
    every = required_by(formulas) | beside | required_by_expression(request.where)
    chosen = Sample(every.attach_to(table), where=request.where, weights=request.weights)
    groups, labels = groups_of(table, chosen, options.by)
    _index_keys(table, formulas, options)
    as_read = table
    if table.timeline:
        from regcli.sources.time.timeline import in_time_order

        table = in_time_order(table)

    def frame_of(numbers: Sequence[int]) -> ModelFrame:
        sharing = [formulas[number] for number in numbers]
        fits = [(formulas[number], request.for_formula(number).options) for number in numbers]
        sample = chosen._replace(gaps=(required_by(sharing) | beside).gaps(table), groups=groups)
        codes = gather_effect_codes(table, sample, fits)
        sample = sample._replace(dead_levels=codes.dead_levels) if codes else sample
        counts = count_rows(table, sample)
        if not counts.used.any():
            raise _no_rows(table, counts)
        keys = (
            variable.codes_key
            for formula in sharing
            for variable in formula.variables
            if variable.factor
        )
        surveyor = Surveyor(table, sample, keys)
        return ModelFrame(request, table, as_read, sharing, sample, labels, counts, codes, surveyor)

    def key_of(formula: Formula) -> str:
        return {"own": formula.text, "common": ""}.get(request.rows or "", formula.response.key)

    by_key: dict[str, list[int]] = {}
    for number, formula in enumerate(formulas):
        by_key.setdefault(key_of(formula), []).append(number)
    frames = {key: frame_of(numbers) for key, numbers in by_key.items()}
    return [
        (formula, frames[key_of(formula)]._replace(request=request.for_formula(number)))
        for number, formula in enumerate(formulas)
    ]


def groups_of(
    table: Table, sample: Sample, by: Sequence[str]
) -> tuple[Grouping, Mapping[str, Sequence[str]]]:
    if not by:
        return Grouping(), {}
    key_codes.index_combination(table, by)
    codes = find_groups(table, sample, key_codes.combined_key(by))
    require_room(1, len(codes), "the formula")
    return Grouping.numbered(table, by, codes), key_codes.labels_of(table, by, codes)


def _index_keys(table: Table, formulas: Sequence[Formula], options: ModelOptions) -> None:
    """Each group has levels of its own of every effect and cluster."""
    effects = [effect for formula in formulas for effect in formula.effects]
    for columns in [*effects, *options.clusterings]:
        key_codes.index_combination(table, [*options.by, *columns])


def _no_rows(table: Table, counts: RowCounts) -> DataError:
    causes = [
        f"{rows.sum():,} {_REASONS[cause.kind].format(cause.column)}"
        for cause, rows in counts.lost.items()
    ]
    hints = [message for code, message in table.notes if code == "unknown-label"]
    return DataError(
        f"none of the {counted(table.rows, 'row')} can be used: {listed(causes)}",
        hint=" ".join([*hints, DESCRIBE_HINT]),
    )
