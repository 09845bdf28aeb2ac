"""The plotted numbers, and that each way of drawing them works."""

import os
import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import stats
from support import CHOLESTEROL, close, synthetic, write

from regcli.commands.fit import fit
from regcli.design.request import Request
from regcli.execute.threads import Threads
from regcli.options import PLOTS, AnalysisOptions, ReadOptions


def all_charts(frame, formula, kinds, block=None):
    request = Request([write("d.csv", frame)], [formula], ReadOptions(block_size=block))
    executor = Threads()
    found = fit(request, AnalysisOptions(plots=kinds), executor).charts(kinds)
    executor.close()
    return found


def charts(frame, formula, block=None):
    kinds = [kind for kind in PLOTS if kind not in ("effects", "added")]
    return dict(zip(kinds, all_charts(frame, formula, tuple(kinds), block), strict=True))


def layers(chart, kind):
    return [series for series in chart.series if series.kind == kind]


def test_the_numbers_behind_each_plot():
    frame = synthetic(rows=30)
    drawn, theirs = charts(frame, "y ~ b + b^2"), smf.ols("y ~ b + I(b**2)", frame).fit()
    influence = theirs.get_influence()
    (points,), (line,), (band,), (means,), (segments,) = (
        layers(drawn["fit"], kind) for kind in ("points", "line", "band", "marks", "segments")
    )
    close([points.x, points.y, segments.other], [frame.b, frame.y, theirs.fittedvalues])
    want = theirs.get_prediction(pd.DataFrame({"b": line.x}))
    close([line.y, band.y, band.other], [want.predicted_mean, *want.conf_int().T])
    close([means.x[0], means.y[0], line.x[0]], [frame.b.mean(), frame.y.mean(), frame.b.min()])
    close(layers(drawn["residuals"], "points")[0][1:3], [theirs.fittedvalues, theirs.resid])
    (bars,), (normal,) = layers(drawn["hist"], "bars"), layers(drawn["hist"], "line")
    close(bars.y, np.histogram(theirs.resid, len(bars.y), density=True)[0])
    close(normal.y, stats.norm.pdf(normal.x, 0, theirs.scale**0.5))
    quantiles = stats.norm.ppf((np.arange(30) + 0.5) / 30)
    close(
        layers(drawn["qq"], "points")[0][1:3],
        [quantiles, np.sort(theirs.resid) / theirs.scale**0.5],
    )
    close(
        layers(drawn["leverage"], "points")[0][1:3],
        [influence.hat_matrix_diag, influence.resid_studentized_internal],
    )
    assert (
        layers(drawn["leverage"], "marks")[0].texts[0]
        == f"line {influence.cooks_distance[0].argmax() + 2}"
    )
    (intervals,) = layers(drawn["coef"], "intervals")
    close([intervals.x, intervals.other], theirs.conf_int().to_numpy()[:0:-1].T)


def test_a_line_for_each_level_or_else_observed_against_fitted():
    frame = synthetic()
    theirs, lines = smf.ols("y ~ a*h", frame).fit(), layers(charts(frame, "y ~ a*h")["fit"], "line")
    assert [line.label for line in lines] == ["h = no", "h = yes"]
    for line in lines:
        close(line.y, theirs.predict(pd.DataFrame({"a": line.x, "h": line.label[4:]})))
    close(
        layers(charts(frame, "y ~ a + b")["fit"], "points")[0].x,
        smf.ols("y ~ a + b", frame).fit().fittedvalues,
    )


def test_effects_are_adjusted_and_name_their_levels():
    frame = synthetic()
    theirs = smf.ols("y ~ np.log(b) + a + h", frame).fit()
    curve, _, means = all_charts(frame, "y ~ log(b) + a + h", ("effects",))
    (line,), (points,) = layers(curve, "line"), layers(means, "points")
    close(line.y, [theirs.predict(frame.assign(b=x)).mean() for x in line.x])
    close(points.x, [theirs.predict(frame.assign(h=h)).mean() for h in ("yes", "no")])
    assert list(means.y_names) == ["yes", "no"]


def test_added_variables_and_residuals_against_a_column():
    frame = synthetic()
    added, _, against = all_charts(frame, "y ~ a + b", ("added", "residuals:c"))
    left = [smf.ols(f"{name} ~ b", frame).fit().resid for name in "ay"]
    close(layers(added, "points")[0][1:3], left, atol=1e-10)
    close(layers(against, "points")[0][1:3], [frame.c, smf.ols("y ~ a + b", frame).fit().resid])


def test_coefficients_across_groups_and_formulas(regress):
    data = write("d.csv", synthetic())
    assert "north" in regress.ok(data, "y ~ a", "--by", "g", "--plot", "coef").partition("┌")[2]
    assert "a (2)" in regress.ok(data, "y ~ a", "y ~ a + b", "--plot", "coef").partition("┌")[2]


