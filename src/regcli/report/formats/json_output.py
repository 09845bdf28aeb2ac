"""Strict JSON at full precision. Per-row results are streamed into their place."""

import json
import re
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from regcli.glossary import SCHEMA
from regcli.results import Record, Report, RowBatch, RowStream

_UNSAFE = "[\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
_ENCODER = json.JSONEncoder(ensure_ascii=False, allow_nan=False, check_circular=False)


def record_json(
    record: Record, key: str | None = None, rows: RowStream | None = None
) -> Iterator[Any]:
    """A line for each key, and for each object in a list. The rows go last, under the key."""
    yield from _object(record, key, rows)
    yield b"\n"


def report_json(report: Report, key: str, rows: Sequence[RowStream]) -> Iterator[Any]:
    """`rows` is empty, or has a stream for each model, or with groups one for them all."""
    if report.is_single:
        yield from record_json(report.models[0].record(), key, *rows)
        return
    grouped = bool(report.models[0].groups)
    yield f'{{\n"schema": {SCHEMA},\n"models": [\n'.encode()
    for number, record in enumerate(report.records()):
        if grouped:
            yield (b",\n" if number else b"") + _text(record).encode()
        else:
            yield b",\n" if number else b""
            yield from _object(record, key, *rows[number : number + 1])
    yield b"\n]"
    if report.comparisons:
        yield f',\n"comparisons": {_listed(report.comparison_records())}'.encode()
    if rows and grouped:
        yield from _streamed(key, rows[0])
    yield b"\n}\n"


def _text(value: Any) -> str:
    text = _ENCODER.encode(value)
    return (
        text
        if text.isascii() and "\x7f" not in text
        else re.sub(_UNSAFE, lambda m: f"\\u{ord(m[0]):04x}", text)
    )


def _listed(value: Any) -> str:
    if not (isinstance(value, list) and value and isinstance(value[0], dict | str)):
        return _text(value)
    return "[\n    " + ",\n    ".join(map(_text, value)) + "\n  ]"


def _object(record: Record, key: str | None, rows: RowStream | None = None) -> Iterator[Any]:
    yield (
        "{\n" + ",\n".join(f"  {_text(name)}: {_listed(value)}" for name, value in record.items())
    ).encode()
    if rows is not None and key is not None:
        yield from _streamed(key, rows)
    yield b"\n}"


def _streamed(key: str, rows: RowStream) -> Iterator[Any]:
    yield f',\n  "{key}": ['.encode()
    for number, text in enumerate(rows.map(partial(_batch, rows.several_files))):
        yield text if number else text[1:]  # every row opens with a comma
    yield b"\n  ]"


def _batch(several_files: bool, batch: RowBatch) -> memoryview:
    from regcli.report.formats.csv_output import lines, numbers_as_text

    opening = ",\n    {"
    if several_files:
        opening += f'"file": {_text(batch.file)}, '
    parts = []
    for name, values in batch.columns.items():
        parts += [f'{opening}"{name}": ', numbers_as_text(name, values)]
        opening = ", "
    return lines([*parts, "}"], "null")
