"""Double-double arithmetic: a number is the sum of a high and a low double, with 32 digits.

Every function takes scalars or lanes. The error of a sum is relative to its larger operand. In a
matrix, row i of double-doubles occupies row 2i with its high parts and row 2i + 1 with its low.
"""

from typing import Any

from fractaldist.kernels.compilation import jitable
from fractaldist.kernels.simd.lanes import fma, load, store
from fractaldist.kernels.simd.memory import Matrix, Pointer
from fractaldist.kernels.simd.vector_types import LANES

DoubleDouble = tuple[Any, Any]


@jitable
def add_exactly(a: Any, b: Any) -> DoubleDouble:
    """Knuth's two-sum. It also takes NumPy arrays."""
    total = a + b
    b_part = total - a
    return total, (a - (total - b_part)) + (b - b_part)


@jitable
def add(a: DoubleDouble, b: DoubleDouble) -> DoubleDouble:
    """a + b. It also takes NumPy arrays."""
    total, error = add_exactly(a[0], b[0])
    return add_exactly(total, error + (a[1] + b[1]))


@jitable
def scale(a: DoubleDouble, factor: Any) -> DoubleDouble:
    """a · factor, where `factor` is 0 or ± a power of two."""
    return a[0] * factor, a[1] * factor


@jitable
def multiply(a: DoubleDouble, b: DoubleDouble) -> DoubleDouble:
    product = a[0] * b[0]
    return product, fma(a[1], b[0], fma(a[0], b[1], fma(a[0], b[0], product * -1.0)))


@jitable
def accumulate_product(total: DoubleDouble, a: DoubleDouble, b: DoubleDouble) -> DoubleDouble:
    """total + a · b, without normalization. After cancellation, `add_exactly` restores that."""
    product = multiply(a, b)
    high, error = add_exactly(total[0], product[0])
    return high, total[1] + (error + product[1])


@jitable
def divide(a: DoubleDouble, b: DoubleDouble) -> DoubleDouble:
    quotient = a[0] / b[0]
    remainder = fma(quotient * -1.0, b[1], fma(quotient * -1.0, b[0], a[0]) + a[1])
    return add_exactly(quotient, remainder / b[0])


@jitable
def get_entry(matrix: Matrix, row: int, column: int) -> DoubleDouble:
    return matrix[2 * row][column], matrix[2 * row + 1][column]


@jitable
def set_entry(matrix: Matrix, row: int, column: int, value: DoubleDouble) -> None:
    matrix[2 * row][column], matrix[2 * row + 1][column] = value


@jitable
def load_entries(matrix: Matrix, row: int, column: int) -> DoubleDouble:
    return load(matrix[2 * row], column), load(matrix[2 * row + 1], column)


@jitable
def store_entries(matrix: Matrix, row: int, column: int, value: DoubleDouble) -> None:
    store(matrix[2 * row], column, value[0])
    store(matrix[2 * row + 1], column, value[1])


@jitable
def sum_lanes(value: DoubleDouble, scratch: Pointer) -> DoubleDouble:
    """The sum of the lanes. `scratch` holds 2 · `LANES` doubles."""
    store(scratch, 0, value[0])
    store(scratch, LANES, value[1])
    high = low = 0.0
    for lane in range(LANES):
        high, error = add_exactly(high, scratch[lane])
        low += error + scratch[LANES + lane]
    return add_exactly(high, low)
