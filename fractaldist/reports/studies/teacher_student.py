"""Which minima does the student of a known teacher reach, and how deep are they?"""

import math
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

import fractaldist as fd
from fractaldist.analysis import Estimate, binomial_share
from fractaldist.plot import style
from fractaldist.reports import claims
from fractaldist.reports.context import ReportContext

SETTING = (
    "A student with n hidden units minimizes the population loss E of an orthonormal teacher with "
    "k units, for standard normal inputs and without biases. Parentheses hold 95% confidence "
    "intervals over the sessions."
)

_SIMSEK, _SAFRAN = "Şimşek et al. 2023", "Safran and Shamir 2018"
_COPY_AVERAGE_ERRORS = {(3, 4): "0.02322168", (4, 6): "0.04059318"}
_LOWEST_SPURIOUS_LOSSES = {8: "0.0215080", 10: "0.0187022"}
_SPURIOUS_FRACTIONS = {6: "0.003", 8: "0.126", 10: "0.346", 20: "0.949"}
_PUBLISHED_RUNS = 1000

# For each (n, k), the sessions in a full run and in a quick one. A count of 0 skips that cell.
_ERF_SESSIONS = {
    (3, 4): (200, 20),
    (4, 6): (200, 20),
    (2, 8): (200, 0),
    (4, 8): (200, 0),
    (6, 8): (200, 0),
    (7, 8): (200, 10),
}
_DESCENT_SESSIONS = {
    (6, 6): (1000, 20),
    (8, 8): (1000, 40),
    (10, 10): (1000, 15),
    (20, 20): (100, 0),
    (11, 10): (300, 0),
    (12, 10): (300, 10),
}
_FLOW_SESSIONS = {(6, 6): (500, 20), (8, 8): (500, 40), (10, 10): (500, 15)}
_SEARCH_BUDGETS = {6: (600, 200), 7: (600, 0), 8: (600, 0), 10: (600, 0)}

_DESCENT_RATE = 0.05  # the published step of 0.1, on a loss of E/2
_DESCENT_STEPS_PER_UNIT = 600
_MIN_SPURIOUS_LOSS = 1e-3  # of E/2
_MIN_COPY_COSINE = 0.9
_LOSS_RESOLUTION = 1e-9
_LANDSCAPE_BOUND = 1.5


def run_study(context: ReportContext) -> list[str]:
    erf = pd.DataFrame(
        _measure_erf_cell(context, n, k, count)
        for (n, k), count in _get_counts(context, _ERF_SESSIONS).items()
    )
    relu = pd.DataFrame(
        _measure_relu_cell(context, method, n, k, count)
        for method, counts in (("descent", _DESCENT_SESSIONS), ("flow", _FLOW_SESSIONS))
        for (n, k), count in _get_counts(context, counts).items()
    )
    graphs = {
        k: _explore_landscape(context, k, budget)
        for k, budgets in _SEARCH_BUDGETS.items()
        if (budget := budgets[context.quick])
    }
    barriers = pd.DataFrame(_measure_barrier(k, graph) for k, graph in graphs.items())
    results = [*_check_erf_claims(erf), *_check_relu_claims(relu)]
    context.page.section("The published claims")
    claims.add_claims_table(context.page, "Each claim, beside our result.", results)
    context.page.numbers("claims", pd.DataFrame(results))
    _add_tables(context, erf, relu, barriers)
    _add_figure(context, relu, barriers, graphs[min(graphs)])
    return _summarize_results(results, barriers)


def _get_counts[K](context: ReportContext, counts: dict[K, tuple[int, int]]) -> dict[K, int]:
    return {key: size for key, pair in counts.items() if (size := context.get_sample_size(*pair))}


def _estimate_fraction(name: str, mask: Any) -> dict[str, float]:
    value, _, low, high = map(float, binomial_share(np.count_nonzero(mask), np.size(mask)))
    return {name: value, f"{name}_low": low, f"{name}_high": high}


def _get_estimate(row: Any, name: str) -> Estimate:
    return Estimate(row[name], math.nan, row[f"{name}_low"], row[f"{name}_high"])


