"""Hops: remove some units near a position, add others there, and descend their patch.

To move a unit far in one hop, both its old and its new position must be well chosen, which is
rare. So birth and death moves add and remove single units, as in grand-canonical Monte Carlo, with
a penalty per unit that keeps their number near n.
"""

import math
from typing import NamedTuple

from fractaldist.kernels.compilation import ir_inlined, kernel
from fractaldist.kernels.objective.samples import get_unit, set_unit
from fractaldist.kernels.search.candidate import (
    CandidateNetwork,
    bisect_left,
    compute_centre,
    find_error_quantile,
    select_nearest_units,
    swap_units,
    try_replace_units,
)
from fractaldist.kernels.search.patch import (
    Frame,
    Patch,
    choose_frame,
    clip_weight,
    fill_patch,
    pack_units,
    rescale_bounds,
    unpack_units,
)
from fractaldist.kernels.simd.elementary import exp, log
from fractaldist.kernels.simd.memory import Pointer
from fractaldist.kernels.simd.vectors import copy
from fractaldist.kernels.solvers.interface import evaluate, fill_linear_hessian
from fractaldist.kernels.solvers.newton import SKETCH_XTOL, minimize_loss
from fractaldist.kernels.solvers.step_counter import reset_counter
from fractaldist.kernels.solvers.workspace import Workspace, solve_linear_subproblem
from fractaldist.kernels.streams import draw_fraction

MAX_EXTRA_UNITS = 16
"""The capacity of a `CandidateNetwork` beyond n units."""

# Temperatures and penalties are multiples of `Hop.gain_per_unit`.
_INITIAL_TEMPERATURE = 0.3
_PENALTY_PER_EXTRA_UNIT = 0.25
_PENALTY_ADAPTATION_RATE = 0.05  # the relative change per n hops, for each extra unit

_BIRTH_PROBABILITY = 0.25  # a death has the same probability
_EXTRA_MOVE_PROBABILITY = 0.45  # the number of moved units is geometric with this parameter
# If the patch is the whole network, new units are drawn over all x and are seldom close together,
# although the global minimum may be a cluster of units that nearly cancel.
_CLUSTER_PROBABILITY = 0.5
_MIN_CLUSTER_RADIUS, _MAX_CLUSTER_RADIUS = 0.05, 0.25  # as fractions of the window

# More proposals raise the acceptance rate, but also the rate of returns to the same minimum.
_GROWTH_PROPOSALS, _BIRTH_PROPOSALS, _DEATH_PROPOSALS, _MOVE_PROPOSALS = 12, 3, 4, 2

_INNER_FRACTION = 0.4  # of the window, where new units start, so that their neighbours are free
_MAX_RELATIVE_SHARPNESS = 8.0  # a new unit's maximum |w|, times the spacing of the units
_LOG_SHARPNESS_RANGE = 2.8  # |w| is log-uniform over this many e-folds
_MIN_CHANGE = 1e-4  # of `Hop.gain_per_unit`. A move that changes less has returned to its minimum.
_LINEAR_DAMPING = 1e-5  # regularizes a unit with (w, θ) = 0, whose output is collinear with c

# Margins are multiples of `Hop.gain_per_unit` above the acceptance threshold. A descent is
# abandoned when its extrapolated loss exceeds its margin, which allows for plateaus.
_PATCH_DAMPING, _MAX_PATCH_STEPS, _PATCH_MARGIN = 1e-5, 29, 0.6
# The lowest minima of a small network are clusters of cancelling units, at the end of long valleys.
# So a global patch is tested only after stages of (initial damping, xtol, max_steps, margin).
_STAGES = ((1e-4, SKETCH_XTOL, 14, 1.5), (1e-4, SKETCH_XTOL, 10, 0.4), (1e-5, 0.02, 5, 0.0))


class Hop(NamedTuple):
    position: float
    removed_count: int
    added_count: int
    proposal_count: int
    """Each new unit, or else the removed one, is the best of this many."""
    max_increase: float
    """The hop is accepted if the loss increases by less than this."""
    gain_per_unit: float
    """The expected reduction of the loss by one more unit."""
    clustered: bool
    """Whether the new units start close to a remaining unit, instead of around `position`."""


class _ProposalRegion(NamedTuple):
    """The range of samples in which new units are centred, and their maximum |w|."""

    start: int
    stop: int
    max_sharpness: float


