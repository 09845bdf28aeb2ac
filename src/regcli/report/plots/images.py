"""Draw charts with matplotlib, for an image file, a notebook or an HTML page."""

import io
import logging
import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol, cast, runtime_checkable

import numpy as np

from regcli import limits
from regcli.errors import UsageError, pluralize
from regcli.hints import Flag, Message
from regcli.options import FigureOptions
from regcli.report.document import visible
from regcli.report.plots.image_formats import image_format
from regcli.report.plots.image_panels import MAX_FONT_SIZE, MIN_FONT_SIZE, Panel
from regcli.report.plots.image_series import INK
from regcli.report.plots.titles import with_title
from regcli.report.plots.typesetting import POINTS_PER_INCH, text_height, wrapped
from regcli.results import Chart

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Sizes are in inches.
_PANEL_WIDTH = 5.6
_PANEL_HEIGHT = 4.2
_HEIGHT_PER_NAME = 0.17
_MIN_PANEL_WIDTH = 1.6
_COLUMN_WIDTH = 3.4  # of a journal
# The size of a panel on an HTML page, as a share of the above. Its text keeps its size.
_PAGE_SCALE = 0.95
_SMALL_SCALE = 0.66

_COLUMN_FONT_SIZE = 8  # in points
_DPI = 300
_MAX_DEFAULT_PIXELS = 10_000_000  # A larger figure gets a lower resolution, unless one is chosen.
_NOTEBOOK_DPI = 100
_MAX_REPORTED_CHARACTERS = 8

_STYLE: Any = {
    "text.parse_math": False,
    "text.usetex": False,
    "text.color": INK,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": INK,
    "axes.labelcolor": INK,
    "xtick.color": INK,
    "ytick.color": INK,
    "figure.constrained_layout.h_pad": 0.05,
    "legend.frameon": False,
    "pdf.fonttype": 42,  # Journals refuse the default, which is Type 3.
    "svg.fonttype": "none",
}


@runtime_checkable
class Drawing(Protocol):
    """A figure that has its own layout, and is not a grid of separate charts."""

    font_size: int

    @property
    def text(self) -> str: ...
    @property
    def default_inches(self) -> tuple[float, float]: ...
    def draw(self, figure: Any, options: FigureOptions) -> None: ...


Plots = Sequence[Chart] | Drawing


def figure_bytes(charts: Plots, path: str, options: FigureOptions) -> tuple[bytes, str]:
    """Return the content of an image file, and a few of the characters that no font could draw."""
    file_format = image_format(path)
    fonts: list[str] = []
    missing_characters = ""
    metadata = None
    if file_format == "svg":
        # An SVG file leaves the choice of fonts to its viewer.
        metadata = {"Date": None}
    else:
        fonts, missing_characters = _fallback_fonts(charts, options.title)

    content = io.BytesIO()
    with _drawn_figure(charts, options, fonts=fonts) as figure:
        area = figure.get_size_inches().prod()
        dpi = options.dpi or min(_DPI, int(math.sqrt(_MAX_DEFAULT_PIXELS / area)))
        if file_format == "pdf":
            _limit_raster_layers(figure, area * dpi**2)
        figure.savefig(content, format=file_format, dpi=dpi, metadata=metadata)
    return content.getvalue(), missing_characters


def _limit_raster_layers(figure: Any, n_pixels: float) -> None:
    """Draw all points as vectors if drawing them as pixels would take too much memory.

    Until a PDF is finished, matplotlib keeps a buffer of the whole figure for each raster layer.
    """
    layers = figure.findobj(lambda artist: artist.get_rasterized())
    if len(layers) * n_pixels > limits.FIGURE_PIXELS:
        for layer in layers:
            layer.set_rasterized(False)


def make_figure(charts: Plots, options: FigureOptions) -> "Figure":
    """Return a matplotlib figure of some charts, which a notebook can display."""
    fonts, _ = _fallback_fonts(charts, options.title)
    with _drawn_figure(charts, options, fonts=fonts) as figure:
        figure.draw_without_rendering()  # Ticks take their style when they are first drawn.
    figure._repr_png_ = partial(_png_bytes, figure)
    return cast("Figure", figure)


