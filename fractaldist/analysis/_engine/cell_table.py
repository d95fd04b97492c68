"""Index the cells of a Dataset of sessions, after any selection, concatenation or sorting."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from fractaldist import schema
from fractaldist.analysis._engine.statuses import scan_statuses, to_indexer
from fractaldist.errors import InputError
from fractaldist.schema import WITHIN_CELL
from fractaldist.sweep import AXES
lazy from fractaldist.store.dataset.coarse_chunks import CoarseChunkedArray

AXIS_NAMES = tuple(AXES)
SIZE_AXES = {"unit": "n", "point": "N", "input": "input_dim"}
"""The padded dimensions, and the axis that gives a cell's length along each."""
_OPTIONAL_AXES = {
    name: axis.default for name, axis in AXES.items() if axis.default == 0 or axis.is_optional
}
"""The axes that a Dataset may lack, with their defaults."""

_MAX_TILED_CELL_SIZE = 2**16  # elements; a larger cell stays lazy, and is reduced on the workers
_MAX_TILE_SIZE = 2**21
_MAX_CELLS_PER_TILE = 4096


class CellTable:
    """The cells that have planned sessions. Construction reads only ``status``.

    Cells that differ only along `innermost_dims` are consecutive.
    """

    def __init__(self, ds: xr.Dataset, innermost_dims: Collection[str] = ()) -> None:
        self.dims = get_cell_dims(ds)
        for dim in SIZE_AXES:  # a cell's units and points must precede the padding
            if dim in ds.indexes and not ds.indexes[dim].is_monotonic_increasing:
                ds = ds.sortby(dim)
        self.ds = ds
        self.indexes = dict(ds.indexes)  # cached, since xarray rebuilds them on each access
        self._columns: dict[str, list[Any]] = {}
        self._readers: dict[str, _TiledReader] = {}
        status = ds.variables["status"]
        _validate_dims("status", status, [*self.dims, *WITHIN_CELL])
        if status.chunks and isinstance(status.data, CoarseChunkedArray):
            status = status.copy(data=status.data.to_coarse_chunks())
        sizes = {dim: ds.sizes[dim] for dim in self.dims}
        cells = scan_statuses(status.set_dims(sizes | dict(status.sizes)), self.dims)
        # Cells with equal N share their targets, so they are read consecutively.
        order = sorted(self.dims, key=lambda dim: (dim in innermost_dims, dim == "n", dim == "N"))
        axes = [self.dims.index(dim) for dim in order]
        self.cell_indices = sorted(cells, key=lambda index: [index[axis] for axis in axes])
        self.statuses = [cells[index] for index in self.cell_indices]
        indices = np.array(self.cell_indices, np.intp).reshape(len(cells), len(self.dims))
        self._indices_by_dim = dict(zip(self.dims, indices.T, strict=True))
        if "input" in ds.dims:
            schema.get_labels(ds, "input_dim")  # it has no default here
        for name in AXES:
            if name in ds.coords:
                self.get_column(name)  # validates it

    def get_column(self, name: str) -> list[Any]:
        """Return each cell's value of the coordinate or attribute `name`."""
        if name not in self._columns:
            variable = schema.get_labels(self.ds, name, _OPTIONAL_AXES.get(name))
            first = variable.isel({dim: 0 for dim in variable.dims if dim not in self.dims})
            if first.ndim < variable.ndim and not variable.broadcast_equals(first):
                raise InputError(
                    f"ds has different {name} values along {variable.dims}, as after xr.concat: "
                    f'concatenate along "{name}" instead'
                )
            labels = first.values[tuple(self._indices_by_dim[str(dim)] for dim in first.dims)]
            self._columns[name] = np.broadcast_to(labels, len(self.statuses)).tolist()
        return self._columns[name]

    def read_array(self, name: str, dims: Sequence[str], cell_id: int) -> Any:
        """Return a cell's part of a variable, with the axes `dims`. A large one may be lazy."""
        if name not in self._readers:
            self._readers[name] = self._create_reader(name, dims)
        reader = self._readers[name]
        present_dims = [dim for dim in dims if dim in reader.dims]
        array = reader.read_cell(cell_id)
        array = array[(0,) * (array.ndim - len(present_dims)) + (...,)]
        statuses = self.statuses[cell_id]
        for dim, indices in zip(WITHIN_CELL, (statuses.rows, statuses.columns), strict=True):
            if dim in present_dims and not isinstance(indices, range):
                leading = (slice(None),) * present_dims.index(dim)
                array = array[*leading, to_indexer(indices, indices[0])]
        return array[*[slice(None) if dim in reader.dims else None for dim in dims]]

    def _create_reader(self, name: str, dims: Sequence[str]) -> _TiledReader:
        if name not in self.ds.variables:
            raise InputError(f"ds has no variable {name!r}, which this analysis needs: keep it")
        variable = self.ds.variables[name]
        _validate_dims(name, variable, [*self.dims, *dims])
        variable = variable.transpose(*self.dims, *dims, missing_dims="ignore")
        for dim in set(dims) & set(SIZE_AXES):
            has_duplicates = dim in self.indexes and not self.indexes[dim].is_unique
            size = variable.sizes.get(dim, int(dim == "input"))  # one input needs no dimension
            if has_duplicates or size < max(self.get_column(SIZE_AXES[dim])):
                raise make_incomplete_error(name, dim)
        limits = np.zeros((2, len(self.statuses), variable.ndim), np.intp)
        for axis, dim in enumerate(map(str, variable.dims)):
            limits[0, :, axis], limits[1, :, axis] = self._get_limits(dim)
        return _TiledReader(variable, *limits)

    def _get_limits(self, dim: str) -> Any:
        """Return each cell's start and stop index along `dim`."""
        if dim in self.dims:
            return self._indices_by_dim[dim], self._indices_by_dim[dim] + 1
        if dim in WITHIN_CELL:
            spans = (s.rows if dim == "realization" else s.columns for s in self.statuses)
            return np.transpose([(s[0], s[-1] + 1) if len(s) else (0, 0) for s in spans])
        return 0, self.get_column(SIZE_AXES[dim]) if dim in SIZE_AXES else self.ds.sizes[dim]


