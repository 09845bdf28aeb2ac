"""--assert: each expression in each group, with the values that it used."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from regcli.commands.queries import Known, Query, ResultScope
from regcli.design.design import Design
from regcli.numeric.arrays import Bools, Floats, Ints
from regcli.results.checks import Condition
from regcli.results.records import plain
from regcli.results.saved_model import SavedModel
from regcli.stats.distributions import t_critical, t_tails
from regcli.words.numbers import exact_enough


def asserted(
    query: Query, scope: ResultScope, labels: Mapping[str, Sequence[str]], judged: Bools
) -> Iterator[Condition]:
    holds, used = query.answer(scope)
    values = {label: plain(label, own) for label, own in used.items()}
    for group in np.flatnonzero(judged).tolist():
        own = {label: column[group] for label, column in values.items()}
        actual = ", ".join(
            f"{label} is undefined" if value is None else f"{label} = {exact_enough(value)}"
            for label, value in own.items()
        )
        if np.isnan(holds[group]) and None not in own.values():
            actual += ", which makes it undefined"
        named = {name: column[group] for name, column in labels.items()}
        yield Condition(query.text, bool(holds[group] == 1), actual, own, named)


def known_of_baseline(saved: SavedModel, design: Design, group_of_fit: Ints, groups: int) -> Known:
    """By the groups of the new data, where a fit's may be -1. All is undefined in a new group."""

    def by_group(figures: Mapping[str, Floats]) -> dict[str, Floats]:
        spread = np.full((len(figures), groups + 1), np.nan)
        spread[:, group_of_fit] = np.reshape(list(figures.values()), (-1, len(group_of_fit)))
        return dict(zip(figures, spread[:, :-1], strict=True))

    estimate, error, df = np.full((3, groups, design.size), np.nan)
    for group, fit in zip(group_of_fit.tolist(), saved.fits, strict=True):
        if group >= 0:
            slots = design.coding.slots_of(fit.terms)
            theirs, ours = list(slots), list(slots.values())
            estimate[group, ours], error[group, ours] = (
                fit.estimates[theirs],
                fit.std_errors[theirs],
            )
            df[group] = fit.df
    margin = t_critical(saved.options.level, df[:, 0])[:, None] * error
    tables = {
        "coef": estimate,
        "se": error,
        "t": estimate / error,
        "p": t_tails(estimate / error, df),
    }
    tables |= {"conf_low": estimate - margin, "conf_high": estimate + margin}
    heading = {
        "formula": saved.formula,
        "response": design.formula.response.label,
        "covariance": saved.options.covariance,
        "level": saved.options.level,
    }
    columns = {name: by_group(own) for name, own in saved.column_figures.items()}
    return Known(groups, heading, by_group(saved.figures), design, tables, columns)
