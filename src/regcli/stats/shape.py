"""The shape and order of the residuals, as statsmodels defines these statistics."""

import numpy as np

from regcli.accumulate.moments import Moments
from regcli.numeric.arrays import Floats
from regcli.stats.estimates import Estimates


def residual_shape(estimates: Estimates, moments: Moments) -> dict[str, Floats]:
    n = np.where(estimates.exact, np.nan, estimates.nobs)
    m1, m2, m3, m4 = moments.powers.T / n
    variance = m2 - m1**2
    skew = (m3 - 3 * m1 * m2 + 2 * m1**3) / variance**1.5
    kurtosis = (m4 - 4 * m1 * m3 + 6 * m1**2 * m2 - 3 * m1**4) / variance**2
    jarque_bera = n / 6 * (skew**2 + (kurtosis - 3) ** 2 / 4)
    omnibus = np.where(n >= 8, _skew_z(skew, n) ** 2 + _kurtosis_z(kurtosis, n) ** 2, np.nan)
    # Rows without a neighbour, as at the start of each unit, are made up for.
    steps = (moments.later + moments.earlier - 2 * moments.products) * (n - 1) / moments.pairs
    return {
        "durbin_watson": steps / (n * m2),
        "omnibus": omnibus,
        "omnibus_p_value": np.exp(-omnibus / 2),
        "jarque_bera": jarque_bera,
        "jarque_bera_p_value": np.exp(-jarque_bera / 2),
        "skew": skew,
        "kurtosis": kurtosis,
    }


def _skew_z(skew: Floats, n: Floats) -> Floats:
    """D'Agostino's transformation to a normal deviate."""
    y = skew * np.sqrt((n + 1) * (n + 3) / (6 * (n - 2)))
    beta = 3 * (n * n + 27 * n - 70) * (n + 1) * (n + 3) / ((n - 2) * (n + 5) * (n + 7) * (n + 9))
    w2 = np.sqrt(2 * (beta - 1)) - 1
    z: Floats = np.arcsinh(y * np.sqrt((w2 - 1) / 2)) / np.sqrt(np.log(w2) / 2)
    return z


def _kurtosis_z(kurtosis: Floats, n: Floats) -> Floats:
    """Anscombe and Glynn's."""
    spread = np.sqrt(24 * n * (n - 2) * (n - 3) / ((n + 1) ** 2 * (n + 3) * (n + 5)))
    x = (kurtosis - 3 * (n - 1) / (n + 1)) / spread
    skew = 6 * (n * n - 5 * n + 2) / ((n + 7) * (n + 9))
    skew = skew * np.sqrt(6 * (n + 3) * (n + 5) / (n * (n - 2) * (n - 3)))
    a = 6 + 8 / skew * (2 / skew + np.sqrt(1 + 4 / skew**2))
    z: Floats = 1 - 2 / (9 * a) - np.cbrt((1 - 2 / a) / (1 + x * np.sqrt(2 / (a - 4))))
    return z * np.sqrt(4.5 * a)
