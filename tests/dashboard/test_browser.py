"""The page in headless Chromium. The `page` fixture fails a test on any error in the console."""

import json
import re
import shlex

import numpy as np
import pytest
import xarray as xr
from bokeh_figures import click_plot, read_column
from playwright.sync_api import expect
from stores import wait_until

import fractaldist as fd
from fractaldist import cli

SMALL_SWEEP = {"N": 20, "trainer": "newton"}


def test_page_updates_during_run_and_matches_status(page, client, tmp_path, permits, capsys):
    sweep = fd.Sweep(n=[1, 2, 3], N=20, realizations=35, trainer=fd.Newton(max_steps=40))
    job = fd.submit(sweep, tmp_path, client, progress=False)
    with fd.dashboard(tmp_path) as dashboard:
        page.goto(dashboard.url)
        page.evaluate("window.isSamePageLoad = true")
        expect(page.locator("#state")).to_have_text("running")
        expect(page.locator("#done")).to_have_text("0")
        permits.release(6)
        expect(page.locator("#done")).to_have_text("42")
        expect(page.locator("#workers")).to_have_text("1")
        expect(page.locator("#rate")).not_to_have_text("–")
        expect(page.locator("#time-left")).to_contain_text(":")
        early_means = read_column(page, "scaling", "points", "y")

        with page.expect_popup() as popup:
            page.locator("#dask").click()
        expect(popup.value).to_have_title("Dask: Status")
        expect(popup.value.locator("canvas").first).to_be_attached()
        popup.value.close()

        permits.release(9)
        law = fd.analysis.scaling(job.result().load())
        expect(page.locator("#state")).to_have_text("finished")
        assert cli.main(["status", str(tmp_path), "--json"]) == 0
        status = json.loads(capsys.readouterr().out)
        assert status["failed"] > 0
        for name in ("done", "planned", "failed"):
            expect(page.locator(f"#{name}")).to_have_text(f"{status[name]:,}")
        counts = page.locator("[data-status]").all()
        assert {c.get_attribute("data-status"): int(c.inner_text()) for c in counts} == status[
            "counts"
        ]
        expect(page.locator("#cells .done")).to_have_text([str(c["done"]) for c in status["cells"]])
        expect(page.locator(".beta")).to_have_text(f"{law.beta:.3f}")
        final_means = read_column(page, "scaling", "points", "y")
        assert final_means != early_means
        np.testing.assert_allclose(final_means, law.mean_error)
        assert page.evaluate("window.isSamePageLoad")
        page.close()


def test_each_selection_method_shows_the_fit(page, run, tmp_path):
    ds = (
        run(fd.Sweep(n=[2, 3], realizations=3, sessions=20, **SMALL_SWEEP), tmp_path)
        .sel(N=20)
        .load()
    )

    def expect_fit(error):
        expect(page.locator("#error")).to_have_text(f"{error.item():.4g}")

    with fd.dashboard(tmp_path) as dashboard:
        page.goto(dashboard.url)
        expect_fit(ds.error.sel(n=3)[0, 0])
        click_plot(page, "scaling", 2, read_column(page, "scaling", "points", "y")[0])
        expect_fit(ds.error.sel(n=2)[0, 0])
        page.locator("#cells [data-link]").last.click()
        expect_fit(ds.error.sel(n=3)[0, 0])
        page.get_by_label("realization").fill("2")
        page.keyboard.press("Enter")
        expect_fit(ds.error.sel(n=3)[2, 0])
        np.testing.assert_array_equal(read_column(page, "fit", "target", "y"), ds.y[2])
        page.go_back()  # while the input has the focus
        expect(page.get_by_label("realization")).to_have_value("0")
        page.go_forward()
        expect_fit(ds.error.sel(n=3)[2, 0])
        page.locator("#minima tbody tr").first.click()
        expect_fit(ds.error.sel(n=3)[2].min())
        page.get_by_role("link", name="highest").click()
        expect_fit(ds.error.sel(n=3).max())
        left, right = (
            read_column(page, "distribution", "bars", end)[0] for end in ("left", "right")
        )
        click_plot(page, "distribution", (left + right) / 2, 0.5)
        wait_until(lambda: left <= float(page.locator("#error").inner_text()) <= right)
        page.go_back()
        expect_fit(ds.error.sel(n=3).max())

    expect(page.locator("#offline")).to_be_visible()
    page.close()
    page.errors = [line for line in page.errors if "Failed to load resource" not in line]


