"""Whole landscapes, against independent calculations. The slow cases print their figures."""

import dataclasses

import numpy as np
import pytest
import reference
from landscape_reference import (
    compute_unstable_mode,
    compute_watershed_passes,
    explore_brownian,
    has_redundant_unit,
    is_saddle,
    make_brownian_surface,
)

import fractaldist as fd
from fractaldist.analysis._barriers.tree import DisconnectivityTree
from fractaldist.landscape.mapping import map_landscape
from fractaldist.landscape.status import ExplorationStatus
from fractaldist.model import graph

slow = pytest.mark.slow


def mark_slow_cases(*rows):
    """Mark all parameter rows but the first as slow."""
    return [rows[0], *(pytest.param(*row, marks=slow) for row in rows[1:])]


def build_tree(landscape):
    levels = (
        landscape[f"{kind}_error"] + landscape[f"{kind}_penalty"] for kind in ("minimum", "saddle")
    )
    return DisconnectivityTree.from_arrays(*levels, landscape["saddle_ends"])


def find_level_ends(surface, landscape):
    """Return the mask of the ends at their saddle's loss, after checking the path to each."""
    ends = landscape["saddle_ends"]
    is_level = np.isclose(landscape["minimum_error"][ends].T, landscape["saddle_error"], 1e-10, 0).T
    is_level &= landscape["minimum_is_flat"][ends] & landscape["saddle_is_flat"][:, None]
    for row, side in np.argwhere(is_level):
        points = landscape["saddle_weights"][row], landscape["minimum_weights"][ends[row, side]]
        assert all(has_redundant_unit(weights, surface) for weights in points)
        outputs = [reference.compute_output(weights, surface.x) for weights in points]
        np.testing.assert_allclose(*outputs, atol=1e-5)
    return is_level


def check_points(surface, landscape):
    problem = (surface.x, surface.y, surface.activation)
    for weights, is_flat in zip(
        landscape["saddle_weights"], landscape["saddle_is_flat"], strict=True
    ):
        assert is_saddle(weights, is_flat, surface), weights
    for weights in landscape["minimum_weights"][~landscape["minimum_is_flat"]]:
        assert reference.is_certified(
            weights, *problem[:2], surface.bound, surface.activation, surface.weight_decay
        )
    for kind in ("minimum", "saddle"):
        points = landscape[f"{kind}_weights"]
        losses = [reference.compute_loss(w, *problem, surface.weight_decay) for w in points]
        errors = [reference.compute_error(w, *problem) for w in points]
        assert landscape[f"{kind}_error"] == pytest.approx(errors, rel=1e-9, abs=1e-20)
        assert errors + landscape[f"{kind}_penalty"] == pytest.approx(losses, rel=1e-9, abs=1e-20)
    saddle_losses = landscape["saddle_error"] + landscape["saddle_penalty"]
    assert (
        saddle_losses * (1 + 1e-9) >= build_tree(landscape).level[landscape["saddle_ends"]].T
    ).all()
    assert (np.diff(landscape["minimum_error"]) >= 0).all()


@pytest.mark.parametrize(
    ("seeds", "points"), mark_slow_cases((range(6), 120), (range(100, 160), 300))
)
def test_passes_of_one_unit_match_watershed(seeds, points):
    tolerance, max_deviation, compared_count = 60 / points**2, 0, 0
    for seed in seeds:
        surface, landscape = explore_brownian(1, seed)
        tree = build_tree(landscape)
        explored, gridded = (
            np.column_stack([tree.level, tree.pass_level]),
            compute_watershed_passes(surface, points),
        )
        for actual, expected in ((explored, gridded), (gridded, explored)):
            for level, pass_level in actual[~(actual[:, 1] < actual[:, 0] * (1 + 2 * tolerance))]:
                deviations = np.abs(
                    np.nan_to_num(expected, nan=1) / np.nan_to_num([level, pass_level], nan=1) - 1
                )
                max_deviation = max(max_deviation, deviations.max(axis=1).min())
                compared_count += actual is explored and np.isfinite(pass_level)
    print(f"{compared_count} passes, {len(seeds)} targets, relative deviation {max_deviation:.1e}")
    assert max_deviation < tolerance
    assert compared_count >= len(seeds) / 2


