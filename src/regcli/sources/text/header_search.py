"""Finding the header and the separator among the first lines of a text file."""

import re
from collections.abc import Collection, Iterator
from itertools import groupby, islice, pairwise
from typing import NamedTuple

from regcli.errors import DataError, Place, Remedy
from regcli.formula.syntax import clean_name
from regcli.options import ReadOptions
from regcli.sources.cells.spelling import plain_number
from regcli.sources.header import fold
from regcli.sources.text.framing import Dialect, is_blank, numeric, records

SEARCHED_LINES, SAMPLE_ROWS = 1000, 200
_SEPARATORS = ",;\t| "
_LEAST_DATA_ROWS = 3


class Record(NamedTuple):
    line: int
    end: int
    fields: list[str]
    was_comment: bool = False  # and has lost its #

    @property
    def is_comment(self) -> bool:
        return self.fields[0].startswith("#") and not self.fields[0].upper().startswith("#N/A")


class Search:
    def __init__(self, lines: list[str], names: Collection[str], options: ReadOptions) -> None:
        self.lines, self.skip, self.wanted = lines, options.skip or 0, set(map(fold, names))
        self.unnamed = options.no_header
        self.separators = options.separator or _SEPARATORS
        self.fixed = options.skip is not None or options.no_header
        if options.no_header:
            self.skip += _leading_comments(lines[self.skip :])

    def records(self, line: int, separator: str, count: int) -> list[Record]:
        """The next records that are not blank."""
        found: list[Record] = []
        start = line
        with records(islice(self.lines, line, None), separator) as reader:
            for fields in reader:
                if not is_blank(fields):
                    found.append(Record(start, line + reader.line_num, fields))
                start = line + reader.line_num
                if len(found) == count:
                    break
        return found

    def candidates(self, separators: str) -> Iterator[tuple[str, Record]]:
        last = self.skip + 1 if self.fixed else min(self.skip + SEARCHED_LINES, len(self.lines))
        for line in range(self.skip, last):
            for separator in separators:
                if self.fixed or self.lines[line].strip(_SEPARATORS + "\r\n"):
                    for record in self.records(line, separator, 1):
                        if header := self.as_header(record, separator):
                            yield separator, header

    def as_header(self, record: Record, separator: str) -> Record | None:
        """A comment is one only if, without its #, it has as many fields as the rows.

        `#` and `# of rooms` are names, as is any first field that the user names.
        """
        first, *rest = record.fields
        is_name = re.fullmatch(r"#( of .*)?", first.strip()) and separator != " "
        if self.unnamed or not record.is_comment or is_name or fold(first) in self.wanted:
            return record
        bare = first.lstrip("#").strip()
        fields = [bare, *rest] if bare or separator != " " else rest
        rows = [row for row in self.records(record.end, separator, 8) if not row.is_comment]
        dialect = columns_of(separator, fields, False)[0]
        is_header = fields and rows and dialect.fits(rows[0].fields)
        return record._replace(fields=fields, was_comment=True) if is_header else None

    def by_names(self) -> tuple[str, Record] | None:
        """The first line that holds the names and has rows of its width below; else the nearest."""
        wanted = self.wanted
        if not wanted or self.unnamed:
            return None
        best, best_score = None, (False, False, 0, False)
        marks = self.separators.replace(" ", "")
        for separators in (marks, " " if " " in self.separators else ""):
            for separator, record in self.candidates(separators):
                if not (count := len(wanted & set(_folded(record)))):
                    continue
                dialect = columns_of(separator, record.fields, False)[0]
                below = self.records(record.end, separator, 5)
                if record.was_comment:
                    below = [row for row in below if not row.is_comment]
                named = has_row_names(record.fields, [row.fields for row in below])
                fitting = [named or dialect.fits(row.fields) for row in below]
                fits = any(fitting[:1]) or 2 * sum(fitting) > len(fitting)
                if not self.fixed and any(fitting[:1]) and _only_lists(wanted, record, below):
                    continue
                if best and all(best_score[:2]) and not _outranks(wanted, record, below, best[1]):
                    continue
                score = (count == len(wanted), fits, count, len(record.fields) > 1)
                if all(score):
                    return separator, record
                longer = bool(below) and all(len(r.fields) == dialect.most + 1 for r in below)
                if score > best_score and (fits or longer or separator != " "):
                    best, best_score = (separator, record), score
        return best

    def by_width(self) -> tuple[str, Record] | None:
        """The top of the longest run of rows of one width."""
        runs = {separator: self.longest_run(separator) for separator in self.separators}
        marks = [mark for mark in reversed(self.separators) if runs[mark] and mark != " "]
        separator = max(marks, key=lambda mark: len(runs[mark]), default=self.separators[-1])
        if separator == " " and len(self.separators) > 1:
            rows = self.records(self.skip, " ", SAMPLE_ROWS)
            if 2 * len(runs[" "]) <= len(rows):
                separator = self.separators[0]
        if self.fixed or not runs[separator]:
            return next(self.candidates(separator), None)
        run = runs[separator]
        header = next((row for row, below in pairwise(run) if _heads(row, below)), run[0])
        if looks_like_data(header.fields, [row.fields for row in run[1:]]):
            above = (row for row in self.records(self.skip, separator, SAMPLE_ROWS))
            comments = [row for row in above if row.end <= header.line and row.is_comment]
            headers = filter(None, (self.as_header(row, separator) for row in reversed(comments)))
            header = next(
                (own for own in headers if any(map(str.isalpha, "".join(own.fields)))), header
            )
        return separator, self.as_header(header, separator) or header

    def longest_run(self, separator: str) -> list[Record]:
        rows = self.records(self.skip, separator, SAMPLE_ROWS)
        rows = [row for row in rows if not f"{row.fields[0]}{separator}".startswith("# ")]
        widths = groupby(rows, lambda row: len(row.fields))
        runs = [list(run) for width, run in widths if width > 1]
        # An indent of tabs makes no columns.
        runs = [run for run in runs if any(sum(map(bool, row.fields)) > 1 for row in run)]
        run = max(runs, key=len, default=[])
        if run and (above := rows.index(run[0])):
            # Rows may end in a separator that the header lacks, or the other way round.
            header = rows[above - 1]
            dialect = columns_of(separator, header.fields, False)[0]
            fits = all(dialect.fits(row.fields) for row in run)
            if dialect.least > 1 and (
                fits or has_row_names(header.fields, [r.fields for r in run])
            ):
                return [header, *run]
        return run


