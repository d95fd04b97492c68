import itertools

import numpy as np
import pytest
import xarray as xr
from hypothesis import example, given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure
from scipy import stats

import fractaldist as fd
from fractaldist.analysis._barriers.pathway import trace_minimax_path
from fractaldist.analysis._barriers.tree import DisconnectivityTree


def make_landscapes(minima, saddles, ends):
    return xr.Dataset(
        {
            "minimum_error": (("realization", "minimum"), minima),
            "saddle_error": (("realization", "saddle"), saddles),
            "saddle_ends": (("realization", "saddle", "end"), ends),
        }
    )


@pytest.fixture(scope="module")
def explored(tmp_path_factory, client):
    directory = tmp_path_factory.mktemp("barriers")
    sweep = fd.Sweep(n=[1, 2], N=50, realizations=3, sessions=60, start_range=6, holdout=0.1)
    return [
        workflow(sweep, directory / workflow.__name__, client, progress=False).load()
        for workflow in (fd.explore, fd.run)
    ]


@settings(max_examples=60, derandomize=True, deadline=None)
@example(9, 14, 0)
@given(st.integers(1, 9), st.integers(0, 14), st.integers(0, 10**6))
def test_tree_matches_floyd_warshall_minimax(count, saddles, seed):
    rng = np.random.default_rng(seed)
    level, ends = rng.permutation(count) + 0.0, rng.integers(count, size=(saddles, 2))
    saddle_levels = level[ends].max(axis=1) + rng.integers(1, 4, saddles)  # many ties
    minimax = np.where(np.eye(count), level, np.inf)
    np.minimum.at(minimax, (ends.ravel(), ends[:, ::-1].ravel()), np.repeat(saddle_levels, 2))
    for via in range(count):
        minimax = np.minimum(minimax, np.maximum(minimax[:, [via]], minimax[via]))
    passes = np.where(level < level[:, None], minimax, np.inf).min(axis=1)

    tree = DisconnectivityTree.from_arrays(level, saddle_levels, ends)
    assert np.nan_to_num(tree.pass_level, nan=np.inf, posinf=np.inf).tolist() == passes.tolist()
    assert sorted(tree.x) == list(range(count))
    group_count = len(np.unique(np.isfinite(minimax), axis=0))
    assert np.count_nonzero(tree.parent >= 0) == count - group_count
    for a, b in itertools.combinations(range(count), 2):
        if np.isinf(minimax[a, b]):
            with pytest.raises(fd.InputError, match=f"minimum {a} to minimum {b}"):
                tree.find_path(a, b)
        else:
            minima, path_saddles = tree.find_path(a, b)
            assert (minima[0], minima[-1], saddle_levels[path_saddles].max()) == (
                a,
                b,
                minimax[a, b],
            )
            assert [set(pair) for pair in itertools.pairwise(minima)] == [
                *map(set, ends[path_saddles])
            ]
    for a in np.flatnonzero(tree.parent >= 0):
        left, right = sorted(tree.x[[a, tree.parent[a]]])
        assert (tree.pass_level[(tree.x > left) & (tree.x < right)] <= tree.pass_level[a]).all()


def test_barriers_handle_padding_and_disconnected_components():
    nan = np.nan
    graph = make_landscapes(
        [[1, 2, 3, 4], [1, 5, nan, nan], [nan] * 4],
        [[6, 7], [8, nan], [nan] * 2],
        [[[2, 3], [0, 1]], [[0, 1], [-1, -1]], [[-1, -1]] * 2],
    )
    result = fd.analysis.barriers(graph.chunk(realization=1))
    np.testing.assert_equal(
        result.barrier.values, [[nan, 5, nan, 2], [nan, 3, nan, nan], [nan] * 4]
    )
    assert result.components.values.tolist() == [2, 1, 0]
    assert result.pass_saddle[0].values.tolist() == [-1, 1, -1, 0]
    xr.testing.assert_equal(
        fd.analysis.barriers(graph.isel(realization=1)), result.isel(realization=1)
    )
    with pytest.raises(fd.InputError, match="join minimum 1 to minimum 3"):
        fd.plot.pathway(graph.isel(realization=0), 1, 3)


def test_barriers_rank_by_loss_under_weight_decay():
    graph = make_landscapes([[1.0, 2.0]], [[3.0]], [[[0, 1]]])
    graph["minimum_penalty"] = "minimum", [3.0, 0.5]
    graph["saddle_penalty"] = "saddle", [2.0]
    np.testing.assert_equal(fd.analysis.barriers(graph).barrier.values, [[1, np.nan]])


