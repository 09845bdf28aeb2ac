"""What each term's coefficients say, given the other terms that it is tied to."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from regcli.design.coding import Part
from regcli.design.design import Design
from regcli.design.slots import CONSTANT
from regcli.errors import listed
from regcli.formula.expressions import moves_in_steps
from regcli.formula.terms import Term, term_columns, term_label
from regcli.formula.variables import Variable
from regcli.numeric.arrays import Floats
from regcli.numeric.tolerances import has_binary_variance
from regcli.results.records import Record, plain
from regcli.sources.cells import dates
from regcli.words.numbers import percent, short
from regcli.words.origins import numeric_origin, zero_at
from regcli.words.scales import OPEN_DIRECTION, Response, step_in

_MOST_TERMS, _MOST_LEVELS = 12, 6
_OUR_OPENINGS = ("only ", "with ", "within ", "leaving ", "one ", "a 1%", "twice ", "ten ")
Estimated = list[tuple[tuple[Part, ...], Record]]


class Inside(NamedTuple):
    """A crossed variable's slopes, or its levels' shifts, at values inside the data."""

    partner: str
    values: Floats  # (group, value) of the partner
    levels: Sequence[str]  # none for a slope
    inference: Mapping[str, Floats]


class TermReader:
    def __init__(
        self,
        design: Design,
        record: Record,
        group: int,
        ranges: Mapping[str, tuple[float, float]],
        kinds: Mapping[str, str],
        inside: Mapping[Variable, Inside],
    ) -> None:
        self.inside, self.group = inside, group
        self.record, self.ranges, self.kinds = record, ranges, kinds
        self.formula, coding = design.formula, design.coding
        self.response = Response(self.formula.response)
        self.baselines = {row["factor"]: row["level"] for row in record["baselines"]}
        self.relative = {key: own[group] for key, own in design.relative_to_baseline().items()}
        slots = zip(np.flatnonzero(coding.active[group]), record["coefficients"], strict=True)
        self.rows = {int(slot): row for slot, row in slots if row["estimate"] is not None}
        self.estimated: dict[Term, Estimated] = {}
        for coded in coding.terms:
            if own := sorted(set(coded.slots.ravel().tolist()) & set(self.rows)):
                self.estimated[coded.term] = [(coding.columns[s], self.rows[s]) for s in own]

    def paragraphs(self) -> Iterator[str]:
        curves = self.curves()
        curved = {term for terms in curves.values() for term in terms}
        terms = [term for term in self.estimated if not (term in curved or self.is_inner(term))]
        yield from (self.curve(name, own) for name, own in islice(curves.items(), _MOST_TERMS))
        yield from (self.read_inside(own) for own in self.inside if (own,) in curved)
        for term in terms[:_MOST_TERMS]:
            yield self.interaction(term) if len(term) > 1 else self.main_effect(term[0])
        if len(terms) > _MOST_TERMS:
            yield f"The other {len(terms) - _MOST_TERMS} terms read in the same way."

    def intercept(self) -> Iterator[str]:
        if CONSTANT not in self.rows:
            return
        value = short(self.rows[CONSTANT]["estimate"])
        text = f"The intercept, {value}, is the fitted {self.response.label}"
        origins = dict(map(self.origin, self.formula.variables))
        if not origins:
            yield f"{text} of every row: its mean."
            return
        columns = {name.value for v in self.formula.variables for name in v.inner.names()}
        # More origins than columns, as with x and log(x), cannot all hold at once.
        plain = len(origins) <= min(len(columns), _MOST_LEVELS)
        text += f" when {listed(list(origins)) if plain else 'every term is 0'}."
        spans = [
            f"{name} runs from {' to '.join(self.value(name, end) for end in self.ranges[name])}"
            for name in dict.fromkeys(filter(None, origins.values()))
        ]
        outside = f" That lies outside the data ({listed(spans, 3)}), so it only anchors the fit."
        yield text + outside if spans else text

    def main_effect(self, variable: Variable) -> str:
        if variable in self.inside:
            return self.read_inside(variable)
        rows = self.estimated[variable,]
        if variable.factor:
            return self.factor(variable, rows)
        step, row = (
            step_in(variable, self.record.get("units", {}), self.is_binary(variable)),
            rows[0][1],
        )
        change = self.response.change(row["estimate"] * step.size)
        text = f"{self.conditions(variable)}{step.phrase} goes with {change} on average"
        return _sentence(text + self.interval(row, step.size))

    def read_inside(self, variable: Variable) -> str:
        partner, values, levels, inference = self.inside[variable]
        figures = (plain(name, own[self.group]) for name, own in inference.items())
        rows = [dict(zip(inference, own, strict=True)) for own in zip(*figures, strict=True)]
        at = [f"{partner} is {self.value(partner, own)}" for own in values[self.group].tolist()]
        if variable.factor:
            baseline = self.baselines.get(variable.label)
            text = f"Where {at[0]}, near its mean, {variable.label} shifts the fit from {baseline}."
            leads = [f"Level {level} goes with" for level in levels]
            rows = [
                {"estimate": None} if n == baseline else r
                for n, r in zip(levels, rows, strict=True)
            ]
        else:
            name = variable.names[0]
            step = f"{name} being 1, not 0," if self.is_binary(variable) else None
            text = f"What {step or f'one unit more of {name}'} goes with, on average, "
            text += f"depends on {partner}."
            leads = [f"Where {own}:" for own in at]
        for lead, row in dict(zip(leads, rows, strict=True)).items():
            if row["estimate"] is not None:
                text += f" {lead} {self.response.change(row['estimate'])}{self.interval(row)}"
        return text

    def factor(self, variable: Variable, rows: Estimated) -> str:
        shown, rest = rows[:_MOST_LEVELS], len(rows) - _MOST_LEVELS
        more = f" The other {rest} levels read likewise." if rest > 0 else ""
        if not self.relative[(variable,), variable]:
            own = listed([f"{short(row['estimate'])} for {parts[0].level}" for parts, row in shown])
            return f"With no intercept, each level of {variable.label} has its own: {own}.{more}"
        text = f"{self.conditions(variable)}{variable.label} shifts the fit from its baseline, "
        text += f"{self.baselines[variable.label]}."
        for (part,), row in shown:
            change = self.response.change(row["estimate"])
            text += f" Level {part.level} goes with {change}{self.interval(row)}"
        return _sentence(text) + more

    def interaction(self, term: Term) -> str:
        numeric, rows = [v for v in term if not v.factor], self.estimated[term]
        if len(term) > 2 or any(variable.transform for variable in term) or self.sharing(term):
            return (
                f"Through {term_label(term)}, the link of each of these variables with "
                f"{self.response.name} depends on the others. --at and --slopes show it."
            )
        if len(numeric) == 1:
            return self.slopes_by_level(numeric[0], term, rows)
        first, second = (variable.label for variable in term)
        if numeric:
            amount = short(rows[0][1]["estimate"]) + self.interval(rows[0][1], None)
            if all(map(self.is_binary, numeric)):
                return f"The gap for {first} depends on {second}: being 1 in both adds {amount}"
            slope, other = sorted(numeric, key=self.is_binary)
            step = f"with each unit of {other.label}"
            step = f"where {other.label} is 1, not 0," if self.is_binary(other) else step
            text = f"The slope of {slope.label} depends on {other.label}, so it has no one value"
            return f"{text}: {step} it changes by {amount}"
        text = f"The differences between levels of {first} depend on {second}."
        for parts, row in rows[:_MOST_LEVELS]:
            text += f" The combination of {parts[0].level} and {parts[1].level}"
            text += f" adds {short(row['estimate'])}{self.interval(row, None)}"
        return text

    def slopes_by_level(self, variable: Variable, term: Term, rows: Estimated) -> str:
        (factor,) = (part.label for part in term if part is not variable)
        main = [row["estimate"] for _, row in self.estimated.get((variable,), [])]
        text = f"The slope of {variable.label} depends on {factor}, so it has no one value."
        alone = self.sharing((variable,)) == [term]  # or else only differences hold everywhere
        for parts, row in rows[:_MOST_LEVELS]:
            (level,) = (part for part in parts if part.level is not None)
            relation = "is" if alone else "adds"
            if self.relative[term, level.variable]:
                own = f"is {short(main[0] + row['estimate'])}, and " if main and alone else ""
                relation = f"{own}differs from that for {self.baselines[factor]} by"
            text += f" For {level.level} it {relation} {short(row['estimate'])}"
            text += self.interval(row, None)
        return text

    def is_inner(self, term: Term) -> bool:
        """An interaction within a higher one, which speaks for it."""
        return len(term) > 1 and any(set(term) < set(own) for own in self.estimated)

    def sharing(self, term: Term) -> list[Term]:
        """The other terms that have all of its columns, and so change what it means."""
        columns = set(term_columns(term))
        return [own for own in self.estimated if own != term and columns <= set(term_columns(own))]

    def curves(self) -> dict[str, list[Term]]:
        """The columns that enter through several terms of their own, or through a polynomial."""
        found: dict[str, list[Term]] = {}
        for term in self.estimated:
            if len(term) == len(term_columns(term)) == 1 and not term[0].factor:
                found.setdefault(term_columns(term)[0], []).append(term)
        return {n: terms for n, terms in found.items() if len(terms) > 1 or terms[0][0].transform}

    def curve(self, name: str, terms: Sequence[Term]) -> str:
        steps = any(moves_in_steps(term[0].node) for term in terms)
        how, what = ("in pieces", "the fit jumps") if steps else ("as a curve", "its slope changes")
        text = (
            f"{name} enters {how}, through {listed(list(map(term_label, terms)))}, "
            f"so {what} with its value and no one coefficient describes it."
        )
        by_key = {term[0].key: self.estimated[term][0][1]["estimate"] for term in terms}
        base = terms[0][0].inner.names()[0].key
        uses = Counter(column for term in self.formula.terms for column in term_columns(term))
        if set(by_key) != {base, f"{base}^2"} or name not in self.ranges or uses[name] > 2:
            return f"{text} --plot effects and --slopes show its shape."
        linear, square, (low, high) = by_key[base], by_key[f"{base}^2"], self.ranges[name]
        slopes = " to ".join(f"{short(linear + 2 * square * x)} at {short(x)}" for x in (low, high))
        text += f" The slope of {self.response.label} runs from {slopes}."
        if not square:
            return text
        turn, extreme = -linear / (2 * square), "lowest" if square > 0 else "highest"
        where = "inside" if low <= turn <= high else "outside"
        return f"{text} The curve is {extreme} at {name} = {short(turn)}, {where} the data."

    def origin(self, variable: Variable) -> tuple[str, str | None]:
        """Where the variable's columns are zero, and its column if the data never gets there."""
        if variable.factor:
            return f"{variable.label} is {self.baselines.get(variable.label, 'any level')}", None
        column, value = zero_at(variable)
        if column is None or column.value not in self.ranges:
            return numeric_origin(variable), None
        low, high = self.ranges[column.value]
        outside = None if low <= value <= high else column.value
        return f"{column.label} is {self.value(column.value, value)}", outside

    def value(self, column: str, value: float) -> str:
        unit = dates.UNIT_SECONDS.get(self.kinds[column])
        return dates.spell(np.array([value * unit], np.float64))[0] if unit else short(value)

    def is_binary(self, variable: Variable) -> bool:
        """A column from 0 to 1 with the variance m(1 - m) has no other values."""
        if self.ranges.get(variable.column or "") != (0, 1):
            return False
        row = next(row for row in self.record["variables"][1:] if row["name"] == variable.label)
        return bool(has_binary_variance(row["mean"], row["sd_population"]))

    def conditions(self, variable: Variable) -> str:
        """What a main effect's coefficient takes for granted."""
        others = [term for term in self.estimated if term != (variable,)]
        crossed = [term for term in others if variable in term]
        partners = dict.fromkeys(part for term in crossed for part in term if part != variable)
        own = set(term_columns((variable,)))
        tied = [term for term in others if term not in crossed and own & set(term_columns(term))]
        clauses = []
        if partners:
            clauses.append(f"only when {listed(list(dict(map(self.origin, partners))))}")
        if tied:
            clauses.append(
                f"leaving aside {listed(list(map(term_label, tied)))}, which moves with it"
            )
        if any(not set(term) & {variable, *partners} and term not in tied for term in others):
            clauses.append("with the other predictors held constant")
        if self.formula.effects:
            clauses.append(f"within the same {listed(list(map(':'.join, self.formula.effects)))}")
        return "".join(f"{clause}, " for clause in clauses)

    def interval(self, row: Record, step: float | None = 1.0) -> str:
        """Of the change in the response for a step; with no step, of the coefficient itself."""
        if row["p_value"] is None:
            return "."
        ends = (row["conf_low"], row["conf_high"])
        low, high = (short(e) if step is None else self.response.amount(e * step) for e in ends)
        logged = step is None and self.response.base
        scale = f" on the scale of {self.response.label}" if logged else ""
        change = " for the change:" if step is not None and ends[0] < 0 else ""
        text = f"{scale} ({percent(self.record['level'], 6)} interval{change} {low} to {high})."
        if ends[0] <= 0 <= ends[1]:
            text += OPEN_DIRECTION
        return text


def _sentence(text: str) -> str:
    """With a capital, unless it opens with a user's name, whose case is its own."""
    return text[0].upper() + text[1:] if text.startswith(_OUR_OPENINGS) else text
