import numpy as np
import pytest
from support import close, column, same

ROWS = [
    (-1.5, 1200.5, "b"),
    (2.25, 3.0, "a"),
    (4.0, 15.5, "é"),
    (3.5, 2400.0, "a"),
    (8.75, 7.25, "b"),
    (0.5, 1.0, "é"),
]
CLEAN = "y,x,g\n" + "".join(f"{y},{x},{g}\n" for y, x, g in ROWS)


@pytest.mark.parametrize(
    ("cells", "words", "mend"),
    [
        ("1.5 2 12.5kg 4", "line 4, column 'x': '12.5kg'", ["--na", "12.5kg"]),
        ("1.5 19,6 3.5 4.5", "line 3, column 'x': '19,6'", None),
        ("1,234 2,500 987 4", "--decimal", ["--decimal", "."]),
        ("1.234 2.500 987 4", "--decimal", ["--decimal", ","]),
        ("1.5 2,125 4.25 7.5", "--decimal", ["--decimal", "."]),
        ("1,5 2.125 4,25 7,5", "--decimal", ["--decimal", ","]),
        ("TRUE FALSE ? TRUE", "'?' is not TRUE or FALSE", ["--na", "?"]),
        ("USD10 USD12 USD9 USD31", "plain numbers", None),
        ("20/01/13 20/02/14 21/03/15 21/04/20", "%y/%m/%d", ["--date-format", "%y/%m/%d"]),
        ("0x10 2 3 4", "'0x10'", None),
        ("$1.5 $2 $3 $4", "'$1.5' is not a number", None),
        ("(1.5) 2 3 4", "'(1.5)'", None),
        ("? ? ? 4", "--na '?'", None),
        ("EU NA APAC EU", "--na", ["--na", ""]),
        (
            "01/02/2024 03/02/2024 05/02/2024 07/03/2024",
            "--date-format %d/%m/%Y",
            ["--date-format", "%d/%m/%Y"],
        ),
        ("2024-01-05 2024-02-30 2024-03-01 2024-03-09", "line 3", None),
        ("2024-01-05 soon 2024-03-01 2024-03-09", "'soon' is not a date", ["--na", "soon"]),
        ("13/02/65 14/02/71 15/02/80 16/02/90", "century", None),
    ],
)
def test_an_ambiguous_column_names_its_cause(regress, cells, words, mend):
    text = "y;x\n" + "".join(f"{y};{x}\n" for y, x in zip([3, 1, 4, 7], cells.split(), strict=True))
    assert words in regress.refused("y ~ x", stdin=text)
    assert words in regress.json("describe", stdin=text)["columns"][1]["problem"]
    if mend:
        assert regress.json("y ~ x", *mend, stdin=text)["nobs"] >= 3


def observed(regress, cells, *options):
    text = "x;y\n" + "".join(f"{n};{cell}\n" for n, cell in enumerate(cells))
    return column(
        regress.json("y ~ 1", "--residuals", *options, stdin=text), "observed", "residuals"
    )


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1", "", "NA", "n/a", "NaN", "NAN", "null", ".", "#N/A", "2"], [1, *[np.nan] * 8, 2]),
        (["TRUE", "false", "NA", "True"], [1, 0, np.nan, 1]),
        (["1970-01-02", "1969-12-31"], [1, -1]),
        (["1970-01-02", "1970-01-01 00:01:00.5"], [86400, 60.5]),
        (["1970-01-01T01:00:00+01:00", "1970-01-01T00:00:09Z"], [0, 9]),
        (["13.01.1970", "02.01.1970"], [12, 1]),
        (["1/13/1970 1:00 PM", "2/1/1970"], [12.5 * 86400 + 3600, 31 * 86400]),
        (["5 Jan 1970", "1 Feb 1970"], [4, 31]),
        (["May 2, 1970", "May 9, 1970"], [121, 128]),
        (["Jan-70", "Feb-70"], [0, 31]),
        (["1970/01", "1970/02"], [0, 31]),
        (["02Jan1970", "01Feb1970"], [1, 31]),
        (["1970-01-01 10:00 PM", "1970-01-01 1:00 AM"], [79200, 3600]),
        (["1,234", "0,5"], [1.234, 0.5]),
        (["1,234", "1,234,567"], [1234, 1234567]),
    ],
)
def test_spellings(regress, cells, values):
    close(observed(regress, cells), values, 1e-15)


def test_na_replaces_the_list(regress):
    close(
        observed(regress, ["1", "-999", "-999.0", "", "3"], "--na", "-999"), [1, *[np.nan] * 3, 3]
    )
    assert "'NaN'" in regress.refused("y ~ 1", "--na", "x", stdin="y\n" + "1\n2\n" * 300 + "NaN\n")


def test_the_whole_column_decides_even_far_from_its_start(regress):
    close(
        observed(regress, [*["1", "2"] * 400, "1,234", "19,5"], "--block-size", 300)[-2:],
        [1.234, 19.5],
    )
    close(observed(regress, [*[""] * 400, "2,5", "1"], "--block-size", 300)[-2:], [2.5, 1])
    close(observed(regress, [*["150.5"] * 400, "1,234"], "--block-size", 300)[-1], 1234)
    close(observed(regress, [*["1,5"] * 400, "\u22122,5"], "--block-size", 300)[-2:], [1.5, -2.5])


def test_footers_and_totals(regress):
    clean = regress.json("y ~ x", stdin=CLEAN)
    total = CLEAN + "17.5,3627.25,Total\n\n"
    assert "line 8: this row is the sum" in regress.refused("y ~ x", stdin=total)
    assert regress.json("y ~ x", "--skip-footer", 1, stdin=total) == clean
    assert regress.json("y ~ x", "--skip-footer", 0, stdin=total)["nobs"] == 7
    rounded = CLEAN.replace("0.5,1.0", "0.57,1.0") + "17.6,3627.3,Total\n,,Source\n"
    assert "is the sum" in regress.refused("y ~ x", stdin=rounded)
    means = CLEAN + f"{17.5 / 6},{3627.25 / 6},Mean\n"
    assert "line 8: this row is the mean" in regress.refused("y ~ x", stdin=means)
    assert "--skip-footer 3" in regress.refused(
        "y ~ x", "--block-size", 5, stdin=total + "1,2,SD\n"
    )
    notes = CLEAN + '___\n\n"Source:\nus"\n'
    assert "--skip-footer 4" in regress.refused("y ~ x", stdin=notes)
    same(regress.json("y ~ x", "--skip-footer", 4, "--block-size", 9, stdin=notes), clean)


@pytest.mark.parametrize("xs", [[1, 2, 3], [1, 2, 3, 4, 5, 6], [1, 3, 4, 5, 2, 3]])
def test_proportional_data_is_no_summary(regress, xs):
    assert regress.json("y ~ x", stdin="y,x\n" + "".join(f"{2 * x},{x}\n" for x in xs))[
        "nobs"
    ] == len(xs)
