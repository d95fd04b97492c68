"""A network with a variable number of units, and its residual on the samples.

Where the samples are far denser than any unit can resolve, bin means replace them. The loss then
omits the variance within the bins, which is nearly constant.
"""

import math
from typing import NamedTuple

import numpy as np

from fractaldist.kernels.compilation import ir_inlined, kernel
from fractaldist.kernels.objective.samples import (
    SampleLoss,
    allocate_sample_loss,
    evaluate,
    resize_samples,
)
from fractaldist.kernels.simd.lanes import load, pad_to_lanes, store
from fractaldist.kernels.simd.memory import Matrix, Pointer, allocate_aligned, replace_field
from fractaldist.kernels.simd.vector_types import LANES
from fractaldist.kernels.simd.vectors import axpy, copy, dot
from fractaldist.weight_layout import WeightLayout

# A unit's row is the weight vector of a network with that one unit and c = 0, and then _DISTANCE.
UNIT_LAYOUT = WeightLayout(1)
W, THETA, A = UNIT_LAYOUT.unit_indices[0].tolist()
_DISTANCE = UNIT_LAYOUT.size  # from the position of the last `select_nearest_units`

_MAX_WX_PER_BIN = 0.25  # the change in w x across an average bin, with |w| at the bound
_MIN_BINS, _MIN_BINS_PER_UNIT = 512, 64  # both exceed the points of a patch


class CandidateNetwork(NamedTuple):
    bound: float
    weight_decay: float
    units: Matrix
    """A row for each unit, in no particular order."""
    unit_count: Pointer
    bias: Pointer
    loss: Pointer
    y: Pointer
    target_variance: Pointer
    """The loss of the best constant."""
    residual: Pointer
    trial_residual: Pointer
    cumulative_residual: Pointer
    """Exclusive prefix sums, so that the mean over a range of samples costs one subtraction."""
    cumulative_squares: Pointer
    """The same for the squared residual."""
    unit_evaluator: SampleLoss
    """One unit on the samples, with y = 0, so that its residual is the unit's output."""


def allocate_candidate(
    max_units: int, N: int, activation: str, bound: float, weight_decay: float
) -> CandidateNetwork:
    y, residual, trial_residual = allocate_aligned(3, pad_to_lanes(N))
    return CandidateNetwork(
        bound=bound,
        weight_decay=weight_decay,
        units=allocate_aligned(max_units, LANES),
        unit_count=np.zeros(1, np.int64),
        bias=np.zeros(1),
        loss=np.zeros(1),
        y=y,
        target_variance=np.zeros(1),
        residual=residual,
        trial_residual=trial_residual,
        cumulative_residual=np.zeros(N + 1),
        cumulative_squares=np.zeros(N + 1),
        unit_evaluator=allocate_sample_loss(UNIT_LAYOUT, N, activation),
    )


@ir_inlined
def load_samples(network: CandidateNetwork, objective: SampleLoss) -> CandidateNetwork:
    """`network` on the samples of `objective`, or on the means of bins of equally many samples."""
    N, span = objective.N, objective.x[objective.N - 1] - objective.x[0]
    min_bin_count = max(_MIN_BINS, _MIN_BINS_PER_UNIT * objective.n)
    resolving_bin_count = span * network.bound / _MAX_WX_PER_BIN if span else 0.0
    bin_count = N // max(int(N / max(resolving_bin_count, min_bin_count)), 1)
    evaluator = resize_samples(network.unit_evaluator, bin_count)
    for index in range(bin_count):
        start, stop = index * N // bin_count, (index + 1) * N // bin_count
        x_sum = y_sum = 0.0
        for i in range(start, stop):
            x_sum, y_sum = x_sum + objective.x[i], y_sum + objective.y[i]
        evaluator.x[index], network.y[index] = x_sum / (stop - start), y_sum / (stop - start)
    return replace_field(network, "unit_evaluator", evaluator)


@kernel
def reset_candidate(network: CandidateNetwork, unit_count: int) -> None:
    """Start with `unit_count` units whose weights are all zero."""
    N = network.unit_evaluator.N
    store(network.trial_residual, (N - 1) & -LANES, 0.0)  # the padding
    for i in range(N):
        network.trial_residual[i] = -network.y[i]
    for unit in range(unit_count):
        network.units[unit][W] = network.units[unit][THETA] = network.units[unit][A] = 0.0
    network.unit_count[0], network.bias[0] = unit_count, 0.0
    _accept_trial(network)
    mean = network.cumulative_residual[N] / N
    network.target_variance[0] = network.loss[0] - mean * mean


