"""Plots of one network: its fit to a target, and its architecture."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr
from matplotlib import colors, dates, patheffects, ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.cm import ScalarMappable
from matplotlib.typing import ColorType

from fractaldist import schema, validation
from fractaldist.analysis._engine.traversal import find_ensembles
from fractaldist.errors import InputError
from fractaldist.model.targets import TARGETS, Units
from fractaldist.plot import style
from fractaldist.plot.colours import DIVERGING, SEQUENTIAL
from fractaldist.plot.fit_geometry import FittedNetwork, Pixels, Points
from fractaldist.sweep import cell_dataset
from fractaldist.sweep.target_digest import reject_name_collisions

CURVE_POINT_COUNT = 1000
_MAX_PIXELS_PER_SIDE, _MAX_POINTS = 256, 20_000
_MAX_ANNOTATED_UNITS = 12
_LEGEND_MARGIN = 0.18  # above and below a curve, as a fraction of its range
_SEQUENTIAL_MAP = colors.LinearSegmentedColormap.from_list("sequential", SEQUENTIAL)
_DIVERGING_MAP = colors.LinearSegmentedColormap.from_list("diverging", DIVERGING)
_REQUIREMENTS = {
    "curve": "one input and a target other than GaussianTeacher",
    "surface": "two inputs and a target other than GaussianTeacher",
    "overlaps": "a Teacher or a GaussianTeacher",
    "predictions": "samples, which the population loss lacks",
}


def fit(
    session: xr.Dataset,
    *,
    kind: str | None = None,
    label: str = "",
    color: ColorType | None = None,
    ax: Axes | Sequence[Axes] | None = None,
) -> Any:
    """Plot a target and the network's fit to it, in the original units for a user's data.

    Parameters
    ----------
    session : xarray.Dataset
        The result of `train` or `replay`, or one session selected from a sweep.
    kind : {"curve", "surface", "overlaps", "predictions"}, optional
        By default, the first of these that applies. "curve" needs one input. "surface" needs two,
        and has three panels: the target, the fit with each unit's line w · x + θ = 0, and the
        residual. "overlaps" needs a teacher, and shows the cosine between the hidden weights of
        each student and teacher unit. "predictions" shows the output against the target.
    label : str, default ""
        The prefix of the network's legend entry or title.
    color : color, optional
        The colour of the curve, the predictions or the units' lines.
    ax : matplotlib.axes.Axes or sequence of them, optional
        The axes to draw on. By default, new ones. A surface takes three, or one for the fit alone.

    Returns
    -------
    matplotlib.axes.Axes or list of matplotlib.axes.Axes
        The axes drawn on, as a list if there are three.

    See Also
    --------
    fractaldist.predict : Evaluate the network at any positions.

    Examples
    --------
    >>> import fractaldist as fd
    >>> from matplotlib.figure import Figure
    >>> session = fd.train(fd.Sine(4), n=3, N=41, trainer="newton")
    >>> fd.plot.fit(session, ax=Figure().subplots()).get_xlabel()
    'x'
    """
    session = select_session(session)
    model = load_network(session)
    kinds = model.list_kinds()
    kind = kinds[0] if kind is None else validation.validate_choice("kind", kind, _REQUIREMENTS)
    if kind not in kinds:
        raise InputError(f"kind={kind!r} needs {_REQUIREMENTS[kind]}: pass one of {kinds}")
    color = None if color is None else style.validate_colour(color)
    description = f"n = {model.layout.n}: E = {session['error'].item():.3g}"
    label = style.join_labels(label or "network", description, separator=", ")
    if kind == "surface":
        panels = [ax] if isinstance(ax, Axes) else style.get_panels(ax, 3)
        _draw_surface(panels, model, label, "white" if color is None else color)
        return ax if isinstance(ax, Axes) else panels
    (ax,) = [style.get_axes(None)] if ax is None else style.get_panels(ax, 1)
    if kind == "overlaps":
        return _draw_overlaps(ax, model, label)
    draw = _draw_curve if kind == "curve" else _draw_predictions
    return draw(ax, model, label, color)


def _draw_curve(ax: Axes, model: FittedNetwork, label: str, color: ColorType | None) -> Axes:
    units, held_out, (colour, _) = model.units, model.held_out, next(style.cycle_styles(ax, color))
    x, y = units.x(model.x), units.y(model.y)
    entries = ax.get_legend_handles_labels()[1]
    size = 4 if len(x) <= 50 else 2 if len(x) <= 300 else 0
    options: dict[str, Any] = {
        "lw": 0.8,
        "markersize": size,
        "label": None if "target" in entries else "target",
    }
    ax.plot(x[~held_out], y[~held_out], "o-", color=style.GREY, **options)
    if held_out.any():
        marker, size = ("x", 4) if len(x) <= 1000 else (".", 1)
        options = {"markersize": size, "label": None if "held out" in entries else "held out"}
        ax.plot(x[held_out], y[held_out], marker, color=style.VERMILION, **options)
    ax.plot(*model.compute_curve(CURVE_POINT_COUNT), color=colour, linewidth=2, label=label)
    _set_position_ticks(ax.xaxis, units, interval_count=5)
    ax.margins(y=_LEGEND_MARGIN)
    return style.label_axes(ax, *map(style.escape_mathtext, (units.x_label, units.y_label)))


def _draw_predictions(ax: Axes, model: FittedNetwork, label: str, color: ColorType | None) -> Axes:
    target, output, held_out = model.compute_predictions(_MAX_POINTS)
    colour, marker = next(style.cycle_styles(ax, color))
    size = float(np.clip(100 / np.sqrt(len(target)), 1.5, 5))
    options: dict[str, Any] = {"markersize": size, "rasterized": len(target) > 2000}
    ax.plot(target[~held_out], output[~held_out], marker, c=colour, mew=0, label=label, **options)
    if held_out.any():
        has_entry = "held out" in ax.get_legend_handles_labels()[1]
        options |= {"color": style.VERMILION, "label": None if has_entry else "held out"}
        ax.plot(target[held_out], output[held_out], "x", **options)
    ax.plot(*[[target.min(), target.max()]] * 2, color=style.GREY, linewidth=0.8)
    name = style.escape_mathtext(model.units.y_label)
    notes = [_describe_thinning(len(target), model)] if len(target) < len(model.y) else []
    return style.label_axes(ax, f"target {name}", f"predicted {name}", notes, loc="upper left")


def _draw_overlaps(ax: Axes, model: FittedNetwork, title: str) -> Axes:
    cosines, students = model.compute_overlaps()
    image = ax.imshow(cosines, _DIVERGING_MAP, vmin=-1, vmax=1, aspect="auto")
    ax.figure.colorbar(image, ax=ax, label="cosine between hidden weight vectors")
    if max(cosines.shape) <= _MAX_ANNOTATED_UNITS:
        for (row, column), cosine in np.ndenumerate(cosines):
            colour = "white" if abs(cosine) > 0.6 else "black"
            ax.text(
                column, row, f"{cosine:z.2f}", c=colour, ha="center", va="center", size="x-small"
            )
    for axis, indices in ((ax.xaxis, np.arange(cosines.shape[1])), (ax.yaxis, students)):
        ticks = np.arange(0, len(indices), -(-len(indices) // _MAX_ANNOTATED_UNITS))
        axis.set_ticks(ticks, map(str, indices[ticks] + 1))
    ax.set_title(title, fontsize="medium")
    return style.label_axes(ax, "teacher unit", "student unit, by nearest teacher unit")


def _draw_surface(panels: list[Axes], model: FittedNetwork, title: str, color: ColorType) -> None:
    surface = model.compute_surface(_MAX_PIXELS_PER_SIDE, _MAX_POINTS)
    values = ScalarMappable(colors.Normalize(*surface.value_limits), _SEQUENTIAL_MAP)
    fit_ax, name = panels[len(panels) // 2], style.escape_mathtext(model.units.y_label)
    _draw_field(fit_ax, model.units, surface.output, values, title)
    for x, y, relative_range in zip(*surface.lines, strict=True):
        width = 0.4 + 1.4 * relative_range
        outline = patheffects.withStroke(linewidth=width + 0.8, foreground="black", alpha=0.4)
        fit_ax.plot(x, y, color=color, linewidth=width, path_effects=[outline])
    if len(panels) > 1:
        limit, is_thinned = surface.max_residual, surface.sample_count < len(model.y)
        residuals = ScalarMappable(colors.Normalize(-limit, limit), _DIVERGING_MAP)
        suffix = f" ({_describe_thinning(surface.sample_count, model)})" if is_thinned else ""
        _draw_field(panels[0], model.units, surface.target, values, f"target {name}{suffix}")
        _draw_field(panels[2], model.units, surface.residual, residuals, "residual: fit − target")
    for ax in panels:
        ax.set(xlim=surface.output.x_edges[[0, -1]], ylim=surface.output.y_edges[[0, -1]])


def _draw_field(
    ax: Axes, units: Units, field: Pixels | Points, scale: ScalarMappable, title: str
) -> None:
    options: dict[str, Any] = {"norm": scale.norm, "cmap": scale.cmap, "rasterized": True}
    if isinstance(field, Pixels):
        ax.pcolormesh(field.x_edges, field.y_edges, field.values.T, **options)
    else:
        area = np.clip(12_000 / len(field.values), 1, 40)
        ax.scatter(field.x, field.y, area, field.values, linewidths=0, **options)
    ax.set(box_aspect=1, facecolor="0.8")  # the grey distinguishes no sample from a zero residual
    # An inset has the height of the square axes, whereas a separate colour bar would be taller.
    ax.figure.colorbar(scale, cax=ax.inset_axes((1.03, 0, 0.05, 1)))
    ax.set_title(title, fontsize="medium")
    for index, axis in enumerate((ax.xaxis, ax.yaxis)):
        input_units = units.get_input(index)
        axis.set_label_text(style.escape_mathtext(input_units.x_label))
        _set_position_ticks(axis, input_units, interval_count=4)


def _set_position_ticks(axis: Axis, units: Units, interval_count: int) -> None:
    """Use few and short tick labels, since matplotlib's defaults overlap in a small panel."""
    if units.x_is_time:
        locator = dates.AutoDateLocator(minticks=2, maxticks=interval_count + 1)
        axis.set_major_locator(locator)
        axis.set_major_formatter(dates.ConciseDateFormatter(locator))
    else:
        axis.set_major_locator(ticker.MaxNLocator(interval_count, steps=[1, 2, 5, 10]))


