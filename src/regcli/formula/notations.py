"""Errors for formulas that are written in the notation of another package.

When a formula is refused, `notation_error` looks for the notation of R's data frames, fixest, lfe,
ivreg, dynlm and others. If we fit that model, the error gives the rewritten formula. If we do not,
it says so and names the nearest model. This module is imported only to report an error.
"""

import re
from collections.abc import Container, Iterable, Sequence
from functools import partial

from regcli import limits
from regcli.errors import UsageError
from regcli.formula.expressions import is_condition
from regcli.formula.parser import parse_formula, parse_sides
from regcli.formula.pasted_calls import read_pasted_call
from regcli.formula.rewriting import (
    UNSUPPORTED,
    Rewriting,
    formula_nodes,
    pasteable,
    replace_nodes,
    split_outside_brackets,
    unsupported_error,
)
from regcli.formula.syntax import Node, formula_text, quote_name
from regcli.formula.terms import Formula, Term, expand_formula
from regcli.formula.unknown_functions import translate_functions
from regcli.hints import Flag, Message, join_messages
from regcli.options import BINOMIAL_FAMILIES, ModelOptions

_MAX_CHARACTERS = 5_000  # A longer formula was not pasted, and keeps its plain error.

_DOLLAR = r"(?<![\w.`$])[A-Za-z][\w.]*\$([A-Za-z][\w.]*|`[^`]*`)"
_SUBSCRIPT = r"""(?<![\w.])[A-Za-z][\w.]*\[(?:\[|\s*,\s*)?(["'])([^"']+)\1\]\]?"""
_BRACKETED_FIRST_STAGE = r"\+?\s*\[([^\[\]~]+~[^\[\]~]+)\]"

_UNSUPPORTED_CALLS = {
    "smooth": "s te ti t2 lo",
    "survival": "Surv",
    "nonlinear": "SSasymp SSasympOff SSasympOrig SSbiexp SSfol SSfpl SSgompertz SSlogis SSmicmen "
    "SSweibull",
}
_CATEGORICAL_CALLS = ("ordered", "as.ordered", "factor", "as.factor", "C")
_STEPWISE_CALLS = ("sw", "sw0", "csw", "csw0")
_ABSORBED_I = (
    "If the fixed effects absorb {x}, as in an event study, {plain} gives the same estimates."
)


def notation_error(
    error: UsageError, text: str, options: ModelOptions, columns: Container[str] | None
) -> UsageError:
    """Return a better error for a refused formula, or the same error if it needs no translation.

    `columns` are those of the input if they are known.
    """
    if len(text) > _MAX_CHARACTERS:
        return error
    rewriting = Rewriting(text)
    try:
        function = read_pasted_call(rewriting)
        _remove_data_frames(rewriting, columns)
        _refuse_unsupported(rewriting.text)
        _rewrite_parts(rewriting, function)
        _add_fixed_effects(rewriting)
        _rewrite_dummies(rewriting)
        _rewrite_time_terms(rewriting, options.time)
        formulas = _separate_models(rewriting, options.family)
    except UsageError as refusal:
        return refusal

    if not rewriting.problems:
        return _with_nonlinear_hint(error, text, columns)
    translations = [translate_functions(formula) for formula in formulas]
    remarks = [*rewriting.remarks, *translations[0][1]]
    command = pasteable([formula for formula, _ in translations], rewriting.flags)
    hint = join_messages("\n", [Message("Instead, write:\n  {}", command), *remarks])
    return UsageError(rewriting.problems[0], hint=hint)


# Columns of a data frame


