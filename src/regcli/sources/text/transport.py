"""Which columns of a text file pyarrow can read as numbers, judged from its first rows.

The rest travel as text. So does any block in which the bet fails, and the whole column then
decides what the text means.
"""

import re
from typing import NamedTuple

from regcli.options import ReadOptions
from regcli.sources.cells import dates
from regcli.sources.cells.spelling import Look, look, missing_numbers, plain_number
from regcli.sources.pieces import Selection
from regcli.sources.text.layout import Layout

_ID = "-?(?:0|[1-9][0-9]{0,14})"


class Transport(NamedTuple):
    numbers: frozenset[str]
    identifiers: frozenset[str]  # whole numbers used as labels
    decimal: str
    doubtful_points: frozenset[str]


def choose_transport(layout: Layout, selection: Selection, options: ReadOptions) -> Transport:
    missing = missing_numbers(options.na)
    columns = [
        [cell for cell in map(str.strip, column) if cell not in missing]
        for column in zip(*layout.sample, strict=False)
    ]

    def proves_comma(cells: list[str]) -> bool:
        return "," in "".join(cells) and any(look(cell, missing) == Look.COMMA for cell in cells)

    commas = options.decimal == "," or any(map(proves_comma, columns))
    decimal = "," if commas and layout.dialect.separator != "," else "."
    numbers, identifiers, doubtful = set(), set(), set()
    for name, position in selection.positions.items():
        cells = columns[position] if position < len(columns) else []
        text = "".join(cells)
        if not cells or (options.date_format and dates.fits(cells[0], options.date_format)):
            continue
        if _may_mark_thousands(cells, commas or name in selection.commas, layout.dialect.separator):
            doubtful.add(name)
            continue
        if name in selection.keys:
            if _all_match(_ID, cells):
                identifiers.add(name)
        elif _all_match(plain_number(decimal), cells) and (
            "," not in text or options.decimal == "," or proves_comma(cells)
        ):
            numbers.add(name)
    return Transport(frozenset(numbers), frozenset(identifiers), decimal, frozenset(doubtful))


def _may_mark_thousands(cells: list[str], commas: bool, separator: str) -> bool:
    """Whether all points stand as in 1.234, and something else hints that they are no decimals."""
    pointed = [cell for cell in cells if "." in cell]
    if not pointed or not _all_match(r"\D?[1-9]\d{0,2}(\.\d{3})+(,\d*)?", pointed):
        return False
    # 987 beside 1.250 is how thousands are marked; decimals would be padded alike.
    whole = any("." not in cell and cell != "0" for cell in cells)
    return commas or (whole and (separator == ";" or any(cell.endswith("0") for cell in pointed)))


def _all_match(pattern: str, cells: list[str]) -> bool:
    return all(map(re.compile(pattern).fullmatch, cells))
