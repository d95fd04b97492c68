"""Solve a symmetric positive definite system in a subset of its unknowns, by LDLᵀ.

A small factorization is bound by the latency of its divisions, so rows are eliminated in blocks of
four, with the diagonal block in registers. A fixed unknown has 1/D = 0, which removes it with no
branch and no gather.
"""

from typing import NamedTuple

from numpy.typing import DTypeLike

from fractaldist.kernels.compilation import HAS_32_REGISTERS, inlined, kernel
from fractaldist.kernels.simd.lanes import (
    fma,
    get_width,
    load,
    minimum,
    pad_to_lanes,
    reduce_sum,
    store,
    zeros_like,
)
from fractaldist.kernels.simd.masks import Mask, is_any, where
from fractaldist.kernels.simd.memory import Matrix, Pointer, allocate_aligned, offset_pointer
from fractaldist.kernels.simd.vector_types import Lanes, Real

Block = tuple[Lanes, Lanes, Lanes, Lanes]
"""The same columns of four consecutive rows."""


class LDLFactor(NamedTuple):
    size: int
    free: Pointer
    """1 for a free unknown, and 0 for a fixed one."""
    upper: Matrix
    """DLᵀ. Entries left of the diagonal are undefined."""
    multipliers: Matrix
    """−Lᵀ, also undefined left of the diagonal."""
    inverse_pivots: Pointer


def allocate_factor(size: int, dtype: DTypeLike = float) -> LDLFactor:
    free, inverse_pivots = allocate_aligned(2, pad_to_lanes(size), dtype=dtype)
    upper, multipliers = allocate_aligned(2, pad_to_lanes(size), pad_to_lanes(size), dtype=dtype)
    return LDLFactor(size, free, upper, multipliers, inverse_pivots)


@kernel
def _invert_pivot(pivot: Real, free: Real) -> Real:
    """1/pivot, 0 for a fixed unknown, and negative if the pivot is not positive."""
    return where(free > 0, where(pivot > 0, 1 / pivot, -1.0), 0.0)


@kernel
def factorize(factor: LDLFactor, matrix: Matrix, scale: float, shift: Real) -> Mask:
    """Factorize an upper triangle whose diagonal d is read as scale · d + shift.

    Returns whether that matrix is positive definite. Its rows must be padded like its columns.
    """
    size, free, upper, multipliers, inverse = factor
    width, min_inverse = get_width(free), 0.0
    for a in range(0, size, 4):
        b, c, d = a + 1, a + 2, a + 3
        source = matrix
        if a:
            _eliminate_earlier_rows(factor, matrix, a)
            source = upper
        aa = source[a][a] + fma(scale - 1, matrix[a][a], shift)
        bb = source[b][b] + fma(scale - 1, matrix[b][b], shift)
        cc = source[c][c] + fma(scale - 1, matrix[c][c], shift)
        dd = source[d][d] + fma(scale - 1, matrix[d][d], shift)
        ab, ac, ad = source[a][b], source[a][c], source[a][d]
        bc, bd, cd = source[b][c], source[b][d], source[c][d]
        inverse_a = _invert_pivot(aa, free[a])
        ba, ca, da = -ab * inverse_a, -ac * inverse_a, -ad * inverse_a
        bc, bd, cd = fma(ba, ac, bc), fma(ba, ad, bd), fma(ca, ad, cd)
        inverse_b = _invert_pivot(fma(ba, ab, bb), free[b])
        cb, db = -bc * inverse_b, -bd * inverse_b
        cd = fma(cb, bd, cd)
        inverse_c = _invert_pivot(fma(cb, bc, fma(ca, ac, cc)), free[c])
        dc = -cd * inverse_c
        inverse_d = _invert_pivot(fma(dc, cd, fma(db, bd, fma(da, ad, dd))), free[d])
        min_block_inverse = minimum(minimum(inverse_a, inverse_b), minimum(inverse_c, inverse_d))
        min_inverse = minimum(min_block_inverse, min_inverse)
        if not is_any(min_inverse >= 0):
            break
        inverse[a], inverse[b], inverse[c], inverse[d] = inverse_a, inverse_b, inverse_c, inverse_d
        for j in range(a & -width, size, width):
            row_a = load(source[a], j)
            row_b = fma(ba, row_a, load(source[b], j))
            row_c = fma(cb, row_b, fma(ca, row_a, load(source[c], j)))
            row_d = fma(dc, row_c, fma(db, row_b, fma(da, row_a, load(source[d], j))))
            _store_block((row_a, row_b, row_c, row_d), upper, a, j)
            store(multipliers[a], j, row_a * -inverse_a)
            store(multipliers[b], j, row_b * -inverse_b)
            store(multipliers[c], j, row_c * -inverse_c)
            store(multipliers[d], j, row_d * -inverse_d)
    return min_inverse >= 0


