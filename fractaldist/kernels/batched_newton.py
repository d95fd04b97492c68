"""Newton's method on small networks, with one session in each SIMD lane.

One small network leaves most of a core idle: its loops are short, and each ends in a horizontal
sum or waits for a division. So the descent on the sketch, which is most of a session, runs for
eight sessions at once, with the kernels of `solvers.newton` compiled for a `Batch`. A lane takes
the next session as soon as its own has converged. No result depends on the other lanes.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from fractaldist.kernels.compilation import entry_point, inlined, kernel
from fractaldist.kernels.objective import samples, sketch
from fractaldist.kernels.objective.samples import SampleLoss
from fractaldist.kernels.simd.lanes import pad_to_lanes
from fractaldist.kernels.simd.masks import Mask, is_any, where
from fractaldist.kernels.simd.memory import (
    BATCH_DTYPE,
    Matrix,
    Pointer,
    allocate_aligned,
    as_doubles,
    borrow,
    offset_pointer,
    replace_field,
)
from fractaldist.kernels.simd.vector_types import LANES, Real
from fractaldist.kernels.simd.vectors import compute_max_norm, copy_unpadded
from fractaldist.kernels.solvers import newton
from fractaldist.kernels.solvers.certificate import MAX_CERTIFIED_STEP
from fractaldist.kernels.solvers.interface import fill_derivatives
from fractaldist.kernels.solvers.quadratic import (
    QuadraticModel,
    allocate_model,
    solve_factorized_box_step,
    solve_newton_step,
)
from fractaldist.kernels.solvers.step_counter import begin_step
from fractaldist.kernels.solvers.workspace import Workspace, build_model
from fractaldist.schema import Floats
from fractaldist.weight_layout import WeightLayout

_MAX_POINTS = 48  # of the sketch. With more, a batch exceeds the cache, and is no faster.
_MAX_SPAN = 2.0  # of x. A session with a wider range needs a finer sketch, and starts alone.
_MAX_STEPS = 256  # after which a session continues alone
_QUEUE_LENGTH = 1024  # bounds the memory of recorded paths
_IDLE_DAMPING = 1e10  # holds the weights of a lane that has no session

# Indices into `_Batch.state`. A flag is 0 or 1.
_LOSS, _DAMPING, _STALLED_STEPS, _IS_EVALUATED, _IS_FINISHED = range(5)


class Queue(NamedTuple):
    """Consecutive sessions of a block, and the steps that they have taken in a batch."""

    first_row: int
    length: int
    weights: Matrix
    steps: Pointer
    has_paths: bool
    paths: Matrix
    """For each session, `_MAX_STEPS` rows with the weights before each step."""


class _Batch(NamedTuple):
    objective: SampleLoss
    model: QuadraticModel
    linear_model: QuadraticModel
    weights: Pointer
    trial: Pointer
    correction: Pointer
    state: Pointer
    positions: Pointer
    """For each lane, the index of its session in the queue, or −1."""


def iterate_queues(
    options: Any, work: Workspace, block: Any, layout: WeightLayout, activation: str
) -> Iterator[Queue]:
    """Divide a block's sessions into queues, which have descended in batches if that is faster.

    Whether it is depends only on the problem, so a session has the same result in any block.
    """
    point_count = _count_sketch_points(options, work)
    if not point_count:
        yield _allocate_queue(block.weights, 0, has_paths=False)
        return
    batch = _allocate_batch(layout, point_count, activation, work)
    stages = [(newton.SKETCH_XTOL, newton.INITIAL_DAMPING)]
    if newton.MIN_SKETCH_COMPRESSION * point_count < work.objective.N:
        stages.append((MAX_CERTIFIED_STEP, newton.WARM_START_DAMPING))
    has_paths = bool(work.counter.max_snapshots or block.record_count)
    for first in range(0, len(block.weights), _QUEUE_LENGTH):
        queue = _allocate_queue(
            block.weights[first : first + _QUEUE_LENGTH].copy(), first, has_paths
        )
        for xtol, damping in stages:
            _descend_queue(batch, work, block, queue, xtol, damping)
        yield queue


def _count_sketch_points(options: Any, work: Workspace) -> int:
    """The size of the batch's sketch, or 0 if the sessions do not descend in batches."""
    objective, bound = work.objective, work.model.bound
    is_newton = isinstance(options, newton.NewtonOptions) and options.exact
    if not is_newton or options.warm_start or not isinstance(objective, SampleLoss):
        return 0
    count = sketch.NODES * sketch.count_panels(objective.n, objective.N, _MAX_SPAN, bound, bound)
    is_small = objective.input_dim == 1 and count <= min(_MAX_POINTS, work.sketch_buffer.N)
    return count if is_small else 0


