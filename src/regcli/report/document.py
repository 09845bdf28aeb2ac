"""What the formats for people share: a list of blocks, with figures already rounded."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

from regcli.rounding import Cell

# Control codes, the marks that reverse the direction of text, and what XML cannot hold.
_UNSAFE = "[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"


class Heading(NamedTuple):
    text: str
    aside: str = ""
    main: bool = False


class Paragraph(NamedTuple):
    text: str
    role: str = "plain"  # plain, equation, note, aside, remedy, good or bad
    label: str = ""
    joined: bool = False  # to the block above, with no gap


class GridColumn(NamedTuple):
    """A long one repeats its rounded figures, so each is held, and set in type, only once."""

    cells: Sequence[Cell]
    places: Sequence[int]  # of each row's, among the cells

    def by_row(self, texts: Sequence[str]) -> Iterator[str]:
        return map(texts.__getitem__, self.places)


class ByColumn:
    """Rows that are held as columns."""

    def __init__(self, columns: Sequence[GridColumn]) -> None:
        self.columns = columns

    def __len__(self) -> int:
        return len(self.columns[0].places)

    def __iter__(self) -> Iterator[Sequence[Cell]]:
        return zip(
            *(map(column.cells.__getitem__, column.places) for column in self.columns), strict=True
        )


class Grid(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]] | ByColumn
    keys: int = 1  # the leading columns that name a row; the others hold numbers
    rules: Collection[int] = ()  # the rows with a line above them
    words: Collection[int] = ()  # other columns that hold words

    @property
    def columns(self) -> Sequence[GridColumn]:
        if isinstance(self.rows, ByColumn):
            return self.rows.columns
        places = range(len(self.rows))
        return [GridColumn([row[n] for row in self.rows], places) for n in range(len(self.header))]

    def spelled(self, spell: Callable[[Cell], str]) -> Iterator[Sequence[str]]:
        """The rows as text."""
        texts = (column.by_row(list(map(spell, column.cells))) for column in self.columns)
        return zip(*texts, strict=True)


class Panels(NamedTuple):
    """Titled lists of names and figures, side by side where there is room."""

    panels: Sequence[tuple[str, Sequence[tuple[str, Cell]]]]

    def as_grid(self) -> Grid:
        header = [cell for title, _ in self.panels for cell in (title, "")]
        depth = max(len(facts) for _, facts in self.panels)
        padded = [[*facts, *[("", "")] * (depth - len(facts))] for _, facts in self.panels]
        rows = [[cell for fact in facts for cell in fact] for facts in zip(*padded, strict=True)]
        return Grid(header, rows, words=range(0, len(header), 2))


class PaperTable(NamedTuple):
    """Fits in numbered columns. Formats for papers set it with its title and footnote as one."""

    title: str
    numbers: Sequence[str]  # a row above the header
    grid: Grid
    footnote: Sequence[str]

    def as_blocks(self) -> "list[Heading | Paragraph | Grid]":
        names = zip(self.numbers, self.grid.header, strict=True)
        grid = self.grid._replace(header=[" ".join(name).strip() for name in names])
        heading = [Heading(self.title, main=True)] if self.title else []
        return [*heading, grid, *(Paragraph(line, "aside", joined=True) for line in self.footnote)]


Element = Heading | Paragraph | Grid | Panels | PaperTable
Document = list[Element]


def flattened(document: Document) -> list[Heading | Paragraph | Grid | Panels]:
    """For formats that have no table with a footnote."""
    parts = (
        [*element.as_blocks()] if isinstance(element, PaperTable) else [element]
        for element in document
    )
    return [block for own in parts for block in own]


def visible(text: str) -> str:
    """Users' text with its control codes spelled out."""
    if text.replace("\u00a0", " ").isprintable():
        return text
    return re.sub(_UNSAFE, lambda match: match[0].encode("unicode_escape").decode(), text)


def word_columns(grid: Grid) -> list[bool]:
    return [n < grid.keys or n in grid.words for n in range(len(grid.header))]
