"""Starting points for searches. Adjacent minima mostly differ in one unit, so most change one.

Each function takes a minimum and a random stream key per row, and returns a start per row.
`LossSurface` resets the fixed weights of a start, and clips the others to the box.
"""

import numpy as np

from fractaldist import kernels
from fractaldist.landscape.surface import LossSurface
from fractaldist.schema import Floats


def perturb_unit(minima: Floats, keys: np.ndarray, surface: LossSurface) -> Floats:
    """Add noise to one unit's (w, θ), or with probability 1/2 centre it at a random x."""
    layout, rows, max_scale = surface.layout, np.arange(len(minima)), surface.weight_scale
    draws = kernels.draw_uniforms(keys, 5 + layout.input_dim)
    unit_draw, kind_draw, scale_draw, w_draw, theta_draw = draws[:, :5].T
    unit = _draw_index(layout.n, unit_draw)
    is_local, scale = kind_draw < 0, max_scale * (0.03 + 0.5 * scale_draw * scale_draw)
    sharpness = max_scale * np.minimum(0.65 + 0.55 * w_draw, 1)  # many minima have w at the bound
    if layout.input_dim == 1 and not layout.has_fixed_weights:  # reflection covers w < 0
        noise, direction = w_draw[:, None], np.ones((len(minima), 1))
    else:
        noise = draws[:, 5:]
        direction = noise / np.abs(noise).max(axis=1, keepdims=True)
    starts = minima.copy()
    w, theta = layout.get_hidden_matrix(starts), layout.split(starts)[1]
    w[rows, unit] = np.where(
        is_local[:, None], w[rows, unit] + scale[:, None] * noise, sharpness[:, None] * direction
    )
    theta[rows, unit] = np.where(
        is_local, theta[rows, unit] + scale * theta_draw, 1.2 * sharpness * theta_draw
    )
    return starts


def rescale_unit(minima: Floats, keys: np.ndarray, surface: LossSurface) -> Floats:
    """Multiply one unit's (w, θ) by 0.4 to 1.3, which changes its width and keeps its centre."""
    layout = surface.layout
    unit_draw, factor_draw = kernels.draw_uniforms(keys, 2).T
    indices = layout.unit_indices[_draw_index(layout.n, unit_draw), :-1]
    starts = minima.copy()
    starts[np.arange(len(minima))[:, None], indices] *= 0.85 + 0.45 * factor_draw[:, None]
    return starts


def perturb_network(minima: Floats, keys: np.ndarray, surface: LossSurface) -> Floats:
    """Add noise of up to 6% of `surface.weight_scale` to every unit's (w, θ)."""
    count = surface.layout.hidden_count
    draws = kernels.draw_uniforms(keys, count + 1)
    starts = minima.copy()
    starts[:, :count] += 0.03 * surface.weight_scale * (1 + draws[:, -1:]) * draws[:, :-1]
    return starts


def resample_unit(minima: Floats, keys: np.ndarray, surface: LossSurface) -> Floats:
    """Draw one unit's (w, θ, a) uniformly within ± `surface.weight_scale`."""
    layout = surface.layout
    draws = kernels.draw_uniforms(keys, layout.input_dim + 3)
    indices = layout.unit_indices[_draw_index(layout.n, draws[:, 0])]
    starts = minima.copy()
    np.put_along_axis(starts, indices, surface.weight_scale * draws[:, 1:], axis=1)
    return starts


def pair_units(minima: Floats, keys: np.ndarray, surface: LossSurface) -> Floats:
    """Move one unit next to another, and add ±`bound` to their output weights so that they cancel.

    Minima with such a pair have basins too narrow for the other perturbations to reach often.
    """
    layout, rows = surface.layout, np.arange(len(minima))
    draws = kernels.draw_uniforms(keys, layout.input_dim + 4)
    (unit_draw, partner_draw, sign_draw), w_draws = draws[:, :3].T, draws[:, 3:-1]
    unit = _draw_index(layout.n, unit_draw)
    partner = (unit + 1 + _draw_index(layout.n - 1, partner_draw)) % layout.n
    starts = minima.copy()
    w, (_, theta, a, _) = layout.get_hidden_matrix(starts), layout.split(starts)
    w[rows, unit] = w[rows, partner] * (1 + 0.1 * w_draws)
    theta[rows, unit] = theta[rows, partner] + 0.3 * draws[:, -1]
    a[rows, unit] = np.copysign(surface.bound, sign_draw)
    a[rows, partner] -= np.copysign(surface.bound, sign_draw)
    return starts


def resample_network(minima: Floats, keys: np.ndarray, surface: LossSurface) -> Floats:
    """Draw all weights uniformly within ± `surface.weight_scale`."""
    return kernels.draw_initial_weights(keys, surface.layout, surface.weight_scale)


def relocate_unit(
    points: Floats, units: np.ndarray, keys: np.ndarray, surface: LossSurface
) -> Floats:
    """Draw the (w, θ) of each row's entry in `units` uniformly within ± `surface.weight_scale`."""
    indices = surface.layout.unit_indices[units, :-1]
    starts = points.copy()
    draws = kernels.draw_uniforms(keys, indices.shape[1])
    np.put_along_axis(starts, indices, surface.weight_scale * draws, axis=1)
    return starts


def _draw_index(count: int, uniform: Floats) -> np.ndarray:
    """Map uniform numbers in [−1, 1) to indices below `count`."""
    return ((uniform + 1) / 2 * count).astype(int)
