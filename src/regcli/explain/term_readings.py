"""Reading the coefficients of a linear model in words: main effects, curves and interactions."""

from collections.abc import Iterator, Sequence
from itertools import islice

from regcli.design.coding import CONSTANT
from regcli.errors import join_words
from regcli.explain.phrases import MOST_LEVELS, Coefficient, FittedTerms, inference_rows, step_in
from regcli.formula.expressions import is_step_function
from regcli.formula.terms import Term, Variable, term_columns
from regcli.hints import Flag, Message
from regcli.rounding import format_short

_MOST_TERMS = 12
_SLOPES = Flag("--slopes")
_OUR_OPENINGS = ("when ", "with ", "within ", "leaving ", "one ", "a 1%", "twice ", "ten ")


def term_paragraphs(fit: FittedTerms) -> Iterator[str]:
    """Yield a paragraph for each curve, main effect and interaction."""
    curves = _find_curves(fit)
    for name, curve_terms in islice(curves.items(), _MOST_TERMS):
        yield _read_curve(fit, name, curve_terms)

    in_curves = {term for curve_terms in curves.values() for term in curve_terms}
    for variable in fit.conditional_effects:
        if (variable,) in in_curves:
            yield _read_conditional_effects(fit, variable)

    terms = [
        term
        for term in fit.coefficients
        if term not in in_curves and not _is_within_higher_interaction(fit, term)
    ]
    for term in terms[:_MOST_TERMS]:
        yield _read_interaction(fit, term) if len(term) > 1 else _read_main_effect(fit, term[0])
    if len(terms) > _MOST_TERMS:
        yield f"The other {len(terms) - _MOST_TERMS} terms read in the same way."


def intercept_paragraphs(fit: FittedTerms) -> list[str]:
    """Return a paragraph that says what the intercept is, if the model has one."""
    if CONSTANT not in fit.rows:
        return []
    value = format_short(fit.rows[CONSTANT]["estimate"])
    text = f"The intercept, {value}, is the fitted {fit.response.label}"
    variables = fit.formula.variables
    origins = dict(fit.origin(variable) for variable in variables)
    if not origins:
        return [f"{text} of every row: its mean."]

    columns = {name.value for variable in variables for name in variable.expression.names()}
    # More origins than columns, as with x and log(x), cannot all hold at once.
    if len(origins) <= min(len(columns), MOST_LEVELS):
        text += f" when {join_words(list(origins))}."
    else:
        text += " when every term is 0."

    ranges = []
    for name in dict.fromkeys(name for name in origins.values() if name):
        low, high = fit.ranges[name]
        ranges.append(
            f"{fit.label(name)} runs from {fit.value(name, low)} to {fit.value(name, high)}"
        )
    if ranges:
        text += (
            f" That lies outside the data ({join_words(ranges, 3)}), so it only anchors the fit."
        )
    return [text]


def _read_main_effect(fit: FittedTerms, variable: Variable) -> str:
    if variable in fit.conditional_effects:
        return _read_conditional_effects(fit, variable)
    coefficients = fit.coefficients[variable,]
    if variable.is_factor:
        return _read_factor(fit, variable, coefficients)

    row = coefficients[0].row
    step = step_in(variable, fit.record.get("units", {}), fit.is_binary(variable), fit.label)
    change = fit.response.change(row["estimate"] * step.size)
    text = f"{_conditions(fit, variable)}{step.phrase} goes with {change} on average"
    return _capitalised(text + fit.change_interval(row, step.size))


def _read_factor(fit: FittedTerms, variable: Variable, coefficients: list[Coefficient]) -> str:
    name = fit.label(variable.label)
    shown = coefficients[:MOST_LEVELS]
    n_hidden = len(coefficients) - len(shown)
    closing = f" The other {n_hidden} levels read likewise." if n_hidden else ""
    if not fit.is_relative[(variable,), variable]:
        values = [
            f"{format_short(row['estimate'])} for {fit.level(parts[0])}" for parts, row in shown
        ]
        return (
            f"With no intercept, each level of {name} has its own: {join_words(values)}.{closing}"
        )

    reference = fit.references[variable.label]
    text = f"{_conditions(fit, variable)}{name} shifts the fit from its baseline, {reference}."
    for parts, row in shown:
        change = fit.response.change(row["estimate"])
        text += f" Level {fit.level(parts[0])} goes with {change}{fit.change_interval(row)}"
    return _capitalised(text) + closing