def _remove_data_frames(rewriting: Rewriting, columns: Container[str] | None) -> None:
    """Rewrite `d$x`, `d[["x"]]` and `df['x']` as `x`."""
    # A column may have a dollar sign in its name, so one of them is not enough without a header.
    has_frames = columns is not None or len(re.findall(_DOLLAR, rewriting.text)) > 1

    def plain_names(text: str) -> str:
        text = re.sub(_SUBSCRIPT, lambda match: quote_name(match[2]), text)
        if not (has_frames or rewriting.problems):
            return text
        return re.sub(_DOLLAR, lambda match: match[0 if match[0] in (columns or ()) else 1], text)

    problem = "A formula names columns by themselves, without the name of a data frame."
    rewriting.change(plain_names(rewriting.text), problem)
    rewriting.flags = [
        Flag(flag.name, [*map(plain_names, flag.values)]) for flag in rewriting.flags
    ]


# Models that we do not fit


def _refuse_unsupported(text: str) -> None:
    nodes = formula_nodes(text)
    for kind, functions in _UNSUPPORTED_CALLS.items():
        for node in nodes:
            if node.is_call(*functions.split()):
                raise _unsupported_call_error(kind, node)
    sides = parse_sides(text) if nodes else []
    if len(sides) != 2:
        return

    response, predictors = sides
    if response.is_call(*_CATEGORICAL_CALLS) and not any(map(is_condition, response.args)):
        raise _categorical_response_error(response)
    terms = predictors.args if predictors.kind == "sum" else (predictors,)
    if grouping_terms := [term for term in terms if _grouping(term)]:
        raise _grouped_model_error(text, grouping_terms)


def _unsupported_call_error(kind: str, call: Node) -> UsageError:
    error = unsupported_error(kind, call)
    if kind == "smooth":
        nearest = replace_nodes(call.span.text, _spline_for_smooth)
        error.guidance = Message(
            "The nearest model uses natural cubic splines, whose degrees of freedom you choose, "
            "so its fit differs. For that model, write:\n  {}",
            pasteable([nearest]),
        )
    return error


def _spline_for_smooth(node: Node) -> str | None:
    if not node.is_call(*_UNSUPPORTED_CALLS["smooth"].split()):
        return None
    variables = [arg for arg in node.args if arg.kind not in ("keyword", "number")]
    splines = " * ".join(f"ns({variable.span.excerpt}, 4)" for variable in variables)
    return splines or None


def _categorical_response_error(response: Node) -> UsageError:
    message, nearest = UNSUPPORTED["categories"]
    return UsageError(
        f"The response cannot be written with {response.value}(). {message}",
        span=response.span,
        hint=nearest,
    )


def _grouping(term: Node) -> Node | None:
    """Return g if a term is the random effect `(x | g)` or the stratum `Error(g)`."""
    if term.is_call("Error") and len(term.args) == 1:
        return term.args[0]
    inner = term.args[0] if term.kind == "group" else term
    if term.kind == "group" and inner.kind == "or" and not is_condition(inner.args[0]):
        return inner.args[-1]
    return None


def _grouped_model_error(text: str, grouping_terms: Sequence[Node]) -> UsageError:
    """Refuse random effects or error strata, and offer fixed effects and clustering instead."""
    groups = []
    pooled = text
    for term in grouping_terms:
        grouping = _grouping(term)
        assert grouping is not None
        names = [name.span.excerpt for name in grouping.names()]
        # The innermost stratum of Error(subject/treatment) is the residual.
        groups.append(":".join(names[:1] if term.kind == "call" else names))
        pooled = _replace_term(pooled, term.span.excerpt, "")

    first = grouping_terms[0]
    message = UNSUPPORTED["mixed"][0]
    if first.kind == "call":
        message = "Error() strata are not supported, and neither are other mixed models."
    hint = Message(
        "The nearest model has a fixed effect for each group. For that model, write:\n  {}\n"
        "To keep predictors that are constant within a group, use clustered standard errors:\n  {}",
        pasteable([f"{pooled} | {' + '.join(dict.fromkeys(groups))}"]),
        pasteable([pooled], [Flag("--cluster", groups[0].partition(":")[0].strip("`"))]),
    )
    return UsageError(message, span=first.span, hint=hint)


