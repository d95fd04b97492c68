import decimal

import decimal_reference
import numpy as np
import pytest
from decimal_reference import to_decimal

from fractaldist.kernels.refinement.activations import PRECISE_ACTIVATIONS
from fractaldist.kernels.refinement.elimination import solve_newton_system
from fractaldist.kernels.refinement.expansion import allocate_precise_loss, expand_loss
from fractaldist.weight_layout import WeightLayout


def compute_expansion(layout, weights, x, y, activation="tanh", weight_decay=0.0):
    objective = allocate_precise_loss(layout, x, y, activation, weight_decay)
    return expand_loss(objective, np.array([layout.to_kernel_order(weights), 0 * weights]))


@pytest.mark.parametrize(
    ("activation", "input_dim", "N"),
    [("tanh", 2, 261)]
    + [
        pytest.param(name, 1, 29, marks=[] if name == "tanh" else pytest.mark.slow)
        for name in PRECISE_ACTIVATIONS
    ],
)
def test_the_loss_and_gradient_have_29_digits(activation, input_dim, N):
    rng, layout, decay = np.random.default_rng(0), WeightLayout(3, input_dim), 2.0**-10
    weights, x = rng.uniform(-2, 2, layout.size), rng.uniform(-1, 1, (N, input_dim))
    y = rng.normal(size=N)
    weights[[0, input_dim]] = 200.0, -9.0  # saturated on most samples, and on a few
    expansion = compute_expansion(layout, weights, x, y, activation, decay)
    loss, gradient, hessian = decimal_reference.compute_derivatives(
        weights, x, y, activation, decay
    )
    order = layout.public_indices
    with decimal.localcontext(decimal_reference.CONTEXT):
        actual = (to_decimal(expansion[::2]) + to_decimal(expansion[1::2])) * 2 / N
        assert abs(actual[-1, -1] / 2 / loss - 1) < 1e-29
        assert np.abs(actual[:-1, -1] - gradient[order]).max() / np.abs(gradient).max() < 1e-29
        errors = np.triu(actual[:-1, :-1] - hessian[np.ix_(order, order)])
        assert np.abs(errors).max() / np.abs(hessian).max() < 1e-15


def test_the_elimination_resolves_an_eigenvalue_far_below_float64():
    """Two units differ by 1e-10, so the Hessian in (a, c) has a condition number above 1e20."""
    layout, x = WeightLayout(2), np.linspace(-1, 1, 300)
    weights, y = np.array([3.0, 3.0, 0.5, 0.5 + 1e-10, 1.0, 0.5, 0.1]), np.cos(3 * x)
    free, held_step = np.arange(7) >= 4, np.array([0, 1e-12, 0, 0, 0, 0, 0])
    newton = solve_newton_system(
        compute_expansion(layout, weights, x, y), free, np.zeros(7), held_step
    )
    _, gradient, hessian = decimal_reference.compute_derivatives(weights, x, y)
    with decimal.localcontext(decimal_reference.CONTEXT):
        step = to_decimal(layout.from_kernel_order(held_step))
        step[free] = decimal_reference.solve_definite_system(
            hessian[4:, 4:], -(gradient + hessian @ step)[free]
        )
        slopes = (gradient + hessian @ step) * 150
        reduction = -(gradient @ step + step @ hessian @ step / 2) * 150
    assert np.abs(newton.step).max() > 1e9
    np.testing.assert_allclose(newton.step, layout.to_kernel_order(step), rtol=1e-4)
    np.testing.assert_allclose(newton.slopes[:4], layout.to_kernel_order(slopes)[:4], rtol=1e-4)
    assert newton.reduction == pytest.approx(float(reduction), rel=1e-4)
