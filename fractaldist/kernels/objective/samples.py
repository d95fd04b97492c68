"""The loss, its gradient and its directional derivatives, vectorized across samples.

The loss is the mean squared error E plus the weight-decay penalty λ Σ (w² + θ² + a²). Weight
vectors are in the kernel order of `WeightLayout`: (w_1, θ_1, .., w_n, θ_n, a_1, .., a_n, c), where
each w_i has d entries.
`evaluate` caches the units' outputs and the residual ε, from which the derivatives follow.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from fractaldist.kernels.activations import ACTIVATIONS
from fractaldist.kernels.compilation import call_c_function, inlined, kernel
from fractaldist.kernels.objective.gram import TILE_WIDTH
from fractaldist.kernels.objective.units import compile_hidden_layer
from fractaldist.kernels.simd.lanes import (
    broadcast,
    fma,
    get_width,
    load,
    pad_to_lanes,
    reduce_sum,
    store,
    zeros_like,
)
from fractaldist.kernels.simd.masks import Mask, is_any
from fractaldist.kernels.simd.memory import (
    BATCH_DTYPE,
    Matrix,
    Pointer,
    allocate_aligned,
    offset_pointer,
    replace_field,
)
from fractaldist.kernels.simd.vector_types import LANES, Lanes, Real
from fractaldist.kernels.simd.vectors import compute_max_norm, copy_unpadded, dot
from fractaldist.weight_layout import WeightLayout

_EXACT_FIT_ATOL, _EXACT_FIT_RTOL = 1e-12, 1e-8  # the second is relative to the mean of y²


class SampleLoss(NamedTuple):
    """The samples of one target, and the buffers to evaluate a network on it."""

    size: int
    n: int
    N: int
    input_dim: int
    hidden_count: int
    """The index of a_1."""
    bias_index: int
    """The index of c."""
    penalized_count: int
    """The penalty covers the weights before this index. A fixed θ is 0, and adds nothing."""
    fixed_indices: Pointer
    """The indices of the fixed weights, terminated by −1."""
    hidden_layer: int
    """The address of the activation's `compile_hidden_layer`."""
    saturation: Pointer
    """The activation's two `limits`, and its `saturation_threshold`."""
    weight_decay: float
    inputs: Matrix
    """A row for each input."""
    x: Pointer
    """The first row of `inputs`."""
    y: Pointer
    residual: Pointer
    linearized_residual: Pointer
    jacobian: Matrix
    """scale · ∂O/∂weight, with a row for each weight. The rows of a are the units' outputs.

    The row of c holds the scales: 1 for a sample, and 0 beyond N. A point that represents several
    samples has the square root of its quadrature weight as its scale, and scale · y as its y.
    """
    derivatives: Matrix
    """For each unit, the rows of `load_slope` and `load_curvature_ratio`."""
    negligible_slope: float
    """The Hessian omits the samples on which a unit's slope is below this."""
    supports: Pointer
    """For each pair of the Jacobian's rows, the range of samples outside which it is zero."""
    fused_pass: int
    """The address of `fused_gradient`'s C function, or 0 if that is not enabled."""
    fused_buffer: Matrix


