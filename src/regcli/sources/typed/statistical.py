"""Stata, SPSS and SAS files, whose numbers may have value labels.

The datasets of a SAS transport file.

The file is a sequence of 80-byte records: a library header, and then each dataset with headers
of its own. Nothing counts a dataset's rows, so pyreadstat would take the next dataset for rows.
"""

import io
import re
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyreadstat

from regcli.errors import DataError, Place, Remedy, UsageError, join_words, quoted, suggestion
from regcli.formula.syntax import clean_name
from regcli.numeric import arrow
from regcli.options import ReadOptions
from regcli.sources.cells.dates import DAY_SECONDS
from regcli.sources.cells.value_labels import missing_value_codes
from regcli.sources.pieces import FormatMetadata, Origin, Plan, Selection
from regcli.sources.streams import reported_damage
from regcli.sources.typed.arrow_types import open_columns

_RECORD_BYTES = 80
_HEADER = rb"HEADER RECORD\*{7}(MEMBER |MEMBV8 |LIBRARY|LIBV8  ) HEADER RECORD!{7}"
_NAME_OFFSET = 2 * _RECORD_BYTES + 8  # from the start of a dataset
_NAME_BYTES = {b"MEMBER ": 8, b"MEMBV8 ": 32}
_MOST_OFFERED = 6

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
_DURATION_FORMAT = r"D?TIME(?![A-Z])|HHMM|MMSS|MTIME|HOUR"  # SPSS and SAS hold these as seconds


def one_dataset(data: bytes, file: str, chosen: str | None) -> bytes:
    """Return a transport file that holds only the dataset with the chosen name or number."""
    if len(data) % _RECORD_BYTES:
        raise DataError("this SAS transport file is cut short", place=Place(file))
    datasets = _datasets(data)
    if chosen is None and len(datasets) <= 1:
        return data

    names = [name for name, _ in datasets]
    if chosen is None:
        remedies = [
            Remedy(f"To read {name}", ["--sheet", name if names.count(name) == 1 else str(number)])
            for number, name in enumerate(names[:_MOST_OFFERED], 1)
        ]
        message = f"this SAS transport file holds {len(names)} datasets: {join_words(names)}"
        raise DataError(message, place=Place(file), remedies=remedies)
    for number, (name, parts) in enumerate(datasets, 1):
        if chosen.upper() in (name.upper(), str(number)):
            return b"".join(parts)
    hint = suggestion(chosen, names, "datasets")
    raise UsageError(f"{file} has no dataset {quoted(chosen)}", hint=hint)


def _datasets(data: bytes) -> list[tuple[str, list[memoryview]]]:
    """Return the name of each dataset, with its library header and its records."""
    headers = [match for match in re.finditer(_HEADER, data) if match.start() % _RECORD_BYTES == 0]
    bounds = pairwise([*(header.start() for header in headers), len(data)])
    datasets = []
    library = memoryview(b"")
    for header, (start, end) in zip(headers, bounds, strict=True):
        records = memoryview(data)[start:end]
        if header[1] in _NAME_BYTES:
            name = bytes(records[_NAME_OFFSET : _NAME_OFFSET + _NAME_BYTES[header[1]]])
            datasets.append((name.decode(errors="replace").strip(), [library, records]))
        else:
            library = records
    return datasets


class _DateStorage(NamedTuple):
    """How a program stores dates as numbers."""

    epoch: str
    seconds_per_unit: int


# Formats of dates that pyreadstat leaves as numbers. Most of them show a period, such as a
# quarter, but the value is a date all the same.
_SPSS_DATE_FORMATS = {r"QYR|MOYR|WKYR": _DateStorage("1582-10-14", 1)}
_SAS_DATE_FORMATS = {
    (
        r"DT(DATE|MONYY|YEAR|YYQC|WKDATX)|NLDATM[A-Z]*|EURDFDT"
        r"|[BE]8601(DZ|DX|LX)|E8601DN|IS8601D[NZ]"
    ): _DateStorage("1960-01-01", 1),
    (
        r"(YYQR?|YYMM|MMYY)[BCDNPS]?|YYQZ|MONYY|YYMON|YYMMDDC|YEAR|QTRR?|MONTH|MONNAME|DAY|DOWNAME"
        r"|(YY)?WEEK[UVW]|WEEKDAY|JULIAN|JULDAY|WORDDAT[EX]|NLDATE[A-Z]*|NENGO|MINGUO"
        r"|EURDF(DD|DE|DN|DWN|MN|MY|WDX|WKX)"
    ): _DateStorage("1960-01-01", DAY_SECONDS),
}
_DATE_FORMATS = {
    "SPSS": _SPSS_DATE_FORMATS,
    "SAS": _SAS_DATE_FORMATS,
    "SAS transport": _SAS_DATE_FORMATS,
}
_FARTHEST_DATE = 9000 * 365 * DAY_SECONDS  # in seconds from the epoch


