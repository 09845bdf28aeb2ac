"""Stata, SPSS and SAS files, whose numbers may have value labels."""

import io
import re
from functools import partial
from typing import Any

import pyarrow as pa
import pyreadstat

from regcli.errors import DataError, Place
from regcli.formula.tokens import clean_name
from regcli.sources.pieces import Clues, Origin, Plan, Selection
from regcli.sources.typed.damage import reported_damage
from regcli.sources.typed.tabular import open_columns

_READERS = {
    "Stata": pyreadstat.read_dta,
    "SPSS": pyreadstat.read_sav,
    "SAS": pyreadstat.read_sas7bdat,
    "SAS transport": pyreadstat.read_xport,
}
_STATA_UNITS = {
    "y": "years",
    "h": "half-years since 1960",
    "q": "quarters since 1960",
    "m": "months since 1960",
    "w": "weeks since 1960",
}
_TRANSPORT_RECORD = 80  # bytes
_DURATION_FORMAT = r"D?TIME\d|HHMM|MMSS|MTIME"  # SPSS and SAS hold these as seconds


def open_statistical(data: bytes, kind: str, file: str, encoding: str | None) -> Origin:
    def read(**settings: Any) -> tuple[dict[str, list[Any]], Any]:
        with reported_damage(file, kind):
            reader: Any = _READERS[kind]
            found: tuple[dict[str, list[Any]], Any] = reader(
                io.BytesIO(data), output_format="dict", encoding=encoding, **settings
            )
            return found

    if kind == "SAS transport" and len(data) % _TRANSPORT_RECORD:  # it holds no count of its rows
        raise DataError("this SAS transport file is cut short", place=Place(file))
    about = read(metadataonly=True)[1]
    names: list[str] = about.column_names

    def plan(selection: Selection) -> Plan:
        """Only the columns in use are read, since each cell becomes a Python object."""
        positions = range(len(names)) if selection.cells else selection.positions.values()
        wanted = [names[at] for at in sorted({*positions})] or names[:1]
        plain = [name for name in wanted if not _is_date(about, name)]
        values = read(usecols=plain, disable_datetime_conversion=True)[0] if plain else {}
        if dated := [name for name in wanted if name not in plain]:
            values |= read(usecols=dated, **_extra_dates(about, dated))[0]
        rows = len(values[wanted[0]])
        column = partial(_column, about, values)
        return open_columns(file, names, rows, column, partial(_clues, about)).plan(selection)

    return open_columns(file, names, 0, pa.chunked_array)._replace(
        plan=plan, facts={"format": kind}
    )


def _format(about: Any, name: str) -> str:
    return str(about.original_variable_types.get(name) or "")


def _is_date(about: Any, name: str) -> bool:
    """Stata's longer periods keep their own unit, and so do durations."""
    shown = _format(about, name)
    if shown.startswith("%"):
        return re.match(r"%-?(t[dcC]|d)", shown) is not None
    return bool(shown) and not re.match(_DURATION_FORMAT, shown)


def _extra_dates(about: Any, names: list[str]) -> dict[str, list[str]]:
    """pyreadstat knows a Stata date only by its exact format, and %tdDD/NN/CCYY is one too."""
    formats = [_format(about, name) for name in names]
    return {
        "extra_date_formats": [spelling for spelling in formats if re.match("%-?t?d", spelling)],
        "extra_datetime_formats": [
            spelling for spelling in formats if re.match("%-?t[cC]", spelling)
        ],
    }


def _column(about: Any, values: dict[str, list[Any]], position: int) -> pa.ChunkedArray:
    name = about.column_names[position]
    array = pa.array(values[name])
    if about.readstat_variable_types[name] == "float" and pa.types.is_floating(array.type):
        array = array.cast(pa.float32())
    return pa.chunked_array([array])


def _clues(about: Any, position: int, column: pa.ChunkedArray) -> Clues:
    name = about.column_names[position]
    shown = _format(about, name)
    period = re.match(r"%-?t([yhqmw])", shown)
    unit = _STATA_UNITS[period[1]] if period else None
    unit = "seconds" if re.match(_DURATION_FORMAT, shown) else unit
    labels = about.variable_value_labels.get(name)
    if not labels or not (pa.types.is_integer(column.type) or pa.types.is_floating(column.type)):
        return Clues(unit=unit)
    occurring = column.drop_null().unique().to_pylist()
    used = {float(value): clean_name(labels[value]) for value in occurring if value in labels}
    return Clues(unit=unit, value_labels=used, wholly_labelled=0 < len(used) == len(occurring))
