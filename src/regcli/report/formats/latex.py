"""A document as a LaTeX fragment. It needs the booktabs package."""

import re
import unicodedata
from collections.abc import Sequence

from regcli.report.document import (
    NO_BREAK_SPACE,
    Document,
    Element,
    Grid,
    Heading,
    Panels,
    PaperTable,
    Paragraph,
    visible,
)
from regcli.rounding import Cell

TABLE_END = "\\bottomrule\n\\end{tabular}}\\par\n"

# A tabular cannot break across pages, so a long table is split into several.
PAGE_ROWS = 40
_MAX_UNSPLIT_ROWS = 50
_WIDE_TABLE_COLUMNS = 6  # a table with this many columns or more gets smaller type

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
        NO_BREAK_SPACE: "~",
    }
)
# A Greek letter that has a LaTeX command, and is not part of a Greek word.
_LONE_GREEK = (
    "(?<![\u0370-\u03ff])[\u03b1-\u03be\u03c0\u03c1\u03c3-\u03c9ΓΔΘΛΞΠΣΦΨΩ](?![\u0370-\u03ff])"
)
# The two fields are a tabular and its footnote. The tabular is put in a box so that it can be
# measured: its type shrinks until it fits the line, and the footnote gets the same width.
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


def render(document: Document) -> str:
    """Render a document as LaTeX."""
    return "\n".join(_render_block(block) for block in document)


def escape(text: str) -> str:
    """Escape a text so that LaTeX prints it literally."""
    text = visible(text).translate(_ESCAPES)
    text = text.replace("--", "-{}-")  # LaTeX would join two hyphens into a dash
    text = text.replace("–", "--")
    if text.isascii():
        return text
    return re.sub(_LONE_GREEK, _greek_symbol, text)


def _greek_symbol(match: re.Match[str]) -> str:
    """Write a Greek letter as mathematics, the only form that pdflatex has.

    Whole Greek words are left as they are, and need XeLaTeX.
    """
    letter = match[0]
    name = unicodedata.name(letter).split()[-1].lower()
    name = name.replace("lamda", "lambda")  # Unicode spells it without the b
    if letter.isupper():
        name = name.capitalize()
    return f"$\\{name}$"


def table_head(header: Sequence[str], holds_text: Sequence[bool]) -> str:
    """Open a table, which `TABLE_END` closes. Text is aligned left, and numbers right."""
    alignments = "".join("l" if is_text else "r" for is_text in holds_text)
    size = ""
    if len(header) >= _WIDE_TABLE_COLUMNS:
        size = r"\footnotesize\setlength{\tabcolsep}{2.5pt}"
    opening = rf"\medskip\noindent{{{size}\begin{{tabular}}{{{alignments}}}"
    return f"{opening}\n\\toprule\n{_header_row(header)}\\midrule\n"


def table_row(cells: Sequence[str]) -> str:
    """Return one line of a table, from cells that are already escaped."""
    return " & ".join(cells) + " \\\\\n"


def _header_row(titles: Sequence[str]) -> str:
    return table_row([escape(title) for title in titles])


def _render_block(block: Element) -> str:
    if isinstance(block, Heading):
        return _render_heading(block)
    if isinstance(block, Paragraph):
        return _render_paragraph(block)
    if isinstance(block, PaperTable):
        return _render_paper_table(block)
    if isinstance(block, Panels):
        return _render_grid(block.as_grid())
    return _render_grid(block)


def _render_heading(heading: Heading) -> str:
    aside = f" -- {escape(heading.aside)}" if heading.aside else ""
    return f"\\bigskip\\noindent\\textbf{{{escape(heading.text)}}}{aside}\\nopagebreak\n"


def _render_paragraph(paragraph: Paragraph) -> str:
    skip = r"\smallskip" if paragraph.joined else r"\medskip"
    label = f"\\textbf{{{escape(paragraph.label.strip())}}} " if paragraph.label else ""
    text = escape(paragraph.text)
    if paragraph.role == "aside":
        text = f"{{\\small {text}}}"
    return f"{skip}\\noindent {label}{text}\n"


def _render_grid(grid: Grid) -> str:
    head = table_head(grid.header, grid.holds_text)
    is_split = len(grid.rows) > _MAX_UNSPLIT_ROWS
    lines = [head]
    for index, row in enumerate(grid.text_rows(_render_cell)):
        if is_split and index > 0 and index % PAGE_ROWS == 0:
            lines.append(f"{TABLE_END}\n{head}")
        if index in grid.rules:
            lines.append("\\midrule\n")
        lines.append(table_row(row))
    lines.append(TABLE_END)
    return "".join(lines)


def _render_paper_table(table: PaperTable) -> str:
    """Render a table with its footnote. It is a float if it has a title."""
    if len(table.grid.rows) > _MAX_UNSPLIT_ROWS:
        return "\n".join(_render_block(block) for block in table.as_blocks())

    boxed = _BOXED % (_paper_tabular(table), escape(" ".join(table.footnote)))
    if not table.title:
        return f"\\begin{{center}}\n{boxed}\\end{{center}}\n"
    caption = f"\\centering\n\\caption{{{escape(table.title)}}}\n\\smallskip\n"
    return f"\\begin{{table}}[htbp]\n{caption}{boxed}\\end{{table}}\n"


def _paper_tabular(table: PaperTable) -> str:
    grid = table.grid
    n_fits = len(grid.header) - 1
    # Significance stars hang into the space after each column.
    alignments = "l" + r"@{\hspace{2em}}".join("c" * n_fits) + r"@{\hspace{1.2em}}"
    lines = [f"\\begin{{tabular}}{{{alignments}}}\n", "\\toprule\n"]
    lines += [_header_row(titles) for titles in (table.numbers, grid.header) if any(titles)]
    for index, row in enumerate(grid.text_rows(_render_cell)):
        if index == 0 or index in grid.rules:
            lines.append("\\midrule\n")
        lines.append(table_row(row))
    lines.append("\\bottomrule\n\\end{tabular}")
    return "".join(lines)


def _render_cell(cell: Cell) -> str:
    """Typeset a number as mathematics. Its stars take no width, so they do not shift it."""
    if isinstance(cell, str):
        return escape(cell)
    opening, closing = cell.brackets
    bound = "{<}" if cell.below else ""
    digits = cell.whole.replace(",", "{,}") + cell.fraction
    power = rf"{{\times}}10^{{{int(cell.exponent)}}}" if cell.exponent else ""
    stars = rf"\rlap{{$^{{{cell.stars}}}$}}" if cell.stars else ""
    return f"${opening}{bound}{digits}{power}{closing}${stars}"
