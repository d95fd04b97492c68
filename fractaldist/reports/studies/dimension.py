"""Is β = 2H/d with d inputs, and does the network's lead over fixed bases survive?"""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import pandas as pd
import xarray as xr

import fractaldist as fd
from fractaldist.analysis import Estimate, estimate_of
from fractaldist.plot import style
from fractaldist.reports.claims import compare_interval, format_estimate
from fractaldist.reports.context import ReportContext
from fractaldist.reports.studies import ensembles
from fractaldist.reports.studies.ensembles import BOUND_PER_N

_STORE, _BASIS = "fields", "karhunen_loeve"
_HURST_VALUES, _QUICK_HURST_VALUES = (0.25, 0.5, 0.75), (0.5, 0.75)
_GRID_CHECK_HURST = 0.5
# For each number of inputs, N in a full run and in a quick one.
_GRID_SIZES = {1: (1024, 100), 2: (32**2, 10**2), 3: (10**3, 5**3)}
_COARSE_GRID_SIZES = {1: (256, 49), 2: (16**2, 7**2), 3: (6**3, 4**3)}
_NEWTON_COUNTS = {2: (0, 12), 4: (200, 12), 8: (100, 0), 16: (40, 0), 32: (10, 0)}
_SEARCH_COUNTS = {2: (0, 4), 4: (60, 4), 8: (24, 0), 16: (6, 0)}
_MAX_GRID_CHECK_N = 16  # at n = 32, the weights would nearly interpolate the coarse grid
_HOPS_PER_UNIT = 5
_METHOD_TITLES = {"newton": "One start", "search": "Search"}

type _Runs = dict[int, xr.Dataset]


def run_study(context: ReportContext) -> list[str]:
    hurst_values = _QUICK_HURST_VALUES if context.quick else _HURST_VALUES
    law_rows, ratio_rows, grid_rows = [], [], []
    for input_dim in _GRID_SIZES:
        options = _make_grid_options(context, input_dim, _GRID_SIZES, hurst_values)
        starts = ensembles.run_per_n(context, _STORE, _NEWTON_COUNTS, **options)
        searches: _Runs = {}
        for n, pair in _SEARCH_COUNTS.items():
            trainer = fd.Search(_HOPS_PER_UNIT * n)
            searches |= ensembles.run_per_n(context, _STORE, {n: pair}, trainer=trainer, **options)
        for hurst in hurst_values:
            labels = {"input_dim": input_dim, "hurst": hurst}
            law_rows.append(labels | _fit_exponents(_select_hurst(starts, hurst)))
            for method, runs in {"newton": starts, "search": searches}.items():
                rows = _tabulate_ratios(_select_hurst(runs, hurst))
                ratio_rows += [labels | {"method": method} | row for row in rows]
        grid_rows += _compare_grids(context, input_dim, starts)
    laws, ratios, grids = map(pd.DataFrame, (law_rows, ratio_rows, grid_rows))
    laws["limit"] = 2 * laws["hurst"] / laws["input_dim"]
    searched = ratios[ratios["method"] == "search"]
    largest = searched[searched["n"] == searched["n"].max()]
    _add_figure(context, laws, searched)
    _add_tables(context, laws, ratios[ratios["n"] == searched["n"].max()], grids)
    context.page.numbers("errors", ratios)

    fields, field_ratios = laws[laws["input_dim"] > 1], largest[largest["input_dim"] > 1]
    widths = sorted(set(ratios["n"]))
    return [
        f"With 2 and 3 inputs, β is {_count_comparisons(fields, 'beta', fields['limit'], '2H/d')} "
        "pairs of d and H, and the error of the best fixed basis is "
        f"{_count_comparisons(field_ratios, 'ratio', 1, 'that of a search')}.",
        f"The targets are Lévy's fractional Brownian fields with d inputs, on grids of "
        f"{laws['N'].min():,} to {laws['N'].max():,} points, with L = {BOUND_PER_N}n. β is fitted "
        f"to one start for each target at n = {widths[0]} to {widths[-1]} "
        f"({laws['sessions'].sum():,} sessions, {laws['excluded'].sum():,} excluded). "
        f"β − 2H/d lies between {_format_range(laws['beta'] - laws['limit'])}.",
        "The best fixed basis is Karhunen–Loève, here with as many terms as the network has "
        "weights. Its β tends to 2H/d for many terms on a fine grid, but at these sizes its exact "
        f"means give a β − 2H/d between {_format_range(laws['basis_beta'] - laws['limit'])}. On "
        "the same targets, the network's β minus the basis's lies between "
        f"{_format_range(laws['lead'])}, and is "
        f"{_count_comparisons(laws, 'lead', 0, '0')} pairs of d and H.",
        _describe_grids(grids),
        _describe_ratios(largest),
    ]


