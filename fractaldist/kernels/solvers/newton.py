"""Damped Newton (Levenberg–Marquardt) descent, which also polishes the other solvers' results."""

import math
from typing import NamedTuple

from fractaldist.kernels.compilation import inlined, ir_inlined, kernel
from fractaldist.kernels.simd.lanes import clip, get_width, load, maximum, minimum, store
from fractaldist.kernels.simd.masks import Mask, is_any, where
from fractaldist.kernels.simd.memory import Pointer
from fractaldist.kernels.simd.vector_types import Real
from fractaldist.kernels.simd.vectors import compute_max_norm, copy, dot
from fractaldist.kernels.solvers.certificate import (
    MAX_CERTIFIED_STEP,
    compute_newton_distance,
    estimate_roundoff,
)
from fractaldist.kernels.solvers.interface import (
    Objective,
    evaluate,
    fill_acceleration_rhs,
    fill_derivatives,
    fill_linear_hessian,
    get_absolute_roundoff,
    is_exact_fit,
    reevaluate,
    refine_sketch,
    reset_dead_units,
)
from fractaldist.kernels.solvers.quadratic import (
    QuadraticModel,
    activate_weak_constraints,
    factorize_model,
    solve_constrained,
    solve_factorized_box_step,
)
from fractaldist.kernels.solvers.step_counter import INTERRUPTED, STEP_COUNT, begin_step
from fractaldist.kernels.solvers.workspace import (
    Workspace,
    build_approximate_model,
    solve_linear_subproblem,
)

FINAL_XTOL = 1e-7  # far below the certificate's, so that equal minima are easy to identify
SKETCH_XTOL = 0.3  # about the distance from a sketch's minimum to the true one

INITIAL_DAMPING = 0.1
WARM_START_DAMPING = 1e-5
_POLISH_DAMPING = 1e-7  # near a minimum; a higher one would take steps to decay
_MIN_DAMPING, _MAX_DAMPING = 1e-20, 1e100
MAX_STALLED_STEPS = 12  # steps that change the loss by no more than its rounding error
# With redundant units an exact fit approaches 0 sublinearly, so smaller reductions are stalls.
_MIN_EXACT_FIT_REDUCTION = 0.01
_FINAL_EXACT_STEPS = 3
_EXTRAPOLATED_STEPS = 8  # a descent is expected to gain at most this many recent reductions

_STEPS_PER_STAGE = 80
MIN_SKETCH_COMPRESSION = 8  # the samples per point from which polishing on a sketch saves time
# In a valley, the residual terms make the Hessian indefinite, which requires heavy damping, but
# Gauss–Newton steps underestimate how far a unit can sharpen. Half of the terms is fastest. At a
# higher damping, halving them would change the valley, and raise the mean loss by up to 2%.
_VALLEY_DAMPING = 1e-4
_VALLEY_RESIDUAL_FRACTION = 0.5

MIN_ACCELERATED_UNITS = 5  # with fewer, the acceleration costs more than the steps that it saves
_MIN_ACCELERATED_STEP = 0.01  # likewise for a shorter step
_MAX_ACCELERATION_RATIO = 0.5  # of the correction to the step; beyond it the expansion is invalid


class NewtonOptions(NamedTuple):
    exact: bool
    """False gives the natural gradient: the Gauss–Newton matrix, with no sketch or acceleration."""
    warm_start: bool = False
    """Whether the start is near a minimum, so that a sketch could only lead away from it."""


@kernel
def descend(options: NewtonOptions, work: Workspace) -> float:
    objective, weights, size = work.objective, work.weights, work.model.size
    if not options.exact:
        sketch, damping = objective, INITIAL_DAMPING
    elif options.warm_start:
        sketch, damping = objective, WARM_START_DAMPING
    elif work.counter.state[STEP_COUNT]:  # after a descent in a batch, or the shift test
        sketch, damping = objective, _POLISH_DAMPING
    else:
        start = work.scratch[0]
        copy(weights, start, size)
        sketch = _descend_on_sketches(work)
        damping = _POLISH_DAMPING if work.counter.state[STEP_COUNT] else INITIAL_DAMPING
        accept_if_lower(objective, start, weights)
    return polish_weights(work, sketch, options.exact, damping)


@kernel
def accept_if_lower(objective: Objective, candidate: Pointer, weights: Pointer) -> None:
    """A descent on a sketch can raise the loss, if it starts within `SKETCH_XTOL` of a minimum."""
    if evaluate(objective, candidate) <= evaluate(objective, weights):
        copy(candidate, weights, objective.size)


