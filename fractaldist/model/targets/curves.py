"""The user's own ensemble of curves as a target."""

from dataclasses import dataclass
from os import PathLike
from typing import Any, Self

import numpy as np

from fractaldist import validation
from fractaldist.errors import InputError
from fractaldist.model.targets.array_target import (
    ArrayTarget,
    scale_positions,
    validate_array,
    validate_positions,
)
from fractaldist.model.targets.series import validate_range
from fractaldist.model.targets.target import Target
from fractaldist.model.targets.units import Units
lazy from fractaldist.readers import ensembles
lazy from fractaldist.readers.arrays import NumericColumn, read_axis


@dataclass(frozen=True, init=False, eq=False, repr=False)
class Curves(ArrayTarget):
    """Measured or simulated curves on shared positions, one for each realization.

    A sweep on them omits N, uses all curves by default, and copies them into its store.

    Parameters
    ----------
    y : array_like, xarray.DataArray or pandas.DataFrame
        Up to 10⁶ curves of 8 to 10⁶ points, and 2 GiB, with no missing values. An unlabelled array
        has the axes (realization, point). It may be memory-mapped or lazy.
    x : array_like or str, optional
        The positions, which may be uneven, unsorted or dates, or the name of a coordinate of `y`.
        A labelled `x` is paired with `y` by label. The default is the coordinate of the sample
        dimension, or else the grid of `Brownian`.
    name : str, optional
        The label on the ``target`` axis. The default is made from a digest of the values.
    rescale : bool, default True
        Whether to scale x to [−1, 1], and y to the variance of a Brownian target. All curves share
        one offset and one scale, which `units` records, so a curve that would dominate the scale
        is rejected.
    dim : str, optional
        The sample dimension of a labelled `y`, or "index" or "columns" for a DataFrame. By default
        it is inferred from the labels, and ambiguous labels are rejected.

    See Also
    --------
    Series : A single curve, which may have missing values.
    Samples : Data with several inputs.
    Process : Curves that a function draws.

    Notes
    -----
    The sample dimension of a labelled `y` is chosen by the first of these rules that selects one:

    1. The one with the length or the dimension of `x`.
    2. The second, if there are no names and no labels.
    3. The one beside a name such as "realization", "member", "station", "profile" or "run".
    4. The only one with numeric labels or a name such as "time", "x" or "depth", if it has such a
       name or an index of dates or durations. Floating-point labels suffice on the second
       dimension, or on the first if the second has text labels. A count from 0 or 1 is no label.

    The positions are its coordinate named "x", or else its index, or else its only numeric
    coordinate.

    The mean variance of the scaled rows is 1/6, or less if their levels would not fit in the
    default box. These values are rejected, the last two only with `rescale`:

    - NaN, infinity, and masked or unwritten NetCDF cells.
    - A fill value such as −9999, −999.25, −32768 or 10²⁰ that lies outside the other values by a
      tenth of their range, or outside its own curve by ten times that curve's range.
    - An outlier that makes the shared scale over 10 times a median-based one.
    - A curve that varies, but by under 10⁻⁴ of the shared scale.

    Examples
    --------
    >>> heights = 500 + np.random.default_rng(0).normal(size=(40, 100)).cumsum(axis=1)
    >>> curves = Curves(heights, name="profiles")
    >>> curves, round(curves.units.y_offset, -1)
    (<Curves 'profiles': 40 curves of 100 points>, 500.0)
    """

    kind = "curves"

    def __init__(
        self,
        y: Any,
        x: Any = None,
        name: str | None = None,
        rescale: bool = True,
        dim: str | None = None,
    ) -> None:
        rescale = validation.validate_boolean("rescale", rescale)
        y_name, fill_range, arguments = "y", None, (x, y)
        if hasattr(y, "data_vars"):
            raise InputError("y is a whole Dataset: give one of its variables, as in Curves(ds.y)")
        if (hasattr(y, "dims") or hasattr(y, "iloc")) and y.ndim == 2:
            y, x = ensembles.resolve_labels(y, x, dim)
            y_name, fill_range = str(y.name or y_name), ensembles.get_packed_fill_range(y)
            y = y.variable
        elif dim is not None or isinstance(x, str):
            raise InputError(
                f"{f'x={x!r}' if dim is None else f'dim={dim!r}'} needs a 2-d y with labels: give "
                "a DataArray or a DataFrame, or an array with the axes (realization, point)"
            )
        array = validate_array(_convert_curves(y))
        if x is None:
            sort_index: Any
            positions, sort_index = Target.get_positions(self, array.shape[1]), slice(None)
            units = Units()
        else:
            column = _read_positions(x, array.shape[1])
            validate_positions(column, "x")
            validate_range(column.name, column.values)
            positions, units = scale_positions(column, rescale)
            sort_index = np.argsort(column.values, kind="stable")
        units = units._replace(y_name=y_name).add_declared_units(*arguments)
        self._load(array, positions[sort_index], sort_index, units, name, rescale, fill_range)

    @classmethod
    def from_file(
        cls,
        path: str | PathLike[str],
        variable: str | None = None,
        *,
        x: Any = None,
        name: str | None = None,
        rescale: bool = True,
        dim: str | None = None,
    ) -> Self:
        """Read curves from a ``.npy`` or NetCDF file, without loading a large one into memory.

        Parameters
        ----------
        path : str or path-like
            The file, whose name ends in ``.npy`` or ``.nc``.
        variable : str, optional
            The NetCDF variable. The default is the only one with two dimensions.
        x : array_like or str, optional
            The positions, or the name of a 1-d NetCDF variable. The default is as for `Curves`.
        name : str, optional
            The label on the ``target`` axis. The default is made from a digest of the values.
        rescale : bool, default True
            Whether to scale x and y, as for `Curves`.
        dim : str, optional
            The sample dimension of the NetCDF variable. By default it is inferred.

        Returns
        -------
        Curves
            The target.

        See Also
        --------
        Series.from_csv : Read a single curve from a table.
        """
        try:
            array = ensembles.open_ensemble(validation.expand_path(path), variable, x)
            return cls(array, x, name, rescale, dim)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None

    def __repr__(self) -> str:
        return f"<Curves {self.label!r}: {self.curve_count:,} curves of {self.fixed_N:,} points>"


def _convert_curves(y: Any) -> Any:
    if not hasattr(y, "shape"):
        try:
            y = np.asarray(y)
        except ValueError:
            raise InputError("the curves differ in length: give each the same points") from None
    if len(y.shape) != 2 or y.dtype.kind not in "biuf":
        raise InputError(
            f"y holds {y.dtype} values of shape {y.shape}: give real numbers with the axes "
            "(realization, point), or use Series for one curve and Samples for several inputs"
        )
    return y


def _read_positions(x: Any, count: int) -> NumericColumn:
    try:
        column = read_axis("x", x)
    except InputError as error:
        raise InputError(
            f"x cannot be read, so give numbers or dates as x, or use Samples for a table ({error})"
        ) from None
    if len(column.values) != count:
        raise InputError(
            f"x has {len(column.values):,} values and each curve has {count:,}: give one x for "
            "each point, with y as (realization, point)"
        )
    return column
