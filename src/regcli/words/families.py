"""What is said of each --family. Its mathematics is in `stats/families.py`."""

from typing import NamedTuple

from regcli.results.records import Record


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


def outcome_name(record: Record) -> str:
    """Name what a fit models: its response, with the level that counts as 1 if it has labels."""
    if "modelled_level" in record:
        return f"{record['response']} = {record['modelled_level']}"
    return str(record["response"])


def weights_in_averages(record: Record) -> str:
    """Say how the weights of a fit with a family enter its averages, if it has any."""
    if "family" not in record or "weights" not in record:
        return ""
    if WORDINGS[record["family"]].is_count:
        return "In averages each row counts once, whatever its weight."
    return f"In averages each row counts in proportion to its weight, {record['weights']}."
