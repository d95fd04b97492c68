"""How good and how fast `Search` is, on Brownian targets with N = 25n.

    python benchmarks/search.py [--seed S] [--scale 1] [--only effort small peers]

- effort: a default session against the lowest that one with 20 times the hops finds.
- small: in the thesis's box, against the lowest of 50,000 `Newton` starts from ±10.
- peers: how much sooner it reaches the mean E of basin hopping, and of 1,000 `Newton` starts.

The bound is 5n but in "small". All times are CPU times inside the kernels, without compilation.
The default sizes take a few minutes a part; `--scale` multiplies the numbers of targets.
`search_sessions.py` times single sessions at any n.
"""

import argparse
import os
import time
from typing import NamedTuple

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # idle BLAS threads would be charged to SciPy

import numpy as np
import peers
from scipy import optimize, stats

import fractaldist as fd
from fractaldist import kernels
from fractaldist.schema import CONVERGED
from fractaldist.weight_layout import WeightLayout

QUALITY_TARGETS = {8: 16, 16: 8, 32: 2}
SMALL_TARGETS = {1: 20, 2: 20, 3: 20, 4: 10, 5: 10}
MULTISTART_TARGETS = {16: 4, 32: 1}
HOPPING_TARGETS, HOPPING_SECONDS = 8, 5.0


class Targets(NamedTuple):
    n: int
    count: int
    seed: int
    bound: float

    @property
    def samples(self):
        N = 25 * self.n
        return fd.Brownian().get_positions(N), kernels.draw_brownian_curves(
            self.seed, N, range(self.count)
        )

    def train(self, trainer, sessions=range(1), start_range=1.0):
        """E (target, session), infinite where it did not converge, and CPU seconds a target."""
        x, y = self.samples
        keys = kernels.derive_session_keys(self.seed, self.n, len(x), range(self.count), sessions)
        starts, start_time = (
            kernels.draw_initial_weights(keys, self.n, start_range),
            time.process_time(),
        )
        options = {"activation": "tanh", "bound": self.bound, "budget": trainer.get_budget(self.n)}
        results = kernels.train_sessions(
            trainer.make_kernel_options(), starts, keys, x[None], y, **options
        )
        errors = np.where(np.isin(results["status"], CONVERGED), results["error"], np.inf)
        return errors, (time.process_time() - start_time) / self.count


def format_mean(values):
    """Over targets, with its standard error if there are several."""
    uncertainty = f" ± {stats.sem(values):.4f}" if len(values) > 1 else ""
    return f"{np.mean(values):.4f}{uncertainty}"


def measure_quality(seed, scale_count):
    print("| n | Targets | E over the lowest | Seconds | In Newton sessions |\n" + "|---" * 5 + "|")
    for n, count in QUALITY_TARGETS.items():
        targets, sessions = Targets(n, scale_count(count), seed, 5.0 * n), 2
        errors, seconds = targets.train(fd.Search(), range(sessions))
        longer = fd.Search(hops=20 * (fd.Search().get_budget(n) - n))
        lowest = np.hstack([errors, targets.train(longer, range(2, 3))[0]]).min(axis=1)
        newton = targets._replace(count=2**15 // n**2).train(fd.Newton())[1]
        print(
            f"| {n} | {targets.count} | {format_mean(errors.mean(axis=1) / lowest)} "
            f"| {seconds / sessions:.2f} | {seconds / sessions / newton:.0f} |"
        )


def measure_small_networks(seed, scale_count):
    print("| n | Targets | Sessions that reach the starts' lowest | Below it | Speed-up |")
    print("|---" * 5 + "|")
    for n, count in SMALL_TARGETS.items():
        targets, sessions = Targets(n, scale_count(count), seed, 10.0), 5
        starts, peer_seconds = targets.train(fd.Newton(), range(50_000), start_range=10.0)
        errors, seconds = targets.train(fd.Search(), range(sessions))
        excess = errors / starts.min(axis=1, keepdims=True) - 1
        print(
            f"| {n} | {targets.count} | {np.sum(excess < 1e-6)} of {excess.size} "
            f"| {np.sum(excess < -1e-6)} | {peer_seconds / seconds * sessions:.0f}× |"
        )


def run_basin_hopping(n, x, y, bound, rng):
    """The lowest E that SciPy has after its time, moving one unit and descending by L-BFGS."""
    problem, start_time = peers.Problem(WeightLayout(n), x, y, bound), time.process_time()

    def compute_error(weights):
        return peers.compute_scaled_error(problem.handle, weights, np.empty(len(weights)))

    def minimize_locally(function, start, **unused):
        end = peers.minimize_nlopt_lbfgs(start, problem)
        return optimize.OptimizeResult(x=end, fun=compute_error(end), success=True)

    def relocate_unit(weights):
        unit, w = rng.integers(n), np.exp(rng.uniform(np.log(2), np.log(bound)))
        weights[[2 * unit, 2 * unit + 1, 2 * n + unit]] = w, w * rng.uniform(-1, 1), 0.0
        return weights

    result = optimize.basinhopping(
        compute_error,
        rng.uniform(-1, 1, 3 * n + 1),
        niter=10**9,
        T=0.02,
        minimizer_kwargs={"method": minimize_locally},
        take_step=relocate_unit,
        callback=lambda *hop: time.process_time() - start_time > HOPPING_SECONDS,
        rng=rng,
    )
    return result.fun / peers.SCALE


def measure_time_to_target(name, targets, peer_errors, peer_seconds):
    """Raise the hops by half until a session is as low as the peer, in the mean over targets."""
    hops, sessions = targets.n, max(4, 32 // targets.count)
    while True:
        errors, seconds = targets.train(fd.Search(hops), range(sessions))
        ratios = errors.mean(axis=1) / peer_errors
        if ratios.mean() <= 1:
            break
        hops += hops // 2
    print(
        f"| {name} | {targets.n} | {targets.count} | {peer_seconds:.1f} | {hops} "
        f"| {format_mean(ratios)} | {seconds / sessions:.3f} "
        f"| {peer_seconds / seconds * sessions:.0f}× |"
    )


def compare_with_peers(seed, scale_count):
    print("| Peer | n | Targets | Its seconds | Hops | E over the peer's | Seconds | Speed-up |")
    print("|---" * 8 + "|")
    targets, rng = Targets(8, scale_count(HOPPING_TARGETS), seed, 40.0), np.random.default_rng(seed)
    x, curves = targets.samples
    peers.minimize_nlopt_lbfgs(
        np.ones(4), peers.Problem(WeightLayout(1), x, curves[0], 1.0)
    )  # compiles
    errors = [run_basin_hopping(targets.n, x, y, targets.bound, rng) for y in curves]
    measure_time_to_target("basinhopping", targets, np.array(errors), HOPPING_SECONDS)
    for n, count in MULTISTART_TARGETS.items():
        targets = Targets(n, scale_count(count), seed, 5.0 * n)
        errors, seconds = targets.train(fd.Newton(), range(1000))
        measure_time_to_target("1,000 Newton starts", targets, errors.min(axis=1), seconds)


def main():
    parts = {
        "effort": measure_quality,
        "small": measure_small_networks,
        "peers": compare_with_peers,
    }
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seed", type=int, default=2027)
    parser.add_argument("--scale", type=float, default=1.0)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    args = parser.parse_args()
    for trainer in fd.Search(0), fd.Newton():
        Targets(1, 1, 0, 10.0).train(trainer)  # compiles
    for name in args.only:
        parts[name](args.seed, lambda count: max(1, round(args.scale * count)))
        print(flush=True)


if __name__ == "__main__":
    main()
