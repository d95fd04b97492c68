"""Explore a landscape: minimize, search for saddles near each minimum, and descend from those."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from fractaldist import kernels
from fractaldist.landscape import duplicates, perturbations
from fractaldist.landscape.status import ExplorationStatus
from fractaldist.landscape.surface import LossSurface, SolverResults
from fractaldist.model import graph
from fractaldist.model.grouping import find_first_duplicates
from fractaldist.model.trainers import Newton
from fractaldist.schema import Floats

_Perturbation = Callable[[Floats, np.ndarray, LossSurface], Floats]

_INITIAL_QUOTA = 16  # saddle searches per minimum in the first stage; each adds half to it
_MIN_QUOTAS_PER_STAGE = 10  # a landscape with fewer minima gets the searches of this many
_MAX_BATCH_SIZE = 4096  # saddle searches per kernel call
_SMALL_LANDSCAPE_MINIMA = 100
# Descents per saddle search. In a large landscape, the flows from saddles find most rare minima.
_SMALL_DESCENT_RATIO, _LARGE_DESCENT_RATIO = 3, 0.4
_MAX_DUPLICATE_POINTS = 8  # per family of saddles with duplicate units, from which flows start
_MAX_SPLITS_PER_SEARCH = 0.5
_BOUNDARY_SEARCHES = 8  # per attempt to connect a minimum with duplicate units
_ZERO_BARRIER_QUOTA_DIVISOR = 4  # no saddle can lower the pass of a minimum without a barrier

# A minimum's searches cycle through these, which are weighted by the rare passes that they find.
_SEARCH_PERTURBATIONS = (
    perturbations.rescale_unit,
    perturbations.perturb_network,
    perturbations.perturb_unit,
    perturbations.rescale_unit,
    perturbations.pair_units,
    perturbations.perturb_network,
    perturbations.rescale_unit,
)
_DESCENT_PERTURBATIONS = (
    perturbations.perturb_unit,
    perturbations.resample_unit,
    perturbations.pair_units,
    perturbations.resample_network,
)

# The search is saturated when both of these thresholds hold at the end of a stage.
_MAX_NEW_MINIMA_FRACTION = 0.05  # of all minima, added by that stage
_MAX_NEW_SADDLE_PROBABILITY = 0.0045  # Good–Turing estimate for the next search
_MAX_CONNECTION_SEARCHES = 1024  # per minimum that is still disconnected after saturation


class SaddleEdge(NamedTuple):
    """A certified saddle point, and the indices of the two minima that it connects."""

    saddle_index: int
    """The points of one degenerate family share it."""
    weights: Floats
    ends: tuple[int, int]


class PointRegistry:
    """Distinct minima or saddles, as `analysis.minima` defines them, with stable indices."""

    def __init__(self, surface: LossSurface) -> None:
        self._surface = surface
        self.points = SolverResults(np.empty((0, surface.layout.size)), np.empty(0, np.int8))
        self.hit_counts = np.empty(0, np.int64)

    def __len__(self) -> int:
        return len(self.hit_counts)

    def add_results(self, results: SolverResults) -> np.ndarray:
        """Count the results, and return each one's index, or −1 if it did not converge."""
        indices, old_count, surface = np.full(len(results.status), -1), len(self), self._surface
        if not (is_converged := results.is_converged).any():
            return indices
        columns = zip(self.points, results.select_rows(is_converged), strict=True)
        points = SolverResults(*map(np.concatenate, columns))
        outputs = kernels.compute_outputs(
            points.weights[points.is_degenerate], surface.probe_points, surface.activation
        )
        first_rows = find_first_duplicates(
            points.weights,
            points.is_degenerate,
            outputs,
            surface.activation,
            surface.weight_decay,
            surface.layout,
        )
        distinct_rows = np.union1d(np.arange(old_count), first_rows)
        indices[is_converged] = np.searchsorted(distinct_rows, first_rows[old_count:])
        self.points = points.select_rows(distinct_rows)
        new_hits = np.bincount(indices[is_converged], minlength=len(distinct_rows))
        self.hit_counts = _pad_counts(self.hit_counts, len(distinct_rows)) + new_hits
        return indices


