"""A document as a LaTeX fragment. It needs the booktabs package."""

from collections.abc import Sequence

from regcli.render.documents.document import (
    Block,
    Document,
    Grid,
    Heading,
    Panels,
    Paragraph,
    visible,
    word_columns,
)
from regcli.words.numbers import Cell

_ESCAPES = str.maketrans(
    {
        **{special: "\\" + special for special in "#$%&_{}"},
        **{special: "{" + special + "}" for special in "[]*`"},
        "\\": r"\textbackslash{}",
        "^": r"\textasciicircum{}",
        "~": r"$\sim$",
        "<": "$<$",
        ">": "$>$",
        "|": "$|$",
        '"': "''",
        "²": "$^2$",
        "σ": r"$\sigma$",
        "ρ": r"$\rho$",
        "χ": r"$\chi$",
        "×": r"$\times$",
        "…": r"\dots{}",
        "\u00a0": "~",
    }
)
TABLE_END = "\\bottomrule\n\\end{tabular}}\\par\n"
PAGE_ROWS = 40  # a tabular cannot break across pages
_LONGEST_WHOLE = 50
_SNUG_COLUMNS = 6


def render(document: Document) -> str:
    return "\n".join(_block(block) for block in document)


def escape(text: str) -> str:
    return visible(text).translate(_ESCAPES).replace("--", "-{}-").replace("–", "--")


def table_head(header: Sequence[str], words: Sequence[bool]) -> str:
    columns = "".join("l" if own else "r" for own in words)
    titles = table_row(list(map(escape, header)))
    size = r"\footnotesize\setlength{\tabcolsep}{2.5pt}" if len(header) >= _SNUG_COLUMNS else ""
    opening = rf"\medskip\noindent{{{size}\begin{{tabular}}{{{columns}}}"
    return f"{opening}\n\\toprule\n{titles}\\midrule\n"


def table_row(cells: Sequence[str]) -> str:
    return " & ".join(cells) + " \\\\\n"


def _cell(cell: Cell) -> str:
    if isinstance(cell, str):
        return escape(cell)
    (opening, closing), bound = cell.brackets, "{<}" if cell.below else ""
    digits = cell.whole.replace(",", "{,}") + cell.fraction
    power = rf"{{\times}}10^{{{int(cell.exponent)}}}" if cell.exponent else ""
    stars = rf"\rlap{{$^{{{cell.stars}}}$}}" if cell.stars else ""
    return f"${opening}{bound}{digits}{power}{closing}${stars}"


def _block(block: Block) -> str:
    if isinstance(block, Heading):
        aside = f" -- {escape(block.aside)}" if block.aside else ""
        return f"\\bigskip\\noindent\\textbf{{{escape(block.text)}}}{aside}\\nopagebreak\n"
    if isinstance(block, Paragraph):
        label = f"\\textbf{{{escape(block.label.strip())}}} " if block.label else ""
        text = f"{{\\small {escape(block.text)}}}" if block.role == "aside" else escape(block.text)
        return f"\\{'small' if block.joined else 'med'}skip\\noindent {label}{text}\n"
    return _table(block.as_grid() if isinstance(block, Panels) else block)


def _table(grid: Grid) -> str:
    head = table_head(grid.header, word_columns(grid))
    lines = [head]
    for number, row in enumerate(grid.rows):
        if len(grid.rows) > _LONGEST_WHOLE and number and number % PAGE_ROWS == 0:
            lines.append(f"{TABLE_END}\n{head}")
        if number in grid.rules:
            lines.append("\\midrule\n")
        lines.append(table_row(list(map(_cell, row))))
    return "".join([*lines, TABLE_END])
