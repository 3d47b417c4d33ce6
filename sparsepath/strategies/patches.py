"""Finding the well-filled patches of one shape in a band."""

from dataclasses import replace

import numpy as np

from sparsepath.strategies.partition import NO_ENTRY, Band, Runs, Shape, Stream, offsets
from sparsepath.system.compiled import compiled
from sparsepath.system.memory import Array, check_memory
from sparsepath.system.threads import in_slices

WIDEST_PATCH = 32
LONGEST_THREAD = 64
"""Patches for one thread. Cutting longer rows keeps the threads of a warp alike."""
WORK_PER_ENTRY = 8
"""Finding or moving an entry takes about as long as copying this many numbers."""


def take_patches(band: Band, shape: Shape, least: int) -> Band:
    """Move the nonzeros of each patch that holds `least` or more into a stream of their own.

    An entry's *key* is its column, less its row in the group if patches lie on diagonals, plus
    WIDEST_PATCH. A patch covers the keys of one row of its shape.
    """
    slope = shape.down & shape.across
    groups = _group_rows(band.indptr, band.columns, band.blocks, shape.rows, shape.height > 1)
    last_base = band.matrix_columns - (shape.span if slope else shape.row_cells)
    entries, total = (band.indptr, band.columns, band.sources), len(band.columns)

    def by_key() -> Array:
        return np.zeros(band.matrix_columns + 3 * WIDEST_PATCH, np.int32)

    def find(at: slice) -> tuple[Array, Array, Array, int]:
        mine = groups[at.start : at.stop + 1]
        return mine, *_find(*entries, mine, slope, shape.row_cells, last_base, least, by_key())

    # Each share numbers its own patches from zero.
    shares = in_slices(find, len(groups) - 1, band.device.host_threads, WORK_PER_ENTRY * total)
    share_groups, counts, firsts, taken = zip(*shares, strict=True)
    if not sum(taken):
        return band
    first_patch, taken_before = offsets(np.array([*map(len, firsts)])), offsets(np.array(taken))
    check_memory(int(first_patch[-1]) * shape.cells * band.sources.itemsize, "the patches")
    cells = np.empty((first_patch[-1], shape.cells), band.sources.dtype)
    rest = replace(
        band,
        indptr=np.zeros_like(band.indptr),
        columns=np.empty(total - sum(taken), np.int32),
        sources=np.empty(total - sum(taken), band.sources.dtype),
    )

    def move(at: slice) -> None:
        for share in range(at.start, at.stop):
            mine = cells[first_patch[share] : first_patch[share + 1]].ravel()
            mine.fill(NO_ENTRY)
            _move(
                *entries, share_groups[share], slope, last_base, _cell_numbers(shape),
                counts[share], firsts[share], by_key(), mine, taken_before[share],
                rest.indptr, rest.columns, rest.sources,
            )  # fmt: skip

    in_slices(move, len(shares), len(shares), WORK_PER_ENTRY * total)
    starts = offsets(np.concatenate(counts))
    runs = Runs(groups[:-1], starts[:-1], np.diff(starts), np.searchsorted(groups, band.blocks))
    bases = np.minimum(np.concatenate(firsts), last_base)
    stream = Stream(shape, bases, cells, runs.split(LONGEST_THREAD).longest_first())
    return replace(rest, patches=(*band.patches, stream))


def _cell_numbers(shape: Shape) -> Array:
    """Where cell (row, column) of a patch is stored: by column group, then row, then lane."""
    numbers: Array = np.arange(shape.cells)
    if not shape.down:
        numbers = numbers.reshape(shape.width, shape.height, shape.span).transpose(1, 0, 2)
    return np.ascontiguousarray(numbers.reshape(shape.rows, shape.row_cells))


@compiled
def alike_rows(indptr: Array, columns: Array) -> Array:
    """How many rows from each one on have its length and first column, as a node's unknowns do."""
    alike = np.ones(len(indptr), np.int32)
    for row in range(len(indptr) - 3, -1, -1):
        start, middle, stop = indptr[row], indptr[row + 1], indptr[row + 2]
        if middle - start == stop - middle > 0 and columns[start] == columns[middle]:
            alike[row] = alike[row + 1] + 1
    return alike