def test_census_fractions_match_minima_by_error(explored):
    graph, census = explored
    fractions = fd.analysis.barriers(graph, census.isel(realization=[0, 2])).share
    assert fractions.sel(realization=1).isnull().all()
    for labels in ({"n": n, "realization": r} for n in (1, 2) for r in (0, 2)):
        errors = graph.minimum_error.sel(labels).dropna("minimum")
        expected = (np.abs(census.error.sel(labels) / errors - 1) < 1e-9).mean("session")
        assert fractions.sel(labels).dropna("minimum").values == pytest.approx(expected.values)
        assert expected.sum() > 0.95


def test_census_of_other_curves_is_rejected(explored):
    graph, census = explored
    with pytest.raises(fd.InputError, match="another seed"):
        fd.analysis.barriers(graph, census.assign_coords(seed=1))
    with pytest.raises(fd.InputError, match="no session in any of these cells"):
        fd.analysis.barriers(graph.assign_coords(bound=5.0), census)
    with pytest.raises(fd.InputError, match=r"that fd\.explore"):
        fd.analysis.barriers(census)


def test_summary_averages_over_realizations(explored):
    graph, census = explored
    two_units, one_unit = graph.sel(n=2, N=50), graph.sel(n=1)
    summary = fd.analysis.barrier_summary(two_units, census, one_unit, deep=0.01)
    result = fd.analysis.barriers(two_units, census)
    lowest_error = two_units.minimum_error.min("minimum")
    unit_cost = one_unit.minimum_error.min("minimum") - lowest_error
    assert summary.minima_seen == pytest.approx(two_units.minima_seen.mean())
    assert summary.traps == pytest.approx(
        (result.barrier > 0.01 * two_units.minimum_error).sum() / 3
    )
    assert summary.reached == pytest.approx(
        ((result.share > 0).sum("minimum") / two_units.minima_seen).mean()
    )
    ratios = result.barrier.max("minimum") / unit_cost
    assert summary.deepest_to_unit == pytest.approx(np.exp(np.log(ratios).mean()))
    has_dead_unit = (two_units.saddle_weights.isel(weight=[4, 5]) == 0).any("weight")
    unit_distance = abs(abs(two_units.saddle_weights).diff("weight").isel(weight=[0, 2]))
    has_duplicate_units = (unit_distance < 1e-6).all("weight")
    is_through_smaller = (
        (has_dead_unit | has_duplicate_units)
        .isel(saddle=result.pass_saddle)
        .where(result.pass_saddle >= 0)
    )
    assert summary.through_smaller == pytest.approx(is_through_smaller.mean("minimum").mean())
    with pytest.raises(fd.InputError, match="one unit fewer"):
        fd.analysis.barrier_summary(two_units, smaller=two_units)


def test_summary_keeps_cell_dimensions_and_added_dimensions(explored):
    graph, census = explored
    partial_census = census.assign(status=census.status.where(census.session < 5, 1))
    censuses = xr.concat([census, partial_census], "run", ["status", "error"])
    censuses = censuses.assign_coords(run=["all", "first"])
    summary = fd.analysis.barrier_summary(graph, censuses, graph)
    assert dict(summary.reached.sizes) == {"run": 2, "n": 2, "N": 1}
    assert summary.reached.sel(run="first", n=2) < summary.reached.sel(run="all", n=2)
    for n, run in itertools.product((1, 2), ("all", "first")):
        smaller = graph.sel(n=1) if n == 2 else None
        expected = fd.analysis.barrier_summary(graph.sel(n=n), censuses.sel(run=run), smaller)
        assert np.isfinite(expected.unit_cost).all()
        actual = summary.sel(n=n, run=run).reset_coords(drop=True)
        xr.testing.assert_allclose(actual, expected.reset_coords(drop=True))


def test_summary_ignores_unexplored_landscapes(explored):
    graph = explored[0]
    is_explored = (graph.n == 1) | (graph.realization > 0)
    masked = {name: graph[name].where(is_explored) for name in ("minimum_error", "saddle_error")}
    summary = fd.analysis.barrier_summary(graph.assign(masked))
    expected = fd.analysis.barrier_summary(graph.sel(n=2, realization=[1, 2]))
    assert summary.targets.values.ravel().tolist() == [3, 2]
    xr.testing.assert_allclose(summary.sel(n=2)[list(expected)], expected)


def test_summary_distinguishes_error_from_loss(explored):
    graph = explored[0].sel(n=2, N=50)
    # With these penalties, minimum 1 has the lowest loss.
    penalty = xr.ones_like(graph.minimum_error).where(graph.minimum != 1, 0.5)
    graph = graph.assign(minimum_penalty=penalty, saddle_penalty=graph.saddle_penalty + 1)
    summary, error = fd.analysis.barrier_summary(graph), graph.minimum_error.isel(minimum=1)
    assert summary.lowest_error == pytest.approx(stats.gmean(error))
    assert summary.lowest_loss == pytest.approx(stats.gmean(error + 0.5))


