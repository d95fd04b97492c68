"""The hidden layer's outputs and derivatives on the samples, for each activation.

An activation has three stages: the argument reduction of z = w · x + θ, an exponential or a sine
and cosine, and from those h, h′ and h″/h′. Each activation is compiled into a separate C function,
which is called by address. So a solver is compiled once for all activations, and vice versa.
"""

import functools
import math
from typing import Any

from numba import types

from fractaldist.kernels.compilation import compile_c_function, jitable
from fractaldist.kernels.simd.elementary import (
    LN2,
    Pair,
    compute_erfcx,
    compute_exp2_ratio,
    compute_log1p_ratio,
    compute_sincos,
    reduce_angle,
    reduce_exponent,
)
from fractaldist.kernels.simd.lanes import (
    broadcast,
    clip,
    copysign,
    fma,
    get_width,
    heaviside,
    load,
    maximum,
    minimum,
    store,
)
from fractaldist.kernels.simd.memory import (
    BATCH_ROW,
    ROW,
    Matrix,
    MatrixType,
    Pointer,
    offset_pointer,
)
from fractaldist.kernels.simd.vector_types import Lanes

UnitValues = tuple[Lanes, Lanes, Lanes]

_MAX_EXPONENT = 60.0  # beyond ± this power of two, a sigmoid is constant in float64
_MAX_GAUSSIAN_Z = 12.0  # where e^(−z²) is 3e-63. Beyond it, products would underflow.
_SQRT_LOG2_E = math.sqrt(1 / LN2)
_SLOPE_OFFSET = 1e-100  # keeps h′ nonzero, so that h′ · (h″/h′) is h″ at an extremum
_PANEL_SIZE = 512  # samples that stay in cache between the stages


@jitable
def _reduce_z(w: float, theta: float, x: Lanes) -> Pair:
    return reduce_exponent(clip(fma(1 / LN2 * w, x, 1 / LN2 * theta), _MAX_EXPONENT))


@jitable
def _reduce_double_z(w: float, theta: float, x: Lanes) -> Pair:
    return reduce_exponent(clip(fma(2 / LN2 * w, x, 2 / LN2 * theta), _MAX_EXPONENT))


@jitable
def _reduce_squared_z(w: float, theta: float, x: Lanes) -> Pair:
    root = fma(_SQRT_LOG2_E * w, x, _SQRT_LOG2_E * theta)
    return reduce_exponent(minimum(root * root, _MAX_GAUSSIAN_Z * _MAX_GAUSSIAN_Z / LN2))


@jitable
def _reduce_angle(w: float, theta: float, x: Lanes) -> Pair:
    return reduce_angle(fma(w, x, theta))


@jitable
def _compute_tanh(z: Lanes, numerator: Lanes, denominator: Lanes) -> UnitValues:
    h = (numerator - denominator) / (numerator + denominator)
    return h, fma(h * -1.0, h, 1.0), h * -2.0


@jitable
def _compute_logistic(z: Lanes, numerator: Lanes, denominator: Lanes) -> UnitValues:
    h = numerator / (numerator + denominator)
    return h, h * (1.0 - h), fma(-2.0, h, 1.0)


@jitable
def _compute_erf(z: Lanes, numerator: Lanes, denominator: Lanes) -> UnitValues:
    gaussian = denominator / numerator
    h = fma(gaussian * -1.0, compute_erfcx(minimum(abs(z), _MAX_GAUSSIAN_Z)), 1.0)
    return copysign(h, z), gaussian * (2 / math.sqrt(math.pi)), z * -2.0


@jitable
def _compute_softplus(z: Lanes, numerator: Lanes, denominator: Lanes) -> UnitValues:
    h = maximum(z, 0.0) + compute_log1p_ratio(
        minimum(numerator, denominator), maximum(numerator, denominator)
    )
    slope = numerator / (numerator + denominator)
    return h, slope, 1.0 - slope


