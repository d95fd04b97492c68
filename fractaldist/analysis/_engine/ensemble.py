"""The sessions of one cell, as NumPy or dask arrays without padding."""

import json
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fractaldist import schema, validation
from fractaldist.analysis._engine.batches import (
    Batch,
    get_batch_size,
    get_inner_dims,
    join_weights,
    reduce_batches,
)
from fractaldist.analysis._engine.cell_table import CellTable, make_incomplete_error
from fractaldist.analysis._engine.divergence import find_diverged_sessions, has_untested_sessions
from fractaldist.analysis._engine.estimators import MAX_JACKKNIFE_GROUPS, Tally
from fractaldist.analysis._engine.statuses import to_indexer
from fractaldist.errors import InputError
from fractaldist.kernels.activations import ACTIVATIONS
from fractaldist.model.targets import TARGETS
from fractaldist.schema import Floats, Status
from fractaldist.weight_layout import WeightLayout

Include = Status | str | Iterable[Status | str]
"""The statuses of the sessions to use, as `Status` members, their names, or "converged"."""


class Ensemble:
    """The sessions of one cell, with a row for each realization and a column for each session.

    The rows and columns cover the finished sessions. `get_labels` gives their Dataset labels.
    """

    def __init__(self, table: CellTable, cell_id: int, include: list[int]) -> None:
        self._table, self._cell_id, self._include = table, cell_id, include
        self.ds, self.statuses = table.ds, table.statuses[cell_id]
        self.index = dict(zip(table.dims, table.cell_indices[cell_id], strict=True))

    def get_axis_value(self, name: str) -> Any:
        """Return the cell's value on the sweep axis `name`."""
        return self._table.get_column(name)[self._cell_id]

    @property
    def n(self) -> int:
        return int(self.get_axis_value("n"))

    @property
    def N(self) -> int:
        return int(self.get_axis_value("N"))

    @property
    def input_dim(self) -> int:
        return int(self.get_axis_value("input_dim"))

    @property
    def layout(self) -> WeightLayout:
        flags = (
            bool(self.get_axis_value(f"train_{kind}")) for kind in ("biases", "output_weights")
        )
        return WeightLayout(self.n, self.input_dim, *flags)

    @property
    def is_population(self) -> bool:
        """Whether the sessions minimized the population loss, and so have no samples."""
        return self.N == 0

    @cached_property
    def has_random_inputs(self) -> bool:
        """Whether each realization has its own x."""
        if "target" not in self.ds.variables:
            return False
        specs = json.loads(self.ds.attrs.get("targets", "{}"))
        kind = specs.get(self.get_axis_value("target"), {}).get("kind")
        return kind in TARGETS and TARGETS[kind].has_random_inputs

    @property
    def is_tested_on_training_positions(self) -> bool:
        """Whether ``test_error`` only measures how well the network removes the noise."""
        if self.holdout_variables or not self.get_axis_value("noise"):
            return False
        if self.ds.attrs.get("work") == "apply":  # the user's function defines it
            return False
        target = TARGETS[self.target_spec["kind"]]
        return not (target.is_analytic or target.has_population_loss)

    def require_samples(self, caller: str) -> None:
        if self.is_population:
            raise InputError(
                f"{caller} needs samples, but ds has sessions on the population loss (N = 0): "
                "run the sweep with N, or select N > 0"
            )

    @property
    def bound(self) -> float:
        return float(self.get_axis_value("bound"))

    @property
    def activation(self) -> str:
        return validation.validate_choice(
            "activation", self.get_axis_value("activation"), ACTIVATIONS
        )

    @property
    def target_spec(self) -> dict[str, Any]:
        specs = json.loads(schema.get_labels(self.ds, "targets").values.item())
        label = self.get_axis_value("target")
        if label not in specs:
            raise InputError(
                f"the Dataset's attributes do not describe the target {label}, as after xr.concat: "
                "run the targets into one store, or analyse each Dataset separately"
            )
        return dict(specs[label])

    @cached_property
    def x(self) -> Floats:
        """The positions that all realizations share, as (point) or (point, input)."""
        rows = self._read_inner_array("x")  # xr.concat can broadcast x along realization
        x = np.asarray(rows[0])
        if not np.isfinite(x).all():
            raise make_incomplete_error("x", "point")
        if len(rows) > 1 and not np.array_equal(x, np.asarray(rows[-1])):
            raise InputError("ds.x differs between realizations: analyse them separately")
        if x.ndim == 1 and (x[1:] < x[:-1]).any() and not self.has_random_inputs:
            raise InputError('ds.x is out of order: call ds.sortby("x") on one cell')
        return x

    def read_weights(self, row: int, column: int) -> Floats:
        """Return one session's weight vector."""
        return join_weights(self.read_array(name)[row, column] for name in schema.WEIGHT_VARIABLES)

    def read_training_set(self, row: int) -> tuple[Floats, Floats]:
        """Return one realization's x and y for the kernels: at N = 0, the teacher's w and a."""
        if self.is_population:
            return split_teacher(
                np.asarray(self.read_array("teacher_weights")[row]), self.input_dim
            )
        x, y = self.read_array("x"), np.asarray(self.read_array("y")[row])
        mask = ~np.asarray(self.read_array("held_out")[row]) if self.holdout_variables else np.s_[:]
        return np.asarray(x[row % len(x)])[mask], y[mask]

    @property
    def holdout_variables(self) -> list[str]:
        has_unlabelled_holdout = "held_out" in self.ds and "holdout" not in self.ds.variables
        return ["held_out"] if self.get_axis_value("holdout") or has_unlabelled_holdout else []

    @cached_property
    def is_used(self) -> NDArray[np.bool_]:
        """The mask of sessions with an included status and a finite E."""
        is_included = np.zeros(len(Status), dtype=bool)
        is_included[self._include] = True
        mask = is_included[self.read_statuses()]
        return mask & np.asarray(np.isfinite(self.read_array("error"))) if mask.any() else mask

    def read_statuses(self) -> NDArray[np.int8]:
        """Return the statuses, with today's test for divergence applied to older sessions."""
        statuses = self.statuses.to_array()
        if (candidates := statuses == Status.STEPS_TAKEN.value).any() and has_untested_sessions(
            self
        ):
            for index in find_diverged_sessions(self, candidates):
                statuses[index] = Status.DIVERGED
        return statuses

    def count_sessions(self) -> tuple[int, int, int]:
        """Return the numbers of used, excluded and pending sessions."""
        used_count = int(np.count_nonzero(self.is_used))
        return used_count, self.statuses.finished_count - used_count, self.statuses.pending_count

    def get_labels(self, dim: str) -> np.ndarray:
        """Return the labels of the rows ("realization") or of the columns ("session")."""
        indices = self.statuses.rows if dim == "realization" else self.statuses.columns
        variable = self.ds.variables.get(dim)
        if variable is not None and dim in self._table.indexes:
            return self._table.indexes[dim][to_indexer(indices)].to_numpy(variable.dtype)
        if variable is not None and not variable.ndim:
            return np.atleast_1d(variable.values)
        return np.asarray(indices)

    def get_session_labels(self, rows: Any, columns: Any) -> Any:
        """Return session labels, which vary by row in the result of `best`."""
        if "session" in self._table.indexes or not np.ndim(self.ds.variables.get("session", 0)):
            return self.get_labels("session")[columns]
        return np.asarray(self.read_array("session"))[rows, columns]

    def read_array(self, name: str) -> Any:
        """Return a variable without its padding. A large one is lazy if the Dataset is.

        With one input there is no axis "input". x has one row if the realizations share it.
        """
        if name == "x" and not self.has_random_inputs:
            return self.x[None]
        return self._read_inner_array(name)

    def _read_inner_array(self, name: str) -> Any:
        dims = get_inner_dims(name)
        if name not in schema.VARIABLES and name in self.ds.variables:
            known_dims = {*dims, *self.index}
            dims = [*dims, *(str(d) for d in self.ds.variables[name].dims if d not in known_dims)]
        array = self._table.read_array(name, dims, self._cell_id)
        if dims[-1] == "input" and self.input_dim == 1:
            return array[..., 0]
        # xarray promotes bool to float or object when it pads.
        return array.astype(bool) if name == "held_out" else array

    def reduce[T](
        self,
        names: Collection[str],
        summarize: Callable[[Batch], T],
        combine: Callable[[Sequence[T]], T],
        width: int = 8,
    ) -> T:
        """Map-reduce the variables `names`. `summarize` needs `width` elements for each session."""
        arrays = {name: self.read_array(name) for name in names}
        return reduce_batches(arrays, self.is_used, summarize, combine, width)

    def tally(
        self,
        names: Collection[str] = ("error",),
        quantities: Callable[[Batch], Floats] | None = None,
        width: int = 8,
        group_count: int = MAX_JACKKNIFE_GROUPS,
    ) -> Tally:
        """Sum `quantities` (session, quantity), or else the variables `names`, by group."""
        if not self.is_used.any():
            return Tally(*np.zeros((2, 1, len(names))))
        unit_indices = self.statuses.columns if self.statuses.is_one_curve else self.statuses.rows
        group_count = min(group_count, unit_indices[-1] + 1)

        def summarize(batch: Batch, units: NDArray[np.intp], weights: Floats) -> Tally:
            values = quantities(batch) if quantities else np.column_stack([batch[v] for v in names])
            return Tally.grouped(values, units % group_count, weights, group_count)

        return self.reduce_weighted(names, summarize, Tally.total, width)

    def reduce_weighted[T](
        self,
        names: Collection[str],
        summarize: Callable[[Batch, NDArray[np.intp], Floats], T],
        combine: Callable[[Sequence[T]], T],
        width: int,
    ) -> T:
        """Map-reduce, and pass each session's resampling unit and weight to `summarize`.

        Realizations have equal weights and are the resampling units, since sessions on one curve
        are correlated. With a single realization, the sessions are the resampling units.
        """
        # Units are indices in the Dataset, so that a realization has the same one in all cells.
        axis = int(self.statuses.is_one_curve)
        unit_indices = self.statuses.columns if axis else self.statuses.rows
        # A batch that holds complete rows counts their sessions itself.
        has_split_rows = self.is_used.shape[1] > get_batch_size(width)
        row_counts = np.count_nonzero(self.is_used, axis=1) if has_split_rows else None

        def summarize_batch(batch: Batch) -> T:
            rows, columns = batch.get_indices()
            counts = batch.is_used.sum(axis=1) if row_counts is None else row_counts[batch.rows]
            weights = np.ones(len(rows)) if axis else 1 / counts[rows - batch.rows.start]
            units = columns if axis else rows
            is_range = isinstance(unit_indices, range)
            indices = units + unit_indices[0] if is_range else np.take(unit_indices, units)
            return summarize(batch, indices, weights)

        return self.reduce(names, summarize_batch, combine, width)


def split_teacher(padded_weights: Floats, input_dim: int) -> tuple[Floats, Floats]:
    """Return a teacher's w and a, which replace x and y in the kernels of the population loss."""
    weights = padded_weights[np.isfinite(padded_weights)]
    w, _, a, _ = WeightLayout.from_weights(weights, input_dim).split(weights)
    return np.ascontiguousarray(w), a


def parse_statuses(include: Include) -> list[int]:
    """Return the `Status` values that `include` names."""
    choices: dict[str, Sequence[Status]] = {status.name.lower(): [status] for status in Status}
    choices["converged"] = schema.CONVERGED
    names_by_status: dict[Any, str] = {status: status.name.lower() for status in Status}
    items = include if isinstance(include, Iterable) and not isinstance(include, str) else [include]
    names = (names_by_status.get(item, str(item).lower()) for item in items)
    return [
        s.value
        for name in names
        for s in choices[validation.validate_choice("include", name, choices)]
    ]
