"""Filling GPU warps with whole rows, each of which gets as many threads as its length needs."""

from dataclasses import dataclass, replace

import numpy as np

from sparsepath.strategies.base import Choices, Context, Stage, Strategy, register, whole
from sparsepath.strategies.partition import Band
from sparsepath.system.compiled import compiled
from sparsepath.system.memory import Array

WARP_THREADS = 32


@register
@dataclass(frozen=True)
class FillWarps(Strategy):
    """Cuts rows into threads of at most `nnz`, and closes a block before it outgrows 32 threads.

    No row leaves its warp, so a GPU needs neither shared memory nor a barrier. A row that needs
    more than 32 threads gets longer ones, and a warp with threads to spare gets shorter ones.

    Lengths [40,60,30,100] with 4 give blocks of [2,1,1] rows, with [10+15, 30, 25] threads.
    """

    name = "fill_warps"
    stage = Stage.THREAD
    only_on = "cuda"
    only_after = ("compress",)
    because = "it makes its own blocks and warps"
    nnz: int = whole()

    @classmethod
    def choices(cls, context: Context) -> Choices:
        lengths = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64)
        return {"nnz": tuple(n for n in lengths if n < 2 * max(context.lengths.longest, 1))}

    def apply(self, band: Band) -> Band:
        lengths = band.lengths
        blocks, sizes = _fill(lengths, self.nnz)
        band = replace(band, blocks=blocks)
        threads = np.maximum(-(-lengths // sizes), 1)
        return replace(band, cuts=band.runs.cut(threads, -(-lengths // threads)))


@compiled
def _fill(lengths: Array, most: int) -> tuple[Array, Array]:
    """The boundaries of the blocks, and for each row the most nonzeros that a thread takes."""

    def threads(length: int, size: int) -> int:
        return max((length + size - 1) // size, 1)

    blocks, sizes = np.zeros(len(lengths) + 1, np.int64), np.empty(len(lengths), np.int64)
    first = count = 0
    while first < len(lengths):
        stop, used = first + 1, threads(lengths[first], most)
        while stop < len(lengths) and used + threads(lengths[stop], most) <= WARP_THREADS:
            used += threads(lengths[stop], most)
            stop += 1
        size = threads(lengths[first:stop].sum(), WARP_THREADS)
        while size < most:
            used = 0
            for row in range(first, stop):
                used += threads(lengths[row], size)
            if used <= WARP_THREADS:
                break
            size += 1
        sizes[first:stop] = size
        count += 1
        blocks[count] = first = stop
    return blocks[: count + 1], sizes
