"""A delivery's figures, as its baseline's profile has them. It takes one pass, and no fit."""

from collections.abc import Mapping, Sequence

import numpy as np

from regcli.commands.check.findings import Delivery
from regcli.design.groups import Grouping
from regcli.design.sample import Sample
from regcli.estimate import profiling
from regcli.estimate.request import Request
from regcli.estimate.required_columns import required_by, required_by_expression
from regcli.estimate.restoring import Restored
from regcli.estimate.scoring import FITTED, Scorer
from regcli.estimate.tallying import Plan, Tallies, run_tallies
from regcli.numeric.arrays import Floats
from regcli.numeric.tolerances import VISIBLE_RESIDUAL
from regcli.results.profile import Figures
from regcli.results.records import group_label
from regcli.sources.cells.dates import UNITS
from regcli.sources.table import Table

_NAMED_NEW_LEVELS = 100


def plan_delivery(request: Request, baseline: Restored, table: Table) -> Plan:
    needed = required_by([baseline.formula]) | request.required_beside_formulas()
    comparisons = (needed | required_by_expression(request.where)).attach_to(table)
    sample = Sample(comparisons, needed.gaps(table), request.where, request.weights)
    scorer = Scorer(baseline.model(table, comparisons), baseline.groups(table))
    return profiling.plan_profile(request, table, baseline.formula, sample, scorer, Grouping())


def measure_delivery(plan: Plan, baseline: Restored, table: Table) -> Delivery:
    tallies, saved = run_tallies(table, plan), baseline.saved
    common = {key: list(own) for key, own in saved.profile.figures.levels.items()}
    whole, columns, levels = profiling.figures_of(tallies, table, common)
    used, scored, undefined, guessed = (
        float(tallies.get(name)[0]) for name in ("used", "scored", "undefined", "guessed")
    )
    worst = ""
    if np.isfinite(whole.get("worst_group", np.nan)).all():
        worst = group_label(saved.fits[int(np.nanargmax(profiling.group_noise(tallies)[0]))].group)
    return Delivery(
        figures=Figures(
            _only(whole),
            {name: _only(own) for name, own in columns.items()},
            {name: _only(own) for name, own in levels.items()},
        ),
        used=used,
        scored=scored,
        undefined=undefined,
        guessed=(guessed / scored) ** 0.5 if scored else 0,
        is_repeated=bool(used and profiling.fingerprints(tallies)[0] in saved.profile.fingerprints),
        new_levels={
            key: _new_levels(tallies, table, key, labels)
            for key, labels in known_labels(baseline).items()
            if ("levels", key) in tallies.sums
        },
        times=[
            n for n, own in table.columns.items() if own.kind in UNITS or n == saved.options.time
        ],
        sigma=_sigma(baseline, tallies),
        worst_group=worst,
    )


def known_labels(baseline: Restored) -> dict[str, Sequence[str]]:
    """Of the factors and groups, by their keys."""
    saved = baseline.saved
    factors = [variable for variable in baseline.formula.variables if variable.factor]
    known: dict[str, Sequence[str]] = {
        factor.codes_key: saved.levels[factor.key] for factor in factors
    }
    return known | {name: [fit.group[name] for fit in saved.fits] for name in saved.options.by}


def _only(figures: Mapping[str, Floats]) -> dict[str, float]:
    return {name: float(values[0]) for name, values in figures.items()}


def _new_levels(tallies: Tallies, table: Table, key: str, known: Sequence[str]) -> dict[str, float]:
    """The largest first. The last stands for all that are too many to name."""
    shares = np.append(tallies.sums["levels", key][0] / tallies.get("used")[0], 0)
    shares[table.levels[key].find(known)] = 0
    new = np.argsort(-shares, kind="stable")[: np.count_nonzero(shares)]
    named = dict(
        zip(table.levels[key].labels(new[:_NAMED_NEW_LEVELS]), shares[new].tolist(), strict=False)
    )
    return named | (
        {"others": float(shares[new[_NAMED_NEW_LEVELS:]].sum())} if len(new) > len(named) else {}
    )


def _sigma(baseline: Restored, tallies: Tallies) -> float:
    """Pooled over the groups. An exact fit still leaves room for rounding."""
    fits = [fit for fit in baseline.saved.fits if fit.df > 0]
    pooled = sum(fit.sigma**2 * fit.nobs for fit in fits) / max(sum(fit.nobs for fit in fits), 1)
    largest = np.nan_to_num(
        np.fmax(np.abs(tallies.scores.low), np.abs(tallies.scores.high))[0, FITTED]
    )
    return max(float(pooled) ** 0.5, VISIBLE_RESIDUAL * float(largest))