@compiled
def _group_rows(indptr: Array, columns: Array, blocks: Array, height: int, align: bool) -> Array:
    """Groups of `height` rows in each block. With `align`, a group ends early before `height`
    rows that look alike, so that one node with fewer unknowns does not shift all that follow."""
    groups = np.empty(len(indptr), np.int64)
    alike = alike_rows(indptr if align else indptr[:1], columns)
    count = 0
    for block in range(len(blocks) - 1):
        row = blocks[block]
        while row < blocks[block + 1]:
            groups[count] = row
            count += 1
            stop = min(row + height, blocks[block + 1])
            if align and alike[row] < height:
                for early in range(row + 1, stop):
                    if alike[early] >= height:
                        stop = early
                        break
            row = stop
    groups[count] = blocks[-1]
    return groups[: count + 1]


@compiled
def _find(
    indptr: Array,
    columns: Array,
    sources: Array,
    groups: Array,
    slope: int,
    width: int,
    last_base: int,
    least: int,
    tally: Array,
) -> tuple[Array, Array, int]:
    """Each group's count of patches, the first column that each patch takes, and how many entries
    they take. A patch begins at that column or at `last_base`, so it lies inside x.

    A key's tally counts from its group's `floor`, which no earlier tally exceeds. That saves a
    pass to clear them. Indices are unsigned, so that Numba does not test them for a sign.
    """
    keys = np.empty(64, np.int64)
    counts = np.zeros(len(groups) - 1, np.int64)
    firsts = np.empty((indptr[groups[-1]] - indptr[groups[0]]) // least, np.int32)
    patches = taken = 0
    for group in range(len(groups) - 1):
        top, bottom = groups[group], groups[group + 1]
        if len(keys) <= indptr[bottom] - indptr[top]:
            keys = np.empty(2 * (indptr[bottom] - indptr[top]), np.int64)
        found, floor = 0, top
        enough = floor + (least if width == 1 else 1)
        for row in range(top, bottom):
            shift = WIDEST_PATCH - slope * (row - top)
            for entry in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
                if sources[entry] >= 0:
                    key = np.uint32(columns[entry] + shift)
                    tally[key] = seen = max(tally[key], floor) + 1
                    keys[np.uint64(found)] = key
                    found += seen == enough
        _sort_nearly_sorted(keys, found)
        at = 0
        while at < found:
            first = keys[at] - WIDEST_PATCH
            base = first if width == 1 else min(first, last_base)
            stop, filled = at + 1, tally[np.uint64(keys[at])] - floor
            while stop < found and keys[stop] < base + WIDEST_PATCH + width:
                filled += tally[np.uint64(keys[stop])] - floor
                stop += 1
            if filled < least or not 0 <= base <= last_base:
                at += 1
                continue
            firsts[patches] = first
            patches += 1
            counts[group] += 1
            taken += filled
            at = stop
    return counts, firsts[:patches].copy(), taken


@compiled
def _sort_nearly_sorted(keys: Array, count: int) -> None:
    """Shell sort. Numba's own sort takes seconds to compile and allocates on every call."""
    gap = 1
    while gap < count // 16:
        gap = 3 * gap + 1
    while gap:
        for at in range(gap, count):
            key = keys[at]
            while at >= gap and keys[at - gap] > key:
                keys[at] = keys[at - gap]
                at -= gap
            keys[at] = key
        gap //= 3


@compiled
def _move(
    indptr: Array,
    columns: Array,
    sources: Array,
    groups: Array,
    slope: int,
    last_base: int,
    cell_numbers: Array,
    counts: Array,
    firsts: Array,
    owners: Array,
    cells: Array,
    taken_before: int,
    rest_indptr: Array,
    rest_columns: Array,
    rest_sources: Array,
) -> None:
    """Put each entry into its patch's cell, or into the rest. `owners` gives each key its patch,
    counted from one, and is stale where that is a patch of an earlier group."""
    left, patches = indptr[groups[0]] - taken_before, 0
    width = cell_numbers.shape[1]
    for group in range(len(groups) - 1):
        stale = patches
        for first in firsts[stale : stale + counts[group]]:
            patches += 1
            for column in range(first, min(first, last_base) + width):
                owners[np.uint32(column + WIDEST_PATCH)] = patches
        for row in range(groups[group], groups[group + 1]):
            depth = row - groups[group]
            for entry in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
                column = columns[entry] - slope * depth
                patch = owners[np.uint32(column + WIDEST_PATCH)] - 1
                if patch >= stale and sources[entry] >= 0:
                    across = np.uint64(column - min(firsts[np.uint64(patch)], last_base))
                    cell = patch * cell_numbers.size + cell_numbers[np.uint64(depth), across]
                    cells[np.uint64(cell)] = sources[entry]
                else:
                    rest_columns[np.uint64(left)] = columns[entry]
                    rest_sources[np.uint64(left)] = sources[entry]
                    left += 1
            rest_indptr[row + 1] = left
