"""A session of the search: restarts that each grow a network, anneal it, and polish its best."""

import math
from typing import NamedTuple

import numpy as np

from fractaldist.kernels import StopSignal
from fractaldist.kernels.activations import ACTIVATIONS
from fractaldist.kernels.compilation import kernel, register_kernels
from fractaldist.kernels.objective.samples import SampleLoss
from fractaldist.kernels.search.candidate import (
    CandidateNetwork,
    allocate_candidate,
    load_samples,
    reset_candidate,
)
from fractaldist.kernels.search.hops import (
    MAX_EXTRA_UNITS,
    propose_growth,
    propose_hop,
    try_hop,
    update_unit_penalty,
)
from fractaldist.kernels.search.incumbent import (
    Incumbent,
    allocate_incumbent,
    rank_status,
    set_incumbent,
)
from fractaldist.kernels.search.patch import Frame, Patch, allocate_patch, pack_units
from fractaldist.kernels.search.polish import approach_minimum
from fractaldist.kernels.simd.memory import Pointer, replace_field
from fractaldist.kernels.simd.vectors import copy
from fractaldist.kernels.solvers.certificate import MIN_RELATIVE_REDUCTION
from fractaldist.kernels.solvers.interface import evaluate
from fractaldist.kernels.solvers.newton import NewtonOptions
from fractaldist.kernels.solvers.session import run_session
from fractaldist.kernels.solvers.step_counter import (
    STEP_COUNT,
    StepCounter,
    allocate_counter,
    begin_step,
    reset_counter,
)
from fractaldist.kernels.solvers.workspace import Workspace, build_model
from fractaldist.kernels.streams import derive_key
from fractaldist.schema import Status
from fractaldist.weight_layout import WeightLayout

_PATCH_UNITS, _PATCH_POINTS = 10, 96
_MAX_GLOBAL_UNITS, _GLOBAL_POINTS = 5, 128  # up to this n, the patch is the entire network
_POLISH_STEPS_PER_UNIT = 2000
HOPS_STREAM = 2**62  # far beyond the indices that the initial weights and the shift test use


class SearchOptions(NamedTuple):
    """A step is a hop, so the session's budget sets the number of hops."""

    polish_steps: int | None = None

    def get_polish_steps(self, n: int) -> int:
        return self.polish_steps or _POLISH_STEPS_PER_UNIT * n


class SearchState(NamedTuple):
    """The memory that a search needs in addition to a `Workspace`."""

    network: CandidateNetwork
    patch: Patch
    min_radius: float
    round_count: int
    polish_options: NewtonOptions
    polish_counter: StepCounter
    rng_state: Pointer
    best_visited: Incumbent
    """The lowest of all visited networks, which the history records."""
    best_polished: Incumbent
    """The lowest of the polished networks, with preference for converged ones."""


def supports_patches(layout: WeightLayout, work: Workspace) -> bool:
    """Whether the units can be ordered along x, and a few of them descended separately."""
    is_curve = isinstance(work.objective, SampleLoss) and layout.input_dim == 1
    return is_curve and not layout.has_fixed_weights