def _png_bytes(figure: Any) -> bytes:
    content = io.BytesIO()
    figure.savefig(content, format="png")
    return content.getvalue()


def inline_svg(chart: Chart, small: bool) -> str:
    """Return an <svg> element of a chart without its caption, in the colour of the page's text."""
    content = io.StringIO()
    no_metadata = dict.fromkeys(("Date", "Creator", "Format", "Type"))
    scale = _SMALL_SCALE if small else _PAGE_SCALE
    charts = [chart._replace(caption="")]
    with _drawn_figure(charts, FigureOptions(), id_salt=chart.name, scale=scale) as figure:
        figure.savefig(content, format="svg", dpi=200, transparent=True, metadata=no_metadata)
    document = content.getvalue()
    element = document[document.index("<svg") :]
    return element.replace(INK, "currentColor")


def _fallback_fonts(charts: Plots, title: str | None) -> tuple[list[str], str]:
    """Return the font families to add to the default, and a few characters that all fonts lack."""
    from matplotlib import font_manager

    characters = dict.fromkeys(_all_text(charts) + visible(title or ""))
    non_ascii = [character for character in characters if not character.isascii()]
    missing = _missing_from_font(font_manager.findfont("DejaVu Sans"), non_ascii)

    families = []
    for font in sorted(font_manager.fontManager.ttflist, key=lambda font: font.fname):
        if not missing:
            break
        if "Last Resort" in font.name:
            continue  # This font has a placeholder box for every character.
        still_missing = _missing_from_font(font.fname, missing)
        if len(still_missing) < len(missing):
            families.append(font.name)
        missing = still_missing
    return families, "".join(missing[:_MAX_REPORTED_CHARACTERS])


def _missing_from_font(path: str, characters: list[str]) -> list[str]:
    """Return the characters that a font file lacks. An unreadable file lacks them all."""
    from matplotlib import font_manager

    try:
        font = font_manager.get_font(path)
        return [character for character in characters if not font.get_char_index(ord(character))]
    except (OSError, RuntimeError):
        return characters


def _all_text(charts: Plots) -> str:
    """Join the titles and labels of some charts, which may hold any character of the data."""
    if isinstance(charts, Drawing):
        return visible(charts.text)
    texts = []
    for chart in charts:
        texts += [
            chart.title,
            chart.x_label,
            chart.y_label,
            *chart.x_names,
            *chart.y_names,
            chart.caption,
        ]
        texts += [series.label for series in chart.series if series.label]
    return visible("".join(texts))


@contextmanager
def _drawn_figure(
    charts: Plots,
    options: FigureOptions,
    id_salt: str = "regress",
    scale: float = 1.0,
    fonts: Sequence[str] = (),
) -> Iterator[Any]:
    """Yield a figure with a panel for each chart. Save it inside the block, where the style holds.

    `id_salt` seeds the ids of SVG elements, which would otherwise differ from run to run.
    """
    if isinstance(charts, Drawing):
        size = options.inches or charts.default_inches
        options.require_few_enough_pixels(*size)
        with _empty_figure(size, options, charts.font_size, id_salt, fonts) as figure:
            charts.draw(figure, options)
            yield figure
        return

    charts = with_title(charts, options.title)
    if options.inches:
        width, height = options.inches
        n_rows, n_columns = _grid_for_size(len(charts), width, height)
        font_size = _font_size(width / n_columns, height / n_rows)
    else:
        n_rows, n_columns = _default_grid(len(charts))
        width, height = _default_size(charts, scale)
        font_size = MAX_FONT_SIZE
        options.require_few_enough_pixels(width, height)

    with _empty_figure((width, height), options, font_size, id_salt, fonts) as figure:
        figure.set_layout_engine("constrained")
        heading_height = 0.0
        if options.title and len(charts) > 1:
            heading_height = _add_heading(figure, options.title, font_size + 1)
        panel_size = (
            width * POINTS_PER_INCH / n_columns,
            (height * POINTS_PER_INCH - heading_height) / n_rows,
        )
        subfigures = figure.subfigures(n_rows, n_columns, squeeze=False).ravel()
        for subfigure, chart in zip(subfigures, charts, strict=False):
            panel = Panel(subfigure, chart, panel_size, font_size)
            panel.draw()
            if options.inches and not panel.has_room:
                raise _too_small(charts, options)
        yield figure


