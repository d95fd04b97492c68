"""Time `Search` sessions at each n, on Brownian targets with N = 25n and a bound of 5n.

    python benchmarks/search_sessions.py [--effort 1] [--targets 1] [--seed S] [N_UNITS ...]

`--effort` multiplies the default number of hops. Times are CPU times, without compilation. It uses
only the public interface, so `PYTHONPATH` can select another version of the package.
"""

import argparse
import time

import numpy as np

import fractaldist as fd

MAX_HOPS_PER_UNIT = 1000


def train_session(n, hops, seed, realization):
    options = {"n": n, "N": 25 * n, "bound": 5 * n, "seed": seed, "realization": realization}
    return fd.train(**options, trainer=fd.Search(hops))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sizes", type=int, nargs="*", default=[16, 32, 64, 128, 256])
    parser.add_argument("--effort", type=float, default=1.0)
    parser.add_argument("--targets", type=int, default=1)
    parser.add_argument("--seed", type=int, default=2027)
    args = parser.parse_args()
    train_session(64, 0, 0, 0)  # compiles, including the stage that only large networks need
    print("| n | Hops | Seconds | Certified | Mean n · E | Each n · E |\n" + "|---" * 6 + "|")
    for n in args.sizes:
        # The default number of hops, from n = 6 on.
        hops = round(args.effort * n * min(max(200, n * n), MAX_HOPS_PER_UNIT))
        start_time = time.process_time()
        sessions = [train_session(n, hops, args.seed, index) for index in range(args.targets)]
        seconds = (time.process_time() - start_time) / args.targets
        errors = n * np.array([session["error"].item() for session in sessions])
        certified_count = sum(session["status"].item() == fd.Status.MINIMUM for session in sessions)
        print(
            f"| {n} | {hops:,} | {seconds:.2f} | {certified_count} of {args.targets} "
            f"| {errors.mean():.5f} | {' '.join(f'{error:.5f}' for error in errors)} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
