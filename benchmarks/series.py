"""Time `fractaldist fit` from the file to the page, beside another checkout if one is given.

python benchmarks/series.py [--against CHECKOUT] [--curves NAME ...] [--seed S] [POINTS ...]

For example, `series.py 5000 --curves noise` measures one row. The curve nile has 100 points.
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

NILE = Path(__file__).parents[1].resolve() / "notebooks" / "nile.csv"


def make_curves(points, seed):
    noise, phase = np.random.default_rng(seed).normal(size=points), np.linspace(0, 1, points)
    # Smooth curves and cycles are the slow cases: their errors never stop falling.
    smooth = {"smooth": np.sin(9 * phase), "cycle": np.sin(19 * phase) + noise / 8}
    return {"walk": noise.cumsum(), "noise": noise} | smooth


def get_child_cpu_seconds():
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def measure_fit(path, checkout, *options):
    """The wall and CPU seconds, and the line about the best fit."""
    paths = os.pathsep.join(filter(None, [checkout, os.environ.get("PYTHONPATH")]))
    command = [sys.executable, "-m", "fractaldist", "fit", path, "--quiet", *options]
    with tempfile.TemporaryDirectory() as directory:
        elapsed, cpu = time.perf_counter(), get_child_cpu_seconds()
        lines = subprocess.check_output(
            command, cwd=directory, env=os.environ | {"PYTHONPATH": paths}, text=True
        ).splitlines()
        elapsed, cpu = time.perf_counter() - elapsed, get_child_cpu_seconds() - cpu
    return elapsed, cpu, next(line for line in lines if line.startswith("Best fit"))


def print_row(title, path, checkouts):
    for label, checkout in checkouts.items():
        elapsed, cpu, best = measure_fit(path, checkout)
        print(f"{title}, {label}: {elapsed:.1f} s ({cpu:.1f} CPU s). {best}", flush=True)


parser = argparse.ArgumentParser()
parser.add_argument("points", type=int, nargs="*", default=[500, 100_000])
parser.add_argument("--against", help="the directory that holds another version's package")
curve_names = [*make_curves(2, 0), "nile"]
parser.add_argument("--curves", nargs="+", choices=curve_names, default=curve_names)
parser.add_argument("--seed", type=int, default=0)
args = parser.parse_args()
checkouts = {"this": None} | ({"other": args.against} if args.against else {})

for checkout in checkouts.values():  # compile beforehand
    measure_fit(NILE, checkout, "--n", "1")
if "nile" in args.curves:
    print_row("nile", NILE, checkouts)
with tempfile.TemporaryDirectory() as directory:
    path = Path(directory, "series.csv")
    for points in args.points:
        times = pd.date_range("2020", periods=points, freq="min", name="time")
        for name, values in make_curves(points, args.seed).items():
            if name in args.curves:
                pd.Series(values, times, name="value").to_csv(path)
                print_row(f"{points:,} points, {name}", path, checkouts)