@kernel
def propose_growth(network: CandidateNetwork, empty_count: int, rng_state: Pointer) -> Hop:
    """Add a unit at an x drawn from the squared residual, or initialize `empty_count` units."""
    position, loss = find_error_quantile(network, draw_fraction(rng_state)), network.loss[0]
    return Hop(position, empty_count, max(empty_count, 1), _GROWTH_PROPOSALS, math.inf, loss, False)


@kernel
def propose_hop(
    network: CandidateNetwork,
    n: int,
    patch_size: int,
    unit_penalty: float,
    progress: float,
    rng_state: Pointer,
) -> Hop:
    """A hop with a Metropolis threshold, at a temperature that reaches 0 at `progress` = 1."""
    count, gain = network.unit_count[0], unit_penalty * _estimate_total_gain(network) / n
    threshold = -_INITIAL_TEMPERATURE * math.sqrt(1 - progress) * log(1 - draw_fraction(rng_state))
    selector = draw_fraction(rng_state) if patch_size < n else 1.0
    if selector < _BIRTH_PROBABILITY and count < n + MAX_EXTRA_UNITS:
        max_increase = gain * (threshold - 1 - _PENALTY_PER_EXTRA_UNIT * (count - n + 0.5))
        position = find_error_quantile(network, draw_fraction(rng_state))
        return Hop(position, 0, 1, _BIRTH_PROPOSALS, max_increase, gain, False)
    position = compute_centre(network, network.units[int(draw_fraction(rng_state) * count)])
    if selector < 2 * _BIRTH_PROBABILITY and count > patch_size:
        max_increase = gain * (threshold + 1 + _PENALTY_PER_EXTRA_UNIT * (count - n - 0.5))
        return Hop(position, 1, 0, _DEATH_PROPOSALS, max_increase, gain, False)
    moved_count = 1
    while moved_count < patch_size and draw_fraction(rng_state) < _EXTRA_MOVE_PROBABILITY:
        moved_count += 1
    clustered = patch_size == n and draw_fraction(rng_state) < _CLUSTER_PROBABILITY
    return Hop(
        position, moved_count, moved_count, _MOVE_PROPOSALS, gain * threshold, gain, clustered
    )


@kernel
def _estimate_total_gain(network: CandidateNetwork) -> float:
    """About n times the reduction of the loss by one more unit.

    Where the loss falls as a power of n, that is the loss itself. On noise it is far less, since
    another unit explains no more of the variance than the average one so far.
    """
    loss = network.loss[0]
    return min(loss, max(network.target_variance[0] - loss, 0.0))


@kernel
def update_unit_penalty(unit_penalty: float, unit_count: int, n: int) -> float:
    """The penalty is relative to `_estimate_total_gain` / n. On a walk it tends to about β."""
    return unit_penalty * (1 + _PENALTY_ADAPTATION_RATE * (unit_count - n) / n)


@kernel
def try_hop(
    hop: Hop, network: CandidateNetwork, patch: Patch, min_radius: float, rng_state: Pointer
) -> None:
    """Apply `hop` to `network`, if the loss increases by less than `hop.max_increase`."""
    n, bias_index = patch.work.objective.n, patch.work.objective.bias_index
    x, N, unit_count = network.unit_evaluator.x, network.unit_evaluator.N, network.unit_count[0]
    selected_count = n - hop.added_count + hop.removed_count
    radius = max(select_nearest_units(network, hop.position, selected_count), min_radius)
    low, high = max(hop.position - radius, x[0]), min(hop.position + radius, x[N - 1])
    frame = choose_frame(network, selected_count, low, high)
    work = rescale_bounds(patch, frame, network.bound)
    bias = clip_weight(network.bias[0], work.model.bound)
    initial_loss = fill_patch(patch, network, selected_count, low, high, frame, bias)
    max_loss = initial_loss + frame.scale_factor * hop.max_increase

    if hop.added_count:
        pack_units(
            network, unit_count - selected_count, n - hop.added_count, frame, n, work.weights
        )
        work.weights[bias_index] = bias
    else:
        _remove_unit(work, network, frame, bias, hop.proposal_count)
    centre, half_width = hop.position, _INNER_FRACTION * radius
    if hop.clustered:
        excess = (_MAX_CLUSTER_RADIUS - _MIN_CLUSTER_RADIUS) * draw_fraction(rng_state)
        half_width = (high - low) * (_MIN_CLUSTER_RADIUS + excess)
        if hop.removed_count < unit_count:  # the removed units are in the last rows
            row = int(draw_fraction(rng_state) * (unit_count - hop.removed_count))
            centre = compute_centre(network, network.units[row])
    region = _ProposalRegion(
        bisect_left(x, N, centre - half_width),
        bisect_left(x, N, centre + half_width),
        min(_MAX_RELATIVE_SHARPNESS * n / (frame.scale_factor * (high - low)), work.model.bound),
    )
    for unit in range(n - hop.added_count, n):
        _add_unit(work, network, frame, region, unit, hop.proposal_count, rng_state)

    gain = frame.scale_factor * hop.gain_per_unit
    loss = _descend_patch(work, patch.is_global, max_loss, gain)
    is_unchanged = selected_count == n and abs(loss - initial_loss) < _MIN_CHANGE * gain
    if not loss < max_loss or (is_unchanged and hop.max_increase < math.inf):
        return
    # The patch's loss is approximate, so the acceptance test uses the samples.
    unpack_units(patch, frame, network.bound)
    bias = clip_weight(network.bias[0] - bias + work.weights[bias_index], network.bound)
    try_replace_units(network, selected_count, patch.units, n, bias, hop.max_increase)


