"""What the cells of a column look like, counted over all of it, and the kind that this makes it."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from regcli.arrays import Ints
from regcli.errors import DataError, Place, quoted
from regcli.formula.tokens import quote_name
from regcli.sources.spelling import DATES, NUMBERS, Look, looks
from regcli.sources.table import Block, Column, Text

_FOOTER_ROWS = 10
_NOT_NUMBERS = tuple(look for look in Look if look not in (Look.MISSING, *NUMBERS))
_NOT_DATES = tuple(look for look in Look if look not in (Look.MISSING, *DATES))


class Example(NamedTuple):
    row: int
    place: Place
    text: str


class Census:
    def __init__(self) -> None:
        self.counts = np.zeros(len(Look), np.int64)
        self.examples: dict[Look, Example] = {}  # the first cell of each look
        self.rows = 0

    def merge(self, other: "Census") -> None:
        self.counts += other.counts
        self.examples = other.examples | self.examples
        self.rows += other.rows

    def count(self, wanted: Iterable[Look]) -> int:
        return int(self.counts[list(wanted)].sum())

    def first(self, wanted: Iterable[Look]) -> Example | None:
        return min((self.examples[look] for look in wanted if look in self.examples), default=None)

    @property
    def filled(self) -> int:
        return self.rows - self.count([Look.MISSING])


def cell_looks(text: Text, missing: frozenset[str]) -> Ints:
    return np.append(looks(text.labels, missing), np.int8(Look.MISSING))[text.codes]


def take_census(names: Sequence[str], missing: frozenset[str], block: Block) -> list[Census]:
    return [_census(name, missing, block) for name in names]


def _census(name: str, missing: frozenset[str], block: Block) -> Census:
    census, text = Census(), block.text.get(name)
    if text is None:
        values = block.numbers[name]
        found = np.where(values == np.round(values), Look.WHOLE, Look.POINT)
        found[np.isnan(values)] = Look.MISSING
    else:
        found = cell_looks(text, missing)
    census.rows, census.counts = block.size, np.bincount(found, minlength=len(Look))
    for look in map(Look, (np.flatnonzero(census.counts[1:]) + 1).tolist()):
        row = int(np.argmax(found == look))
        cell = text.labels[int(text.codes[row])].as_py() if text else f"{values[row]:.15g}"
        census.examples[look] = Example(block.start + row, block.place(row, name), cell.strip())
    return census


class Evidence(NamedTuple):
    """What is known of a column beside its census."""

    began_numeric: bool = False
    read_with_commas: bool = False
    doubtful_points: bool = False
    decimal: str | None = None  # as the user, or a saved model, states it


def decide_kind(name: str, census: Census, evidence: Evidence) -> Column:
    numbers, dates = census.count(NUMBERS), census.count(DATES)
    if numbers == census.filled:
        return Column("number", decimal=decimal_mark(census, evidence))
    if census.count([Look.BOOLEAN]) == census.filled:
        return Column("boolean")
    if dates == census.filled:
        return Column("time" if census.count([Look.TIME]) else "date")
    if 2 * dates >= census.filled:
        raise _stray(name, census, _NOT_DATES, "a date")
    if evidence.began_numeric or 2 * numbers >= census.filled:
        raise stray_text(name, census)
    return Column("text")


def decimal_mark(census: Census, evidence: Evidence) -> str:
    point, comma = census.first([Look.POINT]), census.first([Look.COMMA])
    either_point, either_comma = (
        census.first([Look.EITHER_POINT]),
        census.first([Look.EITHER_COMMA]),
    )
    if evidence.began_numeric and not evidence.read_with_commas:
        point = point or either_point  # other blocks have already read such cells as decimals
    if point and (comma or evidence.read_with_commas):
        fewer_commas = census.counts[Look.COMMA] <= census.counts[Look.POINT]
        odd, usual = (comma, "points") if comma and fewer_commas else (point, "commas")
        raise DataError(
            f"{quoted(odd.text)} stands among numbers with decimal {usual}",
            place=odd.place,
            hint="Mend the cell. One column has one decimal mark, which --decimal can state.",
        )
    if point or comma or evidence.read_with_commas:
        return "." if point else ","
    if either_point and not evidence.doubtful_points and not evidence.decimal and not either_comma:
        return "."
    unclear = either_comma or either_point
    if unclear and not evidence.decimal:
        raise DataError(
            f"{quoted(unclear.text)} could have a decimal mark or a thousands mark",
            place=unclear.place,
            hint="State the decimal mark: --decimal . or --decimal ,",
        )
    return evidence.decimal or "."


def stray_text(name: str, census: Census) -> DataError:
    return _stray(name, census, _NOT_NUMBERS, "a number")


def _stray(name: str, census: Census, looks: Sequence[Look], expected: str) -> DataError:
    example = census.first(looks)
    assert example is not None
    others = census.count(looks) - 1
    hint = (
        f"Mend the cell. If it marks a gap, add --na {quoted(example.text)}; "
        f"if the column holds labels, write C({quote_name(name)})."
    )
    if census.examples.get(Look.QUANTITY) == example and expected == "a number":
        hint = f"Numbers take no unit, currency or brackets. {hint}"
    if example.row == 0 and not others:
        hint += " A row of units below the header must go."
    elif census.rows - example.row <= _FOOTER_ROWS and example.row > _FOOTER_ROWS // 2:
        hint += " If the table ends above it, use --skip-footer."
    hint += " `regress describe` shows how a file is read."
    more = (
        f" (nor {'is 1 more cell' if others == 1 else f'are {others:,} more cells'})"
        if others
        else ""
    )
    return DataError(
        f"{quoted(example.text)} is not {expected}{more}", place=example.place, hint=hint
    )
