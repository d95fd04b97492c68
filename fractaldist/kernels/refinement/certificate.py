"""The test of `solvers.certificate`, with the rounding errors of double-double arithmetic."""

import math

import numpy as np
from numpy.typing import NDArray

from fractaldist.kernels.refinement.elimination import solve_newton_system
from fractaldist.kernels.refinement.expansion import (
    PreciseLoss,
    get_gradient,
    get_half_squares,
    get_hessian_diagonal,
)
from fractaldist.kernels.solvers.certificate import MAX_CERTIFIED_STEP
from fractaldist.schema import Floats

# Each is about 10,000 times the rounding error.
_MIN_EIGENVALUE = 1e-26  # of the Hessian, scaled to a unit diagonal
_MIN_MULTIPLIER = 1e-27  # relative to the largest weight

_EIGENVALUE_PER_COSINE = 1e3


def is_precise_minimum(
    objective: PreciseLoss,
    expansion: Floats,
    weights: Floats,
    trainable: NDArray[np.bool_],
    bound: float,
    eigenvalue_margin: float = 0.0,
) -> bool:
    """Whether the expansion at `weights` certifies a strict local minimum.

    Rounding the weights to float64 changes the gradient by more than a small multiplier. So every
    weight at a bound is held at first, and is freed unless its multiplier after the Newton step is
    positive beyond its error. The errors of first order cancel in that multiplier.
    """
    if eigenvalue_margin == math.inf:
        return False
    free = trainable & (np.abs(weights) < bound)
    shifts = -(_MIN_EIGENVALUE + eigenvalue_margin) * get_hessian_diagonal(expansion)
    while newton := solve_newton_system(expansion, free, shifts):
        distances = np.abs(newton.step)
        if not distances.max() <= MAX_CERTIFIED_STEP:
            return False
        second_order = distances.max() * distances[: -objective.n - 1].max()
        tolerance = _MIN_MULTIPLIER * np.abs(weights).max() + second_order
        multipliers = -np.sign(weights) * newton.slopes * (2 / objective.N)
        weakly_active = trainable & ~free & ~(multipliers > tolerance)
        if not weakly_active.any():
            return True
        free |= weakly_active
    return False


def compute_eigenvalue_margin(expansion: Floats, free: NDArray[np.bool_]) -> float:
    """The scaled eigenvalue that incomplete convergence can cause at a degenerate minimum.

    Next to a curved manifold of minima, the curvature along it is proportional to the gradient.
    The scale-free gradient is the cosine between the residual and a row of the Jacobian.
    """
    products = 2 * get_half_squares(expansion) * get_hessian_diagonal(expansion)[free]
    if not (products > 0).all():
        return math.inf
    cosines = np.abs(get_gradient(expansion)[free]) / np.sqrt(products)
    return _EIGENVALUE_PER_COSINE * float(cosines.max(initial=0.0))
