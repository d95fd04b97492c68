"""One variable of a store as a padded array that reads only the blocks that an index overlaps."""

import functools
import itertools
import math
import operator
import uuid
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
lazy import dask.array

from fractaldist import schema
from fractaldist.schema import WITHIN_CELL, Status, Variable
from fractaldist.store.format.chunks import read_chunk
from fractaldist.store.format.segments import Block, Segment
from fractaldist.store.snapshot import Snapshot, SparseRange
from fractaldist.sweep.blocks import Region, get_relative_slice, intersect_ranges, merge_regions
from fractaldist.sweep.definition import MAX_SESSIONS
from fractaldist.sweep.work import Sampling

Box = tuple[range, ...]
"""A range of positions along each of an array's dimensions."""

NUMERICS_VERSION = "numerics_version"
_STORED_NAMES = dict.fromkeys(schema.WEIGHT_VARIABLES, "weights") | {NUMERICS_VERSION: "status"}
"""The stored array that each derived variable takes its values or its shape from."""
_INPUT_VARIABLES = ("x", "hidden_weight")
"""The variables that have the dimension ``input`` if some cell has several inputs."""


class PaddedArray:
    """An array-like for `dask.array.from_array`, which fuses a slice of a chunk into the read.

    Its dimensions are the cell axes, then realization and session, then those within a session.
    `cell_segments` has the segments of each of the snapshot's cells, or of one input of each.
    """

    def __init__(
        self,
        name: str,
        variable: Variable,
        snapshot: Snapshot,
        cell_segments: Sequence[list[Segment]],
        labels: Mapping[str, Sequence[Any]],
    ) -> None:
        self.name, self.variable, self.snapshot = name, variable, snapshot
        self._stored_name = _STORED_NAMES.get(name, name)
        self._cell_segments = cell_segments
        axes = snapshot.cell_axes
        if variable.axes is not None:
            segments = (s for s in itertools.chain(*cell_segments) if self._stored_name in s.shapes)
            key_axes = set().union(*(segment.cell.labels for segment in segments))
            axes = [axis for axis in axes if axis in variable.axes and axis in key_axes]
        self._cell_positions = snapshot.get_cell_positions(axes)
        self.labels = {snapshot.dim_names[axis]: snapshot.labels[axis] for axis in axes} | {
            dim: labels[dim] for dim in variable.dims
        }
        self.dims, self.shape = tuple(self.labels), tuple(map(len, self.labels.values()))
        self.ndim, self.dtype = len(self.dims), np.dtype(variable.dtype)
        self._indexes = [snapshot.indexes[dim] for dim in variable.dims if dim in WITHIN_CELL]
        self._cell_ndim, self._block_ndim = len(axes), len(self._indexes)

    @functools.cached_property
    def _segments(self) -> dict[tuple[int, ...], dict[Segment, None]]:
        """By cell position, the segments with this variable. Most variables never need it."""
        by_position: dict[tuple[int, ...], dict[Segment, None]] = {}
        for position, segments in zip(self._cell_positions, self._cell_segments, strict=True):
            for segment in segments:
                if self._stored_name in segment.shapes:
                    by_position.setdefault(position, {})[segment] = None
        return by_position

    def __getitem__(self, key: tuple[Any, ...]) -> np.ndarray:
        """Read the bounding box of `key`, and let NumPy index within it."""
        box: list[range] = []
        relative_key = []
        for indexer in key:
            if indexer is not None:
                span, indexer = _split_indexer(indexer, self.shape[len(box)])
                box.append(span)
            relative_key.append(indexer)
        box += map(range, self.shape[len(box) :])
        return self.read_box(tuple(box))[tuple(relative_key)]

    def to_dask(self, chunks: tuple[Any, ...]) -> dask.array.Array:
        name, meta = f"read-{self.name}-{uuid.uuid4().hex}", np.empty((0,) * self.ndim, self.dtype)
        return dask.array.from_array(self, chunks, name, meta=meta)

    def get_positions(self, region: Sequence[range]) -> list[range]:
        """Convert realization and session numbers to positions along the array's axes."""
        return list(map(SparseRange.get_positions, self._indexes, region))

    def list_boxes(self, *, include_pending: bool = False) -> list[Box]:
        """Return boxes, each within one cell, that cover the values of the finished sessions."""
        boxes = []
        for position, segments in self._segments.items():
            cell, inner = [range(i, i + 1) for i in position], self._get_inner_box(list(segments))
            if include_pending:
                regions = [segment.region for segment in segments]
            else:
                regions = [r for s in segments for r in self.snapshot.iter_finished_regions(s)]
            boxes += [
                (*cell, *self.get_positions(region), *inner) for region in merge_regions(regions)
            ]
        return list(filter(all, dict.fromkeys(boxes)))

    def _get_inner_box(self, segments: list[Segment]) -> list[range]:
        """Return the positions that one cell uses along the dimensions within a session."""
        shape = np.max([s.shapes[self._stored_name] for s in segments], axis=0, initial=0)
        dims, content = self.variable.dims[self._block_ndim :], segments[0].content
        stored_dims = segments[0].variables[self._stored_name].dims
        inner_dims = [dim for dim in stored_dims if dim not in WITHIN_CELL]
        sizes = dict(zip(inner_dims, shape.tolist(), strict=True))
        if self.name in _INPUT_VARIABLES:
            sizes["input"] = segments[0].cell.input_dim
        if self._stored_name != self.name:
            sizes["unit"] = segments[0].cell.n
        irregular = {*content.ragged, *content.get_coordinates()}
        return [range(len(self.labels[dim]) if dim in irregular else sizes[dim]) for dim in dims]

    def read_box(self, box: Box) -> np.ndarray:
        """Read a box. One that is all padding or all pending is a broadcast scalar."""
        shape = tuple(map(len, box))
        if not all(shape):
            return np.empty(shape, self.dtype)
        cell_box, inner_box = box[: self._cell_ndim], box[self._cell_ndim :]
        region = [range(MAX_SESSIONS)] * 2
        for axis, index in enumerate(self._indexes):
            first, last = (int(index.labels[inner_box[axis][end]]) for end in (0, -1))
            region[axis] = range(first, last + 1)
        origin = [span.start for span in cell_box]
        # Cells mostly have equal regions and shapes, so the index arithmetic is memoized.
        is_overlapping = functools.cache(lambda other: all(map(intersect_ranges, other, region)))
        get_copy_slices = functools.cache(functools.partial(self._list_copy_slices, inner_box))
        segments = [
            (tuple(map(operator.sub, position, origin)), segment)
            for position in self._iter_cell_positions(cell_box)
            for segment in self._segments[position]
            if is_overlapping(segment.region)
        ]
        max_blocks = None if self._block_ndim else 1  # all blocks then share one chunk
        blocks = [
            (offset, block)
            for offset, segment in segments
            for block in itertools.islice(self.snapshot.iter_blocks(segment, region), max_blocks)
        ]
        planned = segments if self.name == "status" else []
        if not (blocks or planned):
            return np.broadcast_to(self.dtype.type(self.variable.fill), shape)
        if not blocks and math.prod(shape) == sum(
            math.prod(
                map(len, map(intersect_ranges, self.get_positions(segment.region), inner_box))
            )
            for _, segment in planned
        ):
            return np.broadcast_to(self.dtype.type(Status.PENDING), shape)
        out = np.full(shape, self.variable.fill, self.dtype)

        def copy_region(offset: tuple[int, ...], values: np.ndarray, source: Region) -> None:
            for out_slices, value_slices in get_copy_slices(source, values.shape):
                out[offset + out_slices] = values[value_slices]

        for offset, segment in planned:
            if len(self.snapshot.get_committed_indices(segment)) < segment.block_count:
                pending = self._broadcast_scalar(segment, segment.region, Status.PENDING)
                copy_region(offset, pending, segment.region)
        for offset, block in blocks:
            copy_region(offset, self._read_block(block), block.region)
        return out

    def _iter_cell_positions(self, box: Box) -> Iterator[tuple[int, ...]]:
        """Yield the cells in `box`, whose volume may far exceed the cell count."""
        if math.prod(map(len, box)) < 4 * len(self._segments):
            return filter(self._segments.__contains__, itertools.product(*box))
        return (cell for cell in self._segments if all(map(operator.contains, box, cell)))

    def _list_copy_slices(
        self, box: Box, region: Region, shape: tuple[int, ...]
    ) -> list[tuple[tuple[slice, ...], tuple[slice, ...]]]:
        """Return the matching slices of `box` and of a region's values, which have `shape`."""
        # Along each axis, a run has its first index in the values, and its positions in the array.
        runs_by_axis = [
            [
                (labels.start - span.start, positions)
                for labels, positions in index.split_labels(span)
            ]
            for index, span in zip(self._indexes, region, strict=False)
        ] + [[(0, range(size))] for size in shape[self._block_ndim :]]
        slices = []
        for runs in itertools.product(*runs_by_axis):
            common = list(map(intersect_ranges, (positions for _, positions in runs), box))
            if all(common):
                origins = (
                    range(positions.start - first, positions.stop) for first, positions in runs
                )
                value_slices = tuple(map(get_relative_slice, common, origins))
                slices.append((tuple(map(get_relative_slice, common, box)), value_slices))
        return slices

    def _broadcast_scalar(
        self, segment: Segment, region: Sequence[range], value: int
    ) -> np.ndarray:
        """Return `value` in the shape that ``status`` has in `region`."""
        ndim = self._block_ndim
        session = np.full([1] * ndim + segment.shapes["status"], value, self.dtype)
        session = self._reindex_values(segment, session)
        return np.broadcast_to(session, (*map(len, region[:ndim]), *session.shape[ndim:]))

    def _read_block(self, block: Block) -> np.ndarray:
        segment = block.segment
        if self.name == NUMERICS_VERSION:
            (_, version), *_ = self.snapshot.manifest.split_by_numerics(segment, block.region)
            return self._broadcast_scalar(segment, block.region, version)
        values = read_chunk(self.snapshot.location, block, self._stored_name)
        if self._stored_name != self.name:
            values = segment.cell.layout.split(values)[schema.WEIGHT_VARIABLES.index(self.name)]
            if self.dims[-1] == "input" and segment.cell.input_dim == 1:
                values = values[..., None]
        elif (dims := segment.variables[self.name].dims) != self.variable.dims:
            values = self._conform_dims(values, dims, len(block.realizations))
        return self._reindex_values(segment, values)

    def _conform_dims(
        self, values: np.ndarray, dims: tuple[str, ...], realization_count: int
    ) -> np.ndarray:
        """Give one cell's x, which has `dims`, the dimensions of the Dataset's x."""
        sizes = {"realization": realization_count, "input": 1}
        sizes |= zip(dims, values.shape, strict=True)
        shape = [sizes[dim] if dim in dims else 1 for dim in self.variable.dims]
        return np.broadcast_to(values.reshape(shape), [sizes[dim] for dim in self.variable.dims])

    def _reindex_values(self, segment: Segment, values: np.ndarray) -> np.ndarray:
        """Pad `values` to the Dataset's labels along dimensions where the cell has a subset."""
        for dim, labels in segment.content.get_coordinates().items():
            if dim in self.variable.dims and len(labels) < len(self.labels[dim]):
                axis = self.variable.dims.index(dim)
                shape = (*values.shape[:axis], len(self.labels[dim]), *values.shape[axis + 1 :])
                padded = np.full(shape, self.variable.fill, self.dtype)
                positions = np.searchsorted(self.labels[dim], labels)
                padded.swapaxes(0, axis)[positions] = values.swapaxes(0, axis)
                values = padded
        return values


