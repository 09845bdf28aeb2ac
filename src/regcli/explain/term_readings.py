"""What the coefficients of each term say: of a main effect, a curve or an interaction."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice

from regcli.design.coding import CONSTANT
from regcli.errors import join_words
from regcli.explain.phrases import MOST_LEVELS, Estimated, FittedTerms, step_in
from regcli.formula.expressions import moves_in_steps
from regcli.formula.terms import Term, Variable, term_columns
from regcli.results import plain
from regcli.rounding import format_short

_MOST_TERMS = 12
_OUR_OPENINGS = ("when ", "with ", "within ", "leaving ", "one ", "a 1%", "twice ", "ten ")


def find_curves(fit: FittedTerms) -> dict[str, list[Term]]:
    """The columns that enter through several terms of their own, or through a polynomial."""
    found: dict[str, list[Term]] = {}
    for term in fit.estimated:
        if len(term) == len(term_columns(term)) == 1 and not term[0].factor:
            found.setdefault(term_columns(term)[0], []).append(term)
    return {n: terms for n, terms in found.items() if len(terms) > 1 or terms[0][0].transform}


def read_curve(fit: FittedTerms, name: str, terms: Sequence[Term]) -> str:
    steps = any(moves_in_steps(term[0].node) for term in terms)
    how, what = ("in pieces", "the fit jumps") if steps else ("as a curve", "its slope changes")
    text = (
        f"{fit.say(name)} enters {how}, through {fit.named(terms)}, "
        f"so {what} with its value and no one coefficient describes it."
    )
    by_key = {term[0].key: fit.estimated[term][0][1]["estimate"] for term in terms}
    base = terms[0][0].inner.names()[0].key
    uses = Counter(column for term in fit.formula.terms for column in term_columns(term))
    if set(by_key) != {base, f"{base}^2"} or name not in fit.ranges or uses[name] > 2:
        return f"{text} --plot effects and --slopes show its shape."
    linear, square, (low, high) = by_key[base], by_key[f"{base}^2"], fit.ranges[name]
    slopes = " to ".join(
        f"{format_short(linear + 2 * square * x)} at {format_short(x)}" for x in (low, high)
    )
    text += f" The slope of {fit.response.label} runs from {slopes}."
    if not square:
        return text
    turn, extreme = -linear / (2 * square), "lowest" if square > 0 else "highest"
    where = "inside" if low <= turn <= high else "outside"
    return f"{text} The curve is {extreme} at {fit.say(name)} = {format_short(turn)}, {where} the data."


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
        amount = format_short(rows[0][1]["estimate"]) + fit.interval(rows[0][1], None)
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
        text += f" adds {format_short(row['estimate'])}{fit.interval(row, None)}"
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
            own = f"is {format_short(main[0] + row['estimate'])}, and " if main and alone else ""
            relation = f"{own}differs from that for {fit.baselines[factor]} by"
        text += f" For {fit.level(level)} it {relation} {format_short(row['estimate'])}"
        text += fit.interval(row, None)
    return text


def is_inner(fit: FittedTerms, term: Term) -> bool:
    """An interaction within a higher one, which speaks for it."""
    return len(term) > 1 and any(set(term) < set(other) for other in fit.estimated)


def _has_no_one_slope(fit: FittedTerms, variable: Variable, partner: str) -> str:
    name = fit.say(variable.label)
    return f"The slope of {name} depends on {fit.say(partner)}, so it has no one value"


def term_paragraphs(fit: FittedTerms) -> Iterator[str]:
    curves = find_curves(fit)
    curved = {term for terms in curves.values() for term in terms}
    terms = [term for term in fit.estimated if not (term in curved or is_inner(fit, term))]
    yield from (read_curve(fit, name, own) for name, own in islice(curves.items(), _MOST_TERMS))
    yield from (read_inside(fit, variable) for variable in fit.inside if (variable,) in curved)
    for term in terms[:_MOST_TERMS]:
        yield read_interaction(fit, term) if len(term) > 1 else _main_effect(fit, term[0])
    if len(terms) > _MOST_TERMS:
        yield f"The other {len(terms) - _MOST_TERMS} terms read in the same way."


def intercept_paragraphs(fit: FittedTerms) -> Iterator[str]:
    if CONSTANT not in fit.rows:
        return
    value = format_short(fit.rows[CONSTANT]["estimate"])
    text = f"The intercept, {value}, is the fitted {fit.response.label}"
    origins = dict(map(fit.origin, fit.formula.variables))
    if not origins:
        yield f"{text} of every row: its mean."
        return
    columns = {name.value for v in fit.formula.variables for name in v.inner.names()}
    # More origins than columns, as with x and log(x), cannot all hold at once.
    plain = len(origins) <= min(len(columns), MOST_LEVELS)
    text += f" when {join_words(list(origins)) if plain else 'every term is 0'}."
    spans = [
        f"{fit.say(name)} runs from {' to '.join(fit.value(name, end) for end in fit.ranges[name])}"
        for name in dict.fromkeys(filter(None, origins.values()))
    ]
    outside = f" That lies outside the data ({join_words(spans, 3)}), so it only anchors the fit."
    yield text + outside if spans else text


def _main_effect(fit: FittedTerms, variable: Variable) -> str:
    if variable in fit.inside:
        return read_inside(fit, variable)
    rows = fit.estimated[variable,]
    if variable.factor:
        return _factor(fit, variable, rows)
    step, row = (
        step_in(variable, fit.record.get("units", {}), fit.is_binary(variable), fit.say),
        rows[0][1],
    )
    change = fit.response.change(row["estimate"] * step.size)
    text = f"{_conditions(fit, variable)}{step.phrase} goes with {change} on average"
    return _sentence(text + fit.interval(row, step.size))


def _factor(fit: FittedTerms, variable: Variable, rows: Estimated) -> str:
    shown, rest = rows[:MOST_LEVELS], len(rows) - MOST_LEVELS
    more = f" The other {rest} levels read likewise." if rest > 0 else ""
    if not fit.relative[(variable,), variable]:
        own = join_words(
            [f"{format_short(row['estimate'])} for {fit.level(parts[0])}" for parts, row in shown]
        )
        return (
            f"With no intercept, each level of {fit.say(variable.label)} has its own: {own}.{more}"
        )
    text = (
        f"{_conditions(fit, variable)}{fit.say(variable.label)} shifts the fit from its baseline, "
    )
    text += f"{fit.baselines[variable.label]}."
    for (part,), row in shown:
        change = fit.response.change(row["estimate"])
        text += f" Level {fit.level(part)} goes with {change}{fit.interval(row)}"
    return _sentence(text) + more


def _conditions(fit: FittedTerms, variable: Variable) -> str:
    """What a main effect's coefficient takes for granted."""
    others = [term for term in fit.estimated if term != (variable,)]
    crossed = [term for term in others if variable in term]
    partners = dict.fromkeys(part for term in crossed for part in term if part != variable)
    own = set(term_columns((variable,)))
    tied = [term for term in others if term not in crossed and own & set(term_columns(term))]
    clauses = []
    if partners:
        clauses.append(f"when {join_words(list(dict(map(fit.origin, partners))))}")
    if tied:
        clauses.append(f"leaving aside {fit.named(tied)}, which moves with it")
    if any(not set(term) & {variable, *partners} and term not in tied for term in others):
        clauses.append("with the other predictors held constant")
    if effects := [fit.say(":".join(effect)) for effect in fit.formula.effects]:
        clauses.append(f"within the same {join_words(effects)}")
    return "".join(f"{clause}, " for clause in clauses)


def _sentence(text: str) -> str:
    """With a capital, unless it opens with a user's name, whose case is its own."""
    return text[0].upper() + text[1:] if text.startswith(_OUR_OPENINGS) else text
