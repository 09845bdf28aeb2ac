"""Sums for the auxiliary regressions of Breusch-Pagan and RESET."""

import numpy as np

from regcli.accumulate.residuals import Residuals
from regcli.accumulate.sums import LevelPart, sums_by_level
from regcli.design.matrix import Matrix
from regcli.numeric.arrays import Floats, Ints


def auxiliary_sums(
    centre: Floats, spread: Floats, residuals: Residuals
) -> tuple[Ints, dict[str, Floats]]:
    """`centre` and `spread` standardise each group's fitted values before they are raised."""
    segments, basis = residuals.segments, residuals.score_regressors
    powers = _powers(centre, spread, residuals)
    weighted = np.stack([residuals.working.weighted(power) for power in powers])
    sums = {
        "x'squares": basis.products(residuals.unit**2),
        "x'1": basis.products(np.ones(segments.rows)),
        "x'powers": np.stack([basis.products(power) for power in weighted], axis=-1),
        "powers'powers": segments.cross(weighted, powers),
        "powers'residual": segments.cross(weighted, residuals.unweighted[None])[..., 0],
    }
    if residuals.working.weights is not None:
        sums["x'x"] = basis.gram()
    return segments.ids, sums


def power_sums(centre: Floats, spread: Floats, key: str, residuals: Residuals) -> LevelPart:
    """The same powers by the levels of a fixed effect, which must be projected out of them too."""
    powers = Matrix(2, np.arange(2), _powers(centre, spread, residuals), [], residuals.segments)
    return sums_by_level(powers, residuals.rows.codes(key), residuals.working.weights)


def _powers(centre: Floats, spread: Floats, residuals: Residuals) -> Floats:
    segments = residuals.segments
    fitted = (residuals.linear - segments.spread(centre)) / segments.spread(spread)
    square = fitted * fitted
    return np.stack([square, square * fitted])
