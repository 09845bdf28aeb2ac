"""A document as GitHub-flavoured Markdown."""

import re
from collections.abc import Sequence

from regcli.report.document import (
    Document,
    Grid,
    Heading,
    Panels,
    Paragraph,
    flattened,
    visible,
    word_columns,
)

_SPECIAL = re.compile(r"[\\`*\[\]|<>&#~]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")
# GitHub finds mathematics, emoji and mentions after backslashes are gone, but not across a tag.
_FOUND_LATER = re.compile(r"[$@]|:(?=[\w+\\-]+:)|\\#(?=\d)")
_LIST_MARK = re.compile(r"^(\d*)([-+.)=])(?=\s|$)")


def render(document: Document) -> str:
    return "\n".join(_block(block) for block in flattened(document))


def escape(text: str) -> str:
    text = _SPECIAL.sub(r"\\\g<0>", visible(text).replace("\u00a0", " "))
    return _FOUND_LATER.sub(r"<span>\g<0></span>", text)


def table_head(header: Sequence[str], words: Sequence[bool]) -> str:
    return table_row(list(map(escape, header))) + table_row(
        [":--" if is_words else "--:" for is_words in words]
    )


def table_row(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |\n"


def _block(block: Heading | Paragraph | Grid | Panels) -> str:
    if isinstance(block, Heading):
        aside = f" – {escape(block.aside)}" if block.aside else ""
        return f"{'##' if block.main else '###'} {escape(block.text)}{aside}\n"
    if isinstance(block, Paragraph):
        label = f"**{escape(block.label.strip())}** " if block.label else ""
        return label + _LIST_MARK.sub(r"\1\\\2", escape(block.text.strip())) + "\n"
    grid: Grid = block.as_grid() if isinstance(block, Panels) else block
    rows = map(table_row, grid.spelled(lambda cell: escape(str(cell))))
    return table_head(grid.header, word_columns(grid)) + "".join(rows)
