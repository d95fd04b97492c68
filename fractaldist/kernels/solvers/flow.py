"""Projected gradient flow, dW/dt = −∇loss within the bounds, by variable-step BDF4.

The equation is stiff, so the steps are implicit. A BDF step is a proximal step: it minimizes
loss + alpha · |W − anchor|² / 2, where alpha is the formula's leading coefficient. The predictor
extrapolates the path, the corrector is one Newton step, and its length estimates the local error.

Neighbouring paths separate at every saddle, and a larger network passes more saddles, until later.
So the tolerance is tighter at early times and with more units, and the integration is longer.
"""

import math
from typing import NamedTuple

from fractaldist.kernels.compilation import generic, inlined, kernel
from fractaldist.kernels.simd.lanes import broadcast, clip, fma, load, store
from fractaldist.kernels.simd.memory import Matrix, Pointer
from fractaldist.kernels.simd.vector_types import LANES, Lanes
from fractaldist.kernels.simd.vectors import axpy, compute_max_norm, copy, dot, take_projected_step
from fractaldist.kernels.solvers.certificate import has_negative_curvature
from fractaldist.kernels.solvers.interface import (
    Objective,
    build_path_sketch,
    compute_sharpness,
    evaluate,
    fill_derivatives,
    fill_gradient,
    fill_linear_hessian,
    get_absolute_roundoff,
    is_exact_fit,
    linearize_residual,
    reset_dead_units,
)
from fractaldist.kernels.solvers.newton import polish_weights
from fractaldist.kernels.solvers.quadratic import QuadraticModel, solve_box_step, solve_constrained
from fractaldist.kernels.solvers.step_counter import (
    INTERRUPTED,
    SNAPSHOT_COUNT,
    append_record,
    begin_step,
    get_next_record_time,
    has_new_snapshot,
)
from fractaldist.kernels.solvers.workspace import SCRATCH_ROWS, Workspace

_ORDER = 4
_ERROR_CONSTANT = 0.1  # BDF4's local error over the length of the correction
_MAX_LOCAL_ERROR = 0.015  # beyond it, one Newton step does not reliably solve the BDF equation
_INITIAL_DT = 0.01
_MAX_DT_RATIO = 1.28  # with sustained faster growth, BDF4 is unstable along flat directions
_MIN_VELOCITY = 1e-14
_DENSE_OUTPUT_XTOL = 1e-4
_MAX_NEGATIVE_CURVATURE = 1e-6  # of a converged path, near a manifold of minima
# The corrector has converged if its last step is below this fraction of its first, or below xtol.
_CORRECTOR_RTOL, _CORRECTOR_XTOL, _MAX_CORRECTOR_STEPS = 0.1, 1e-7, 3

# For n = 5 and bound = 10: the tolerance, the time from which it applies, and the end time.
_BASE_TOLERANCE, _BASE_TIME, _BASE_END_TIME = 0.015, 1e6, 3e6
# Beyond this weight, an error within tolerance can destroy the fit. Newton's method is monotone.
_MAX_WEIGHT = 1000.0

# Rows of `Workspace.scratch`. Rows 0 to _ORDER hold the path's divided differences. _LAGS has the
# time since each earlier step, and _ANCHOR_OFFSET the predicted weights minus the anchor.
_LAGS, _ANCHOR_OFFSET, _CORRECTED, _CORRECTION, _CORRECTOR_SCRATCH = range(_ORDER + 1, SCRATCH_ROWS)


class FlowOptions(NamedTuple):
    tolerance: float


@kernel
def _compute_tolerance_scale(n: int) -> float:
    """The local tolerance for n units, relative to that for five."""
    ratio = 5 / min(max(n, 5), 16)
    return ratio * ratio * ratio * ratio


@kernel
def _compute_end_time(tolerance: float, bound: float) -> float:
    """The time of the switch to Newton's method. It grows with `bound`, as sharp units are slow."""
    accuracy, width = min(max(_BASE_TOLERANCE / tolerance, 1.0), 1e4), min(max(bound / 10, 1), 100)
    return min(_BASE_END_TIME * accuracy * width * width * width, 1e13)


