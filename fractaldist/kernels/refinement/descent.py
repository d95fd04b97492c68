"""Damped Newton descent with double-double weights, whose two rows are the high and low parts."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fractaldist.kernels import StopSignal
from fractaldist.kernels.refinement.certificate import (
    compute_eigenvalue_margin,
    is_precise_minimum,
)
from fractaldist.kernels.refinement.elimination import solve_newton_system
from fractaldist.kernels.refinement.expansion import (
    PreciseLoss,
    compute_reduction,
    expand_loss,
    get_half_squares,
)
from fractaldist.kernels.simd.double_double import add
from fractaldist.schema import Floats

_MAX_STEPS = 30
_MAX_STALLED_STEPS = 5  # steps that change the loss by no more than its rounding error
_INITIAL_DAMPING, _MAX_DAMPING = 1e-20, 1e20  # per sample
_RELEASE_FRACTION = 0.01  # the relative step by which the gain of leaving a bound is estimated
_MIN_OUTPUT_RATIO = 0.5  # limits the lengthening of a unit's step where its |a| decreases
_MAX_UNPROJECTED_STEP = 1e-5  # after a shorter step, the linear weights are already optimal


class Descent(NamedTuple):
    weights: Floats
    """The end point, rounded to float64."""
    is_minimum: bool
    """Whether the end point is certified, before rounding."""
    relative_reduction: float


class _Step(NamedTuple):
    end: Floats
    length: float
    """The max norm."""
    predicted_reduction: float


def descend_precisely(
    objective: PreciseLoss,
    start: Floats,
    trainable: NDArray[np.bool_],
    bound: float,
    stop: StopSignal,
) -> Descent:
    """Descend from `start` until certified or stalled. The damping follows Nielsen's rule."""
    weights = np.array([start, np.zeros_like(start)])
    expansion = initial = expand_loss(objective, weights)
    initial_loss = get_half_squares(initial)
    roundoff = 1e-29 * np.abs(start).max() * math.sqrt(objective.N * initial_loss)
    linear = trainable & (np.arange(objective.size) >= objective.size - objective.n - 1)
    damping, stalled_steps, is_minimum = _INITIAL_DAMPING * objective.N, 0, False
    for _ in range(_MAX_STEPS):
        while damping < _MAX_DAMPING * objective.N and not stop.is_set():
            if step := _solve_box_step(objective, expansion, weights, trainable, bound, damping):
                break
            damping *= 8
        else:
            break
        trial = step.end
        if step.length > _MAX_UNPROJECTED_STEP:
            linear_expansion = expand_loss(objective, trial, linear_only=True)
            projection = _solve_box_step(objective, linear_expansion, trial, linear, bound, damping)
            trial = projection.end if projection else trial
        trial_expansion = expand_loss(objective, trial)
        reduction = compute_reduction(expansion, trial_expansion)
        is_stalled = abs(step.predicted_reduction) < roundoff
        if not reduction > (-roundoff if is_stalled else 0):
            damping *= 4
            continue
        gain = 1.0 if is_stalled else 2 * min(reduction / abs(step.predicted_reduction), 1.0) - 1
        damping *= 0.01 if is_stalled else max(0.1, 1 - gain * gain * gain)
        weights, expansion = trial, trial_expansion
        if step.length <= _MAX_UNPROJECTED_STEP:
            margin = compute_eigenvalue_margin(expansion, trainable & (np.abs(weights[0]) < bound))
            is_minimum = is_precise_minimum(
                objective, expansion, weights[0], trainable, bound, margin
            )
        stalled_steps = stalled_steps + 1 if is_stalled else 0
        if is_minimum or stalled_steps == _MAX_STALLED_STEPS:
            break
    return Descent(weights[0], is_minimum, compute_reduction(initial, expansion) / initial_loss)


def _solve_box_step(
    objective: PreciseLoss,
    expansion: Floats,
    weights: Floats,
    movable: NDArray[np.bool_],
    bound: float,
    damping: float,
) -> _Step | None:
    """A damped Newton step within the bounds, or None if its matrix is not positive definite.

    A multiplier is unreliable until the free weights have converged. So a weight leaves its bound
    only if that promises more than their step does. A bound that the step crosses becomes active.
    """
    values, shifts = weights[0], np.full(objective.size, damping)
    free = movable & (np.abs(values) < bound)
    newton = solve_newton_system(expansion, free, shifts)
    if newton:
        release_gains = _RELEASE_FRACTION * movable * newton.slopes * values
        if release_gains.max() > max(newton.reduction, 0):
            free[release_gains.argmax()] = True
            newton = solve_newton_system(expansion, free, shifts)
    blocked = np.zeros(objective.size, bool)
    bounds = np.zeros(objective.size)
    while newton and (crossing := np.flatnonzero(free & (abs(values + newton.step) > bound))).size:
        bounds[crossing] = np.copysign(bound, newton.step[crossing])
        steps_to_bound = (bounds - values) - weights[1]
        index = crossing[np.argmin(steps_to_bound[crossing] / newton.step[crossing])]
        free[index], blocked[index] = False, True
        newton = solve_newton_system(expansion, free, shifts, blocked * steps_to_bound)
    if not newton:
        return None
    change = _follow_valleys(objective, values, newton.step)
    end = np.array(add((values, weights[1]), (change, 0.0)))
    end[0] = np.where(blocked, bounds, np.where(movable, end[0].clip(-bound, bound), values))
    end[1, np.abs(end[0]) == bound] = 0
    predicted_reduction = newton.reduction + damping * math.fsum(np.square(newton.step)) / 2
    return _Step(end, float(np.abs(newton.step).max()), predicted_reduction)


def _follow_valleys(objective: PreciseLoss, weights: Floats, step: Floats) -> Floats:
    """`step`, with each unit's (w, θ) part divided by the factor by which its a grows.

    Then a · w and a · θ change linearly. The output of a cancelling pair depends on the sums of
    those products, so a long step stays in the pair's valley.
    """
    outputs = slice(-objective.n - 1, -1)
    a = weights[outputs]
    ratios = 1 + np.divide(step[outputs], a, out=np.zeros(objective.n), where=a != 0)
    divisors = np.repeat(np.maximum(ratios, _MIN_OUTPUT_RATIO), objective.input_dim + 1)
    return np.concatenate([step[: len(divisors)] / divisors, step[len(divisors) :]])
