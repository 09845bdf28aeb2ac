"""`cut(x, breaks)`, which divides a number into intervals, with the rules and the labels of R."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from regcli.errors import UsageError
from regcli.formula.constants import read_flag, read_numbers
from regcli.formula.syntax import Node, named_arguments
from regcli.numeric.arrays import Floats, Ints

_PARAMETERS = ("breaks", "labels", "include.lowest", "right", "dig.lab")
_DEFAULT_DIGITS = 3
_MAX_DIGITS = 17  # enough to tell any two doubles apart


class Bins(NamedTuple):
    """The intervals of one call to cut()."""

    breaks: list[float]  # in increasing order
    labels: list[str]
    right: bool  # each interval includes its upper end, and not its lower end
    include_lowest: bool  # the outermost interval that would be open at its outer end is closed

    @classmethod
    def of(cls, call: Node) -> "Bins":
        """Read and check the arguments of a call."""
        arguments = named_arguments(call, _PARAMETERS)
        breaks = _read_breaks(call, arguments.get("breaks"))
        flags = {"right": True, "include.lowest": False}
        for name in flags.keys() & arguments.keys():
            flags[name] = read_flag(arguments[name], name, "cut")

        bins = cls(breaks, [], flags["right"], flags["include.lowest"])
        if "labels" in arguments:
            return bins._replace(labels=_read_labels(arguments["labels"], len(breaks) - 1))
        return bins._replace(labels=bins._intervals(_read_digits(arguments.get("dig.lab"))))

    def codes(self, x: Floats) -> Ints:
        """Return the number of each value's interval, or -1 if it is missing or in none of them."""
        n_bins = len(self.labels)
        codes = np.searchsorted(self.breaks, x, side="left" if self.right else "right") - 1
        if self.include_lowest and self.right:
            codes = np.where(x == self.breaks[0], 0, codes)
        elif self.include_lowest:
            codes = np.where(x == self.breaks[-1], n_bins - 1, codes)
        return np.where(codes < n_bins, codes, -1)  # NaN sorts after every break.

    def _intervals(self, min_digits: int) -> list[str]:
        """Write each interval, such as `(0,5]`, with enough digits to tell the breaks apart."""
        for digits in range(min_digits, _MAX_DIGITS + 1):
            ends = [f"{end + 0.0:.{digits}g}".replace("inf", "Inf") for end in self.breaks]
            if len(set(ends)) == len(ends):
                break
        template = "({},{}]" if self.right else "[{},{})"
        labels = [template.format(lower, upper) for lower, upper in pairwise(ends)]
        if self.include_lowest:
            outermost = 0 if self.right else -1
            labels[outermost] = f"[{labels[outermost][1:-1]}]"
        return labels


def _read_breaks(call: Node, argument: Node | None) -> list[float]:
    breaks = [] if argument is None else sorted(read_numbers(argument))
    if len(breaks) < 2:
        raise UsageError(
            "cut() needs a list of breaks. It does not choose them from a number of intervals.",
            span=(argument or call).span,
            hint="Write the ends of the intervals, as in cut(x, c(0, 5, 20, Inf)).",
        )
    if len(set(breaks)) < len(breaks):
        raise UsageError("The breaks of cut() must all be different.", span=call.span)
    return breaks


def _read_labels(argument: Node, n_bins: int) -> list[str]:
    members = argument.args if argument.is_call("c") else ()
    labels = [member.value for member in members if member.kind == "text" and member.value]
    if not n_bins == len(members) == len(set(labels)):
        raise UsageError(
            f"labels= needs a different label in quotes for each of the {n_bins} intervals.",
            span=argument.span,
            hint="Write the labels in order, as in cut(x, c(0, 5, Inf), labels=c('low', 'high')).",
        )
    return labels


def _read_digits(argument: Node | None) -> int:
    if argument is None:
        return _DEFAULT_DIGITS
    if argument.label not in map(str, range(1, _MAX_DIGITS + 1)):
        message = f"dig.lab= must be a whole number from 1 to {_MAX_DIGITS}."
        raise UsageError(message, span=argument.span)
    return int(argument.label)
