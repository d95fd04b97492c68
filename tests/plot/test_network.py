import itertools

import numpy as np
import pytest
from matplotlib.figure import Figure

import fractaldist as fd

BRIEF = fd.Newton(max_steps=20)


def make_axes(count=1):
    return Figure().subplots(1, count)


def make_table(input_dim, row_count=60):
    x = np.random.default_rng(0).uniform(100, 300, (row_count, input_dim))
    return x, 1000 + np.hypot(*(x[:, :2] - 170).T)


@pytest.fixture(scope="module")
def surface():
    return fd.train(n=3, N=49, input_dim=2, trainer=BRIEF)


def test_grid_surface_shows_target_fit_and_residual(surface):
    panels = fd.plot.fit(surface, ax=make_axes(3))
    target, output, residual = (ax.collections[0] for ax in panels)
    np.testing.assert_array_equal(target.get_array().T.ravel(), surface.y)
    assert np.mean(residual.get_array() ** 2) == pytest.approx(surface.error.item())
    assert target.get_clim() == output.get_clim()
    corners = output.get_coordinates()
    centres = ((corners[1:, 1:] + corners[:-1, :-1]) / 2)[::40, ::30].reshape(-1, 2)
    expected = fd.predict(surface, np.asarray(centres))
    np.testing.assert_allclose(output.get_array()[::40, ::30].ravel(), expected)


def test_scattered_samples_are_drawn_in_original_units():
    x, y = make_table(2)
    session = fd.train(fd.Samples(x, y), n=2, trainer=BRIEF)
    target, _, residual = (ax.collections[0] for ax in fd.plot.fit(session, ax=make_axes(3)))
    np.testing.assert_allclose(target.get_offsets(), x)
    np.testing.assert_allclose(target.get_array(), y)
    np.testing.assert_allclose(residual.get_array(), fd.predict(session, x) - y, atol=1e-9)


def test_many_inputs_show_predictions_against_targets():
    x, y = make_table(3)
    session = fd.train(fd.Samples(x, y), n=2, holdout=0.2, trainer=BRIEF)
    training, held_out, _ = fd.plot.fit(session, ax=make_axes()).lines
    expected = np.column_stack([y, fd.predict(session, x)])
    np.testing.assert_allclose(training.get_xydata(), expected[~session.held_out.values])
    np.testing.assert_allclose(held_out.get_xydata(), expected[session.held_out.values])


def test_population_loss_shows_overlaps():
    options = {"input_dim": 3, "activation": "erf", "train_biases": False, "trainer": "newton"}
    session = fd.train(fd.GaussianTeacher(2), n=2, **options)
    assert session.error < 1e-10
    ax = fd.plot.fit(session, ax=make_axes())
    np.testing.assert_allclose(ax.images[0].get_array(), np.eye(2), atol=1e-4)
    with pytest.raises(fd.InputError, match="'predictions' needs samples"):
        fd.plot.fit(session, kind="predictions")


def test_pictures_that_need_one_input_say_so(surface):
    with pytest.raises(fd.InputError, match="'curve' needs one input"):
        fd.plot.fit(surface, kind="curve")
    with pytest.raises(fd.InputError, match="input_dim=1"):
        fd.plot.correlation(fd.analysis.residuals(surface, include=list(fd.Status)))
    with pytest.raises(fd.InputError, match="input_dim=1"):
        fd.plot.animate(fd.train(n=1, N=9, input_dim=2, trainer=BRIEF, history=True))


def test_overlaid_curves_share_the_target_entry_and_differ_in_colour():
    ax = make_axes()
    for n in (1, 2):
        fd.plot.fit(fd.train(n=n, N=20, trainer=BRIEF), label=f"run {n}", ax=ax)
    handles, labels = ax.get_legend_handles_labels()
    assert [label.split(",")[0] for label in labels] == ["target", "run 1", "run 2"]
    assert len({handle.get_color() for handle in handles}) == 3


@pytest.mark.parametrize("x", [np.linspace(-1, 1, 40), np.datetime64("2024-01-01") + np.arange(40)])
def test_tick_labels_of_a_curve_do_not_overlap_in_a_small_panel(x):
    session = fd.train(fd.Series(np.sin(np.arange(40) / 5), x), n=1, trainer="newton")
    ax = fd.plot.fit(session, ax=Figure((4.5, 3.5)).subplots())
    ax.figure.draw_without_rendering()
    boxes = [label.get_window_extent() for label in ax.get_xticklabels()]
    assert min(right.x0 - left.x1 for left, right in itertools.pairwise(boxes)) > 5
