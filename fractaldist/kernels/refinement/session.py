"""Select the end points that float64 cannot resolve, and assign their statuses after refinement."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fractaldist.kernels import StopSignal
from fractaldist.kernels.refinement.activations import PRECISE_ACTIVATIONS
from fractaldist.kernels.refinement.certificate import is_precise_minimum
from fractaldist.kernels.refinement.descent import descend_precisely
from fractaldist.kernels.refinement.expansion import (
    PreciseLoss,
    allocate_precise_loss,
    compute_reduction,
    expand_loss,
    get_gradient,
)
from fractaldist.kernels.solvers.certificate import MIN_RELATIVE_REDUCTION
from fractaldist.schema import Floats, Status
from fractaldist.weight_layout import WeightLayout

_MIN_CANCELLATION = 20.0  # the largest |a| over the range of y
_MAX_BOUND = 1e6  # a pair at a larger one would cancel most digits of the network's output
_MAX_SIZE = 512  # weights. At 769, a refinement takes minutes, and has not certified a session.
_MIN_RELATIVE_ERROR = 1e-8  # of the largest y². It excludes every exact fit.
_MAX_ROUNDS = 4


class Problem(NamedTuple):
    """What defines a loss and its box, apart from the samples."""

    layout: WeightLayout
    activation: str
    bound: float
    weight_decay: float


class EndPoint(NamedTuple):
    weights: Floats
    """In the kernel order."""
    status: Status
    gradient_norm: float


def find_unresolved_sessions(
    problem: Problem, weights: Floats, status: np.ndarray, error: Floats, y: Floats
) -> list[int]:
    """The rows of `weights` that are stationary but uncertified, and whose units cancel.

    Each row of y serves equally many consecutive rows. Without cancellation, or at an exact fit, a
    Hessian that is singular in float64 indicates a degenerate minimum.
    """
    rows = np.flatnonzero(_is_unresolved(status))
    is_in_range = problem.bound <= _MAX_BOUND and problem.layout.size <= _MAX_SIZE
    if not (rows.size and problem.activation in PRECISE_ACTIVATIONS and is_in_range):
        return []
    realizations = rows // (len(weights) // len(y))
    low, high = y.min(axis=1)[realizations], y.max(axis=1)[realizations]
    max_output = np.abs(weights[rows, problem.layout.hidden_count : -1]).max(axis=1)
    max_square = np.maximum(low * low, high * high)  # at 0, no relative error is small
    is_inexact = (max_square > 0) & (error[rows] > _MIN_RELATIVE_ERROR * max_square)
    return rows[is_inexact & (max_output > _MIN_CANCELLATION * (high - low))].tolist()


def _is_unresolved(status: np.ndarray | Status) -> NDArray[np.bool_]:
    return np.logical_or(status == Status.DEGENERATE, status == Status.STALLED)


def refine_session(
    problem: Problem,
    weights: Floats,
    x: Floats,
    y: Floats,
    polish: Callable[[Floats], EndPoint],
    stop: StopSignal,
) -> EndPoint | None:
    """A certified or lower end point, or None if `weights` and its status remain as they are.

    The certificate must hold both for the double-double weights, where it excludes a manifold of
    minima, and for their rounded values, which are the result. If the descent instead finds that
    the point was on a plateau, `polish` continues it in float64, which is faster.
    """
    layout, bound = problem.layout, problem.bound
    objective = allocate_precise_loss(layout, x, y, problem.activation, problem.weight_decay)
    trainable, end = layout.trainable_mask[layout.public_indices], None
    for _ in range(_MAX_ROUNDS):
        weights, is_minimum, reduction = descend_precisely(
            objective, weights, trainable, bound, stop
        )
        if is_minimum:
            expansion = _expand_rounded_weights(objective, weights)
            if is_precise_minimum(objective, expansion, weights, trainable, bound):
                norm = _compute_gradient_norm(objective, expansion, weights, trainable, bound)
                return EndPoint(weights, Status.MINIMUM, norm)
        if not reduction > MIN_RELATIVE_REDUCTION:
            break
        end = polish(weights)
        if end.status in (Status.OUT_OF_STEPS, Status.DIVERGED):
            # OUT_OF_STEPS refers to the trainer's own budget. If the polish exhausts its steps
            # during a shift test, it can end far above its start.
            end = end._replace(status=Status.STALLED)
            before, after = (_expand_rounded_weights(objective, w) for w in (weights, end.weights))
            if not compute_reduction(before, after) >= 0:
                norm = _compute_gradient_norm(objective, before, weights, trainable, bound)
                end = EndPoint(weights, Status.STALLED, norm)
        weights = end.weights
        if not _is_unresolved(end.status):
            break
    return end


def _expand_rounded_weights(objective: PreciseLoss, weights: Floats) -> Floats:
    return expand_loss(objective, np.array([weights, np.zeros_like(weights)]))


def _compute_gradient_norm(
    objective: PreciseLoss,
    expansion: Floats,
    weights: Floats,
    trainable: NDArray[np.bool_],
    bound: float,
) -> float:
    """The norm of the loss's projected gradient, from the expansion at `weights`."""
    gradient = get_gradient(expansion) * (2 / objective.N)
    free = trainable & ~((np.abs(weights) == bound) & (weights * gradient < 0))
    return math.sqrt(math.fsum(np.square(gradient[free])))
