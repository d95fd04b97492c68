"""The loss and gradient of a `SampleLoss` with one input, in one pass for first-order solvers.

`samples.evaluate` stores three rows per unit for the Hessian, which overflow the L1 cache. Here a
panel of 16 samples goes through the forward and the backward pass before the next one is loaded.
Every sum has the order that it has in `samples`, so the results have the same bits.
"""

import functools
from typing import Any

import numpy as np
from numba import types

from fractaldist.kernels.compilation import call_c_function, compile_c_function, inlined, jitable
from fractaldist.kernels.objective import samples
from fractaldist.kernels.objective.samples import SampleLoss
from fractaldist.kernels.objective.units import STAGES
from fractaldist.kernels.simd.lanes import (
    fma,
    heaviside,
    load,
    pad_to_lanes,
    reduce_rows,
    reduce_sum,
    store,
)
from fractaldist.kernels.simd.memory import MATRIX, ROW, Matrix, Pointer, allocate_aligned
from fractaldist.kernels.simd.vector_types import LANES, Lanes

_PANEL_SIZE = 2 * LANES

# The rows of `SampleLoss.fused_buffer`.
_SUMS = 0  # for each weight, a vector of partial sums of ε ∂O/∂weight, without a unit's factor a
_UNIT_VALUES = 1  # for each unit, h and h′ on the panel's first vector, and then on its second
_FACTORS = 2  # for each weight, its unit's a, or 1 for a and c
_LANE_INDICES = 3
_SQUARES = 4  # a vector of partial sums of ε²


def enable_fused_gradient(objective: SampleLoss, activation: str) -> SampleLoss:
    """A copy of `objective` whose `evaluate_with_gradient` is fused, if it has one input."""
    if objective.input_dim > 1:
        return objective
    buffer = allocate_aligned(_SQUARES + 1, LANES * pad_to_lanes(4 * objective.n))
    buffer[_FACTORS], buffer[_LANE_INDICES, :_PANEL_SIZE] = 1, np.arange(_PANEL_SIZE)
    return objective._replace(fused_pass=_compile_pass(activation).address, fused_buffer=buffer)


@inlined
def evaluate_with_gradient(objective: SampleLoss, weights: Pointer, gradient: Pointer) -> float:
    if not objective.fused_pass:
        loss = samples.evaluate(objective, weights)
        samples.fill_gradient(objective, weights, gradient)
        return loss
    n, N, buffer = objective.n, objective.N, objective.fused_buffer
    sums, factors, scale = buffer[_SUMS], buffer[_FACTORS], 2 / N
    for unit in range(n):
        factors[2 * unit] = factors[2 * unit + 1] = weights[2 * n + unit]
    call_c_function(objective.fused_pass, n, N, weights, objective.x, objective.y, buffer)
    for k in range(0, objective.size, LANES):
        store(gradient, k, load(factors, k) * (scale * reduce_rows(sums, LANES * k)))
        for row in range(LANES):  # for the next call
            store(sums, LANES * (k + row), 0.0)
    samples.finish_gradient(objective, weights, gradient)
    return reduce_sum(load(buffer[_SQUARES], 0)) / N + samples.compute_penalty(objective, weights)


@jitable
def _accumulate_products(
    sums: Pointer, index: int, u0: Lanes, v0: Lanes, u1: Lanes, v1: Lanes
) -> None:
    store(sums, LANES * index, fma(u1, v1, fma(u0, v0, load(sums, LANES * index))))


@functools.cache
def _compile_pass(activation: str) -> Any:
    """The C function that adds to `_SUMS`, and sets `_SQUARES`."""
    reduce_argument, approximate, compute_activation = STAGES[activation]

    def accumulate_sums(
        n: int, N: int, weights: Pointer, x: Pointer, y: Pointer, buffer: Matrix
    ) -> None:
        sums, values, lanes = buffer[_SUMS], buffer[_UNIT_VALUES], buffer[_LANE_INDICES]
        store(buffer[_SQUARES], 0, 0.0)
        for i in range(0, N, _PANEL_SIZE):
            x0, x1 = load(x, i), load(x, i + LANES)
            r0, r1 = load(y, i) * -1.0, load(y, i + LANES) * -1.0
            # A software pipeline: one iteration runs the three stages of three successive units,
            # as out-of-order execution cannot overlap whole units. With n = 1, `weights[3]` is c.
            reduced0 = reduce_argument(weights[0], weights[1], x0)
            reduced1 = reduce_argument(weights[0], weights[1], x1)
            pair0, pair1 = (
                approximate(reduced0[0], reduced0[1]),
                approximate(reduced1[0], reduced1[1]),
            )
            reduced0 = reduce_argument(weights[2], weights[3], x0)
            reduced1 = reduce_argument(weights[2], weights[3], x1)
            for unit in range(n):
                w, theta, a = weights[2 * unit], weights[2 * unit + 1], weights[2 * n + unit]
                h0, slope0, _ = compute_activation(fma(w, x0, theta), pair0[0], pair0[1])
                h1, slope1, _ = compute_activation(fma(w, x1, theta), pair1[0], pair1[1])
                r0, r1, start = fma(a, h0, r0), fma(a, h1, r1), 4 * LANES * unit
                store(values, start, h0)
                store(values, start + LANES, slope0)
                store(values, start + 2 * LANES, h1)
                store(values, start + 3 * LANES, slope1)
                if unit + 1 < n:
                    pair0, pair1 = (
                        approximate(reduced0[0], reduced0[1]),
                        approximate(reduced1[0], reduced1[1]),
                    )
                if unit + 2 < n:
                    reduced0 = reduce_argument(weights[2 * unit + 4], weights[2 * unit + 5], x0)
                    reduced1 = reduce_argument(weights[2 * unit + 4], weights[2 * unit + 5], x1)
            r0, r1 = r0 + weights[3 * n], r1 + weights[3 * n]
            if i + _PANEL_SIZE > N:  # the lanes beyond N hold finite values, but no samples
                r0 = r0 * heaviside((N - i) * 1.0 - load(lanes, 0))
                r1 = r1 * heaviside((N - i) * 1.0 - load(lanes, LANES))
            for unit in range(n):
                start, theta_start = 4 * LANES * unit, LANES * (2 * unit + 1)
                p0, p1 = r0 * load(values, start + LANES), r1 * load(values, start + 3 * LANES)
                h0, h1 = load(values, start), load(values, start + 2 * LANES)
                _accumulate_products(sums, 2 * unit, p0, x0, p1, x1)
                store(sums, theta_start, load(sums, theta_start) + p0 + p1)
                _accumulate_products(sums, 2 * n + unit, r0, h0, r1, h1)
            store(sums, LANES * 3 * n, load(sums, LANES * 3 * n) + r0 + r1)
            _accumulate_products(buffer[_SQUARES], 0, r0, r0, r1, r1)

    signature = types.void(types.intp, types.intp, ROW, ROW, ROW, MATRIX)
    return compile_c_function(accumulate_sums, signature, f"accumulate_{activation}")
