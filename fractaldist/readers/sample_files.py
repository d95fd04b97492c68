"""Open a file of samples as a table of inputs and values, or as height maps."""

import zipfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fractaldist import validation
from fractaldist.errors import InputError
from fractaldist.readers import ensembles
from fractaldist.readers.columns import read_table
from fractaldist.readers.files import read_text

_MAX_TABLE_WIDTH, _MIN_TABLE_ASPECT = 65, 4  # of a 2-d .npy file that may be a table
_TEXT_OPTIONS = {"column", "x_columns", "missing", "decimal", "date_format", "sheet", "encoding"}
_OPTIONS_BY_SUFFIX = {
    ".npz": set[str](),
    ".npy": {"column", "x_columns", "missing", "dims"},
    ".nc": {"variable", "x_columns", "missing", "dims"},
}


class SampleFile(NamedTuple):
    """The arguments of `Samples`, or height maps as `y` if `x` is None."""

    x: Any
    y: Any
    omitted_count: int = 0


def open_samples(path: Path, **options: Any) -> SampleFile:
    """Read `path` by its suffix. `options` are those of `Samples.from_file`."""
    suffix = path.suffix.lower()
    _reject_options(options, _OPTIONS_BY_SUFFIX.get(suffix, _TEXT_OPTIONS), f"a {suffix} file")
    column, x_columns = options["column"], options["x_columns"]
    x_columns = None if x_columns is None else np.ravel(np.array(x_columns, object)).tolist()
    if suffix == ".npz":
        return _read_archive(path)
    if suffix not in _OPTIONS_BY_SUFFIX:
        text = read_text(path, options["sheet"], options["encoding"])
        parsing = [options[name] for name in ("decimal", "date_format", "missing")]
        return _omit_incomplete_rows(*read_table(text, column, x_columns, *parsing))
    source = ensembles.open_array_file(path)
    if suffix == ".nc":
        result = _read_netcdf(source, options["variable"], x_columns)
    else:
        result = _read_array(source, column, x_columns, options["dims"])
    if result.x is not None:
        _reject_options(options, {"column", "variable", "x_columns"}, "a binary table")
    return result


def _reject_options(options: dict[str, Any], allowed: set[str], subject: str) -> None:
    for name in (name for name in options if options[name] is not None and name not in allowed):
        raise InputError(f"{name} does not apply to {subject}: omit it")


def _omit_incomplete_rows(y: pd.Series, x: pd.DataFrame) -> SampleFile:
    is_missing = pd.concat([y, x], axis="columns").isna()
    is_omitted = is_missing.any(axis="columns")
    if is_omitted.mean() > 0.5:
        raise InputError(
            f"{is_omitted.sum():,} of {len(y):,} rows have a missing value, most often in "
            f"{is_missing.sum().idxmax()!r}: omit that column from x_columns, or remove the rows"
        )
    return SampleFile(x[~is_omitted], y[~is_omitted], int(is_omitted.sum()))


def _read_archive(path: Path) -> SampleFile:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            if not {"x", "y"} <= set(archive):
                raise InputError(f"it has {list(archive)}: save it with np.savez(path, x=x, y=y)")
            return SampleFile(archive["x"], archive["y"])
    except InputError:
        raise
    except (OSError, ValueError, zipfile.BadZipFile) as error:
        raise ensembles.make_read_error(error) from None


def _read_array(array: Any, column: Any, x_columns: list[Any] | None, dims: Any) -> SampleFile:
    shape = array.shape
    if column is None:
        is_narrow = len(shape) == 2 and shape[1] <= min(
            _MAX_TABLE_WIDTH, shape[0] / _MIN_TABLE_ASPECT
        )
        if x_columns or (is_narrow and dims is None):
            raise InputError(
                f"an array of shape {shape} may be a table: set column to the number of the column "
                "of y, or dims = 2 for a height map"
            )
        return SampleFile(None, array)
    if len(shape) != 2:
        raise InputError(f"column needs a 2-d table, but the array has the shape {shape}: omit it")
    column = validation.validate_integer("column", column, 1, shape[1])
    numbers = x_columns or [number for number in range(1, shape[1] + 1) if number != column]
    indices = [validation.validate_integer("x_columns", k, 1, shape[1]) - 1 for k in numbers]
    table = array[:]
    return SampleFile(table[:, indices], table[:, column - 1])


def _read_netcdf(ds: Any, variable: str | None, x_columns: list[Any] | None) -> SampleFile:
    names = [str(name) for name, array in ds.data_vars.items() if array.ndim]
    maps = [name for name in names if ds[name].ndim > 1]
    if variable is None and len(maps) != 1:
        raise InputError(f"set variable to the one that holds y, among {', '.join(maps or names)}")
    y = ds[validation.validate_choice("variable", variable or maps[0], names)]
    if x_columns is None and y.ndim > 1:
        # Many files do not declare their auxiliary coordinates.
        coordinates = [name for name in names if ds[name].ndim == 1]
        return SampleFile(None, ds.set_coords(coordinates)[y.name])
    known = [str(name) for name, array in ds.variables.items() if array.ndim == 1]
    if x_columns is None:
        x_columns = [k for k in known if ds[k].dims == y.dims and k not in (y.name, *ds.dims)]
    if not x_columns:
        raise InputError(f"no other variable lies along {y.dims[0]!r}: set x_columns")
    columns = {
        k: ds.variables[validation.validate_choice("x_columns", k, known)] for k in x_columns
    }
    for name, column in columns.items():
        if column.dims != columns[x_columns[0]].dims:
            raise InputError(
                f"x_columns has {name!r} along another dimension: omit x_columns for a map"
            )
        fill_range = ensembles.get_packed_fill_range(ds[name]) or (0, 0)
        if column.dtype.kind in "iuf" and fill_range[0] < fill_range[1]:
            columns[name] = column.where((column < fill_range[0]) | (fill_range[1] < column))
    frame = pd.DataFrame({name: column.values for name, column in columns.items()})
    dim = columns[x_columns[0]].dims[0]
    return SampleFile(frame.set_axis(ds.get_index(dim)), ds.set_coords(x_columns)[y.name])
