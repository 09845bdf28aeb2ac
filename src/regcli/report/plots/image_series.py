"""Draw the series of a chart on matplotlib's axes, and make the entries of its legend.

Levels differ in their marker and their dashes as well as their colour, for print in black and
white. Only data and estimates get markers, so that nothing else can be mistaken for them.
"""

from typing import Any

import numpy as np

from regcli.results import Chart, Series

# Okabe and Ito's colours, which people with any common colour blindness can tell apart.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#B8AC20", "#777777")
_DARK_COLOURS = (
    "#00507D",
    "#A16F00",
    "#006F51",
    "#8F5575",
    "#3C7EA3",
    "#954200",
    "#817816",
    "#535353",
)
INK = "#222324"  # No other element has this colour, so `inline_svg` can replace it.
_ACCENT = "#D55E00"
_GREY = "#909090"
_MARKERS = "o^sDvPX*"
_DASHES = (  # the lengths of the strokes and the breaks, in line widths
    (),
    (3.5, 1.5),
    (1, 1.2),
    (4, 1.2, 1, 1.2),
    (7, 1.5),
    (4, 1, 1, 1, 1, 1),
    (2, 3),
    (7, 1.2, 2, 1.2),
)

_FEW_POINTS = 60
_MANY_POINTS = 1000


class Painter:
    """Draws one chart's series. `scale` multiplies the sizes of its markers and lines."""

    def __init__(self, axes: Any, chart: Chart, scale: float) -> None:
        self.axes = axes
        self.chart = chart
        self.scale = scale
        self.points = [series for series in chart.series if series.kind == "points"]
        self.n_points = sum(len(series.x) for series in self.points)
        self.is_by_level = any(series.colour for series in chart.series)
        self.shows_estimates = any(
            series.kind in ("intervals", "upright") for series in chart.series
        )

    def draw_all_series(self) -> list[tuple[Any, str]]:
        """Draw the chart, and return the handle and the label of each entry of its legend."""
        entries = []
        for series in self.chart.series:
            artist = self._draw(series)
            if series.label:
                entries.append((self._legend_handle(series, artist), series.label))
        return entries

    def _legend_handle(self, series: Series, artist: Any) -> Any:
        """Return what stands for a series. A level's line carries the marker of its points."""
        from matplotlib.lines import Line2D

        has_points = any(points.colour == series.colour for points in self.points)
        if not (series.kind == "line" and self.is_by_level and has_points):
            return artist
        handle = Line2D([], [])
        handle.update_from(artist)
        handle.set(marker=_MARKERS[series.colour], markersize=5 * self.scale)
        return handle

    def _draw(self, series: Series) -> Any:
        axes = self.axes
        x = series.x
        y = series.y
        colour = COLOURS[series.colour]
        band_colour = colour if self.is_by_level else _ACCENT
        thin = 0.9 * self.scale
        thick = 1.7 * self.scale
        match series.kind:
            case "faint":
                is_many = len(x) > _MANY_POINTS
                size = (6 if is_many else 12) * self.scale**2
                return axes.scatter(
                    x, y, s=size, c=_GREY, alpha=0.6, linewidths=0, rasterized=is_many
                )
            case "points":
                return self._draw_points(series)
            case "line":
                # A level's line is darker than its points, so that it shows among them.
                is_among_data = self.is_by_level and self.points and not self.shows_estimates
                line_colour = _DARK_COLOURS[series.colour] if is_among_data else band_colour
                dashes = (0, _DASHES[series.colour]) if series.colour else "-"
                return axes.plot(x, y, color=line_colour, lw=thick, ls=dashes, zorder=4)[0]
            case "band":
                return axes.fill_between(
                    x, y, series.other, color=band_colour, alpha=0.18, linewidth=0, zorder=1.5
                )
            case "guide":
                return axes.plot(x, y, color=INK, lw=thin, ls="--", zorder=3)[0]
            case "rule":
                return axes.plot(x, y, color=INK, lw=thin, ls=":", zorder=3)[0]
            case "steps":
                # A NaN after each pair of ends keeps the steps apart.
                breaks = np.arange(2, len(x), 2)
                x = np.insert(x, breaks, np.nan)
                y = np.insert(y, breaks, np.nan)
                return axes.plot(x, y, color=INK, lw=thick, solid_capstyle="butt", zorder=5)[0]
            case "segments":
                return axes.vlines(x, y, series.other, colors=_GREY, lw=0.7 * thin, zorder=1)
            case "upright":
                return axes.vlines(x, y, series.other, colors=colour, lw=1.5 * thin, zorder=4)
            case "intervals":
                return axes.hlines(y, x, series.other, colors=colour, lw=thick, zorder=4)
            case "bars":
                assert series.other is not None
                return axes.bar(x, y, width=series.other - x, align="edge", color=colour, alpha=0.6)
            case _:  # marks, which are rings around some of the points
                size = 70 * self.scale**2
                return axes.scatter(x, y, s=size, c="none", edgecolors=_ACCENT, zorder=5)

    def _draw_points(self, series: Series) -> Any:
        """Draw points, which are smaller and more transparent the more of them the chart has."""
        colour = COLOURS[series.colour]
        if self.shows_estimates and any(layer.kind == "faint" for layer in self.chart.series):
            # Among the data, a mean is a stroke across its confidence interval.
            size = 130 * self.scale**2
            width = 2.2 * self.scale
            marker = "_" if any(layer.kind == "upright" for layer in self.chart.series) else "|"
            return self.axes.scatter(
                series.x, series.y, s=size, c=colour, marker=marker, lw=width, zorder=5
            )
        if self.shows_estimates:
            size = 42
            alpha = 1.0
        elif self.n_points <= _FEW_POINTS:
            size = 28
            alpha = 0.9
        elif self.n_points <= _MANY_POINTS:
            size = 16
            alpha = 0.5 if self.is_by_level else 0.65
        else:
            size = 6
            alpha = 0.3
        return self.axes.scatter(
            series.x,
            series.y,
            s=size * self.scale**2,
            alpha=alpha,
            c=colour,
            marker=_MARKERS[series.colour],
            linewidths=0,
            zorder=5 if self.shows_estimates else 2,
            rasterized=self.n_points > _MANY_POINTS,
        )
