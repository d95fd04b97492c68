"""The cost and the certified fraction of sessions as n grows, at N = 25n in a box of bound 5n.

    python benchmarks/large_networks.py [newton | search]

With `newton`, the default, it takes about two minutes.
"""

import math
import sys
import time

import numpy as np

import fractaldist as fd
from fractaldist.sweep import compute

SESSION_COUNTS = {
    "newton": {8: 1000, 16: 300, 32: 60, 64: 16, 128: 8},
    "search": {8: 20, 16: 10, 32: 5, 64: 5, 128: 2},
}


def train_sessions(trainer, session_count, **arguments):
    sweep = fd.Sweep(realizations=session_count, trainer=trainer, **arguments)
    return compute.train_block(sweep.cells()[0], *sweep.extent)


def main(trainer="newton"):
    train_sessions(trainer, 8, n=4, N=60, bound=1e5)  # compiles the refinement as well
    print("| n | Sessions | ms | Steps | Certified | n E |\n" + "|---" * 6 + "|")
    seconds = {}
    for n, session_count in SESSION_COUNTS[trainer].items():
        start_time = time.process_time()
        results = train_sessions(trainer, session_count, n=n, N_per_n=25, bound_per_n=5)
        seconds[n] = (time.process_time() - start_time) / session_count
        print(
            f"| {n} | {session_count:,} | {1e3 * seconds[n]:,.1f} | {results['steps'].mean():,.0f} "
            f"| {np.mean(results['status'] == fd.Status.MINIMUM):.1%} "
            f"| {n * results['error'].mean():.4f} |",
            flush=True,
        )
    print(f"\nFrom n = 16 to 64, the cost grows as n^{math.log(seconds[64] / seconds[16], 4):.2f}.")


if __name__ == "__main__":
    main(*sys.argv[1:])
