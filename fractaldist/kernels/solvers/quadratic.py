"""The damped Newton step with bound constraints, by an active-set method."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from fractaldist.kernels.compilation import inlined, kernel
from fractaldist.kernels.simd.lanes import (
    copysign,
    fma,
    get_width,
    load,
    maximum,
    pad_to_lanes,
    store,
)
from fractaldist.kernels.simd.masks import Mask, gather, is_any, scatter, where
from fractaldist.kernels.simd.memory import Matrix, Pointer, allocate_aligned
from fractaldist.kernels.simd.vector_types import Real
from fractaldist.kernels.simd.vectors import axpy, dot
from fractaldist.kernels.solvers.cholesky import LDLFactor, allocate_factor, factorize, solve_ldl
from fractaldist.schema import Floats


class QuadraticModel(NamedTuple):
    """The model g·δ + δᵀHδ/2 of the change in the loss, and the memory to minimize it."""

    size: int
    nonlinear_count: int
    """The loss is exactly quadratic in the weights from this index on."""
    bound: float
    trainable: Pointer
    """1 for a weight that a step may change, and 0 for a fixed one."""
    gradient: Pointer
    hessian: Matrix
    """Only the upper triangle is stored."""
    step: Pointer
    factor: LDLFactor
    rhs: Pointer
    blocking: Pointer
    """The indices of the bounds that blocked the last step, in order, terminated by −1."""
    sensitivities: Matrix
    """For each blocking bound, the derivative of the step by its Lagrange multiplier."""


def allocate_model(
    size: int,
    bound: float,
    nonlinear_count: int,
    trainable: Floats | None = None,
    dtype: DTypeLike = float,
) -> QuadraticModel:
    width = pad_to_lanes(size)
    hessian, sensitivities = allocate_aligned(2, width, width, dtype=dtype)
    gradient, step, rhs, padded_trainable = allocate_aligned(4, width, dtype=dtype)
    padded_trainable[:size] = 1.0 if trainable is None else trainable
    return QuadraticModel(
        size,
        nonlinear_count,
        bound,
        padded_trainable,
        gradient,
        hessian,
        step,
        allocate_factor(size, dtype),
        rhs,
        allocate_aligned(size + 1, dtype=np.int64 if dtype is float else dtype),
        sensitivities,
    )


@kernel
def is_blocked(weight: Real, direction: Real, bound: float) -> Mask:
    """Whether `weight` is at a bound, and `direction` points out of the box."""
    return (abs(weight) >= bound) & (weight * direction > 0)


@inlined
def find_active_constraints(model: QuadraticModel, weights: Pointer) -> None:
    """Set `model.factor.free` to 1 for the trainable weights whose descent no bound blocks."""
    for i in range(model.size):
        is_active = is_blocked(weights[i], -model.gradient[i], model.bound)
        model.factor.free[i] = where(is_active, 0.0, model.trainable[i])


@kernel
def activate_weak_constraints(model: QuadraticModel, weights: Pointer, is_enabled: Mask) -> Mask:
    """Keep a weight at its bound if its inward gradient is below the interior weights' maximum.

    Off the bottom of a valley, the sign of such a component is unreliable. Freeing the weight can
    make the Hessian indefinite at every other step, which keeps the damping high. This negates the
    components in `model.gradient`, and returns whether there were any.
    """
    gradient, interior_norm = model.gradient, 0.0
    for i in range(model.size):
        slope = where(abs(weights[i]) < model.bound, abs(gradient[i]), 0.0)
        interior_norm = maximum(slope, interior_norm)
    was_activated = is_enabled & False
    for i in range(model.size):
        is_inward = is_blocked(weights[i], gradient[i], model.bound)
        is_weak = is_enabled & is_inward & (abs(gradient[i]) < interior_norm)
        gradient[i] = where(is_weak, -gradient[i], gradient[i])
        was_activated = was_activated | is_weak
    return was_activated


@inlined
def factorize_model(
    model: QuadraticModel, weights: Pointer, diagonal_scale: float, damping: Real
) -> Mask:
    """Factorize the free weights' Hessian, and return whether it is positive definite."""
    find_active_constraints(model, weights)
    return factorize(model.factor, model.hessian, diagonal_scale, damping)


@inlined
def solve_newton_step(
    model: QuadraticModel, weights: Pointer, diagonal_scale: float, damping: Real
) -> Mask:
    """Solve for the free weights' step, or return False if their Hessian is not definite."""
    find_active_constraints(model, weights)
    return solve_reduced_system(model, diagonal_scale, damping)


