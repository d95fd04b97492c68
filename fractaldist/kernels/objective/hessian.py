"""The upper triangle of the Hessian, (2/N) (JᵀJ + Σ ε ∇²O) + 2λ, at the point evaluated last."""

from fractaldist.kernels.compilation import inlined, kernel
from fractaldist.kernels.objective.gram import TILE_WIDTH, add_products
from fractaldist.kernels.objective.samples import (
    SampleLoss,
    fill_gradient,
    load_curvature_ratio,
    load_slope,
)
from fractaldist.kernels.simd.lanes import (
    fma,
    get_width,
    load,
    maximum,
    reduce_sum,
    store,
    zeros_like,
)
from fractaldist.kernels.simd.masks import is_any, where
from fractaldist.kernels.simd.memory import Matrix, Pointer
from fractaldist.kernels.simd.vector_types import LANES, Real
from fractaldist.kernels.solvers.quadratic import QuadraticModel

_MAX_DENSE_SAMPLES = 100  # up to this N, finding the supports costs more than it saves


@inlined
def fill_derivatives(
    objective: SampleLoss,
    weights: Pointer,
    residual_fraction: Real,
    use_linearized: bool,
    model: QuadraticModel,
    linear_hessian: Matrix,
) -> None:
    fill_gradient(objective, weights, model.gradient)
    fill_gauss_newton(objective, weights, linear_hessian, model.hessian)
    if is_any(residual_fraction > 0):
        residual = objective.linearized_residual if use_linearized else objective.residual
        _add_residual_terms(objective, residual, residual_fraction, model.hessian)


@inlined
def fill_linear_hessian(objective: SampleLoss, hessian: Matrix) -> None:
    """The block of (a, c), which depends only on the hidden weights."""
    _fill_gram_matrix(objective, objective.hidden_count, objective.size, hessian)
    _add_penalty_hessian(objective.weight_decay, hessian, objective.n)


@kernel
def _add_penalty_hessian(decay: float, hessian: Matrix, count: int) -> None:
    if decay:
        for k in range(count):
            hessian[k][k] += 2 * decay


@inlined
def fill_gauss_newton(
    objective: SampleLoss, weights: Pointer, linear_hessian: Matrix, hessian: Matrix
) -> None:
    """(2/N) JᵀJ + 2λ, given its block of (a, c)."""
    n, first = objective.n, objective.hidden_count
    for unit in range(n):
        fill_jacobian_rows(objective, unit, weights[first + unit])
        if objective.N > _MAX_DENSE_SAMPLES and objective.input_dim == 1 and get_width(weights) > 1:
            _find_support(objective, unit)
    _fill_gram_matrix(objective, 0, first, hessian)
    _add_penalty_hessian(objective.weight_decay, hessian, first)
    for i in range(n + 1):
        for j in range(i & -2, n + 1, 2):  # in pairs, or LLVM would call memcpy for a few values
            hessian[first + i][first + j] = linear_hessian[i][j]
            hessian[first + i][first + j + 1] = linear_hessian[i][j + 1]


@inlined
def fill_jacobian_rows(objective: SampleLoss, unit: int, a: float) -> None:
    d = objective.input_dim
    theta_row = objective.jacobian[(d + 1) * unit + d]
    for k in range(d):
        w_row, x = objective.jacobian[(d + 1) * unit + k], objective.inputs[k]
        for i in range(0, objective.N, get_width(x)):
            sensitivity = a * load_slope(objective, unit, i)
            store(w_row, i, sensitivity * load(x, i))
            store(theta_row, i, sensitivity)


@kernel
def _find_support(objective: SampleLoss, unit: int) -> None:
    """A sharp unit is saturated on most samples, which then add nothing to its products."""
    start, stop = 0, (objective.N + LANES - 1) & -LANES
    while start < stop and _is_saturated(objective, unit, start):
        _clear_rows(objective, unit, start)
        start += LANES
    while start < stop and _is_saturated(objective, unit, stop - LANES):
        stop -= LANES
        _clear_rows(objective, unit, stop)
    objective.supports[2 * unit], objective.supports[2 * unit + 1] = start, stop


@kernel
def _is_saturated(objective: SampleLoss, unit: int, start: int) -> bool:
    """Whether h′ and h″/2 are both negligible. At an extremum of h, only h′ is."""
    slope = abs(load_slope(objective, unit, start))
    ratio = abs(load_curvature_ratio(objective, unit, start))
    return is_any(reduce_sum(slope * maximum(ratio * 0.5, 1.0)) < objective.negligible_slope)


@kernel
def _clear_rows(objective: SampleLoss, unit: int, start: int) -> None:
    """JᵀJ stays positive semidefinite only if all products omit the same entries."""
    store(objective.jacobian[2 * unit], start, 0.0)
    store(objective.jacobian[2 * unit + 1], start, 0.0)


@inlined
def _add_residual_terms(
    objective: SampleLoss, residual: Pointer, fraction: Real, hessian: Matrix
) -> None:
    """(2/N) Σ ε ∇²O, after JᵀJ. It couples only the weights of one unit.

    A `fraction` below 1 scales the terms within (w, θ), and omits those with a.
    """
    rows, d, zero = objective.jacobian, objective.input_dim, zeros_like(residual)
    factor, mixed_factor = fraction * 2 / objective.N, where(fraction == 1, 2 / objective.N, 0.0)
    for unit in range(objective.n):
        first, a = (d + 1) * unit, objective.hidden_count + unit
        theta, theta_theta, theta_a = first + d, zero, zero
        for w in range(first, theta):
            for other in range(w, theta):
                # The loop is bound by latency, so repeating the sums with θ and a costs no time.
                ww = w_theta = theta_theta = w_a = theta_a = zero
                for i in range(0, objective.N, get_width(residual)):
                    x = load(objective.inputs[w - first], i)
                    product = load(residual, i) * load_curvature_ratio(objective, unit, i)
                    ww = fma(product * x, load(rows[other], i), ww)
                    w_theta = fma(product, load(rows[other], i), w_theta)
                    theta_theta = fma(product, load(rows[theta], i), theta_theta)
                    product = load(residual, i) * load_slope(objective, unit, i)
                    w_a, theta_a = fma(product, x, w_a), theta_a + product
                hessian[w][other] += factor * reduce_sum(ww)
                if other == w:
                    hessian[w][theta] += factor * reduce_sum(w_theta)
                    hessian[w][a] += mixed_factor * reduce_sum(w_a)
        hessian[theta][theta] += factor * reduce_sum(theta_theta)
        hessian[theta][a] += mixed_factor * reduce_sum(theta_a)


@inlined
def _fill_gram_matrix(objective: SampleLoss, first: int, last: int, gram: Matrix) -> None:
    """(2/N) J_i · J_j at [i − first][j − first], for first ≤ i < last, j ≥ i."""
    rows, size, N = objective.jacobian, objective.size, objective.N
    for i in range((last - first + 1) & -2):
        for j in range(0, (size - first + TILE_WIDTH - 1) & -TILE_WIDTH, get_width(rows[0])):
            store(gram[i], j, 0.0)
    add_products(rows, size, N, objective.supports, first, last, gram)