def _allocate_queue(weights: Floats, first_row: int, has_paths: bool) -> Queue:
    length, size = weights.shape
    paths = np.empty((has_paths * length * _MAX_STEPS, size))
    return Queue(first_row, length, weights, np.zeros(length, np.int64), has_paths, paths)


def _allocate_batch(
    layout: WeightLayout, point_count: int, activation: str, work: Workspace
) -> _Batch:
    size, bound, decay = layout.size, work.model.bound, work.objective.weight_decay
    trainable, first = work.model.trainable[:size], layout.hidden_count
    weights, trial, correction, state = allocate_aligned(4, pad_to_lanes(size), dtype=BATCH_DTYPE)
    return _Batch(
        samples.allocate_sample_loss(layout, point_count, activation, decay, BATCH_DTYPE),
        allocate_model(size, bound, first, trainable, BATCH_DTYPE),
        allocate_model(size - first, bound, 0, trainable[first:], BATCH_DTYPE),
        weights,
        trial,
        correction,
        state,
        positions=np.full(LANES, -1),
    )


@kernel
def resume_session(work: Workspace, queue: Queue, position: int) -> None:
    """Count and record a session's steps in a batch, and move `work.weights` to their end."""
    objective, size, end = work.objective, work.model.size, work.trial
    if not queue.steps[position]:
        return
    for step in range(queue.steps[position]):
        if queue.has_paths:
            copy_unpadded(queue.paths[_MAX_STEPS * position + step], end, size)
        begin_step(work.counter, end, size)
    copy_unpadded(queue.weights[position], end, size)
    newton.accept_if_lower(objective, end, work.weights)


@entry_point
def _descend_queue(
    owned_batch: _Batch,
    owned_work: Workspace,
    owned_block: Any,
    owned_queue: Queue,
    xtol: float,
    damping: float,
) -> None:
    """Descend each session of the queue on its sketch, until it is within `xtol` of a minimum."""
    batch, work = borrow(owned_batch), borrow(owned_work)
    block, queue = borrow(owned_block), borrow(owned_queue)
    size, max_steps, next_position = batch.model.size, min(work.counter.budget, _MAX_STEPS), 0
    is_running = True
    while is_running and not work.counter.stop_flag[0]:
        is_running = False
        for lane in range(LANES):
            position, state = batch.positions[lane], offset_pointer(as_doubles(batch.state), lane)
            is_finished = state[LANES * _IS_FINISHED] > 0
            if position >= 0 and (is_finished or queue.steps[position] == max_steps):
                _copy_from_lane(batch.weights, lane, queue.weights[position], size)
                position = -1
            while position < 0 and next_position < queue.length:
                has_steps_left = queue.steps[next_position] < max_steps
                if has_steps_left and _load_session(batch, lane, work, block, queue, next_position):
                    position, state[LANES * _DAMPING] = next_position, damping
                next_position += 1
            batch.positions[lane] = position
            if position < 0:
                state[LANES * _DAMPING] = _IDLE_DAMPING
            else:
                _count_step(batch, lane, queue, position)
                is_running = True
        _take_step(batch, xtol)


@inlined
def _count_step(batch: _Batch, lane: int, queue: Queue, position: int) -> None:
    if queue.has_paths:
        snapshot = queue.paths[_MAX_STEPS * position + queue.steps[position]]
        _copy_from_lane(batch.weights, lane, snapshot, batch.model.size)
    queue.steps[position] += 1


