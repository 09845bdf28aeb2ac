import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import close, column, same, write

ROWS = [
    (-1.5, 1200.5, "b"),
    (2.25, 3.0, "a"),
    (4.0, 15.5, "é"),
    (3.5, 2400.0, "a"),
    (8.75, 7.25, "b"),
    (0.5, 1.0, "é"),
]
CLEAN = "y,x,g\n" + "".join(f"{y},{x},{g}\n" for y, x, g in ROWS)


def table(cells, separator=";"):
    cells = cells.split() if isinstance(cells, str) else cells
    return f"y{separator}x\n" + "".join(f"{n * n % 7}{separator}{x}\n" for n, x in enumerate(cells))


@pytest.mark.parametrize(
    ("cells", "words", "first"),
    [
        ("1.5 2 12.5kg 4", "line 4, column 'x': '12.5kg'", "--as x=number"),
        ("1.5 19,6 3.5 4.5", "line 3, column 'x': '19,6'", ""),
        ("1,234 2,500 987 4", "thousands mark", "--decimal ."),
        ("1.234 2.500 987 4", "thousands mark", "--decimal ."),
        ("1.234€ 2.501€ 3.711€ 4.122€", "thousands mark", "--decimal ."),
        ("1.5 2,125 4.25 7.5", "thousands mark", "--decimal ."),
        ("1,5 2.125 4,25 7,5", "thousands mark", "--decimal ,"),
        ("TRUE FALSE ? TRUE", "'?' is not TRUE or FALSE", "--na ?"),
        ("USD10 USD12 USD9 USD31", "'USD'", "--as x=number"),
        ("$1 €2 $3 $4", "different units", "--as x=text"),
        ("20/01/13 20/02/14 21/03/15 21/04/20", "more than one way", "--date-format %d/%m/%y"),
        ("0x10 2 3 4", "'0x10'", "--na 0x10"),
        ("1 2 #DIV/0! 4", "'#DIV/0!'", "--na #DIV/0!"),
        ("1 2 120- 4", "'120-'", "--as x=number"),
        ("100 50DR 70 20DR", "'50DR'", "--as x=text"),
        ("950 1.2K 800", "'1.2K'", "--as x=text"),
        ("0.1 0.2 0.3 45%", "among fractions", "--as x=number"),
        ("R$1.234 R$987 R$2.567", "thousands mark", "--decimal ."),
        ("1 2 3 4 -999 -888", "-999 (1 row) and -888", "--na -999 --na -888"),
        ("1 2 \u2013120 4", "'\u2013120'", "--as x=text"),
        (r"1 \N 3 NaN 5 it's 8", r"'\N' is not", r"--na \N --na it's --na NA"),
        ("1 2 3 \x1b[m 5", "is not a number", "--na \x1b[m"),
        ("EU NA APAC EU", "NA could be a missing value", "--as x=text"),
        ("01/02/2024 03/02/2024 05/02/2024", "more than one way", "--date-format %d/%m/%Y"),
        (
            "2024-01-05 2024-02-30 2024-03-01 0000-00-00",
            "line 3",
            "--na 2024-02-30 --na 0000-00-00",
        ),
        ("2024-01-05 soon 2024-03-01 2024-03-09", "'soon' is not a date", "--na soon"),
        ("1:05 3:75 2:10 4:00", "'3:75' is not a duration", "--na 3:75"),
        ("08:30 09:15:20 10:00:01", "h:mm or m:ss", "--as x=number"),
        ("02134 10001 94110 02134", "a code or a number", "--as x=text"),
        ("1 2 -999 3 5", "-999 (1 row)", "--na -999"),
        ("1 2 -99,99 3,5 NaN 5", "-99.99", "--na -99.99 --na NA"),
        ("1 2 -8 3 -8 5 -8 4", "-8 (3 rows)", "--na -8"),
        ("1 2 9999 3 99 5 4", "9999 (1 row) and 99", "--na 9999 --na 99"),
        ("1 2 -999 3 ? 5", "Also", "--na ? --na -999"),
    ],
)
def test_an_ambiguous_column_names_its_cause_and_every_remedy_works(regress, cells, words, first):
    text = table(cells)
    assert words in regress.refused("y ~ x", stdin=text)
    assert words in regress.json("describe", stdin=text)["columns"][1]["problem"]
    remedies = regress.remedies("y ~ x", stdin=text)
    assert remedies[:1] == ([first.split()] if first else [])
    for options in remedies[: 1 if words == "Also" else None]:
        assert regress.json("y ~ x", *options, stdin=text)["nobs"] >= 2


def test_one_error_lists_the_strays_of_all_columns(regress):
    rows = [f"{n % 7},{n % 5},{n % 11},{'ab'[n % 2]}" for n in range(3000)]
    rows[900], rows[1500], rows[2000] = "1,NaN,3,NA", "?,1,1,a", "1,2,-999,a"
    text = "\n".join(["y,x,z,g", *rows, "1,n.d.,2,b"])
    command = ["y ~ x + z + g", "--block-size", 999]
    first, *others = regress.remedies(*command, stdin=text)
    fit = regress.json(*command, *first, stdin=text)
    assert (fit["nobs"], len(fit["coefficients"])) == (2997, 4)
    assert ["--as", "y=text"] not in others


