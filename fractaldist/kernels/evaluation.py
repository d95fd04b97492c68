"""Evaluate networks from Python, with the same bits as in training."""

from typing import Any

import numpy as np

from fractaldist.kernels.compilation import entry_point
from fractaldist.kernels.objective import allocate_objective, pack_targets, resolve_layout
from fractaldist.kernels.objective.samples import SampleLoss, allocate_sample_loss
from fractaldist.kernels.simd.memory import as_contiguous, borrow, offset_pointer, replace_field
from fractaldist.kernels.simd.vectors import copy_unpadded
from fractaldist.kernels.solvers.interface import Objective, evaluate, load_target
from fractaldist.kernels.solvers.quadratic import QuadraticModel, allocate_model
from fractaldist.kernels.solvers.workspace import build_model
from fractaldist.schema import Floats
from fractaldist.weight_layout import WeightLayout

_PANEL_SIZE = 512  # the positions per evaluation, so that their rows stay in cache


def compute_errors(
    weights: Floats, x: Floats, y: Floats, activation: str, *, population: bool = False
) -> Floats:
    """E for weights (realization, session, weight). x and y are as in `train_sessions`."""
    layout, result = resolve_layout(None, weights, x), np.empty(weights.shape[:2])
    objective = allocate_objective(layout, y.shape[1], activation, 0.0, population)
    rows = layout.to_kernel_order(weights).reshape(-1, layout.size)
    _fill_errors(objective, rows, *pack_targets(x, y), result)
    return result


def compute_outputs(weights: Floats, x: Floats, activation: str) -> Floats:
    """O(x) with the axes (network, point), for weights (network, weight) and x (point[, input])."""
    layout, result = resolve_layout(None, weights, x[None]), np.empty((len(weights), len(x)))
    objective = allocate_sample_loss(layout, min(len(x), _PANEL_SIZE), activation)
    points = as_contiguous(x).reshape(len(x), layout.input_dim)
    _fill_outputs(objective, layout.to_kernel_order(weights), points, result)
    return result


def compute_derivatives(
    weights: Floats,
    x: Floats,
    y: Floats,
    activation: str = "tanh",
    weight_decay: float = 0.0,
    *,
    layout: WeightLayout | None = None,
    population: bool = False,
) -> tuple[float, Floats, Floats]:
    """The loss, its gradient and its exact Hessian, for one weight vector."""
    loss, gradient, hessian = compute_batch_derivatives(
        weights[None, None],
        x[None],
        y[None],
        activation,
        weight_decay,
        layout=layout,
        population=population,
    )
    return loss.item(), gradient[0, 0], hessian[0, 0]


def compute_batch_derivatives(
    weights: Floats,
    x: Floats,
    y: Floats,
    activation: str,
    weight_decay: float = 0.0,
    *,
    layout: WeightLayout | None = None,
    population: bool = False,
) -> tuple[Floats, Floats, Floats]:
    """The losses, gradients and Hessians for weights (realization, session, weight).

    The entries of fixed weights are 0.
    """
    layout = resolve_layout(layout, weights, x)
    rows = layout.to_kernel_order(weights).reshape(-1, layout.size)
    losses, hessians = np.empty(weights.shape[:2]), np.empty((*rows.shape, layout.size))
    _fill_derivatives(
        allocate_objective(layout, y.shape[1], activation, weight_decay, population),
        allocate_model(layout.size, np.inf, layout.hidden_count),
        allocate_model(layout.linear_count, np.inf, 0).hessian,
        rows,
        *pack_targets(x, y),
        layout.public_indices,
        losses,
        hessians,
    )
    is_fixed = ~layout.trainable_mask
    hessians[:, is_fixed] = hessians[:, :, is_fixed] = 0
    gradients = layout.from_kernel_order(rows).reshape(weights.shape)
    return losses, gradients, hessians.reshape(*weights.shape, layout.size)


@entry_point
def _fill_errors(owned: Objective, weights: Any, x: Any, y: Any, result: Any) -> None:
    objective = borrow(owned)
    realization_count, session_count = result.shape
    for row in range(realization_count):
        load_target(objective, borrow(x)[row if len(x) > 1 else 0], borrow(y)[row])
        for session in range(session_count):
            result[row, session] = evaluate(
                objective, borrow(weights)[row * session_count + session]
            )


@entry_point
def _fill_outputs(owned: SampleLoss, weights: Any, x: Any, result: Any) -> None:
    objective = borrow(owned)
    for start in range(0, len(x), _PANEL_SIZE):
        count = min(len(x) - start, _PANEL_SIZE)
        load_target(replace_field(objective, "N", count), borrow(x)[start], objective.y)
        for row in range(len(weights)):
            evaluate(objective, borrow(weights)[row])  # with y = 0, the residual is the output
            copy_unpadded(objective.residual, offset_pointer(borrow(result)[row], start), count)


@entry_point
def _fill_derivatives(
    owned: Objective,
    model: QuadraticModel,
    linear_hessian: Any,
    rows: Any,
    x: Any,
    y: Any,
    public_indices: Any,
    losses: Any,
    hessians: Any,
) -> None:
    """Replace each row of weights with its gradient. The Hessians are in the public order."""
    objective, (realization_count, session_count) = borrow(owned), losses.shape
    for realization in range(realization_count):
        load_target(objective, borrow(x)[realization if len(x) > 1 else 0], borrow(y)[realization])
        for session in range(session_count):
            row = realization * session_count + session
            weights = borrow(rows)[row]
            losses[realization, session] = build_model(
                objective, weights, borrow(model), borrow(linear_hessian)
            )
            for i in range(model.size):
                weights[i] = model.gradient[i]
                for j in range(i, model.size):
                    p, q = public_indices[i], public_indices[j]
                    hessians[row, p, q] = hessians[row, q, p] = model.hessian[i, j]
