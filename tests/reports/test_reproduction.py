import math
import re

import pandas as pd
import pytest

import fractaldist as fd
from fractaldist import cli
from fractaldist.analysis import Estimate
from fractaldist.reports import claims, reproduction, thesis


def make_estimate(value, se):
    return Estimate(value, se, value - 2 * se, value + 2 * se)


def test_value_check_combines_sampling_and_rounding_errors():
    def get_verdict(published, estimate, **options):
        return claims.check_value("", "", published, estimate, **options).verdict

    assert get_verdict("0.900", make_estimate(0.94, 0.01)) == "disagrees"
    assert get_verdict("0.900", make_estimate(0.94, 0.01), sample_ratio=1) == "agrees"
    assert get_verdict("0.9", make_estimate(0.94, 0.01)) == "agrees"
    assert get_verdict("0", make_estimate(0.3, 0.01)) == "disagrees"
    assert get_verdict("0.9", make_estimate(0.9, math.nan)) == "undecided"
    assert (
        claims.check_value("", "", "2.000", make_estimate(1.5, 0.1)).reason
        == "25.0% lower, 5.0 standard errors"
    )


@pytest.mark.parametrize(
    ("value", "above", "below"),
    [(2, "agrees", "disagrees"), (0, "disagrees", "agrees"), (1.1, "undecided", "undecided")],
)
def test_threshold_check_uses_the_interval(value, above, below):
    assert claims.check_threshold("", "", "", make_estimate(value, 0.1), above=1).verdict == above
    assert claims.check_threshold("", "", "", make_estimate(value, 0.1), below=1).verdict == below


def test_quick_reproduction_has_every_figure_of_the_thesis(tmp_path, client, monkeypatch):
    steps = [step for step in reproduction.STEPS if step.__module__.startswith(thesis.__name__)]
    monkeypatch.setattr(reproduction, "STEPS", steps)
    page = reproduction.reproduce(tmp_path, quick=True, client=client, progress=False)

    html = page.read_text(encoding="utf-8")
    assert not re.search(r'(src|href)="(?!data:|#)', html)
    assert not re.search(r"\bnan\b", re.sub('src(set)?=".*?"', "", html))
    for number in ["2.1", "2.2", *(f"3.{i}" for i in range(1, 9))]:
        assert f"<figcaption>Fig {number}. " in html
        assert {f.suffix for f in tmp_path.glob(f"figures/fig-{number}-*")} == {".png", ".pdf"}
    census = pd.read_csv(tmp_path / "tables/table-3.1-minima.csv")
    assert census.groupby("realization")["count"].sum().tolist() == [200] * 3

    table = pd.read_csv(tmp_path / "tables/claims.csv").set_index("claim")
    stored = fd.open_dataset(tmp_path / "stores/ensemble.zarr").sel(n=5, N=125)
    assert table.value["Mean E at n = 5"] == pytest.approx(float(stored.error.mean()))
    assert table.verdict["Exponent β in mean E ∝ n^−β"] == "agrees"
    assert set(table.verdict[table["where"] == "Table 3.1"]) == {"not testable"}
    disagreements = re.findall(r"<p>The thesis \((.*?)\) implies that (.*)</p>", html)
    rows = table[table.verdict == "disagrees"]
    assert [where for where, _ in disagreements] == list(rows["where"])
    assert "Fig 3.3" in dict(disagreements)
    for (_, sentence), row in zip(disagreements, rows.itertuples(), strict=True):
        assert sentence.endswith(f" is {row.expected}, but we measure {row.ours}.")
        assert ". " not in sentence
    opening = re.search("<p.*</p>", html)[0]
    assert f"β = 0.942. We find β = {table.ours.iloc[0]}, which agrees." in opening
    assert html.index("Its error E is") < html.index("<table")
    assert html.count('<tr class="disagrees"') == (table.verdict == "disagrees").sum()


def test_unknown_trainer_is_rejected_before_anything_is_written(tmp_path, capsys):
    assert cli.main(["reproduce", str(tmp_path / "out"), "--trainer", "neuton"]) == 1
    assert "did you mean 'newton'" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_scale_multiplies_the_sample_sizes(tmp_path, capsys, monkeypatch, client):
    assert cli.main(["reproduce", str(tmp_path / "out"), "--scale", "0"]) == 1
    assert "scale" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()

    def add_claim(context):
        size = thesis.get_ensemble_size(context)
        context.claims.append(claims.check_threshold("Fig 3.5", "Targets", "", size, above=0))

    monkeypatch.setattr(reproduction, "STEPS", [add_claim])
    page = reproduction.reproduce(tmp_path, scale=0.25, client=client, progress=False)
    assert "full sample sizes times 0.25" in page.read_text(encoding="utf-8")
    assert pd.read_csv(tmp_path / "tables/claims.csv").value.tolist() == [750]


@pytest.mark.slow
def test_rerun_redraws_the_same_figures_without_training_again(tmp_path):
    def read_state():
        chunks = [f for f in tmp_path.glob("stores/**/status/**/*") if f.is_file()]
        figures = {f: f.read_bytes() for f in tmp_path.glob("figures/fig-*")}
        return figures, {f: f.stat().st_mtime_ns for f in chunks}

    command = ["reproduce", str(tmp_path), "--quick", "--quiet", "--workers", "2"]
    assert cli.main(command) == 0
    first = read_state()
    assert cli.main(command) == 0
    assert all(first)
    assert read_state() == first
