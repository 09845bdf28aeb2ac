"""From bytes to an opened input, whatever their format."""

import codecs
import io
from collections.abc import Collection

from regcli.errors import DataError, Place, UsageError, quoted
from regcli.options import ReadOptions
from regcli.sources import signatures
from regcli.sources.pieces import Origin
from regcli.sources.streams import AsFile, Bytes, FileBytes, StreamBytes, guarded
from regcli.sources.text.delimited import open_delimited

_JSON_NAMES = (".jsonl", ".ndjson")
_LINE_OPTIONS = ("skip", "skip_footer", "skip_lines", "no_header")
_APPLICABLE = {
    "text": (*_LINE_OPTIONS, "sep", "encoding"),
    "a workbook": (*_LINE_OPTIONS, "sheet"),
    "JSON Lines": ("encoding", "skip_lines"),
    **dict.fromkeys(("JSON", "Stata", "SPSS", "SAS"), ("encoding",)),
    "SAS transport": ("encoding", "sheet"),
}
LAYOUT_OPTIONS = (*_LINE_OPTIONS, "sep", "encoding", "sheet")


def open_bytes(
    source: Bytes, file: str, names: Collection[str], options: ReadOptions, remote: bool
) -> Origin:
    """`names` are the columns that are wanted, by which a header or a sheet is found."""
    source, kind = _unpacked(source, file)
    if kind is None:
        source = _as_utf8(source, file, options.encoding or "utf-8")
        kind = "JSON Lines" if file.endswith(_JSON_NAMES) else None
        if source.peek(0, 512).lstrip(codecs.BOM_UTF8 + b" \t\r\n")[:1] in b"[{":
            kind = signatures.recognised(source, signatures.TEXTUAL) or kind
    require_applicable(options, kind or "text", file)
    if kind is None:
        return open_delimited(source, file, names, options)
    if kind == "JSON Lines":
        from regcli.sources.typed.json_lines import open_json_lines

        return open_json_lines(source, file, names, options)
    if kind in ("Parquet", "Arrow"):
        from regcli.sources.typed.columnar import open_columnar

        whole = source.version if isinstance(source, FileBytes) else AsFile(source.stream()).read()
        return open_columnar(whole, kind, file, remote)
    return _open_whole(AsFile(source.stream()).read(), kind, file, names, options)


def require_applicable(options: ReadOptions, kind: str, file: str) -> None:
    for name in LAYOUT_OPTIONS:
        value = getattr(options, name)
        keeps_last_row = name == "skip_footer" and value == 0
        given = value not in (None, ()) and value is not False and not keeps_last_row
        if given and name not in _APPLICABLE.get(kind, ()):
            flag = "--" + name.replace("_", "-")
            raise UsageError(f"{flag} has no meaning for {file}, which is {kind}")


def _unpacked(source: Bytes, file: str) -> tuple[Bytes, str | None]:
    """What is inside any compression or archive, and its format if that is a binary one."""
    if not signatures.may_be_binary(source):
        return source, None
    if compression := signatures.recognised(source, signatures.COMPRESSIONS):
        from regcli.sources.containers import decompressed

        source = decompressed(source, compression, file)
    kind = signatures.recognised(source, signatures.BINARY)
    if kind == "zip":
        from regcli.sources.containers import unzipped

        source, is_workbook = unzipped(source, file)
        kind = "a workbook" if is_workbook else signatures.recognised(source, signatures.BINARY)
    if kind is None and (unread := signatures.recognised(source, signatures.UNREAD)):
        hint = "Export its table as CSV or Parquet."
        raise DataError(f"this is {unread}, which is not read", place=Place(file), hint=hint)
    return source, "a workbook" if kind == "zip" else kind


def _open_whole(
    data: bytes, kind: str, file: str, names: Collection[str], options: ReadOptions
) -> Origin:
    if kind == "a workbook":
        from regcli.sources.typed.workbook import open_workbook

        return open_workbook(data, file, names, options)
    if kind == "JSON":
        from regcli.sources.typed.json_objects import open_json_array

        return open_json_array(data, file)
    from regcli.sources.typed.statistical import open_statistical

    return open_statistical(data, kind, file, options)


def _as_utf8(source: Bytes, file: str, encoding: str) -> Bytes:
    try:
        if codecs.lookup(encoding).name in ("utf-8", "utf-8-sig"):
            return source
        text = io.TextIOWrapper(AsFile(source.stream()), encoding, newline="")  # type: ignore[type-var]
    except LookupError as error:
        raise UsageError(f"--encoding does not know {quoted(encoding)}") from error
    problem = f"this is not {encoding}"
    return StreamBytes(guarded(lambda count: text.read(count).encode(), file, problem))
