"""A subproblem of a few neighbouring units, whose size depends on neither n nor N.

Its target is the residual of the other units, which are frozen. Its points are dense in a window
around the units. Outside it they are the weighted means of increasingly large bins of samples,
which suffice for the units' smooth tails.

The window is rescaled to [−1, 1], so that Newton's method sees a small network in a small box. In
a large network's coordinates, a descent takes many times as many steps.
"""

import math
from typing import NamedTuple

from fractaldist.kernels import StopSignal
from fractaldist.kernels.compilation import kernel
from fractaldist.kernels.objective import allocate_objective_workspace
from fractaldist.kernels.objective.samples import (
    SampleLoss,
    allocate_sample_loss,
    get_unit,
    set_unit,
)
from fractaldist.kernels.search.candidate import (
    THETA,
    UNIT_LAYOUT,
    A,
    CandidateNetwork,
    W,
    add_outputs,
    bisect_left,
    sum_unit_penalties,
)
from fractaldist.kernels.simd.lanes import pad_to_lanes
from fractaldist.kernels.simd.memory import Matrix, Pointer, allocate_aligned, replace_field
from fractaldist.kernels.simd.vector_types import LANES
from fractaldist.kernels.solvers.step_counter import allocate_counter
from fractaldist.kernels.solvers.workspace import Workspace
from fractaldist.weight_layout import WeightLayout

_TAIL_POINTS = 8  # on each side of the window
_MIN_BOUND = 10.0  # rescaling divides the bound, which also applies to a and c
_MIN_SCALE_FACTOR = 1.5  # a smaller scale_factor does not justify losing the exact bounds of θ


class Patch(NamedTuple):
    work: Workspace
    is_global: bool
    """Whether the patch is the entire network."""
    unit_evaluator: SampleLoss
    """One unit at the patch's points, in the network's coordinates."""
    outputs: Pointer
    units: Matrix
    """The patch's units, as rows of a `CandidateNetwork`."""


class Frame(NamedTuple):
    """A patch's coordinates: x − origin and the loss are both multiplied by `scale_factor`."""

    origin: float
    scale_factor: float


def allocate_patch(
    n: int,
    is_global: bool,
    point_count: int,
    activation: str,
    bound: float,
    weight_decay: float,
    stop: StopSignal,
) -> Patch:
    layout = WeightLayout(n)
    counter = allocate_counter(layout.size, 10**6, stop)
    return Patch(
        work=allocate_objective_workspace(
            layout, point_count, activation, bound, counter, weight_decay
        ),
        is_global=is_global,
        unit_evaluator=allocate_sample_loss(UNIT_LAYOUT, point_count, activation),
        outputs=allocate_aligned(pad_to_lanes(point_count)),
        units=allocate_aligned(n, LANES),
    )


@kernel
def choose_frame(network: CandidateNetwork, selected_count: int, low: float, high: float) -> Frame:
    """Rescale the window [low, high] as far as keeps the selected units within the bounds."""
    origin, max_abs_weight = (low + high) / 2, _MIN_BOUND
    for unit in range(network.unit_count[0] - selected_count, network.unit_count[0]):
        row = network.units[unit]
        max_abs_weight = max(max_abs_weight, abs(row[THETA] + row[W] * origin), abs(row[A]))
    scale_factor = min(2 / (high - low), network.bound / max_abs_weight)
    # The weight-decay penalty is not invariant under rescaling.
    if network.weight_decay or not _MIN_SCALE_FACTOR < scale_factor < math.inf:
        return Frame(0.0, 1.0)
    return Frame(origin, scale_factor)


@kernel
def rescale_bounds(patch: Patch, frame: Frame, bound: float) -> Workspace:
    """The patch's workspace, with bounds that keep w within the network's `bound`."""
    work, scaled = patch.work, bound / frame.scale_factor
    work = replace_field(work, "model", replace_field(work.model, "bound", scaled))
    return replace_field(work, "linear_model", replace_field(work.linear_model, "bound", scaled))


