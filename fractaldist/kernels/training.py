"""The entry points that run a solver from many initial weights."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fractaldist.kernels import Stopped, StopSignal
from fractaldist.kernels.activations import ACTIVATIONS
from fractaldist.kernels.batched_newton import Queue, iterate_queues, resume_session
from fractaldist.kernels.compilation import entry_point
from fractaldist.kernels.evaluation import compute_errors
from fractaldist.kernels.objective import allocate_objective_workspace, pack_targets, resolve_layout
from fractaldist.kernels.objective.grid_sketch import find_grid_sketch
from fractaldist.kernels.objective.samples import SampleLoss
from fractaldist.kernels.refinement.session import (
    EndPoint,
    Problem,
    find_unresolved_sessions,
    refine_session,
)
from fractaldist.kernels.search.session import SearchOptions, allocate_search, supports_patches
from fractaldist.kernels.search.whole_network import allocate_whole_network_search
from fractaldist.kernels.simd.memory import Matrix, Pointer, borrow
from fractaldist.kernels.simd.vectors import copy_unpadded
from fractaldist.kernels.solvers.adam import AdamOptions
from fractaldist.kernels.solvers.backprop import BackpropOptions
from fractaldist.kernels.solvers.certificate import compute_projected_gradient_norm
from fractaldist.kernels.solvers.conjugate_gradient import ConjugateGradientOptions
from fractaldist.kernels.solvers.flow import FlowOptions
from fractaldist.kernels.solvers.interface import (
    compute_error,
    compute_zero_loss,
    evaluate,
    load_target,
)
from fractaldist.kernels.solvers.newton import NewtonOptions
from fractaldist.kernels.solvers.saddle import certify_saddle, find_saddle
from fractaldist.kernels.solvers.session import run_session
from fractaldist.kernels.solvers.step_counter import (
    MAX_SNAPSHOTS,
    RECORD_COUNT,
    SNAPSHOT_COUNT,
    STEP_COUNT,
    allocate_counter,
    reset_counter,
)
from fractaldist.kernels.solvers.workspace import Workspace
from fractaldist.schema import VARIABLES, Floats, Status
from fractaldist.weight_layout import WeightLayout

# A session has diverged if its final loss exceeds this multiple of both its initial loss and the
# zero network's. The margin covers the noise of incremental steps at a stable rate.
_MAX_LOSS_GROWTH = 2.0

_POLISH_STEPS_PER_UNIT = 200  # the budget of a descent that continues from a refined point

_MAX_CACHED_SIZE = 10_000  # n × input_dim × N
_workspace_cache: dict[tuple[Any, ...], Workspace] = {}
"""The last small workspace, whose allocation takes as long as a session.

A thread removes it while using it. As within a block, its old contents affect no result.
"""


class History:
    """Receives one session's weights at geometrically spaced steps, and at its last step."""

    steps: np.ndarray
    times: Floats | None
    """The flow's time t, which is infinite after the switch to Newton's method, or else None."""
    weights: Floats


class SaddleResults(NamedTuple):
    """The end points of saddle searches, with a row for each."""

    weights: Floats
    status: np.ndarray
    """As a minimum of the reflected loss: MINIMUM at a saddle, DEGENERATE at a singular one."""
    mode: Floats
    """A saddle's unstable direction, of length 1."""


class _BlockArrays(NamedTuple):
    session_count: int
    fixed_steps: bool
    always_shift: bool
    x_per_realization: bool
    x: Matrix
    y: Matrix
    has_grid_sketch: bool
    sketch_x: Pointer
    sketch_y: Matrix
    keys: Pointer
    weights: Matrix
    error: Pointer
    status: Pointer
    steps: Pointer
    gradient_norm: Pointer
    record_count: int
    error_history: Matrix
    record_weights: bool
    recorded_weights: Matrix
    path_record_counts: Pointer
    """For each session, the number of records from before its end."""


