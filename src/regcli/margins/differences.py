"""Differences between marginal means, adjusted by Tukey's or Dunnett's method.

The comparisons of one group at one combination of --at are a *family*, and are adjusted together.
A difference that is not estimable does not count in its family.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from regcli.margins.averaging import Averager, Linearised
from regcli.margins.cells import Cells
from regcli.margins.letters import letter_display
from regcli.margins.settings import Point, shown
from regcli.numeric.arrays import Floats
from regcli.numeric.distributions import dunnett, tukey_critical, tukey_tails


class Comparisons:
    """The table of differences between cells. `means` has every cell at each combination."""

    def __init__(
        self, averager: Averager, means: Linearised, cells: Cells, combinations: Sequence[Point]
    ) -> None:
        self._level = averager.fit.frame.options.level
        self._n_cells = cells.size
        self._earlier, self._later = np.array(cells.pairs).T
        starts = cells.size * np.arange(len(combinations))[:, None]
        differences = means.pick((starts + self._later).ravel().tolist()).minus(
            means.pick((starts + self._earlier).ravel().tolist())
        )
        inference = averager.inference(differences)

        statistic = inference["statistic"].reshape(-1, cells.n_pairs)  # (family, pair)
        df = np.repeat(averager.model.df, len(combinations))
        if cells.control is None:
            self._p_values, critical = self._tukey(statistic, df)
        else:
            components = averager.error_components(differences).reshape(*statistic.shape, -1)
            self._p_values, critical = self._dunnett(statistic, df, components)

        shape = differences.value.shape
        margin = np.repeat(critical, cells.n_pairs).reshape(shape) * inference["std_error"]
        labels = cells.labels
        self.columns: dict[str, Any] = {
            "level": [labels[cell] for cell in self._later] * len(combinations),
            "versus": [labels[cell] for cell in self._earlier] * len(combinations),
            "at": [shown(point) for point in combinations for _ in self._later],
            **inference,
            "p_value": self._p_values.reshape(shape),
            "conf_low": inference["estimate"] - margin,
            "conf_high": inference["estimate"] + margin,
        }

    def _tukey(self, statistic: Floats, df: Floats) -> tuple[Floats, Floats]:
        """Return the p-values of the studentised range, and each family's critical value."""
        is_compared = np.zeros((len(df), self._n_cells), dtype=bool)
        families, pairs = np.nonzero(np.isfinite(statistic))
        is_compared[families, self._earlier[pairs]] = True
        is_compared[families, self._later[pairs]] = True
        n_compared = is_compared.sum(axis=1)

        p_values = np.empty_like(statistic)
        critical = np.empty_like(df)
        for n_means in np.unique(n_compared).tolist():
            chosen = n_compared == n_means
            each_df = np.broadcast_to(df[chosen, None], statistic[chosen].shape)
            p_values[chosen] = tukey_tails(statistic[chosen], n_means, each_df)
            critical[chosen] = tukey_critical(self._level, n_means, df[chosen])
        return p_values, critical

    def _dunnett(self, statistic: Floats, df: Floats, components: Floats) -> tuple[Floats, Floats]:
        """Return the p-values of the multivariate t, and each family's critical value."""
        p_values = np.full(statistic.shape, np.nan)
        critical = np.zeros(len(df))  # A family without tests has no standard error above zero.
        is_tested = np.isfinite(statistic)
        for family in np.flatnonzero(is_tested.any(axis=1)):
            tested = is_tested[family]
            directions = components[family, tested]
            directions = directions / np.linalg.norm(directions, axis=1, keepdims=True)
            p_values[family, tested], critical[family] = dunnett(
                statistic[family, tested], directions @ directions.T, df[family], self._level
            )
        return p_values, critical

    def letters(self, means: Floats) -> NDArray[np.object_]:
        """Return the letters of each (group, mean), given that all pairs were compared.

        A mean that is not estimable has None. So has a whole family in which two estimable means
        have no p-value, as after an exact fit.
        """
        by_family = means.reshape(-1, self._n_cells)
        is_known = np.isfinite(by_family)
        both_known = is_known[:, self._earlier] & is_known[:, self._later]
        is_tested = ~(both_known & np.isnan(self._p_values)).any(axis=1)

        differs = np.zeros((len(by_family), self._n_cells, self._n_cells), dtype=bool)
        differs[:, self._earlier, self._later] = self._p_values < 1 - self._level
        differs |= differs.transpose(0, 2, 1)
        orders = np.argsort(-by_family, axis=1, kind="stable")  # NaN comes last

        @cache  # Many groups have the same pattern of differences.
        def display(pattern: bytes, n_means: int) -> list[str]:
            return letter_display(np.frombuffer(pattern, bool).reshape(n_means, n_means))

        letters = np.full(by_family.shape, None, dtype=object)
        for family in np.flatnonzero(is_tested):
            order = orders[family, : is_known[family].sum()]
            letters[family, order] = display(differs[family][order][:, order].tobytes(), len(order))
        return letters.reshape(means.shape)
