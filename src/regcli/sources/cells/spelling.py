"""Classify the text of a cell as a number, a duration, a date, a missing value or a label.

`read_cell` classifies one cell with regular expressions, which is too slow for a whole column.
`Shapes` therefore reduces many cells to their few shapes: `$1,200.50` and `$3,999.95` both have
the shape `$9,999.99`. Each shape is classified once, and the result is applied to arrays of cells.

This module also interprets the markers of missing values. `--na TEXT` applies to every column,
and replaces the default marker NA. `--na COLUMN=TEXT` adds a marker for one column, and changes
nothing else.
"""

import re
import unicodedata
from collections.abc import Collection, Sequence
from enum import IntEnum
from functools import cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from regcli.numeric import arrow
from regcli.numeric.arrays import Bools, Ints
from regcli.sources.header import fold_name

# Identifiers of this size or more stay text, since a double could merge two of them.
EXACT_INTEGER_LIMIT = 10**15

# The characters that may separate thousands, other than a point or a comma.
THOUSANDS_SPACERS = " \u00a0\u202f\u2009'\u2019"

# Up to this number of labels, it is quicker to classify each label than to find their shapes.
_MAX_LABELS_WITHOUT_SHAPES = 500


class CellClass(IntEnum):
    """The class of a cell, judged by its text alone."""

    MISSING = 0
    INTEGER = 1
    LONG_INTEGER = 2  # 2134: four or more digits and nothing else, so it could be a code
    ZERO_PADDED = 3  # 02134
    DECIMAL_POINT = 4  # 19.6, 1,234.5 or 1,234,567: the decimal mark must be a point
    DECIMAL_COMMA = 5  # 19,6, 1.234,5 or 1.234.567
    AMBIGUOUS_POINT = 6  # 1.234: the point may mark decimals or thousands
    AMBIGUOUS_COMMA = 7  # 1,234
    TWO_PART_DURATION = 8  # 8:30, which is h:mm or m:ss
    THREE_PART_DURATION = 9  # 1:02:58
    TIME_OF_DAY = 10  # 08:30:15
    BOOLEAN = 11
    DATE = 12
    DATETIME = 13
    QUANTITY = 14  # 12.5kg
    TEXT = 15


INTEGERS = (CellClass.INTEGER, CellClass.LONG_INTEGER, CellClass.ZERO_PADDED)
NUMBERS = (
    *INTEGERS,
    CellClass.DECIMAL_POINT,
    CellClass.DECIMAL_COMMA,
    CellClass.AMBIGUOUS_POINT,
    CellClass.AMBIGUOUS_COMMA,
)
DURATIONS = (CellClass.TWO_PART_DURATION, CellClass.THREE_PART_DURATION, CellClass.TIME_OF_DAY)
DATES = (CellClass.DATE, CellClass.DATETIME)


class Spelling(NamedTuple):
    """The class of a cell, together with its unit if it is a number."""

    cell_class: CellClass
    unit: str = ""  # $ or %, or something like kg where any unit is allowed


class Cell(NamedTuple):
    """A classified cell, with the position of the number in it.

    For example, `($1,200.50)` has the numeral `1,200.50` from position 2, and is negative.
    """

    spelling: Spelling
    numeral: str = ""  # the number or duration, without its sign and unit
    start: int = 0
    negative: bool = False


