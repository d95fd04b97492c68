"""The loss of one realization in the weight box, with minimization and saddle search."""

import functools
import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from fractaldist import kernels
from fractaldist.model.grouping import FIT_RESOLUTION, select_probe_points
from fractaldist.model.trainers import GradientFlow, Newton, Trainer
from fractaldist.schema import CONVERGED, Floats, Status
from fractaldist.weight_layout import WeightLayout

_SADDLE_OFFSET = 2e-3  # along the unstable mode, to the start of gradient flow
_GRADIENT_FLOW = GradientFlow(tolerance=0.003)


class SolverResults(NamedTuple):
    """The final weights and the `Status` of several minimizations or saddle searches."""

    weights: Floats
    status: np.ndarray

    @property
    def is_converged(self) -> np.ndarray:
        return np.isin(self.status, CONVERGED)

    @property
    def is_degenerate(self) -> np.ndarray:
        return self.status == Status.DEGENERATE

    def select_rows(self, rows: np.ndarray) -> SolverResults:
        return SolverResults(self.weights[rows], self.status[rows])


@dataclass(frozen=True)
class LossSurface:
    """x is (point) or (point, input). With `population`, x and y are a teacher's weights."""

    n: int
    x: Floats
    y: Floats
    bound: float
    activation: str = "tanh"
    weight_decay: float = 0.0
    stop: kernels.StopSignal = field(default_factory=kernels.StopSignal)
    train_biases: bool = True
    train_output_weights: bool = True
    population: bool = False

    @property
    def layout(self) -> WeightLayout:
        input_dim = math.prod(self.x.shape[1:])
        return WeightLayout(self.n, input_dim, self.train_biases, self.train_output_weights)

    @functools.cached_property
    def weight_scale(self) -> float:
        """The range of random weights at which units are about as sharp as those of the minima."""
        if self.layout.input_dim == 1 and not self.population:
            return self.bound
        mean_square = math.fsum(np.square(self.x).flat) / len(self.x)
        if self.population:
            return min(self.bound, 2 * math.sqrt(mean_square / self.layout.input_dim))
        return self.bound / math.sqrt(max(3 * mean_square, 1))

    @functools.cached_property
    def probe_points(self) -> Floats:
        """The x at which the fits of degenerate points are compared."""
        return select_probe_points(None if self.population else self.x, self.layout)

    def find_minima(
        self,
        trainer: Trainer,
        starts: Floats,
        keys: np.ndarray,
        history: kernels.History | None = None,
    ) -> SolverResults:
        """Train from each row of `starts`, with the random stream in the same row of `keys`."""
        options, budget = trainer.make_kernel_options(), trainer.get_budget(self.n)
        return self._train_sessions(options, budget, starts, keys, history)

    def polish_minima(self, starts: Floats, keys: np.ndarray) -> SolverResults:
        """Run Newton's method without sketches, which would lead away from a shallow minimum."""
        options = kernels.NewtonOptions(exact=True, warm_start=True)
        return self._train_sessions(options, Newton().get_budget(self.n), starts, keys)

    def find_saddles(self, starts: Floats) -> tuple[SolverResults, Floats]:
        """Search for an index-1 saddle from each start, and also return the unstable modes."""
        weights, status, modes = kernels.find_saddles(
            self._project_weights(starts),
            self.x,
            self.y,
            activation=self.activation,
            bound=self.bound,
            weight_decay=self.weight_decay,
            stop=self.stop,
            layout=self.layout,
            population=self.population,
        )
        return SolverResults(weights, status), modes

    def find_adjacent_minima(
        self, saddles: Floats, modes: Floats, keys: np.ndarray
    ) -> SolverResults:
        """Run gradient flow along +`modes` from every saddle, and then along −`modes`."""
        return self.find_minima(_GRADIENT_FLOW, _offset_saddles(saddles, modes), keys)

    def trace_descent_paths(self, saddle: Floats, mode: Floats) -> list[Floats]:
        """Return the two trajectories of gradient flow that start at `saddle`."""
        paths = []
        for start in _offset_saddles(saddle[None], mode[None]):
            history = kernels.History()
            self.find_minima(_GRADIENT_FLOW, start[None], np.zeros(1, np.uint64), history)
            paths.append(np.vstack([saddle, history.weights]))
        return paths

    def compute_errors(self, weights: Floats) -> Floats:
        return kernels.compute_errors(
            weights[None], self.x[None], self.y[None], self.activation, population=self.population
        )[0]

    def compute_derivatives(self, weights: Floats) -> tuple[float, Floats, Floats]:
        """Return the loss, its gradient and its Hessian, with 0 for the fixed weights."""
        return kernels.compute_derivatives(
            weights,
            self.x,
            self.y,
            self.activation,
            self.weight_decay,
            layout=self.layout,
            population=self.population,
        )

    def compute_penalties(self, weights: Floats) -> Floats:
        return self.layout.compute_penalty(weights, self.weight_decay)

    def compute_losses(self, weights: Floats) -> Floats:
        return self.compute_errors(weights) + self.compute_penalties(weights)

    def has_same_fit(self, first: Floats, second: Floats) -> np.ndarray:
        """Return whether each pair of rows has the same output and loss, within rounding."""
        outputs = [
            kernels.compute_outputs(w, self.probe_points, self.activation) for w in (first, second)
        ]
        is_same_output = np.abs(outputs[0] - outputs[1]).max(axis=1) < FIT_RESOLUTION
        first_loss, second_loss = self.compute_losses(first), self.compute_losses(second)
        return is_same_output & np.isclose(first_loss, second_loss, rtol=1e-9, atol=1e-20)

    def _train_sessions(
        self,
        options: Any,
        budget: int,
        starts: Floats,
        keys: np.ndarray,
        history: kernels.History | None = None,
    ) -> SolverResults:
        results = kernels.train_sessions(
            options,
            self._project_weights(starts)[None],
            keys[None],
            self.x[None],
            self.y[None],
            activation=self.activation,
            bound=self.bound,
            budget=budget,
            weight_decay=self.weight_decay,
            stop=self.stop,
            history=history,
            layout=self.layout,
            population=self.population,
            refine=False,  # too slow for the many degenerate minima, and saddles have no equivalent
        )
        return SolverResults(results["weights"][0], results["status"][0])

    def _project_weights(self, weights: Floats) -> Floats:
        """Return the nearest points in the box that have the fixed weights' values."""
        return self.layout.set_fixed_weights(np.clip(weights, -self.bound, self.bound))


def _offset_saddles(saddles: Floats, modes: Floats) -> Floats:
    return np.concatenate([saddles + _SADDLE_OFFSET * modes, saddles - _SADDLE_OFFSET * modes])
