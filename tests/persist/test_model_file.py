import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from support import ROOT, close, synthetic, write

FIELDS = {
    "fitted": "mean",
    "conf_low": "mean_ci_lower",
    "conf_high": "mean_ci_upper",
    "pred_low": "obs_ci_lower",
    "pred_high": "obs_ci_upper",
}
VERSION_1 = ROOT / "tests" / "saved" / "version-1.json"
VERSION_2 = VERSION_1.with_name("version-2.json")


@pytest.mark.parametrize("saved", [VERSION_1.with_name(f"version-{n}.json") for n in (1, 2, 3, 4)])
def test_a_file_of_each_version_opens(regress, saved):
    """Written from the cholesterol sample. They must never be regenerated."""
    case = {"eucalyptus": 12.0, "meds": 20.0, "breakfast": "yes"}
    frame = pd.read_csv(VERSION_1.with_name("version-1.csv"))
    model = smf.wls(
        "chol ~ eucalyptus + I(eucalyptus**2) + meds*breakfast", frame, weights=1 / (1 + frame.meds)
    ).fit()
    want = model.get_prediction(
        pd.DataFrame([case] * 2), weights=np.full(2, 1 / 21)
    ).summary_frame()
    flags = [word for name, value in case.items() for word in ("--at", f"{name}={value}")]
    (row,) = regress.json("predict", saved, *flags)["predictions"]
    close([row[name] for name in FIELDS], want[list(FIELDS.values())].iloc[0])
    regress.ok(
        "check",
        VERSION_1.with_name("version-1.csv"),
        "--baseline",
        saved,
        "--max-drift",
        "1e-8",
    )


def paths_in(value, path=()):
    items = (
        value.items()
        if isinstance(value, dict)
        else enumerate(value[:1])
        if isinstance(value, list)
        else ()
    )
    for key, inner in items:
        yield (*path, key)
        yield from paths_in(inner, (*path, key))


def test_damage_gives_an_error_or_changes_no_prediction(regress):
    text, data = VERSION_1.read_text("utf-8"), VERSION_1.with_name("version-1.csv")
    for content, words in (
        (text[:300], "damaged"),
        ("[]", "not a saved model"),
        (text.replace('"version": 1', '"version": 99'), "newer"),
        (VERSION_2.read_text("utf-8").replace("least-squares", "lasso"), "'lasso', is unknown"),
        (text.replace('"Intercept"', '"other"'), "damaged"),
    ):
        assert words in regress.refused("predict", write("m.json", content), data)
    whole = regress.ok("predict", VERSION_1, data)
    for *parents, last in paths_in(json.loads(text)):
        for wrong in ("gone", None, "text", [], {}):
            holder = document = json.loads(text)
            for key in parents:
                holder = holder[key]
            if parents == ["options"] and wrong in (None, "text"):
                continue  # that is another model, and a sound one
            holder.pop(last) if wrong == "gone" else holder.__setitem__(last, wrong)
            write("m.json", json.dumps(document))
            run = regress("predict", "m.json", data)
            unchanged = run.status == 0 and run.out == whole
            assert unchanged or (run.status in (2, 3) and not run.out), (parents, last, wrong)


@pytest.mark.parametrize("formula", ["y ~ a + b", "y ~ a + b | g", "y ~ a + b + I(2*b)"])
@pytest.mark.parametrize("nulled", [["estimate"], ["estimate", "std_error"]])
def test_a_null_estimate_is_damage(regress, formula, nulled):
    regress.ok(write("d.csv", synthetic()), formula, "--save", "m.json")
    document = json.loads(Path("m.json").read_text("utf-8"))
    document["fits"][0]["coefficients"][1] |= dict.fromkeys(nulled)
    write("m.json", json.dumps(document))
    for command in (["predict", "m.json", "d.csv"], ["check", "d.csv", "--baseline", "m.json"]):
        assert "damaged" in regress.refused(*command)


def test_a_damaged_profile_is_no_crash(regress):
    text, data = VERSION_2.read_text("utf-8"), VERSION_1.with_name("version-1.csv")
    for *parents, last in paths_in(json.loads(text)["profile"], ("profile",)):
        for wrong in ("gone", None, "text", [], {}):
            holder = document = json.loads(text)
            for key in parents:
                holder = holder[key]
            holder.pop(last) if wrong == "gone" else holder.__setitem__(last, wrong)
            run = regress("check", data, "--baseline", write("m.json", json.dumps(document)))
            assert run.out.endswith("met.\n") or "damaged" in run.err, (parents, last, wrong)


def test_only_the_conditions_on_lines_are_left_out(regress):
    where = "(line > 5 & (a > -9 | b > 0)) & b > -9"
    regress.ok(write("d.csv", synthetic()), "y ~ a", "--where", where, "--save", "m.json")
    assert json.loads(Path("m.json").read_text())["options"]["where"] == "(a > -9 | b > 0) & b > -9"
