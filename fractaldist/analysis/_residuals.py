"""The distribution and autocorrelation of the residuals ε = O − T on the training samples."""

import functools
from typing import Any

import numpy as np
import xarray as xr
from scipy import fft, sparse, special

from fractaldist import kernels
from fractaldist.analysis._engine.assembly import Field, Fields
from fractaldist.analysis._engine.batches import Batch
from fractaldist.analysis._engine.ensemble import Ensemble, Include
from fractaldist.analysis._engine.estimators import Estimate, Tally, find_zero_crossing
from fractaldist.analysis._engine.session_checks import validate_error
from fractaldist.analysis._engine.traversal import map_cells
from fractaldist.schema import USABLE, WEIGHT_VARIABLES, Floats

_BIN_COUNT, _HALF_RANGE = 50, 5.0  # the histogram spans ± 5 root mean squares
_BIN_EDGES = np.linspace(-_HALF_RANGE, _HALF_RANGE, _BIN_COUNT + 1)
# The tally has the moments of order 1, 2 and 4, then the histogram, and then the correlation.
_MOMENT_COUNT = 3
_HISTOGRAM = np.s_[_MOMENT_COUNT : _MOMENT_COUNT + _BIN_COUNT]
_DISTRIBUTION, _CORRELATION = np.s_[: _HISTOGRAM.stop], np.s_[_HISTOGRAM.stop :]
# In root mean squares. Interpolation between the points has a relative error of about 1e-5.
_SIGMA_GRID = np.geomspace(0.04, 10, 1024)
_UNIT_SIGMA_INDEX = int(np.searchsorted(_SIGMA_GRID, 1))
_DENSE_LAG_COUNT = 100  # larger lags are spaced geometrically
_GROUP_COUNT = 512  # bounds the jackknife's cost, since the tally has hundreds of quantities


def residuals(ds: xr.Dataset, *, include: Include = USABLE, confidence: float = 0.95) -> xr.Dataset:
    """Estimate the distribution of the residuals, and their correlation C(r) = ⟨ε(x) ε(x + r)⟩.

    Uneven samples are binned on a uniform grid with their median spacing, and C(r) averages the
    pairs whose bins are r apart. C(r) is defined only for one input at positions that all
    realizations share, and the result omits it if no cell has those.

    Parameters
    ----------
    ds : xarray.Dataset
        Sessions, as from `run`, `open_dataset` or `train`.
    include : Status, str or iterable of these, default: normal terminations
        The statuses of the sessions to use.
    confidence : float, default: 0.95
        The confidence level of the intervals.

    Returns
    -------
    xarray.Dataset
        ``mean_residual``, ``excess_kurtosis``, and two estimates of a normal fit's σ: ``rms``, by
        likelihood, and ``sigma``, by least squares on the histogram. Along ``bin``: ``residual``,
        ``density`` and ``normal_density``. Along ``lag``: ``r``, ``correlation`` and
        ``relative_correlation``, which is C(r)/C(0) and first reaches 0 at ``zero_crossing``.

    See Also
    --------
    error_distribution : The distribution of E over sessions.
    """
    result = map_cells(ds, include, lambda c: _analyse_cell(c, confidence), confidence=confidence)
    return result.set_coords([name for name in ("residual", "r") if name in result])


