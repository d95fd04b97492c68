"""A measured series as a target."""

import hashlib
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from os import PathLike
from os.path import expanduser
from pathlib import Path
from typing import Any, Self

import numpy as np

from fractaldist.errors import InputError
from fractaldist.model.targets.target import CurveRequest, Target
from fractaldist.model.targets.units import Units
from fractaldist.schema import Floats
lazy from fractaldist.readers.arrays import read_axes
lazy from fractaldist.readers.columns import read_columns
lazy from fractaldist.readers.files import read_text

MIN_POINTS = 8
MAX_POINTS = 10**6
BROWNIAN_VARIANCE = 1 / 6  # of a Brownian target about its own mean
_MAX_MAGNITUDE = 1e100  # squares of the values, and of their differences, stay within float64


@dataclass(frozen=True, init=False, eq=False, repr=False)
class Series(Target):
    """
    One measured series as a target: samples y at positions x.

    x is scaled to [−1, 1], and y to mean 0 and a Brownian target's variance, so weights and errors
    are in scaled units. Points with a missing x or y are omitted, and 8 to 1,000,000 must remain.

    Parameters
    ----------
    y : array_like
        The values: a sequence, a pandas Series or a 1-d DataArray.
    x : array_like, optional
        The positions, which may be uneven or unsorted: numbers, dates, cftime dates or durations.
        If x and y both have labels, they are paired by label, and a label that only the longer one
        has is a missing value. The default is the index or coordinate of `y`, or else 0, 1, 2, ...
    x_name, y_name : str, optional
        The names in plots and reports. The defaults are those of `x` and `y`, or "x" and "y".

    Attributes
    ----------
    scaled_x, scaled_y : numpy.ndarray
        The scaled samples, in ascending order of x.
    units : Units
        The scaling. Its methods ``x``, ``y`` and ``rms`` convert back to the original units.
    digest : str
        A hash of the samples and the scaling, which identifies the series in a store.

    See Also
    --------
    Curves : Many curves at the same positions.
    fit : Find the best networks for a series, and estimate its roughness.

    Examples
    --------
    >>> series = Series([3, 1, 4, 1, 5, None, 2, 6, 5], x=range(2001, 2010), y_name="rain")
    >>> series, series.units.gaps
    (<Series 'rain': 8 points>, 1)
    >>> series.units.x(series.scaled_x[:2]), series.units.y(series.scaled_y[:2])
    (array([2001., 2002.]), array([3., 1.]))
    """

    kind = "series"
    is_stored = True
    scaled_x: Floats
    scaled_y: Floats
    units: Units
    digest: str

    def __init__(
        self, y: Any, x: Any = None, *, x_name: str | None = None, y_name: str | None = None
    ) -> None:
        x_column, y_column = read_axes(y, x)
        x_name, y_name = str(x_name or x_column.name), str(y_name or y_column.name)
        is_present = ~(np.isnan(x_column.values) | np.isnan(y_column.values))
        positions, values = x_column.values[is_present], y_column.values[is_present]
        missing_count = len(is_present) - len(values)
        if len(values) < MIN_POINTS:
            missing_note = f" beside its {missing_count:,} missing values" if missing_count else ""
            raise InputError(
                f"{y_name!r} has too few points, {len(values)}{missing_note}: "
                f"give at least {MIN_POINTS}"
            )
        if len(values) > MAX_POINTS:
            raise InputError(
                f"{y_name!r} has too many points, {len(values):,}: average or subsample it to at "
                f"most {MAX_POINTS:,}"
            )
        validate_range(x_name, positions)
        validate_range(y_name, values)
        if not (positions[1:] > positions[:-1]).all():
            order = np.lexsort((values, positions))
            positions, values = positions[order], values[order]
        # fsum is exact, so the scaled samples have the same bits on every machine.
        mean = math.fsum(values.data) / len(values)
        variance = math.fsum(((values - mean) ** 2).data) / len(values)
        units = Units.from_axis(x_column).add_declared_units(x, y)
        units = units._replace(
            x_offset=float(positions[-1] + positions[0]) / 2,
            x_scale=float(positions[-1] - positions[0]) / 2,
            y_offset=mean,
            y_scale=math.sqrt(variance / BROWNIAN_VARIANCE),
            x_name=x_name,
            y_name=y_name,
            gaps=missing_count,
        )
        scaled_x = 2 * (positions - positions[0]) / (positions[-1] - positions[0]) - 1
        self._set_samples(scaled_x, (values - mean) / units.y_scale, units)

    @classmethod
    def from_csv(
        cls,
        path: str | PathLike[str],
        column: str | int | None = None,
        *,
        x_column: str | int | None = None,
        decimal: str | None = None,
        date_format: str | None = None,
        missing: float | str | Iterable[float | str] | None = None,
        sheet: str | int | None = None,
        encoding: str | None = None,
    ) -> Self:
        """
        Read a series from a text table or a workbook.

        An option is needed only if the file is ambiguous, and the error then names it.

        Parameters
        ----------
        path : path-like
            The file. A workbook's name ends in ``.xlsx``, ``.xls`` or ``.ods``.
        column : str or int, optional
            The column of values: a name in any letter case, or a number from 1.
        x_column : str or int, optional
            The column of positions. "row" spaces the points evenly, in the file's order.
        decimal : {".", ","}, optional
            The decimal separator.
        date_format : str, optional
            A ``strptime`` format, such as "%d/%m/%Y".
        missing : float, str or iterable of these, optional
            The codes for a missing value, such as -9999 or "M". "none" says that there are none.
        sheet : str or int, optional
            A workbook's sheet: a name, or a number from 1.
        encoding : str, optional
            A codec, such as "cp1252". The default is UTF-8, or UTF-16 after a byte-order mark.

        Returns
        -------
        Series
            The series, with the names of its columns.

        See Also
        --------
        Curves.from_file : Read many curves from a NetCDF or NumPy file.

        Notes
        -----
        **The table** is the longest run of similar rows of mostly numbers or dates, delimited by
        commas, semicolons, tabs, bars or spaces. Blank rows, comments (``#``, ``%``, ``//``,
        ``!``), ruled lines, and notes and totals below it are skipped, as is a repeated header if x
        continues in order. Any other interruption, or a row with too few cells, is an error.

        **The header** is the nearest row above that aligns with the columns, other than a row of
        units or tickers, or the ``~A`` line of a LAS file. pandas' ``,0,1`` is a header. A first
        row such as ``0,1`` or ``0`` is rejected as ambiguous, unless `x_column` is given.

        **The columns** named x and y are used if both exist. Otherwise x is the first available
        of: dates; a year and a month, with any day and time; a name such as "year" or "time"; a
        monotonic column among the first three; the row number. y is the remaining numeric column.

        **Numbers** may have decimal commas, grouped thousands, and a currency or per cent sign.
        **Dates**, months and quarters may have any common format, including ``20240131``,
        ``2024.01`` and, in order and not in the future, ``240131``. An ambiguous ``201201`` is a
        month unless only the days are evenly spaced. Unix times and serial dates stay numbers.

        **Missing values** are empty cells, ``NA``, ``NaN``, ``#N/A``, ``null``, a workbook's error
        cells, and cells of dots, dashes or stars. Other text is an error. Write ``NA`` between
        spaces, and for an empty row in a table without an x column.

        **A suspected code** for a missing value is rejected, also in an unsorted x. That is one of
        the four lowest or highest values, if it lies far from the rest and repeats or is all nines,
        or lies 100 times their range away. A few repeated negative integers are suspected too,
        unless they continue the other values evenly, as −3, −2 and −1 do among counts.
        """
        if not isinstance(path, str | PathLike):
            raise InputError(f"path is a {type(path).__name__}: pass a str or a path-like object")
        file = Path(expanduser(path))  # noqa: PTH111 (Path's own method raises for an unknown ~user)
        try:
            text = read_text(file, sheet, encoding)
            y, x = read_columns(text, column, x_column, decimal, date_format, missing)
            return cls(y, x.set_axis(y.index))
        except InputError as error:
            raise InputError(f"{path}: {error}") from None

    @classmethod
    def restore(cls, spec: Mapping[str, Any], x: Floats, y: Floats) -> Self:
        """
        Rebuild a series from what a store holds.

        Parameters
        ----------
        spec : mapping
            The result of the series' ``spec()``.
        x, y : numpy.ndarray
            The scaled samples.

        Returns
        -------
        Series
            A series equal to the original.
        """
        series = cls.__new__(cls)
        series._set_samples(x, y, Units.from_spec(spec))
        return series

    def _set_samples(self, x: Floats, y: Floats, units: Units) -> None:
        # An array that views a bytes object cannot be made writeable.
        x_bytes, y_bytes = (np.asarray(values, "<f8").tobytes() for values in (x, y))
        # Hash the scaling too, since y and 2y have equal scaled samples. Names are not hashed.
        scaling = np.array(units[:5], "<f8").tobytes()
        self._set_fields(
            scaled_x=np.frombuffer(x_bytes, "<f8"),
            scaled_y=np.frombuffer(y_bytes, "<f8"),
            units=units,
            digest=hashlib.sha256(x_bytes + y_bytes + scaling).hexdigest()[:12],
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return self.restore, (self.to_spec(), self.scaled_x, self.scaled_y)

    def to_spec(self) -> dict[str, Any]:
        return {"kind": self.kind, "digest": self.digest, **self.units.to_spec()}

    @property
    def label(self) -> str:
        return f"series({self.digest})"

    @property
    def fixed_N(self) -> int:
        return len(self)

    @property
    def curve_count(self) -> int:
        return 1

    @classmethod
    def is_consistent(cls, spec: Mapping[str, Any], x: Floats, y: Floats) -> bool:
        return bool(cls.restore(spec, x, y[0]).digest == spec["digest"])

    def __len__(self) -> int:
        return len(self.scaled_x)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Series) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)

    def __repr__(self) -> str:
        return f"<Series {self.units.y_name!r}: {len(self):,} points>"

    def get_positions(self, N: int) -> Floats:
        return self.scaled_x

    def draw_curves(self, request: CurveRequest) -> Floats:
        return np.tile(self.scaled_y, (len(request.realizations), 1))


def validate_range(name: str, values: Floats) -> None:
    """Reject constant `values`, and those whose squares would overflow or underflow."""
    low, high = values.min(), values.max()
    if low == high:
        raise InputError(f"{name!r} is constant, {low:g} in every row: give values that vary")
    if max(-low, high) > _MAX_MAGNITUDE or high - low < 1 / _MAX_MAGNITUDE:
        raise InputError(f"{name!r} runs from {low:g} to {high:g}: change to units nearer to 1")
