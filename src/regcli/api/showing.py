"""What the API's results share: their record's keys as attributes, and the formats for people."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from regcli.api.inputs import Path, path_of
from regcli.api.keywords import checked_digits, in_python, public, remedy_in_python
from regcli.errors import suggestion
from regcli.files import require_writable, write_atomically
from regcli.glossary import ALIASES
from regcli.report.document import Document, Element, Paragraph
from regcli.report.formats import document_bytes, terminal

_USERS_TEXT = ("equation", "title")  # paragraphs that never name an option


class Shown(ABC):
    """Each `to_` method takes `digits`, and on a fit the options of a table, such as `label`."""

    _inputs: Sequence[str]  # the files that no output may replace

    @abstractmethod
    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""

    @public
    def to_latex(self, path: Path | None = None, digits: int | None = None, **style: Any) -> str:
        return self._render("latex", path, digits, style).decode()

    @public
    def to_markdown(self, path: Path | None = None, digits: int | None = None, **style: Any) -> str:
        return self._render("markdown", path, digits, style).decode()

    @public
    def to_html(self, path: Path | None = None, digits: int | None = None, **style: Any) -> str:
        return self._render("html", path, digits, style).decode()

    @public
    def to_docx(self, path: Path, digits: int | None = None, **style: Any) -> None:
        self._render("docx", path_of(path), digits, style)

    def __getattr__(self, name: str) -> Any:
        record = {} if name.startswith("_") else self._record
        if name not in record:
            near = (
                ""
                if name.startswith("_")
                else suggestion(ALIASES.get(name, name), dir(self), "names")
            )
            raise AttributeError(f"this {type(self).__name__} has no {name!r}. {near}")
        return record[name]

    def __dir__(self) -> list[str]:
        return [name for name in {*super().__dir__(), *self._record} if not name.startswith("_")]

    def __repr__(self) -> str:
        return terminal.render(self._on_screen(), terminal.Screen(bounded=False)).rstrip()

    def _repr_html_(self) -> str:
        from regcli.report.formats.html_output import fragment

        return fragment(self._on_screen())

    @abstractmethod
    def _document(self, form: str, digits: int | None, given: Mapping[str, Any]) -> Document: ...

    @cached_property
    def _record(self) -> dict[str, Any]:
        return self.to_dict()

    @public
    def _on_screen(self) -> Document:
        return [_in_python(block) for block in self._document("table", None, {})]

    def _render(self, form: str, path: Path | None, digits: Any, style: Mapping[str, Any]) -> bytes:
        content = document_bytes(self._document(form, checked_digits(digits), style), form)
        self._write(path, content)
        return content

    def _write(self, path: Path | None, content: bytes) -> None:
        if path is not None:
            require_writable([path_of(path)], self._inputs)
            write_atomically(path_of(path), content)


def _in_python(block: Element) -> Element:
    if not isinstance(block, Paragraph) or block.role in _USERS_TEXT:
        return block
    return block._replace(
        text=(remedy_in_python if block.role == "remedy" else in_python)(block.text)
    )
