"""Strategies that share a block's rows out among warps and threads."""

from dataclasses import dataclass, replace

import numpy as np

from sparsepath.strategies.base import (
    Choices,
    Context,
    Stage,
    Strategy,
    doubling,
    one_of,
    register,
    whole,
)
from sparsepath.strategies.partition import Band, Runs, subdivide


def _lanes(context: Context) -> int:
    return context.device.vector_lanes(np.dtype(context.matrix.dtype).itemsize)


@register
@dataclass(frozen=True)
class WarpRows(Strategy):
    """Warps of equally many rows inside each block.

    Blocks of [5,2] rows with 2 give warps of [[2,2,1],[2]] rows.
    """

    name = "warp_rows"
    stage = Stage.WARP
    rows: int = whole()

    @classmethod
    def choices(cls, context: Context) -> Choices:
        return {"rows": doubling(1, 32)}

    def apply(self, band: Band) -> Band:
        return replace(band, cuts=replace(band.runs, groups=subdivide(band.blocks, self.rows)))


@register
@dataclass(frozen=True)
class WarpSplit(Strategy):
    """Cuts each row into warps of at most `nnz`.

    Lengths [70,64,0,5] with 32 give 32+32+6, 32+32 and 5.
    """

    name = "warp_split"
    stage = Stage.WARP
    never_after = ("block_split",)
    because = "a row is cut into equal pieces at one level only"
    nnz: int = whole()

    @classmethod
    def choices(cls, context: Context) -> Choices:
        return {"nnz": doubling(64, min(2048, context.lengths.longest))}

    @classmethod
    def promising(cls, context: Context) -> bool:
        return context.lengths.mean >= 4 * _lanes(context)

    def apply(self, band: Band) -> Band:
        pieces = band.runs.cut(-(-band.lengths // self.nnz), self.nnz)
        return replace(band, cuts=replace(pieces, groups=np.arange(len(pieces.count) + 1)))


@register
@dataclass(frozen=True)
class ThreadRow(Strategy):
    """A thread a row."""

    name = "thread_row"
    stage = Stage.THREAD

    def apply(self, band: Band) -> Band:
        return replace(band, cuts=band.runs)


@register
@dataclass(frozen=True)
class ThreadSplit(Strategy):
    """Cuts each row into even threads of at most `nnz`.

    Lengths [5,2,0,1] with 2 give [3,1,0,1] threads.
    """

    name = "thread_split"
    stage = Stage.THREAD
    nnz: int = whole()

    @classmethod
    def choices(cls, context: Context) -> Choices:
        least, most = context.device.ranges.thread_split
        return {"nnz": doubling(least, min(most, context.lengths.longest))}

    def apply(self, band: Band) -> Band:
        return replace(band, cuts=band.runs.split(self.nnz))


@register
@dataclass(frozen=True)
class ThreadNnz(Strategy):
    """Cuts every `nnz` nonzeros, across row ends.

    Lengths [3,0,1,5] with 4 give threads of [4,4,1] that start in rows [0,3,3].
    """

    name = "thread_nnz"
    stage = Stage.THREAD
    only_after = ("compress",)
    because = "it cuts across rows, so it makes its own blocks and warps"
    nnz: int = whole()

    @classmethod
    def choices(cls, context: Context) -> Choices:
        return {"nnz": doubling(*context.device.ranges.thread_nnz)}

    def apply(self, band: Band) -> Band:
        total = int(band.indptr[-1])
        size = min(self.nnz, max(total, 1))
        edges = subdivide(np.array([0, total]), size * band.device.ranges.default_block_rows)
        # The local rows become the filled pieces of rows inside each block.
        indptr = np.union1d(band.indptr, edges)
        rows = band.rows[np.searchsorted(band.indptr, indptr[:-1], side="right") - 1]
        band = replace(band, rows=rows, indptr=indptr).with_blocks(np.searchsorted(indptr, edges))
        edges = indptr[band.blocks]
        cuts = np.union1d(subdivide(np.array([0, total]), size), edges)
        first_rows = np.searchsorted(indptr, cuts[:-1], side="right") - 1
        runs = Runs(first_rows, cuts[:-1], np.diff(cuts), np.searchsorted(cuts, edges))
        return replace(band, cuts=runs, crosses_rows=True)


@register
@dataclass(frozen=True)
class SortThreads(Strategy):
    """Sorts the threads of each block or warp by length, so that lanes finish together.

    Unlike `sort_rows`, it sees what patches and splits have left, and y stays in order.
    """

    name = "sort_threads"
    stage = Stage.THREAD_ORDER
    never_after = ("thread_nnz",)
    because = "threads that cross rows must stay in order"

    def apply(self, band: Band) -> Band:
        runs = band.runs.without_empty() if band.patches else band.runs
        return replace(band, cuts=runs.longest_first())

    def is_idle(self, before: Band, after: Band) -> bool:
        return not before.mirror and np.array_equal(before.runs.start, after.runs.start)


@register
@dataclass(frozen=True)
class WarpLanes(Strategy):
    """The lanes of a CPU warp. Without it, one vector's worth. A CUDA warp always has 32."""

    name = "warp_lanes"
    stage = Stage.LANES
    only_on = "cpu"
    lanes: int = one_of(1, 2, 4, 8, 16, 32, 64)

    @classmethod
    def choices(cls, context: Context) -> Choices:
        lanes = _lanes(context)
        return {"lanes": doubling(max(1, lanes // 2), min(64, 4 * lanes))}

    def apply(self, band: Band) -> Band:
        return replace(band, lanes=self.lanes)