@jitable
def _compute_gaussian(z: Lanes, numerator: Lanes, denominator: Lanes) -> UnitValues:
    z, h = clip(z, _MAX_GAUSSIAN_Z) + _SLOPE_OFFSET, denominator / numerator
    return h, z * -2.0 * h, fma(z, -2.0, 1.0 / z)


@jitable
def _compute_sine(z: Lanes, sine: Lanes, cosine: Lanes) -> UnitValues:
    slope = cosine + _SLOPE_OFFSET
    return sine, slope, sine * -1.0 / slope


@jitable
def _repeat_z(w: float, theta: float, x: Lanes) -> Pair:
    z = fma(w, x, theta)
    return z, z


@jitable
def _keep_pair(first: Lanes, second: Lanes) -> Pair:
    return first, second


@jitable
def _compute_relu(z: Lanes, first: Lanes, second: Lanes) -> UnitValues:
    return maximum(z, 0.0), heaviside(z), broadcast(0.0)


STAGES = {
    "tanh": (_reduce_double_z, compute_exp2_ratio, _compute_tanh),
    "logistic": (_reduce_z, compute_exp2_ratio, _compute_logistic),
    "erf": (_reduce_squared_z, compute_exp2_ratio, _compute_erf),
    "softplus": (_reduce_z, compute_exp2_ratio, _compute_softplus),
    "gaussian": (_reduce_squared_z, compute_exp2_ratio, _compute_gaussian),
    "sine": (_reduce_angle, compute_sincos, _compute_sine),
    "relu": (_repeat_z, _keep_pair, _compute_relu),
}


@functools.cache
def compile_hidden_layer(activation: str, is_batched: bool = False) -> Any:
    """The C function that fills the units' rows of a `SampleLoss`.

    Each stage is a separate loop, as out-of-order execution overlaps only short iterations. The
    two rows of a unit's derivatives hold the intermediate results.
    """
    reduce_argument, approximate, compute_activation = STAGES[activation]

    def fill_rows(
        n: int,
        d: int,
        N: int,
        weights: Pointer,
        inputs: Matrix,
        jacobian: Matrix,
        derivatives: Matrix,
    ) -> None:
        scales, width = jacobian[(d + 2) * n], get_width(weights)
        for start in range(0, N, _PANEL_SIZE):
            stop = N if start + _PANEL_SIZE > N else start + _PANEL_SIZE
            for unit in range(n):
                hidden, outputs = (
                    offset_pointer(weights, (d + 1) * unit),
                    jacobian[(d + 1) * n + unit],
                )
                w, theta, x = hidden[0], hidden[d], inputs[0]
                if d > 1:  # the projection w · x is the one input of a unit with w = 1
                    for i in range(start, stop, width):
                        projection = w * load(x, i)
                        for k in range(1, d):
                            projection = fma(hidden[k], load(inputs[k], i), projection)
                        store(outputs, i, projection)
                    w, x = 1.0, outputs
                first, second = derivatives[2 * unit], derivatives[2 * unit + 1]
                for i in range(start, stop, width):
                    pair = reduce_argument(w, theta, load(x, i))
                    store(first, i, pair[0])
                    store(second, i, pair[1])
                for i in range(start, stop, width):
                    pair = approximate(load(first, i), load(second, i))
                    store(first, i, pair[0])
                    store(second, i, pair[1])
                for i in range(start, stop, width):
                    z, scale = fma(w, load(x, i), theta), load(scales, i)
                    h, slope, curvature_ratio = compute_activation(
                        z, load(first, i), load(second, i)
                    )
                    store(outputs, i, h * scale)
                    store(first, i, slope * scale)
                    store(second, i, curvature_ratio)

    row = BATCH_ROW if is_batched else ROW
    signature = types.void(*[types.intp] * 3, row, *[MatrixType(row)] * 3)
    return compile_c_function(fill_rows, signature, f"fill_{activation}_{row.dtype}")