SEED_CASES = mark_slow_cases(
    (3, range(2)),
    (1, range(100, 160)),
    (2, range(100, 130)),
    (3, range(200, 240)),
    (4, range(100, 103)),
    (5, range(100, 103)),
)


@pytest.mark.parametrize(("n", "seeds"), SEED_CASES)
def test_reference_certifies_every_saddle_and_minimum(n, seeds):
    for seed in seeds:
        check_points(*explore_brownian(n, seed))
    point_count = sum(explore_brownian(n, seed)[1]["saddle_points"] for seed in seeds)
    assert point_count > 0
    print(f"n = {n}: {point_count} saddle points")


@pytest.mark.parametrize(("n", "seeds"), SEED_CASES)
def test_flow_with_smaller_tolerance_confirms_ends(n, seeds):
    confirmed, expected = [], []
    for seed in seeds:
        surface, landscape = explore_brownian(n, seed)
        steps = np.array(
            [1e-3 * compute_unstable_mode(w, surface) for w in landscape["saddle_weights"]]
        )
        if len(steps):
            starts = np.concatenate(
                [landscape["saddle_weights"] + side * steps for side in (1, -1)]
            )
            keys = np.arange(len(starts), dtype=np.uint64)
            ends = surface.find_minima(fd.GradientFlow(tolerance=1e-4), starts, keys)
            reached = surface.compute_errors(ends.weights).reshape(2, -1).T
            stored = landscape["minimum_error"][landscape["saddle_ends"]]
            # An end with the saddle's own fit is reached at a constant loss, and not by the flow.
            is_level = find_level_ends(surface, landscape)
            in_order, swapped = (
                np.isclose(r, stored, 1e-8, 0) & ~is_level for r in (reached, reached[:, ::-1])
            )
            confirmed.extend(np.maximum(in_order.sum(axis=1), swapped.sum(axis=1)))
            expected.extend(2 - is_level.sum(axis=1))
    ends, all_fraction = sum(confirmed) / sum(expected), np.mean(np.equal(confirmed, expected))
    print(f"n = {n}: {ends:.1%} of ends, {len(confirmed)} points, all ends {all_fraction:.1%}")
    assert ends >= 0.95


@pytest.mark.parametrize(
    ("n", "seeds", "starts", "min_recall"),
    mark_slow_cases(
        (3, range(2), 2000, 0.95),
        (3, range(200, 240), 10_000, 0.98),
        (5, range(100, 103), 50_000, 0.95),
    ),
)
def test_landscape_contains_minima_of_uniform_multistart(n, seeds, starts, min_recall):
    is_found, is_connected = [], []
    for seed in seeds:
        surface, landscape = explore_brownian(n, seed)
        weights = np.random.default_rng(seed).uniform(-10, 10, (starts, 3 * n + 1))
        ends = surface.find_minima(fd.Newton(), weights, np.arange(starts, dtype=np.uint64))
        ends = ends.select_rows(ends.is_converged)
        errors = surface.compute_errors(ends.weights)
        errors = (
            fd.analysis.EndPoints.of(ends.weights, errors, surface.x, ends.status).distinct().error
        )
        is_found.extend(
            np.isclose(errors[:, None], landscape["minimum_error"], 1e-9, 0).any(axis=1)
        )
        is_connected.append(
            graph.label_components(landscape["minima_seen"], landscape["saddle_ends"]).max() == 0
        )
        assert is_connected[-1] == (landscape["status"] == ExplorationStatus.CONNECTED)
    print(f"n = {n}: {sum(is_found)}/{len(is_found)} minima, {np.mean(is_connected):.0%} connected")
    assert np.mean(is_found) >= min_recall
    assert n > 3 or np.mean(is_connected) >= 0.9


@pytest.mark.parametrize("weight_decay", [0.0, pytest.param(1e-5, marks=slow)])
@pytest.mark.parametrize("activation", reference.HIDDEN)
def test_all_activations_and_weight_decay_are_supported(activation, weight_decay):
    saddle_count = 0
    for seed in range(4 if weight_decay else 1):  # decay can leave a single accessible minimum
        surface, landscape = explore_brownian(
            2, seed, 400, activation=activation, weight_decay=weight_decay
        )
        check_points(surface, landscape)
        saddle_count += landscape["saddles_seen"]
    assert saddle_count > 0


