"""Messages that name options, and that each interface spells in its own way.

The shell has `--se hc1` where Python has `se='hc1'`. So a message holds its options as data:

    Message("Use {} or {}.", Flag("--se", "hc1"), Flag("--cluster"))

A `Message` is a string, spelled for the shell. The Python API calls `spelled` for its own spelling.
"""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple


class Flag(NamedTuple):
    """An option that a message names, with its value or values if it has any."""

    name: str  # as on the command line, such as --se
    value: str | Sequence[str] = ()

    @property
    def values(self) -> Sequence[str]:
        return [self.value] if isinstance(self.value, str) else self.value

    def __str__(self) -> str:
        if not self.values:
            return self.name
        return " ".join(f"{self.name} {shell_word(value)}" for value in self.values)


class Arguments(NamedTuple):
    """Command-line words that are meant to be pasted, such as `--na`, `-999`."""

    words: Sequence[str]

    def __str__(self) -> str:
        return " ".join(map(shell_word, self.words))


class Alternatives(NamedTuple):
    """Words that differ between the interfaces, such as the name of a command."""

    shell: str
    python: str

    def __str__(self) -> str:
        return self.shell


Reference = Flag | Arguments | Alternatives

DESCRIBE = Alternatives("`regress describe`", "regcli.describe()")
PREDICT = Alternatives("`regress predict`", "predict()")


class Message(str):
    """A `str.format` template with its fields, some of which may be options.

    The template must be a literal. Text from the user belongs in the fields, where braces are safe.
    An f-string makes a plain string of a message, so combine messages with `+`, with
    `join_messages` or as fields of another message.
    """

    _template: str
    _fields: tuple[object, ...]
    _named_fields: dict[str, object]

    def __new__(cls, template: str, /, *fields: object, **named_fields: object) -> "Message":
        message = super().__new__(cls, template.format(*fields, **named_fields))
        message._template = template
        message._fields = fields
        message._named_fields = named_fields
        return message

    def spelled(self, spell: Callable[[Reference], str]) -> str:
        """Return the text with each option spelled by a function."""

        def respell(field: object) -> object:
            if isinstance(field, Message):
                return field.spelled(spell)
            if isinstance(field, Reference):
                return spell(field)
            return field

        named_fields = {name: respell(field) for name, field in self._named_fields.items()}
        return self._template.format(*map(respell, self._fields), **named_fields)

    def __add__(self, other: str) -> "Message":
        return Message("{}{}", self, other)

    def __radd__(self, other: str) -> "Message":
        return Message("{}{}", other, self)

    def __getnewargs_ex__(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Keep the fields when an error is pickled on its way back from a worker."""
        return (self._template, *self._fields), self._named_fields


def join_messages(separator: str, texts: Iterable[object]) -> Message:
    """Join texts as `str.join` does, but keep the options that they name."""
    parts = list(texts)
    template = "{separator}".join(["{}"] * len(parts))
    return Message(template, *parts, separator=separator)


def split_lines(text: str) -> Sequence[str]:
    """Split a text into lines. Unlike `str.split`, this keeps the options of a message as data."""
    if not isinstance(text, Message):
        return text.split("\n")
    references: dict[str, Reference] = {}

    def as_placeholder(reference: Reference) -> str:
        placeholder = f"\0{len(references)}\0"
        references[placeholder] = reference
        return placeholder

    lines = []
    for line in text.spelled(as_placeholder).split("\n"):
        pieces = re.split(r"(\x00\d+\x00)", line)
        lines.append(join_messages("", [references.get(piece, piece) for piece in pieces]))
    return lines


def shell_word(word: str) -> str:
    """Quote a word so that the user's shell passes it on unchanged."""
    import shlex

    if os.name == "nt":
        if shlex.quote(word) == word:
            return word
        return '"' + word.replace('"', '""') + '"'
    if word.isprintable():
        return shlex.quote(word)

    # Control characters need the $'...' quoting of bash and zsh.
    printable = set(range(ord(" "), ord("~") + 1)) - set(b"'\\")
    encoded = word.encode(errors="replace")
    escaped = "".join(chr(byte) if byte in printable else f"\\x{byte:02x}" for byte in encoded)
    return f"$'{escaped}'"
