"""How far each figure of a delivery may move. docs/ci.md has the same rules in words.

With a history, a figure may leave its usual range by as much as that range is wide, or by more if
there were few deliveries. Without one, it has a wide margin around its saved value. Either way a
small delivery gets room for chance.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from regcli.results.profile import Usual

_WIDENING = 0.6
_STANDARD_ERRORS = 4  # of room for chance


class Margin(NamedTuple):
    least: float  # with a history
    alone: float  # without one
    most: float = math.inf  # with a long history, however wide its range


MEAN = Margin(0.4, 3)  # in SDs of the column
EXTREME = Margin(3, 8)  # in widths of the column's whole range
WIDER, NARROWER = Margin(math.log(2), math.log(6)), Margin(math.log(3), math.log(30))  # of its SD
GAPS = Margin(0.15, 0.6)  # in shares of the rows
SHARE = Margin(0.15, 0.5)
ROWS = Margin(math.log(1.25), math.inf, most=math.log(1.25))
BIAS = Margin(0.5, 3)  # in SDs of the errors
NOISE = Margin(math.log(1.6), math.log(3))
WORST_GROUP = Margin(math.log(2), math.log(6))


def logarithm(value: float) -> float:
    return math.log(value) if value > 0 else -math.inf


class Judge(NamedTuple):
    deliveries: int

    def excess(
        self,
        value: float,
        usual: Usual | None,
        margin: Margin,
        *,
        unit: float = 1,
        chance: float = 0,
        scale: Callable[[float], float] = float,
    ) -> float:
        """How many margins the value lies above the usual range, or if negative below it.

        `unit` is what the margin counts in, and `chance` the value's standard error on `scale`.
        """
        if usual is None or math.isnan(value) or math.isnan(usual.value) or math.isnan(unit):
            return 0
        if math.isnan(usual.low):
            low = high = scale(usual.value)
            room = margin.alone * unit + _STANDARD_ERRORS * chance
        else:
            low, high = scale(usual.low), scale(usual.high)
            width = high - low if math.isfinite(low) else 0
            widest = margin.most * unit * self.widening / _WIDENING
            room = min(max(self.widening * width, margin.least * unit), widest)
            room = max(room, _STANDARD_ERRORS * chance)  # the range has the usual chance in it
        there = scale(value)
        beyond = there - high if there > high else there - low if there < low else 0
        return beyond / room if room else math.copysign(math.inf, beyond) if beyond else 0

    @property
    def widening(self) -> float:
        """A range of few deliveries says little of the next."""
        return _WIDENING + 8 / (self.deliveries - 1)
