"""A refit against its baseline: the levels, the groups and each coefficient."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from regcli.commands.queries import ResultScope
from regcli.design.naming import term_index
from regcli.errors import UsageError, listed, quoted
from regcli.estimate.designing import saved_fits
from regcli.estimate.fitting import Fit
from regcli.formula.parser import parse_expression
from regcli.formula.syntax import Node
from regcli.numeric.tolerances import SAME_COEFFICIENT
from regcli.results.glossary import NOISIER
from regcli.results.records import Condition, Record, Results, group_label
from regcli.results.saved_model import SavedFit
from regcli.stats.drift import change_p_values, holm, is_far_noisier
from regcli.words.numbers import p_equals, percent, short

_FALSE_ALARMS = 0.01


class Limit(NamedTuple):
    term: Node | None  # None for every coefficient
    amount: float
    relative: bool
    text: str


def parse_limits(texts: Sequence[str]) -> list[Limit]:
    limits = []
    for text in texts:
        term, _, amount = text.rpartition("=")
        match = re.fullmatch(
            r"\s*((?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*(%?)\s*", amount, re.ASCII
        )
        if not match:
            hint = "Write 10%, 0.5 or TERM=10%."
            raise UsageError(f"--max-drift cannot read {quoted(text)}", hint=hint)
        node = parse_expression(term) if term.strip() else None
        limits.append(
            Limit(node, float(match[1]) / (100 if match[2] else 1), bool(match[2]), amount.strip())
        )
    return limits


def drift_conditions(fit: Fit, scope: ResultScope, limits: Sequence[Limit]) -> Iterator[Condition]:
    results, pinned = scope.results, saved_fits(fit.frame)
    yield from _group_changes(fit, pinned, scope)
    pinned = {group: saved_fit for group, saved_fit in pinned.items() if not results.failed[group]}
    for group, saved_fit in list(pinned.items()):
        for condition, comparable in _level_changes(fit, group, saved_fit):
            yield condition._replace(group=results.group(group))
            if not comparable:
                pinned.pop(group, None)

    names, columns = fit.design.coding.names, results.tables["coefficients"].columns
    new, new_error = (np.asarray(columns[name]) for name in ("estimate", "std_error"))
    old, old_error, old_df = np.full((3, *new.shape), np.nan)
    saved = np.zeros(new.shape, dtype=bool)
    for group, saved_fit in pinned.items():
        shared = fit.design.coding.slots_of(saved_fit.terms)
        theirs, ours = list(shared), list(shared.values())
        saved[group, ours] = True
        old[group, ours], old_error[group, ours], old_df[group] = (
            saved_fit.estimates[theirs],
            saved_fit.std_errors[theirs],
            saved_fit.df,
        )
    change = np.where(np.abs(new - old) <= SAME_COEFFICIENT * np.abs(old), 0, new - old)
    tested = change_p_values(change, (old_error, new_error), (old_df, fit.covariance.df[:, None]))
    adjusted, bounds = holm(tested), _bounds(fit, scope, limits)
    compared = saved & ~(np.isnan(old) & np.isnan(new)) & fit.design.coding.active
    for group, slot in np.argwhere(compared).tolist():
        values = {
            "baseline": old[group, slot],
            "estimate": new[group, slot],
            "change": change[group, slot],
        }
        if not limits:
            condition = _significant(names[slot], values | {"p_value": adjusted[group, slot]})
        elif slot in bounds:
            condition = _bounded(names[slot], values, bounds[slot])
        else:
            continue
        defined = {k: float(v) if np.isfinite(v) else None for k, v in condition.values.items()}
        yield condition._replace(values=defined, group=results.group(group))


def noise_conditions(fit: Fit, results: Results) -> Iterator[Condition]:
    """Garbage widens the errors until no change is significant, and must not pass for that."""
    for group, saved_fit in saved_fits(fit.frame).items():
        sigma, df = float(fit.estimates.sigma[group]), fit.estimates.df_resid[group]
        if not results.failed[group] and is_far_noisier(
            (saved_fit.sigma, sigma), (saved_fit.df, df)
        ):
            actual = (
                f"was {short(saved_fit.sigma)}, now {short(sigma)}. --allow {NOISIER} accepts this."
            )
            values = {"baseline": saved_fit.sigma, "sigma": sigma}
            yield Condition(
                "residual SD like the baseline's", False, actual, values, results.group(group)
            )


def _bounds(fit: Fit, scope: ResultScope, limits: Sequence[Limit]) -> dict[int, Limit]:
    """Each slot's limit. One that names its term beats one for all."""
    design, baseline = fit.design, fit.frame.request.baseline
    bounds: dict[int, Limit] = {}
    vanished = (
        {term for saved_fit in baseline.saved.fits for term in saved_fit.terms}
        if baseline
        else set()
    )
    for limit in sorted(limits, key=lambda limit: limit.term is not None):
        slots: Sequence[int] = range(design.size)
        if limit.term is not None:
            slot, term = (
                scope.coefficients.find(limit.term),
                term_index(design).find(limit.term),
            )
            if slot is None and term is None and limit.term.label not in vanished:
                raise scope.coefficients.unknown(limit.term)
            slots = (
                [slot]
                if slot is not None
                else []
                if term is None
                else design.coding.term_slots[term].tolist()
            )
        bounds |= dict.fromkeys(slots, limit)
    return bounds