# Patterns for the parts of cells.
_MINUS_SIGNS = "-\u2212"
_SIGN = f"[{_MINUS_SIGNS}+]"
_EXPONENT = rf"(?:e{_SIGN}?\d+)?"
_FIRST_GROUP = r"[1-9]\d{0,2}"  # the digits before the first thousands separator
_SPACE_GROUPED = rf"{_FIRST_GROUP}(?:[{THOUSANDS_SPACERS}]\d{{3}})+"
_COMMA_GROUPED = rf"{_FIRST_GROUP}(?:,\d{{2,3}})*,\d{{3}}"  # also the Indian 12,34,567
_POINT_GROUPED = rf"{_FIRST_GROUP}(?:\.\d{{3}})+"
_SECONDS = r":\d\d(?:[.,]\d{1,9})?"
_AM_PM = r"(?:[ \u202f]?[ap]m)?"
_MONTH = (
    r"(?:(?:jan|febr?)(?:uary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|(?:sept?|oct|nov|dec)(?:[eo]m?ber)?)"
)
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]{0,6},? )?"
_DATE = (
    r"(?:\d{4}[-/.]\d\d?[-/.]\d\d?"  # 2024-01-31
    r"|\d\d?[-/.]\d\d?[-/.](?:\d\d){1,2}"  # 31/01/24
    r"|\d{4}[-/]\d\d|\d\d?/\d{4}"  # 2024-01 or 1/2024
    # 31 Jan 2024
    rf"|{_WEEKDAY}\d\d?[-/. ]{{0,2}}{_MONTH}[-/., ]{{0,2}}(?:\d\d){{1,2}}"
    # January 31st, 2024 or Jan-24
    rf"|{_WEEKDAY}{_MONTH}[-/. ]{{1,2}}(?:\d\d?(?:st|nd|rd|th)?[-/, ]{{1,2}})?(?:\d\d){{1,2}})"
)
_QUANTITY = (
    r"(?!\d+(?:st|nd|rd|th)\b|\d{4}\W?q\d\b)"  # 1st and 2024Q1 are labels
    r"(?:usd|eur|gbp|chf|jpy|cny|inr|cad|aud|(?:us|r)(?=\$))?"  # a currency code
    r"[-+(<>~=\"$\u00a3\u00a5\u20ac\u20b9\u2212 ]*"  # signs and currency symbols
    rf"\.?\d[\d.,:{THOUSANDS_SPACERS}]*+"
    r"(?:d[-+]\d+|\D{0,12}[23]?)"  # Fortran's exponent, or a unit such as m2
    r"|[a-z$]{1,3} ?\d++[.,][\d.,]+"  # any short prefix, as in Rs 12.50
)

# Patterns for whole cells. The first that matches decides, so their order matters.
_NUMERAL_PATTERNS = {  # these may follow a sign
    CellClass.AMBIGUOUS_POINT: rf"{_FIRST_GROUP}\.\d{{3}}",
    CellClass.AMBIGUOUS_COMMA: rf"{_FIRST_GROUP},\d{{3}}",
    CellClass.ZERO_PADDED: r"0\d{3,}",
    CellClass.LONG_INTEGER: r"\d{4,}",
    CellClass.INTEGER: rf"\d+{_EXPONENT}|{_SPACE_GROUPED}|inf(?:inity)?",
    CellClass.DECIMAL_POINT: (
        rf"(?:(?:\d*|{_SPACE_GROUPED}|{_COMMA_GROUPED})\.\d+|\d+\.){_EXPONENT}|{_COMMA_GROUPED}"
    ),
    CellClass.DECIMAL_COMMA: (
        rf"(?:(?:\d*|{_SPACE_GROUPED}|{_POINT_GROUPED}),\d+|\d+,){_EXPONENT}|{_POINT_GROUPED}"
    ),
    CellClass.TWO_PART_DURATION: rf"\d{{1,4}}{_SECONDS}{_AM_PM}",
    CellClass.TIME_OF_DAY: rf"\d\d:\d\d{_SECONDS}{_AM_PM}",
    CellClass.THREE_PART_DURATION: rf"\d{{1,5}}:\d\d{_SECONDS}{_AM_PM}",
}
_OTHER_PATTERNS = {
    CellClass.BOOLEAN: "true|false",
    CellClass.DATE: _DATE,
    CellClass.DATETIME: rf"{_DATE}[T ]\d\d?:\d\d[-+:.\d]*(?: ?[a-z]{{1,3}}| [-+][:\d]+)?",
    CellClass.QUANTITY: _QUANTITY,
}
_NUMBER_WITH_AFFIXES = (
    r"(?P<prefix>\D{0,8}?)"
    rf"(?P<numeral>(?:(?<![a-z])[.,])?\d(?:[\d.,{THOUSANDS_SPACERS}]*\d)?{_EXPONENT})"
    r"(?P<suffix>(?:\D{1,14}?(?:(?<=[a-z])[23])?\)?)?)"
)

