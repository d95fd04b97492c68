"""Elementary functions from + × ÷ only, because libm's last bit differs between CPUs."""

import math
from fractions import Fraction

import numpy as np

from fractaldist.kernels.compilation import ir_inlined, jitable, kernel
from fractaldist.kernels.simd.lanes import (
    add_to_exponent,
    clip,
    evaluate_polynomial,
    fma,
    from_bits,
    negate_if_odd,
    to_bits,
)
from fractaldist.kernels.simd.vector_types import Lanes

Pair = tuple[Lanes, Lanes]

LN2 = 0.6931471805599453

_SQRT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))
_ARTANH_SERIES = tuple(2 / k for k in range(21, 0, -2))
_ROUNDING_SHIFT = 1.5 * 2.0**52  # adding it rounds to an integer, stored in the lowest bits


def _compute_pade_coefficients(degree: int) -> list[float]:
    """The monic polynomial p for which 2^r ≈ p(r) / p(−r), lowest power first."""
    coefficients = [1.0]
    for k in range(degree, 0, -1):
        coefficients.append(coefficients[-1] * k * (2 * degree - k + 1) / (degree - k + 1) / LN2)
    return coefficients[::-1]


_P0, _P1, _P2, _P3, _P4, _P5, _ = _compute_pade_coefficients(6)  # within 2e-19 for |r| ≤ 1/2


def _economize_series(
    taylor: list[Fraction], interval_end: Fraction, term_count: int
) -> tuple[float, ...]:
    """A power series reduced to `term_count` terms, with near-minimax error on [0, interval_end].

    Lanczos's economization: each highest power is cancelled with a Chebyshev polynomial.
    """
    for k in range(len(taylor) - 1, term_count - 1, -1):
        multiple = taylor.pop()
        for j in range(k, 0, -1):
            multiple *= -interval_end * j * (2 * j - 1) / (2 * (k + j - 1) * (k - j + 1))
            taylor[j - 1] -= multiple
    return tuple(map(float, taylor))


def _compute_taylor_series(first_power: int) -> list[Fraction]:
    return [Fraction((-1) ** k, math.factorial(2 * k + first_power)) for k in range(12)]


# Each is a series in the square of its argument.
_SINE = _economize_series(_compute_taylor_series(1), Fraction(5, 2), 9)
_COSINE = _economize_series(_compute_taylor_series(0), Fraction(5, 2), 9)
_ARTANH = _economize_series([Fraction(2, k) for k in range(1, 36, 2)], Fraction(1, 9), 10)
_ARCTAN = _economize_series(
    [Fraction((-1) ** k, 2 * k + 1) for k in range(23)], Fraction(6, 34), 12
)
_PI_LOW = 1.2246467991473532e-16  # π − math.pi

# A minimax fit to e^(z²) erfc z on [0, 6.3], weighted by e^(−z²): it gives erf within 5e-17.
_ERFCX_NUMERATOR = (
    1.0, 1.4202024051520203, 1.0173383034058139, 0.43520396376545634, 0.11564104704259837,
    0.01796326904299513, 0.0012784076503889591,
)  # fmt: skip
_ERFCX_DENOMINATOR = (
    1.0, 2.5485815722475427, 2.893104655172795, 1.903394190721461, 0.7874643111092086,
    0.20608374229582851, 0.031840292643094105, 0.002265876578720361,
)  # fmt: skip


@jitable
def reduce_exponent(exponent: Lanes) -> Pair:
    """The nearest integer, in the lowest bits, and the remainder, for |exponent| ≤ 1000."""
    integer = exponent + _ROUNDING_SHIFT
    return integer, exponent - (integer - _ROUNDING_SHIFT)


@jitable
def compute_exp2_ratio(integer: Lanes, remainder: Lanes) -> Pair:
    """The numerator and denominator of 2^(integer + remainder), by a Padé approximant.

    The caller can merge the division with its own, which halves the work of a polynomial exp.
    """
    square = remainder * remainder
    even = fma(fma(square + _P4, square, _P2), square, _P0)
    odd = fma(fma(_P5, square, _P3), square, _P1)
    return add_to_exponent(fma(odd, remainder, even), integer), fma(odd * -1.0, remainder, even)


@jitable
def reduce_angle(angle: Lanes) -> Pair:
    """Cody–Waite reduction: the nearest multiple of π, in the lowest bits, and the remainder."""
    angle = clip(angle, 1e15)  # where doubles are an eighth of a radian apart
    integer = fma(angle, 1 / math.pi, _ROUNDING_SHIFT)
    half_turns = integer - _ROUNDING_SHIFT
    return integer, fma(half_turns, -_PI_LOW, fma(half_turns, -math.pi, angle))


@jitable
def compute_sincos(integer: Lanes, remainder: Lanes) -> Pair:
    """The sine and cosine of integer · π + remainder."""
    sine, cosine = (
        remainder * evaluate_polynomial(remainder * remainder, _SINE),
        evaluate_polynomial(remainder * remainder, _COSINE),
    )
    return negate_if_odd(sine, integer), negate_if_odd(cosine, integer)


@ir_inlined
def compute_log1p_ratio(small: Lanes, large: Lanes) -> Lanes:
    """ln(1 + small/large) for 0 ≤ small ≤ large, as 2 artanh(small / (2 large + small))."""
    ratio = small / fma(2.0, large, small)
    return ratio * evaluate_polynomial(ratio * ratio, _ARTANH)


@ir_inlined
def compute_arcsine(sine: Lanes, cosine: Lanes) -> Lanes:
    """The angle in [−π/2, π/2] with this sine and cosine, as 4 arctan of its quarter's tangent.

    Near ±π/2, the sine alone would determine only half of the angle's digits.
    """
    half = sine / (1.0 + cosine)
    quarter = half / (1.0 + math.sqrt(fma(half, half, 1.0)))
    return 4.0 * quarter * evaluate_polynomial(quarter * quarter, _ARCTAN)


@ir_inlined
def compute_erfcx(z: Lanes) -> Lanes:
    """e^(z²) erfc z for z ≥ 0, to the accuracy that erf needs."""
    return evaluate_polynomial(z, _ERFCX_NUMERATOR) / evaluate_polynomial(z, _ERFCX_DENOMINATOR)


@ir_inlined
def log(x: float) -> float:
    """ln x for a normal x > 0, by the series of 2 artanh((m − 1)/(m + 1)) for a mantissa near 1."""
    bits = to_bits(x)
    exponent = (bits - _SQRT_HALF_BITS) >> 52
    mantissa = from_bits(bits - (exponent << 52))
    ratio = (mantissa - 1) / (mantissa + 1)
    series = 0.0
    for coefficient in _ARTANH_SERIES:
        series = fma(series, ratio * ratio, coefficient)
    return fma(exponent, LN2, ratio * series)


@kernel
def exp(x: float) -> float:
    integer = math.floor(x / LN2 + 0.5)
    remainder = fma(-integer, LN2, x)
    series = 1.0
    for k in range(14, 0, -1):
        series = fma(series, remainder / k, 1.0)
    return math.ldexp(series, integer)


@kernel
def compute_sin_2pi(turns: float) -> float:
    """sin(2π · turns). In turns, the argument reduction is exact."""
    half_turns = math.floor(2 * turns + 0.5)
    angle = math.tau * (turns - half_turns / 2)
    series = 1.0
    for k in range(22, 0, -2):
        series = fma(series, -angle * angle / (k * (k + 1)), 1.0)
    return -angle * series if half_turns % 2 else angle * series
