"""Stata, SPSS and SAS files: old versions, dates, names and datasets."""

import struct
from pathlib import Path

import pandas as pd
import pyreadstat
import pytest
from support import assert_fits_like, close, column, synthetic, terms, write

FRAME = synthetic(rows=24)[["y", "a"]]
QUARTERS = pd.date_range("2015-01-01", periods=24, freq="QS")
DAYS = (QUARTERS - pd.Timestamp("1970-01-01")).days.to_numpy(float)
SPSS_SECONDS = (DAYS + 141_428) * 86_400  # since 14 October 1582
SAS_DAYS = DAYS + 3653  # since 1 January 1960


def old_stata_file(version, byte_order):
    """Return FRAME as two columns of doubles, in the layout of Stata 7 (110, 111) or 8 (113)."""
    header = bytes([version, 1 if byte_order == ">" else 2, 1, 0x77])  # the last byte is unused
    header += struct.pack(f"{byte_order}hi", 2, len(FRAME)) + bytes(81 + 18)
    types = b"dd" if version == 110 else b"\xff\xff"
    names = b"y".ljust(33, b"\0") + b"a".ljust(33, b"\0")
    formats = b"%9.0g".ljust(12, b"\0") * 2
    descriptors = types + names + bytes(6) + formats + bytes(2 * 33 + 2 * 81 + 5)
    return header + descriptors + FRAME.to_numpy().astype(f"{byte_order}f8").tobytes()


@pytest.mark.parametrize("version", [110, 111, 113])
@pytest.mark.parametrize("byte_order", "<>")
def test_stata_7_and_8_are_read(regress, version, byte_order):
    fit = regress.json("y ~ a", stdin=old_stata_file(version, byte_order))
    assert_fits_like(fit, "y ~ a", FRAME)


DATE_FORMATS = [
    *[("sav", name, SPSS_SECONDS) for name in ("QYR8", "MOYR8", "WKYR10", "DATE9", "ADATE10")],
    *[("xpt", name, SAS_DAYS) for name in ("YYQ6.", "MONYY7.", "YYMMD7.", "YEAR4.", "WEEKV9.")],
    *[("xpt", name, SAS_DAYS) for name in ("DATE11.", "MMDDYY10.", "WORDDATE18.")],
    *[("xpt", name, SAS_DAYS * 86_400) for name in ("DTDATE9.", "DTMONYY7.", "E8601DT19.")],
]


def write_formatted(extension, display_format, values):
    """Write an SPSS or SAS file with an extra column t, which has a display format."""
    writer = pyreadstat.write_sav if extension == "sav" else pyreadstat.write_xport
    writer(FRAME.assign(t=values), "d", variable_format={"t": display_format})
    return "d"


@pytest.mark.parametrize(
    ("extension", "display_format", "values"),
    DATE_FORMATS,
    ids=[display_format for _, display_format, _ in DATE_FORMATS],
)
def test_dates_and_periods_are_days_since_1970(regress, extension, display_format, values):
    path = write_formatted(extension, display_format, [None, *values[1:]])
    fit = regress.json(path, "y ~ t")
    assert fit["units"] == {"t": "days since 1970"}
    assert_fits_like(fit, "y ~ t", FRAME.assign(t=DAYS)[1:])


def test_spss_quarters_are_evenly_spaced(regress):
    fit = regress.json(write_formatted("sav", "QYR8", SPSS_SECONDS), "y ~ lag(a)", "--time", "t")
    assert_fits_like(fit, "y ~ a", FRAME.assign(a=FRAME.a.shift()))


def test_an_spss_month_is_a_plain_number(regress):
    months = QUARTERS.month.to_numpy(float)
    fit = regress.json(write_formatted("sav", "MONTH9", months), "y ~ t")
    assert_fits_like(fit, "y ~ t", FRAME.assign(t=months))


def test_a_sas_time_without_a_width_may_exceed_a_day(regress):
    fit = regress.json(write_formatted("xpt", "TIME.", DAYS * 50), "y ~ t")
    assert_fits_like(fit, "y ~ t", FRAME.assign(t=DAYS * 50))


def test_a_model_of_the_stored_numbers_still_reads_them(regress):
    fit = regress.json(write("d.csv", FRAME.assign(t=SAS_DAYS)), "y ~ t", "--save", "m.json")
    intercept, slope = column(fit, "estimate")
    predicted = regress.json("predict", "m.json", write_formatted("xpt", "YYQ6.", SAS_DAYS))
    close(column(predicted, "fitted", "predictions"), intercept + slope * SAS_DAYS)


def test_an_spss_column_without_a_name_is_left_out(regress):
    pyreadstat.write_sav(FRAME.assign(nameless=1.0), "d")
    write("d", Path("d").read_bytes().replace(b"NAMELESS=nameless", b"NAMELESS=        "))
    assert_fits_like(regress.json("d", "y ~ ."), "y ~ a", FRAME)
    assert terms(regress.json("d", "y ~ .")) == ["Intercept", "a"]
    assert len(regress.ok("d", "y ~ a", "--residuals", "--format", "csv").splitlines()) == 25


@pytest.mark.parametrize("version", [5, 8])
@pytest.mark.parametrize("repeats_library_header", [False, True], ids=["one library", "joined"])
def test_each_dataset_of_a_transport_file_can_be_chosen(regress, version, repeats_library_header):
    frames = {"FIRST": FRAME[:9], "SECOND": FRAME[9:]}
    for name, frame in frames.items():
        pyreadstat.write_xport(frame, name, table_name=name, file_format_version=version)
    second = Path("SECOND").read_bytes()
    if not repeats_library_header:
        second = second[240:]
    write("d.xpt", Path("FIRST").read_bytes() + second)

    assert "2 datasets: FIRST and SECOND" in regress.refused("d.xpt", "y ~ a")
    for options, frame in zip(regress.remedies("d.xpt", "y ~ a"), frames.values(), strict=True):
        assert_fits_like(regress.json("d.xpt", "y ~ a", *options), "y ~ a", frame)


@pytest.mark.parametrize("fitted_as", ["numbers", "dates"])
def test_a_model_with_periods_as_levels_still_finds_them(regress, fitted_as):
    periods = SAS_DAYS[[0, 1, 2] * 8]
    path = write_formatted("xpt", "YYQ6.", periods)
    training = write("d.csv", FRAME.assign(t=periods)) if fitted_as == "numbers" else path
    regress.ok(training, "y ~ C(t)", "--save", "m.json")
    predicted = column(regress.json("predict", "m.json", path), "fitted", "predictions")
    close(predicted, FRAME.y.groupby(periods).transform("mean"))
