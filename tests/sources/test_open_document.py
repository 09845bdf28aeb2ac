"""OpenDocument spreadsheets."""

import zipfile

import pandas as pd
from support import assert_fits_like

NAMESPACES = " ".join(
    f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
    for name in ("office", "table", "text")
)
COVERED_CELL = "<table:covered-table-cell/>"
FRAME = pd.DataFrame({"g": list("aaabb"), "y": [1.5, 2, 4.25, 7, 9.5]})


def cell(value, rows=1):
    """Return the XML of a cell. A text cell may be merged over several rows."""
    span = f'table:number-rows-spanned="{rows}"'
    if isinstance(value, str):
        text = f"<text:p>{value}</text:p>"
        return f'<table:table-cell office:value-type="string" {span}>{text}</table:table-cell>'
    return f'<table:table-cell office:value-type="float" office:value="{value}"/>'


def write_ods(rows):
    """Write a sheet whose table starts in cell C3, after repeated empty rows and columns."""
    margin = '<table:table-cell table:number-columns-repeated="2"/>'
    body = f'<table:table-row table:number-rows-repeated="2">{margin}</table:table-row>'
    for row in [[cell("g"), cell("y")], *rows]:
        body += f"<table:table-row>{margin}{''.join(row)}</table:table-row>"
    with zipfile.ZipFile("d.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            f"<office:document-content {NAMESPACES}><office:body><office:spreadsheet>"
            f'<table:table table:name="Data">{body}</table:table>'
            "</office:spreadsheet></office:body></office:document-content>",
        )
    return "d.ods"


def test_a_plain_sheet_is_read(regress):
    path = write_ods([cell(g), cell(y)] for g, y in zip(FRAME.g, FRAME.y, strict=True))
    assert_fits_like(regress.json(path, "y ~ g"), "y ~ g", FRAME)


def test_a_merged_range_fills_its_cells(regress):
    groups = [cell("a", rows=3), COVERED_CELL, COVERED_CELL, cell("b", rows=2), COVERED_CELL]
    path = write_ods([g, cell(y)] for g, y in zip(groups, FRAME.y, strict=True))
    assert_fits_like(regress.json(path, "y ~ g"), "y ~ g", FRAME)
