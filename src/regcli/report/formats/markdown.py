"""A document as GitHub-flavoured Markdown."""

import re
from collections.abc import Sequence

from regcli.report.document import (
    NO_BREAK_SPACE,
    Document,
    Grid,
    Heading,
    Panels,
    Paragraph,
    SimpleElement,
    flattened,
    visible,
)

_NEEDS_BACKSLASH = re.compile(
    r"[\\`*\[\]|<>&#~]"
    r"|(?<![^\W_])_|_(?![^\W_])"  # an underscore, unless it is inside a word
    r"|:(?=//)|(?<=www)\."  # what would turn text into a link
)
# GitHub looks for mathematics, mentions, emoji and issue numbers after it has removed the
# backslashes. It does not look across a tag, so these characters are wrapped in one.
_NEEDS_TAG = re.compile(r"[$@]|:(?=[\w+\\-]+:)|\\#(?=\d)")
# An opening that would turn a paragraph into a list item or the underline of a heading.
_LIST_MARK = re.compile(r"^(\d*)([-+.)=])(?=\s|$)")


def render(document: Document) -> str:
    """Render a document as Markdown."""
    return "\n".join(_render_block(block) for block in flattened(document))


def escape(text: str) -> str:
    """Escape a text so that Markdown shows it literally."""
    text = visible(text).replace(NO_BREAK_SPACE, " ")
    text = _NEEDS_BACKSLASH.sub(r"\\\g<0>", text)
    return _NEEDS_TAG.sub(r"<span>\g<0></span>", text)


def table_head(header: Sequence[str], holds_text: Sequence[bool]) -> str:
    """Return the first two lines of a table. Text is aligned left, and numbers right."""
    titles = [escape(title) for title in header]
    alignments = [":--" if is_text else "--:" for is_text in holds_text]
    return table_row(titles) + table_row(alignments)


def table_row(cells: Sequence[str]) -> str:
    """Return one line of a table, from cells that are already escaped."""
    return f"| {' | '.join(cells)} |\n"


def _render_block(block: SimpleElement) -> str:
    if isinstance(block, Heading):
        return _render_heading(block)
    if isinstance(block, Paragraph):
        return _render_paragraph(block)
    if isinstance(block, Panels):
        return _render_grid(block.as_grid())
    return _render_grid(block)


def _render_heading(heading: Heading) -> str:
    level = "##" if heading.main else "###"
    aside = f" – {escape(heading.aside)}" if heading.aside else ""
    return f"{level} {escape(heading.text)}{aside}\n"


def _render_paragraph(paragraph: Paragraph) -> str:
    label = f"**{escape(paragraph.label.strip())}** " if paragraph.label else ""
    text = _LIST_MARK.sub(r"\1\\\2", escape(paragraph.text.strip()))
    return f"{label}{text}\n"


def _render_grid(grid: Grid) -> str:
    rows = grid.text_rows(lambda cell: escape(str(cell)))
    return table_head(grid.header, grid.holds_text) + "".join(map(table_row, rows))
