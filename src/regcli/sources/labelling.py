"""Turning the cells of a categorical column into levels, and giving each row its code."""

import math
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from regcli import limits
from regcli.errors import DataError, Place, Remedy, join_words, quoted
from regcli.formula.syntax import clean_name
from regcli.numeric import arrow
from regcli.numeric.arrays import Batches, Floats, Ints, distinct, run_starts
from regcli.sources.cells import dates, kinds, spelling
from regcli.sources.cells.census import Evidence, census_of_labels
from regcli.sources.cells.conversion import label_values
from regcli.sources.cells.date_formats import date_column, holds_year_ranges
from regcli.sources.cells.kinds import StrayCellsError
from regcli.sources.cells.spelling import Look, Shapes, general_markers, look
from regcli.sources.level_codes import column_numbers, index_numbers
from regcli.sources.levels import Levels, number_label
from regcli.sources.pieces import FormatMetadata
from regcli.sources.table import Block, Column, Layer, Table, Text

_MOST_QUANTITIES = 12  # 5mg, 10mg and 20mg are doses; dozens of such labels are measurements
_CODE = re.compile("[A-Z]{2,5}")
_ZERO_PADDED = re.compile("0[0-9]|-?[0-9]{16}")
_TEXT = Column("text")

_ROWS_WORTH_IT = 50_000


def arrange(known: Evidence, cells: pa.Array, place: Place) -> tuple[Column, Levels, Ints]:
    """How a key's distinct cells are read, the levels that they stand for, and each one's level."""
    labels, na = list(map(clean_name, cells.to_pylist())), known.options.na
    if known.metadata.order is not None and known.stated in (None, "text"):
        order = dict.fromkeys([*map(clean_name, known.metadata.order), *labels])
        return _TEXT, *_in_order(labels, [label for label in order if label not in na])
    column = _kind_of_key(known, cells, labels, place)
    values, unfit = np.zeros(0), np.zeros(0, dtype=bool)
    if column.kind != "text":
        values, unfit = label_values(cells, column, known.options)
    if unfit.any() and known.stated == "date":
        misfit = quoted(labels[int(unfit.argmax())])
        raise DataError(f"{misfit} is not a date in the spelling {column.date_format}", place=place)
    if column.kind == "text" or unfit.any():
        return _TEXT, *_as_text(known, labels, place)
    if column.kind == "number":
        padded = known.stated != "number" and any(map(_ZERO_PADDED.match, labels))
        if known.stated == "text" or padded or _merges_numbers(labels, values):
            levels, codes = _in_order(labels, _by_exact_value(labels, values))
            levels.verbatim = known.stated == "text"
            return column, levels, codes
    elif column.kind == "time" and any(map(dates.nanoseconds, labels)):
        exact = dates.spell_nanoseconds(values, labels)
        return column, *_in_order(exact, sorted(set(exact) - {""}))
    return column, *_by_value(values * dates.UNIT_SECONDS.get(column.kind, 1), column.kind)


def _kind_of_key(known: Evidence, cells: pa.Array, labels: list[str], place: Place) -> Column:
    """By the rules for any column. Where those find fault, the cells are just labels."""
    missing, stated = known.reading.missing, known.stated in ("number", "date")
    first = next((label for label in labels if label not in missing), "")
    plain = spelling.look(first) in (Look.MISSING, Look.TEXT, Look.QUANTITY)
    if plain and not (stated or dates.fits(first, known.options.date_format or "\0")):
        return _TEXT
    census = census_of_labels(cells, known.reading, place)
    census.has_wholes = False  # 1.250 as a label needs no doubt about its mark
    distinct = Evidence(
        known.name, census, FormatMetadata(), known.options, known.stated if stated else None
    )
    if holds_year_ranges(distinct._replace(saved=known.saved), lambda function: [function(cells)]):
        return _TEXT
    try:
        column = kinds.decide(distinct)
        if column.kind == "date":
            dated = distinct._replace(saved=known.saved)
            column = date_column(dated, lambda function: [function(cells)])
    except DataError:
        if stated:
            raise
        return _TEXT
    was_text = known.stated == "text" or (known.saved is not None and known.saved.kind == "text")
    if column.kind == "number":
        return _TEXT if column.unit and not stated else column
    return _TEXT if was_text else column


