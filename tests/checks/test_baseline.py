"""A delivery against its baseline, on a synthetic feed whose days differ from each other."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from support import ROOT, close, shell, synthetic, write


def day(number, rows=None):
    rng = np.random.default_rng(number)
    rows = rows or int(rng.integers(180, 220))
    frame = pd.DataFrame(
        {
            "day": number,
            "x": rng.gamma(4, rng.normal(25, 1), rows).round(1),
            "z": rng.normal(rng.normal(0, 0.2), 2, rows).round(2),
            "site": rng.choice(
                ["a", "b", "c", f"rare{number % 9}"], rows, p=[0.5, 0.3, 0.19, 0.01]
            ),
            "firm": rng.integers(30, size=rows),
            "w": rng.uniform(1, 4, rows).round(1),
        }
    )
    signal = 0.3 * frame.x + 2 * frame.z + 5 * (frame.site == "b") + frame.firm % 4
    return frame.assign(y=(signal + rng.normal(rng.normal(), 4, rows)).round(2))


HISTORY = pd.concat(map(day, range(30)), ignore_index=True)
MODELS = {
    "plain": ["y ~ x + z + site"],
    "weights and clusters": ["y ~ x + z + site", "--weights", "w", "--cluster", "day"],
    "effects": ["y ~ x + z + site | firm + day"],
    "groups": ["y ~ poly(x, 2) + z", "--by", "site"],
}


def save(regress, model="plain", batch=True):
    options = ["--batch", "day"] if batch else []
    regress.ok(write("h.csv", HISTORY), *MODELS[model], *options, "--save", "m.json")


def check(regress, frame, *options):
    run = regress("check", write("new.csv", frame), "--baseline", "m.json", "--json", *options)
    assert run.status in (0, 1), run.err
    return [own for own in json.loads(run.out)["checks"][0]["conditions"] if not own["passed"]]


INCIDENTS = {  # the change, its subject, and words of its diagnosis
    "unit": (lambda d: d.assign(x=d.x * 1000), "x", "times as large: another unit?"),
    "smaller unit": (lambda d: d.assign(z=d.z / 1000), "z", "About 1/"),
    "swapped": (lambda d: d.assign(x=d.z, z=d.x), "and", "Swapped?"),
    "stuck": (lambda d: d.assign(z=1), "z", "1 in every row"),
    "mostly empty": (lambda d: d.assign(z=d.z.where(d.index % 10 == 0)), "z", "% empty"),
    "all empty": (lambda d: d.assign(z=np.nan), "z", "100% empty"),
    "wild": (lambda d: d.assign(x=d.x.mask(d.index == 7, 1e7)), "x", "Wild values?"),
    "infinite": (lambda d: d.assign(x=d.x.mask(d.index == 7, np.inf)), "rows", "undefined"),
    "shuffled": (lambda d: d.assign(y=d.y[::-1].values), "predictions", "wrong rows?"),
    "shifted": (lambda d: d.assign(y=d.y + 25), "", "bias"),
    "renamed": (lambda d: d.replace({"site": {"b": "B"}}), "site", "'B' is new"),
    "one label": (lambda d: d.assign(site="a"), "site", "'a' in every row"),
    "twice": (lambda d: pd.concat([d, d]), "rows", "Loaded twice?"),
    "no rows": (lambda d: d[:0], "rows", "there are none"),
}


@pytest.mark.parametrize("batch", [True, False])
@pytest.mark.parametrize("model", MODELS)
def test_healthy_days_pass_and_each_incident_has_one_diagnosis(regress, model, batch):
    save(regress, model, batch)
    for number in range(100, 106):
        assert check(regress, day(number)) == []
    for name, (change, subject, words) in INCIDENTS.items():
        failures = check(regress, change(day(100)))
        assert len(failures) == 1, (name, failures)
        assert subject in failures[0]["condition"], name
        assert words in failures[0]["actual"], name


def test_what_only_a_history_shows(regress):
    shown = {"Cut short?": day(100, 20), "An old file again?": day(7)[::-1]}
    save(regress)
    for words, frame in shown.items():
        (failure,) = check(regress, frame, "--block-size", 999)
        assert words in failure["actual"]
    save(regress, batch=False)
    for frame in (*shown.values(), HISTORY, day(100, 1)):
        assert check(regress, frame) == []


def test_one_group_that_goes_wrong_is_named(regress):
    save(regress, "groups")
    new = day(100)
    (failure,) = check(regress, new.assign(y=new.y + 20 * (new.site == "c")))
    assert "for site = c" in failure["actual"]


@given(st.integers(0, 50), st.sampled_from([500, 10**6]), st.booleans())
@settings(max_examples=8)
def test_the_profile_has_the_figures_of_pandas(regress, seed, block, shuffled):
    frame = pd.concat([day(seed + n, 40) for n in range(4)], ignore_index=True)
    frame = frame.assign(x=(frame.x + 1e6).mask(frame.index % 11 == 0))
    frame = frame.sample(frac=1, random_state=seed) if shuffled else frame
    options = ["--weights", "w", "--batch", "day", "--block-size", block, "--save", "m.json"]
    regress.ok(write("h.csv", frame), "y ~ x + site", *options)
    profile, used = json.loads(Path("m.json").read_text())["profile"], frame.dropna()
    used = used.assign(e=smf.wls("y ~ I(x - 1e6) + site", used, weights=used.w).fit().resid)

    def usual(figure, rows=used):
        each = [figure(own) for _, own in rows.groupby("day")]
        return [figure(rows), min(each), max(each)]

    close(profile["columns"]["x"]["mean"], usual(lambda d: d.x.mean()))
    close(profile["columns"]["x"]["sd"], usual(lambda d: d.x.std()), 1e-8)
    close(profile["columns"]["x"]["gaps"], usual(lambda d: d.x.isna().mean(), frame))
    close(profile["levels"]["site"]["b"], usual(lambda d: (d.site == "b").mean()))
    close(profile["whole"]["bias"], usual(lambda d: np.average(d.e, weights=d.w)), 1e-7, 1e-8)
    correlation = usual(
        lambda d: (c := np.cov(d.y, d.y - d.e, aweights=d.w))[0, 1] / np.sqrt(c[0, 0] * c[1, 1])
    )
    close(profile["whole"]["correlation"], correlation, 1e-7)


def test_the_codes_that_are_offered_accept_a_change_and_no_other(regress):
    save(regress)
    new = day(100)
    command = f"regress check {write('n.csv', new.assign(z=new.z * 50))} --baseline m.json"
    out = shell(command).stdout
    assert max(map(len, out.splitlines())) > 100  # a log is not wrapped
    options = out.partition("add: ")[2].splitlines()[0]
    assert shell(f"{command} {options}").returncode == 0
    assert check(regress, new.assign(x=new.x * 50), *options.split())


def test_bad_rows(regress):
    save(regress)
    new = day(100)
    new.loc[3, "x"], new.loc[50:90, "site"] = 1e7, "=new()"
    check(regress, new, "--bad-rows", "bad.csv", "--block-size", 999)
    bad = pd.read_csv("bad.csv")
    assert bad.line.tolist() == [5, *range(52, 93)]
    assert (bad.file[0], bad.x[0], bad.reason[0][:12]) == ("new.csv", 1e7, "x is outside")
    assert (bad.site[1], bad.reason[1]) == ("'=new()", "site has a new level")
    check(regress, day(100), "--bad-rows", "bad.csv")
    assert pd.read_csv("bad.csv").empty


def test_a_refit_that_fails_is_a_verdict(regress):
    save(regress, "weights and clusters")
    assert check(regress, day(100), "--assert", "gaps(x) == 0") == []
    (failure,) = check(regress, day(100), "--assert", "coef(x) > 0")
    assert failure["condition"] == "the model can be fitted"


def test_a_date_may_move_on(regress):
    def dated(frame):
        return frame.assign(date=pd.Timestamp("2024-01-01") + pd.to_timedelta(frame.day, "D"))

    regress.ok(write("h.csv", dated(HISTORY)), "y ~ x + z + date", "--save", "m.json")
    assert check(regress, dated(day(100))) == []


def test_thousands_of_deliveries_add_six_bytes_each(regress):
    sizes = []
    for count in (10, 3000):
        write("h.csv", HISTORY.assign(day=HISTORY.index % count))
        regress.ok("h.csv", "y ~ x + site", "--batch", "day", "--save", "m.json")
        sizes.append(Path("m.json").stat().st_size)
    assert sizes[1] - sizes[0] < 6 * 3000


def test_files_as_deliveries(regress):
    files = [write(f"{number}.csv", day(number)) for number in range(12)]
    regress.ok(*files, "y ~ x", "--batch", "file", "--save", "m.json")
    assert "An old file again?" in check(regress, day(3))[0]["actual"]
    assert "--save" in regress.refused(*files, "y ~ x", "--batch", "file", status=2)
    assert "two" in regress.refused(files[0], "y ~ x", "--batch", "file", "--save", "m.json")


def test_version_1_gets_the_conditions_that_it_has_figures_for(regress):
    saved = ROOT / "tests" / "saved"
    write("m.json", (saved / "version-1.json").read_text("utf-8"))
    frame = pd.read_csv(saved / "version-1.csv")
    assert check(regress, frame, "--assert", "nobs == baseline(nobs)") == []
    for code, changed in {
        "range:eucalyptus": frame.assign(eucalyptus=frame.eucalyptus * 100),
        "bias": frame.assign(chol=frame.chol + 100),
        "noisier": frame.assign(chol=frame.chol + 100 * (-1) ** frame.index.values),
        "levels:breakfast": frame.replace({"breakfast": {"yes": "oui"}}),
    }.items():
        assert code in check(regress, changed)[0]["codes"]


@pytest.mark.parametrize("formula", ["k ~ a + offset(b)", "I(0*k) ~ b + offset(b)"])
def test_a_baseline_whose_response_is_constant(regress, formula):
    frame = synthetic().assign(k=5)
    regress.ok(write("d.csv", frame), formula, "--save", "m.json")
    regress.ok("check", "d.csv", "--baseline", "m.json")
    assert (
        regress("check", write("new.csv", frame.assign(k=500)), "--baseline", "m.json").status == 1
    )
