"""Spelling the Latin letters that pdflatex cannot print with its default fonts.

Most accented letters, such as é, ł, ő and ß, compile as they are. The others are written with
commands of the LaTeX kernel, so that a document needs no package for them.
"""

import re
import unicodedata

# The letters and quotation marks that only the font encoding T1 has.
_T1_SYMBOLS = {
    "ð": "dh",
    "Ð": "DH",
    "đ": "dj",
    "Đ": "DJ",
    "þ": "th",
    "Þ": "TH",
    "ŋ": "ng",
    "Ŋ": "NG",
    "«": "guillemotleft",
    "»": "guillemotright",
    "„": "quotedblbase",
    "\u201a": "quotesinglbase",
    "\u2039": "guilsinglleft",
    "\u203a": "guilsinglright",
}
_ACCENTS = {
    "\u0300": r"\`",
    "\u0301": r"\'",
    "\u0302": r"\^",
    "\u0303": r"\~",
    "\u0304": r"\=",
    "\u0306": r"\u",
    "\u0307": r"\.",
    "\u0308": r"\"",
    "\u030a": r"\r",
    "\u030b": r"\H",
    "\u030c": r"\v",
    "\u0323": r"\d",
    "\u0327": r"\c",
    "\u0328": r"\UseTextAccent{T1}{\k}",
    "\u0331": r"\b",
}
# What pdflatex prints for the letters whose Unicode names do not say which letter they resemble.
_LOOKALIKES = {"ə": "e", "Ə": "E", "ĸ": "k", "ŉ": "'n", "\u017f": "s"}

# The first class has the letters with an ogonek or a stroke among those that pdflatex knows. The
# second has the later blocks of Latin letters, without the Romanian ones, which pdflatex knows too.
_RARE_LETTER = "[ĄąĘęĮįŲųĦħŦŧĿŀĸŉ\u017f]|[\u0180-\u0217\u021c-\u02af\u1e00-\u1eff]"
_NEEDS_SPELLING = re.compile(f"[{''.join(_T1_SYMBOLS)}]|{_RARE_LETTER}")
_NAME_OF_VARIANT = r"LATIN (CAPITAL|SMALL) LETTER (?:\w+ )??([A-Z]{1,2})\b"


def spell_letters(text: str) -> str:
    """Replace each Latin letter that pdflatex would refuse by commands that print it."""
    return _NEEDS_SPELLING.sub(lambda match: _spelled(match[0]), text)


def _spelled(letter: str) -> str:
    if letter in _T1_SYMBOLS:
        return rf"\UseTextSymbol{{T1}}{{\{_T1_SYMBOLS[letter]}}}"
    decomposed = unicodedata.normalize("NFD", letter)
    base = decomposed[0]
    marks = decomposed[1:]
    if base.isascii() and marks in _ACCENTS:
        return _with_accents(base, marks)
    # XeLaTeX and LuaLaTeX, which define \Umathcode, print the letter itself.
    nearest = _with_accents(base if base.isascii() else _plain_letter(base), marks)
    return rf"\ifdefined\Umathcode {letter}\else {nearest}\fi{{}}"


def _with_accents(letter: str, marks: str) -> str:
    """Put on a letter the first accent above it and the first below it, which is all TeX can do."""
    accents: dict[bool, str] = {}
    for mark in marks:
        if mark in _ACCENTS:
            is_above = unicodedata.combining(mark) == unicodedata.combining("\u0301")
            accents.setdefault(is_above, _ACCENTS[mark])
    for is_above in (True, False):
        if is_above in accents:
            letter = f"{accents[is_above]}{{{letter}}}"
    return letter


def _plain_letter(letter: str) -> str:
    """Return the plain letter that another is a variant of, such as h for ħ, or else `?`."""
    if letter in _LOOKALIKES:
        return _LOOKALIKES[letter]
    match = re.match(_NAME_OF_VARIANT, unicodedata.name(letter))
    if match is None:
        return "?"
    return match[2] if match[1] == "CAPITAL" else match[2].lower()