def _with_nonlinear_hint(
    error: UsageError, text: str, columns: Container[str] | None
) -> UsageError:
    """Add a hint if a formula looks like that of nls(), which names its parameters."""
    nodes = formula_nodes(text)
    if error.span is None or not nodes:
        return error
    predictors = parse_sides(text)[-1]
    is_curved = any(
        node.is_call("exp") or {"/", "^"}.intersection(node.operators) for node in predictors.walk()
    )
    names = list(dict.fromkeys(name.value for name in predictors.names()))
    if columns is None:
        # The error is about arithmetic, which I() would not put right if there are parameters.
        has_parameters = len(names) > 2 and "I()" in (error.guidance or "")
    else:
        unknown = [name for name in names if name not in columns]
        has_parameters = len(unknown) > 1
    if is_curved and has_parameters:
        message, nearest = UNSUPPORTED["nonlinear"]
        condition = "Every name in a formula must be a column, and not a parameter to estimate."
        lines = [error.guidance, f"{condition} {message}", nearest]
        error.guidance = join_messages("\n", filter(None, lines))
    return error


# The parts after |


def _rewrite_parts(rewriting: Rewriting, function: str | None) -> None:
    """Rewrite the instruments of linearmodels, ivreg and plm, and the parts of felm."""
    if first_stage := re.search(_BRACKETED_FIRST_STAGE, rewriting.text):
        rest = rewriting.text.replace(first_stage[0], "").strip()
        rest = re.sub(r"~\s*\+", "~", rest) + (" 1" if rest.endswith("~") else "")
        problem = "Instruments go after a |, and not in square brackets."
        rewriting.change(f"{rest} | {first_stage[1].strip()}", problem)
        return

    model, *parts = split_outside_brackets(rewriting.text, "|")
    if function in ("ivreg", "dynlm", "plm") and len(parts) == 1:
        rewriting.text = _instrumented(model, parts[0]) or rewriting.text
    elif len(parts) in (2, 3) and (parts[1] == "0" or re.fullmatch(r"\(.*~.*\)", parts[1])):
        _rewrite_felm(rewriting, model, *parts)
    elif len(parts) == 2 and len(split_outside_brackets(rewriting.text, "~")) == 2:
        rewriting.change(
            f"{model} | {parts[0]} ~ {parts[1]}",
            "The formula has too many parts separated by |.",
            "That reads the parts as R's ivreg does: exogenous | endogenous | instruments. For "
            "two fixed effects, join them with +, as in y ~ x | firm + year.",
        )


def _add_fixed_effects(rewriting: Rewriting) -> None:
    """Put the fixed effects that a call asked for after the predictors, and before instruments."""
    if rewriting.fixed_effects:
        model, *first_stage = split_outside_brackets(rewriting.text, "|")
        rewriting.text = " | ".join([model, rewriting.fixed_effects, *first_stage])


def _rewrite_felm(
    rewriting: Rewriting, model: str, effects: str, first_stage: str, clusters: str = "0"
) -> None:
    """Rewrite `y ~ x | effects | (d1 | d2 ~ z) | clusters`, in which an unused part is 0."""
    parts = [model] if effects == "0" else [model, effects]
    if first_stage != "0":
        instrumented, _, instruments = first_stage[1:-1].partition("~")
        joined = " + ".join(split_outside_brackets(instrumented, "|"))
        parts.append(f"{joined} ~ {instruments.strip()}")
    if clusters != "0":
        names = [name.strip("`") for name in split_outside_brackets(clusters, "+")]
        rewriting.flags.append(Flag("--cluster", names))
    rewriting.change(" | ".join(parts), "The parts of this formula are those of R's felm().")


def ivreg_hint(text: str) -> str | None:
    """Say how to write a formula, if its one part after | can be the instruments of R's ivreg."""
    model, *parts = split_outside_brackets(text, "|")
    if len(parts) != 1 or len(split_outside_brackets(text, "~")) != 2:
        return None
    formula = _instrumented(model, parts[0])
    if formula is None:
        return None
    return Message(
        "If the columns after the | are instruments, as in R's ivreg, write: {}",
        pasteable([formula]),
    )


