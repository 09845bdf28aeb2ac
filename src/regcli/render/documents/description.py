"""What `describe` shows."""

from regcli.errors import counted, quoted
from regcli.render.documents.document import Document, Grid, Heading, Paragraph
from regcli.render.documents.sections import note_paragraphs
from regcli.results.records import Record
from regcli.words.numbers import Cell, count, rounded, rounded_share, trimmed
from regcli.words.units import place_in

_SEPARATORS = {",": "commas", ";": "semicolons", "\t": "tabs", " ": "spaces"}
_LEVELS_SHOWN, _WIDEST_MATRIX = 12, 30
_FIGURES = ("name", "kind", "count", "missing", "mean", "sd", "min", "max", "distinct")


def description_document(record: Record, digits: int) -> Document:
    columns = record["columns"]
    header = ["Column", "Kind", "Count", "Gaps", "Mean", "SD", "Min", "Max"]
    document: Document = [
        Heading(record["file"], main=True),
        Paragraph(_understanding(record), "aside", joined=True),
        Grid(header, [_row(column, digits) for column in columns], 2),
    ]
    details = [
        Paragraph(text, role, f"{column['name']}:")
        for column in columns
        for role, text in _details(column)
    ]
    document += [paragraph._replace(joined=n > 0) for n, paragraph in enumerate(details)]
    document += note_paragraphs(record["notes"])
    names = list(record["correlation"])
    if len(names) < 2:
        return document
    if len(names) > _WIDEST_MATRIX:
        message = (
            "For the correlations of so many columns, name some after the file, or use --json."
        )
        return [*document, Paragraph(message, "aside")]
    for key, title, spell in (
        ("correlation", "Correlation", rounded_share),
        ("covariance", "Covariance", rounded),
    ):
        rows = [
            [name, *(spell(value, digits) for value in record[key][name].values())]
            for name in names
        ]
        document.append(Grid([title, *names], rows))
    return document


def description_rows(record: Record) -> list[Record]:
    """A row for each column, with its line of each matrix."""
    return [
        {name: column.get(name) for name in (*_FIGURES, "problem")}
        | {
            "levels": "; ".join(
                f"{level['label']} ({level['count']})" for level in column.get("levels", [])
            )
        }
        | {
            f"{key}[{other}]": record[key].get(column["name"], {}).get(other)
            for key in ("correlation", "covariance")
            for other in record[key]
        }
        for column in record["columns"]
    ]


def _understanding(record: Record) -> str:
    parts = [counted(record["rows"], "row")]
    if "separator" in record:
        parts.append(
            f"separated by {_SEPARATORS.get(record['separator'], quoted(record['separator']))}"
        )
    else:
        parts.append(f"sheet {quoted(record['sheet'])}" if "sheet" in record else record["format"])
    if "header_line" in record:
        parts.append(f"header on {'row' if 'sheet' in record else 'line'} {record['header_line']}")
    return "; ".join(parts)


def _row(column: Record, digits: int) -> list[Cell]:
    counts = ["" if column[name] is None else count(column[name]) for name in ("count", "missing")]
    figures: list[Cell] = ["", "", "", ""]
    if column["kind"] in ("number", "boolean") and column["count"]:
        figures = [rounded(column[name], digits) for name in ("mean", "sd")]
        figures += [trimmed(column[name], digits + 2) for name in ("min", "max")]
    return [column["name"], column["kind"], *counts, *figures]


def _details(column: Record) -> list[tuple[str, str]]:
    details = []
    if "problem" in column:
        details += [("bad", line) for line in column["problem"].split("\n")]
    if "unit" in column and "first" not in column:
        details.append(("plain", f"in {column['unit']}"))
    if "decimal" in column:
        details.append(("plain", "read with decimal commas"))
    if "first" in column:
        spelling = column["date_format"].replace("ISO8601", "ISO 8601")
        span = f"{column['first']} to {column['last']}"
        mean = place_in(column["mean"], column["unit"], 0)
        details.append(("plain", f"{span}, mean {mean}, read as {spelling}"))
    if "levels" in column:
        levels = column["levels"]
        if len(levels) > _LEVELS_SHOWN:
            levels = sorted(levels, key=lambda level: -level["count"])[:_LEVELS_SHOWN]
        named = ", ".join(f"{level['label']}\u00a0({level['count']:,})" for level in levels)
        if rest := column["distinct"] - len(levels):
            named += f" and {rest:,} more"
        details.append(("plain", f"{counted(column['distinct'], 'level')}: {named}"))
    return details
