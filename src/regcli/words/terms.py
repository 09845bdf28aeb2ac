"""What each term's coefficients say, given the other terms that it is tied to."""

from collections.abc import Iterator
from itertools import islice

from regcli.design.slots import CONSTANT
from regcli.errors import listed
from regcli.formula.terms import term_columns
from regcli.formula.variables import Variable
from regcli.words.curves import find_curves, read_curve
from regcli.words.fitted_terms import MOST_LEVELS, Estimated, FittedTerms
from regcli.words.interactions import is_inner, read_inside, read_interaction
from regcli.words.numbers import short
from regcli.words.scales import step_in

_MOST_TERMS = 12
_OUR_OPENINGS = ("when ", "with ", "within ", "leaving ", "one ", "a 1%", "twice ", "ten ")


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
    value = short(fit.rows[CONSTANT]["estimate"])
    text = f"The intercept, {value}, is the fitted {fit.response.label}"
    origins = dict(map(fit.origin, fit.formula.variables))
    if not origins:
        yield f"{text} of every row: its mean."
        return
    columns = {name.value for v in fit.formula.variables for name in v.inner.names()}
    # More origins than columns, as with x and log(x), cannot all hold at once.
    plain = len(origins) <= min(len(columns), MOST_LEVELS)
    text += f" when {listed(list(origins)) if plain else 'every term is 0'}."
    spans = [
        f"{fit.say(name)} runs from {' to '.join(fit.value(name, end) for end in fit.ranges[name])}"
        for name in dict.fromkeys(filter(None, origins.values()))
    ]
    outside = f" That lies outside the data ({listed(spans, 3)}), so it only anchors the fit."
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
        own = listed(
            [f"{short(row['estimate'])} for {fit.level(parts[0])}" for parts, row in shown]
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
        clauses.append(f"when {listed(list(dict(map(fit.origin, partners))))}")
    if tied:
        clauses.append(f"leaving aside {fit.named(tied)}, which moves with it")
    if any(not set(term) & {variable, *partners} and term not in tied for term in others):
        clauses.append("with the other predictors held constant")
    if effects := [fit.say(":".join(effect)) for effect in fit.formula.effects]:
        clauses.append(f"within the same {listed(effects)}")
    return "".join(f"{clause}, " for clause in clauses)


def _sentence(text: str) -> str:
    """With a capital, unless it opens with a user's name, whose case is its own."""
    return text[0].upper() + text[1:] if text.startswith(_OUR_OPENINGS) else text
