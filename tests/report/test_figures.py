"""Test the size, the title, the ticks and the layout of figures."""

import re
from itertools import combinations
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.image import imread
from matplotlib.text import Text
from support import CHOLESTEROL, synthetic, write

import regcli
from regcli.report.plots.ticks import linear_ticks

SIMPLE_FIT = (CHOLESTEROL, "chol ~ meds")
LONG_LABELS = {"y": "Serum cholesterol after twelve weeks (mg/dl)", "g": "Region of the clinic"}


def svg_texts(path):
    return [element.text for element in ElementTree.parse(path).findall(".//{*}text")]


def test_pixels_are_the_size_times_the_resolution(regress):
    regress.ok(*SIMPLE_FIT, "--plot-file", "p.png", "--plot-size", "3.4x2.6", "--dpi", "150")
    assert imread("p.png").shape[:2] == (390, 510)


def test_pdf_of_several_panels_has_the_size_and_no_type_3_fonts(regress):
    regress.ok(*SIMPLE_FIT, "--plot", "fit,qq", "--plot-file", "p.pdf", "--plot-size", "7x4.5")
    content = Path("p.pdf").read_bytes()
    assert re.search(rb"/MediaBox \[ 0 0 504 324 \]", content)
    assert b"/Type3" not in content


def test_python_takes_the_same_options():
    figure = regcli.fit(*SIMPLE_FIT).plot(plot_size=(3.4, 2.6), dpi=200, title="Dose")
    figure.savefig("p.png")
    assert imread("p.png").shape[:2] == (520, 680)
    assert "Dose" in [text.get_text() for text in figure.findobj(Text)]


@pytest.mark.parametrize(
    ("options", "fragment"),
    [
        ("--plot-size 3.4", "such as 3.4x2.6"),
        ("--plot-size 800x600", "from 2 to 40"),
        ("--plot-size nanx3", "from 2 to 40"),
        ("--dpi 0", "from 50 to 1,200"),
        ("--plot-size 20x20 --dpi 600", "--dpi 353"),
    ],
)
def test_bad_sizes_are_refused_before_the_data_is_read(regress, options, fragment):
    arguments = ["absent.csv", "y ~ x", "--plot-file", "p.png", *options.split()]
    assert fragment in regress.refused(*arguments, status=2)


def test_a_size_needs_a_file(regress):
    assert "--plot-file" in regress.refused(*SIMPLE_FIT, "--plot", "--dpi", "300", status=2)


def test_a_figure_that_cannot_be_legible_is_refused(regress):
    options = ["--plot", "all", "--plot-file", "p.png", "--plot-size", "2x2"]
    assert "too small" in regress.refused(*SIMPLE_FIT, *options, status=2)
    assert not Path("p.png").exists()


def test_plot_file_alone_saves_only_the_main_plot(regress):
    regress.ok(write("d.csv", synthetic()), "y ~ g*h", "--plot-file", "p.svg")
    titles = [text for text in svg_texts("p.svg") if re.search("Mean|Resid|Coeff", text)]
    assert titles == ["Mean y by g and h, with 95% confidence intervals"]


@pytest.mark.parametrize("title", ["Costs in $ and $", ""])
def test_title_replaces_that_of_a_single_plot(regress, title):
    output = regress.ok(*SIMPLE_FIT, "--plot", "--plot-file", "p.svg", "--title", title)
    texts = svg_texts("p.svg")
    assert "confidence band" not in output + " ".join(texts)
    assert (title in texts) == bool(title)


def test_title_goes_above_several_plots(regress):
    regress.ok(*SIMPLE_FIT, "--plot", "residuals,qq", "--plot-file", "p.svg", "--title", "Checks")
    assert {"Checks", "Residuals vs fitted values"} <= set(svg_texts("p.svg"))


@pytest.mark.parametrize("size", [(3.4, 2.6), (7, 4.5)])
@pytest.mark.parametrize(
    ("formula", "kinds"),
    [
        ("y ~ b + b^2", "fit"),
        ("y ~ a*g + b", "fit"),
        ("y ~ h*g", "fit"),
        ("y ~ a + b + g", "main"),
        ("y ~ a + g", ["residuals", "leverage"]),
    ],
)
def test_text_is_legible_and_neither_clipped_nor_overlapping(formula, kinds, size):
    labels = {name: label for name, label in LONG_LABELS.items() if name in formula}
    figure = regcli.fit(synthetic(), formula).plot(kinds, plot_size=size, label=labels)
    FigureCanvasAgg(figure).draw()
    hidden = [text for axes in figure.axes if not axes.axison for text in axes.findobj(Text)]
    texts = [text for text in figure.findobj(Text) if text.get_visible() and text.get_text()]
    boxes = [text.get_window_extent().padded(-0.5) for text in texts if text not in hidden]
    assert min(text.get_fontsize() for text in texts) >= 6
    assert all(figure.bbox.contains(*box.p0) and figure.bbox.contains(*box.p1) for box in boxes)
    assert not any(first.overlaps(second) for first, second in combinations(boxes, 2))


def test_the_legend_is_outside_the_axes_and_lines_differ_without_colour():
    (axes,) = regcli.fit(synthetic(), "y ~ a*h").plot().axes
    assert axes.get_legend().get_window_extent().y0 >= axes.bbox.y1
    assert [line.get_linestyle() for line in axes.lines] == ["-", "--"]
    assert [line.get_marker() for line in axes.lines] == ["None", "None"]


@pytest.mark.parametrize("formula", ["y ~ year", "y ~ log(year)"])
def test_years_have_whole_ticks(regress, formula):
    frame = pd.DataFrame({"year": [2016, 2017, 2018] * 2, "y": [1.5, 2.2, 3.1, 1.1, 2.6, 2.9]})
    output = regress.ok(write("d.csv", frame), formula, "--plot")
    assert output.split("┘\n")[1].splitlines()[0].split() == ["2016", "2017", "2018"]
    (axes,) = regcli.fit(frame, formula).plot().axes
    assert [label.get_text() for label in axes.get_xticklabels()] == ["2016", "2017", "2018"]


@given(st.integers(-(10**6), 10**6), st.integers(1, 10**4), st.integers(2, 12))
def test_whole_ticks_are_labelled_with_their_values(low, length, max_ticks):
    for tick in linear_ticks(low - 0.1, low + length + 0.1, max_ticks, whole=True):
        assert int(tick.label) == tick.value


@pytest.mark.parametrize(
    ("last_day", "labels"),
    [("2020-06-01", ["2018", "2019", "2020"]), ("2017-05-20", ["2017-03", "2017-04", "2017-05"])],
)
def test_dates_have_ticks_at_the_starts_of_years_or_months(last_day, labels):
    low, high = np.array(["2017-02-10", last_day], "datetime64[D]").astype(float)
    ticks = linear_ticks(low, high, 5, "date")
    assert [tick.label for tick in ticks] == labels
    assert [tick.value for tick in ticks] == np.array(labels, "datetime64[D]").astype(int).tolist()


@pytest.mark.parametrize(("plots", "has_raster"), [("residuals", True), ("all", False)])
def test_a_pdf_of_many_panels_has_no_raster_layers(regress, plots, has_raster):
    path = write("d.csv", synthetic(rows=1100))
    regress.ok(path, "y ~ a + b + c", "--plot", plots, "--plot-file", "p.pdf")
    assert (b"/Subtype /Image" in Path("p.pdf").read_bytes()) == has_raster
