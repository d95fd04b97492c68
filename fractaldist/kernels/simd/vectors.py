"""Level-1 BLAS operations on vectors that are zero-padded to a multiple of `LANES`."""

from fractaldist.kernels.compilation import inlined, kernel
from fractaldist.kernels.simd.lanes import (
    clip,
    fma,
    get_width,
    load,
    maximum,
    reduce_sum,
    store,
    zeros_like,
)
from fractaldist.kernels.simd.memory import Pointer
from fractaldist.kernels.simd.vector_types import Real


@kernel
def copy(source: Pointer, destination: Pointer, size: int) -> None:
    for i in range(0, size, get_width(source)):
        store(destination, i, load(source, i))


@inlined
def copy_unpadded(source: Pointer, destination: Pointer, size: int) -> None:
    """`copy` from or to a vector that has no padding."""
    for i in range(size):
        destination[i] = source[i]


@kernel
def dot(a: Pointer, b: Pointer, size: int) -> Real:
    sums = zeros_like(a)
    for i in range(0, size, get_width(a)):
        sums = fma(load(a, i), load(b, i), sums)
    return reduce_sum(sums)


@kernel
def axpy(a: Real, x: Pointer, y: Pointer, size: int) -> None:
    """y += a · x"""
    for i in range(0, size, get_width(x)):
        store(y, i, fma(a, load(x, i), load(y, i)))


@kernel
def take_projected_step(
    start: Pointer, length: float, direction: Pointer, bound: float, end: Pointer, size: int
) -> None:
    """end = start + length · direction, clipped to ± bound."""
    for i in range(0, size, get_width(start)):
        store(end, i, clip(fma(length, load(direction, i), load(start, i)), bound))


@kernel
def compute_max_norm(vector: Pointer, size: int) -> Real:
    norm = 0.0
    for i in range(size):
        norm = maximum(abs(vector[i]), norm)
    return norm
