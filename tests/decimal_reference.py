"""The certificate in 60-digit decimal arithmetic, which shares no code with the package.

Arrays hold `Decimal` objects, and weights are in the public order. x is (point) or (point, input).
"""

import decimal
from decimal import Decimal

import numpy as np

CONTEXT = decimal.Context(prec=60)
_PI = Decimal("3.14159265358979323846264338327950288419716939937510582097494459")
_LIMB_BITS, _LIMB_COUNT = 18, 8  # sums of up to 2^17 products of two limbs are exact in float64

to_decimal = np.frompyfunc(Decimal, 1, 1)


def _compute_tanh(z):
    growth = (2 * z).exp()
    h, slope = (growth - 1) / (growth + 1), 4 * growth / (growth + 1) ** 2
    return h, slope, -2 * h * slope


def _compute_logistic(z):
    decay = (-z).exp()
    return 1 / (1 + decay), decay / (1 + decay) ** 2, decay * (decay - 1) / (1 + decay) ** 3


def _compute_softplus(z):
    return (1 + z.exp()).ln(), *_compute_logistic(z)[:2]


def _compute_gaussian(z):
    h = (-z * z).exp()
    return h, -2 * z * h, (4 * z * z - 2) * h


def _compute_erf(z):
    factor = 2 / _PI.sqrt()
    slope, h = factor * (-z * z).exp(), Decimal(1).copy_sign(z)
    if abs(z) < 10:
        with decimal.localcontext(prec=110):  # the alternating series cancels 44 digits
            h, power, k = 0, z, 0
            while abs(power) > Decimal("1e-60"):
                h, power, k = h + factor * power / (2 * k + 1), -power * z * z / (k + 1), k + 1
    return h, slope, -2 * z * slope


ACTIVATIONS = {
    "tanh": _compute_tanh,
    "logistic": _compute_logistic,
    "softplus": _compute_softplus,
    "gaussian": _compute_gaussian,
    "erf": _compute_erf,
}


def _compute_gram_matrix(rows):
    """rows @ rows.T, from 144-bit integers that are split into limbs for exact matrix products."""
    units = (np.abs(rows).max(axis=1) + Decimal("1e-300")) / 2 ** (_LIMB_BITS * _LIMB_COUNT - 1)
    integers = np.frompyfunc(int, 1, 1)(rows / units[:, None])
    limbs = []
    for _ in range(_LIMB_COUNT - 1):
        limbs.append((integers & (2**_LIMB_BITS - 1)).astype(float))
        integers = integers >> _LIMB_BITS
    limbs.append(integers.astype(float))
    total = 0
    for power in range(2 * _LIMB_COUNT - 1):
        indices = range(max(0, power - _LIMB_COUNT + 1), min(power + 1, _LIMB_COUNT))
        products = sum((limbs[i] @ limbs[power - i].T).astype(np.int64) for i in indices)
        total = total + (products.astype(object) << _LIMB_BITS * power)
    return total * np.outer(units, units)


def compute_derivatives(weights, x, y, activation="tanh", weight_decay=0.0):
    """The loss, its gradient and its Hessian. The penalty covers every weight except c."""
    with decimal.localcontext(CONTEXT):
        weights, N = to_decimal(weights), len(y)
        inputs = to_decimal(np.vstack([np.transpose(x), np.ones(N)]))
        d = len(inputs) - 1
        n = len(weights) // (d + 2)
        hidden = np.column_stack([np.arange(n * d).reshape(n, d), n * d + np.arange(n)])
        outputs = n * (d + 1) + np.arange(n)
        a = weights[outputs]
        h, slope, curvature = np.frompyfunc(ACTIVATIONS[activation], 1, 3)(weights[hidden] @ inputs)
        residual = a @ h + weights[-1] - to_decimal(y)
        jacobian = np.empty((len(weights), N), object)
        jacobian[hidden] = (a[:, None] * slope)[:, None] * inputs
        jacobian[outputs], jacobian[-1] = h, inputs[-1]
        hessian = _compute_gram_matrix(jacobian)
        for unit, indices in enumerate(hidden):
            weighted = inputs * residual
            hessian[np.ix_(indices, indices)] += a[unit] * (weighted * curvature[unit] @ inputs.T)
            hessian[indices, outputs[unit]] += weighted @ slope[unit]
            hessian[outputs[unit], indices] += weighted @ slope[unit]
        decay = to_decimal(np.append(np.full(len(weights) - 1, weight_decay), 0.0))
        return (
            residual @ residual / N + decay @ weights**2,
            2 * (jacobian @ residual) / N + 2 * decay * weights,
            2 * hessian / N + 2 * np.diag(decay),
        )


def solve_definite_system(matrix, rhs):
    """The solution by Gaussian elimination, or None if a pivot is not positive."""
    rows = np.column_stack([matrix, rhs])
    for k in range(len(rows)):
        if not rows[k, k] > 0:
            return None
        for i in range(k + 1, len(rows)):
            rows[i, i:] -= rows[k, i] / rows[k, k] * rows[k, i:]
    solution = rows[:, -1]
    for k in reversed(range(len(rows))):
        solution[k] = (solution[k] - rows[k, k + 1 : -1] @ solution[k + 1 :]) / rows[k, k]
    return solution


def is_certified(weights, x, y, bound, activation="tanh", weight_decay=0.0, trainable=True):
    """Whether the sufficient second-order conditions hold, within a Newton step of 1e-4.

    The scaled Hessian must have no eigenvalue below 1e-22, which is far above the square of the
    weights' rounding error. Each multiplier must be 1,000 times its error of second order.
    """
    _, gradient, hessian = compute_derivatives(weights, x, y, activation, weight_decay)
    free, held = trainable & (np.abs(weights) < bound), trainable & (np.abs(weights) == bound)
    with decimal.localcontext(CONTEXT):
        matrix = hessian[np.ix_(free, free)]
        shifted = matrix - Decimal("1e-22") * np.diag(np.diag(matrix))
        if solve_definite_system(shifted, -gradient[free]) is None:
            return False
        step = solve_definite_system(matrix, -gradient[free])
        slopes = gradient[held] + hessian[np.ix_(held, free)] @ step
    distance = float(np.abs(step).max())
    multipliers = -np.sign(weights[held]) * slopes.astype(float)
    return bool(distance <= 1e-4 and (multipliers > 1e-30 + 1e3 * distance**2).all())
