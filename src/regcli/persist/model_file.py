"""Write a saved model as versioned JSON, and read one back from a file that may be damaged.

No field of the model is named here. The annotations in `schema` decide how each is converted.
"""

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin

import numpy as np
from numpy.typing import NDArray

from regcli.errors import DataError, Place, RegressError, quoted
from regcli.files import write_atomically
from regcli.hints import Alternatives, Flag, Message
from regcli.numeric.arrays import Floats, to_python_numbers
from regcli.persist.migrations import VERSION, Document, upgrade
from regcli.persist.schema import ESTIMATORS, Codec, SavedModel
from regcli.urls import is_url

_FORMAT = "regress-model"
_UPGRADE_HINT = "Upgrade regress to open this model."
_MAX_EXPANDED_ITEMS = 20  # In a longer list, each item is written on a single line.


def save(model: SavedModel, path: str) -> None:
    """Write a model to a file, which is replaced only once the new one is complete."""
    document = {"format": _FORMAT, "version": VERSION, **_codec_for(SavedModel).write(model)}
    text = _format_json(document, indent="") + "\n"
    write_atomically(path, text.encode(errors="backslashreplace"))


def load(path: str) -> SavedModel:
    """Read a model of this or any earlier version, or raise a `DataError` that says why not."""
    document = _read_document(path)
    _require_known_version(document.get("version"), path)
    with _reporting_damage(path):
        document = upgrade(document)
        estimator = document["estimator"]

    # Such a file is not damaged. It comes from a later release.
    if estimator not in ESTIMATORS:
        message = f"This version of regress does not know the estimator {quoted(str(estimator))}."
        raise DataError(message, place=Place(path), hint=_UPGRADE_HINT)

    with _reporting_damage(path):
        model: SavedModel = _codec_for(SavedModel).read(document)
    return model


def damaged_file_error(path: str, reason: str) -> DataError:
    """Return the error for a saved model that is incomplete or contradicts itself.

    The reason is a complete sentence.
    """
    return DataError(
        Message("The saved model is damaged. {}", reason),
        place=Place(path),
        hint=Message(
            "Restore the file from a backup, or fit the model again with {}.", Flag("--save")
        ),
    )


def _read_document(path: str) -> Document:
    """Parse the file, and check that it claims to be a saved model."""
    try:
        document = json.loads(_read_text(path))
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        if path.lower().endswith(".json"):
            raise damaged_file_error(path, f"It is not valid JSON: {error}.") from error
        document = None

    if not isinstance(document, dict) or document.get("format") != _FORMAT:
        example = Alternatives(
            'regress data.csv "y ~ x" --save model.json',
            'regcli.fit(data, "y ~ x").save("model.json")',
        )
        hint = Message("Name the saved model before the data. To save a model, run: {}", example)
        raise DataError("This file is not a saved model.", place=Place(path), hint=hint)
    return document


def _read_text(path: str) -> str:
    if is_url(path):
        from regcli.sources.object_storage import ObjectVersion

        version = ObjectVersion.of(path)
        return version.read(0, version.size).decode("utf-8-sig")
    with open(path, encoding="utf-8-sig") as file:
        return file.read()


def _require_known_version(version: Any, path: str) -> None:
    if type(version) is not int or version < 1:
        raise damaged_file_error(path, "Its version number is invalid.")
    if version > VERSION:
        message = (
            f"The model was saved in format version {version}, but this release reads only "
            f"versions up to {VERSION}."
        )
        raise DataError(message, place=Place(path), hint=_UPGRADE_HINT)


@contextmanager
def _reporting_damage(path: str) -> Iterator[None]:
    """Turn whatever a malformed document makes Python raise into an error for the user."""
    try:
        yield
    except KeyError as error:
        raise damaged_file_error(path, f"It lacks the key {error}.") from error
    except (TypeError, ValueError, AttributeError, IndexError, OverflowError) as error:
        raise damaged_file_error(path, f"It cannot be loaded: {error}.") from error
    except RegressError as error:  # A saved option has a value that is not allowed.
        raise damaged_file_error(path, error.message) from error


# Converting between records and JSON values


@cache
def _codec_for(annotation: Any) -> Codec:
    """Build the codec for a type of the schema, from the codecs of the types inside it."""
    if annotation in _BASIC_CODECS:
        return _BASIC_CODECS[annotation]

    origin = get_origin(annotation)
    arguments = get_args(annotation)
    if origin is Annotated:
        codec: Codec = arguments[1]
        return codec
    if origin in (Union, UnionType) and arguments[1:] == (NoneType,):
        return _optional_codec(_codec_for(arguments[0]))
    if origin is list:
        return _list_codec(_codec_for(arguments[0]))
    if origin is dict:
        return _dict_codec(_codec_for(arguments[1]))
    if hasattr(annotation, "_fields"):
        return _record_codec(annotation)
    raise NotImplementedError(f"a field of type {annotation} needs a Codec")