def _make_grid_options(
    context: ReportContext,
    input_dim: int,
    sizes: dict[int, tuple[int, int]],
    hurst_values: Iterable[float],
) -> dict[str, Any]:
    targets, N = list(map(fd.FractionalBrownian, hurst_values)), sizes[input_dim][context.quick]
    return {"target": targets, "input_dim": input_dim, "N": N, "N_per_n": None}


def _select_hurst(runs: _Runs, hurst: float) -> _Runs:
    label = fd.FractionalBrownian(hurst).label
    return {n: ds.sel(target=label) if "target" in ds.dims else ds for n, ds in runs.items()}


def _make_columns(name: str, estimate: Estimate) -> dict[str, float]:
    columns = {name: estimate.value, f"{name}_low": estimate.low, f"{name}_high": estimate.high}
    return {key: float(value) for key, value in columns.items()}


def _get_estimates(table: pd.DataFrame, name: str) -> list[Estimate]:
    rows = table[[name, f"{name}_low", f"{name}_high"]].to_numpy()
    return [Estimate(value, (high - low) / 4, low, high) for value, low, high in rows]


def _fit_exponents(runs: _Runs) -> dict[str, Any]:
    """Return the network's β, its lead over the basis, and the β of the basis's exact means."""
    law = fd.analysis.scaling(ensembles.concat_errors(runs)).squeeze()
    baselines = ensembles.concat_baselines(runs)
    exact_means = baselines["exact"].sel(model=_BASIS).values
    used, excluded = (int(law[name].sum()) for name in ("sessions_used", "sessions_left_out"))
    return {
        "N": int(law["N"].max()),
        "sessions": used + excluded,
        "excluded": excluded,
        **_make_columns("beta", estimate_of(law, "beta")),
        "basis_beta": float(fd.analysis.power_law(list(runs), [exact_means]).beta.value),
        **_make_columns("lead", fd.analysis.beta_lead(baselines, _BASIS)),
    }


def _tabulate_ratios(runs: _Runs) -> list[dict[str, Any]]:
    """For each n, return the mean E of the network and of the basis, and their paired ratio."""
    baselines, rows = ensembles.concat_baselines(runs), []
    for n in runs:
        network, basis = (baselines.sel(n=n, model=model) for model in ("network", _BASIS))
        rows.append(
            {"n": n, "targets": int(network["sessions_used"])}
            | _make_columns("mean_error", estimate_of(network, "mean_error"))
            | {"basis_error": float(basis["mean_error"]), "basis_exact": float(basis["exact"])}
            | _make_columns("ratio", estimate_of(basis, "ratio"))
        )
    return rows


def _compare_grids(context: ReportContext, input_dim: int, starts: _Runs) -> list[dict[str, Any]]:
    """Fit the exponents on a coarse grid and on the main one, at the same n."""
    counts = {n: pair for n, pair in _NEWTON_COUNTS.items() if n <= _MAX_GRID_CHECK_N}
    options = _make_grid_options(context, input_dim, _COARSE_GRID_SIZES, [_GRID_CHECK_HURST])
    coarse = ensembles.run_per_n(context, _STORE, counts, **options)
    return [
        {"input_dim": input_dim} | _fit_exponents(_select_hurst(runs, _GRID_CHECK_HURST))
        for runs in (coarse, {n: starts[n] for n in coarse})
    ]


def _count_comparisons(table: pd.DataFrame, name: str, reference: Any, title: str) -> str:
    """Count the intervals of the column `name` that lie above, below and across `reference`."""
    references = pd.Series(reference, table.index)
    counts = Counter(map(compare_interval, _get_estimates(table, name), references))
    phrases = (f"{relation} {title} at {count}" for relation, count in counts.most_common())
    return f"{' and '.join(phrases)} of the {len(table)}"


def _format_range(values: pd.Series) -> str:
    return f"{values.min():+.3f} and {values.max():+.3f}"


