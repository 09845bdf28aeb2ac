"""Lay out one chart in a panel of a figure, so that no text is clipped or overlaps.

matplotlib moves the axes to make room for text, but it does not wrap text or drop ticks. So the
text is measured here, and fitted to the room that the axes will have. Sizes are in points.
"""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise, product
from typing import Any

import numpy as np

from regcli.report.plots.image_series import COLOURS, Painter
from regcli.report.plots.ticks import Tick, linear_ticks, log_ticks
from regcli.report.plots.typesetting import text_height, text_width, wrapped
from regcli.results import Chart, Series

MIN_FONT_SIZE = 7  # Ticks, legends and captions are one point smaller.
MAX_FONT_SIZE = 10
_MAX_CAPTION_SIZE = 8

_EDGE = 4  # between the text and the edge of the panel
_MIN_AXES_HEIGHT = 20
_MAX_TICK_STEPS = 8
_NAMES_SHARE = 0.42  # the most of a panel's width that the names on the y axis take
_SIDE_SHARE = 1 / 7  # the share of the width that a histogram beside the axes takes
_MAX_TEXT_LINES = 8  # of a title or a caption

# These lengths are multiples of the legend's font size.
_HANDLE_LENGTH = 2.6
_HANDLE_GAP = 0.5
_COLUMN_GAP = 1.2
_ROW_GAP = 0.2


