"""Does β = 2H?"""

from collections import Counter
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

import fractaldist as fd
from fractaldist.analysis import Estimate, estimate_of
from fractaldist.plot import style
from fractaldist.reports.claims import (
    compare_interval,
    format_column,
)
from fractaldist.reports.context import ReportContext
from fractaldist.reports.series.plan import create_plan
from fractaldist.reports.studies import ensembles
from fractaldist.reports.studies.ensembles import (
    BASELINE_TITLES,
    BOUND_PER_N,
    N_PER_N,
    format_sample_size,
)

_HURST_VALUES, _QUICK_HURST_VALUES = (0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8), (0.2, 0.8)
_TARGET_COUNTS = {2: (0, 20), 4: (5000, 20), 8: (2500, 0), 16: (500, 0), 32: (100, 0)}
# The curves for each H. Half of β takes a search at each of eight sizes, and so gets fewer.
_DIRECT_CURVE_COUNTS, _NETWORK_CURVE_COUNTS = (400, 6), (25, 4)
_ESTIMATOR_TITLES = {"walk": "H of a walk", "noise": "H of its increments", "network": "Half of β"}


def run_study(context: ReportContext) -> list[str]:
    law = _fit_exponents(context, _QUICK_HURST_VALUES if context.quick else _HURST_VALUES)
    N = 60 if context.quick else 500
    estimates = _estimate_hurst(
        context, _QUICK_HURST_VALUES if context.quick else (*_HURST_VALUES, 0.9), N
    )
    errors = estimates.assign(error=estimates["estimate"] - estimates["hurst"]).pivot(
        index=["hurst", "curve"], columns="method", values="error"
    )
    errors = errors[list(_ESTIMATOR_TITLES)].rename(columns=_ESTIMATOR_TITLES)
    _add_exponent_section(context, law, errors)
    context.page.section("The roughness of one curve")
    caption = f"The root-mean-square error of H from one curve of {N} points."
    rms_errors = np.sqrt((errors**2).groupby("hurst").mean()).rename_axis("H").reset_index()
    context.add_table("calibration", caption, estimates, rms_errors)

    n, hurst, betas = law["n"].values, law["hurst"].values, format_column(law, "beta")
    excess = estimate_of(law, "excess")
    return [
        f"For {n[0]} to {n[-1]} hidden units, β is {_count_comparisons(excess, '2H')} values of "
        "the curves' Hurst exponent H.",
        f"β is {betas[0]} at H = {hurst[0]} and {betas[-1]} at H = {hurst[-1]} "
        f"({format_sample_size(law)}). β − 2H {_describe_differences(excess)}",
        "Sampling error in the targets shifts the β of every method together, so the network is "
        "compared with the spline on the same targets, and not with its exact means. The network's "
        f"β minus that spline's {_describe_differences(estimate_of(law, 'lead'))}",
        _describe_accuracy(estimates, N),
    ]


def _count_comparisons(differences: Estimate, reference: str) -> str:
    """Count the intervals that lie above, below and across 0.

    >>> low, high = np.array([-3, -3, -1]), np.array([-1, -2, 1])
    >>> _count_comparisons(Estimate((low + high) / 2, high - low, low, high), "2H")
    'below 2H at 2 and not distinguishable from 2H at 1 of the 3'
    """
    total = len(differences.value)
    counts = Counter(compare_interval(differences.at(index), 0) for index in range(total))
    phrases = (f"{relation} {reference} at {count}" for relation, count in counts.most_common())
    return f"{' and '.join(phrases)} of the {total}"


def _describe_differences(differences: Estimate) -> str:
    value, _, low, high = differences
    return (
        f"lies between {value.min():+.3f} and {value.max():+.3f}; its interval contains 0 for "
        f"{np.count_nonzero((low <= 0) & (high >= 0))} of {len(value)} values of H, and never "
        f"extends beyond ±{np.abs([low, high]).max():.3f}."
    )


def _fit_exponents(context: ReportContext, hurst_values: tuple[float, ...]) -> xr.Dataset:
    """Return the network's β for each H, and that of each linear method's exact means."""
    targets = list(map(fd.FractionalBrownian, hurst_values))
    runs = ensembles.run_per_n(context, "fbm", _TARGET_COUNTS, target=targets)
    law = fd.analysis.scaling(ensembles.concat_errors(runs))
    baselines = ensembles.concat_baselines(runs)
    context.page.numbers("baselines", baselines)
    by_target = [baselines.sel(target=label) for label in law["target"].values]
    columns: dict[str, Any] = {}
    for model in BASELINE_TITLES:
        exact_means = (ds["exact"].sel(model=model).values for ds in by_target)
        columns[model] = [fd.analysis.power_law(list(runs), [e]).beta.value for e in exact_means]
    differences = np.transpose([fd.analysis.beta_lead(ds) for ds in by_target])
    columns["same_targets"] = law["beta"].values - differences[0]
    for suffix, difference in zip(("", "_se", "_low", "_high"), differences, strict=True):
        excess = law[f"beta{suffix}"] - (0 if suffix == "_se" else 2 * law["hurst"])
        columns |= {f"lead{suffix}": difference, f"excess{suffix}": excess.values}
    return law.assign({name: ("target", column) for name, column in columns.items()})


