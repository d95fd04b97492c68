"""What the first-order solvers share: minibatch gradients, and moving averages of them."""

import numpy as np

from fractaldist.kernels.compilation import inlined, kernel
from fractaldist.kernels.simd.lanes import fma
from fractaldist.kernels.simd.memory import Pointer, offset_pointer
from fractaldist.kernels.simd.vector_types import Lanes
from fractaldist.kernels.solvers.interface import evaluate_with_gradient, load_batch
from fractaldist.kernels.solvers.step_counter import STEP_COUNT
from fractaldist.kernels.solvers.workspace import Workspace
from fractaldist.kernels.streams import Key, derive_key, fill_permutation

MAX_LOSS = 1e100  # a descent stops here, while its weights are still finite

_FLUSH_OFFSET = 1e-100


@inlined
def fill_batch_gradient(work: Workspace, batch_size: int, incremental: bool) -> bool:
    """Fill `work.model.gradient` for the current step, or return False if the loss has diverged.

    Each epoch splits a new permutation of the samples into batches, of which the last may be
    smaller. A `batch_size` of 0, or of N or more, selects all samples. `incremental` selects the
    slower permutation, on which the stored results of ``Backprop(incremental=True)`` depend.
    """
    batch, N = work.objective, work.objective.N
    if 0 < batch_size < N:
        batch_count = (N + batch_size - 1) // batch_size
        epoch, batch_index = divmod(work.counter.state[STEP_COUNT] - 1, batch_count)
        if batch_index == 0:
            key = derive_key(work.key[0], -1 - epoch)
            if incremental:
                fill_permutation(key, work.sample_order, N)
            else:
                _fill_sample_order(key, work.sample_order, N)
        start = batch_index * batch_size
        indices = offset_pointer(work.sample_order, start)
        batch = load_batch(work.objective, indices, min(batch_size, N - start), work.batch)
    return evaluate_with_gradient(batch, work.weights, work.model.gradient) < MAX_LOSS


@kernel
def _fill_sample_order(key: Key, order: Pointer, size: int) -> None:
    """`fill_permutation` without its division, which can take as long as a small batch's gradient.

    Each half of a 64-bit draw is scaled to an index, with a relative bias below size / 2³².
    """
    bits, half = np.uint64(0), np.uint64(32)
    for i in range(size):
        bits = bits << half if i & 1 else derive_key(key, i >> 1)
        j = np.int64((bits >> half) * np.uint64(i + 1) >> half)
        order[i] = order[j]
        order[j] = i


@kernel
def update_average(average: Lanes, decay: float, increment: Lanes) -> Lanes:
    """decay · average + increment, rounded to a multiple of about 1e-116.

    The gradient of an inactive ReLU unit is exactly 0. Without the rounding, its average would
    decay to a subnormal number and stay there, which makes every operation on it far slower.
    """
    return fma(decay, average, increment) + _FLUSH_OFFSET - _FLUSH_OFFSET