@inlined
def _eliminate_earlier_rows(factor: LDLFactor, matrix: Matrix, a: int) -> None:
    """Set rows a to a + 3 of `factor.upper` to those of `matrix`, updated by all earlier rows.

    This left-looking order keeps the sums in registers, for two blocks at once if they fit.
    """
    size, width, j = factor.size, get_width(factor.free), a & -get_width(factor.free)
    while HAS_32_REGISTERS and j + width < size:
        block, next_block = _load_block(matrix, a, j), _load_block(matrix, a, j + width)
        for k in range(a):
            block = _update_block(block, factor, k, a, j)
            next_block = _update_block(next_block, factor, k, a, j + width)
        _store_block(block, factor.upper, a, j)
        _store_block(next_block, factor.upper, a, j + width)
        j += 2 * width
    while j < size:
        block = _load_block(matrix, a, j)
        for k in range(a):
            block = _update_block(block, factor, k, a, j)
        _store_block(block, factor.upper, a, j)
        j += width


@inlined
def _update_block(block: Block, factor: LDLFactor, k: int, a: int, j: int) -> Block:
    m, row = offset_pointer(factor.multipliers[k], a), load(factor.upper[k], j)
    return (
        fma(m[0], row, block[0]),
        fma(m[1], row, block[1]),
        fma(m[2], row, block[2]),
        fma(m[3], row, block[3]),
    )


@inlined
def _load_block(rows: Matrix, a: int, j: int) -> Block:
    return load(rows[a], j), load(rows[a + 1], j), load(rows[a + 2], j), load(rows[a + 3], j)


@inlined
def _store_block(block: Block, rows: Matrix, a: int, j: int) -> None:
    store(rows[a], j, block[0])
    store(rows[a + 1], j, block[1])
    store(rows[a + 2], j, block[2])
    store(rows[a + 3], j, block[3])


@inlined
def solve_ldl(factor: LDLFactor, rhs: Pointer, solution: Pointer) -> None:
    """Forward and back substitution, which overwrites `rhs`. Fixed unknowns are set to 0."""
    size, _, _, m, inverse = factor
    width = get_width(rhs)
    store(solution, (size - 1) & -width, 0.0)  # clears any stale NaN from the padding
    for a in range(0, size, 4):
        b, c, d = a + 1, a + 2, a + 3
        ya = rhs[a]
        yb = fma(m[a][b], ya, rhs[b])
        yc = fma(m[b][c], yb, fma(m[a][c], ya, rhs[c]))
        yd = fma(m[c][d], yc, fma(m[b][d], yb, fma(m[a][d], ya, rhs[d])))
        for j in range((a + 4) & -width, size, width):
            partial = fma(yb, load(m[b], j), fma(ya, load(m[a], j), load(rhs, j)))
            store(rhs, j, fma(yd, load(m[d], j), fma(yc, load(m[c], j), partial)))
        solution[a], solution[b] = ya * inverse[a], yb * inverse[b]
        solution[c], solution[d] = yc * inverse[c], yd * inverse[d]
    for a in range((size - 1) & -4, -1, -4):
        b, c, d = a + 1, a + 2, a + 3
        sum_a = sum_b = sum_c = sum_d = zeros_like(rhs)
        next_vector = (d & -width) + width
        for j in range(next_vector, size, width):
            solved = load(solution, j)
            sum_a, sum_b = fma(load(m[a], j), solved, sum_a), fma(load(m[b], j), solved, sum_b)
            sum_c, sum_d = fma(load(m[c], j), solved, sum_c), fma(load(m[d], j), solved, sum_d)
        xa, xb = solution[a] + reduce_sum(sum_a), solution[b] + reduce_sum(sum_b)
        xc, xd = solution[c] + reduce_sum(sum_c), solution[d] + reduce_sum(sum_d)
        for j in range(next_vector - 1, d, -1):
            xa, xb = fma(m[a][j], solution[j], xa), fma(m[b][j], solution[j], xb)
            xc, xd = fma(m[c][j], solution[j], xc), fma(m[d][j], solution[j], xd)
        xc = fma(m[c][d], xd, xc)
        xb = fma(m[b][c], xc, fma(m[b][d], xd, xb))
        xa = fma(m[a][b], xb, fma(m[a][c], xc, fma(m[a][d], xd, xa)))
        solution[a], solution[b], solution[c], solution[d] = xa, xb, xc, xd
