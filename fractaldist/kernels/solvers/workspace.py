"""The memory of one session, allocated once per block, and the quadratic models in it."""

from typing import Any, NamedTuple

import numpy as np

from fractaldist.kernels.compilation import inlined, ir_inlined, kernel
from fractaldist.kernels.simd.lanes import pad_to_lanes
from fractaldist.kernels.simd.memory import Matrix, Pointer, allocate_aligned, offset_pointer
from fractaldist.kernels.solvers.interface import (
    Objective,
    evaluate,
    fill_derivatives,
    fill_linear_gradient,
    fill_linear_hessian,
)
from fractaldist.kernels.solvers.quadratic import QuadraticModel, allocate_model, solve_box_step
from fractaldist.kernels.solvers.step_counter import StepCounter
from fractaldist.schema import Floats

SCRATCH_ROWS = 10


class Workspace(NamedTuple):
    objective: Any
    sketch_buffer: Any
    """An objective whose memory holds the current sketch."""
    batch: Any
    """An objective whose memory holds a minibatch."""
    model: QuadraticModel
    linear_model: QuadraticModel
    """The model in the linear weights only, in which it is exact."""
    counter: StepCounter
    key: Pointer
    """The session's random key."""
    weights: Pointer
    trial: Pointer
    candidate: Pointer
    scratch: Matrix
    """`SCRATCH_ROWS` vectors for the solver."""
    last_damping: Pointer
    """The final damping of the last Newton descent, with which the next one can continue."""
    sample_order: Pointer


def allocate_workspace(
    objective: Objective,
    bound: float,
    counter: StepCounter,
    linear_count: int = 0,
    sketch_buffer: Objective | None = None,
    batch: Objective | None = None,
    trainable: Floats | None = None,
) -> Workspace:
    """`trainable` is 0 for each fixed weight and 1 for the others, which is the default.

    The three arguments before it serve the hooks for variable projection, sketches and batches.
    """
    size = objective.size
    trainable = np.ones(size) if trainable is None else trainable
    weights, trial, candidate = allocate_aligned(3, pad_to_lanes(size))
    return Workspace(
        objective=objective,
        sketch_buffer=sketch_buffer or objective,
        batch=batch or objective,
        model=allocate_model(size, bound, size - linear_count, trainable),
        linear_model=allocate_model(linear_count, bound, 0, trainable[size - linear_count :]),
        counter=counter,
        key=np.zeros(1, np.uint64),
        weights=weights,
        trial=trial,
        candidate=candidate,
        scratch=allocate_aligned(SCRATCH_ROWS, pad_to_lanes(size)),
        last_damping=np.zeros(1),
        sample_order=np.zeros(objective.N, np.int64),
    )


@inlined
def build_model(
    objective: Objective,
    weights: Pointer,
    model: QuadraticModel,
    linear_hessian: Matrix,
) -> float:
    """Return the loss, and fill `model` with its gradient and exact Hessian."""
    return build_approximate_model(objective, weights, 1.0, model, linear_hessian)


@kernel
def build_approximate_model(
    objective: Objective,
    weights: Pointer,
    residual_fraction: float,
    model: QuadraticModel,
    linear_hessian: Matrix,
) -> float:
    """`build_model` with the `residual_fraction` of `fill_derivatives`."""
    loss = evaluate(objective, weights)
    fill_linear_hessian(objective, linear_hessian)
    fill_derivatives(objective, weights, residual_fraction, False, model, linear_hessian)
    return loss


@ir_inlined
def solve_linear_subproblem(
    objective: Objective, weights: Pointer, damping: float, linear_model: QuadraticModel
) -> float:
    """Take a damped Newton step in the linear weights, after `fill_linear_hessian`.

    This is variable projection (Golub and Pereyra). Returns the reduction of the loss.
    """
    if not linear_model.size:
        return 0.0
    linear_weights = offset_pointer(weights, objective.size - linear_model.size)
    fill_linear_gradient(objective, weights, linear_model.gradient)
    return solve_box_step(linear_model, linear_weights, damping, linear_weights)