def _expand_translated(text: str) -> Formula:
    """Parse and expand a formula that may use other packages' functions."""
    translated = translate_functions(text)[0]
    return expand_formula(parse_formula(translated))


def _instrumented(model: str, exogenous_text: str) -> str | None:
    """Translate ivreg's `y ~ x + d | x + z`, which lists all exogenous terms after the |."""
    response, _, predictors = model.partition("~")
    first_stage_text = replace_nodes(
        f"{response}~ {exogenous_text}",
        lambda node: f"({predictors})" if node.kind == "dot" else None,
    )
    try:
        second_stage = _expand_translated(model)
        first_stage = _expand_translated(first_stage_text)
    except UsageError:
        return None

    regressors = _term_texts(second_stage.terms)
    listed = _term_texts(first_stage.terms)
    exogenous = [text for key, text in regressors.items() if key in listed]
    instrumented = [text for key, text in regressors.items() if key not in listed]
    instruments = [text for key, text in listed.items() if key not in regressors]
    if not (instrumented and instruments) or first_stage.intercept != second_stage.intercept:
        return None
    exogenous += [formula_text(offset.node) for offset in second_stage.offsets]
    if not second_stage.intercept:
        exogenous.insert(0, "0")
    return (
        f"{formula_text(second_stage.response.node)} ~ {' + '.join(exogenous) or 1} | "
        f"{' + '.join(instrumented)} ~ {' + '.join(instruments)}"
    )


def _term_texts(terms: Iterable[Term]) -> dict[frozenset[str], str]:
    """Return the text of each term, by the keys of its variables."""
    return {
        frozenset(part.key for part in term): ":".join(formula_text(part.node) for part in term)
        for term in terms
    }


# The terms of fixest and dynlm


def _rewrite_dummies(rewriting: Rewriting) -> None:
    """Rewrite fixest's i(), and its varying slopes `| firm[x]`."""
    model, *parts = split_outside_brackets(rewriting.text, "|")
    added_terms = split_outside_brackets(model.partition("~")[2], "+")
    text = replace_nodes(rewriting.text, partial(_dummies_for_i, rewriting, added_terms))
    rewriting.change(text, "There is no function named i(). C() makes a column categorical.")

    slopes = re.findall(r"([\w.]+)\[([A-Za-z][\w.]*)\]", parts[0]) if parts else []
    if slopes:
        model, effects, *others = split_outside_brackets(rewriting.text, "|")
        terms = [f"C({group}):{x}" for group, x in slopes]
        effects = re.sub(r"\[[\w.]+\]", "", effects)
        text = " | ".join([" + ".join([model, *terms]), effects, *others])
        rewriting.change(text, "A fixed effect cannot have a slope. Write it as an interaction.")


def _dummies_for_i(rewriting: Rewriting, added_terms: Sequence[str], node: Node) -> str | None:
    """Rewrite `i(f)`, `i(f, ref = r)`, `i(f, x)` or `i(f, x, ref = r)`."""
    if not node.is_call("i") or not node.args:
        return None
    factor = node.args[0].span.excerpt
    arguments = {}
    for arg in node.args[1:]:
        if arg.kind == "keyword":
            arguments[arg.value] = arg.args[0]
        else:
            arguments["var" if arg.names() else "ref"] = arg
    reference = arguments.pop("ref", None)
    variable = arguments.pop("var", None)
    if arguments or (reference and reference.kind not in ("number", "text", "unary")):
        return None

    level = reference.span.excerpt if reference else None
    dummies = f"C({factor}, ref={level})" if level else f"C({factor})"
    if variable is None:
        return dummies
    x = variable.span.excerpt
    plain = f"{dummies}:I({x})" if variable.operators else f"{dummies}:{x}"
    if level is None or x in added_terms:
        return plain
    # Without its main effect, x would get a slope at the reference level, which fixest leaves out.
    rewriting.remarks.append(_ABSORBED_I.format(x=x, plain=plain))
    return f"{dummies}:ifelse({factor} == {level}, 0, {x})"


