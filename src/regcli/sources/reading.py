"""Inputs to a typed table: load once, then let each whole column decide what it is."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from regcli.errors import DataError, Place, join_words
from regcli.execute.executor import Executor
from regcli.numeric.arrays import Ints
from regcli.sources.cells import kinds
from regcli.sources.cells.census import Evidence, SpellingCounts, count_spellings
from regcli.sources.cells.conversion import marker_number
from regcli.sources.cells.missing_codes import ChosenRows
from regcli.sources.cells.spelling import Look, markers_for, missing_numbers
from regcli.sources.column_faults import ColumnFaults
from regcli.sources.level_codes import column_numbers, index_numbers
from regcli.sources.levels import Levels
from regcli.sources.loading import load
from regcli.sources.opening import Inputs
from regcli.sources.pieces import FormatMetadata, Selection
from regcli.sources.table import Block, Column, Layer, Table

# Options may name these as columns, if the input has none such. With a dot, it hardly ever has.
PLACES = ("line", "file", ".line", ".file")


class ColumnsToRead(NamedTuple):
    values: Sequence[str]  # numbers, or labels if that is what they hold
    categorical: Sequence[str] = ()  # labels, whatever they hold
    places: Collection[str] = ()  # those of them that are `line` or `file`, and no columns
    predictors: Collection[str] = ()  # the values that stand bare, and so may be labels
    saved: Mapping[str, Column] = {}  # as a saved model read its values
    saved_categorical: Mapping[str, Column] = {}
    cells: bool = False
    every: bool = False  # all columns are meant, whatever their names
    fitting: bool = True  # no rows, or a totals row, is then an error
    filters: Collection[str] = ()  # only --where uses these, so a totals row need not sum them
    chosen: Callable[[Table], ChosenRows] | None = None  # by --where
    all_rows: bool = False  # nothing but a gap leaves a row out
    lenient: bool = False  # report a faulty column and go on


def read_table(inputs: Inputs, wanted: ColumnsToRead, executor: Executor) -> Table:
    return _Reader(inputs, wanted, executor).read()


class _Reader:
    def __init__(self, inputs: Inputs, wanted: ColumnsToRead, executor: Executor) -> None:
        self.options, self.header = inputs.options, inputs.first.header
        self.wanted = wanted._replace(values=[n for n in wanted.values if n not in wanted.places])
        self.table = Table(executor, self.header.names)
        names = [
            n
            for n in dict.fromkeys([*wanted.values, *wanted.categorical])
            if n not in wanted.places
        ]
        stated = self.stated_kinds(names)
        self.loaded = load(inputs, self.table, self.selection(names, stated))
        self.reconcile_value_labels(stated)
        self.known = {
            name: Evidence(
                name,
                SpellingCounts(),
                self.loaded.clues[name],
                self.options._replace(na=markers_for(self.options.na, name)),
                stated.get(name),
                wanted.saved.get(name),
                may_be_text=name in wanted.predictors,
            )
            for name in names
        }
        self.faults = ColumnFaults(self.table, self.loaded, self.known, self.options)

    def stated_kinds(self, names: Sequence[str]) -> dict[str, str]:
        """A saved model's --as may name columns that new data need not have."""
        header, saved = self.header, bool(self.wanted.saved or self.wanted.saved_categorical)
        stated = self.options.stated_kinds.items()
        kinds = {header.position(name): own for name, own in stated if name in header or not saved}
        return {n: kinds[at] for n in names if (at := header.position(n)) in kinds}

    def selection(self, names: Sequence[str], stated: Mapping[str, str]) -> Selection:
        wanted = self.wanted
        labels = [name for name, kind in stated.items() if kind == "text"]
        numbers = [name for name, kind in stated.items() if kind == "number"]
        if wanted.saved:  # a saved model need not record how it read a numeric factor
            saved = {
                **dict.fromkeys(wanted.categorical, Column("number")),
                **wanted.saved_categorical,
            }
            saved |= wanted.saved
            numbers += [name for name, column in saved.items() if column.kind == "number"]
        return Selection(
            positions=dict.fromkeys(names, 0),
            keys=frozenset([*wanted.categorical, *labels]),
            as_text=frozenset(name for name, kind in stated.items() if kind == "date"),
            as_numbers=frozenset(numbers),
            cells=wanted.cells,
            every=wanted.every,
            had_commas=frozenset(name for name, own in wanted.saved.items() if own.decimal == ","),
        )

    def reconcile_value_labels(self, stated: Mapping[str, str]) -> None:
        """Pool a labelled column by its labels, if the inputs code it differently."""
        loaded = self.loaded
        for name, by_file in loaded.clues_by_file.items():
            clues = loaded.clues[name]
            if len(by_file) == 1 or not clues.value_labels or stated.get(name) == "number":
                continue
            from regcli.sources.cells import value_labels

            if not value_labels.codes_differ(by_file):
                continue
            as_numbers = name in self.wanted.values and stated.get(name) != "text"
            if as_numbers and not clues.wholly_labelled:
                value_labels.reject_swapped_codes(name, by_file)
                continue
            order = value_labels.pool_by_label(self.table, name, by_file)
            loaded.clues[name] = FormatMetadata(order=order, pooled_by_label=True)
            loaded.has_text.add(name)
            message = f"The files code {name} differently, so its values are matched by label."
            self.table.notes.append(("value-labels", message))

    def read(self) -> Table:
        table, wanted, faults = self.table, self.wanted, self.faults
        if not table.rows and wanted.fitting and not wanted.saved:
            hint = "Check --skip and --skip-footer." if self.options.skip else None
            raise DataError("there are no rows below the header", place=self.place(), hint=hint)
        self.count_spellings()
        for name in wanted.values:
            with faults.noting(name):
                table.columns[name] = self.decide(self.known[name])
        self.index_keys()
        numbers = self.convert_text()
        if wanted.places:
            add_places(table, wanted.places, wanted.categorical)
        faults.look_for_missing_codes(numbers, self.computed_with(), wanted.chosen)
        faults.report(numbers, wanted.lenient)
        self.mark_complete()
        if wanted.fitting and self.options.skip_footer != 0:
            summed = [name for name in numbers if name not in {*wanted.filters, *faults.found}]
            faults.check_totals(summed, wanted.chosen, wanted.lenient)
        return table

    def computed_with(self) -> list[str]:
        """Return the wholly labelled columns whose codes are used, and not only their labels."""
        as_labels = {*self.wanted.predictors, *self.wanted.filters}
        labelled = self.table.labelled_columns
        return [name for name in self.wanted.values if name in labelled and name not in as_labels]

    def place(self, column: str | None = None) -> Place:
        return Place(self.header.file, None, column)

    def count_spellings(self) -> None:
        spelled = [name for name in self.wanted.values if name in self.loaded.has_text]
        if not spelled:
            return
        if self.wanted.all_rows:
            from regcli.sources.labelling import require_few_levels

            factors = [name for name in spelled if name in self.wanted.predictors]
            factors = [name for name in factors if self.known[name].stated in (None, "text")]
            require_few_levels(self.table, factors, missing_numbers(self.options.na))
        count = partial(count_spellings, {name: self.known[name].reading for name in spelled})
        for parts in self.table.map(count, "Checking cells"):
            for name, part in zip(spelled, parts, strict=True):
                self.known[name].spelling_counts.merge(part)

    def decide(self, known: Evidence) -> Column:
        if known.spelling_counts.count([Look.DATE]):
            from regcli.sources.cells.date_formats import holds_year_ranges

            if holds_year_ranges(known, partial(self.survey, known.name)):
                return Column("text")
        column = kinds.decide(known)
        if known.saved and not (
            known.spelling_counts.filled or self.loaded.came_as_numbers(known.name)
        ):
            return known.saved
        if column.kind == "date":
            from regcli.sources.cells.date_formats import date_column

            column = date_column(known, partial(self.survey, known.name))
        missing = {*known.options.na, *map(marker_number, known.options.na)}
        pairs = sorted(
            pair for pair in known.metadata.value_labels.items() if missing.isdisjoint(pair)
        )
        if column.kind == "number" and pairs and not known.stated:
            labels = join_words([f"{value:g} ({label})" for value, label in pairs])
            message = f"{known.name} is read as numbers, although some have labels: {labels}."
            self.table.notes.append(("value-labels", message))
        return kinds.as_saved(known, column, self.place(known.name))

    def survey(self, name: str, function: Callable[[pa.Array], Any]) -> Iterator[Any]:
        found = self.table.map(partial(_on_labels, name, function), "Reading dates")
        return (own for own in found if own is not None)

    def index_keys(self) -> None:
        table = self.table
        factors = table.text_columns | table.labelled_columns
        names = [name for name in self.known if name in factors or name in self.wanted.categorical]
        names = [name for name in names if name not in self.faults.found]
        if not names:
            return
        from regcli.sources.labelling import Indexer

        numeric = {name for tallies in self.loaded.tallies for name in tallies}
        indexer = Indexer(table, [name for name in names if name in self.loaded.has_text], numeric)
        for name in names:
            with self.faults.noting(name):
                known = self.known[name]._replace(saved=self.wanted.saved_categorical.get(name))
                indexer.index(known, self.place(name))

    def convert_text(self) -> list[str]:
        """Gives the columns of numbers.

        Those among strays are converted too, so that their other faults show in the same round.
        """
        table = self.table
        columns = {n: own for n, own in table.columns.items() if own.kind not in ("text", "mixed")}
        for name, error in self.faults.strays().items():
            if error.among_numbers:
                with self.faults.noting(name):
                    columns[name] = kinds.number(self.known[name])
        if spelled := {name: own for name, own in columns.items() if name in self.loaded.has_text}:
            from regcli.sources.cells.conversion import convert_columns

            misfits = convert_columns(table, spelled, self.options, self.loaded.tallies)
            for name, misfit in misfits.items():
                with self.faults.noting(name):
                    raise misfit.error(self.known[name], spelled[name])
        return [name for name, column in columns.items() if column.kind == "number"]

    def mark_complete(self) -> None:
        table, tallies = self.table, self.loaded.tallies
        for name, column in table.columns.items():
            if tallies and column.kind not in ("text", "mixed") and name in self.known:
                whole = self.loaded.tally_of(name)
                complete = whole.filled == table.rows and math.isfinite(whole.total)
                table.columns[name] = column._replace(complete=complete)


