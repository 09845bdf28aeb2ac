"""A document for a terminal or a pipe. A table that is too wide is split; no number is cut."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import repeat
from typing import NamedTuple

from regcli.report.document import (
    Document,
    Grid,
    Heading,
    Panels,
    Paragraph,
    flattened,
    visible,
    word_columns,
)
from regcli.rounding import Cell, RoundedNumber

Line = list[tuple[str, str]]  # pieces of text, each with a rich style
_GAP = "  "
_PROSE_WIDTH = 100
_ASCII = str.maketrans(
    {
        "²": "^2",
        "³": "^3",
        "σ": "sigma",
        "ρ": "rho",
        "χ": "chi",
        "×": "*",
        "–": "-",
        "…": "...",
        "─": "-",
    }
)
_LABEL_STYLES = {
    "plain": "bold",
    "note": "yellow",
    "good": "green",
    "bad": "bold red",
    "title": "dim",
}
_TEXT_STYLES = {"equation": "bold cyan", "aside": "dim", "remedy": "dim", "title": "bold"}


class Screen(NamedTuple):
    width: int = 80
    unicode: bool = True
    colour: bool = False
    bounded: bool = True  # tables must fit the width too
    wrapped: bool = True  # a log that is searched keeps each paragraph on one line


def render(document: Document, screen: Screen) -> str:
    lines: list[Line] = []
    before: object = None
    for block in flattened(document):
        attached = isinstance(block, Paragraph) and block.joined
        if before is not None and not attached and not isinstance(before, Heading):
            lines.append([])
        lines += _Layout(screen).block(block)
        before = block
    return draw(lines, screen)


def draw(lines: Sequence[Line], screen: Screen) -> str:
    if not screen.colour:
        return "".join(map(_plain, lines))
    # Users' text goes in as Text, which rich never reads as markup or emoji.
    from rich.console import Console
    from rich.text import Text

    console = Console(force_terminal=True, soft_wrap=True, highlight=False, legacy_windows=False)

    def styled(line: Line) -> str:
        text = Text.assemble(*line)
        text.rstrip()
        with console.capture() as capture:
            console.print(text)
        return capture.get()

    return "".join(styled(own) if any(style for _, style in own) else _plain(own) for own in lines)


def _plain(line: Line) -> str:
    return "".join([text for text, _ in line]).rstrip() + "\n"


def width_of(text: str) -> int:
    if text.isascii() or all(character < "\u0300" or character in "σρχ–…─" for character in text):
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def printable(text: str, screen: Screen) -> str:
    return visible(text if screen.unicode else text.translate(_ASCII))


class _Layout:
    def __init__(self, screen: Screen) -> None:
        self.screen = screen
        self.rule = "─" if screen.unicode else "-"

    def block(self, block: Heading | Paragraph | Grid | Panels) -> Iterator[Line]:
        if isinstance(block, Heading):
            text = " ".join(filter(None, [block.text, block.aside and f"– {block.aside}"]))
            yield from ([(line, "bold")] for line in self.wrapped(text, self.screen.width))
        elif isinstance(block, Paragraph):
            yield from self.paragraph(block)
        elif isinstance(block, Panels):
            yield from self.panels(block)
        else:
            yield from self.grid(block)

    def paragraph(self, block: Paragraph) -> Iterator[Line]:
        label, width = "", min(self.screen.width, _PROSE_WIDTH)
        if block.role == "equation":
            label, width = "  ", self.screen.width
        if block.label:
            label = printable(block.label + " ", self.screen)
        whole = block.role == "remedy"  # a line break would spoil it for pasting
        for line in self.wrapped(block.text, math.inf if whole else width - width_of(label)):
            yield [
                (label, _LABEL_STYLES.get(block.role, "")),
                (line, _TEXT_STYLES.get(block.role, "")),
            ]
            label = " " * width_of(label)

    def wrapped(self, text: str, width: float) -> list[str]:
        lines = [""]
        for space, word in re.findall("( *)([^ ]+)", printable(text, self.screen)):
            if self.screen.wrapped and lines[-1] and width_of(lines[-1] + space + word) > width:
                lines.append(word)
            else:
                lines[-1] += space + word
        return [line.replace("\u00a0", " ") for line in lines]

    def panels(self, block: Panels) -> Iterator[Line]:
        shelves: list[list[tuple[int, list[Line]]]] = [[]]
        for title, facts in block.panels:
            pairs = [(printable(name, self.screen), str(value)) for name, value in facts]
            width = max(len(title), *(len(name) + len(value) + 2 for name, value in pairs))
            lines = [[(title.ljust(width), "bold")]]
            lines += [
                [(name, "dim"), (value.rjust(width - len(name)), "")] for name, value in pairs
            ]
            if shelves[-1] and sum(used + 3 for used, _ in shelves[-1]) + width > self.screen.width:
                shelves.append([])
            shelves[-1].append((width, lines))
        for number, shelf in enumerate(shelves):
            if number:
                yield []
            for row in range(max(len(lines) for _, lines in shelf)):
                cells = (
                    lines[row] if row < len(lines) else [(" " * width, "")]
                    for width, lines in shelf
                )
                yield [piece for cell in cells for piece in (*cell, ("   ", ""))]

    def columns(self, grid: Grid, on_the_point: bool) -> list[list[str]]:
        columns = []
        each = zip(grid.header, grid.columns, word_columns(grid), strict=True)
        for title, column, is_words in each:
            if is_words:
                texts = [printable(str(cell), self.screen) for cell in column.cells]
            else:
                texts = _on_the_point(column.cells) if on_the_point else [*map(str, column.cells)]
            texts = [printable(title, self.screen), *texts]
            title, *texts = _padded(texts, str.ljust if is_words else str.rjust)
            columns.append([title, *column.by_row(texts)])
        return columns

    def grid(self, grid: Grid) -> Iterator[Line]:
        columns = self.columns(grid, on_the_point=True)
        if _breadth(columns) > self.screen.width:
            compact = self.columns(grid, on_the_point=False)
            columns = compact if _breadth(compact) <= self.screen.width else columns
        keys, rest = columns[: grid.keys], columns[grid.keys :]
        room = self.screen.width if self.screen.bounded else 10**9
        long_names = _breadth(keys) > room // 2 and _breadth(columns) > room
        parts: list[list[list[str]]] = [[]]
        for column in rest:
            # Long names go on lines of their own, and leave only an indent.
            wider = _breadth([*([[""]] if long_names else keys), *parts[-1], column])
            if parts[-1] and wider > room:
                parts.append([])
            parts[-1].append(column)
        for number, part in enumerate(parts):
            if number:
                yield []
            yield from self.rows(grid, keys, part, long_names)

    def rows(
        self, grid: Grid, keys: list[list[str]], part: list[list[str]], long_names: bool
    ) -> Iterator[Line]:
        """A name that is too long for its column gets a line of its own."""
        columns = [[""] * len(keys[0]), *part] if long_names else [*keys, *part]
        rule: Line = [(self.rule * _breadth(columns), "dim")]
        for number, cells in enumerate(zip(*columns, strict=True)):
            if number == 1 or number - 1 in grid.rules:
                yield rule
            if long_names and number and (name := " ".join(key[number] for key in keys).strip()):
                yield from ([(line, "")] for line in self.wrapped(name, self.screen.width))
            yield [(_GAP.join(cells), "" if number else "bold")]


def _on_the_point(cells: Sequence[Cell]) -> list[str]:
    """Pad on the right, so that the decimal points line up."""
    figures = [cell for cell in cells if isinstance(cell, RoundedNumber)]
    if any(figure.exponent for figure in figures):
        return list(map(str, cells))
    longest = max((len(figure.tail) for figure in figures), default=0)
    return [
        cell if isinstance(cell, str) else cell.head + cell.tail.ljust(longest) for cell in cells
    ]


def _padded(cells: list[str], justify: Callable[[str, int], str]) -> list[str]:
    if "".join(cells[1:]).isascii() and width_of(cells[0]) == len(cells[0]):
        return list(map(justify, cells, repeat(max(map(len, cells)))))
    widths = list(map(width_of, cells))
    widest = max(widths)
    return [
        justify(cell, widest + len(cell) - width) for cell, width in zip(cells, widths, strict=True)
    ]


def _breadth(columns: Sequence[list[str]]) -> int:
    return sum(width_of(column[0]) + len(_GAP) for column in columns) - len(_GAP)