@inlined
def solve_reduced_system(model: QuadraticModel, diagonal_scale: float, damping: Real) -> Mask:
    """`solve_newton_step` with the active set that `model.factor.free` already has."""
    is_definite = factorize(model.factor, model.hessian, diagonal_scale, damping)
    if is_any(is_definite):
        _solve_factorized(model, is_definite)
    return is_definite


@inlined
def _solve_factorized(model: QuadraticModel, is_definite: Mask) -> None:
    for j in range(0, model.size, get_width(model.rhs)):
        store(model.rhs, j, where(is_definite, -load(model.gradient, j), 0.0))
    solve_ldl(model.factor, model.rhs, model.step)


@inlined
def solve_box_step(model: QuadraticModel, weights: Pointer, damping: Real, end: Pointer) -> Real:
    """Step from `weights` to `end` by (H + damping) δ = −g, within the bounds.

    Returns the predicted reduction of the loss, or NaN, without a step, if H + damping is not
    positive definite.
    """
    is_definite = factorize_model(model, weights, 1.0, damping)
    if not is_any(is_definite):
        return math.nan
    return solve_factorized_box_step(model, weights, damping, end, is_definite)


@kernel
def solve_factorized_box_step(
    model: QuadraticModel, weights: Pointer, damping: Real, end: Pointer, is_definite: Mask
) -> Real:
    """`solve_box_step` after `factorize_model`, whose result is `is_definite`.

    While the step is infeasible, the first bound that it crosses joins the active set, and the
    other weights are solved for again. Clipping instead would leave the bottom of a narrow valley.
    """
    size, bound, step = model.size, model.bound, model.step
    _solve_factorized(model, is_definite)
    reduction = -dot(model.gradient, step, size) / 2
    model.blocking[0] = -1
    for count in range(size):
        index = _find_blocking_bound(model, weights)
        if not is_any(index >= 0):
            break
        step_to_bound = copysign(bound, gather(step, index)) - gather(weights, index)
        reduction = reduction - _add_constraint(model, count, index, step_to_bound)
    for i in range(size):
        # A blocked weight reaches its bound only within rounding, but must equal it to be active.
        weight = weights[i] + step[i]
        end[i] = where(abs(weight) > bound * (1 - 1e-15), copysign(bound, weight), weight)
    return where(is_definite, fma(damping / 2, dot(step, step, size), reduction), math.nan)


@inlined
def _find_blocking_bound(model: QuadraticModel, weights: Pointer) -> Real:
    """The index of the first bound that `model.step` crosses beyond rounding, or −1."""
    index, min_step_size, step = -1, math.inf, model.step
    for i in range(model.size):
        is_infeasible = abs(weights[i] + step[i]) > model.bound * (1 + 1e-15)
        if is_any(is_infeasible):
            step_size = (copysign(model.bound, step[i]) - weights[i]) / step[i]
            is_first = is_infeasible & (step_size < min_step_size)
            index = where(is_first, i, index)
            min_step_size = where(is_first, step_size, min_step_size)
    return index


@inlined
def solve_constrained(model: QuadraticModel, solution: Pointer) -> None:
    """Solve the last step's system for `model.rhs`, with its blocking bounds active."""
    solve_ldl(model.factor, model.rhs, solution)
    for k in range(model.size):
        sensitivity, index = model.sensitivities[k], model.blocking[k]
        if not is_any(index >= 0):
            break
        multiplier = -gather(solution, index) / gather(sensitivity, index)
        axpy(where(index >= 0, multiplier, 0.0), sensitivity, solution, model.size)
        scatter(solution, index, 0.0)


@kernel
def _add_constraint(model: QuadraticModel, count: int, index: Real, value: Real) -> Real:
    """Add step[index] = value to `count` earlier constraints, and return the model's increase.

    Its Lagrange multiplier is found with the existing factor, so it needs no factorization.
    """
    sensitivity = model.sensitivities[count]
    for j in range(0, model.size, get_width(model.rhs)):
        store(model.rhs, j, 0.0)
    scatter(model.rhs, index, 1.0)
    solve_constrained(model, sensitivity)
    compliance = gather(sensitivity, index)
    multiplier = where(index >= 0, (value - gather(model.step, index)) / compliance, 0.0)
    axpy(multiplier, sensitivity, model.step, model.size)
    scatter(model.step, index, value)
    model.blocking[count], model.blocking[count + 1] = index, -1
    return multiplier * multiplier * compliance / 2