@kernel
def fill_patch(
    patch: Patch,
    network: CandidateNetwork,
    selected_count: int,
    low: float,
    high: float,
    frame: Frame,
    bias: float,
) -> float:
    """Set up the subproblem of the last `selected_count` units and `bias`, and return its loss."""
    objective, x, N = patch.work.objective, network.unit_evaluator.x, network.unit_evaluator.N
    point_count, points, sums = objective.N, patch.unit_evaluator.x, network.cumulative_residual
    scales = objective.jacobian[objective.bias_index]
    window_start, window_stop = bisect_left(x, N, low), bisect_left(x, N, high)
    begin, squares = 0, 0.0
    for point in range(point_count):
        end = _get_bin_edge(point + 1, point_count, window_start, window_stop, N)
        # The median of x equals the mean for evenly spaced samples, and needs no sum.
        points[point] = (x[(begin + end - 1) // 2] + x[(begin + end) // 2]) / 2
        objective.x[point] = frame.scale_factor * (points[point] - frame.origin)
        scales[point] = math.sqrt((end - begin) * frame.scale_factor * point_count / N)
        residual = (sums[end] - sums[begin]) / (end - begin)
        patch.outputs[point] = bias - residual
        squares += (scales[point] * residual) * (scales[point] * residual)
        begin = end
    start, stop = network.unit_count[0] - selected_count, network.unit_count[0]
    add_outputs(patch.unit_evaluator, network.units, start, stop, 1.0, patch.outputs)
    for point in range(point_count):
        objective.y[point] = scales[point] * patch.outputs[point]
    return squares / point_count + sum_unit_penalties(network, network.units, start, stop)


@kernel
def _get_bin_edge(point: int, point_count: int, start: int, stop: int, N: int) -> int:
    """The first sample of a point's bin, for a window from sample `start` to `stop`."""
    if point_count == N:
        return point
    inner_count = point_count - 2 * _TAIL_POINTS
    length = min(max(stop - start, inner_count), N - 2 * _TAIL_POINTS)
    start = min(max((start + stop - length) // 2, _TAIL_POINTS), N - _TAIL_POINTS - length)
    if point < _TAIL_POINTS:
        return start - _get_tail_edge(_TAIL_POINTS - point, start)
    if point <= _TAIL_POINTS + inner_count:
        return start + (point - _TAIL_POINTS) * length // inner_count
    return start + length + _get_tail_edge(point - _TAIL_POINTS - inner_count, N - start - length)


@kernel
def _get_tail_edge(point: int, sample_count: int) -> int:
    return point + (sample_count - _TAIL_POINTS) * point * point * point // _TAIL_POINTS**3


@kernel
def pack_units(
    network: CandidateNetwork, start: int, count: int, frame: Frame, n: int, weights: Pointer
) -> None:
    """Write `count` units from `start` into a weight vector of `n` units, and zero the others."""
    for unit in range(n):
        w = theta = a = 0.0
        if unit < count:
            row = network.units[start + unit]
            w, theta, a = row[W] / frame.scale_factor, row[THETA] + row[W] * frame.origin, row[A]
        set_unit(weights, n, unit, w, theta, a)


@kernel
def unpack_units(patch: Patch, frame: Frame, bound: float) -> None:
    """Write the patch's weights into `patch.units`, in the network's coordinates and bounds."""
    n = patch.work.objective.n
    for unit in range(n):
        w, theta, a = get_unit(patch.work.weights, n, unit)
        w *= frame.scale_factor
        theta -= w * frame.origin
        # Only a unit centred outside the samples can have |θ| > bound. Scaling keeps its centre.
        scale = min(bound / abs(theta), 1.0) if theta else 1.0
        row = patch.units[unit]
        row[W], row[THETA] = clip_weight(scale * w, bound), clip_weight(scale * theta, bound)
        row[A] = a


@kernel
def clip_weight(weight: float, bound: float) -> float:
    return min(max(weight, -bound), bound)
