"""The second-order Taylor expansion of the loss on samples, in double-double arithmetic.

An *expansion* is the upper triangle of [[H, g], [gᵀ, 2f]], as double-doubles, where f is the loss
times N/2, and g and H are its gradient and Hessian in the kernel order.

The Jacobian J is rounded to float64, and its products are then summed in double-double. That
changes the singular values of J by 1e-16 of the largest, so JᵀJ resolves eigenvalues down to about
1e-30 of the largest. The gradient and the residual terms use no rounded value.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fractaldist.kernels.compilation import call_c_function, entry_point, jitable, kernel
from fractaldist.kernels.refinement.activations import compile_activation
from fractaldist.kernels.simd.double_double import (
    DoubleDouble,
    accumulate_product,
    add,
    add_exactly,
    get_entry,
    load_entries,
    multiply,
    scale,
    set_entry,
    store_entries,
    sum_lanes,
)
from fractaldist.kernels.simd.lanes import broadcast, fma, load, pad_to_lanes, reduce_sum, store
from fractaldist.kernels.simd.memory import (
    Matrix,
    Pointer,
    allocate_aligned,
    borrow,
    offset_pointer,
)
from fractaldist.kernels.simd.vector_types import LANES, Lanes
from fractaldist.kernels.simd.vectors import dot
from fractaldist.schema import Floats
from fractaldist.weight_layout import WeightLayout

_PANEL_SIZE = 256  # the samples whose rows are in memory at one time


class PreciseLoss(NamedTuple):
    """The samples of one target, and the buffers for one panel of them."""

    size: int
    n: int
    N: int
    input_dim: int
    penalty_curvature: float
    """N times the weight decay."""
    activation: int
    """The address of `compile_activation`."""
    inputs: Matrix
    """A row for each input, and one for the input of θ and c, which is 1. All are 0 beyond N."""
    y: Pointer
    values: Matrix
    """Double-double rows: h, h′ and h″ for each unit, and then the residual."""
    jacobian: Matrix
    """A row for each weight, and a row of zeros that completes the last tile."""
    row_norms: Pointer
    scratch: Pointer


def allocate_precise_loss(
    layout: WeightLayout, x: Floats, y: Floats, activation: str, weight_decay: float
) -> PreciseLoss:
    """The loss on one realization. x is (point, input) in row-major order, with any shape."""
    N, width = len(y), _PANEL_SIZE + LANES  # the extra vector avoids cache set conflicts
    samples = allocate_aligned(layout.input_dim + 2, pad_to_lanes(N))
    samples[:-2, :N], samples[-2, :N], samples[-1, :N] = x.reshape(N, -1).T, 1, y
    return PreciseLoss(
        size=layout.size,
        n=layout.n,
        N=N,
        input_dim=layout.input_dim,
        penalty_curvature=float(N * weight_decay),
        activation=compile_activation(activation).address,
        inputs=samples[:-1],
        y=samples[-1],
        values=allocate_aligned(2 * (3 * layout.n + 1), width),
        jacobian=allocate_aligned(layout.size + 1, width),
        row_norms=np.zeros(layout.size + 1),
        scratch=allocate_aligned(2 * LANES),
    )


def expand_loss(objective: PreciseLoss, weights: Floats, linear_only: bool = False) -> Floats:
    """The expansion at `weights`, whose two rows are the high and the low parts.

    With `linear_only`, the rows of the hidden weights are 0.
    """
    expansion = np.zeros((2 * objective.size + 2, objective.size + 1))
    _fill_expansion(objective, weights, linear_only, expansion)
    return expansion


def get_gradient(expansion: Floats) -> Floats:
    """g, rounded to float64."""
    return expansion[:-2:2, -1]


def get_hessian_diagonal(expansion: Floats) -> Floats:
    """The diagonal of H, rounded to float64."""
    return np.diagonal(expansion[:-2:2])


def get_half_squares(expansion: Floats) -> float:
    """f, rounded to float64."""
    return float(expansion[-2, -1]) / 2


def compute_reduction(before: Floats, after: Floats) -> float:
    """The reduction of f from one expansion to another."""
    high, low = before[-2:, -1] - after[-2:, -1]
    return float(high + low) / 2


@entry_point
def _fill_expansion(
    owned_objective: PreciseLoss, owned_weights: Any, linear_only: bool, owned_expansion: Any
) -> None:
    objective, weights = borrow(owned_objective), borrow(owned_weights)
    expansion, size = borrow(owned_expansion), objective.size
    first_row = size - objective.n - 1 if linear_only else 0
    for start in range(0, objective.N, _PANEL_SIZE):
        count = min(objective.N - start, _PANEL_SIZE)
        _evaluate_panel(objective, weights, start, count)
        _add_linear_terms(objective, start, count, expansion)
        if not linear_only:
            for unit in range(objective.n):
                _add_hidden_terms(objective, weights, unit, start, count, expansion)
        _add_gram_matrix(objective, first_row, count, expansion)
    curvature = (objective.penalty_curvature, 0.0)
    for i in range(size - 1):
        slope = multiply(curvature, get_entry(weights, 0, i))
        _add_entry(expansion, i, i, curvature)
        _add_entry(expansion, i, size, slope)
        _add_entry(expansion, size, size, multiply(slope, get_entry(weights, 0, i)))


@kernel
def _add_entry(expansion: Matrix, row: int, column: int, value: DoubleDouble) -> None:
    set_entry(expansion, row, column, add(get_entry(expansion, row, column), value))


@jitable
def _load_input(objective: PreciseLoss, k: int, sample: int) -> DoubleDouble:
    return load(objective.inputs[k], sample), broadcast(0.0)


@kernel
def _evaluate_panel(objective: PreciseLoss, weights: Matrix, start: int, count: int) -> None:
    """Fill `objective.values` for `count` samples from `start`."""
    n, d, values, zero = objective.n, objective.input_dim, objective.values, broadcast(0.0)
    for unit in range(n):
        for i in range(0, count, LANES):
            z = (zero, zero)
            for k in range(d + 1):
                weight = get_entry(weights, 0, (d + 1) * unit + k)
                z = accumulate_product(z, _load_input(objective, k, start + i), weight)
            store_entries(values, 3 * unit, i, add_exactly(z[0], z[1]))
        call_c_function(objective.activation, values, 3 * unit, count)
    for i in range(0, count, LANES):
        residual = (load(objective.y, start + i) * -1.0, zero)
        for unit in range(n):
            a = get_entry(weights, 0, (d + 1) * n + unit)
            residual = accumulate_product(residual, load_entries(values, 3 * unit, i), a)
        residual = add(residual, get_entry(weights, 0, objective.size - 1))
        store_entries(values, 3 * n, i, scale(residual, load(objective.inputs[d], start + i)))


@kernel
def _compute_moment(
    objective: PreciseLoss, row: int, first: int, second: int, start: int, count: int
) -> DoubleDouble:
    """The panel's sum of the residual, times a row of `objective.values`, times two inputs."""
    total = (broadcast(0.0), broadcast(0.0))
    for i in range(0, count, LANES):
        inputs = multiply(
            _load_input(objective, first, start + i), _load_input(objective, second, start + i)
        )
        factor = multiply(load_entries(objective.values, 3 * objective.n, i), inputs)
        total = accumulate_product(total, factor, load_entries(objective.values, row, i))
    return sum_lanes(total, objective.scratch)


