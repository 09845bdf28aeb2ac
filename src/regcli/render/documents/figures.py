"""How each figure of a summary is called and rounded, wherever it is shown."""

from typing import NamedTuple

from regcli.results.glossary import WHOLE_NUMBERS
from regcli.words.numbers import Cell, Rounding, count, rounded, rounded_p, rounded_share


class Caption(NamedTuple):
    title: str
    rounding: Rounding = rounded


def _whole(value: float | None, digits: int) -> Cell:
    return count(int(value or 0))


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
