"""The formula, the row filter and the command that fit some of a model's terms to the same rows.

A smaller formula would regain the rows in which only the omitted predictors are missing, and its
AIC could not be compared with the others. So the condition of --where is extended to exclude them.
"""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from regcli.declarations import declared_options
from regcli.design.required_columns import required_by
from regcli.hints import Alternatives, Message, shell_word
from regcli.inference.pasteable import spelled, spelled_name
from regcli.models.estimator import Fit
from regcli.options import ModelOptions, ReadOptions

_Terms = tuple[int, ...]  # positions among the terms of the formula


class Refit(NamedTuple):
    """What must change in a request to fit a subset of the terms."""

    formula: str
    where: str | None  # None if the request's own condition already gives the same rows


class Refits:
    """Writes the refits of one fit."""

    def __init__(self, fit: Fit) -> None:
        self._fit = fit
        self._request = fit.frame.request
        self._has_constant = fit.estimates.spans_constant | fit.estimates.has_effects
        self._options = [
            *_arguments(self._request.reading),
            *_arguments(self._request.options._replace(where=None, batch=None)),
        ]
        # Many groups choose the same terms.
        self._formula = cache(self._write_formula)
        self._not_missing = cache(self._conditions_on_missing_values)

    def of(self, terms: _Terms, group: int) -> Refit:
        """Return the refit of some terms to the rows of one group."""
        formula = self._formula(terms, bool(self._has_constant[group]))
        conditions = [*self._conditions_on_group(group), *self._not_missing(terms)]
        if not conditions:
            return Refit(formula, None)
        if self._request.options.where and not self._is_filtered_by_array:
            conditions.insert(0, f"({self._request.options.where})")
        return Refit(formula, " & ".join(conditions))

    def command(self, refit: Refit) -> Message:
        """Return the shell command, which Python shows as the arguments of `fit` that change."""
        # A name that begins with a dash would be taken for an option.
        files = [
            f"./{path}" if path[:1] == "-" and path[1:] else path for path in self._request.data
        ]
        words = ["regress", *files, refit.formula, *self._options]
        where = refit.where or self._request.options.where
        if where:
            words += ["--where", where]

        keywords = f"formula={refit.formula!r}"
        if refit.where and self._is_filtered_by_array:
            keywords += f", with the rows of where= also limited to {refit.where!r}"
        elif refit.where:
            keywords += f", where={refit.where!r}"
        return Message("{}", Alternatives(" ".join(map(shell_word, words)), keywords))

    @property
    def _is_filtered_by_array(self) -> bool:
        return self._request.options.where in self._request.passed_as_arrays

    def _write_formula(self, terms: _Terms, has_constant: bool) -> str:
        """Write the formula with fewer terms, but the same offsets and fixed effects."""
        formula = self._fit.design.formula
        parts = [] if has_constant else ["0"]
        for term in terms:
            parts.append(":".join(spelled(variable.node) for variable in formula.terms[term]))
        parts += [spelled(offset.node) for offset in formula.offsets]
        text = f"{spelled(formula.response.node)} ~ {' + '.join(parts) or '1'}"
        effects = [":".join(map(spelled_name, effect)) for effect in formula.fixed_effects]
        return f"{text} | {' + '.join(effects)}" if effects else text

    def _conditions_on_group(self, group: int) -> list[str]:
        return [
            f"{spelled_name(name)} == {_double_quoted(labels[group])}"
            for name, labels in self._fit.frame.group_labels.items()
            if name not in self._request.passed_as_arrays
        ]

    def _conditions_on_missing_values(self, terms: _Terms) -> list[str]:
        """Exclude the missing values that dropped rows, unless these terms drop them anyway."""
        frame = self._fit.frame
        formula = self._fit.design.formula
        subset = formula._replace(terms=tuple(formula.terms[term] for term in terms))
        required = required_by([subset]) | self._request.required_by_options()
        incomplete = {reason.column for reason in frame.counts.dropped} - required.essential
        computed_factors = required_by(frame.formulas).computed_factors
        expressions_by_key = {factor.key: factor.expression for factor in computed_factors}

        expressions = []
        for rule in frame.row_filter.missing_value_rules:
            names = [name for name in (*rule.numeric, *rule.categorical) if name in incomplete]
            for name in names:
                node = rule.unless_defined or expressions_by_key.get(name)
                expressions.append(spelled(node) if node else self._readable(name))
        return [f"!is.na({expression})" for expression in dict.fromkeys(expressions)]

    def _readable(self, name: str) -> str:
        """Write an expression that is missing where a column is, and that can always be read.

        The column of `C(code)` may mix numbers with text, which only a comparison accepts.
        """
        table = self._fit.frame.table
        as_read = table.categorical_columns.get(name)
        if name in table.columns or (as_read and as_read.kind != "text"):
            return spelled_name(name)
        (label,) = table.levels[name].labels([0])
        return f"{spelled_name(name)} == {_double_quoted(label)}"


def _double_quoted(label: str) -> str:
    """Write a label in double quotes, which are easier to read inside the shell's single quotes."""
    escaped = label.replace("\\", "\\\\").replace('"', '\\"')
    return f'"{escaped}"'


def _arguments(options: ReadOptions | ModelOptions) -> Iterator[str]:
    """Yield the command-line words for the options that differ from their defaults."""
    group: type = type(options)
    for option in declared_options(group):
        value = getattr(options, option.name)
        if value == options._field_defaults[option.name]:
            continue
        if option.kind is bool:
            yield option.flag
            continue
        for text in map(str, value if option.kind is tuple else [value]):
            yield from [f"{option.flag}={text}"] if text.startswith("-") else [option.flag, text]
