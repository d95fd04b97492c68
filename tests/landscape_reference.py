"""Landscapes for tests, and NumPy reference checks that are independent of the package."""

import functools
import hashlib

import numpy as np
import reference
from scipy import optimize

from fractaldist import kernels
from fractaldist.landscape.mapping import map_landscape
from fractaldist.landscape.surface import LossSurface


def make_brownian_surface(n, seed, N=None, bound=10.0, **options):
    N = N or 25 * n
    y = np.cumsum(np.random.default_rng([seed, n, N]).normal(size=N)) / np.sqrt(N)
    return LossSurface(n, np.linspace(-1, 1, N + 1)[1:], y, bound, **options)


@functools.cache
def explore_brownian(n, seed, budget=100_000, **options):
    surface = make_brownian_surface(n, seed, **options)
    return surface, map_landscape(surface, seed, 0, budget)


def compute_digest():
    hasher, x = hashlib.sha256(), np.arange(-29, 31) / 30
    for n, activation, weight_decay in ((3, "tanh", 0.0), (2, "gaussian", 1e-5), (1, "sine", 0.0)):
        y = kernels.draw_uniforms(kernels.derive_stream_keys(n), len(x))[0].cumsum() / 5
        landscape = map_landscape(LossSurface(n, x, y, 10.0, activation, weight_decay), 0, 0, 600)
        for name in sorted(landscape):
            hasher.update(np.asarray(landscape[name], float).tobytes())
    return hasher.hexdigest()[:16]


def compute_free_derivatives(weights, surface, min_multiplier=1e-15):
    problem = (surface.x, surface.y, surface.activation, surface.weight_decay)
    gradient = reference.compute_gradient(weights, *problem)
    is_free = ~(
        (np.abs(weights) == surface.bound) & (np.sign(weights) * gradient < -min_multiplier)
    )
    return (
        is_free,
        gradient[is_free],
        reference.compute_hessian(weights, *problem)[np.ix_(is_free, is_free)],
    )


def is_saddle(weights, is_flat, surface):
    """Check for a stationary point of index 1, which has a zero eigenvalue only if `is_flat`."""
    # A duplicate unit's a can be at the bound with a multiplier that is only the solver's residual.
    _, gradient, hessian = compute_free_derivatives(weights, surface, 1e-13 if is_flat else 1e-15)
    lowest, second = np.linalg.eigvalsh(hessian)[:2]
    if np.abs(weights).max() > surface.bound or lowest > -1e-11:
        return False
    if is_flat:
        return abs(second) < 1e-12 and np.abs(gradient).max() < 1e-10
    return second > 1e-14 and np.abs(np.linalg.solve(hessian, gradient)).max() < 1e-4


def compute_unstable_mode(weights, surface):
    is_free, _, hessian = compute_free_derivatives(weights, surface, 1e-13)
    direction = np.zeros(len(weights))
    direction[is_free] = np.linalg.eigh(hessian)[1][:, 0]
    return direction


def has_redundant_unit(weights, surface):
    """Whether n − 1 of the tanh units reproduce the output, with (a, c) inside the box.

    The output is linear in (a, c), so the straight line to those values has a constant loss.
    """
    w, theta = weights[: 2 * surface.n].reshape(2, -1)
    basis = np.column_stack([np.tanh(surface.x[:, None] * w + theta), np.ones(len(surface.x))])
    output, bounds = basis @ weights[2 * surface.n :], (-surface.bound, surface.bound)
    fits = (
        optimize.lsq_linear(np.delete(basis, unit, axis=1), output, bounds, "bvls", tol=1e-16)
        for unit in range(surface.n)
    )
    return any(np.abs(fit.fun).max() < 1e-6 for fit in fits)


def compute_watershed_passes(surface, points=200):
    """Return each basin's E and pass (NaN for the lowest) for one tanh unit, on a (w, θ) grid.

    w ≥ 0 suffices: (w, θ) and (−w, −θ) are equivalent, and w = 0 has the maximal E.
    """
    height = _minimize_over_output_weights(surface, points)
    index = np.arange(height.size).reshape(height.shape)
    pairs = [(index[1:], index[:-1]), (index[:, 1:], index[:, :-1])]
    pairs += [(index[1:, 1:], index[:-1, :-1]), (index[1:, :-1], index[:-1, 1:])]
    first, second = (np.concatenate([pair[side].ravel() for pair in pairs]) for side in (0, 1))
    order = np.argsort(height, axis=None)
    level, rank = height.ravel()[order], np.argsort(order)
    first, second, basin = rank[first], rank[second], np.arange(height.size)
    np.minimum.at(basin, np.maximum(first, second), np.minimum(first, second))
    while (basin != basin[basin]).any():
        basin = basin[basin]
    boundary_edges = np.flatnonzero(basin[first] != basin[second])
    boundary_edges = boundary_edges[np.argsort(np.maximum(first, second)[boundary_edges])]
    passes, parents = {0: np.nan}, {}
    for edge in zip(first[boundary_edges].tolist(), second[boundary_edges].tolist(), strict=True):
        roots = [basin[side] for side in edge]
        while any(root in parents for root in roots):
            roots = [parents.get(root, root) for root in roots]
        if roots[0] != roots[1]:
            parents[max(roots)], passes[max(roots)] = min(roots), level[max(edge)]
    return np.column_stack([level[list(passes)], list(passes.values())])


def _minimize_over_output_weights(surface, points):
    L, y = surface.bound, surface.y
    w, theta = np.linspace(0, L, points + 1), np.linspace(-L, L, 2 * points + 1)
    h = np.tanh(w[:, None, None] * surface.x + theta[:, None])
    mean, variance, covariance = h.mean(-1), h.var(-1), h @ (y - y.mean()) / len(y)
    # The best (a, c) lies inside the box or on one of its four edges.
    candidates = [covariance / (variance + 1e-30), -L, L]
    candidates += [
        (covariance + mean * (y.mean() - c)) / (variance + mean**2 + 1e-30) for c in (-L, L)
    ]
    errors = []
    for a in (np.clip(a, -L, L) for a in candidates):
        c = y.mean() - a * mean
        errors.append(
            y.var() - 2 * a * covariance + a * a * variance + (c - np.clip(c, -L, L)) ** 2
        )
    return np.min(errors, axis=0)
