"""The manual builds without a warning, and its examples run as a reader would type them.

A page's Python examples run in order, in one process and an empty directory. One that needs what a
test cannot have is marked by a comment on the line above it: ``<!-- not run: the reason -->``.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
EXAMPLE = re.compile(r"^(<!-- not run: .+ -->\n)?```python\n((?s:.*?))^```", re.MULTILINE)
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

pytestmark = pytest.mark.slow


def list_examples(page):
    return [
        code for skip_reason, code in EXAMPLE.findall(page.read_text("utf-8")) if not skip_reason
    ]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """The HTML directory. Sphinx writes beside its sources, so parallel builds need copies."""
    directory = tmp_path_factory.mktemp("manual")
    for name in ("docs", "notebooks", "deploy"):
        shutil.copytree(
            ROOT / name, directory / name, ignore=shutil.ignore_patterns("generated", "_build")
        )
    command = [sys.executable, "-m", "sphinx", "--fail-on-warning", "--quiet"]
    subprocess.run([*command, directory / "docs", directory / "site"], check=True)
    return directory / "site"


def test_guides_link_to_the_reference_and_to_full_size_figures(site):
    html = (site / "tour.html").read_text("utf-8")
    for target in ("generated/fractaldist.run.html", "_images/fig-2.1-fit.png"):
        assert f'href="{target}' in html
        assert (site / target).exists()


@pytest.mark.parametrize(
    ("query", "name"),
    [("run", "run"), ("fd.run", "run"), ("fit", "fit"), ("fd.plot.fit", "plot.fit")],
)
def test_search_ranks_the_reference_page_first(site, browser, query, name):
    with browser.new_page() as tab:
        tab.goto(f"{(site / 'search.html').as_uri()}?q={query}")
        link = tab.locator("ul.search a").first.get_attribute("href")
    assert link.startswith(f"generated/fractaldist.{name}.html")


def test_prose_tables_fit_a_phone(site, browser):
    with browser.new_page(viewport={"width": 390, "height": 800}) as tab:
        tab.goto((site / "sweeps.html").as_uri())
        widths = tab.locator("table").evaluate_all("tables => tables.map(t => t.scrollWidth)")
        assert "Default: GradientFlow()" in tab.locator("table").first.inner_text()
    assert max(widths) <= 390


@pytest.mark.parametrize("page", list(filter(list_examples, PAGES)), ids=lambda page: page.name)
def test_a_pages_examples_run(page, tmp_path):
    shutil.copytree(ROOT / "notebooks", tmp_path / "notebooks")  # for the sample series
    (tmp_path / "examples.py").write_text("\n".join(list_examples(page)), "utf-8")
    environment = os.environ | {"MPLBACKEND": "agg"}
    subprocess.run([sys.executable, "examples.py"], cwd=tmp_path, env=environment, check=True)