def _measure_erf_cell(context: ReportContext, n: int, k: int, count: int) -> dict[str, Any]:
    teacher = fd.GaussianTeacher(k, norm=math.sqrt(0.5))  # the paper's activation is erf(z/√2)
    options: dict[str, Any] = {"activation": "erf", "train_biases": False, "start_range": 0.2}
    sweep = fd.Sweep(n, input_dim=k + 1, target=teacher, sessions=count, **options)
    ds = context.run_sweep(f"erf-{k}", sweep, ["error", "hidden_weight"])
    errors, m = ds["error"].values.ravel(), k - n + 1
    hidden = ds["hidden_weight"].transpose(..., "unit", "input").values.reshape(count, n, k + 1)
    cosines = np.abs(hidden[..., :k]) / np.linalg.norm(hidden, axis=-1, keepdims=True)
    copied_units = (cosines > _MIN_COPY_COSINE).any(axis=1).sum(axis=1)
    copy_average = 2 / math.pi * (m * math.asin(0.5) - m * m * math.asin(0.5 / m))
    is_copy_average = np.abs(errors - copy_average) < _LOSS_RESOLUTION
    return (
        {"n": n, "k": k, "sessions": count, "lowest": errors.min(), "formula": copy_average}
        | _estimate_fraction("copy_average", is_copy_average)
        | _estimate_fraction("copies", (copied_units == n) & ~is_copy_average)
    )


def _make_relu_sweep(n: int, k: int, **options: Any) -> fd.Sweep:
    options |= {"activation": "relu", "train_biases": False, "train_output_weights": False}
    return fd.Sweep(n, input_dim=k, target=fd.GaussianTeacher(k), **options)


def _measure_relu_cell(
    context: ReportContext, method: str, n: int, k: int, count: int
) -> dict[str, Any]:
    descent = fd.Backprop(_DESCENT_RATE, _DESCENT_STEPS_PER_UNIT * k)
    trainer = descent if method == "descent" else fd.GradientFlow()
    sweep = _make_relu_sweep(n, k, trainer=trainer, sessions=count, start_range=math.sqrt(3 / k))
    ds = context.run_sweep(f"relu-{k}", sweep, ["error"])
    losses = ds["error"].values.ravel() / 2
    is_spurious = losses > _MIN_SPURIOUS_LOSS
    certified = losses[is_spurious & (ds["status"].values.ravel() == fd.Status.MINIMUM)]
    return (
        {"method": method, "n": n, "k": k, "sessions": count}
        | _estimate_fraction("spurious", is_spurious)
        | {"uncertified": np.count_nonzero(is_spurious) - len(certified)}
        | {"lowest_spurious": min(certified, default=math.nan)}
    )


def _explore_landscape(context: ReportContext, k: int, budget: int) -> xr.Dataset:
    sweep = _make_relu_sweep(k, k, bound=_LANDSCAPE_BOUND)
    store = context.get_store_path(f"landscape-{k}-{budget}")
    graph = fd.explore(sweep, store, context.client, progress=context.progress, budget=budget)
    return graph.load(scheduler="threads").isel(realization=0)


def _measure_barrier(k: int, graph: xr.Dataset) -> dict[str, Any]:
    """The lowest spurious minimum, and the lowest saddle from it to the teacher, in E/2."""
    losses, saddles = (graph[f"{kind}_error"].values.ravel() / 2 for kind in ("minimum", "saddle"))
    ends = graph["saddle_ends"].values.reshape(-1, 2)
    saddles, ends = saddles[ends[:, 0] >= 0], ends[ends[:, 0] >= 0]
    spurious = min(losses[losses > _MIN_SPURIOUS_LOSS], default=math.nan)
    # Permuting the inputs gives distinct minima with one loss, and so with the same barrier.
    is_copy, is_global = np.abs(losses - spurious) < _LOSS_RESOLUTION, losses < _MIN_SPURIOUS_LOSS
    is_exit = is_copy[ends].any(axis=1) & is_global[ends].any(axis=1)
    exit_loss = min(saddles[is_exit], default=math.nan)
    return {
        "k": k,
        "minima": int(graph["minima_seen"].item()),
        "saddles": int(graph["saddles_seen"].item()),
        "copies": np.count_nonzero(is_copy),
        "spurious": spurious,
        "exit": exit_loss,
        "relative_barrier": exit_loss / spurious - 1,
        "swap": min(saddles[is_global[ends].all(axis=1)], default=math.nan),
    }


