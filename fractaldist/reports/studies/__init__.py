"""The questions that the thesis leaves open, with a module and a page for each.

A study's module has the question as its docstring, and a function ``run_study(context)``. That
adds figures and tables to the page, and returns paragraphs: a one-sentence answer, and then the
evidence. Every comparison in them is derived from a confidence interval. A module's ``SETTING``
replaces the paragraph that defines the page's symbols.
"""

from os import PathLike
from pathlib import Path
from typing import NamedTuple

import distributed

import fractaldist as fd
from fractaldist import validation
from fractaldist.reports.context import MAX_SCALE, ReportContext
from fractaldist.reports.directory import ReportDirectory, validate_output_directory
from fractaldist.reports.page import Page
from fractaldist.reports.studies import (
    activations,
    active_bounds,
    barriers,
    capacity,
    dimension,
    distribution,
    exponent,
    minima,
    optimizers,
    roughness,
    teacher_student,
)
from fractaldist.runner.cluster import ensure_client

STUDIES = {
    "exponent": exponent,
    "capacity": capacity,
    "distribution": distribution,
    "minima": minima,
    "landscape": barriers,
    "walls": active_bounds,
    "roughness": roughness,
    "dimension": dimension,
    "activations": activations,
    "optimizers": optimizers,
    "teacher-student": teacher_student,
}
_DEFAULT_SETTING = (
    "A network with n hidden units is fitted to N samples of a curve, the target, with every "
    "weight within ±L. E is its mean squared residual, and β the exponent in mean E ∝ n^−β. "
    "Parentheses hold 95% confidence intervals, which resample targets."
)


class Finding(NamedTuple):
    question: str
    answer: str
    page: Path


def select_studies(name: str, directory: str | PathLike[str], scale: float) -> list[str]:
    """Return the names of the studies to run, after validating the arguments and directories."""
    validation.validate_positive("scale", scale, MAX_SCALE)
    names = (
        list(STUDIES)
        if validation.validate_choice("study", name, ["all", *STUDIES]) == "all"
        else [name]
    )
    for study_name in names:
        ReportDirectory(validate_output_directory(directory) / study_name, f"study {study_name}")
    return names


def study(
    name: str = "all",
    folder: str | PathLike[str] = "studies",
    *,
    quick: bool = False,
    scale: float = 1.0,
    client: distributed.Client | None = None,
    progress: bool = True,
) -> list[Finding]:
    """Answer the questions that the thesis leaves open, with a report for each.

    The same call resumes, or only redraws, and a larger run extends a smaller one.

    Parameters
    ----------
    name : str, default "all"
        One of "exponent", "capacity", "distribution", "minima", "landscape", "walls", "roughness",
        "dimension", "activations", "optimizers" and "teacher-student", or "all".
    folder : str or path-like, default "studies"
        Each study writes its page and stores to the subdirectory of its name.
    quick : bool, default False
        Whether to take small networks and samples.
    scale : float, default 1.0
        A factor on the number of targets.
    client : distributed.Client, optional
        The cluster to run on, as for `fractaldist.run`.
    progress : bool, default True
        Whether to show progress.

    Returns
    -------
    list of named tuple
        For each study, its ``question``, its one-sentence ``answer``, and the path of its ``page``.

    See Also
    --------
    reproduce : Repeat the thesis's experiments.
    Page : Gives the rule by which a report replaces files.
    """
    names, directory, findings = (
        select_studies(name, folder, scale),
        validate_output_directory(folder),
        [],
    )
    with ensure_client(client) as active_client:
        for study_name in names:
            question = str(STUDIES[study_name].__doc__)
            page = Page(directory / study_name, question, command=f"study {study_name}")
            context = ReportContext(page, active_client, fd.Newton(), quick, progress, scale)
            answer, *evidence = STUDIES[study_name].run_study(context)
            setting = getattr(STUDIES[study_name], "SETTING", _DEFAULT_SETTING)
            path = _write_page(context, setting, answer, evidence)
            findings.append(Finding(question, answer, path))
    return findings


def _write_page(context: ReportContext, setting: str, answer: str, evidence: list[str]) -> Path:
    page = context.page
    context.add_sessions_section()
    page.open_with(answer)
    with page.at_top():
        if context.quick:
            page.text("This is a quick run: its networks and samples are too small to settle it.")
        page.section("The evidence")
        page.text(f"{setting} The sessions were trained by {', '.join(context.trainer_labels)}.")
        for paragraph in evidence:
            page.text(paragraph)
    return page.write()
