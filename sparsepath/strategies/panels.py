"""Column panels: long rows are taken a stretch of x at a time, while that lies in the cache."""

from dataclasses import dataclass, replace

import numpy as np

from sparsepath.strategies.base import (
    Choices,
    Context,
    Move,
    Stage,
    Strategy,
    doubling,
    register,
    whole,
)
from sparsepath.strategies.partition import Band, entries_of, offsets
from sparsepath.system.memory import Array

NARROW_COLUMNS = 2**16
"""The widest panel whose indices take 16 bits."""
LEAST_SPREAD = 0.05
"""Of `Features.spread`. Below it, neighbouring rows keep x in the cache by themselves."""


@register
@dataclass(frozen=True)
class ColumnPanels(Strategy):
    """Cuts rows at multiples of `columns`, and orders the pieces by panel and then by row.

    A row stays whole, and comes first, unless its pieces average `least` nonzeros. With 10 and 2,
    the columns [0,1,12,13], [4,15] and [2,3,16,17] become [4,15], [0,1], [2,3], [12,13], [16,17].
    """

    name = "column_panels"
    stage = Stage.PANELS
    only_on = "cpu"
    slow = True
    columns: int = whole(default=NARROW_COLUMNS)
    least: int = whole(default=8)

    @classmethod
    def choices(cls, context: Context) -> Choices:
        most = min(16 * NARROW_COLUMNS, context.matrix.columns // 2)
        return {"columns": doubling(NARROW_COLUMNS // 4, most), "least": (4, 8, 16, 32)}

    @classmethod
    def promising(cls, context: Context) -> bool:
        matrix = context.matrix
        has_long_rows = context.lengths.mean >= 4 * max(2, matrix.columns / NARROW_COLUMNS)
        is_cold = matrix.x_bytes > context.device.core_cache_bytes and matrix.spread > LEAST_SPREAD
        return has_long_rows and is_cold

    @classmethod
    def openings(cls, context: Context) -> list[Move]:
        return [(cls(),)]

    def apply(self, band: Band) -> Band:
        lengths, starts = band.lengths, self._piece_starts(band)
        first_pieces = np.searchsorted(starts, band.indptr)
        pieces = np.diff(first_pieces)
        is_cut = lengths >= self.least * np.maximum(pieces, 1)
        if not is_cut.any():
            return band
        chosen, whole_rows = np.flatnonzero(np.repeat(is_cut, pieces)), np.flatnonzero(~is_cut)
        chosen = chosen[np.argsort(band.columns[starts[chosen]] // self.columns, kind="stable")]
        owners = np.append(whole_rows, np.searchsorted(first_pieces, chosen, side="right") - 1)
        sizes = np.diff(starts, append=len(band.columns))[chosen]
        indptr = offsets(np.append(lengths[whole_rows], sizes))
        starts = np.append(band.indptr[whole_rows], starts[chosen])
        entries = entries_of(starts, indptr, band.sources.dtype, band.device.host_threads)
        return replace(
            band,
            rows=band.rows[owners],
            indptr=indptr,
            columns=band.columns.take(entries),
            sources=band.sources.take(entries),
            in_panels=int(sizes.sum()),
        ).with_block_rows(band.device.ranges.default_block_rows)

    def _piece_starts(self, band: Band) -> Array:
        """The entries at which a row begins, or goes on in another panel."""
        panels = band.columns // np.int32(self.columns)
        is_start = np.append(True, panels[1:] != panels[:-1])[: len(panels)]
        is_start[band.indptr[:-1][band.lengths > 0]] = True
        return np.flatnonzero(is_start)

    def is_idle(self, before: Band, after: Band) -> bool:
        return not after.in_panels
