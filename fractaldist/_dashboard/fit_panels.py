"""Build the panels that picture one network's fit, from the arrays that `plot.fit` draws."""

from collections.abc import Callable

import numpy as np

from fractaldist._dashboard.monitor import StoreMonitor
from fractaldist._dashboard.panel import MAX_PLOT_POINTS, Columns, Panel, select_rows
from fractaldist._dashboard.realization import read_samples
from fractaldist.plot.colours import DIVERGING, SEQUENTIAL
from fractaldist.plot.fit_geometry import FittedNetwork, Pixels, Points
from fractaldist.schema import Floats
from fractaldist.sweep import CellKey

_MAX_PIXELS_PER_SIDE = 64
_PIXEL_DIGITS = 4  # of a column's range, since a response has up to 12,288 pixels

Panels = dict[str, Panel]


def build_fit_panels(
    monitor: StoreMonitor,
    cell: CellKey,
    realization: int,
    weights: Floats,
    errors: dict[str, float],
    caption: str,
) -> Panels:
    """Return the panel "fit", and those that the cell's kind of picture adds."""
    units, samples = monitor.formatter.units[cell.target], read_samples(monitor, cell, realization)
    model = FittedNetwork(weights, cell.layout, cell.activation, units, *samples)
    kind = model.list_kinds()[0]
    context = {
        "kind": kind,
        "errors": errors,
        "rms": {name: units.rms(error) for name, error in errors.items()},
        "caption": caption,
        "y_label": (units._replace(y_name="target") if units.y_name == "y" else units).y_label,
        "y_unit": units.y_unit,
        "sample_count": len(model.y),
        "has_holdout": model.held_out.any(),
    }
    return {
        name: panel._replace(context=context | panel.context)
        for name, panel in _BUILDERS[kind](model).items()
    }


def _build_curve(model: FittedNetwork) -> Panels:
    units, stride = model.units, -(-len(model.y) // MAX_PLOT_POINTS)
    x, y, held_out = units.x(model.x), units.y(model.y), model.held_out
    sources = {
        "target": _build_points(x[~held_out][::stride], y[~held_out][::stride]),
        "held_out": _build_points(x[held_out][::stride], y[held_out][::stride]),
        "network": _build_points(*model.compute_curve(MAX_PLOT_POINTS // 2)),
    }
    options = {"kind": "curve", "hasDates": units.x_is_time}
    return {"fit": Panel({"x_label": units.x_label, "stride": stride}, sources, options)}


def _build_predictions(model: FittedNetwork) -> Panels:
    target, output, held_out = model.compute_predictions(MAX_PLOT_POINTS)
    limits = np.array([target.min(), target.max()])
    sources = {
        "training": _build_points(target[~held_out], output[~held_out]),
        "held_out": _build_points(target[held_out], output[held_out]),
        "diagonal": _build_points(limits, limits),
    }
    return {"fit": Panel({"drawn_count": len(target)}, sources, {"kind": "predictions"})}


def _build_overlaps(model: FittedNetwork) -> Panels:
    cosines, students = model.compute_overlaps()
    rows, columns = np.indices(cosines.shape).reshape(2, -1)
    table = {"x": columns + 1, "y": rows + 1, "student": students[rows] + 1}
    sources = {"overlaps": select_rows(table | {"value": cosines.ravel().round(_PIXEL_DIGITS)})}
    options = {"kind": "overlaps", "palette": DIVERGING, "students": (students + 1).tolist()}
    panels = {"fit": Panel({}, sources, options | {"teacherCount": cosines.shape[1]})}
    return panels | ({"predictions": _build_predictions(model)["fit"]} if len(model.y) else {})


def _build_surface(model: FittedNetwork) -> Panels:
    surface = model.compute_surface(_MAX_PIXELS_PER_SIDE, MAX_PLOT_POINTS)
    inputs = [model.units.get_input(index) for index in range(2)]
    context = {
        "input_labels": [units.x_label for units in inputs],
        "drawn_count": surface.sample_count,
        "line_count": len(surface.lines.x),
        "n": model.layout.n,
    }
    options = {
        "kind": "surface",
        "hasDates": [units.x_is_time for units in inputs],
        "ranges": [_convert_dates(edges[[0, -1]]).tolist() for edges in surface.output[:2]],
        "limits": surface.value_limits,
        "palette": SEQUENTIAL,
    }
    x, y, relative_ranges = surface.lines
    lines = {"xs": _convert_dates(x), "ys": _convert_dates(y), "width": 0.6 + 2 * relative_ranges}
    fit_sources = _build_field(surface.output) | {"lines": select_rows(lines)}
    residual_scale = {"limits": [-surface.max_residual, surface.max_residual], "palette": DIVERGING}
    # Their source is "pixels" or "points", and a figure is rebuilt only if its options change.
    sample_options = options | {"isGrid": isinstance(surface.target, Pixels)}
    return {
        "target": Panel(context, _build_field(surface.target), sample_options),
        "fit": Panel(context, fit_sources, options),
        "residuals": Panel(
            context, _build_field(surface.residual), sample_options | residual_scale
        ),
    }


def _build_field(field: Pixels | Points) -> dict[str, Columns]:
    x, y, is_finite = _convert_dates(field[0]), _convert_dates(field[1]), np.isfinite(field.values)
    if isinstance(field, Points):
        return {"points": select_rows({"x": x, "y": y, "value": field.values}, is_finite)}
    x, y, (i, j) = _round_values(x), _round_values(y), is_finite.nonzero()
    edges = {"left": x[i], "right": x[i + 1], "bottom": y[j], "top": y[j + 1]}
    return {"pixels": select_rows(edges | {"value": _round_values(field.values[is_finite])})}


def _round_values(values: Floats) -> Floats:
    if not (len(values) and (extent := np.ptp(values))):
        return values
    return values.round(_PIXEL_DIGITS - int(np.floor(np.log10(extent))))


def _build_points(x: np.ndarray, y: Floats) -> Columns:
    return select_rows({"x": _convert_dates(x), "y": y}, np.isfinite(y))


def _convert_dates(x: np.ndarray) -> Floats:
    """Convert dates to Bokeh's milliseconds since 1970, and return numbers unchanged."""
    return (x - np.datetime64(0, "s")) / np.timedelta64(1, "ms") if x.dtype.kind == "M" else x


_BUILDERS: dict[str, Callable[[FittedNetwork], Panels]] = {
    "curve": _build_curve,
    "surface": _build_surface,
    "overlaps": _build_overlaps,
    "predictions": _build_predictions,
}
