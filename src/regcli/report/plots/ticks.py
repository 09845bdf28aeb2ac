"""Round values to mark on an axis."""

import numpy as np

from regcli.rounding import format_short, grouped


def ticks(
    limits: tuple[float, float], most: float, date: str | None = None
) -> list[tuple[float, str]]:
    """Round values. uniplot labels only the cells that a value hits dead centre, which is few."""
    least = np.ptp(limits) / most
    power = 10 ** np.floor(np.log10(least))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= least)
    step = max(step, 1) if date else step
    values = np.arange(np.ceil(limits[0] / step), np.floor(limits[1] / step) + 1) * step
    if date:
        moments = values.astype("datetime64[D]" if date == "date" else "datetime64[s]")
        labels = np.datetime_as_string(
            moments, "D" if date == "date" or step > 1e5 else "s"
        ).tolist()
    else:
        digits = int(np.log10(np.abs(limits).max() / step)) + 1
        labels = [format_short(value, max(digits, 2)) for value in values.tolist()]
    return list(zip(values.tolist(), labels, strict=True))


def log_ticks(low: float, high: float, most: float) -> list[tuple[float, str]]:
    """1, 2 and 5 times each power of ten, or fewer. A narrow span gets plain round values."""
    powers = np.arange(np.floor(np.log10(low)), np.ceil(np.log10(high)) + 1)
    for factors, stride in (((1, 2, 5), 1), ((1, 3), 1), ((1,), int(len(powers) // most) + 1)):
        values = np.outer(10 ** powers[::stride], factors).ravel()
        values = values[(values >= low) & (values <= high)]
        if len(values) <= most:
            break
    if len(values) < 3 and high < 30 * low:
        return [own for own in ticks((low, high), most) if own[0] > 0]
    return [(value, grouped(value)) for value in values.tolist()]
