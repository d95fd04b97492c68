"""Sketches: a few weighted points that replace the samples during most of a descent.

The target is rough, but the network is smooth. So x is divided into panels on which every unit is
close to a polynomial, and a panel's samples are replaced by the eight nodes of the Gauss quadrature
rule for their discrete measure. The target at a node is its least-squares polynomial there. Where
the network is such a polynomial, the sketch's E differs from the true E by a constant.

Every result and certificate comes from the samples, never from a sketch. With several inputs,
only Newton's method has a sketch, which `grid_sketch` builds.
"""

import math

from fractaldist.kernels.compilation import inlined, jitable, kernel
from fractaldist.kernels.objective.samples import (
    SampleLoss,
    compute_sharpness,
    evaluate,
    reset_supports,
)
from fractaldist.kernels.simd.lanes import broadcast, fma, load, reduce_sum, store
from fractaldist.kernels.simd.memory import Pointer, offset_pointer, replace_field
from fractaldist.kernels.simd.vector_types import LANES, Lanes
from fractaldist.kernels.simd.vectors import copy

NODES = LANES
"""The number of points per panel. A sketch's error grows as (w · panel width)^NODES."""

_MAX_ROOT_ITERATIONS = 50
_MAX_WX_PER_PANEL = 1.85  # the change in w x across a panel of a path's sketch, at tolerance 1
_NEGLIGIBLE_SLOPE = 1e-7  # for the approximate Hessian of Newton's method on a sketch


def get_max_points(N: int) -> int:
    """The capacity of a sketch's buffer. With more points, a sketch would save too little."""
    return 3 * N // 4


@kernel
def build_sketch(objective: SampleLoss, buffer: SampleLoss, panel_count: int) -> SampleLoss:
    """A sketch in the memory of `buffer`, or `objective` if there is none. x must be sorted."""
    N = NODES * panel_count
    if N > buffer.N or objective.input_dim > 1:
        return objective
    sketch = replace_field(buffer, "N", N)
    reset_supports(sketch)
    return sketch if _fill_sketch(objective, sketch) else objective


@kernel
def build_path_sketch(
    objective: SampleLoss, buffer: SampleLoss, weights: Pointer, bound: float, tolerance: float
) -> tuple[SampleLoss, float]:
    """A sketch's error biases all paths alike, so it must be far below a step's local error."""
    N = objective.N
    per_panel = _MAX_WX_PER_PANEL * math.sqrt(math.sqrt(math.sqrt(tolerance)))  # the NODES-th root
    max_sharpness = min(1.25 * compute_sharpness(objective, weights) + 4, bound)
    panel_count = (objective.x[N - 1] - objective.x[0]) * max_sharpness / per_panel
    sketch = build_sketch(objective, buffer, int(min(panel_count, N)) + 1)
    evaluate(sketch, weights)
    copy(sketch.residual, sketch.linearized_residual, sketch.N)
    return sketch, max_sharpness if sketch.N < N and max_sharpness < bound else math.inf


@jitable
def count_panels(n: int, N: int, span: float, sharpness: float, bound: float) -> int:
    """The panels that resolve `sharpness` for one more stage, or a likely minimum if fewer do.

    For large N, more points cost little compared with the steps on the samples that they save.
    """
    max_points = max(min(8 * n, 6 * n + 10), span * min(bound, 16 * n))
    points = min(1.5 * span * (sharpness + 20), max_points)
    return math.ceil(max(points, N / 128) / NODES)


@inlined
def refine_sketch(
    objective: SampleLoss, buffer: SampleLoss, sketch: SampleLoss, weights: Pointer, bound: float
) -> tuple[SampleLoss, SampleLoss]:
    if objective.input_dim > 1:  # `buffer` is empty, or holds the one sketch of a grid
        sketch = buffer if buffer.N else objective
        return sketch, sketch
    N, span = objective.N, objective.x[objective.N - 1] - objective.x[0]
    panel_count = count_panels(objective.n, N, span, compute_sharpness(objective, weights), bound)
    if sketch.N == N or NODES * panel_count > sketch.N:
        sketch = build_sketch(objective, buffer, panel_count)
    return sketch, replace_field(sketch, "negligible_slope", _NEGLIGIBLE_SLOPE)


