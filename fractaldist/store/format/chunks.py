"""Read and commit blocks.

One chunk of each block is its commit marker: ``status``, in a block of results. It is written after
the other chunks are durable, so a run can resume from a listing of the markers.
"""

import collections
import shlex
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, Self

import numpy as np

from fractaldist.errors import FractaldistError
from fractaldist.schema import WITHIN_CELL, Status
from fractaldist.store.format.manifest import Counts, Manifest
from fractaldist.store.format.segments import Block, Segment
from fractaldist.store.location import Location
from fractaldist.sweep import Cell
from fractaldist.sweep.blocks import (
    BlockIndex,
    Region,
    find_uncovered_regions,
    get_relative_slice,
    intersect_ranges,
)
from fractaldist.sweep.work import Input, Inputs


class DamagedStore(FractaldistError):
    """A file that a committed block needs is missing, truncated or corrupt."""

    problem = ""

    @classmethod
    def from_problem(cls, location: Location, problem: str) -> DamagedStore:
        error = cls(f"store {location} is damaged ({problem}): {format_repair_hint(location)}")
        error.problem = problem
        return error


def format_repair_hint(location: Location) -> str:
    return f"run `fractaldist verify --repair {shlex.quote(str(location))}`"


def list_commit_markers(location: Location, segment: Segment) -> set[BlockIndex]:
    """Return the indices of the blocks whose commit marker exists."""
    file_names = location.list_directory(segment.commit_marker.path)
    indices = map(segment.commit_marker.parse_index, file_names)
    return {index for index in indices if index and all(segment.get_block_region(index))}


def get_committed_indices(
    location: Location, manifest: Manifest, segment: Segment
) -> Collection[BlockIndex]:
    """Return the indices of the blocks that must be readable: all, in a complete segment."""
    if segment.path in manifest.complete:
        return _AllIndices(segment)
    return list_commit_markers(location, segment)


class _AllIndices(Collection[BlockIndex]):
    """Every block index of a segment, in constant memory."""

    def __init__(self, segment: Segment) -> None:
        self.segment = segment

    def __contains__(self, index: object) -> bool:
        return True

    def __iter__(self) -> Iterator[BlockIndex]:
        return self.segment.iter_block_indices()

    def __len__(self) -> int:
        return self.segment.block_count


def iter_committed_blocks(location: Location, manifest: Manifest) -> Iterator[Block]:
    for segment in manifest.iter_result_segments():
        for index in sorted(get_committed_indices(location, manifest, segment)):
            yield Block(segment, index)


def iter_overlapping_blocks(segments: Iterable[Segment], region: Region) -> Iterator[Block]:
    return (
        Block(segment, index)
        for segment in segments
        for index in segment.iter_block_indices(*region)
    )


def is_committed(location: Location, block: Block) -> bool:
    return location.exists(block.segment.commit_marker.get_chunk_key(block.block_index))


def read_chunk(location: Location, block: Block, name: str) -> np.ndarray:
    """Return one block of the array `name`, read-only and without padding."""
    array = block.segment.arrays[name]
    key = array.get_chunk_key(block.block_index)
    data = location.read(key)
    try:
        chunk = array.decode(data)
    except ValueError as error:
        raise DamagedStore.from_problem(location, f"{key} is {error}") from None
    rows, columns = block.region
    if (len(rows), len(columns)) == block.segment.block_shape:
        return chunk
    lengths = dict(zip(WITHIN_CELL, (len(rows), len(columns)), strict=True))
    return chunk[tuple(slice(lengths.get(dim)) for dim in array.dims)]


def read_block(
    location: Location, block: Block, names: Iterable[str] | None = None
) -> dict[str, np.ndarray]:
    """Return a committed block's arrays: those in `names`, or by default all."""
    names = block.segment.arrays if names is None else names
    return {name: read_chunk(location, block, name) for name in names}


def read_region(
    location: Location,
    segments: Sequence[Segment],
    region: Region,
    names: Collection[str] | None = None,
) -> dict[str, np.ndarray]:
    """Return `region` of the arrays in `names`, or by default of those that all `segments` have."""
    blocks = list(iter_overlapping_blocks(segments, region))
    if missing := find_uncovered_regions((block.region for block in blocks), region):
        problem = f"no segment contains realization {missing[0][0].start}"
        raise DamagedStore.from_problem(location, problem)
    arrays = {}
    for name in blocks[0].segment.arrays if names is None else names:
        if all(name in block.segment.arrays for block in blocks):
            array = blocks[0].segment.arrays[name]
            axes = [WITHIN_CELL.index(dim) for dim in array.dims if dim in WITHIN_CELL]
            chunks = [read_chunk(location, block, name) for block in blocks]
            inner_shape = np.max([chunk.shape for chunk in chunks], axis=0)[len(axes) :]
            box = [*(region[axis] for axis in axes), *map(range, inner_shape)]
            arrays[name] = np.full(list(map(len, box)), array.fill, array.dtype)
            for block, chunk in zip(blocks, chunks, strict=True):
                _copy_overlap(arrays[name], box, chunk, [block.region[axis] for axis in axes])
    return arrays


