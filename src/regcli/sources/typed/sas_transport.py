"""The datasets of a SAS transport file.

The file is a sequence of 80-byte records: a library header, and then each dataset with headers
of its own. Nothing counts a dataset's rows, so pyreadstat would take the next dataset for rows.
"""

import re
from itertools import pairwise

from regcli.errors import DataError, Place, Remedy, UsageError, listed, quoted, suggestion

_RECORD_BYTES = 80
_HEADER = rb"HEADER RECORD\*{7}(MEMBER |MEMBV8 |LIBRARY|LIBV8  ) HEADER RECORD!{7}"
_NAME_OFFSET = 2 * _RECORD_BYTES + 8  # from the start of a dataset
_NAME_BYTES = {b"MEMBER ": 8, b"MEMBV8 ": 32}
_MOST_OFFERED = 6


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
        message = f"this SAS transport file holds {len(names)} datasets: {listed(names)}"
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
