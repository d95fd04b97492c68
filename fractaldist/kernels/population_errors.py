"""The population loss of any student against a teacher, for inputs x ~ N(0, I), by quadrature.

This evaluates E for every activation and with biases, but gives no derivatives. E is the squared
difference of the mean outputs plus a sum of covariances over pairs of units, whose arguments are
jointly normal. Each activation but the sine is a mixture of Gaussian smoothings of one *base
function*, h(z) = offset + Σ_m p_m E[f(z + σ_m ξ)] with ξ ~ N(0, 1). By Price's theorem, the
covariance of two such terms is an integral of the bivariate normal density over its correlation.
"""

import functools
import math
from decimal import Context, Decimal, localcontext
from typing import Any, NamedTuple

import numpy as np

from fractaldist.kernels.compilation import entry_point, kernel
from fractaldist.kernels.simd.elementary import (
    LN2,
    compute_erfcx,
    compute_exp2_ratio,
    compute_sin_2pi,
    exp,
    reduce_exponent,
)
from fractaldist.kernels.simd.lanes import broadcast, fma, load, minimum, reduce_sum
from fractaldist.kernels.simd.memory import Matrix, Pointer, as_contiguous, borrow
from fractaldist.kernels.simd.vector_types import LANES
from fractaldist.schema import Floats
from fractaldist.weight_layout import WeightLayout

# The base functions. The first three are Dirac's delta and its first two integrals.
_DELTA, _STEP, _RAMP, _SINE = range(4)

# The positive half of the 16-point Gauss–Legendre rule on [−1, 1].
_NODES = (
    0.09501250983763744, 0.2816035507792589, 0.45801677765722737, 0.6178762444026438,
    0.755404408355003, 0.8656312023878318, 0.9445750230732326, 0.9894009349916499,
)  # fmt: skip
_WEIGHTS = (
    0.1894506104550685, 0.18260341504492358, 0.16915651939500254, 0.14959598881657674,
    0.12462897125553388, 0.09515851168249279, 0.062253523938647894, 0.027152459411754096,
)  # fmt: skip
_MIN_TANGENT = 1e-8  # a correlation in float64 resolves no smaller one
_MAX_EXPONENT = 600.0  # e^−600 is negligible, and its products do not underflow
_MAX_SCORE = 30.0  # in standard deviations; it limits a² / 2 likewise


class _Mixture(NamedTuple):
    base: int
    offset: float
    component_count: int
    probabilities: Pointer
    """p_m, which includes the activation's scale."""
    variances: Pointer
    """σ_m²"""
    rule: Matrix
    """The quadrature's nodes, and its weights."""


@functools.cache
def _compute_logistic_mixture() -> tuple[Floats, Floats]:
    """The probabilities and variances of the normal mixture that is the logistic distribution.

    Half of its standard deviation has Kolmogorov's distribution (Stefanski, 1991). The trapezoidal
    rule in its logarithm is accurate to 1e-14. Unlike libm, `decimal` rounds correctly.
    """
    with localcontext(Context(prec=40)):
        step = Decimal("0.13")
        squares = [(2 * step * index).exp() for index in range(-13, 12)]
        densities = [
            8 * square * sum((-1) ** (j - 1) * j * j * (-2 * j * j * square).exp() for j in terms)
            for square in squares
            for terms in [range(1, 40)]
        ]
        return np.array([step * p for p in densities], float), 4 * np.array(squares, float)


def _build_mixture(activation: str) -> _Mixture:
    probabilities, variances = _compute_logistic_mixture()
    base, offset, probabilities, variances = {
        "tanh": (_STEP, -1, 2 * probabilities, variances / 4),
        "logistic": (_STEP, 0, probabilities, variances),
        "softplus": (_RAMP, 0, probabilities, variances),
        "erf": (_STEP, -1, np.array([2.0]), np.array([0.5])),
        "gaussian": (_DELTA, 0, np.array([math.sqrt(math.pi)]), np.array([0.5])),
        "relu": (_RAMP, 0, np.ones(1), np.zeros(1)),
        "sine": (_SINE, 0, np.ones(1), np.zeros(1)),
    }[activation]
    rule = np.array([[*_NODES, *np.negative(_NODES)], _WEIGHTS * 2])
    return _Mixture(base, float(offset), len(variances), probabilities, variances, rule)


