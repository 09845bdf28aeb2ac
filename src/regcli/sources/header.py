"""Finding a user's column name in a header."""

from collections import Counter
from collections.abc import Sequence

from regcli.errors import DataError, Place, Remedy, Span, UsageError, join_words, quoted, suggestion
from regcli.formula.syntax import QUOTE_HINT


class Header:
    def __init__(self, file: str, names: Sequence[str], looks_like_data: bool = False) -> None:
        self.file, self.names, self.looks_like_data = file, tuple(names), looks_like_data
        self._by_fold: dict[str, list[int]] = {}
        for position, name in enumerate(names):
            if name:
                self._by_fold.setdefault(fold(name), []).append(position)

    def __contains__(self, name: object) -> bool:
        return fold(str(name)) in self._by_fold

    @property
    def folded(self) -> set[str]:
        return set(self._by_fold)

    def repeated(self) -> list[str]:
        return [name for name, count in Counter(self.names).items() if name and count > 1]

    def position(self, name: str, span: Span | None = None) -> int:
        """Another letter case, or kind of space, matches if only one column fits."""
        alike = self._by_fold.get(fold(name), [])
        fitting = [position for position in alike if self.names[position] == name] or alike
        if len(fitting) == 1:
            return fitting[0]
        if fitting:
            places = join_words([str(position + 1) for position in fitting])
            raise DataError(
                f"the name {quoted(name)} fits columns {places}",
                place=Place(self.file),
                hint="Give each column that you use a name of its own.",
            )
        message = f"{self.file} has no column {quoted(name)}"
        if self.looks_like_data:
            when = "Its first row looks like data. To call the columns V1, V2 and so on"
            raise UsageError(message, span=span, remedies=[Remedy(when, ["--no-header"])])
        raise UsageError(message, span=span, hint=self._hint(name))

    def _hint(self, name: str) -> str:
        if name.removesuffix("²") in self:
            return f"A square is written {name[:-1]}^2."
        if name.removeprefix("i.") in self:
            return f"Dummies are written C({name[2:]})."
        if all(part.strip() in self for part in name.split(",")):
            return "Repeat the option for each column."
        hint = suggestion(name, map(_spaced, self.names), "columns")
        if any(known.startswith(fold(name) + " ") for known in self._by_fold):
            hint += f" {QUOTE_HINT}"
        if name.upper() in ("TRUE", "FALSE"):
            hint += f" The truth value is written {name.upper()}."
        return hint


def fold(name: str) -> str:
    """What two spellings of one name share."""
    return _spaced(name).casefold()


def _spaced(name: str) -> str:
    return " ".join(name.replace("\u200b", "").replace("\ufeff", "").split())