@pytest.mark.parametrize(
    "options", [{"N": 4}, {"N": 1}, {"bound": 0.05}, {"bound": 60.0}, {"bound": 1e7}]
)
def test_extreme_problems_terminate_with_certified_points(options):
    surface, landscape = explore_brownian(2, 1, 300, **options)
    check_points(surface, landscape)
    assert landscape["minima_seen"] > 0


def test_points_are_distinct_and_degenerate_family_counts_once():
    surface, landscape = explore_brownian(3, 0)
    fits = np.array([reference.compute_output(w, surface.x) for w in landscape["saddle_weights"]])
    same_fit = np.abs(fits[:, None] - fits).max(axis=-1) < 1e-7
    family = landscape["saddle_family"]
    assert (same_fit == (family[:, None] == family)).all()
    assert landscape["saddles_seen"] == family.max() + 1
    extra_points = np.flatnonzero(np.diff(family) == 0) + 1
    assert landscape["saddle_is_flat"][extra_points].all()
    assert np.isin(extra_points, build_tree(landscape).pass_saddle).all()
    assert np.diff(landscape["minimum_error"]).min() > 1e-12


def test_saddle_with_dead_unit_is_degenerate_with_error_of_smaller_network():
    surface, landscape = explore_brownian(3, 0)
    smaller = map_landscape(dataclasses.replace(surface, n=2), 0, 0, 5000)
    has_dead_unit = (landscape["saddle_weights"][:, 6:9] == 0).any(axis=1)
    assert has_dead_unit.sum() > 3
    assert landscape["saddle_is_flat"][has_dead_unit].all()
    levels = landscape["saddle_error"][has_dead_unit, None]
    assert np.isclose(levels, smaller["minimum_error"], 1e-9, 0).any(axis=1).all()


@pytest.mark.parametrize(("n", "seeds"), mark_slow_cases((3, (0, 9)), (4, range(100, 103))))
def test_barrier_is_zero_if_and_only_if_a_unit_is_redundant(n, seeds):
    for seed in seeds:
        surface, landscape = explore_brownian(n, seed)
        tree, is_flat = build_tree(landscape), landscape["minimum_is_flat"]
        expected = [has_redundant_unit(w, surface) for w in landscape["minimum_weights"][is_flat]]
        assert any(expected)
        assert ((tree.pass_level - tree.level)[is_flat] < 1e-12).tolist() == expected
        assert landscape["status"] == ExplorationStatus.CONNECTED


@slow
@pytest.mark.parametrize(
    ("n", "seeds", "min_fraction"), [(4, range(100, 120), 0.95), (5, range(100, 105), 0.8)]
)
def test_most_landscapes_are_connected(n, seeds, min_fraction):
    landscapes = [explore_brownian(n, seed)[1] for seed in seeds]
    labels = [graph.label_components(g["minima_seen"], g["saddle_ends"]) for g in landscapes]
    fraction = np.mean([components.max() == 0 for components in labels])
    print(f"n = {n}: {fraction:.0%} of {len(seeds)} landscapes connected")
    assert fraction >= min_fraction


def test_budget_is_enforced_and_recorded():
    landscape = explore_brownian(3, 0, 150)[1]
    assert (landscape["searches"], landscape["status"]) == (150, ExplorationStatus.OUT_OF_BUDGET)
    assert 0 < landscape["failed_searches"] <= 150 - landscape["saddles_seen"]
    assert landscape["chance_of_new_saddle"] > 0.01
    assert landscape["saddles_unseen"] > 0


def test_stop_signal_interrupts_saddle_search():
    surface = make_brownian_surface(2, 0)
    surface.stop.set()
    with pytest.raises(fd.kernels.Stopped):
        surface.find_saddles(np.ones((5, 7)))


def test_constant_target_has_exact_fit():
    surface = dataclasses.replace(make_brownian_surface(2, 0), y=np.zeros(50))
    assert map_landscape(surface, 0, 0, 200)["minimum_error"][0] < 1e-12


def test_landscape_is_empty_if_no_descent_converges():
    surface = dataclasses.replace(make_brownian_surface(1, 0), y=np.full(25, 1e80))
    landscape = map_landscape(surface, 0, 0, 200)
    assert (landscape["minima_seen"], landscape["saddle_ends"].shape) == (0, (0, 2))
    assert landscape["failed_descents"] == landscape["descents"] > 0
