"""The descent of a whole network to near its minimum, before a session certifies it on the samples.

It runs on a sketch where there is one, in stages, between which it rescales *clusters*: two or
three units with nearly equal (w, θ), whose large output weights a nearly cancel. A pair's output
depends only on a × separation, and a triple's on a × separation², so the loss falls by almost
nothing until |a| reaches the bound. Newton's method needs hundreds of steps for that curved valley.
"""

import math
from typing import NamedTuple

from fractaldist.kernels.compilation import ir_inlined, kernel
from fractaldist.kernels.objective.samples import (
    SampleLoss,
    compute_sharpness,
    get_unit,
    set_unit,
)
from fractaldist.kernels.objective.sketch import build_sketch
from fractaldist.kernels.search.patch import clip_weight
from fractaldist.kernels.simd.memory import Pointer
from fractaldist.kernels.simd.vectors import copy
from fractaldist.kernels.solvers.interface import evaluate, is_exact_fit
from fractaldist.kernels.solvers.newton import FINAL_XTOL, SKETCH_XTOL, minimize_loss
from fractaldist.kernels.solvers.step_counter import INTERRUPTED, STEP_COUNT
from fractaldist.kernels.solvers.workspace import Workspace

_INITIAL_DAMPING = 1e-6
_STEPS_PER_STAGE = 20
_MAX_FLAT_REDUCTION = 1e-5  # relative, in one stage. Below it, only flat valleys remain.
_MAX_FINAL_REDUCTION = 1e-8  # likewise, for the last stage
_MAX_WX_PER_PANEL = 2.0  # the change in w x across a panel of the sketch

_MIN_CLUSTER_GROWTH = 1.002  # of |a| in one stage
_MAX_IMBALANCE = 0.1  # the fraction of a cluster's largest |a| that the others do not cancel
_MAX_RESCALING_INCREASE = 1e-3  # of the loss, relative, for each cluster
# This times the increase is the damping that keeps clusters at the bound while other units adjust.
# With more, a step's reduction would be below the loss's rounding error, and the descent stall.
_DAMPING_PER_INCREASE = 1e-3


class _Neighbour(NamedTuple):
    """A unit whose `sign` · (w, θ) is offset by (dw, dtheta) from another's."""

    unit: int
    sign: float
    dw: float
    dtheta: float
    magnitude: float
    """|a|"""


@kernel
def approach_minimum(work: Workspace) -> float:
    """Descend until near a minimum, or until few steps are left. Return the loss on the samples."""
    objective, weights, size = work.objective, work.weights, work.model.size
    state, initial, stage_start = work.counter.state, work.scratch[0], work.scratch[1]
    copy(weights, initial, size)
    initial_loss = evaluate(objective, weights)
    # With SKETCH_XTOL, `minimize_loss` uses a Hessian that is faster in valleys, but not exact.
    sketch, max_sharpness, xtol = objective, -1.0, SKETCH_XTOL
    work.last_damping[0] = min_damping = _INITIAL_DAMPING
    while not state[INTERRUPTED] and state[STEP_COUNT] + 3 * _STEPS_PER_STAGE < work.counter.budget:
        if compute_sharpness(objective, weights) > max_sharpness:
            sketch, max_sharpness = _build_polish_sketch(work)
        copy(weights, stage_start, size)
        start_loss, max_step_count = evaluate(sketch, weights), state[STEP_COUNT] + _STEPS_PER_STAGE
        loss = _descend_one_stage(work, sketch, xtol)
        has_ended = state[STEP_COUNT] < max_step_count or is_exact_fit(sketch, loss)
        is_flat = start_loss - loss < _MAX_FLAT_REDUCTION * loss
        min_damping = min(min_damping, work.last_damping[0])
        if compute_sharpness(objective, weights) > max_sharpness or not (has_ended or is_flat):
            continue
        if is_flat:
            rescaled_loss = _try_rescale_clusters(work, sketch, stage_start, loss, min_damping)
            reduction = (loss if has_ended else start_loss) - rescaled_loss
            has_ended = reduction <= _MAX_FINAL_REDUCTION * loss
            # Rounding errors reject short steps at random, which has raised the damping.
            work.last_damping[0] = min_damping
        if has_ended:
            if xtol == FINAL_XTOL:
                break
            xtol = FINAL_XTOL
    loss = evaluate(objective, weights)
    if loss < initial_loss:
        return loss
    copy(initial, weights, size)  # the start was nearer to the minimum than the sketch's error
    return initial_loss


@ir_inlined
def _build_polish_sketch(work: Workspace) -> tuple[SampleLoss, float]:
    """A sketch, or else the samples, and the maximum |w| that it resolves."""
    objective = work.objective
    max_sharpness = min(2 * compute_sharpness(objective, work.weights) + 4, work.model.bound)
    span = objective.x[objective.N - 1] - objective.x[0]
    # A panel for each unit keeps the points well above the weights in number.
    panel_count = int(min(span * max_sharpness / _MAX_WX_PER_PANEL, objective.N)) + objective.n
    sketch = build_sketch(objective, work.sketch_buffer, panel_count)
    return sketch, max_sharpness if sketch.N < objective.N else math.inf