def _copy_overlap(
    out: np.ndarray, out_ranges: Sequence[range], values: np.ndarray, ranges: Sequence[range]
) -> None:
    """Copy `values` into `out` where their index ranges intersect.

    `ranges` covers the leading axes of `values`. Its other axes start at 0.
    """
    ranges = [*ranges, *map(range, values.shape[len(ranges) :])]
    common = list(map(intersect_ranges, ranges, out_ranges))
    if all(common):
        out[tuple(map(get_relative_slice, common, out_ranges))] = values[
            tuple(map(get_relative_slice, common, ranges))
        ]


def commit_block(location: Location, block: Block, values: Mapping[str, Any]) -> None:
    """Write a block's chunks, then its commit marker. Concurrent writers write the same bytes."""
    segment, files = block.segment, {}
    if not location.exists(segment.header_key):
        write_metadata(location, segment)
    for name, array in segment.arrays.items():
        rows = values[name]
        for dim in segment.content.ragged.keys() & array.dims:
            lengths = values[segment.content.ragged[dim]]
            rows = [row[:length] for row, length in zip(rows, lengths, strict=True)]
        files[array.get_chunk_key(block.block_index)] = array.encode(rows)
    marker_key = segment.commit_marker.get_chunk_key(block.block_index)
    marker = files.pop(marker_key)
    location.write(files)
    location.write({marker_key: marker})


def write_metadata(location: Location, segment: Segment) -> None:
    """Write a segment's zarr metadata. Only the header is synced, since it determines the rest."""
    documents = segment.encode_metadata()
    header = documents.pop(segment.header_key)
    location.write(documents, durable=False)
    location.write({segment.header_key: header})


def count_statuses(status: np.ndarray, names: type[IntEnum] = Status) -> Counts:
    """Count sessions by status name. Of several statuses along a third axis, the last counts.

    >>> count_statuses(np.array([[2, 2], [2, 5]]))
    {'minimum': 3, 'out_of_steps': 1}
    """
    counts = np.bincount((status[..., -1] if status.ndim > 2 else status).ravel())
    return {names(code).name.lower(): int(count) for code, count in enumerate(counts) if count}


def read_counts(location: Location, block: Block) -> Counts:
    return count_statuses(read_chunk(location, block, "status"), block.segment.work.statuses)


def read_segment_counts(location: Location, segment: Segment) -> Counts:
    """Count the statuses of a segment whose blocks are all committed."""
    blocks = (Block(segment, index) for index in segment.iter_block_indices())
    return sum_counts_by_segment({b: read_counts(location, b) for b in blocks})[segment.path]


def sum_counts_by_segment(counts: Mapping[Block, Counts]) -> dict[str, Counts]:
    totals = collections.defaultdict[str, collections.Counter[str]](collections.Counter)
    for block, block_counts in counts.items():
        totals[block.segment.path].update(block_counts)
    return {path: dict(sorted(total.items())) for path, total in totals.items()}


@dataclass(frozen=True)
class BlockSpec:
    """The part of the manifest that computing a segment's blocks needs. Each task carries one."""

    location: Location
    segment: Segment
    inputs: dict[Input, list[Segment]]

    @classmethod
    def from_manifest(cls, location: Location, manifest: Manifest, segment: Segment) -> Self:
        return cls(location, segment, manifest.get_inputs(segment))

    def gather_inputs(self, cell: Cell, region: Region) -> Inputs:
        """Read the inputs that the driver supplies from the store, and generate the others."""
        return {
            content.kind: read_region(self.location, segments, content.get_required_region(region))
            if content.is_driver_only(cell)
            else content.make_arrays(cell, *content.get_required_region(region))
            for content, segments in self.inputs.items()
        }

    def store_inputs(self, cell: Cell, region: Region, inputs: Inputs) -> None:
        """Commit the missing input chunks of `region`, reusing `inputs` where they cover one."""
        for content, segments in self.inputs.items():
            extent = content.get_required_region(region)
            for block in iter_overlapping_blocks(segments, extent):
                if content.is_driver_only(cell) or is_committed(self.location, block):
                    continue
                if tuple(map(intersect_ranges, block.region, extent)) != block.region:
                    commit_block(self.location, block, content.make_arrays(cell, *block.region))
                    continue
                slices = dict(
                    zip(WITHIN_CELL, map(get_relative_slice, block.region, extent), strict=True)
                )
                arrays = {
                    name: values[
                        *(slices.get(d, slice(None)) for d in block.segment.variables[name].dims)
                    ]
                    for name, values in inputs[content.kind].items()
                }
                commit_block(self.location, block, arrays)