def allocate_sample_loss(
    layout: WeightLayout,
    N: int,
    activation: str,
    weight_decay: float = 0.0,
    dtype: DTypeLike = float,
) -> SampleLoss:
    # Extra rows of the Jacobian complete the last tile. An extra vector per row avoids cache
    # set conflicts when N is a power of two, and lets loops read vectors in pairs.
    width, function = pad_to_lanes(N) + LANES, ACTIVATIONS[activation]
    row_counts = np.cumsum([layout.size + TILE_WIDTH, 2 * layout.n, layout.input_dim, 3])
    jacobian, derivatives, inputs, (y, residual, linearized_residual) = np.split(
        allocate_aligned(row_counts[-1], width, dtype=dtype), row_counts[:-1]
    )
    jacobian[layout.size - 1, :N] = 1
    is_fixed = ~layout.trainable_mask[layout.public_indices]
    return SampleLoss(
        size=layout.size,
        n=layout.n,
        N=N,
        input_dim=layout.input_dim,
        hidden_count=layout.hidden_count,
        bias_index=layout.size - 1,
        penalized_count=layout.size - 1 if layout.train_output_weights else layout.hidden_count,
        fixed_indices=np.append(np.flatnonzero(is_fixed), -1),
        hidden_layer=compile_hidden_layer(activation, dtype is BATCH_DTYPE).address,
        saturation=np.array([*function.limits, function.saturation_threshold], float),
        weight_decay=float(weight_decay),
        inputs=inputs,
        x=inputs[0],
        y=y,
        residual=residual,
        linearized_residual=linearized_residual,
        jacobian=jacobian,
        derivatives=derivatives,
        negligible_slope=1e-17,
        fused_pass=0,
        fused_buffer=np.zeros((0, 0)),
        supports=np.array([0, N] * (len(jacobian) // 2)),
    )


@kernel
def load_target(objective: SampleLoss, x: Pointer, y: Pointer) -> None:
    """Copy the samples. x is (point, input), in row-major order."""
    for k in range(objective.input_dim):
        for i in range(objective.N):
            objective.inputs[k][i] = x[i * objective.input_dim + k]
    copy_unpadded(y, objective.y, objective.N)


@inlined
def resize_samples(buffer: SampleLoss, N: int) -> SampleLoss:
    """The loss on the first `N` samples of `buffer`. For its Hessian, call `reset_supports`."""
    scales = buffer.jacobian[buffer.bias_index]
    for i in range(0, N, LANES):
        store(scales, i, 1.0)
    store(scales, N, 0.0)
    store(buffer.y, N, 0.0)
    return replace_field(buffer, "N", N)


@inlined
def reset_supports(objective: SampleLoss) -> None:
    for row in range(0, objective.size + TILE_WIDTH - 1, 2):
        objective.supports[row], objective.supports[row + 1] = 0, objective.N


@inlined
def load_batch(
    objective: SampleLoss, indices: Pointer, count: int, buffer: SampleLoss
) -> SampleLoss:
    batch = resize_samples(buffer, count)
    for i in range(count):
        batch.x[i], batch.y[i] = objective.x[indices[i]], objective.y[indices[i]]
    for k in range(1, objective.input_dim):
        for i in range(count):
            batch.inputs[k][i] = objective.inputs[k][indices[i]]
    return batch


@kernel
def get_unit(weights: Pointer, n: int, unit: int) -> tuple[float, float, float]:
    """The (w, θ, a) of one of `n` units with one input."""
    return weights[2 * unit], weights[2 * unit + 1], weights[2 * n + unit]


@kernel
def set_unit(weights: Pointer, n: int, unit: int, w: float, theta: float, a: float) -> None:
    weights[2 * unit], weights[2 * unit + 1], weights[2 * n + unit] = w, theta, a


@kernel
def load_slope(objective: SampleLoss, unit: int, i: int) -> Lanes:
    """scale · h′ on samples i to i + LANES."""
    return load(objective.derivatives[2 * unit], i)


@kernel
def load_curvature_ratio(objective: SampleLoss, unit: int, i: int) -> Lanes:
    """h″ / h′ on samples i to i + LANES."""
    return load(objective.derivatives[2 * unit + 1], i)


@inlined
def evaluate(objective: SampleLoss, weights: Pointer) -> Real:
    call_c_function(
        objective.hidden_layer,
        objective.n,
        objective.input_dim,
        objective.N,
        weights,
        objective.inputs,
        objective.jacobian,
        objective.derivatives,
    )
    return reevaluate(objective, weights)


@inlined
def reevaluate(objective: SampleLoss, weights: Pointer) -> Real:
    """The loss at weights that differ from the last evaluated only in a and c."""
    squares, width = zeros_like(objective.y), get_width(objective.y)
    for i in range(0, objective.N, 2 * width):  # two independent sums hide the latency of fma
        first, second = -load(objective.y, i), -load(objective.y, i + width)
        for k in range(objective.hidden_count, objective.size):
            first = fma(weights[k], load(objective.jacobian[k], i), first)
            second = fma(weights[k], load(objective.jacobian[k], i + width), second)
        store(objective.residual, i, first)
        squares = fma(first, first, squares)
        if i + width < objective.N:
            store(objective.residual, i + width, second)
            squares = fma(second, second, squares)
    return reduce_sum(squares) / objective.N + compute_penalty(objective, weights)


@kernel
def compute_error(objective: SampleLoss, weights: Pointer) -> float:
    """E at `weights`, without the penalty."""
    evaluate(objective, weights)
    return dot(objective.residual, objective.residual, objective.N) / objective.N


@kernel
def compute_penalty(objective: SampleLoss, weights: Pointer) -> Real:
    squares = 0.0
    if objective.weight_decay:
        for k in range(objective.penalized_count):
            squares = fma(weights[k], weights[k], squares)
    return objective.weight_decay * squares


@inlined
def compute_zero_loss(objective: Any) -> float:
    """The mean of y². It also serves other objectives that have the fields `y` and `N`."""
    return dot(objective.y, objective.y, objective.N) / objective.N


@inlined
def is_exact_fit(objective: Any, loss: Real) -> Mask:
    y, N, is_small = objective.y, objective.N, loss < _EXACT_FIT_ATOL
    return is_small & (loss < _EXACT_FIT_RTOL * dot(y, y, N) / N) if is_any(is_small) else is_small


@inlined
def fill_linear_gradient(objective: SampleLoss, weights: Pointer, gradient: Pointer) -> None:
    """The gradient in (a, c)."""
    n, N, first = objective.n, objective.N, objective.hidden_count
    _multiply_residual(objective, first, 2 / N, gradient)
    _add_penalty_gradient(objective.weight_decay, offset_pointer(weights, first), gradient, n)


@inlined
def _multiply_residual(objective: SampleLoss, first: int, factor: float, products: Pointer) -> None:
    """factor · J_k · ε at [k − first], for the Jacobian's rows from `first` on, in pairs."""
    rows, residual = objective.jacobian, objective.residual
    for k in range(first, objective.size, 2):
        sums = next_sums = zeros_like(residual)
        for i in range(objective.supports[k & -2], objective.supports[k | 1], get_width(residual)):
            sums = fma(load(rows[k], i), load(residual, i), sums)
            next_sums = fma(load(rows[k + 1], i), load(residual, i), next_sums)
        products[k - first] = factor * reduce_sum(sums)
        products[k - first + 1] = factor * reduce_sum(next_sums)


@kernel
def _add_penalty_gradient(decay: float, weights: Pointer, gradient: Pointer, count: int) -> None:
    if decay:
        for k in range(count):
            gradient[k] = fma(2 * decay, weights[k], gradient[k])


@inlined
def fill_gradient(objective: SampleLoss, weights: Pointer, gradient: Pointer) -> None:
    N, d, c = objective.N, objective.input_dim, objective.bias_index
    factor = 2 / N
    for unit in range(objective.n):
        first, a = (d + 1) * unit, objective.hidden_count + unit
        for k in range(d):
            # The loop is bound by latency, so repeating the sums of θ and a costs no time.
            sum_w = sum_theta = sum_a = zeros_like(weights)
            for i in range(0, N, get_width(weights)):
                residual = load(objective.residual, i)
                product = residual * load_slope(objective, unit, i)
                sum_w = fma(product, load(objective.inputs[k], i), sum_w)
                sum_theta += product
                sum_a = fma(residual, load(objective.jacobian[a], i), sum_a)
            gradient[first + k] = weights[a] * (factor * reduce_sum(sum_w))
            gradient[first + d] = weights[a] * (factor * reduce_sum(sum_theta))
            gradient[a] = factor * reduce_sum(sum_a)
    gradient[c] = factor * dot(objective.jacobian[c], objective.residual, N)
    finish_gradient(objective, weights, gradient)


@inlined
def finish_gradient(objective: SampleLoss, weights: Pointer, gradient: Pointer) -> None:
    """Add the penalty's gradient to that of E, and set the entries of fixed weights to 0."""
    _add_penalty_gradient(objective.weight_decay, weights, gradient, objective.bias_index)
    _zero_entries(objective.fixed_indices, gradient)


@kernel
def _zero_entries(indices: Pointer, vector: Pointer) -> None:
    position = 0
    while indices[position] >= 0:
        vector[indices[position]] = 0.0
        position += 1


@inlined
def _differentiate_output(
    objective: SampleLoss, weights: Pointer, direction: Pointer, i: int
) -> tuple[Lanes, Lanes]:
    """dO/dt and d²O/dt² at weights + t · direction, on samples i to i + LANES."""
    d, c, x = objective.input_dim, objective.bias_index, load(objective.x, i)
    first, second = direction[c] * load(objective.jacobian[c], i), zeros_like(direction)
    for unit in range(objective.n):
        index, hidden = objective.hidden_count + unit, offset_pointer(direction, (d + 1) * unit)
        h, a, da = load(objective.jacobian[index], i), weights[index], direction[index]
        dz = fma(hidden[0], x, hidden[d])
        for k in range(1, d):
            dz = fma(hidden[k], load(objective.inputs[k], i), dz)
        dh = load_slope(objective, unit, i) * dz
        first = fma(a, dh, fma(da, h, first))
        second = fma(dh, fma(a * dz, load_curvature_ratio(objective, unit, i), da + da), second)
    return first, second


@inlined
def compute_curvature(objective: SampleLoss, weights: Pointer, direction: Pointer) -> float:
    sums = broadcast(0.0)
    for i in range(0, objective.N, LANES):
        first, second = _differentiate_output(objective, weights, direction, i)
        sums += fma(first, first, load(objective.residual, i) * second)
    return 2 / objective.N * reduce_sum(sums) + 2 * compute_penalty(objective, direction)


@inlined
def linearize_residual(objective: SampleLoss, weights: Pointer, step: Pointer) -> None:
    for i in range(0, objective.N, LANES):
        change = _differentiate_output(objective, weights, step, i)[0]
        store(objective.linearized_residual, i, load(objective.residual, i) + change)


@inlined
def fill_acceleration_rhs(
    objective: SampleLoss, weights: Pointer, step: Pointer, rhs: Pointer
) -> bool:
    """−JᵀO″ / N, where O″ is the second derivative along `step`. It overwrites the residual."""
    residual, N = objective.residual, objective.N
    for i in range(0, N, get_width(residual)):
        first, second = _differentiate_output(objective, weights, step, i)
        store(objective.linearized_residual, i, load(residual, i) + first)
        store(residual, i, second)
    _multiply_residual(objective, 0, -1 / N, rhs)
    return True


@inlined
def compute_sharpness(objective: SampleLoss, weights: Pointer) -> float:
    """The maximum |w| of the first input. With several inputs, no sketch depends on it."""
    sharpness = 0.0
    for unit in range(objective.n):
        sharpness = max(sharpness, abs(weights[(objective.input_dim + 1) * unit]))
    return sharpness


@kernel
def reset_dead_units(objective: SampleLoss, weights: Pointer, bound: float) -> bool:
    """Add each saturated unit's constant output to c, and centre the unit at the end of the range.

    Such units cause most stalls in large networks with wide bounds.
    """
    d, c, threshold = objective.input_dim, objective.bias_index, objective.saturation[2]
    was_reset = False
    for unit in range(objective.n):
        first, a = (d + 1) * unit, objective.hidden_count + unit
        theta, max_abs_wx = weights[first + d], 0.0
        if abs(theta) <= threshold or objective.fixed_indices[0] >= 0:
            continue
        for k in range(d):
            max_abs_wx += abs(weights[first + k]) * compute_max_norm(
                objective.inputs[k], objective.N
            )
        bias = weights[c] + weights[a] * objective.saturation[0 if theta < 0 else 1]
        # `bias` is NaN where the activation has no limit.
        if abs(theta) - max_abs_wx > threshold and abs(bias) <= bound:
            weights[first + d] = math.copysign(max_abs_wx, theta)
            weights[a], weights[c], was_reset = 0.0, bias, True
    return was_reset


@inlined
def zero_idle_units(objective: SampleLoss, weights: Pointer, tolerance: float) -> None:
    for k in range(objective.hidden_count, objective.bias_index):
        if abs(weights[k]) < tolerance:
            weights[k] = 0.0
