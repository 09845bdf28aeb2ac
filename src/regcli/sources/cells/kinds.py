"""Deciding what a column holds, for every format. docs/input.md has the same rules."""

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial

import pyarrow as pa

from regcli.errors import DataError, Place, Remedy, join_words, pluralize, quoted
from regcli.numeric import arrow
from regcli.sources.cells import dates
from regcli.sources.cells.census import Evidence, Example, Reading
from regcli.sources.cells.spelling import (
    DATES,
    DURATIONS,
    NUMBERS,
    Look,
    Spelling,
    is_money,
    is_multiplier,
    look,
    read_cell,
)
from regcli.sources.table import Block, Column, Table

DESCRIBE_HINT = "`regress describe` shows how a file is read."
MOST_GAP_SPELLINGS = 12  # more are no marks for a gap
_NUMBER_OR_RANGE = r"[\u2013\u2014]\d[\d.,]*|\d[\d.,]* ?[-\u2013/] ?\d[\d.,]*"

_SECONDS, _SIXTIETHS = "seconds", "minutes or seconds"


class PossibleGapsError(DataError):
    """Some cells would be no fault if they were named as gaps."""

    spellings: Sequence[str] = ()
    only_this_column = False  # the spellings must not be offered for all columns


class StrayCellsError(PossibleGapsError):
    def __init__(self, known: Evidence, fitting: Collection[Look], expected: str) -> None:
        self.known, self.looks = known, set(Look) - {Look.MISSING, *fitting}
        example, others = (
            known.spelling_counts.first(self.looks),
            known.spelling_counts.count(self.looks) - 1,
        )
        assert example is not None
        self.example: Example = example
        message = f"{quoted(example.text)} is not {expected}"
        if others:
            message += f" (nor {'is' if others == 1 else 'are'} {pluralize(others, 'more cell')})"
        super().__init__(message, place=example.place, remedies=known.as_labels)
        self.texts: Sequence[str] = ()  # the distinct stray cells, once they are known
        self.among_numbers = not {*NUMBERS, *DURATIONS}.isdisjoint(fitting)

    def look_closer(self, table: Table) -> None:
        """One more pass finds the distinct strays, and so what would settle them."""
        known, found = self.known, dict[str, None]()
        strays = partial(_strays, known.name, known.reading, self.looks)
        for texts in table.map(strays, "Checking cells"):
            found |= dict.fromkeys(texts)
        self.texts = list(found)
        loosely = {text: read_cell(text, known.reading.missing, True).spelling for text in found}
        amounts = [text for text, own in loosely.items() if own.look in (*NUMBERS, *DURATIONS)]
        if self.among_numbers and amounts and (when := self._as_numbers(loosely.values())):
            self.remedies = (*known.read_as("number", when), *self.remedies)
            found = {text: None for text in found if text not in amounts}
        if len(found) <= MOST_GAP_SPELLINGS and not any(map(_is_real_value, found)):
            self.spellings = list(found)
        elif any(re.fullmatch(_NUMBER_OR_RANGE, text) for text in found):
            self.guidance = "Write one number in each cell, with - as the minus sign."

    def _as_numbers(self, spellings: Iterable[Spelling]) -> str | None:
        """When --as number is the remedy, if it would work."""
        census = self.known.spelling_counts
        units = {spelling.unit for spelling in spellings if spelling.unit} | set(census.units)
        unlike = any(map(is_multiplier, units)) and census.count(NUMBERS)
        if len(units) > 1 or unlike or self.known.stated:
            return None
        return f"To take off the {quoted(min(units))}" if units else "To read them as numbers"


def _is_real_value(text: str) -> bool:
    """Return whether a stray cell holds a value, which nobody should drop as missing."""
    if look(text) in (Look.QUANTITY, *DURATIONS, *DATES):
        return True
    if any(character.isdecimal() and not character.isascii() for character in text):
        return True
    return re.fullmatch(_NUMBER_OR_RANGE, text) is not None


def together(errors: Sequence[DataError], first_remedies: Sequence[Remedy]) -> DataError:
    """Combine the errors of all columns into one, so that one round is enough."""
    remedies = [*first_remedies, *(remedy for error in errors for remedy in error.remedies)]
    first, *others = errors
    hints = [f"Also {error.headline}" for error in others[:MOST_GAP_SPELLINGS]]
    hints += dict.fromkeys(error.guidance for error in errors if error.guidance)
    remedies = list({tuple(remedy.options): remedy for remedy in remedies}.values())
    if not (remedies or first.guidance):
        hints.append(f"Mend the cells. {DESCRIBE_HINT}")
    return DataError(first.message, place=first.place, hint="\n".join(hints), remedies=remedies)


def first_distinct(labels: pa.Array) -> list[str]:
    """Enough of them to tell whether they are too many to list."""
    distinct = labels.unique()[: 4 * MOST_GAP_SPELLINGS].to_pylist()
    return list(dict.fromkeys(map(str.strip, distinct)))


def _strays(name: str, reading: Reading, looks: Collection[Look], block: Block) -> list[str]:
    if name not in block.text:
        return []
    text = block.text[name]
    return first_distinct(text.labels.filter(arrow.from_numpy(reading.shapes(text).looking(looks))))


