"""--max-drift: the coefficients of a refit against those of its baseline."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from regcli.design.design import Design
from regcli.design.naming import coefficient_index, term_index
from regcli.errors import UsageError, quoted
from regcli.estimate.designing import fits_by_group
from regcli.estimate.fitting import Fit
from regcli.formula.parser import parse_expression
from regcli.formula.syntax import Node
from regcli.numeric.tolerances import SAME_COEFFICIENT
from regcli.results.checks import Condition
from regcli.results.records import Results
from regcli.results.saved_model import SavedFit
from regcli.words.numbers import percent, short

_AMOUNT = r"\s*((?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*(%?)\s*"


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
        slots = fit.design.coding.slots_of(saved.terms)
        for position, name in enumerate(saved.terms):
            is_here = position in slots and fit.design.coding.active[group, slots[position]]
            old = float(saved.estimates[position])
            new = float(estimates[group, slots[position]]) if is_here else np.nan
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
        elif (slot := coefficients.find(limit.term)) is not None:
            own = [names[slot]]
            named.update(own)
        elif (term := term_index(design).find(limit.term)) is not None:
            own = [names[slot] for slot in design.coding.term_slots[term]]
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
    before, after = ("dropped" if np.isnan(own) else short(own, 6) for own in (old, new))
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
