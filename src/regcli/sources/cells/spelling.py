"""What a cell's text looks like: a number, a date, a missing value or a label.

The markers of missing values that --na names, for all columns or for one.

`--na TEXT` applies to every column, and replaces the default marker NA. `--na COLUMN=TEXT` adds
a marker for one column, and changes nothing else.

Many cells reduced to their few shapes: `$1,200.50` and `$3,999.95` are both `$9,999.99`.

Each shape is read once in Python, and what was learned is applied to the cells as arrays.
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
from regcli.sources.header import fold

_COMMON_MARKER = (
    r"(?i)[-\u2013\u2014_.:?*#/x ]+|#.*|\\N|n[./ ]?[acdrs]\.?|nan|nil|null|none|missing|unknown"
)

_USUAL_GAPS = ("NA", "N/A", "NaN", "null", ".", "#N/A")
_MULTIPLIERS = ("k", "m", "b", "t", "mn", "bn", "mio", "thousand", "million", "billion")
EXACT_WHOLE = 10**15  # longer IDs stay text, since a double could merge two of them

_FEW_LABELS = 500  # are their own shapes


def general_markers(na: Sequence[str]) -> list[str]:
    """Return the markers that replace the default one."""
    return [marker for marker in na if "=" not in marker[1:]]


def column_markers(na: Sequence[str], column: str) -> list[str]:
    """Return the TEXT of each `COLUMN=TEXT` that names this column."""
    markers = []
    for marker in na:
        for equals in re.finditer("=", marker):  # a column's name may contain one too
            name = marker[: equals.start()].strip().strip("`")
            if fold(name) == fold(column):
                markers.append(marker[equals.end() :].strip())
    return markers


def markers_for(na: Sequence[str], column: str) -> tuple[str, ...]:
    """Return what --na would be if this were the only column."""
    added = column_markers(na, column)
    if added and not general_markers(na):
        added.append("NA")
    return (*na, *added)


def is_common_marker(text: str) -> bool:
    """Return whether people often write this for a missing value, as they do `?` and `n.a.`."""
    return re.fullmatch(_COMMON_MARKER, text.strip()) is not None


class Look(IntEnum):
    MISSING = 0
    WHOLE = 1
    DIGITS = 2  # 2134: four or more bare digits
    PADDED = 3  # 02134
    POINT = 4  # 19.6 or 1,234.5: the point must be the decimal mark
    COMMA = 5
    EITHER_POINT = 6  # 1.234
    EITHER_COMMA = 7
    SIXTIETHS = 8  # 8:30, which is h:mm or m:ss
    HOURS = 9  # 1:02:58
    CLOCK = 10  # 08:30:15
    BOOLEAN = 11
    DATE = 12
    TIME = 13
    QUANTITY = 14  # 12.5kg
    TEXT = 15


WHOLES = (Look.WHOLE, Look.DIGITS, Look.PADDED)
NUMBERS = (*WHOLES, Look.POINT, Look.COMMA, Look.EITHER_POINT, Look.EITHER_COMMA)
DURATIONS = (Look.SIXTIETHS, Look.HOURS, Look.CLOCK)
DATES = (Look.DATE, Look.TIME)


class Spelling(NamedTuple):
    look: Look
    unit: str = ""  # of a number: $, % or, where any unit is allowed, kg


class Cell(NamedTuple):
    """`($1,200.50)` has the figures `1,200.50` from position 2, and is negative."""

    spelling: Spelling
    figures: str = ""
    start: int = 0
    negative: bool = False


THOUSANDS_GAPS = " \u00a0\u202f\u2009'\u2019"
_MINUS = "-\u2212"
_POWER = rf"(?:e[{_MINUS}+]?\d+)?"
_LEAD = r"[1-9]\d{0,2}"
_SPACED = rf"{_LEAD}(?:[{THOUSANDS_GAPS}]\d{{3}})+"
_BY_COMMAS = rf"{_LEAD}(?:,\d{{2,3}})*,\d{{3}}"
_BY_POINTS = rf"{_LEAD}(?:\.\d{{3}})+"
_SECONDS, _HALF_DAY = r":\d\d(?:[.,]\d{1,9})?", r"(?:[ \u202f]?[ap]m)?"
_MONTH = (
    r"(?:(?:jan|febr?)(?:uary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|(?:sept?|oct|nov|dec)(?:[eo]m?ber)?)"
)
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]{0,6},? )?"
_DAY = (
    r"(?:\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](?:\d\d){1,2}|\d{4}[-/]\d\d|\d\d?/\d{4}"
    rf"|{_WEEKDAY}\d\d?[-/. ]{{0,2}}{_MONTH}[-/., ]{{0,2}}(?:\d\d){{1,2}}"
    rf"|{_WEEKDAY}{_MONTH}[-/. ]{{1,2}}(?:\d\d?(?:st|nd|rd|th)?[-/, ]{{1,2}})?(?:\d\d){{1,2}})"
)
_FIGURES = {  # after a sign
    Look.EITHER_POINT: rf"{_LEAD}\.\d{{3}}",
    Look.EITHER_COMMA: rf"{_LEAD},\d{{3}}",
    Look.PADDED: r"0\d{3,}",
    Look.DIGITS: r"\d{4,}",
    Look.WHOLE: rf"\d+{_POWER}|{_SPACED}|inf(?:inity)?",
    Look.POINT: rf"(?:(?:\d*|{_SPACED}|{_BY_COMMAS})\.\d+|\d+\.){_POWER}|{_BY_COMMAS}",
    Look.COMMA: rf"(?:(?:\d*|{_SPACED}|{_BY_POINTS}),\d+|\d+,){_POWER}|{_BY_POINTS}",
    Look.SIXTIETHS: rf"\d{{1,4}}{_SECONDS}{_HALF_DAY}",
    Look.CLOCK: rf"\d\d:\d\d{_SECONDS}{_HALF_DAY}",
    Look.HOURS: rf"\d{{1,5}}:\d\d{_SECONDS}{_HALF_DAY}",
}
_WORDS = {
    Look.BOOLEAN: "true|false",
    Look.DATE: _DAY,
    Look.TIME: rf"{_DAY}[T ]\d\d?:\d\d[-+:.\d]*(?: ?[a-z]{{1,3}}| [-+][:\d]+)?",
    Look.QUANTITY: (
        r"(?!\d+(?:st|nd|rd|th)\b|\d{4}\W?q\d\b)(?:usd|eur|gbp|chf|jpy|cny|inr|cad|aud|(?:us|r)(?=\$))?"
        rf"[-+(<>~=\"$\u00a3\u00a5\u20ac\u20b9\u2212 ]*\.?\d[\d.,:{THOUSANDS_GAPS}]*+"
        r"(?:d[-+]\d+|\D{0,12}[23]?)"
        r"|[a-z$]{1,3} ?\d++[.,][\d.,]+"
    ),
}
_MARKED = (
    r"(?P<before>\D{0,8}?)"
    rf"(?P<figures>(?:(?<![a-z])[.,])?\d(?:[\d.,{THOUSANDS_GAPS}]*\d)?{_POWER})"
    r"(?P<after>(?:\D{1,14}?(?:(?<=[a-z])[23])?\)?)?)"
)


def plain_number(decimal: str) -> str:
    """A pattern for the numbers that pyarrow reads by itself."""
    return rf"[-+]?(?:[0-9]+(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)(?:[eE][-+]?[0-9]+)?"


def missing_numbers(na: Sequence[str]) -> frozenset[str]:
    """The spellings of a gap among numbers. `NA` brings all of the usual ones with it."""
    words = missing_labels(na)
    usual = (form(word) for word in _USUAL_GAPS for form in (str, str.lower, str.upper))
    return words | {*usual, "Null"} if "NA" in words else words


def missing_labels(na: Sequence[str]) -> frozenset[str]:
    default = [] if general_markers(na) else ["NA"]
    return frozenset(["", *default, *map(str.strip, na)])


def spelled(cell: object) -> str:
    """A typed cell as text. A number gets a fourth decimal if three could pass for thousands."""
    text = str(cell)
    if text[-4:-3] == "." and isinstance(cell, float) and "e" not in text:
        return text + "0"
    return text


def look(text: str, missing: frozenset[str] = frozenset([""])) -> Look:
    return read_cell(text, missing).spelling.look


def read_cell(text: str, missing: frozenset[str], any_unit: bool = False) -> Cell:
    """A number may have a currency sign or %, and with `any_unit` whatever else."""
    trimmed, margin = text.strip(), len(text) - len(text.lstrip())
    if trimmed in missing:
        return Cell(Spelling(Look.MISSING))
    found, signed = _unmarked_look(trimmed)
    if found in _FIGURES:
        found = Look.WHOLE if signed and found in WHOLES else found
        return Cell(Spelling(found), trimmed[signed:], margin + signed, trimmed[0] in _MINUS)
    marked = _marked_number(trimmed, any_unit) if found in (Look.QUANTITY, Look.TEXT) else None
    return marked._replace(start=marked.start + margin) if marked else Cell(Spelling(found))


def is_money(unit: str) -> bool:
    """`$`, `€` or `R$`."""
    country, sign = unit[:-1], unit[-1:]
    is_sign = bool(sign) and unicodedata.category(sign) == "Sc"
    return is_sign and (not country or (len(country) < 3 and country.isupper()))


def is_multiplier(unit: str) -> bool:
    return unit.strip("$£€¥").lower() in _MULTIPLIERS


def _unmarked_look(text: str) -> tuple[Look, int]:
    """And the length of any sign."""
    match = _any_pattern().fullmatch(text)
    if match is None or match.lastgroup is None:
        return Look.TEXT, 0
    return Look[match.lastgroup], match.start(match.lastgroup)


def _means_more(mark: str) -> bool:
    """–120 and 120 DR may be negative, and #DIV/0! is no zero: such marks are never taken off."""
    dashed = any(unicodedata.category(own) == "Pd" for own in mark[:1] + mark[-1:])
    return dashed or "#" in mark or mark.upper().endswith(("CR", "DR"))