@ir_inlined
def _descend_on_sketches(work: Workspace) -> Objective:
    """Descend in stages, on sketches that are refined as the units sharpen. Return the last."""
    objective, state = work.objective, work.counter.state
    sketch, max_steps = objective, _STEPS_PER_STAGE + objective.n
    work.last_damping[0] = INITIAL_DAMPING
    for _ in range(2 * objective.n + 2):
        sketch, approximation = refine_sketch(
            objective, work.sketch_buffer, sketch, work.weights, work.model.bound
        )
        if sketch.N == objective.N:
            break
        first_step = state[STEP_COUNT]
        minimize_loss(
            work, approximation, True, work.last_damping[0], SKETCH_XTOL, max_steps, math.inf
        )
        if state[STEP_COUNT] - first_step <= max_steps:
            break
    return sketch


@ir_inlined
def polish_weights(work: Workspace, sketch: Objective, exact: bool, damping: float) -> float:
    """Descend as far as float64 allows. Return the loss, with its exact model in `work.model`."""
    objective = work.objective
    if MIN_SKETCH_COMPRESSION * sketch.N < objective.N:
        max_steps = _STEPS_PER_STAGE * objective.n
        minimize_loss(work, sketch, True, damping, MAX_CERTIFIED_STEP, max_steps, math.inf)
        damping = work.last_damping[0]
    for restarts in range(objective.n + 1):
        loss = minimize_loss(
            work, objective, exact, damping, FINAL_XTOL, work.counter.budget, math.inf
        )
        if not exact:  # JᵀJ lacks the curvature between equal units, so it stops slightly early
            return minimize_loss(
                work, objective, True, WARM_START_DAMPING, FINAL_XTOL, _FINAL_EXACT_STEPS, math.inf
            )
        if restarts == objective.n or work.counter.state[INTERRUPTED]:
            break
        if not reset_dead_units(objective, work.weights, work.model.bound):
            break
    return loss


@kernel
def minimize_loss(
    work: Workspace,
    objective: Objective,
    exact: bool,
    damping: float,
    xtol: float,
    max_steps: int,
    max_loss: float,
) -> float:
    """Descend until within `xtol` of a minimum, or stalled. Return the loss; fill `work.model`.

    It abandons the descent, with a stale model, once extrapolation shows that the loss will stay
    above `max_loss`.
    """
    model, linear_model, weights, trial = work.model, work.linear_model, work.weights, work.trial
    fraction = get_residual_fraction(damping, xtol) if exact else 0.0
    loss = build_approximate_model(objective, weights, fraction, model, linear_model.hessian)
    recent_reduction = loss - max_loss
    stalled_steps, use_acceleration = 0, exact and objective.n >= MIN_ACCELERATED_UNITS
    is_modified = False  # whether `model` differs from the Taylor expansion of the loss
    for _ in range(max_steps + 1):
        if stalled_steps == MAX_STALLED_STEPS or not begin_step(work.counter, weights, model.size):
            break
        damping, is_definite, has_weak_constraints = factorize_damped(model, weights, damping)
        is_modified |= has_weak_constraints
        if not is_definite:
            break
        predicted_reduction = solve_factorized_box_step(model, weights, damping, trial, is_definite)
        accelerated = add_geodesic_acceleration(
            objective, model, weights, trial, work.scratch[2], use_acceleration
        )
        trial_loss = evaluate_trial(objective, trial, damping, exact, linear_model)
        is_accepted, may_terminate, damping, stalled_steps = assess_step(
            objective, model, loss, trial_loss, predicted_reduction, damping, stalled_steps, xtol
        )
        if not is_accepted:
            if use_acceleration:
                evaluate(objective, weights)  # replaces the values that `trial` left in the cache
            continue
        recent_reduction = max(loss - trial_loss, recent_reduction / 2)
        loss, is_modified = trial_loss, accelerated
        copy(trial, weights, model.size)
        if loss - _EXTRAPOLATED_STEPS * recent_reduction > max_loss:
            break
        fraction = get_residual_fraction(damping, xtol) if exact else 0.0
        fill_derivatives(objective, weights, fraction, accelerated, model, linear_model.hessian)
        if may_terminate and compute_newton_distance(model, weights) < xtol:
            break
    work.last_damping[0] = damping
    if is_modified and xtol < SKETCH_XTOL:
        build_approximate_model(
            objective, weights, 1.0 if exact else 0.0, model, linear_model.hessian
        )
    return loss


@inlined
def factorize_damped(
    model: QuadraticModel, weights: Pointer, damping: Real
) -> tuple[Real, Mask, Mask]:
    """Raise `damping` until the damped Hessian has a factor.

    Returns the damping, whether that succeeded, and whether `activate_weak_constraints` did.
    """
    is_modified = damping < 0
    while True:
        is_definite, is_finite = (
            factorize_model(model, weights, 1.0, damping),
            damping < _MAX_DAMPING,
        )
        needs_retry = is_finite & ~is_definite
        if not is_any(needs_retry):
            return damping, is_finite & is_definite, is_modified
        was_activated = activate_weak_constraints(model, weights, needs_retry)
        damping = where(needs_retry & ~was_activated, 4 * damping, damping)
        is_modified = is_modified | was_activated


