"""The loss on more samples than a Jacobian should hold, as a weighted mean of `SampleLoss` chunks.

Every operation evaluates each chunk again, so memory has no term in size × N. Each chunk's loss
includes the penalty, and their weights sum to 1.
"""

import math
from typing import NamedTuple

from fractaldist.kernels.compilation import inlined, kernel, register_kernels
from fractaldist.kernels.objective import hessian, samples
from fractaldist.kernels.objective.samples import SampleLoss, allocate_sample_loss
from fractaldist.kernels.simd.lanes import pad_to_lanes, store
from fractaldist.kernels.simd.memory import (
    Matrix,
    Pointer,
    allocate_aligned,
    offset_pointer,
    replace_field,
)
from fractaldist.kernels.simd.vector_types import LANES
from fractaldist.kernels.simd.vectors import axpy, copy, copy_unpadded, dot
from fractaldist.kernels.solvers import interface
from fractaldist.kernels.solvers.quadratic import QuadraticModel
from fractaldist.weight_layout import WeightLayout

# Both constants determine the order of sums, and so the results' bits.
_MAX_JACOBIAN_ENTRIES = 2**24  # 128 MiB
_CHUNK_SIZE = 1024


class ChunkedLoss(NamedTuple):
    size: int
    n: int
    N: int
    weight_decay: float
    x: Pointer
    """(point, input), in row-major order."""
    y: Pointer
    linearized_residual: Pointer
    last_weights: Pointer
    """The point evaluated last."""
    chunk: SampleLoss
    chunk_vector: Pointer
    chunk_hessian: Matrix
    chunk_linear_hessian: Matrix


def needs_chunks(layout: WeightLayout, N: int) -> bool:
    """Whether to use a `ChunkedLoss`. With one input, sketches make a `SampleLoss` far faster."""
    return layout.input_dim > 1 and layout.size * N > _MAX_JACOBIAN_ENTRIES


def allocate_chunked_loss(
    layout: WeightLayout, N: int, activation: str, weight_decay: float = 0.0
) -> ChunkedLoss:
    width, linear_width = pad_to_lanes(layout.size), pad_to_lanes(layout.linear_count)
    y, linearized_residual = allocate_aligned(2, pad_to_lanes(N))
    last_weights, chunk_vector = allocate_aligned(2, width)
    return ChunkedLoss(
        size=layout.size,
        n=layout.n,
        N=N,
        weight_decay=float(weight_decay),
        x=allocate_aligned(N * layout.input_dim),
        y=y,
        linearized_residual=linearized_residual,
        last_weights=last_weights,
        chunk=allocate_sample_loss(layout, min(N, _CHUNK_SIZE), activation, weight_decay),
        chunk_vector=chunk_vector,
        chunk_hessian=allocate_aligned(width, width),
        chunk_linear_hessian=allocate_aligned(linear_width, linear_width),
    )


@kernel
def _load_target(objective: ChunkedLoss, x: Pointer, y: Pointer) -> None:
    copy_unpadded(x, objective.x, objective.N * objective.chunk.input_dim)
    copy_unpadded(y, objective.y, objective.N)


@kernel
def _load_batch(
    objective: ChunkedLoss, indices: Pointer, count: int, buffer: ChunkedLoss
) -> ChunkedLoss:
    d = objective.chunk.input_dim
    for i in range(count):
        buffer.y[i] = objective.y[indices[i]]
        for k in range(d):
            buffer.x[i * d + k] = objective.x[indices[i] * d + k]
    return replace_field(buffer, "N", count)


@kernel
def _evaluate_chunk(
    objective: ChunkedLoss, weights: Pointer, start: int
) -> tuple[SampleLoss, float, float]:
    """The chunk that begins at sample `start`, its fraction of the samples, and its loss."""
    chunk = samples.resize_samples(objective.chunk, min(objective.N - start, _CHUNK_SIZE))
    samples.reset_supports(chunk)
    x = offset_pointer(objective.x, start * chunk.input_dim)
    samples.load_target(chunk, x, offset_pointer(objective.y, start))
    residual = offset_pointer(objective.linearized_residual, start)
    chunk = replace_field(chunk, "linearized_residual", residual)
    return chunk, chunk.N / objective.N, samples.evaluate(chunk, weights)


@kernel
def _accumulate_vector(
    start: int, sample_fraction: float, part: Pointer, total: Pointer, size: int
) -> None:
    """total += sample_fraction · part. The chunk whose `start` is 0 first clears `total`."""
    if not start:
        for i in range(0, size, LANES):
            store(total, i, 0.0)
    axpy(sample_fraction, part, total, size)


@kernel
def _accumulate_matrix(
    start: int, sample_fraction: float, part: Matrix, total: Matrix, size: int
) -> None:
    for row in range(size):
        _accumulate_vector(start, sample_fraction, part[row], total[row], size)


@kernel
def _evaluate(objective: ChunkedLoss, weights: Pointer) -> float:
    copy_unpadded(weights, objective.last_weights, objective.size)
    return _compute_error(objective, weights) + samples.compute_penalty(objective.chunk, weights)


@kernel
def _compute_error(objective: ChunkedLoss, weights: Pointer) -> float:
    # Kahan's summation keeps the rounding error within the solvers' estimate for any N.
    squares = compensation = 0.0
    for start in range(0, objective.N, _CHUNK_SIZE):
        chunk = _evaluate_chunk(objective, weights, start)[0]
        term = dot(chunk.residual, chunk.residual, chunk.N) - compensation
        total = squares + term
        squares, compensation = total, (total - squares) - term
    return squares / objective.N