def _on_labels(name: str, function: Callable[[pa.Array], Any], block: Block) -> Any:
    return function(block.text[name].labels) if name in block.text else None


def add_places(table: Table, names: Collection[str], keys: Collection[str]) -> None:
    """`keys` are those of the names whose levels are needed."""
    table.places = names
    for name in names:
        if name.endswith("line"):
            _add_lines(table, name, name in keys)
        else:
            _add_files(table, name)


def _add_lines(table: Table, name: str, is_key: bool) -> None:
    table.add_layer(partial(_lines, name))
    table.columns[name] = Column("number", complete=True)
    if is_key:
        numbers = partial(column_numbers, name)
        table.levels[name] = Levels(index_numbers(table, name, numbers))


def _add_files(table: Table, name: str) -> None:
    files = list(dict.fromkeys(partition.file for partition in table.partitions))
    code = {file: number for number, file in enumerate(files)}
    table.columns[name] = Column("text")
    table.levels[name] = Levels(files)
    for partition in table.partitions:
        partition.coders[name] = partial(_same_code, code[partition.file])


def _lines(name: str, block: Block) -> tuple[Layer, None]:
    return Layer((name,), block.lines(np.arange(block.size))[None].astype(np.float64)), None


def _same_code(code: int, block: Block) -> Ints:
    return np.full(block.size, code)
