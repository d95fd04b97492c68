"""Projected nonlinear conjugate gradient: Polak–Ribière directions and bounded line searches."""

import math
from typing import NamedTuple

from fractaldist.kernels.compilation import inlined, kernel
from fractaldist.kernels.simd.memory import Pointer
from fractaldist.kernels.simd.vectors import copy, dot, take_projected_step
from fractaldist.kernels.solvers.certificate import (
    compute_newton_distance,
    estimate_roundoff,
    has_negative_curvature,
)
from fractaldist.kernels.solvers.interface import (
    Objective,
    build_path_sketch,
    compute_curvature,
    compute_sharpness,
    evaluate,
    fill_gradient,
    get_absolute_roundoff,
    is_exact_fit,
)
from fractaldist.kernels.solvers.newton import FINAL_XTOL, minimize_loss
from fractaldist.kernels.solvers.quadratic import is_blocked
from fractaldist.kernels.solvers.step_counter import begin_step
from fractaldist.kernels.solvers.workspace import Workspace, build_model

_DEFAULT_MAX_STEP = 0.01
_SEARCHES_PER_CHECK = 100  # a termination check costs about five line searches
_MIN_SADDLE_CURVATURE = 1e-5  # negative curvature that the shift test can escape along
_MAX_SECANT_STEPS = 60


class ConjugateGradientOptions(NamedTuple):
    max_step: float
    tolerance: float


@kernel
def descend(options: ConjugateGradientOptions, work: Workspace) -> float:
    """Run line searches on a sketch, and polish with Newton's method on the full objective.

    The thesis stops at a change of the loss that float64 cannot resolve. Here the searches stop
    within `max_step` of a minimum, or when the loss stagnates.
    """
    model, weights, linear_hessian = work.model, work.weights, work.linear_model.hessian
    direction, steepest = work.scratch[0], work.scratch[1]
    for i in range(model.size):
        direction[i] = steepest[i] = 0.0
    sketch_tolerance = min(options.max_step / _DEFAULT_MAX_STEP, 1.0)
    sketch, max_sharpness, loss = work.objective, -1.0, math.inf
    while True:
        previous_loss = loss
        if compute_sharpness(sketch, weights) > max_sharpness:
            sketch, max_sharpness = build_path_sketch(
                work.objective, work.sketch_buffer, weights, model.bound, sketch_tolerance
            )
            previous_loss = math.inf
        loss = build_model(sketch, weights, model, linear_hessian)
        if compute_newton_distance(model, weights) <= min(options.max_step, _DEFAULT_MAX_STEP):
            break
        if is_exact_fit(sketch, loss):
            break
        roundoff = estimate_roundoff(loss) + get_absolute_roundoff(sketch)
        if not previous_loss - loss > 100 * roundoff + 1e-20:
            if has_negative_curvature(model, weights, _MIN_SADDLE_CURVATURE):
                return build_model(work.objective, weights, model, linear_hessian)
            break
        current_loss = loss
        for _ in range(_SEARCHES_PER_CHECK):
            if not begin_step(work.counter, weights, model.size):
                return build_model(work.objective, weights, model, linear_hessian)
            step_to_bound = _update_direction(
                weights, model.gradient, steepest, direction, model.bound, model.size
            )
            current_loss = _search_line(
                options, work, sketch, direction, step_to_bound, current_loss
            )
            if compute_sharpness(sketch, weights) > max_sharpness:
                break
    return minimize_loss(
        work, work.objective, True, 1e-12, FINAL_XTOL, work.counter.budget, math.inf
    )


@kernel
def _update_direction(
    weights: Pointer,
    gradient: Pointer,
    steepest: Pointer,
    direction: Pointer,
    bound: float,
    size: int,
) -> float:
    """Update the projected `steepest` descent and `direction`. Return the step size to a bound."""
    denominator = dot(steepest, steepest, size)
    numerator = 0.0
    for i in range(size):
        component = 0.0 if is_blocked(weights[i], -gradient[i], bound) else -gradient[i]
        numerator += component * (component - steepest[i])
        steepest[i] = component
    for beta in (numerator / denominator if denominator > 0 else 0.0, 0.0):
        step_to_bound = math.inf
        for i in range(size):
            component = steepest[i] + beta * direction[i]
            direction[i] = 0.0 if is_blocked(weights[i], component, bound) else component
            if direction[i] != 0:
                distance = math.copysign(bound, component) - weights[i]
                step_to_bound = min(step_to_bound, distance / component)
        # After a truncated search this can be an ascent direction. Then restart with beta = 0.
        if dot(direction, gradient, size) < 0:
            break
    return step_to_bound


@inlined
def _search_line(
    options: ConjugateGradientOptions,
    work: Workspace,
    objective: Objective,
    direction: Pointer,
    step_to_bound: float,
    loss: float,
) -> float:
    """Minimize along `direction` within `max_step` and the bounds, and return the new loss.

    This is a safeguarded secant method. Its first step uses the exact curvature, and most
    searches need no second.
    """
    weights, gradient, size = work.weights, work.model.gradient, work.model.size
    slope = dot(gradient, direction, size)
    if not slope < 0:
        return loss
    # Overshooting the bound by a relative 1e-9, and clipping, ends exactly at the bound.
    norm = math.sqrt(dot(direction, direction, size))
    max_length = min(step_to_bound * (1 + 1e-9), options.max_step / norm)
    curvature = compute_curvature(objective, weights, direction)
    roundoff = estimate_roundoff(loss) + get_absolute_roundoff(objective)
    low, high, previous_length = 0.0, math.inf, 0.0
    length = min(-slope / curvature, max_length) if curvature > 0 else max_length
    for _ in range(_MAX_SECANT_STEPS):
        take_projected_step(weights, length, direction, work.model.bound, work.trial, size)
        trial_loss = evaluate(objective, work.trial)
        fill_gradient(objective, work.trial, gradient)
        new_slope = dot(gradient, direction, size)
        curvature = (new_slope - slope) / (length - previous_length)
        slope, previous_length = new_slope, length
        increased = not trial_loss <= loss + roundoff
        converged = slope * slope <= 2 * curvature * options.tolerance * trial_loss
        if not increased and (converged or (slope <= 0 and length >= max_length)):
            break
        if increased or slope > 0:
            high = length
        else:
            low = length
        secant = min(length - slope / curvature, max_length) if curvature > 0 else max_length
        length = secant if low < secant < high else (low + min(high, max_length)) / 2
        if length == previous_length:
            break
    copy(work.trial, weights, size)
    return trial_loss
