"""The figures of a delivery, and the profile of a history of them."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from regcli.design.groups import Grouping
from regcli.design.sample import Sample
from regcli.errors import DataError
from regcli.estimate.fitting import Fit
from regcli.estimate.model import Model
from regcli.estimate.request import Request
from regcli.estimate.required_columns import required_by
from regcli.estimate.scoring import ERROR, FITTED, OBSERVED, Scorer
from regcli.estimate.tallying import Plan, Tallies, plan_tallies, run_tallies
from regcli.formula.terms import Formula
from regcli.numeric.arrays import Bools, Floats
from regcli.numeric.spreads import Spreads
from regcli.numeric.tolerances import varies
from regcli.results.profile import COLUMN_FIGURES, Figures, Profile, Usual
from regcli.sources.table import Table

COMMON = 0.05  # a level's share of the rows
_LEAST_GROUP_ROWS, _LEAST_GROUP_DF = 5, 10  # for a group's own errors to be judged
_TRIMMED = 0.002  # of the deliveries, at each end: none of fewer than 500
_MOST_FINGERPRINTS = 10_000

ColumnFigures = dict[str, dict[str, Floats]]  # by column and figure, for each group


def plan_profile(
    request: Request,
    table: Table,
    formula: Formula,
    sample: Sample,
    scorer: Scorer,
    parts: Grouping,
) -> Plan:
    """Over the columns in which a gap costs a row its place, with the response's first."""
    needed = required_by([formula]) | request.required_beside_formulas()
    factors = table.text_columns | {
        variable.column for variable in formula.variables if variable.factor
    }
    first = [name.value for name in formula.response.inner.names()]
    numbers = [n for n in dict.fromkeys([*first, *needed.values]) if n in needed.values]
    numbers = [name for name in numbers if name not in factors]
    keys = [name for name in needed.names if name not in (*numbers, *table.places)]
    keys += [factor.key for factor in needed.computed_factors]
    return plan_tallies(table, sample.unpruned(), parts, numbers, keys, scorer)


def profile_of(fit: Fit, model: Model) -> tuple[Profile, ColumnFigures]:
    frame, batch = fit.frame, fit.frame.options.batch
    table, groups = frame.as_read, frame.sample.groups
    fitted = np.append(~fit.failures.failed, False)[groups.group_of]
    scorer = Scorer(model, groups._replace(group_of=np.where(fitted, groups.group_of, -1)))
    parts = Grouping()
    if batch:  # the last part takes the rows that belong to no delivery
        count = len(table.levels[batch]) + 1
        parts = Grouping((batch,), count, np.arange(count))
    plan = plan_profile(frame.request, table, fit.design.formula, frame.sample, scorer, parts)
    tallies = run_tallies(table, plan)
    pooled = figures_of(tallies.pooled(), table)
    columns = pooled.columns
    if groups.columns:
        columns = column_figures(table, frame.sample, groups, list(columns))
    columns = {
        name: {n: own[n] for n in COLUMN_FIGURES if n in own} for name, own in columns.items()
    }
    if not batch:
        return Profile(0, _usual(pooled, None), np.zeros(0, np.uint32)), columns
    delivered = np.append(tallies.get("read")[:-1] > 0, False)
    if delivered.sum() < 2:
        hint = "Leave --batch out for a baseline of one delivery."
        raise DataError(f"--batch needs two deliveries or more, and {batch} has fewer", hint=hint)
    history = figures_of(tallies, table, {key: list(own) for key, own in pooled.levels.items()})
    seen = fingerprints(tallies)[delivered & (tallies.get("used") > 0)][-_MOST_FINGERPRINTS:]
    return Profile(int(delivered.sum()), _usual(pooled, (history, delivered)), seen), columns


def column_figures(
    table: Table, sample: Sample, groups: Grouping, names: Sequence[str]
) -> ColumnFigures:
    """One pass. A column of labels has only its gaps."""
    kinds = {name: table.columns[name].kind for name in names if name in table.columns}
    numbers = [name for name in names if kinds.get(name, "text") != "text"]
    keys = [name for name in names if name not in numbers]
    plan = plan_tallies(table, sample.unpruned(), groups, numbers, keys)
    return _of_columns(run_tallies(table, plan))


