"""The lessons run, and their claims hold, also after each change that their exercises ask for."""

import re
import textwrap
from pathlib import Path
from typing import NamedTuple

import nbclient
import nbformat
import pytest

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))
SIZES = '"n": [1, 2, 3, 4, 5]'


class Run(NamedTuple):
    """One execution of a lesson. All runs of a lesson share a kernel, as a reader's do."""

    edits: dict[str, str]
    """The text that a reader would replace, and its replacement."""
    assertions: str
    """Code that checks the claims of the text, on the notebook's variables."""


# For each lesson, its unchanged run, and then one for each exercise. An exercise that changes no
# code has None: restarting a kernel and naming tasks are in `dashboard/test_jupyter.py`.
RUNS = {
    "1_a_first_fit": [
        Run(
            {},
            """
            def get_max_weight():
                return abs(session[["hidden_weight", "output_weight"]].to_dataarray()).max()

            assert session.status == fd.Status.MINIMUM and get_max_weight() == 10
            brownian_error = session.error.item()
            """,
        ),
        Run({"history=True": "history=True, bound=50"}, "assert 10 < get_max_weight() <= 50"),
        Run(
            {"fd.Brownian(), n=5": "fd.FractionalBrownian(0.2), n=5"},
            """
            smooth = fd.train(fd.FractionalBrownian(0.8), n=5, N=125, seed=0)
            assert 2 * smooth.error < brownian_error < session.error / 2
            """,
        ),
        Run(
            {"seed=0, history": "seed=1, history"},
            """
            errors = [fd.train(n=5, N=125, seed=seed).error.item() for seed in range(200)]
            assert 0.19 < np.std(errors) / np.mean(errors) < 0.32
            """,
        ),
    ],
    "2_the_scaling_law": [
        Run(
            {},
            """
            assert abs(law.beta - 0.942) < 0.04
            ratios = fd.analysis.baselines(ds).ratio.sel(n=5, N=125)
            assert ratios.sel(model="interpolation") > 1
            assert (ratios.sel(model=["spline", "karhunen_loeve"]) < 1).all()
            """,
        ),
        Run(
            {SIZES: '"n": [1, 2, 3, 4, 5, 12], "bound": [10, 40]', "count = 300": "count = 30"},
            """
            narrow, wide = law.local_beta.sel(n=12).values
            assert wide - narrow > 3 * law.local_beta_se.sel(n=12).max(), (narrow, wide)
            """,
        ),
        Run(
            {SIZES: SIZES + ', "target": fd.FractionalBrownian(0.3)'},
            "assert abs(law.beta - 2 * 0.3) < 0.07, law.beta",
        ),
    ],
    "3_a_census_of_minima": [
        Run(
            {},
            """
            def get_fractions():
                errors = ds.error.round(7).to_series()
                return errors.groupby("realization").value_counts(normalize=True)

            def count_minima(ds):
                return fd.analysis.minima(ds).minima_seen.sum().item()

            flow_fractions, flow_count = get_fractions(), count_minima(ds)
            assert any(flow_fractions[k].idxmax() > flow_fractions[k].index.min() for k in range(3))
            """,
        ),
        Run(
            {'trainer="flow"': 'trainer="newton"'},
            """
            differences = get_fractions().sub(flow_fractions, fill_value=0).abs()
            assert differences.max() > 3 * np.sqrt(0.5 / 1000)  # three standard errors, at least
            assert count_minima(ds) > flow_count
            """,
        ),
        Run(
            {"n=5": "n=7"},
            """
            small = fd.run(census.replace(n=2), "census.zarr")
            counts = count_minima(small), flow_count, count_minima(ds)
            assert 2 * counts[0] < counts[1] < counts[2] / 1.5, counts
            """,
        ),
    ],
    "4_on_a_cluster": [
        Run(
            {},
            """
            assert progress.done - progress.computed > 0
            assert (partial.status == fd.Status.PENDING).any()
            means = grid.error.sel(n=5).mean(["realization", "session"])
            assert means.sel(N=16) < means.sel(N=128) / 2
            """,
        ),
        None,
        None,
    ],
    "5_your_own_series": [
        Run(
            {},
            """
            roughness = result.roughness
            assert roughness.kind == "walk" and abs(roughness.hurst - 0.5) < 2 * roughness.hurst_se
            """,
        ),
        Run(
            {".cumsum()": " + 3 * np.sin(np.arange(400) / 30)"},
            """
            errors = ds[["error", "test_error"]].sel(n=[4, 8]).median("session").to_dataarray()
            assert (abs(series.units.rms(errors) - 1) < 0.25).all(), series.units.rms(errors).values
            assert result.roughness.hurst is None, result.roughness
            """,
        ),
        Run(
            {"size=400": "size=40"},
            """
            means = fd.analysis.generalization(ds).squeeze()
            assert (means.mean_error.diff("n") < 0).all(), means.mean_error.values
            assert means.best_n < 16, means.mean_test_error.values
            """,
        ),
    ],
    "6_recipes": [
        Run(
            {},
            """
            def get_beta(target):
                ds = fd.open_dataset("recipes.zarr").sel(target=target, n=[2, 4, 8])
                return fd.analysis.scaling(ds).beta.max().item()

            betas = {name: get_beta(name) for name in ("ou", "levy", "weierstrass", "matern")}
            assert 0.8 < betas["ou"] < 1 < betas["levy"] < 1.4 < 2 < betas["matern"], betas
            assert abs(betas["weierstrass"] - 2 * 0.7) < 0.15, betas
            assert (rms_residuals.test_error > rms_residuals.error).all()
            assert (rms_residuals.test_error.diff("n") < 0).all()
            small_fraction = (smallest < 1e-5).mean().item()
            """,
        ),
        Run(
            {"memory=0.5": "memory=0.05", 'name="ou"': 'name="short-ou"'},
            'assert get_beta("short-ou") < betas["ou"] - 0.2',
        ),
        Run(
            {"realizations=2000": "realizations=2000, weight_decay=1e-4"},
            """
            assert 1e-4 < smallest.median() < 4e-4, smallest.median().item()
            assert (smallest < 1e-5).mean() < small_fraction / 3
            """,
        ),
    ],
    "7_the_whole_landscape": [
        Run(
            {},
            """
            def get_matching_fraction(errors):
                return np.isclose(flat_errors[:, None], errors, rtol=1e-6).any(axis=1).mean()

            assert get_matching_fraction(smaller_errors) > 0.5
            assert (barriers.share > 0).sum() < landscape.minima_seen
            first_errors, minimum_count = smaller_errors, int(graph.minima_seen.sum())
            """,
        ),
        Run(
            {"realization = 0": "realization = 1"},
            """
            assert get_matching_fraction(smaller_errors) > 0.5
            assert get_matching_fraction(first_errors) == 0
            """,
        ),
        Run({"n=3": "n=2"}, "assert graph.minima_seen.sum() < minimum_count / 2"),
    ],
    "8_many_inputs": [
        Run(
            {},
            """
            first_betas = np.array([beta, beta - difference.value])
            assert (first_betas > 0.5).all(), first_betas
            assert 0 < (runs.error > 1e-6).mean() < 0.5
            """,
        ),
        Run(
            {"hurst = 0.5": "hurst = 0.8"},
            "assert ([beta, beta - difference.value] > first_betas + 0.15).all()",
        ),
        Run(
            {'"input_dim": 2': '"input_dim": 4'},
            "assert beta - 0.25 > first_betas[0] - 0.5, (beta, first_betas)",
        ),
        Run(
            {"sessions=100": 'sessions=100, trainer="newton"'},
            "assert 0 < (runs.error > 1e-6).mean() < 1",
        ),
    ],
}