def _check_loss(source: str, claim: str, published: str, loss: float) -> claims.Claim:
    """A loss has no sampling error, so it must round to every published digit."""
    if math.isnan(loss):
        return claims.Claim(source, claim, published, "none", claims.UNDECIDED, "too few sessions")
    text = f"{loss:.{len(published.partition('.')[2])}f}"
    verdict = claims.AGREES if text == published else claims.DISAGREES
    result = claims.Claim(source, claim, published, text, verdict, "test: every digit")
    return result._replace(value=loss, expected=published)


def _check_erf_claims(rows: pd.DataFrame) -> list[claims.Claim]:
    lowest = rows.set_index(["n", "k"])["lowest"]
    count = round(((rows["copy_average"] + rows["copies"]) * rows["sessions"]).sum())
    fraction = Estimate(*map(float, binomial_share(count, rows["sessions"].sum())))
    claim = "Fraction of flows that end at the best copy-average network or at n copies"
    return [
        *(
            _check_loss(_SIMSEK, f"Lowest E at n = {n}, k = {k}", published, lowest[n, k])
            for (n, k), published in _COPY_AVERAGE_ERRORS.items()
        ),
        claims.check_threshold(_SIMSEK, claim, "all", fraction, above=0.9, percent=True),
    ]


def _check_relu_claims(rows: pd.DataFrame) -> list[claims.Claim]:
    lowest = rows[rows["n"] == rows["k"]].groupby("k")["lowest_spurious"].min()
    results = [
        _check_loss(_SAFRAN, f"Lowest spurious E/2 at k = {k}", published, lowest[k])
        for k, published in _LOWEST_SPURIOUS_LOSSES.items()
    ]
    descent = rows[rows["method"] == "descent"].set_index(["n", "k"])
    for k, published in _SPURIOUS_FRACTIONS.items():
        if (k, k) in descent.index:
            row = descent.loc[k, k]
            # The pooled proportion gives a standard error even if no session is spurious.
            ratio = row["sessions"] / _PUBLISHED_RUNS
            pooled = (ratio * row["spurious"] + float(published)) / (ratio + 1)
            se = math.sqrt(pooled * (1 - pooled) / row["sessions"])
            claim = f"Fraction of descents that end in a spurious minimum at k = {k}"
            estimate = _get_estimate(row, "spurious")._replace(se=se)
            results.append(claims.check_value(_SAFRAN, claim, published, estimate, ratio))
    claim, threshold = (
        "Fraction that end in one with two more units, at k = 10",
        float(_SPURIOUS_FRACTIONS[10]) / 4,
    )
    estimate = _get_estimate(descent.loc[12, 10], "spurious")
    return [
        *results,
        claims.check_threshold(
            _SAFRAN, claim, "far fewer", estimate, below=threshold, percent=True
        ),
    ]


def _format_fractions(rows: pd.DataFrame, name: str) -> list[str]:
    return [claims.format_estimate(_get_estimate(row, name), True) for _, row in rows.iterrows()]


def _format_losses(losses: pd.Series) -> list[str]:
    return ["–" if math.isnan(loss) else f"{loss:.8f}" for loss in losses]


