"""The layout of a store with many cells, at laptop, phone and print widths."""

import re
from urllib.parse import parse_qsl, urlsplit

import numpy as np
import pytest
from bokeh_figures import click_plot, get_screen_position, measure_label_spacing, read_column
from playwright.sync_api import expect
from stores import wait_until

import fractaldist as fd

pytestmark = pytest.mark.slow

LAPTOP, PHONE = {"width": 1366, "height": 768}, {"width": 390, "height": 844}
FIND_OVERFLOWING = """() => [...document.querySelectorAll(".card, .content, .curve-legend, html")]
    .filter(box => box.scrollWidth > box.clientWidth + 1).map(box => box.outerHTML.slice(0, 80))"""


@pytest.fixture(scope="module")
def large_dashboard(client, tmp_path_factory):
    """72 cells, which make 18 curves."""
    sweep = fd.Sweep(
        n=[1, 2, 3, 4],
        N_per_n=10,
        realizations=2,
        target=[fd.FractionalBrownian(hurst) for hurst in (0.3, 0.5, 0.7)],
        trainer=["newton", fd.Newton(max_steps=300), fd.Newton(max_steps=400)],
        bound=[2, 10],
    )
    path = tmp_path_factory.mktemp("many")
    ds = fd.run(sweep, path, client, progress=False)
    with fd.dashboard(path) as dashboard:
        yield dashboard.url, ds


def get_curve_styles(page):
    columns = (read_column(page, "scaling", "points", name) for name in ("colour", "marker"))
    return set(zip(*columns, strict=True))


def test_menus_compare_or_fix_axes_and_curves_have_distinct_styles(page, large_dashboard):
    url, ds = large_dashboard
    page.set_viewport_size(LAPTOP)
    page.goto(url)
    expect(page.locator(".curve-legend li")).to_have_count(6)
    assert len({colour for colour, _ in get_curve_styles(page)}) == 6
    expect(page.locator("#cells caption")).to_contain_text("48 other cells")

    page.get_by_label("trainer").select_option(label="compare all 3")
    expect(page.locator(".curve-legend li")).to_have_count(18)
    wait_until(lambda: len(get_curve_styles(page)) == 18)
    expect(page.locator("#scaling .plot")).to_be_in_viewport(ratio=1)
    page.locator("#cells [data-link]").first.click()
    expect(page.locator("#fit h2")).to_contain_text("fbm(hurst=0.3), newton, bound = 2, n = 1")
    expect(page.locator("#fit .plot")).to_be_in_viewport(ratio=0.9)
    expect(page.locator(".curve-legend li")).to_have_count(18)

    page.get_by_label("target").select_option(label="fbm(hurst=0.5)")
    expect(page.locator(".curve-legend li")).to_have_count(6)
    page.get_by_label("trainer").select_option(label="newton")
    expect(page.locator(".curve-legend li")).to_have_count(2)
    law = fd.analysis.scaling(ds.sel(hurst=0.5, trainer="newton").load())
    means = wait_until(lambda: len(y := read_column(page, "scaling", "points", "y")) == 8 and y)
    np.testing.assert_allclose(means, law.mean_error.transpose("bound", "n").values.ravel())

    def is_tooltip_visible():  # the axis ranges update asynchronously
        page.mouse.move(*get_screen_position(page, "scaling", 4, means[-1]))
        return page.get_by_text("bound = 10, n = 4, N = 40", exact=True).is_visible()

    wait_until(is_tooltip_visible)
    page.close()


def test_phone_layout_has_no_overflow_and_scrolls_to_selection(page, large_dashboard):
    page.set_viewport_size(PHONE)
    page.goto(f"{large_dashboard[0]}#compare=target,trainer,bound")
    expect(page.locator("#cells .family")).to_have_count(18)
    assert len(set(page.locator("#cells .family").all_inner_texts())) == 18
    read_column(page, "fit", "target", "x")
    assert page.evaluate(FIND_OVERFLOWING) == []
    page.locator("#cells [data-link]").first.click()
    expect(page.locator("#fit .plot")).to_be_in_viewport(ratio=1)
    page.close()