def _marked_number(text: str, any_unit: bool) -> Cell | None:
    if text.endswith("-") and is_money(text[:-1].strip()):  # a spreadsheet's accounting zero
        return Cell(Spelling(Look.WHOLE, text[:-1].strip()))
    match = re.fullmatch(_MARKED, text, re.IGNORECASE | re.ASCII)
    if not match or (found := _unmarked_look(match["figures"])[0]) not in NUMBERS:
        return None
    before, after = ("".join(match[side].split()) for side in ("before", "after"))
    bracketed = "(" in before and ")" in after
    if bracketed:
        before, after = before.replace("(", "", 1), after.replace(")", "", 1)
    if any_unit and after == "-":  # as ledgers write a negative number
        before, after = before + after, ""
    signs = re.findall(f"[{_MINUS}+]", before)
    unit = re.sub(f"[{_MINUS}+]", "", before) + after
    allowed = unit in ("", "%") or is_money(unit) or (any_unit and not _means_more(unit))
    if not allowed or len(signs) + bracketed > 1:
        return None
    if found == Look.EITHER_COMMA and unit in ("$", "£") and not after:
        found = Look.POINT  # those who put these first mark thousands with commas
    spelling = Spelling(Look.WHOLE if found in WHOLES else found, unit)
    return Cell(
        spelling, match["figures"], match.start("figures"), bracketed or signs not in ([], ["+"])
    )


