import numpy as np
import pytest
import statsmodels.formula.api as smf
from support import close, codes, column, same, synthetic, terms, write


def event_study():
    frame = synthetic(rows=480).assign(firm=np.arange(480) // 12, year=2010 + np.arange(480) % 6)
    return frame.assign(treated=frame.firm % 2, h=np.where(frame.firm < 20, "no", "yes"))


@pytest.mark.parametrize("rest", ["| firm + year", "+ C(firm) + C(year)"])
def test_the_named_baseline_is_the_column_that_goes(regress, rest):
    frame, years = event_study(), [2010, 2011, 2013, 2014, 2015]
    formula = f"y ~ treated:C(year, ref=2012) {rest}"
    fit = regress.json(write("d.csv", frame), formula, "--save", "m.json", "--explain")
    by_hand = " + ".join(f"I(treated * (year == {year}))" for year in years)
    theirs = smf.ols(f"y ~ C(firm) + C(year) + {by_hand}", frame).fit()
    assert terms(fit)[-5:] == [f"treated:year[{year}]" for year in years]
    close(column(fit, "estimate")[-5:], theirs.params[-5:])
    assert ({"factor": "year", "level": "2012"} in fit["baselines"], codes(fit)) == (True, [])
    assert "differs from that for 2012" in " ".join(fit["explanation"])
    predicted = regress.json("predict", "m.json", "d.csv")
    close(column(predicted, "fitted", "predictions"), theirs.fittedvalues)
    regress.ok("check", "d.csv", "--baseline", "m.json", "--max-drift", "1e-9")


def test_a_named_baseline_stays_where_its_column_is_needed(regress):
    frame = event_study().assign(treated=lambda f: f.treated * (f.year != 2015))
    fit = regress.json(write("d.csv", frame), "y ~ treated:C(year, ref=2012)")
    assert np.isnan(column(fit, "estimate")).tolist() == [False] * 6 + [True]
    assert fit["baselines"] == []


def test_a_column_named_like_another_coefficient(regress):
    frame = synthetic().rename(columns={"a": "Intercept"}).assign(**{"b:c": lambda f: f.w})
    formula = "y ~ Intercept + `b:c` + b:c"
    fit = regress.json(write("d.csv", frame), formula, "--save", "m.json")
    assert terms(fit) == ["Intercept", "`Intercept`", "`b:c`", "b:c"]
    slope = regress.ok("d.csv", formula, "--get", "coef(`Intercept`)")
    close(float(slope), smf.ols("y ~ a + w + b:c", synthetic()).fit().params.a)
    assert "× `Intercept`" in regress.ok("d.csv", formula)
    predicted = regress.json("predict", "m.json", "d.csv")
    with open("m.json", encoding="utf-8") as file:
        as_version_1 = file.read().replace('"term": "`Intercept`"', '"term": "Intercept"')
    same(regress.json("predict", write("m.json", as_version_1), "d.csv"), predicted)
    regress.ok("check", "d.csv", "--baseline", "m.json", "--max-drift", "1e-9")


def test_numeric_levels_sort_by_value_and_text_by_code_point(regress):
    rows = "".join(f"{n * n % 7},{[10, 9, 2.5][n % 3]},{'bBa'[n // 4]}\n" for n in range(12))
    fit = regress.json("y ~ C(n) + t", stdin="y,n,t\n" + rows)
    assert terms(fit) == ["Intercept", "n[9]", "n[10]", "t[a]", "t[b]"]
