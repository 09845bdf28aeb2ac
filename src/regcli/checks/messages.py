"""Findings in words: a line for each cause, worst first, and one for all else that was judged."""

import math
from collections.abc import Iterator, Mapping, Sequence

from regcli.checks.outcomes import Condition
from regcli.checks.rules import ERRORS, ROWS, Delivery, Finding
from regcli.errors import join_words, pluralize, quoted
from regcli.persist.schema import Profile, UsualRange
from regcli.rounding import grouped, percent

_TITLES = {ROWS: "rows", ERRORS: "predictions"}
_FIGURES = {"sd": "SD", "min": "lowest", "max": "highest", "noise": "SD of the errors"}
_SHARES = ("gaps", "used")
_ALIKE = 1.3  # two ratios within this factor have one cause
_NAMED_LEVELS, _MOST_COMPARED = 4, 50


def diagnosis(found: Sequence[Finding], delivery: Delivery, profile: Profile) -> list[Condition]:
    """The failures, and then the passes."""
    by_subject: dict[str, list[Finding]] = {}
    for finding in sorted(found, key=lambda own: -own.severity):
        by_subject.setdefault(finding.subject, []).append(finding)
    words = _Words(delivery, profile)
    failures = [words.failure(subjects, own) for subjects, own in _by_cause(by_subject, words)]
    subjects = [ROWS, *delivery.figures.columns, *([ERRORS] if delivery.scored else [])]
    passes = [
        words.passing(subject)
        for subject in subjects
        if subject not in by_subject and delivery.used
    ]
    return failures + [own for own in passes if own.actual]


def _by_cause(
    by_subject: Mapping[str, list[Finding]], words: "_Words"
) -> list[tuple[list[str], list[Finding]]]:
    """Swapped columns are one cause. A broken column explains lost rows and bad predictions."""
    causes = {subject: ([subject], list(own)) for subject, own in by_subject.items()}
    columns = [subject for subject in causes if subject not in _TITLES]
    for first in columns[:_MOST_COMPARED]:
        taken = {name for names, _ in causes.values() if len(names) > 1 for name in names}
        others = [name for name in words.now.columns if name not in (first, *taken)]
        second = next((name for name in others if words.look_swapped(first, name)), None)
        if second and first not in taken:
            causes[first] = ([first, second], causes[first][1] + causes.pop(second, ([], []))[1])

    def explain(subject: str, codes: Sequence[str], by_gaps: bool) -> None:
        for name in (name for name in columns if name in causes and subject in causes):
            if any((own.code == "gaps") == by_gaps for own in causes[name][1]):
                causes[name][1].extend(own for own in causes[subject][1] if own.code in codes)
                causes[subject][1][:] = [own for own in causes[subject][1] if own.code not in codes]

    explain(ERRORS, ("bias", "noisier", "correlation"), by_gaps=False)
    explain(ROWS, ("gaps", "empty"), by_gaps=True)
    return [cause for cause in causes.values() if cause[1]]


