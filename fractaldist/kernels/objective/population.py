"""The population loss of a student network, for inputs x ~ N(0, I), and its gradient.

Student and teacher have erf or ReLU units without biases. With the coefficient s = a for a student
unit and s = −a for a teacher unit, E = Σ_ij s_i s_j K(w_i, w_j), where K(u, v) = E[h(u·x) h(v·x)].
A unit u has the *radius* r_u and the *direction* û = u / r_u, and a pair has cos φ = û · v̂:

    erf     r_u² = ‖u‖² + 1/2    K = (2/π) (π/2 − φ)
    ReLU    r_u² = ‖u‖²          K = r_u r_v (sin φ + (π − φ) cos φ) / 2π

Weight vectors are in the kernel order of `WeightLayout`. The loops are vectorized across v.
"""

import math
from typing import NamedTuple

import numpy as np

from fractaldist.kernels.compilation import inlined, kernel
from fractaldist.kernels.simd.elementary import compute_arcsine
from fractaldist.kernels.simd.lanes import (
    broadcast,
    fma,
    load,
    pad_to_lanes,
    reduce_sum,
    store,
)
from fractaldist.kernels.simd.memory import Matrix, Pointer, allocate_aligned, offset_pointer
from fractaldist.kernels.simd.vector_types import LANES
from fractaldist.kernels.simd.vectors import dot
from fractaldist.weight_layout import WeightLayout

_RADIUS_OFFSETS = {"erf": 0.5, "relu": 0.0}
_RELATIVE_ROUNDOFF = 1e-15  # of E, over the sum of the absolute values of its terms
_EXACT_FIT_ATOL, _EXACT_FIT_RTOL = 1e-12, 1e-8  # the second is relative to the teacher's E[y²]
_MAX_DEAD_RADIUS = 1e-5  # of a ReLU unit, over |a|

# The entries of `PopulationLoss.sums`: E[y²], and the rounding error of the last E.
_TEACHER_TERM, _ROUNDOFF = range(2)


class PopulationLoss(NamedTuple):
    """One teacher, and the buffers to evaluate a student on it.

    Vectors over units have the n student units, then the teacher's, then zeros. Matrices over pairs
    have a row for each unit u, and a column for each unit v.
    """

    size: int
    n: int
    N: int
    input_dim: int
    unit_count: int
    """Of student and teacher together."""
    is_relu: bool
    radius_offset: float
    train_output_weights: bool
    weight_decay: float
    sums: Pointer
    coefficients: Pointer
    radii: Pointer
    inverse_radii: Pointer
    """0 for a ReLU unit that is 0."""
    deficits: Pointer
    """1 − ‖û‖², without cancellation."""
    directions: Matrix
    """û, with a row for each unit."""
    directions_by_input: Matrix
    """The transpose of `directions`."""
    cosines: Matrix
    sines: Matrix
    supplements: Matrix
    """π − φ"""
    kernel_values: Matrix
    """K(u, v)"""
    own_slopes: Matrix
    other_slopes: Matrix
    """∂K/∂u = own_slope · û + other_slope · v̂"""
    unit_gradients: Matrix
    """Σ_v s_v ∂K/∂u for each student unit u, which `fill_gradient` stores for the Hessian."""
    scratch: Pointer
    tangent: Pointer


def allocate_population_loss(
    layout: WeightLayout, teacher_count: int, activation: str, weight_decay: float = 0.0
) -> PopulationLoss:
    unit_count, input_dim = layout.n + teacher_count, layout.input_dim
    unit_width, input_width = pad_to_lanes(unit_count), pad_to_lanes(input_dim)
    coefficients, radii, inverse_radii, deficits, scratch = allocate_aligned(5, unit_width)
    deficits[:] = 1  # a padding lane is a zero vector, and so orthogonal to every unit
    pair_matrices = allocate_aligned(6, unit_count, unit_width)
    cosines, sines, supplements, kernel_values, own_slopes, other_slopes = pair_matrices
    return PopulationLoss(
        size=layout.size,
        n=layout.n,
        N=0,
        input_dim=input_dim,
        unit_count=unit_count,
        is_relu=activation == "relu",
        radius_offset=_RADIUS_OFFSETS[activation],
        train_output_weights=layout.train_output_weights,
        weight_decay=float(weight_decay),
        sums=np.zeros(2),
        directions=allocate_aligned(unit_count, input_width),
        directions_by_input=allocate_aligned(input_dim, unit_width),
        coefficients=coefficients,
        radii=radii,
        inverse_radii=inverse_radii,
        deficits=deficits,
        cosines=cosines,
        sines=sines,
        supplements=supplements,
        kernel_values=kernel_values,
        own_slopes=own_slopes,
        other_slopes=other_slopes,
        unit_gradients=allocate_aligned(layout.n, input_width),
        scratch=scratch,
        tangent=allocate_aligned(input_width),
    )