def open_statistical(data: bytes, kind: str, file: str, options: ReadOptions) -> Origin:
    """Open a Stata, SPSS or SAS file. `kind` is the name of its format."""
    if kind == "SAS transport":
        data = one_dataset(data, file, options.sheet)

    def read(**settings: Any) -> tuple[dict[str, list[Any]], Any]:
        with reported_damage(file, kind):
            reader: Any = _READERS[kind]
            values_and_metadata: tuple[dict[str, list[Any]], Any] = reader(
                io.BytesIO(data), output_format="dict", encoding=options.encoding, **settings
            )
            return values_and_metadata

    about = read(metadataonly=True)[1]
    stored_names = about.column_names
    names = [name or "" for name in stored_names]  # pyreadstat gives None for a blank name

    def plan(selection: Selection) -> Plan:
        """Only the columns in use are read, since each cell becomes a Python object."""
        positions = range(len(names)) if selection.cells else selection.positions.values()
        wanted = [stored_names[at] for at in sorted({*positions})] or stored_names[:1]
        storages = {name: _date_storage(kind, _format(about, name)) for name in wanted}
        plain = [name for name in wanted if storages[name] or not _is_date(about, name)]
        values = read(usecols=plain, disable_datetime_conversion=True)[0] if plain else {}
        if dated := [name for name in wanted if name not in plain]:
            values |= read(usecols=dated, **_extra_dates(about, dated))[0]

        for name, position in selection.positions.items():
            if name in selection.as_numbers:
                storages[stored_names[position]] = None

        def column(position: int) -> pa.ChunkedArray:
            name = stored_names[position]
            if storage := storages[name]:
                return _dates(values[name], storage)
            return _column(about, values, position)

        rows = len(values[wanted[0]])
        return open_columns(file, names, rows, column, partial(_clues, about)).plan(selection)

    return open_columns(file, names, 0, pa.chunked_array)._replace(
        plan=plan, facts={"format": kind}
    )


def _format(about: Any, name: str) -> str:
    return str(about.original_variable_types.get(name) or "")


def _date_storage(kind: str, shown: str) -> _DateStorage | None:
    """Return how a column is stored, if its format is one of the dates that are converted here."""
    for pattern, storage in _DATE_FORMATS.get(kind, {}).items():
        if re.fullmatch(rf"(?:{pattern})[\d.]*", shown):
            return storage
    return None


def _dates(values: list[Any], storage: _DateStorage) -> pa.ChunkedArray:
    array = pa.array(values)
    if not pa.types.is_floating(array.type):
        return pa.chunked_array([array])
    seconds = arrow.floats(array) * storage.seconds_per_unit
    missing = np.isnan(seconds)
    seconds[missing] = 0
    if (np.abs(seconds) > _FARTHEST_DATE).any():  # numbers that were given the wrong format
        return pa.chunked_array([array])
    seconds += np.datetime64(storage.epoch, "s").astype(np.int64)
    microseconds = np.round(seconds * 1e6).astype(np.int64)
    return pa.chunked_array([arrow.from_numpy(microseconds, missing).cast(pa.timestamp("us"))])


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


def _clues(about: Any, position: int, column: pa.ChunkedArray) -> FormatMetadata:
    name = about.column_names[position]
    shown = _format(about, name)
    period = re.match(r"%-?t([yhqmw])", shown)
    unit = _STATA_UNITS[period[1]] if period else None
    unit = "seconds" if re.match(_DURATION_FORMAT, shown) else unit
    if column.null_count == len(column):
        return FormatMetadata(unit=unit, is_empty=True)
    labels = about.variable_value_labels.get(name)
    if not labels or not (pa.types.is_integer(column.type) or pa.types.is_floating(column.type)):
        return FormatMetadata(unit=unit)
    occurring = column.drop_null().unique().to_pylist()
    used = {float(value): clean_name(labels[value]) for value in occurring if value in labels}
    return FormatMetadata(
        unit=unit,
        value_labels=used,
        wholly_labelled=len(used) == len(occurring),
        missing_codes=missing_value_codes(used, occurring),
    )
