"""The compiled numerics, and the only code that imports numba.

Every result has the same bits on every CPU. So there is no fast-math and no libm here: fused
multiply-adds are explicit, sums have a fixed order, and we implement tanh, exp, log and sin.

From the bottom up: `pipeline` and `compilation` configure numba; `simd` adds a vector type and
pointers; `solvers` minimize any objective and certify the result; `objective` is the network's
loss; `search` looks for its global minimum; `batched_newton` descends eight small networks at once;
`refinement` finishes large ones in higher precision; `training` and `evaluation` are entry points.

Names load on first use, so that describing a sweep does not import numba.
"""

import numpy as np

lazy from fractaldist.kernels.curves import (
    compute_sine_of_turns,
    draw_brownian_curves,
    draw_fractional_curves,
)
lazy from fractaldist.kernels.evaluation import (
    compute_batch_derivatives,
    compute_derivatives,
    compute_errors,
    compute_outputs,
)
lazy from fractaldist.kernels.fields import draw_fractional_fields
lazy from fractaldist.kernels.free_knots import compute_free_knot_errors
lazy from fractaldist.kernels.population_errors import compute_population_errors
lazy from fractaldist.kernels.search.session import SearchOptions
lazy from fractaldist.kernels.solvers.adam import AdamOptions
lazy from fractaldist.kernels.solvers.backprop import BackpropOptions
lazy from fractaldist.kernels.solvers.conjugate_gradient import ConjugateGradientOptions
lazy from fractaldist.kernels.solvers.flow import FlowOptions
lazy from fractaldist.kernels.solvers.newton import NewtonOptions
lazy from fractaldist.kernels.streams import (
    derive_session_keys,
    derive_stream_keys,
    draw_holdout_mask,
    draw_initial_weights,
    draw_noise,
    draw_normals,
    draw_teacher_weights,
    draw_uniforms,
)
lazy from fractaldist.kernels.training import History, find_saddles, train_sessions

__all__ = [
    "MAX_FIELD_POINTS",
    "MAX_INPUTS",
    "MAX_UNITS",
    "MAX_WEIGHTS",
    "AdamOptions",
    "BackpropOptions",
    "ConjugateGradientOptions",
    "FlowOptions",
    "History",
    "NewtonOptions",
    "SearchOptions",
    "StopSignal",
    "Stopped",
    "compute_batch_derivatives",
    "compute_derivatives",
    "compute_errors",
    "compute_free_knot_errors",
    "compute_outputs",
    "compute_population_errors",
    "compute_sine_of_turns",
    "derive_session_keys",
    "derive_stream_keys",
    "draw_brownian_curves",
    "draw_fractional_curves",
    "draw_fractional_fields",
    "draw_holdout_mask",
    "draw_initial_weights",
    "draw_noise",
    "draw_normals",
    "draw_teacher_weights",
    "draw_uniforms",
    "find_saddles",
    "train_sessions",
]

MAX_UNITS, MAX_INPUTS, MAX_WEIGHTS = 256, 64, 2048
MAX_FIELD_POINTS = 4096
"""The Cholesky factor of a fractional field of this size takes 128 MiB."""


class Stopped(Exception):
    """Training was stopped through its `StopSignal`, and has no results."""


class StopSignal:
    """A flag that compiled code polls at every step, since it cannot handle Ctrl-C."""

    def __init__(self) -> None:
        self.flag = np.zeros(1, dtype=np.int64)

    def set(self) -> None:
        self.flag[0] = 1

    def is_set(self) -> bool:
        return bool(self.flag[0])