def _as_text(known: Evidence, labels: list[str], place: Place) -> tuple[Levels, Ints]:
    na = known.options.na
    gaps = spelling.missing_numbers(na) if known.metadata.numeric else spelling.missing_labels(na)
    levels, codes = _by_code_point(labels, gaps)
    alike = (
        list(filter(_CODE.fullmatch, levels)) if not general_markers(na) and "NA" in labels else []
    )
    if 2 * len(alike) > len(levels):
        if known.stated != "text":
            raise DataError(
                f"NA could be a missing value, or a code like {join_words(alike[:2], last='or')}",
                place=place,
                remedies=[
                    Remedy("If NA is a label", ["--as", f"{known.name}=text"]),
                    Remedy("If it is a missing value", ["--na", f"{known.name}=NA"]),
                ],
            )
        levels, codes = _by_code_point(labels, frozenset([""]))
    return Levels(levels), codes


def _merges_numbers(labels: list[str], values: Floats) -> bool:
    """Whether labels with more digits than a double holds would become one level."""
    if max(map(len, labels)) <= 15:
        return False
    digits = [re.sub(r"\D", "", label).strip("0") for label in labels]
    spellings = {pair for pair in zip(values.tolist(), digits, strict=True) if len(pair[1]) > 15}
    return len(spellings) > len({value for value, _ in spellings})


def _by_exact_value(labels: list[str], values: Floats) -> list[str]:
    """The labels that are no gaps. Their spelling decides between those of one value."""
    pairs = zip(values.tolist(), labels, strict=True)
    numbers = {(value, len(own.lstrip("0")), own) for value, own in pairs if not math.isnan(value)}
    return [label for *_, label in sorted(numbers)]


def _by_code_point(labels: list[str], missing: frozenset[str]) -> tuple[list[str], Ints]:
    order = np.array(sorted(range(len(labels)), key=labels.__getitem__), np.intp)
    ordered = np.array(labels, dtype=object)[order]
    starts = run_starts(ordered)
    kept = np.array([label not in missing for label in ordered[starts].tolist()], dtype=bool)
    codes = np.empty(len(labels), np.intp)
    codes[order] = np.repeat(
        np.where(kept, np.cumsum(kept) - 1, -1), np.diff(starts, append=len(order))
    )
    return ordered[starts[kept]].tolist(), codes


def _in_order(labels: Sequence[str], ordered: list[str]) -> tuple[Levels, Ints]:
    code = dict(zip(ordered, range(len(ordered)), strict=True)).get
    return Levels(ordered), np.array([code(label, -1) for label in labels], np.intp)


def require_true_labels(known: Evidence, levels: Levels) -> None:
    """A mostly textual column is still no factor if its variety comes from numbers."""
    amounts = [*spelling.NUMBERS, *spelling.DURATIONS, Look.QUANTITY]
    if not known.spelling_counts.count(amounts) or not isinstance(levels.values, list):
        return
    shapes = Shapes(arrow.strings(levels.values), frozenset())
    numbers, numeric = (int(shapes.looking(own).sum()) for own in (spelling.NUMBERS, amounts))
    varied = numeric > _MOST_QUANTITIES or 2 * numeric > known.spelling_counts.filled
    if 2 * numbers >= len(levels) or (varied and 2 * numeric > len(levels)):
        raise StrayCellsError(known, spelling.NUMBERS, "a number")


