"""Value labels of Stata and SPSS files: codes for missing values, and pooling several files."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from functools import partial

import numpy as np

from regcli.errors import DataError, Place, Remedy, join_words, pluralize, quoted
from regcli.numeric import arrow
from regcli.sources.cells.kinds import PossibleGapsError
from regcli.sources.cells.missing_codes import ChosenRows
from regcli.sources.levels import number_label
from regcli.sources.pieces import FormatMetadata
from regcli.sources.table import Block, Layer, Table, Text

CluesByFile = Mapping[str, FormatMetadata]

# These phrases mark a missing value wherever they stand in a label.
_MISSING_PHRASE = (
    r"\b(do(es)?\s?n.?t know|do(es)? not know|no (answer|response|reply|data|information)"
    r"|not (applicable|answered|asked|ascertained|available|stated|reported|recorded|in universe)"
    r"|inapplicable|does not apply|(refused?|declined?|prefer not) to (answer|say)|can.?t choose"
    r"|non-?response|missing (data|value|by design)|(valid|legitimate|logical) skip"
    r"|wei(ss|ß) nicht|keine angabe|trifft nicht zu|ne sait pas|sans réponse|no sabe|no contesta"
    r"|não sabe|não respondeu|weet niet|non sa|non risponde)\b"
)
# These words do so only on their own: "Refused" does, but "Refused treatment" is an answer.
_MISSING_WORD = r"missing|refused|refusal|unknown|skipped|dk|na|iap|niu|verweigert|refus"
_BOTTOM_CODE = r"\b(less|fewer|lower|below|under|before)\b|<"
_LEAST_UNLABELLED = 4


def missing_value_codes(labels: Mapping[float, str], values: Collection[float]) -> frozenset[float]:
    """Return the labelled codes that seem to stand for a missing value.

    `values` are the column's distinct values, and `labels` are the labels of those that have one.
    A code counts if its label says so. In any language, a labelled negative code also counts if
    the values without a label are all zero or more.
    """
    unlabelled = [value for value in values if value not in labels]
    if len(values) == 2 and not unlabelled and set(values) <= {0, 1, 2}:
        return frozenset()  # an indicator, such as 0 "Accepted" and 1 "Refused"
    codes = {code for code, label in labels.items() if _means_missing(label)}
    if len(unlabelled) >= _LEAST_UNLABELLED and min(unlabelled) >= 0:
        for code, label in labels.items():
            if code < 0 and not re.search(_BOTTOM_CODE, label.lower()):
                codes.add(code)
    return frozenset(codes)


def _means_missing(label: str) -> bool:
    text = re.sub(r"\bn[/.]a\b", "na", label.lower())
    text = re.sub(r"^-?\d+", "", text)  # many labels repeat their code
    parts = re.split(r"[-/,;:.=()\[\]]|\bor\b", text)
    if any(re.fullmatch(_MISSING_WORD, part.strip()) for part in parts):
        return True
    return re.search(_MISSING_PHRASE, text) is not None


def find_labelled_codes(
    table: Table, name: str, clues: CluesByFile, chosen: ChosenRows | None
) -> PossibleGapsError | None:
    """Return an error if a row in use has a code whose label marks a missing value."""
    counts: dict[tuple[float, str], int] = defaultdict(int)
    places = []
    for block_codes in table.map(partial(_count_codes, name, clues, chosen), "Checking cells"):
        for code, label, rows, place in block_codes:
            counts[code, label] += rows
            places.append(place)
    if not counts:
        return None

    described = [
        f"{number_label(code)} ({quoted(label)}, {pluralize(rows, 'row')})"
        for (code, label), rows in counts.items()
    ]
    error = PossibleGapsError(
        f"{join_words(described)} may stand for a missing value", place=places[0]
    )
    codes = {code for code, _ in counts}
    if all(codes <= file_clues.missing_codes for file_clues in clues.values()):
        error.spellings = list(map(number_label, sorted(codes)))
    else:  # the same number may be a real value in another file
        error.spellings = list(dict.fromkeys(label for _, label in counts))
        error.only_this_column = True
    return error


def _count_codes(
    name: str, clues: CluesByFile, chosen: ChosenRows | None, block: Block
) -> list[tuple[float, str, int, Place]]:
    """Return the label, number of rows and first place of each missing-value code in a block."""
    file_clues = clues[block.partition.file]
    in_use = chosen(block) if chosen else None
    counts = []
    for code in sorted(file_clues.missing_codes):
        rows = block.numbers[name] == code
        if in_use is not None:
            rows &= in_use
        if rows.any():
            place = block.place(int(rows.argmax()), name)
            counts.append((code, file_clues.value_labels[code], int(rows.sum()), place))
    return counts


def codes_differ(clues: CluesByFile) -> bool:
    """Return whether two files give a code different labels, or a label different codes."""
    labels_of_code, codes_of_label = _meanings(clues.values())
    return max([*map(len, labels_of_code), *map(len, codes_of_label)], default=0) > 1


def _meanings(clues: Iterable[FormatMetadata]) -> tuple[list[set[str]], list[set[float]]]:
    """Return the labels that each code has, and the codes that each label has, in all files.

    A label that one file gives to several codes is left out, since the files need not differ.
    """
    labels_of_code = defaultdict(set)
    codes_of_label = defaultdict(set)
    repeated = set()
    for file_clues in clues:
        seen = set()
        for code, label in file_clues.value_labels.items():
            folded = label.casefold()
            labels_of_code[code].add(folded)
            codes_of_label[folded].add(code)
            if folded in seen:
                repeated.add(folded)
            seen.add(folded)
    distinct = [codes for label, codes in codes_of_label.items() if label not in repeated]
    return list(labels_of_code.values()), distinct


def reject_swapped_codes(name: str, clues: CluesByFile) -> None:
    """Raise an error if a partly labelled column is coded differently in two files.

    Such a column is read as numbers, and a scale that runs the other way cannot be pooled.
    """
    scales = {
        file: {
            label.casefold(): code
            for code, label in file_clues.value_labels.items()
            if code not in file_clues.missing_codes
        }
        for file, file_clues in clues.items()
    }
    first_seen: dict[str, tuple[str, float]] = {}
    for file, scale in scales.items():
        for label, code in scale.items():
            other_file, other_code = first_seen.setdefault(label, (file, code))
            # A top code such as "or more" may move. Two labels that change places may not.
            if other_code != code and other_code in scale.values():
                raise DataError(
                    f"{quoted(clues[file].value_labels[code])} has the code {number_label(code)} "
                    f"here, but {number_label(other_code)} in {other_file}",
                    place=Place(file, None, name),
                    hint="Recode the column so that the files agree.",
                    remedies=[Remedy("If only the labels are wrong", ["--as", f"{name}=number"])],
                )


def pool_by_label(table: Table, name: str, clues: CluesByFile) -> list[str]:
    """Replace each code by the label that its own file gives it, and return the labels in order."""
    spellings: dict[str, str] = {}
    labels_by_file = {}
    for file, file_clues in clues.items():
        labels_by_file[file] = {
            code: spellings.setdefault(label.casefold(), label)
            for code, label in sorted(file_clues.value_labels.items())
            if label
        }
    table.add_layer(partial(_labels_layer, name, labels_by_file))
    return list(spellings.values())


def _labels_layer(
    name: str, labels_by_file: Mapping[str, Mapping[float, str]], block: Block
) -> tuple[Layer, None]:
    if name in block.text:
        return Layer(), None
    labels = labels_by_file[block.partition.file]
    values, codes = np.unique(block.numbers[name], return_inverse=True)
    codes[np.isnan(block.numbers[name])] = -1
    present = values[~np.isnan(values)].tolist()
    texts = [labels.get(value) or number_label(value) for value in present]
    return Layer(text={name: Text(codes.astype(np.int32), arrow.strings(texts))}), None