def make_padded_arrays(snapshot: Snapshot) -> dict[str, PaddedArray]:
    """Return every variable that some selected cell has: the results, then the inputs."""
    results = list(snapshot.cells.values())
    inputs = [snapshot.manifest.get_inputs(segments[0]) for segments in results]
    visible = (content for content in snapshot.work.inputs if content.is_visible)
    labels = {dim: index.labels for dim, index in snapshot.indexes.items()}
    labels["unit"] = range(max(snapshot.labels["n"]))
    input_dim = max(snapshot.labels["input_dim"])
    labels["input"] = range(input_dim)
    arrays = {}
    for cell_segments in [results, *([i[content] for i in inputs] for content in visible)]:
        segments = list(dict.fromkeys(itertools.chain(*cell_segments)))
        all_labels = labels | snapshot.get_inner_labels(segments)
        stored_names = {name for segment in segments for name in segment.shapes}
        variables = {n: v for n, v in segments[0].content.variables.items() if n in stored_names}
        if segments[0].content.kind == Sampling.kind and "x" in variables:
            variables["x"] = _merge_position_variables(segments, input_dim)
            all_labels["input"] = labels["input"]
        if "status" in variables and any(len(v) > 1 for v in snapshot.numerics.values()):
            description = "numerics version that computed the result, or 0 if there is none"
            variables[NUMERICS_VERSION] = Variable(
                variables["status"].dims, "int16", 0, description
            )
        for name, variable in schema.get_dataset_variables(variables, input_dim).items():
            arrays[name] = PaddedArray(name, variable, snapshot, cell_segments, all_labels)
    return arrays