def merged_spellings(
    known: Evidence, cells: pa.Array, levels: Levels, codes: Ints, place: Place
) -> str | None:
    """A note on 1 beside 1.0. 3.1 beside 3.10 may be two labels, which is an error."""
    if isinstance(levels.values, list) or known.stated:
        return None
    spellings: dict[int, str] = {}
    note = None
    for code, cell in zip(codes.tolist(), map(str.strip, cells.to_pylist()), strict=True):
        if code >= 0 and spellings.setdefault(code, cell) != cell:
            both = f"{quoted(spellings[code])} and {quoted(cell)}"
            if len({re.sub(r"[.,]0*$", "", own) for own in (spellings[code], cell)}) > 1:
                raise DataError(
                    f"{both} could be two labels, or one number",
                    place=place,
                    remedies=[
                        Remedy("If they are two", ["--as", f"{known.name}=text"]),
                        Remedy("If they are one", ["--as", f"{known.name}=number"]),
                    ],
                )
            note = note or f"In {known.name}, {both} are one level."
    return note


def case_twins(name: str, levels: Levels) -> str | None:
    """A note on labels that differ only in letter case."""
    if not isinstance(levels.values, list):
        return None
    if (every := "".join(levels.values)).islower() or every.isupper():
        return None
    folded = list(map(str.casefold, levels.values))
    if len(set(folded)) == len(folded):
        return None
    counts = Counter(folded)
    pairs = sorted(pair for pair in zip(folded, levels.values, strict=True) if counts[pair[0]] > 1)
    twins = join_words([quoted(label) for _, label in pairs])
    return f"In {name}, {twins} differ only in letter case, and are kept apart."


def _by_value(values: Floats, kind: str) -> tuple[Levels, Ints]:
    ordered = distinct(values[~np.isnan(values)])
    codes = np.where(np.isnan(values), -1, np.searchsorted(ordered, values))
    if kind == "boolean":
        return Levels(["TRUE" if value else "FALSE" for value in ordered]), codes
    return Levels(ordered if kind == "number" else dates.spell(ordered)), codes


class Dictionary:
    def __init__(self) -> None:
        self._labels = Batches(self._unified)
        self._labels.add(arrow.strings([]))
        self._positions: list[Ints] = []  # of each partition's labels among all

    def add(self, labels: pa.Array) -> None:
        self._labels.add(labels)

    def cells(self) -> pa.Array:
        """All the distinct cells so far."""
        return self._labels.merged()

    def _unified(self, parts: list[pa.Array]) -> pa.Array:
        """The first part holds the cells so far, which keep their positions."""
        chunks = [
            pa.DictionaryArray.from_arrays(arrow.from_numpy(np.arange(len(own), dtype="i4")), own)
            for own in parts
        ]
        merged = pa.chunked_array(chunks).unify_dictionaries().chunks
        self._positions += [arrow.view(chunk.indices, np.int32) for chunk in merged[1:]]
        return merged[0].dictionary

    def install(self, table: Table, key: str, codes: Ints) -> None:
        """Give the table's rows their codes, from the code of each distinct cell."""
        for partition, position in zip(table.partitions, self._positions, strict=True):
            lookup = np.append(codes[position], -1).astype(np.int32)
            partition.coders[key] = partial(_looked_up, key, lookup)


def gather_dictionaries(
    table: Table, keys: Sequence[str], numeric: Collection[str]
) -> dict[str, Dictionary]:
    """In one pass. Some blocks of the `numeric` columns came as numbers."""
    if mixed := [key for key in keys if key in numeric]:
        table.add_layer(partial(_numbers_as_text, mixed))
    dictionaries = {key: Dictionary() for key in keys}
    for labels in table.map(partial(_labels, keys), "Finding levels") if keys else ():
        for dictionary, label in zip(dictionaries.values(), labels, strict=True):
            dictionary.add(label)
    return dictionaries


def _labels(keys: Sequence[str], block: Block) -> list[pa.Array]:
    return [arrow.compact(block.text[key].labels) for key in keys]


def _looked_up(key: str, lookup: Ints, block: Block) -> Ints:
    return lookup.astype(np.intp)[block.text[key].codes]


