"""Whatever the command can do, the API can."""

import ast
import copy
import multiprocessing
import pickle
import re
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.formula.api as smf
from support import close, outcomes, same, synthetic, write

import regcli
from regcli import options
from regcli.declarations import declared

FORMULA = "y ~ g + a"


def test_several_formulas_and_their_tables(regress):
    data, formulas = write("d.csv", synthetic()), ["y ~ a", FORMULA]
    result = regcli.fit(data, formulas, se=["hc1", "classical"], label={"a": "Age"})
    command = [data, *formulas, "--se", "hc1", "--se", "classical", "--label", "a=Age"]
    assert result.to_dict() == regress.json(*command)
    style = ["--stars", "0.1,0.05", "--stats", "nobs", "--keep", "a", "--decimals", 2]
    for form in ("latex", "markdown", "html"):
        text = getattr(result, f"to_{form}")(
            stars=[0.1, 0.05], stats=["nobs"], keep="a", decimals=2
        )
        assert text == regress.ok(*command, *style, "--format", form)
    result.to_docx("t.docx")
    assert Path("t.docx").read_bytes().startswith(b"PK")
    want = smf.ols(FORMULA, synthetic()).fit()
    close(result.coefficients.loc[1].estimate, want.params)
    close(result[1].vcov, want.cov_params())
    close(result.residuals.residual_2, want.resid)
    assert len(result.plot().axes) == 1


def test_questions_come_after_the_fit(regress):
    data = write("d.csv", synthetic())
    result = regcli.fit(data, "y ~ g*a", by="h", cluster="firm", also="c")
    questions = ["--estimate", "a/2", "--means", "g", "--slopes", "a", "--at", "a=3", "--test", "g"]
    want = regress.json(data, "y ~ g*a", "--by", "h", "--cluster", "firm", *questions)["models"][1]
    for frame, table in (
        (result.estimate("a/2"), "estimates"),
        (result.means("g", at={"a": 3}), "means"),
        (result.pairs("g", at={"a": 3}), "pairs"),
    ):
        close(frame.loc["yes"].std_error, [row["std_error"] for row in want[table]])
    close(result.slopes("a", at={"g": "north"}).loc["yes"].estimate, want["slopes"][1]["estimate"])
    close(result.test("g").loc["yes"].p_value, want["tests"][0]["p_value"])
    assert result.means("g", at={"a": 3}).index.names == ["h", "a", "g"]
    close(np.diag(result.vcov.loc["yes"]) ** 0.5, result.coefficients.loc["yes"].std_error)


def test_plots_and_the_report():
    result = regcli.fit(synthetic(), FORMULA, also="c")
    figure = result.plot(["fit", "residuals:c"], label={"c": "$Depth"})
    assert [own.get_xlabel() for own in figure.axes] == ["a", "$Depth"]
    figure.savefig("p.png")
    assert result.report("r.html", title="Pay") == Path("r.html").read_text("utf-8")
    assert result.report().count("<svg") == 6


@pytest.mark.parametrize(
    ("formula", "more"),
    [
        ("y ~ poly(a, 2) + g | firm + year", {"cluster": "firm", "explain": True}),
        ("yes ~ a", {"family": "logit", "by": "firm"}),
        ("y ~ b | a ~ c + w", {"se": "hc1", "diagnose": True}),
    ],
)
def test_results_pickle_and_copy(formula, more):
    data = write("d.csv", outcomes())
    result = regcli.fit(data, formula, **more)
    twins = [pickle.loads(pickle.dumps(result)), copy.copy(result), copy.deepcopy(result)]
    Path(data).unlink()
    for twin in twins:
        same(twin.to_dict(), result.to_dict())
        assert repr(twin) == repr(result)
        assert twin.residuals.equals(result.residuals)
        predict = partial(regcli.Result.predict, data=outcomes(), unseen="missing")
        assert predict(twin).equals(predict(result))


def test_results_and_errors_leave_a_process_pool():
    frame = synthetic()
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        result = pool.submit(regcli.fit, frame, FORMULA).result()
        with pytest.raises(regcli.UsageError, match="no column 'aa'") as raised:
            pool.submit(regcli.fit, frame, "y ~ aa").result()
    close(result.coefficients.estimate, smf.ols(FORMULA, frame).fit().params)
    assert "'a'" in raised.value.hint


def with_empty_chunks(frame):
    table = pa.Table.from_pandas(frame.astype({"g": "category"}))
    return pa.concat_tables([table[:0], table[:9], table[:0], table[9:]])


