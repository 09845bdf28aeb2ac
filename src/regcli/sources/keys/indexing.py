"""Giving each key its levels, and each of its rows a code."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from functools import partial

from regcli.errors import Place
from regcli.numeric.arrays import Floats
from regcli.sources.cells.evidence import Evidence
from regcli.sources.keys import key_codes
from regcli.sources.keys.levels import Levels, number_label
from regcli.sources.table import Table


class Indexer:
    """The `spelled` keys came as text. Some blocks of the `numeric` ones came as numbers."""

    def __init__(self, table: Table, spelled: Sequence[str], numeric: Collection[str]) -> None:
        self._table, self._dictionaries = table, {}
        if spelled:
            from regcli.sources.keys.dictionaries import gather_dictionaries

            self._dictionaries = gather_dictionaries(table, spelled, numeric)

    def index(self, known: Evidence, place: Place) -> None:
        if known.name in self._dictionaries:
            self._index_text(known, place)
            return
        numbers = partial(key_codes.column_numbers, known.name)
        values = key_codes.index_numbers(self._table, known.name, numbers)
        labels = {} if known.stated == "number" else known.clues.value_labels
        self._table.levels[known.name] = _labelled(values, labels) if labels else Levels(values)

    def _index_text(self, known: Evidence, place: Place) -> None:
        from regcli.sources.keys import labelling

        table, name = self._table, known.name
        cells = self._dictionaries[name].cells()
        table.keys[name], levels, codes = labelling.arrange(known, cells, place)
        table.levels[name] = levels
        self._dictionaries.pop(name).install(table, name, codes)
        if name in table.text_columns and not (known.stated or known.clues.order is not None):
            labelling.require_true_labels(known, levels)
        if merged := labelling.merged_spellings(known, cells, levels, codes, place):
            table.notes.append(("label-merged", merged))
        if twins := labelling.case_twins(name, levels):
            table.notes.append(("label-case", twins))


def _labelled(values: Floats, labels: Mapping[float, str]) -> Levels:
    """In the order of the codes. Two codes with one label stay apart."""
    codes = list(map(number_label, values.tolist()))
    names = [labels.get(value) or code for value, code in zip(values.tolist(), codes, strict=True)]
    uses = Counter(names)
    names = [
        f"{name} ({code})" if uses[name] > 1 else name
        for name, code in zip(names, codes, strict=True)
    ]
    return Levels(names, aliases=codes)