def _movement(values: Record) -> str:
    old, new, change = values["baseline"], values["estimate"], values["change"]
    if np.isnan(change):
        return (
            f"was dropped, now {short(new, 6)}"
            if np.isnan(old)
            else f"was {short(old, 6)}, now dropped"
        )
    sign = "+" if change > 0 else ""
    share = f" ({sign}{percent(change / abs(old), 4)})" if old else ""
    return f"was {short(old, 6)}, now {short(new, 6)}{share}"


def _bounded(name: str, values: Record, limit: Limit) -> Condition:
    allowed = limit.amount * (abs(values["baseline"]) if limit.relative else 1)
    holds = bool(abs(values["change"]) <= allowed)
    return Condition(f"drift of {name} within {limit.text}", holds, _movement(values), values)


def _significant(name: str, values: Record) -> Condition:
    adjusted = values["p_value"]
    holds = bool(adjusted >= _FALSE_ALARMS or values["change"] == 0)
    test = "cannot be tested" if np.isnan(adjusted) else f"Holm {p_equals(adjusted)}"
    return Condition(
        f"no significant drift of {name}", holds, f"{_movement(values)}; {test}", values
    )


def _differences(noun: str, new: Sequence[str], vanished: Sequence[str]) -> str:
    parts = [
        f"{state}: {listed(labels)}"
        for state, labels in (("new", new), ("vanished", vanished))
        if labels
    ]
    return "; ".join(parts) or f"the same {noun}"


def _group_changes(
    fit: Fit, pinned: dict[int, SavedFit], scope: ResultScope
) -> Iterator[Condition]:
    baseline, results = fit.frame.request.baseline, scope.results
    if baseline and baseline.saved.options.by:
        matched = {id(saved_fit) for saved_fit in pinned.values()}
        new = [group_label(results.group(g)) for g in range(len(results.failed)) if g not in pinned]
        gone = [group_label(f.group) for f in baseline.saved.fits if id(f) not in matched]
        values = {"new": new, "vanished": gone}
        yield Condition(
            "same groups", not new and not gone, _differences("groups", new, gone), values
        )


def _level_changes(fit: Fit, group: int, saved_fit: SavedFit) -> Iterator[tuple[Condition, bool]]:
    """Also whether the coefficients still mean the same: not so without their baseline."""
    labels = {variable.key: variable.label for variable in fit.design.formula.variables}
    for key, factor in fit.design.factors.items():
        baseline, before = saved_fit.factors[key]
        now = factor.labels_in(group)
        new, gone = sorted(set(now) - set(before)), sorted(set(before) - set(now))
        actual = _differences("levels", list(map(quoted, new)), list(map(quoted, gone)))
        if baseline in gone:
            actual += "; without their baseline, the coefficients cannot be compared"
        values = {"new": new, "vanished": gone}
        yield (
            Condition(f"same levels of {labels[key]}", not new and not gone, actual, values),
            baseline not in gone,
        )
