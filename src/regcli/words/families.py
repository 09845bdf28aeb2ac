"""What is said of each --family. Its mathematics is in `stats/families.py`."""

from typing import NamedTuple


class Wording(NamedTuple):
    linked: str  # the left side of the equation, around the response
    is_count: bool = False  # and otherwise the mean is a probability
    ratio: str | None = None  # the title of exp(coefficient)
    ratio_of: str | None = None


WORDINGS = {
    "logit": Wording("logit P({})", ratio="Odds ratio", ratio_of="the odds"),
    "probit": Wording("probit P({})"),
    "poisson": Wording("log mean({})", True, ratio="Rate ratio", ratio_of="the expected count"),
}
