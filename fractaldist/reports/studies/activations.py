"""Does the activation matter?"""

import numpy as np
import xarray as xr

import fractaldist as fd
from fractaldist.analysis import Estimate, estimate_of
from fractaldist.plot import style
from fractaldist.reports.claims import (
    compare_interval,
    format_column,
    format_estimate,
    format_variable,
)
from fractaldist.reports.context import ReportContext
from fractaldist.reports.studies import ensembles
from fractaldist.reports.studies.ensembles import BOUND_PER_N, N_PER_N, format_sample_size

_STORE = "brownian"
_TARGET_COUNTS = {4: (30_000, 150), 8: (6000, 20), 16: (1200, 3), 32: (200, 0)}
# From n = 16 on, sine units of nearly equal frequency cancel, and Newton often runs out of steps.
_SINE_TARGET_COUNTS = {4: (30_000, 150), 8: (1500, 4)}
_LOCALIZED = ["tanh", "logistic", "erf", "softplus", "gaussian"]  # curved in one interval only
_DISTRIBUTION_N = 4
_TITLES = {
    "beta": "β",
    "error": "Mean E at the largest n",
    "log_sd": "S.d. of ln E",
    "log_skewness": "Skewness of ln E",
}
# The equivalence margins: a smaller change from tanh counts as negligible.
_MARGINS = {"beta": 0.05, "error": 0.05, "log_sd": 0.03, "log_skewness": 0.1}
_MOMENTS = ("log_sd", "log_skewness")
_EFFECT_QUANTITIES = {
    "β": ("beta",),
    "the prefactor": ("error",),
    "the shape of E's distribution": _MOMENTS,
}

Changes = dict[str, dict[str, Estimate]]
"""For each activation other than tanh, the change in each quantity of `_MARGINS`."""


def run_study(context: ReportContext) -> list[str]:
    target_counts = dict.fromkeys(_LOCALIZED, _TARGET_COUNTS) | {"sine": _SINE_TARGET_COUNTS}
    runs = {
        name: ensembles.concat_errors(ensembles.run_per_n(context, _STORE, counts, activation=name))
        for name, counts in target_counts.items()
    }
    padding = {"fitted": False, "sessions_used": 0, "sessions_left_out": 0}
    scalings = map(fd.analysis.scaling, runs.values())
    laws = ensembles.concat_results(scalings, "activation", fill_value=padding)
    cell = {"n": _DISTRIBUTION_N, "N": N_PER_N * _DISTRIBUTION_N}
    fits = (fd.analysis.error_distribution(ds.sel(cell)) for ds in runs.values())
    distributions = ensembles.concat_results(fits, "activation")
    changes = {name: _compare_with_tanh(name, runs, distributions) for name in list(runs)[1:]}
    _add_scaling_section(context, laws, fd.analysis.scaling(runs["tanh"].sel(n=runs["sine"]["n"])))
    _add_distribution_section(context, distributions)
    _add_changes_section(context, changes)

    n, sine_n, sine = laws["n"].values, runs["sine"]["n"].values[-1], changes.pop("sine")
    largest = {quantity: _format_largest_change(changes, quantity) for quantity in _MARGINS}
    return [
        f"Among {', '.join(_LOCALIZED[:-1])} and {_LOCALIZED[-1]} units, "
        f"{_describe_effects(changes)}; with {sine_n} sine units mean E is "
        f"{compare_interval(sine['error'], 0)} tanh's, with a relative change of "
        f"{format_estimate(sine['error'], percent=True)}.",
        f"For n = {n[0]} to {n[-1]}, with L = {BOUND_PER_N}n and N = {N_PER_N}n, tanh has β = "
        f"{format_variable(laws.sel(activation='tanh'), 'beta')}. All activations get the same "
        f"targets and starts. Except for sine, the largest change in β is {largest['beta']}, and "
        f"in mean E at n = {n[-1]} it is {largest['error']} ({format_sample_size(laws)}).",
        f"At n = {_DISTRIBUTION_N}, the largest change in the standard deviation of ln E is "
        f"{largest['log_sd']}, and in its skewness {largest['log_skewness']}. An activation "
        "'hardly changes' a quantity if every interval lies within the equivalence margin, and "
        f"'changes' it if one lies entirely outside. The margins are {_MARGINS['beta']} for β, "
        f"{_MARGINS['error']:.0%} for mean E, {_MARGINS['log_sd']} for the standard deviation and "
        f"{_MARGINS['log_skewness']} for the skewness.",
        f"Sine units are trained up to n = {sine_n} only, because they converge very slowly. Over "
        f"that range their β minus tanh's is {format_estimate(sine['beta'])} "
        f"({format_sample_size(laws.sel(activation='sine'))}). They also start within ±1, and so "
        "at low frequencies: this measures training from such starts, not the best sum of sines.",
    ]


def _compare_with_tanh(
    name: str, runs: dict[str, xr.Dataset], distributions: xr.Dataset
) -> dict[str, Estimate]:
    law = fd.analysis.scaling_change(runs["tanh"], runs[name])
    changes = {"beta": estimate_of(law, "beta_change")}
    changes["error"] = estimate_of(law.isel(n=-1), "change")
    for moment in _MOMENTS:
        # The two estimates share their targets, so adding their variances is conservative.
        value, se, _, high = estimate_of(distributions.sel(activation=[name, "tanh"]), moment)
        change, half_width = value[0] - value[1], np.hypot(*(high - value))
        changes[moment] = Estimate(change, np.hypot(*se), change - half_width, change + half_width)
    return changes


