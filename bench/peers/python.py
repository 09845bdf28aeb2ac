"""TASK FILE [FORMULA]: the Python peers, and the floors that pyarrow sets."""

import sys
import time


def statsmodels(path, formula):
    import pandas as pd
    from statsmodels.formula.api import ols

    model = ols(formula, pd.read_csv(path)).fit()
    print(model.summary(), f"slope={model.params['x1']}", sep="\n")


def statsmodels_family(path, family):
    import pandas as pd
    import statsmodels.api as sm

    rows = pd.read_csv(path, engine="pyarrow")
    y, predictors = rows.pop("y"), sm.add_constant(rows)
    if family == "negbin":
        model = sm.NegativeBinomial(y, predictors).fit(method="newton", disp=False)
    else:
        model = sm.GLM(y, predictors, sm.families.Gamma(sm.families.links.Log())).fit()
    print(model.bse, f"slope={model.params['x1']}", sep="\n")


def glum_gamma(path):
    """glum does not estimate theta, so it is no peer for the negative binomial."""
    import pandas as pd
    from glum import GeneralizedLinearRegressor

    rows = pd.read_csv(path, engine="pyarrow")
    y = rows.pop("y")
    model = GeneralizedLinearRegressor(family="gamma", link="log", alpha=0).fit(rows, y)
    print(model.std_errors(rows, y, robust=False), f"slope={model.coef_[0]}", sep="\n")


def _fereg_table(data, formula, errors, family):
    """Fit with fereg. `errors` is iid, hetero, ~CLUSTER, dk or jackknife."""
    import fereg

    options = {"vcov": errors}
    if errors.startswith("~"):
        options = {"vcov": {"CRV1": errors[1:]}}
    elif errors == "dk":
        options = {"vcov": "DK", "vcov_kwargs": {"time_id": "day", "panel_id": "firm"}}
    elif errors == "jackknife":
        options = {"vcov": {"CRV3": "state"}}

    if family == "logit":
        return fereg.feglm(formula, data=data, family="logit", **options).tidy()
    fit = fereg.fepois if family == "poisson" else fereg.feols
    return fit(formula, data=data, **options).tidy()


def fereg(path, formula, errors, family=None):
    import polars as pl

    data = pl.read_parquet(path) if path.endswith(".parquet") else pl.read_csv(path)
    table = _fereg_table(data, formula, errors, family)
    print(table, f"slope={table['Estimate']['x1']}", sep="\n")


def quantreg(path, formula, quantile):
    import pandas as pd
    from statsmodels.formula.api import quantreg

    model = quantreg(formula, pd.read_csv(path, engine="pyarrow")).fit(float(quantile))
    print(model.summary())


def rlm(path, formula):
    import pandas as pd
    from statsmodels.formula.api import rlm

    print(rlm(formula, pd.read_csv(path, engine="pyarrow")).fit().summary())


def polars_ds(path, by=None):
    import polars as pl
    from polars_ds import lin_reg_report

    rows = pl.scan_csv(path)
    predictors = [name for name in rows.collect_schema() if name[0] == "x"]
    report = lin_reg_report(*predictors, target="y", add_bias=True).alias("report")
    fits = rows.group_by(by).agg(report).sort(by).explode("report") if by else rows.select(report)
    table = fits.unnest("report").collect()
    print(table.write_csv(), f"slope={table['beta'][0]}", sep="")


def floor(path):
    """The limit: each core parses blocks of the file and sums X'X, with no check of anything."""
    import os

    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    from concurrent.futures import ThreadPoolExecutor

    import numpy as np
    import pyarrow as pa
    from pyarrow import csv

    with open(path) as file:
        types = dict.fromkeys(file.readline().strip().split(","), pa.float64())
    size = 2**22

    def cross_products(start):
        with open(path, "rb", buffering=2**14) as file:
            file.seek(start)
            first = start + len(file.readline())
            file.seek(start + size)
            text = os.pread(file.fileno(), start + size + len(file.readline()) - first, first)
        if not text:
            return 0
        reading = csv.ReadOptions(use_threads=False, block_size=2 * size, column_names=list(types))
        table = csv.read_csv(
            pa.BufferReader(text), reading, None, csv.ConvertOptions(column_types=types)
        )
        matrix = np.array([np.from_dlpack(column.chunk(0)) for column in table.columns])
        return matrix @ matrix.T

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        print(sum(pool.map(cross_products, range(0, os.path.getsize(path), size))).trace())


def parse(path):
    """JSON Lines or a workbook, by the library that we read it with."""
    if path.endswith(".jsonl"):
        from pyarrow.json import read_json

        read_json(path)
    else:
        from python_calamine import CalamineWorkbook

        CalamineWorkbook.from_path(path).get_sheet_by_index(0).to_python()


def copy(path):
    """Read the file, and write it with as many more columns as `predict` adds."""
    import pyarrow as pa
    import pyarrow.compute as pc
    from pyarrow import csv

    table = csv.read_csv(path)
    table = table.append_column("line", pa.array(range(table.num_rows)))
    for number in range(5):
        table = table.append_column(f"result{number}", pc.divide(table["y"], 7.1 + number))
    csv.write_csv(table.append_column("flag", pc.greater(table["y"], 99)), sys.stdout.buffer)


def in_memory(path, library, formula, errors, family=None):
    """Time the coefficient table alone, for a DataFrame that is already in memory."""
    import pandas as pd

    _time_fits(pd.read_parquet(path), 3, library, formula, errors, family)


def loop(path, library, formula):
    import pandas as pd

    _time_fits(pd.read_csv(path)[:150], 500, library, formula, "iid", None)


def _time_fits(data, times, library, formula, errors, family):
    """Print the mean time of a fit. One more fit comes first, and does the imports."""

    def with_regcli():
        from regcli import fit

        cluster = errors[1:] if errors.startswith("~") else None
        return fit(data, formula, cluster=cluster, family=family).coefficients["estimate"]

    def with_fereg():
        return _fereg_table(data, formula, errors, family)["Estimate"]

    def with_statsmodels():
        from statsmodels.formula.api import ols

        model = ols(formula, data).fit()
        estimates, _ = model.params, model.bse
        return estimates

    fit = {"regcli": with_regcli, "fereg": with_fereg, "statsmodels": with_statsmodels}[library]
    slope = fit()["x1"]
    start = time.perf_counter()
    for _ in range(times):
        fit()
    print(f"seconds={(time.perf_counter() - start) / times} slope={slope}")


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
