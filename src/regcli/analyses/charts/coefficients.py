"""Each estimate with its interval."""

import numpy as np

from regcli.results.glossary import INTERCEPT
from regcli.results.records import Chart, Record, Series
from regcli.words.numbers import percent

_MOST_TERMS = 40


def coefficient_chart(record: Record) -> Chart:
    rows = [row for row in record["coefficients"] if row["estimate"] is not None]
    slopes = [row for row in rows if row["term"] != INTERCEPT] or rows
    shown = slopes[:_MOST_TERMS][::-1]
    estimate, low, high = (
        np.array([row["estimate"] if row[name] is None else row[name] for row in shown], np.float64)
        for name in ("estimate", "conf_low", "conf_high")
    )
    y = np.arange(len(shown), dtype=np.float64)
    return Chart(
        name="coef",
        title=f"Estimates with {percent(record['level'], 6)} intervals",
        x_label="Estimate",
        y_label="",
        series=[
            Series("guide", np.zeros(2), np.array([-0.5, max(len(shown), 1) - 0.5])),
            Series("intervals", low, y, high),
            Series("points", estimate, y),
        ],
        caption=f"The first {len(shown)} of {len(slopes):,} terms." if slopes[len(shown) :] else "",
        y_names=[row["term"] for row in shown],
    )
