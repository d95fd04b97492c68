"""The map between a user's units and the scaled ones in which networks are trained."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from fractaldist.errors import InputError
from fractaldist.schema import Floats
lazy from fractaldist.readers import inputs as inputs_reader
lazy from fractaldist.readers.arrays import NumericColumn, find_unit, get_unit, read_axis


class Units(NamedTuple):
    """The affine map to the user's units: value = offset + scale · scaled value."""

    x_offset: float = 0.0
    x_scale: float = 1.0
    y_offset: float = 0.0
    y_scale: float = 1.0
    x_is_time: bool = False
    """Whether x is in seconds since 1970."""
    x_name: str = "x"
    y_name: str = "y"
    gaps: int = 0
    """The number of points omitted because x or y was missing."""
    x_unit: str = ""
    """As declared, or "UTC" for zoned times, "s" for durations, "years" with `x_calendar`."""
    x_calendar: str = ""
    """The calendar of cftime dates that are not Gregorian, such as "360_day"."""
    inputs: tuple[Units, ...] = ()
    """With several inputs, the units of each one, which replace the fields that describe x."""
    y_unit: str = ""

    @classmethod
    def from_axis(cls, x: NumericColumn) -> Self:
        """Describe the column `x`, with the identity as the scaling."""
        return cls(x_is_time=x.is_time, x_name=x.name, x_unit=x.unit, x_calendar=x.calendar)

    @classmethod
    def from_spec(cls, spec: Mapping[str, Any]) -> Self:
        """Read the units from any target's `spec`. A generated target has the defaults."""
        fields = {name: spec[name] for name in cls._fields if name in spec}
        fields["inputs"] = tuple(map(cls.from_spec, spec.get("inputs", ())))
        return cls(**fields)

    def to_spec(self) -> dict[str, Any]:
        """Return the fields for a target's spec, which omits the last four if they are empty."""
        inputs = [
            {name: value for name, value in units.to_spec().items() if name.startswith("x_")}
            for units in self.inputs
        ]
        fields = self._asdict() | {"inputs": inputs}
        empty = {name for name in ("x_unit", "x_calendar", "inputs", "y_unit") if not fields[name]}
        return {name: value for name, value in fields.items() if name not in empty}

    def add_declared_units(self, x: Any, y: Any) -> Units:
        """Copy the ``units`` attributes of a target's arguments, which only label its axes."""
        if self.inputs:
            inputs = tuple(
                units._add_x_unit(find_unit(units.x_name, x, y)) for units in self.inputs
            )
            return self._replace(inputs=inputs, y_unit=get_unit(y))
        x_unit = get_unit(x) or find_unit(self.x_name, x, y)
        return self._add_x_unit(x_unit)._replace(y_unit=get_unit(y))

    def _add_x_unit(self, unit: str) -> Units:
        return self if self.x_is_time or self.x_unit else self._replace(x_unit=unit)

    def get_input(self, index: int) -> Units:
        """Return the units of one of several inputs. Those of a generated target are unscaled."""
        return self.inputs[index] if self.inputs else Units(x_name=f"x{index + 1}")

    @property
    def x_label(self) -> str:
        """`x_name` with its unit, such as "Date (UTC)"."""
        calendar = f", {self.x_calendar} calendar" if self.x_calendar else ""
        return f"{self.x_name} ({self.x_unit}{calendar})" if self.x_unit else self.x_name

    @property
    def y_label(self) -> str:
        """`y_name` with its unit, such as "height (mm)"."""
        return f"{self.y_name} ({self.y_unit})" if self.y_unit else self.y_name

    def encode_x(self, x: Any) -> Floats:
        """Convert 1-d positions to the numbers to which `x_offset` and `x_scale` apply."""
        return self._encode_column(read_axis("x", x), "x")

    def encode_table(self, x: Any, input_dim: int) -> Floats:
        """Convert a table of positions, or one point, to unscaled numbers as (point, input)."""
        inputs = [self.get_input(index) for index in range(input_dim)]
        columns = inputs_reader.select_columns(x, [units.x_name for units in inputs])
        return np.column_stack(
            [
                units._encode_column(inputs_reader.read_input(column), f"input {units.x_name!r}")
                for units, column in zip(inputs, columns, strict=True)
            ]
        )

    def scale_x(self, numbers: ArrayLike) -> Floats:
        """Convert the result of `encode_x` or `encode_table` to scaled positions."""
        offset, scale = self._get_x_map()
        return (np.asarray(numbers) - offset) / scale

    def _get_x_map(self) -> tuple[Any, Any]:
        if not self.inputs:
            return self.x_offset, self.x_scale
        offsets, scales = np.transpose([(units.x_offset, units.x_scale) for units in self.inputs])
        return offsets, scales

    def _encode_column(self, column: NumericColumn, parameter: str) -> Floats:
        is_number = not (column.is_time or column.unit)
        if self.x_is_time:
            is_valid, expected = column.is_time, "dates"
        else:
            is_valid = is_number or (column.unit, column.calendar) == (self.x_unit, self.x_calendar)
            is_valid &= not column.is_time
            expected = "numbers" + " or durations" * (self.x_unit == "s")
            expected += f" or {self.x_calendar} dates" * bool(self.x_calendar)
        if not is_valid:
            raise InputError(
                f"{parameter} does not match the target's own x: give a list of {expected}"
            )
        return column.values

    def x(self, scaled: ArrayLike) -> np.ndarray:
        """Convert scaled positions to numbers in the user's units, or to ``datetime64``.

        Several inputs lie along the last axis, and dates among them become seconds since 1970.
        """
        offset, scale = self._get_x_map()
        x = offset + scale * np.asarray(scaled)
        if not self.x_is_time:
            return x
        # Over a range of years, the rounding error of `scaled` amounts to microseconds.
        unit, ticks_per_second = ("ms", 1e3) if self.x_scale > 1e6 else ("us", 1e6)
        return np.round(x * ticks_per_second).astype(f"datetime64[{unit}]")

    def y(self, scaled: ArrayLike) -> Floats:
        return self.y_offset + self.y_scale * np.asarray(scaled)

    def rms(self, error: Any) -> Any:
        """Convert an error E to a root-mean-square residual in the user's units."""
        return self.y_scale * np.sqrt(error)