def _numbers_as_text(keys: Sequence[str], block: Block) -> tuple[Layer, None]:
    text = {}
    for key in (key for key in keys if key not in block.text):
        values, codes = np.unique(block.numbers[key], return_inverse=True)
        labels = ["" if np.isnan(value) else number_label(value) for value in values.tolist()]
        text[key] = Text(codes.astype(np.int32), arrow.strings(labels))
    return Layer(text=text), None


class Indexer:
    """The `spelled` keys came as text. Some blocks of the `numeric` ones came as numbers."""

    def __init__(self, table: Table, spelled: Sequence[str], numeric: Collection[str]) -> None:
        self._table, self._dictionaries = table, {}
        if spelled:
            self._dictionaries = gather_dictionaries(table, spelled, numeric)

    def index(self, known: Evidence, place: Place) -> None:
        if known.name in self._dictionaries:
            self._index_text(known, place)
            return
        numbers = partial(column_numbers, known.name)
        values = index_numbers(self._table, known.name, numbers)
        labels = {} if known.stated == "number" else known.metadata.value_labels
        self._table.levels[known.name] = _labelled(values, labels) if labels else Levels(values)

    def _index_text(self, known: Evidence, place: Place) -> None:
        table, name = self._table, known.name
        cells = self._dictionaries[name].cells()
        table.keys[name], levels, codes = arrange(known, cells, place)
        table.levels[name] = levels
        self._dictionaries.pop(name).install(table, name, codes)
        if name in table.text_columns and not (known.stated or known.metadata.order is not None):
            require_true_labels(known, levels)
        if merged := merged_spellings(known, cells, levels, codes, place):
            table.notes.append(("label-merged", merged))
        if twins := case_twins(name, levels):
            table.notes.append(("label-case", twins))


def _labelled(values: Floats, labels: Mapping[float, str]) -> Levels:
    """In the order of the codes. Two codes with one label stay apart."""
    codes = list(map(number_label, values.tolist()))
    names = [labels.get(value) or code for value, code in zip(values.tolist(), codes, strict=True)]
    uses = Counter(names)
    names = [
        f"{name} ({code})" if uses[name] > 1 else name
        for name, code in zip(names, codes, strict=True)
    ]
    return Levels(names, aliases=codes)


def require_few_levels(table: Table, factors: Collection[str], missing: frozenset[str]) -> None:
    """Only for a fit that uses every row without a gap. Any other finds out from its levels."""
    if not factors or table.rows < _ROWS_WORTH_IT:
        return
    for name in table.on_first(partial(_crowded, factors, missing)):
        raise DataError(
            f"{name} has more than {limits.DESIGN_COLUMNS:,} levels, the limit on design columns",
            hint=limits.ABSORB_HINT,
        )


def _crowded(factors: Collection[str], missing: frozenset[str], block: Block) -> list[str]:
    text = block.text
    suspects = [n for n in factors if n in text and len(text[n].labels) > limits.DESIGN_COLUMNS]
    suspects = [name for name in suspects if _holds_words(text[name].labels, missing)]
    if not suspects:
        return []
    complete = np.ones(block.size, dtype=bool)
    for values in block.numbers.values():
        complete &= ~np.isnan(values)
    for codes, labels, _ in (own for name, own in text.items() if name != suspects[0]):
        complete &= ~np.append(Shapes(labels, missing).looking([Look.MISSING]), True)[codes]
    codes, labels, _ = text[suspects[0]]
    used = distinct(codes[complete & (codes >= 0)])[: 2 * limits.DESIGN_COLUMNS]
    cells = set(map(clean_name, labels.take(arrow.from_numpy(used)).to_pylist()))
    levels = sum(look(cell, missing) == Look.TEXT for cell in cells)
    return suspects[:1] if levels > limits.DESIGN_COLUMNS else []


def _holds_words(labels: pa.Array, missing: frozenset[str]) -> bool:
    """A glance spares the work on columns of money or dates."""
    return any(look(cell, missing) == Look.TEXT for cell in labels[:20].to_pylist())