@pytest.mark.parametrize(
    "made",
    [
        lambda frame: frame.set_index(["g", "a"]),
        lambda frame: frame.to_dict("list"),
        lambda frame: frame.to_dict("records"),
        lambda frame: frame.to_records(index=False),
        lambda frame: pl.from_pandas(frame).with_columns(pl.col("g").cast(pl.Categorical)),
        lambda frame: (
            pl.from_pandas(frame[::-1]).lazy().with_columns(pl.col("g").cast(pl.Categorical))
        ),
        lambda frame: frame.astype({"a": pd.SparseDtype(float)}),
        lambda frame: frame.assign(a=pd.to_timedelta(frame.a, "s")),
        with_empty_chunks,
    ],
)
def test_every_shape_of_data(made):
    frame = synthetic()
    estimates = regcli.fit(made(frame), FORMULA).coefficients.estimate
    close(estimates, smf.ols(FORMULA, frame).fit().params, 1e-8)


@pytest.mark.parametrize("kind", [lambda own: own[::-1], np.asarray, list, pa.array])
@pytest.mark.parametrize("made", [pd.DataFrame, pl.from_pandas])
def test_options_as_values(kind, made):
    frame = synthetic()
    if made is pl.from_pandas:
        kind = pl.Series if kind.__name__ == "<lambda>" else kind
    values = {"weights": frame.w, "where": frame.b > 2, "cluster": frame.g}
    data = made(frame[["y", "a", "c"]].rename(columns={"c": "Weights"}))
    result = regcli.fit(data, "y ~ .", **{name: kind(own) for name, own in values.items()})
    used = frame[frame.b > 2]
    clusters = {"groups": pd.factorize(used.g)[0]}
    want = smf.wls("y ~ a + c", used, weights=used.w).fit(cov_type="cluster", cov_kwds=clusters)
    close(result.coefficients.std_error, want.bse)
    close(result.predict(data).fitted, want.predict(frame))


def test_the_index_is_no_part_of_the_dot():
    frame = synthetic().set_index("firm")[["y", "a"]]
    assert list(regcli.fit(frame, "y ~ .", cluster="firm").coefficients.index) == ["Intercept", "a"]


def test_describe_and_check(regress):
    frame, data = synthetic(), write("d.csv", synthetic())
    assert regcli.describe(data).to_dict() == regress.json("describe", data)
    described = regcli.describe(frame, ["a", "y"])
    close(described.columns.sd, frame[["a", "y"]].std())
    close(described.correlation, frame[["a", "y"]].corr())
    result = regcli.fit(frame, FORMULA)
    result.save("m.json")
    for baseline in (result, result.model, Path("m.json")):
        assert regcli.check(frame, baseline=baseline).passed
        failed = regcli.check(frame.assign(a=frame.a * 1000), baseline=baseline, bad_rows="bad.csv")
        assert (failed.passed, bool(failed), failed.conditions.passed.all()) == (False,) * 3
    assert len(pd.read_csv("bad.csv")) == len(frame)
    assert "<failure" in failed.to_junit()
    assert "allow=" in repr(pickle.loads(pickle.dumps(failed)))
    checked = regcli.check(data, FORMULA, assertions=["r_squared > 0.99"])
    command = ["check", data, FORMULA, "--assert", "r_squared > 0.99", "--format", "markdown"]
    assert checked.to_markdown() == regress(*command).out


WRONG = [
    lambda frame: regcli.fit(frame),
    lambda frame: regcli.fit(frame, FORMULA, "hc1"),
    lambda frame: regcli.fit(FORMULA, frame),
    lambda frame: regcli.fit(frame, None),
    lambda frame: regcli.fit(None, FORMULA),
    lambda frame: regcli.fit(frame.to_numpy(), FORMULA),
    lambda frame: regcli.fit(frame, FORMULA, se="robust"),
    lambda frame: regcli.fit(frame, FORMULA, weights=[1, 2, 3]),
    lambda frame: regcli.fit(frame, FORMULA, weights=frame.w[:9]),
    lambda frame: regcli.fit(frame, FORMULA, lags=2),
    lambda frame: regcli.fit(frame, "y ~ lag(a)"),
    lambda frame: regcli.fit(frame, FORMULA).save(3),
    lambda frame: regcli.fit(frame, FORMULA).means(),
    lambda frame: regcli.fit(frame, FORMULA).means("a"),
    lambda frame: regcli.fit(frame, FORMULA).plot("residual"),
    lambda frame: regcli.fit(frame, FORMULA).plot("residuals:c"),
    lambda frame: regcli.fit(frame, FORMULA).to_latex(digit=3),
    lambda frame: regcli.fit(frame, [FORMULA] * 2).predict(frame),
    lambda frame: regcli.load(None),
    lambda frame: regcli.check(frame),
    lambda frame: regcli.check(frame, baseline=3),
    lambda frame: regcli.describe(frame, columns=3),
]


