import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from support import close, column, synthetic, write


def with_gaps(frame, seed):
    rng, frame = np.random.default_rng(seed), frame.astype({"firm": float, "g": object})
    for name in ("y", "a", "g", "firm", "w"):
        frame.loc[rng.choice(len(frame), 3), name] = np.nan
    frame.loc[rng.choice(len(frame), 4), "w"] = 0
    return frame


@pytest.mark.parametrize("weighted", [False, True])
def test_residuals_row_for_row(regress, weighted):
    frame = with_gaps(synthetic(3), 3)
    options = ["--residuals", "--block-size", 900, *["--weights", "w"] * weighted]
    fit = regress.json(write("d.csv", frame), "y ~ a + g*b", *options)
    used = frame.dropna(subset=["y", "a", "g"])
    used = used[used.w > 0] if weighted else used.assign(w=1.0)
    model = smf.wls("y ~ a + g*b", used, weights=used.w)
    theirs, influence = model.fit(), sm.OLS(model.wendog, model.wexog).fit().get_influence()
    assert column(fit, "line", "residuals").tolist() == list(range(2, 242))
    for name, values in {
        "observed": used.y,
        "fitted": theirs.fittedvalues,
        "residual": theirs.resid,
        "std_residual": influence.resid_studentized_internal,
        "student_residual": influence.resid_studentized_external,
        "leverage": influence.hat_matrix_diag,
        "cooks_distance": influence.cooks_distance[0],
    }.items():
        want = pd.Series(np.asarray(values), used.index).reindex(frame.index)
        close(column(fit, name, "residuals"), want, 1e-8)


def test_streamed_rows_read_as_those_of_a_short_table(regress):
    data = write("d.csv", synthetic(rows=2100))
    shown = regress.ok(data, "y ~ a", "--residuals", "--decimals", 2, "--save", "m.json")
    assert all(float(line.split()[-2]) > 0 for line in shown.splitlines()[-2100:])  # leverage
    assert regress.ok("predict", "m.json", data, "--format", "table").split()[-1] == "no"