class _Words:
    def __init__(self, delivery: Delivery, profile: Profile) -> None:
        self.delivery, self.now, self.usual = delivery, delivery.figures, profile

    def failure(self, subjects: Sequence[str], found: Sequence[Finding]) -> Condition:
        subject = subjects[0]
        own = [finding for finding in found if finding.subject == subject]
        if len(subjects) > 1:
            sentences = [f"each looks like the other did: {self._means(subjects)}.", "Swapped?"]
        else:
            figures = self._moved(self._telling(subject, own))
            sentences = ["; ".join(figures) + ".", *filter(None, [self._guess(subject, own)])]
        if errors := [own for own in found if own.subject == ERRORS != subject]:
            sentences.append(f"The predictions suffer too: {'; '.join(self._moved(errors[:1]))}.")
        codes = (
            own.code if own.subject in _TITLES else f"{own.code}:{own.subject}" for own in found
        )
        return Condition(
            text=join_words([_TITLES.get(name, name) for name in subjects]),
            passed=False,
            actual=" ".join(sentences),
            values={each.figure: each.value for each in own if math.isfinite(each.value)},
            codes=list(dict.fromkeys(codes)),
        )

    def passing(self, subject: str) -> Condition:
        if subject in _TITLES:
            names = ["rows"] if subject == ROWS else ["bias", "noise", "correlation"]
            now, usual = self.now.whole, self.usual.whole
        else:
            now, usual = self.now.columns[subject], self.usual.columns.get(subject, {})
            is_time = subject in self.delivery.times
            names = (
                ["gaps"] if is_time else ["mean", "sd"] if "sd" in usual else ["min", "max", "gaps"]
            )
        shown = {n: now[n] for n in names if n in usual and math.isfinite(now.get(n, math.nan))}
        parts = [_figure(name, value) for name, value in shown.items()]
        if shares := self.now.levels.get(subject):
            largest = sorted(shares.items(), key=lambda item: -item[1])[:_NAMED_LEVELS]
            parts = [f"{label} {percent(share, 2)}" for label, share in largest]
        return Condition(_TITLES.get(subject, subject), True, ", ".join(parts), shown)

    def look_swapped(self, first: str, second: str) -> bool:
        def fits(name: str, other: str) -> bool:
            now, usual = self.now.columns[name], self.usual.columns.get(other, {})
            if "sd" not in now or "sd" not in usual:
                return False
            sd = usual["sd"].value
            return abs(now["mean"] - usual["mean"].value) < 2 * sd and sd / 4 < now["sd"] < 4 * sd

        return fits(first, second) and fits(second, first) and not fits(first, first)

    def _means(self, names: Sequence[str]) -> str:
        return "means " + join_words([grouped(self.now.columns[name]["mean"]) for name in names])

    def _telling(self, subject: str, found: Sequence[Finding]) -> list[Finding]:
        """One cause moves many figures. These are the ones that show it."""
        if subject in _TITLES:
            return list(found)
        rescaled = self._ratio(subject) is not None
        for codes in (["stuck"], ["mean"] if rescaled else [], ["range"]):
            if telling := [own for own in found if own.code in codes]:
                return telling + [own for own in found if own.code == "gaps"]
        return list(found[: 2 * _NAMED_LEVELS])

    def _moved(self, found: Sequence[Finding]) -> Iterator[str]:
        for code, subject, figure, value, usual, _ in found:
            if code == "stuck":
                same = quoted(figure) if subject in self.now.levels else grouped(value)
                yield f"{same} in every row"
            elif code == "levels" and usual is None:
                yield f"{quoted(figure)} is new, in {percent(value, 2)} of the rows"
            elif code == "levels" and usual:
                now = f"has {percent(value, 2)} of the rows" if value else "has vanished"
                yield f"{quoted(figure)} {now}, {_usually(usual, 'gaps')}"
            elif code == "range":
                ends = (grouped(self.usual.columns[subject][end].value) for end in ("min", "max"))
                yield f"{_figure(figure, value)}, where all were from {' to '.join(ends)}"
            elif figure == "worst_group":
                yield f"for {self.delivery.worst_group}, errors of {grouped(value, 2)} times its σ"
            elif usual is not None:
                yield f"{_figure(figure, value)}, {_usually(usual, figure)}"
            else:
                yield self._about_rows(code)

    def _about_rows(self, code: str) -> str:
        read = pluralize(self.now.whole["rows"], "row")
        return {
            "empty": f"none of {read} can be used" if self.now.whole["rows"] else "there are none",
            "repeated": "they are those of a delivery in the baseline",
            "doubled": "every one comes twice",
            "undefined": f"a term is undefined in {pluralize(self.delivery.undefined, 'row')}",
        }[code]

    def _guess(self, subject: str, found: Sequence[Finding]) -> str | None:
        codes = {own.code for own in found}
        if subject == ERRORS:
            return "Are responses in the wrong rows?" if "correlation" in codes else None
        if subject == ROWS:
            fewer = any(
                own.code == "rows" and own.usual and own.value < own.usual.low for own in found
            )
            guesses = {"repeated": "An old file again?", "doubled": "Loaded twice?"}
            return next(
                (guesses[c] for c in guesses if c in codes), "Cut short?" if fewer else None
            )
        if "levels" in codes:
            new, gone = any(not own.usual for own in found), any(not own.value for own in found)
            return "Renamed?" if new and gone else None
        if "stuck" in codes or codes == {"gaps"}:
            return None
        if ratio := self._ratio(subject):
            size = f"{grouped(ratio, 3)} times" if ratio > 1 else f"1/{grouped(1 / ratio, 3)}"
            return f"About {size} as large: another unit?"
        return "Wild values?" if "range" in codes and "spread" in codes else None

    def _ratio(self, name: str) -> float | None:
        """By which all values seem to have been multiplied: the SD and the mean, or both ends."""
        now, usual = self.now.columns[name], self.usual.columns.get(name, {})
        if "sd" not in usual or not (usual["sd"].value > 0 and now.get("sd", 0) > 0):
            return None
        ratio = now["sd"] / usual["sd"].value
        if abs(usual["mean"].value) > usual["sd"].value / 2:
            of_means = now["mean"] / usual["mean"].value
            agrees, ratio = 1 / _ALIKE**2 < of_means / ratio < _ALIKE**2, of_means
        else:
            ends = [now[end] / (usual[end].value or math.nan) / ratio for end in ("min", "max")]
            agrees = not any(own < 1 / _ALIKE**8 or own > _ALIKE**4 for own in ends)
        return ratio if agrees and not 1 / _ALIKE < ratio < _ALIKE else None


def _figure(name: str, value: float) -> str:
    if name == "rows":
        return f"{value:,.0f}"
    if name in _SHARES:
        return f"{percent(value, 2)} {'empty' if name == 'gaps' else 'can be used'}"
    return f"{_FIGURES.get(name, name)} {grouped(value)}"


def _usually(usual: UsualRange, figure: str) -> str:
    def spell(value: float) -> str:
        return percent(value, 2) if figure in _SHARES else grouped(value)

    if math.isnan(usual.low):
        return f"was {spell(usual.value)}"
    return "usually " + " to ".join(dict.fromkeys(map(spell, usual[1:3])))
