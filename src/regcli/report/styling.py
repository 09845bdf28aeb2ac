"""--label, --keep and --drop, matched with the names that some fits have."""

import re
from collections.abc import Callable, Collection, Container, Iterator, Mapping, Sequence
from contextlib import suppress

from regcli import limits
from regcli.design.coding import Part
from regcli.design.column_plan import column_names
from regcli.design.design import Design
from regcli.design.naming import coefficient_index, term_index
from regcli.errors import Span, UsageError, quoted, suggestion
from regcli.formula.parser import parse_derived, parse_list
from regcli.formula.syntax import Node, looks_derived, spell
from regcli.formula.terms import Variable, term_label
from regcli.glossary import ALIASES, STATISTIC_NAMES
from regcli.models.estimator import Fit
from regcli.options import TableStyle
from regcli.results import Labels, Report

_RAISED = {"2": "²", "3": "³"}


def styled(report: Report, fits: Sequence[Fit], style: TableStyle) -> Report:
    _require_figures(style.statistics or ())
    columns = sum(fit.frame.groups for fit in fits)
    known = {name for fit in fits for name in _known_names(fit)}
    texts = _resolved(
        style.label, known | {f"({n + 1})" for n in range(min(columns, limits.TABLE_COLUMNS))}
    )
    kept, dropped = (
        _matches(own, [fit.design for fit in fits]) for own in (style.keep, style.drop)
    )
    models = []
    for results, fit, keep, drop in zip(report.models, fits, kept, dropped, strict=True):
        results = results._replace(labels=_Namer(texts).labels(fit))
        if style.keep or style.drop:
            names = keep if style.keep else dict.fromkeys(fit.design.coding.names, 0)
            shown = {name: place for name, place in names.items() if name not in drop}
            results = results._replace(
                shown=shown,
                not_shown=_hidden_terms(fit.design, shown),
                shown_factors=_factors_in(fit.design, shown),
            )
        models.append(results)
    return report._replace(models=models)


def _require_figures(names: Sequence[str]) -> None:
    for name in (name for name in names if name not in STATISTIC_NAMES):
        hint = suggestion(ALIASES.get(name.lower(), name), STATISTIC_NAMES, "keys")
        raise UsageError(f"--stats knows no figure {quoted(name)}", hint=hint)


def _factors(fit: Fit) -> dict[str, Sequence[str]]:
    """Their levels, by their labels. The columns of --by count too."""
    variables = (variable for variable in fit.design.formula.variables if variable.factor)
    factors = {variable.label: fit.design.factors[variable.key].labels for variable in variables}
    return {**fit.frame.group_labels, **factors}


def _known_names(fit: Fit) -> Iterator[str]:
    design, table = fit.design, fit.frame.table
    formula = design.formula.first_stage
    yield from (*table.columns, *table.levels, *design.coding.names, *STATISTIC_NAMES)
    yield from (variable.label for variable in (formula.response, *formula.variables))
    yield from map(term_label, formula.terms)
    yield from map(":".join, formula.effects)
    for factor, levels in _factors(fit).items():
        yield from (name for level in levels for name in (level, f"{factor}[{level}]"))


def _resolved(pairs: Sequence[str], known: Collection[str]) -> dict[str, str]:
    """The texts by name. Both may hold an =, so each way to cut the pair is tried."""
    by_fold, texts = {"".join(name.split()).casefold(): name for name in sorted(known)}, {}
    for pair in pairs:
        for cut in (match.start() for match in re.finditer("=", pair)):
            (name,) = column_names([pair[:cut].strip()])
            found = name if name in known else by_fold.get("".join(name.split()).casefold())
            if found is not None:
                texts[found] = pair[cut + 1 :].strip()
                break
        else:
            name = pair.partition("=")[0].strip()
            names = sorted(own for own in known if own.isprintable() and own not in STATISTIC_NAMES)
            message = f"--label finds no column, level or term {quoted(name)}"
            raise UsageError(message, hint=suggestion(name, names, "names"))
    return texts