@kernel
def _add_linear_terms(objective: PreciseLoss, start: int, count: int, expansion: Matrix) -> None:
    """Add the loss and its gradient in (a, c), and fill their rows of the Jacobian."""
    n, d, size = objective.n, objective.input_dim, objective.size
    for unit in range(n + 1):  # the row after the units' is the residual, and gives the loss
        moment = _compute_moment(objective, 3 * unit, d, d, start, count)
        _add_entry(expansion, size - 1 - n + unit if unit < n else size, size, moment)
    residual_sum = (broadcast(0.0), broadcast(0.0))
    for i in range(0, count, LANES):
        residual_sum = add(residual_sum, load_entries(objective.values, 3 * n, i))
        mask = load(objective.inputs[d], start + i)
        store(objective.jacobian[size - 1], i, mask)
        for unit in range(n):
            h = load_entries(objective.values, 3 * unit, i)[0]
            store(objective.jacobian[size - 1 - n + unit], i, h * mask)
    _add_entry(expansion, size - 1, size, sum_lanes(residual_sum, objective.scratch))


@kernel
def _add_hidden_terms(
    objective: PreciseLoss, weights: Matrix, unit: int, start: int, count: int, expansion: Matrix
) -> None:
    """Add the gradient and residual terms of a unit's (w, θ), and fill their Jacobian rows."""
    d = objective.input_dim
    first, a_index = (d + 1) * unit, (d + 1) * objective.n + unit
    a = get_entry(weights, 0, a_index)
    for k in range(d + 1):
        moment = _compute_moment(objective, 3 * unit + 1, k, d, start, count)
        _add_entry(expansion, first + k, a_index, moment)
        _add_entry(expansion, first + k, objective.size, multiply(a, moment))
        for other in range(k, d + 1):
            moment = _compute_moment(objective, 3 * unit + 2, k, other, start, count)
            _add_entry(expansion, first + k, first + other, multiply(a, moment))
        x = offset_pointer(objective.inputs[k], start)
        for i in range(0, count, LANES):
            slope = load_entries(objective.values, 3 * unit + 1, i)[0]
            store(objective.jacobian[first + k], i, a[0] * slope * load(x, i))


