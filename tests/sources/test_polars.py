"""polars columns of types that Arrow lacks."""

import polars as pl
import pytest
from support import assert_fits_like, synthetic

import regcli

FRAME = synthetic(rows=30)[["y", "a", "firm"]]
POLARS_FRAME = pl.DataFrame(FRAME.to_dict("list"))


@pytest.mark.parametrize(
    "unused",
    [
        pl.Series(range(30), dtype=pl.Int128),
        pl.Series([[1]] * 30, dtype=pl.List(pl.Int128)),
        pl.Series([object()] * 30, dtype=pl.Object),
    ],
    ids=lambda series: str(series.dtype),
)
def test_an_unused_column_does_no_harm(unused):
    fit = regcli.fit(POLARS_FRAME.with_columns(unused=unused), "y ~ a")
    assert_fits_like(fit.to_dict(), "y ~ a", FRAME)


def test_integers_of_128_bits_are_numbers():
    fit = regcli.fit(POLARS_FRAME.lazy().cast({"firm": pl.Int128}), "y ~ a + firm")
    assert_fits_like(fit.to_dict(), "y ~ a + firm", FRAME)
