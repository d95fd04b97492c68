"""The user's own table, or height maps, as a target with any number of inputs."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from os import PathLike
from typing import Any, Self

import numpy as np

from fractaldist import kernels, validation
from fractaldist.errors import InputError
from fractaldist.model.targets.array_target import (
    ArrayTarget,
    iter_row_batches,
    scale_positions,
    validate_array,
    validate_positions,
    validate_shape,
)
from fractaldist.model.targets.generated import Brownian
from fractaldist.model.targets.series import MAX_POINTS, MIN_POINTS, validate_range
from fractaldist.model.targets.units import Units
from fractaldist.readers.fill_values import MAX_RELATIVE_GAP, find_isolated_value
from fractaldist.schema import Floats
lazy from fractaldist.readers import ensembles, inputs, sample_files
lazy from fractaldist.readers.grids import Grid

_MAX_PIXELS = 4 * MAX_POINTS  # of one map, including its missing pixels
_MAX_LISTED_INPUTS = 6


@dataclass(frozen=True, init=False, eq=False, repr=False)
class Samples(ArrayTarget):
    """Your own data with any number of inputs: values y at the points x.

    A sweep on them omits N and ``input_dim``, uses all realizations by default, and copies them
    into its store. Missing values, their usual codes and isolated outliers are rejected.

    Parameters
    ----------
    x : array_like, pandas.DataFrame, xarray.DataArray or xarray.Dataset
        8 to 10⁶ points with up to 64 inputs, as (point, input). An input may hold numbers,
        booleans, dates or durations. With several inputs, the points keep their order.
    y : array_like or str
        The values, as (point) or (realization, point), or the name of their column in `x`. If `x`
        and `y` both have labels, they are paired by label.
    name : str, optional
        The label on the ``target`` axis. The default is made from a digest of the values.
    rescale : bool, default True
        Whether to scale each input to [−1, 1], and y to the variance of a Brownian target. All
        realizations share one offset and one scale, which `units` records.

    See Also
    --------
    Samples.from_grid : A height map, or a stack of them.
    Curves : Many curves along one input.

    Notes
    -----
    Realizations are validated as for `Curves`. A fill value in an input is rejected if it lies
    outside the other values by their whole range. With `rescale`, so is a constant input, and an
    input or a single realization in which up to 5% of the values lie 100 times the others' range
    away. The target holds one scaled copy of `x`, and reads `y`, of up to 2²⁸ values, in batches.

    Examples
    --------
    >>> import pandas as pd
    >>> table = pd.DataFrame(np.random.default_rng(0).random((50, 2)), columns=["dose", "age"])
    >>> table["response"] = table.dose * table.age
    >>> Samples(table, "response", name="trial")
    <Samples 'trial': 'response' at 50 points of 2 inputs (dose, age)>
    """

    kind = "samples"
    _row_noun = "realization"
    _grid_pixels: tuple[tuple[int, ...], np.ndarray] | None
    """For height maps, their shape and the flat index of each point."""

    def __init__(self, x: Any, y: Any, name: str | None = None, rescale: bool = True) -> None:
        rescale = validation.validate_boolean("rescale", rescale)
        y_name = y if isinstance(y, str) else getattr(y, "name", None)
        if isinstance(y, str):
            x, y = inputs.pop_column(x, y)
        table = inputs.split_inputs(x, y)
        point_count = _validate_table_shape(table.columns)
        fill_range = ensembles.get_packed_fill_range(y) if hasattr(y, "encoding") else None
        array = validate_array(inputs.align_values(y, table))
        # Columns are converted one at a time, so that only one copy of the table is made.
        positions, input_units = np.empty((point_count, len(table.columns))), []
        for index, column in enumerate(table.columns):
            positions[:, index], units = _scale_input(column, rescale)
            input_units.append(units)
            if column.name == y_name and np.array_equal(column, np.asarray(array[:1])[0]):
                raise InputError(f"y is also the input {y_name!r}: give Samples(x, {y_name!r})")
        self._set_fields(_grid_pixels=None)
        y_name = "y" if y_name is None else str(y_name)
        self._load_points(array, positions, input_units, y_name, name, rescale, fill_range)
        self._set_fields(units=self.units.add_declared_units(x, y))

    @classmethod
    def from_grid(
        cls,
        array: Any,
        name: str | None = None,
        rescale: bool = True,
        *,
        dims: int | Iterable[str] | None = None,
        missing: float | Iterable[float] | None = None,
    ) -> Self:
        """Make samples of a height map, or of a stack of maps with one for each realization.

        The inputs are the map's coordinates, or else its pixel indices, and the points are in
        row-major order. A pixel that is missing from any map is omitted from all.

        Parameters
        ----------
        array : array_like, xarray.DataArray or pandas.DataFrame
            The heights. Without labels, the axes are (row, column) or (realization, row, column).
            It may be memory-mapped or lazy. NaN, masked and unwritten NetCDF cells are missing.
        name : str, optional
            The label on the ``target`` axis. The default is made from a digest of the values.
        rescale : bool, default True
            Whether to scale coordinates and heights, as for `Samples`. Pixel indices are always
            scaled to the grid of `Brownian`.
        dims : int or list of str, optional
            The dimensions of one map: their names, or a number of trailing axes, such as 3 for a
            volume. The default is two, which are inferred from their names.
        missing : float or list of float, optional
            Further codes for a missing pixel, such as -9999.

        Returns
        -------
        Samples
            The target. Its ``units.gaps`` is the number of omitted pixels.

        See Also
        --------
        Samples.from_file : Read maps from a NumPy or NetCDF file.

        Notes
        -----
        The stack of a DataArray is the dimension with a name such as "realization", "member" or
        "scan", or the one beside two spatial names such as "lat" and "lon".

        Examples
        --------
        >>> heights = np.random.default_rng(0).normal(size=(20, 30)).cumsum(0).cumsum(1)
        >>> heights[3, 4] = np.nan
        >>> Samples.from_grid(heights, "scan")
        <Samples 'scan': 'y' at 599 points of 2 inputs (row, column), 1 omitted>
        """
        rescale = validation.validate_boolean("rescale", rescale)
        grid = Grid(array, dims, missing)
        pixels = _find_shared_pixels(grid)
        omitted_count = grid.shape[1] - len(pixels)
        grid.select_pixels(pixels)
        maps = validate_array(grid)
        scaled_axes = [
            _scale_axis(axis, size, rescale)
            for axis, size in zip(grid.axes, grid.map_shape, strict=True)
        ]
        coordinates, input_units = zip(*scaled_axes, strict=True)
        indices = np.unravel_index(pixels, grid.map_shape)
        positions = np.column_stack(list(map(np.take, coordinates, indices)))
        samples = cls.__new__(cls)
        samples._set_fields(_grid_pixels=(grid.map_shape, pixels))
        samples._load_points(maps, positions, list(input_units), grid.name, name, rescale)
        units = samples.units.add_declared_units(None, array)
        samples._set_fields(units=units._replace(gaps=omitted_count))
        return samples

    @classmethod
    def from_file(
        cls,
        path: str | PathLike[str],
        column: str | int | None = None,
        *,
        x_columns: Iterable[str | int] | None = None,
        variable: str | None = None,
        dims: int | Iterable[str] | None = None,
        missing: float | str | Iterable[float | str] | None = None,
        decimal: str | None = None,
        date_format: str | None = None,
        sheet: str | int | None = None,
        encoding: str | None = None,
        name: str | None = None,
        rescale: bool = True,
    ) -> Self:
        """Read a table or height maps from a file.

        Rows of a text table or workbook that have a missing value are omitted, and counted in
        ``units.gaps``.

        Parameters
        ----------
        path : str or path-like
            A text table, a workbook, a ``.npy`` or ``.nc`` file with maps or a table, or an
            ``.npz`` file with the arrays x and y.
        column : str or int, optional
            The column of y, by name or by number from 1. Every table but NetCDF's needs it.
        x_columns : list of str or int, optional
            The columns, or 1-d NetCDF variables, of the inputs. The default is all but that of y.
        variable : str, optional
            The NetCDF variable of y. The default is the only one with several dimensions.
        dims : int or list of str, optional
            The dimensions of one map, as for `from_grid`.
        missing : float, str or list of these, optional
            The codes for a missing pixel, or for a missing cell as in `Series.from_csv`.
        decimal : {".", ","}, optional
            The decimal separator of a text table.
        date_format : str, optional
            The ``strptime`` format of its dates.
        sheet : str or int, optional
            A workbook's sheet: a name, or a number from 1.
        encoding : str, optional
            The codec of a text table. The default is UTF-8.
        name : str, optional
            The label on the ``target`` axis. The default is made from a digest of the values.
        rescale : bool, default True
            Whether to scale x and y, as for `Samples`.

        Returns
        -------
        Samples
            The target.

        See Also
        --------
        Series.from_csv : Read a single curve from a table.
        """
        try:
            x, y, omitted_count = sample_files.open_samples(
                validation.expand_path(path),
                column=column,
                x_columns=x_columns,
                variable=variable,
                dims=dims,
                missing=missing,
                decimal=decimal,
                date_format=date_format,
                sheet=sheet,
                encoding=encoding,
            )
            if x is None:
                return cls.from_grid(y, name, rescale, dims=dims, missing=missing)  # type: ignore[arg-type]
            samples = cls(x, y, name, rescale)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
        samples._set_fields(units=samples.units._replace(gaps=omitted_count))
        return samples

    @property
    def fixed_input_dim(self) -> int:
        return len(self.units.inputs) or 1

    def __repr__(self) -> str:
        units, count = self.units, self.fixed_input_dim
        names = [part.x_name for part in units.inputs or [units]]
        names[_MAX_LISTED_INPUTS:] = ["..."] * (count > _MAX_LISTED_INPUTS)
        parts = [
            f"{self.curve_count:,} realizations of " * (self.curve_count > 1),
            f"{units.y_name!r} at {self.fixed_N:,} points of {count} input{'s' * (count > 1)}",
            f" ({', '.join(names)})",
            f", {units.gaps:,} omitted" * bool(units.gaps),
        ]
        return f"<Samples {self.label!r}: {''.join(parts)}>"

    def _load_points(
        self,
        array: Any,
        positions: Floats,
        input_units: list[Units],
        y_name: str,
        name: str | None,
        rescale: bool,
        fill_range: tuple[float, float] | None = None,
    ) -> None:
        sort_index: Any = slice(None)
        units = Units(inputs=tuple(input_units))
        if len(input_units) == 1:  # as for `Curves`
            sort_index = np.argsort(positions[:, 0], kind="stable")
            positions, (units,) = positions[sort_index, 0], input_units
        units = units._replace(y_name=y_name)
        self._load(array, positions, sort_index, units, name, rescale, fill_range)
        # With several realizations, `_load` has found outliers by comparing them.
        if rescale and self.curve_count == 1:
            (values,) = self._read_rows(slice(0, 1))
            if (point := find_isolated_value(values)) is not None:
                raise _make_outlier_error("y", values[point], self._format_position(0, point))

    def _format_position(self, row: int, point: int) -> str:
        prefix = f"realization {row}, " * (self.curve_count > 1)
        if self._grid_pixels is None:
            return f"{prefix}point {point}"
        shape, pixels = self._grid_pixels
        return f"{prefix}pixel {tuple(map(int, np.unravel_index(pixels[point], shape)))}"

    def _get_missing_hint(self) -> str:
        if self._grid_pixels is None:
            return "correct it, or omit that point from x and y"
        return "set it to NaN, or set missing to it, to omit that pixel"


def _validate_table_shape(columns: list[Any]) -> int:
    """Return the number of points."""
    point_count, names = len(columns[0]) if columns else 0, [column.name for column in columns]
    if not (MIN_POINTS <= point_count <= MAX_POINTS and len(columns) <= kernels.MAX_INPUTS):
        raise InputError(
            f"x has the shape (point, input) = ({point_count}, {len(columns)}): give {MIN_POINTS} "
            f"to {MAX_POINTS:,} points of 1 to {kernels.MAX_INPUTS} inputs"
        )
    for name in (name for name in names if names.count(name) > 1):
        raise InputError(f"x has several columns named {name!r}: give each input its own name")
    return point_count


def _scale_input(series: Any, rescale: bool) -> tuple[Floats, Units]:
    column = inputs.read_input(series)
    validate_positions(column, parameter := f"input {column.name!r}")
    if rescale:
        validate_range(column.name, column.values)
        if (point := find_isolated_value(column.values)) is not None:
            raise _make_outlier_error(parameter, column.values[point], f"point {point}")
    return scale_positions(column, rescale)


def _scale_axis(axis: Any, size: int, rescale: bool) -> tuple[Floats, Units]:
    """Scale the coordinate of a map's axis, or its pixel indices if `axis` is only a name."""
    if size < 2:
        raise InputError("an axis of the map has one pixel: use Series or Curves for profiles")
    if not isinstance(axis, str):
        return _scale_input(axis, rescale)
    positions = Brownian().get_positions(size)
    return positions, Units(x_offset=size / 2 - 1, x_scale=size / 2, x_name=axis)