def _classify_effect(changes: Changes, *quantities: str) -> str:
    """
    >>> for change in (0.0, 0.05, -0.1):
    ...     beta = Estimate(change, 0.01, change - 0.02, change + 0.02)
    ...     print(_classify_effect({"erf": {"beta": beta}}, "beta"))
    the activation hardly changes
    there are too few samples to tell whether the activation changes
    the activation changes
    """
    scaled = [
        row[name].times(1 / _MARGINS[name]) for row in changes.values() for name in quantities
    ]
    if any(max(change.low, -change.high) > 1 for change in scaled):
        return "the activation changes"
    is_negligible = all(max(-change.low, change.high) < 1 for change in scaled)
    if is_negligible:
        return "the activation hardly changes"
    return "there are too few samples to tell whether the activation changes"


def _describe_effects(changes: Changes) -> str:
    """Return one clause for each kind of effect, which lists its quantities."""
    titles_by_effect: dict[str, list[str]] = {}
    for title, quantities in _EFFECT_QUANTITIES.items():
        titles_by_effect.setdefault(_classify_effect(changes, *quantities), []).append(title)
    clauses = (f"{effect} {' and '.join(titles)}" for effect, titles in titles_by_effect.items())
    return "; ".join(clauses)


def _format_largest_change(changes: Changes, quantity: str) -> str:
    name = max(changes, key=lambda name: abs(changes[name][quantity].value))
    return f"{format_estimate(changes[name][quantity], quantity == 'error')}, with {name}"


def _add_scaling_section(
    context: ReportContext, laws: xr.Dataset, short_tanh_law: xr.Dataset
) -> None:
    context.page.section("The power law and its prefactor")
    scaled = laws.assign({v: laws[v] * laws["n"] for v in laws if str(v).startswith("mean_error")})
    max_n = laws["n"].where(laws["sessions_used"] > 0).max("n").to_series()
    labels = [f"{name}, n ≤ {n:g}" for name, n in max_n.items()]
    caption = (
        "Mean E for each activation. β depends on the range of n, so sine is compared with tanh at "
        f"n ≤ {max_n['sine']:g}. In mean E · n, with the same colours, β = 1 is a horizontal line."
    )
    with context.page.panels("activations", caption, 3) as (left, middle, right):
        fd.plot.scaling(laws.sel(activation=_LOCALIZED), ax=left)
        left.set_ylim(bottom=laws["mean_error"].min().item() / 5)  # a margin for the legend
        fd.plot.scaling(short_tanh_law, label="tanh", ax=middle)
        sine_colour = style.COLOURS[len(_LOCALIZED)]
        fd.plot.scaling(laws.sel(activation="sine"), label="sine", color=sine_colour, ax=middle)
        for trace in style.iter_traces(scaled, along="n"):
            style.draw_estimates(right, "n", trace, "mean_error", label=None, **style.CONNECTED)
        style.set_log_scale(right, "x")
        style.set_data_ticks(right)
        style.label_axes(right, style.N_LABEL, "mean error E · n")
    displayed = {"Activation": labels, "β": format_column(laws, "beta")}
    for n in laws["n"].values:
        column = format_column(scaled.sel(n=n), "mean_error")
        displayed[f"n · E, n = {n}"] = [text.replace("unknown", "") for text in column]
    context.add_table("laws", "β, and mean E · n.", scaled, displayed)


def _add_distribution_section(context: ReportContext, distributions: xr.Dataset) -> None:
    context.page.section(f"The distribution of E at n = {_DISTRIBUTION_N}")
    caption = "The density of ln E, standardized to mean 0 and variance 1."
    with context.page.figure("activation-shapes", caption) as ax:
        for trace in style.iter_traces(distributions):
            fit, nonzero = trace.data, trace.where(trace.data["density"] > 0)
            start, end = (np.log(fit[edge]) for edge in ("bin_start", "bin_end"))
            centres = ((start + end) / 2 - fit["log_mean"]) / fit["log_sd"]
            jacobian = ((fit["bin_end"] - fit["bin_start"]) / (end - start) * fit["log_sd"]).values
            style.draw_estimates(ax, centres, nonzero, "density", jacobian, **style.SMALL_MARKERS)
        z = np.linspace(-4, 4, 81)
        normal_density = np.exp(-z * z / 2) / np.sqrt(2 * np.pi)
        ax.plot(z, normal_density, color=style.GREY, linewidth=1, label="log-normal")
        style.set_log_scale(ax, "y")
        style.label_axes(ax, "standardized ln E", "probability density")
    displayed = (
        {"Activation": distributions["activation"].values}
        | {_TITLES[moment]: format_column(distributions, moment) for moment in _MOMENTS}
        | {"Better fit": distributions["better"].values}
    )
    caption = "The standard deviation and the skewness of ln E."
    context.add_table("shapes", caption, distributions.drop_dims("bin"), displayed)


def _add_changes_section(context: ReportContext, changes: Changes) -> None:
    context.page.section("Changes from tanh")
    rows, displayed = [], []
    for name, row in changes.items():
        rows += [{"activation": name, "of": key, **change._asdict()} for key, change in row.items()]
        cells = {_TITLES[key]: format_estimate(row[key], key == "error") for key in row}
        displayed.append({"Activation": name} | cells)
    caption = "Each activation minus tanh, over the n at which it was trained."
    context.add_table("changes", caption, rows, displayed)