@inlined
def _load_session(
    batch: _Batch, lane: int, work: Workspace, block: Any, queue: Queue, position: int
) -> bool:
    """Put a session's sketch, weights and model into a lane. Return False if it has no sketch."""
    objective, size, N = work.objective, batch.model.size, batch.objective.N
    realization = (queue.first_row + position) // block.session_count
    samples.load_target(
        objective, block.x[realization * block.x_per_realization], block.y[realization]
    )
    source = sketch.build_sketch(objective, work.sketch_buffer, N // sketch.NODES)
    if source.N != N or objective.x[objective.N - 1] - objective.x[0] > _MAX_SPAN:
        return False
    copy_unpadded(queue.weights[position], work.weights, size)
    loss = build_model(source, work.weights, work.model, work.linear_model.hessian)
    _copy_to_lane(source.x, batch.objective.x, lane, N)
    _copy_to_lane(source.y, batch.objective.y, lane, N)
    _copy_to_lane(source.jacobian[size - 1], batch.objective.jacobian[size - 1], lane, N)
    _copy_to_lane(work.weights, batch.weights, lane, size)
    _copy_to_lane(work.model.gradient, batch.model.gradient, lane, size)
    for i in range(size):
        _copy_to_lane(work.model.hessian[i], batch.model.hessian[i], lane, size)
    state = offset_pointer(as_doubles(batch.state), lane)
    state[LANES * _LOSS], state[LANES * _STALLED_STEPS], state[LANES * _IS_EVALUATED] = loss, 0, 0
    return True


@inlined
def _take_step(batch: _Batch, xtol: float) -> None:
    """An iteration of `newton.minimize_loss`, with masks in place of its branches."""
    # With a constant `input_dim`, LLVM removes the loops over the inputs.
    batch = replace_field(batch, "objective", replace_field(batch.objective, "input_dim", 1))
    objective, model, linear_model, weights, trial, correction, state, _ = batch
    damping, is_definite, _ = newton.factorize_damped(model, weights, state[_DAMPING])
    predicted_reduction = solve_factorized_box_step(model, weights, damping, trial, is_definite)
    # The acceleration needs the Jacobian at `weights`, which a rejected step has replaced.
    is_enabled = (state[_IS_EVALUATED] > 0) & (objective.n >= newton.MIN_ACCELERATED_UNITS)
    accelerated = newton.add_geodesic_acceleration(
        objective, model, weights, trial, correction, is_enabled
    )
    trial_loss = newton.evaluate_trial(objective, trial, damping, True, linear_model)
    is_accepted, may_terminate, damping, stalled_steps = newton.assess_step(
        objective,
        model,
        state[_LOSS],
        trial_loss,
        predicted_reduction,
        damping,
        state[_STALLED_STEPS],
        xtol,
    )
    _update_model(batch, is_accepted, newton.get_residual_fraction(damping, xtol), accelerated)
    if is_any(may_terminate):
        is_convex = solve_newton_step(model, weights, 1.0, 0.0)
        may_terminate = (
            may_terminate & is_convex & (compute_max_norm(model.step, model.size) < xtol)
        )
    is_finished = may_terminate | ~is_definite | (stalled_steps >= newton.MAX_STALLED_STEPS)
    state[_LOSS] = where(is_accepted, trial_loss, state[_LOSS])
    state[_DAMPING], state[_STALLED_STEPS] = damping, stalled_steps
    state[_IS_EVALUATED], state[_IS_FINISHED] = (
        where(is_accepted, 1.0, 0.0),
        where(is_finished, 1.0, 0.0),
    )


@inlined
def _update_model(batch: _Batch, is_accepted: Mask, fraction: Real, use_linearized: Mask) -> None:
    """Move the accepted lanes to `batch.trial`. The derivatives go to scratch memory first."""
    objective, model, size = batch.objective, batch.model, batch.model.size
    if is_any(use_linearized):
        _copy_where(
            ~use_linearized, objective.residual, objective.linearized_residual, 0, objective.N
        )
    scratch = replace_field(
        replace_field(model, "gradient", model.rhs), "hessian", model.factor.upper
    )
    fill_derivatives(
        objective,
        batch.trial,
        fraction,
        is_any(use_linearized),
        scratch,
        batch.linear_model.hessian,
    )
    _copy_where(is_accepted, batch.trial, batch.weights, 0, size)
    _copy_where(is_accepted, scratch.gradient, model.gradient, 0, size)
    for i in range(size):
        _copy_where(is_accepted, scratch.hessian[i], model.hessian[i], i, size)


@inlined
def _copy_where(mask: Mask, source: Pointer, destination: Pointer, start: int, stop: int) -> None:
    for i in range(start, stop):
        destination[i] = where(mask, source[i], destination[i])


@kernel
def _copy_to_lane(source: Pointer, destination: Pointer, lane: int, size: int) -> None:
    for i in range(size):
        as_doubles(destination)[LANES * i + lane] = source[i]


@kernel
def _copy_from_lane(source: Pointer, lane: int, destination: Pointer, size: int) -> None:
    for i in range(size):
        destination[i] = as_doubles(source)[LANES * i + lane]