def test_print_layout_has_no_overflow(page, large_dashboard):
    page.set_viewport_size({"width": 718, "height": 1047})  # A4 within its margins
    page.emulate_media(media="print")
    page.goto(f"{large_dashboard[0]}#compare=target,trainer,bound")
    read_column(page, "fit", "target", "x")
    assert page.evaluate(FIND_OVERFLOWING) == []
    for selector in ("#cells .content", ".curve-legend"):
        assert page.locator(selector).evaluate("box => box.scrollHeight <= box.clientHeight + 1")
    page.close()


@pytest.mark.parametrize("days", [9, 45, 400, 4000])
def test_tick_labels_do_not_overlap_on_phone(page, run, tmp_path, days):
    dates = np.datetime64("2021-01-01") + np.linspace(0, days, 60) * np.timedelta64(86400, "s")
    series = fd.Series(np.random.default_rng(0).normal(size=60).cumsum(), dates)
    sizes = range(1, 17) if days == 9 else [1, 2]
    run(fd.Sweep(n=sizes, target=series, trainer="newton"), tmp_path)
    page.set_viewport_size(PHONE)
    with fd.dashboard(tmp_path) as dashboard:
        page.goto(dashboard.url)
        for panel in ("scaling", "fit"):
            assert min(measure_label_spacing(page, panel)) > 4
        page.close()


@pytest.mark.parametrize(("start", "step"), [(1.671e9, 1234.5), (1000, 250)])
def test_numeric_axis_has_several_separate_labels_on_phone(page, run, tmp_path, start, step):
    y = np.random.default_rng(0).normal(size=60).cumsum()
    series = fd.Series(y, start + step * np.arange(60))
    run(fd.Sweep(n=2, target=series, trainer="newton", sessions=5), tmp_path)
    page.set_viewport_size(PHONE)
    with fd.dashboard(tmp_path) as dashboard:
        page.goto(dashboard.url)
        assert min(measure_label_spacing(page, "fit")) > 4
        page.close()


def test_click_on_overlapping_points_selects_the_top_one(page, large_dashboard):
    page.goto(f"{large_dashboard[0]}#compare=trainer")
    x, y, cells = (read_column(page, "scaling", "points", name) for name in ("x", "y", "cell"))
    overlapping = np.flatnonzero((np.array(x) == x[0]) & np.isclose(y, y[0], rtol=1e-3))
    assert len(overlapping) > 1
    click_plot(page, "scaling", x[0], y[0])
    page.wait_for_url(re.compile("cell="))
    assert dict(parse_qsl(urlsplit(page.url).fragment))["cell"] == cells[overlapping[-1]]
    page.close()


def test_menu_keeps_selected_realization_and_session(page, large_dashboard):
    page.goto(f"{large_dashboard[0]}#realization=1&session=0")
    page.get_by_label("target").select_option(label="fbm(hurst=0.5)")
    expect(page.locator("#fit h2")).to_contain_text("hurst=0.5")
    expect(page.get_by_label("realization")).to_have_value("1")
    assert "session=0" in page.url
    page.close()


def test_legend_highlights_one_curve_and_box_zoom_narrows_the_axes(page, large_dashboard):
    page.goto(f"{large_dashboard[0]}#compare=target,trainer,bound")
    curves = read_column(page, "scaling", "points", "curve")
    page.locator(".curve-legend li").nth(2).hover()
    alphas = read_column(page, "scaling", "points", "alpha")
    assert {curve for curve, alpha in zip(curves, alphas, strict=True) if alpha == 1} == {2}

    page.locator("#scaling [class*=box-zoom]").click()
    assert set(read_column(page, "scaling", "points", "alpha")) == {1}
    y = read_column(page, "scaling", "points", "y")
    start = get_screen_position(page, "scaling", 2, max(y))
    end = get_screen_position(page, "scaling", 3, min(y))
    page.mouse.move(*start)
    page.mouse.down()
    page.mouse.move(*end, steps=5)
    page.mouse.up()
    wait_until(lambda: get_screen_position(page, "scaling", 2, max(y))[0] < start[0] - 50)
    page.close()
