"""NAME PATH SEED SCALE: write one synthetic file for the benchmark."""

import sys
from itertools import count, islice
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv

_WORKERS = count()  # they are numbered on through the parts of a file


def _numeric(rng, rows, width, lift=0.0):
    shared = 0.5 * rng.standard_normal(rows)
    columns, y = {}, 3 + lift + 2 * rng.standard_normal(rows)
    for j in range(1, width + 1):
        columns[f"x{j}"] = (j * (10 + shared + rng.standard_normal(rows))).round(5)
        y += columns[f"x{j}"] / (j if j % 2 else -j)
    return {"y": y.round(5), **columns}


def _factors(rng, rows, total):
    state, plan = rng.integers(50, size=rows), rng.integers(5, size=rows)
    labels = {
        "state": np.array([f"state_{n:02}" for n in range(50)])[state],
        "plan": np.array(["basic", "family", "plus", "pro", "trial"])[plan],
    }
    return _numeric(rng, rows, 3, state / 10 + plan) | labels


def _panel(rng, rows, total):
    firm, year = rng.integers(total // 50, size=rows), rng.integers(2000, 2020, size=rows)
    effect = np.sin(firm * 12.9898) + (year - 2000) / 5
    columns = _numeric(rng, rows, 2, effect)
    return columns | {"x1": (columns["x1"] + effect).round(5), "firm": firm, "year": year}


def _groups(rng, rows, total):
    sensor = rng.integers(total // 200, size=rows)
    return _numeric(rng, rows, 1, sensor % 7) | {"sensor": sensor}


def _movers(rng, rows, total):
    """Workers over ten years, who change firm in one year of twenty."""
    worker, year = np.fromiter(islice(_WORKERS, rows // 10), int).repeat(10), np.arange(rows) % 10
    spell = np.cumsum((year == 0) | (rng.random(rows) < 0.05))
    firm = (rng.random(spell[-1] + 1) ** 2 * max(total // 100, 2)).astype(int)[spell]
    effect = np.sin(worker * 12.9898) + np.cos(firm * 78.233)
    columns = _numeric(rng, rows, 2, effect)
    keys = {"worker": worker, "firm": firm, "year": year}
    return columns | {"x1": (columns["x1"] + effect).round(5)} | keys


def _instruments(rng, rows, total):
    z1, z2, hidden = rng.standard_normal((3, rows)).round(5)
    columns, moved = _numeric(rng, rows, 6, hidden), z1 + z2 / 2 + hidden
    return columns | {n: (columns[n] + moved).round(5) for n in ("y", "x1")} | {"z1": z1, "z2": z2}


def _binary(rng, rows, total):
    columns = _numeric(rng, rows, 10)
    return columns | {"y": (columns["y"] > 4).astype(int)}


def _heavy_tailed(rng, rows, total):
    return _numeric(rng, rows, 10, 2 * rng.standard_t(3, rows))


def _counts(rng, rows, total):
    columns = _panel(rng, rows, total)
    return columns | {"y": rng.poisson(np.exp(0.3 * columns["y"] - 1))}


def _shocks(rng, rows, total):
    """Firms in 50 states, which are each observed on 100 days and share each day's shock."""
    firm, day = np.fromiter(islice(_WORKERS, rows // 100), int).repeat(100), np.arange(rows) % 100
    columns = _numeric(rng, rows, 10, np.sin(day * 12.9898))
    return columns | {"firm": firm, "day": day, "state": firm % 50}


def _amounts(rng, rows, total):
    columns = _numeric(rng, rows, 10)
    mean = np.exp(1 + (columns["x1"] - columns["x2"] / 2 + columns["x3"] / 3 - 10) / 4)
    return columns | {"y": (mean * rng.gamma(2, 0.5, rows)).round(5) + 1e-5}


def _overdispersed(rng, rows, total):
    columns = _amounts(rng, rows, total)
    return columns | {"y": rng.poisson(columns["y"])}


FILES = {
    "negbin": (1_000_000, _overdispersed),
    "gamma": (1_000_000, _amounts),
    "small": (25_000, lambda rng, rows, total: _numeric(rng, rows, 1)),
    "tall": (5_000_000, lambda rng, rows, total: _numeric(rng, rows, 10)),
    "wide": (100_000, lambda rng, rows, total: _numeric(rng, rows, 300)),
    "factors": (2_000_000, _factors),
    "panel": (5_000_000, _panel),
    "groups": (2_000_000, _groups),
    "lines": (1_000_000, lambda rng, rows, total: _numeric(rng, rows, 10)),
    "sheet": (100_000, lambda rng, rows, total: _numeric(rng, rows, 10)),
    "shocks": (1_000_000, _shocks),
    "movers": (3_000_000, _movers),
    "instruments": (5_000_000, _instruments),
    "binary": (5_000_000, _binary),
    "quantile": (1_000_000, _heavy_tailed),
    "counts": (5_000_000, _counts),
}


def _write_part(file, columns, suffix, is_first):
    if suffix == ".csv":
        file.write(",".join(columns).encode() + b"\n" if is_first else b"")
        csv.write_csv(
            pa.table(columns), file, csv.WriteOptions(include_header=False, quoting_style="none")
        )
    elif suffix == ".jsonl":
        pd.DataFrame(columns).to_json(file, orient="records", lines=True)
    else:
        pd.DataFrame(columns).to_excel(file, index=False, engine="openpyxl")


def _write_parquet(name, path, seed, scale):
    """Convert the CSV file of the same name, with polars' defaults."""
    import polars as pl

    text_file = path.with_suffix(".csv")
    if not text_file.exists():
        write_file(name, text_file, seed, scale)
    draft = path.with_suffix(".part")
    pl.read_csv(text_file, infer_schema_length=10_000).write_parquet(draft)
    draft.rename(path)


def write_file(name, path, seed, scale):
    """In parts, so that any scale fits in memory."""
    if path.suffix == ".parquet":
        _write_parquet(name, path, seed, scale)
        return
    rng, (rows, make) = np.random.default_rng(seed), FILES[name]
    total, draft = int(rows * scale), path.with_suffix(".part")
    with draft.open("wb") as file:
        for start in range(0, total, 500_000):
            columns = make(rng, min(500_000, total - start), total)
            _write_part(file, columns, path.suffix, is_first=not start)
    draft.rename(path)


if __name__ == "__main__":
    write_file(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]), float(sys.argv[4]))
