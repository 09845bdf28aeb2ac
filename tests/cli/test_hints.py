"""A hint, when it is pasted, gives the right answer."""

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf
from support import close, column, synthetic, write


def uneven_days(rows=60):
    """Newest first, as many exports are."""
    steps = np.random.default_rng(0).integers(20, 90, rows)
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(steps.cumsum(), "D")
    return synthetic(rows=rows).assign(day=days)[::-1]


def test_uneven_times_get_lags_and_not_leads(regress):
    frame = uneven_days()
    arguments = [write("d.csv", frame), "y ~ lag(a)", "--time", "day"]
    (remedy,) = regress.remedies(*arguments)
    in_order = frame.sort_values("day").assign(previous=lambda f: f.a.shift())
    want = smf.ols("y ~ previous", in_order).fit()
    close(column(regress.json(*arguments, *remedy, "--save", "m.json"), "estimate"), want.params)
    predicted = regress.json("predict", "m.json", "d.csv")
    close(column(predicted, "fitted", "predictions")[:-1], want.fittedvalues[::-1])


def test_trading_days_keep_their_lags_after_a_holiday(regress):
    days = pd.bdate_range("2024-01-01", periods=62).delete([10, 30])
    frame = synthetic(rows=60).assign(day=days)[::-1]
    arguments = [write("d.csv", frame), "y ~ lag(a)", "--time", "day"]
    notes = {note["code"]: note["message"] for note in regress.json(*arguments)["notes"]}
    hint = notes["missing-periods"].rpartition("add ")[2].rstrip(".")
    want = smf.ols("y ~ previous", frame.assign(previous=frame.a.shift(-1))).fit()
    close(column(regress.json(*arguments, *hint.split()), "estimate"), want.params)
