"""Estimators on plain arrays: the grouped jackknife, and exact binomial intervals."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike, NDArray
from scipy import sparse, special

from fractaldist import validation
from fractaldist.schema import Floats

MAX_JACKKNIFE_GROUPS = 4096
"""The maximum number of jackknife groups, which bounds the cost of resampling."""
ESTIMATE_SUFFIXES = ("", "_se", "_low", "_high")
"""The suffixes of the result variables that hold the fields of an `Estimate`."""
_MIN_STANDARD_ERROR = 1e-12  # a fraction's standard error below this is rounding error
_MAX_SCATTERED_SIZE = 4096  # elements; with more, constructing a sparse matrix saves time


class Estimate(NamedTuple):
    """A value with its standard error and confidence interval.

    Parameters
    ----------
    value, se, low, high : float or numpy.ndarray
        The estimate, its standard error and its confidence limits. An unknown one is NaN.

    See Also
    --------
    estimate_of : Extract one from a result.
    """

    value: Any
    """The point estimate."""
    se: Any
    """The standard error."""
    low: Any
    """The lower confidence limit."""
    high: Any
    """The upper confidence limit."""

    def at(self, index: Any) -> Estimate:
        """Index an array of estimates.

        Parameters
        ----------
        index : int, slice or array_like
            Any NumPy index.

        Returns
        -------
        Estimate
            The selected entries.

        See Also
        --------
        Tally.only : Select quantities before estimating them.
        """
        return Estimate(*(array[index] for array in self))

    def times(self, factor: Any) -> Estimate:
        """Multiply by a constant.

        Parameters
        ----------
        factor : float or numpy.ndarray
            A positive factor.

        Returns
        -------
        Estimate
            The scaled estimate.

        See Also
        --------
        negative : Multiply by −1.
        """
        return Estimate(*(array * factor for array in self))

    def exponential(self) -> Estimate:
        """Apply the exponential function.

        Returns
        -------
        Estimate
            The transformed value and limits, with the delta method's standard error.

        See Also
        --------
        paired_ratio : Estimate a geometric mean.
        """
        value, low, high = np.exp([self.value, self.low, self.high])
        return Estimate(value, value * self.se, low, high)

    def negative(self) -> Estimate:
        """Multiply by −1.

        Returns
        -------
        Estimate
            The negated estimate, with its limits swapped.

        See Also
        --------
        times : Multiply by a positive factor.
        """
        return Estimate(-self.value, self.se, -self.high, -self.low)

    def unsigned(self) -> Estimate:
        """Clip the lower limit at 0, for a non-negative quantity.

        Returns
        -------
        Estimate
            The clipped estimate.

        See Also
        --------
        Tally.separate_means : Estimate non-negative means.
        """
        return self._replace(low=np.maximum(self.low, 0))


class Tally(NamedTuple):
    """Weighted sums over independent groups: the sufficient statistics of the jackknife.

    Parameters
    ----------
    sums, weights : numpy.ndarray
        The weighted sums and the sums of weights, with the axes (group, quantity).

    See Also
    --------
    power_law : Fit a power law to a tally.

    Examples
    --------
    >>> mean = Tally.of([[1.0], [2.0], [6.0]]).estimate()
    >>> mean.value, mean.se.round(3)
    (array([3.]), array([1.528]))
    """

    sums: Floats
    """The weighted sums of the values."""
    weights: Floats
    """The sums of the weights of the values that are not missing."""

    @classmethod
    def of(cls, values: ArrayLike) -> Self:
        """Tally independent observations.

        Parameters
        ----------
        values : array_like
            With the axes (observation, quantity), and NaN for a missing value.

        Returns
        -------
        Tally
            With one group for each observation, up to 4,096 groups.

        See Also
        --------
        grouped : Tally correlated or weighted observations.
        """
        rows = np.atleast_2d(np.asarray(values, dtype=float))
        count = min(len(rows), MAX_JACKKNIFE_GROUPS)
        return cls.grouped(rows, np.arange(len(rows)) % count, np.ones(len(rows)), count)

    @classmethod
    def grouped(cls, values: Floats, group: NDArray[np.intp], weight: Floats, groups: int) -> Self:
        """Tally weighted observations in independent groups.

        Parameters
        ----------
        values : numpy.ndarray
            With the axes (observation, quantity), and NaN for a missing value.
        group, weight : numpy.ndarray
            The group index and the weight of each observation.
        groups : int
            The number of groups.

        Returns
        -------
        Tally
            The sums of each group.

        See Also
        --------
        of : Tally independent observations.
        """
        is_nan = np.isnan(values)
        if is_nan.any():
            parts = np.where(is_nan, 0, values), 1.0 - is_nan
            return cls(*(_sum_by_group(part, group, weight, groups) for part in parts))
        weights = np.bincount(group, weight, groups)[:, None].repeat(values.shape[1], axis=1)
        return cls(_sum_by_group(values, group, weight, groups), weights)

    @classmethod
    def total(cls, parts: Sequence[Self]) -> Self:
        """Add the tallies of disjoint parts of a sample.

        Parameters
        ----------
        parts : sequence of Tally
            Tallies of equal shape.

        Returns
        -------
        Tally
            The tally of the full sample.

        See Also
        --------
        side_by_side : Concatenate quantities instead.
        """
        return cls(*(np.sum(arrays, axis=0) for arrays in zip(*parts, strict=True)))

    @classmethod
    def side_by_side(cls, parts: Sequence[Self]) -> Self:
        """Concatenate quantities, so that the jackknife deletes a group from all at once.

        Parameters
        ----------
        parts : sequence of Tally
            Tallies in which a group index denotes the same realizations.

        Returns
        -------
        Tally
            The quantities of all parts.

        See Also
        --------
        total : Add observations instead.
        """
        stops = np.cumsum([part.sums.shape[1] for part in parts])
        joined = np.zeros((2, max(len(part.sums) for part in parts), stops[-1]))
        for part, stop in zip(parts, stops, strict=True):
            joined[:, : len(part.sums), stop - part.sums.shape[1] : stop] = part
        return cls(*joined)

    def only(self, quantities: Any) -> Self:
        """Select quantities.

        Parameters
        ----------
        quantities : slice or array_like
            Their indices, or a mask.

        Returns
        -------
        Tally
            The tally of those quantities.

        See Also
        --------
        side_by_side : Concatenate quantities.
        """
        return type(self)(self.sums[:, quantities], self.weights[:, quantities])

    @property
    def means(self) -> Floats:
        """The weighted mean of each quantity."""
        with np.errstate(invalid="ignore"):
            return self.sums.sum(axis=0) / self.weights.sum(axis=0)

    def estimate(
        self, statistic: Callable[[Floats], Any] = np.asarray, confidence: float = 0.95
    ) -> Estimate:
        """Estimate a smooth function of the means by the delete-a-group jackknife.

        Parameters
        ----------
        statistic : callable, default: the identity
            Takes an array with the means along its last axis.
        confidence : float, default: 0.95
            The confidence level.

        Returns
        -------
        Estimate
            The statistic, with a Student's t interval.

        See Also
        --------
        shares : Estimate the means of binary quantities.
        """
        tail_probability = _get_tail_probability(confidence)
        is_used = self.weights.any(axis=1)
        sums, weights = self.sums[is_used], self.weights[is_used]
        # The quantity with the fewest groups sets the degrees of freedom.
        sizes = (weights != 0).sum(axis=0)
        degrees_of_freedom = sizes[sizes > 0].min(initial=MAX_JACKKNIFE_GROUPS) - 1
        with np.errstate(all="ignore"):
            value = statistic(self.means)
            if len(sums) < 2:
                return Estimate(value, *[value * np.nan] * 3)
            replicates = statistic((sums.sum(axis=0) - sums) / (weights.sum(axis=0) - weights))
            se = np.sqrt((len(sums) - 1) * replicates.var(axis=0))
            half_width = special.stdtrit(degrees_of_freedom, 1 - tail_probability) * se
            return Estimate(value, se, value - half_width, value + half_width)

    def separate_means(self, confidence: float = 0.95) -> Estimate:
        """Estimate the mean of each non-negative quantity from its own groups alone.

        Parameters
        ----------
        confidence : float, default: 0.95
            The confidence level.

        Returns
        -------
        Estimate
            Arrays with one entry for each quantity.

        See Also
        --------
        estimate : Estimate a function of all means.
        """
        means = [self.only([i]).estimate(confidence=confidence) for i in range(self.sums.shape[1])]
        return Estimate(*np.hstack(means)).unsigned()

    def shares(self, confidence: float = 0.95) -> Estimate:
        """Estimate the means of binary quantities, with Korn–Graubard intervals.

        These are binomial intervals for the effective sample size, which is at least the sum of
        the weights, so they remain valid at 0% and 100%.

        Parameters
        ----------
        confidence : float, default: 0.95
            The confidence level.

        Returns
        -------
        Estimate
            Arrays with one entry for each quantity.

        See Also
        --------
        binomial_share : The interval for independent trials.
        """
        fraction, se, *_ = self.estimate()
        fraction = np.clip(fraction, 0, 1)
        with np.errstate(all="ignore"):
            trials = np.where(se > _MIN_STANDARD_ERROR, fraction * (1 - fraction) / se**2, 0)
        trials = np.maximum(trials, self.weights.sum(axis=0))
        return binomial_share(fraction * trials, trials, confidence)


def estimate_of(result: xr.Dataset, name: str) -> Estimate:
    """Extract a variable with its standard error and confidence limits from a result.

    Parameters
    ----------
    result : xarray.Dataset
        The result of an analysis.
    name : str
        The variable, such as "beta".

    Returns
    -------
    Estimate
        Scalars if the variable has one value, and otherwise NumPy arrays.

    See Also
    --------
    power_law : Fit a power law to an estimate along n.
    """
    arrays = (result[name + suffix] for suffix in ESTIMATE_SUFFIXES)
    return Estimate(*(array.item() if array.size == 1 else array.values for array in arrays))


def binomial_share(count: ArrayLike, trials: ArrayLike, confidence: float = 0.95) -> Estimate:
    """Estimate a binomial proportion, with the Clopper–Pearson interval.

    Parameters
    ----------
    count, trials : array_like
        The numbers of successes and of independent trials.
    confidence : float, default: 0.95
        The confidence level.

    Returns
    -------
    Estimate
        The proportion `count` / `trials`.

    See Also
    --------
    Tally.shares : The interval for correlated trials.

    Examples
    --------
    >>> round(float(binomial_share(0, 3000).high), 5)
    0.00123
    """
    tail = _get_tail_probability(confidence)
    successes, failures = np.asarray(count, dtype=float), np.subtract(trials, count, dtype=float)
    with np.errstate(all="ignore"):
        fraction = successes / (successes + failures)
        return Estimate(
            fraction,
            np.sqrt(fraction * (1 - fraction) / (successes + failures)),
            np.where(successes > 0, special.betaincinv(successes, failures + 1, tail), fraction),
            np.where(failures > 0, special.betaincinv(successes + 1, failures, 1 - tail), fraction),
        )


def paired_ratio(first: ArrayLike, second: ArrayLike, confidence: float = 0.95) -> Estimate:
    """Estimate the geometric mean of a ratio from independent pairs.

    Parameters
    ----------
    first, second : array_like
        The positive numerator and denominator of each pair.
    confidence : float, default: 0.95
        The confidence level.

    Returns
    -------
    Estimate
        The geometric mean, with the jackknife interval of the log ratio.

    See Also
    --------
    robustness : Compare paired sessions in a Dataset.

    Examples
    --------
    >>> round(float(paired_ratio([2, 80], [1, 10]).value), 6)
    4.0
    """
    log_ratios = np.log(np.asarray(first) / np.asarray(second)).reshape(-1, 1)
    return Tally.of(log_ratios).estimate(confidence=confidence).at(0).exponential()


def find_zero_crossing(x: Floats, y: Floats) -> Floats:
    """Interpolate the x at which y, along its last axis, first falls from above 0 to 0, or NaN.

    >>> float(find_zero_crossing(np.array([0.0, 1.0, 2.0]), np.array([4.0, 1.0, -3.0])))
    1.25
    """
    index = np.argmax(y <= 0, axis=-1)
    rows = np.indices(index.shape, sparse=True)
    above, below = y[*rows, index - 1], y[*rows, index]
    with np.errstate(all="ignore"):
        crossing = x[index - 1] + (x[index] - x[index - 1]) * above / (above - below)
    return np.where(index > 0, crossing, np.nan)


def _sum_by_group(values: Floats, group: NDArray[np.intp], weight: Floats, groups: int) -> Floats:
    """Return the weighted sum of the rows of `values` in each group, added in row order."""
    if values.size > _MAX_SCATTERED_SIZE:
        shape = groups, len(group)
        return sparse.csc_array((weight, group, np.arange(len(group) + 1)), shape) @ values
    sums = np.zeros((groups, values.shape[1]))
    np.add.at(sums, group, weight[:, None] * values)
    return sums


def _get_tail_probability(confidence: float) -> float:
    return (1 - validation.validate_interval("confidence", confidence, 0.5, 0.999999)) / 2