def _merge_position_variables(segments: Sequence[Segment], input_dim: int) -> Variable:
    """Return the declaration of x, with each dimension that some cell needs."""
    x = schema.VARIABLES["x"]
    if any("realization" in s.variables["x"].dims for s in segments if "x" in s.shapes):
        x = x._replace(dims=("realization", *x.dims))
    return schema.add_input_dim(x) if input_dim > 1 else x


def split_box(box: Box, max_size: int, alignment: Sequence[int] | None = None) -> Iterator[Box]:
    """Split a box into boxes of up to `max_size` values, at multiples of `alignment`, in C order.

    >>> list(split_box((range(1, 4), range(3)), max_size=6))
    [(range(1, 2), range(0, 3)), (range(2, 4), range(0, 3))]
    """
    lengths = list(alignment or [1] * len(box))
    for axis in reversed(range(len(box))):
        max_multiple = -(-box[axis].stop // lengths[axis])
        lengths[axis] *= max(min(max_multiple, max_size // math.prod(lengths)), 1)
    spans_by_axis = (
        [
            intersect_ranges(span, range(start, start + length))
            for start in range(span.start - span.start % length, span.stop, length)
        ]
        for span, length in zip(box, lengths, strict=True)
    )
    return itertools.product(*spans_by_axis)


def _split_indexer(indexer: Any, size: int) -> tuple[range, Any]:
    """Return an indexer's bounding range, and the same indexer relative to that range."""
    if isinstance(indexer, slice):
        selected = range(size)[indexer]
        low, high = sorted([selected[0], selected[-1]]) if selected else [0, -1]
        return range(low, high + 1), slice(None, None, selected.step)
    positions = np.asarray(indexer, dtype=np.int64) % size
    if not positions.size:
        return range(0), positions
    return range(positions.min(), positions.max() + 1), positions - positions.min()