def _record_codec(record_type: Any) -> Codec:
    """Store a named tuple as an object with a key for each field. Other keys are ignored."""
    codecs = {name: _codec_for(kind) for name, kind in record_type.__annotations__.items()}
    has_rules = hasattr(record_type, "validated")

    def write(record: Any) -> Document:
        return {name: codec.write(getattr(record, name)) for name, codec in codecs.items()}

    def read(document: Any) -> Any:
        _require_type(document, dict, "an object")
        values = []
        for name, codec in codecs.items():
            try:
                values.append(codec.read(document[name]))
            except TypeError as error:
                # The records further out let a ValueError pass, so the innermost key is named.
                raise ValueError(f"{name!r} is invalid ({error})") from error
        record = record_type(*values)
        return record.validated() if has_rules else record

    return Codec(write, read)


def _optional_codec(codec: Codec) -> Codec:
    def write(value: Any) -> Any:
        return None if value is None else codec.write(value)

    def read(value: Any) -> Any:
        return None if value is None else codec.read(value)

    return Codec(write, read)


def _list_codec(item_codec: Codec) -> Codec:
    def write(items: list[Any]) -> list[Any]:
        return [item_codec.write(item) for item in items]

    def read(items: Any) -> list[Any]:
        _require_type(items, list, "a list")
        return [item_codec.read(item) for item in items]

    return Codec(write, read)


def _dict_codec(value_codec: Codec) -> Codec:
    def write(mapping: dict[str, Any]) -> Document:
        return {key: value_codec.write(value) for key, value in mapping.items()}

    def read(document: Any) -> dict[str, Any]:
        _require_type(document, dict, "an object")
        return {key: value_codec.read(value) for key, value in document.items()}

    return Codec(write, read)


def _plain_codec(description: str, *json_types: type) -> Codec:
    """Store a value as it is. Types must match exactly, because a bool is also an int."""

    def read(value: Any) -> Any:
        if type(value) not in json_types:
            raise TypeError(f"expected {description}")
        return value

    return Codec(_unchanged, read)


def _unchanged(value: Any) -> Any:
    return value


def _write_float(value: float) -> float | None:
    return value if math.isfinite(value) else None


def _read_float(value: Any) -> float:
    if value is None:
        return math.nan
    if type(value) not in (float, int):
        raise TypeError("expected a number")
    return float(value)


def _read_texts(values: Any) -> list[str]:
    if not isinstance(values, list) or not all(isinstance(value, str) for value in values):
        raise TypeError("expected a list of text")
    return values


def _read_array(values: Any) -> Floats:
    try:
        return np.array(values, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise TypeError("expected an array of numbers") from error


def _require_type(value: Any, json_type: type, description: str) -> None:
    if not isinstance(value, json_type):
        raise TypeError(f"expected {description}")


_BASIC_CODECS: dict[Any, Codec] = {
    str: _plain_codec("text", str),
    bool: _plain_codec("true or false", bool),
    int: _plain_codec("a whole number", int),
    int | float: _plain_codec("a number", int, float),
    float: Codec(_write_float, _read_float),  # NaN is stored as null.
    # A fixed effect may have millions of labels, so they are not converted one by one.
    list[str]: Codec(_unchanged, _read_texts),
    # An array becomes a list only as its text is written, which saves memory.
    Floats: Codec(_unchanged, _read_array),
    NDArray[Any]: Codec(_unchanged, _read_array),
}


# Laying out the JSON text


def _format_json(value: Any, indent: str) -> str:
    """Return JSON with a line for each innermost list or object, or each item of a long list."""
    if isinstance(value, np.ndarray):
        value = _array_to_list(value)
    inner_indent = indent + "  "

    if isinstance(value, dict) and any(map(_is_container, value.values())):
        lines = [
            f"{_one_line_json(key)}: {_format_json(item, inner_indent)}"
            for key, item in value.items()
        ]
        return "{" + _indented_block(lines, indent) + "}"

    # The items of a list are all of one type, so the first speaks for the rest.
    if isinstance(value, list) and value and _is_container(value[0]):
        if len(value) > _MAX_EXPANDED_ITEMS:
            lines = [_one_line_json(item) for item in value]
        else:
            lines = [_format_json(item, inner_indent) for item in value]
        return "[" + _indented_block(lines, indent) + "]"

    return _one_line_json(value)


def _is_container(value: Any) -> bool:
    return isinstance(value, dict | list | np.ndarray)


def _indented_block(lines: list[str], indent: str) -> str:
    """Return what stands between two brackets whose lines have this indent."""
    line_start = f"\n{indent}  "
    return line_start + f",{line_start}".join(lines) + f"\n{indent}"


def _array_to_list(array: Floats) -> Any:
    """Return nested lists, with None in place of each number that is not finite."""
    if math.isfinite(array.sum()):
        return array.tolist()
    # The extra axis lets an array without dimensions through.
    return to_python_numbers(array[None])[0]


_one_line_json = json.JSONEncoder(
    ensure_ascii=False, allow_nan=False, default=_array_to_list
).encode
