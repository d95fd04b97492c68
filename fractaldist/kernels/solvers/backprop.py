"""Projected gradient descent with momentum, batch or stochastic, for a fixed number of steps."""

from typing import NamedTuple

from fractaldist.kernels.compilation import kernel
from fractaldist.kernels.simd.lanes import load, store
from fractaldist.kernels.simd.vector_types import LANES
from fractaldist.kernels.simd.vectors import take_projected_step
from fractaldist.kernels.solvers.first_order import fill_batch_gradient, update_average
from fractaldist.kernels.solvers.step_counter import begin_step
from fractaldist.kernels.solvers.workspace import Workspace, build_model


class BackpropOptions(NamedTuple):
    rate: float
    incremental: bool
    batch_size: int = 0
    momentum: float = 0.0


@kernel
def descend(options: BackpropOptions, work: Workspace) -> float:
    model, weights, velocity = work.model, work.weights, work.scratch[0]
    for i in range(0, model.size, LANES):
        store(velocity, i, 0.0)
    direction = velocity if options.momentum else model.gradient
    while begin_step(work.counter, weights, model.size):
        if not fill_batch_gradient(work, options.batch_size, options.incremental):
            break
        if options.momentum:
            for i in range(0, model.size, LANES):
                gradient = load(model.gradient, i)
                store(velocity, i, update_average(load(velocity, i), options.momentum, gradient))
        take_projected_step(weights, -options.rate, direction, model.bound, weights, model.size)
    return build_model(work.objective, weights, model, work.linear_model.hessian)
