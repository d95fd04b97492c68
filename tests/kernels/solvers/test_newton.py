import numpy as np
import pytest
import reference

from fractaldist.kernels import StopSignal
from fractaldist.kernels.compilation import entry_point
from fractaldist.kernels.objective import allocate_objective_workspace
from fractaldist.kernels.simd.memory import borrow
from fractaldist.kernels.simd.vectors import copy
from fractaldist.kernels.solvers.newton import add_geodesic_acceleration
from fractaldist.kernels.solvers.quadratic import solve_box_step
from fractaldist.kernels.solvers.step_counter import allocate_counter
from fractaldist.kernels.solvers.workspace import build_approximate_model
from fractaldist.weight_layout import WeightLayout

BOUND = 2.0


@entry_point
def take_accelerated_step(owned, damping):
    work = borrow(owned)
    build_approximate_model(
        work.objective, work.weights, 0.0, work.model, work.linear_model.hessian
    )
    solve_box_step(work.model, work.weights, damping, work.trial)
    copy(work.trial, work.candidate, work.model.size)
    add_geodesic_acceleration(
        work.objective, work.model, work.weights, work.trial, work.scratch[2], True
    )


def compute_end_points(weights, x, y, activation, damping):
    """The ends of the straight and the accelerated step, with stale NaN in the buffers."""
    layout, size, N = WeightLayout.from_weights(weights), len(weights), len(x)
    counter = allocate_counter(size, 1, StopSignal())
    work = allocate_objective_workspace(layout, N, activation, BOUND, counter)
    work.scratch[:] = work.model.rhs[:] = work.objective.residual[:] = np.nan
    work.objective.x[:N], work.objective.y[:N] = x, y
    work.weights[:size] = layout.to_kernel_order(weights)
    take_accelerated_step(work, damping)
    assert not work.trial[size:].any()
    return layout.from_kernel_order(np.array([work.candidate[:size], work.trial[:size]]))


def compute_correction(weights, step, free, x, activation, damping):
    def compute_jacobian(point):
        perturbed = point + 1e-30j * np.eye(len(point))
        return (
            np.array([reference.compute_output(row, x, activation).imag for row in perturbed]).T
            / 1e-30
        )

    second = (
        (compute_jacobian(weights + 1e-5 * step) - compute_jacobian(weights - 1e-5 * step))
        @ step
        / 2e-5
    )
    J, correction = compute_jacobian(weights)[:, free], np.zeros(len(weights))
    matrix = 2 / len(x) * J.T @ J + damping * np.eye(free.sum())
    correction[free] = np.linalg.solve(matrix, -J.T @ second / len(x))
    return correction


@pytest.mark.parametrize("activation", ["tanh", "logistic"])
def test_the_correction_is_half_the_geodesic_acceleration_of_the_free_weights(activation):
    rng, covered_cases = np.random.default_rng(0), set()
    for _ in range(150):
        n, N, damping = rng.integers(1, 9), rng.integers(3, 140), 10 ** rng.uniform(-4, 2)
        weights = np.clip(rng.uniform(-2.2, 2.2, 3 * n + 1), -BOUND, BOUND)
        x = np.linspace(-1, 1, N)
        y = reference.compute_output(weights, x, activation) + np.sin(rng.uniform(1, 9) * x)
        straight, accelerated = compute_end_points(weights, x, y, activation, damping)
        step, free = straight - weights, np.abs(straight) < BOUND
        correction = compute_correction(weights, step, free, x, activation, damping)
        if np.linalg.norm(step) < 0.01:
            case, correction = "too short", 0
        elif np.linalg.norm(correction) > np.linalg.norm(step) / 2:
            case, correction = "too curved", 0
        else:
            case = "accelerated with a blocking bound" if step[~free].any() else "accelerated"
        covered_cases.add(case)
        np.testing.assert_allclose(
            accelerated, np.clip(straight + correction, -BOUND, BOUND), 0, 1e-7
        )
    assert covered_cases == {
        "too short",
        "too curved",
        "accelerated",
        "accelerated with a blocking bound",
    }
