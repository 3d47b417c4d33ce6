"""Finding the well-filled patches of one shape in a band."""

from dataclasses import replace

import numba
import numpy as np

from sparsepath.matrices.limits import check_memory
from sparsepath.matrices.values import Array
from sparsepath.strategies.partition import NO_ENTRY, Band, Runs, Shape, Stream

LONGEST_THREAD = 64
"""Patches for one thread. Cutting longer rows keeps the threads of a warp alike."""


def take_patches(band: Band, shape: Shape, least: int) -> Band:
    """Move the nonzeros of each patch that holds `least` or more into a stream of their own."""
    slope = shape.down & shape.across
    groups = _group_rows(band.indptr, band.columns, band.blocks, shape.rows, shape.height > 1)
    owners = np.empty(len(band.columns), band.sources.dtype)
    bases = np.empty(len(band.columns) // least, np.int32)
    reach = shape.span if slope else shape.row_cells
    starts, taken = _find(
        band.indptr, band.columns, band.sources, groups, slope, shape.row_cells,
        band.matrix_columns - reach, least, owners, bases,
    )  # fmt: skip
    if not taken:
        return band
    count, left = int(starts[-1]), len(band.columns) - taken
    check_memory(count * shape.cells * band.sources.itemsize, "the patches")
    rest = replace(
        band,
        indptr=np.zeros_like(band.indptr),
        columns=np.empty(left, np.int32),
        sources=np.empty(left, band.sources.dtype),
    )
    cells = np.full((count, shape.cells), NO_ENTRY, band.sources.dtype)
    _move(
        band.indptr, band.columns, band.sources, groups, slope, _cell_numbers(shape), owners, bases,
        cells, rest.indptr, rest.columns, rest.sources,
    )  # fmt: skip
    runs = Runs(groups[:-1], starts[:-1], np.diff(starts), np.searchsorted(groups, band.blocks))
    stream = Stream(shape, bases[:count].copy(), cells, runs.split(LONGEST_THREAD).longest_first())
    return replace(rest, patches=(*band.patches, stream))


def _cell_numbers(shape: Shape) -> Array:
    """Where cell (row, column) of a patch is stored: by column group, then row, then lane."""
    numbers: Array = np.arange(shape.cells)
    if not shape.down:
        numbers = numbers.reshape(shape.width, shape.height, shape.span).transpose(1, 0, 2)
    return np.ascontiguousarray(numbers.reshape(shape.rows, shape.row_cells))


@numba.njit(cache=True, nogil=True)
def _group_rows(indptr: Array, columns: Array, blocks: Array, height: int, align: bool) -> Array:
    """Groups of `height` rows in each block. With `align`, a group ends early before `height`
    rows that look alike, so that one node with fewer unknowns does not shift all that follow."""
    groups = np.empty(len(indptr), np.int64)
    alike = np.ones(len(indptr), np.int64)  # How many rows from this one on look the same.
    for row in range(len(indptr) - 3 if align else -1, -1, -1):
        start, middle, stop = indptr[row], indptr[row + 1], indptr[row + 2]
        if middle - start == stop - middle > 0 and columns[start] == columns[middle]:
            alike[row] = alike[row + 1] + 1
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


@numba.njit(cache=True, nogil=True)
def _find(
    indptr: Array,
    columns: Array,
    sources: Array,
    groups: Array,
    slope: int,
    width: int,
    last_base: int,
    least: int,
    owners: Array,
    bases: Array,
) -> tuple[Array, int]:
    """Give each entry its patch, or -1. Returns each group's first patch, and the entries taken.

    An entry's key is its column, less its row in the group on a diagonal. A patch covers `width`
    keys from its base, and lies inside x even where it is padded.
    """
    margin = 32
    tally = np.zeros(max(last_base, 0) + 3 * margin, np.int32)
    keys = np.empty(64, np.int64)
    starts = np.zeros(len(groups), np.int64)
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
    return starts, taken


@numba.njit(cache=True, nogil=True)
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


@numba.njit(cache=True, nogil=True)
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
    rest_indptr: Array,
    rest_columns: Array,
    rest_sources: Array,
) -> None:
    left = 0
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
