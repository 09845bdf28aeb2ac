"""Whether coefficients have moved between two independent fits."""

import numpy as np

from regcli.numeric.arrays import Floats
from regcli.numeric.tolerances import SUM_ROUNDING
from regcli.stats.distributions import f_tail, t_tails

_FAR_NOISIER, _SURELY_NOISIER = 3, 1e-6


def change_p_values(
    change: Floats, errors: tuple[Floats, Floats], df: tuple[Floats, Floats]
) -> Floats:
    """Welch's t test. Between exact fits, any change is certain."""
    old, new = np.square(errors)
    welch = (old + new) ** 2 / (old**2 / df[0] + new**2 / df[1])
    p_values = t_tails(change / np.sqrt(old + new), np.floor(welch * (1 + SUM_ROUNDING)))
    return np.where(old + new == 0, change == 0, p_values)


def is_far_noisier(sigmas: tuple[float, float], df: tuple[float, float]) -> bool:
    """Both bars are high, since the F test of variances is too eager with heavy tails."""
    old, new = np.array(sigmas)
    return bool(
        new > _FAR_NOISIER * old and f_tail((new / old) ** 2, df[1], df[0]) < _SURELY_NOISIER
    )


def holm(p_values: Floats) -> Floats:
    """Adjusted over all the defined values."""
    flat = p_values.ravel()
    order = np.argsort(flat)[: np.count_nonzero(~np.isnan(flat))]
    adjusted = np.full(len(flat), np.nan)
    adjusted[order] = np.maximum.accumulate(flat[order] * np.arange(len(order), 0, -1))
    return np.asarray(adjusted.clip(max=1)).reshape(p_values.shape)
