"""The partition: which nonzero goes to which block, warp and thread.

Strategies are pure functions on the two states here: `Trunk` up to `compress`, then a `Band`.
"""

from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp

from sparsepath.matrices.features import filled_rows
from sparsepath.strategies.encoding import ValueEncoding
from sparsepath.system.compiled import compiled
from sparsepath.system.device import Device
from sparsepath.system.memory import Array, check_memory
from sparsepath.system.threads import in_slices

NO_ENTRY = -1
"""Stands for a nonzero or a row that is only padding."""

BYTES_PER_ROW = 96
"""About what a partition and its lowering hold for each row at their peak."""


@dataclass(frozen=True)
class Shape:
    """The cells that one stored column index stands for. The default is a single nonzero.

    `span` adjacent lanes share the index. Lane i of them is `i * down` rows and `i * across`
    columns from the first. Each lane also repeats for `height` rows and `width` column groups.
    """

    span: int = 1
    down: int = 0
    across: int = 0
    height: int = 1
    width: int = 1

    @property
    def cells(self) -> int:
        return self.span * self.height * self.width

    @property
    def rows(self) -> int:
        return self.span if self.down else self.height

    @property
    def row_cells(self) -> int:
        return self.cells // self.rows


@dataclass(frozen=True)
class Runs:
    """Runs of consecutive entries: first whole rows, at the end one for each thread."""

    target: Array
    """The band's row that a run adds to."""
    start: Array
    count: Array
    groups: Array
    """Boundaries between runs that no warp crosses."""

    def take(self, chosen: Array, groups: Array) -> Runs:
        return Runs(self.target[chosen], self.start[chosen], self.count[chosen], groups)

    def cut(self, pieces: Array, size: Array | int) -> Runs:
        """Cut run i into `pieces[i]` runs of `size`; the last of them takes what is left."""
        first, sizes = offsets(pieces), np.full(len(pieces), size, np.int64)
        target, start, count = _cut(self.target, self.start, self.count, first, sizes)
        return Runs(target, start, count, first[self.groups])

    def split(self, most: int) -> Runs:
        """Cut each run into as few even pieces as keep them within `most`. Empty runs vanish."""
        if self.count.max(initial=0) <= most:
            return self.without_empty()
        long = np.flatnonzero(self.count > most)
        pieces, size = np.minimum(self.count, 1), self.count.copy()
        pieces[long] = -(-size[long] // most)
        size[long] = -(-size[long] // pieces[long])
        return self.cut(pieces, size)

    def without_empty(self) -> Runs:
        if self.count.all():
            return self
        filled = np.flatnonzero(self.count)
        return self.take(filled, np.searchsorted(filled, self.groups))

    def longest_first(self) -> Runs:
        return self.take(descending_within(self.count, self.groups), self.groups)


@dataclass(frozen=True)
class Stream:
    """Entries of one shape, and the threads that share them out."""

    shape: Shape
    columns: Array
    """The stored column index of each entry."""
    sources: Array
    """For each entry and cell, a position in the matrix's values, or NO_ENTRY."""
    runs: Runs
    mirrored: bool = False
    """Each entry also stands for its mirror image."""


@dataclass(frozen=True)
class Trunk:
    matrix: sp.csr_array
    device: Device
    order: Array
    """The matrix's rows, in their current order. Where nearly all are empty, only the others."""
    classes: Array
    """The band of each position in `order`."""

    @classmethod
    def of(cls, matrix: sp.csr_array, device: Device) -> Trunk:
        order = filled_rows(matrix)
        rows = matrix.shape[0] if order is None else len(order)
        check_memory(BYTES_PER_ROW * rows, f"laying out {rows:,} rows")
        order = np.arange(rows, dtype=np.int32) if order is None else order
        return cls(matrix, device, order, np.zeros(rows, np.int8))

    @property
    def lengths(self) -> Array:
        indptr = self.matrix.indptr
        return (indptr[1:].take(self.order) - indptr.take(self.order)).astype(np.int64)


@dataclass(frozen=True)
class Mirror:
    """The entries of a band that also stand for their images across the diagonal."""

    half: Band
    """It has the same blocks, and the rest of the path is applied to it too."""
    twins: Array
    """Two rows of positions in the matrix's values: each entry's, and its image's."""
    unequal_twins: Array
    """Likewise, for the pairs that stay apart because their values differ."""
    hermitian: bool
    tile_blocks: int
    """Entries add to the rows of later blocks, within runs of this many."""
    ready: Array
    """Block b is the first to add to the rows from `ready[b]` to `ready[b + 1]`."""


@dataclass(frozen=True)
class Band:
    """A local CSR matrix, and what the strategies so far have decided about it."""

    device: Device
    matrix_columns: int
    values: Array
    """The whole matrix's."""
    rows: Array
    """The matrix's row for each local row. A split row stands several times; filler is NO_ENTRY."""
    indptr: Array
    columns: Array
    sources: Array
    """For each entry, a position in the matrix's values, or NO_ENTRY."""
    blocks: Array
    """Boundaries between local rows."""
    in_panels: int = 0
    """The entries of rows that are cut into column panels. The pieces of such a row lie apart."""
    patches: tuple[Stream, ...] = ()
    """Entries taken out of the local matrix because they need less than an index each."""
    mirror: Mirror | None = None
    cuts: Runs | None = None
    crosses_rows: bool = False
    lanes: int | None = None
    column_bits: int = 32
    encoding: ValueEncoding | None = None

    @property
    def lengths(self) -> Array:
        return np.diff(self.indptr)

    @property
    def unpatched(self) -> int:
        """The entries that no patch has taken, those of the mirrored half included."""
        return len(self.columns) + (self.mirror.half.unpatched if self.mirror else 0)

    @property
    def most_rows(self) -> int:
        return int(np.diff(self.blocks).max())

    @property
    def runs(self) -> Runs:
        if self.cuts is not None:
            return self.cuts
        return Runs(np.arange(len(self.rows)), self.indptr[:-1], self.lengths, self.blocks)

    @property
    def streams(self) -> tuple[Stream, ...]:
        single = Stream(Shape(), self.columns, self.sources[:, None], self.runs)
        halves = self.mirror.half.streams if self.mirror else ()
        return (single, *self.patches, *(replace(half, mirrored=True) for half in halves))

    def with_blocks(self, boundaries: Array) -> Band:
        """The same band cut into blocks at these local rows, 0 and the row count included."""
        return replace(self, blocks=subdivide(boundaries, self.device.ranges.most_block_rows))

    def with_block_rows(self, rows: int) -> Band:
        return self.with_blocks(subdivide(np.array([0, len(self.rows)]), rows))


def offsets(counts: Array) -> Array:
    """[2, 0, 3] -> [0, 2, 2, 5]"""
    result = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=result[1:])
    return result


def expand(counts: Array) -> tuple[Array, Array]:
    """[2, 0, 3] -> owners [0, 0, 2, 2, 2] and ranks [0, 1, 0, 1, 2]"""
    owner = np.repeat(np.arange(len(counts)), counts)
    return owner, np.arange(len(owner)) - offsets(counts)[owner]


def subdivide(boundaries: Array, most: int) -> Array:
    """Boundaries of ranges of at most `most`, none empty: [0, 5, 5, 7], 2 -> [0, 2, 4, 5, 7]"""
    owner, rank = expand(-(-np.diff(boundaries) // most))
    return np.append(boundaries[owner] + rank * most, boundaries[-1])


def entries_of(starts: Array, indptr: Array, dtype: np.dtype, threads: int) -> Array:
    """The positions of runs that begin at `starts`: [7, 2] and [0, 2, 5] -> [7, 8, 2, 3, 4]"""
    entries = np.empty(indptr[-1], dtype)
    in_slices(
        lambda at: _number_entries(starts[at], indptr[at.start :], entries),
        len(starts),
        threads,
        len(entries),
    )
    return entries


@compiled
def _number_entries(starts: Array, indptr: Array, entries: Array) -> None:
    for run in range(len(starts)):
        for entry in range(indptr[run], indptr[run + 1]):
            entries[entry] = starts[run] + entry - indptr[run]


@compiled
def _cut(target: Array, start: Array, count: Array, first: Array, sizes: Array) -> Array:
    cut = np.empty((3, first[-1]), np.int64)
    for run in range(len(sizes)):
        skipped = 0
        for piece in range(first[run], first[run + 1]):
            size = sizes[run] if piece + 1 < first[run + 1] else count[run] - skipped
            cut[0, piece], cut[1, piece], cut[2, piece] = target[run], start[run] + skipped, size
            skipped += size
    return cut


@compiled
def descending_within(keys: Array, groups: Array) -> Array:
    """The stable order that sorts each group by falling key. Keys are small and not negative."""
    order = np.empty(len(keys), np.int64)
    for group in range(len(groups) - 1):
        members = range(groups[group], groups[group + 1])
        top = 0
        for index in members:
            top = max(top, keys[index])
        places = np.zeros(top + 2, np.int64)
        places[0] = groups[group]
        for index in members:
            places[top - keys[index] + 1] += 1
        for key in range(top + 1):
            places[key + 1] += places[key]
        for index in members:
            order[places[top - keys[index]]] = index
            places[top - keys[index]] += 1
    return order
