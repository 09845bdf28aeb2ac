"""Time regress and each installed peer in turn, and hold the ratios to their targets.

Peers are found on PATH; FIXEST_RSCRIPT names another Rscript for fixest. Exits with 1 if the
estimates disagree, or with --strict if a target is missed. Needs a system with wait4.
"""

import argparse
import math
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from functools import cache
from pathlib import Path
from statistics import median
from typing import NamedTuple

HERE = Path(__file__).parent
REGRESS = str(Path(sys.executable).with_name("regress"))
PYTHON = [sys.executable, str(HERE / "peers" / "python.py")]
FIXEST = os.environ.get("FIXEST_RSCRIPT", "Rscript")
SLOPE = r"slope=(\S+)"
R_PACKAGES = {"fixest": "fixest", "rq": "quantreg", "rlm": "MASS", "sandwich": "sandwich"}
PANEL = "y ~ x1 + x2 | firm + year"


class Entry(NamedTuple):
    name: str
    command: list[str]
    target: float | None = None  # the least that its time may be over ours
    slope: str | None = SLOPE


class Case(NamedTuple):
    ours: Entry
    peers: list[Entry]
    most_megabytes: float = math.inf


def ours(*arguments, slope=r"\nx1 +(\S+)"):
    digits = [] if {"--json", "--format"} & set(arguments) else ["--digits", "12"]
    return Entry("regress", [REGRESS, *arguments, *digits], None, slope)


def fixest(target, path, formula, errors, *family):
    script = str(HERE / "peers" / "fixest.R")
    return Entry("fixest", [FIXEST, script, path, formula, errors, *family], target)


def fereg(target, path, formula, errors, *family):
    return Entry("fereg", [*PYTHON, "fereg", path, formula, errors, *family], target)


def floor(path):
    return Entry("floor", [*PYTHON, "floor", path], None, None)


def polars_ds(target, path, *by):
    return Entry("polars-ds", [*PYTHON, "polars_ds", path, *by], target)


def every_column(count):
    return "y ~ " + " + ".join(f"x{j + 1}" for j in range(count))


def miller(path, *more):
    command = ["mlr", "--icsv", "--ojson", "stats2", "-a", "linreg-ols,r2", "-f", "x1,y", *more]
    first = ["then", "sort", "-nf", "sensor"] * bool(more)
    return Entry("Miller", [*command, *first, path], None, r'_ols_m": ([^,\s]+)')


def small(path, scratch):
    script = scratch / "small.inp"
    script.write_text(f'open "{path}"\nols y const x1\nprintf "slope=%.15g\\n", $coeff(x1)\n')
    peers = [
        Entry("R lm", ["Rscript", str(HERE / "peers" / "lm.R"), path, "y ~ x1"], 1),
        Entry("statsmodels", [*PYTHON, "statsmodels", path, "y ~ x1"]),
        Entry("gretl", ["gretlcli", "-b", str(script)], None, r"slope=([-\d]\S+)"),
        miller(path),
    ]
    return Case(ours(path, "y ~ x1"), peers, 100)


def tall(path, scratch):
    model = [path, every_column(10), "iid"]
    peers = [polars_ds(1.6, path), fereg(1.6, *model), fixest(None, *model), floor(path)]
    return Case(ours(path, "y ~ ."), peers, 400)


def wide(path, scratch):
    return Case(ours(path, "y ~ ."), [polars_ds(1.75, path), floor(path)], 400)


def factors(path, scratch):
    formula = "y ~ x1*plan + x2 + x3"
    model = [path, f"{formula} | state", "hetero"]
    peers = [fereg(2, *model), fixest(None, *model)]
    return Case(ours(path, f"{formula} + state", "--se", "hc1"), peers, 400)


def panel(path, scratch):
    model = [path, PANEL, "~firm"]
    peers = [fereg(1.75, *model), fixest(None, *model), floor(path)]
    return Case(ours(path, PANEL, "--cluster", "firm"), peers, 400)


def movers(path, scratch):
    formula = "y ~ x1 + x2 | worker + firm + year"
    peers = [fereg(2, path, formula, "~firm"), fixest(None, path, formula, "~firm")]
    return Case(ours(path, formula, "--cluster", "firm"), peers, 500)


def instruments(path, scratch):
    formula = "y ~ x2 + x3 + x4 + x5 + x6 | x1 ~ z1 + z2"
    peers = [fereg(1.6, path, formula, "hetero"), fixest(None, path, formula, "hetero")]
    return Case(ours(path, formula, "--se", "hc1"), peers, 400)