class _TiledReader:
    """Read consecutive small cells as one cached tile, since each dask call costs milliseconds.

    `starts` and `stops` have the axes (cell, dimension), with cells in the order of access.
    """

    def __init__(
        self, variable: xr.Variable, starts: NDArray[np.intp], stops: NDArray[np.intp]
    ) -> None:
        self._variable, self._starts, self._stops = variable, starts, stops
        self.dims = variable.dims
        self._tile_ids = np.full(len(starts), -1)
        self._tile_limits: list[tuple[np.ndarray, np.ndarray]] = []
        self._cache: tuple[int, Any] = -1, None
        sizes = np.prod(stops - starts, axis=1, dtype=float)
        small_cells = np.flatnonzero((sizes > 0) & (sizes <= _MAX_TILED_CELL_SIZE))
        while variable.chunks is not None and len(small_cells):
            lows = np.minimum.accumulate(starts[small_cells[:_MAX_CELLS_PER_TILE]])
            highs = np.maximum.accumulate(stops[small_cells[:_MAX_CELLS_PER_TILE]])
            count = np.count_nonzero(np.prod(highs - lows, axis=1, dtype=float) <= _MAX_TILE_SIZE)
            self._tile_ids[small_cells[:count]] = len(self._tile_limits)
            self._tile_limits.append((lows[count - 1].copy(), highs[count - 1].copy()))
            small_cells = small_cells[count:]

    def read_cell(self, cell_id: int) -> Any:
        """Return a NumPy array, or a dask array if the cell is large and the variable lazy."""
        start, stop, tile_id = self._starts[cell_id], self._stops[cell_id], self._tile_ids[cell_id]
        if tile_id < 0:
            return self._variable[_make_slices(start, stop)].data
        low, high = self._tile_limits[tile_id]
        if self._cache[0] != tile_id:
            self._cache = tile_id, self._variable[_make_slices(low, high)].values
        return self._cache[1][*_make_slices(start - low, stop - low), ...]


def get_cell_dims(ds: xr.Dataset) -> list[str]:
    """Validate `ds`, and return the dimensions that identify a cell, including custom ones."""
    if not isinstance(ds, xr.Dataset) or {"error", "status"} - set(ds) or "minimum" in ds.coords:
        raise InputError(
            "ds is not a Dataset of sessions: pass the result of run, open_dataset or train"
        )
    dims = [str(dim) for dim in ds.variables["error"].dims if dim not in WITHIN_CELL]
    for dim in dims:
        if dim in SIZE_AXES:
            raise InputError(f"ds.error has the dimension {dim!r}, as after ds.where(): use .sel()")
        if isinstance(ds.indexes.get(dim), pd.MultiIndex):
            raise InputError(f'the dimension {dim!r} is stacked: call ds.unstack("{dim}") first')
    return dims


def make_incomplete_error(name: str, dim: str) -> InputError:
    return InputError(f"{name} lacks some of its {dim}s: do not select along {dim}")


def _make_slices(start: np.ndarray, stop: np.ndarray) -> tuple[slice, ...]:
    return tuple(map(slice, start.tolist(), stop.tolist()))


def _validate_dims(name: str, variable: xr.Variable, allowed_dims: Collection[str]) -> None:
    if extra_dims := sorted(map(str, set(variable.dims) - set(allowed_dims))):
        raise InputError(
            f"ds.{name} has the extra dimensions {extra_dims}, as after ds.where() or xr.concat: "
            'select sessions with .sel() or include=, and concatenate with data_vars="minimal"'
        )