def _rewrite_time_terms(rewriting: Rewriting, column: str | None) -> None:
    """Rewrite dynlm's trend() and season(), which take their times from the series itself."""
    time = quote_name(column) if column else "TIME"
    n_problems = len(rewriting.problems)
    rewriting.change(
        replace_nodes(rewriting.text, lambda node: time if node.is_call("trend") else None),
        "There is no function named trend(). The time column itself is a linear trend.",
        "dynlm counts its trend in years from the start of the series, so its intercept differs. "
        "With a column of dates, the slope here is per day.",
    )
    season = f"C(month({time}))"
    rewriting.change(
        replace_nodes(rewriting.text, lambda node: season if node.is_call("season") else None),
        "There is no function named season(). Seasonal dummies come from a column of dates.",
        "If a column has the number of the month or the quarter, use C() of that column instead.",
    )
    if len(rewriting.problems) > n_problems and not column:
        rewriting.remarks.append("Replace TIME by the name of the time column.")


# Several models in one formula


def _separate_models(rewriting: Rewriting, family: str | None) -> list[str]:
    """Return a formula for each response in c() or cbind(), and each step of sw() or csw()."""
    formulas = [rewriting.text]
    response, tilde, right_side = rewriting.text.partition("~")
    responses = re.fullmatch(r"(?s)(c|cbind)\((.*)\)", response.strip())
    families = {family, *(flag.values[0] for flag in rewriting.flags if flag.name == "--family")}
    if responses and tilde:
        names = split_outside_brackets(responses[2], ",")
        may_be_counts = responses[1] == "cbind" and len(names) == 2
        if not may_be_counts or families.isdisjoint(BINOMIAL_FAMILIES):
            formulas = [f"{name} ~{right_side}" for name in names]
            _note_several_responses(rewriting, may_be_counts)
            _require_few_models(rewriting, len(formulas))

    for node in formula_nodes(rewriting.text):
        if node.is_call(*_STEPWISE_CALLS):
            rewriting.problems.append(
                f"There is no function named {node.value}(). Give a formula for each model."
            )
            steps = _steps(node)
            _require_few_models(rewriting, len(formulas) * len(steps))
            formulas = [
                _replace_term(formula, node.span.excerpt, step)
                for formula in formulas
                for step in steps
            ]
    return formulas


def _require_few_models(rewriting: Rewriting, n_models: int) -> None:
    """Refuse without a rewritten command if that would be too long to read."""
    if n_models > limits.TABLE_COLUMNS:
        raise UsageError(rewriting.problems[-1])


def _note_several_responses(rewriting: Rewriting, may_be_counts: bool) -> None:
    rewriting.problems.append(
        "Multivariate regression is not supported. A formula has one response."
    )
    rewriting.remarks.append(
        "Separate fits have the same coefficients as a multivariate fit, but no joint tests."
    )
    if may_be_counts:
        rewriting.remarks.append(
            Message(
                "If the two columns count successes and failures, keep the formula and add {}.",
                Flag("--family", "logit"),
            )
        )


def _steps(call: Node) -> list[str]:
    """Return the terms of each model that a call to sw(), csw(), sw0() or csw0() stands for."""
    terms = [arg.span.excerpt for arg in call.args]
    if call.value.startswith("c"):
        terms = [" + ".join(terms[: count + 1]) for count in range(len(terms))]
    return ["", *terms] if call.value.endswith("0") or not terms else terms


def _replace_term(formula: str, term: str, terms: str) -> str:
    """Replace a term by some others. With no others, its + or its | goes too."""
    if terms:
        return formula.replace(term, terms, 1)
    marked = formula.replace(term, "\0", 1)
    return re.sub(r"\s*\+\s*\x00|\x00\s*\+\s*|\s*\|\s*\x00(?!\s*\+)", "", marked).replace("\0", "1")
