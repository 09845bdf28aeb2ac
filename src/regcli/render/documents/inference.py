"""The columns that go with any estimate: its error, its test and its interval."""

from collections.abc import Sequence

from regcli.results.records import Record
from regcli.words.numbers import Cell, Rounding, percent, rounded, rounded_p

INFERENCE = ("estimate", "std_error", "statistic", "p_value", "conf_low", "conf_high")


NOT_IDENTIFIED = "not identified"


def inference_header(record: Record) -> list[str]:
    return [
        "Estimate",
        "Std. error",
        "z" if "family" in record else "t",
        "p",
        *interval_header(record["level"]),
    ]


def inference_cells(
    row: Record, digits: int, fields: Sequence[str] = INFERENCE, undefined: str = NOT_IDENTIFIED
) -> list[Cell]:
    if row["estimate"] is None:
        return [undefined, *[""] * (len(fields) - 1)]
    return [rounding_of(field)(row[field], digits) for field in fields]


def rounding_of(field: str) -> Rounding:
    if field == "standardized":  # the intercept has none
        return lambda value, digits: "" if value is None else rounded(value, digits)
    return rounded_p if field == "p_value" else rounded


def interval_header(level: float) -> list[str]:
    return [f"{percent(level, 6)} low", f"{percent(level, 6)} high"]
