"""What an estimator supplies. Reading, covariances, tests, saving and rendering are shared."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from regcli.accumulate.cross_products import CrossProducts
from regcli.design.coding import NamedBaseline
from regcli.design.problem import Problem
from regcli.estimate.failures import Failures
from regcli.estimate.model_frame import ModelFrame
from regcli.numeric.arrays import Bools, Floats
from regcli.stats.solution import Solution

if TYPE_CHECKING:
    from regcli.estimate.fitting import Fit
    from regcli.stats.effects import EffectStructure


class Start(NamedTuple):
    """All that is known before anything is solved."""

    frame: ModelFrame
    problem: Problem  # with the user's own weights and response
    products: CrossProducts  # of that problem
    effects: "EffectStructure | None"
    baselines: list[NamedBaseline]
    failures: Failures


class Estimator(NamedTuple):
    solve: Callable[[Start], Solution]
    """By one or more calls of `least_squares`."""

    dispersion: Callable[[Solution, Floats], tuple[Floats, Bools]]
    """From the sum of squared Pearson residuals. Also tells the groups that are fitted exactly."""

    figures: Callable[["Fit"], dict[str, Floats]]
    """Its own figures for the summary, by their names in the glossary."""