_MULTIPLIERS = ("k", "m", "b", "t", "mn", "bn", "mio", "thousand", "million", "billion")

_DEFAULT_NUMBER_MARKERS = ("NA", "N/A", "NaN", "null", ".", "#N/A")
_COMMON_MARKER = (
    r"(?i)[-\u2013\u2014_.:?*#/x ]+|#.*|\\N|n[./ ]?[acdrs]\.?|nan|nil|null|none|missing|unknown"
)


# One cell


def cell_class(text: str, missing: frozenset[str] = frozenset([""])) -> CellClass:
    """Return the class of a cell. `missing` holds the markers of missing values."""
    return read_cell(text, missing).spelling.cell_class


def read_cell(text: str, missing: frozenset[str], any_unit: bool = False) -> Cell:
    """Classify a cell, and locate the number in it if there is one.

    A number may have a currency symbol or a percent sign. With `any_unit`, it may have any unit.
    """
    trimmed = text.strip()
    if trimmed in missing:
        return Cell(Spelling(CellClass.MISSING))

    indent = len(text) - len(text.lstrip())
    cell_look, sign_length = _match_whole_cell(trimmed)
    if cell_look in _NUMERAL_PATTERNS:
        if sign_length and cell_look in INTEGERS:
            cell_look = CellClass.INTEGER  # a code has no sign
        negative = trimmed[0] in _MINUS_SIGNS
        return Cell(Spelling(cell_look), trimmed[sign_length:], indent + sign_length, negative)

    if cell_look in (CellClass.QUANTITY, CellClass.TEXT):
        number = _read_number_with_affixes(trimmed, any_unit)
        if number is not None:
            return number._replace(start=number.start + indent)
    return Cell(Spelling(cell_look))


def _match_whole_cell(text: str) -> tuple[CellClass, int]:
    """Return the class whose pattern matches the text, and the length of any leading sign."""
    match = _cell_pattern().fullmatch(text)
    if match is None or match.lastgroup is None:
        return CellClass.TEXT, 0
    return CellClass[match.lastgroup], match.start(match.lastgroup)


@cache
def _cell_pattern() -> re.Pattern[str]:
    """Compile one pattern with a named group for each class. This is slow, so it is done lazily."""

    def named_groups(patterns: dict[CellClass, str]) -> str:
        return "|".join(f"(?P<{key.name}>{pattern})" for key, pattern in patterns.items())

    numerals = named_groups(_NUMERAL_PATTERNS)
    others = named_groups(_OTHER_PATTERNS)
    return re.compile(f"{_SIGN}?(?:{numerals})|{others}", re.IGNORECASE | re.ASCII)


def _read_number_with_affixes(text: str, any_unit: bool) -> Cell | None:
    """Read a number that has a unit or parentheses around it, or return None if it is no number."""
    if text.endswith("-"):
        currency = text[:-1].strip()
        if is_currency(currency):  # a spreadsheet's accounting format writes zero as `$ -`
            return Cell(Spelling(CellClass.INTEGER, currency))

    match = re.fullmatch(_NUMBER_WITH_AFFIXES, text, re.IGNORECASE | re.ASCII)
    if match is None:
        return None
    numeral_look, _ = _match_whole_cell(match["numeral"])
    if numeral_look not in NUMBERS:
        return None

    prefix = "".join(match["prefix"].split())
    suffix = "".join(match["suffix"].split())
    in_parentheses = "(" in prefix and ")" in suffix
    if in_parentheses:
        prefix = prefix.replace("(", "", 1)
        suffix = suffix.replace(")", "", 1)
    if any_unit and suffix == "-":  # ledgers write a negative number as 120-
        prefix += suffix
        suffix = ""

    signs = re.findall(_SIGN, prefix)
    unit = re.sub(_SIGN, "", prefix) + suffix
    if not _is_removable_unit(unit, any_unit) or len(signs) + in_parentheses > 1:
        return None

    if numeral_look in INTEGERS:
        numeral_look = CellClass.INTEGER
    elif numeral_look == CellClass.AMBIGUOUS_COMMA and unit in ("$", "£") and not suffix:
        # Countries that put these symbols before the number separate thousands with commas.
        numeral_look = CellClass.DECIMAL_POINT
    negative = in_parentheses or signs not in ([], ["+"])
    return Cell(Spelling(numeral_look, unit), match["numeral"], match.start("numeral"), negative)


