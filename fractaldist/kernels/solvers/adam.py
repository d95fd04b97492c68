"""Adam (Kingma and Ba, 2015), projected onto the box, for a fixed number of steps."""

import math
from typing import NamedTuple

from fractaldist.kernels.compilation import kernel
from fractaldist.kernels.simd.lanes import clip, fma, load, store
from fractaldist.kernels.simd.vector_types import LANES
from fractaldist.kernels.solvers.first_order import fill_batch_gradient, update_average
from fractaldist.kernels.solvers.step_counter import begin_step
from fractaldist.kernels.solvers.workspace import Workspace, build_model

_EPSILON = 1e-8


class AdamOptions(NamedTuple):
    rate: float
    batch_size: int = 0
    beta1: float = 0.9
    beta2: float = 0.999


@kernel
def descend(options: AdamOptions, work: Workspace) -> float:
    model, weights, beta1, beta2 = work.model, work.weights, options.beta1, options.beta2
    first_moment, second_moment = work.scratch[0], work.scratch[1]
    for i in range(0, model.size, LANES):
        store(first_moment, i, 0.0)
        store(second_moment, i, 0.0)
    correction1 = correction2 = 0.0  # 1 − βᵗ, which is the moving average of a constant 1
    while begin_step(work.counter, weights, model.size):
        correction1 = fma(beta1, correction1, 1 - beta1)
        correction2 = fma(beta2, correction2, 1 - beta2)
        # Both bias corrections move into these scalars, which leaves one division per weight.
        step_size = options.rate * math.sqrt(correction2) / correction1
        epsilon = _EPSILON * math.sqrt(correction2)
        if not fill_batch_gradient(work, options.batch_size, False):
            break
        for i in range(0, model.size, LANES):
            gradient = load(model.gradient, i)
            mean = update_average(load(first_moment, i), beta1, (1 - beta1) * gradient)
            square = update_average(
                load(second_moment, i), beta2, (1 - beta2) * gradient * gradient
            )
            store(first_moment, i, mean)
            store(second_moment, i, square)
            direction = mean / (math.sqrt(square) + epsilon)
            store(weights, i, clip(fma(-step_size, direction, load(weights, i)), model.bound))
    return build_model(work.objective, weights, model, work.linear_model.hessian)