def test_response_timeout_shows_offline_notice(page, tmp_path):
    page.clock.install()
    with fd.dashboard(tmp_path) as dashboard:
        page.route("**/view?*", lambda route: None)
        page.goto(dashboard.url)
        page.clock.fast_forward(21_000)
        expect(page.locator("#offline")).to_be_visible()
        assert page.title().startswith("offline")
        page.unroute("**/view?*")  # releases the request
        expect(page.locator("#notices")).to_contain_text("nothing here yet")
        expect(page.locator("#offline")).to_be_hidden()
        page.close()


def test_series_is_shown_in_original_units_with_escaped_names(page, run, tmp_path):
    name, path = "<b id=bold>$$US$$ & co</b>", tmp_path / "<i id=italic>.zarr"
    days = np.datetime64("2024-01-01") + np.arange(30)
    prices = 100 + np.random.default_rng(0).normal(size=30).cumsum()
    run(fd.Sweep(n=2, target=fd.Series(prices, days, y_name=name), trainer="newton"), path)
    with fd.dashboard(path) as dashboard:
        page.goto(dashboard.url)
        expect(page.locator("#fit")).to_contain_text(name)
        expect(page.locator("h1")).to_have_text(path.name)
        expect(page.locator("#header")).to_contain_text(f"{name}, newton")
        expect(page.locator("#bold, #italic")).to_have_count(0)
        np.testing.assert_allclose(read_column(page, "fit", "target", "y"), prices)
        assert read_column(page, "fit", "target", "x") == days.astype("M8[ms]").astype(int).tolist()
        page.close()


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["series", "curves", "surface", "table"])
def test_name_and_units_of_data_array_are_shown(page, run, tmp_path, kind):
    values = np.random.default_rng(0).normal(size=(4, 12)).cumsum(axis=1)
    coords = {
        "depth": ("depth", np.arange(4) / 2, {"units": "cm"}),
        "position": ("position", np.arange(12) / 4, {"units": "mm"}),
    }
    array = xr.DataArray(values, coords, list(coords), "height", {"units": "<µm>"})
    target = {
        "series": lambda: fd.Series(array[0]),
        "curves": lambda: fd.Curves(array, dim="position"),
        "surface": lambda: fd.Samples.from_grid(array),
        "table": lambda: fd.Samples(values[1:].T, array[0]),
    }[kind]()
    run(fd.Sweep(n=1, target=target, trainer="newton"), tmp_path)
    with fd.dashboard(tmp_path) as dashboard:
        page.goto(dashboard.url)
        panel = page.locator("#target" if kind == "surface" else "#fit")
        expect(panel).to_contain_text("height (<µm>)")
        if kind != "table":
            expect(panel).to_contain_text("position (mm)")
        expect(page.locator("#fit")).to_contain_text(re.compile(r"RMS residual [\d.]+ <µm>"))
        page.close()


@pytest.mark.slow
def test_saved_notebook_output_of_closed_dashboard_shows_hint(page, tmp_path):
    hint = page.get_by_text("Run this cell again")
    with fd.dashboard(tmp_path) as dashboard:
        output = dashboard._repr_html_()
        page.route(
            "**/notebook", lambda route: route.fulfill(body=output, content_type="text/html")
        )
        page.goto(f"http://127.0.0.1:{dashboard.port}/notebook")
        expect(page.frames[1].locator("#notices")).to_contain_text("nothing here yet")
        expect(hint).to_be_hidden()
    page.reload()
    expect(hint).to_be_visible()
    page.close()
    page.errors = [line for line in page.errors if "Failed to load resource" not in line]


