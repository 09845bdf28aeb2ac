"""The figures below the coefficients, in titled panels."""

from collections.abc import Callable

from regcli.render.documents.document import Panels
from regcli.results.records import Record
from regcli.words.numbers import Cell, count, rounded, rounded_p, rounded_share

Figures = list[tuple[str, str, Callable[[float | None, int], Cell]]]  # keys, labels and rounding

_CONDITION: Figures = [("condition_number", "Condition no.", rounded)]
_FIT: Figures = [
    ("r_squared", "{uncentred}R²", rounded_share),
    ("adj_r_squared", "Adjusted R²", rounded_share),
    ("within_r_squared", "Within R²", rounded_share),
    ("sigma", "Residual SD σ", rounded),
    ("cv_rmse", "Left-out RMSE", rounded),
    ("cv_r_squared", "Left-out R²", rounded_share),
    ("f_statistic", "F({df_model}, {df})", rounded),
    ("f_p_value", "p of F", rounded_p),
    *_CONDITION,
]
_LIKELIHOOD: Figures = [
    ("log_likelihood", "Log-likelihood", rounded),
    ("aic", "AIC", rounded),
    ("bic", "BIC", rounded),
]
_RESIDUALS: Figures = [
    ("skew", "Skew", rounded),
    ("kurtosis", "Kurtosis", rounded),
    ("omnibus", "Omnibus", rounded),
    ("omnibus_p_value", "p of Omnibus", rounded_p),
    ("jarque_bera", "Jarque–Bera", rounded),
    ("jarque_bera_p_value", "p of Jarque–Bera", rounded_p),
    ("durbin_watson", "Durbin–Watson", rounded),
]
_OF_LEAST_SQUARES: dict[str, Figures] = {
    "Fit": _FIT,
    "Squares, likelihood": [
        ("rss", "Residual SS", rounded),
        ("ess", "Regression SS", rounded),
        ("tss", "Total SS", rounded),
        ("mse", "MSE = RSS/n", rounded),
        *_LIKELIHOOD,
    ],
    "Residuals": _RESIDUALS,
}
_OF_TWO_STAGES = {"Fit": _FIT, "Residuals": _RESIDUALS}
_OF_FAMILY: dict[str, Figures] = {
    "Fit": [
        ("pseudo_r_squared", "Pseudo-R²", rounded_share),
        ("likelihood_ratio", "LR χ²({df_model})", rounded),
        ("likelihood_ratio_p_value", "p of χ²", rounded_p),
        ("wald", "Wald χ²({df_model})", rounded),
        ("wald_p_value", "p of χ²", rounded_p),
        *_CONDITION,
    ],
    "Deviance": [
        ("deviance", "Residual", rounded),
        ("null_deviance", "Null", rounded),
        ("df_resid", "Residual df", lambda df, _: count(int(df or 0))),
        ("dispersion", "Dispersion", rounded),
    ],
    "Likelihood": _LIKELIHOOD,
}


FIGURE_TITLES = {
    key: title
    for panel in (*_OF_FAMILY.values(), *_OF_LEAST_SQUARES.values())
    for key, title, _ in panel
}


def figure_panels(record: Record, digits: int) -> Panels:
    is_uncentred = any(note["code"] == "uncentred" for note in record["notes"])
    clusters = [row["count"] for row in record.get("clusters", [])]
    in_labels = {
        "uncentred": "Uncentred " if is_uncentred else "",
        "df_model": record["df_model"],
        "df": min(clusters) - 1 if clusters else record["df_resid"],
    }
    layout = _OF_TWO_STAGES if "instruments" in record else _OF_LEAST_SQUARES
    panels = []
    for title, figures in (_OF_FAMILY if "family" in record else layout).items():
        facts = [
            (label.format_map(in_labels), spell(record[key], digits))
            for key, label, spell in figures
            if key in record and (record[key] is not None or key != "dispersion")
        ]
        panels.append((title, facts))
    return Panels(panels)