@inlined
def get_output_index(objective: PopulationLoss) -> int:
    """The index of a_1 in a weight vector."""
    return objective.n * (objective.input_dim + 1)


@kernel
def load_target(objective: PopulationLoss, hidden: Pointer, output: Pointer) -> None:
    """Set the teacher's `hidden` weights, unit by unit, and its `output` weights."""
    n, coefficients, total = objective.n, objective.coefficients, 0.0
    for unit in range(n, objective.unit_count):
        _set_direction(objective, unit, offset_pointer(hidden, (unit - n) * objective.input_dim))
        coefficients[unit] = -output[unit - n]
    for unit in range(n, objective.unit_count):
        _fill_pairs(objective, unit)
        row_sum = 0.0
        for other in range(n, objective.unit_count):
            row_sum = fma(coefficients[other], objective.kernel_values[unit][other], row_sum)
        total = fma(coefficients[unit], row_sum, total)
    objective.sums[_TEACHER_TERM] = total


@kernel
def _set_direction(objective: PopulationLoss, unit: int, vector: Pointer) -> None:
    squared_radius = objective.radius_offset
    for k in range(objective.input_dim):
        squared_radius = fma(vector[k], vector[k], squared_radius)
    radius = math.sqrt(squared_radius)
    inverse = 1 / radius if radius else 0.0
    objective.radii[unit], objective.inverse_radii[unit] = radius, inverse
    objective.deficits[unit] = objective.radius_offset * inverse * inverse if radius else 1.0
    for k in range(objective.input_dim):
        objective.directions[unit][k] = objective.directions_by_input[k][unit] = vector[k] * inverse


@kernel
def _fill_pairs(objective: PopulationLoss, unit: int) -> None:
    """Fill the row `unit` of the matrices over pairs."""
    direction = objective.directions[unit]
    for j in range(0, objective.unit_count, LANES):
        # 2 − 2 cos φ and 2 + 2 cos φ as sums of squares, which stay accurate for parallel units.
        below = above = load(objective.deficits, j) + objective.deficits[unit]
        cosine = broadcast(0.0)
        for k in range(objective.input_dim):
            other = load(objective.directions_by_input[k], j)
            difference, total = other - direction[k], other + direction[k]
            below, above = fma(difference, difference, below), fma(total, total, above)
            cosine = fma(other, direction[k], cosine)
        sine = math.sqrt(below * above) * 0.5
        arcsine = compute_arcsine(cosine, sine)
        supplement = arcsine + math.pi / 2
        if objective.is_relu:
            scale = load(objective.radii, j) * (1 / math.tau)
            scale = scale if objective.radii[unit] else broadcast(0.0)  # h′(0) = 0
            own_slope, other_slope = scale * sine, scale * supplement
            value = fma(other_slope, cosine, own_slope) * objective.radii[unit]
        else:
            other_slope = (2 / math.pi * objective.inverse_radii[unit]) / sine
            own_slope, value = other_slope * cosine * -1.0, arcsine * (2 / math.pi)
        store(objective.cosines[unit], j, cosine)
        store(objective.sines[unit], j, sine)
        store(objective.supplements[unit], j, supplement)
        store(objective.kernel_values[unit], j, value)
        store(objective.own_slopes[unit], j, own_slope)
        store(objective.other_slopes[unit], j, other_slope)


@kernel
def evaluate(objective: PopulationLoss, weights: Pointer) -> float:
    return compute_error(objective, weights) + _compute_penalty(objective, weights)


@kernel
def reevaluate(objective: PopulationLoss, weights: Pointer) -> float:
    return _sum_pairs(objective, weights) + _compute_penalty(objective, weights)


@kernel
def compute_error(objective: PopulationLoss, weights: Pointer) -> float:
    for unit in range(objective.n):
        _set_direction(objective, unit, offset_pointer(weights, unit * (objective.input_dim + 1)))
    for unit in range(objective.n):
        _fill_pairs(objective, unit)
    return _sum_pairs(objective, weights)