def _describe_grids(grids: pd.DataFrame) -> str:
    changes = []
    for input_dim, rows in grids.groupby("input_dim"):
        coarse, fine = rows.itertuples()
        changes.append(
            f"at d = {input_dim}, from {coarse.basis_beta:.3f} (N = {coarse.N:,}) to "
            f"{fine.basis_beta:.3f} (N = {fine.N:,})"
        )
    return (
        "A finite grid has no detail below its spacing, which changes the slope. At "
        f"H = {_GRID_CHECK_HURST}, a finer grid moves the basis's exact β {'; '.join(changes)}. "
        "The last table has the network's β on both grids."
    )


def _describe_ratios(largest: pd.DataFrame) -> str:
    ranges = [
        f"{rows['ratio'].min():.2f} to {rows['ratio'].max():.2f} at d = {input_dim}"
        for input_dim, rows in largest.groupby("input_dim")
    ]
    return (
        f"At n = {largest['n'].max()}, the basis's mean E over that of one search of "
        f"{_HOPS_PER_UNIT}n hops, on the same targets, is {', '.join(ranges)}, depending on H. "
        "The search's E is an upper bound on that of the best network."
    )


def _add_figure(context: ReportContext, laws: pd.DataFrame, searched: pd.DataFrame) -> None:
    context.page.section("The exponent, and the network's lead")
    caption = (
        "β from one start, beside the Karhunen–Loève basis (solid) and 2H/d (dotted); and "
        "that basis's mean E over a search's at the largest n: above 1, the network wins."
    )
    largest = searched[searched["n"] == searched["n"].max()]
    with context.page.panels("dimension", caption, 2) as (left, right):
        for index, (input_dim, rows) in enumerate(laws.groupby("input_dim")):
            colour, hurst = style.COLOURS[index], rows["hurst"].to_numpy()
            trace = style.Trace(rows.to_xarray(), f"d = {input_dim}", colour, style.MARKERS[index])
            style.draw_estimates(left, hurst, trace, "beta")
            left.plot(hurst, rows["basis_beta"], "-", color=colour, linewidth=1)
            left.plot(hurst, rows["limit"], ":", color=colour, linewidth=1)
            data = largest[largest["input_dim"] == input_dim].to_xarray()
            style.draw_estimates(
                right, hurst + (index - 1) / 70, trace._replace(data=data), "ratio"
            )
        left.plot([], [], "-", color=style.GREY, linewidth=1, label="Karhunen–Loève")
        left.plot([], [], ":", color=style.GREY, linewidth=1, label="2H/d")
        right.axhline(1, color=style.GREY, linewidth=0.6)
        ratio_label = f"Karhunen–Loève's E / search's, n = {largest['n'].max()}"
        for ax, ylabel in ((left, "exponent β"), (right, ratio_label)):
            ax.set_xticks(laws["hurst"].unique())
            style.label_axes(ax, "Hurst exponent H", ylabel)


def _format_column(table: pd.DataFrame, name: str) -> list[str]:
    return list(map(format_estimate, _get_estimates(table, name)))


def _add_tables(
    context: ReportContext, laws: pd.DataFrame, ratios: pd.DataFrame, grids: pd.DataFrame
) -> None:
    def format_exponents(table: pd.DataFrame) -> dict[str, Any]:
        return {
            "Network": _format_column(table, "beta"),
            "Karhunen–Loève, exact": table["basis_beta"],
            "Network minus Karhunen–Loève": _format_column(table, "lead"),
        }

    labels = {"d": laws["input_dim"], "H": laws["hurst"]}
    displayed = labels | {"2H/d": laws["limit"]} | format_exponents(laws)
    context.add_table("laws", "The exponent β.", laws, displayed)
    displayed = labels | {
        title: _format_column(ratios[ratios["method"] == method], "ratio")
        for method, title in _METHOD_TITLES.items()
    }
    caption = f"The Karhunen–Loève basis's mean E over the network's, at n = {ratios['n'].max()}."
    context.add_table("ratios", caption, ratios, displayed)
    displayed = {"d": grids["input_dim"], "N": grids["N"]} | format_exponents(grids)
    caption = (
        f"The exponent β on two grids, at H = {_GRID_CHECK_HURST} and n ≤ {_MAX_GRID_CHECK_N}."
    )
    context.add_table("grids", caption, grids, displayed)
