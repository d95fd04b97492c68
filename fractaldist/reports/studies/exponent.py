"""Is β exactly 1?"""

import xarray as xr

import fractaldist as fd
from fractaldist.analysis import Estimate, estimate_of
from fractaldist.reports.claims import (
    compare_interval,
    format_column,
    format_estimate,
    format_variable,
)
from fractaldist.reports.context import ReportContext
from fractaldist.reports.studies import ensembles
from fractaldist.reports.studies.ensembles import (
    BASELINE_TITLES,
    BOUND_PER_N,
    N_PER_N,
    concat_errors,
    format_sample_size,
    run_per_n,
)

_STORE = "brownian"
_MAIN_COUNTS = {2: (10_000, 0), 4: (10_000, 60), 8: (10_000, 30), 16: (4000, 6)}
_MAIN_COUNTS |= {32: (2000, 0), 64: (500, 0)}
_BOUND_COUNTS = {2: (2000, 0), 4: (2000, 30), 8: (1500, 10), 16: (500, 0), 32: (80, 0), 64: (12, 0)}
_SENSITIVITY_COUNTS = {4: (5000, 30), 8: (4000, 10), 16: (1000, 0), 32: (200, 0)}
_MAX_FLOW_N = 16  # at n = 32, gradient flow takes 20 times as long as Newton
_EQUIVALENCE_MARGIN = 0.05  # of the relative change in mean E
_CRITICAL_CHI_SQUARED = (
    3.84  # 95% point for one degree of freedom; conservative for a mean of several
)
_BOUNDS = (5, 10, 20, 40, 80, 160, 320)
_MAX_N_PER_BOUND = 3.2  # beyond it, further units are redundant and only slow the training
_WIDE_BOUND_PER_N = 4 * BOUND_PER_N
_N_PER_N_VALUES = (10, N_PER_N, 50, 100)


def run_study(context: ReportContext) -> list[str]:
    runs = run_per_n(context, _STORE, _MAIN_COUNTS)
    law = fd.analysis.scaling(concat_errors(runs).sel(ensembles.get_asymptotic_range(context)))
    n, beta = law["n"].values, estimate_of(law, "beta")
    baselines = ensembles.concat_baselines(runs).sel(model=["network", *BASELINE_TITLES])
    difference = fd.analysis.beta_lead(baselines.sel(n=n))
    return [
        f"For {n[0]} to {n[-1]} hidden units, β is {format_estimate(beta)}: "
        f"{compare_interval(beta, 1)} 1, and {compare_interval(difference, 0)} the exponent of a "
        "spline on the same curves, which tends to exactly 1.",
        f"The answer is for L = {BOUND_PER_N}n, N = {N_PER_N}n and Newton "
        f"({format_sample_size(law)}). On the same targets, the network's β minus the spline's is "
        f"{format_estimate(difference)}. {_add_prefactor_section(context, baselines, law)}",
        _add_bound_section(context),
        _add_sensitivity_section(context, concat_errors(runs)),
    ]


def _add_prefactor_section(context: ReportContext, baselines: xr.Dataset, law: xr.Dataset) -> str:
    context.page.section("The power law and its prefactor")
    caption = (
        f"Mean E with L = {BOUND_PER_N}n and N = {N_PER_N}n, beside linear methods with as many "
        "parameters, whose lines are exact means. In E · n, β = 1 gives a horizontal line."
    )
    names = [name for name in baselines if str(name).startswith(("mean_error", "exact"))]
    scaled = baselines.assign({name: baselines[name] * baselines["n"] for name in names})
    with context.page.panels("exponent", caption, 2) as (left, right):
        fd.plot.baselines(baselines, ax=left)
        fd.plot.baselines(scaled, ax=right).set_ylabel("mean error E · n")
        right.legend().remove()
    network = scaled.sel(model="network")
    n, prefactors = network["n"].values, format_column(network, "mean_error")
    exact = {title: scaled["exact"].sel(model=m).values for m, title in BASELINE_TITLES.items()}
    displayed = {"n": n, "Targets": network["sessions_used"].values, "Network": prefactors} | exact
    context.add_table("prefactors", "Mean E · n.", scaled, displayed)
    context.page.numbers("law", law)
    spline = baselines.sel(model="spline", n=law["n"].values)
    beta = fd.analysis.power_law(law["n"], [spline["exact"]]).beta.value
    ratios = format_column(spline, "ratio")
    return (
        f"The spline's exact means give β = {beta:.3f} at the same n. Its E over the network's "
        f"goes from {ratios[0]} to {ratios[-1]}. At n = {n[-1]}, n · E is {prefactors[-1]}, "
        f"against {', '.join(f'{values[-1]:.4f} ({title})' for title, values in exact.items())}."
    )