def decimal_mark(known: Evidence) -> str:
    census, stated = known.spelling_counts, known.options.decimal
    either_point = census.first([Look.EITHER_POINT])
    either_comma = census.first([Look.EITHER_COMMA])
    if proven := _proven_mark(known):
        # Among small numbers, 2,125 beside 1.5 is more likely a slip than two thousand.
        unclear = either_comma if proven == "." else either_point
        if unclear and not census.has_hundreds and stated != proven:
            raise _unclear(unclear, "" if stated else proven)
        return proven
    unclear = either_comma or (either_point if _points_may_mark_thousands(known) else None)
    if unclear and not stated:
        raise _unclear(unclear, ".,")
    return stated or "."


def _proven_mark(known: Evidence) -> str | None:
    """A column whose first rows were parsed as plain numbers is bound to their mark."""
    census, clues = known.spelling_counts, known.metadata
    point, comma = census.first([Look.POINT]), census.first([Look.COMMA])
    if clues.numeric and clues.decimal == ".":
        point = point or census.first([Look.EITHER_POINT])
    has_commas = comma or clues.decimal == ","
    if point and has_commas:
        fewer_commas = census.count([Look.COMMA]) <= census.count([Look.POINT])
        odd, usual = (comma, "points") if comma and fewer_commas else (point, "commas")
        raise DataError(
            f"{quoted(odd.text)} stands among numbers with decimal {usual}",
            place=odd.place,
            hint="Mend the cell: one column has one decimal mark.",
        )
    return "." if point else "," if has_commas else None


def _points_may_mark_thousands(known: Evidence) -> bool:
    """987 beside 1.250 is how thousands are marked; decimals would be padded alike."""
    census, clues = known.spelling_counts, known.metadata
    had_commas = known.saved is not None and known.saved.decimal == ","
    foreign = any(is_money(unit) and unit not in ("$", "£") for unit in census.units)
    if clues.beside_commas or had_commas or foreign:
        return True
    return census.has_wholes and (clues.semicolons or census.has_round_thousandths)


def _unclear(example: Example, marks: str) -> DataError:
    def remedy(mark: str) -> Remedy:
        role = "marks decimals" if mark in example.text else "marks thousands"
        return Remedy(f"If it {role}", ["--decimal", mark])

    return DataError(
        f"{quoted(example.text)} could have a decimal mark or a thousands mark",
        place=example.place,
        hint=None if len(marks) > 1 else "If it is a slip, mend the cell.",
        remedies=list(map(remedy, marks)),
    )


def decide(known: Evidence) -> Column:
    """By the first rule that holds. A date's spelling is left for `date_formats.py`."""
    return next(read(known) for holds, read in _RULES if holds(known))


def as_saved(known: Evidence, column: Column, place: Place) -> Column:
    """New data for a saved model keeps the model's unit, or is refused."""
    saved = known.saved
    if saved is None or column.kind == "text":
        return column
    if (saved.kind in dates.UNIT_SECONDS) != (column.kind in dates.UNIT_SECONDS):
        message = f"the saved model has {saved.kind}s here, but this is a {column.kind} column"
        dated = saved.kind in dates.UNIT_SECONDS and column.kind == "number"
        remedies = known.read_as("date", "If they are years, or spell dates") if dated else []
        raise DataError(message, place=place, remedies=remedies)
    if saved.unit == "%" and column.unit is None and known.stated != "number":
        message = "the saved model has percentages here, and these numbers could be fractions of 1"
        raise DataError(message, place=place, remedies=known.read_as("number", "If 5 means 5%"))
    # A model of plain numbers may have had prices, but perhaps not 5 for 5%.
    plain = saved.unit is None and (is_money(column.unit or "") or known.stated == "number")
    if column.kind == "number" and column.unit not in (None, saved.unit) and not plain:
        was = f"is in {saved.unit}" if saved.unit else "has no unit"
        remedies = [] if saved.unit else known.read_as("number", "If they are on one scale")
        message = f"this is in {column.unit}, but in the saved model it {was}"
        raise DataError(message, place=place, remedies=remedies)
    return column


def _all(*looks: Look) -> Callable[[Evidence], bool]:
    return lambda known: known.spelling_counts.count(looks) == known.spelling_counts.filled


def _most(*looks: Look) -> Callable[[Evidence], bool]:
    return lambda known: 2 * known.spelling_counts.count(looks) >= known.spelling_counts.filled


def _stated(kind: str) -> Callable[[Evidence], bool]:
    return lambda known: known.stated == kind


def _saved(*kinds: str) -> Callable[[Evidence], bool]:
    return lambda known: known.saved is not None and known.saved.kind in kinds


def _is(kind: str) -> Callable[[Evidence], Column]:
    return lambda known: Column(kind)


def _is_labelled(known: Evidence) -> bool:
    return known.metadata.wholly_labelled and not (known.stated or known.spelling_counts.counts)


def _is_category(known: Evidence) -> bool:
    return known.metadata.order is not None and not (known.stated or known.saved)


