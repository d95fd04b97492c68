"""Figs 3.6 to 3.8: the statistics of the residuals and of E."""

lazy import xarray as xr

import fractaldist as fd
from fractaldist.reports.claims import check_threshold, check_value, format_estimate
from fractaldist.reports.context import ReportContext
from fractaldist.reports.thesis import (
    DEFAULT_CELL,
    get_ensemble_size,
    get_sample_ratio,
    run_main_ensemble,
)
lazy from fractaldist.analysis import estimate_of

_THESIS_RESIDUAL_COUNT = 30_000
_PUBLISHED_PARAMETERS = {
    "log_mean": ("Mean of ln E", "-4.86"),
    "log_sd": ("Standard deviation of ln E", "0.251"),
    "m": ("Number m of independent residuals in the gamma fit", "32.9"),
    "sigma": ("Maximum-likelihood σ of the gamma fit", "0.0889"),
    "correlation_points": ("Correlation length N/m, in samples", "3.80"),
    "correlation_length": ("Correlation length 2/m, in x", "0.0608"),
}


def add_section(context: ReportContext) -> None:
    context.page.section("Residuals and the distribution of E")
    ds = run_main_ensemble(context).sel(DEFAULT_CELL)
    residuals = fd.analysis.residuals(ds)
    _add_residuals(context, residuals)
    _add_correlation(context, residuals)
    _add_error_distribution(context, fd.analysis.error_distribution(ds))


def _add_residuals(context: ReportContext, result: xr.Dataset) -> None:
    count = result["sessions_used"].item() * DEFAULT_CELL["N"]
    caption = f"Fig 3.6. {count:,} residuals and a normal fit to their histogram, and the tails."
    with context.page.panels("fig-3.6-residuals", caption, 2) as (left, right):
        fd.plot.residuals(result, ax=left)
        fd.plot.residuals(result, log=True, ax=right)
    context.page.numbers("fig-3.6-residuals", result.drop_dims("lag"))
    kurtosis, sigma, rms = (estimate_of(result, v) for v in ("excess_kurtosis", "sigma", "rms"))
    normality = check_value("Fig 3.6", "Excess kurtosis of the residuals", "0", kurtosis)
    sample_ratio = count / _THESIS_RESIDUAL_COUNT
    context.claims += [
        normality._replace(published="normal, so 0"),
        check_value("Fig 3.6", "σ of the normal fit", "0.0855", sigma, sample_ratio),
        check_value("Fig 3.6", "√(mean E)", "0.0904", rms, get_sample_ratio(context)),
    ]


def _add_correlation(context: ReportContext, result: xr.Dataset) -> None:
    where, name = "Fig 3.7", "relative_correlation"
    crossing = estimate_of(result, "zero_crossing")
    caption = f"{where}. C(r) = mean of ε(x) ε(x + r), first 0 at r = {format_estimate(crossing)}."
    with context.page.figure("fig-3.7-correlation", caption) as ax:
        fd.plot.correlation(result, ax=ax)
    context.page.numbers("fig-3.7-correlation", result.drop_dims("bin"))
    minimum = estimate_of(result.isel(result[name].argmin(...)), name)
    tail = result.isel(lag=result["r"] >= 0.4 - 1e-9)
    peak = estimate_of(tail.isel(abs(tail[name]).argmax(...)), name)
    peak = peak.negative() if peak.value < 0 else peak
    context.claims += [
        check_threshold(where, "Distance r of C's first zero", "falls fast", crossing, below=0.1),
        check_threshold(where, "Lowest C(r)/C(0)", "oscillates", minimum, below=0),
        check_threshold(where, "Largest size of C(r)/C(0) for r ≥ 0.4", "gone", peak, below=0.05),
    ]


def _add_error_distribution(context: ReportContext, result: xr.Dataset) -> None:
    caption = (
        f"Fig 3.8. E over {get_ensemble_size(context):,} targets, with both maximum-likelihood "
        "fits, and the tails. The gamma distribution is that of a mean of m squared normals."
    )
    with context.page.panels("fig-3.8-errors", caption, 2) as (left, right):
        fd.plot.error_distribution(result, ax=left)
        fd.plot.error_distribution(result, log=True, ax=right)
    context.page.numbers("fig-3.8-errors", result)
    context.claims += [
        check_value("Fig 3.8", *claim, estimate_of(result, name), get_sample_ratio(context))
        for name, claim in _PUBLISHED_PARAMETERS.items()
    ]
    claim = "Log-likelihood per session, log-normal minus gamma"
    gain = estimate_of(result, "log_normal_gain")
    context.claims.append(check_threshold("Fig 3.8", claim, "log-normal is better", gain, above=0))