@kernel
def descend(options: FlowOptions, work: Workspace) -> float:
    weights, size, bound, counter = work.weights, work.model.size, work.model.bound, work.counter
    scale = _compute_tolerance_scale(work.objective.n)
    end_time = _compute_end_time(options.tolerance * scale, bound)
    sketch_tolerance = options.tolerance * scale / _BASE_TOLERANCE
    sketch, max_sharpness = build_path_sketch(
        work.objective, work.sketch_buffer, weights, bound, sketch_tolerance
    )
    _initialize_differences(work, sketch)
    _record_due_times(work, sketch)
    time, dt = 0.0, _INITIAL_DT
    while time < end_time and dt > 1e-100 and begin_step(counter, weights, size):
        if 0 < counter.time[0] < math.inf and has_new_snapshot(counter):
            snapshot = counter.snapshot_weights[counter.state[SNAPSHOT_COUNT] - 1]
            _compute_dense_output(work, sketch, 0.0, snapshot)
        if bound > _MAX_WEIGHT and compute_max_norm(weights, size) > _MAX_WEIGHT:
            break
        if compute_sharpness(sketch, weights) > max_sharpness:
            sketch, max_sharpness = build_path_sketch(
                work.objective, work.sketch_buffer, weights, bound, sketch_tolerance
            )
        time_scale = math.sqrt(math.sqrt((time + 1) / _BASE_TIME))
        tolerance = min(options.tolerance * min(scale * time_scale, 1), _MAX_LOCAL_ERROR)
        error_ratio = _attempt_step(work, sketch, dt, tolerance)
        if math.isnan(error_ratio):
            if compute_max_norm(work.scratch[1], size) < _MIN_VELOCITY:
                break  # at a saddle, which the shift test escapes from
            dt /= 2
            continue
        if error_ratio <= 1:
            _accept_step(work, dt)
            _record_due_times(work, sketch)
            time += dt
            if has_converged(sketch, work, time):
                break
        dt *= min(max(0.75 / math.sqrt(math.sqrt(error_ratio)), 0.2), _MAX_DT_RATIO)
    if not counter.state[INTERRUPTED]:
        counter.time[0] = math.inf
    return polish_weights(work, sketch, True, 1 / end_time)


@generic
@inlined
def has_converged(objective: Objective, work: Workspace, time: float) -> bool:
    """Whether to switch to Newton's method before the end time."""
    return False


@kernel
def is_below_roundoff(objective: Objective, work: Workspace, time: float) -> bool:
    """Whether the loss no longer resolves the path, which would then drift in flat directions."""
    model, velocity = work.model, work.scratch[1]
    if is_exact_fit(objective, evaluate(objective, work.weights)):
        return True
    if time * dot(velocity, velocity, model.size) > 100 * get_absolute_roundoff(objective):
        return False
    return not has_negative_curvature(model, work.weights, _MAX_NEGATIVE_CURVATURE)


@inlined
def _initialize_differences(work: Workspace, objective: Objective) -> None:
    """Start from the weights and their velocity, with all lags and higher differences at 0."""
    path, size = work.scratch, work.model.size
    for row in range(SCRATCH_ROWS):
        for i in range(0, size, LANES):
            store(path[row], i, 0.0)
    fill_gradient(objective, work.weights, work.model.gradient)
    copy(work.weights, path[0], size)
    axpy(-1.0, work.model.gradient, path[1], size)


@inlined
def _extrapolate_path(path: Matrix, dt: float, i: int) -> tuple[Lanes, Lanes]:
    """The position and velocity of weights i to i + LANES, `dt` after the last step."""
    position, velocity = load(path[_ORDER], i), broadcast(0.0)
    for order in range(_ORDER - 1, -1, -1):
        lag = dt + path[_LAGS][order]
        position, velocity = fma(lag, position, load(path[order], i)), fma(lag, velocity, position)
    return position, velocity


@inlined
def _attempt_step(work: Workspace, objective: Objective, dt: float, tolerance: float) -> float:
    """Predict and correct. Return the local error over `tolerance`, or NaN if correction fails."""
    path, predicted, size = work.scratch, work.trial, work.model.size
    alpha = 0.0
    for order in range(_ORDER):
        alpha += 1 / (dt + path[_LAGS][order])
    _predict_weights(path, work.model, dt, alpha, predicted)
    if not _correct_weights(
        objective, path, work.model, work.linear_model.hessian, alpha, predicted
    ):
        return math.nan
    if not refine_correction(objective, work, alpha):
        return math.nan
    correction = path[_CORRECTION]
    error_ratio = _ERROR_CONSTANT * math.sqrt(dot(correction, correction, size)) / tolerance
    if error_ratio <= 1:
        linearize_residual(objective, predicted, correction)
    return error_ratio


@inlined
def _predict_weights(
    path: Matrix, model: QuadraticModel, dt: float, alpha: float, predicted: Pointer
) -> None:
    """Extrapolate the path by `dt`, and store the result's offset from the anchor."""
    for i in range(0, model.size, LANES):
        position, velocity = _extrapolate_path(path, dt, i)
        store(predicted, i, clip(position, model.bound))
        store(path[_ANCHOR_OFFSET], i, fma(1 / alpha, velocity, load(predicted, i) - position))