@contextmanager
def _empty_figure(
    size: tuple[float, float],
    options: FigureOptions,
    font_size: float,
    id_salt: str,
    fonts: Sequence[str],
) -> Iterator[Any]:
    """Yield a new figure, and apply the style for the length of the block."""
    logging.getLogger("matplotlib").setLevel(logging.ERROR)
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    style = _STYLE | {
        "svg.hashsalt": id_salt,
        "font.family": ["sans-serif", *fonts],
        "font.size": font_size,
    }
    # matplotlib would warn about a missing glyph once for every label.
    with rc_context(style), warnings.catch_warnings(action="ignore"):
        yield Figure(size, dpi=options.dpi or _NOTEBOOK_DPI)


def _add_heading(figure: Any, title: str, font_size: float) -> float:
    """Put a title above all panels, and return the height that it takes in points."""
    heading = wrapped(title, 0.95 * figure.get_figwidth() * POINTS_PER_INCH, font_size)
    figure.suptitle(heading, fontsize=font_size)
    return text_height(heading, font_size) + font_size


def _default_grid(n_charts: int) -> tuple[int, int]:
    """Return the numbers of rows and of columns of panels."""
    n_columns = min(n_charts, 2 if n_charts < 5 else 3)
    return math.ceil(n_charts / n_columns), n_columns


def _default_size(charts: Sequence[Chart], scale: float = 1.0) -> tuple[float, float]:
    n_rows, n_columns = _default_grid(len(charts))
    max_names = max(len(chart.y_names) for chart in charts)
    panel_height = max(_PANEL_HEIGHT * scale, _HEIGHT_PER_NAME * max_names + 1)
    return _PANEL_WIDTH * n_columns * scale, panel_height * n_rows


def _grid_for_size(n_charts: int, width: float, height: float) -> tuple[int, int]:
    """Return the numbers of rows and of columns that give the largest panels."""
    max_columns = min(n_charts, int(width / _MIN_PANEL_WIDTH))
    grids = [(math.ceil(n_charts / n), n) for n in range(1, max_columns + 1)]
    return max(grids, key=lambda grid: _usable_width(width / grid[1], height / grid[0]))


def _usable_width(width: float, height: float) -> float:
    """Return the width of the largest panel of the usual shape that fits into a size."""
    return min(width, height * _PANEL_WIDTH / _PANEL_HEIGHT)


def _font_size(panel_width: float, panel_height: float) -> float:
    """Return a size of text that suits a panel, and that is never too small to read in print."""
    widths = [0.7 * _COLUMN_WIDTH, _COLUMN_WIDTH, _PANEL_WIDTH]
    sizes = [MIN_FONT_SIZE, _COLUMN_FONT_SIZE, MAX_FONT_SIZE]
    return round(float(np.interp(_usable_width(panel_width, panel_height), widths, sizes)))


def _too_small(charts: Sequence[Chart], options: FigureOptions) -> UsageError:
    size = Flag("--plot-size", options.plot_size or "")
    if len(charts) > 1:
        subject = f"{len(charts)} plots"
        alternative = Message("choose fewer plots with {}", Flag("--plot"))
    elif charts[0].y_names:
        subject = f"a plot of {pluralize(len(charts[0].y_names), 'row')}"
        alternative = Message("show fewer terms with {}", Flag("--keep"))
    else:
        subject = "this plot"
        alternative = Message("shorten its text with {} or {}", Flag("--title"), Flag("--label"))
    return UsageError(
        Message("{} is too small for {}, because the text would overlap.", size, subject),
        hint=Message("Make the figure taller, or {}.", alternative),
    )