def test_damage_notice_persists_until_repair(page, run, tmp_path, small_blocks):
    run(fd.Sweep(n=1, realizations=21, **SMALL_SWEEP), tmp_path)
    with fd.dashboard(tmp_path) as dashboard:
        page.goto(dashboard.url)
        expect(page.locator("#state")).to_have_text("finished")
        (chunk,) = tmp_path.glob("cells/*/error/c.1.0")
        chunk.unlink()
        page.get_by_label("realization").fill("8")
        page.keyboard.press("Enter")
        expect(page.locator("#state")).to_have_text("damaged")
        page.goto(dashboard.url)  # reload with a session whose files are intact
        expect(page.locator("#error")).to_be_visible()
        expect(page).to_have_title(f"100% damaged · {tmp_path.name}")
        expect(page.locator("#damage li")).to_have_text(f"{chunk.relative_to(tmp_path)} is missing")
        expect(page.locator("#damage")).not_to_contain_text("run its sweep again")
        assert cli.main(shlex.split(page.locator("#damage code").inner_text())[1:]) == 0
        expect(page.locator("#state")).to_have_text("finished")
        expect(page.locator("#damage")).to_have_count(0)
        page.close()


@pytest.mark.slow
def test_refresh_preserves_scroll_and_selection_and_offline_hides_live_counts(
    page, client, tmp_path, permits
):
    sweep = fd.Sweep(n=1, N=range(10, 40), realizations=7, trainer="newton")
    job = fd.submit(sweep, tmp_path, client, progress=False)
    with fd.dashboard(tmp_path) as dashboard:
        permits.release(1)
        wait_until(lambda: job.progress().done)
        page.goto(dashboard.url)
        expect(page.locator("#done")).to_have_text("7")
        cells, heading = page.locator("#cells .content"), page.locator("#fit h2").inner_text()
        cells.evaluate("list => list.scrollTop = 100")
        permits.release(27)
        expect(page.locator("#done")).to_have_text("196")
        assert cells.evaluate("list => list.scrollTop") == 100
        assert page.locator("#fit h2").inner_text() == heading
    expect(page.locator("#state")).to_have_text("unknown")
    expect(page.locator("#same-process")).to_be_visible()
    expect(page.locator("#workers")).to_be_hidden()
    job.cancel()
    page.close()
    page.errors = [line for line in page.errors if "Failed to load resource" not in line]


def test_page_without_key_shows_key_form(page, tmp_path):
    with fd.dashboard(tmp_path) as dashboard:
        url, key = dashboard.url.split("?key=")
        assert page.goto(url).status == 403
        expect(page.get_by_role("alert")).to_have_count(0)
        page.get_by_label("key").fill(key[:-1])
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_contain_text("not this server's")
        page.get_by_label("key").fill(key)
        page.keyboard.press("Enter")
        expect(page.locator("#notices")).to_contain_text("nothing here yet")
        page.close()
    page.errors = [line for line in page.errors if "403" not in line]


@pytest.mark.slow
def test_damaged_copy_of_curves_advises_running_the_sweep(page, run, tmp_path):
    heights = np.random.default_rng(0).normal(size=(2, 20)).cumsum(axis=1)
    sweep = fd.Sweep(n=1, target=fd.Curves(heights), trainer="newton")
    run(sweep, tmp_path)
    next(tmp_path.glob("targets/*/y/c.*")).write_bytes(b"corrupt")
    with fd.dashboard(tmp_path) as dashboard:
        page.goto(dashboard.url)
        expect(page.locator("#damage")).to_contain_text("First run its sweep again")
        run(sweep, tmp_path)
        assert cli.main(["verify", "--repair", str(tmp_path)]) == 0
        expect(page.locator("#state")).to_have_text("finished")
        page.close()


@pytest.mark.slow
def test_delayed_response_does_not_reset_typed_session(page, run, tmp_path):
    ds = run(fd.Sweep(n=2, realizations=3, sessions=20, **SMALL_SWEEP), tmp_path).squeeze().load()
    with fd.dashboard(tmp_path) as dashboard:
        page.goto(dashboard.url)
        expect(page.get_by_label("session")).to_have_value("0")
        page.route("**/view?*", lambda route: None)
        page.get_by_label("realization").fill("2")
        with page.expect_request(lambda request: "realization=2" in request.url):
            page.keyboard.press("Tab")
        page.keyboard.type("17")
        page.unroute("**/view?*")  # releases the request
        expect(page.locator("#minima h2")).to_contain_text("realization 2")
        expect(page.get_by_label("session")).to_have_value("17")
        page.keyboard.press("Enter")
        expect(page).to_have_url(re.compile("realization=2&session=17"))
        expect(page.locator("#error")).to_have_text(f"{ds.error[2, 17].item():.4g}")
        page.close()