@jitable
def _accumulate_biased(total: DoubleDouble, a: Lanes, b: Lanes) -> DoubleDouble:
    """total + a · b, where total's high part changes by less than a factor of 2."""
    high = fma(a, b, total[0])
    return high, total[1] + fma(a, b, total[0] - high)


@jitable
def _add_unbiased(
    expansion: Matrix, row: int, column: int, total: DoubleDouble, bias: float
) -> None:
    """The lanes less `bias` are small multiples of its last bit, so their sum is exact."""
    value = reduce_sum(total[0] - bias), reduce_sum(total[1])
    set_entry(expansion, row, column, add(get_entry(expansion, row, column), value))


@kernel
def _add_gram_matrix(objective: PreciseLoss, first_row: int, count: int, expansion: Matrix) -> None:
    """Add the panel's JᵀJ from `first_row` on, in tiles of 2 × 2.

    Each sum starts from a bias of four times its Cauchy–Schwarz bound. Then the difference of two
    partial sums is exact, and a product costs 4 operations instead of 10.
    """
    rows, norms, zero = objective.jacobian, objective.row_norms, broadcast(0.0)
    for i in range(first_row, objective.size):
        norms[i] = 2 * math.sqrt(dot(rows[i], rows[i], count))
    for i in range(first_row, objective.size, 2):
        for j in range(i, objective.size, 2):
            bias00, bias01 = norms[i] * norms[j], norms[i] * norms[j + 1]
            bias10, bias11 = norms[i + 1] * norms[j], norms[i + 1] * norms[j + 1]
            sum00, sum01 = (broadcast(bias00), zero), (broadcast(bias01), zero)
            sum10, sum11 = (broadcast(bias10), zero), (broadcast(bias11), zero)
            for k in range(0, count, LANES):
                a0, a1 = load(rows[i], k), load(rows[i + 1], k)
                b0, b1 = load(rows[j], k), load(rows[j + 1], k)
                sum00, sum01 = _accumulate_biased(sum00, a0, b0), _accumulate_biased(sum01, a0, b1)
                sum10, sum11 = _accumulate_biased(sum10, a1, b0), _accumulate_biased(sum11, a1, b1)
            _add_unbiased(expansion, i, j, sum00, bias00)
            _add_unbiased(expansion, i, j + 1, sum01, bias01)
            _add_unbiased(expansion, i + 1, j, sum10, bias10)
            _add_unbiased(expansion, i + 1, j + 1, sum11, bias11)