def _conditions(fit: FittedTerms, variable: Variable) -> str:
    """Return the opening clauses that say what a main effect's coefficient takes for granted."""
    others = [term for term in fit.coefficients if term != (variable,)]
    interactions = [term for term in others if variable in term]
    partners = dict.fromkeys(part for term in interactions for part in term if part != variable)
    columns = set(term_columns((variable,)))
    of_same_column = [
        term for term in others if term not in interactions and columns & set(term_columns(term))
    ]
    involved = {variable, *partners}
    unrelated = [
        term for term in others if involved.isdisjoint(term) and term not in of_same_column
    ]

    clauses = []
    if partners:
        origins = dict(fit.origin(partner) for partner in partners)
        clauses.append(f"when {join_words(list(origins))}")
    if of_same_column:
        clauses.append(f"leaving aside {fit.term_names(of_same_column)}, which moves with it")
    if unrelated:
        clauses.append("with the other predictors held constant")
    if fit.formula.fixed_effects:
        effects = [fit.label(":".join(effect)) for effect in fit.formula.fixed_effects]
        clauses.append(f"within the same {join_words(effects)}")
    return "".join(f"{clause}, " for clause in clauses)


def _capitalised(text: str) -> str:
    """Capitalise a sentence, unless it opens with a user's name, whose case must stay."""
    return text[0].upper() + text[1:] if text.startswith(_OUR_OPENINGS) else text


def _find_curves(fit: FittedTerms) -> dict[str, list[Term]]:
    """Find the columns that enter through several terms of their own, or through a transform."""
    by_column: dict[str, list[Term]] = {}
    for term in fit.coefficients:
        columns = term_columns(term)
        if len(term) == 1 and len(columns) == 1 and not term[0].is_factor:
            by_column.setdefault(columns[0], []).append(term)
    return {
        name: terms for name, terms in by_column.items() if len(terms) > 1 or terms[0][0].transform
    }


def _read_curve(fit: FittedTerms, name: str, terms: Sequence[Term]) -> str:
    """Describe a nonlinear effect. A plain quadratic also gets its slopes and its turning point."""
    if any(is_step_function(term[0].node) for term in terms):
        shape = f"in pieces, through {fit.term_names(terms)}, so the fit jumps"
    else:
        shape = f"as a curve, through {fit.term_names(terms)}, so its slope changes"
    text = f"{fit.label(name)} enters {shape} with its value and no one coefficient describes it."

    estimates = {term[0].key: fit.coefficients[term][0].row["estimate"] for term in terms}
    key = terms[0][0].expression.names()[0].key
    n_uses = sum(name in term_columns(term) for term in fit.formula.terms)
    is_quadratic = set(estimates) == {key, f"{key}^2"} and name in fit.ranges and n_uses <= 2
    if not is_quadratic:
        return Message("{} {} and {} show its shape.", text, Flag("--plot", "effects"), _SLOPES)

    linear = estimates[key]
    square = estimates[f"{key}^2"]
    low, high = fit.ranges[name]
    slopes = [f"{format_short(linear + 2 * square * x)} at {format_short(x)}" for x in (low, high)]
    text += f" The slope of {fit.response.label} runs from {slopes[0]} to {slopes[1]}."
    if square:
        turning_point = -linear / (2 * square)
        extreme = "lowest" if square > 0 else "highest"
        side = "inside" if low <= turning_point <= high else "outside"
        position = f"{fit.label(name)} = {format_short(turning_point)}"
        text += f" The curve is {extreme} at {position}, {side} the data."
    return text


def _is_within_higher_interaction(fit: FittedTerms, term: Term) -> bool:
    return len(term) > 1 and any(set(term) < set(other) for other in fit.coefficients)


def _read_interaction(fit: FittedTerms, term: Term) -> str:
    has_transform = any(variable.transform for variable in term)
    if len(term) > 2 or has_transform or fit.terms_containing(term):
        return Message(
            "Through {}, the link of each of these variables with {} depends on the others. "
            "{} and {} show it.",
            fit.term_names([term]),
            fit.response.name,
            Flag("--at"),
            _SLOPES,
        )
    numeric = [variable for variable in term if not variable.is_factor]
    if len(numeric) == 2:
        return _read_numeric_interaction(fit, term)
    if len(numeric) == 1:
        return _read_slopes_by_level(fit, numeric[0], term)
    return _read_factor_interaction(fit, term)


