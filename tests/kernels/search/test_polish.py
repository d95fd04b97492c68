import numpy as np
import pytest
import reference

import fractaldist as fd
from fractaldist.kernels.compilation import entry_point
from fractaldist.kernels.search.polish import rescale_cluster
from fractaldist.kernels.simd.memory import borrow
from fractaldist.schema import CONVERGED
from fractaldist.weight_layout import WeightLayout

LAYOUT = WeightLayout(3)


@entry_point
def call_rescale_cluster(weights, previous, n, bound):
    return rescale_cluster(borrow(weights), borrow(previous), n, 0, bound)


def rescale_weights(weights, growth, bound):
    """The rescaled weights, if every weight has grown by the factor `growth`."""
    result = LAYOUT.to_kernel_order(weights)
    has_moved = call_rescale_cluster(result, result / growth, LAYOUT.n, bound)
    result = LAYOUT.from_kernel_order(result)
    assert has_moved != np.array_equal(result, weights)
    return result


def make_network_with_pair(sign):
    """Units 0 and 2 cancel, and `sign` negates the weights of unit 2."""
    w, theta, a = [20, 5, sign * 20.02], [-4, 1, sign * -4.01], [50, 0.3, sign * -49.8]
    return np.array([*w, *theta, *a, 0.1])


@pytest.mark.parametrize("sign", [1, -1])
def test_rescaling_moves_a_pair_to_the_bound_and_preserves_the_output(sign):
    weights, x = make_network_with_pair(sign), np.linspace(-1, 1, 400)
    result = rescale_weights(weights, 1.1, 500.0)
    np.testing.assert_allclose(result[6:9], [500, 0.3, sign * -499.8], rtol=1e-15)
    assert result[6] == 500
    np.testing.assert_allclose(
        reference.compute_output(result, x), reference.compute_output(weights, x), atol=1e-5
    )


@pytest.mark.parametrize("sign", [1, -1])
def test_rescaling_moves_a_triple_to_the_bound_and_preserves_the_output(sign):
    w, theta, a = [20, 19.9, sign * 20.11], [-4, -4.05, sign * -3.95], [100, -50, sign * -49.9]
    weights, x = np.array([*w, *theta, *a, 0.1]), np.linspace(-1, 1, 400)
    result = rescale_weights(weights, 1.1, 500.0)
    assert result[6] == 500
    outputs = reference.compute_output(weights, x)
    assert np.abs(reference.compute_output(result, x) - outputs).max() < 0.01 * np.ptp(outputs)


@pytest.mark.parametrize(
    ("growth", "bound"), [(1.0, 500.0), (0.9, 500.0), (1.1, 50.0), (1.1, np.inf)]
)
def test_rescaling_needs_a_growing_pair_below_a_finite_bound(growth, bound):
    weights = make_network_with_pair(1)
    assert np.array_equal(rescale_weights(weights, growth, bound), weights)


@pytest.mark.slow
def test_most_large_networks_are_certified(block):
    trainer = fd.Search(hops=60 * 128)
    status = block(n=128, N=3200, bound=640, realizations=4, seed=77, trainer=trainer)["status"]
    assert np.isin(status, CONVERGED).all()
    assert np.mean(status == fd.Status.MINIMUM) >= 0.5
