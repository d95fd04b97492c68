"""Repeat the published experiments, and report a verdict on each claim."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from os import PathLike
from pathlib import Path
from typing import Any

import distributed
lazy import pandas as pd

import fractaldist as fd
from fractaldist import validation
from fractaldist.reports import claims, trainer_comparison, tutorial
from fractaldist.reports.context import MAX_SCALE, ReportContext
from fractaldist.reports.page import Page
from fractaldist.reports.thesis import census, distributions, method, scaling_laws
from fractaldist.runner.cluster import ensure_client

STEPS: list[Callable[[ReportContext], None]] = [
    census.submit_sweep,
    scaling_laws.submit_sweep,
    method.add_problem_section,
    census.add_section,
    trainer_comparison.submit_sweep,
    scaling_laws.add_scaling_section,
    method.submit_sweep,
    distributions.add_section,
    scaling_laws.add_baselines_section,
    tutorial.add_section,
    trainer_comparison.add_section,
    method.add_robustness_section,
]
"""Long sweeps are submitted ahead of their sections, so that training overlaps with plotting."""


def reproduce(
    folder: str | PathLike[str] = "reproduction",
    *,
    quick: bool = False,
    scale: float = 1.0,
    trainer: Any = "flow",
    client: distributed.Client | None = None,
    progress: bool = True,
) -> Path:
    """Repeat the thesis's experiments, and write a report with a verdict on each claim.

    Parameters
    ----------
    folder : str or path-like, default "reproduction"
        The directory for the report and its ``stores/``. The same call resumes, or only redraws.
    quick : bool, default False
        Whether to take small samples, which a later full run extends.
    scale : float, default 1.0
        A factor on the sample sizes.
    trainer : str or trainer, default "flow"
        A trainer or its name. The thesis used "cg".
    client : distributed.Client, optional
        The cluster to run on, as for `fractaldist.run`.
    progress : bool, default True
        Whether to show progress.

    Returns
    -------
    pathlib.Path
        The path of the report's ``index.html``.

    See Also
    --------
    study : Answer the questions that the thesis leaves open.
    Page : Gives the rule by which a report replaces files.
    """
    validation.validate_positive("scale", scale, MAX_SCALE)
    (trainer,) = fd.Sweep(n=1, N=10, trainer=[trainer]).trainer
    title = "Fitting a fractal curve with small neural networks: a reproduction"
    page = Page(folder, title, command="reproduce")
    with ensure_client(client) as active_client, _shorten_switch_interval():
        context = ReportContext(page, active_client, trainer, quick, progress, scale)
        try:
            for run_step in STEPS:
                run_step(context)
        finally:
            context.cancel_jobs()
    context.add_sessions_section()
    with page.at_top():
        _add_summary(context)
    return page.write()


@contextlib.contextmanager
def _shorten_switch_interval() -> Iterator[None]:
    """Let worker threads acquire the GIL within 0.5 ms, not 5 ms, while this thread plots."""
    interval = sys.getswitchinterval()
    sys.setswitchinterval(min(interval, 5e-4))
    try:
        yield
    finally:
        sys.setswitchinterval(interval)


def _add_summary(context: ReportContext) -> None:
    page = context.page
    ordered = sorted(context.claims, key=lambda claim: claim.where != scaling_laws.MAIN_FIGURE)
    thesis_claims = [claim for claim in ordered if claim.where != tutorial.SOURCE]
    tutorial_claims = [claim for claim in ordered if claim.where == tutorial.SOURCE]
    beta = thesis_claims[0]
    verdict = "is undecided" if beta.verdict == claims.UNDECIDED else beta.verdict
    page.open_with(
        "The thesis claims that when a network with n hidden units is fitted to a Brownian curve, "
        f"its mean squared error falls as n^−β, with β = {beta.published}. We find β = "
        f"{beta.ours}, which {verdict}."
    )
    page.section("The thesis's claims")
    sizes = "small samples (a quick run)" if context.quick else "its full sample sizes"
    if context.scale != 1:
        sizes += f" times {context.scale:g}"
    page.text(
        "This page repeats the experiments of Ho Wai Shing, “Approximation of a fractal curve "
        "using feed-forward neural networks” (MPhil thesis, The Hong Kong Polytechnic University, "
        f"2000), with {sizes} and the trainer {context.trainer.label}. Section, figure and table "
        "numbers are the thesis's."
    )
    page.text(
        "A network with n hidden units is fitted to N samples of a random curve, the target. Its "
        "error E is the mean squared residual. A realization is one such curve, and a session is "
        "one training run on it from a random start. Every weight is bounded by ±10. Unless "
        "stated, n = 5 and N = 125."
    )
    summary = claims.summarize_verdicts(thesis_claims)
    page.text(f"Of {len(thesis_claims)} claims in the thesis, {summary}.")
    for claim in thesis_claims:
        if claim.verdict == claims.DISAGREES:
            citation = "" if claim.where == trainer_comparison.SOURCE else f" ({claim.where})"
            page.text(claims.describe_disagreement(claim, f"The thesis{citation}"))
    claims.add_claims_table(page, claims.VERDICT_RULES, thesis_claims)
    if tutorial_claims:
        page.section("The tutorial's claims")
        page.text(
            "The second source is a tutorial on backpropagation. Of its "
            f"{len(tutorial_claims)} claims, {claims.summarize_verdicts(tutorial_claims)}."
        )
        for claim in tutorial_claims:
            if claim.verdict == claims.DISAGREES:
                page.text(claims.describe_disagreement(claim, "The tutorial"))
        caption = "The rules are the same. The target is 1 + sin(iπx/4)."
        claims.add_claims_table(page, caption, tutorial_claims)
    page.numbers("claims", pd.DataFrame([*thesis_claims, *tutorial_claims]))
