"""Recompute the findings, the table of docs/thesis.md and every figure in docs/images.

    python docs/scripts/recompute.py OUTDIR [ITEM ...] [--workers COUNT] [--scale FACTOR]

Each item writes its report and stores to OUTDIR/ITEM, and copies its figures to docs/images. The
same command resumes, and a larger scale extends the stores. The prose of docs/findings.md and
docs/reproducing-backpropagation.md quotes those reports, and is not generated. The item
"dashboard" needs playwright and chromium.
"""

import argparse
import re
import shutil
import tempfile
import time
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd
lazy from playwright.sync_api import sync_playwright

import fractaldist as fd
from fractaldist.reports import Page, claims, reproduce, study, trainer_comparison, tutorial

DOCS = Path(__file__).parents[1]

# Each report's factor on its full sample sizes, in the order of computation.
SCALES = {
    "thesis-flow": 1,
    "walls": 0.5,
    "distribution": 0.15,
    "roughness": 0.25,
    "exponent": 0.08,
    "minima": 0.1,
    "thesis-cg": 0.04,
    "capacity": 0.4,
    "landscape": 0.5,
    "activations": 0.2,
    "optimizers": 0.25,
    "dimension": 1,
    "teacher-student": 0.3,
}
# The files in each item's figures/ that the manual shows. A study's get the prefix "study-".
FIGURES = {
    "thesis-flow": ["fig-2.1-fit", "fig-3.2-minima", "fig-3.5-scaling", "fig-3.8-errors"],
    "walls": ["walls"],
    "distribution": ["distribution"],
    "roughness": ["roughness"],
    "exponent": ["exponent"],
    "minima": ["minima"],
    "capacity": ["capacity"],
    "landscape": ["landscape-counts", "landscape-barriers", "landscape-tree"],
    "activations": ["activations"],
    "optimizers": ["optimizers"],
    "dimension": ["dimension"],
    "teacher-student": ["teacher-student"],
    "guides": [
        "learning-curve",
        "generalization",
        "double-descent",
        "early-stopping",
        "surface-fit",
        "pathway",
    ],
}
THESIS_TRAINERS = ["flow", "cg"]
ITEMS = [*SCALES, "guides", "dashboard"]


def draw_guide_figures(directory, client):
    """Run the examples of the guides whose output is shown."""

    def run_sweep(store, *arguments, **options):
        sweep = fd.Sweep(*arguments, **options)
        return fd.run(sweep, directory / "stores" / f"{store}.zarr", client, progress=False)

    page = Page(directory, "The figures of the guides")
    times = [10**power for power in range(7)]
    ds = run_sweep("learning", [2, 5], N_per_n=25, realizations=200, record_at=times)
    with page.figure("learning-curve", "") as ax:
        fd.plot.learning_curve(fd.analysis.learning_curve(ds), ax=ax)

    sizes = [1, 2, 3, 4, 6, 8]
    ds = run_sweep("holdout", sizes, N=50, realizations=1000, holdout=0.2, trainer="newton")
    with page.figure("generalization", "") as ax:
        fd.plot.generalization(fd.analysis.generalization(ds), ax=ax)

    teacher = {"target": fd.GaussianTeacher(2), "input_dim": 4, "activation": "erf", "noise": 0.2}
    teacher |= {"N": 32, "realizations": 100}
    ds = run_sweep("descent", [1, 2, 3, 4, 5, 6, 8, 12, 16], trainer="newton", **teacher)
    with page.figure("double-descent", "") as ax:
        fd.plot.generalization(fd.analysis.generalization(ds, statistic="median"), ax=ax)

    steps = [1, 3, 10, 30, 100, 300, 1000, 3000]
    ds = run_sweep("stopping", 8, trainer=fd.Adam(0.01, 3000), record_at=steps, **teacher)
    curve = fd.analysis.learning_curve(ds, variable="test_error", statistic="median")
    with page.figure("early-stopping", "") as ax:
        fd.plot.learning_curve(curve, ax=ax)

    with page.panels("surface-fit", "", 3) as panels:
        fd.plot.fit(fd.train(n=8, N=400, input_dim=2, trainer="newton"), ax=panels)

    store = directory / "stores" / "landscape.zarr"
    graph = fd.explore(fd.Sweep(n=3, N=75), store, client, progress=False)
    with page.panels("pathway", "", 3) as panels:
        fd.plot.pathway(graph.sel(n=3, N=75, realization=0), 1, 0, ax=panels)
    page.write()

    nile_path = DOCS.parent / "notebooks" / "nile.csv"
    print(fd.fit(nile_path, out=directory / "nile", client=client, progress=False))
    shutil.copy(directory / "nile" / "figures" / "fit.png", DOCS / "images" / "nile.png")
    animation = fd.plot.animate(tutorial.train_from(tutorial.FIRST_START), frames=40)
    animation.save(DOCS / "images" / "training.gif")
    plt.close("all")