def _add_bound_section(context: ReportContext) -> str:
    page = context.page
    runs: dict[int, xr.Dataset] = {}
    for n, counts in _BOUND_COUNTS.items():
        bounds = [b for b in _BOUNDS[:: 2 if context.quick else 1] if n / b <= _MAX_N_PER_BOUND]
        runs |= run_per_n(context, _STORE, {n: counts}, bound=bounds)
    errors = concat_errors(runs)
    result = fd.analysis.bound_collapse(errors)
    page.section("The bound")
    caption = f"Mean E for bounds from L = {_BOUNDS[0]} to {_BOUNDS[-1]}, and n · E against n/L."
    with page.panels("bound", caption, 2) as (left, right):
        fd.plot.scaling(fd.analysis.scaling(errors.sel(bound=list(_BOUNDS[::2]))), ax=left)
        fd.plot.bound_collapse(result, ax=right)
    page.numbers("bound", result)
    fit = fd.analysis.bound_collapse(errors.sel(ensembles.get_asymptotic_range(context)))
    verdict = "rejected" if fit["chi_squared"] > _CRITICAL_CHI_SQUARED else "not rejected"
    return (
        f"An exact collapse against n/L is {verdict}: the curves of E · n^β are closest at β = "
        f"{format_variable(fit, 'beta')}, and then differ by {fit['spread'].item():.1%}, with a χ² "
        f"of {fit['chi_squared'].item():.1f} per comparison. Sampling error alone would give about "
        f"1, and the 5% critical value is {_CRITICAL_CHI_SQUARED} ({format_sample_size(fit)})."
    )


def _add_sensitivity_section(context: ReportContext, reference: xr.Dataset) -> str:
    page, counts, max_N_per_n = context.page, _SENSITIVITY_COUNTS, _N_PER_N_VALUES[-1]
    errors = concat_errors(run_per_n(context, _STORE, counts, N_per_n=_N_PER_N_VALUES))
    collapse = fd.analysis.collapse(errors, min_N_per_n=N_PER_N)
    page.section("Sensitivity checks")
    with page.figure("samples", f"n · E against N/n, with L = {BOUND_PER_N}n.") as ax:
        fd.plot.collapse(collapse, beta=1, ax=ax)
    page.numbers("samples", collapse)

    flow_counts = {n: pair for n, pair in counts.items() if n <= _MAX_FLOW_N}
    variants = {
        f"L = {_WIDE_BOUND_PER_N}n": run_per_n(context, _STORE, counts, _WIDE_BOUND_PER_N),
        f"N = {max_N_per_n}n": run_per_n(context, _STORE, counts, N_per_n=max_N_per_n),
        "gradient flow": run_per_n(context, _STORE, flow_counts, trainer="flow"),
    }
    large_n, rows, displayed, sentences = ensembles.get_asymptotic_range(context), [], [], []
    for name, runs in variants.items():
        errors = concat_errors(runs)
        result = fd.analysis.scaling_change(reference, errors)
        asymptotic = fd.analysis.scaling_change(reference, errors.sel(large_n))
        row = {"β": estimate_of(asymptotic, "beta_change")}
        row |= {f"E, n = {n}": estimate_of(result.sel(n=n), "change") for n in runs}
        cells = {key: format_estimate(change, key != "β") for key, change in row.items()}
        rows += [{"variant": name, "of": key, **change._asdict()} for key, change in row.items()]
        displayed.append({"With": name} | cells)
        n, last_key = asymptotic["n"].values, list(row)[-1]
        sentences.append(
            f"With {name}, β for n = {n[0]} to {n[-1]} changes by {cells['β']}, and mean E at "
            f"n = {n[-1]} by {cells[last_key]}: {_compare_with_margin(row[last_key])} "
            f"({format_sample_size(asymptotic)})."
        )
    caption = "The change in β and in mean E when one setting changes."
    context.add_table("checks", caption, rows, displayed)
    return " ".join(sentences)


def _compare_with_margin(change: Estimate) -> str:
    """
    >>> [_compare_with_margin(Estimate(x, 0.01, x - 0.02, x + 0.02)) for x in (0, 0.05, -0.1)]
    ['less than 5%', 'not certainly less than 5%', 'more than 5%']
    """
    if max(-change.low, change.high) < _EQUIVALENCE_MARGIN:
        return f"less than {_EQUIVALENCE_MARGIN:.0%}"
    is_larger = max(change.low, -change.high) > _EQUIVALENCE_MARGIN
    return f"{'more' if is_larger else 'not certainly less'} than {_EQUIVALENCE_MARGIN:.0%}"
