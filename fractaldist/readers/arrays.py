"""Convert lists, arrays, and pandas or xarray objects to float64 columns."""

import contextlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
lazy import cftime

from fractaldist.errors import InputError
from fractaldist.readers.dates import parse_dates
from fractaldist.readers.numbers import convert_to_text, is_numeric_text, parse_numbers
from fractaldist.schema import Floats

# The CF calendars that datetime64 cannot represent.
_DAYS_PER_YEAR = {"360_day": 360, "noleap": 365, "all_leap": 366, "julian": 365.25}


class NumericColumn(NamedTuple):
    """One column as floats, with NaN for missing values, and how to interpret them."""

    values: Floats
    name: str
    is_time: bool = False
    """Whether `values` are seconds since 1970."""
    unit: str = ""
    """Set by the conversion: "UTC" for zoned times, "s" for durations, "years" with `calendar`."""
    calendar: str = ""
    """The CF calendar of cftime dates, whose `values` are then decimal years."""


def read_axes(y: Any, x: Any) -> tuple[NumericColumn, NumericColumn]:
    """Return the columns x and y, paired by label if both are labelled, and else by position.

    Without `x`, the coordinate or index of a labelled `y` is used, or else 0, 1, 2, ...
    """
    y_series = _to_series("y", y)
    if x is None:
        x_series = _to_series("x", _find_coordinate(y) if hasattr(y, "coords") else y_series.index)
    else:
        x_series = _to_series("x", x)
        if _has_labels(x) and _has_labels(y):
            x_series, y_series = _align_labels(x_series, y_series)
    y_column = read_axis("y", y_series)
    if y_column.is_time or y_column.calendar:
        raise InputError("y holds dates: give the values first, as Series(y, x)")
    x_column = read_axis("x", x_series)
    if len(x_series) != len(y_series):
        counts = f"x has {len(x_series):,} values and y has {len(y_series):,}"
        raise InputError(f"{counts}: give one x for each y")
    for parameter, column in ("y", y_column), ("x", x_column):
        for index in np.flatnonzero(np.isinf(column.values)):
            raise InputError(
                f"{parameter}[{index}] is infinite: correct it, or set it to NaN if it is missing"
            )
    return x_column, y_column


def read_axis(parameter: str, data: Any) -> NumericColumn:
    """Convert 1-d numbers, dates, durations or text. `parameter`, "x" or "y", names the data."""
    series = _to_series(parameter, data)
    name, unit = parameter if series.name is None else str(series.name), ""
    if (dtype := pd.api.types.infer_dtype(series)) == "period":
        series = series.dt.to_timestamp()
    elif dtype in ("date", "datetime", "datetime64"):
        is_zoned = any(getattr(date, "tzinfo", None) for date in series.dropna().iloc[:1])
        series = pd.to_datetime(series, utc=True).dt.tz_convert("UTC" if is_zoned else None)
    elif dtype in ("timedelta", "timedelta64"):
        series, unit = pd.to_timedelta(series).dt.total_seconds(), "s"
    elif not pd.api.types.is_any_real_numeric_dtype(series):
        if any(hasattr(date, "calendar") for date in series.dropna().iloc[:1]):
            return _convert_cftime(series, name)
        cells = convert_to_text(series.reset_index(drop=True).rename(name))
        is_numeric = parameter == "y" or is_numeric_text(cells.dropna().tolist()[:200])
        series = parse_numbers(cells) if is_numeric else parse_dates(cells)
    if series.dtype.kind != "M":
        return NumericColumn(series.to_numpy(float, na_value=np.nan), name, unit=unit)
    elapsed = series.to_numpy("datetime64[us]") - np.datetime64(0, "us")
    unit = "" if series.dt.tz is None else "UTC"
    return NumericColumn(elapsed / np.timedelta64(1, "s"), name, is_time=True, unit=unit)


def get_unit(data: Any) -> str:
    """Return the ``units`` attribute of a DataArray, as in the CF conventions, or ""."""
    return str(getattr(data, "attrs", {}).get("units", "")).strip()


def find_unit(name: str, *sources: Any) -> str:
    """Return the unit of the first variable or coordinate of `sources` that is called `name`."""
    for source in sources:
        for variables in (getattr(source, key, None) for key in ("data_vars", "coords")):
            if isinstance(variables, Mapping) and name in variables:
                return get_unit(variables[name])
    return ""


def _to_series(parameter: str, data: Any) -> pd.Series:
    if hasattr(data, "to_series") and not isinstance(data, pd.Index):
        data = data.to_series() if np.ndim(data) == 1 else None
    data = data.squeeze("columns") if isinstance(data, pd.DataFrame) else data
    with contextlib.suppress(TypeError, ValueError):
        if np.ndim(data) == 1 and not isinstance(data, pd.MultiIndex):
            return pd.Series(data).infer_objects()
    hint = (
        "give a list, a 1-d array or one column, and use Series.from_csv for a file, Curves for "
        "several curves, or Samples for several inputs"
    )
    raise InputError(f"{parameter} is not a single row of values: {hint}")


def _has_labels(data: Any) -> bool:
    return isinstance(data, pd.Series | pd.DataFrame) or bool(getattr(data, "indexes", None))


def _align_labels(x: pd.Series, y: pd.Series) -> tuple[pd.Series, pd.Series]:
    """Join on the index. A label that only the longer one has becomes a missing value."""
    if x.index.equals(y.index):
        return x, y
    shorter, longer = sorted([x.index, y.index], key=len)
    if not (shorter.is_unique and longer.is_unique):
        labels = longer if shorter.is_unique else shorter
        problem = f"repeat the label {labels[labels.duplicated()].tolist()[0]!r}"
    elif (is_unmatched := longer.get_indexer(shorter) < 0).any():
        problem = f"do not both have the label {shorter[is_unmatched].tolist()[0]!r}"
    else:
        return x.reindex(longer), y.reindex(longer)
    raise InputError(
        f"x and y have different indexes, and {problem}: align them, or pass x.to_numpy() to "
        "pair them by position"
    )


def _find_coordinate(array: Any) -> Any:
    """Return a DataArray's index, or its auxiliary coordinate if the index is 0, 1, 2, ..."""
    index = array.get_index(array.dims[0])
    names = [
        name
        for name, coordinate in array.coords.items()
        if coordinate.ndim == 1
        and name not in (index.name, array.name)
        and (coordinate.dtype.kind in "iufMm" or hasattr(coordinate, "dt"))
    ]
    if not names or not index.equals(pd.RangeIndex(len(index))):
        return index
    if len(names) > 1 and "x" not in names:
        raise InputError(f"y has the coordinates {names}: pass one as x, as in y[{names[0]!r}]")
    return array["x" if "x" in names else names[0]]


def _convert_cftime(dates: pd.Series, name: str) -> NumericColumn:
    """Convert Gregorian dates to seconds since 1970, and those of other calendars to years."""
    is_present = dates.notna().to_numpy()
    calendar, *others = {getattr(date, "calendar", "") for date in dates[is_present]}
    if others or not calendar:
        raise InputError(f"the dates in {name!r} do not share a calendar: convert them to one")
    seconds = np.full(len(dates), np.nan)
    microseconds = cftime.date2num(dates[is_present].to_numpy(), "microseconds since 1970-01-01")
    seconds[is_present] = microseconds / 1e6
    if calendar not in _DAYS_PER_YEAR:
        return NumericColumn(seconds, name, is_time=True)
    years = 1970 + seconds / (86_400 * _DAYS_PER_YEAR[calendar])
    return NumericColumn(years, name, unit="years", calendar=calendar)
