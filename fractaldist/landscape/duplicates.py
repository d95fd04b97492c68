"""Move between a network with duplicate units and one with an idle unit, at a constant output.

A unit is idle if its output weight is 0. Both networks equal one with n − 1 units.
"""

import math

import numpy as np

from fractaldist.kernels.activations import ACTIVATIONS
from fractaldist.landscape.surface import LossSurface
from fractaldist.model.symmetry import WEIGHT_RESOLUTION
from fractaldist.schema import Floats


def merge_duplicate_unit(weights: Floats, surface: LossSurface) -> tuple[Floats, int] | None:
    """Transfer one unit's output weight to its duplicates, and return the result and that unit.

    The straight line to the result stays in the box, at a constant loss.
    Returns None if no unit allows that.
    """
    h, layout, merged = ACTIVATIONS[surface.activation], surface.layout, weights.copy()
    if surface.weight_decay or not layout.train_output_weights:
        return None
    hidden, (_, _, a, c) = weights[layout.unit_indices[:, :-1]], layout.split(merged)
    can_reflect = not h.linear and (layout.train_biases or not h.constant)
    for source in np.argsort(np.abs(a), kind="stable").tolist():
        is_equal, is_reflected = (
            np.abs(sign * hidden - hidden[source]).max(axis=1) < WEIGHT_RESOLUTION
            for sign in (1, -1)
        )
        is_reflected &= can_reflect & ~is_equal
        is_equal[source] = False
        transfers = a[source] * (is_equal + h.parity * is_reflected)
        capacities = (surface.bound - a * np.sign(transfers)) * (is_equal | is_reflected)
        if (total_capacity := math.fsum(capacities)) > abs(a[source]):
            fractions = capacities / total_capacity
            c += a[source] * h.constant * math.fsum(fractions[is_reflected])
            a += transfers * fractions
            a[source] = 0
            return (merged, source) if abs(c) <= surface.bound else None
    return None


def has_idle_unit(weights: Floats, surface: LossSurface) -> np.ndarray:
    """Return whether each row has an output weight of exactly 0, as a certified saddle may."""
    return (surface.layout.split(weights)[2] == 0).any(axis=-1)


def split_units(weights: Floats, surface: LossSurface) -> list[Floats]:
    """Make the idle unit of `weights` a duplicate of each other unit in turn.

    Each pair is returned with output weights of equal and of opposite signs. The curvature that
    separates the pair is proportional to their product, so at most one of the two is a minimum.
    """
    indices, a, splits = surface.layout.unit_indices, surface.layout.split(weights)[2], []
    idle = np.abs(a).argmin()
    for unit in np.flatnonzero(a):
        for idle_a in (a[unit] / 2, (a[unit] - math.copysign(surface.bound, a[unit])) / 2):
            split = weights.copy()
            split[indices[idle]] = weights[indices[unit]]
            split[indices[[idle, unit], -1]] = idle_a, a[unit] - idle_a
            splits.append(split)
    return splits