def _fits_date_format(known: Evidence) -> bool:
    stated, example = known.options.date_format, known.spelling_counts.first()
    undecided = not (known.stated or known.metadata.numeric)
    return undecided and bool(stated and example and dates.fits(example.text, stated))


def _is_code(known: Evidence) -> bool:
    padded, alike = known.spelling_counts.count([Look.PADDED]), _all(Look.PADDED, Look.DIGITS)
    return known.may_be_text and bool(padded) and alike(known) and not (known.stated or known.saved)


def _is_mostly_boolean(known: Evidence) -> bool:
    return 2 * known.spelling_counts.count([Look.BOOLEAN]) > known.spelling_counts.filled


def _code(known: Evidence) -> Column:
    example = known.spelling_counts.first([Look.PADDED])
    assert example is not None
    raise DataError(
        f"{quoted(example.text)} could be a code or a number",
        place=example.place,
        remedies=known.as_labels + known.read_as("number", "If it holds amounts"),
    )


def number(known: Evidence) -> Column:
    any_unit = known.reading.any_unit
    return Column("number", decimal_mark(known), unit=_unit(known), any_unit=any_unit)


def _unit(known: Evidence) -> str | None:
    census, units = known.spelling_counts, known.spelling_counts.units
    if len(units) > 1:
        examples = sorted(units.values())
        found = join_words([quoted(own.text) for own in examples])
        hint = "Give the column one unit."
        message = f"{found} have different units"
        raise DataError(message, place=examples[1].place, hint=hint, remedies=known.as_labels)
    for unit, example in units.items():
        if unit == "%" and census.has_bare_shares and not (census.has_bare_amounts or known.stated):
            raise DataError(
                f"{quoted(example.text)} stands among fractions of 1",
                place=example.place,
                hint="Give the column one unit.",
                remedies=known.read_as("number", "If those are percentages too"),
            )
        if is_multiplier(unit) and (census.has_bare_amounts or census.has_bare_shares):
            message = f"{quoted(example.text)} stands among numbers that have no {unit}"
            raise DataError(message, place=example.place, hint="Give the column one unit.")
        return unit
    if census.count([Look.HOURS, Look.CLOCK]):
        return _SECONDS
    return _SIXTIETHS if census.count([Look.SIXTIETHS]) else known.metadata.unit


def _duration(known: Evidence) -> Column:
    """59:30 beside 1:02:58 is m:ss. Beside a time of day it may as well be h:mm."""
    short, clock = (
        known.spelling_counts.first([Look.SIXTIETHS]),
        known.spelling_counts.first([Look.CLOCK]),
    )
    if short and clock:
        raise DataError(
            f"{quoted(short.text)} beside {quoted(clock.text)} could be h:mm or m:ss",
            place=short.place,
            hint="If it is h:mm, give every cell its seconds.",
            remedies=known.read_as("number", "If it is m:ss"),
        )
    return number(known)


def _stated_number(known: Evidence) -> Column:
    return number(known) if _all(*NUMBERS, *DURATIONS)(known) else _strays_among_numbers(known)


def _truths(known: Evidence) -> Column:
    """For a saved model's booleans, 1 and 0 will do."""
    if _all(*NUMBERS)(known):
        return number(known)
    return Column("boolean") if _all(Look.BOOLEAN)(known) else _strays_among_truths(known)


def _strays_among_dates(known: Evidence) -> Column:
    raise StrayCellsError(known, DATES, "a date")


def _strays_among_truths(known: Evidence) -> Column:
    raise StrayCellsError(known, [Look.BOOLEAN], "TRUE or FALSE")


def _strays_among_durations(known: Evidence) -> Column:
    raise StrayCellsError(known, DURATIONS, "a duration")


def _strays_among_numbers(known: Evidence) -> Column:
    stated = known.stated == "number"
    raise StrayCellsError(known, (*NUMBERS, *DURATIONS) if stated else NUMBERS, "a number")


_RULES: tuple[tuple[Callable[[Evidence], bool], Callable[[Evidence], Column]], ...] = (
    # What the user, the format or a saved model says.
    (_stated("text"), _is("text")),
    (_stated("date"), _is("date")),
    (lambda known: known.metadata.pooled_by_label, _is("text")),
    (_is_labelled, _is("labelled")),
    (_is_category, _is("text")),
    (_fits_date_format, _is("date")),
    (_saved("boolean"), _truths),
    # What all of the cells are.
    (_is_code, _code),
    (_all(*NUMBERS), number),
    (_all(Look.BOOLEAN), _is("boolean")),
    (_stated("number"), _stated_number),
    (_all(*DURATIONS), _duration),
    (_all(*DATES), _is("date")),
    # What most of them are, so that the others are strays.
    (_most(*DATES), _strays_among_dates),
    (_is_mostly_boolean, _strays_among_truths),
    (_most(*DURATIONS), _strays_among_durations),
    (_most(*NUMBERS), _strays_among_numbers),
    (lambda known: known.metadata.numeric, _strays_among_numbers),
    (_saved("number", "labelled"), _strays_among_numbers),
    (lambda known: True, _is("text")),
)