@kernel
def _correct_weights(
    objective: Objective,
    path: Matrix,
    model: QuadraticModel,
    linear_hessian: Matrix,
    alpha: float,
    predicted: Pointer,
) -> bool:
    """Take a Newton step from `predicted`, or return False if H + alpha is not definite."""
    evaluate(objective, predicted)
    fill_linear_hessian(objective, linear_hessian)
    fill_derivatives(objective, predicted, 1.0, True, model, linear_hessian)
    axpy(alpha, path[_ANCHOR_OFFSET], model.gradient, model.size)
    if math.isnan(solve_box_step(model, predicted, alpha, path[_CORRECTED])):
        return False
    copy(path[_CORRECTED], path[_CORRECTION], model.size)
    axpy(-1.0, predicted, path[_CORRECTION], model.size)
    return True


@generic
@inlined
def refine_correction(objective: Objective, work: Workspace, alpha: float) -> bool:
    """Improve the corrector's first step, and return whether it converged.

    With the linearized residual, one step is enough. Other objectives use `iterate_corrector`.
    """
    return True


@kernel
def iterate_corrector(objective: Objective, work: Workspace, alpha: float) -> bool:
    """Repeat the corrector until it converges, for a step that was predicted at `work.trial`.

    Off the bottom of a curved valley, the exact Hessian misjudges the flat directions. The next
    predictor amplifies the error that one step leaves, and the path oscillates around a minimum.
    """
    path, model, linear_hessian = work.scratch, work.model, work.linear_model.hessian
    corrected, correction, scratch = path[_CORRECTED], path[_CORRECTION], path[_CORRECTOR_SCRATCH]
    size = model.size
    tolerance = max(_CORRECTOR_RTOL * compute_max_norm(correction, size), _CORRECTOR_XTOL)
    for iteration in range(_MAX_CORRECTOR_STEPS):
        if iteration:
            copy(corrected, scratch, size)
            if not _correct_weights(objective, path, model, linear_hessian, alpha, scratch):
                break
        # A chord step, which reuses the factorization, estimates the remaining error.
        axpy(1.0, correction, path[_ANCHOR_OFFSET], size)
        evaluate(objective, corrected)
        fill_gradient(objective, corrected, model.gradient)
        copy(model.gradient, model.rhs, size)
        axpy(alpha, path[_ANCHOR_OFFSET], model.rhs, size)
        solve_constrained(model, scratch)
        if compute_max_norm(scratch, size) <= tolerance:
            take_projected_step(corrected, -1.0, scratch, model.bound, corrected, size)
            copy(corrected, correction, size)
            axpy(-1.0, work.trial, correction, size)
            return True
    # No step converges across a kink, so the path restarts on it.
    if reset_dead_units(objective, work.weights, model.bound):
        evaluate(objective, work.weights)
        _initialize_differences(work, objective)
    return False


@inlined
def _accept_step(work: Workspace, dt: float) -> None:
    """Add the corrected weights to the divided differences."""
    path, lags, size = work.scratch, work.scratch[_LAGS], work.model.size
    for i in range(0, size, LANES):
        new = load(path[_CORRECTED], i)
        for order in range(_ORDER):
            old = load(path[order], i)
            store(path[order], i, new)
            new = (new - old) * (1 / (dt + lags[order]))
        store(path[_ORDER], i, new)
    for order in range(_ORDER - 1, 0, -1):
        lags[order] = lags[order - 1] + dt
    copy(path[0], work.weights, size)
    for i in range(size):
        if abs(work.weights[i]) >= work.model.bound:  # the velocity is discontinuous at a bound
            for order in range(1, _ORDER + 1):
                path[order][i] = 0.0
    work.counter.time[0] += dt


@inlined
def _record_due_times(work: Workspace, objective: Objective) -> None:
    """Record the weights at the times in `record_at` that the path has passed."""
    counter = work.counter
    while get_next_record_time(counter) <= counter.time[0] and counter.time[0] < math.inf:
        dt = get_next_record_time(counter) - counter.time[0]
        _compute_dense_output(work, objective, dt, append_record(counter))


@kernel
def _compute_dense_output(work: Workspace, objective: Objective, dt: float, point: Pointer) -> None:
    """Interpolate the path at `dt` ≤ 0, and iterate the corrector. The path is not changed.

    An error within tolerance does not change the basin, but raises the loss along a stiff mode.
    """
    path, model, last_dt = work.scratch, work.model, work.scratch[_LAGS][1]
    if not last_dt:
        copy(work.weights, point, model.size)
        return
    alpha, linear_hessian, correction = 2 / last_dt, work.linear_model.hessian, path[_CORRECTION]
    while alpha < math.inf:
        _predict_weights(path, model, dt, alpha, point)
        norm = math.inf
        while _correct_weights(objective, path, model, linear_hessian, alpha, point):
            axpy(1.0, correction, path[_ANCHOR_OFFSET], model.size)
            copy(path[_CORRECTED], point, model.size)
            norm, previous_norm = compute_max_norm(correction, model.size), norm
            if norm < _DENSE_OUTPUT_XTOL:
                return
            if not norm < previous_norm / 2:
                break
        alpha *= 4  # the corrector did not converge
