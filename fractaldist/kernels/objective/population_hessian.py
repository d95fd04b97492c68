"""The Hessian of the population loss, and the rank test of its certificate.

For a pair of units u and v, let t = v̂ − û cos φ. Both ∂²K/∂u² and ∂²K/∂u∂v have the form

    α I + β û ûᵀ + γ (û tᵀ + t ûᵀ) + δ t tᵀ.

For ReLU, ‖t‖ = sin φ and δ is of the order 1 / sin φ. So the last term has the limit 0 for parallel
and antiparallel units, and no term cancels another near that limit.
"""

import math

from fractaldist.kernels.compilation import inlined, kernel
from fractaldist.kernels.objective.population import (
    PopulationLoss,
    fill_gradient,
    get_output_index,
)
from fractaldist.kernels.simd.lanes import fma, load, store
from fractaldist.kernels.simd.memory import Matrix, Pointer
from fractaldist.kernels.simd.vector_types import LANES
from fractaldist.kernels.simd.vectors import copy, take_projected_step
from fractaldist.kernels.solvers.certificate import MAX_CERTIFIED_STEP, compute_newton_distance
from fractaldist.kernels.solvers.quadratic import QuadraticModel, solve_reduced_system
from fractaldist.kernels.solvers.workspace import Workspace, build_model

Coefficients = tuple[float, float, float, float]

_MIN_SINE = 1e-15  # below it, t is rounding error
_MIN_EIGENVALUE = 1e-13  # over the largest diagonal entry; it exceeds the entries' rounding errors
_REFINEMENT_STEPS = 2


@kernel
def fill_linear_hessian(objective: PopulationLoss, hessian: Matrix) -> None:
    for unit in range(objective.n):
        for other in range(unit, objective.n):
            hessian[unit][other] = 2 * objective.kernel_values[unit][other]
        hessian[unit][unit] += 2 * objective.weight_decay


@kernel
def fill_derivatives(
    objective: PopulationLoss,
    weights: Pointer,
    residual_fraction: float,
    use_linearized: bool,
    model: QuadraticModel,
    linear_hessian: Matrix,
) -> None:
    """The terms with ∂²K/∂u² and with `unit_gradients` are the residual terms."""
    n, input_dim, hessian = objective.n, objective.input_dim, model.hessian
    coefficients, output_index = objective.coefficients, get_output_index(objective)
    fill_gradient(objective, weights, model.gradient)
    for row in range(objective.size):
        for j in range(0, objective.size, LANES):
            store(hessian[row], j, 0.0)
    for unit in range(n):
        first, direction = unit * (input_dim + 1), objective.directions[unit]
        for other in range(objective.unit_count):
            cosine, other_direction = objective.cosines[unit][other], objective.directions[other]
            for k in range(0, input_dim, LANES):
                tangent = fma(-cosine, load(direction, k), load(other_direction, k))
                store(objective.tangent, k, tangent)
            own_block, mixed_block = _compute_block_coefficients(objective, unit, other)
            factor = 2 * coefficients[unit] * coefficients[other]
            _add_block(objective, hessian, unit, unit, residual_fraction * factor, own_block)
            if unit <= other < n:
                _add_block(objective, hessian, unit, other, factor, mixed_block)
        for k in range(input_dim):
            row = hessian[first + k]
            row[first + k] += 2 * objective.weight_decay
            for other in range(n * objective.train_output_weights):
                slope = objective.other_slopes[unit][other] * objective.directions[other][k]
                slope = fma(objective.own_slopes[unit][other], direction[k], slope)
                row[output_index + other] = 2 * coefficients[unit] * slope
            row[output_index + unit] += 2 * residual_fraction * objective.unit_gradients[unit][k]
        for other in range(unit, n):
            hessian[output_index + unit][output_index + other] = linear_hessian[unit][other]


@inlined
def _compute_block_coefficients(
    objective: PopulationLoss, unit: int, other: int
) -> tuple[Coefficients, Coefficients]:
    """(α, β, γ, δ) of ∂²K/∂u², and of ∂²K/∂u∂v."""
    cosine, sine = objective.cosines[unit][other], objective.sines[unit][other]
    inverse_sine = 1 / sine if sine > _MIN_SINE else 0.0
    if objective.is_relu:
        own = objective.radii[other] * objective.inverse_radii[unit] / math.tau
        mixed = 1 / math.tau if own else 0.0  # a zero unit has no derivatives
        return (own * sine, -own * sine, 0.0, own * inverse_sine), (
            mixed * objective.supplements[unit][other],
            mixed * cosine * sine,
            mixed * sine,
            -mixed * cosine * inverse_sine,
        )
    slope, squared_inverse = objective.other_slopes[unit][other], inverse_sine * inverse_sine
    own, mixed = slope * objective.inverse_radii[unit], slope * objective.inverse_radii[other]
    own_block = -own * cosine, own * cosine, -own, own * cosine * squared_inverse
    return own_block, (mixed, -mixed, 0.0, -mixed * squared_inverse)


@inlined
def _add_block(
    objective: PopulationLoss,
    hessian: Matrix,
    unit: int,
    column_unit: int,
    factor: float,
    coefficients: Coefficients,
) -> None:
    """Add `factor` times a block to the rows of `unit`. The padding of û and t adds zeros."""
    input_dim, direction, tangent = (
        objective.input_dim,
        objective.directions[unit],
        objective.tangent,
    )
    alpha, beta, gamma, delta = coefficients
    first_row, first_column = unit * (input_dim + 1), column_unit * (input_dim + 1)
    for k in range(input_dim):
        row = hessian[first_row + k]
        direction_factor = factor * fma(beta, direction[k], gamma * tangent[k])
        tangent_factor = factor * fma(gamma, direction[k], delta * tangent[k])
        for j in range(0, input_dim, LANES):
            entries = fma(direction_factor, load(direction, j), load(row, first_column + j))
            store(row, first_column + j, fma(tangent_factor, load(tangent, j), entries))
    for k in range(input_dim):
        hessian[first_row + k][first_column + k] += factor * alpha


@kernel
def is_isolated_minimum(objective: PopulationLoss, work: Workspace) -> bool:
    """Whether the Hessian is still definite at the exact minimum near the certified `work.weights`.

    Scaling a ReLU unit, splitting it, or rotating the inputs that the teacher ignores can leave the
    loss constant. At a distance ε from such a manifold of minima, its zero eigenvalues are of the
    order ε and have either sign. Newton steps on a copy of the weights reduce ε to rounding error.
    """
    model, point, linear_hessian = work.model, work.trial, work.linear_model.hessian
    copy(work.weights, point, model.size)
    distance = compute_newton_distance(model, point)
    for _ in range(_REFINEMENT_STEPS):
        if distance <= MAX_CERTIFIED_STEP:
            take_projected_step(point, 1.0, model.step, model.bound, point, model.size)
            build_model(objective, point, model, linear_hessian)
            distance = compute_newton_distance(model, point)
    scale = 0.0
    for i in range(model.size):
        scale = max(scale, model.factor.free[i] * model.hessian[i][i])
    is_isolated = distance <= MAX_CERTIFIED_STEP and solve_reduced_system(
        model, 1.0, -scale * (_MIN_EIGENVALUE + distance)
    )
    build_model(objective, work.weights, model, linear_hessian)
    for unit in range(objective.n):
        if objective.radii[unit] <= MAX_CERTIFIED_STEP:  # ReLU has no Hessian at a zero unit
            return False
    return is_isolated
