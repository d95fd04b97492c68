"""Basin hopping on the whole network, which needs only the solvers' interface to its objective.

A hop redraws the hidden weights of a few units and descends. It is accepted by the Metropolis rule,
at a temperature that falls to 0. Each new lowest network is polished and certified.
"""

import math
from typing import NamedTuple

import numpy as np

from fractaldist.kernels import StopSignal
from fractaldist.kernels.compilation import kernel, register_kernels
from fractaldist.kernels.search.hops import fit_linear_weights
from fractaldist.kernels.search.incumbent import (
    Incumbent,
    allocate_incumbent,
    rank_status,
    set_incumbent,
)
from fractaldist.kernels.search.patch import clip_weight
from fractaldist.kernels.search.session import HOPS_STREAM, SearchOptions
from fractaldist.kernels.simd.elementary import exp, log
from fractaldist.kernels.simd.memory import Pointer, replace_field
from fractaldist.kernels.simd.vectors import compute_max_norm, copy
from fractaldist.kernels.solvers.interface import is_exact_fit
from fractaldist.kernels.solvers.newton import SKETCH_XTOL, NewtonOptions, minimize_loss
from fractaldist.kernels.solvers.session import run_session
from fractaldist.kernels.solvers.step_counter import (
    STEP_COUNT,
    StepCounter,
    allocate_counter,
    begin_step,
    reset_counter,
)
from fractaldist.kernels.solvers.workspace import Workspace, build_model
from fractaldist.kernels.streams import derive_key, draw_fraction
from fractaldist.schema import Status
from fractaldist.weight_layout import WeightLayout

# Temperatures and margins are multiples of loss / n, about the reduction by one more unit.
_INITIAL_TEMPERATURE = 0.15
# The stages of a descent, as in `hops`: (initial damping, xtol, max_steps, margin).
_STAGES = ((1e-4, SKETCH_XTOL, 10, 0.6), (1e-4, SKETCH_XTOL, 15, 0.15), (1e-5, 0.02, 30, 0.0))
_MIN_RELATIVE_GAIN = 1e-6  # a network that is lower by less than this is not polished

_EXTRA_MOVE_PROBABILITY = 0.35  # the number of moved units is geometric with this parameter
_PROPOSAL_COUNT = 4  # each moved unit is the best of this many
_CLUSTER_PROBABILITY, _CLUSTER_RADIUS = 0.25, 0.3  # of a start near another unit
_LOG_SHARPNESS_RANGE = 1.5  # the scale of w is log-uniform over this many e-folds


class WholeNetworkState(NamedTuple):
    """The memory that a search needs in addition to a `Workspace`."""

    input_dim: int
    descent_counter: StepCounter
    rng_state: Pointer
    current: Incumbent
    """The state of the Markov chain."""
    best: Incumbent
    """The lowest of the polished networks, with preference for converged ones."""


def allocate_whole_network_search(
    options: SearchOptions, layout: WeightLayout, stop: StopSignal
) -> WholeNetworkState:
    return WholeNetworkState(
        input_dim=layout.input_dim,
        descent_counter=allocate_counter(layout.size, options.get_polish_steps(layout.n), stop),
        rng_state=np.zeros(1, np.uint64),
        current=allocate_incumbent(layout.size),
        best=allocate_incumbent(layout.size),
    )


@kernel
def _run_search(
    state: WholeNetworkState, work: Workspace, fixed_steps: bool, always_shift: bool
) -> tuple[float, int]:
    size, counter, best, current = work.model.size, work.counter, state.best, state.current
    descent = replace_field(work, "counter", state.descent_counter)
    state.rng_state[0] = derive_key(work.key[0], HOPS_STREAM)
    set_incumbent(best, math.inf, work.weights, size)
    set_incumbent(current, math.inf, work.weights, size)
    best_status, min_loss = Status.DIVERGED.value, math.inf
    while begin_step(counter, best.weights, size):
        is_first, loss = counter.state[STEP_COUNT] == 1, 0.0
        if not is_first:
            loss = _try_hop(state, descent, counter.state[STEP_COUNT] / counter.budget)
            if math.isnan(loss):
                continue
        # Until a polished network has converged, every accepted hop is polished.
        if loss < (1 - _MIN_RELATIVE_GAIN) * min_loss or rank_status(best_status):
            reset_counter(descent.counter)
            options = NewtonOptions(True, not is_first)
            loss, status = run_session(options, descent, fixed_steps, always_shift)
            min_loss = min(min_loss, loss)
            if (rank_status(status), loss) < (rank_status(best_status), best.loss[0]):
                set_incumbent(best, loss, work.weights, size)
                best_status = status
            if not rank_status(status) and is_exact_fit(work.objective, loss):
                break
        set_incumbent(current, loss, work.weights, size)
    copy(best.weights, work.weights, size)
    loss = build_model(work.objective, work.weights, work.model, work.linear_model.hessian)
    return loss, best_status


register_kernels(WholeNetworkState, {run_session: _run_search})


@kernel
def _try_hop(state: WholeNetworkState, work: Workspace, progress: float) -> float:
    """Hop from `state.current` to `work.weights`. Return the loss, or NaN if it is rejected."""
    n, rng_state, loss = work.objective.n, state.rng_state, state.current.loss[0]
    gain, temperature = loss / n, _INITIAL_TEMPERATURE * math.sqrt(1 - progress)
    max_loss = loss - gain * temperature * log(1 - draw_fraction(rng_state))
    copy(state.current.weights, work.weights, work.model.size)
    for _ in range(n):
        _redraw_unit(work, state.input_dim, int(draw_fraction(rng_state) * n), rng_state)
        if draw_fraction(rng_state) >= _EXTRA_MOVE_PROBABILITY:
            break
    reset_counter(work.counter)
    for damping, xtol, max_steps, margin in _STAGES:
        loss = minimize_loss(work, work.objective, True, damping, xtol, max_steps, math.inf)
        if not loss < max_loss + margin * gain:
            return math.nan
    return loss


@kernel
def _redraw_unit(work: Workspace, d: int, unit: int, rng_state: Pointer) -> None:
    """Give a unit the best of a few random (w, θ), on the scale of the other units' weights."""
    model, initial, trial, n = work.model, work.candidate, work.trial, work.objective.n
    first, a, min_loss = (d + 1) * unit, (d + 1) * n + unit, math.inf
    copy(work.weights, initial, model.size)
    if model.trainable[a]:
        initial[a] = 0.0
    max_scale = min(1.5 * compute_max_norm(initial, (d + 1) * n), model.bound)
    for _ in range(_PROPOSAL_COUNT):
        copy(initial, trial, model.size)
        scale, theta = max_scale * exp(-_LOG_SHARPNESS_RANGE * draw_fraction(rng_state)), 0.0
        for k in range(first, first + d):
            trial[k] = scale * (2 * draw_fraction(rng_state) - 1)
            theta += trial[k] * (2 * draw_fraction(rng_state) - 1)  # centres it in [−1, 1]^d
        trial[first + d] = theta
        other = (d + 1) * int(draw_fraction(rng_state) * n)
        is_clustered = draw_fraction(rng_state) < _CLUSTER_PROBABILITY
        for k in range(d + 1):
            weight = trial[first + k]
            if is_clustered:
                weight = initial[other + k] + _CLUSTER_RADIUS * weight
            is_trainable = model.trainable[first + k]
            trial[first + k] = clip_weight(weight, model.bound) if is_trainable else 0.0
        loss = fit_linear_weights(work, trial)
        if loss < min_loss:
            min_loss = loss
            copy(trial, work.weights, model.size)