@ir_inlined
def _descend_patch(work: Workspace, is_global: bool, max_loss: float, gain: float) -> float:
    """Return the final loss. Most descents cannot reach `max_loss`, and are abandoned early."""
    reset_counter(work.counter)
    if not is_global:
        cutoff = max_loss + _PATCH_MARGIN * gain
        return minimize_loss(
            work, work.objective, True, _PATCH_DAMPING, SKETCH_XTOL, _MAX_PATCH_STEPS, cutoff
        )
    for damping, xtol, max_steps, margin in _STAGES:
        loss = minimize_loss(work, work.objective, True, damping, xtol, max_steps, math.inf)
        if not loss < max_loss + margin * gain:
            break
    return loss


@kernel
def _remove_unit(
    work: Workspace, network: CandidateNetwork, frame: Frame, bias: float, proposal_count: int
) -> None:
    """Fill the patch with the selected units, omitting the least useful of the nearest ones."""
    n, last, min_loss = work.objective.n, network.unit_count[0] - 1, math.inf
    for proposal in range(min(proposal_count, n + 1)):
        swap_units(network.units, last, last - proposal)
        pack_units(network, last - n, n, frame, n, work.trial)
        work.trial[work.objective.bias_index] = bias
        loss = fit_linear_weights(work, work.trial)
        if proposal == 0 or loss < min_loss:
            min_loss = loss
            copy(work.trial, work.weights, work.model.size)


@kernel
def _add_unit(
    work: Workspace,
    network: CandidateNetwork,
    frame: Frame,
    region: _ProposalRegion,
    unit: int,
    proposal_count: int,
    rng_state: Pointer,
) -> None:
    """Give an empty unit of the patch the best of `proposal_count` random (w, θ)."""
    initial, trial, size, min_loss = work.candidate, work.trial, work.model.size, math.inf
    n, x, last = work.objective.n, network.unit_evaluator.x, network.unit_evaluator.N - 1
    copy(work.weights, initial, size)
    for _ in range(proposal_count):
        # Uniform in the sample index and not in x, so that new units follow the samples' density.
        index = region.start - 1 + draw_fraction(rng_state) * (region.stop - region.start + 1)
        left = max(min(int(index), last - 1), 0)
        position = x[left] + (index - left) * (x[min(left + 1, last)] - x[left])
        sharpness = region.max_sharpness * exp(-_LOG_SHARPNESS_RANGE * draw_fraction(rng_state))
        w = math.copysign(sharpness, draw_fraction(rng_state) - 0.5)
        theta = clip_weight(w * frame.scale_factor * (frame.origin - position), work.model.bound)
        copy(initial, trial, size)
        set_unit(trial, n, unit, w, theta, get_unit(initial, n, unit)[2])
        loss = fit_linear_weights(work, trial)
        if loss < min_loss:
            min_loss = loss
            copy(trial, work.weights, size)


@kernel
def fit_linear_weights(work: Workspace, weights: Pointer) -> float:
    """Solve for (a, c), in which the loss is quadratic, and return the loss there."""
    loss = evaluate(work.objective, weights)
    fill_linear_hessian(work.objective, work.linear_model.hessian)
    return loss - solve_linear_subproblem(
        work.objective, weights, _LINEAR_DAMPING, work.linear_model
    )