def allocate_search(
    options: SearchOptions, work: Workspace, activation: str, stop: StopSignal
) -> SearchState:
    n, N, size = work.objective.n, work.objective.N, work.objective.size
    bound, weight_decay = work.model.bound, work.objective.weight_decay
    # A periodic unit never saturates, so its window is the entire curve.
    is_periodic = bool(ACTIVATIONS[activation].half_period)
    is_global = n <= _MAX_GLOBAL_UNITS
    point_count = min(N, (_GLOBAL_POINTS if is_global else _PATCH_POINTS) + is_periodic * 25 * n)
    patch_size = n if is_global else min(n - 1, _PATCH_UNITS)  # n − 1 allows a death move
    return SearchState(
        network=allocate_candidate(n + MAX_EXTRA_UNITS, N, activation, bound, weight_decay),
        patch=allocate_patch(
            patch_size, is_global, point_count, activation, bound, weight_decay, stop
        ),
        min_radius=math.inf if is_periodic else 0.0,
        # A small network gains more from restarts, and a large one from slow cooling.
        round_count=max(1, work.counter.budget // (4 * n + n**4 // 16)),
        polish_options=NewtonOptions(exact=True, warm_start=True),
        polish_counter=allocate_counter(size, options.get_polish_steps(n), stop),
        rng_state=np.zeros(1, np.uint64),
        best_visited=allocate_incumbent(size),
        best_polished=allocate_incumbent(size),
    )


@kernel
def _run_search(
    state: SearchState, work: Workspace, fixed_steps: bool, always_shift: bool
) -> tuple[float, int]:
    size, counter, best = work.model.size, work.counter, state.best_polished
    polish_work = replace_field(work, "counter", state.polish_counter)
    network = load_samples(state.network, work.objective)
    state.rng_state[0] = derive_key(work.key[0], HOPS_STREAM)
    # The initial weights are the first round's incumbent.
    loss, best_status = evaluate(work.objective, work.weights), Status.DIVERGED.value
    set_incumbent(state.best_visited, loss, work.weights, size)
    set_incumbent(best, math.inf, work.weights, size)
    for rounds_left in range(state.round_count, 0, -1):
        hop_count = (counter.budget - counter.state[STEP_COUNT]) // rounds_left
        _anneal_network(state, network, work, hop_count, loss)
        reset_counter(polish_work.counter)
        loss = approach_minimum(polish_work)
        # Only a network that can replace `best` needs a status.
        if loss < (1 - MIN_RELATIVE_REDUCTION) * best.loss[0] or rank_status(best_status):
            loss, status = run_session(state.polish_options, polish_work, fixed_steps, always_shift)
            if loss < state.best_visited.loss[0]:
                set_incumbent(state.best_visited, loss, work.weights, size)
            if (rank_status(status), loss) < (rank_status(best_status), best.loss[0]):
                set_incumbent(best, loss, work.weights, size)
                best_status = status
        if counter.stop_flag[0]:
            break
        loss = math.inf
    copy(best.weights, work.weights, size)
    loss = build_model(work.objective, work.weights, work.model, work.linear_model.hessian)
    return loss, best_status


register_kernels(SearchState, {run_session: _run_search})


@kernel
def _anneal_network(
    state: SearchState, network: CandidateNetwork, work: Workspace, hop_count: int, min_loss: float
) -> None:
    """Grow a network and anneal it. Store its lowest state with n units in `work.weights`."""
    patch_size, min_network_loss = state.patch.work.objective.n, math.inf
    n, size, unit_penalty, is_growing = work.objective.n, work.model.size, 1.0, True
    reset_candidate(network, patch_size)
    for step in range(hop_count):
        if not begin_step(work.counter, state.best_visited.weights, size):
            return
        if is_growing:
            hop = propose_growth(network, 0 if step else patch_size, state.rng_state)
        else:
            hop = propose_hop(
                network, n, patch_size, unit_penalty, step / hop_count, state.rng_state
            )
            unit_penalty = update_unit_penalty(unit_penalty, network.unit_count[0], n)
        try_hop(hop, network, state.patch, state.min_radius, state.rng_state)
        is_growing = is_growing and network.unit_count[0] < n
        # After growth, a network with fewer units is ignored: an empty unit would stall the polish.
        if (is_growing or network.unit_count[0] == n) and network.loss[0] < min_network_loss:
            min_network_loss = loss = network.loss[0]
            pack_units(network, 0, network.unit_count[0], Frame(0.0, 1.0), n, work.trial)
            work.trial[work.objective.bias_index] = network.bias[0]
            if network.unit_evaluator.N < work.objective.N:  # the network's loss is on bins
                loss = evaluate(work.objective, work.trial)
            if loss < min_loss:
                min_loss = loss
                copy(work.trial, work.weights, size)
            if loss < state.best_visited.loss[0]:
                set_incumbent(state.best_visited, loss, work.trial, size)
