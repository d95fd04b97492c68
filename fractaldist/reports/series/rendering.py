"""Render the result of `fit` as a page, with its figures and tables."""

import textwrap
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import dates
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

import fractaldist as fd
from fractaldist.model import network
from fractaldist.plot import style
from fractaldist.reports.page import Page
from fractaldist.reports.series.plan import BOUND, HOLDOUT
from fractaldist.reports.series.result import CONVERGED_NAMES, Fit, describe_hurst, format_x_range
from fractaldist.weight_layout import WeightLayout

_DAY_SECONDS = 86_400
_FORMULA_TOLERANCE = 0.002  # of the printed formula, relative to the fit's rms error
_MAX_MINIMA_ROWS = 12
_SIZE_HEADINGS = {
    "n": "Units n",
    "rms": "Network",
    "test_rms": "Network, held out",
    "spline_rms": "Spline",
    "spline_test_rms": "Spline, held out",
    "status": "Lowest",
    "converged": "Converged",
    "minima": "Minima",
    "confirmed": "Agree",
}
_LABEL_WIDTH = 42  # characters in a line of an axis label


def write_page(page: Page, result: Fit) -> Path:
    for sentence in result.summary():
        page.text(sentence)
    _add_fit_section(page, result)
    _add_roughness_section(page, result)
    _add_sizes_section(page, result)
    _add_minima_section(page, result)
    _add_method_section(page, result)
    path = page.write()
    page.directory.remove_stale_files()
    return path


def _wrap_label(text: str) -> str:
    return style.escape_mathtext(textwrap.fill(text, _LABEL_WIDTH, max_lines=3, placeholder=" …"))


def _add_fit_section(page: Page, result: Fit) -> None:
    page.section("Best fit")
    units, curve = result.series.units, result.curve
    caption = f"The best fit that was found at n = {result.n}, and the spline."
    with page.figure("fit", f"{caption} Their values are in tables/fit.csv.") as ax:
        fd.plot.fit(result.best, ax=ax).lines[-1].set_label(f"network, n = {result.n}")
        ax.plot(curve["x"], curve["spline"], "--", color=style.ORANGE, linewidth=1, label="spline")
        if units.x_is_time:
            ax.xaxis.set_major_locator(locator := dates.AutoDateLocator(minticks=3, maxticks=8))
            ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))
        style.label_axes(ax, _wrap_label(units.x_label), _wrap_label(units.y_label))
    page.numbers("fit", curve.set_axis([units.x_label, units.y_label, "fit", "spline"], axis=1))
    _add_formula(page, result)


