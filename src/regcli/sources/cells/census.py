"""What the cells of a column look like, counted over all of it, and the kind that this makes it."""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from regcli.errors import DataError, Place, counted, quoted
from regcli.formula.tokens import quote_name
from regcli.sources.cells.spelling import DATES, NUMBERS, Look, among, has_hundreds, looks
from regcli.sources.table import Block, Column

DESCRIBE_HINT = " `regress describe` shows how a file is read."
_FOOTER_ROWS = 10
_CLEAR_NUMBERS = (Look.WHOLE, Look.POINT, Look.COMMA)
_NOT_BOOLEANS = tuple(look for look in Look if look not in (Look.MISSING, Look.BOOLEAN))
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
        self.has_hundreds = False  # among the numbers that are beyond doubt

    def merge(self, other: "Census") -> None:
        self.counts += other.counts
        self.examples = other.examples | self.examples
        self.rows += other.rows
        self.has_hundreds |= other.has_hundreds

    def count(self, wanted: Iterable[Look]) -> int:
        return int(self.counts[list(wanted)].sum())

    def first(self, wanted: Iterable[Look]) -> Example | None:
        return min((self.examples[look] for look in wanted if look in self.examples), default=None)

    @property
    def filled(self) -> int:
        return self.rows - self.count([Look.MISSING])


def take_census(
    names: Sequence[str], commas: Collection[str], missing: frozenset[str], block: Block
) -> list[Census]:
    """Blocks that came as numbers were read with decimal commas in the columns of `commas`."""
    return [_census(name, name in commas, missing, block) for name in names]


def _census(name: str, commas: bool, missing: frozenset[str], block: Block) -> Census:
    census, text = Census(), block.text.get(name)
    if text is None:
        values = block.numbers[name]
        found = np.where(
            values == np.round(values), Look.WHOLE, Look.COMMA if commas else Look.POINT
        )
        found[np.isnan(values)] = Look.MISSING
        census.has_hundreds = bool((np.abs(values) >= 100).any())
    else:
        own = looks(text.labels, missing)
        found = np.append(own, np.int8(Look.MISSING))[text.codes]
        census.has_hundreds = has_hundreds(text.labels, among(own, _CLEAR_NUMBERS))
    census.rows, census.counts = block.size, np.bincount(found, minlength=len(Look))
    for look in map(Look, (np.flatnonzero(census.counts[1:]) + 1).tolist()):
        row = int(np.argmax(found == look))
        if text is None:
            cell = f"{values[row]:.15g}".replace(".", "," if commas else ".")
        else:
            cell = text.labels[int(text.codes[row])].as_py().strip()
        census.examples[look] = Example(block.start + row, block.place(row, name), cell)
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
    if 2 * census.count([Look.BOOLEAN]) > census.filled:
        raise _stray(name, census, _NOT_BOOLEANS, "TRUE or FALSE")
    if evidence.began_numeric or 2 * numbers >= census.filled:
        raise stray_text(name, census)
    return Column("text")


def decimal_mark(census: Census, evidence: Evidence) -> str:
    point, comma = census.first([Look.POINT]), census.first([Look.COMMA])
    either_point, either_comma = (
        census.first([Look.EITHER_POINT]),
        census.first([Look.EITHER_COMMA]),
    )
    if evidence.began_numeric and not (evidence.read_with_commas or evidence.doubtful_points):
        point = point or either_point  # other blocks have already read such cells as decimals
    if point and (comma or evidence.read_with_commas):
        fewer_commas = census.counts[Look.COMMA] <= census.counts[Look.POINT]
        odd, usual = (comma, "points") if comma and fewer_commas else (point, "commas")
        raise DataError(
            f"{quoted(odd.text)} stands among numbers with decimal {usual}",
            place=odd.place,
            hint="Mend the cell. One column has one decimal mark, which --decimal can state.",
        )
    proven = "." if point else "," if comma or evidence.read_with_commas else None
    if proven:
        # Among small numbers, 2,125 beside 1.5 is more likely a slip than two thousand.
        unclear = either_comma if proven == "." else either_point
        if not unclear or census.has_hundreds or evidence.decimal == proven:
            return proven
        evidence = evidence._replace(decimal=None)
    elif either_point and not (evidence.doubtful_points or evidence.decimal or either_comma):
        return "."
    else:
        unclear = either_comma or either_point
    if unclear and not evidence.decimal:
        raise DataError(
            f"{quoted(unclear.text)} could have a decimal mark or a thousands mark",
            place=unclear.place,
            hint="State the decimal mark: --decimal . or --decimal ,",
        )
    return evidence.decimal or "."


def require_truth_values(name: str, census: Census) -> None:
    """For a column that a saved model read as booleans. 1 and 0 will do for them."""
    others = tuple(look for look in _NOT_BOOLEANS if look not in NUMBERS)
    if census.count(others):
        error = _stray(name, census, others, "TRUE or FALSE")
        error.hint = "The model was fitted to TRUE and FALSE here. If this is a gap, use --na."
        raise error


def stray_text(name: str, census: Census) -> DataError:
    return _stray(name, census, _NOT_NUMBERS, "a number")


def _stray(name: str, census: Census, looks: Sequence[Look], expected: str) -> DataError:
    example = census.first(looks)
    assert example is not None
    others = census.count(looks) - 1
    more = (
        f" (nor {'is' if others == 1 else 'are'} {counted(others, 'more cell')})" if others else ""
    )
    message = f"{quoted(example.text)} is not {expected}{more}"
    return DataError(message, place=example.place, hint=_mending(name, census, example))


def _mending(name: str, census: Census, example: Example) -> str:
    labels = f"if the column holds labels, write C({quote_name(name)})."
    if example.text.casefold() == name.casefold():
        return (
            "The header seems to be repeated here. Name the files one by one, rather than joined."
        )
    if 2 * census.count([Look.QUANTITY]) > census.filled:
        return f"Save the column as plain numbers, with no unit, currency or % sign; {labels}"
    hint = f"Mend the cell. If it marks a gap, add --na {quoted(example.text)}; {labels}"
    if example.row == 0:
        hint += " A row of units below the header must go."
    elif census.rows - example.row <= _FOOTER_ROWS and example.row > _FOOTER_ROWS // 2:
        hint += " If the table ends above it, use --skip-footer."
    return hint + DESCRIBE_HINT
