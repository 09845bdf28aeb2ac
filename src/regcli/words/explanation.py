"""A fit in plain words. It never claims a cause, and never reads a large p-value as no effect."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice

import numpy as np

from regcli.accumulate.ranges import Ranges
from regcli.design.coding import Part
from regcli.design.design import Design
from regcli.errors import listed
from regcli.formula.terms import Term, term_columns, term_label
from regcli.formula.variables import STANDARDISERS, Variable
from regcli.records import Record
from regcli.words.numbers import p_value, percent, share, short
from regcli.words.scales import Response, Step, step_in

_MOST_TERMS, _MOST_LEVELS = 12, 6
Estimated = list[tuple[tuple[Part, ...], Record]]


class Explainer:
    def __init__(self, design: Design, ranges: Ranges, kinds: Mapping[str, str]) -> None:
        self.design, self.ranges, self.kinds = design, ranges, kinds

    def explain(self, record: Record, group: int) -> list[str]:
        ends = zip(self.ranges.low[group].tolist(), self.ranges.high[group].tolist(), strict=True)
        return list(
            _Reading(
                self, record, group, dict(zip(self.ranges.names, ends, strict=True))
            ).paragraphs()
        )


class _Reading:
    def __init__(
        self,
        about: Explainer,
        record: Record,
        group: int,
        ranges: Mapping[str, tuple[float, float]],
    ) -> None:
        self.record, self.ranges, self.kinds = record, ranges, about.kinds
        self.formula, coding = about.design.formula, about.design.coding
        self.response = Response(self.formula.response)
        self.baselines = {row["factor"]: row["level"] for row in record["baselines"]}
        self.factors = set(about.design.factors)
        rows = dict(
            zip(np.flatnonzero(coding.active[group]).tolist(), record["coefficients"], strict=True)
        )
        self.intercept = rows.get(0)
        self.estimated: dict[Term, Estimated] = {
            coded.term: [
                (coding.columns[slot], rows[slot])
                for slot in np.sort(coded.slots.ravel()).tolist()
                if slot in rows and rows[slot]["estimate"] is not None
            ]
            for coded in coding.terms
        }
        self.uses = Counter(name for term in self.formula.terms for name in term_columns(term))

    def paragraphs(self) -> Iterator[str]:
        curves = self.curves()
        curved = {term for terms in curves.values() for term in terms}
        terms = [term for term, rows in self.estimated.items() if rows and term not in curved]
        yield from (self.term(term) for term in terms[:_MOST_TERMS])
        if len(terms) > _MOST_TERMS:
            yield f"The other {len(terms) - _MOST_TERMS} terms read in the same way."
        yield from (self.curve(name, own) for name, own in islice(curves.items(), _MOST_TERMS))
        if self.intercept and self.intercept["estimate"] is not None:
            yield self.constant(self.intercept["estimate"])
        yield self.overall()
        yield self.assumptions()
        if terms or curves:
            yield "These are associations in this data. By themselves they do not show what causes what."

    def curves(self) -> dict[str, list[Term]]:
        """The columns that enter through several terms of their own, or through a polynomial."""
        found: dict[str, list[Term]] = {}
        for term, rows in self.estimated.items():
            if (
                rows
                and len(term) == 1
                and len(term_columns(term)) == 1
                and term[0].key not in self.factors
            ):
                found.setdefault(term_columns(term)[0], []).append(term)
        return {n: terms for n, terms in found.items() if len(terms) > 1 or terms[0][0].degree}

    def term(self, term: Term) -> str:
        if len(term) > 1:
            return self.interaction(term)
        (variable,), rows = term, self.estimated[term]
        if variable.key in self.factors:
            return self.factor(variable, rows)
        step, row = self.step(variable), rows[0][1]
        change = self.response.change(row["estimate"] * step.size)
        return _sentence(
            f"{self.conditions(term)}{step.phrase} goes with {change} on average{self.interval(row, step.size)}"
        )

    def factor(self, variable: Variable, rows: Estimated) -> str:
        shown, rest = rows[:_MOST_LEVELS], len(rows) - _MOST_LEVELS
        more = f" The other {rest} levels read likewise." if rest > 0 else ""
        if not rows[0][0][0].reduced:
            own = listed([f"{short(row['estimate'])} for {parts[0].level}" for parts, row in shown])
            return f"With no intercept, each level of {variable.label} has its own: {own}.{more}"
        opening = f"{self.conditions((variable,))}{variable.label} shifts the fit from its baseline, {self.baselines[variable.label]}."
        shifts = (
            f" Level {parts[0].level} goes with {self.response.change(row['estimate'])}{self.interval(row)}"
            for parts, row in shown
        )
        return _sentence(opening) + "".join(shifts) + more

    def interaction(self, term: Term) -> str:
        numeric, rows = [v for v in term if v.key not in self.factors], self.estimated[term]
        if len(term) > 2 or any(variable.degree for variable in term):
            return (
                f"The term {term_label(term)} lets the link of each of its variables with {self.response.name} "
                "depend on the others. Its coefficients are best read through predictions at chosen values."
            )
        if len(numeric) == 2:
            (first, second), row = numeric, rows[0][1]
            return (
                f"The slope of {first.label} depends on {second.label}, so it has no one value: it changes by "
                f"{short(row['estimate'])} for each unit of {second.label}{self.interval(row, raw=True)}"
            )
        if numeric:
            return self.slopes_by_level(numeric[0], term, rows)
        cells = " ".join(
            f"The combination of {' and '.join(str(part.level) for part in parts)} adds {short(row['estimate'])}{self.interval(row, raw=True)}"
            for parts, row in rows[:_MOST_LEVELS]
        )
        return (
            f"The differences between levels of {term[0].label} depend on {term[1].label}. {cells}"
        )

    def slopes_by_level(self, variable: Variable, term: Term, rows: Estimated) -> str:
        (factor,) = (part for part in term if part is not variable)
        main = [row["estimate"] for _, row in self.estimated.get((variable,), [])]
        text = f"The slope of {variable.label} depends on {factor.label}, so it has no one value."
        for parts, row in rows[:_MOST_LEVELS]:
            (level,) = (part for part in parts if part.level is not None)
            if level.reduced:
                own = f" is {short(main[0] + row['estimate'])}, and" if main else ""
                baseline = self.baselines[factor.label]
                text += f" For {level.level} it{own} differs from that for {baseline} by {short(row['estimate'])}"
            else:
                text += f" For {level.level} it is {short(row['estimate'])}"
            text += self.interval(row, raw=True)
        return text

    def curve(self, name: str, terms: Sequence[Term]) -> str:
        labels = listed([term_label(term) for term in terms])
        text = f"{name} enters as a curve, through {labels}, so its slope changes with its value and no one coefficient gives it."
        by_key = {term[0].key: self.estimated[term][0][1]["estimate"] for term in terms}
        base = terms[0][0].inner.names()[0].key
        if set(by_key) != {base, f"{base}^2"} or name not in self.ranges or self.uses[name] > 2:
            return f"{text} --plot, or predictions at chosen values, show its shape."
        linear, square, (low, high) = by_key[base], by_key[f"{base}^2"], self.ranges[name]
        slopes = " to ".join(f"{short(linear + 2 * square * x)} at {short(x)}" for x in (low, high))
        text += f" The slope of {self.response.label} runs from {slopes}."
        if square:
            turn = -linear / (2 * square)
            where = "inside" if low <= turn <= high else "outside"
            text += f" The curve is {'lowest' if square > 0 else 'highest'} at {name} = {short(turn)}, {where} the data."
        return text

    def constant(self, estimate: float) -> str:
        text = f"The intercept, {short(estimate)}, is the fitted {self.response.label}"
        origins = dict(map(self.origin, self.formula.variables))
        if not origins:
            return f"{text} of every row: its mean."
        text += (
            f" when {listed(list(origins)) if len(origins) <= _MOST_LEVELS else 'every term is 0'}."
        )
        outside = [name for name in origins.values() if name]
        if outside:
            spans = listed(
                [
                    f"{n} runs from {short(self.ranges[n][0])} to {short(self.ranges[n][1])}"
                    for n in dict.fromkeys(outside)
                ],
                3,
            )
            return f"{text} That lies outside the data ({spans}), so it only anchors the fit."
        return text

    def origin(self, variable: Variable) -> tuple[str, str | None]:
        """Where the variable's columns are zero, and its column if the data never gets there."""
        node = variable.node.bare
        if variable.key in self.factors:
            return (
                f"{variable.label} is {self.baselines.get(variable.label, 'at its baseline')}",
                None,
            )
        if node.is_call(*STANDARDISERS):
            return f"{node.args[0].label} is at its mean", None
        if variable.orthogonal:
            return f"the curve in {variable.inner.label} is at its average", None
        logged = node.is_call("log", "log2", "log10")
        rooted = logged or node.kind == "power" or node.is_call("sqrt", "abs", "log1p", "poly")
        inner = node.args[0].bare if rooted else node
        if inner.kind != "name" or inner.value not in self.ranges:
            return f"{variable.label} is 0", None
        low, high = self.ranges[inner.value]
        return f"{inner.label} is {int(logged)}", None if low <= logged <= high else inner.value

    def overall(self) -> str:
        record, label = self.record, self.response.label
        about = (
            " about zero" if any(note["code"] == "uncentred" for note in record["notes"]) else ""
        )
        explained = f"{float(share(record['r_squared'], 3)) * 100:.12g}%"
        text = f"The model accounts for {explained} of the variation in {label}{about} (R²)."
        if record.get("within_r_squared") is not None:
            text += f" Of what the fixed effects leave, the predictors account for {percent(record['within_r_squared'])}."
        if record["sigma"] and "weights" not in record:
            text += f" A typical row misses the fit by about {short(record['sigma'], 3)}."
        if record["f_p_value"] is None:
            return text
        test = f"F test, p {p_value(record['f_p_value'], equals=True)}"
        if record["f_p_value"] < 1 - record["level"]:
            return f"{text} Chance alone would rarely give a fit this good ({test})."
        return f"{text} Chance alone could give a fit this good ({test}), which does not show that there is no link."

    def assumptions(self) -> str:
        record = self.record
        doubts = [
            f"{row['verdict']} {row['advice']}" for row in record["diagnostics"] if row["flagged"]
        ]
        p = record["jarque_bera_p_value"]
        if (
            p is not None
            and p < 0.05
            and (abs(record["skew"]) > 0.5 or abs(record["kurtosis"] - 3) > 1)
        ):
            shape = f"skew {short(record['skew'], 2)}, kurtosis {short(record['kurtosis'], 2)}"
            doubts.append(
                f"The residuals are not normal ({shape}), which matters for prediction intervals and in small samples."
            )
        if not record["rss"]:
            return "The fit is exact, so there are no residuals by which to judge its assumptions."
        if doubts:
            return "Some assumptions look doubtful. " + " ".join(doubts)
        few = " With so few rows, these checks see little." if record["df_resid"] < 30 else ""
        return f"The checks of spread, curvature, order, overlap and influence raise no doubt.{few}"

    def step(self, variable: Variable) -> Step:
        return step_in(
            variable,
            self.kinds,
            self.kinds.get(variable.column or "") == "boolean" or self.is_binary(variable),
        )

    def is_binary(self, variable: Variable) -> bool:
        """A column from 0 to 1 with the variance m(1 - m) has no other values."""
        if self.ranges.get(variable.column or "") != (0, 1):
            return False
        (row,) = (row for row in self.record["variables"][1:] if row["name"] == variable.label)
        return bool(abs(row["sd_population"] ** 2 - row["mean"] * (1 - row["mean"])) < 1e-9)

    def conditions(self, term: Term) -> str:
        """What a main effect's coefficient takes for granted."""
        crossed = [
            other
            for other, rows in self.estimated.items()
            if rows and len(other) > 1 and term[0] in other
        ]
        partners = dict.fromkeys(
            self.origin(v)[0] for other in crossed for v in other if v != term[0]
        )
        own = set(term_columns(term))
        tied = [
            t
            for t in self.formula.terms
            if t != term and t not in crossed and own & set(term_columns(t))
        ]
        free = [
            t
            for t in self.formula.terms
            if not set(t) & {v for c in [term, *crossed] for v in c} and t not in tied
        ]
        clauses = [f"only when {listed(list(partners))}"] if partners else []
        if tied:
            clauses.append(
                f"leaving aside {listed([term_label(t) for t in tied])}, which moves with it"
            )
        if free:
            clauses.append("with the other predictors held constant")
        if self.formula.effects:
            clauses.append(
                f"within the same {listed([':'.join(effect) for effect in self.formula.effects])}"
            )
        return "".join(f"{clause}, " for clause in clauses)

    def interval(self, row: Record, size: float = 1.0, raw: bool = False) -> str:
        if row["p_value"] is None:
            return "."
        low, high = (
            (short if raw else self.response.amount)(row[end] * size)
            for end in ("conf_low", "conf_high")
        )
        text = f" ({percent(self.record['level'], 6)} interval {low} to {high})."
        if row["conf_low"] <= 0 <= row["conf_high"]:
            text += " The data leave its direction open, which is not to say that it is zero."
        return text


def _sentence(text: str) -> str:
    """With a capital, unless it opens with a user's name, whose case is its own."""
    opens_with_ours = text.startswith(
        ("only ", "with ", "within ", "leaving ", "one ", "a 1%", "twice ", "ten ")
    )
    return text[0].upper() + text[1:] if opens_with_ours else text
