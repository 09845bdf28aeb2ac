"""Results as plain data: tables, notes, labels, charts and streams of rows."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from regcli.glossary import SCHEMA, WHOLE_NUMBERS
from regcli.numeric.arrays import Bools, Floats, listed_numbers

Record = dict[str, Any]
_GROUPS_AT_ONCE = 2048


class Labels:
    """Called with a name, it gives its label, or else that name."""

    def __init__(
        self, names: Mapping[str, str] = {}, levels: Mapping[tuple[str, str], str] = {}
    ) -> None:
        self.names = names  # of columns, variables, terms and coefficients
        self._levels = levels  # by factor and level

    def __call__(self, name: str) -> str:
        return self.names.get(name, name)

    def level(self, factor: str, level: object) -> str:
        return self._levels.get((factor, str(level)), str(level))

    def group(self, levels: Mapping[str, Any]) -> dict[str, Any]:
        """Some columns, each at a level or a number."""
        return {self(name): self._levels.get((name, own), own) for name, own in levels.items()}


class Series(NamedTuple):
    """One layer of a chart."""

    kind: str  # points, marks, line, guide, band, bars, segments, or intervals across or upright
    x: Floats
    y: Floats
    other: Floats | None = None  # the far end of a band or segment; for intervals, of x
    label: str | None = None
    colour: int = 0
    texts: Sequence[str] = ()


class Chart(NamedTuple):
    name: str
    title: str
    x_label: str
    y_label: str
    series: Sequence[Series]
    caption: str = ""
    y_names: Sequence[str] = ()  # in place of numbers, for y = 0, 1, 2 and so on
    side: Series | None = None  # a histogram of y
    x_is_date: str | None = None  # date or time
    x_is_log: bool = False
    y_is_log: bool = False


class ResultTable(NamedTuple):
    """A small table for every group. A list is the same for all; an array has a row for each."""

    columns: Mapping[str, Sequence[Any] | NDArray[Any]]
    present: Bools

    @classmethod
    def whole(cls, columns: Mapping[str, Any], groups: int) -> "ResultTable":
        """One in which every group has every row."""
        return cls(columns, np.ones((groups, len(next(iter(columns.values())))), dtype=bool))

    def records(self, groups: slice) -> list[list[Record]]:
        present = self.present[groups]
        row, item = np.nonzero(present)
        cells = [
            plain(name, column[groups][row, item])
            if isinstance(column, np.ndarray)
            else [column[index] for index in item.tolist()]
            for name, column in self.columns.items()
        ]
        flat = [dict(zip(self.columns, values, strict=True)) for values in zip(*cells, strict=True)]
        ends = np.cumsum(present.sum(axis=1)).tolist()
        return [flat[start:end] for start, end in zip([0, *ends], ends, strict=False)]


class Note(NamedTuple):
    """A note on some groups. Its words are made only for those that are shown.

    A warning is a note that a reader of the numbers must see. It is printed below a table in every
    format for people, and is kept in a saved model.
    """

    code: str
    groups: Bools
    statement: Callable[[int], str]
    advice: str = ""  # for whoever runs the command, and so not for a table's footnote
    is_warning: bool = False

    @classmethod
    def always(cls, code: str, groups: Bools, statement: str) -> "Note":
        """Make a note with the same words for all groups."""
        return cls(code, groups, lambda _: statement)

    @classmethod
    def warning(cls, code: str, groups: Bools, statement: str, advice: str = "") -> "Note":
        """Make a warning with the same words for all groups."""
        return cls(code, groups, lambda _: statement, advice, is_warning=True)

    def message(self, group: int) -> str:
        """Return the statement for one group, followed by the advice."""
        text = self.statement(group)
        if self.advice:
            text = text + " " + self.advice
        # Stripping would make a plain string of a `Message`, so it is done only where needed.
        return text.rstrip() if text[-1:].isspace() else text


class Results(NamedTuple):
    """One formula, fitted to every group. A plain fit has one group, with no labels."""

    heading: Record
    groups: Mapping[str, Sequence[str]]
    failed: Bools
    error: Callable[[int], str]
    statistics: Mapping[str, Floats] = {}
    tables: Mapping[str, ResultTable] = {}
    notes: Sequence[Note] = ()
    explain: Callable[[Record, int, Labels], list[str]] | None = None
    draw: "Callable[[Results, Sequence[str], bool], list[Chart]] | None" = None  # of some kinds
    ranges: Mapping[str, Floats] = {}  # of the numeric columns: (group, 2)
    factors: Sequence[frozenset[str]] = ()  # the columns of each effect, and each term of dummies
    hidden: Sequence[str] = ()  # keys that records leave out
    labels: Labels = Labels()
    shown: Mapping[str, int] | None = None  # with --keep or --drop: coefficients, and their places
    not_shown: Sequence[str] = ()  # the terms that this hides
    shown_factors: Collection[str] = ()  # those that still have a coefficient there

    def with_added(
        self, figures: Mapping[str, Floats] = {}, tables: Mapping[str, ResultTable] = {}
    ) -> "Results":
        return self._replace(
            statistics={**self.statistics, **figures}, tables={**self.tables, **tables}
        )

    def group(self, group: int) -> dict[str, str]:
        return {name: labels[group] for name, labels in self.groups.items()}

    def for_people(self, coefficients: Sequence[Record]) -> list[Record]:
        """The rows that are shown, in their order. Each `term` is a label, and `name` the term."""
        rows = [
            row | {"name": row["term"], "term": self.labels(row["term"])} for row in coefficients
        ]
        if (places := self.shown) is None:
            return rows
        return sorted((r for r in rows if r["name"] in places), key=lambda r: places[r["name"]])

    def warnings(self, group: int = 0) -> list[Record]:
        """Return the code and the statement of each warning about one group's fit."""
        return [
            {"code": note.code, "message": note.statement(group)}
            for note in self.notes
            if note.is_warning and note.groups[group]
        ]

    def with_warnings_only(self) -> "Results":
        """Keep only the notes that a reader must see, without their advice on options."""
        warnings = [note._replace(advice="") for note in self.notes if note.is_warning]
        return self._replace(notes=warnings)

    def brief_notes(self, most: int = 3) -> list[Record]:
        """Summarize the notes of all groups, for outputs that cannot show each group's notes."""
        return [
            {"code": note.code, "message": message}
            for note in self.notes
            for message in self._brief_messages(note, most)
        ]

    def _brief_messages(self, note: Note, most: int) -> list[str]:
        """Return a note once if it is the same for all groups, or else for its first few groups."""
        groups = np.flatnonzero(note.groups).tolist()
        messages = [note.message(group) for group in groups[:most]]
        if len(groups) == len(note.groups):
            last_message = note.message(groups[-1])
            if all(message == last_message for message in messages):
                return messages[:1]

        labelled = [
            f"{group_label(self.group(group))}: " + message
            for group, message in zip(groups[:most], messages, strict=True)
        ]
        if len(groups) > most:
            labelled.append(f"The like holds in {len(groups) - most:,} more groups.")
        return labelled

    def record(self, group: int = 0) -> Record:
        return next(self.records(group, group + 1))

    def records(self, first: int = 0, end: int | None = None) -> Iterator[Record]:
        """What the JSON shows of each group."""
        end = len(self.failed) if end is None else end
        for start in range(first, end, _GROUPS_AT_ONCE):
            part = slice(start, min(start + _GROUPS_AT_ONCE, end))
            columns = {name: plain(name, values[part]) for name, values in self.statistics.items()}
            columns |= {name: sheet.records(part) for name, sheet in self.tables.items()}
            for group, values in enumerate(zip(*columns.values(), strict=True), start):
                yield self._record(group, dict(zip(columns, values, strict=True)))

    def _record(self, group: int, content: Record) -> Record:
        record: Record = {"schema": SCHEMA}
        if self.groups:
            record["group"] = self.group(group)
        if self.failed[group]:
            return record | {"formula": self.heading["formula"], "error": self.error(group)}
        record |= self.heading | content
        record["notes"] = [
            {"code": note.code, "message": note.message(group)}
            for note in self.notes
            if note.groups[group]
        ]
        if self.explain and "explanation" not in self.hidden:
            record["explanation"] = self.explain(record, group, self.labels)
        for name in self.hidden:
            record.pop(name, None)
        return record


