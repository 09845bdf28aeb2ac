"""How an option is declared, and how values from a shell, Python or a file are checked."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from numbers import Integral, Real
from typing import Any, NamedTuple, TypeVar, get_args

from regcli.errors import UsageError, join_words, nearest, quoted

Texts = tuple[str, ...]  # a repeatable option
Group = TypeVar("Group", bound=tuple[Any, ...])
_KIND_NAMES = {
    tuple: "text or a list of text",
    str: "text",
    int: "a whole number",
    float: "a number",
    bool: "true or false",
}


class Option(NamedTuple):
    help: str
    metavar: str = ""  # none for a switch
    choices: Texts = ()
    within: tuple[int, int] | None = None
    flag: str = ""  # if it is not the field's name
    shell_only: bool = False
    table: str = ""  # the table of results that CSV then shows
    commas: bool = False  # its one value is a list, which Python may give as such
    # What other tools call some choices, for a hint. An empty choice marks a method that is not
    # here, although its name looks like that of a choice.
    aliases: Mapping[str, str] = {}


class Declared(NamedTuple):
    name: str
    flag: str
    kind: type  # str, int, float, bool, or tuple for a repeatable option
    option: Option

    def checked(self, value: Any) -> Any:
        """As its group holds it. One text is a list of one, and a mapping is NAME=VALUE."""
        if self.option.commas and isinstance(value, list | tuple):
            value = ",".join(map(str, value)) or "none"
        if self.kind is tuple and isinstance(value, Mapping):
            value = [f"{name}={own}" for name, given in value.items() for own in _each(given)]
        if self.kind is tuple and isinstance(value, Iterable):
            value = _each(value)
        if not _is_of_kind(value, self.kind):
            raise UsageError(f"{self.flag} takes {_KIND_NAMES[self.kind]}")
        choices, within = self.option.choices, self.option.within
        value = value.lower() if choices else value
        if choices and value not in choices:
            raise no_such_choice(self.flag, value, choices, self.option.aliases)
        if within and not within[0] <= value <= within[1]:
            wanted = f"a whole number from {within[0]} to {within[1]:,}"
            raise UsageError(f"{self.flag} takes {wanted}; got {value}")
        return self.kind(value)


def no_such_choice(
    flag: str, value: str, choices: Sequence[str], aliases: Mapping[str, str] = {}
) -> UsageError:
    near = [aliases.get(match, match) for match in nearest(value, [*choices, *aliases])]
    every = join_words(
        list(map(repr, choices)) if len(choices[0]) == 1 else choices, len(choices), "or"
    )
    hint = f"Did you mean {flag} {near[0]}?" if near and near[0] else None
    return UsageError(f"{flag} takes {every}, not {quoted(value)}", hint=hint)


@cache
def declared(*groups: type) -> Sequence[Declared]:
    """The options of some groups: those of their fields that are annotated with an `Option`."""
    found = []
    for name, annotation in (item for group in groups for item in group.__annotations__.items()):
        if hasattr(annotation, "__metadata__"):
            kind, option = get_args(annotation)
            kind = tuple if kind == Texts else (get_args(kind) or [kind])[0]
            found.append(Declared(name, option.flag or "--" + name.replace("_", "-"), kind, option))
    return found


def pick(group: type[Group], given: Mapping[str, Any]) -> Group:
    """The group's own options among those given, checked one by one and then together."""
    values = {
        own.name: own.checked(given[own.name])
        for own in declared(group)
        if given.get(own.name) is not None
    }
    picked = group(**values)
    if validate := getattr(picked, "validate", None):
        validate()
    return picked


def _each(value: Any) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, Iterable) and not isinstance(value, str) else (value,)


def _is_of_kind(value: Any, kind: type) -> bool:
    if kind is tuple:
        return isinstance(value, tuple) and all(isinstance(item, str) for item in value)
    if kind is bool:
        return isinstance(value, Integral) or type(value).__name__ == "bool"  # numpy's too
    wanted = {int: Integral, float: Real}.get(kind, kind)
    return isinstance(value, wanted) and not isinstance(value, bool)
