"""HTML output: the self-contained report, a page for any document, and a fragment for notebooks.

The markup is in `templates/`. Jinja escapes everything that a template prints, unless it is marked
as `Markup`.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import jinja2
from markupsafe import Markup, escape

from regcli.report.document import (
    Document,
    Grid,
    Heading,
    Panels,
    PaperTable,
    Paragraph,
    flattened,
    visible,
)
from regcli.report.sections import SECTION_KEYS, analysis_sections
from regcli.report.single_fit import labelled_record, summary_document
from regcli.results import Chart, Results
from regcli.rounding import Cell
from regcli.version import __version__


def render(document: Document) -> str:
    """Render a document as a complete page."""
    blocks = flattened(document)
    title = "Regression"
    if blocks and isinstance(blocks[0], Heading):
        title = blocks[0].text
    return _template("page.html").render(title=title, document=document) + "\n"


def fragment(document: Document) -> str:
    """Render a document for a notebook, without a top-level heading."""
    blocks = [
        block._replace(main=False) if isinstance(block, Heading) else block for block in document
    ]
    body = _template("blocks.html").render(document=blocks)
    # Without these classes, a notebook would read text between dollar signs as mathematics.
    return f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'


def report_page(
    results: Results, charts: Sequence[Chart], command: str, digits: int, title: str | None
) -> str:
    """Render the report of one fit: its summary and explanation, its plots, and then its tests."""
    from regcli.report.plots.images import inline_svg

    record = labelled_record(results.record(), results)
    later_sections = SECTION_KEYS - {"explanation"}
    before_plots = {key: value for key, value in record.items() if key not in later_sections}
    after_plots = {key: value for key, value in record.items() if key != "explanation"}
    return _template("report.html").render(
        title=title or record["formula"],
        opening=summary_document(before_plots, digits, title),
        charts=[(chart, inline_svg(chart)) for chart in charts],
        closing=analysis_sections(after_plots, digits),
        command=command,
        version=__version__,
    )


def _template(name: str) -> jinja2.Template:
    """Load a template, with the classes and functions that the templates refer to."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("regcli.report.formats"),
        autoescape=True,
        trim_blocks=True,
        finalize=_spell_out_control_codes,
    )
    environment.tests["instance"] = isinstance
    classes = {cls.__name__: cls for cls in (Heading, Paragraph, Panels, PaperTable, Grid)}
    return environment.get_template(name, globals={**classes, "row_cells": _row_cells})


def _row_cells(grid: Grid) -> Iterator[Markup]:
    """Yield the cells of each row as markup.

    A loop over the cells in the template would take seconds for a table of many groups.
    """
    row_template = "".join(
        "<td>{}</td>" if is_text else '<td class="figure">{}</td>' for is_text in grid.holds_text
    )
    for row in grid.text_rows(_escape_cell):
        yield Markup(row_template.format(*row))


def _escape_cell(cell: Cell) -> str:
    return str(escape(visible(str(cell))))


def _spell_out_control_codes(value: Any) -> Any:
    """Make control codes visible in every text that a template prints, except finished markup."""
    if isinstance(value, str) and not isinstance(value, Markup):
        return visible(value)
    return value
