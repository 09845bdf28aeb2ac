"""Draw a chart in the terminal, as a grid of characters.

uniplot draws the curves. Everything else is placed cell by cell, and crowded points are shaded by
their density.
"""

import math
import textwrap
from collections.abc import Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np
from uniplot import plot_to_string

from regcli.numeric.arrays import Floats, Ints
from regcli.numeric.tolerances import SUM_ROUNDING
from regcli.report.document import NO_BREAK_SPACE, Heading, Paragraph
from regcli.report.formats.terminal import Line, Screen, draw, printable, render, width_of
from regcli.report.plots.ticks import Tick, linear_ticks, log_ticks
from regcli.results import Chart, Series

_COLOURS = ("blue", "yellow", "green", "magenta", "cyan", "red", "bright_blue", "white")

# Sizes are in characters.
_MAX_WIDTH = 150
_Y_TICK_WIDTH = 10
_FRAME_WIDTH = 3  # the two sides, and the space before a label on the y axis
_MIN_HEIGHT = 12
_MAX_HEIGHT = 26

_BAND_DOTS = 20  # along each edge
_CROWDED_POINTS = 400  # A chart with more points than this is crowded.
_CROWDED_POINTS_BY_LEVEL = 150  # Several lines are harder to follow among points than one.
_SHADE_THRESHOLDS = (0.08, 0.4)  # as shares of the number of points in the fullest cell

# A later kind of series is drawn over an earlier one. Crowded points would hide the lines.
_BACKGROUND = ("band", "guide", "rule")
_ORDER = ("faint", "bars", *_BACKGROUND, "line", "intervals", "upright", "points", "steps", "marks")
_CROWDED_ORDER = ("faint", "points", *_BACKGROUND, "line", "steps", "marks")

# Each level's line has a letter, which tells it apart without colour and is not taken for data.
_LETTERS = "ABCDEFGH"
_LETTER_PLACES = (0.04, 0.5, 0.96)  # as shares of the line's length

_EMPTY_BRAILLE = "\u2800"


class _Glyphs(NamedTuple):
    """These are the characters that a chart is drawn with."""

    markers: str  # one for each level of a factor
    shades: str  # from sparse to dense
    bars: str  # from an empty cell to a full one, in eighths
    faint: str
    mark: str
    horizontal: str
    vertical: str
    step: str
    dotted_horizontal: str
    dotted_vertical: str
    corners: str  # top left, top right, bottom left and bottom right


_UNICODE = _Glyphs("●▲■◆▼○△□", "·•●", " ▁▂▃▄▅▆▇█", "·", "✚", "─", "│", "━", "┄", "┊", "┌┐└┘")
_ASCII = _Glyphs("ox#%&svz", ".:o", " ..::::##", ".", "+", "-", "|", "=", "~", ":", "++++")


class _Limits(NamedTuple):
    """These are the values at the two ends of an axis."""

    low: float
    high: float

    @property
    def length(self) -> float:
        return self.high - self.low

    def cell_indices(self, values: Floats, n_cells: int) -> Ints:
        """Return the cell that each value falls in, counting from the low end."""
        positions = (values - self.low) / self.length * n_cells
        return positions.astype(np.intp).clip(0, n_cells - 1)


