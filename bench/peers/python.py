"""TASK FILE [FORMULA]: the Python peers, and the floors that pyarrow sets."""

import sys
import time


def statsmodels(path, formula):
    import pandas as pd
    from statsmodels.formula.api import ols

    model = ols(formula, pd.read_csv(path)).fit()
    print(model.summary(), f"slope={model.params['x1']}", sep="\n")


def parse(path):
    """The floor: each core parses its share of the file in blocks, and keeps nothing."""
    import os
    from concurrent.futures import ThreadPoolExecutor

    import pyarrow as pa
    from pyarrow import csv

    def block(start, size=5 * 2**20):
        with open(path, "rb") as file:
            file.seek(start)
            file.readline()
            data = file.read(size) + file.readline()
        if data:
            settings = csv.ReadOptions(
                use_threads=False, block_size=len(data) + 1, autogenerate_column_names=True
            )
            csv.read_csv(pa.BufferReader(data), settings)

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(block, range(0, os.path.getsize(path), 5 * 2**20)))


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


def frame(path, formula, library):
    """Times the fit alone, of a DataFrame that is already in memory."""
    import pandas as pd
    from statsmodels.formula.api import ols

    from regcli import fit

    data = pd.read_csv(path, engine="pyarrow")
    start = time.perf_counter()
    if library == "regcli":
        slope = fit(data, formula).coefficients.estimate["x1"]
    else:
        model = ols(formula, data).fit()
        slope, _ = model.params["x1"], model.bse
    print(f"seconds={time.perf_counter() - start} slope={slope}")


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