def train_sessions(
    options: Any,
    weights: Floats,
    keys: np.ndarray,
    x: Floats,
    y: Floats,
    *,
    activation: str,
    bound: float,
    budget: int,
    weight_decay: float = 0.0,
    stop: StopSignal | None = None,
    history: History | None = None,
    record_at: Sequence[float] = (),
    record_weights: bool = False,
    layout: WeightLayout | None = None,
    population: bool = False,
    refine: bool = True,
) -> dict[str, np.ndarray]:
    """Train `weights` (realization, session, weight) in place on y (realization, point).

    The type of `options` selects the solver. x is (realization, point) or (realization, point,
    input), with one row for all the realizations, or one for each. With `population`, the points
    are a teacher's units: x has their hidden weights, and y their output weights. Without a
    `layout`, every weight is trainable.

    With `record_at`, an increasing list of the flow's times or of the other trainers' steps, the
    results have ``error_history`` (realization, session, time). After a session's end, that is its
    final E. `record_weights` adds ``recorded_weights`` (realization, session, time, weight).

    With `refine`, `refine_session` finishes the end points of Newton's method and the search that
    float64 cannot resolve. Its steps are neither counted nor recorded. The other trainers are
    defined by their paths, which it could leave.
    """
    stop, layout, N = stop or StopSignal(), resolve_layout(layout, weights, x), y.shape[1]
    x, y = pack_targets(x, y)
    _, session_count, size = weights.shape
    is_flow, max_snapshots = isinstance(options, FlowOptions), MAX_SNAPSHOTS if history else 0
    counter = allocate_counter(size, budget, stop, max_snapshots, record_at, is_flow)
    is_first_order = isinstance(options, BackpropOptions | AdamOptions)
    batch_size = max(min(options.batch_size, N), 1) if is_first_order else 0
    cache_key = layout, N, activation, bound, weight_decay, population, batch_size
    if work := _workspace_cache.pop(cache_key, None):
        work = work._replace(counter=counter)
    else:
        work = allocate_objective_workspace(
            layout, N, activation, bound, counter, weight_decay, population, batch_size
        )
    sketch, is_newton = None, isinstance(options, NewtonOptions) and options.exact
    if is_newton and isinstance(work.objective, SampleLoss):
        sketch = find_grid_sketch(x, layout, bound)
    names = ("error", "status", "steps", "gradient_norm")
    results = {name: np.zeros(keys.shape, VARIABLES[name].dtype) for name in names}
    block = _BlockArrays(
        session_count,
        fixed_steps=is_first_order,
        always_shift=isinstance(options, ConjugateGradientOptions),
        x_per_realization=len(x) > 1,
        x=x,
        y=y,
        has_grid_sketch=sketch is not None,
        sketch_x=sketch.x.ravel() if sketch else x[0],
        sketch_y=sketch.project_targets(y) if sketch else y,
        keys=keys.ravel(),
        weights=layout.to_kernel_order(weights).reshape(-1, size),
        record_count=len(record_at),
        error_history=np.zeros((keys.size, len(record_at))),
        record_weights=record_weights,
        recorded_weights=np.zeros((keys.size * len(record_at) * record_weights, size)),
        path_record_counts=np.zeros(keys.size, np.int64),
        **{name: values.ravel() for name, values in results.items()},
    )
    refine = refine and not population and (is_newton or isinstance(options, SearchOptions))
    if isinstance(options, SearchOptions):
        options = (
            allocate_search(options, work, activation, stop)
            if supports_patches(layout, work)
            else allocate_whole_network_search(options, layout, stop)
        )
    buffer = (
        sketch.allocate_loss(layout, activation, weight_decay) if sketch else work.sketch_buffer
    )
    for queue in iterate_queues(options, work, block, layout, activation):
        _train_block(options, work._replace(sketch_buffer=buffer), block, queue)
    if layout.n * layout.input_dim * N <= _MAX_CACHED_SIZE:
        _workspace_cache.clear()
        _workspace_cache[cache_key] = work
    if refine:
        _refine_block(block, layout, activation, bound, weight_decay, stop)
    if stop.is_set():
        raise Stopped
    weights[:] = layout.from_kernel_order(block.weights).reshape(weights.shape)
    if not (population or ACTIVATIONS[activation].is_smooth):
        # The Hessian describes one smooth piece of the loss, which a Newton step may leave.
        results["status"][results["status"] == Status.MINIMUM] = Status.STEPS_TAKEN
    if history:
        count = counter.state[SNAPSHOT_COUNT]
        history.steps = np.append(counter.snapshot_steps[:count], counter.state[STEP_COUNT])
        history.times = np.append(counter.snapshot_times[:count], counter.time) if is_flow else None
        snapshots = layout.from_kernel_order(counter.snapshot_weights[:count, :size])
        history.weights = np.vstack([snapshots, weights[0]])
    if len(record_at):
        results["error_history"] = block.error_history.reshape(*weights.shape[:2], -1)
    if record_weights:
        recorded = layout.from_kernel_order(block.recorded_weights)
        results["recorded_weights"] = recorded.reshape(*weights.shape[:2], len(record_at), size)
    return results | {"weights": weights}


def _refine_block(
    block: _BlockArrays,
    layout: WeightLayout,
    activation: str,
    bound: float,
    weight_decay: float,
    stop: StopSignal,
) -> None:
    """Replace the results of the sessions that `refine_session` moves or certifies."""
    problem = Problem(layout, activation, bound, weight_decay)
    for row in find_unresolved_sessions(problem, block.weights, block.status, block.error, block.y):
        if stop.is_set():
            return
        realization = row // block.session_count
        x = block.x[realization * block.x_per_realization].reshape(1, -1, *layout.input_shape)
        y = block.y[realization][None]
        polish = functools.partial(_polish_weights, problem, block.keys[row], x, y, stop)
        if end := refine_session(problem, block.weights[row], x[0], y[0], polish, stop):
            block.weights[row], block.status[row], block.gradient_norm[row] = end
            weights = layout.from_kernel_order(end.weights)[None, None]
            block.error[row] = compute_errors(weights, x, y, activation).item()
            first = block.path_record_counts[row]
            block.error_history[row, first:] = block.error[row]
            records = slice(row * block.record_count + first, (row + 1) * block.record_count)
            block.recorded_weights[records] = end.weights