def draw_chart(chart: Chart, screen: Screen) -> str:
    """Return a chart as text for the terminal, with its title, legend and caption."""
    canvas = _Canvas(_with_logs_taken(chart), screen)
    canvas.draw_all_series()

    lines: list[Line] = []
    for y_label in textwrap.wrap(printable(chart.y_label, screen), screen.width):
        lines.append([(y_label, "dim")])
    lines += canvas.framed_lines()
    for x_label in textwrap.wrap(printable(chart.x_label, screen), screen.width):
        indent = max((canvas.width - width_of(x_label)) // 2, 0)
        lines.append([(" " * indent + x_label, "dim")])

    legend = "   ".join(canvas.legend)
    notes = [Paragraph(text, "aside", joined=True) for text in (legend, chart.caption) if text]
    title = render([Heading(chart.title)], screen) if chart.title else ""
    return title + draw(lines, screen) + render(list(notes), screen)


def _with_logs_taken(chart: Chart) -> Chart:
    """Replace the coordinates on each logarithmic axis by their logs to base ten."""
    scaled = []
    for series in chart.series:
        x = np.log10(series.x) if chart.x_is_log else series.x
        y = np.log10(series.y) if chart.y_is_log else series.y
        second_y = series.other
        if chart.y_is_log and second_y is not None:
            second_y = np.log10(second_y)
        scaled.append(series._replace(x=x, y=y, other=second_y))
    return chart._replace(series=scaled)


class _Canvas:
    """The grid of characters inside a chart's frame. Row 0 is at the top."""

    def __init__(self, chart: Chart, screen: Screen) -> None:
        self.chart = chart
        self.screen = screen
        self.glyphs = _UNICODE if screen.unicode else _ASCII
        self.y_names = [printable(name, screen) for name in chart.y_names]

        label_width = max(map(width_of, self.y_names), default=_Y_TICK_WIDTH)
        margin = min(label_width + _FRAME_WIDTH, screen.width // 2)
        self.width = min(screen.width, _MAX_WIDTH) - margin
        if self.y_names:
            self.height = len(self.y_names)
        else:
            self.height = min(max(self.width // 4, _MIN_HEIGHT), _MAX_HEIGHT)
        self.x_limits = _x_limits(chart, self.width)
        self.y_limits = _y_limits(chart, self.height)

        point_series = [series for series in chart.series if series.kind == "points"]
        n_points = sum(len(series.x) for series in point_series)
        self.is_by_level = any(series.colour for series in chart.series)
        self.has_points = bool(point_series)
        max_points = _CROWDED_POINTS_BY_LEVEL if self.is_by_level else _CROWDED_POINTS
        self.is_crowded = n_points > max_points and chart.name != "qq"

        self.cells = np.full((self.height, self.width), " ")
        self.styles = np.full(self.cells.shape, "", dtype=object)
        self.legend: list[str] = []

    def draw_all_series(self) -> None:
        """Fill the cells and the legend."""
        order = _CROWDED_ORDER if self.is_crowded and not self.y_names else _ORDER
        for kind in order:
            for series in self.chart.series:
                if series.kind == kind:
                    self._draw_series(series)
        if self.is_by_level and not self.chart.x_names:
            for series in self.chart.series:
                if series.kind == "line":
                    self._letter_line(series)

    def _draw_series(self, series: Series) -> None:
        colour = _COLOURS[series.colour]
        far_ends = series.y if series.other is None else series.other
        match series.kind:
            case "faint":
                self._put(series.x, series.y, self.glyphs.faint, "dim")
            case "points":
                self._draw_points(series, colour)
            case "line":
                self._draw_line(series, colour)
            case "band":
                style = f"dim {colour}" if self.is_by_level else "dim"
                self._draw_band(series.x, series.y, far_ends, style)
            case "guide":
                self._draw_straight_lines(series, self.glyphs.horizontal, self.glyphs.vertical)
            case "rule":
                across = self.glyphs.dotted_horizontal
                down = self.glyphs.dotted_vertical
                self._draw_straight_lines(series, across, down)
                self._add_to_legend(down if np.ptp(series.x) == 0 else across * 2, series)
            case "steps":
                x = np.linspace(series.x[::2], series.x[1::2], self.width)  # (place, step)
                self._put(x.ravel(), np.tile(series.y[::2], len(x)), self.glyphs.step, "bold")
                self._add_to_legend(self.glyphs.step * 2, series)
            case "intervals":
                x = np.linspace(series.x, far_ends, 2 * self.width)  # (step, interval)
                y = np.tile(series.y, len(x))
                self._put(x.ravel(), y, self.glyphs.horizontal, colour)
            case "upright":
                y = np.linspace(series.y, far_ends, 2 * self.height)  # (step, interval)
                x = np.tile(series.x, len(y))
                self._put(x, y.ravel(), self.glyphs.vertical, colour)
            case "bars":
                self._draw_bars(series.x, far_ends, series.y, colour)
            case "marks":
                self._draw_marks(series)

    def _locate(self, x: Floats, y: Floats) -> tuple[Ints, Ints]:
        """Return the row and the column of each point whose coordinates are finite."""
        is_finite = np.isfinite(x) & np.isfinite(y)
        return self._rows_of(y[is_finite]), self.x_limits.cell_indices(x[is_finite], self.width)

    def _rows_of(self, y: Floats) -> Ints:
        return self.height - 1 - self.y_limits.cell_indices(y, self.height)

    def _put(self, x: Floats, y: Floats, glyph: str, style: str) -> None:
        """Write a character in the cell of each point."""
        rows, columns = self._locate(x, y)
        self.cells[rows, columns] = glyph
        self.styles[rows, columns] = style

    def _draw_points(self, series: Series, colour: str) -> None:
        if not self.is_crowded:
            self._put(series.x, series.y, self.glyphs.markers[series.colour], colour)
        elif self.is_by_level:
            self._put(series.x, series.y, self.glyphs.faint, colour)
        else:
            self._shade_by_density(series, colour)

    def _shade_by_density(self, series: Series, colour: str) -> None:
        rows, columns = self._locate(series.x, series.y)
        counts = np.zeros(self.cells.shape)
        np.add.at(counts, (rows, columns), 1)
        shades = np.searchsorted(_SHADE_THRESHOLDS, counts[rows, columns] / counts.max())
        self.cells[rows, columns] = np.array(list(self.glyphs.shades))[shades]
        self.styles[rows, columns] = colour

    def _draw_line(self, series: Series, colour: str) -> None:
        style = f"bold {colour}" if self.is_by_level else "bold red"
        self._draw_curve(series.x, series.y, "*", style)

        key = "⠒⠒" if self.screen.unicode else "**"
        if self.is_by_level:
            key = "" if self.chart.x_names else _LETTERS[series.colour]
            if self.has_points and not self.is_crowded:
                key += self.glyphs.markers[series.colour]
        self._add_to_legend(NO_BREAK_SPACE.join(key) if self.is_by_level else key, series)

    def _letter_line(self, series: Series) -> None:
        """Write a level's letter at a few places on its line."""
        places = np.round(np.multiply(_LETTER_PLACES, len(series.x) - 1)).astype(np.intp)
        style = f"bold {_COLOURS[series.colour]}"
        self._put(series.x[places], series.y[places], _LETTERS[series.colour], style)

    def _add_to_legend(self, key: str, series: Series) -> None:
        if series.label:
            self.legend.append(f"{key}{NO_BREAK_SPACE}{series.label}")

    def _draw_band(self, x: Floats, lower: Floats, upper: Floats, style: str) -> None:
        """Dot the edges of a band, if it is more than one row tall."""
        row_height = self.y_limits.length / self.height
        if np.nanmax(upper - lower, initial=0) > row_height:
            stride = max(len(x) // _BAND_DOTS, 1)
            self._draw_curve(x[::stride], lower[::stride], "'", style, joined=False)
            self._draw_curve(x[::stride], upper[::stride], ",", style, joined=False)

    def _draw_curve(
        self, x: Floats, y: Floats, ascii_glyph: str, style: str, joined: bool = True
    ) -> None:
        """Have uniplot draw a curve, and copy the cells that it fills."""
        is_finite = np.isfinite(x) & np.isfinite(y)
        if not is_finite.any():
            return
        framed_plot = plot_to_string(
            y[is_finite],
            x[is_finite],
            lines=joined,
            width=self.width,
            height=self.height,
            x_min=self.x_limits.low,
            x_max=self.x_limits.high,
            y_min=self.y_limits.low,
            y_max=self.y_limits.high,
            color=False,
            x_labels=False,
            y_labels=False,
            x_gridlines=[],
            y_gridlines=[],
            character_set="braille" if self.screen.unicode else "ascii",
            force_ascii_characters=[ascii_glyph],
        )
        inner_lines = framed_plot.split("\n")[1 : self.height + 1]
        cells = np.array([list(line[1 : self.width + 1]) for line in inner_lines])
        is_filled = ~np.isin(cells, [" ", _EMPTY_BRAILLE])
        if any(series.kind == "bars" for series in self.chart.series):
            # The tail of a density would cover the low bars, which are the ones that show outliers.
            is_filled[-1] &= self.cells[-1] == " "
        self.cells[is_filled] = cells[is_filled]
        self.styles[is_filled] = style

    def _draw_straight_lines(self, series: Series, horizontal: str, vertical: str) -> None:
        """Join a series' points, with one character across the chart and another down it."""
        for start, end in pairwise(zip(series.x, series.y, strict=True)):
            is_vertical = start[0] == end[0] and start[1] != end[1]
            x, y = np.linspace(start, end, 2 * self.width).T
            self._put(x, y, vertical if is_vertical else horizontal, "dim")

    def _draw_bars(self, left: Floats, right: Floats, heights: Floats, colour: str) -> None:
        """Fill each column up to the height of the bar that its centre lies in."""
        offsets = (np.arange(self.width) + 0.5) * self.x_limits.length / self.width
        centres = self.x_limits.low + offsets
        # A column to the right of all bars gets the appended zero, and one to the left is masked.
        bar_of_column = np.searchsorted(right, centres)
        column_heights = np.append(heights, 0)[bar_of_column] * (centres >= left[0])
        heights_in_rows = column_heights / self.y_limits.high * self.height

        rows_below = np.arange(self.height)[::-1, None]
        filled_shares = (heights_in_rows - rows_below).clip(0, 1)  # (row, column)
        eighths = np.ceil(filled_shares * 8).astype(np.intp)
        self.cells[:] = np.array(list(self.glyphs.bars))[eighths]
        self.styles[:] = colour

    def _draw_marks(self, series: Series) -> None:
        self._put(series.x, series.y, self.glyphs.mark, "bold")
        self._add_to_legend(self.glyphs.mark, series)
        rows, columns = self._locate(series.x, series.y)
        for text, row, column in zip(series.texts, rows, columns, strict=False):
            self._label_mark(text, row, column)

    def _label_mark(self, text: str, mark_row: int, mark_column: int) -> None:
        """Write a text in the first place beside a mark that holds no other mark or label."""
        for row in (mark_row, mark_row - 1, mark_row + 1):
            for start in (mark_column + 2, mark_column - len(text) - 1):
                end = start + len(text)
                is_inside = 0 <= row < self.height and start >= 0 and end <= self.width
                if is_inside and "bold" not in self.styles[row, start:end]:
                    self.cells[row, start:end] = list(text)
                    self.styles[row, start:end] = "bold"
                    return

    def framed_lines(self) -> list[Line]:
        """Return the cells in a frame, with the labels of the axes to its right and below it."""
        top_left, top_right, bottom_left, bottom_right = list(self.glyphs.corners)
        rule = self.glyphs.horizontal * self.width
        side = (self.glyphs.vertical, "dim")

        lines: list[Line] = [[(top_left + rule + top_right, "dim")]]
        for row, label in enumerate(self._y_axis_labels()):
            lines.append([side, *self._styled_row(row), side, (f" {label}", "")])
        lines.append([(bottom_left + rule + bottom_right, "dim")])
        lines.append([(self._x_axis_labels(), "")])
        return lines

    def _styled_row(self, row: int) -> Line:
        """Return a row's text, with neighbouring cells of the same style joined."""
        styled_cells = zip(self.cells[row], self.styles[row], strict=True)
        pieces: Line = []
        for style, run in groupby(styled_cells, key=lambda cell: cell[1]):
            text = "".join(glyph for glyph, _ in run)
            pieces.append((text, style))
        return pieces

    def _y_axis_labels(self) -> list[str]:
        """Return a label for each row, from the top down. Most are empty on a numeric axis."""
        if self.y_names:
            return self.y_names[::-1]
        labels = [""] * self.height
        chart = self.chart
        for tick in _axis_ticks(self.y_limits, self.height / 2.5, chart.y_is_log, chart.y_is_whole):
            (row,) = self._rows_of(np.array([tick.value]))
            labels[row] = tick.label
        return labels

    def _x_axis_labels(self) -> str:
        """Return a line with each label centred on its tick, except labels that would touch."""
        line = ""
        for tick in self._x_ticks():
            (column,) = self.x_limits.cell_indices(np.array([tick.value]), self.width)
            start = max(1 + column - len(tick.label) // 2, 0)  # The frame takes one character.
            if not line or start > width_of(line):
                line += " " * (start - width_of(line)) + tick.label
        return line

    def _x_ticks(self) -> list[Tick]:
        chart = self.chart
        if chart.x_names:
            max_width = max(self.width // len(chart.x_names) - 2, 1)
            names = [printable(name, self.screen)[:max_width] for name in chart.x_names]
            return [Tick(position, name) for position, name in enumerate(names)]
        max_ticks = self.width / (13 if chart.x_is_date else 8)
        return _axis_ticks(
            self.x_limits, max_ticks, chart.x_is_log, chart.x_is_whole, chart.x_is_date
        )


def _x_limits(chart: Chart, width: int) -> _Limits:
    if chart.x_names:
        return _Limits(-0.5, len(chart.x_names) - 0.5)
    starts = [series.x for series in chart.series]
    if any(series.kind == "upright" for series in chart.series):
        width //= 5  # Wider margins keep the outer intervals apart from the frame.
    return _padded_limits(starts + _far_ends(chart, ("bars", "intervals")), width)


def _y_limits(chart: Chart, height: int) -> _Limits:
    if chart.y_names:
        return _Limits(-0.5, len(chart.y_names) - 0.5)
    starts = [series.y for series in chart.series]
    limits = _padded_limits(starts + _far_ends(chart, ("band", "upright")), height)
    if any(series.kind in ("bars", "intervals") for series in chart.series):
        return limits._replace(low=0)
    return limits


def _far_ends(chart: Chart, kinds: Sequence[str]) -> list[Floats]:
    """Return the second coordinates of the series of some kinds."""
    return [
        series.other for series in chart.series if series.kind in kinds and series.other is not None
    ]


def _padded_limits(coordinates: list[Floats], n_cells: int) -> _Limits:
    """Return limits that put the lowest and the highest value in the middle of the outer cells."""
    values = np.concatenate(coordinates)
    values = values[np.isfinite(values)]
    if not len(values):
        values = np.zeros(1)
    low = float(values.min())
    high = float(values.max())

    is_constant = high - low <= SUM_ROUNDING * abs(high)
    if is_constant:
        return _Limits(low - (abs(low) or 1) / 10, high + (abs(high) or 1) / 10)
    half_cell = (high - low) / max(n_cells - 1, 1) / 2
    return _Limits(low - half_cell, high + half_cell)


def _axis_ticks(
    limits: _Limits, max_ticks: float, is_log: bool, whole: bool, date: str | None = None
) -> list[Tick]:
    """Return an axis's ticks. On a log axis they lie at the logs, and are labelled with values."""
    if not is_log:
        return linear_ticks(limits.low, limits.high, max_ticks, date, whole)
    ticks = log_ticks(10**limits.low, 10**limits.high, max_ticks, whole)
    return [Tick(math.log10(tick.value), tick.label) for tick in ticks]