def _add_formula(page: Page, result: Fit) -> None:
    """Print y = c + Σ a · tanh(w · t + theta), with the fewest digits that reproduce the fit.

    t starts at the first x: from 1970 or the year 0, w · x and theta would cancel catastrophically.
    """
    units, start = result.series.units, format_x_range(result.series.units)[0]
    if units.x_is_time:
        name, t_unit = ("days", _DAY_SECONDS) if units.x_scale > _DAY_SECONDS else ("seconds", 1)
        definition = f"the time in {name} since {start}"
    else:
        offset = "" if start == "0" else f" − {start}".replace("− -", "+ ")
        definition, t_unit = units.x_label + offset, 1
    w, theta, a, c = result.scaled_weights
    t_scale = t_unit / units.x_scale
    x = result.series.scaled_x[:: len(result.series) // 5000 + 1]
    t, fitted = (
        (x + 1) / t_scale,
        units.y(network.compute_output(WeightLayout.join(w, theta, a, c), x)),
    )
    weights = pd.DataFrame(
        {"w": w * t_scale, "theta": theta - w, "a": a * units.y_scale, "c": float(units.y(c))},
        index=pd.RangeIndex(1, result.n + 1, name="unit"),
    )
    tolerance = _FORMULA_TOLERANCE * units.rms(result.best["error"].item())
    for digits in range(4, 18):
        rounded = weights.map(f"{{:.{digits}g}}".format)
        w, theta, a, c = rounded.astype(float).to_numpy().T
        if np.abs(c[0] + np.tanh(np.outer(t, w) + theta) @ a - fitted).max() <= tolerance:
            break
    terms = (f"{row.a} * tanh({row.w} * t + {row.theta})" for row in rounded.itertuples())
    page.text(f"The fit is this formula, where t is {definition}.")
    page.text(" + ".join([f"y = {rounded['c'][1]}", *terms]).replace("+ -", "- "))
    caption = (
        "Its terms, a · tanh(w · t + theta). They can nearly cancel, so keep all these digits."
    )
    page.table("weights", caption, weights.reset_index(), rounded.drop(columns="c").reset_index())


def _add_sizes_section(page: Page, result: Fit) -> None:
    page.section("Size and held-out error")
    page.text(
        f"The fits were repeated without a random {HOLDOUT:.0%} of the points, and tested on "
        "those. The size with the lowest held-out error is the one shown above. Held-out points "
        "lie among the others, so this measures filling in, not forecasting."
    )
    sizes = result.sizes
    caption = "The spline is linear, with 3n + 1 equally spaced knots, fitted by least squares."
    with page.figure("sizes", caption) as ax:
        for name, prefix, color, marker in (
            ("network", "", style.BLUE, "o"),
            ("spline", "spline_", style.ORANGE, "s"),
        ):
            line_style: dict[str, Any] = {"color": color, "marker": marker}
            ax.plot("n", f"{prefix}rms", data=sizes, label=name, **line_style)
            line_style |= {
                "linestyle": "--",
                "markerfacecolor": "white",
                "label": f"{name}, held out",
            }
            ax.plot("n", f"{prefix}test_rms", data=sizes, **line_style)
        if (roughness := result.roughness).is_power_law and roughness.beta is not None:
            fitted_sizes = sizes[sizes["n"].isin(roughness.n)]
            law = fitted_sizes["n"] ** (-roughness.beta / 2)
            law *= np.exp(np.log(fitted_sizes["rms"] / law).mean())
            ax.plot(
                fitted_sizes["n"], law, ":", color=style.GREY, label=f"β = {roughness.beta:z.2f}"
            )
        _format_size_axes(ax, result)
    page.text(
        "On a walk with Hurst exponent H, a spline's mean squared error falls as n^(−β) with "
        "β = 2H, and so does a network's. One series gives β only to about ±0.2, and only from "
        "its largest features, so take H from the section above."
    )
    caption = "Root-mean-square errors in the series' own units, and how the searches ended."
    page.table("sizes", caption, sizes, sizes[list(_SIZE_HEADINGS)].rename(columns=_SIZE_HEADINGS))


def _format_size_axes(ax: Axes, result: Fit) -> None:
    style.set_log_scale(ax, "xy")
    ax.set_xticks(result.plan.n)
    low, high = ax.get_ylim()
    if high < 4 * low:  # the default log ticks may all lie outside so short a range
        ax.yaxis.set_major_locator(MaxNLocator(6))
    style.label_axes(ax, "hidden units n", _wrap_label(f"error in {result.series.units.y_label}"))


def _add_minima_section(page: Page, result: Fit) -> None:
    page.section("Minima")
    minima = result.minima
    if not minima["status"].isin(CONVERGED_NAMES).any():
        page.text("No search converged: the error was still falling, as it does on smooth curves.")
    page.text(
        f"Each search hops between minima, and ends at the lowest that it met. The more "
        f"independent searches at n = {result.n} agree, the less likely it is "
        "that a lower minimum was missed. No search can prove that there is none."
    )
    visible_rows = minima.head(_MAX_MINIMA_ROWS).assign(share=minima["share"].map("{:.0%}".format))
    truncation = f" ({_MAX_MINIMA_ROWS} of {len(minima):,} rows)" * (len(minima) > _MAX_MINIMA_ROWS)
    page.table(
        "minima",
        f"The best fit, and then any other distinct minima{truncation}. Walls are the weights that "
        "have reached the bound.",
        minima,
        visible_rows.rename(columns=str.capitalize).rename(columns={"Rms": "Error"}),
    )


def _add_roughness_section(page: Page, result: Fit) -> None:
    page.section("Roughness")
    roughness, units = result.roughness, result.series.units
    page.text(
        "The Hurst exponent H, from 0 to 1, says how a series moves at all scales at once. A walk "
        "wanders: over a span s it moves by about s^H, so a random walk has H = 0.5 and smoother "
        "ones have more. A noise stays near a level, and its running sum is such a walk: white "
        "noise has H = 0.5, and a noise with a long memory has more."
    )
    subject = "Here," if roughness.hurst is None else "This series has"
    page.text(f"{subject} {describe_hurst(roughness)}")
    if not roughness.octaves:
        return
    page.text(
        f"A walk and a noise were fitted to the values by {roughness.method}'s likelihood, and "
        "a ± is one standard error. One exponent describes the series if the likelier has the "
        "right power at every period, so that the points below scatter about 1."
    )
    octaves = pd.DataFrame(roughness.octaves)
    page.numbers("roughness", octaves)
    caption = "The series' power over the model's, in octaves. Bars are about two standard errors."
    with page.figure("roughness", caption) as ax:
        periods, ratios = (
            octaves["period"] / (_DAY_SECONDS if units.x_is_time else 1),
            octaves["ratio"],
        )
        error_factor = np.exp(2 / np.sqrt(octaves["frequencies"]))
        error_bars = [ratios - ratios / error_factor, ratios * error_factor - ratios]
        ax.errorbar(periods, ratios, error_bars, fmt="o", color=style.BLUE, capsize=2.5)
        ax.axhline(1, color=style.GREY, linewidth=0.8)
        style.set_log_scale(ax, "xy")
        unit = "days" if units.x_is_time else f"units of {units.x_label}"
        style.label_axes(ax, _wrap_label(f"period, in {unit}"), "power over the model's")


def _add_method_section(page: Page, result: Fit) -> None:
    page.section("Method")
    units = result.series.units
    page.text(
        f"Networks of tanh units were trained by {result.plan.trainer.label}, with every scaled "
        f"weight within ±{BOUND:g}. The sessions are in stores/, with a copy of the series."
    )
    scaling = pd.DataFrame(
        {
            "column": [units.x_label, units.y_label],
            "offset": [units.x_offset, units.y_offset],
            "scale": [units.x_scale, units.y_scale],
        }
    )
    formatted = scaling.astype(object)
    formatted.loc[1, ["offset", "scale"]] = f"{units.y_offset:.6g}", f"{units.y_scale:.6g}"
    formatted.loc[0, ["offset", "scale"]] = f"{units.x_offset:.12g}", f"{units.x_scale:.12g}"
    if units.x_is_time:
        midpoint = np.datetime_as_string(units.x(0.0), "auto")
        formatted.loc[0, ["offset", "scale"]] = midpoint, f"{units.x_scale / _DAY_SECONDS:.6g} days"
    caption = "A value is offset + scale · the scaled value in the stores."
    page.table("scaling", caption, scaling, formatted)
