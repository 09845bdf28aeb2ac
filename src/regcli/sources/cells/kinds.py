"""The one decision on what a column holds, for every format. docs/input.md has the same rules."""

from collections.abc import Callable

from regcli.errors import DataError, Place, listed, quoted
from regcli.sources.cells import dates
from regcli.sources.cells.decimal_marks import decimal_mark
from regcli.sources.cells.evidence import Evidence
from regcli.sources.cells.spelling import DATES, DURATIONS, NUMBERS, Look, is_money, is_multiplier
from regcli.sources.cells.strays import StrayCellsError
from regcli.sources.table import Column

_SECONDS, _SIXTIETHS = "seconds", "minutes or seconds"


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
    return lambda known: known.census.count(looks) == known.census.filled


def _most(*looks: Look) -> Callable[[Evidence], bool]:
    return lambda known: 2 * known.census.count(looks) >= known.census.filled


def _stated(kind: str) -> Callable[[Evidence], bool]:
    return lambda known: known.stated == kind


def _saved(*kinds: str) -> Callable[[Evidence], bool]:
    return lambda known: known.saved is not None and known.saved.kind in kinds


def _is(kind: str) -> Callable[[Evidence], Column]:
    return lambda known: Column(kind)


def _is_labelled(known: Evidence) -> bool:
    return known.clues.wholly_labelled and not (known.stated or known.census.counts)


def _is_category(known: Evidence) -> bool:
    return known.clues.order is not None and not (known.stated or known.saved)


def _fits_date_format(known: Evidence) -> bool:
    stated, example = known.options.date_format, known.census.first()
    undecided = not (known.stated or known.clues.numeric)
    return undecided and bool(stated and example and dates.fits(example.text, stated))


def _is_code(known: Evidence) -> bool:
    padded, alike = known.census.count([Look.PADDED]), _all(Look.PADDED, Look.DIGITS)
    return known.may_be_text and bool(padded) and alike(known) and not (known.stated or known.saved)


def _is_mostly_boolean(known: Evidence) -> bool:
    return 2 * known.census.count([Look.BOOLEAN]) > known.census.filled


def _code(known: Evidence) -> Column:
    example = known.census.first([Look.PADDED])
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
    census, units = known.census, known.census.units
    if len(units) > 1:
        examples = sorted(units.values())
        found = listed([quoted(own.text) for own in examples])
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
    return _SIXTIETHS if census.count([Look.SIXTIETHS]) else known.clues.unit


def _duration(known: Evidence) -> Column:
    """59:30 beside 1:02:58 is m:ss. Beside a time of day it may as well be h:mm."""
    short, clock = known.census.first([Look.SIXTIETHS]), known.census.first([Look.CLOCK])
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
    (lambda known: known.clues.pooled_by_label, _is("text")),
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
    (lambda known: known.clues.numeric, _strays_among_numbers),
    (_saved("number", "labelled"), _strays_among_numbers),
    (lambda known: True, _is("text")),
)