def _find_shared_pixels(grid: Grid) -> np.ndarray:
    """Return the flat indices of the pixels that every map has."""
    map_count, pixel_count = grid.shape
    if not 0 < pixel_count <= _MAX_PIXELS:
        raise _make_size_error(grid, pixel_count)
    validate_shape(map_count, min(pixel_count, MAX_POINTS))
    is_shared, counts = np.ones(pixel_count, bool), []
    for rows in iter_row_batches(map_count, pixel_count):
        is_present = ~np.isnan(grid[rows])
        is_shared &= is_present.all(axis=0)
        counts += is_present.sum(axis=1).tolist()
    shared_count = int(is_shared.sum())
    if shared_count < max(counts) / 2:
        raise InputError(
            f"the maps share only {shared_count:,} pixels, where one has {max(counts):,} and "
            f"realization {np.argmin(counts)} has {min(counts):,}: omit the incomplete maps, or "
            "make Samples of each"
        )
    if not MIN_POINTS <= shared_count <= MAX_POINTS:
        raise _make_size_error(grid, shared_count)
    return np.flatnonzero(is_shared)


def _make_size_error(grid: Grid, pixel_count: int) -> InputError:
    step = math.ceil((pixel_count / MAX_POINTS) ** (1 / len(grid.map_shape)))
    hint = f", for example by slicing each axis with ::{step}" * (step > 1)
    return InputError(
        f"a map of shape {grid.map_shape} has {pixel_count:,} pixels with a value: give "
        f"{MIN_POINTS} to {MAX_POINTS:,}{hint}"
    )


def _make_outlier_error(parameter: str, value: float, position: str) -> InputError:
    return InputError(
        f"{parameter} has an outlier, {value:g} at {position}, which lies over {MAX_RELATIVE_GAP} "
        "times the range of the other values away: correct it, take logarithms, or scale the data "
        "yourself and set rescale=False"
    )
