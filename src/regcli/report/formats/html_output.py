"""HTML: the self-contained report, a page of any document, and a fragment for notebooks."""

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
    word_columns,
)
from regcli.report.sections import SECTION_KEYS, analysis_sections
from regcli.report.single_fit import presented, summary
from regcli.results import Chart, Results
from regcli.version import __version__


def report_page(
    results: Results, charts: Sequence[Chart], command: str, digits: int, title: str | None
) -> str:
    """The reading in plain words comes before the plots, and the tests after them."""
    from regcli.report.plots.images import inline_svg

    record = presented(results.record(), results)
    first = {key: own for key, own in record.items() if key not in SECTION_KEYS - {"explanation"}}
    rest = {key: value for key, value in record.items() if key != "explanation"}
    return _template("report.html").render(
        title=title or record["formula"],
        opening=summary(first, digits, title),
        charts=[(chart, inline_svg(chart)) for chart in charts],
        closing=analysis_sections(rest, digits),
        command=command,
        version=__version__,
    )


def render(document: Document) -> str:
    first = next(iter(flattened(document)), None)
    title = first.text if isinstance(first, Heading) else "Regression"
    return _template("page.html").render(title=title, document=document) + "\n"


def fragment(document: Document) -> str:
    """Notebooks would read text between dollar signs as mathematics."""
    blocks = [b._replace(main=False) if isinstance(b, Heading) else b for b in document]
    body = _template("blocks.html").render(document=blocks)
    return f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'


def _template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("regcli.report.formats"),
        autoescape=True,
        trim_blocks=True,
        finalize=_spell_out_control_codes,
    )
    environment.tests["instance"] = isinstance
    kinds = {kind.__name__: kind for kind in (Heading, Paragraph, Panels, PaperTable, Grid)}
    helpers = {"word_columns": word_columns, "row_cells": _row_cells}
    return environment.get_template(name, globals={**kinds, **helpers})


def _row_cells(grid: Grid) -> Iterator[Markup]:
    """Not a loop in the template, which would take seconds for many groups."""
    openings = ("<td>" if own else '<td class="figure">' for own in word_columns(grid))
    pattern = "".join(opening + "{}</td>" for opening in openings)
    rows = grid.spelled(lambda cell: str(escape(visible(str(cell)))))
    return (Markup(pattern.format(*row)) for row in rows)


def _spell_out_control_codes(value: Any) -> Any:
    """Make control codes visible in every text that a template prints, except finished markup."""
    if isinstance(value, str) and not isinstance(value, Markup):
        return visible(value)
    return value
