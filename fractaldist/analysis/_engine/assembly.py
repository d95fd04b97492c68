"""Assemble the arrays of each cell into a padded result Dataset."""

import collections
import math
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from xarray.core import indexing  # as in xarray's guide to lazy backends

from fractaldist import schema
from fractaldist.analysis._engine.cell_table import SIZE_AXES
from fractaldist.analysis._engine.estimators import ESTIMATE_SUFFIXES, Estimate
from fractaldist.analysis._engine.statuses import CellIndex
from fractaldist.errors import InputError

FILL_VALUES = {"f": np.nan, "i": 0, "b": False, "U": ""}
COUNT_VARIABLES = {
    "sessions_used": "sessions that the analysis used",
    "sessions_left_out": "finished sessions that it left out",
    "sessions_pending": "sessions that are not finished yet",
}
_UNCERTAINTY_SUFFIXES = ESTIMATE_SUFFIXES[1:]
_MAX_EAGER_PADDING = 2**20  # elements; a variable with more padding is lazy
_MAX_PRINTED_VALUES = 6


class Field(NamedTuple):
    """One cell's part of a result variable."""

    value: Any
    """An array, or an `Estimate`, which becomes four variables."""
    description: str
    dims: tuple[str, ...] = ()
    indices: tuple[np.ndarray, ...] = ()
    """For each row of `value`, its indices along the leading `dims`, unless they are 0, 1, 2..."""


Fields = dict[str, Field]


class _Column(NamedTuple):
    """One result variable, with each cell's array and `Field.indices`."""

    description: str
    dims: tuple[str, ...]
    cells: dict[CellIndex, tuple[np.ndarray, tuple[np.ndarray, ...]]]


class ResultDataset(xr.Dataset):
    """A Dataset whose text repr has one line for each quantity. The HTML repr is xarray's.

    >>> ResultDataset({"beta": 0.95, "beta_low": 0.9, "beta_high": 1.0, "sessions_used": 3000})
    <Dataset of results>
      beta  0.95 (0.9 to 1)
      Sessions: 3,000 used. Estimates have _se, _low and _high.
    """

    __slots__ = ()

    def __repr__(self) -> str:
        scalars = [name for name in self.coords if self.variables[name].size == 1]
        header = ", ".join(
            f"{name} = {_format_value(self[name].values.item())}" for name in scalars
        )
        hidden = {f"{name}{suffix}" for name in self.data_vars for suffix in _UNCERTAINTY_SUFFIXES}
        counts = [name for name in COUNT_VARIABLES if name in self.data_vars]
        names, omitted = (
            [*self.indexes, *self.coords, *self.data_vars],
            {*scalars, *hidden, *counts},
        )
        rows = {str(name): self._format_variable(name) for name in names if name not in omitted}
        width = max(map(len, rows), default=0)
        totals = ", ".join(
            f"{np.nansum(self[name].values):,.0f} {' '.join(name.split('_')[1:])}"
            for name in counts
        )
        notes = [f"Sessions: {totals}."] if totals else []
        notes += ["Estimates have _se, _low and _high."] if hidden & set(self.data_vars) else []
        lines = [f"{name:<{width}}  {text}" for name, text in rows.items()] + [" ".join(notes)]
        title = f"<Dataset of results{': ' if header else ''}{header}>"
        return "\n  ".join([title, *filter(None, lines)])

    def _format_variable(self, name: Hashable) -> str:
        variable = self.variables[name].squeeze()
        dims = ", ".join(map(str, variable.dims))
        if variable.ndim > 1:
            if variable.size <= 2 * _MAX_PRINTED_VALUES:
                return f"({dims}) {_format_value(variable.values.tolist())}"
            return f"({dims}) {variable.attrs.get('long_name') or '...'}"
        values = np.ravel(variable.values)
        text = _format_value(values[:_MAX_PRINTED_VALUES].tolist())[1:-1]
        if variable.ndim:
            text += f", ... {len(values):,} in all" if len(values) > _MAX_PRINTED_VALUES else ""
            return text if dims == name else f"({dims}) {text}"
        limits = [self[n].values.item() for n in (f"{name}_low", f"{name}_high") if n in self]
        has_interval = len(limits) == 2 and np.isfinite(limits).all()
        return f"{text} ({' to '.join(map(_format_value, limits))})" if has_interval else text


def make_count_fields(counts: Iterable[Any], dims: tuple[str, ...] = ()) -> Fields:
    """Wrap the numbers of used, excluded and pending sessions."""
    pairs = zip(COUNT_VARIABLES.items(), counts, strict=True)
    return {name: Field(count, description, dims) for (name, description), count in pairs}