def _polish_weights(
    problem: Problem, key: np.uint64, x: Floats, y: Floats, stop: StopSignal, start: Floats
) -> EndPoint:
    """One session of Newton's method in float64, from `start` in the kernel order."""
    layout = problem.layout
    results = train_sessions(
        NewtonOptions(exact=True, warm_start=True),
        layout.from_kernel_order(start)[None, None],
        np.array([[key]]),
        x,
        y,
        budget=_POLISH_STEPS_PER_UNIT * layout.n,
        stop=stop,
        refine=False,
        **problem._asdict(),
    )
    weights = layout.to_kernel_order(results["weights"][0, 0])
    return EndPoint(weights, Status(results["status"].item()), results["gradient_norm"].item())


@entry_point
def _train_block(
    owned_options: Any, owned_work: Workspace, owned_block: _BlockArrays, owned_queue: Queue
) -> None:
    options, work, block = borrow(owned_options), borrow(owned_work), borrow(owned_block)
    objective, state, session_count = work.objective, work.counter.state, block.session_count
    queue, zero_loss = borrow(owned_queue), 0.0
    for position in range(queue.length):
        row = queue.first_row + position
        if work.counter.stop_flag[0]:
            return
        if position == 0 or row % session_count == 0:
            realization = row // session_count
            load_target(
                objective, block.x[realization * block.x_per_realization], block.y[realization]
            )
            if block.has_grid_sketch:
                load_target(work.sketch_buffer, block.sketch_x, block.sketch_y[realization])
            zero_loss = compute_zero_loss(objective)
        start = block.weights[row]
        copy_unpadded(start, work.weights, objective.size)
        work.key[0] = block.keys[row]
        reset_counter(work.counter)
        resume_session(work, queue, position)
        loss, status = run_session(options, work, block.fixed_steps, block.always_shift)
        # The first condition is rare, so most sessions skip the evaluation.
        if loss > _MAX_LOSS_GROWTH * zero_loss and loss > _MAX_LOSS_GROWTH * evaluate(
            objective, start
        ):
            status = Status.DIVERGED.value
        error = compute_error(objective, work.weights) if objective.weight_decay else loss
        block.error[row], block.status[row], block.steps[row] = error, status, state[STEP_COUNT]
        block.gradient_norm[row] = compute_projected_gradient_norm(work.model, work.weights)
        copy_unpadded(work.weights, block.weights[row], objective.size)
        block.path_record_counts[row] = state[RECORD_COUNT]
        for k in range(block.record_count):
            weights = work.counter.records[k] if k < state[RECORD_COUNT] else work.weights
            block.error_history[row][k] = compute_error(objective, weights)
            if block.record_weights:
                record = block.recorded_weights[row * block.record_count + k]
                copy_unpadded(weights, record, objective.size)


def find_saddles(
    starts: Floats,
    x: Floats,
    y: Floats,
    *,
    activation: str,
    bound: float,
    weight_decay: float = 0.0,
    stop: StopSignal | None = None,
    layout: WeightLayout | None = None,
    population: bool = False,
) -> SaddleResults:
    """Search for a saddle from each row of `starts`, on one realization of `train_sessions`."""
    stop, layout = stop or StopSignal(), resolve_layout(layout, starts, x[None])
    (x,), (y,) = pack_targets(x[None], y[None])
    counter = allocate_counter(layout.size, 0, stop)
    work = allocate_objective_workspace(
        layout, len(y), activation, bound, counter, weight_decay, population
    )
    weights, modes = layout.to_kernel_order(starts), np.zeros(starts.shape)
    status = np.zeros(len(starts), np.int8)
    _search_saddles(work, x, y, SaddleResults(weights, status, modes))
    if stop.is_set():
        raise Stopped
    return SaddleResults(layout.from_kernel_order(weights), status, layout.from_kernel_order(modes))


@entry_point
def _search_saddles(owned_work: Workspace, x: Any, y: Any, owned_results: SaddleResults) -> None:
    work, results = borrow(owned_work), borrow(owned_results)
    size, mode = work.model.size, work.scratch[1]
    load_target(work.objective, borrow(x), borrow(y))
    for row in range(len(owned_results.status)):
        if work.counter.stop_flag[0]:
            return
        copy_unpadded(results.weights[row], work.weights, size)
        find_saddle(work, mode)
        results.status[row] = certify_saddle(work, mode)
        copy_unpadded(work.weights, results.weights[row], size)
        copy_unpadded(mode, results.mode[row], size)
