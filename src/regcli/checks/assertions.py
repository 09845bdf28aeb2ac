"""The user's own conditions: --assert and --max-drift."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from regcli.checks.outcomes import Condition
from regcli.commands.queries import Known, Query, ResultScope
from regcli.design.design import Design
from regcli.design.model_frame import fits_by_group
from regcli.design.naming import coefficient_index, term_index
from regcli.errors import UsageError, quoted
from regcli.formula.parser import parse_expression
from regcli.formula.syntax import Node
from regcli.models.estimator import Fit
from regcli.numeric.arrays import Bools, Floats, Ints
from regcli.numeric.distributions import t_critical, t_tails
from regcli.numeric.tolerances import SAME_COEFFICIENT
from regcli.persist.schema import SavedFit, SavedModel
from regcli.results import Results, plain
from regcli.rounding import exact_enough, format_short, percent

_AMOUNT = r"\s*((?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*(%?)\s*"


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
            column_indices = design.coding.slots_of(fit.terms)
            theirs, ours = list(column_indices), list(column_indices.values())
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


class Limit(NamedTuple):
    term: Node | None  # None for every coefficient
    amount: float
    relative: bool
    text: str


def parse_limits(texts: Sequence[str]) -> list[Limit]:
    limits = []
    for text in texts:
        term, _, amount = text.rpartition("=")
        match = re.fullmatch(_AMOUNT, amount, re.ASCII)
        if not match:
            hint = "Write 10%, 0.5 or TERM=10%."
            raise UsageError(f"--max-drift cannot read {quoted(text)}", hint=hint)
        node = parse_expression(term) if term.strip() else None
        size = float(match[1]) / (100 if match[2] else 1)
        limits.append(Limit(node, size, bool(match[2]), amount.strip()))
    return limits


def drift_conditions(
    fit: Fit,
    results: Results,
    saved_fits: Sequence[SavedFit],
    saved_design: Design,
    limits: Sequence[Limit],
) -> Iterator[Condition]:
    """A level that has come or gone is not compared, unless a limit names it."""
    limit_of, named = _limits_by_coefficient(saved_design, limits)
    estimates = np.asarray(results.tables["coefficients"].columns["estimate"])
    for group, saved in fits_by_group(fit.frame, saved_fits).items():
        if results.failed[group]:
            continue
        if lost := _lost_baselines(fit.design, group, saved):
            actual = f"without {lost[0]}, which is its baseline, they cannot be compared"
            yield Condition("drift of the coefficients", False, actual, {}, results.group(group))
            continue
        column_indices = fit.design.coding.slots_of(saved.terms)
        for position, name in enumerate(saved.terms):
            is_here = (
                position in column_indices
                and fit.design.coding.active[group, column_indices[position]]
            )
            old = float(saved.estimates[position])
            new = float(estimates[group, column_indices[position]]) if is_here else np.nan
            if name in limit_of and (is_here or name in named) and not np.isnan([old, new]).all():
                yield _bounded(name, old, new, limit_of[name])._replace(group=results.group(group))


def _limits_by_coefficient(
    design: Design, limits: Sequence[Limit]
) -> tuple[dict[str, Limit], set[str]]:
    """One that names its term beats one for all. Also gives the coefficients that are named."""
    names, coefficients = design.coding.names, coefficient_index(design)
    limit_of, named = dict[str, Limit](), set[str]()
    for limit in sorted(limits, key=lambda limit: limit.term is not None):
        if limit.term is None:
            own = names
        elif (column_index := coefficients.find(limit.term)) is not None:
            own = [names[column_index]]
            named.update(own)
        elif (term := term_index(design).find(limit.term)) is not None:
            own = [names[column_index] for column_index in design.coding.term_indices[term]]
        else:
            raise coefficients.unknown(limit.term)
        limit_of |= dict.fromkeys(own, limit)
    return limit_of, named


def _lost_baselines(design: Design, group: int, saved: SavedFit) -> list[str]:
    labels = {variable.key: variable.label for variable in design.formula.variables}
    return [
        f"{labels[key]} = {saved.factors[key].baseline}"
        for key, factor in design.factors.items()
        if saved.factors[key].baseline not in factor.labels_in(group)
    ]


def _bounded(name: str, old: float, new: float, limit: Limit) -> Condition:
    change = 0 if abs(new - old) <= SAME_COEFFICIENT * abs(old) else new - old
    before, after = ("dropped" if np.isnan(own) else format_short(own, 6) for own in (old, new))
    actual = f"was {before}, now {after}"
    if old and not np.isnan(change):
        actual += f" ({'+' if change > 0 else ''}{percent(change / abs(old), 4)})"
    figures = {"baseline": old, "estimate": new, "change": change}
    return Condition(
        f"drift of {name} within {limit.text}",
        abs(change) <= limit.amount * (abs(old) if limit.relative else 1),
        actual,
        {key: value if np.isfinite(value) else None for key, value in figures.items()},
    )
