"""The speed of this checkout over another's, through the calls that users make.

    python benchmarks/against_checkout.py OTHER_CHECKOUT [CASE ...]

Each checkout runs in a process of its own, with one worker. The two alternate on the same seeds,
so that drift in the machine's speed cancels. Times are CPU times, without compilation. The last
column compares the mean E of the results, so it shows whether speed was bought with accuracy.
"""

import argparse
import functools
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

lazy import fractaldist as fd

CHECKOUT = Path(__file__).resolve().parents[1]
FIRST_SEED = 500


def run_sweep(trainer, n, session_count, seed, directory, bound=10):
    sweep = fd.Sweep(n, 25 * n, realizations=session_count, bound=bound, trainer=trainer, seed=seed)
    return float(fd.run(sweep, directory / "store", progress=False).error.mean())


def run_search(n, hops, seed, directory):
    return float(fd.train(n=n, N=25 * n, bound=5 * n, trainer=fd.Search(hops), seed=seed).error)


def run_single_sessions(trainer, seed, directory):
    seeds = range(100 * seed, 100 * seed + 100)
    return np.mean([fd.train(n=5, N=125, trainer=trainer, seed=s).error for s in seeds])


def explore_landscape(n, seed, directory):
    graph = fd.explore(fd.Sweep(n, 25 * n, seed=seed), directory / "store", progress=False)
    return float(graph.minimum_error.min())


def fit_noise(point_count, seed, directory):
    noise = np.random.default_rng(seed).normal(size=point_count)
    return float(fd.fit(noise, out=directory / "report", progress=False).sessions.error.mean())


@functools.cache
def create_small_cells(directory, ratio_count):
    ratios, trainer = range(5, 5 + ratio_count), fd.Newton(max_steps=1)
    sweep = fd.Sweep(range(1, 11), N_per_n=ratios, realizations=2, trainer=trainer)
    return fd.run(sweep, directory / f"cells-{ratio_count}", progress=False)


def analyse_residuals(ratio_count, seed, directory):
    ds = create_small_cells(directory.parent, ratio_count)
    fd.analysis.residuals(ds, include=["converged", "out_of_steps"])
    return np.nan


def define_case(function, arguments, warm_up_arguments, round_count, **options):
    timed, warm_up = (
        functools.partial(function, *values, **options) for values in (arguments, warm_up_arguments)
    )
    return timed, warm_up, round_count


CASES = {
    "newton-2": define_case(run_sweep, ("newton", 2, 30_000), ("newton", 2, 1), 6),
    "newton-5": define_case(run_sweep, ("newton", 5, 6000), ("newton", 5, 1), 6),
    "newton-16": define_case(run_sweep, ("newton", 16, 250), ("newton", 16, 1), 6),
    "newton-64": define_case(run_sweep, ("newton", 64, 2), ("newton", 64, 1), 8, bound=320),
    "flow-5": define_case(run_sweep, ("flow", 5, 1500), ("flow", 5, 1), 6),
    "train-flow": define_case(run_single_sessions, ("flow",), ("flow",), 6),
    "train-newton": define_case(run_single_sessions, ("newton",), ("newton",), 6),
    "search-32": define_case(run_search, (32, None), (64, 0), 3),
    "search-256": define_case(run_search, (256, 25_600), (64, 0), 1),
    "explore-5": define_case(explore_landscape, (5,), (2,), 2),
    "fit-noise-5000": define_case(fit_noise, (5000,), (100,), 2),
    "fit-noise-30000": define_case(fit_noise, (30_000,), (100,), 1),
    "residuals": define_case(analyse_residuals, (100,), (100,), 3),
}


def serve_requests():
    """Run the case that each line of the input names, and print its CPU seconds and its E."""
    with tempfile.TemporaryDirectory() as parent, fd.connect(workers=1):
        for line in sys.stdin:
            name, is_warm_up, seed = json.loads(line)
            directory, start_time = Path(tempfile.mkdtemp(dir=parent)), time.process_time()
            error = CASES[name][is_warm_up](seed, directory)
            print(json.dumps([time.process_time() - start_time, error]), flush=True)


def start_server(checkout):
    environment = os.environ | {"PYTHONPATH": str(checkout), "OPENBLAS_NUM_THREADS": "1"}
    command = [sys.executable, __file__, "--serve", str(checkout)]
    pipe = subprocess.PIPE
    return subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=environment)


def request_case(server, *request):
    print(json.dumps(request), file=server.stdin, flush=True)
    return json.loads(server.stdout.readline())


def compare_case(name, other, this):
    round_count = CASES[name][2]
    for server in (other, this):
        request_case(server, name, True, 0)
    rounds = pd.DataFrame(
        [
            request_case(other, name, False, seed) + request_case(this, name, False, seed)
            for seed in range(FIRST_SEED, FIRST_SEED + round_count)
        ],
        columns=["other_seconds", "other_error", "seconds", "error"],
    )
    mean = rounds.mean()
    speed, error_ratio = mean.other_seconds / mean.seconds, mean.error / mean.other_error
    speed_sem = (rounds.other_seconds - speed * rounds.seconds).sem() / mean.seconds
    error_sem = (rounds.error - error_ratio * rounds.other_error).sem() / mean.other_error
    print(
        f"| {name} | {round_count} | {mean.other_seconds:.3g} | {mean.seconds:.3g} "
        f"| {speed:.2f} ± {speed_sem:.2f} | {error_ratio:.4f} ± {error_sem:.4f} |",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("checkout", type=Path, help="the directory with the other version")
    parser.add_argument("cases", nargs="*", choices=CASES, metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.serve:
        serve_requests()
        return
    print("| Case | Rounds | Other's CPU s | Ours | Speed | E over the other's |")
    print("|---" * 6 + "|")
    with start_server(args.checkout.resolve()) as other, start_server(CHECKOUT) as this:
        for name in args.cases or CASES:
            compare_case(name, other, this)


if __name__ == "__main__":
    main()
