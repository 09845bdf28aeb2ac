"""What a transform is: a function of a column that needs more than each row's own value."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import ClassVar, Protocol

from regcli.formula.syntax import Node
from regcli.numeric.arrays import Bools, Floats
from regcli.numeric.double_double import Number

Constants = Mapping[str, Floats]
"""Named arrays, saved as they are. Their first axis is the group; given by row, their last."""

Summands = Callable[[Floats, Constants], Mapping[str, Floats]]


class Survey(Protocol):
    """Passes over the values of a transform's argument in the rows used."""

    def total(self, summands: Summands, known: Constants) -> Mapping[str, Floats]:
        """Each group's sums of `summands(x, known by row)`, which must be picklable."""

    def quantiles(self, shares: Floats) -> Floats:
        """(group, share)."""


class Transform(ABC):
    """One call in a formula, such as `poly(x, 3)`."""

    arguments: ClassVar[tuple[str, ...]] = ()  # those after the column
    nests: ClassVar[bool] = False  # it makes one column, and may stand inside an expression

    width = 1  # the columns that it makes
    origin: str | None = None  # where they are zero, in words with {} for x, unless that is x = 0
    step: str | None = None  # what one unit of it is, likewise, unless that is one of x

    def __init__(self, call: Node, given: Mapping[str, Node]) -> None:
        self.call, self.inner = call, call.args[0]

    @abstractmethod
    def columns(self, x: Number, constants: Constants) -> list[Number]:
        """From the values of its argument, and its constants by row."""

    @abstractmethod
    def slopes(self, x: Floats, constants: Constants) -> list[Floats]:
        """The derivative of each column."""

    def spans(self, beside_constant: bool) -> list[str]:
        """The keys of variables that its columns span, for telling nested formulas."""
        return [self.call.key]

    # What follows is for a transform that learns constants from the rows used.

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Of one group's constants. With none, `learn` is not called."""
        return {}

    @property
    def constants_key(self) -> str:
        """Calls with one key share their constants. The one that needs the most learns them."""
        return self.call.key

    def learn(self, survey: Survey) -> Constants:
        return {}

    def unfit(self, constants: Constants) -> tuple[Bools, str] | None:
        """The groups whose rows do not allow it, and what it needs of them."""
        return None