def capture_dashboard(client):
    """Take a screenshot of a running sweep, once every cell has results."""
    targets = [fd.FractionalBrownian(hurst) for hurst in (0.3, 0.7)]
    sweep = fd.Sweep([1, 2, 3, 5], [50, 125], realizations=10_000, target=targets, trainer="newton")
    with tempfile.TemporaryDirectory() as directory, sync_playwright() as playwright:
        store = Path(directory, "scaling.zarr")
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        tab = browser.new_page(viewport={"width": 1400, "height": 1130})
        fd.run(sweep.replace(realizations=1000), store, client, progress=False)
        job = fd.submit(sweep, store, client, progress=False)
        try:
            with fd.dashboard(store) as dashboard:
                tab.goto(dashboard.url)
                tab.locator("#time-left", has_text=":").wait_for(timeout=120_000)
                tab.locator("#distribution canvas").first.wait_for(state="attached")
                tab.screenshot(path=DOCS / "images" / "dashboard.png")
        finally:
            job.cancel()


def read_claims(directory):
    """Return each of the thesis's claims with our value, and its verdict unless it agrees."""
    table = pd.read_csv(directory / "tables" / "claims.csv", dtype=str)
    table = table[table["where"] != tutorial.SOURCE]
    table = table.replace("^'", "", regex=True)  # undo the escaping of spreadsheet formulas
    table = table.set_index(["where", "claim", "published"])
    notes = {claims.DISAGREES: ": **disagrees**", claims.UNDECIDED: ": undecided"}
    return table["ours"] + table["verdict"].map(notes).fillna("")


def write_thesis_table(output_directory):
    columns = {f"`{t}`": read_claims(output_directory / f"thesis-{t}") for t in THESIS_TRAINERS}
    table = pd.concat(columns, axis=1).reset_index().rename(columns=str.capitalize)
    # These experiments choose their own trainers, so the second report only repeats the first.
    table.loc[table["Where"].isin(["§2.3", trainer_comparison.SOURCE]), table.columns[-1]] = ""
    rows = [table.columns, ["---"] * table.shape[1], *table.to_numpy()]
    markdown = "".join(f"| {' | '.join(row)} |\n" for row in rows)
    path = DOCS / "thesis.md"
    text = re.sub(r"\| Where \| Claim \|.*\n(\|.*\n)*", lambda _: markdown, path.read_text("utf-8"))
    path.write_text(text, "utf-8")


def compute_item(item, output_directory, scale, client):
    directory, prefix = output_directory / item, ""
    options = {"scale": scale, "client": client, "progress": False}
    if item == "guides":
        draw_guide_figures(directory, client)
    elif item == "dashboard":
        capture_dashboard(client)
    elif item.startswith("thesis-"):
        reproduce(directory, trainer=item.removeprefix("thesis-"), **options)
        if all((output_directory / f"thesis-{t}" / "index.html").exists() for t in THESIS_TRAINERS):
            write_thesis_table(output_directory)
    else:
        (finding,), prefix = study(item, output_directory, **options), "study-"
        print(finding.answer)
    for name in FIGURES.get(item, []):
        shutil.copy(directory / "figures" / f"{name}.png", DOCS / "images" / f"{prefix}{name}.png")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("output_directory", type=Path, metavar="OUTDIR")
    parser.add_argument(
        "items", nargs="*", choices=ITEMS, metavar="ITEM", help=f"{', '.join(ITEMS)} (default: all)"
    )
    parser.add_argument("--workers", type=int, metavar="COUNT", help="default: all cores")
    parser.add_argument("--scale", type=float, metavar="FACTOR", help="replaces those of SCALES")
    args = parser.parse_args()
    with fd.connect(workers=args.workers) as client:
        for item in args.items or ITEMS:
            scale = SCALES.get(item) if args.scale is None else args.scale
            start = time.process_time()
            compute_item(item, args.output_directory, scale, client)
            print(f"{item}: {time.process_time() - start:.0f} CPU s", flush=True)


if __name__ == "__main__":
    main()
