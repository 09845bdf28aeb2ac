"""A result computes its summary when it is first used, and gives what the command gives."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from support import close, exact_fit, synthetic, write

import regcli
from regcli.design.passes import GroupSums
from regcli.sources.table import Table

MODELS = [
    ("y ~ a + b + g", {}),
    ("y ~ a + b", {"se": "hc3", "by": "h"}),
    ("y ~ a + b | g", {"cluster": "firm"}),
    ("y ~ a | b ~ c", {}),
    ("y ~ a + b", {"quantile": 0.5}),
    ("I(y > 1) ~ a + b", {}),
    ("I(a > 10) ~ b + g", {"family": "logit"}),
    ("I(abs(a)) ~ b", {"family": "poisson"}),
    ("I(2 * a) ~ a + b", {}),
    (["y ~ a", "y ~ a + b"], {}),
]


@pytest.fixture
def passes(monkeypatch):
    """Record the stage of every pass over the data."""
    stages = []
    original = Table.map

    def recording_map(table, function, stage, most_rows=None):
        stages.append(stage)
        return original(table, function, stage, most_rows)

    monkeypatch.setattr(Table, "map", recording_map)
    return stages


@pytest.mark.parametrize(("formula", "options"), MODELS)
def test_late_results_equal_those_of_the_command(regress, formula, options):
    data = write("d.csv", synthetic())
    flags = [word for name, value in options.items() for word in (f"--{name}", value)]
    expected = regress.json(data, *np.atleast_1d(formula).tolist(), *flags)

    result = regcli.fit(data, formula, **options)
    coefficients = result.coefficients
    unpickled = pickle.loads(pickle.dumps(result))
    assert result.to_dict() == expected
    assert unpickled.to_dict() == expected
    pd.testing.assert_frame_equal(unpickled.coefficients, coefficients, check_exact=True)


def test_coefficients_take_no_residual_pass(passes):
    result = regcli.fit(synthetic(), "y ~ a + b")
    assert len(result.coefficients) == len(result.vcov) == 3
    assert "Computing residuals" not in passes

    assert 0 < result.durbin_watson < 4
    assert result.notes == []
    assert passes.count("Computing residuals") == 1


@pytest.mark.parametrize("noise", [1, 0.1, 1e-2, 1e-3, 1e-5])
def test_standard_errors_keep_12_digits_however_good_the_fit(noise):
    # Sorted and repeated values make the rounding errors of the cross-products add up.
    rng = np.random.default_rng(0)
    x = np.repeat([0.1, 0.7, 1.3], 8)
    y = 0.3 + x + noise * rng.normal(size=24)
    copies = 20_000
    result = regcli.fit({"x": np.repeat(x, copies), "y": np.repeat(y, copies)}, "y ~ x")

    _, rss, unscaled_variances = exact_fit([np.ones(24), x], y)
    df_resid = 24 * copies - 2
    expected = [float(variance * rss / df_resid) ** 0.5 for variance in unscaled_variances]
    close(result.coefficients["std_error"], expected, 1e-12)


@pytest.mark.parametrize("kind", ["frame", "dict", "arrow"])
def test_changing_the_data_afterwards_changes_nothing(kind):
    values = synthetic()[["y", "a"]].to_numpy().T.copy()
    columns = {"y": values[0], "a": values[1]}
    expected = regcli.fit(columns, "y ~ a").to_dict()

    data = {
        "frame": pd.DataFrame(values.T, columns=["y", "a"], copy=False),
        "dict": columns,
        "arrow": pa.table(columns),
    }
    result = regcli.fit(data[kind], "y ~ a")
    values[:] = 0
    assert result.to_dict() == expected


def test_threads_can_share_a_result():
    data = write("d.csv", synthetic(rows=3000))
    options = {"cluster": "firm", "block_size": 5000}
    expected = regcli.fit(data, "y ~ a + b", **options).to_dict()
    uses = [
        lambda result: result.to_dict(),
        lambda result: result.test("a = 0"),
        lambda result: result.residuals,
        pickle.dumps,
    ]

    result = regcli.fit(data, "y ~ a + b", **options)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda use: use(result), uses * 2))
    assert result.to_dict() == expected


def test_an_interrupted_summary_can_be_asked_for_again(monkeypatch):
    data = synthetic()
    expected = regcli.fit(data, "I(y > 1) ~ a").to_dict()
    result = regcli.fit(data, "I(y > 1) ~ a")

    def interrupt(self, part):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(GroupSums, "add", interrupt)  # The moments have been added by then.
        with pytest.raises(KeyboardInterrupt):
            result.to_dict()
    assert result.to_dict() == expected


@pytest.mark.parametrize(
    "options",
    [{"test": "z = 0"}, {"keep": "z"}, {"label": {"z": "Z"}}, {"stats": "z"}, {"cluster": "z"}],
)
def test_fit_itself_refuses_wrong_options(options):
    with pytest.raises(regcli.UsageError):
        regcli.fit(synthetic(), "y ~ a", **options)


@pytest.mark.parametrize("make_sequence", [np.array, pd.Series])
def test_quantiles_may_be_an_array(make_sequence):
    result = regcli.fit(synthetic(), "y ~ a", quantile=make_sequence([0.25, 0.75]))
    assert [model["quantile"] for model in result.models] == [0.25, 0.75]