@kernel
def _descend_one_stage(work: Workspace, sketch: SampleLoss, xtol: float) -> float:
    damping = work.last_damping[0]
    return minimize_loss(work, sketch, True, damping, xtol, _STEPS_PER_STAGE - 1, math.inf)


@ir_inlined
def _try_rescale_clusters(
    work: Workspace, sketch: SampleLoss, previous: Pointer, loss: float, damping: float
) -> float:
    """Rescale the growing clusters, if one stage then ends below `loss`. Return the new loss."""
    weights, trial, unscaled, size = work.weights, work.trial, work.scratch[3], work.model.size
    copy(weights, unscaled, size)
    rescaled_loss, has_moved = loss, False
    for unit in range(sketch.n):
        copy(weights, trial, size)
        if not rescale_cluster(trial, previous, sketch.n, unit, work.model.bound):
            continue
        # Rescaling changes the output of units that do not cancel, or are far apart.
        trial_loss = evaluate(sketch, trial)
        if trial_loss - rescaled_loss < _MAX_RESCALING_INCREASE * loss:
            rescaled_loss, has_moved = trial_loss, True
            copy(trial, weights, size)
    if has_moved:
        work.last_damping[0] = max(damping, _DAMPING_PER_INCREASE * (rescaled_loss - loss))
        rescaled_loss = _descend_one_stage(work, sketch, FINAL_XTOL)
    if rescaled_loss < loss:
        return rescaled_loss
    copy(unscaled, weights, size)
    return loss


@kernel
def rescale_cluster(weights: Pointer, previous: Pointer, n: int, unit: int, bound: float) -> bool:
    """Move `unit` and its one or two nearest units along their valley, until its |a| is `bound`.

    Returns False, without a move, unless its |a| has grown since `previous` and balances theirs.
    """
    w, theta, a = get_unit(weights, n, unit)
    if not _MIN_CLUSTER_GROWTH * abs(get_unit(previous, n, unit)[2]) < abs(a) < bound < math.inf:
        return False
    first = _find_neighbour(weights, n, unit, unit)
    second, growth = _find_neighbour(weights, n, unit, first.unit), bound - abs(a)
    if 0 <= abs(a) - first.magnitude < _MAX_IMBALANCE * abs(a):
        # Both units move towards their midpoint.
        fraction = growth / (abs(a) + first.magnitude + 2 * growth)
        w, theta = w + fraction * first.dw, theta + fraction * first.dtheta
        factor = 1 - 2 * fraction
        _move_neighbour(weights, n, first, w, theta, factor, first.magnitude + growth, bound)
    elif abs(abs(a) - first.magnitude - second.magnitude) < _MAX_IMBALANCE * abs(a):
        total = first.magnitude + second.magnitude
        scale = 1 + growth / total
        factor = 1 / math.sqrt(scale)
        # A common shift of the outer units preserves their sum of |a| × offset.
        shift = (1 / scale - factor) / total
        outer_w = w + shift * (first.magnitude * first.dw + second.magnitude * second.dw)
        outer_theta = theta + shift * (
            first.magnitude * first.dtheta + second.magnitude * second.dtheta
        )
        for outer in (first, second):
            magnitude = scale * outer.magnitude
            _move_neighbour(weights, n, outer, outer_w, outer_theta, factor, magnitude, bound)
    else:
        return False
    w, theta = clip_weight(w, bound), clip_weight(theta, bound)
    set_unit(weights, n, unit, w, theta, math.copysign(bound, a))
    return True


@kernel
def _find_neighbour(weights: Pointer, n: int, unit: int, excluded: int) -> _Neighbour:
    """The unit whose ±(w, θ) is nearest to that of `unit`. If there is none, its |a| is NaN."""
    w, theta, _ = get_unit(weights, n, unit)
    nearest, min_distance = _Neighbour(unit, 1.0, 0.0, 0.0, math.nan), math.inf
    for other in range(n):
        other_w, other_theta, a = get_unit(weights, n, other)
        sign = math.copysign(1.0, w * other_w + theta * other_theta)
        dw, dtheta = sign * other_w - w, sign * other_theta - theta
        if other != unit and other != excluded and abs(dw) + abs(dtheta) < min_distance:
            nearest = _Neighbour(other, sign, dw, dtheta, abs(a))
            min_distance = abs(dw) + abs(dtheta)
    return nearest


@kernel
def _move_neighbour(
    weights: Pointer,
    n: int,
    neighbour: _Neighbour,
    w: float,
    theta: float,
    factor: float,
    magnitude: float,
    bound: float,
) -> None:
    """Place `neighbour` at `factor` times its offset from (w, θ), with |a| = `magnitude`."""
    w = clip_weight(neighbour.sign * (w + factor * neighbour.dw), bound)
    theta = clip_weight(neighbour.sign * (theta + factor * neighbour.dtheta), bound)
    a = math.copysign(min(magnitude, bound), get_unit(weights, n, neighbour.unit)[2])
    set_unit(weights, n, neighbour.unit, w, theta, a)
