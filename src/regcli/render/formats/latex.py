"""A document as a LaTeX fragment. It needs the booktabs package."""

import re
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
        "×": r"$\times$",
        "…": r"\dots{}",
        "\u00a0": "~",
    }
)
_FIGURE = re.compile(r"([(\[]?)(<?-?[\d.,]+)(?:e([-+]\d+))?(\**)([)\]]?)")
TABLE_END = "\\bottomrule\n\\end{tabular}}\\par\n"
PAGE_ROWS = 40  # a tabular cannot break across pages
_SNUG_COLUMNS = 6


def render(document: Document) -> str:
    return "\n".join(_block(block) for block in document)


def escape(text: str) -> str:
    return visible(text).translate(_ESCAPES).replace("--", "-{}-").replace("–", "--")


def table_head(header: Sequence[str], words: Sequence[bool]) -> str:
    columns = "".join("l" if own else "r" for own in words)
    titles = table_row(list(map(escape, header)))
    size = r"\footnotesize\setlength{\tabcolsep}{2.5pt}" * (len(header) >= _SNUG_COLUMNS)
    opening = rf"\medskip\noindent{{{size}\begin{{tabular}}{{{columns}}}"
    return f"{opening}\n\\toprule\n{titles}\\midrule\n"


def table_row(cells: Sequence[str]) -> str:
    return " & ".join(cells) + " \\\\\n"


def _figure(cell: str) -> str:
    match = _FIGURE.fullmatch(cell)
    if not match:
        return escape(cell)
    opening, digits, exponent, stars, closing = match.groups()
    power = rf"{{\times}}10^{{{int(exponent)}}}" if exponent else ""
    digits = digits.replace(",", "{,}").replace("<", "{<}")
    return f"${opening}{digits}{power}{closing}$" + (rf"\rlap{{$^{{{stars}}}$}}" if stars else "")


def _block(block: Block) -> str:
    if isinstance(block, Heading):
        aside = f" -- {escape(block.aside)}" if block.aside else ""
        return f"\\bigskip\\noindent\\textbf{{{escape(block.text)}}}{aside}\\nopagebreak\n"
    if isinstance(block, Paragraph):
        label = f"\\textbf{{{escape(block.label.strip())}}} " if block.label else ""
        text = f"{{\\small {escape(block.text)}}}" if block.role == "aside" else escape(block.text)
        return f"\\{'small' if block.joined else 'med'}skip\\noindent {label}{text}\n"
    grid: Grid = block.as_grid() if isinstance(block, Panels) else block
    words = word_columns(grid)
    head = table_head(grid.header, words)
    rows = (
        f"{TABLE_END}\n{head}" * (number > 0 and number % PAGE_ROWS == 0 and len(grid.rows) > 50)
        + "\\midrule\n" * (number in grid.rules)
        + table_row(
            [escape(cell) if own else _figure(cell) for cell, own in zip(row, words, strict=True)]
        )
        for number, row in enumerate(grid.rows)
    )
    return head + "".join(rows) + TABLE_END
