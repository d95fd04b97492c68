"""The inner loops against this core's float64 peak, and what each kind of problem costs.

python benchmarks/inner_loops.py
"""

import time

import numba
import numpy as np

import fractaldist as fd
from fractaldist import kernels
from fractaldist.kernels.activations import ACTIVATIONS
from fractaldist.kernels.objective import allocate_objective_workspace, hessian, samples
from fractaldist.kernels.simd.lanes import broadcast, fma, reduce_sum
from fractaldist.kernels.simd.memory import borrow
from fractaldist.kernels.simd.vector_types import LANES
from fractaldist.kernels.solvers.quadratic import solve_newton_step
from fractaldist.kernels.solvers.step_counter import allocate_counter
from fractaldist.kernels.solvers.workspace import build_model
from fractaldist.sweep import compute
from fractaldist.weight_layout import WeightLayout

EVALUATE, GRADIENT, PRODUCTS, SOLVE = range(4)


def measure_min_seconds(function, *arguments):
    function(*arguments)
    times = []
    for _ in range(9):
        start_time = time.thread_time()
        function(*arguments)
        times.append(time.thread_time() - start_time)
    return min(times)


@numba.njit
def run_independent_fmas(repeats, x):
    a, b, c, d = broadcast(1.0), broadcast(2.0), broadcast(3.0), broadcast(4.0)
    e, f, g = broadcast(5.0), broadcast(6.0), broadcast(7.0)
    for _ in range(repeats):
        a, b, c, d = fma(a, x, x), fma(b, x, x), fma(c, x, x), fma(d, x, x)
        e, f, g = fma(e, x, x), fma(f, x, x), fma(g, x, x)
    return reduce_sum(a + b + c + d + e + f + g)


@numba.njit(error_model="numpy")
def repeat_kernel(workspace, part, repeats):
    work = borrow(workspace)
    objective, model, weights, linear = (
        work.objective,
        work.model,
        work.weights,
        work.linear_model.hessian,
    )
    checksum = build_model(objective, weights, model, linear)
    for _ in range(repeats):
        if part <= GRADIENT:
            checksum += samples.evaluate(objective, weights)
        if part == GRADIENT:
            samples.fill_gradient(objective, weights, model.gradient)
        if part == PRODUCTS:
            hessian.fill_linear_hessian(objective, linear)
            hessian.fill_gauss_newton(objective, weights, linear, model.hessian)
        if part == SOLVE:
            checksum += solve_newton_step(model, weights, 1.0, 100.0)
    return checksum


def measure_kernel(part, n, activation="tanh", uneven=False):
    N, random = 25 * n, np.random.default_rng(0)
    layout = WeightLayout(n)
    counter = allocate_counter(layout.size, 1, kernels.StopSignal())
    work = allocate_objective_workspace(layout, N, activation, 10.0, counter)
    work.objective.x[:N] = (
        np.sort(random.uniform(-1, 1, N)) if uneven else fd.Brownian().get_positions(N)
    )
    work.weights[: layout.size] = random.uniform(-1, 1, layout.size)  # so no unit saturates
    repeats = 200_000 // n**2
    return measure_min_seconds(repeat_kernel, work, part, repeats) / repeats


def main():
    peak = 2 * LANES * 7 * 10**7 / measure_min_seconds(run_independent_fmas, 10**7, 0.5)
    print(f"Peak of fused multiply-adds: {peak / 1e9:.1f} GFLOP/s\n")
    print("| Loop | n = 5 | n = 16 | n = 32 |\n|---|---|---|---|")
    # Useful operations only: padding and the repeated half of diagonal tiles do not count.
    for name, part, operations in [
        ("E", EVALUATE, lambda n, size, N: 25 * n * N),
        ("E and gradient", GRADIENT, lambda n, size, N: 34 * n * N),
        ("JᵀJ", PRODUCTS, lambda n, size, N: size * (size + 1) * N + 5 * n * N),
        ("LDLᵀ and solve", SOLVE, lambda n, size, N: size**3 / 3 + 2 * size**2),
    ]:
        cells = []
        for n in (5, 16, 32):
            seconds = measure_kernel(part, n)
            cells.append(
                f"{1e6 * seconds:.3g} µs, {operations(n, 3 * n + 1, 25 * n) / seconds / peak:.0%}"
            )
        print(f"| {name} | {' | '.join(cells)} |")

    print("\n| Over tanh, at n = 5 | E | E and gradient |\n|---|---|---|")
    for activation in list(ACTIVATIONS)[1:]:
        ratios = [
            measure_kernel(part, 5, activation) / measure_kernel(part, 5)
            for part in (EVALUATE, GRADIENT)
        ]
        print(f"| {activation} | {ratios[0]:.2f} | {ratios[1]:.2f} |")

    even_seconds = measure_kernel(GRADIENT, 5)
    print(
        f"\nUneven x over the grid: {measure_kernel(GRADIENT, 5, uneven=True) / even_seconds:.2f}"
    )
    for target in (fd.Brownian(), fd.FractionalBrownian(0.3), fd.FractionalBrownian(0.8)):
        sweep, rows = fd.Sweep(5, 125, target=target, trainer="newton"), range(500)
        drawing = measure_min_seconds(compute.draw_samples, *sweep.cells(), rows)
        training = measure_min_seconds(compute.train_block, *sweep.cells(), rows, range(1))
        # A sweep draws each target twice: once to train on it, and once to store it.
        print(f"Drawing {target.label}: {2 * drawing / (training + drawing):.1%} of a Newton sweep")


if __name__ == "__main__":
    main()