def binary(path, scratch):
    model = [path, every_column(10), "iid", "logit"]
    peers = [fereg(3, *model), fixest(None, *model)]
    return Case(ours(path, "y ~ .", "--family", "logit"), peers, 400)


def counts(path, scratch):
    model = [path, PANEL, "~firm", "poisson"]
    fit = ours(path, PANEL, "--cluster", "firm", "--family", "poisson")
    return Case(fit, [fereg(2, *model), fixest(None, *model)], 500)


def tall_parquet(path, scratch):
    return Case(ours(path, "y ~ ."), [fereg(2, path, every_column(10), "iid")], 450)


def panel_parquet(path, scratch):
    return Case(ours(path, PANEL, "--cluster", "firm"), [fereg(2, path, PANEL, "~firm")], 450)


def _frame_case(path, *model):
    command = [*PYTHON, "in_memory", path]
    peer = Entry("fereg", [*command, "fereg", *model], 2)
    return Case(Entry("regcli.fit", [*command, "regcli", *model]), [peer])


def tall_frame(path, scratch):
    return _frame_case(path, every_column(10), "iid")


def panel_frame(path, scratch):
    return _frame_case(path, PANEL, "~firm")


def counts_frame(path, scratch):
    return _frame_case(path, PANEL, "~firm", "poisson")


def dk(path, scratch):
    formula = f"{every_column(10)} | firm"
    fit = ours(path, formula, "--se", "dk", "--time", "day", "--panel", "firm")
    return Case(fit, [fereg(2, path, formula, "dk"), fixest(2, path, formula, "DK ~ day")], 500)


def jackknife(path, scratch):
    script = str(HERE / "peers" / "jackknife.R")
    peers = [
        fereg(2, path, every_column(10), "jackknife"),
        Entry("sandwich", [FIXEST, script, path, every_column(10), "state"], 2),
    ]
    return Case(ours(path, every_column(10), "--se", "jackknife:state"), peers, 500)


def _family_case(path, family, *more_peers):
    peers = [
        fixest(2, path, every_column(10), "iid", family),
        Entry("statsmodels", [*PYTHON, "statsmodels_family", path, family], 2),
        *more_peers,
    ]
    return Case(ours(path, "y ~ .", "--family", family), peers, 500)


def negbin(path, scratch):
    return _family_case(path, "negbin")


def gamma(path, scratch):
    return _family_case(path, "gamma", Entry("glum", [*PYTHON, "glum_gamma", path], 2))


def quantile(path, scratch):
    model = [path, every_column(10), "0.9"]
    rq = [FIXEST, str(HERE / "peers" / "rq.R"), *model]
    peers = [Entry(f"rq {method}", [*rq, method], 2) for method in ("fn", "pfn")]
    # statsmodels stops near the solution, so its slope is not compared.
    peers.append(Entry("statsmodels", [*PYTHON, "quantreg", *model], 2, None))
    return Case(ours(path, "y ~ .", "--quantile", "0.9"), peers, 500)


def groups(path, scratch):
    fit = ours(path, "y ~ x1", "--by", "sensor", "--format", "csv", slope=r",x1,([^,]+)")
    return Case(fit, [polars_ds(2, path, "sensor"), miller(path, "-g", "sensor"), floor(path)], 400)


def plot(path, scratch):
    return Case(
        ours(path, "y ~ .", "--plot"), [ours(path, "y ~ .")._replace(name="no plot", target=0.8)]
    )


def predict(path, scratch):
    model = str(scratch / "model.json")
    subprocess.run([REGRESS, path, "y ~ .", "--save", model], check=True, capture_output=True)
    peer = Entry("pyarrow copy", [*PYTHON, "copy", path], 0.5, None)
    return Case(ours("predict", model, path, "--format", "csv", slope=None), [peer])


def parser_of(path):
    return Entry("its parser", [*PYTHON, "parse", path], 0.5, None)


def jsonl(path, scratch):
    return Case(ours(path, "y ~ ."), [parser_of(path)], 400)


def xlsx(path, scratch):
    return Case(ours(path, "y ~ ."), [parser_of(path)])


def loop(path, scratch):
    command = [*PYTHON, "loop", path]
    peer = Entry("statsmodels", [*command, "statsmodels", "y ~ x1"], 2)
    return Case(Entry("regcli.fit", [*command, "regcli", "y ~ x1"]), [peer])


def huber(path, scratch):
    model = [path, every_column(10)]
    # Both peers stop short of the solution, so their slopes are not compared.
    peers = [
        Entry("rlm", [FIXEST, str(HERE / "peers" / "rlm.R"), *model], 2, None),
        Entry("statsmodels", [*PYTHON, "rlm", *model], 2, None),
    ]
    return Case(ours(path, "y ~ .", "--huber"), peers, 500)