def compute_population_errors(
    weights: Floats, teacher_weights: Floats, input_dim: int, activation: str
) -> Floats:
    """E for `weights` (realization, session, weight), against (realization, weight) teachers.

    Its absolute error is about 1e-14 times the sum of the absolute values of its terms.
    """
    student, teacher = (WeightLayout.from_weights(w, input_dim) for w in (weights, teacher_weights))
    mixture, errors = _build_mixture(activation), np.empty(weights.shape[:2])
    for row, (students, target) in enumerate(zip(weights, teacher_weights, strict=True)):
        targets = np.broadcast_to(target, (len(students), len(target)))
        (_, theta, a, c), (_, teacher_theta, teacher_a, teacher_c) = (
            student.split(students),
            teacher.split(targets),
        )
        hidden = [student.get_hidden_matrix(students), teacher.get_hidden_matrix(targets)]
        _fill_population_errors(
            mixture,
            as_contiguous(np.concatenate(hidden, axis=1)),
            as_contiguous(np.hstack([theta, teacher_theta])),
            as_contiguous(np.hstack([a, -teacher_a])),
            as_contiguous(c - teacher_c),
            errors[row],
        )
    return errors


@entry_point
def _fill_population_errors(
    owned: _Mixture, hidden: Any, biases: Any, coefficients: Any, constants: Any, errors: Any
) -> None:
    """E[O²] for networks whose units are the student's and the negated teacher's."""
    mixture, (network_count, unit_count, input_dim) = borrow(owned), hidden.shape
    for row in range(network_count):
        mean, variance = constants[row], 0.0
        for i in range(unit_count):
            for j in range(i + 1):
                uu = uv = vv = 0.0
                for k in range(input_dim):
                    u, v = hidden[row, i, k], hidden[row, j, k]
                    uu, uv, vv = fma(u, u, uu), fma(u, v, uv), fma(v, v, vv)
                factor = coefficients[row, i] * coefficients[row, j] * (1 if i == j else 2)
                covariance = _compute_covariance(
                    mixture, biases[row, i], biases[row, j], uu, vv, uv
                )
                variance = fma(factor, covariance, variance)
                if i == j:
                    unit_mean = _compute_mean(mixture, biases[row, i], uu)
                    mean = fma(coefficients[row, i], unit_mean, mean)
        errors[row] = fma(mean, mean, 0.0 if variance < 0 else variance)


@kernel
def _compute_decay(exponent: float) -> float:
    """e^−exponent, for any exponent ≥ 0."""
    return exp(-exponent) if exponent < _MAX_EXPONENT else 0.0


@kernel
def _compute_normal_density(score: float) -> float:
    return _compute_decay(score * score / 2) / math.sqrt(math.tau)


@kernel
def _compute_normal_probability(score: float) -> float:
    z = min(abs(score), _MAX_SCORE) * math.sqrt(0.5)
    tail = reduce_sum(compute_erfcx(broadcast(z))) / LANES * _compute_decay(z * z) / 2
    return tail if score < 0 else 1 - tail


@kernel
def _compute_cosine(angle: float) -> float:
    return compute_sin_2pi(angle / math.tau + 0.25)