@kernel
def _fill_gradient(objective: ChunkedLoss, weights: Pointer, gradient: Pointer) -> None:
    for start in range(0, objective.N, _CHUNK_SIZE):
        chunk, sample_fraction, _ = _evaluate_chunk(objective, weights, start)
        samples.fill_gradient(chunk, weights, objective.chunk_vector)
        _accumulate_vector(start, sample_fraction, objective.chunk_vector, gradient, objective.size)


@kernel
def _fill_derivatives(
    objective: ChunkedLoss,
    weights: Pointer,
    residual_fraction: float,
    use_linearized: bool,
    model: QuadraticModel,
    linear_hessian: Matrix,
) -> None:
    """`linear_hessian` is already a mean over all chunks, so it is copied and not recomputed."""
    part = replace_field(model, "gradient", objective.chunk_vector)
    part = replace_field(part, "hessian", objective.chunk_hessian)
    for start in range(0, objective.N, _CHUNK_SIZE):
        chunk, sample_fraction, _ = _evaluate_chunk(objective, weights, start)
        hessian.fill_derivatives(
            chunk, weights, residual_fraction, use_linearized, part, linear_hessian
        )
        _accumulate_vector(start, sample_fraction, part.gradient, model.gradient, model.size)
        _accumulate_matrix(start, sample_fraction, part.hessian, model.hessian, model.size)
    first = objective.chunk.hidden_count
    for row in range(first, model.size):  # without the rounding errors of the sum
        copy_unpadded(part.hessian[row], model.hessian[row], model.size)


@kernel
def _fill_linear_hessian(objective: ChunkedLoss, total: Matrix) -> None:
    for start in range(0, objective.N, _CHUNK_SIZE):
        chunk, sample_fraction, _ = _evaluate_chunk(objective, objective.last_weights, start)
        hessian.fill_linear_hessian(chunk, objective.chunk_linear_hessian)
        _accumulate_matrix(
            start, sample_fraction, objective.chunk_linear_hessian, total, objective.n + 1
        )


@kernel
def _fill_linear_gradient(objective: ChunkedLoss, weights: Pointer, gradient: Pointer) -> None:
    part, count = objective.chunk_vector, objective.n + 1
    store(part, (count - 1) & -LANES, 0.0)  # the padding
    for start in range(0, objective.N, _CHUNK_SIZE):
        chunk, sample_fraction, _ = _evaluate_chunk(objective, weights, start)
        samples.fill_linear_gradient(chunk, weights, part)
        _accumulate_vector(start, sample_fraction, part, gradient, count)


@kernel
def _compute_curvature(objective: ChunkedLoss, weights: Pointer, direction: Pointer) -> float:
    curvature = 0.0
    for start in range(0, objective.N, _CHUNK_SIZE):
        chunk, sample_fraction, _ = _evaluate_chunk(objective, weights, start)
        curvature += sample_fraction * samples.compute_curvature(chunk, weights, direction)
    return curvature


@kernel
def _linearize_residual(objective: ChunkedLoss, weights: Pointer, step: Pointer) -> None:
    for start in range(0, objective.N, _CHUNK_SIZE):
        samples.linearize_residual(_evaluate_chunk(objective, weights, start)[0], weights, step)


@kernel
def _fill_acceleration_rhs(
    objective: ChunkedLoss, weights: Pointer, step: Pointer, rhs: Pointer
) -> bool:
    for start in range(0, objective.N, _CHUNK_SIZE):
        chunk, sample_fraction, _ = _evaluate_chunk(objective, weights, start)
        for unit in range(chunk.n):
            hessian.fill_jacobian_rows(chunk, unit, weights[chunk.hidden_count + unit])
        samples.fill_acceleration_rhs(chunk, weights, step, objective.chunk_vector)
        _accumulate_vector(start, sample_fraction, objective.chunk_vector, rhs, objective.size)
    return True


@kernel
def _build_path_sketch(
    objective: ChunkedLoss, buffer: ChunkedLoss, weights: Pointer, bound: float, tolerance: float
) -> tuple[ChunkedLoss, float]:
    """There is no sketch, so this only initializes the linearized residual."""
    copy_unpadded(weights, objective.last_weights, objective.size)
    for start in range(0, objective.N, _CHUNK_SIZE):
        chunk = _evaluate_chunk(objective, weights, start)[0]
        copy(chunk.residual, chunk.linearized_residual, chunk.N)
    return objective, math.inf


@inlined
def _zero_idle_units(objective: ChunkedLoss, weights: Pointer, tolerance: float) -> None:
    samples.zero_idle_units(objective.chunk, weights, tolerance)


register_kernels(
    ChunkedLoss,
    {
        interface.load_target: _load_target,
        interface.load_batch: _load_batch,
        interface.evaluate: _evaluate,
        interface.compute_error: _compute_error,
        interface.compute_zero_loss: samples.compute_zero_loss,
        interface.is_exact_fit: samples.is_exact_fit,
        interface.fill_gradient: _fill_gradient,
        interface.fill_derivatives: _fill_derivatives,
        interface.fill_linear_hessian: _fill_linear_hessian,
        interface.fill_linear_gradient: _fill_linear_gradient,
        interface.compute_curvature: _compute_curvature,
        interface.linearize_residual: _linearize_residual,
        interface.fill_acceleration_rhs: _fill_acceleration_rhs,
        interface.build_path_sketch: _build_path_sketch,
        interface.zero_idle_units: _zero_idle_units,
    },
)
