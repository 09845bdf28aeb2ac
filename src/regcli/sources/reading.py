"""Inputs to a typed table: load once, then let each whole column decide what it is."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import pyarrow as pa

from regcli.errors import DataError, Place
from regcli.execute.executor import Executor
from regcli.formula.tokens import clean_name
from regcli.numeric.arrays import Ints
from regcli.sources.cells import dates, labelling, spelling
from regcli.sources.cells.census import (
    DESCRIBE_HINT,
    Census,
    Evidence,
    decide_kind,
    require_truth_values,
    take_census,
)
from regcli.sources.cells.conversion import choose_date_format, convert
from regcli.sources.cells.totals import combined, require_no_summary_rows
from regcli.sources.keys import key_codes
from regcli.sources.keys.dictionaries import Dictionary, gather_dictionaries
from regcli.sources.keys.identifiers import require_few_levels
from regcli.sources.keys.levels import Levels
from regcli.sources.loading import load
from regcli.sources.opening import Inputs
from regcli.sources.pieces import Selection
from regcli.sources.table import Column, Table


class Wanted(NamedTuple):
    values: Sequence[str]  # numbers, or labels if that is what they hold
    keys: Sequence[str] = ()  # labels, whatever they hold
    saved: Mapping[str, Column] = {}  # as a saved model read them
    cells: bool = False
    fitting: bool = True  # no rows, or a totals row, is then an error
    filters: Collection[str] = ()  # only --where uses these, so a totals row need not sum them
    factors: Collection[str] = ()  # will be dummies if they hold labels, in all rows without gaps
    lenient: bool = False  # report a faulty column and go on


def read_table(inputs: Inputs, wanted: Wanted, executor: Executor) -> Table:
    return _Reader(inputs, wanted, executor).read()


class _Reader:
    def __init__(self, inputs: Inputs, wanted: Wanted, executor: Executor) -> None:
        self.wanted, self.options, self.first = wanted, inputs.options, inputs.first
        self.table = Table(executor, self.first.header.names)
        names = list(dict.fromkeys([*wanted.values, *wanted.keys]))
        commas = frozenset(name for name, column in wanted.saved.items() if column.decimal == ",")
        selection = Selection(dict.fromkeys(names, 0), frozenset(wanted.keys), wanted.cells, commas)
        self.loaded = load(inputs, self.table, selection)
        self.raw_numbers = {name for tallies in self.loaded.tallies for name in tallies}
        self.missing = spelling.missing_numbers(self.options.na)
        self.censuses: dict[str, Census] = {}
        self.dictionaries: dict[str, Dictionary] = {}

    def read(self) -> Table:
        table, wanted = self.table, self.wanted
        if not table.rows and wanted.fitting:
            hint = "Check --skip and --skip-footer." if self.options.skip else None
            raise DataError("there are no rows below the header", place=self.place(), hint=hint)
        require_few_levels(table, self.loaded.has_text.intersection(wanted.factors), self.missing)
        self.take_censuses([name for name in wanted.values if name in self.loaded.has_text])
        for name in wanted.values:
            self.attempt(self.decide, name)
        text = [name for name in wanted.values if table.columns[name].kind == "text"]
        keyed = list(dict.fromkeys([*text, *wanted.keys]))
        spelled = [name for name in keyed if name in self.loaded.has_text]
        self.dictionaries = gather_dictionaries(table, spelled, self.raw_numbers)
        for name in keyed:
            self.attempt(self.index_labels if name in text else self.index_key, name)
        self.convert_text()
        if wanted.fitting and self.options.skip_footer != 0:
            self.check_totals()
        return table

    def place(self, column: str | None = None) -> Place:
        return Place(self.first.header.file, None, column)

    def attempt(self, step: Callable[[str], None], name: str) -> None:
        try:
            step(name)
        except DataError as error:
            if not self.wanted.lenient:
                raise
            self.table.columns[name] = Column("mixed", problem=_problem(error))

    def take_censuses(self, names: list[str]) -> None:
        self.censuses = {name: Census() for name in names}
        count = partial(take_census, names, frozenset(self.loaded.read_with_commas), self.missing)
        for parts in self.table.map(count, "Checking cells") if names else ():
            for census, part in zip(self.censuses.values(), parts, strict=True):
                census.merge(part)

    def categories(self, name: str) -> Sequence[str] | None:
        return self.first.categories.get(self.first.header.position(name))

    def decide(self, name: str) -> None:
        saved, census = self.wanted.saved.get(name), self.censuses.get(name)
        column = Column("number", decimal="," if name in self.loaded.read_with_commas else ".")
        column = column if census is None else self.kind_of(name, census, saved)
        filled = census.filled if census else any(t[name].filled for t in self.loaded.tallies)
        if (
            saved
            and filled
            and (saved.kind in dates.UNIT_SECONDS) != (column.kind in dates.UNIT_SECONDS)
        ):
            message = f"the saved model has {saved.kind}s here, but this is a {column.kind} column"
            raise DataError(message, place=self.place(name))
        if saved and saved.kind in dates.UNIT_SECONDS:
            column = column._replace(kind=saved.kind)  # its unit, days or seconds
        self.table.columns[name] = column

    def kind_of(self, name: str, census: Census, saved: Column | None) -> Column:
        if self.categories(name) is not None and saved is None:
            return Column("text")
        stated, example = self.options.date_format, census.first(spelling.Look)
        if stated and example and name not in self.raw_numbers and dates.fits(example.text, stated):
            return Column("time" if dates.has_clock(stated) else "date", date_format=stated)
        evidence = Evidence(
            name in self.loaded.began_numeric or (saved is not None and saved.kind == "number"),
            name in self.loaded.read_with_commas,
            name in self.loaded.doubtful_points,
            self.options.decimal,
        )
        if saved and saved.kind == "boolean":
            require_truth_values(name, census)
        column = decide_kind(name, census, evidence)
        if column.kind not in dates.UNIT_SECONDS:
            return column
        earlier = saved.date_format if saved else None
        chosen = choose_date_format(self.table, name, census, self.options, earlier)
        return column._replace(date_format=chosen)

    def index_labels(self, name: str) -> None:
        self.index_key(name)
        if self.categories(name) is None:
            labelling.require_true_labels(name, self.table.levels[name], self.censuses[name])

    def index_key(self, name: str) -> None:
        table = self.table
        if name not in self.dictionaries:
            numbers = partial(key_codes.column_numbers, name)
            table.levels[name] = Levels(key_codes.index_numbers(table, name, numbers))
            return
        cells = self.dictionaries[name].cells()
        table.levels[name], codes = self.arrange(name, cells)
        self.dictionaries.pop(name).install(table, name, codes)
        if merged := labelling.merged_spellings(name, cells, table.levels[name], codes):
            table.notes.append(("label-merged", merged))
        if twins := labelling.case_twins(name, table.levels[name]):
            table.notes.append(("label-case", twins))

    def arrange(self, name: str, cells: pa.Array) -> tuple[Levels, Ints]:
        declared = self.categories(name)
        if declared is None:
            began_numeric = name in self.loaded.began_numeric
            return labelling.sort_labels(cells, self.place(name), self.options, began_numeric)
        labels = list(map(clean_name, cells.to_pylist()))
        order = dict.fromkeys([*map(clean_name, declared), *labels])
        return labelling.in_order(
            labels, [label for label in order if label not in self.options.na]
        )

    def convert_text(self) -> None:
        table, tallies = self.table, self.loaded.tallies
        numeric = {k: v for k, v in table.columns.items() if v.kind not in ("text", "mixed")}
        spelled = {name: column for name, column in numeric.items() if name in self.censuses}
        # Leniently, one at a time: a date that does not fit spoils only its own column.
        for name in list(spelled) if self.wanted.lenient else ():
            self.attempt(lambda name: self.convert({name: spelled.pop(name)}), name)
        if spelled:
            self.convert(spelled)
        for name, column in numeric.items():
            if tallies and table.columns[name].kind != "mixed":
                total, count, _ = combined(tallies, name)
                complete = count == table.rows and math.isfinite(total)
                table.columns[name] = column._replace(complete=complete)

    def convert(self, columns: Mapping[str, Column]) -> None:
        converted = self.table.add_layer(partial(convert, columns, self.options))
        for tallies, more in zip(self.loaded.tallies, converted, strict=True):
            tallies.update(more)

    def check_totals(self) -> None:
        numbers = [name for name, column in self.table.columns.items() if column.kind == "number"]
        numbers = [name for name in numbers if name not in self.wanted.filters]
        first = 0
        for last, places in self.loaded.ends.values():
            own = self.loaded.tallies[first : last + 1]
            try:
                require_no_summary_rows(own, numbers, places, self.options.skip_footer or 0)
            except DataError as error:
                if not self.wanted.lenient:
                    raise
                self.table.notes.append(("totals-row", _problem(error)))
            first = last + 1


def _problem(error: DataError) -> str:
    return f"{error.headline}. {error.hint or ''}".removesuffix(DESCRIBE_HINT)
