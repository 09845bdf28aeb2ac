"""Charts through matplotlib: as an image file, or as SVG that takes a page's colours."""

import io
import logging
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from regcli.numeric.arrays import Floats
from regcli.report.document import visible
from regcli.report.plots.image_formats import image_format
from regcli.report.plots.ticks import log_ticks
from regcli.results import Chart, Series

if TYPE_CHECKING:
    from matplotlib.figure import Figure


_NAMED = 8

# Okabe and Ito's colours, which people with any common colour blindness can tell apart.
_COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#B8AC20", "#777777")
_MARKERS = "o^sDvPX*"
_ACCENT, _GREY, _INK = "#D55E00", "#909090", "#222324"
_PANEL = (5.6, 4.2)
_MANY = 1000
_STYLE: Any = {
    "text.parse_math": False,
    "text.usetex": False,
    "font.size": 10,
    "axes.titlesize": 11,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "date.converter": "concise",
    "svg.fonttype": "none",
    **dict.fromkeys(
        ("text.color", "axes.edgecolor", "axes.labelcolor", "xtick.color", "ytick.color"), _INK
    ),
}


def fonts_for(text: str) -> tuple[list[str], str]:
    """The families to fall back on, and the first few characters that none of them has."""
    from matplotlib import font_manager

    def lacking_in(path: str, characters: list[str]) -> list[str]:
        with suppress(OSError, RuntimeError):
            font = font_manager.get_font(path)
            return [
                character for character in characters if not font.get_char_index(ord(character))
            ]
        return characters

    foreign = [own for own in dict.fromkeys(text) if not own.isascii()]
    lacking, families = lacking_in(font_manager.findfont("DejaVu Sans"), foreign), []
    for entry in sorted(font_manager.fontManager.ttflist, key=lambda entry: entry.fname):
        # The last resort has a box for every character.
        if lacking and "Last Resort" not in entry.name:
            left = lacking_in(entry.fname, lacking)
            families += [entry.name] if len(left) < len(lacking) else []
            lacking = left
    return families, "".join(lacking[:_NAMED])


def figure_bytes(charts: Sequence[Chart], path: str) -> tuple[bytes, str]:
    """Also gives some characters that no font could draw. SVG leaves fonts to its viewer."""
    kind, content = image_format(path), io.BytesIO()
    fonts, lacking = ([], "") if kind == "svg" else fonts_for(_texts(charts))
    with _figure(charts, "regress", fonts=fonts) as figure:
        figure.savefig(
            content, format=kind, dpi=150, metadata={"Date": None} if kind == "svg" else None
        )
    return content.getvalue(), lacking


def figure_of(charts: Sequence[Chart]) -> "Figure":
    """A matplotlib figure, which a notebook shows."""
    with _figure(charts, "regress", fonts=fonts_for(_texts(charts))[0]) as figure:
        figure.draw_without_rendering()  # ticks take their style when they are first drawn
    figure._repr_png_ = partial(_png, figure)
    return cast("Figure", figure)


def _png(figure: Any) -> bytes:
    content = io.BytesIO()
    figure.savefig(content, format="png")
    return content.getvalue()


def _texts(charts: Sequence[Chart]) -> str:
    parts = [
        [c.title, c.x_label, c.y_label, *c.y_names, *(s.label or "" for s in c.series)]
        for c in charts
    ]
    return visible("".join(text for own in parts for text in own))


def inline_svg(chart: Chart) -> str:
    """Without its caption. Its ink is the colour of the text around it."""
    content = io.StringIO()
    metadata = dict.fromkeys(("Date", "Creator", "Format", "Type"))
    with _figure([chart._replace(caption="")], chart.name, 0.85) as figure:
        figure.savefig(content, format="svg", dpi=200, transparent=True, metadata=metadata)
    svg = content.getvalue()
    return svg[svg.index("<svg") :].replace(_INK, "currentColor")


