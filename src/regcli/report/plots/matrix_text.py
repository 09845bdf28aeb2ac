"""Draw a scatterplot matrix in the terminal.

Only the lower triangle is drawn, with the box plots below it. Like a wide table, a matrix that
does not fit the screen is split into several parts.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from regcli.numeric.arrays import Floats, Ints
from regcli.report.document import Heading, Paragraph
from regcli.report.formats.terminal import Line, Screen, draw, printable, render, width_of
from regcli.report.plots.scatter_matrix import Axis, Box, Histogram, ScatterMatrix
from regcli.rounding import format_short
from regcli.sources.cells import dates

# Sizes are in characters.
_LABEL_WIDTH = 12
_MIN_PANEL_WIDTH = 15
_MAX_PANEL_WIDTH = 30
_MIN_PANEL_HEIGHT = 5

_BRAILLE = 0x2800
_BRAILLE_BITS = np.array([[1, 8], [2, 16], [4, 32], [64, 128]])  # by a dot's row and column
_POINTS_PER_CELL = 8  # With more on average, dots would fill a panel, so cells are shaded.
_SHADE_THRESHOLDS = (0.08, 0.4)  # as shares of the number of points in the fullest cell

_TO_ASCII = str.maketrans("·•●▁▂▃▄▅▆▇█─│┼▒┃…", ".:o..::::##-|+=|~")


def draw_matrix(matrix: ScatterMatrix, screen: Screen) -> str:
    """Return a scatterplot matrix as text for the terminal, with its title and caption."""
    n_axes = len(matrix.axes)
    total_width = screen.width - _LABEL_WIDTH - 1
    n_parts = math.ceil(n_axes / max(total_width // (_MIN_PANEL_WIDTH + 1), 1))
    per_part = math.ceil(n_axes / n_parts)
    layout = _Layout(matrix, screen, min(total_width // per_part - 1, _MAX_PANEL_WIDTH))

    parts = []
    for first in range(0, n_axes, per_part):
        lines = layout.lines(range(first, min(first + per_part, n_axes)))
        parts.append(draw(list(lines), screen))
    caption = [Paragraph(matrix.caption, "aside")] if matrix.caption else []
    return render([Heading(matrix.title)], screen) + "\n".join(parts) + render([*caption], screen)


class _Layout:
    """Lays out panels of one size, with the names of the rows at their left."""

    def __init__(self, matrix: ScatterMatrix, screen: Screen, width: int) -> None:
        self._matrix = matrix
        self._screen = screen
        self._width = width
        self._height = max(width // 3, _MIN_PANEL_HEIGHT)

    def lines(self, columns: range) -> Iterator[Line]:
        """Yield the panels that have some of the axes as their x axes, and those axes' labels."""
        matrix = self._matrix
        for y in range(columns.start, len(matrix.axes)):
            panels = [self._scatterplot(x, y) for x in columns if x < y]
            labels = [""] * self._height
            if panels:
                labels[-1], labels[0] = _end_labels(matrix.axes[y])
            if y in columns:
                panels.append(self._histogram(matrix.histograms[y]))
            yield from self._row(matrix.axes[y].name, labels, panels)
        for factor in matrix.factors:
            panels = [[self._box_plot(box) for box in factor.boxes[x]] for x in columns]
            yield from self._row(factor.name, factor.labels, panels)

        axes = [matrix.axes[x] for x in columns]
        yield self._rule("", len(axes))
        for texts in zip(*map(self._x_labels, axes), strict=True):
            if "".join(texts).strip():
                yield [(" " * (_LABEL_WIDTH + 1) + " ".join(texts), "")]

    def _row(self, name: str, labels: Sequence[str], panels: list[list[str]]) -> Iterator[Line]:
        yield self._rule(name, len(panels))
        side = (self._glyphs("│"), "dim")
        for label, *texts in zip(labels, *panels, strict=True):
            line = [(self._fitted(label, _LABEL_WIDTH, left_share=1), ""), side]
            for text in texts:
                line += [(self._glyphs(text), "blue"), side]
            yield line

    def _rule(self, name: str, n_panels: int) -> Line:
        rule = "┼" + ("─" * self._width + "┼") * n_panels
        return [(self._fitted(name, _LABEL_WIDTH), "bold"), (self._glyphs(rule), "dim")]

    def _x_labels(self, axis: Axis) -> list[str]:
        """Return two lines for the values at the ends of an axis, and a line for its name."""
        low, high = _end_labels(axis)
        width = self._width
        if len(low) + len(high) < width:
            ends = [low + high.rjust(width - len(low)), " " * width]
        else:
            ends = [self._fitted(low, width), self._fitted(high, width, left_share=1)]
        return [*ends, self._fitted(axis.name, width, left_share=0.5)]

    def _fitted(self, text: str, width: int, left_share: float = 0) -> str:
        """Cut or pad a text to a width. `left_share` of the padding goes at its left."""
        text = printable(text, self._screen)
        if width_of(text) > width:
            text = text[:width]
            while width_of(text) >= width:
                text = text[:-1]
            text += self._glyphs("…")
        padding = width - width_of(text)
        n_left = int(padding * left_share)
        return " " * n_left + text + " " * (padding - n_left)

    def _glyphs(self, text: str) -> str:
        return text if self._screen.unicode else text.translate(_TO_ASCII)

    def _scatterplot(self, x: int, y: int) -> list[str]:
        points = self._matrix.points(x, y)
        width = self._width
        height = self._height
        is_crowded = points.shape[1] > _POINTS_PER_CELL * width * height
        if self._screen.unicode and not is_crowded and not self._matrix.footprints:
            dots = _count_in_cells(points, 2 * width, 4 * height).reshape(height, 4, width, 2) > 0
            codes = np.einsum("hiwj,ij->hw", dots, _BRAILLE_BITS)
            return ["".join(chr(_BRAILLE + code) if code else " " for code in row) for row in codes]

        counts = _count_in_cells(points, width, height)
        is_occupied = counts + _count_in_cells(self._matrix.footprint(x, y), width, height) > 0
        shades = 1 + np.searchsorted(_SHADE_THRESHOLDS, counts / max(counts.max(), 1))
        return ["".join(" ·•●"[shade] for shade in row) for row in shades * is_occupied]

    def _histogram(self, histogram: Histogram) -> list[str]:
        """Draw bars in eighths of a row. Every row of the data shows, however small its bar."""
        edges, counts = histogram
        centres = (np.arange(self._width) + 0.5) / self._width
        heights = counts[np.searchsorted(edges, centres) - 1]
        # Where bins are narrower than characters, a character shows the tallest of its bins.
        bin_centres = (edges[:-1] + edges[1:]) / 2
        np.maximum.at(heights, (bin_centres * self._width).astype(np.intp), counts)

        n_rows = heights / max(counts.max(), 1) * self._height
        rows_below = np.arange(self._height)[::-1, None]
        eighths = np.ceil((n_rows - rows_below).clip(0, 1) * 8).astype(np.intp)
        return ["".join(" ▁▂▃▄▅▆▇█"[index] for index in row) for row in eighths]

    def _box_plot(self, box: Box | None) -> str:
        cells = np.full(self._width, " ")
        if box is not None:
            low, lower, median, upper, high = _cell_indices(box.summary, self._width)
            cells[_cell_indices(box.outliers, self._width)] = "·"
            cells[low : high + 1] = "─"
            cells[lower : upper + 1] = "▒"
            cells[median] = "┃"
        return "".join(cells)


def _cell_indices(positions: Floats, n_cells: int) -> Ints:
    return np.rint(positions * (n_cells - 1)).astype(np.intp)


def _count_in_cells(points: Floats, width: int, height: int) -> Ints:
    """Count the points in each cell of a (row, column) grid, whose row 0 is at the top."""
    cells = _cell_indices(1 - points[1], height) * width + _cell_indices(points[0], width)
    return np.bincount(cells, minlength=height * width).reshape(height, width)


def _end_labels(axis: Axis) -> list[str]:
    """Write the lowest and the highest value of an axis, with enough digits to tell them apart."""
    ends = [axis.low, axis.high]
    if axis.date:
        return list(dates.format_iso(np.array(ends) * dates.UNIT_SECONDS[axis.date]))
    candidates = [[format_short(end, digits) for end in ends] for digits in range(4, 12)]
    return next((labels for labels in candidates if labels[0] != labels[1]), candidates[0])