@pytest.mark.parametrize("call", WRONG)
def test_a_wrong_argument_is_a_usage_error_without_flags(call):
    with pytest.raises(regcli.UsageError) as raised:
        call(synthetic())
    assert not re.search("--[a-z]", str(raised.value))


@pytest.mark.parametrize("value", [object(), 1.5, [[1], [2, 3]], {1j}, b"x", len])
def test_no_option_raises_anything_else(value):
    groups = (options.ModelOptions, options.Analyses, options.TableStyle, options.ReadOptions)
    for own in declared(*groups, options.TableColumns, options.RunOptions):
        with pytest.raises(regcli.UsageError):
            regcli.fit(synthetic(), FORMULA, **{own.name: value})


def test_remedies_and_notes_name_keywords():
    frame = synthetic().assign(a=lambda f: f.a.mask(f.index < 3, -999))
    with pytest.raises(regcli.DataError, match=r"add: na=\['-999'\]") as raised:
        regcli.fit(frame, FORMULA)
    assert regcli.fit(frame, FORMULA, **raised.value.remedies[0].keywords).nobs == 237
    (note,) = regcli.fit(synthetic(), "I(firm^2) ~ a", family="poisson", se="classical").notes
    assert "Use se='hc1'," in note["message"]
    assert {"fit", "check", "describe", "load"} <= set(dir(regcli))


def test_a_column_named_as_an_index_level_gives_way():
    frame = synthetic().rename(columns={"g": "term"})
    result = regcli.fit(frame, "y ~ a", by="term")
    for coefficients in (result.coefficients, result.model.coefficients):
        assert coefficients.index.names == ["input_term", "term"]
        assert set(coefficients.index.get_level_values(0)) == set(frame.term)


def test_one_of_several_formulas_is_a_fit_like_any_other():
    style = {"label": {"a": "Age"}, "keep": "a", "decimals": 2}
    both = regcli.fit(
        synthetic(), ["y ~ a", "y ~ a + b"], test="b = 0", **style | {"label": ["a=Age", "b=Bulk"]}
    )
    alone = regcli.fit(synthetic(), "y ~ a", **style)
    assert both[0].to_markdown(title="T") == alone.to_markdown(title="T")
    assert repr(pickle.loads(pickle.dumps(both[0]))) == repr(alone)
    assert both[0].plot().axes
    assert len(both[1].tests) == 1


def test_values_given_as_options_carry_over_to_a_check():
    frame = synthetic().assign(hours=1.0 + np.arange(240) % 3)
    named = regcli.fit(frame, "y ~ a", weights=frame.hours, cluster=frame.g.rename("site"))
    assert (named.weights, named.clusters[0]["name"]) == ("hours", "site")
    assert regcli.check(frame, baseline=regcli.fit(frame, "y ~ a", weights=frame.hours))
    weights = frame.hours.to_numpy()
    assert regcli.check(
        frame, baseline=regcli.fit(frame, "y ~ a", weights=weights), weights=weights
    )
    with pytest.raises(regcli.UsageError, match="chosen by an array"):
        regcli.check(frame, baseline=regcli.fit(frame, "y ~ a", where=frame.hours > 1))
    with pytest.raises(regcli.UsageError, match="index"):
        regcli.fit(frame.set_index(["g", "b"]), "y ~ a", weights=frame.hours)


def test_hints_are_python():
    frame = synthetic()
    for wrong, hint in (
        ({"se": "robust"}, "se='hc1'?"),
        ({"se": "hc3", "cluster": "g"}, "se=['hc3', 'cluster']"),
        ({"anova": "no"}, "anova= takes"),
    ):
        with pytest.raises(regcli.UsageError, match=re.escape(hint)):
            regcli.fit(frame, "y ~ a", **wrong)
    baseline, moved = regcli.fit(frame, "y ~ a"), frame.assign(a=frame.a * 1000)
    (allowed,) = re.findall(r"add: allow=(.*)", repr(regcli.check(moved, baseline=baseline)))
    assert regcli.check(moved, baseline=baseline, allow=ast.literal_eval(allowed))