def _add_tables(
    context: ReportContext, erf: pd.DataFrame, relu: pd.DataFrame, barriers: pd.DataFrame
) -> None:
    context.page.section("Fewer erf units than the teacher")
    caption = (
        "Gradient flow from weights within ±0.2, with k + 1 inputs. In the best copy-average "
        "network, n − 1 units copy teacher units and one averages the others. A unit counts as a "
        f"copy if its cosine with a teacher unit exceeds {_MIN_COPY_COSINE}."
    )
    displayed = {"n": erf["n"], "k": erf["k"], "Sessions": erf["sessions"]} | {
        "Lowest E": _format_losses(erf["lowest"]),
        "Copy-average E": _format_losses(erf["formula"]),
        "End there": _format_fractions(erf, "copy_average"),
        "End at n copies": _format_fractions(erf, "copies"),
    }
    context.add_table("erf", caption, erf, displayed)
    context.page.section("Spurious ReLU minima")
    caption = (
        "Output weights are 1, with k inputs. Starts are uniform with the variance 1/k of the "
        f"paper's normal starts. Descent takes {_DESCENT_STEPS_PER_UNIT}k steps of 0.1 on E/2. An "
        f"end point is spurious if E/2 exceeds {_MIN_SPURIOUS_LOSS}; the uncertified ones among "
        "them may still be descending."
    )
    displayed = {"Method": relu["method"], "n": relu["n"], "k": relu["k"]} | {
        "Sessions": relu["sessions"],
        "Spurious": _format_fractions(relu, "spurious"),
        "Uncertified": relu["uncertified"],
        "Lowest spurious E/2": _format_losses(relu["lowest_spurious"]),
    }
    context.add_table("relu", caption, relu, displayed)
    context.page.section("Saddles and barriers")
    caption = (
        f"ReLU with n = k, within ±{_LANDSCAPE_BOUND}, in E/2. Permutations of the inputs give "
        "copies of the lowest spurious minimum. The exit is the lowest saddle found between it and "
        "the teacher, so the barrier is an upper bound. At the swap, two units of an exact fit "
        "are exchanged."
    )
    displayed = {"k": barriers["k"], "Minima": barriers["minima"]} | {
        "Saddles": barriers["saddles"],
        "Copies": barriers["copies"],
        "Spurious": _format_losses(barriers["spurious"]),
        "Exit": _format_losses(barriers["exit"]),
        "Barrier / loss": [f"{ratio:.3%}" for ratio in barriers["relative_barrier"]],
        "Swap": _format_losses(barriers["swap"]),
    }
    context.add_table("barriers", caption, barriers, displayed)


def _add_figure(
    context: ReportContext, relu: pd.DataFrame, barriers: pd.DataFrame, graph: xr.Dataset
) -> None:
    caption = (
        "ReLU with n = k: how often training ends in a spurious minimum; the lowest one's barrier, "
        "over its loss; and its hidden weights, for the smallest k."
    )
    with context.page.panels("teacher-student", caption, 3) as (left, middle, right):
        for index, (method, rows) in enumerate(relu[relu["n"] == relu["k"]].groupby("method")):
            data = rows.set_index("k").to_xarray()
            trace = style.Trace(data, str(method), style.COLOURS[index], style.MARKERS[index])
            style.draw_estimates(left, "k", trace, "spurious", **style.CONNECTED)
        published = list(map(float, _SPURIOUS_FRACTIONS.values()))
        left.plot(list(_SPURIOUS_FRACTIONS), published, "kx", label="published descent")
        left.set_xticks(list(_SPURIOUS_FRACTIONS))
        style.set_percent_ticks(left.yaxis)
        style.label_axes(left, "teacher units k", "sessions in a spurious minimum")
        middle.plot(barriers["k"], barriers["relative_barrier"], "o-", color=style.BLUE)
        middle.set_xticks(barriers["k"])
        style.set_percent_ticks(middle.yaxis)
        style.label_axes(middle, "teacher units k", "barrier / loss")
        k, index = barriers["k"].min(), min(1, graph.sizes["minimum"] - 1)
        hidden = graph["minimum_weights"].isel(minimum=index).values.ravel()[: k * k].reshape(k, k)
        order = np.argsort(hidden.argmax(axis=1), kind="stable")
        edges = np.arange(k + 1) + 0.5
        mesh = right.pcolormesh(edges, edges, hidden[order], cmap="RdBu_r", vmin=-1, vmax=1)
        right.figure.colorbar(mesh, ax=right, label="weight")
        right.invert_yaxis()
        style.label_axes(right, "teacher unit", "student unit")


def _summarize_results(results: list[claims.Claim], barriers: pd.DataFrame) -> list[str]:
    ratios = ", ".join(
        f"{row.relative_barrier:.3%} at k = {row.k}" for row in barriers.dropna().itertuples()
    )
    return [
        f"Of {len(results)} published claims, {claims.summarize_verdicts(results)}; the barrier "
        f"around the lowest spurious ReLU minimum, over its loss, is at most {ratios}.",
        "A published loss agrees if ours rounds to every digit of it. A fraction agrees if it lies "
        "within three combined standard errors of the published one.",
        *(
            claims.describe_disagreement(result, result.where)
            for result in results
            if result.verdict == claims.DISAGREES
        ),
    ]