def _is_removable_unit(unit: str, any_unit: bool) -> bool:
    """Return whether the text around a number can be removed without changing its value."""
    if unit in ("", "%") or is_currency(unit):
        return True
    if not any_unit:
        return False
    # –120 and 120 DR may be negative, and #DIV/0! is not zero.
    has_dash = any(unicodedata.category(character) == "Pd" for character in (unit[0], unit[-1]))
    return not (has_dash or "#" in unit or unit.upper().endswith(("CR", "DR")))


def is_currency(unit: str) -> bool:
    """Return whether a unit is a currency symbol, such as `$`, `€` or `R$`."""
    if not unit or unicodedata.category(unit[-1]) != "Sc":
        return False
    country = unit[:-1]
    return not country or (len(country) < 3 and country.isupper())


def is_multiplier(unit: str) -> bool:
    """Return whether a unit scales its number, as in `25K` or `$3bn`."""
    return unit.strip("$£€¥").lower() in _MULTIPLIERS


def plain_number_pattern(decimal: str) -> str:
    """Return a pattern for the numbers that pyarrow can read, with any of these decimal marks."""
    return rf"[-+]?(?:[0-9]+(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)(?:[eE][-+]?[0-9]+)?"


def typed_cell_text(cell: object) -> str:
    """Return the text of a cell from a typed format, such as a workbook.

    A float with three decimals gets a fourth, so that its point cannot pass for a thousands mark.
    """
    text = str(cell)
    if text[-4:-3] == "." and isinstance(cell, float) and "e" not in text:
        return text + "0"
    return text


# Many cells


class Shapes:
    """An array of labels (the texts of cells), classified through their distinct shapes.

    `known_shapes` is the result of `label_shapes(labels)`, if the caller has it already.
    """

    labels: pa.Array
    texts: list[str]  # the distinct shapes
    cells: list[Cell]  # the classification of each shape
    shape_of_label: Ints  # (labels,), the index of each label's shape
    # (labels,), which labels equal a marker with digits, such as -999. Real values have the same
    # shape, so these labels are matched by their text. It is None if no labels need that.
    is_numeric_marker: Bools | None

    def __init__(
        self,
        labels: pa.Array,
        missing: frozenset[str],
        any_unit: bool = False,
        known_shapes: pa.Array | None = None,
    ) -> None:
        self.labels = labels
        self.is_numeric_marker = None
        if len(labels) <= _MAX_LABELS_WITHOUT_SHAPES:
            self.texts = labels.to_pylist()
            self.shape_of_label = np.arange(len(labels))
        else:
            if known_shapes is None or any_unit:
                known_shapes = label_shapes(labels, any_unit)
            self.texts = known_shapes.dictionary.to_pylist()
            self.shape_of_label = arrow.view(known_shapes.indices, np.int32).astype(np.intp)
            numeric_markers = [marker for marker in missing if any(map(str.isdigit, marker))]
            if numeric_markers:
                self.is_numeric_marker = _is_one_of(labels, numeric_markers)
                missing = missing.difference(numeric_markers)
        self.cells = [read_cell(text, missing, any_unit) for text in self.texts]

    def spellings(self) -> tuple[list[Spelling], Ints]:
        """Return the distinct spellings, and the index of each label's spelling among them.

        The spelling at index 0 is always that of a missing value.
        """
        index_of_spelling = {Spelling(CellClass.MISSING): 0}
        spelling_of_shape = []
        for cell in self.cells:
            index = index_of_spelling.setdefault(cell.spelling, len(index_of_spelling))
            spelling_of_shape.append(index)

        spelling_of_label = np.take(np.array(spelling_of_shape, np.intp), self.shape_of_label)
        if self.is_numeric_marker is not None:
            spelling_of_label[self.is_numeric_marker] = 0
        return list(index_of_spelling), spelling_of_label

    def has_class(self, looks: Collection[CellClass]) -> Bools:
        """Return a mask of the labels that belong to one of these classes."""
        spellings, spelling_of_label = self.spellings()
        is_wanted = np.array([spelling.cell_class in looks for spelling in spellings])
        return is_wanted[spelling_of_label]


