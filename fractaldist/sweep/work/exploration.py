"""The work of `explore`: map the landscape of each realization."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fractaldist import landscape, validation
from fractaldist.errors import InputError
from fractaldist.kernels import StopSignal
from fractaldist.landscape.status import ExplorationStatus
from fractaldist.model.trainers import Newton
from fractaldist.schema import WEIGHTS, Variable
from fractaldist.sweep.cell import Cell
from fractaldist.sweep.combinations import validate_exploration
from fractaldist.sweep.compute import SampleBatch, get_loss_arrays
from fractaldist.sweep.definition import Sweep
from fractaldist.sweep.work.base import Arrays, Input, Inputs, Work
from fractaldist.sweep.work.request import WorkRequest
from fractaldist.sweep.work.sampling import Sampling

MAX_EXPLORED_UNITS = 16
MAX_SEARCHES = 10**7
_DEFAULT_MAX_SEARCHES = 300_000

_LANDSCAPE_DIMS, _MINIMUM_DIMS, _SADDLE_DIMS = (
    ("realization",),
    ("realization", "minimum"),
    ("realization", "saddle"),
)
_PENALTY = "λ Σ (w² + θ² + a²), which the landscape adds to E"
_COUNTS = {
    "minima_seen": "distinct minima found",
    "saddles_seen": "distinct saddles found, with a flat family as one",
    "saddle_points": "entries along saddle that are in use",
    "saddles_without_ends": "saddles left out because the flow from them did not converge",
    "descents": "descents by Newton's method, in search of minima",
    "failed_descents": "descents that did not converge",
    "searches": "searches for a saddle",
    "failed_searches": "searches that did not end on a certified saddle",
}
_ESTIMATES = {
    "minima_unseen": "lower estimate of the minima not found (Chao1)",
    "saddles_unseen": "lower estimate of the saddles not found (Chao1)",
    "chance_of_new_saddle": "probability that one more search finds a new saddle (Good–Turing)",
}
_VARIABLES = {
    "minimum_error": Variable(_MINIMUM_DIMS, "float64", np.nan, "E at the minimum"),
    "minimum_penalty": Variable(_MINIMUM_DIMS, "float64", np.nan, _PENALTY),
    "minimum_weights": WEIGHTS._replace(dims=(*_MINIMUM_DIMS, "weight")),
    "minimum_is_flat": Variable(_MINIMUM_DIMS, "bool", False, "whether it is one of a flat family"),
    "saddle_error": Variable(_SADDLE_DIMS, "float64", np.nan, "E at the saddle"),
    "saddle_penalty": Variable(_SADDLE_DIMS, "float64", np.nan, _PENALTY),
    "saddle_weights": WEIGHTS._replace(dims=(*_SADDLE_DIMS, "weight")),
    "saddle_is_flat": Variable(_SADDLE_DIMS, "bool", False, "whether it is one of a flat family"),
    "saddle_family": Variable(_SADDLE_DIMS, "int32", -1, "a number that a family's points share"),
    "saddle_ends": Variable((*_SADDLE_DIMS, "end"), "int32", -1, "the minima on its two sides"),
    **{name: Variable(_LANDSCAPE_DIMS, "int64", 0, text) for name, text in _COUNTS.items()},
    **{
        name: Variable(_LANDSCAPE_DIMS, "float64", np.nan, text)
        for name, text in _ESTIMATES.items()
    },
    "status": Variable(
        _LANDSCAPE_DIMS, "int8", 0, "why the exploration stopped", flags=ExplorationStatus
    ),
}


@dataclass(frozen=True)
class Exploration(Work):
    kind = "explore"
    item_name = "landscapes"
    variables = _VARIABLES
    ragged = frozendict(minimum="minima_seen", saddle="saddle_points")
    renamed_axes = frozendict(trainer=None, start_range=None)
    budget: int | None = None

    @classmethod
    def make_request(cls, sweep: Sweep, budget: int | None) -> WorkRequest:
        """Validate the arguments of `explore`."""
        if budget is not None:
            budget = validation.validate_integer("budget", budget, 1, MAX_SEARCHES)
        request = WorkRequest.from_sweep(sweep, cls(budget))
        if any(math.isinf(cell.bound) for cell in request.cells):
            raise InputError("explore maps what lies inside the box: give a finite bound")
        for cell in request.cells:
            validate_exploration(cell)
        if (n := max(cell.n for cell in request.cells)) > MAX_EXPLORED_UNITS:
            raise InputError(
                f"explore takes n up to {MAX_EXPLORED_UNITS}, not {n}, since each unit triples the "
                "minima: Search() looks for the lowest minimum of a larger network"
            )
        return request

    @property
    def inputs(self) -> Sequence[Input]:
        return [Sampling()]

    def get_sizes(self, cell: Cell) -> Mapping[str, int]:
        return {"weight": cell.layout.size, "end": 2}

    def get_numerics_version(self, cell: Cell) -> int:
        return 2

    def get_max_searches(self, cell: Cell) -> int:
        """The limit on saddle searches per landscape, by default several times the typical need."""
        return self.budget or min(400 * 3**cell.n, _DEFAULT_MAX_SEARCHES)

    def estimate_seconds(self, cell: Cell) -> float:
        typical_searches = min(max(20 * 4**cell.n, 320), self.get_max_searches(cell))
        return 0.02 + 4 * typical_searches * cell.estimate_trainer_seconds(Newton())

    def compute(
        self, cell: Cell, realizations: range, sessions: range, inputs: Inputs, stop: StopSignal
    ) -> Mapping[str, Any]:
        graphs = [
            landscape.map_landscape(surface, cell.seed, realization, self.get_max_searches(cell))
            for realization, surface in zip(
                realizations, _make_loss_surfaces(cell, inputs, stop), strict=True
            )
        ]
        rows = {
            name: [np.asarray(graph[name], v.dtype) for graph in graphs]
            for name, v in _VARIABLES.items()
        }
        return {name: row if row[0].ndim else np.array(row) for name, row in rows.items()}

    def find_mismatch(
        self, cell: Cell, realizations: range, inputs: Inputs, stored: Arrays
    ) -> str | None:
        for row, surface in enumerate(_make_loss_surfaces(cell, inputs, StopSignal())):
            for kind, count in self.ragged.items():
                used = slice(stored[count][row])
                weights = stored[f"{kind}_weights"][row][used]
                derived = {
                    "error": surface.compute_errors(weights),
                    "penalty": surface.compute_penalties(weights),
                }
                for name, values in derived.items():
                    if not np.array_equal(values, stored[f"{kind}_{name}"][row][used]):
                        return f"{kind}_{name}"
        return None


def _make_loss_surfaces(
    cell: Cell, inputs: Inputs, stop: StopSignal
) -> list[landscape.LossSurface]:
    x, y = get_loss_arrays(cell, SampleBatch(**inputs[Sampling.kind]))
    x, y = x.copy(), y.copy()  # the kernels are compiled for writable, contiguous arrays
    return [
        landscape.LossSurface(
            cell.n,
            x[row if len(x) > 1 else 0],
            y[row],
            cell.bound,
            cell.activation,
            cell.weight_decay,
            stop,
            train_biases=cell.train_biases,
            train_output_weights=cell.train_output_weights,
            population=cell.is_population,
        )
        for row in range(len(y))
    ]
