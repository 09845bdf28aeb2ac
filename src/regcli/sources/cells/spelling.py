"""What a cell's text looks like, and the numbers that it spells."""

import re
from collections.abc import Sequence
from enum import IntEnum
from functools import cache

import numpy as np
import pyarrow as pa

from regcli.numeric import arrow
from regcli.numeric.arrays import Bools, Floats, Ints

_MISSING_NUMBERS = ("NA", "N/A", "NaN", "null", ".", "#N/A")
_FEW_LABELS = 500
EXACT_WHOLE = 10**15  # longer IDs stay text, since a double could merge two of them


class Look(IntEnum):
    MISSING = 0
    WHOLE = 1
    POINT = 2  # 19.6 or 1,234.5: the point must be the decimal mark
    COMMA = 3
    EITHER_POINT = 4  # 1.234
    EITHER_COMMA = 5
    BOOLEAN = 6
    DATE = 7
    TIME = 8
    QUANTITY = 9  # 12.5kg or $3
    TEXT = 10


NUMBERS = (Look.WHOLE, Look.POINT, Look.COMMA, Look.EITHER_POINT, Look.EITHER_COMMA)
DATES = (Look.DATE, Look.TIME)

_GAPS = " \u00a0\u202f\u2009'\u2019"
_SIGN = "[-+\u2212]?"
_POWER = rf"(?:e{_SIGN}\d+)?"
_LEAD = r"[1-9]\d{0,2}"
_SPACED = rf"{_LEAD}(?:[{_GAPS}]\d{{3}})+"
_BY_COMMAS = rf"{_LEAD}(?:,\d{{2,3}})*,\d{{3}}"
_BY_POINTS = rf"{_LEAD}(?:\.\d{{3}})+"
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
_PATTERNS = {
    Look.EITHER_POINT: rf"{_SIGN}{_LEAD}\.\d{{3}}",
    Look.EITHER_COMMA: rf"{_SIGN}{_LEAD},\d{{3}}",
    Look.WHOLE: rf"{_SIGN}(?:\d+{_POWER}|{_SPACED}|inf(?:inity)?)",
    Look.POINT: rf"{_SIGN}(?:(?:(?:\d*|{_SPACED}|{_BY_COMMAS})\.\d+|\d+\.){_POWER}|{_BY_COMMAS})",
    Look.COMMA: rf"{_SIGN}(?:(?:(?:\d*|{_SPACED}|{_BY_POINTS}),\d+|\d+,){_POWER}|{_BY_POINTS})",
    Look.BOOLEAN: "true|false",
    Look.DATE: _DAY,
    Look.TIME: rf"{_DAY}[T ]\d\d?:\d\d[-+:.\d]*(?: ?[a-z]{{1,3}}| [-+][:\d]+)?",
    Look.QUANTITY: (
        r"(?!\d+(?:st|nd|rd|th)\b)(?:usd|eur|gbp|chf|jpy|cny|inr|cad|aud|(?:us|r)(?=\$))?"
        rf"[-+(<>~=\"$\u00a3\u00a5\u20ac\u20b9\u2212 ]*\.?\d[\d.,:{_GAPS}]*+"
        r"(?:d[-+]\d+|\D{0,12}[23]?)"
        r"|[a-z$]{1,3} ?\d++[.,][\d.,]+"
    ),
}


def plain_number(decimal: str) -> str:
    """A pattern for the numbers that pyarrow reads by itself."""
    return rf"[-+]?(?:[0-9]+(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)(?:[eE][-+]?[0-9]+)?"


def missing_numbers(na: Sequence[str]) -> frozenset[str]:
    """The spellings of a gap among numbers: the user's, or else the usual ones."""
    usual = (form(word) for word in _MISSING_NUMBERS for form in (str, str.lower, str.upper))
    return frozenset(["", *(map(str.strip, na) if na else [*usual, "Null"])])


def missing_labels(na: Sequence[str]) -> frozenset[str]:
    return frozenset(["", *(map(str.strip, na) if na else ["NA"])])


def spelled(cell: object) -> str:
    """A typed cell as text. A number gets a fourth decimal if three could pass for thousands."""
    text = str(cell)
    return (
        text + "0" if isinstance(cell, float) and text[-4:-3] == "." and "e" not in text else text
    )


def blank_out(values: Floats, na: Sequence[str]) -> None:
    """`--na -999` also covers -999.0, and a number stored as one."""
    for word in na:
        if re.fullmatch(plain_number(".") + r"|-?inf|-?\d+,\d\d?", word.strip()):
            values[values == float(word.replace(",", "."))] = np.nan


def look(text: str, missing: frozenset[str]) -> Look:
    text = text.strip()
    if text in missing:
        return Look.MISSING
    match = _any_pattern().fullmatch(text)
    return Look[match.lastgroup] if match and match.lastgroup else Look.TEXT


def looks(labels: pa.Array, missing: frozenset[str]) -> Ints:
    """The look of each label. Many labels are first reduced to their few shapes."""
    shape_of: Ints | slice = slice(None)
    if len(labels) > _FEW_LABELS and not any(map(str.isdigit, "".join(missing))):
        encoded = _shapes(labels).dictionary_encode()
        labels, shape_of = encoded.dictionary, arrow.view(encoded.indices, np.int32)
    return np.array([look(text, missing) for text in labels.to_pylist()], np.int8)[shape_of]


def among(found: Ints, wanted: Sequence[Look]) -> Bools:
    return np.isin(np.arange(len(Look)), wanted)[found]


def has_hundreds(labels: pa.Array, numbers: Bools) -> bool:
    """Whether one of the labels that are marked as numbers has three digits before its fraction."""
    if not numbers.any():
        return False
    import pyarrow.compute as pc

    large = pc.match_substring_regex(labels, rf"^\D*\d{{3}}|\d[.,]\d{{3}}[.,]|\d[{_GAPS}]\d{{3}}")
    return bool((arrow.truths(large) & numbers).any())


def read_numbers(labels: pa.Array, decimal: str) -> Floats:
    """The values of labels that all look like numbers."""
    import pyarrow.compute as pc

    thousands = "." if decimal == "," else ","
    changes = {**dict.fromkeys(_GAPS + thousands, ""), "\u2212": "-", decimal: "."}
    labels = pc.utf8_trim_whitespace(labels)
    present = arrow.text_buffers(labels)[1].tobytes()
    for old, new in changes.items():
        if old != new and old.encode() in present:
            labels = pc.replace_substring(labels, old, new)
    return arrow.floats(labels.cast(pa.float64()))


def read_booleans(labels: pa.Array) -> Floats:
    return np.array([text.strip().lower() == "true" for text in labels.to_pylist()], np.float64)


@cache
def _any_pattern() -> re.Pattern[str]:
    groups = (f"(?P<{kind.name}>{pattern})" for kind, pattern in _PATTERNS.items())
    return re.compile("|".join(groups), re.IGNORECASE | re.ASCII)


def _shapes(labels: pa.Array) -> pa.Array:
    """Every digit becomes a 9, but for a 0 that leads a run of digits."""
    bounds, data = arrow.text_buffers(labels)
    digit = (data - 48) < 10
    follows_digit = np.concatenate([[False], digit])
    follows_digit[bounds] = False
    blurred = digit & (follows_digit[:-1] | (data != 48))
    return arrow.from_text_buffers(bounds, data + (57 - data) * blurred)
