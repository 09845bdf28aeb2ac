"""Lines that are no rows: comments, units, the header again, and those that the user names."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import close, codes, column, synthetic, write

FRAME = synthetic(rows=400)[["y", "a", "g"]]
HEADER, *ROWS = FRAME.to_csv(index=False, lineterminator="\n").splitlines()
UNITS = ["kg,,", '"How long, in all?",m/s,Site']


def text(*parts, end="\n"):
    return "".join(
        line + end for part in parts for line in ([part] if isinstance(part, str) else part)
    )


def fit(regress, content, *options):
    return regress.json("y ~ a + g", *options, stdin=content)


def assert_whole(regress, got, rows=ROWS):
    close(column(got, "estimate"), column(fit(regress, text(HEADER, rows)), "estimate"))
    assert got["rows_read"] == len(rows)


SPACED = [row.replace(",", " ") for row in ROWS]
PASSED_OVER = {
    "a comment as header": (text("# run 4", "# y a g", SPACED[:300], "# pause", SPACED[300:]), []),
    "units in a comment": (text("#y a g", "#kg m/s site", SPACED), ["units-row"]),
    "a comment with commas": (text("#y,a,g", ROWS), []),
    "row names": (text("y a g", [f'"r{n}" {row}' for n, row in enumerate(SPACED)]), []),
    "units": (text(HEADER, UNITS[1], ROWS), ["units-row"]),
    "two rows of units": (text(HEADER, UNITS, ROWS), ["units-row"]),
    "cat": (text(HEADER, ROWS[:2], HEADER, ROWS[2:390], "", HEADER, ROWS[390:]), ["header-again"]),
    "cat of Excel's": (
        text("\ufeff" + HEADER, ROWS[:300], "\ufeff" + HEADER, ROWS[300:], end="\r\n"),
        ["header-again"],
    ),
    "cat with units": (
        text(HEADER, UNITS, ROWS[:300], HEADER, UNITS, ROWS[300:]),
        ["units-row", "header-again"],
    ),
}


@pytest.mark.parametrize("name", PASSED_OVER)
@pytest.mark.parametrize("block", [30, 10**6])
def test_what_is_passed_over(regress, name, block):
    content, notes = PASSED_OVER[name]
    got = fit(regress, content, "--block-size", block)
    assert_whole(regress, got)
    assert codes(got) == notes
    described = regress.json("describe", stdin=content)
    assert [own["name"] for own in described["columns"]] == ["y", "a", "g"]


@pytest.mark.parametrize("first", ["?,?,north", "<0.5,<2,x", "12kg,3m,x"])
def test_a_first_row_of_data_is_no_row_of_units(regress, first):
    assert "line 2" in regress.refused("y ~ a + g", stdin=text(HEADER, first, ROWS))


@pytest.mark.parametrize("name", ["#", "# of rooms"])
def test_a_name_may_start_with_a_hash(regress, name):
    described = regress.json("describe", stdin=text(f"{name},a,g", ROWS))
    assert described["columns"][0]["name"] == name


def test_a_comment_of_another_width_is_no_header(regress):
    content = text("# y a (probe 2)", SPACED)
    assert regress.remedies("y ~ a", stdin=content) == [["--no-header"]]
    assert_whole(regress, regress.json("V1 ~ V2 + V3", "--no-header", stdin=content))
    assert "no-header" in codes(regress.json("describe", stdin=content))


def test_measurements_are_no_row_names(regress):
    content = text("y,a", ROWS)
    assert "line 2: this row has 3 fields" in regress.refused("y ~ a", stdin=content)


@pytest.mark.parametrize("block", [1, 30, 10**6])
@pytest.mark.parametrize("title", ["Yearly figures", "Yearly figures,,"])
def test_a_second_table_can_be_left_out_or_joined(regress, block, title):
    content = text(HEADER, ROWS[:250], "", title, HEADER, ROWS[250:390], title, HEADER, ROWS[390:])
    stop, join = regress.remedies("y ~ a + g", "--block-size", block, stdin=content)
    assert (stop[1], join[1]) == ("253-", "253-254,395-396")
    assert_whole(regress, fit(regress, content, *stop), ROWS[:250])
    assert_whole(regress, fit(regress, content, *join))


@pytest.mark.parametrize(
    "ending", [["Source: us"], ["", "Notes,,", "None,,"], ["cut", ROWS[0], "cut"], ["a,b,c,d"]]
)
def test_no_remedy_for_odd_lines_loses_a_row(regress, ending):
    content = text(HEADER, ROWS, ending)
    remedies = regress.remedies("y ~ a", stdin=content)
    assert remedies
    for options in remedies:
        rows = regress.json("y ~ a", *options, stdin=content)["nobs"]
        assert rows == len(ROWS) + (ROWS[0] in ending)


def test_a_header_in_another_order_is_not_taken_for_gaps(regress):
    content = text(HEADER, ROWS[:9], "a,y,g", ROWS[9:])
    assert regress.remedies("y ~ a", stdin=content)[0] == ["--skip-lines", "11-"]
    assert "--na" not in regress.refused("y ~ a", stdin=content)


def test_no_option_on_lines_is_offered_for_several_files(regress):
    files = [write("1.csv", text(HEADER, ROWS)), write("2.csv", text(HEADER, ROWS, "Source: us"))]
    assert regress.remedies(*files, "y ~ a") == []


@given(
    st.lists(st.tuples(st.integers(2, 380), st.integers(0, 9)), min_size=1, max_size=4),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.integers(1, 3000),
)
def test_skipped_lines_leave_the_others_their_numbers(regress, ranges, end, block):
    named = ",".join(f"{first}-{first + more}" for first, more in ranges)
    options = ["--skip-lines", named, "--skip-lines", "395-", "--residuals", "--block-size", block]
    got = regress.json("y ~ 1", *options, stdin=text(HEADER, ROWS, end=end))
    skipped = {first + n for first, more in ranges for n in range(more + 1)}
    lines = [line for line in range(2, 395) if line not in skipped]
    assert column(got, "line", "residuals").tolist() == lines
    close(column(got, "observed", "residuals"), FRAME.y[[line - 2 for line in lines]])


def test_any_space_in_a_name_matches_a_plain_one(regress):
    content = text("y,body\u00a0mass,g", ROWS)
    assert regress.json("y ~ `body mass`", stdin=content)["nobs"] == 400
    assert "'body mass'" in regress.refused("y ~ bodymass", status=2, stdin=content)
