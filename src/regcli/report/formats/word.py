"""A document as a Word file, with tables as journals set them: three rules, and no grid."""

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
    Panels,
    PaperTable,
    Paragraph,
    visible,
    word_columns,
)
from regcli.rounding import Cell, RoundedNumber

_TABLE_POINTS, _FOOTNOTE_POINTS = 10, 9
_SMALLEST_POINTS, _EMS_A_CHARACTER, _PADDING_POINTS = 6, 0.64, 12


def render(document: Document) -> bytes:
    file, content = docx.Document(), io.BytesIO()
    file.core_properties.author = file.core_properties.comments = ""
    file.styles["Normal"].font.name = "Times New Roman"
    file.sections[0].left_margin = file.sections[0].right_margin = Inches(1)
    for name in ("Heading 1", "Heading 2", "Caption"):
        file.styles[name].font.color.rgb = RGBColor(0, 0, 0)
    for block in document:
        _add(file, block)
    file.save(content)
    return content.getvalue()


def _add(file: Any, block: Element) -> None:
    if isinstance(block, Heading):
        text = " – ".join(filter(None, [block.text, block.aside]))
        file.add_heading(visible(text), 1 if block.main else 2)
    elif isinstance(block, Paragraph):
        paragraph = file.add_paragraph()
        paragraph.add_run(visible(block.label and f"{block.label.strip()} ")).bold = True
        run = paragraph.add_run(visible(block.text))
        run.font.size = Pt(_FOOTNOTE_POINTS) if block.role == "aside" else None
    elif isinstance(block, PaperTable):
        _add_paper_table(file, block)
    else:
        grid = block.as_grid() if isinstance(block, Panels) else block
        _add_table(file, [grid.header], grid, WD_ALIGN_PARAGRAPH.RIGHT)
        file.add_paragraph().paragraph_format.space_after = Pt(0)


def _add_paper_table(file: Any, table: PaperTable) -> None:
    if table.title:
        caption = file.add_paragraph(visible(table.title), "Caption")
        caption.alignment, caption.paragraph_format.keep_with_next = WD_ALIGN_PARAGRAPH.CENTER, True
    headers = [own for own in (table.numbers, table.grid.header) if any(own)]
    made = _add_table(file, headers, table.grid, WD_ALIGN_PARAGRAPH.CENTER)
    made.alignment, cells = WD_TABLE_ALIGNMENT.CENTER, made.add_row().cells
    run = cells[0].merge(cells[-1]).paragraphs[0].add_run(visible(" ".join(table.footnote)))
    run.font.size = Pt(_FOOTNOTE_POINTS)


def _add_table(file: Any, headers: Sequence[Sequence[str]], grid: Grid, alignment: Any) -> Any:
    rows, words = [*headers, *grid.rows], word_columns(grid)
    table = file.add_table(0, len(words))
    points = _fit_to_page(file.sections[-1], table, rows)
    ruled = {0, len(headers), *(len(headers) + number for number in grid.rules)}
    for number, row in enumerate(rows):
        made = table.add_row()
        if number < len(headers):  # repeated on each page
            made._tr.get_or_add_trPr().append(OxmlElement("w:tblHeader"))
        edges = [*(["top"] if number in ruled else []), *(["bottom"] if row is rows[-1] else [])]
        for cell, value, is_words in zip(made.cells, row, words, strict=True):
            paragraph = cell.paragraphs[0]
            paragraph.alignment = None if is_words else alignment
            paragraph.paragraph_format.space_after = Pt(1)
            _write(paragraph, value, points)
            _rule(cell, edges)
    return table


def _fit_to_page(section: Any, table: Any, rows: Sequence[Sequence[Cell]]) -> int:
    """Sets the widths, and gives the size of type. The first column may wrap, but no figure."""
    lengths = [max(len(str(cell)) for cell in column) for column in zip(*rows, strict=True)]
    room = section.page_width - section.left_margin - section.right_margin
    for points in range(_TABLE_POINTS, _SMALLEST_POINTS - 1, -1):
        first, *rest = (Pt(n * _EMS_A_CHARACTER * points + _PADDING_POINTS) for n in lengths)
        widths = [min(first, max(room - sum(rest), room // 4)), *rest]
        if sum(widths) <= room:
            break
    for column, width in zip(table.columns, widths, strict=True):
        column.width = int(width * min(room / sum(widths), 1))
    return points


def _write(paragraph: Any, cell: Cell, points: int) -> None:
    text = str(cell).replace("-", "\u2212") if isinstance(cell, RoundedNumber) else visible(cell)
    paragraph.add_run(text).font.size = Pt(points)


def _rule(cell: Any, edges: Sequence[str]) -> None:
    if edges:
        borders = OxmlElement("w:tcBorders")
        for edge in edges:
            borders.append(OxmlElement(f"w:{edge}", {qn("w:val"): "single", qn("w:sz"): "6"}))
        cell._tc.get_or_add_tcPr().append(borders)