def read_notebook(path):
    return nbformat.read(path, as_version=4)


def build_notebook(path):
    """Return a notebook with the lesson's code once for each run, followed by its assertions."""
    notebook = read_notebook(path)
    lesson_sources = [cell.source for cell in notebook.cells if cell.cell_type == "code"]
    notebook.cells = []
    for edits, assertions in filter(None, RUNS[path.stem]):
        sources = lesson_sources
        for old, new in edits.items():
            assert sum(source.count(old) for source in sources) == 1, old
            sources = [source.replace(old, new) for source in sources]
        sources = [*sources, f"import numpy as np\n{textwrap.dedent(assertions)}"]
        notebook.cells += map(nbformat.v4.new_code_cell, sources)
    return notebook


def test_notebooks_are_committed_without_outputs():
    assert NOTEBOOKS
    for path in NOTEBOOKS:
        cells = read_notebook(path).cells
        assert not any(cell.get("outputs") or cell.get("execution_count") for cell in cells), path


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_every_exercise_has_a_run_whose_edits_apply(path):
    _, _, exercises = read_notebook(path).cells[-1].source.partition("## Try it")
    assert len(re.findall(r"^\d\. ", exercises, re.MULTILINE)) == len(RUNS[path.stem]) - 1
    assert build_notebook(path).cells


@pytest.mark.slow
@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_claims_of_lesson_and_exercises_hold_without_warnings(path, tmp_path):
    notebook = nbclient.NotebookClient(build_notebook(path), timeout=600).execute(cwd=tmp_path)
    outputs = [output for cell in notebook.cells for output in cell.outputs]
    assert [output.text for output in outputs if output.get("name") == "stderr"] == []
    assert any("image/png" in output.get("data", {}) for output in outputs)