class LandscapeExplorer:
    """The state of one exploration. `stream` is the prefix of its random stream keys."""

    def __init__(self, surface: LossSurface, stream: tuple[int, ...]) -> None:
        self.surface = surface
        self.minima, self.saddles = PointRegistry(surface), PointRegistry(surface)
        self.edges: dict[tuple[int, int, int], SaddleEdge] = {}
        self.descent_count = self.failed_descent_count = 0
        self.search_count = self.failed_search_count = 0
        self._stream, self._batch_counter = stream, itertools.count()
        self._searches_per_minimum = np.zeros(0, np.int64)
        self._split_families: set[int] = set()
        self._splits: list[Floats] = []
        self._polished_split_count = 0
        self._zero_barrier_minima: set[int] = set()
        self._visited: set[tuple[int, int, int]] = set()

    def run(self, budget: int) -> ExplorationStatus:
        """Explore with at most `budget` saddle searches."""
        zeros = np.zeros((_INITIAL_QUOTA * _MIN_QUOTAS_PER_STAGE, self.surface.layout.size))
        keys = self._draw_keys(len(zeros))
        self._run_descents(perturbations.resample_network(zeros, keys, self.surface))
        if not len(self.minima):
            return ExplorationStatus.OUT_OF_BUDGET
        quota, previous_count, is_saturated = _INITIAL_QUOTA, 0, False
        while True:
            self._polish_splits()
            self._register_new_minima()
            pending = self._plan_connections() if is_saturated else self._plan_stage(quota)
            if pending.any() and self.search_count >= budget:
                return ExplorationStatus.OUT_OF_BUDGET
            if pending.any():
                rounds, origins = np.nonzero(np.arange(pending.max())[:, None] < pending)
                batch = np.s_[: min(budget - self.search_count, _MAX_BATCH_SIZE)]
                self._search_saddles(origins[batch], rounds[batch], is_saturated)
                if is_saturated:
                    self._connect_duplicates(np.flatnonzero(pending))
                else:
                    self._search_minima(origins[batch])
            elif is_saturated:
                is_connected = not self._find_disconnected().any()
                return (
                    ExplorationStatus.CONNECTED if is_connected else ExplorationStatus.DISCONNECTED
                )
            else:
                count = len(self.minima)
                is_saturated = (
                    count - previous_count <= _MAX_NEW_MINIMA_FRACTION * count
                    and self.new_saddle_probability <= _MAX_NEW_SADDLE_PROBABILITY
                )
                quota, previous_count = quota * 3 // 2, count

    @property
    def new_saddle_probability(self) -> float:
        """The Good–Turing probability that the next search finds a new saddle."""
        singletons = int(np.count_nonzero(self.saddles.hit_counts == 1))
        return singletons / self.search_count if self.search_count else np.nan

    def _plan_stage(self, quota: int) -> np.ndarray:
        """Return each minimum's remaining number of searches in this stage."""
        count = len(self.minima)
        total = quota * max(count, _MIN_QUOTAS_PER_STAGE) // count
        totals = np.full(count, total)
        totals[list(self._zero_barrier_minima)] //= _ZERO_BARRIER_QUOTA_DIVISOR
        return np.maximum(totals - self._searches_per_minimum, 0)

    def _plan_connections(self) -> np.ndarray:
        """Return the searches that double each disconnected minimum's total, up to its limit."""
        done = self._searches_per_minimum
        pending = np.minimum(np.maximum(done, _INITIAL_QUOTA), _MAX_CONNECTION_SEARCHES - done)
        return np.maximum(pending, 0) * self._find_disconnected()

    def _find_disconnected(self) -> np.ndarray:
        """Return the mask of the minima outside the largest connected component."""
        ends = np.array([edge.ends for edge in self.edges.values()], int)
        components = graph.label_components(len(self.minima), ends.reshape(-1, 2))
        return components != np.bincount(components).argmax()

    def _search_minima(self, origins: np.ndarray) -> None:
        is_small = len(self.minima) < _SMALL_LANDSCAPE_MINIMA
        count = math.ceil(
            len(origins) * (_SMALL_DESCENT_RATIO if is_small else _LARGE_DESCENT_RATIO)
        )
        kinds = np.arange(count) * len(_DESCENT_PERTURBATIONS) // count
        self._run_descents(
            self._perturb_minima(np.resize(origins, count), _DESCENT_PERTURBATIONS, kinds)
        )

    def _perturb_minima(
        self, origins: np.ndarray, functions: Sequence[_Perturbation], kinds: np.ndarray
    ) -> Floats:
        """Return a start for each of `origins`, from the function at its index in `kinds`."""
        starts, keys = self.minima.points.weights[origins], self._draw_keys(len(origins))
        for kind in np.unique(kinds):
            rows = kinds == kind
            starts[rows] = functions[kind](starts[rows], keys[rows], self.surface)
        return starts

    def _run_descents(self, starts: Floats) -> None:
        self._add_descents(self.surface.find_minima(Newton(), starts, self._draw_keys(len(starts))))

    def _add_descents(self, results: SolverResults) -> None:
        indices = self.minima.add_results(results)
        self.descent_count += len(indices)
        self.failed_descent_count += int(np.count_nonzero(indices < 0))

    def _search_saddles(self, origins: np.ndarray, rounds: np.ndarray, is_saturated: bool) -> None:
        """Search once per entry of `origins`. `rounds` counts the equal entries before each."""
        kinds = (self._searches_per_minimum[origins] + rounds) % len(_SEARCH_PERTURBATIONS)
        starts = self._perturb_minima(origins, _SEARCH_PERTURBATIONS, kinds)
        results, modes = self.surface.find_saddles(starts)
        indices = self.saddles.add_results(results)
        self.search_count += len(indices)
        self.failed_search_count += int(np.count_nonzero(indices < 0))
        np.add.at(self._searches_per_minimum, origins, 1)
        # Points of one degenerate family connect different minima. So descend from one point per
        # (family, origin), and after saturation from up to four more in each batch. Duplicate
        # units cannot move as an idle unit does, so a few of their points suffice.
        attempts = (self.search_count + np.arange(len(indices)) % 4) * is_saturated
        is_idle = duplicates.has_idle_unit(results.weights, self.surface)
        slots = np.where(is_idle, _MAX_DUPLICATE_POINTS + origins, origins % _MAX_DUPLICATE_POINTS)
        is_degenerate = results.is_degenerate
        visit_keys = np.column_stack([indices, slots * is_degenerate, attempts * is_degenerate])
        rows = []
        for row, visit_key in enumerate(map(tuple, visit_keys.tolist())):
            if indices[row] >= 0 and visit_key not in self._visited:
                self._visited.add(visit_key)
                rows.append(row)
        if rows:
            saddles = results.weights[rows]
            self._add_edges(indices[rows], saddles, self._find_ends(saddles, modes[rows]))

    def _polish_splits(self) -> None:
        """Descend from the queued splits of units, within a limit that scales with the budget."""
        limit = int(_MAX_SPLITS_PER_SEARCH * self.search_count)
        if starts := self._splits[self._polished_split_count : limit]:
            self._polished_split_count += len(starts)
            keys = self._draw_keys(len(starts))
            self._add_descents(self.surface.polish_minima(np.array(starts), keys))

    def _register_new_minima(self) -> None:
        """Give new minima a search counter, and connect those with duplicate units."""
        while (old_count := len(self._searches_per_minimum)) < len(self.minima):
            self._searches_per_minimum = _pad_counts(self._searches_per_minimum, len(self.minima))
            self._connect_duplicates(np.arange(old_count, len(self.minima)))

    def _connect_duplicates(self, indices: np.ndarray) -> None:
        """Connect the minima among `indices` whose duplicate units can merge, at their own loss.

        The loss is constant while one duplicate's output weight goes to 0, and while that idle
        unit then moves anywhere. So any saddle with the same fit is a pass with a barrier of 0.
        The point of the merge itself is a saddle only if the units are at a bound.
        """
        surface, minima = self.surface, self.minima.points
        merges = {
            index: merge
            for index in indices[minima.is_degenerate[indices]].tolist()
            if index not in self._zero_barrier_minima
            if (merge := duplicates.merge_duplicate_unit(minima.weights[index], surface))
        }
        if not merges:
            return
        columns = list(merges), *zip(*merges.values(), strict=True)
        origins, points, units = (np.repeat(c, _BOUNDARY_SEARCHES, axis=0) for c in columns)
        starts = perturbations.relocate_unit(points, units, self._draw_keys(len(points)), surface)
        starts[::_BOUNDARY_SEARCHES] = points[::_BOUNDARY_SEARCHES]
        results, modes = surface.find_saddles(starts)
        is_pass = results.is_degenerate & surface.has_same_fit(
            results.weights, minima.weights[origins]
        )
        rows = np.flatnonzero(is_pass)[np.unique(origins[is_pass], return_index=True)[1]]
        if not len(rows):
            return
        saddles, origins = results.select_rows(rows), origins[rows]
        families = self.saddles.add_results(saddles)
        ends = self._find_ends(saddles.weights, modes[rows])
        self._add_edges(families, saddles.weights, ends)
        for side in ends.T:
            self._add_edges(families, saddles.weights, np.column_stack([origins, side]))
            self._zero_barrier_minima.update(origins[(side >= 0) & (side != origins)].tolist())

    def _find_ends(self, saddles: Floats, modes: Floats) -> np.ndarray:
        """Return the indices of the two minima that gradient flow reaches per saddle, or −1."""
        surface = self.surface
        results = surface.find_adjacent_minima(saddles, modes, self._draw_keys(2 * len(saddles)))
        max_losses = np.tile(surface.compute_losses(saddles), 2) * (1 + 1e-12)
        is_lower = surface.compute_losses(results.weights) <= max_losses
        return np.where(is_lower, self.minima.add_results(results), -1).reshape(2, -1).T

    def _add_edges(self, indices: np.ndarray, saddles: Floats, ends: np.ndarray) -> None:
        is_idle = duplicates.has_idle_unit(saddles, self.surface)
        for row, (index, (a, b)) in enumerate(
            zip(indices.tolist(), np.sort(ends).tolist(), strict=True)
        ):
            if a >= 0:
                self.edges.setdefault((index, a, b), SaddleEdge(index, saddles[row], (a, b)))
            if is_idle[row] and index not in self._split_families:
                self._split_families.add(index)
                self._splits += duplicates.split_units(saddles[row], self.surface)

    def _draw_keys(self, count: int) -> np.ndarray:
        return kernels.derive_stream_keys(*self._stream, next(self._batch_counter), range(count))


def _pad_counts(counts: np.ndarray, length: int) -> np.ndarray:
    return np.concatenate([counts, np.zeros(length - len(counts), counts.dtype)])
