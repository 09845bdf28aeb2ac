"""An index of labels finds the same levels as a search for each label."""

from hypothesis import given
from hypothesis import strategies as st

from regcli.execute.threads import Threads
from regcli.sources.label_index import LabelIndex
from regcli.sources.levels import Levels
from regcli.sources.table import Table

LABELS = st.sampled_from(
    [
        *("0", "1", "1.0", "01", "3.1", "3.10", "1e3", "1000", "nan", "inf", "a", "A", "a.0"),
        *("TRUE", "true", "FALSE", "2024-01-10", "2024-01-10T00:00:00", "2024-01-10T00:00:00.000"),
    ]
)


@given(st.lists(LABELS, max_size=4, unique=True), st.lists(LABELS, unique=True), st.booleans())
def test_the_index_misses_no_match(in_table, saved, verbatim):
    saved = [*saved, *(f"other {number}" for number in range(10))]
    table = Table(Threads(), ["k"])
    table.levels["k"] = Levels(in_table)
    table.levels["k"].verbatim = verbatim

    by_code = {code: position for position, code in enumerate(table.levels["k"].find(saved))}
    expected = [by_code.get(code, -1) for code in range(len(in_table))]
    assert LabelIndex({"k": saved}).position_of_code(table).tolist() == [*expected, -1]
