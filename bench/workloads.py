"""NAME PATH SEED SCALE: write one synthetic CSV file for the benchmark."""

import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv


def _numeric(rng, rows, count, lift=0.0):
    shared = 0.5 * rng.standard_normal(rows)
    columns, y = {}, 3 + lift + 2 * rng.standard_normal(rows)
    for j in range(1, count + 1):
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


FILES = {
    "small": (25_000, lambda rng, rows, total: _numeric(rng, rows, 1)),
    "tall": (5_000_000, lambda rng, rows, total: _numeric(rng, rows, 10)),
    "wide": (100_000, lambda rng, rows, total: _numeric(rng, rows, 300)),
    "factors": (2_000_000, _factors),
    "panel": (5_000_000, _panel),
    "groups": (2_000_000, _groups),
}


def write_file(name, path, seed, scale):
    """In parts, so that any scale fits in memory."""
    rng, (rows, make) = np.random.default_rng(seed), FILES[name]
    total, draft = int(rows * scale), path.with_suffix(".part")
    with draft.open("wb") as file:
        for start in range(0, total, 500_000):
            columns = make(rng, min(500_000, total - start), total)
            file.write(b"" if start else ",".join(columns).encode() + b"\n")
            plain = csv.WriteOptions(include_header=False, quoting_style="none")
            csv.write_csv(pa.table(columns), file, plain)
    draft.rename(path)


if __name__ == "__main__":
    write_file(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]), float(sys.argv[4]))