_OF_OWN_FILES = (small, tall, wide, groups, factors, panel, movers, instruments, binary, counts)
CASES = {
    **{case.__name__: (f"{case.__name__}.csv", case) for case in _OF_OWN_FILES},
    **{case.__name__: ("tall.parquet", case) for case in (tall_parquet, tall_frame)},
    **{case.__name__: ("panel.parquet", case) for case in (panel_parquet, panel_frame)},
    "counts_frame": ("counts.parquet", counts_frame),
    **{case.__name__: ("shocks.csv", case) for case in (dk, jackknife)},
    **{case.__name__: (f"{case.__name__}.csv", case) for case in (negbin, gamma)},
    **{case.__name__: ("quantile.csv", case) for case in (quantile, huber)},
    "jsonl": ("lines.jsonl", jsonl),
    "xlsx": ("sheet.xlsx", xlsx),
    "loop": ("small.csv", loop),
    **{case.__name__: ("tall.csv", case) for case in (plot, predict)},
}


@cache
def has_r_package(name):
    probe = [FIXEST, "-e", f"library({name}); library(data.table)"]
    return subprocess.run(probe, capture_output=True).returncode == 0


def is_installed(entry):
    package = R_PACKAGES.get(entry.name.split()[0])
    return bool(shutil.which(entry.command[0])) and (not package or has_r_package(package))


def measure(entry):
    """Seconds, peak megabytes, and the slope of x1 if the output has it."""
    with tempfile.TemporaryFile() as output:
        start = time.perf_counter()
        stdout = output if entry.slope else subprocess.DEVNULL
        process = subprocess.Popen(entry.command, stdout=stdout, stderr=subprocess.DEVNULL)
        _, process.returncode, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        output.seek(0)
        text = output.read().decode()
    if process.returncode:
        sys.exit(f"failed: {' '.join(entry.command)[:200]}")
    if inner := re.search(r"seconds=(\S+)", text):
        seconds = float(inner[1])
    megabytes = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return seconds, megabytes, float(re.search(entry.slope, text)[1]) if entry.slope else None


def run_case(name, case, repeats):
    entries = [case.ours, *filter(is_installed, case.peers)]
    rounds = [list(map(measure, entries)) for _ in range(repeats + 1)][1:]  # the first warms up
    found = []
    for number, entry in enumerate(entries):
        seconds, megabytes, slopes = zip(*(timings[number] for timings in rounds), strict=True)
        ratio = median(seconds) / median(timings[0][0] for timings in rounds)
        faults = ["MISSED"] * (ratio < (entry.target or 0))
        faults += ["TOO MUCH MEMORY"] * (not number and max(megabytes) > case.most_megabytes)
        if slopes[0] is not None and not math.isclose(slopes[0], rounds[0][0][2], rel_tol=1e-6):
            faults.append(f"DISAGREES: {slopes[0]} against {rounds[0][0][2]}")
        measured = f"{median(seconds):8.4g} s {max(megabytes):6.0f} MB"
        if number:
            measured += f" {ratio:7.2f}x"
        target = f"  target {entry.target:.3g}x" if entry.target else ""
        print(f"{'' if number else name:13} {entry.name:13}{measured}{target}", *faults, flush=True)
        found += faults
    for entry in case.peers:
        if entry not in entries:
            print(f"{'':13} {entry.name:13} not installed")
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--scale", type=float, default=1.0)
    parser.add_argument("--repeats", type=int, default=5, help="four times as many on small")
    parser.add_argument("--data", type=Path, help="the folder of the files; missing ones are made")
    parser.add_argument("--strict", action="store_true", help="fail on a missed target")
    given = parser.parse_args()
    folder = (given.data or HERE.parent / ".bench" / f"{given.seed}-{given.scale:g}").resolve()
    folder.mkdir(parents=True, exist_ok=True)
    faults = []
    for name in given.cases:
        file, build = CASES[name]
        path = folder / file
        if not path.exists():
            # In another process: a child's peak memory starts from its parent's.
            maker = [
                sys.executable,
                HERE / "workloads.py",
                path.stem,
                path,
                given.seed,
                given.scale,
            ]
            subprocess.run(list(map(str, maker)), check=True)
        with tempfile.TemporaryDirectory() as scratch:
            repeats = given.repeats * (4 if name == "small" else 1)
            faults += run_case(name, build(str(path), Path(scratch)), repeats)
    print(f"{len(faults)} of the targets or comparisons failed" if faults else "all held")
    return int(any(given.strict or fault.startswith("DISAGREES") for fault in faults))


if __name__ == "__main__":
    sys.exit(main())
