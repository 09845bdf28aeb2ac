"""How each statistic is called and rounded, and the panels and columns that show them."""

from collections.abc import Sequence
from typing import NamedTuple

from regcli.glossary import WHOLE_NUMBERS
from regcli.models.traits import traits_of
from regcli.report.document import Panels
from regcli.results import Record
from regcli.rounding import Cell, Rounding, format_count, percent, rounded, rounded_p, rounded_share
from regcli.vcov.choices import covariance_of

INFERENCE = ("estimate", "std_error", "statistic", "p_value", "conf_low", "conf_high")


NOT_IDENTIFIED = "not identified"

_FIT = (
    *("r_squared", "adj_r_squared", "within_r_squared", "sigma", "cv_rmse", "cv_r_squared"),
    *("f_statistic", "f_p_value", "condition_number"),
)
_LIKELIHOOD = ("log_likelihood", "aic", "bic")
_RESIDUALS = (
    *("skew", "kurtosis", "omnibus", "omnibus_p_value"),
    *("jarque_bera", "jarque_bera_p_value", "durbin_watson"),
)
_OF_LEAST_SQUARES = {
    "Fit": _FIT,
    "Squares, likelihood": ("rss", "ess", "tss", "mse", *_LIKELIHOOD),
    "Residuals": _RESIDUALS,
}
_OF_TWO_STAGES = {"Fit": _FIT, "Residuals": _RESIDUALS}
_OF_FAMILY = {
    "Fit": (
        *("pseudo_r_squared", "likelihood_ratio", "likelihood_ratio_p_value"),
        *("wald", "wald_p_value", "f_statistic", "f_p_value", "condition_number"),
    ),
    "Deviance": ("deviance", "null_deviance", "df_resid", "dispersion"),
    "Likelihood": _LIKELIHOOD,
}
_PANELS = {
    "least-squares": _OF_LEAST_SQUARES,
    "two-stage": _OF_TWO_STAGES,
    "maximum-likelihood": _OF_FAMILY,
}


class Caption(NamedTuple):
    title: str
    rounding: Rounding = rounded


def _whole(value: float | None, digits: int) -> Cell:
    return format_count(int(value or 0))


_CAPTIONS = {
    "nobs": Caption("n", _whole),
    "df_resid": Caption("Residual df", _whole),
    "r_squared": Caption("R²", rounded_share),
    "adj_r_squared": Caption("Adjusted R²", rounded_share),
    "within_r_squared": Caption("Within R²", rounded_share),
    "pseudo_r_squared": Caption("Pseudo-R²", rounded_share),
    "cv_r_squared": Caption("Left-out R²", rounded_share),
    "cv_rmse": Caption("Left-out RMSE"),
    "sigma": Caption("Residual SD σ"),
    "f_statistic": Caption("F"),
    "f_p_value": Caption("p of F", rounded_p),
    "condition_number": Caption("Condition no."),
    "rss": Caption("Residual SS"),
    "ess": Caption("Regression SS"),
    "tss": Caption("Total SS"),
    "mse": Caption("MSE = RSS/n"),
    "log_likelihood": Caption("Log-likelihood"),
    "aic": Caption("AIC"),
    "bic": Caption("BIC"),
    "jarque_bera": Caption("Jarque–Bera"),
    "durbin_watson": Caption("Durbin–Watson"),
    "likelihood_ratio": Caption("LR χ²"),
    "wald": Caption("Wald χ²"),
    "wu_hausman": Caption("Wu–Hausman F"),
    "sargan": Caption("Sargan χ²"),
    "response_mean": Caption("Mean of the response"),
}


def caption(name: str) -> Caption:
    """Of a name in the glossary. Most that are not listed here spell their own."""
    if name in _CAPTIONS:
        return _CAPTIONS[name]
    if name.endswith("_p_value"):
        return Caption(f"p of {caption(name.removesuffix('_p_value')).title}", rounded_p)
    return Caption(
        name.replace("_", " ").capitalize(), _whole if name in WHOLE_NUMBERS else rounded
    )


def inference_header(record: Record) -> list[str]:
    return [
        "Estimate",
        "Std. error",
        traits_of(record).test_statistic,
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


def figure_panels(record: Record, digits: int) -> Panels:
    traits = traits_of(record)
    titles = _titles_in_panels(record)

    def fact(name: str) -> tuple[str, Cell]:
        title, rounding = caption(name)
        return titles.get(name, title), rounding(record[name], digits)

    shown = record.keys() - ({"dispersion"} if record.get("dispersion") is None else set())
    if traits.has_known_dispersion:  # it has a χ² test in place of the F test
        shown -= {"f_statistic", "f_p_value"}
    return Panels(
        [
            (title, [fact(name) for name in names if name in shown])
            for title, names in _PANELS[traits.estimator].items()
        ]
    )


def _titles_in_panels(record: Record) -> dict[str, str]:
    """One fit's own degrees of freedom, and shorter words below a panel's title."""
    df_model = record["df_model"]
    is_uncentred = any(note["code"] == "uncentred" for note in record["notes"])
    return {
        "r_squared": "Uncentred R²" if is_uncentred else "R²",
        "f_statistic": f"F({df_model}, {covariance_of(record).test_df(record)})",
        "likelihood_ratio": f"LR χ²({df_model})",
        "wald": f"Wald χ²({df_model})",
        **dict.fromkeys(("likelihood_ratio_p_value", "wald_p_value"), "p of χ²"),
        "deviance": "Residual",
        "null_deviance": "Null",
    }
