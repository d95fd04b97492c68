"""The products of the Jacobian's rows, in tiles that use each loaded value several times.

Every tile shape sums each product in the same order, so the shape changes no bit.
"""

from fractaldist.kernels.compilation import HAS_32_REGISTERS, inlined, kernel
from fractaldist.kernels.simd.lanes import accumulate_sums, fma, get_width, load, zeros_like
from fractaldist.kernels.simd.memory import Matrix, Pointer
from fractaldist.kernels.simd.vector_types import Lanes

# Eight registers of independent sums saturate a core's FMA units.
TILE_WIDTH = 4 if HAS_32_REGISTERS else 2
"""The rows after `size` that complete the last tile must be 0."""

_PANEL_SIZE = 256  # samples for which a tile's four rows stay in the L1 cache

HalfTile = tuple[Lanes, Lanes, Lanes, Lanes]
"""The sums of 2 × 2 products."""


@kernel
def add_products(
    rows: Matrix, size: int, N: int, supports: Pointer, first: int, last: int, gram: Matrix
) -> None:
    """Add (2/N) J_i · J_j at [i − first][j − first], for first ≤ i < last and i ≤ j < size."""
    factor, zero, width = 2 / N, zeros_like(rows[0]), get_width(rows[0])
    for panel in range(0, N, _PANEL_SIZE):
        for j in range(first, size, TILE_WIDTH):
            last_j = j + TILE_WIDTH - 2
            start = max(panel, min(supports[j & -2], supports[last_j & -2]))
            stop = min(panel + _PANEL_SIZE, max(supports[j | 1], supports[last_j | 1]))
            for i in range(first, min(last, j + TILE_WIDTH), 2):
                low, high = max(start, supports[i & -2]), min(stop, supports[i | 1])
                if low >= high:
                    continue
                left = right = (zero, zero, zero, zero)
                for k in range(low, high, width):
                    left = _accumulate_products(left, rows, i, j, k)
                    if TILE_WIDTH == 4:
                        right = _accumulate_products(right, rows, i, j + 2, k)
                row, next_row = gram[i - first], gram[i - first + 1]
                if TILE_WIDTH == 4:
                    sums = (
                        left[0],
                        left[1],
                        right[0],
                        right[1],
                        left[2],
                        left[3],
                        right[2],
                        right[3],
                    )
                    accumulate_sums(row, next_row, j - first, factor, sums)
                else:
                    accumulate_sums(row, next_row, j - first, factor, left)


@inlined
def _accumulate_products(sums: HalfTile, rows: Matrix, i: int, j: int, k: int) -> HalfTile:
    a0, a1, b0, b1 = load(rows[i], k), load(rows[i + 1], k), load(rows[j], k), load(rows[j + 1], k)
    return fma(a0, b0, sums[0]), fma(a0, b1, sums[1]), fma(a1, b0, sums[2]), fma(a1, b1, sums[3])
