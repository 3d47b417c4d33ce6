"""Half storage: a value that stands on both sides of the diagonal is stored once."""

from dataclasses import dataclass, replace

import numpy as np

from sparsepath.matrices.values import are_twins
from sparsepath.strategies.base import (
    Choices,
    Context,
    Move,
    Stage,
    Strategy,
    one_of,
    register,
    whole,
)
from sparsepath.strategies.partition import Band, Mirror
from sparsepath.strategies.patches import WIDEST_PATCH, alike_rows
from sparsepath.strategies.threads import WarpLanes
from sparsepath.system.compiled import compiled
from sparsepath.system.memory import Array


@register
@dataclass(frozen=True)
class SymmetricHalf(Strategy):
    """Blocks of `rows` rows, in `tiles` runs that one CPU thread each takes from start to end.

    Inside a tile, an entry above the diagonal also does the work of its equal twin below. All
    other entries stay as they are, and so does a band whose rows have been reordered. On CUDA it
    only makes the blocks: adding to another block's rows would take atomics.
    """

    name = "symmetric_half"
    stage = Stage.BLOCK
    only_after = ("compress",)
    because = "a column must name a row of the band"
    slow = needs_row_numbers = sample_misjudges = True
    rows: int = whole(default=1024)
    tiles: int = whole(default=4)
    hermitian: bool = one_of(False, True, default=False)

    @classmethod
    def choices(cls, context: Context) -> Choices:
        return {
            "rows": (256, 512, 1024, 2048),
            "tiles": tuple(context.device.threads * each for each in (1, 2, 4)),
            "hermitian": (context.matrix.sampled_symmetry == "hermitian",),
        }

    @classmethod
    def promising(cls, context: Context) -> bool:
        """Deep inside the cache, or with few values, its adds to y cost more than the bytes."""
        matrix, device = context.matrix, context.device
        from_memory = device.ranges.orders_blocks and 2 * matrix.csr_bytes > device.last_cache_bytes
        return from_memory and matrix.sampled_symmetry != "general" and not matrix.distinct_values

    @classmethod
    def openings(cls, context: Context) -> list[Move]:
        half = cls(1024, 2 * context.device.threads, *cls.choices(context)["hermitian"])
        # Each lane keeps an address in y as well, so fewer lanes fit in the registers.
        return [(half, WarpLanes(8))]

    def apply(self, band: Band) -> Band:
        band = band.with_block_rows(self.rows)
        if not _can_halve(band):
            return band
        tile_edges = np.append(band.blocks[: -1 : self._tile_blocks(band)], len(band.rows))
        alike = alike_rows(band.indptr, band.columns)
        upper, lower = _pair_up(band.indptr, band.columns, tile_edges, band.matrix_columns, alike)
        twins = np.array([band.sources[upper], band.sources[lower]])
        equal = are_twins(band.values, twins, self.hermitian)
        unequal = twins[:, ~equal]
        if unequal.size:
            upper, lower, twins = upper[equal], lower[equal], twins[:, equal]
        return self._halved(band, upper, lower, twins, unequal)

    def apply_to_sample(self, band: Band, numbers: Array) -> Band:
        """An entry's image is seldom in the sample, so each is trusted to have a twin."""
        band = band.with_block_rows(self.rows)
        if not _can_halve(band):
            return band
        node_stop = numbers[band.rows] + alike_rows(band.indptr, band.columns)[:-1]
        node_start = numbers[np.searchsorted(node_stop, node_stop)]
        row = np.repeat(band.rows, band.lengths)
        tile_rows = -(-band.matrix_columns // self.tiles)
        in_tile = band.columns // tile_rows == numbers[row] // tile_rows
        upper = np.flatnonzero(in_tile & (band.columns >= node_stop[row]))
        lower = np.flatnonzero(in_tile & (band.columns < node_start[row]))
        return self._halved(band, upper, lower, *np.zeros((2, 2, 0), np.int32))

    def is_idle(self, before: Band, after: Band) -> bool:
        return after.mirror is None or not len(after.mirror.half.columns)

    def _tile_blocks(self, band: Band) -> int:
        return -(-(len(band.blocks) - 1) // self.tiles)

    def _halved(self, band: Band, upper: Array, lower: Array, twins: Array, unequal: Array) -> Band:
        """The entries `upper` move to the mirrored half, and the entries `lower` are dropped."""
        if not (len(upper) or unequal.size):
            return band
        kept = np.ones(len(band.columns), bool)
        kept[upper] = kept[lower] = False
        half = _subset(band, upper)

        # Before a block runs, y must be ready as far as its entries, padded ones too, reach.
        last, filled = np.zeros(len(half.rows), np.int64), half.lengths > 0
        last[filled] = half.columns[half.indptr[1:][filled] - 1]
        reach = np.maximum.reduceat(last + WIDEST_PATCH * (last > 0), band.blocks[:-1])
        ready = np.append(0, np.maximum.accumulate(np.maximum(reach, band.blocks[1:])))
        mirror = Mirror(half, twins, unequal, self.hermitian, self._tile_blocks(band), ready)
        return replace(_subset(band, np.flatnonzero(kept)), mirror=mirror)


def _can_halve(band: Band) -> bool:
    return band.device.ranges.orders_blocks and np.array_equal(band.rows, np.arange(len(band.rows)))


def _subset(band: Band, entries: Array) -> Band:
    indptr = np.searchsorted(entries, band.indptr)
    return replace(
        band, indptr=indptr, columns=band.columns[entries], sources=band.sources[entries]
    )


@compiled
def _pair_up(
    indptr: Array, columns: Array, tile_edges: Array, matrix_columns: int, alike: Array
) -> tuple[Array, Array]:
    """Entries above the diagonal whose mirror image is in the same tile, and those images.

    Pairs within one node's alike rows are left, so that its dense block stays whole. So are the
    tile's last columns, so that no patch reaches into the next tile's y.
    """
    upper, lower = np.empty(len(columns) // 2, np.int64), np.empty(len(columns) // 2, np.int64)
    cursors, pairs = indptr[:-1].copy(), 0
    for tile in range(len(tile_edges) - 1):
        limit = min(tile_edges[tile + 1], matrix_columns) - WIDEST_PATCH
        for row in range(tile_edges[tile], tile_edges[tile + 1]):
            for entry in range(indptr[row], indptr[row + 1]):
                column = columns[entry]
                if not row + alike[row] <= column < limit:
                    continue
                image = cursors[column]
                while image < indptr[column + 1] and columns[image] < row:
                    image += 1
                cursors[column] = image
                if image < indptr[column + 1] and columns[image] == row:
                    upper[pairs], lower[pairs] = entry, image
                    pairs += 1
    return upper[:pairs], lower[:pairs]