class Panel:
    """One chart in a subfigure.

    `width` and `height` are estimates of the room that is left for the axes. Each step of `draw`
    adds some text, and takes its room from them.
    """

    def __init__(
        self, subfigure: Any, chart: Chart, size: tuple[float, float], font_size: float
    ) -> None:
        self.subfigure = subfigure
        self.chart = chart
        self.font_size = font_size
        self.small_size = font_size - 1
        self.axes = _make_axes(subfigure, chart.side)

        width, height = size
        self.full_width = width - 2 * _EDGE
        self.width = self.full_width * (1 - _SIDE_SHARE if chart.side else 1)
        self.height = height - 2 * _EDGE

    def draw(self) -> None:
        """Draw the chart and all its text."""
        chart = self.chart
        scale = self.font_size / MAX_FONT_SIZE
        legend_entries = Painter(self.axes, chart, scale).draw_all_series()
        self.axes.set_xscale("log" if chart.x_is_log else "linear")
        self.axes.set_yscale("log" if chart.y_is_log else "linear")
        self.axes.margins(y=0.08)
        self.axes.tick_params(labelsize=self.small_size, length=3 * scale, pad=3 * scale)
        self.axes.minorticks_off()

        self._add_title_and_caption()
        self._add_legend(legend_entries)
        # Each axis takes room from the other, so the x axis starts with one line for its ticks and
        # one for its label.
        self.height -= 3.4 * self.font_size
        self._add_y_axis()
        self._add_x_axis()
        y_label = self._wrapped_y_label()
        # A label that is longer than the axes hangs down beside the x axis, clear of the title.
        is_long = text_width(y_label, self.font_size) > self.height + self.font_size
        self.axes.set_ylabel(y_label, loc="top" if is_long else "center")
        for series in chart.series:
            if series.texts:
                self._label_marks(series)

    @property
    def has_room(self) -> bool:
        """Whether the text has left enough height for the axes, and for each name on them."""
        return bool(self.height >= max(_MIN_AXES_HEIGHT, self._height_of_names()))

    def _height_of_names(self) -> float:
        labels = self.axes.get_yticklabels() if self.chart.y_names else []
        heights = [text_height(label.get_text(), label.get_fontsize()) for label in labels]
        return len(heights) * max(heights, default=0)

    def _add_title_and_caption(self) -> None:
        placement = {"x": _EDGE / (self.full_width + 2 * _EDGE), "ha": "left"}
        if self.chart.title:
            title = wrapped(self.chart.title, self.full_width, self.font_size, _MAX_TEXT_LINES)
            self.subfigure.suptitle(title, fontsize=self.font_size, **placement)
            self.height -= text_height(title, self.font_size) + _EDGE
        if self.chart.caption:
            size = min(self.small_size, _MAX_CAPTION_SIZE)
            caption = wrapped(self.chart.caption, self.full_width, size, _MAX_TEXT_LINES)
            self.subfigure.supxlabel(caption, fontsize=size, color="#555555", **placement)
            self.height -= text_height(caption, size) + _EDGE

    def _add_legend(self, entries: Sequence[tuple[Any, str]]) -> None:
        """Put the legend above the axes, where it can neither hide data nor be taken for data."""
        if not entries:
            return
        size = self.small_size
        handle_width = (_HANDLE_LENGTH + _HANDLE_GAP) * size
        max_width = self.width - self._guess_y_axis_width()
        labels = [
            wrapped(label, max_width - handle_width, size, max_lines=4) for _, label in entries
        ]
        widths = [text_width(label, size) + handle_width + _COLUMN_GAP * size for label in labels]

        for n_rows in range(1, len(labels) + 1):
            n_columns = math.ceil(len(labels) / n_rows)
            columns = np.array_split(widths, n_columns)  # as matplotlib fills them
            if sum(column.max() for column in columns) <= max_width + _COLUMN_GAP * size:
                break
        self.axes.legend(
            [handle for handle, _ in entries],
            labels,
            loc="lower left",
            bbox_to_anchor=(0, 1),
            ncols=n_columns,
            fontsize=size,
            handlelength=_HANDLE_LENGTH,
            handletextpad=_HANDLE_GAP,
            columnspacing=_COLUMN_GAP,
            labelspacing=_ROW_GAP,
            borderpad=0,
            borderaxespad=0.3,
        )
        heights = [text_height(label, size) for label in labels]
        self.height -= max(column.sum() for column in np.array_split(heights, n_columns)) + _EDGE

    def _guess_y_axis_width(self) -> float:
        if self.chart.y_names:
            return float(self.full_width * _NAMES_SHARE)
        return 5.5 * self.font_size

    def _add_y_axis(self) -> None:
        size = self.small_size
        if self.chart.y_names:
            labels, size = self._fitted_y_names()
            self.axes.set_yticks(range(len(labels)), labels, fontsize=size)
            self.axes.set_ylim(-0.5, len(labels) - 0.5)
        else:
            labels = self._set_ticks(self.axes.yaxis, self.height, lambda _: 0.8 * size)
        self.width -= text_width("\n".join(labels), size) + self.font_size
        label = self._wrapped_y_label()
        self.width -= text_height(label, self.font_size) + (_EDGE if label else 0)

    def _fitted_y_names(self) -> tuple[list[str], float]:
        """Return the names and their font size. Smaller text is used if the rows are close."""
        names = self.chart.y_names
        max_width = self.full_width * _NAMES_SHARE
        for size in (self.small_size, MIN_FONT_SIZE - 1):
            labels = [wrapped(name, max_width, size) for name in names]
            # The label of the x axis may yet take two more lines.
            needed = max(text_height(label, size) for label in labels) * len(names)
            if needed + 2.5 * self.font_size <= self.height:
                return labels, size
        return [wrapped(name, 1.3 * max_width, size) for name in names], size

    def _wrapped_y_label(self) -> str:
        label = self.chart.y_label
        length = self.height + 2 * self.font_size  # The label may reach past the axes' ends.
        longest_word = text_width("\n".join(label.split()), self.font_size)
        if longest_word > length:
            length = min(longest_word, length + 4 * self.font_size)
        return wrapped(label, length, self.font_size)

    def _label_marks(self, marks: Series) -> None:
        """Write each mark's text at the first of its corners that is free and inside the axes."""
        from matplotlib.transforms import Bbox

        size = self.small_size
        gap = size / 2
        inside = Bbox.from_bounds(0, 0, self.width, self.height)
        centres = self.axes.transLimits.transform(np.c_[marks.x, marks.y]) * inside.size
        taken = [Bbox([centre, centre]).padded(gap / 2) for centre in centres]
        for text, x, y, centre in zip(marks.texts, marks.x, marks.y, centres, strict=True):
            width = text_width(text, size)
            for offset in product((gap, -gap - width), (gap / 2, -gap / 2 - size)):
                box = Bbox([centre + offset, centre + offset + (width, size)])
                is_inside = inside.contains(*box.p0) and inside.contains(*box.p1)
                if is_inside and not box.count_overlaps(taken):
                    taken.append(box.padded(gap / 2))
                    self.axes.annotate(
                        text, (x, y), offset, textcoords="offset points", va="bottom", size=size
                    )
                    break

    def _add_x_axis(self) -> None:
        if self.chart.x_names:
            self._add_x_names()
        else:
            self._set_ticks(
                self.axes.xaxis, self.width, lambda label: text_width(label, self.small_size)
            )
        label = wrapped(self.chart.x_label, self.width, self.font_size)
        self.axes.set_xlabel(label)
        self.height -= text_height(label, self.font_size) - text_height("x", self.font_size)

    def _add_x_names(self) -> None:
        """Write the names level if their words fit between the ticks, and otherwise slanted."""
        names = self.chart.x_names
        size = self.small_size
        max_width = self.width / len(names) - size / 2
        words = "\n".join(word for name in names for word in name.split())
        if text_width(words, size) <= max_width:
            labels = [wrapped(name, max_width, size) for name in names]
            label_height = max(text_height(label, size) for label in labels)
            slant = {}
        else:
            labels = [wrapped(name, self.height / 2, size, max_lines=1) for name in names]
            label_height = text_width("\n".join(labels), size)
            slant = {
                "rotation": 45 if max_width > 1.3 * size else 90,
                "ha": "right",
                "va": "center",
                "rotation_mode": "anchor",
            }
        self.axes.set_xticks(range(len(names)), labels, **slant)
        self.axes.set_xlim(-0.5, len(names) - 0.5)
        self.height -= label_height - text_height("x", size)

    def _set_ticks(
        self, axis: Any, length: float, label_length: Callable[[str], float]
    ) -> list[str]:
        """Give an axis as many round ticks as have room, and return their labels."""
        is_x = axis is self.axes.xaxis
        low, high = self.axes.get_xlim() if is_x else self.axes.get_ylim()
        to_scale = axis.get_transform().transform

        def labels_fit(ticks: list[Tick]) -> bool:
            positions = to_scale([tick.value for tick in ticks]) / np.ptp(to_scale([low, high]))
            lengths = [label_length(tick.label) for tick in ticks]
            needed = [sum(pair) / 2 + 0.7 * self.small_size for pair in pairwise(lengths)]
            return bool(np.all(np.diff(positions) * length >= needed))

        candidates = [self._ticks(is_x, low, high, n) for n in range(_MAX_TICK_STEPS, 1, -1)]
        # One tick would show no scale, so the last resort is the two outermost.
        outermost = candidates[0][:: max(len(candidates[0]) - 1, 1)]
        ticks = next(
            (ticks for ticks in candidates if len(ticks) > 1 and labels_fit(ticks)), outermost
        )
        values = [tick.value for tick in ticks]
        labels = [tick.label for tick in ticks]
        if not (is_x and self.chart.x_is_date):
            labels = [label.replace("-", "−") for label in labels]
        axis.set_ticks(values, labels)
        return labels

    def _ticks(self, is_x: bool, low: float, high: float, max_ticks: int) -> list[Tick]:
        chart = self.chart
        is_whole = chart.x_is_whole if is_x else chart.y_is_whole
        if chart.x_is_log if is_x else chart.y_is_log:
            return log_ticks(low, high, max_ticks, is_whole)
        return linear_ticks(low, high, max_ticks, chart.x_is_date if is_x else None, is_whole)


def _make_axes(subfigure: Any, histogram: Series | None) -> Any:
    """Return a panel's main axes, and draw the histogram beside them if there is one."""
    if histogram is None or histogram.other is None:
        return subfigure.subplots()
    shares = [1 - _SIDE_SHARE, _SIDE_SHARE]
    axes, side_axes = subfigure.subplots(1, 2, sharey=True, width_ratios=shares)
    edges = np.append(histogram.x, histogram.other[-1])
    side_axes.stairs(
        histogram.y, edges, orientation="horizontal", fill=True, color=COLOURS[0], alpha=0.6
    )
    side_axes.set_axis_off()
    return axes