def _analyse_cell(cell: Ensemble, confidence: float) -> Fields:
    cell.require_samples("residuals")
    N, activation, has_random_inputs = cell.N, cell.activation, cell.has_random_inputs
    grid = _LagGrid(cell.x) if cell.input_dim == 1 and not has_random_inputs else None
    mean_error = cell.tally().means[0]
    scale = float(np.sqrt(mean_error)) or 1.0

    def compute_statistics(batch: Batch) -> Floats:
        is_training = batch.get_training_mask(N)
        residual = _compute_outputs(batch, activation) - batch["y"]
        residual *= is_training
        squares = residual * residual
        moments = residual.sum(axis=1), squares.sum(axis=1), np.vecdot(squares, squares)
        sums = np.column_stack([*moments, _count_bins(residual / scale, is_training)])
        means = sums / is_training.sum(axis=1, keepdims=True)
        if grid is None:
            return means
        return np.hstack([means, grid.autocorrelate(residual) / grid.count_pairs(is_training)])

    names = ["x", "y", *WEIGHT_VARIABLES, *cell.holdout_variables]
    width = 2 * (grid.size if grid else N) + cell.layout.size - 1 + _BIN_COUNT
    width += N * cell.input_dim * has_random_inputs
    tally = cell.tally(names, compute_statistics, width, _GROUP_COUNT)
    distribution = _estimate_distribution(tally.only(_DISTRIBUTION), confidence)
    mean, rms, kurtosis, sigma, histogram = map(distribution.at, (0, 1, 2, 3, np.s_[4:]))
    validate_error(cell, rms.value**2, mean_error)
    bin_width = scale * 2 * _HALF_RANGE / _BIN_COUNT
    density = histogram.unsigned().times(1 / bin_width)
    normal_density = _integrate_normal(sigma.value) / bin_width
    return {
        "mean_residual": Field(mean, "mean residual"),
        "rms": Field(rms.unsigned(), "root mean square residual"),
        "sigma": Field(sigma.unsigned().times(scale), "σ of the normal fit to the histogram"),
        "excess_kurtosis": Field(kurtosis, "excess kurtosis, 0 for a normal distribution"),
        "residual": Field(scale * _BIN_EDGES[:-1] + bin_width / 2, "residual ε", ("bin",)),
        "density": Field(density, "probability density of ε", ("bin",)),
        "normal_density": Field(normal_density, "the normal fit", ("bin",)),
    } | (_estimate_correlation(tally.only(_CORRELATION), grid, confidence) if grid else {})


def _compute_outputs(batch: Batch, activation: str) -> Floats:
    weights, x = batch.get_weights(), batch.arrays["x"]
    if len(x) == 1:
        return kernels.compute_outputs(weights, x[0], activation)
    rows = np.nonzero(batch.is_used)[0]
    return np.vstack(
        [kernels.compute_outputs(weights[rows == i], x[i], activation) for i in np.unique(rows)]
    )


def _estimate_correlation(tally: Tally, grid: _LagGrid, confidence: float) -> Fields:
    has_pairs = np.isfinite(tally.means)
    r = grid.distances[has_pairs]

    def compute_statistics(means: Floats) -> Floats:
        crossing = find_zero_crossing(r, means)[..., None]
        return np.concatenate([means, means / means[..., :1], crossing], axis=-1)

    estimate = tally.only(has_pairs).estimate(compute_statistics, confidence)
    correlation, relative, crossing = map(estimate.at, (np.s_[: len(r)], np.s_[len(r) : -1], -1))
    return {
        "r": Field(r, "distance r in x", ("lag",)),
        "correlation": Field(correlation, "C(r)", ("lag",)),
        "relative_correlation": Field(relative, "C(r)/C(0)", ("lag",)),
        "zero_crossing": Field(crossing.unsigned(), "r at which C first reaches 0"),
    }


class _LagGrid:
    """A uniform grid on which the samples are binned, so that an FFT gives all lags at once."""

    def __init__(self, x: Floats) -> None:
        spacings = np.diff(x)  # `Ensemble.x` is sorted
        spacings = spacings[spacings > 0]
        # The lower limit on `step` bounds the grid at 8N points for clustered samples.
        step = max(np.median(spacings), (x[-1] - x[0]) / (8 * len(x))) if len(spacings) else 1.0
        bins = np.rint((x - x[0]) / step).astype(int)
        self.size = int(bins[-1]) + 1
        self.is_uniform = np.array_equal(bins, np.arange(len(x)))
        if not self.is_uniform:
            self.binning = sparse.csr_array((np.ones(len(x)), (np.arange(len(x)), bins)))
        max_lag = self.size // 2
        self.lags = np.arange(min(max_lag + 1, _DENSE_LAG_COUNT))
        if max_lag >= _DENSE_LAG_COUNT:
            geometric_lags = np.geomspace(1, max_lag, 2 * _DENSE_LAG_COUNT).astype(int)
            self.lags = np.union1d(self.lags, geometric_lags)
        self.distances = self.lags * step
        self._fft_length = fft.next_fast_len(self.size + max_lag, real=True)

    def count_pairs(self, mask: np.ndarray) -> np.ndarray:
        """Return each row's number of pairs of selected samples at each lag, or NaN for 0."""
        if self.is_uniform and mask.all():
            return self.size - self.lags
        counts = np.rint(self.autocorrelate(mask.astype(float)))
        return np.where(counts > 0, counts, np.nan)

    def autocorrelate(self, values: Floats) -> Floats:
        """Return each row's sums of lagged products, by the Wiener–Khinchin theorem."""
        length = self._fft_length
        spectrum = np.fft.rfft(values if self.is_uniform else values @ self.binning, length)
        return np.fft.irfft(spectrum.real**2 + spectrum.imag**2, length)[:, self.lags]