@pytest.mark.parametrize(
    "cells", ["120 340 410 650 999", "1 2 3 9", "-99 1 2", "1 2 3 -8 -8 4", "-9 -5 0 4 8"]
)
def test_ordinary_extremes_are_no_gap_codes(regress, cells):
    assert regress.json("y ~ x", stdin=table(cells))["rows_dropped"] == 0


def test_a_gap_code_that_where_leaves_out_does_no_harm(regress):
    text = table("1 2 -999 3 5")
    assert regress.json("y ~ x", "--where", "x > 0", stdin=text)["nobs"] == 4
    assert "-999" in regress.refused("y ~ x", "--where", "x < 9", stdin=text)


@pytest.mark.parametrize(
    ("usual", "last", "words"),
    [
        ("1 2 3 4", "-999", "-999"),
        ("10001 94110", "02134", "a code or a number"),
        ("$1.50 $2.25", "€3", "different units"),
        ("1:05 2:10", "3:75", "not a duration"),
    ],
)
def test_a_rule_holds_in_the_last_block(regress, usual, last, words):
    text = table([*usual.split() * 1000, last])
    for source, stdin in (([write("d.csv", text)], ""), ([], text)):
        said = regress.refused(*source, "y ~ x", "--block-size", 999, stdin=stdin)
        assert words in said
        assert f"line {text.count(chr(10))}" in said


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
        (["$1,200.50", "($3.25)", "-$4", "$-5", "$ -", "7"], [1200.5, -3.25, -4, -5, 0, 7]),
        (["$1,200", "$3,400"], [1200, 3400]),
        (["1.200,50 €", "\u22123,25\u00a0€"], [1200.5, -3.25]),
        (["5%", "12.5 %", "(1e1%)"], [5, 12.5, -10]),
        (["1:02:58", "59:30.25", "-0:00:01"], [3778, 3570.25, -1]),
        (["12:30 AM", "12:15 PM", "1:05 pm"], [30, 735, 785]),
        (["1970-01-02 00:00:00", "1970-01-04 00:00:00"], [1, 3]),
        (["1970-01-02T00:00:00+01:00", "1970-01-04T00:00:00+02:00"], [1, 3]),
        (["31/12/69", "13/01/38", "13/01/71"], [-1, -11676, 377]),
        (["31/12/69", "13/01/01"], [-1, 11335]),
        (["1,234", "0,5"], [1.234, 0.5]),
        (["1,234", "1,234,567"], [1234, 1234567]),
    ],
)
def test_spellings(regress, cells, values):
    close(observed(regress, cells), values, 1e-15)


@pytest.mark.parametrize(
    ("cells", "kind", "values"),
    [
        (["12.5kg", "3 kg", "4"], "number", [12.5, 3, 4]),
        (["13.1-", "2"], "number", [-13.1, 2]),
        (["13.1*", "2"], "number", [13.1, 2]),
        (["Rs. 1,200.5", "Rs. 30"], "number", [1200.5, 30]),
        ([f"{n} m2" for n in range(600)], "number", range(600)),
        (["19700102", "19700131"], "date", [1, 30]),
        (["25570", "25600"], "date", [1, 31]),
    ],
)
def test_a_stated_kind(regress, cells, kind, values):
    close(observed(regress, cells, "--as", f"y={kind}"), values, 1e-15)


@pytest.mark.parametrize("cells", ["25K 3M 4K", "25K 900 4K"])
def test_a_multiplier_is_never_just_taken_off(regress, cells):
    assert "25K" in regress.refused("y ~ x", "--as", "x=number", stdin=table(cells))


SPELLERS = {
    "$": lambda n: f"${n / 100:,.2f}" if n >= 0 else f"(${-n / 100:,.2f})",
    "€": lambda n: f"{n / 100:,.2f} €".translate({44: 46, 46: 44}),
    "%": lambda n: f"{n / 100:.2f}%",
    "seconds": lambda n: "{}{}:{:02}:{:02}.{:02}".format(
        "-" if n < 0 else "",
        abs(n) // 360_000,
        abs(n) // 6000 % 60,
        abs(n) // 100 % 60,
        abs(n) % 100,
    ),
}


@given(st.sampled_from(list(SPELLERS)), st.integers(0, 99), st.sampled_from([300, 10**6]))
@settings(max_examples=16)
def test_amounts_read_back_to_the_last_bit(regress, unit, seed, block):
    rng = np.random.default_rng(seed)
    hundredths = (rng.normal(size=700) * 10.0 ** rng.integers(1, 9, 700)).astype(int).tolist()
    text = table(list(map(SPELLERS[unit], hundredths)))
    fit = regress.json("x ~ 1", "--residuals", "--block-size", block, "--na", "", stdin=text)
    assert column(fit, "observed", "residuals").tolist() == [n / 100 for n in hundredths]
    assert fit["units"] == {"x": unit}


def test_units_are_named(regress):
    text = "price,day\n$1.50,2024-01-01\n$2.25,2024-01-03\n$4,2024-01-08\n"
    shown = regress.ok("price ~ day", "--plot", "--explain", stdin=text).replace("\u00a0", " ")
    for words in (
        "price in $; day in days since 1970",
        "mean 2024-01-04",
        "price ($)",
        "day later",
    ):
        assert words in shown


def test_a_stated_order_of_day_and_month_holds_for_other_spellings(regress):
    cells = ["01.02.1970 00:01", "02.02.1970 00:00"]
    close(observed(regress, cells, "--date-format", "%d/%m/%Y"), [31 * 86400 + 60, 32 * 86400])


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
