"""Refusing an ID column as a factor from its first block, before a million labels are sorted."""

from collections.abc import Collection
from functools import partial

import numpy as np
import pyarrow as pa

from regcli import limits
from regcli.errors import DataError
from regcli.formula.tokens import clean_name
from regcli.numeric import arrow
from regcli.numeric.arrays import distinct
from regcli.sources.cells.shapes import Shapes
from regcli.sources.cells.spelling import Look, look
from regcli.sources.table import Block, Table

_ROWS_WORTH_IT = 50_000


def require_few_levels(table: Table, factors: Collection[str], missing: frozenset[str]) -> None:
    """Only for a fit that uses every row without a gap. Any other finds out from its levels."""
    if not factors or table.rows < _ROWS_WORTH_IT:
        return
    for name in table.on_first(partial(_crowded, factors, missing)):
        raise DataError(
            f"{name} has more than {limits.DESIGN_COLUMNS:,} levels, the limit on design columns",
            hint=limits.ABSORB_HINT,
        )


def _crowded(factors: Collection[str], missing: frozenset[str], block: Block) -> list[str]:
    text = block.text
    suspects = [n for n in factors if n in text and len(text[n].labels) > limits.DESIGN_COLUMNS]
    suspects = [name for name in suspects if _holds_words(text[name].labels, missing)]
    if not suspects:
        return []
    complete = np.ones(block.size, dtype=bool)
    for values in block.numbers.values():
        complete &= ~np.isnan(values)
    for codes, labels, _ in (own for name, own in text.items() if name != suspects[0]):
        complete &= ~np.append(Shapes(labels, missing).looking([Look.MISSING]), True)[codes]
    codes, labels, _ = text[suspects[0]]
    used = distinct(codes[complete & (codes >= 0)])[: 2 * limits.DESIGN_COLUMNS]
    cells = set(map(clean_name, labels.take(arrow.from_numpy(used)).to_pylist()))
    levels = sum(look(cell, missing) == Look.TEXT for cell in cells)
    return suspects[:1] if levels > limits.DESIGN_COLUMNS else []


def _holds_words(labels: pa.Array, missing: frozenset[str]) -> bool:
    """A glance spares the work on columns of money or dates."""
    return any(look(cell, missing) == Look.TEXT for cell in labels[:20].to_pylist())