class Report(NamedTuple):
    models: Sequence[Results]
    comparisons: ResultTable | None = None

    @property
    def is_single(self) -> bool:
        return len(self.models) == 1 and not self.models[0].groups

    def records(self) -> Iterator[Record]:
        """Group by group, and within a group formula by formula."""
        for records in zip(*(model.records() for model in self.models), strict=True):
            yield from records

    def brief_notes(self) -> list[str]:
        """Summarize every model's notes and failed groups, for standard error."""
        all_messages: list[str] = []
        for number, model in enumerate(self.models, 1):
            messages = [note["message"] for note in model.brief_notes()]
            if model.failed.any():
                messages.append(_describe_failures(model))
            if len(self.models) > 1:
                messages = [f"({number}) " + message for message in messages]
            all_messages += messages
        return all_messages

    def comparison_records(self) -> list[Record]:
        first = self.models[0]
        tables = self.comparisons.records(slice(None)) if self.comparisons else []
        return [
            ({"group": first.group(group)} if first.groups else {}) | record
            for group, records in enumerate(tables)
            for record in records
        ]


def _describe_failures(model: Results) -> str:
    """Say how many groups could not be fitted, and why the first of them failed."""
    first = int(model.failed.argmax())
    count = f"{model.failed.sum():,} of {len(model.failed):,} groups cannot be fitted"
    return f"{count}, such as {group_label(model.group(first))}: " + model.error(first) + "."


