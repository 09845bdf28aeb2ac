"""Which columns of a text file pyarrow can read as numbers, judged from its first rows.

This is a bet on speed, and decides nothing. The rest travel as text, as does any block in which
the bet fails, and the census of the whole column then says what the text means.
"""

import re
from typing import NamedTuple

from regcli.options import ReadOptions
from regcli.sources.cells import dates
from regcli.sources.cells.spelling import (
    DURATIONS,
    NUMBERS,
    Look,
    look,
    missing_numbers,
    plain_number,
)
from regcli.sources.pieces import Clues, Selection
from regcli.sources.text.layout import Layout

_ID = "-?(?:0|[1-9][0-9]{0,14})"
_GLANCE = 5  # cells


class Transport(NamedTuple):
    numbers: frozenset[str]
    identifiers: frozenset[str]  # whole numbers used as labels
    amounts: frozenset[str]  # text such as $1,200, which is too varied for a dictionary
    codes: dict[str, float]  # long whole numbers: one below this may have lost a leading zero
    decimal: str


def choose_transport(
    layout: Layout, selection: Selection, options: ReadOptions
) -> tuple[Transport, dict[str, Clues]]:
    missing, separator = missing_numbers(options.na), layout.dialect.separator
    columns = [
        [cell for cell in map(str.strip, column) if cell not in missing]
        for column in zip(*layout.sample, strict=False)
    ]
    commas = options.decimal == "," or any(map(_proves_comma, columns))
    decimal = "," if commas and separator != "," else "."
    numbers, identifiers, amounts, codes = set(), set(), set(), {}
    for name, position in selection.positions.items():
        cells = columns[position] if position < len(columns) else []
        dated = cells and options.date_format and dates.fits(cells[0], options.date_format)
        if not cells or dated or name in selection.as_text:
            continue
        if name in selection.keys:
            if _all_match(_ID, cells):
                identifiers.add(name)
        elif _is_plain(cells, decimal, options, commas or name in selection.had_commas):
            numbers.add(name)
            if _all_match("[0-9]{4,}", cells):
                codes[name] = 10.0 ** (min(map(len, cells)) - 1)
        elif _are_varied_amounts(cells):
            amounts.add(name)
    shared = Clues(beside_commas=commas, semicolons=separator == ";")
    clues = dict.fromkeys(selection.positions, shared)
    clues |= dict.fromkeys(numbers, shared._replace(numeric=True, decimal=decimal))
    clues |= dict.fromkeys(identifiers, shared._replace(numeric=True))
    transport = Transport(
        frozenset(numbers), frozenset(identifiers), frozenset(amounts), codes, decimal
    )
    return transport, clues


def _is_plain(cells: list[str], decimal: str, options: ReadOptions, commas: bool) -> bool:
    """Whether they are numbers whose marks leave no doubt."""
    if not _all_match(plain_number(decimal), cells):
        return False
    if decimal == ",":
        return options.decimal == "," or "," not in "".join(cells) or _proves_comma(cells)
    pointed = [cell for cell in cells if "." in cell]
    if pointed and _all_match(r"\D?[1-9]\d{0,2}\.\d{3}", pointed):
        return not commas and all("." in cell or cell == "0" for cell in cells)
    return True


def _are_varied_amounts(cells: list[str]) -> bool:
    varied = len(set(cells)) > 0.99 * len(cells)
    return varied and all(look(cell) in (*NUMBERS, *DURATIONS) for cell in cells[:_GLANCE])


def _proves_comma(cells: list[str]) -> bool:
    return "," in "".join(cells) and any(look(cell) == Look.COMMA for cell in cells if "," in cell)


def _all_match(pattern: str, cells: list[str]) -> bool:
    return all(map(re.compile(pattern).fullmatch, cells))
