"""The script that recomputes the findings covers the whole manual."""

import runpy
import shutil
from pathlib import Path

import pandas as pd
import pytest

from fractaldist.reports import Page, claims
from fractaldist.reports.studies import STUDIES

DOCS = Path(__file__).parents[1] / "docs"


def load_script(docs):
    return runpy.run_path(str(docs / "scripts" / "recompute.py"))


@pytest.fixture(scope="module")
def script():
    return load_script(DOCS)


def test_every_study_and_image_is_recomputed(script):
    assert set(STUDIES) <= set(script["SCALES"])
    expected = {"nile.png", "dashboard.png", "training.gif"} | {
        f"{'study-' * (item in STUDIES)}{name}.png"
        for item, names in script["FIGURES"].items()
        for name in names
    }
    assert {path.name for path in (DOCS / "images").iterdir()} == expected


def test_thesis_table_has_a_column_for_each_trainer(tmp_path):
    shutil.copytree(DOCS / "scripts", tmp_path / "scripts")
    (tmp_path / "thesis.md").write_text(
        "Before\n\n| Where | Claim | Old |\n| a | b | c |\n\nAfter\n"
    )
    for trainer, value in {"flow": -1.0, "cg": 2.0}.items():
        sources = ["Fig 3.5", "Trainers", "Tutorial"]
        rows = [claims.check_threshold(where, "Sign", "-", value, below=0) for where in sources]
        Page(tmp_path / f"thesis-{trainer}", "").numbers("claims", pd.DataFrame(rows))
    load_script(tmp_path)["write_thesis_table"](tmp_path)
    assert (tmp_path / "thesis.md").read_text("utf-8").splitlines() == [
        "Before",
        "",
        "| Where | Claim | Published | `flow` | `cg` |",
        "| --- | --- | --- | --- | --- |",
        "| Fig 3.5 | Sign | - | -1 | 2: **disagrees** |",
        "| Trainers | Sign | - | -1 |  |",
        "",
        "After",
    ]
