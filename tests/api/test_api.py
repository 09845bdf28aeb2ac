import gc
import os
import signal
import threading
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import statsmodels.formula.api as smf
from support import close, same, synthetic, write

import regcli


def test_every_kind_of_data_gives_what_the_command_gives(regress):
    frame = synthetic()
    want = regress.json(write("d.csv", frame), "y ~ a*g", "--cluster", "firm", "--anova")
    table = pa.Table.from_pandas(frame)
    for data in ("d.csv", Path("d.csv"), ["d.csv"], frame, table, table.to_reader()):
        same(regcli.fit(data, "y ~ a*g", cluster="firm", anova=True).to_dict(), want)


def test_frames_are_aligned_with_the_index():
    frame = synthetic().set_axis(np.arange(240)[::-1] // 2)
    frame["a"] = frame.a.astype("Float64").mask(np.arange(240) % 50 == 0)
    frame["unused"] = [object()] * 240
    result, plain = regcli.fit(frame, "y ~ a + g"), frame.reset_index().astype({"a": float})
    theirs = smf.ols("y ~ a + g", plain).fit()
    close(result.coefficients.loc["a", ["estimate", "std_error"]], [theirs.params.a, theirs.bse.a])
    close(result.r_squared, theirs.rsquared)
    for ours in (result.residuals, result.predict(frame)):
        assert ours.index.equals(frame.index)
        close(ours.fitted, theirs.fittedvalues.reindex(plain.index))
    close(
        regcli.fit(plain, "y ~ a", by="h").coefficients.loc[("yes", "a")].estimate,
        smf.ols("y ~ a", plain[plain.h == "yes"]).fit().params.a,
    )


def test_categoricals_keep_their_order():
    frame = synthetic()
    frame["g"] = pd.Categorical(
        frame.g.replace("east", "NA"), ["west", "unused", "NA", "south", "north"]
    )
    frame["year"] = pd.Categorical(frame.year % 2, [1, 0])
    result = regcli.fit(frame, "y ~ g + year")
    assert list(result.coefficients.index) == [
        "Intercept",
        "g[NA]",
        "g[south]",
        "g[north]",
        "year[0]",
    ]
    theirs = smf.ols("y ~ g + year", frame.astype({"g": str})).fit()
    close(result.predict(frame).fitted, theirs.fittedvalues)


def test_bins_and_periods():
    frame = synthetic().assign(bin=lambda f: pd.cut(f.b, [0, 2, 10]))
    frame["month"] = pd.period_range("2001-01", periods=240, freq="M")
    result = regcli.fit(frame, "y ~ bin + month")
    days = (frame.month.dt.to_timestamp() - pd.Timestamp(0)).dt.days
    close(
        result.coefficients.estimate,
        smf.ols("y ~ bin + days", frame.assign(days=days)).fit().params,
    )


def test_save_and_load(regress):
    frame = synthetic()
    result = regcli.fit(frame, "y ~ poly(a, 2) + g", weights="w")
    result.save(Path("m.json"))
    model = regcli.load("m.json")
    pd.testing.assert_frame_equal(model.predict(frame), result.predict(frame))
    pd.testing.assert_frame_equal(
        model.coefficients, result.coefficients[["estimate", "std_error"]]
    )
    regress.ok("check", write("d.csv", frame), "--baseline", "m.json")


def test_display():
    result = regcli.fit(synthetic().rename(columns={"a": "<b>"}), "y ~ `<b>`")
    assert "Std. error" in repr(result)
    assert "<td>&lt;b&gt;</td>" in result._repr_html_()


@pytest.mark.parametrize(
    ("data", "options", "error"),
    [
        (synthetic(), {"weight": "w"}, regcli.UsageError),
        (synthetic(), {"se": "hc9"}, regcli.UsageError),
        (synthetic(), {"sep": ";"}, regcli.UsageError),
        (42, {}, regcli.UsageError),
        ("absent.csv", {}, regcli.DataError),
        (synthetic()[:0], {}, regcli.DataError),
        (
            synthetic().astype({"a": object}).replace({"a": {synthetic().a[3]: "?"}}),
            {},
            regcli.DataError,
        ),
    ],
)
def test_errors_are_raised(data, options, error):
    with pytest.raises(error):
        regcli.fit(data, "y ~ a", **options)


def test_it_leaves_the_process_alone(capfd):
    def state():
        handlers = signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)
        threads = {thread.name for thread in threading.enumerate()}, pa.cpu_count()
        return handlers, threads, gc.isenabled(), gc.get_threshold(), np.geterr(), dict(os.environ)

    data, before = write("d.csv", synthetic(rows=2000)), state()
    with warnings.catch_warnings(action="error"):
        result = regcli.fit(data, "y ~ a + I(2*a) + g", by="firm", explain=True, block_size=5000)
        assert len(result.residuals) == len(result.predict(data, unseen="missing")) == 2000
        assert repr(result)
        assert result.coefficients.estimate.isna().any()
    assert (state(), capfd.readouterr()) == (before, ("", ""))


def test_residuals_with_effects_have_their_leverage():
    ours = regcli.fit(synthetic(), "y ~ a | g + year").residuals
    theirs = smf.ols("y ~ a + g + C(year)", synthetic()).fit().get_influence()
    close([ours.leverage, ours.cooks_distance], [theirs.hat_matrix_diag, theirs.cooks_distance[0]])


def test_the_notes_of_groups_name_their_group():
    frame = synthetic().assign(a=lambda f: f.a.mask((f.h == "no") & (f.w > 2.9)))
    (note,) = regcli.fit(frame, "y ~ a", by="h").notes
    assert (note["code"], note["group"]) == ("missing-values", {"h": "no"})


def test_a_later_change_to_the_frame_does_not_reach_the_result():
    frame = synthetic()
    theirs = smf.ols("y ~ a", frame.copy()).fit()
    result = regcli.fit(frame, "y ~ a")
    frame.loc[:, "y"] = 0.0
    frame.loc[0, "a"] = 1e6
    close(result.residuals.residual, theirs.resid)
