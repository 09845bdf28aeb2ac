"""What a column says that enters through several terms, or through a curve."""

from collections import Counter
from collections.abc import Sequence

from regcli.formula.expressions import moves_in_steps
from regcli.formula.terms import Term, term_columns
from regcli.words.fitted_terms import FittedTerms
from regcli.words.numbers import short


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
    slopes = " to ".join(f"{short(linear + 2 * square * x)} at {short(x)}" for x in (low, high))
    text += f" The slope of {fit.response.label} runs from {slopes}."
    if not square:
        return text
    turn, extreme = -linear / (2 * square), "lowest" if square > 0 else "highest"
    where = "inside" if low <= turn <= high else "outside"
    return f"{text} The curve is {extreme} at {fit.say(name)} = {short(turn)}, {where} the data."
