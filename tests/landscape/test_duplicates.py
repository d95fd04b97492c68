"""Merging and splitting units preserves the output, and stays in the box."""

import numpy as np
import pytest
import reference

from fractaldist.landscape.duplicates import has_idle_unit, merge_duplicate_unit, split_units
from fractaldist.landscape.surface import LossSurface

X = np.linspace(-1, 1, 9)


def make_network(signs, a, c=0.5):
    """Return one distinct unit, and copies of a second that are reflected by `signs`."""
    return np.array([3, *np.multiply(signs, 2), -1, *np.multiply(signs, 0.7), 4, *a, c], float)


def assert_same_output(first, second, activation="tanh"):
    outputs = [reference.compute_output(weights, X, activation) for weights in (first, second)]
    np.testing.assert_allclose(*outputs, atol=1e-12)


@pytest.mark.parametrize("activation", reference.HIDDEN)
def test_merge_preserves_output_inside_box(activation):
    rng, merge_count = np.random.default_rng(0), 0
    surface = LossSurface(4, X, X, 10.0, activation)
    for _ in range(40):
        weights = make_network(rng.choice([1, -1], 3), rng.uniform(-10, 10, 3), rng.uniform(-9, 9))
        if merge := merge_duplicate_unit(weights, surface):
            merged, unit = merge
            assert merged[8 + unit] == 0
            assert np.abs(merged).max() <= 10
            assert_same_output(weights, merged, activation)
            merge_count += 1
    assert merge_count > 20


@pytest.mark.parametrize(
    ("signs", "a", "can_merge"),
    [
        ([1, 1], [6, 3], True),
        ([1, 1], [6, 5], False),
        ([1, -1], [6, 5], True),
        ([1, -1], [6, -5], False),
        ([1, 1, 1], [6, 6, 6], True),
        ([1, 1, 1], [7, 7, 7], False),
    ],
)
def test_merge_needs_total_output_weight_within_bounds(signs, a, can_merge):
    surface = LossSurface(1 + len(a), X, X, 10.0)
    assert bool(merge_duplicate_unit(make_network(signs, a), surface)) == can_merge


def test_splits_preserve_output_with_both_signs():
    surface, weights = LossSurface(3, X, X, 10.0), np.array([3, 5, 2, -1, 1, 0.7, 9, 0, -2, 0.5])
    splits = np.array(split_units(weights, surface))
    assert has_idle_unit(weights, surface)
    assert not has_idle_unit(splits, surface).any()
    assert np.abs(splits).max() <= 10
    assert np.sign(splits[:, 7]).tolist() == [1, -1, -1, 1]
    for split in splits:
        assert_same_output(weights, split)
