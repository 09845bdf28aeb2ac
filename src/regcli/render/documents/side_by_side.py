"""Fits in the columns of one table, as papers print them: formulas, kinds of error, or groups."""

from collections import Counter
from collections.abc import Sequence
from itertools import cycle
from typing import NamedTuple

from regcli import limits
from regcli.errors import UsageError
from regcli.options import TableStyle
from regcli.render.documents.document import Grid, PaperTable
from regcli.render.documents.presenting import presented
from regcli.render.documents.table_foot import figure_rows, footnote, method_rows
from regcli.results.records import Record, Report, Results
from regcli.words.numbers import Cell, Figure, rounded

_FLAGS = ("0", "1", "FALSE", "TRUE")  # levels that say nothing without their column's name


def side_by_side(
    report: Report, digits: int, style: TableStyle, warnings: Sequence[str]
) -> PaperTable:
    """Make a table with a column for each fit. The `warnings` end its footnote."""
    columns = _columns(report)
    records = [column.record for column in columns]
    rows = _coefficient_rows(columns, digits, style.star_levels)
    below = _effect_rows(columns) + method_rows(records)
    labels = report.models[0].labels
    below += figure_rows(records, style.figures, labels, digits)
    numbers, names = _titles(columns)
    grid = Grid(["", *names], rows + below, rules=[len(rows)] if below else [])
    lines = [*footnote(records, style.star_levels), *warnings]
    return PaperTable(style.title or "", ["", *numbers], grid, lines)


class _Column(NamedTuple):
    record: Record
    results: Results


def _columns(report: Report) -> list[_Column]:
    """Group by group, and within a group formula by formula."""
    count = len(report.models) * len(report.models[0].failed)
    if count > limits.TABLE_COLUMNS and report.models[0].groups:
        raise UsageError(
            f"{count:,} columns are too many side by side; the limit is {limits.TABLE_COLUMNS}",
            hint="Choose groups with --where, or use --format csv.",
        )
    pairs = zip(report.records(), cycle(report.models))
    return [_Column(presented(record, results), results) for record, results in pairs]


def _titles(columns: Sequence[_Column]) -> tuple[list[str], list[str]]:
    """A group is named by its levels, and by its response too if those differ."""
    say = columns[0].results.labels
    responses = [column.results.labels(column.results.heading["response"]) for column in columns]
    groups = [column.record.get("group", {}) for column in columns]
    flags = {name for name in groups[0] if all(group[name] in _FLAGS for group in groups)}
    numbers, names = [f"({n + 1})" for n in range(len(columns))], []
    for number, (record, _), response in zip(numbers, columns, responses, strict=True):
        levels = [
            f"{name} = {level}" if name in flags else level
            for name, level in record.get("group", {}).items()
        ]
        parts = [*levels, response] if len(set(responses)) > 1 or not levels else levels
        names.append(say.names.get(number, ", ".join(parts)))
    return numbers if len(columns) > 1 else [""], names


def _coefficient_rows(
    columns: Sequence[_Column], digits: int, levels: Sequence[float]
) -> list[list[Cell]]:
    """Terms of one label share a row, unless one fit has both."""
    by_label: list[dict[tuple[str, int], Record]] = []
    places: dict[tuple[str, int], int] = {}
    for record, results in columns:
        by_label.append({})
        seen = Counter[str]()
        for row in record.get("coefficients", []):
            seen[row["term"]] += 1
            key = row["term"], seen[row["term"]]
            by_label[-1][key] = row
            places.setdefault(key, results.shown[row["name"]] if results.shown else 0)
    rows: list[list[Cell]] = []
    for key in sorted(places, key=places.__getitem__):
        lines = zip(*(_starred(own.get(key), digits, levels) for own in by_label), strict=True)
        rows += [["" if n else key[0], *line] for n, line in enumerate(lines) if any(line)]
    return rows


def _effect_rows(columns: Sequence[_Column]) -> list[list[Cell]]:
    """Dummies are effects too, and the effects of firm:year hold those of year."""
    absorbed: dict[frozenset[str], str] = {}
    for record, results in columns:
        for effect, names in zip(record.get("effects", []), results.factors, strict=False):
            absorbed.setdefault(names, effect["name"])

    def has(results: Results, names: frozenset[str]) -> str:
        return "yes" if any(names <= factor for factor in results.factors) else "no"

    return [
        [f"{title} effects", *(has(column.results, names) for column in columns)]
        for names, title in absorbed.items()
    ]


def _starred(row: Record | None, digits: int, levels: Sequence[float]) -> tuple[Cell, Cell, Cell]:
    """The estimate, its standard error, and any standardised estimate."""
    if row is None or row["estimate"] is None:
        return "" if row is None else "dropped", "", ""
    p, standardized = row["p_value"], row.get("standardized")
    stars = "*" * sum(p is not None and p < level for level in levels)
    return (
        _marked(rounded(row["estimate"], digits), stars=stars),
        _marked(rounded(row["std_error"], digits), brackets=("(", ")")),
        "" if standardized is None else _marked(rounded(standardized, digits), brackets=("[", "]")),
    )


def _marked(cell: Cell, stars: str = "", brackets: tuple[str, str] = ("", "")) -> Cell:
    if isinstance(cell, Figure):
        return cell._replace(stars=stars, brackets=brackets)
    return cell.join(brackets)