@cache
def _any_pattern() -> re.Pattern[str]:
    def groups(patterns: dict[Look, str]) -> str:
        return "|".join(f"(?P<{kind.name}>{pattern})" for kind, pattern in patterns.items())

    either = f"[{_MINUS}+]?(?:{groups(_FIGURES)})|{groups(_WORDS)}"
    return re.compile(either, re.IGNORECASE | re.ASCII)


class Shapes:
    def __init__(
        self,
        labels: pa.Array,
        missing: frozenset[str],
        any_unit: bool = False,
        known: pa.Array | None = None,
    ) -> None:
        """`known` is the result of `blurred`, if it is at hand."""
        self.labels = labels
        self.of_label: Ints = np.arange(min(len(labels), _FEW_LABELS))
        self.named_gaps: Bools | None = None  # those like -999, whose shape others have too
        shapes = labels
        if len(labels) > _FEW_LABELS:
            encoded = blurred(labels, any_unit) if known is None or any_unit else known
            shapes = encoded.dictionary
            self.of_label = arrow.view(encoded.indices, np.int32).astype(np.intp)
            if with_digits := [word for word in missing if any(map(str.isdigit, word))]:
                self.named_gaps, missing = _among(labels, with_digits), missing - {*with_digits}
        self.texts: list[str] = shapes.to_pylist()
        self.cells = [read_cell(text, missing, any_unit) for text in self.texts]

    def spellings(self) -> tuple[list[Spelling], Ints]:
        """The distinct spellings, of which a gap is the first, and each label's among them."""
        found = {Spelling(Look.MISSING): 0}
        of_shape = [found.setdefault(cell.spelling, len(found)) for cell in self.cells]
        of_label = np.take(np.array(of_shape, np.intp), self.of_label)
        if self.named_gaps is not None:
            of_label[self.named_gaps] = 0
        return list(found), of_label

    def looking(self, looks: Collection[Look]) -> Bools:
        """Which labels have one of the looks."""
        spellings, of_label = self.spellings()
        return np.array([spelling.look in looks for spelling in spellings])[of_label]


def blurred(labels: pa.Array, any_unit: bool = False) -> pa.Array:
    """A dictionary of shapes. Digits become 9, but for a leading 0, and the 2 of a unit `m2`."""
    bounds, data = arrow.text_buffers(labels)
    digit = (data - ord("0")) < 10
    changed = np.concatenate([[False], digit])
    changed[bounds] = False
    changed = changed[:-1]
    changed |= data != ord("0")
    changed &= digit
    if any_unit:
        changed[1:] &= ((data[:-1] | 32) - ord("a")) >= 26
    shapes = ord("9") - data
    shapes *= changed.view(np.uint8)
    shapes += data
    return arrow.from_text_buffers(bounds, shapes).dictionary_encode()


def _among(labels: pa.Array, words: list[str]) -> Bools:
    import pyarrow.compute as pc

    return arrow.truths(pc.is_in(pc.utf8_trim_whitespace(labels), arrow.strings(words)))
