"""Charts as plain data, for the terminal and for images alike."""

from collections.abc import Sequence
from typing import NamedTuple

from regcli.numeric.arrays import Floats


class Series(NamedTuple):
    """One layer of a chart."""

    kind: str  # points, marks, line, guide, band, bars, segments, or intervals across or upright
    x: Floats
    y: Floats
    other: Floats | None = None  # the far end of a band or segment; for intervals, of x
    label: str | None = None
    colour: int = 0
    texts: Sequence[str] = ()


class Chart(NamedTuple):
    name: str
    title: str
    x_label: str
    y_label: str
    series: Sequence[Series]
    caption: str = ""
    y_names: Sequence[str] = ()  # in place of numbers, for y = 0, 1, 2 and so on
    side: Series | None = None  # a histogram of y
    x_is_date: str | None = None  # date or time
    x_is_log: bool = False
    y_is_log: bool = False