class _Namer:
    """A name without a label of its own takes those of its parts: log(Wage), Sex: female × Age."""

    def __init__(self, texts: Mapping[str, str]) -> None:
        self._texts = texts

    def labels(self, fit: Fit) -> Labels:
        if not self._texts:
            return Labels()
        formula, coding = fit.design.formula.first_stage, fit.design.coding
        names = {name: self._column(name) for name in (*fit.frame.table.columns, *self._texts)}
        variables = (formula.response, *formula.variables)
        trees = (offset.node.walk() for offset in (*variables, *fit.design.formula.offsets))
        inner = (node for tree in trees for node in tree if node.kind != "number")
        names |= {node.label: spell(node, self._column) for node in inner}
        names |= {variable.label: self._variable(variable) for variable in variables}
        names |= {
            term_label(t): self._product(list(map(Part, t)), self._whole) for t in formula.terms
        }
        names |= {
            name: self._product(parts, self._part)
            for name, parts in zip(coding.names, coding.columns, strict=True)
            if parts
        }
        names |= {
            ":".join(effect): " × ".join(map(self._column, effect)) for effect in formula.effects
        }
        levels = {
            (factor, level): text
            for factor, each in _factors(fit).items()
            for level in each
            if (text := self._texts.get(f"{factor}[{level}]", self._texts.get(level)))
        }
        return Labels(names | dict(self._texts), levels)

    def _column(self, name: str) -> str:
        if name not in self._texts and looks_derived(name):
            with suppress(UsageError):
                return spell(parse_derived(name, constant_pi=False), self._column)
        return self._texts.get(name, name)

    def _variable(self, variable: Variable) -> str:
        node = variable.inner if variable.factor else variable.node
        text = spell(node, self._column)
        if text != spell(node, str):  # it is then for a reader, who needs no I() or ^
            text = spell(node.args[0], self._column) if node.is_call("I") else text
            text = re.sub(r"\^([23])(?![\d.])", lambda power: _RAISED[power[1]], text)
        return self._texts.get(variable.label, text)

    def _whole(self, part: Part) -> str:
        return self._variable(part.variable)

    def _part(self, part: Part) -> str:
        if part.label in self._texts:
            return self._texts[part.label]
        name = self._variable(part.variable)
        if part.level is None:
            return name if part.subscript is None else f"{name}[{part.subscript}]"
        text = f"{name}: {self._texts.get(part.level, part.level)}"
        return part.label if text == f"{part.variable.label}: {part.level}" else text

    def _product(self, parts: Sequence[Part], name: Callable[[Part], str]) -> str:
        names = list(map(name, parts))
        unchanged = all(n in (p.label, p.variable.label) for n, p in zip(names, parts, strict=True))
        return (":" if unchanged else " × ").join(names)


def _matches(texts: Sequence[str], designs: Sequence[Design]) -> list[dict[str, int]]:
    """For each design: the coefficients that the texts name, and which of the texts that is."""
    found: list[dict[str, int]] = [{} for _ in designs]
    indexes = [(coefficient_index(own), term_index(own)) for own in designs]
    known = dict.fromkeys(label for pair in indexes for own in pair for label in own.labels)
    for place, node in enumerate(node for text in texts for node in _nodes(text, known)):
        is_known = False
        for design, (coefficients, terms), own in zip(designs, indexes, found, strict=True):
            column_index, term = coefficients.find(node), terms.find(node)
            column_indices = (
                [column_index] if term is None else design.coding.term_indices[term].tolist()
            )
            for column_index in (
                column_index for column_index in column_indices if column_index is not None
            ):
                own.setdefault(design.coding.names[column_index], place)
                is_known = True
        if not is_known:
            name = node.value if node.kind == "text" else node.label
            hint = suggestion(name, known, "terms")
            raise UsageError(f"no formula has the term {quoted(name)}", hint=hint)
    return found


def _nodes(text: str, known: Container[str]) -> list[Node]:
    """A name as it is shown, or else a list of terms."""
    return [Node("text", Span(text, 0, len(text)), text)] if text in known else parse_list(text)


def _hidden_terms(design: Design, shown: Container[str]) -> list[str]:
    hidden: list[str] = []
    for term, column_indices in zip(design.formula.terms, design.coding.term_indices, strict=True):
        own = [
            design.coding.names[column_index]
            for column_index in column_indices
            if design.coding.names[column_index] not in shown
        ]
        hidden += [term_label(term)] if len(own) == len(column_indices) else own
    return hidden


def _factors_in(design: Design, shown: Container[str]) -> set[str]:
    columns = zip(design.coding.names, design.coding.columns, strict=True)
    return {part.variable.label for name, parts in columns if name in shown for part in parts}
