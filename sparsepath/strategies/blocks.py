"""Strategies that pad a band and cut it into blocks."""

from dataclasses import dataclass, replace

import numpy as np

from sparsepath.strategies.base import Choices, Context, Stage, Strategy, doubling, register, whole
from sparsepath.strategies.partition import NO_ENTRY, Band
from sparsepath.system.compiled import compiled
from sparsepath.system.memory import Array, check_memory


@register
@dataclass(frozen=True)
class PadRows(Strategy):
    """Appends filler rows of `length` up to a multiple, so that metadata can become a formula.

    Lengths [3,1,2,4,2] with 4 and 1 become [3,1,2,4,2,1,1,1].
    """

    name = "pad_rows"
    stage = Stage.PAD
    multiple: int = whole(most=2**16)
    length: int = whole(least=0, default=1)

    @classmethod
    def choices(cls, context: Context) -> Choices:
        lengths = sorted({1, context.lengths.shortest})
        return {"multiple": (32, 128, 256), "length": tuple(lengths)}

    @classmethod
    def promising(cls, context: Context) -> bool:
        return context.lengths.shortest == context.lengths.longest

    def apply(self, band: Band) -> Band:
        rows = -len(band.rows) % self.multiple
        if not rows:
            return band
        entries = rows * self.length
        check_memory(12 * entries, "the filler of pad_rows")
        padded = replace(
            band,
            rows=np.pad(band.rows, (0, rows), constant_values=NO_ENTRY),
            indptr=np.append(band.indptr, band.indptr[-1] + self.length * np.arange(1, rows + 1)),
            columns=np.pad(band.columns, (0, entries)),
            sources=np.pad(band.sources, (0, entries), constant_values=NO_ENTRY),
        )
        return padded.with_block_rows(band.device.ranges.default_block_rows)


@register
@dataclass(frozen=True)
class BlockRows(Strategy):
    """Blocks of equally many rows, then a remainder.

    Five rows with 2 give blocks of [2,2,1] rows.
    """

    name = "block_rows"
    stage = Stage.BLOCK
    rows: int = whole()

    @classmethod
    def choices(cls, context: Context) -> Choices:
        ranges = context.device.ranges
        most = min(ranges.most_block_rows, context.lengths.rows)
        return {"rows": doubling(ranges.least_block_rows, most)}

    def apply(self, band: Band) -> Band:
        return band.with_block_rows(self.rows)


@register
@dataclass(frozen=True)
class BlockNnz(Strategy):
    """A block closes on the row that brings it to `least` nonzeros.

    Lengths [2,3,0,6,1,0] with 5 give blocks of [2,2,2] rows. Empty rows at the end join the block
    before them.
    """

    name = "block_nnz"
    stage = Stage.BLOCK
    least: int = whole()

    @classmethod
    def choices(cls, context: Context) -> Choices:
        least, most = context.device.ranges.block_nnz
        return {"least": doubling(least, min(most, context.lengths.nnz))}

    def apply(self, band: Band) -> Band:
        return band.with_blocks(_close_blocks(band.indptr, self.least))


@compiled
def _close_blocks(indptr: Array, least: int) -> Array:
    boundaries = np.zeros(len(indptr) + 1, np.int64)
    closed = 0
    for row in range(1, len(indptr)):
        if indptr[row] - indptr[boundaries[closed]] >= least and indptr[row] < indptr[-1]:
            closed += 1
            boundaries[closed] = row
    boundaries[closed + 1] = len(indptr) - 1
    return boundaries[: closed + 2]


@register
@dataclass(frozen=True)
class BlockSplit(Strategy):
    """Cuts each row into blocks of `nnz`; a remainder under half of that joins the piece before.

    Lengths [10,9,8,1,0] with 4 give 4+4+2, 4+5, 4+4 and 1.
    """

    name = "block_split"
    stage = Stage.BLOCK
    nnz: int = whole()

    @classmethod
    def choices(cls, context: Context) -> Choices:
        return {"nnz": doubling(512, min(16384, context.lengths.longest))}

    @classmethod
    def promising(cls, context: Context) -> bool:
        return context.lengths.mean >= 128

    def apply(self, band: Band) -> Band:
        lengths = band.lengths
        counts = np.maximum((lengths + self.nnz // 2) // self.nnz, lengths > 0)
        pieces = band.runs.cut(counts, self.nnz)
        return replace(
            band,
            rows=band.rows[pieces.target],
            indptr=np.append(pieces.start, band.indptr[-1]),
            blocks=np.arange(len(pieces.target) + 1),
        )
