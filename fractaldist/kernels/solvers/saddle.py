"""Find a saddle of index 1 by minimum-mode following, and certify it.

Reflecting the gradient and the curvature along the Hessian's lowest mode turns a saddle into a
minimum. So the search takes damped Newton steps, and the certificate is that of a minimum.
"""

import math

from fractaldist.kernels.compilation import inlined, kernel
from fractaldist.kernels.simd.memory import Pointer
from fractaldist.kernels.simd.vectors import axpy, compute_max_norm, copy, dot
from fractaldist.kernels.solvers.certificate import (
    compute_newton_distance,
    compute_projected_gradient_norm,
    has_negative_curvature,
)
from fractaldist.kernels.solvers.cholesky import factorize, solve_ldl
from fractaldist.kernels.solvers.interface import (
    evaluate,
    fill_derivatives,
    fill_linear_hessian,
    reevaluate,
    zero_idle_units,
)
from fractaldist.kernels.solvers.quadratic import (
    QuadraticModel,
    find_active_constraints,
    solve_box_step,
)
from fractaldist.kernels.solvers.workspace import Workspace, build_model, solve_linear_subproblem
from fractaldist.schema import Status

_MAX_STEPS = 200
# Most failed searches oscillate at a bound, which they reach by ascent and leave by descent.
_MAX_REVERSALS = 10
# After this many steps without negative curvature, a new search is likely to succeed sooner.
_MAX_CONVEX_STEPS = 20  # for a bound up to 10, and in proportion to a larger one
_INITIAL_TRUST_RADIUS, _MIN_TRUST_RADIUS, _MAX_TRUST_RADIUS = 0.25, 1e-3, 1.5
_INITIAL_DAMPING, _MIN_DAMPING = 1e-4, 1e-13
_INITIAL_CURVATURE = -1e-5

_GTOL = 1e-11
_XTOL = 1e-6
_MIN_MULTIPLIER = 1e-14  # exceeds the rounding error of a gradient at cancelling output weights
_MIN_NEGATIVE_CURVATURE = 1e-10
# Absolute, since scaling to a unit diagonal would hide an idle unit's zero eigenvalue.
_MAX_ZERO_EIGENVALUE = 1e-13


@kernel
def find_saddle(work: Workspace, mode: Pointer) -> None:
    """Move `work.weights` by ascent along the lowest `mode`, and by descent along the others."""
    model, weights, size = work.model, work.weights, work.model.size
    step, previous_step = model.step, work.scratch[0]
    for i in range(size):
        # No symmetry makes this initial vector orthogonal to the lowest mode.
        mode[i], previous_step[i] = 1 / (i + 1.5), 0.0
    damping, radius, curvature = _INITIAL_DAMPING, _INITIAL_TRUST_RADIUS, _INITIAL_CURVATURE
    reversals, convex_steps, damping_divisor = 0, 0, 10.0
    for _ in range(_MAX_STEPS):
        damping, damping_divisor = max(damping / damping_divisor, _MIN_DAMPING), 10.0
        _build_projected_model(work, damping)
        for i in range(size):  # with interior weights only, reflection preserves the active set
            model.factor.free[i] = model.trainable[i] if abs(weights[i]) < model.bound else 0.0
        curvature = _find_lowest_mode(model, mode, curvature, 1e-3)
        convex_steps += curvature > 0
        if convex_steps > _MAX_CONVEX_STEPS * max(model.bound / 10, 1.0):
            return
        slope = dot(model.gradient, mode, size)
        axpy(-2 * slope, mode, model.gradient, size)
        # The ascent takes at most 0.7 of the radius, so that the other modes need little damping.
        _add_rank_one(model, mode, max(abs(curvature), abs(slope) / (0.7 * radius)) - curvature)
        while math.isnan(solve_box_step(model, weights, damping, work.trial)) or not (
            compute_max_norm(step, size) <= radius
        ):
            damping, damping_divisor = 4 * damping, 2.0  # the next step needs a similar damping
            if damping > 1e100:
                return
        copy(work.trial, weights, size)
        step_norm = compute_max_norm(step, size)
        if step_norm < 1e-9 or compute_projected_gradient_norm(model, weights) < _GTOL / 100:
            return
        norm_product = math.sqrt(dot(step, step, size) * dot(previous_step, previous_step, size))
        if dot(step, previous_step, size) < -norm_product / 2:
            radius = max(min(radius / 2, 2 * step_norm), _MIN_TRUST_RADIUS)
            reversals += 1
            if reversals > _MAX_REVERSALS:
                return
        else:
            radius = min(1.5 * radius, _MAX_TRUST_RADIUS)
        copy(step, previous_step, size)