def _estimate_hurst(
    context: ReportContext, hurst_values: tuple[float, ...], N: int
) -> pd.DataFrame:
    """Apply each estimator of `fit` to single curves, with a row for each curve and estimator."""
    targets, series = list(map(fd.FractionalBrownian, hurst_values)), fd.Series(range(N))
    # `fit` takes the best of several starts.
    sweep = create_plan(series, starts=1).create_sweep(series).replace(target=targets, N=(N,))
    network_count = context.get_sample_size(*_NETWORK_CURVE_COUNTS)
    ds = context.run_sweep("calibration", sweep.replace(realizations=network_count), ["error"])
    # The cheapest sweep that stores the same realizations, and further ones.
    curve_count = context.get_sample_size(*_DIRECT_CURVE_COUNTS)
    sweep = fd.Sweep(1, N, realizations=curve_count, target=targets, trainer="newton")
    curves = context.run_sweep("curves", sweep, ["y"])["y"].squeeze("N")
    rows = []
    for target in targets:
        for index, walk in enumerate(curves.sel(target=target.label).values):
            direct = _estimate_directly("walk", walk), _estimate_directly("noise", np.diff(walk))
            rows += [{"hurst": target.hurst, "curve": index} | row for row in direct]
        for index, law in enumerate(fd.analysis.lowest_error_laws(ds.sel(target=target.label))):
            assert law, "a rough curve of this length has enough sizes for a power-law fit"
            network = {"method": "network", "estimate": law.beta / 2, "accepted": law.is_power_law}
            rows.append({"hurst": target.hurst, "curve": index} | network)
    return pd.DataFrame(rows)


def _estimate_directly(kind: str, values: np.ndarray) -> dict[str, Any]:
    """Return the H of the true `kind`, whether that is the primary result or the alternative."""
    result = fd.analysis.roughness(values)
    match: Any = next((r for r in (result, result.alternative) if r and r.kind == kind), None)
    estimate = {"estimate": match.hurst, "se": match.hurst_se} if match else {}
    return {"method": kind, "accepted": result.hurst is not None, "kind": result.kind} | estimate


def _describe_accuracy(estimates: pd.DataFrame, N: int) -> str:
    errors, is_direct = estimates["estimate"] - estimates["hurst"], estimates["method"] != "network"
    rms = np.sqrt((errors**2).groupby(estimates["method"]).mean())
    coverage = (errors.abs() < 1.96 * estimates["se"])[estimates["se"].notna()].mean()
    direct = estimates[is_direct]
    is_misclassified = direct["accepted"] & (direct["kind"] != direct["method"])
    return (
        f"From one curve of {N} points, over {estimates['curve'].nunique():,} curves for each H, "
        f"the H of `fit` has a root-mean-square error of {rms['walk']:.3f} for a walk and "
        f"{rms['noise']:.3f} for its increments, against {rms['network']:.3f} for half the "
        f"network's β on the first {estimates['curve'][~is_direct].nunique():,} of them. Its 95% "
        f"intervals have a coverage of {coverage:.1%}. It gave no H for "
        f"{1 - direct['accepted'].mean():.1%} of these series, and ranked the wrong kind first for "
        f"{is_misclassified.mean():.1%}. The networks' errors passed the power-law test on "
        f"{estimates['accepted'][~is_direct].mean():.1%} of the walks."
    )


def _add_exponent_section(context: ReportContext, law: xr.Dataset, errors: pd.DataFrame) -> None:
    hurst = law["hurst"].values
    context.page.section(f"Fractional Brownian targets, N = {N_PER_N}n, L = {BOUND_PER_N}n")
    caption = (
        "Mean E for each H; β − 2H, beside that of the linear methods' exact means at the same n; "
        "and the error of an estimate of H from one curve (mean ± s.d.)."
    )
    with context.page.panels("roughness", caption, 3) as (left, middle, right):
        subset = law.isel(target=slice(None, None, 1 if context.quick else 2))
        subset = subset.assign_coords(target=[f"H = {h}" for h in subset["hurst"].values])
        fd.plot.scaling(subset, ax=left).set_ylim(bottom=subset["mean_error"].min().item() / 200)
        style.draw_estimates(middle, hurst, style.Trace(law, "network"), "excess")
        spline_excess = law["same_targets"] - 2 * hurst
        middle.plot(hurst, spline_excess, "x", color=style.COLOURS[2], label="spline, same targets")
        for index, (model, title) in enumerate(BASELINE_TITLES.items(), start=1):
            trace = style.Trace(law, colour=style.COLOURS[index])
            style.draw_model(middle, hurst, law[model] - 2 * hurst, trace, title, index)
        for index, title in enumerate(errors):
            mean, sd = errors[title].groupby("hurst").mean(), errors[title].groupby("hurst").std()
            options = {"fmt": style.MARKERS[index], "color": style.COLOURS[index], "label": title}
            right.errorbar(mean.index + index / 70, mean, sd, **options)
        for ax, ylabel in ((middle, "β − 2H"), (right, "estimate from one curve − H")):
            ax.axhline(0, color=style.GREY, linewidth=0.6)
            style.label_axes(ax, "Hurst exponent H", ylabel, ncols=2, **style.LEGEND_ABOVE)
    displayed = {
        "H": hurst,
        "Network": format_column(law, "beta"),
        "Spline, same targets": law["same_targets"].values,
        "Network minus spline": format_column(law, "lead"),
    } | {f"{title}, exact": law[model].values for model, title in BASELINE_TITLES.items()}
    context.add_table("laws", "The exponent β.", law, displayed)
