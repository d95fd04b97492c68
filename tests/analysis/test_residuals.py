import numpy as np
import pytest
from scipy import optimize, signal, stats
from synthetic import make_end_points

from fractaldist import analysis
from fractaldist.model import network


def make_residual_dataset(residual, x=None, activation="tanh"):
    """Networks whose residuals are the given rows."""
    weights = np.random.default_rng(0).uniform(-3, 3, (len(residual), 1, 7))
    x = np.linspace(-1, 1, residual.shape[1]) if x is None else x
    y = network.compute_output(weights[:, 0], x, activation) - residual
    return make_end_points(weights, y, x, activation=activation)


@pytest.mark.parametrize("activation", ["tanh", "logistic"])
def test_ar1_distribution_and_correlation_are_recovered(activation):
    noise = np.random.default_rng(1).normal(0, 0.06, (2000, 151))
    residual = signal.lfilter([1], [1, -0.8], noise)[:, 50:]  # σ = 0.1 and C ∝ 0.8^lag
    result = analysis.residuals(make_residual_dataset(residual, activation=activation))
    assert result.rms.item() == pytest.approx(np.sqrt(np.mean(residual**2)))
    assert abs(result.sigma - 0.1) < 3 * result.sigma_se < 0.002
    assert abs(result.excess_kurtosis) < 3 * result.excess_kurtosis_se
    assert result.density.integrate("residual") == pytest.approx(1, abs=1e-4)
    np.testing.assert_allclose(result.r, 0.02 * np.arange(51))
    np.testing.assert_allclose(result.relative_correlation, 0.8 ** np.arange(51), atol=0.02)
    assert result.correlation[7] == pytest.approx(np.mean(residual[:, 7:] * residual[:, :-7]))


def test_first_zero_crossing_of_cosine():
    x = np.linspace(-1, 1, 200)
    residual = np.cos(10 * x + np.linspace(0, np.pi, 8, endpoint=False)[:, None])
    crossing = analysis.residuals(make_residual_dataset(residual)).zero_crossing
    assert crossing.item() == pytest.approx(np.pi / 20, rel=1e-3)


def test_held_out_samples_are_excluded():
    held_out = np.random.default_rng(2).random((30, 40)).argsort(axis=1) < 10
    ds = make_residual_dataset(np.where(held_out, 100, 0.1))
    ds = ds.assign(held_out=(("realization", "point"), held_out), error=ds.error * 0 + 0.01)
    result = analysis.residuals(ds)
    assert result.rms.item() == pytest.approx(0.1)
    np.testing.assert_allclose(result.correlation, 0.01)


def test_distances_between_uneven_samples_are_in_x():
    weekdays = np.array([day for day in range(140) if day % 7 < 5])
    result = analysis.residuals(
        make_residual_dataset((-1.0) ** weekdays[None], x=weekdays / 70 - 1)
    )
    np.testing.assert_allclose(result.correlation, (-1) ** np.rint(result.r * 70))


@pytest.mark.parametrize("distribution", ["normal", "laplace", "uniform", "standard_cauchy"])
def test_sigma_minimizes_squared_error_of_histogram(distribution):
    residual = getattr(np.random.default_rng(3), distribution)(size=(20, 50))
    result = analysis.residuals(make_residual_dataset(residual))
    centres, rms = result.residual.values, result.rms.item()
    width = centres[1] - centres[0]

    def compute_deviations(sigma):
        upper, lower = (stats.norm.cdf(centres + side * width / 2, 0, sigma) for side in (1, -1))
        return upper - lower - width * result.density.values

    fit = optimize.least_squares(
        compute_deviations, rms, bounds=(rms / 100, np.inf), ftol=1e-14, gtol=None
    )
    assert result.sigma.item() == pytest.approx(fit.x.item(), rel=1e-4)