@kernel
def _sum_pairs(objective: PopulationLoss, weights: Pointer) -> float:
    """E, or 0 if it is below its rounding error. The terms cancel, so that error is absolute."""
    n, coefficients, factors = objective.n, objective.coefficients, objective.scratch
    for unit in range(n):
        coefficients[unit] = factors[unit] = weights[get_output_index(objective) + unit]
    for unit in range(n, objective.unit_count):
        factors[unit] = 2 * coefficients[unit]  # for the pairs in the teacher's rows
    sums = magnitudes = broadcast(0.0)
    for unit in range(n):
        for j in range(0, objective.unit_count, LANES):
            terms = load(objective.kernel_values[unit], j) * load(factors, j) * coefficients[unit]
            sums += terms
            magnitudes += abs(terms)
    teacher_term = objective.sums[_TEACHER_TERM]
    roundoff = _RELATIVE_ROUNDOFF * (reduce_sum(magnitudes) + teacher_term)
    error, objective.sums[_ROUNDOFF] = reduce_sum(sums) + teacher_term, roundoff
    return 0.0 if error < roundoff else error


@kernel
def _compute_penalty(objective: PopulationLoss, weights: Pointer) -> float:
    squares = 0.0
    if objective.weight_decay:
        # The fixed biases among these weights are 0.
        for k in range(get_output_index(objective) + objective.n * objective.train_output_weights):
            squares = fma(weights[k], weights[k], squares)
    return objective.weight_decay * squares


@inlined
def compute_zero_loss(objective: PopulationLoss) -> float:
    return objective.sums[_TEACHER_TERM]


@inlined
def get_absolute_roundoff(objective: PopulationLoss) -> float:
    return 2 * objective.sums[_ROUNDOFF]  # exceeds the jump of E to 0


@inlined
def is_exact_fit(objective: PopulationLoss, loss: float) -> bool:
    return loss < _EXACT_FIT_ATOL and loss < _EXACT_FIT_RTOL * objective.sums[_TEACHER_TERM]


@kernel
def fill_linear_gradient(objective: PopulationLoss, weights: Pointer, gradient: Pointer) -> None:
    """The gradient in (a, c)."""
    coefficients = objective.coefficients
    for unit in range(objective.n):
        slope = dot(objective.kernel_values[unit], coefficients, objective.unit_count)
        slope = 2 * fma(objective.weight_decay, coefficients[unit], slope)
        gradient[unit] = slope if objective.train_output_weights else 0.0
    gradient[objective.n] = 0.0


@kernel
def fill_gradient(objective: PopulationLoss, weights: Pointer, gradient: Pointer) -> None:
    input_dim, count = objective.input_dim, objective.unit_count
    coefficients, scaled_slopes = objective.coefficients, objective.scratch
    for unit in range(objective.n):
        for j in range(0, count, LANES):
            store(scaled_slopes, j, load(objective.other_slopes[unit], j) * load(coefficients, j))
        own_slope = dot(objective.own_slopes[unit], coefficients, count)
        first = unit * (input_dim + 1)
        for k in range(input_dim):
            slope = dot(scaled_slopes, objective.directions_by_input[k], count)
            slope = fma(own_slope, objective.directions[unit][k], slope)
            objective.unit_gradients[unit][k] = slope
            decay_slope = objective.weight_decay * weights[first + k]
            gradient[first + k] = 2 * fma(coefficients[unit], slope, decay_slope)
        gradient[first + input_dim] = 0.0
    fill_linear_gradient(objective, weights, offset_pointer(gradient, get_output_index(objective)))


@kernel
def reset_dead_units(objective: PopulationLoss, weights: Pointer, bound: float) -> bool:
    """Set w to exactly 0 in each ReLU unit that has nearly reached 0 and is still shrinking.

    The loss has a kink there, which blocks the steps of all weights. At 0 the unit has no gradient.
    """
    compute_error(objective, weights)
    coefficients, was_reset = objective.coefficients, False
    for unit in range(objective.n * objective.is_relu):
        a, first = coefficients[unit], unit * (objective.input_dim + 1)
        correlation = dot(objective.kernel_values[unit], coefficients, objective.unit_count)
        if 0 < objective.radii[unit] < _MAX_DEAD_RADIUS * abs(a) and a * correlation > 0:
            for k in range(objective.input_dim):
                weights[first + k] = 0.0
            was_reset = True
    return was_reset