@kernel
def certify_saddle(work: Workspace, mode: Pointer) -> int:
    """The status of `work.weights` as a minimum of the reflected loss. It refines `mode`.

    That is MINIMUM at a saddle, DEGENERATE at a singular saddle, and STALLED elsewhere. `mode` has
    a negative eigenvalue, and a rank-one update removes at most one. So if none is left after the
    reflection, the index is 1.
    """
    model, weights = work.model, work.weights
    zero_idle_units(work.objective, weights, _XTOL)
    build_model(work.objective, weights, model, work.linear_model.hessian)
    for i in range(model.size):  # an active constraint would hide a flat direction that ends there
        if abs(weights[i]) >= model.bound and abs(model.gradient[i]) < _MIN_MULTIPLIER:
            model.gradient[i] = 0.0
    find_active_constraints(model, weights)
    for i in range(model.size):
        mode[i] += 0.01 / (i + 1.5)  # `find_saddle` omits an idle unit's weights at a bound
    curvature = _INITIAL_CURVATURE
    for _ in range(4):  # each iteration moves the shift closer to the eigenvalue
        curvature = _find_lowest_mode(model, mode, curvature, 1e-15)
    if not curvature < -_MIN_NEGATIVE_CURVATURE:
        return Status.STALLED.value
    is_stationary = compute_projected_gradient_norm(model, weights) < _GTOL
    _add_rank_one(model, mode, -2 * curvature)
    if not has_negative_curvature(model, weights, -_MAX_ZERO_EIGENVALUE):
        distance = compute_newton_distance(model, weights)
        # Near a manifold of saddles, the zero eigenvalue grows in proportion to the distance.
        if distance <= _XTOL and not has_negative_curvature(model, weights, -distance / 100):
            return Status.MINIMUM.value
    elif is_stationary and not has_negative_curvature(model, weights, _MAX_ZERO_EIGENVALUE):
        return Status.DEGENERATE.value
    return Status.STALLED.value


@inlined
def _build_projected_model(work: Workspace, damping: float) -> None:
    """Solve for the linear weights, in which the loss is convex, and fill `work.model` there."""
    objective, linear_model, weights = work.objective, work.linear_model, work.weights
    evaluate(objective, weights)
    fill_linear_hessian(objective, linear_model.hessian)
    solve_linear_subproblem(objective, weights, damping, linear_model)
    reevaluate(objective, weights)
    fill_derivatives(objective, weights, 1.0, False, work.model, linear_model.hessian)


@kernel
def _find_lowest_mode(
    model: QuadraticModel, mode: Pointer, curvature: float, tolerance: float
) -> float:
    """Refine the free weights' lowest `mode` by inverse iteration, and return its eigenvalue."""
    size, iterate = model.size, model.step
    margin = abs(curvature) / 5 + _MAX_ZERO_EIGENVALUE
    while not factorize(model.factor, model.hessian, 1.0, margin - curvature):
        margin *= 4
        if not margin < 1e100:
            return math.nan
    for _ in range(12):
        copy(mode, model.rhs, size)
        solve_ldl(model.factor, model.rhs, iterate)
        overlap, squared_norm = dot(iterate, mode, size), dot(iterate, iterate, size)
        inverse_norm = 1 / math.sqrt(squared_norm)
        for i in range(size):
            mode[i] = iterate[i] * inverse_norm
        if overlap * overlap >= (1 - tolerance) * squared_norm:
            break
    return overlap / squared_norm - (margin - curvature)


@kernel
def _add_rank_one(model: QuadraticModel, mode: Pointer, curvature: float) -> None:
    """H += curvature · mode modeᵀ"""
    for i in range(model.size):
        axpy(curvature * mode[i], mode, model.hessian[i], model.size)