def _read_numeric_interaction(fit: FittedTerms, term: Term) -> str:
    row = fit.coefficients[term][0].row
    amount = format_short(row["estimate"]) + fit.coefficient_interval(row)
    if all(fit.is_binary(variable) for variable in term):
        first = fit.label(term[0].label)
        second = fit.label(term[1].label)
        return f"The gap for {first} depends on {second}: being 1 in both adds {amount}"

    sloping, partner = sorted(term, key=fit.is_binary)  # a 0/1 variable has no slope to speak of
    if fit.is_binary(partner):
        step = f"where {fit.label(partner.label)} is 1, not 0,"
    else:
        step = f"with each unit of {fit.label(partner.label)}"
    return f"{_slope_depends_on(fit, sloping, partner.label)}: {step} it changes by {amount}"


def _read_factor_interaction(fit: FittedTerms, term: Term) -> str:
    first = fit.label(term[0].label)
    second = fit.label(term[1].label)
    text = f"The differences between levels of {first} depend on {second}."
    for parts, row in fit.coefficients[term][:MOST_LEVELS]:
        text += f" The combination of {fit.level(parts[0])} and {fit.level(parts[1])}"
        text += f" adds {format_short(row['estimate'])}{fit.coefficient_interval(row)}"
    return text


def _read_slopes_by_level(fit: FittedTerms, variable: Variable, term: Term) -> str:
    """Read the interaction of a numeric variable with a factor."""
    (factor,) = [part for part in term if part is not variable]
    main_effect = fit.coefficients.get((variable,))
    # If the variable is in further interactions, only the differences hold everywhere.
    has_whole_slopes = fit.terms_containing((variable,)) == [term]

    text = _slope_depends_on(fit, variable, factor.label) + "."
    for parts, row in fit.coefficients[term][:MOST_LEVELS]:
        (level,) = [part for part in parts if part.level is not None]
        if fit.is_relative[term, level.variable]:
            relation = f"differs from that for {fit.references[factor.label]} by"
            if main_effect and has_whole_slopes:
                slope = main_effect[0].row["estimate"] + row["estimate"]
                relation = f"is {format_short(slope)}, and {relation}"
        else:
            relation = "is" if has_whole_slopes else "adds"
        text += f" For {fit.level(level)} it {relation} {format_short(row['estimate'])}"
        text += fit.coefficient_interval(row)
    return text


def _slope_depends_on(fit: FittedTerms, variable: Variable, partner: str) -> str:
    name = fit.label(variable.label)
    return f"The slope of {name} depends on {fit.label(partner)}, so it has no one value"


def _read_conditional_effects(fit: FittedTerms, variable: Variable) -> str:
    """Read a variable at typical values of its partner, where its coefficient would be at zero."""
    effects = fit.conditional_effects[variable]
    partner = fit.label(effects.partner)
    values = effects.values[fit.group].tolist()
    places = [f"{partner} is {fit.value(effects.partner, value)}" for value in values]
    rows = inference_rows(effects.inference, fit.group)

    rows_by_opening = {}  # values that are rounded alike are read only once
    if variable.is_factor:
        reference = fit.references.get(variable.label)
        name = fit.label(variable.label)
        text = f"Where {places[0]}, near its mean, {name} shifts the fit from {reference}."
        for level, row in zip(effects.levels, rows, strict=True):
            shown = fit.label.level(variable.label, level)
            if shown != reference:
                rows_by_opening[f"Level {shown} goes with"] = row
    else:
        name = fit.label(variable.column_names[0])
        step = f"{name} being 1, not 0," if fit.is_binary(variable) else f"one unit more of {name}"
        text = f"What {step} goes with, on average, depends on {partner}."
        for place, row in zip(places, rows, strict=True):
            rows_by_opening[f"Where {place}:"] = row

    for opening, row in rows_by_opening.items():
        if row["estimate"] is not None:
            text += f" {opening} {fit.response.change(row['estimate'])}{fit.change_interval(row)}"
    return text
