"""Lines of one input that are no rows of its table, and the options that would leave them out."""

from collections.abc import Iterable, Sequence

from regcli.errors import DataError, Place, RegressError, Remedy, listed
from regcli.options import ReadOptions
from regcli.sources.pieces import Fault, Origin, Repeat

_MOST_RANGES = 200  # that are worth pasting

_FILE_OPTIONS = ("--skip", "--no-header", "--encoding")


def qualify_for_several_inputs(error: RegressError) -> None:
    """Turn the remedies that suit one file into advice, since an option applies to every input."""
    advice = [error.guidance] if error.guidance else []
    remedies = []
    for remedy in error.remedies:
        if remedy.options[0] in _FILE_OPTIONS:
            advice.append(
                f"Use {' '.join(remedy.options)} only if all of the files are like this one, "
                "since it applies to every input. Otherwise, save this file like the others."
            )
        else:
            remedies.append(remedy)
    error.guidance = "\n".join(advice) or None
    error.remedies = tuple(remedies)


class LineFaults:
    """An option on lines holds for every input, so none is offered where there are `several`."""

    def __init__(self, origin: Origin, options: ReadOptions, several: bool) -> None:
        self._file, self._unit, self._options = origin.header.file, origin.unit, options
        self._can_skip = "header_line" in origin.facts or origin.unit == "line" or options.no_header
        self._can_skip &= not several
        self._several = several
        self._repeats: list[Repeat] = []

    def add_repeats(self, repeats: Iterable[Repeat], line: int) -> None:
        self._repeats += [
            Repeat(repeat.first + line, repeat.last + line, repeat.titled) for repeat in repeats
        ]

    def notes_on_repeats(self) -> list[tuple[str, str]]:
        """Once the input has been read. A second table is an error."""
        if error := self._second_table():
            raise error
        if not self._repeats:
            return []
        lines = listed([str(repeat.first) for repeat in self._repeats])
        unit = self._unit + ("s" if len(self._repeats) > 1 else "")
        return [
            ("header-again", f"Passed over the header again, on {unit} {lines} of {self._file}.")
        ]

    def error(self, fault: Fault, line: int) -> DataError:
        """`line` is that of the piece's start."""
        remedies = list(fault.remedies)
        if fault.footer:
            remedies += self.ending_above(
                line + fault.line, fault.footer, "If the table ends above"
            )
        elif fault.odd_lines:
            when = "To leave it out" if len(fault.odd_lines) == 1 else "To leave such rows out"
            remedies += self.skipping(when, [(line + at, line + at) for at in fault.odd_lines])
        place = self._place(line + fault.line)
        error = DataError(fault.message, place=place, hint=fault.hint, remedies=remedies)
        if self._several:
            qualify_for_several_inputs(error)
        return self._second_table() or error

    def ending_above(self, line: int, footer: int, when: str) -> list[Remedy]:
        """For a `footer` of so many lines, which starts at `line`."""
        if self._can_skip and self._options.skip_footer is None:
            return [Remedy(when, ["--skip-footer", str(footer)])]
        return self.stopping_at(line, when)

    def stopping_at(self, line: int, when: str = "To stop here") -> list[Remedy]:
        return [Remedy(when, ["--skip-lines", f"{line}-"])] if self._can_skip else []

    def _second_table(self) -> DataError | None:
        titled = [repeat for repeat in self._repeats if repeat.titled]
        if not titled:
            return None
        remedies = self.skipping("To use all rows", [(own.first, own.last) for own in titled])
        remedies = self.stopping_at(titled[0].first) + remedies
        return DataError(
            "a second table starts here, with a title and the same header",
            place=self._place(titled[0].first),
            hint=None if remedies else "Keep one table in a file, or fit it alone: --skip-lines.",
            remedies=remedies,
        )

    def skipping(self, when: str, ranges: Sequence[tuple[int, int]]) -> list[Remedy]:
        """Offer --skip-lines for ranges of lines, if that option would work."""
        if not self._can_skip or len(ranges) > _MOST_RANGES:
            return []
        spelled = [f"{first}-{last}" if last > first else str(first) for first, last in ranges]
        return [Remedy(when, ["--skip-lines", ",".join(spelled)])]

    def _place(self, line: int) -> Place:
        return Place(self._file, line, None, self._unit)
