"""h, h′ and h″ in double-double arithmetic, as a C function for each activation."""

import functools
import math
from typing import Any

from numba import types

from fractaldist.kernels.compilation import compile_c_function, jitable
from fractaldist.kernels.simd.double_double import (
    DoubleDouble,
    accumulate_product,
    add,
    add_exactly,
    divide,
    load_entries,
    multiply,
    scale,
    store_entries,
)
from fractaldist.kernels.simd.elementary import LN2, compute_log1p_ratio, reduce_exponent
from fractaldist.kernels.simd.lanes import (
    add_to_exponent,
    broadcast,
    copysign,
    heaviside,
    minimum,
    reduce_sum,
)
from fractaldist.kernels.simd.memory import MATRIX, Matrix
from fractaldist.kernels.simd.vector_types import LANES

UnitValues = tuple[DoubleDouble, DoubleDouble, DoubleDouble]

_ONE = (1.0, 0.0)
_LOG2_E = (1.4426950408889634, 2.0355273740931033e-17)
_LN2 = (LN2, 2.3190468138462996e-17)
_TWO_OVER_SQRT_PI = (1.1283791670955126, 1.533545961316588e-17)
_MAX_EXPONENT = 200.0  # 2^−200 is negligible, and a product of four such values is still normal
_MAX_ERF_Z = 8.6  # beyond it, 1 − erf z is below 1e-33

# The polynomial p for which e^r ≈ p(r) / p(−r), within 1e-34 for |r| ≤ (ln 2)/2.
_PADE = [float(math.comb(10, k) * math.perm(20 - k, 10 - k)) for k in range(11)]
_PADE_EVEN, _PADE_ODD = tuple(_PADE[::-2]), (0.0, *_PADE[-2::-2])


@jitable
def _compute_decay_ratio(t: DoubleDouble) -> tuple[DoubleDouble, DoubleDouble]:
    """The numerator and denominator of e^−t, for t ≥ 0."""
    high, low = multiply(t, _LOG2_E)
    integer, fraction = reduce_exponent(minimum(high, _MAX_EXPONENT) * -1.0)
    r = multiply(add_exactly(fraction, low * heaviside(_MAX_EXPONENT - high) * -1.0), _LN2)
    square, zero = multiply(r, r), broadcast(0.0)
    even = odd = (zero, zero)
    for k in range(len(_PADE_EVEN)):
        even = accumulate_product((broadcast(_PADE_EVEN[k]), zero), even, square)
        odd = accumulate_product((broadcast(_PADE_ODD[k]), zero), odd, square)
    odd = multiply(odd, r)
    numerator = scale(add(even, odd), add_to_exponent(broadcast(1.0), integer))
    return numerator, add(even, scale(odd, -1.0))


@jitable
def _compute_decay(t: DoubleDouble) -> DoubleDouble:
    numerator, denominator = _compute_decay_ratio(t)
    return divide(numerator, denominator)


@jitable
def _compute_logistic(z: DoubleDouble) -> UnitValues:
    sign = copysign(broadcast(1.0), z[0])
    numerator, denominator = _compute_decay_ratio(scale(z, sign))
    tail = divide(numerator, add(numerator, denominator))  # h(−|z|), with a small relative error
    centred = scale(add((0.5, 0.0), scale(tail, -1.0)), sign)
    slope = multiply(tail, add(_ONE, scale(tail, -1.0)))
    return add((0.5, 0.0), centred), slope, multiply(slope, scale(centred, -2.0))


@jitable
def _compute_tanh(z: DoubleDouble) -> UnitValues:
    h, slope, curvature = _compute_logistic(scale(z, 2.0))
    return add((-1.0, 0.0), scale(h, 2.0)), scale(slope, 4.0), scale(curvature, 8.0)


@jitable
def _compute_softplus(z: DoubleDouble) -> UnitValues:
    decay = _compute_decay(scale(z, copysign(broadcast(1.0), z[0])))
    # One Newton step on e^tail = 1 + decay doubles the digits of the float64 logarithm.
    tail = compute_log1p_ratio(decay[0], broadcast(1.0)), broadcast(0.0)
    correction = add((-1.0, 0.0), multiply(add(_ONE, decay), _compute_decay(tail)))
    slope, curvature, _ = _compute_logistic(z)
    return add(scale(z, heaviside(z[0])), add(tail, correction)), slope, curvature


@jitable
def _compute_gaussian(z: DoubleDouble) -> UnitValues:
    square = multiply(z, z)
    h = _compute_decay(square)
    return h, multiply(h, scale(z, -2.0)), multiply(h, add((-2.0, 0.0), scale(square, 4.0)))


@jitable
def _compute_erf(z: DoubleDouble) -> UnitValues:
    """erf z = h′ Σ z (2z²)^k / (2k + 1)!!, whose terms all have one sign."""
    square, is_saturated = multiply(z, z), heaviside(abs(z[0]) - _MAX_ERF_Z)
    slope = multiply(_compute_decay(square), _TWO_OVER_SQRT_PI)
    term = scale(multiply(slope, z), 1.0 - is_saturated)
    h, divisor = add((copysign(is_saturated, z[0]), broadcast(0.0)), term), 1.5
    while reduce_sum(abs(term[0])) > 1e-34:
        term = divide(multiply(term, square), (divisor, 0.0))
        h, divisor = add(h, term), divisor + 1
    return h, slope, multiply(slope, scale(z, -2.0))


PRECISE_ACTIVATIONS = {
    "tanh": _compute_tanh,
    "logistic": _compute_logistic,
    "erf": _compute_erf,
    "softplus": _compute_softplus,
    "gaussian": _compute_gaussian,
}


@functools.cache
def compile_activation(activation: str) -> Any:
    """The C function that replaces z in a row of `values` by h, and fills the next two rows."""
    compute_activation = PRECISE_ACTIVATIONS[activation]

    def fill_rows(values: Matrix, row: int, sample_count: int) -> None:
        for i in range(0, sample_count, LANES):
            h, slope, curvature = compute_activation(load_entries(values, row, i))
            store_entries(values, row, i, h)
            store_entries(values, row + 1, i, slope)
            store_entries(values, row + 2, i, curvature)

    signature = types.void(MATRIX, types.intp, types.intp)
    return compile_c_function(fill_rows, signature, f"fill_precise_{activation}")