@inlined
def _fill_sketch(objective: SampleLoss, sketch: SampleLoss) -> bool:
    x, panel_count, scales = objective.x, sketch.N // NODES, sketch.jacobian[sketch.bias_index]
    width, stop = (x[objective.N - 1] - x[0]) / panel_count, 0
    for panel in range(panel_count):
        start, first = stop, NODES * panel
        while stop < objective.N and (
            x[stop] < x[0] + (panel + 1) * width or panel == panel_count - 1
        ):
            stop += 1
        if stop - start <= NODES:
            for k in range(NODES):
                is_sample = start + k < stop
                sketch.x[first + k], scales[first + k] = x[start + k], is_sample
                sketch.y[first + k] = objective.y[start + k] * is_sample
        elif not _fill_panel(objective, start, stop, sketch, first):
            return False
    for i in range(sketch.N):
        if scales[i]:  # until now a count of samples, and y their sum
            mean = sketch.y[i] / scales[i]
            scales[i] = math.sqrt(scales[i] * sketch.N / objective.N)
            sketch.y[i] = scales[i] * mean
    return True


@inlined
def _fill_panel(
    objective: SampleLoss, start: int, stop: int, sketch: SampleLoss, first: int
) -> bool:
    """Distribute the samples among the nodes, with the Lagrange basis polynomials as weights.

    Returns False if there are too few distinct x. It overwrites the first rows of both Jacobians.
    """
    x, y, count = (
        offset_pointer(objective.x, start),
        offset_pointer(objective.y, start),
        stop - start,
    )
    nodes, recurrence = sketch.jacobian[0], sketch.jacobian[1]
    _fill_recurrence(x, count, objective.jacobian[0], objective.jacobian[1], recurrence)
    if not _find_roots(recurrence, x[0], x[count - 1], nodes):
        return False
    counts = sums = broadcast(0.0)
    for i in range(count):
        basis = _evaluate_lagrange_basis(nodes, broadcast(x[i]))
        counts, sums = counts + basis, fma(y[i], basis, sums)
    normalizers, scales = (
        _evaluate_lagrange_basis(nodes, load(nodes, 0)),
        sketch.jacobian[sketch.bias_index],
    )
    store(sketch.x, first, load(nodes, 0))
    store(sketch.y, first, sums / normalizers)
    store(scales, first, counts / normalizers)
    is_valid = True
    for k in range(NODES):
        is_valid &= scales[first + k] > 1e-3
    return is_valid


@inlined
def _fill_recurrence(
    x: Pointer, count: int, current: Pointer, previous: Pointer, recurrence: Pointer
) -> None:
    """The α and then the β of the samples' orthogonal polynomials, by Stieltjes's procedure.

    p_(k+1) = (x − α_k) p_k − β_k p_(k−1)
    """
    for i in range(count + LANES - 1):
        current[i], previous[i] = i < count, 0.0
    previous_norm = 1.0
    for k in range(NODES):
        norms = moments = broadcast(0.0)
        for i in range(0, count, LANES):
            square = load(current, i) * load(current, i)
            norms, moments = norms + square, fma(square, load(x, i), moments)
        norm = reduce_sum(norms)
        alpha, beta, previous_norm = reduce_sum(moments) / norm, norm / previous_norm, norm
        recurrence[k], recurrence[NODES + k] = alpha, beta
        for i in range(0, count, LANES):
            store(previous, i, (load(x, i) - alpha) * load(current, i) - beta * load(previous, i))
        current, previous = previous, current


@inlined
def _find_roots(recurrence: Pointer, low: float, high: float, nodes: Pointer) -> bool:
    """The last polynomial's roots, by the Durand–Kerner method. `nodes` gets two copies."""
    for k in range(NODES):
        fraction = (k + 0.5) / NODES
        nodes[k] = low + (high - low) * fraction * fraction * (3 - 2 * fraction)  # near Legendre's
    roots = load(nodes, 0)
    store(nodes, NODES, roots)
    for _ in range(_MAX_ROOT_ITERATIONS):
        value, previous = broadcast(1.0), broadcast(0.0)
        for k in range(NODES):
            value, previous = (
                (roots - recurrence[k]) * value - recurrence[NODES + k] * previous,
                value,
            )
        correction = value / _evaluate_lagrange_basis(nodes, roots)
        roots = roots - correction
        store(nodes, 0, roots)
        store(nodes, NODES, roots)
        if reduce_sum(abs(correction)) < 1e-6 * (high - low):  # convergence is quadratic
            return True
    return False


@kernel
def _evaluate_lagrange_basis(nodes: Pointer, x: Lanes) -> Lanes:
    """In lane i, the unnormalized Lagrange polynomial Π (x − nodes[k]) over k ≠ i."""
    product = x - load(nodes, 1)
    for k in range(2, NODES):
        product = product * (x - load(nodes, k))
    return product
