"""Errors that say what went wrong, where, and how to mend it."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

from regcli.hints import Arguments, Message, join_messages

_MOST_LISTED = 1200  # characters: 15 lines


class Place(NamedTuple):
    """A spot in the input. Formats that have no lines count rows."""

    file: str
    line: int | None = None
    column: str | None = None
    unit: str = "line"

    def __str__(self) -> str:
        line = f", {self.unit} {self.line}" if self.line is not None else ""
        column = f", column {self.column!r}" if self.column is not None else ""
        return f"{self.file}{line}{column}"


class Span(NamedTuple):
    """A stretch of a formula or expression, to put a caret under."""

    text: str
    start: int
    end: int

    @property
    def excerpt(self) -> str:
        return self.text[self.start : self.end]

    def pointer(self, context: int = 36) -> tuple[str, str]:
        """The text around the span, and the carets that go below it."""
        first, end = max(self.start - context, 0), min(self.end, self.start + context)
        before = ("..." if first else "") + self.text[first : self.start]
        after = "..." if end + context < len(self.text) else ""
        shown = before + self.text[self.start : end + context] + after
        return shown, " " * len(before) + "^" * max(end - self.start, 1)


class Remedy(NamedTuple):
    """Options that settle an error when they are added to the command as they are."""

    when: str  # such as "If it marks a gap"
    options: Sequence[str]
    keywords: Mapping[str, Any] = {}  # the same, in the Python API

    @property
    def message(self) -> Message:
        return Message("{}, add: {}", self.when, Arguments(self.options))

    @property
    def text(self) -> str:
        """The remedy as a line of advice. It shows the Python keywords if they are filled in."""
        if not self.keywords:
            return self.message
        keywords = ", ".join(f"{name}={value!r}" for name, value in self.keywords.items())
        return self.when + ", add: " + keywords

    def __str__(self) -> str:
        return str(self.text)


class RegressError(Exception):
    """Any failure that the user can act on."""

    exit_status = 3

    def __init__(
        self,
        message: str,
        *,
        place: Place | None = None,
        span: Span | None = None,
        hint: str | None = None,
        remedies: Sequence[Remedy] = (),
    ) -> None:
        super().__init__(message)
        self.message, self.place, self.span, self.guidance = message, place, span, hint
        self.remedies = tuple(remedies)

    @property
    def advice(self) -> list[str]:
        """The guidance, which may have several lines, followed by a line for each remedy."""
        guidance = [self.guidance] if self.guidance else []
        return guidance + [remedy.text for remedy in self.remedies]

    @property
    def hint(self) -> str | None:
        """All the advice as one text, or None if there is no advice."""
        return _join("\n", self.advice) or None

    @property
    def headline(self) -> str:
        """The message, after its place in the input if that is known."""
        if self.place is None:
            return self.message
        return f"{self.place}: " + self.message

    def __str__(self) -> str:
        pointer = self.span.pointer() if self.span else ()
        return "\n".join([self.headline, *pointer, *self.advice])


class UsageError(RegressError):
    """Wrong options, formula or expression."""

    exit_status = 2


class DataError(RegressError):
    """The data cannot be read, the model cannot be fitted, or output cannot be written."""


def quoted(value: str, limit: int = 60) -> str:
    """Control codes are spelled out, and a backslash stays one."""
    return repr(value if len(value) <= limit else value[:limit] + "...").replace("\\\\", "\\")


def join_words(items: Sequence[str], limit: int = 6, last: str = "and") -> str:
    """Join items as in `a, b and c`. A list longer than `limit` ends as in `and 3 more`."""
    if len(items) > limit:
        n_listed = limit - 1
        return _join(", ", items[:n_listed]) + f" {last} {len(items) - n_listed:,} more"
    if len(items) > 1:
        return _join(", ", items[:-1]) + f" {last} " + items[-1]
    return items[0] if items else ""


def _join(separator: str, texts: Sequence[str]) -> str:
    """Join texts. The result is a `Message` if any of the texts is one."""
    if any(isinstance(text, Message) for text in texts):
        return join_messages(separator, texts)
    return separator.join(texts)


def pluralize(count: float, noun: str) -> str:
    return f"{count:,.0f} {noun}{'' if count == 1 else 's'}"


def nearest(name: str, known: Iterable[str]) -> list[str]:
    """Up to three, the likeliest first: those spelled alike, or else those that begin with it."""
    from difflib import get_close_matches

    by_fold, name = {own.casefold(): own for own in known if own}, name.casefold()[:200]
    longer = [own for own in by_fold if len(name) > 2 and own.startswith(name)]
    if name in by_fold:
        return [by_fold[name]]
    return [by_fold[fold] for fold in get_close_matches(name, by_fold, n=3) or longer[:3]]


def suggestion(name: str, known: Iterable[str], noun: str) -> str:
    """A hint with the nearest known names, or else all of them, if they fit on a screen."""
    known = list(dict.fromkeys(filter(None, known)))
    if near := nearest(name, known):
        return f"Did you mean {join_words(list(map(quoted, near)), last='or')}?"
    return f"The {noun} are {names_listed(known)}." if known else f"There are no {noun}."


def names_listed(names: Sequence[str]) -> str:
    shown = list(map(quoted, names))
    fitting = sum(length <= _MOST_LISTED for length in accumulate(len(own) + 2 for own in shown))
    return join_words(shown, max(fitting, 2))