def has_row_names(header: list[str], rows: list[list[str]]) -> bool:
    """R leaves them out of the header. They are unique, and words or whole numbers."""
    if not rows or any(len(row) != len(header) + 1 for row in rows) or any(numeric(header)):
        return False
    names = [row[0].strip() for row in rows]
    measured = all(plain_numbers(names)) and not all(map(str.isdigit, names))
    filled = any(row[-1].strip() for row in rows)
    return len(set(names)) == len(names) and filled and not measured


def looks_like_data(first: list[str], rows: list[list[str]]) -> bool:
    """Whether a row has numbers just where the next one has them."""
    return bool(rows) and any(numeric(first)) and numeric(first) == numeric(rows[0])


def _leading_comments(lines: list[str]) -> int:
    """The lines above the first row. Where all of them start with #, that is their first cell."""
    passed = (line.isspace() or Record(0, 0, [line]).is_comment for line in lines)
    return next((count for count, own in enumerate(passed) if not own), 0)


def _folded(record: Record) -> list[str]:
    return [fold(clean_name(field)) for field in record.fields]


def _names_numbers(wanted: set[str], record: Record, below: list[Record]) -> bool:
    """Whether one of the names stands above a number. A label that spells a name does not."""
    positions = [at for at, field in enumerate(_folded(record)) if field in wanted]
    return any(
        plain_numbers(row.fields[at : at + 1]) == [True] for row in below for at in positions
    )


def _outranks(wanted: set[str], record: Record, below: list[Record], earlier: Record) -> bool:
    """Whether a line is the header, although an earlier one holds all the names too."""
    return earlier.was_comment or earlier.is_comment or _names_numbers(wanted, record, below)


def _only_lists(wanted: set[str], record: Record, below: list[Record]) -> bool:
    """Whether a line is a comment that lists the names, with the header right under it."""
    return wanted <= set(_folded(below[0])) and _outranks(wanted, below[0], below[1:], record)


def require_no_label(
    above: list[Record], header: Record, below: list[Record], names: Collection[str], file: str
) -> None:
    """In the midst of a table of labels, a line that spells a name may be just another row."""
    wanted = {fold(name) for name in names}
    before = [row for row in above if row.end == header.line and not row.is_comment]
    alike = any(len(row.fields) == len(header.fields) and all(row.fields) for row in before)
    if wanted and alike and not _names_numbers(wanted, header, below):
        raise DataError(
            "this line could be the header, or a row of the table above it",
            place=Place(file, header.line + 1),
            hint="If it is a row, a column is missing.",
            remedies=[Remedy("If it is the header", ["--skip", str(header.line)])],
        )


def _heads(row: Record, below: Record) -> bool:
    """Whether a row is the header, and not a title padded with separators."""
    filled, filled_below = (sum(map(bool, record.fields)) for record in (row, below))
    return 2 * filled > max(filled_below, 2) or any(plain_numbers(below.fields))


def require_no_rows_above(
    top: list[Record], header: Record, sample: list[list[str]], file: str
) -> None:
    """Titles and comments are passed over in silence, but data must not be."""
    shape = plain_numbers(sample[0]) if sample else []
    above = [row for row in top if row.end <= header.line and not row.is_comment]
    shapes = [(row, plain_numbers(row.fields)) for row in above]
    rows = [row for row, own in shapes if sum(own) > 1 or (any(own) and own == shape)]
    if len(rows) >= _LEAST_DATA_ROWS:
        raise DataError(
            f"the header is on line {header.line + 1}, but the rows above it look like data",
            place=Place(file, rows[0].line + 1),
            remedies=[Remedy("To leave them out", ["--skip", str(header.line)])],
        )


def plain_numbers(fields: list[str]) -> list[bool]:
    return [re.fullmatch(plain_number(".,"), field.strip()) is not None for field in fields]


def columns_of(separator: str, fields: list[str], unnamed: bool) -> tuple[Dialect, tuple[str, ...]]:
    names = [f"V{n + 1}" if unnamed else clean_name(field) for n, field in enumerate(fields)]
    least = max((n + 1 for n, name in enumerate(names) if name), default=1)
    return Dialect(separator, len(names), least, len(names)), tuple(names)