def _describe_thinning(drawn_count: int, model: FittedNetwork) -> str:
    return f"{drawn_count:,} of {len(model.y):,} samples"


def diagram(n: int, *, ax: Axes | None = None) -> Axes:
    """Draw the network's architecture, with the names of its weights.

    Parameters
    ----------
    n : int
        The number of hidden units, from 1 to 12.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, new ones.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.

    See Also
    --------
    fit : Plot a trained network's output.
    """
    n = validation.validate_integer("n", n, 1, 12)
    ax = style.get_axes(ax)

    def draw_node(text: str, x: float, y: float, colour: str) -> None:
        area = min(900, 25_000 / n**2)
        ax.scatter(x, y, area, "white", edgecolors=colour, linewidths=2, zorder=2)
        ax.text(x, y, text, ha="center", va="center")

    label_box = {"facecolor": "white", "edgecolor": "none", "pad": 1}
    for unit, height in enumerate((n - 1) / 2 - np.arange(n), start=1):
        ax.plot([0, 1, 2], [0, height, 0], color=style.GREY, linewidth=1, zorder=1)
        for x, name in ((0.6, "w"), (1.4, "a")):
            ax.text(
                x, 0.6 * height, f"${name}_{{{unit}}}$", ha="center", va="center", bbox=label_box
            )
        draw_node(rf"$\theta_{{{unit}}}$", 1, height, style.BLUE)
    draw_node("$x$", 0, 0, style.GREY)
    draw_node("$c$", 2, 0, style.VERMILION)
    ax.annotate("$O(x)$", (2, 0), (2.4, 0), va="center", zorder=1, arrowprops={"arrowstyle": "<-"})
    ax.set(xlim=(-0.2, 2.65), ylim=(-n / 2, n / 2))
    ax.set_axis_off()
    return ax


