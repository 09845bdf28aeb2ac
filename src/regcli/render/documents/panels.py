"""The figures below the coefficients, in titled panels."""

from regcli.render.documents.document import Panels
from regcli.render.documents.figures import caption
from regcli.results.records import Record
from regcli.words.numbers import Cell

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
        *("wald", "wald_p_value", "condition_number"),
    ),
    "Deviance": ("deviance", "null_deviance", "df_resid", "dispersion"),
    "Likelihood": _LIKELIHOOD,
}


def figure_panels(record: Record, digits: int) -> Panels:
    layout = _OF_TWO_STAGES if "instruments" in record else _OF_LEAST_SQUARES
    titles = _titles_in_panels(record)

    def fact(name: str) -> tuple[str, Cell]:
        title, rounding = caption(name)
        return titles.get(name, title), rounding(record[name], digits)

    shown = record.keys() - ({"dispersion"} if record.get("dispersion") is None else set())
    return Panels(
        [
            (title, [fact(name) for name in names if name in shown])
            for title, names in (_OF_FAMILY if "family" in record else layout).items()
        ]
    )


def _titles_in_panels(record: Record) -> dict[str, str]:
    """One fit's own degrees of freedom, and shorter words below a panel's title."""
    clusters, df_model = [row["count"] for row in record.get("clusters", [])], record["df_model"]
    is_uncentred = any(note["code"] == "uncentred" for note in record["notes"])
    return {
        "r_squared": "Uncentred R²" if is_uncentred else "R²",
        "f_statistic": f"F({df_model}, {min(clusters) - 1 if clusters else record['df_resid']})",
        "likelihood_ratio": f"LR χ²({df_model})",
        "wald": f"Wald χ²({df_model})",
        **dict.fromkeys(("likelihood_ratio_p_value", "wald_p_value"), "p of χ²"),
        "deviance": "Residual",
        "null_deviance": "Null",
    }
