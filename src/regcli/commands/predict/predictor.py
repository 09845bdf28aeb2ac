"""What a worker does with a block of new rows: check them, score them and predict them."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from regcli.design.rows import UsedRows
from regcli.design.sample import Sample
from regcli.errors import Place
from regcli.estimate.model import Model
from regcli.formula.functions import INVERSES
from regcli.formula.variables import Variable
from regcli.numeric.arrays import Floats
from regcli.results import glossary
from regcli.sources.table import Block
from regcli.stats.inference import new_row_noise


class Unseen(NamedTuple):
    place: Place
    codes: dict[str, int]


class Tally(NamedTuple):
    unweighed: int = 0  # rows without a usable weight
    scored: int = 0  # rows with a response and a prediction. The rest is of these.
    mean: float = 0
    centred_squares: float = 0
    squared_errors: float = 0
    weighted_rows: int = 0  # those of them with a positive weight
    weighted_errors: float = 0  # the sum of their squared errors, each times its weight


class Predictor(NamedTuple):
    """What a worker needs."""

    model: Model
    critical: Floats
    sample: Sample
    weighted: Sample  # the same, with the weights
    weighed: bool  # false if the model has weights and the input lacks their columns
    scored: bool  # the input has the response
    strict: bool  # an unseen level is an error

    def predict(self, block: Block) -> list[Floats]:
        """In the order of the glossary's PREDICTIONS, and then of its ORIGINAL."""
        rows = self.sample.rows(block)
        if rows is None:
            more = glossary.ORIGINAL if inverse_of(self.model.design.formula.response) else ()
            return [np.full(block.size, np.nan)] * (len(glossary.PREDICTIONS) + len(more))
        model, spread = self.model, rows.segments.spread
        matrix = model.evaluate(rows).matrix
        linear, variance = model.linear_and_variance(rows, matrix)
        noise = new_row_noise(spread(model.row_sd), self._weights(rows))
        of_mean, of_row = spread(self.critical) * np.sqrt([variance, variance + noise])
        outside = np.where(np.isnan(linear), np.nan, model.extrapolates(rows, matrix))
        ends = [linear - of_mean, linear + of_mean, linear - of_row, linear + of_row]
        fitted, *bounds = map(model.to_mean, [linear, *ends])
        columns = [fitted, *bounds, outside]
        if inverse := inverse_of(model.design.formula.response):
            columns += map(inverse, [fitted, *bounds[2:]])
        return list(map(rows.scattered, columns))

    def inspect(self, block: Block) -> Unseen | Tally:
        rows = self.sample.rows(block)
        if self.strict and (unseen := self._first_unseen(block, rows)):
            return unseen
        if rows is None:
            return Tally()
        tally = Tally(int(np.isnan(new_row_noise(np.ones(1), self._weights(rows))).sum()))
        matrix, _, faults = self.model.evaluate(rows)
        if faults:
            raise min(faults.values(), key=lambda fault: (fault.place and fault.place.line) or 0)
        if not self.scored:
            return tally
        observed = self.model.design.response(rows)
        errors = observed - self.model.to_mean(self.model.linear(rows, matrix))
        is_scored = np.isfinite(errors)
        if not is_scored.any():
            return tally

        observed = observed[is_scored]
        squared_errors = errors[is_scored] ** 2
        weights = np.broadcast_to(self._weights(rows), rows.size)[is_scored]
        has_weight = weights > 0
        return tally._replace(
            scored=len(observed),
            mean=observed.mean(),
            centred_squares=observed.var() * len(observed),
            squared_errors=squared_errors.sum(),
            weighted_rows=int(has_weight.sum()),
            weighted_errors=float(weights[has_weight] @ squared_errors[has_weight]),
        )

    def _weights(self, rows: UsedRows) -> Floats | float:
        if self.weighted.weights is None:
            return 1.0 if self.weighed else np.nan
        return self.weighted.weigh(rows.block, None, gaps=True)[rows.positions]

    def first_unseen(self, block: Block) -> Unseen | None:
        return self._first_unseen(block, self.sample.rows(block))

    def _first_unseen(self, block: Block, rows: UsedRows | None) -> Unseen | None:
        found: list[tuple[int, Sequence[str]]] = []
        if (group := self.sample.groups.of_rows(block)) is not None:
            used = self.sample.screen(block)[0]
            lost = group < 0 if used is None else used & (group < 0)
            if lost.any():
                found.append((int(lost.argmax()), self.sample.groups.columns))
        if rows is not None:
            unseen = self.model.unseen(rows)
            found += [(int(rows.positions[own].min()), names) for names, own in unseen if own.any()]
        if not found:
            return None
        row, columns = min(found, key=lambda item: item[0])
        codes = {name: int(block.codes(name)[row]) for name in columns}
        return Unseen(block.place(row, ", ".join(columns)), codes)


def inverse_of(response: Variable) -> Callable[[Floats], Floats] | None:
    node = response.node.bare
    return INVERSES.get(node.value) if node.kind == "call" else None