def select_session(session: xr.Dataset) -> xr.Dataset:
    """Load the Dataset's only session, or raise an error that names the dimensions to select."""
    style.validate_result(session, "hidden_weight", "fd.train or fd.replay")
    if dims := [str(dim) for dim, size in session["error"].sizes.items() if size != 1]:
        raise InputError(
            f"this plot shows one session, but there are several: choose a value of "
            f"{', '.join(dims)} with .sel()"
        )
    session = session.squeeze(session["error"].dims).compute()
    if session["status"] <= schema.Status.PENDING:
        raise InputError("this session is pending or was never planned: choose a finished one")
    return session


def load_network(session: xr.Dataset) -> FittedNetwork:
    """Read the network and the target of the result of `select_session`."""
    reject_name_collisions(session)
    cell = find_ensembles(session, list(schema.Status))[0]
    spec, session = cell.target_spec, cell_dataset.drop_padding(session)
    has_random_inputs = TARGETS[spec["kind"]].has_random_inputs
    x = y = np.zeros(0)
    if cell.N:
        for name in ("x", "y"):
            style.validate_result(session, name, "fd.train or fd.replay")
        x = session["x"].transpose("point", ...).values if has_random_inputs else cell.x
        y = cell.read_array("y")[0]
    return FittedNetwork(
        cell_dataset.get_weight_vectors(session),
        cell_dataset.get_layout(session),
        cell.activation,
        Units.from_spec(spec),
        x,
        y,
        cell.read_array("held_out")[0] if cell.holdout_variables else np.zeros(len(y), bool),
        np.asarray(session.get("teacher_weights", [])),
        has_random_inputs,
    )
