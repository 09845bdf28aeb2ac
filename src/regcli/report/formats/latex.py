"""A document as a LaTeX fragment. It needs the booktabs package."""

import re
import unicodedata
from collections.abc import Sequence

from regcli.report.document import (
    Document,
    Element,
    Grid,
    Heading,
    Panels,
    PaperTable,
    Paragraph,
    visible,
    word_columns,
)
from regcli.rounding import Cell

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
        **{raised: f"$^{digit}$" for digit, raised in enumerate("⁰¹²³⁴⁵⁶⁷⁸⁹")},
        **{lowered: f"$_{digit}$" for digit, lowered in enumerate("₀₁₂₃₄₅₆₇₈₉")},
        "⁻": "$^-$",
        "≠": r"$\ne$",
        "≈": r"$\approx$",
        "√": r"$\surd$",
        "×": r"$\times$",
        "≤": r"$\le$",
        "≥": r"$\ge$",
        "\u2212": "$-$",
        "…": r"\dots{}",
        "\u00a0": "~",
    }
)
_LONE_GREEK = (
    "(?<![\u0370-\u03ff])[\u03b1-\u03be\u03c0\u03c1\u03c3-\u03c9ΓΔΘΛΞΠΣΦΨΩ](?![\u0370-\u03ff])"
)
TABLE_END = "\\bottomrule\n\\end{tabular}}\\par\n"
# Boxed, so that it can be measured: it shrinks to fit the line, and its footnote is as wide.
_BOXED = r"""\def\fittedtable{%%
%s}
\sbox0{\fittedtable}
\ifdim\wd0>\linewidth\sbox0{\footnotesize\tabcolsep=5pt\fittedtable}\fi
\ifdim\wd0>\linewidth\sbox0{\scriptsize\tabcolsep=4pt\fittedtable}\fi
\begin{minipage}{\ifdim\wd0<0.5\linewidth 0.5\linewidth\else\wd0\fi}
\centerline{\usebox0}\smallskip
\footnotesize\raggedright %s
\end{minipage}
"""
PAGE_ROWS = 40  # a tabular cannot break across pages
_LONGEST_WHOLE = 50
_SNUG_COLUMNS = 6


def render(document: Document) -> str:
    return "\n".join(_block(block) for block in document)


def escape(text: str) -> str:
    text = visible(text).translate(_ESCAPES).replace("--", "-{}-").replace("–", "--")
    return text if text.isascii() else re.sub(_LONE_GREEK, _as_symbol, text)


def _as_symbol(letter: re.Match[str]) -> str:
    """pdflatex has Greek only as mathematics. Whole words are left to XeLaTeX."""
    name = unicodedata.name(letter[0]).split()[-1].lower().replace("lamda", "lambda")
    return f"$\\{name.capitalize() if letter[0].isupper() else name}$"


def table_head(header: Sequence[str], words: Sequence[bool]) -> str:
    columns = "".join("l" if is_words else "r" for is_words in words)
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


def _block(block: Element) -> str:
    if isinstance(block, Heading):
        aside = f" -- {escape(block.aside)}" if block.aside else ""
        return f"\\bigskip\\noindent\\textbf{{{escape(block.text)}}}{aside}\\nopagebreak\n"
    if isinstance(block, Paragraph):
        label = f"\\textbf{{{escape(block.label.strip())}}} " if block.label else ""
        text = f"{{\\small {escape(block.text)}}}" if block.role == "aside" else escape(block.text)
        return f"\\{'small' if block.joined else 'med'}skip\\noindent {label}{text}\n"
    if isinstance(block, PaperTable):
        return _paper_table(block)
    return _table(block.as_grid() if isinstance(block, Panels) else block)


def _paper_table(table: PaperTable) -> str:
    """A title makes it a float."""
    grid = table.grid
    columns = r"@{\hspace{2em}}".join("c" * (len(grid.header) - 1))  # stars hang into the gap
    if len(grid.rows) > _LONGEST_WHOLE:
        return "\n".join(map(_block, table.as_blocks()))
    lines = [rf"\begin{{tabular}}{{l{columns}@{{\hspace{{1.2em}}}}}}", "\n\\toprule\n"]
    lines += [table_row(list(map(escape, own))) for own in (table.numbers, grid.header) if any(own)]
    for number, row in enumerate(grid.spelled(_cell)):
        rule = "\\midrule\n" if number in (0, *grid.rules) else ""
        lines.append(rule + table_row(row))
    tabular = "".join(lines) + "\\bottomrule\n\\end{tabular}"
    boxed = _BOXED % (tabular, escape(" ".join(table.footnote)))
    if not table.title:
        return f"\\begin{{center}}\n{boxed}\\end{{center}}\n"
    caption = f"\\centering\n\\caption{{{escape(table.title)}}}\n\\smallskip\n"
    return f"\\begin{{table}}[htbp]\n{caption}{boxed}\\end{{table}}\n"


def _table(grid: Grid) -> str:
    head = table_head(grid.header, word_columns(grid))
    lines = [head]
    for number, row in enumerate(grid.spelled(_cell)):
        if len(grid.rows) > _LONGEST_WHOLE and number and number % PAGE_ROWS == 0:
            lines.append(f"{TABLE_END}\n{head}")
        if number in grid.rules:
            lines.append("\\midrule\n")
        lines.append(table_row(row))
    return "".join([*lines, TABLE_END])