def figures_of(
    tallies: Tallies, table: Table, labels: Mapping[str, Sequence[str]] | None = None
) -> Figures[Floats]:
    """For each part. The levels are those with these `labels`, or else the common ones."""
    read, used = tallies.get("read"), tallies.get("used")
    paired = np.where(used > 1, tallies.hash_parities == 0, np.nan)
    whole = {"rows": read, "used": used / read, "paired": paired} | _of_errors(tallies)
    columns, levels = _of_columns(tallies), {}
    for name in [*tallies.plan.numbers, *tallies.plan.levels]:
        columns[name]["changes"] = tallies.get("changes", name) / np.maximum(used - 1, 1)
    for key, size in tallies.plan.levels.items():
        counts = tallies.sums.get(("levels", key), np.zeros((len(read), size)))
        shares = np.pad(counts, ((0, 0), (0, 1))) / used[:, None]  # code -1 has no rows
        common = table.levels[key].labels(np.flatnonzero(shares[0] >= COMMON))
        own = list(common if labels is None else labels.get(key, ()))
        levels[key] = dict(zip(own, shares[:, table.levels[key].find(own)].T, strict=True))
    return Figures(whole, columns, levels)


def fingerprints(tallies: Tallies) -> NDArray[np.uint32]:
    """The same for the same rows, in any order."""
    return (tallies.hash_sums >> np.uint64(32)).astype(np.uint32)


def group_noise(tallies: Tallies) -> Floats:
    """(part, group): the root mean square error over the group's own σ; NaN for a small one."""
    assert tallies.plan.scorer is not None
    model, (rows, squares) = tallies.plan.scorer.model, tallies.sums["groups", ""].swapaxes(0, 1)
    judged = (rows >= _LEAST_GROUP_ROWS) & (model.df >= _LEAST_GROUP_DF) & (model.sigma > 0)
    return np.where(judged, np.sqrt(squares / rows) / model.sigma, np.nan)


def _of_columns(tallies: Tallies) -> ColumnFigures:
    plan, read = tallies.plan, tallies.get("read")
    count, mean, squares, low, high = tallies.numbers
    sd = np.where(low == high, 0, np.sqrt(squares / (count - 1)))
    figures = {
        "mean": np.where(low == high, low, np.where(count > 0, mean, np.nan)),
        "sd": np.where(count > 1, sd, np.nan),
        "min": low,
        "max": high,
    }
    columns: ColumnFigures = {
        name: {figure: values[:, number] for figure, values in figures.items()}
        for number, name in enumerate(plan.numbers)
    }
    for name in [*plan.numbers, *plan.gaps]:
        columns.setdefault(name, {})["gaps"] = tallies.get("gaps", name) / read
    return columns


def _of_errors(tallies: Tallies) -> dict[str, Floats]:
    """With weights, noise is that of a row of weight 1, as σ is."""
    scores, rows = tallies.scores, tallies.get("scored")
    weight, bias = scores.weight[:, ERROR], np.where(rows > 0, scores.mean[:, ERROR], np.nan)
    figures = {
        "bias": bias,
        "noise": np.sqrt(scores.squares[:, ERROR] / np.where(rows > 1, rows - 1, np.nan)),
        "correlation": _correlation(scores),
        "weight": weight / rows,
        "response_sd": np.sqrt(scores.squares[:, OBSERVED] / weight),
    }
    if ("groups", "") in tallies.sums:
        figures["worst_group"] = np.fmax.reduce(group_noise(tallies), axis=1)
    return figures


def _correlation(scores: Spreads) -> Floats:
    """Of observed and fitted: var(y - f) = var(y) + var(f) - 2 cov(y, f)."""
    observed, fitted, error = scores.squares.T
    moves = varies(np.sqrt(scores.squares / scores.weight), scores.mean)[:, [OBSERVED, FITTED]]
    correlation = (observed + fitted - error) / 2 / np.sqrt(observed) / np.sqrt(fitted)
    return np.where(moves.all(axis=1), np.clip(correlation, -1, 1), np.nan)


def _usual(
    pooled: Figures[Floats], history: tuple[Figures[Floats], Bools] | None
) -> Figures[Usual]:
    def usual(own: dict[str, Floats], each: dict[str, Floats]) -> dict[str, Usual]:
        ranged = {name: [] if name == "changes" else ends(each[name]) for name in own}
        return {name: Usual(float(own[name][0]), *ranged[name]) for name in own}

    def ends(values: Floats) -> list[float]:
        ordered = np.sort(values[history[1] & np.isfinite(values)]) if history else np.zeros(0)
        trimmed = int(_TRIMMED * len(ordered))
        return [float(ordered[trimmed]), float(ordered[-1 - trimmed])] if len(ordered) else []

    each = history[0] if history else pooled
    return Figures(
        usual(pooled.whole, each.whole),
        {name: usual(own, each.columns[name]) for name, own in pooled.columns.items()},
        {name: usual(own, each.levels[name]) for name, own in pooled.levels.items()},
    )
