"""A document as a Word file. Tables have horizontal rules and no grid, as in a journal."""

import io
from collections.abc import Sequence
from typing import Any

import docx
from docx.enum.table import WD_TABLE_ALIGNMENT
from docx.enum.text import WD_ALIGN_PARAGRAPH
from docx.oxml import OxmlElement
from docx.oxml.ns import qn
from docx.shared import Inches, Pt, RGBColor

from regcli.report.document import (
    Document,
    Element,
    Grid,
    Heading,
    Interval,
    Panels,
    PaperTable,
    Paragraph,
    visible,
)
from regcli.rounding import Cell, RoundedNumber

# Font sizes, in points.
_TABLE_FONT_SIZE = 10
_SMALLEST_FONT_SIZE = 6
_FOOTNOTE_FONT_SIZE = 9

# These estimate the width of a column from the length of its text.
_EMS_PER_CHARACTER = 0.64
_CELL_PADDING_POINTS = 12

_MINUS_SIGN = "\u2212"


def render(document: Document) -> bytes:
    """Render a document as the content of a .docx file."""
    file = _new_file()
    for block in document:
        _add_block(file, block)
    content = io.BytesIO()
    file.save(content)
    return content.getvalue()


def _new_file() -> Any:
    """Start a Word file with plain black type, and without the library's name in its properties."""
    file = docx.Document()
    file.core_properties.author = ""
    file.core_properties.comments = ""
    file.sections[0].left_margin = Inches(1)
    file.sections[0].right_margin = Inches(1)
    file.styles["Normal"].font.name = "Times New Roman"
    for name in ("Heading 1", "Heading 2", "Caption"):
        file.styles[name].font.color.rgb = RGBColor(0, 0, 0)
    return file


def _add_block(file: Any, block: Element) -> None:
    if isinstance(block, Heading):
        _add_heading(file, block)
    elif isinstance(block, Paragraph):
        _add_paragraph(file, block)
    elif isinstance(block, PaperTable):
        _add_paper_table(file, block)
    elif isinstance(block, Panels):
        _add_grid(file, block.as_grid())
    else:
        _add_grid(file, block)


def _add_heading(file: Any, heading: Heading) -> None:
    text = " – ".join(part for part in (heading.text, heading.aside) if part)
    level = 1 if heading.main else 2
    file.add_heading(visible(text), level)


def _add_paragraph(file: Any, block: Paragraph) -> None:
    paragraph = file.add_paragraph()
    label = f"{block.label.strip()} " if block.label else ""
    label_run = paragraph.add_run(visible(label))
    label_run.bold = True
    text_run = paragraph.add_run(visible(block.text))
    text_run.font.size = Pt(_FOOTNOTE_FONT_SIZE) if block.role == "aside" else None


def _add_grid(file: Any, grid: Grid) -> None:
    _add_table(file, [grid.header], grid, WD_ALIGN_PARAGRAPH.RIGHT)
    spacer = file.add_paragraph()
    spacer.paragraph_format.space_after = Pt(0)


def _add_paper_table(file: Any, block: PaperTable) -> None:
    """Add a centred table below its title. The footnote is a last row that spans all columns."""
    if block.title:
        caption = file.add_paragraph(visible(block.title), "Caption")
        caption.alignment = WD_ALIGN_PARAGRAPH.CENTER
        caption.paragraph_format.keep_with_next = True

    headers = [titles for titles in (block.numbers, block.grid.header) if any(titles)]
    table = _add_table(file, headers, block.grid, WD_ALIGN_PARAGRAPH.CENTER)
    table.alignment = WD_TABLE_ALIGNMENT.CENTER

    cells = table.add_row().cells
    footnote_cell = cells[0].merge(cells[-1])
    run = footnote_cell.paragraphs[0].add_run(visible(" ".join(block.footnote)))
    run.font.size = Pt(_FOOTNOTE_FONT_SIZE)


def _add_table(
    file: Any, headers: Sequence[Sequence[str]], grid: Grid, number_alignment: Any
) -> Any:
    """Add the rows of a grid below some header rows, and return the new table."""
    rows = [*headers, *grid.rows]
    alignments = [None if is_text else number_alignment for is_text in grid.holds_text]
    table = file.add_table(0, len(alignments))
    font_size = _fit_to_page(file.sections[-1], table, rows)

    ruled_rows = {0, len(headers)} | {len(headers) + index for index in grid.rules}
    for index, values in enumerate(rows):
        row = table.add_row()
        if index < len(headers):
            _repeat_on_each_page(row)
        edges = []
        if index in ruled_rows:
            edges.append("top")
        if index == len(rows) - 1:
            edges.append("bottom")
        for cell, value, alignment in zip(row.cells, values, alignments, strict=True):
            _fill_cell(cell, value, alignment, font_size)
            _add_borders(cell, edges)
    return table


def _fit_to_page(section: Any, table: Any, rows: Sequence[Sequence[Cell]]) -> int:
    """Set the widths of the columns, and return the largest font size at which the table fits.

    The first column may wrap, down to a quarter of the page, but a number must not.
    """
    lengths = [_longest_text(column) for column in zip(*rows, strict=True)]
    page_width = section.page_width - section.left_margin - section.right_margin
    for font_size in range(_TABLE_FONT_SIZE, _SMALLEST_FONT_SIZE - 1, -1):
        widths: list[int] = [
            Pt(length * _EMS_PER_CHARACTER * font_size + _CELL_PADDING_POINTS) for length in lengths
        ]
        max_name_width = max(page_width - sum(widths[1:]), page_width // 4)
        widths[0] = min(widths[0], max_name_width)
        if sum(widths) <= page_width:
            break

    scale = min(page_width / sum(widths), 1)
    for column, width in zip(table.columns, widths, strict=True):
        column.width = int(width * scale)
    return font_size


def _longest_text(cells: Sequence[Cell]) -> int:
    return max(len(str(cell)) for cell in cells)


def _repeat_on_each_page(row: Any) -> None:
    row._tr.get_or_add_trPr().append(OxmlElement("w:tblHeader"))


def _fill_cell(cell: Any, value: Cell, alignment: Any, font_size: int) -> None:
    paragraph = cell.paragraphs[0]
    paragraph.alignment = alignment
    paragraph.paragraph_format.space_after = Pt(1)
    is_number = isinstance(value, RoundedNumber | Interval)
    text = str(value).replace("-", _MINUS_SIGN) if is_number else visible(str(value))
    run = paragraph.add_run(text)
    run.font.size = Pt(font_size)


def _add_borders(cell: Any, edges: Sequence[str]) -> None:
    """Draw a thin line along some edges of a cell. python-docx has no method for this."""
    if not edges:
        return
    borders = OxmlElement("w:tcBorders")
    for edge in edges:
        borders.append(OxmlElement(f"w:{edge}", {qn("w:val"): "single", qn("w:sz"): "6"}))
    cell._tc.get_or_add_tcPr().append(borders)