def test_path_connects_minima_and_peaks_at_pass(explored):
    landscape = explored[0].sel(n=2, N=50, realization=0)
    result = fd.analysis.barriers(landscape)
    assert landscape.minima_seen > 2
    for start in range(1, landscape.minima_seen.item()):
        end = result.joins[start].item()
        route = trace_minimax_path(landscape, start, end)
        errors = route.surface.compute_errors(route.weights)
        expected = [*landscape.minimum_error.values[[start, end]], result.pass_error[start].item()]
        assert [errors[0], errors[-1], errors.max()] == pytest.approx(expected, rel=1e-4)
        assert (np.diff(route.progress) >= 0).all()


def test_plots_draw_every_minimum_and_reject_invalid_input(explored):
    graph, census = explored
    landscape, figure = graph.sel(n=2, realization=0), Figure()
    panels, errors = (
        figure.subplots(1, 7),
        landscape.minimum_error.squeeze().dropna("minimum").values,
    )
    colours = [None, "barrier", fd.analysis.barriers(graph, census).share]
    for ax, colour in zip(panels, colours, strict=False):
        fd.plot.disconnectivity(landscape, colour, ax=ax)
        assert len(errors) > 2
        tips = np.concatenate([collection.get_offsets()[:, 1] for collection in ax.collections[2:]])
        assert np.sort(tips).tolist() == errors.tolist()
    single_minimum = (
        landscape.isel(minimum=[0], saddle=[]).assign(minima_seen=1, saddle_points=0).squeeze()
    )
    fd.plot.disconnectivity(single_minimum, "barrier", ax=panels[3])
    fd.plot.pathway(landscape, 1, 0, ax=panels[4:])
    fd.plot.pathway(single_minimum, 0, 0, ax=Figure().subplots(1, 3))
    figure.draw_without_rendering()
    with pytest.raises(
        fd.InputError, match=r"has 6: choose one with .sel\(n=..., realization=...\)"
    ):
        fd.plot.disconnectivity(graph)
    with pytest.raises(fd.InputError, match="do not select along minimum"):
        fd.plot.disconnectivity(landscape.isel(minimum=slice(2)))
    with pytest.raises(fd.InputError, match="one number for each"):
        fd.plot.disconnectivity(landscape, [1.0])
    with pytest.raises(fd.InputError, match="none of the minima's"):
        fd.plot.disconnectivity(landscape, "red")
    with pytest.raises(fd.InputError, match="a minimum's number"):
        fd.plot.pathway(landscape, 0, 999)


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {"N": 36, "input_dim": [1, 2], "train_biases": [True, False], "bound": 4},
        {
            "input_dim": 3,
            "target": fd.GaussianTeacher(3),
            "activation": "erf",
            "train_biases": False,
        },
    ],
    ids=["fields", "population"],
)
def test_barriers_and_paths_with_several_inputs(client, run, tmp_path, options):
    sweep = fd.Sweep(n=[1, 2], realizations=2, sessions=20, **options)
    graph = fd.explore(sweep, tmp_path / "graph.zarr", client=client, progress=False).load()
    census = run(sweep, tmp_path / "census.zarr").load()
    result = fd.analysis.barriers(graph, census)
    expected = (np.abs(census.error / graph.minimum_error - 1) < 1e-9).mean("session")
    # Symmetric minima of an orthonormal teacher have equal E, so their shares are added.
    has_equal_error = abs(result.loss / result.loss.rename(minimum="other") - 1) < 1e-9
    shares = (has_equal_error * result.share.rename(minimum="other")).sum("other")
    np.testing.assert_allclose(shares, expected.transpose(*shares.dims), atol=1e-12)
    assert (result.share.sum("minimum") > 0.7).all()
    summary = fd.analysis.barrier_summary(graph, census, graph)
    assert (summary.unit_cost.sel(n=2) > 0).all()

    labels = {"n": 2, "realization": 0} | {
        dim: label
        for dim, label in (("input_dim", 2), ("train_biases", False))
        if dim in graph.dims
    }
    landscape, passes = graph.sel(labels).squeeze(), result.sel(labels).squeeze()
    start = passes.barrier.argmax("minimum").item()
    route = trace_minimax_path(landscape, start, passes.joins[start].item())
    errors = route.surface.compute_errors(route.weights)
    expected = [passes.loss[start].item(), passes.pass_error[start].item()]
    assert [errors[0], errors.max()] == pytest.approx(expected, rel=1e-4)


def test_census_of_another_layout_is_rejected(explored):
    graph, census = explored
    with pytest.raises(fd.InputError, match="no session in any of these cells"):
        fd.analysis.barriers(graph.assign_coords(train_biases=False), census)
