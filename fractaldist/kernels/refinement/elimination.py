"""The Newton step of an expansion, by a double-double LDLᵀ factorization.

The gradient is the last column of the matrix, so the elimination also substitutes forward, and its
Schur complement gives the multipliers of the held weights. Back substitution is in float64, since
the factor's condition number is only the square root of the Hessian's.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fractaldist.kernels.compilation import entry_point, kernel
from fractaldist.kernels.simd.double_double import (
    accumulate_product,
    add,
    add_exactly,
    divide,
    get_entry,
    load_entries,
    scale,
    set_entry,
    store_entries,
)
from fractaldist.kernels.simd.lanes import fma, pad_to_lanes
from fractaldist.kernels.simd.memory import Matrix, allocate_aligned, borrow
from fractaldist.kernels.simd.vector_types import LANES
from fractaldist.schema import Floats


class NewtonStep(NamedTuple):
    step: Floats
    slopes: Floats
    """g + H · step for each held weight, and 0 for the others."""
    reduction: float
    """−g · step − stepᵀ H step / 2, where H includes the shifts of its diagonal."""


def solve_newton_system(
    expansion: Floats, free: NDArray[np.bool_], shifts: Floats, held_step: Floats | None = None
) -> NewtonStep | None:
    """Minimize the expansion in the `free` weights, with `shifts` added to the Hessian's diagonal.

    The other weights change by `held_step`, or else by 0. Returns None unless the Hessian of the
    free weights is positive definite.
    """
    size = len(free)
    order = np.concatenate([np.flatnonzero(free), np.flatnonzero(~free), [size]])
    step, slopes = np.zeros((2, size + 1))
    step[:size], step[size] = 0.0 if held_step is None else held_step, 1.0
    factor = allocate_aligned(2 * (size + 2), pad_to_lanes(size + 1) | LANES)
    reduction = _solve_system(expansion, order, int(free.sum()), shifts, factor, step, slopes)
    return None if math.isnan(reduction) else NewtonStep(step[:size], slopes[:size], reduction)


@entry_point
def _solve_system(
    owned_expansion: Any,
    owned_order: Any,
    free_count: int,
    owned_shifts: Any,
    owned_factor: Any,
    owned_step: Any,
    owned_slopes: Any,
) -> float:
    """Fill the step and the slopes. Return the reduction, or NaN if a pivot is not positive."""
    expansion, order, shifts = borrow(owned_expansion), borrow(owned_order), borrow(owned_shifts)
    factor, step, slopes = borrow(owned_factor), borrow(owned_step), borrow(owned_slopes)
    count = len(owned_order)
    for i in range(count):
        if i < count - 1:  # the corner stays 0, so that it receives only the change in the loss
            row = order[i]
            set_entry(factor, i, i, add(get_entry(expansion, row, row), (shifts[row], 0.0)))
            for j in range(i + 1, count):
                entry = get_entry(expansion, min(row, order[j]), max(row, order[j]))
                set_entry(factor, i, j, entry)
        _eliminate_row(factor, i, min(i, free_count), count)
        if i < free_count and not factor[2 * i][i] > 0:
            return math.nan
    reduction = 0.0
    for i in range(count - 1, -1, -1):
        total = 0.0
        for j in range(min(i + 1, free_count), count):
            total = fma(factor[2 * min(i, j)][max(i, j)], step[order[j]], total)
        if i < free_count:
            step[order[i]] = -total / factor[2 * i][i]
        else:
            slopes[order[i]] = total
            reduction -= total * step[order[i]] / 2
    return reduction


@kernel
def _eliminate_row(factor: Matrix, row: int, pivot_count: int, count: int) -> None:
    """Subtract multiples of the first `pivot_count` rows of DLᵀ. Row `count` is scratch space."""
    for k in range(pivot_count):
        multiple = divide(get_entry(factor, k, row), get_entry(factor, k, k))
        set_entry(factor, count, k, scale(multiple, -1.0))
    for j in range(row & -LANES, count, LANES):
        total = load_entries(factor, row, j)
        for k in range(pivot_count):
            total = accumulate_product(
                total, load_entries(factor, k, j), get_entry(factor, count, k)
            )
        store_entries(factor, row, j, add_exactly(total[0], total[1]))
