"""Five trainers on the thesis's problem, from the same starts on the same curves."""

import time

lazy import pandas as pd

import fractaldist as fd
from fractaldist.reports.claims import check_threshold, format_estimate
from fractaldist.reports.context import ReportContext
from fractaldist.sweep import Cell, compute
lazy from fractaldist.analysis import binomial_share, paired_ratio

SOURCE = "Trainers"
"""In place of a section or figure number, for the thesis's remarks on other trainers."""
TRAINERS = {
    "backpropagation": fd.Backprop(rate=0.3, steps=100_000),
    "natural gradient": fd.NaturalGradient(),
    "conjugate gradient": fd.ConjugateGradient(),
    "gradient flow": fd.GradientFlow(),
    "Newton": fd.Newton(),
}
_TIMED_SECONDS = 0.02  # the planned CPU time of each trainer's timing run
_STORE = "robustness"  # the robustness sweep shares two of these trainers, on the same curves


def _make_sweep(context: ReportContext) -> fd.Sweep:
    count = context.get_sample_size(18, 4)
    return fd.Sweep(n=5, N=125, realizations=count, trainer=list(TRAINERS.values()))


def submit_sweep(context: ReportContext) -> None:
    # Compile the kernels now, on one core, while the workers run earlier sweeps.
    for trainer in TRAINERS.values():
        fd.train(n=1, N=4, trainer=trainer)
    context.submit_sweep(_STORE, _make_sweep(context))


def add_section(context: ReportContext) -> None:
    page, sweep = context.page, _make_sweep(context)
    page.section("Five trainers")
    ds = context.run_sweep(_STORE, sweep).squeeze(["n", "N", "session"])
    count = ds.sizes["realization"]
    runs = {name: ds.sel(trainer=trainer.label) for name, trainer in TRAINERS.items()}
    errors = {name: run["error"] for name, run in runs.items()}
    certified = {
        name: int((run["status"] == fd.Status.MINIMUM).sum()) for name, run in runs.items()
    }
    # Replaying loads every kernel, so that the timings below exclude loading.
    histories = {name: fd.replay(run, realization=0) for name, run in runs.items()}
    seconds = {
        name: _measure_seconds_per_step(cell) * run["steps"].mean().item()
        for (name, run), cell in zip(runs.items(), sweep.cells(), strict=True)
    }
    backprop, natural, conjugate, *_ = TRAINERS
    page.text(
        f"Each trainer fits the same {count} Brownian curves from the same starts, at n = 5 and "
        f"N = 125. Backpropagation is {TRAINERS[backprop].label}; the others run until they "
        "converge. The thesis reports that backpropagation nearly always stalls, and conjectures "
        "that natural gradient falls between it and conjugate gradient. Conjugate gradient is slow "
        "here by design: each step is capped, so that it follows a definite path."
    )
    rows = [
        {
            "Trainer": name,
            "Mean E": error.mean().item(),
            "E over conjugate gradient's": format_estimate(paired_ratio(error, errors[conjugate])),
            "Certified": format_estimate(binomial_share(certified[name], count), percent=True),
            "Mean steps": round(runs[name]["steps"].mean().item()),
            "CPU ms": float(f"{1e3 * seconds[name]:.2g}"),
        }
        for name, error in errors.items()
    ]
    caption = "CPU time is the mean steps times the cost of a step, timed on this machine."
    page.table("trainers", caption, pd.DataFrame(rows))
    with page.figure("trainers", "The five trainers on the first curve.") as ax:
        for name, history in histories.items():
            fd.plot.learning_curve(history, label=name, ax=ax)

    stall_claim = "Fraction of backpropagation sessions that reach no minimum"
    stalled = binomial_share(count - certified[backprop], count)
    error_claim = "Ratio of natural gradient's E to backpropagation's"
    error_ratio = paired_ratio(errors[natural], errors[backprop])
    time_claim = "Ratio of natural gradient's CPU time to conjugate gradient's"
    time_ratio = float(f"{seconds[natural] / seconds[conjugate]:.2g}")
    context.claims += [
        check_threshold(SOURCE, stall_claim, "nearly always", stalled, above=0.8, percent=True),
        check_threshold(SOURCE, error_claim, "better (a guess)", error_ratio, below=1),
        check_threshold(SOURCE, time_claim, "worse (a guess)", time_ratio, above=1),
    ]


def _measure_seconds_per_step(cell: Cell) -> float:
    """Time one block directly, since building a Dataset takes longer than the fastest sessions."""
    realizations = range(max(1, round(_TIMED_SECONDS / cell.estimate_seconds())))
    start = time.thread_time()
    steps = compute.train_block(cell, realizations, range(1))["steps"].sum()
    return (time.thread_time() - start) / steps