@kernel
def add_outputs(
    evaluator: SampleLoss, units: Matrix, start: int, stop: int, sign: float, values: Pointer
) -> None:
    """Add `sign` times the outputs of units[start:stop], at the evaluator's x, to `values`."""
    for unit in range(start, stop):
        evaluate(evaluator, units[unit])
        axpy(sign, evaluator.residual, values, evaluator.N)


@kernel
def sum_unit_penalties(network: CandidateNetwork, units: Matrix, start: int, stop: int) -> float:
    squares = 0.0
    for unit in range(start, stop):
        for k in range(A + 1):
            squares += units[unit][k] * units[unit][k]
    return network.weight_decay * squares


@kernel
def try_replace_units(
    network: CandidateNetwork,
    old_count: int,
    new_units: Matrix,
    new_count: int,
    bias: float,
    max_increase: float,
) -> None:
    """Replace the last `old_count` units and the bias, if the loss rises by < `max_increase`."""
    evaluator, trial, stop = network.unit_evaluator, network.trial_residual, network.unit_count[0]
    start, N = stop - old_count, evaluator.N
    for i in range(N):
        trial[i] = network.residual[i] + (bias - network.bias[0])
    add_outputs(evaluator, network.units, start, stop, -1.0, trial)
    add_outputs(evaluator, new_units, 0, new_count, 1.0, trial)
    penalty = sum_unit_penalties(network, network.units, 0, start)
    penalty += sum_unit_penalties(network, new_units, 0, new_count)
    if not dot(trial, trial, N) / N + penalty - network.loss[0] < max_increase:
        return
    for unit in range(new_count):
        copy(new_units[unit], network.units[start + unit], LANES)
    network.unit_count[0], network.bias[0] = start + new_count, bias
    _accept_trial(network)


@kernel
def _accept_trial(network: CandidateNetwork) -> None:
    N, total, squares = network.unit_evaluator.N, 0.0, 0.0
    for i in range(N):
        residual = network.residual[i] = network.trial_residual[i]
        total, squares = total + residual, squares + residual * residual
        network.cumulative_residual[i + 1], network.cumulative_squares[i + 1] = total, squares
    penalty = sum_unit_penalties(network, network.units, 0, network.unit_count[0])
    network.loss[0] = squares / N + penalty


@kernel
def compute_centre(network: CandidateNetwork, unit: Pointer) -> float:
    """The x at which w x + θ = 0, clipped to the range of the samples."""
    x = network.unit_evaluator.x
    position = -unit[THETA] / unit[W] if unit[W] else 0.0
    return min(max(position, x[0]), x[network.unit_evaluator.N - 1])


@kernel
def select_nearest_units(network: CandidateNetwork, position: float, selected_count: int) -> float:
    """Selection-sort the units nearest to `position` into the last rows, the nearest last.

    Returns the distance to the nearest unit that is not selected.
    """
    units, count = network.units, network.unit_count[0]
    for unit in range(count):
        units[unit][_DISTANCE] = abs(compute_centre(network, units[unit]) - position)
    for row in range(count - 1, max(count - selected_count - 2, -1), -1):
        nearest = row
        for unit in range(row):
            if units[unit][_DISTANCE] < units[nearest][_DISTANCE]:
                nearest = unit
        swap_units(units, row, nearest)
    return units[count - selected_count - 1][_DISTANCE] if count > selected_count else math.inf


@kernel
def swap_units(units: Matrix, i: int, j: int) -> None:
    row = load(units[i], 0)
    store(units[i], 0, load(units[j], 0))
    store(units[j], 0, row)


@kernel
def find_error_quantile(network: CandidateNetwork, fraction: float) -> float:
    """The x to whose left lies `fraction` of the squared residual."""
    N, squares = network.unit_evaluator.N, network.cumulative_squares
    return network.unit_evaluator.x[max(bisect_left(squares, N, fraction * squares[N]) - 1, 0)]


@kernel
def bisect_left(sorted_values: Pointer, size: int, value: float) -> int:
    low, high = 0, size
    while low < high:
        middle = (low + high) // 2
        if sorted_values[middle] < value:
            low = middle + 1
        else:
            high = middle
    return low