def test_a_name_that_no_font_has_is_told(regress):
    data = write("d.csv", synthetic().rename(columns={"a": "a\U00013460"}))
    run = regress(data, "y ~ `a\U00013460`", "--plot", "coef", "--plot-file", "p.png")
    assert "No installed font has" in run.err


def test_large_data_is_sampled_but_its_outliers_are_not():
    frame = synthetic(rows=60_000)[["y", "a"]]
    outliers = np.arange(7, 60_000, 3001)
    frame.loc[outliers, "y"] = 40 * 1.2 ** np.arange(len(outliers))
    frame.loc[100, "a"] = 98
    drawn = charts(frame, "y ~ a", block=50_000)
    (points,), (faint,) = layers(drawn["fit"], "points"), layers(drawn["fit"], "faint")
    assert len(points.x) == 10_000
    assert "10,000 of 60,000" in drawn["fit"].caption
    assert set(faint.y) >= {*frame.y[outliers], frame.y[100]}
    assert np.array_equal(layers(charts(frame, "y ~ a")["fit"], "points")[0].x, points.x)
    assert "Beyond the bars" in drawn["hist"].caption


@pytest.mark.parametrize("width", [40, 80, 160])
@pytest.mark.parametrize(
    "formula",
    ["y ~ a", "y ~ a*g", "y ~ 1", "y ~ g", "y ~ a | firm", "I(2*a) ~ a", "y ~ I(a*1e-9 + 1e3)"],
)
def test_terminal_plots_fit_the_screen(regress, monkeypatch, width, formula):
    monkeypatch.setenv("COLUMNS", str(width))
    out = regress.ok(write("d.csv", synthetic()), formula, "--plot", "all")
    assert out.count("┌") >= 6
    assert max(map(len, out[out.index("┌") :].splitlines())) <= width


def test_a_bare_plot_swallows_nothing(regress):
    outputs = {
        regress.ok("--plot", CHOLESTEROL, "chol ~ meds"),
        regress.ok(CHOLESTEROL, "--plot", "chol ~ meds"),
        regress.ok(CHOLESTEROL, "chol ~ meds", "--plot", "fit"),
    }
    assert len(outputs) == 1


def test_image_files(regress):
    data = write("d.csv", synthetic().rename(columns={"a": "$\\bad{ <b>"}))
    for name in ("p.png", "p.pdf", "p.svg"):
        regress.ok(
            data, "y ~ `$\\bad{ <b>`*h", "--plot", "fit,residuals", "--plot-file", name, "--json"
        )
    assert (Path("p.png").read_bytes()[1:4], Path("p.pdf").read_bytes()[:4]) == (b"PNG", b"%PDF")
    assert "$\\bad{ <b>" in {element.text for element in ElementTree.parse("p.svg").iter()}


def test_without_matplotlib_no_work_is_done(regress, monkeypatch):
    monkeypatch.setattr("regcli.report.plots.image_formats.find_spec", lambda name: None)
    assert "pip install matplotlib" in regress.refused(
        "absent.csv", "y ~ x", "--plot-file", "p.png", status=2
    )


@pytest.mark.browser
def test_a_report_in_a_browser(regress):
    from playwright.sync_api import sync_playwright

    name, level = "<img src=x onerror=alert(1)>", "</svg><script>alert(2)</script>"
    data = write(
        "d.csv",
        synthetic().rename(columns={"a": name}).replace({"h": {"yes": level, "no": "(none)"}}),
    )
    regress.ok(data, f"y ~ `{name}` * h", "--report", "r.html")
    with sync_playwright() as playwright:
        path = os.environ.get("CHROMIUM") or shutil.which("chromium")
        browser = playwright.chromium.launch(
            executable_path=path, args=["--disable-background-networking"]
        )
        page, events = browser.new_page(viewport={"width": 360, "height": 700}), []
        page.on("dialog", lambda dialog: events.append(dialog.message))
        page.on("request", lambda request: events.append(request.url))
        page.goto(url := Path("r.html").resolve().as_uri())
        assert [event for event in events if not event.startswith("data:")] == [url]
        assert page.locator("script, img").count() == 0
        assert name in page.locator("td").all_inner_texts()
        assert f"h[{level}]" in page.locator("td").all_inner_texts()
        assert page.locator("figure svg").count() == 6
        assert page.evaluate("document.documentElement.scrollWidth") <= 360

        page.set_viewport_size({"width": 900, "height": 700})
        clipped = "panel => panel.scrollWidth > panel.clientWidth"
        assert not any(panel.evaluate(clipped) for panel in page.locator(".panels .scroll").all())

        def paper(**media):
            page.emulate_media(**media)
            return page.evaluate("getComputedStyle(document.body).backgroundColor")

        assert paper(color_scheme="light") != paper(color_scheme="dark")
        assert paper(media="print", color_scheme="dark") == "rgb(255, 255, 255)"
        browser.close()
