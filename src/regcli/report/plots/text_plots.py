"""Draw a chart in the terminal, as a grid of characters.

uniplot draws the curves. Everything else is placed cell by cell, and crowded points are shaded by
their density.
"""

import math
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np
from uniplot import plot_to_string

from regcli.numeric.arrays import Floats, Ints
from regcli.numeric.tolerances import SUM_ROUNDING
from regcli.report.document import Heading, Paragraph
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

_CROWDED_POINTS = 400  # A chart with more points than this is crowded.
_SHADE_THRESHOLDS = (0.08, 0.4)  # as shares of the number of points in the fullest cell

# A later kind of series is drawn over an earlier one. Crowded points would hide the lines.
_ORDER = ("faint", "bars", "band", "guide", "intervals", "upright", "line", "points", "marks")
_CROWDED_ORDER = ("faint", "points", "band", "guide", "line", "marks")

_EMPTY_BRAILLE = "\u2800"
_NO_BREAK_SPACE = "\u00a0"


class _Glyphs(NamedTuple):
    """These are the characters that a chart is drawn with."""

    markers: str  # one for each level of a factor
    shades: str  # from sparse to dense
    bars: str  # from an empty cell to a full one, in eighths
    faint: str
    mark: str
    horizontal: str
    vertical: str
    corners: str  # top left, top right, bottom left and bottom right


_UNICODE = _Glyphs("●▲■◆▼○△□", "·•●", " ▁▂▃▄▅▆▇█", "·", "✚", "─", "│", "┌┐└┘")
_ASCII = _Glyphs("ox#%&svz", ".:o", " ..::::##", ".", "+", "-", "|", "++++")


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
    if chart.y_label:
        lines.append([(printable(chart.y_label, screen), "dim")])
    lines += canvas.framed_lines()
    x_label = printable(chart.x_label, screen)
    indent = max((canvas.width - width_of(x_label)) // 2, 0)
    lines.append([(" " * indent + x_label, "dim")])

    legend = "   ".join(canvas.legend)
    notes = [Paragraph(text, "aside", joined=True) for text in (legend, chart.caption) if text]
    title = render([Heading(chart.title)], screen)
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
        self.is_crowded = n_points > _CROWDED_POINTS and chart.name != "qq"
        self.is_by_level = len(point_series) > 1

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
                self._draw_band(series.x, series.y, far_ends)
            case "guide":
                self._draw_guide(series)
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
        if not self.is_by_level:
            self._draw_curve(series.x, series.y, "*", "bold red")
            return

        style = f"bold {colour}"
        self._draw_curve(series.x, series.y, "*", style)
        # Markers tell the levels apart without colour. Crowded points have none, so the line does.
        marker = self.glyphs.markers[series.colour]
        self.legend.append(f"{marker}{_NO_BREAK_SPACE}{series.label}")
        if self.is_crowded:
            self._put(series.x[::15], series.y[::15], marker, style)

    def _draw_band(self, x: Floats, lower: Floats, upper: Floats) -> None:
        """Dot the edges of a band, if it is the only band and is more than one row tall."""
        row_height = self.y_limits.length / self.height
        if not self.is_by_level and np.nanmax(upper - lower, initial=0) > row_height:
            self._draw_curve(x[::4], lower[::4], "'", "dim", joined=False)
            self._draw_curve(x[::4], upper[::4], ",", "dim", joined=False)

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
        self.cells[is_filled] = cells[is_filled]
        self.styles[is_filled] = style

    def _draw_guide(self, series: Series) -> None:
        is_vertical = series.x[0] == series.x[1] and bool(self.y_names)
        glyph = self.glyphs.vertical if is_vertical else self.glyphs.horizontal
        x = np.linspace(series.x[0], series.x[1], 2 * self.width)
        y = np.linspace(series.y[0], series.y[1], 2 * self.width)
        self._put(x, y, glyph, "dim")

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
        if series.label:
            self.legend.append(f"{self.glyphs.mark}{_NO_BREAK_SPACE}{series.label}")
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
        for tick in _axis_ticks(self.y_limits, self.height / 2.5, self.chart.y_is_log):
            (row,) = self._rows_of(np.array([tick.value]))
            labels[row] = tick.label
        return labels

    def _x_axis_labels(self) -> str:
        """Return a line with each label centred on its tick, except labels that would touch."""
        width_per_tick = 13 if self.chart.x_is_date else 8
        max_ticks = self.width / width_per_tick
        ticks = _axis_ticks(self.x_limits, max_ticks, self.chart.x_is_log, self.chart.x_is_date)

        line = ""
        for tick in ticks:
            (column,) = self.x_limits.cell_indices(np.array([tick.value]), self.width)
            start = max(1 + column - len(tick.label) // 2, 0)  # The frame takes one character.
            if not line or start > len(line) + 1:
                line = line.ljust(start) + tick.label
        return line


def _x_limits(chart: Chart, width: int) -> _Limits:
    starts = [series.x for series in chart.series]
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
    limits: _Limits, max_ticks: float, is_log: bool, date: str | None = None
) -> list[Tick]:
    """Return an axis's ticks. On a log axis they lie at the logs, and are labelled with values."""
    if not is_log:
        return linear_ticks(limits.low, limits.high, max_ticks, date)
    ticks = log_ticks(10**limits.low, 10**limits.high, max_ticks)
    return [Tick(math.log10(tick.value), tick.label) for tick in ticks]
