"""A chart in the terminal. uniplot draws the curves; points go on by density."""

import math
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
from uniplot import plot_to_string

from regcli.numeric.arrays import Floats, Ints
from regcli.numeric.tolerances import SUM_ROUNDING
from regcli.report.document import Heading, Paragraph
from regcli.report.formats.terminal import Line, Screen, draw, printable, render, width_of
from regcli.report.plots.ticks import log_ticks, ticks
from regcli.results import Chart, Series

_COLOURS = ("blue", "yellow", "green", "magenta", "cyan", "red", "bright_blue", "white")
_WIDEST, _MARGIN, _CROWDED = 150, 13, 400


class _Glyphs(NamedTuple):
    levels: str
    shades: str
    bars: str
    faint: str
    mark: str
    across: str
    upright: str
    corners: str


_UNICODE = _Glyphs("●▲■◆▼○△□", "·•●", " ▁▂▃▄▅▆▇█", "·", "✚", "─", "│", "┌┐└┘")
_ASCII = _Glyphs("ox#%&svz", ".:o", " ..::::##", ".", "+", "-", "|", "++++")


def draw_chart(chart: Chart, screen: Screen) -> str:
    chart = _on_its_scales(chart)
    canvas = _Canvas(chart, screen)
    count = sum(len(series.x) for series in chart.series if series.kind == "points")
    crowded = count > _CROWDED and chart.name != "qq"
    order = ["faint", "bars", "band", "guide", "intervals", "upright", "line", "points", "marks"]
    if crowded and not chart.y_names:
        order = ["faint", "points", "band", "guide", "line", "marks"]
    for kind in order:
        for series in chart.series:
            if series.kind == kind:
                canvas.add(series, crowded)
    top = [[(printable(chart.y_label, screen), "dim")]] if chart.y_label else []
    x_label = printable(chart.x_label, screen)
    bottom: Line = [(" " * max((canvas.width - width_of(x_label)) // 2, 0) + x_label, "dim")]
    key = "   ".join(canvas.legend)
    notes = [Paragraph(text, "aside", joined=True) for text in (key, chart.caption) if text]
    body = draw([*top, *canvas.lines(), bottom], screen)
    return render([Heading(chart.title)], screen) + body + render(list(notes), screen)


def _on_its_scales(chart: Chart) -> Chart:
    """Logs are drawn, and the ticks name the values."""

    def scaled(own: Series) -> Series:
        own = own._replace(x=np.log10(own.x)) if chart.x_is_log else own
        if chart.y_is_log:
            other = None if own.other is None else np.log10(own.other)
            own = own._replace(y=np.log10(own.y), other=other)
        return own

    return chart._replace(series=list(map(scaled, chart.series)))


def _ticks(
    limits: tuple[float, float], most: float, is_log: bool, date: str | None = None
) -> list[tuple[float, str]]:
    if not is_log:
        return ticks(limits, most, date)
    return [
        (math.log10(own), label) for own, label in log_ticks(10 ** limits[0], 10 ** limits[1], most)
    ]


class _Canvas:
    def __init__(self, chart: Chart, screen: Screen) -> None:
        self.chart, self.screen = chart, screen
        self.glyphs = _UNICODE if screen.unicode else _ASCII
        self.names = [printable(name, screen) for name in chart.y_names]
        margin = min(max(map(width_of, self.names), default=_MARGIN - 3) + 3, screen.width // 2)
        self.width = min(screen.width, _WIDEST) - margin
        self.height = len(self.names) or min(max(self.width // 4, 12), 26)
        wide = [s.other for s in chart.series if s.kind in ("bars", "intervals")]
        tall = [s.other for s in chart.series if s.kind in ("band", "upright")]
        self.x = _limits([*(s.x for s in chart.series), *wide], self.width)
        self.y = _limits([*(s.y for s in chart.series), *tall], self.height)
        if self.names:
            self.y = (-0.5, len(self.names) - 0.5)
        elif wide:
            self.y = (0, self.y[1])
        self.cells = np.full((self.height, self.width), " ")
        self.styles = np.full(self.cells.shape, "", dtype=object)
        self.several = sum(series.kind == "points" for series in chart.series) > 1
        self.legend: list[str] = []

    def add(self, series: Series, crowded: bool) -> None:
        glyphs, colour = self.glyphs, _COLOURS[series.colour]
        other = series.y if series.other is None else series.other
        match series.kind:
            case "faint":
                self.put(series.x, series.y, glyphs.faint, "dim")
            case "points" if crowded and not self.several:
                self.shade(series, colour)
            case "points":
                marker = glyphs.faint if crowded else glyphs.levels[series.colour]
                self.put(series.x, series.y, marker, colour)
            case "line":
                self.curve(series.x, series.y, "*", f"bold {colour if self.several else 'red'}")
                self.name_line(series, crowded)
            case "band" if (
                not self.several
                and np.nanmax(other - series.y, initial=0) > np.ptp(self.y) / self.height
            ):
                self.curve(series.x[::4], series.y[::4], "'", "dim", joined=False)
                self.curve(series.x[::4], other[::4], ",", "dim", joined=False)
            case "guide":
                glyph = (
                    glyphs.upright if series.x[0] == series.x[1] and self.names else glyphs.across
                )
                x, y = (np.linspace(v[0], v[1], 2 * self.width) for v in (series.x, series.y))
                self.put(x, y, glyph, "dim")
            case "intervals":
                steps = np.linspace(series.x, other, 2 * self.width)
                self.put(steps.ravel(), np.tile(series.y, len(steps)), glyphs.across, colour)
            case "upright":
                steps = np.linspace(series.y, other, 2 * self.height)
                self.put(np.tile(series.x, len(steps)), steps.ravel(), glyphs.upright, colour)
            case "bars":
                self.bars(series, other, colour)
            case "marks":
                self.marks(series)

    def position(self, x: Floats, y: Floats) -> tuple[Ints, Ints]:
        known = np.isfinite(x) & np.isfinite(y)
        row = (y[known] - self.y[0]) / np.ptp(self.y) * self.height
        column = (x[known] - self.x[0]) / np.ptp(self.x) * self.width
        up = row.astype(np.intp).clip(0, self.height - 1)
        return self.height - 1 - up, column.astype(np.intp).clip(0, self.width - 1)

    def put(self, x: Floats, y: Floats, glyph: Any, style: str) -> None:
        at = self.position(x, y)
        self.cells[at], self.styles[at] = glyph, style

    def shade(self, series: Series, colour: str) -> None:
        counts = np.zeros(self.cells.shape)
        at = self.position(series.x, series.y)
        np.add.at(counts, at, 1)
        shade = np.searchsorted([0.08, 0.4], counts[at] / counts.max())
        self.cells[at], self.styles[at] = np.array(list(self.glyphs.shades))[shade], colour

    def curve(self, x: Floats, y: Floats, glyph: str, style: str, joined: bool = True) -> None:
        if not (known := np.isfinite(x) & np.isfinite(y)).any():
            return
        drawn = plot_to_string(
            y[known],
            x[known],
            lines=joined,
            width=self.width,
            height=self.height,
            **dict(zip(("x_min", "x_max", "y_min", "y_max"), self.x + self.y, strict=True)),
            **dict.fromkeys(("color", "x_labels", "y_labels"), False),
            x_gridlines=[],
            y_gridlines=[],
            character_set="braille" if self.screen.unicode else "ascii",
            force_ascii_characters=[glyph],
        ).split("\n")
        cells = np.array([list(line[1 : self.width + 1]) for line in drawn[1 : self.height + 1]])
        inked = ~np.isin(cells, [" ", "\u2800"])
        self.cells[inked], self.styles[inked] = cells[inked], style

    def name_line(self, series: Series, crowded: bool) -> None:
        """Lines of several levels are told apart without colour too."""
        if self.several:
            marker = self.glyphs.levels[series.colour]
            self.legend.append(f"{marker}\u00a0{series.label}")
            if crowded:
                style = f"bold {_COLOURS[series.colour]}"
                self.put(series.x[::15], series.y[::15], marker, style)

    def bars(self, series: Series, right: Floats, colour: str) -> None:
        middles = self.x[0] + (np.arange(self.width) + 0.5) * np.ptp(self.x) / self.width
        bar = np.searchsorted(right, middles)
        heights = np.append(series.y, 0)[bar] * (middles >= series.x[0]) / self.y[1] * self.height
        filled = np.ceil((heights - np.arange(self.height)[::-1, None]).clip(0, 1) * 8).astype(
            np.intp
        )
        self.cells[:], self.styles[:] = np.array(list(self.glyphs.bars))[filled], colour

    def marks(self, series: Series) -> None:
        self.put(series.x, series.y, self.glyphs.mark, "bold")
        if series.label:
            self.legend.append(f"{self.glyphs.mark}\u00a0{series.label}")
        for text, row, column in zip(
            series.texts, *self.position(series.x, series.y), strict=False
        ):
            spots = [
                (r, c)
                for r in (row, row - 1, row + 1)
                for c in (column + 2, column - len(text) - 1)
            ]
            for top, left in spots:
                at = (top, slice(left, left + len(text)))
                inside = 0 <= top < self.height and 0 <= left <= self.width - len(text)
                if inside and "bold" not in self.styles[at]:
                    self.cells[at], self.styles[at] = list(text), "bold"
                    break

    def lines(self) -> list[Line]:
        names = self.names[::-1] or [""] * self.height
        for value, label in (
            () if self.names else _ticks(self.y, self.height / 2.5, self.chart.y_is_log)
        ):
            names[self.position(np.array(self.x[:1]), np.array([value]))[0][0]] = label
        corners, rule, side = (
            self.glyphs.corners,
            self.glyphs.across * self.width,
            self.glyphs.upright,
        )
        lines: list[Line] = [[(corners[0] + rule + corners[1], "dim")]]
        for cells, styles, name in zip(self.cells, self.styles, names, strict=True):
            runs = groupby(zip(cells, styles, strict=True), lambda cell: cell[1])
            inner = [("".join(glyph for glyph, _ in run), style) for style, run in runs]
            lines.append([(side, "dim"), *inner, (side, "dim"), (f" {name}", "")])
        return [*lines, [(corners[2] + rule + corners[3], "dim")], [(self.x_labels(), "")]]

    def x_labels(self) -> str:
        text = ""
        most = self.width / (13 if self.chart.x_is_date else 8)
        for value, label in _ticks(self.x, most, self.chart.x_is_log, self.chart.x_is_date):
            column = self.position(np.array([value]), np.array(self.y[:1]))[1][0]
            start = max(1 + column - len(label) // 2, 0)
            if not text or start > len(text) + 1:
                text = text.ljust(start) + label
        return text


def _limits(arrays: list[Any], cells: int) -> tuple[float, float]:
    """Wide enough to put the extremes in the middle of the outer cells."""
    values = np.concatenate(arrays)
    values = values[np.isfinite(values)]
    low, high = (float(values.min()), float(values.max())) if len(values) else (0.0, 0.0)
    if high - low <= SUM_ROUNDING * abs(high):
        return low - (abs(low) or 1) / 10, high + (abs(high) or 1) / 10
    margin = (high - low) / max(cells - 1, 1) / 2
    return low - margin, high + margin