def _count_bins(values: Floats, mask: np.ndarray) -> np.ndarray:
    """Return each row's histogram. Masked and out-of-range values go to discarded overflow bins."""
    stride = _BIN_COUNT + 2
    bins = np.clip((values + _HALF_RANGE) * (_BIN_COUNT / (2 * _HALF_RANGE)) + 1, 0, stride - 1)
    bins = bins.astype(np.intp) * mask + stride * np.arange(len(bins))[:, None]
    return np.bincount(bins.ravel(), minlength=stride * len(bins)).reshape(-1, stride)[:, 1:-1]


def _estimate_distribution(tally: Tally, confidence: float) -> Estimate:
    """Estimate the mean, root mean square, excess kurtosis and σ, followed by the histogram."""
    observed = tally.means[_HISTOGRAM]
    sigma, jacobian = _fit_sigma(observed)
    sensitivity = jacobian / (jacobian @ jacobian)

    def compute_statistics(means: Floats) -> Floats:
        moment1, moment2, moment4 = (means[..., i, None] for i in range(_MOMENT_COUNT))
        histogram, kurtosis = means[..., _HISTOGRAM], moment4 / moment2**2 - 3
        # Each jackknife replicate of σ is one Gauss–Newton step from the full fit.
        sigmas = sigma + (histogram - observed) @ sensitivity[:, None]
        return np.concatenate([moment1, np.sqrt(moment2), kurtosis, sigmas, histogram], axis=-1)

    return tally.estimate(compute_statistics, confidence)


def _integrate_normal(sigma: Any) -> Floats:
    """Return the probability of each bin under N(0, σ²), along the last axis."""
    return np.diff(special.ndtr(_BIN_EDGES / sigma))


@functools.cache
def _tabulate_normal() -> tuple[Floats, Floats]:
    """For `_SIGMA_GRID`, return the Jacobian J of the bins' probabilities p, and J · p."""
    sigma = _SIGMA_GRID[:, None]
    z = _BIN_EDGES / sigma
    jacobians = -np.diff(z * np.exp(-z * z / 2)) / (sigma * np.sqrt(2 * np.pi))
    return jacobians, np.vecdot(jacobians, _integrate_normal(sigma))


def _fit_sigma(histogram: Floats) -> tuple[float, Floats]:
    """Return the least-squares σ, and the derivative of the bins' probabilities at that σ.

    It descends on `_SIGMA_GRID` from σ = 1, and interpolates the root of the gradient.
    """
    jacobians, offsets = _tabulate_normal()
    gradients = offsets - jacobians @ histogram
    step = -1 if gradients[_UNIT_SIGMA_INDEX] > 0 else 1
    rows = np.s_[_UNIT_SIGMA_INDEX::step]
    slopes, sigmas, jacobians = step * gradients[rows], _SIGMA_GRID[rows], jacobians[rows]
    if not (stop := int((slopes > 0).argmax())):
        return sigmas[-1], jacobians[-1]
    pair, fraction = np.s_[stop - 1 : stop + 1], slopes[stop] / (slopes[stop] - slopes[stop - 1])
    coefficients = np.array([fraction, 1 - fraction])
    return coefficients @ sigmas[pair], coefficients @ jacobians[pair]
