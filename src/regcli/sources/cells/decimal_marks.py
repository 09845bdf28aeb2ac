"""Whether a column's points or its commas are its decimal marks."""

from regcli.errors import DataError, Remedy, quoted
from regcli.sources.cells.census import Example
from regcli.sources.cells.evidence import Evidence
from regcli.sources.cells.spelling import Look, is_money


def decimal_mark(known: Evidence) -> str:
    census, stated = known.census, known.options.decimal
    either_point = census.first([Look.EITHER_POINT])
    either_comma = census.first([Look.EITHER_COMMA])
    if proven := _proven_mark(known):
        # Among small numbers, 2,125 beside 1.5 is more likely a slip than two thousand.
        unclear = either_comma if proven == "." else either_point
        if unclear and not census.has_hundreds and stated != proven:
            raise _unclear(unclear, "" if stated else proven)
        return proven
    unclear = either_comma or (either_point if _points_may_mark_thousands(known) else None)
    if unclear and not stated:
        raise _unclear(unclear, ".,")
    return stated or "."


def _proven_mark(known: Evidence) -> str | None:
    """A column whose first rows were parsed as plain numbers is bound to their mark."""
    census, clues = known.census, known.clues
    point, comma = census.first([Look.POINT]), census.first([Look.COMMA])
    if clues.numeric and clues.decimal == ".":
        point = point or census.first([Look.EITHER_POINT])
    has_commas = comma or clues.decimal == ","
    if point and has_commas:
        fewer_commas = census.count([Look.COMMA]) <= census.count([Look.POINT])
        odd, usual = (comma, "points") if comma and fewer_commas else (point, "commas")
        raise DataError(
            f"{quoted(odd.text)} stands among numbers with decimal {usual}",
            place=odd.place,
            hint="Mend the cell: one column has one decimal mark.",
        )
    return "." if point else "," if has_commas else None


def _points_may_mark_thousands(known: Evidence) -> bool:
    """987 beside 1.250 is how thousands are marked; decimals would be padded alike."""
    census, clues = known.census, known.clues
    had_commas = known.saved is not None and known.saved.decimal == ","
    foreign = any(is_money(unit) and unit not in ("$", "£") for unit in census.units)
    if clues.beside_commas or had_commas or foreign:
        return True
    return census.has_wholes and (clues.semicolons or census.has_round_thousandths)


def _unclear(example: Example, marks: str) -> DataError:
    def remedy(mark: str) -> Remedy:
        role = "marks decimals" if mark in example.text else "marks thousands"
        return Remedy(f"If it {role}", ["--decimal", mark])

    return DataError(
        f"{quoted(example.text)} could have a decimal mark or a thousands mark",
        place=example.place,
        hint=None if len(marks) > 1 else "If it is a slip, mend the cell.",
        remedies=list(map(remedy, marks)),
    )
