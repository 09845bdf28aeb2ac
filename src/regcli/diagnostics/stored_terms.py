"""Recognising squares and products that are stored as columns of the data, such as `expersq`.

The formula does not show that such predictors are related, so a sample of the rows is examined.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from regcli.design.passes import run_pass
from regcli.design.rows import UsedRows
from regcli.models.estimator import Fit
from regcli.numeric.arrays import Floats, sum_squares

_SAMPLE_ROWS = 1000
_MAX_SAMPLED_COLUMNS = 60
_TOLERANCE = 1e-3  # as a share of the column's SD, because a stored square may have been rounded
_MIN_DISTINCT_ROWS = 4  # With fewer, two columns can match by chance.


class Product(NamedTuple):
    """A multiple of the product of two columns, which are the same in a square."""

    first: str
    second: str
    multiple: float


def sample_predictors(fit: Fit) -> dict[str, Floats]:
    """Return evenly spaced rows of the numeric columns that are terms, and are not all zero."""
    variables = [term[0] for term in fit.design.formula.terms if len(term) == 1]
    names = [one.column for one in variables if one.column and not one.is_factor]
    names = names[:_MAX_SAMPLED_COLUMNS]
    if len(names) < 2:
        return {}
    sample = _RowSample(names, int(fit.frame.n_rows.sum()) // _SAMPLE_ROWS + 1)
    run_pass(fit.frame.table, fit.frame.row_filter, [sample], "Comparing predictors")
    columns = np.concatenate(sample.parts, axis=1)
    return {name: values for name, values in zip(names, columns, strict=True) if values.any()}


def find_products(sample: Mapping[str, Floats]) -> dict[str, Product]:
    """Return the columns that are a multiple of a square or a product of other columns."""
    if not sample:
        return {}
    names = list(sample)
    columns = np.stack(list(sample.values()))
    if np.unique(columns, axis=1).shape[1] < _MIN_DISTINCT_ROWS:
        return {}
    scales = np.abs(columns).max(axis=1)
    columns = columns / scales[:, None]

    firsts, seconds = np.triu_indices(len(names))
    candidates = columns[firsts] * columns[seconds]
    # A column that equals the target is collinear with it, even if it is also its own square.
    is_twin = _relative_errors(columns, columns) < _TOLERANCE**2
    errors = np.where(
        is_twin[:, firsts] | is_twin[:, seconds], np.inf, _relative_errors(columns, candidates)
    )

    products = {}
    for target, best in enumerate(errors.argmin(axis=1).tolist()):
        if errors[target, best] < _TOLERANCE**2:
            first = firsts[best]
            second = seconds[best]
            multiple = columns[target] @ candidates[best] / sum_squares(candidates[best])
            multiple *= scales[target] / scales[first] / scales[second]
            products[names[target]] = Product(names[first], names[second], float(multiple))
    return products


def _relative_errors(targets: Floats, candidates: Floats) -> Floats:
    """Return the RSS of each target on a multiple of each candidate, as a share of its TSS."""
    explained = (targets @ candidates.T) ** 2 / sum_squares(candidates)
    rss = np.abs(sum_squares(targets)[:, None] - explained)
    variation = sum_squares(targets - targets.mean(axis=1, keepdims=True))
    return np.nan_to_num(rss / variation[:, None], nan=np.inf)


class _RowSample:
    """Collects some columns in the rows whose position is a multiple of `step`."""

    def __init__(self, names: Sequence[str], step: int) -> None:
        self.measure = partial(_sample_block, names, step)
        self.parts: list[Floats] = []

    def add(self, part: Floats) -> None:
        self.parts.append(part)


def _sample_block(names: Sequence[str], step: int, rows: UsedRows) -> Floats:
    is_chosen = (rows.block.start + rows.positions) % step == 0
    return np.stack([rows.values(name)[is_chosen] for name in names])
