"""What a predictor goes with under a link: in probabilities or counts, averaged over the rows."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from regcli.numeric.arrays import Floats
from regcli.results.labels import Labels
from regcli.results.records import Record, plain
from regcli.words.families import WORDINGS, outcome_name
from regcli.words.numbers import percent, short
from regcli.words.scales import OPEN_DIRECTION
from regcli.words.units import step_of


class AverageChange(NamedTuple):
    """Of one column: its slope, or else each of its levels against the first."""

    name: str
    levels: Sequence[str]  # none for a slope
    means: Floats  # (group, level)
    inference: Mapping[str, Floats]  # (group, change)
    terms: Sequence[str | None]  # for each change, the coefficient that alone makes it

    def sentence(self, record: Record, group: int, labels: Labels) -> str:
        figures = (plain(name, own[group]) for name, own in self.inference.items())
        rows = [dict(zip(self.inference, own, strict=True)) for own in zip(*figures, strict=True)]
        scale, name = _Scale(record, labels), labels(self.name)
        levels = [labels.level(self.name, level) for level in self.levels]
        if not self.levels:
            unit = step_of(record.get("units", {}).get(self.name)) or "unit"
            lead = f"On average, one {unit} more of {name} goes with"
            return scale.change(lead, rows[0], self.terms[0])
        means = plain("mean", self.means[group])
        if means[0] is None:
            return ""
        text = f"If {name} were {levels[0]} in every row, {scale.subject} would average "
        sentences = [f"{text}{scale.level(means[0])}."]
        for level, mean, row, term in zip(levels[1:], means[1:], rows, self.terms, strict=True):
            if mean is not None:
                sentences.append(
                    scale.change(f"With {level} it is {scale.level(mean)}:", row, term)
                )
        return " ".join(filter(None, sentences))


class _Scale:
    def __init__(self, record: Record, labels: Labels) -> None:
        response = outcome_name(record | {"response": labels(record["response"])})
        self._record, wording = record, WORDINGS[record["family"]]
        self._is_count, self._ratio_of = wording.is_count, wording.ratio_of
        self.subject = f"the {'expected' if self._is_count else 'probability of'} {response}"

    def level(self, mean: float) -> str:
        return short(mean, 3) if self._is_count else percent(mean)

    def change(self, lead: str, row: Record, term: str | None) -> str:
        if row["estimate"] is None:
            return ""
        factor, unit = (1, "") if self._is_count else (100, " percentage points")
        subject = "" if lead.endswith(":") else f" {self.subject}"
        direction = "higher" if row["estimate"] >= 0 else "lower"
        text = f"{lead}{subject} {direction} by {short(factor * abs(row['estimate']), 3)}{unit}"
        if row["p_value"] is None:
            return f"{text}."
        low, high = (short(factor * row[end], 3) for end in ("conf_low", "conf_high"))
        text += f" ({percent(self._record['level'], 6)} interval for the change: {low} to {high})."
        for own in self._record["coefficients"]:
            if own["term"] == term and own.get("ratio") is not None:
                text += f" That multiplies {self._ratio_of} by {short(own['ratio'])}."
        return text + (OPEN_DIRECTION if row["conf_low"] <= 0 <= row["conf_high"] else "")
