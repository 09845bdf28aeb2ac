"""What an interaction says, and its variables at values inside the data."""

from regcli.formula.terms import Term
from regcli.formula.variables import Variable
from regcli.results.records import plain
from regcli.words.fitted_terms import MOST_LEVELS, Estimated, FittedTerms
from regcli.words.numbers import short


def read_interaction(fit: FittedTerms, term: Term) -> str:
    numeric, rows = [v for v in term if not v.factor], fit.estimated[term]
    if len(term) > 2 or any(variable.transform for variable in term) or fit.sharing(term):
        return (
            f"Through {fit.named([term])}, the link of each of these variables with "
            f"{fit.response.name} depends on the others. --at and --slopes show it."
        )
    if len(numeric) == 1:
        return _slopes_by_level(fit, numeric[0], term, rows)
    first, second = (fit.say(variable.label) for variable in term)
    if numeric:
        amount = short(rows[0][1]["estimate"]) + fit.interval(rows[0][1], None)
        if all(map(fit.is_binary, numeric)):
            return f"The gap for {first} depends on {second}: being 1 in both adds {amount}"
        slope, other = sorted(numeric, key=fit.is_binary)
        step = f"with each unit of {fit.say(other.label)}"
        step = f"where {fit.say(other.label)} is 1, not 0," if fit.is_binary(other) else step
        text = _has_no_one_slope(fit, slope, other.label)
        return f"{text}: {step} it changes by {amount}"
    text = f"The differences between levels of {first} depend on {second}."
    for parts, row in rows[:MOST_LEVELS]:
        text += f" The combination of {fit.level(parts[0])} and {fit.level(parts[1])}"
        text += f" adds {short(row['estimate'])}{fit.interval(row, None)}"
    return text


def read_inside(fit: FittedTerms, variable: Variable) -> str:
    partner, values, levels, inference = fit.inside[variable]
    figures = (plain(name, own[fit.group]) for name, own in inference.items())
    rows = [dict(zip(inference, own, strict=True)) for own in zip(*figures, strict=True)]
    at = [f"{fit.say(partner)} is {fit.value(partner, own)}" for own in values[fit.group].tolist()]
    if variable.factor:
        baseline = fit.baselines.get(variable.label)
        levels = [fit.say.level(variable.label, level) for level in levels]
        text = f"Where {at[0]}, near its mean, "
        text += f"{fit.say(variable.label)} shifts the fit from {baseline}."
        leads = [f"Level {level} goes with" for level in levels]
        rows = [
            {"estimate": None} if n == baseline else r for n, r in zip(levels, rows, strict=True)
        ]
    else:
        name = variable.names[0]
        step = f"{fit.say(name)} being 1, not 0," if fit.is_binary(variable) else None
        text = f"What {step or f'one unit more of {fit.say(name)}'} goes with, on average, "
        text += f"depends on {fit.say(partner)}."
        leads = [f"Where {own}:" for own in at]
    for lead, row in dict(zip(leads, rows, strict=True)).items():
        if row["estimate"] is not None:
            text += f" {lead} {fit.response.change(row['estimate'])}{fit.interval(row)}"
    return text


def _slopes_by_level(fit: FittedTerms, variable: Variable, term: Term, rows: Estimated) -> str:
    (factor,) = (part.label for part in term if part is not variable)
    main = [row["estimate"] for _, row in fit.estimated.get((variable,), [])]
    text = _has_no_one_slope(fit, variable, factor) + "."
    alone = fit.sharing((variable,)) == [term]  # or else only differences hold everywhere
    for parts, row in rows[:MOST_LEVELS]:
        (level,) = (part for part in parts if part.level is not None)
        relation = "is" if alone else "adds"
        if fit.relative[term, level.variable]:
            own = f"is {short(main[0] + row['estimate'])}, and " if main and alone else ""
            relation = f"{own}differs from that for {fit.baselines[factor]} by"
        text += f" For {fit.level(level)} it {relation} {short(row['estimate'])}"
        text += fit.interval(row, None)
    return text


def is_inner(fit: FittedTerms, term: Term) -> bool:
    """An interaction within a higher one, which speaks for it."""
    return len(term) > 1 and any(set(term) < set(other) for other in fit.estimated)


def _has_no_one_slope(fit: FittedTerms, variable: Variable, partner: str) -> str:
    name = fit.say(variable.label)
    return f"The slope of {name} depends on {fit.say(partner)}, so it has no one value"
