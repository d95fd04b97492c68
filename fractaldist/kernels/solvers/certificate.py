"""Second-order optimality tests. Each reads the exact gradient and Hessian in `model`."""

import math

from fractaldist.kernels.compilation import kernel
from fractaldist.kernels.simd.memory import Pointer
from fractaldist.kernels.simd.vectors import compute_max_norm, dot
from fractaldist.kernels.solvers.quadratic import (
    QuadraticModel,
    find_active_constraints,
    solve_newton_step,
    solve_reduced_system,
)

MAX_CERTIFIED_STEP = 1e-4
MIN_RELATIVE_REDUCTION = 1e-9
"""A descent that lowers the loss by less has found no lower point."""

# Scaled to a unit diagonal, the Hessian of two equal units has a smallest eigenvalue within
# rounding of 0, about 2e-16, while true minima at n = 32 have eigenvalues as small as 9e-15.
_MIN_EIGENVALUE = 2e-15
_MIN_MULTIPLIER = 1e-15  # exceeds the rounding error of a gradient
_ROUNDOFF_LOSS = 1e-26  # below it, the residuals are rounding errors


@kernel
def estimate_roundoff(loss: float) -> float:
    """The rounding error of a loss whose residuals are accurate to about 1e-14."""
    return 1e-14 * math.sqrt(loss) + 1e-15 * loss + 1e-28


@kernel
def compute_newton_distance(model: QuadraticModel, weights: Pointer) -> float:
    """The max norm of the undamped Newton step of the free weights.

    It is infinite unless their Hessian is positive definite beyond rounding. H − τ diag(H) has
    a Cholesky factor if and only if H, scaled to a unit diagonal, has no eigenvalue below τ.
    """
    find_active_constraints(model, weights)
    while solve_reduced_system(model, 1 - _MIN_EIGENVALUE, 0.0):
        distance = compute_max_norm(model.step, model.size)
        if distance > MAX_CERTIFIED_STEP or not _free_weakly_active(model, weights, distance):
            return distance
    return math.inf


@kernel
def _free_weakly_active(model: QuadraticModel, weights: Pointer, distance: float) -> bool:
    """Free the weights whose bounds violate strict complementarity, and return whether any did.

    If a flat direction ends at a bound, the multiplier there is rounding error or incomplete
    convergence, and an active constraint would hide that direction. So multipliers are computed
    after the Newton step, where their error is of second order. Each term of that order has the
    step of a nonlinear weight as a factor.
    """
    tolerance = _MIN_MULTIPLIER + distance * compute_max_norm(model.step, model.nonlinear_count)
    freed = False
    for i in range(model.size):
        if model.trainable[i] and not model.factor.free[i]:
            slope = model.gradient[i]
            for j in range(model.size):
                slope += model.hessian[min(i, j)][max(i, j)] * model.step[j]
            if -math.copysign(1.0, weights[i]) * slope <= tolerance:
                model.factor.free[i], freed = 1.0, True
    return freed


@kernel
def is_minimum(model: QuadraticModel, weights: Pointer, loss: float, sample_count: int) -> bool:
    if not compute_newton_distance(model, weights) <= MAX_CERTIFIED_STEP:
        return False
    # An exact fit with more free weights than samples is singular, despite any rounding error.
    free_count = dot(model.factor.free, model.factor.free, model.size)
    return loss >= _ROUNDOFF_LOSS or not 0 < sample_count < free_count


@kernel
def has_negative_curvature(model: QuadraticModel, weights: Pointer, threshold: float) -> bool:
    """Whether the Hessian of the free weights has an eigenvalue below −threshold."""
    return not solve_newton_step(model, weights, 1.0, threshold)


@kernel
def compute_projected_gradient_norm(model: QuadraticModel, weights: Pointer) -> float:
    squares = 0.0
    find_active_constraints(model, weights)
    for i in range(model.size):
        slope = model.gradient[i] * model.factor.free[i]
        squares += slope * slope
    return math.sqrt(squares)
