"""One session, from its initial weights to its status."""

from typing import Any

from fractaldist.kernels.compilation import generic, kernel, register_kernels
from fractaldist.kernels.simd.vectors import compute_max_norm, copy
from fractaldist.kernels.solvers import adam, backprop, conjugate_gradient, flow, newton
from fractaldist.kernels.solvers.certificate import (
    MIN_RELATIVE_REDUCTION,
    compute_projected_gradient_norm,
    has_negative_curvature,
    is_minimum,
)
from fractaldist.kernels.solvers.first_order import MAX_LOSS
from fractaldist.kernels.solvers.interface import is_exact_fit, is_isolated_minimum
from fractaldist.kernels.solvers.step_counter import INTERRUPTED, STEP_COUNT
from fractaldist.kernels.solvers.workspace import Workspace, build_model
from fractaldist.kernels.streams import derive_key, draw_uniform
from fractaldist.schema import Status

_MAX_SHIFT = 0.0005  # of each weight, in the shift test
_MAX_WEIGHT = 1e8  # beyond it, a session has diverged
_DEGENERATE_TOLERANCE = 1e-8  # bounds the gradient and negative curvature of a degenerate point


@generic
@kernel
def descend(options: Any, work: Workspace) -> float:
    """Move `work.weights` to a candidate. Return the loss, with its exact model in `work.model`."""
    raise NotImplementedError("the options' class has no kernel for `descend`")


register_kernels(adam.AdamOptions, {descend: adam.descend})
register_kernels(backprop.BackpropOptions, {descend: backprop.descend})
register_kernels(conjugate_gradient.ConjugateGradientOptions, {descend: conjugate_gradient.descend})
register_kernels(flow.FlowOptions, {descend: flow.descend})
register_kernels(newton.NewtonOptions, {descend: newton.descend})


@generic
@kernel
def run_session(
    options: Any, work: Workspace, fixed_steps: bool, always_shift: bool
) -> tuple[float, int]:
    """Train from `work.weights`. Return the loss and the status, with the model in `work.model`.

    A descent can converge exactly to a saddle, such as two equal units. So the shift test perturbs
    every weight of a candidate, and accepts it only if a new descent finds no lower loss. A
    certified minimum needs no such test, but the thesis's method (`always_shift`) applies it.
    """
    model, weights, state = work.model, work.weights, work.counter.state
    candidate_loss, candidate_certified = -1.0, False
    while True:
        loss = descend(options, work)
        if not (compute_max_norm(weights, model.size) < _MAX_WEIGHT and loss < MAX_LOSS):
            return loss, Status.DIVERGED.value
        certified = is_minimum(model, weights, loss, work.objective.N)
        certified = certified and is_isolated_minimum(work.objective, work)
        if not fixed_steps and is_exact_fit(work.objective, loss):
            return loss, Status.MINIMUM.value if certified else Status.DEGENERATE.value
        if fixed_steps or state[INTERRUPTED]:
            unfinished = Status.STEPS_TAKEN if fixed_steps else Status.OUT_OF_STEPS
            return loss, Status.MINIMUM.value if certified else unfinished.value
        max_lower_loss = (1 - MIN_RELATIVE_REDUCTION) * candidate_loss - 1e-24
        is_stable = candidate_loss >= 0 and loss >= max_lower_loss
        if certified and (is_stable or not always_shift):
            return loss, Status.MINIMUM.value
        if is_stable:
            copy(work.candidate, weights, model.size)
            loss = build_model(work.objective, weights, model, work.linear_model.hessian)
            if candidate_certified:
                return loss, Status.MINIMUM.value
            is_stationary = compute_projected_gradient_norm(model, weights) < _DEGENERATE_TOLERANCE
            if is_stationary and not has_negative_curvature(model, weights, _DEGENERATE_TOLERANCE):
                return loss, Status.DEGENERATE.value
            return loss, Status.STALLED.value
        copy(weights, work.candidate, model.size)
        candidate_loss, candidate_certified = loss, certified
        # The initial weights took the first `model.size` draws of the session's stream.
        key = derive_key(work.key[0], model.size + state[STEP_COUNT])
        for i in range(model.size):
            shifted = weights[i] + _MAX_SHIFT * draw_uniform(key, i) * model.trainable[i]
            weights[i] = min(max(shifted, -model.bound), model.bound)