def assemble_result(
    ds: xr.Dataset,
    dims: Sequence[str],
    results: Mapping[CellIndex, Fields],
    default_sizes: Mapping[str, int] | None = None,
    **attrs: Any,
) -> xr.Dataset:
    """Stack `results` along `dims`, with the coordinates, attributes and sizes of `ds`."""
    _require_used_sessions(results.values())
    fields_by_name: dict[str, dict[CellIndex, Field]] = collections.defaultdict(dict)
    for index, fields in results.items():
        for name, field in fields.items():
            fields_by_name[name][index] = field
    columns = dict(pair for item in fields_by_name.items() for pair in _expand_estimates(*item))
    sizes = {str(dim): size for dim, size in ds.sizes.items() if dim not in SIZE_AXES}
    sizes = dict(default_sizes or {}) | sizes
    for _, inner_dims, cells in columns.values():
        shapes = {(value.shape, len(indices)) for value, indices in cells.values()}
        for shape, indexed_ndim in shapes:
            for dim, size in zip(
                inner_dims[indexed_ndim:], shape[bool(indexed_ndim) :], strict=True
            ):
                sizes[dim] = max(size, sizes.get(dim, 0))
    # Values precede uncertainties and counts, for to_dataframe.
    names = sorted(columns, key=lambda n: n in COUNT_VARIABLES or n.endswith(_UNCERTAINTY_SUFFIXES))
    result = ResultDataset(
        {name: _stack_fields(dims, sizes, columns[name]) for name in names},
        {dim: np.arange(sizes[dim]) for dim in dims if dim not in ds.coords},
        attrs=ds.attrs | attrs,
    )
    dropped = {*result.variables, *schema.EXTENT_COORDS.values(), *SIZE_AXES, "x"}
    return result.assign_coords(
        {
            name: coordinate.variable.set_dims(name) if name in result.dims else coordinate.variable
            for name, coordinate in ds.coords.items()
            if name not in dropped and set(coordinate.dims) <= set(result.dims)
        }
    )


def _require_used_sessions(results: Collection[Fields]) -> None:
    used_count, excluded_count, pending_count = (
        sum(int(np.asarray(fields[name].value).sum()) for fields in results)
        for name in COUNT_VARIABLES
    )
    if used_count:
        return
    if excluded_count:
        reason = (
            f"all {excluded_count:,} finished sessions have a status that is not included: "
            "inspect ds.status, and pass the statuses to use as include="
        )
    elif pending_count:
        reason = f"all {pending_count:,} are still pending: run the sweep, or wait for it"
    else:
        reason = "none was planned in this selection: select an n and N that the sweep has"
    raise InputError(f"there is no session to analyse, since {reason}")


def _expand_estimates(
    name: str, column: Mapping[CellIndex, Field]
) -> Iterable[tuple[str, _Column]]:
    """Yield array columns, with an `Estimate` split into its value, standard error and limits."""
    _, description, dims, _ = next(iter(column.values()))
    labels = ["standard error", "lower confidence limit", "upper confidence limit"]
    descriptions = [description, *(f"{label} of {name}" for label in labels)]
    parts: list[dict[CellIndex, Any]] = [{} for _ in ESTIMATE_SUFFIXES]
    for index, (value, _, _, indices) in column.items():
        for part, array in zip(
            parts, value if isinstance(value, Estimate) else [value], strict=False
        ):
            part[index] = np.asarray(array), indices
    for suffix, text, part in zip(ESTIMATE_SUFFIXES, descriptions, parts, strict=True):
        if part:
            yield name + suffix, _Column(text, dims, part)


def _stack_fields(dims: Sequence[str], sizes: Mapping[str, int], column: _Column) -> xr.Variable:
    description, inner_dims, cells = column
    dtype = np.result_type(*{value.dtype for value, _ in cells.values()})
    inner_shape = [sizes[dim] for dim in inner_dims]
    rows = np.full([len(cells) + 1, *inner_shape], FILL_VALUES[dtype.kind], dtype)
    row_ids = np.zeros([sizes[dim] for dim in dims], np.int32)  # row 0 is the padding
    for row_id, (index, (value, indices)) in enumerate(cells.items(), start=1):
        key: Any = (row_id, *indices, *map(slice, value.shape[bool(indices) :]))
        rows[key], row_ids[index] = value, row_id
    is_lazy = (row_ids.size - len(cells)) * math.prod(inner_shape) > _MAX_EAGER_PADDING
    data = indexing.LazilyIndexedArray(_RowLookupArray(row_ids, rows)) if is_lazy else rows[row_ids]
    return xr.Variable((*dims, *inner_dims), data, {"long_name": description})


class _RowLookupArray(xr.backends.BackendArray):
    """``rows[row_ids]``, evaluated on indexing, for a grid of cells that is mostly unplanned."""

    def __init__(self, row_ids: np.ndarray, rows: np.ndarray) -> None:
        self.row_ids, self.rows = row_ids, rows
        self.shape, self.dtype = (*row_ids.shape, *rows.shape[1:]), rows.dtype

    def __getitem__(self, key: indexing.ExplicitIndexer) -> np.ndarray:
        support = indexing.IndexingSupport.BASIC
        return indexing.explicit_indexing_adapter(key, self.shape, support, self._read_slice)

    def _read_slice(self, key: tuple[Any, ...]) -> np.ndarray:
        outer_key, inner_key = key[: self.row_ids.ndim], key[self.row_ids.ndim :]
        return np.asarray(self.rows[:, *inner_key][self.row_ids[outer_key]])


def _format_value(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_format_value, value))}]"
    return f"{value:.4g}" if isinstance(value, float) else str(value) or "''"
