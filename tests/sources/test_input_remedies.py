"""Pasting the options that an input error offers gives the same fit as the clean data."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import assert_fits_like, close, column, synthetic, write

FRAME = synthetic(rows=60)[["y", "a", "g"]]
HEADER, *ROWS = FRAME.to_csv(index=False, lineterminator="\n").splitlines()


def with_cells(frame, **cells):
    """Return a copy with some cells replaced. Each keyword maps a column to {row: new cell}."""
    frame = frame.astype(object)
    for name, by_row in cells.items():
        for row, cell in by_row.items():
            frame.loc[row, name] = cell
    return frame


def fit_with_remedy(regress, content, formula, remedy_index=0):
    """Fit a data frame or a list of lines, adding the options that its error offers."""
    if isinstance(content, list):
        content = "\n".join(content)
    path = write("d.csv", content)
    options = regress.remedies(path, formula)[remedy_index]
    return regress.json(path, formula, *options)


@given(st.sampled_from([99, -99, 999]), st.integers(0, 59), st.booleans())
@settings(max_examples=12)
def test_a_code_is_not_dropped_where_it_is_a_real_value(regress, code, row, is_categorical):
    clean = FRAME.assign(z=code + np.arange(60) % 7 - 3)
    formula = "y ~ C(z) + a" if is_categorical else "y ~ z + a"
    fit = fit_with_remedy(regress, with_cells(clean, a={row: code}), formula)
    assert_fits_like(fit, formula, clean.drop(row))


def test_a_code_is_not_dropped_where_it_is_an_ordinary_maximum(regress):
    clean = FRAME.assign(z=np.arange(40, 100))
    fit = fit_with_remedy(regress, with_cells(clean, a={9: 99}), "y ~ z + a")
    assert_fits_like(fit, "y ~ z + a", clean.drop(9))


def test_a_code_is_dropped_in_other_columns_where_it_is_an_outlier(regress):
    clean = FRAME.assign(z=np.arange(60) % 2, w=np.arange(60) * 500)
    content = with_cells(clean, a={9: -999}, z={20: -999}, w={30: -999})
    fit = fit_with_remedy(regress, content, "y ~ a + z + w")
    assert_fits_like(fit, "y ~ a + z + w", clean.drop([9, 20, 30]))


@pytest.mark.parametrize(("remedy_index", "drops_label"), [(0, False), (1, True)])
def test_a_marker_that_is_a_label_elsewhere_can_be_kept_or_dropped(
    regress, remedy_index, drops_label
):
    clean = FRAME.replace({"g": {"east": "none"}})
    fit = fit_with_remedy(regress, with_cells(clean, a={9: "none"}), "y ~ g + a", remedy_index)
    expected = clean.drop(9)
    if drops_label:
        expected = expected.query("g != 'none'")
    assert_fits_like(fit, "y ~ g + a", expected)


@pytest.mark.parametrize("name", ["y", "g"])
def test_na_stays_missing_after_another_marker_is_added(regress, name):
    content = with_cells(FRAME, a={9: "?"}, **{name: {20: "NA"}})
    fit = fit_with_remedy(regress, content, "y ~ g + a")
    assert_fits_like(fit, "y ~ g + a", FRAME.drop([9, 20]))


def test_a_marker_leaves_na_to_be_declared_a_label(regress):
    clean = FRAME.replace({"g": {"east": "NA", "west": "EU", "north": "APAC", "south": "MEA"}})
    path = write("d.csv", with_cells(clean, a={9: "?"}))
    remedies = regress.remedies(path, "y ~ g + a")
    assert ["--as", "g=text"] in remedies
    fit = regress.json(path, "y ~ g + a", *remedies[0], "--as", "g=text")
    assert_fits_like(fit, "y ~ g + a", clean.drop(9))


def test_accepting_the_extremes_of_one_column_leaves_the_others_checked(regress):
    path = write("d.csv", with_cells(FRAME, a={9: -999}, y={20: 9999}))
    assert "9999" in regress.refused(path, "y ~ a", "--na", "a=")


def test_a_remedy_for_new_data_keeps_the_markers_of_the_saved_model(regress):
    fit = regress.json(write("d.csv", FRAME), "y ~ a", "--na", "-999", "--save", "m.json")
    intercept, slope = column(fit, "estimate")
    path = write("new.csv", "a\n3\n-999\n5\n?\n7\n")
    options = regress.remedies("predict", "m.json", path)[0]
    result = regress.json("predict", "m.json", path, *options)
    predicted = column(result, "fitted", "predictions")
    close(predicted, intercept + slope * np.array([3, np.nan, 5, np.nan, 7]))


def test_a_marker_for_one_column_is_saved_with_the_model(regress):
    regress.ok(write("d.csv", FRAME), "y ~ a", "--na", "a=-1", "--save", "m.json")
    predicted = regress.json("predict", "m.json", write("new.csv", "a\n3\n-1\nNA\n"))
    assert np.isnan(column(predicted, "fitted", "predictions")).tolist() == [False, True, True]


@pytest.mark.parametrize("cell", ["\u20133.5", "10-20", "\uff13.\uff15"])
def test_a_number_in_an_odd_spelling_is_not_offered_as_missing(regress, cell):
    assert "--na" not in regress.refused(write("d.csv", with_cells(FRAME, a={9: cell})), "y ~ a")


@pytest.mark.parametrize("cell", ["01/25/2024", "2024-01-25"])
def test_a_date_in_another_spelling_is_not_offered_as_missing(regress, cell):
    days = pd.date_range("2024-01-01", periods=60).strftime("%d/%m/%Y")
    path = write("d.csv", with_cells(FRAME.assign(day=days), day={30: cell}))
    assert "--na" not in regress.refused(path, "y ~ day")


@pytest.mark.parametrize("units", ["%,pcs,", "1000 t,kg,", "%,,"])
def test_numbers_above_a_row_of_units_are_left_out_with_it(regress, units):
    fit = fit_with_remedy(regress, [HEADER, "1,2,3", units, *ROWS], "y ~ a")
    assert_fits_like(fit, "y ~ a", FRAME)


def test_an_early_row_of_missing_values_is_not_a_header(regress):
    fit = fit_with_remedy(regress, [HEADER, ROWS[0], "?,?,x", *ROWS[1:]], "y ~ a")
    assert_fits_like(fit, "y ~ a", FRAME)


def test_a_marker_that_spells_a_column_name_is_not_a_header(regress):
    content = with_cells(FRAME.rename(columns={"a": "x"}), x={9: "x"})
    assert_fits_like(fit_with_remedy(regress, content, "y ~ x"), "y ~ a", FRAME.drop(9))


def test_a_stray_cell_above_a_second_header_does_not_end_the_table(regress):
    path = write("d.csv", "\n".join([HEADER, *ROWS[:9], "?,?,x", *ROWS[9:], "a,y,g", *ROWS]))
    options = regress.remedies(path, "y ~ a")[0]
    options += regress.remedies(path, "y ~ a", *options)[0]
    assert_fits_like(regress.json(path, "y ~ a", *options), "y ~ a", FRAME)


@pytest.mark.parametrize(
    ("content", "option"),
    [
        ("y,a,g\n1,2,Zürich\n".encode("cp1252"), "--encoding cp1252"),
        ("\n".join([*ROWS[:5], HEADER, *ROWS]).encode(), "--skip 5"),
    ],
    ids=["encoding", "skip"],
)
def test_an_option_that_suits_one_of_several_files_is_not_offered_to_paste(
    regress, content, option
):
    files = [write("1.csv", "y,a,g\n1,2,Zürich\n"), write("2.csv", content)]
    assert regress.remedies(*files, "y ~ a + g") == []
    assert f"{option} only if all of the files" in regress.refused(*files, "y ~ a + g")


def test_no_other_encoding_is_offered_for_text_that_is_partly_utf8(regress):
    content = "y,g\n1,Zürich\n".encode() + "2,Zürich\n".encode("cp1252")
    assert "--encoding" not in regress.refused("y ~ g", stdin=content)


@pytest.mark.parametrize(
    "top_rows",
    [["2021,2021,", "%,pcs,"], ["%,pcs,", "2020,2021,"], ["2020,2021,"], ["2021,,", "%,kg,"]],
)
def test_a_row_of_years_belongs_to_the_header(regress, top_rows):
    fit = regress.json("y ~ a", stdin="\n".join([HEADER, *top_rows, *ROWS]))
    assert_fits_like(fit, "y ~ a", FRAME)


@pytest.mark.parametrize("first_row", [(2000, 2000, "east"), (2000, 1950, None)])
def test_a_first_row_of_data_may_look_like_years(regress, first_row):
    frame = FRAME.assign(y=(FRAME.y * 400).round(), a=(FRAME.a * 200).round())
    frame.loc[0] = first_row
    assert_fits_like(regress.json(write("d.csv", frame), "y ~ a"), "y ~ a", frame)