@contextmanager
def _figure(
    charts: Sequence[Chart], salt: str, scale: float = 1.0, fonts: Sequence[str] = ()
) -> Iterator[Any]:
    logging.getLogger("matplotlib").setLevel(logging.ERROR)
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    columns = min(len(charts), 2 if len(charts) < 5 else 3)
    rows = -(-len(charts) // columns)
    names = max(len(chart.y_names) for chart in charts)
    size = (_PANEL[0] * columns * scale, max(_PANEL[1] * scale, 0.17 * names + 1) * rows)
    # A glyph that the font lacks is no reason to warn on every label.
    style = _STYLE | {"svg.hashsalt": salt, "font.family": ["sans-serif", *fonts]}
    with rc_context(style), warnings.catch_warnings(action="ignore"):
        figure = Figure(figsize=size, layout="constrained")
        panels = figure.subfigures(rows, columns, squeeze=False).ravel()
        for panel, chart in zip(panels, charts, strict=False):
            _draw(panel, chart)
        yield figure


def _draw(panel: Any, chart: Chart) -> None:
    if chart.side is None or chart.side.other is None:
        axes = panel.subplots()
    else:
        axes, side = panel.subplots(1, 2, sharey=True, width_ratios=[6, 1])
        side.stairs(
            chart.side.y,
            np.append(chart.side.x, chart.side.other[-1]),
            orientation="horizontal",
            fill=True,
            color=_COLOURS[0],
            alpha=0.6,
        )
        side.set_axis_off()
    count = sum(len(series.x) for series in chart.series if series.kind == "points")
    several = sum(series.kind == "points" for series in chart.series) > 1
    keyed = []
    for series in chart.series:
        artist = _layer(axes, series._replace(x=_x_values(series.x, chart)), count, several)
        keyed += [(artist, _label(series.label))] if series.label else []
    if keyed:
        axes.legend(
            *zip(*keyed, strict=True),
            loc="best" if count < 20 * _MANY else "upper left",
            fontsize=9,
        )
    if chart.y_names:
        axes.set_yticks(range(len(chart.y_names)), [_label(name) for name in chart.y_names])
    for axis, is_log in ((axes.xaxis, chart.x_is_log), (axes.yaxis, chart.y_is_log)):
        if is_log:
            _use_log_scale(axes, axis)
    if not (chart.x_is_date or chart.x_is_log):
        axes.locator_params(axis="x", nbins=6)
    axes.margins(y=0.08)
    axes.set_title(textwrap.fill(visible(chart.title), 48))
    axes.set(xlabel=_label(chart.x_label, 55), ylabel=_label(chart.y_label, 45))
    if chart.caption:
        panel.supxlabel(textwrap.fill(chart.caption, 85), fontsize=8, color="#555555")


def _use_log_scale(axes: Any, axis: Any) -> None:
    axes.set(**{f"{axis.axis_name}scale": "log"})
    low, high = axis.get_view_interval()
    values, labels = zip(*log_ticks(low, high, most=7), strict=True)
    axis.set_ticks(values, labels)
    axis.set_ticks([], minor=True)


def _layer(axes: Any, series: Series, count: int, several: bool) -> Any:
    x, y, other, colour = series.x, series.y, series.other, _COLOURS[series.colour]
    stroke, marker = colour if several else _ACCENT, _MARKERS[series.colour]
    match series.kind:
        case "faint":
            return axes.scatter(x, y, 6, _GREY, alpha=0.6, linewidths=0, rasterized=True)
        case "points":
            size, alpha = (28, 0.9) if count <= 60 else (14, 0.65) if count <= _MANY else (5, 0.3)
            return axes.scatter(
                x,
                y,
                size,
                colour,
                marker=marker,
                alpha=alpha,
                linewidths=0,
                zorder=2,
                rasterized=count > _MANY,
            )
        case "line":
            marked = {"marker": marker, "markevery": [0, -1], "markersize": 4} if several else {}
            return axes.plot(x, y, color=stroke, linewidth=1.8, zorder=4, **marked)[0]
        case "band":
            return axes.fill_between(x, y, other, color=stroke, alpha=0.18, linewidth=0, zorder=3)
        case "guide":
            return axes.plot(x, y, color=_INK, linewidth=0.9, linestyle="--", zorder=3)[0]
        case "segments":
            return axes.vlines(x, y, other, _GREY, linewidth=1, zorder=1)
        case "upright":
            return axes.vlines(x, y, other, colour, linewidth=2)
        case "intervals":
            return axes.hlines(y, x, other, colour, linewidth=2)
        case "bars":
            return axes.bar(x, y, np.subtract(other, x), align="edge", color=colour, alpha=0.6)  # type: ignore[arg-type]
    middle = np.mean(axes.get_xlim()) if series.texts else 0
    for text, at in zip(series.texts, zip(x, y, strict=True), strict=False):
        # Outwards from the zero line for the farthest on its side, so that labels do not meet.
        outermost = abs(at[1]) >= np.abs(y[y * at[1] >= 0]).max()
        left, above = at[0] > middle, (at[1] > 0) == outermost
        offset, side = (-7 if left else 7, 6 if above else -12), "right" if left else "left"
        axes.annotate(text, at, offset, textcoords="offset points", fontsize=9, ha=side)
    if series.texts:
        return axes.scatter(x, y, 70, "none", edgecolors=_ACCENT, linewidths=1.4, zorder=5)
    return axes.scatter(x, y, 110, _INK, marker="+", linewidths=2, zorder=5)


def _x_values(values: Floats, chart: Chart) -> Any:
    if not chart.x_is_date:
        return values
    return (values * (86_400_000 if chart.x_is_date == "date" else 1000)).astype("datetime64[ms]")


def _label(text: str, width: int = 32) -> str:
    return textwrap.fill(visible(text), width, max_lines=3, placeholder="…")
