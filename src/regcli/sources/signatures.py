"""Telling a format from its first bytes."""

import re
from collections.abc import Mapping

from regcli.sources.streams import Bytes

COMPRESSIONS = {
    "gzip": rb"\x1f\x8b",
    "bz2": rb"BZh\d(1AY|\x17rE)",
    "xz": rb"\xfd7zXZ\x00",
    "zstd": rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",  # pzstd starts with a skippable frame
}
BINARY = {
    "Parquet": rb"PAR1[\x00-\x1f]",
    "Arrow": rb"ARROW1\x00|\xff\xff\xff\xff",
    "zip": rb"PK(\x03\x04|\x05\x06)",
    "a workbook": rb"\xd0\xcf\x11\xe0",
    "Stata": rb"<stata_dta>|[\x66-\x73][\x01\x02]\x01",  # the fourth byte may be anything
    "SPSS": rb"\$FL[23]@\(#\)",
    "SAS": rb"\x00{12}\xc2\xea\x81\x60",
    "SAS transport": rb"HEADER RECORD\*{7}LIB",
}
TEXTUAL = {
    "JSON": rb'(\xef\xbb\xbf)?\s*\[\s*\{\s*"',
    "JSON Lines": rb'(\xef\xbb\xbf)?\s*\{\s*"',
}
UNREAD = {
    "an SQLite database": rb"SQLite format 3\x00",
    "a DuckDB database": rb".{8}DUCK[\x00-\x7f]\x00",
    "an R data file": rb"RD[XA][23]\n|X\n\x00\x00\x00",
    "an HDF5 or NetCDF file": rb"\x89HDF|CDF[\x01\x02]",
    "a MATLAB file": rb"MATLAB \d\.\d MAT",
    "a NumPy array": rb"\x93NUMPY",
    "a Python pickle": rb"\x80[\x02-\x05]",
    "an Avro file": rb"Obj\x01",
    "an ORC file": rb"ORC[\x00-\x08\x0b-\x0c\x0e-\x1f]",
    "a Feather file of version 1": rb"FEA1\x00",
    "a PDF": rb"%PDF-",
    "an image": rb"\x89PNG|\xff\xd8\xff|GIF8[79]a",
    "a tar archive": rb".{257}ustar[\x00 ]",
    "a 7z or RAR archive": rb"7z\xbc\xaf|Rar!\x1a",
    "LZ4 data": rb"\x04\x22\x4d\x18",
    "XML or a web page": rb"(\xef\xbb\xbf)?\s*<(\?xml|!(?i:doctype)|(?i:html))",
}


def recognised(source: Bytes, signatures: Mapping[str, bytes]) -> str | None:
    head = source.peek(0, 512)
    return next((name for name, own in signatures.items() if re.match(own, head, re.DOTALL)), None)


def may_be_binary(source: Bytes) -> bool:
    """A glance that spares most text files the compiling of every signature."""
    head = source.peek(0, 512)
    printable = head.isascii() and head.translate(None, b"\t\r\n").decode().isprintable()
    return not printable or head.lstrip()[:1] in b"<%H"