def label_shapes(labels: pa.Array, any_unit: bool = False) -> pa.Array:
    """Return the shape of each label, as a dictionary array.

    Every digit becomes 9, except a 0 that starts a run of digits. With `any_unit`, a digit that
    follows a letter is kept too, since it belongs to a unit such as `m2`.
    """
    bounds, data = arrow.text_buffers(labels)
    # The bytes are unsigned and wrap around, so one comparison tests both ends of a range.
    is_digit = (data - ord("0")) < 10
    follows_digit = np.concatenate([[False], is_digit])
    follows_digit[bounds] = False

    becomes_nine = follows_digit[:-1]
    becomes_nine |= data != ord("0")
    becomes_nine &= is_digit
    if any_unit:
        lower_case_bit = 32
        becomes_nine[1:] &= ((data[:-1] | lower_case_bit) - ord("a")) >= 26

    # This is np.where(becomes_nine, ord("9"), data), computed in place.
    shapes = ord("9") - data
    shapes *= becomes_nine.view(np.uint8)
    shapes += data
    return arrow.from_text_buffers(bounds, shapes).dictionary_encode()


def _is_one_of(labels: pa.Array, words: list[str]) -> Bools:
    import pyarrow.compute as pc

    return arrow.to_bools(pc.is_in(pc.utf8_trim_whitespace(labels), arrow.strings(words)))


# Markers of missing values. In these functions, `na` holds the values of the option --na.


def general_markers(na: Sequence[str]) -> list[str]:
    """Return the markers that apply to every column, and so replace the default one."""
    return [marker for marker in na if "=" not in marker[1:]]


def column_markers(na: Sequence[str], column: str) -> list[str]:
    """Return the TEXT of each `COLUMN=TEXT` that names this column."""
    markers = []
    for marker in na:
        for equals in re.finditer("=", marker):  # a column's name may contain one too
            name = marker[: equals.start()].strip().strip("`")
            if fold_name(name) == fold_name(column):
                markers.append(marker[equals.end() :].strip())
    return markers


def markers_for(na: Sequence[str], column: str) -> tuple[str, ...]:
    """Return the value of `na` that would have the same effect if this were the only column."""
    added = column_markers(na, column)
    if added and not general_markers(na):
        added.append("NA")
    return (*na, *added)


def markers_among_labels(na: Sequence[str]) -> frozenset[str]:
    """Return the texts that mean a missing value in a column of labels."""
    markers = {"", *map(str.strip, na)}
    if not general_markers(na):
        markers.add("NA")
    return frozenset(markers)


def markers_among_numbers(na: Sequence[str]) -> frozenset[str]:
    """Return the texts that mean a missing value in a column of numbers.

    If NA is a marker, then so are its usual synonyms, such as NaN and null.
    """
    markers = markers_among_labels(na)
    if "NA" not in markers:
        return markers
    synonyms = {"Null"}
    for marker in _DEFAULT_NUMBER_MARKERS:
        synonyms.update([marker, marker.lower(), marker.upper()])
    return markers | synonyms


def is_common_marker(text: str) -> bool:
    """Return whether people often write this for a missing value, as they do `?` and `n.a.`."""
    return re.fullmatch(_COMMON_MARKER, text.strip()) is not None