@inlined
def evaluate_trial(
    objective: Objective, trial: Pointer, damping: Real, exact: bool, linear_model: QuadraticModel
) -> Real:
    """The loss at `trial`. With `exact`, variable projection first moves its linear weights."""
    loss = evaluate(objective, trial)
    fill_linear_hessian(objective, linear_model.hessian)
    if not exact:
        return loss
    # The projection returns the step to the bottom of a curved valley. `2 * damping` limits the
    # linear weights' step, so that it does not jump to ±`bound`.
    solve_linear_subproblem(objective, trial, 2 * damping, linear_model)
    return reevaluate(objective, trial)


@inlined
def assess_step(
    objective: Objective,
    model: QuadraticModel,
    loss: Real,
    trial_loss: Real,
    predicted_reduction: Real,
    damping: Real,
    stalled_steps: Real,
    xtol: float,
) -> tuple[Mask, Mask, Real, Real]:
    """Whether to accept `model.step` and to test for termination; the new damping and stall count.

    The damping follows Nielsen's rule for the gain ratio, the actual over the predicted reduction.
    """
    reduction, absolute_roundoff = loss - trial_loss, get_absolute_roundoff(objective)
    roundoff = estimate_roundoff(loss) + absolute_roundoff
    is_exact = is_exact_fit(objective, loss)
    has_progress = reduction > where(is_exact, _MIN_EXACT_FIT_REDUCTION * loss + roundoff, roundoff)
    is_stalled = is_exact | (abs(predicted_reduction) < 100 * roundoff)
    stalled_steps = where(has_progress, 0, where(is_stalled, stalled_steps + 1, stalled_steps))
    # Along flat directions the gradient stays accurate where the loss cannot resolve a step.
    below_roundoff = (abs(predicted_reduction) < roundoff) & (reduction > -roundoff)
    is_accepted = (reduction > 0) | below_roundoff

    # The termination test costs a factorization, so it requires a small step and reduction.
    # Near a minimum, the damping term is a small part of the predicted reduction.
    radius = max(xtol, 10 * MAX_CERTIFIED_STEP)
    is_undamped = damping * dot(model.step, model.step, model.size) < predicted_reduction / 2
    may_terminate = is_accepted & (is_undamped | below_roundoff)
    may_terminate = may_terminate & (reduction < radius * trial_loss / 100 + roundoff)
    if is_any(may_terminate):
        may_terminate = may_terminate & (compute_max_norm(model.step, model.size) < 3 * radius)

    gain = 2 * minimum(reduction / abs(predicted_reduction), 1.0) - 1
    min_factor = where((damping < WARM_START_DAMPING) & (xtol == FINAL_XTOL), 0.1, 1 / 3)
    reduced = damping * maximum(1 - gain * gain * gain, min_factor)
    # Undamped, a step below the roundoff would move along a manifold of minima, and then off it.
    reduced = where(below_roundoff, maximum(damping * 0.01, math.sqrt(absolute_roundoff)), reduced)
    damping = where(is_accepted, maximum(reduced, _MIN_DAMPING), 4 * damping)
    return is_accepted, may_terminate, damping, stalled_steps


@inlined
def get_residual_fraction(damping: Real, xtol: float) -> Real:
    is_in_valley = (damping < _VALLEY_DAMPING) & (xtol == SKETCH_XTOL)
    return where(is_in_valley, _VALLEY_RESIDUAL_FRACTION, 1.0)


@inlined
def add_geodesic_acceleration(
    objective: Objective,
    model: QuadraticModel,
    weights: Pointer,
    end: Pointer,
    correction: Pointer,
    is_enabled: Mask,
) -> Mask:
    """Add the second-order correction of Transtrum and Sethna (2012) to the last step's `end`.

    Along a straight step the residual changes by J δ + r″/2. A second solve with the same factor
    finds the `correction` that best cancels r″/2. Returns whether that solve took place.
    """
    squared_norm = dot(model.step, model.step, model.size)
    is_used = is_enabled & (squared_norm >= _MIN_ACCELERATED_STEP * _MIN_ACCELERATED_STEP)
    if not (is_any(is_used) and fill_acceleration_rhs(objective, weights, model.step, model.rhs)):
        return is_used & False
    solve_constrained(model, correction)
    max_squared_norm = _MAX_ACCELERATION_RATIO * _MAX_ACCELERATION_RATIO * squared_norm
    is_valid = is_used & (dot(correction, correction, model.size) < max_squared_norm)
    for i in range(0, model.size, get_width(end)):
        corrected = clip(load(end, i) + load(correction, i), model.bound)
        store(end, i, where(is_valid, corrected, load(end, i)))
    return is_used