def stacked(columns: Sequence[NDArray[Any]], groups: int) -> NDArray[Any]:
    """Arrays by group as one (group, row) column of a table, which may have no rows."""
    return np.stack(columns, axis=1) if len(columns) else np.zeros((groups, 0))


def scenario_columns(scenarios: Sequence[Mapping[str, Any]]) -> dict[str, list[Any]]:
    """Split the `at` column of a table into one column for each variable that it sets.

    A row whose scenario does not set a variable has None in that variable's column.
    """
    names = dict.fromkeys(name for scenario in scenarios for name in scenario)
    return {name: [scenario.get(name) for scenario in scenarios] for name in names}


def group_label(group: Mapping[str, str]) -> str:
    return ", ".join(f"{name} = {label}" for name, label in group.items())


def row_place(row: Record) -> str:
    return f"line {row['line']} of {row['file']}" if "file" in row else f"line {row['line']}"


def plain(name: str, values: NDArray[Any]) -> list[Any]:
    """Python values for JSON: None for what is undefined, and whole numbers as such."""
    if values.dtype.kind != "f":
        return list(values.tolist())
    return listed_numbers(values, whole=name in WHOLE_NUMBERS)


def kept_apart(theirs: Sequence[str], ours: Sequence[str]) -> list[str]:
    """Our columns keep their documented names; an input column of the same name gives way."""
    taken, names = {*theirs, *ours}, []
    for name in theirs:
        clashes = name in ours
        while clashes and name in taken:
            name = f"input_{name}"
        names.append(name)
    return names


class RowBatch(NamedTuple):
    file: str
    columns: Mapping[str, NDArray[Any]]  # `line`, then the results; NaN is undefined
    cells: Callable[[], list[Any]]  # the input's own columns, as Arrow strings


class RowStream(NamedTuple):
    """A result for every input row. `map` runs an encoder on the workers and yields in order."""

    fields: Sequence[str]
    input_names: Sequence[str]
    size: int
    several_files: bool
    map: Callable[[Callable[[RowBatch], Any]], Iterator[Any]]
