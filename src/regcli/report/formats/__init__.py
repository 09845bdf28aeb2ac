"""How results are written: one file for each format."""

from importlib import import_module

from regcli.report.document import Document

_MODULES = {"markdown": "markdown", "latex": "latex", "html": "html_output", "docx": "word"}


def document_bytes(document: Document, form: str) -> bytes:
    """In any format for people but the terminal's."""
    content: str | bytes = import_module(f"{__name__}.{_MODULES[form]}").render(document)
    return content.encode() if isinstance(content, str) else content
