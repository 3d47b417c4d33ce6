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


def take_patches(band: Band, shape: Shape, least: int) -> Band:
    """Move the nonzeros of each patch that holds `least` or more into a stream of their own."""
    slope = shape.down & shape.across
    groups = _group_rows(band.indptr, band.columns, band.blocks, shape.rows, shape.height > 1)
    owners = np.empty(len(band.columns), band.sources.dtype)
    last_base = band.matrix_columns - (shape.span if slope else shape.row_cells)
    entries = band.indptr, band.columns, band.sources

    def find(at: slice) -> tuple[Array, Array, Array, int]:
        mine = groups[at.start : at.stop + 1]
        tally = np.zeros(band.matrix_columns + 3 * WIDEST_PATCH, np.int32)
        return mine, *_find(*entries, mine, slope, shape.row_cells, last_base, least, tally, owners)

    # Each share numbers its own patches from zero.
    shares = in_slices(find, len(groups) - 1, band.device.host_threads, len(owners))
    share_groups, counts, bases, taken = zip(*shares, strict=True)
    if not sum(taken):
        return band
    first_patch, taken_before = offsets(np.array([*map(len, bases)])), offsets(np.array(taken))
    check_memory(int(first_patch[-1]) * shape.cells * band.sources.itemsize, "the patches")
    cells = np.empty((first_patch[-1], shape.cells), band.sources.dtype)
    rest = replace(
        band,
        indptr=np.zeros_like(band.indptr),
        columns=np.empty(len(owners) - sum(taken), np.int32),
        sources=np.empty(len(owners) - sum(taken), band.sources.dtype),
    )

    def move(at: slice) -> None:
        for share in range(at.start, at.stop):
            mine = cells[first_patch[share] : first_patch[share + 1]]
            mine.fill(NO_ENTRY)
            _move(
                *entries, share_groups[share], slope, _cell_numbers(shape), owners, bases[share],
                mine, taken_before[share], rest.indptr, rest.columns, rest.sources,
            )  # fmt: skip

    in_slices(move, len(shares), len(shares), len(owners))
    starts = offsets(np.concatenate(counts))
    runs = Runs(groups[:-1], starts[:-1], np.diff(starts), np.searchsorted(groups, band.blocks))
    stream = Stream(shape, np.concatenate(bases), cells, runs.split(LONGEST_THREAD).longest_first())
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
    owners: Array,
) -> tuple[Array, Array, int]:
    """Give each entry its patch, or -1. Returns each group's count of patches, their bases, and
    how many entries they took.

    An entry's key is its column, less its row in the group on a diagonal. A patch covers `width`
    keys from its base, and lies inside x even where it is padded.
    """
    margin = WIDEST_PATCH
    keys = np.empty(64, np.int64)
    starts = np.zeros(len(groups), np.int64)
    bases = np.empty((indptr[groups[-1]] - indptr[groups[0]]) // least, np.int32)
    patches = taken = 0
    for group in range(len(groups) - 1):
        top, bottom = groups[group], groups[group + 1]
        if len(keys) <= indptr[bottom] - indptr[top]:
            keys = np.empty(2 * (indptr[bottom] - indptr[top]), np.int64)
        found = 0
        enough = least if width == 1 else 1
        for row in range(top, bottom):
            shift = margin - slope * (row - top)
            for entry in range(indptr[row], indptr[row + 1]):
                if sources[entry] >= 0:
                    key = columns[entry] + shift
                    tally[key] += 1
                    keys[found] = key
                    found += tally[key] == enough
        _sort_nearly_sorted(keys, found)
        at = 0
        while at < found:
            base = keys[at] if width == 1 else min(keys[at], last_base + margin)
            stop, filled = at, 0
            while stop < found and keys[stop] < base + width:
                filled += tally[keys[stop]]
                stop += 1
            if filled < least or not margin <= base <= last_base + margin:
                at += 1
                continue
            # A negative tally names the group's patch that took the key.
            for covered in range(at, stop):
                tally[keys[covered]] = starts[group] - patches - 1
            bases[patches] = base - margin
            patches += 1
            taken += filled
            at = stop
        starts[group + 1] = patches
        for row in range(top, bottom):
            shift = margin - slope * (row - top)
            for entry in range(indptr[row], indptr[row + 1]):
                mark = tally[columns[entry] + shift]
                chosen = (mark < 0) & (sources[entry] >= 0)
                owners[entry] = starts[group] - mark - 1 if chosen else -1
        for row in range(top, bottom):
            shift = margin - slope * (row - top)
            for entry in range(indptr[row], indptr[row + 1]):
                tally[columns[entry] + shift] = 0
    return starts[1:] - starts[:-1], bases[:patches].copy(), taken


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
    cell_numbers: Array,
    owners: Array,
    bases: Array,
    cells: Array,
    taken_before: int,
    rest_indptr: Array,
    rest_columns: Array,
    rest_sources: Array,
) -> None:
    left = indptr[groups[0]] - taken_before
    for group in range(len(groups) - 1):
        for row in range(groups[group], groups[group + 1]):
            depth = row - groups[group]
            for entry in range(indptr[row], indptr[row + 1]):
                patch = owners[entry]
                if patch >= 0:
                    across = columns[entry] - slope * depth - bases[patch]
                    cells[patch, cell_numbers[depth, across]] = sources[entry]
                else:
                    rest_columns[left], rest_sources[left] = columns[entry], sources[entry]
                    left += 1
            rest_indptr[row + 1] = left