@kernel
def _compute_mean(mixture: _Mixture, bias: float, variance: float) -> float:
    """E[h(z)] for z ~ N(`bias`, `variance`)."""
    if mixture.base == _SINE:
        return compute_sin_2pi(bias / math.tau) * _compute_decay(variance / 2)
    mean = mixture.offset
    for m in range(mixture.component_count):
        deviation = math.sqrt(variance + mixture.variances[m])
        score = bias / deviation if bias else 0.0
        density, term = _compute_normal_density(score), _compute_normal_probability(score)
        if mixture.base == _DELTA:
            term = density / deviation
        elif mixture.base == _RAMP:
            term = fma(bias, term, deviation * density)
        mean = fma(mixture.probabilities[m], term, mean)
    return mean


@kernel
def _compute_covariance(
    mixture: _Mixture, u_bias: float, v_bias: float, uu: float, vv: float, uv: float
) -> float:
    """The covariance of h(u·x + `u_bias`) and h(v·x + `v_bias`), from the dot products."""
    if uv == 0:
        return 0.0
    if mixture.base == _SINE:
        decay = _compute_decay((uu + vv) / 2)
        difference = _compute_decay(max((uu + vv) / 2 - uv, 0.0)) - decay
        total = _compute_decay(max((uu + vv) / 2 + uv, 0.0)) - decay
        return (
            _compute_cosine(u_bias - v_bias) * difference - _compute_cosine(u_bias + v_bias) * total
        ) / 2
    covariance = 0.0
    for first in range(mixture.component_count):
        u_deviation, row_sum = math.sqrt(uu + mixture.variances[first]), 0.0
        for second in range(mixture.component_count):
            v_deviation = math.sqrt(vv + mixture.variances[second])
            scale, a, b = u_deviation * v_deviation, u_bias / u_deviation, v_bias / v_deviation
            correlation = min(max(uv / scale, -1.0), 1.0)
            if mixture.base == _DELTA:
                determinant = (1 - correlation) * (1 + correlation)
                residual = a - correlation * b
                conditional = _compute_normal_density(residual / math.sqrt(determinant))
                term = conditional / math.sqrt(determinant) - _compute_normal_density(a)
                term *= _compute_normal_density(b) / scale
            else:
                term = _integrate_density(mixture, a, b, correlation)
            if mixture.base == _RAMP:
                both_active = _compute_normal_probability(a) * _compute_normal_probability(b)
                term = scale * fma(correlation, both_active, term)
            row_sum = fma(mixture.probabilities[second], term, row_sum)
        covariance = fma(mixture.probabilities[first], row_sum, covariance)
    return covariance


@kernel
def _integrate_density(mixture: _Mixture, a: float, b: float, correlation: float) -> float:
    """The integral over r, from 0 to `correlation`, of the normal density at (`a`, `b`).

    For a ramp, the integrand has the factor `correlation` − r. The variable is the tangent
    t = √((1 − |r|) / (1 + |r|)), and panels that halve it resolve the boundary layer at t = 0.
    """
    sign, magnitude = math.copysign(1.0, correlation), abs(correlation)
    difference, total = (a - sign * b) * (a - sign * b) / 8, (a + sign * b) * (a + sign * b) / 8
    end, high = max(math.sqrt((1 - magnitude) / (1 + magnitude)), _MIN_TANGENT), 1.0
    sums = broadcast(0.0)
    while high > end:
        low = max(high / 2, end)
        for i in range(0, 2 * LANES, LANES):
            tangent = fma(load(mixture.rule[0], i), (high - low) / 2, (high + low) / 2)
            square = tangent * tangent
            exponent = minimum((square + 1.0) * (difference / square + total), _MAX_EXPONENT)
            integer, remainder = reduce_exponent(exponent * (1 / LN2))
            numerator, denominator = compute_exp2_ratio(integer, remainder)
            integrand = denominator / (numerator * (square + 1.0))
            if mixture.base == _RAMP:
                integrand = integrand * (magnitude - (1.0 - square) / (1.0 + square))
            sums = fma(load(mixture.rule[1], i) * ((high - low) / 2), integrand, sums)
        high = low
    return reduce_sum(sums) / math.pi * (1.0 if mixture.base == _RAMP else sign)
