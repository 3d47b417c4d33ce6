"""Column encodings. Each takes the nonzeros that it fits and leaves the rest to what follows.

Four of them store one index for a whole *patch* of cells, of which at least `fill` must hold a
nonzero. They differ only in the patch's shape.
"""

import math
from dataclasses import dataclass, replace

from sparsepath.strategies.base import (
    Choices,
    Context,
    Move,
    Stage,
    Strategy,
    doubling,
    one_of,
    real,
    register,
    whole,
)
from sparsepath.strategies.partition import Band, Shape
from sparsepath.strategies.patches import take_patches

SPANS = (2, 4, 8, 16, 32)

IDLE_SHARE = 0.02
"""Patches that take less than this share of a band's nonzeros could win only by noise."""


@dataclass(frozen=True)
class Patches(Strategy):
    never_after = ("block_split",)
    because = "patches are found among whole rows"
    slow = True

    @property
    def shape(self) -> Shape:
        raise NotImplementedError

    def apply(self, band: Band) -> Band:
        least = math.ceil(self.parameters["fill"] * self.shape.cells)
        return take_patches(band, self.shape, least)

    def is_idle(self, before: Band, after: Band) -> bool:
        taken = before.unpatched - after.unpatched
        return taken <= IDLE_SHARE * sum(stream.sources.size for stream in before.streams)


def _fills(context: Context) -> tuple[float, ...]:
    """A padded cell costs a value's bytes, so emptier patches pay only where values are small."""
    few = context.matrix.exact_bits == 16 or (context.matrix.distinct_values or 16) < 16
    return (0.125, 0.25, 0.375, 0.5, 0.625, 0.75, 0.875, 1.0)[0 if few else 1 :]


def _opening_fills(context: Context) -> tuple[float, float]:
    return (0.25, 0.5) if _fills(context)[0] < 0.25 else (0.5, 0.75)


@register
@dataclass(frozen=True)
class DiagonalSteps(Patches):
    """Lane i of `rows` consecutive rows reads x[base + i]: one index and no gather."""

    name = "diagonal_steps"
    stage = Stage.DIAGONALS
    rows: int = one_of(*SPANS, default=32)
    fill: float = real(above=0, most=1, default=0.5)

    @classmethod
    def choices(cls, context: Context) -> Choices:
        return {"rows": SPANS, "fill": _fills(context)}

    @classmethod
    def openings(cls, context: Context) -> list[Move]:
        low, high = _opening_fills(context)
        return [
            (cls(*pair),)
            for pair in ((8, high), (4, low), (32, high), (8, low), (4, high), (32, low))
        ]

    @property
    def shape(self) -> Shape:
        return Shape(span=self.rows, down=1, across=1)


@register
@dataclass(frozen=True)
class SharedColumns(Patches):
    """`rows` consecutive rows read the same x: one index and a broadcast."""

    name = "shared_columns"
    stage = Stage.SHARED_COLUMNS
    rows: int = one_of(*SPANS, default=8)
    fill: float = real(above=0, most=1, default=0.5)

    @classmethod
    def choices(cls, context: Context) -> Choices:
        return {"rows": SPANS, "fill": _fills(context)}

    @classmethod
    def openings(cls, context: Context) -> list[Move]:
        low, high = _opening_fills(context)
        return [
            (cls(*pair),)
            for pair in ((8, low), (4, low), (8, high), (4, high), (32, low), (2, 0.25))
        ]

    @property
    def shape(self) -> Shape:
        return Shape(span=self.rows, down=1)


@register
@dataclass(frozen=True)
class DenseBlocks(Patches):
    """Small dense blocks: one index each, and each x that is read serves `rows` rows."""

    name = "dense_blocks"
    stage = Stage.DENSE_BLOCKS
    rows: int = whole(least=2, most=8, default=3)
    columns: int = whole(most=8, default=3)
    fill: float = real(above=0, most=1, default=0.75)

    @classmethod
    def choices(cls, context: Context) -> Choices:
        return {"rows": (2, 3, 4, 5, 6), "columns": (1, 2, 3, 4, 5, 6, 8), "fill": _fills(context)}

    @classmethod
    def promising(cls, context: Context) -> bool:
        return context.lengths.mean >= 4

    @classmethod
    def openings(cls, context: Context) -> list[Move]:
        sizes = [(2, 2), (2, 4), (3, 3), (6, 6), (3, 4), (4, 4), (5, 5), (4, 1), (2, 8)]
        fill = _opening_fills(context)[1]
        return [*((cls(*size, fill),) for size in sizes), (cls(2, 2, 0.25),)]

    @property
    def shape(self) -> Shape:
        span = self.columns & -self.columns  # The largest power of two is one load of x.
        return Shape(span=span, across=1, height=self.rows, width=self.columns // span)


@register
@dataclass(frozen=True)
class RowRuns(Patches):
    """`length` adjacent columns of one row: one index and one load of x."""

    name = "row_runs"
    stage = Stage.ROW_RUNS
    length: int = one_of(*SPANS, default=4)
    fill: float = real(above=0, most=1, default=0.75)

    @classmethod
    def choices(cls, context: Context) -> Choices:
        return {"length": doubling(2, min(16, context.lengths.longest)), "fill": _fills(context)}

    @classmethod
    def openings(cls, context: Context) -> list[Move]:
        low, high = _opening_fills(context)
        return [(cls(*pair),) for pair in ((4, high), (4, low), (8, low), (2, 1.0), (8, high))]

    @property
    def shape(self) -> Shape:
        return Shape(span=self.length, across=1)


@register
@dataclass(frozen=True)
class NarrowColumns(Strategy):
    """Indices as 16- or 8-bit offsets from a base for each warp. Far ones take wide last steps."""

    name = "narrow_columns"
    stage = Stage.COLUMNS
    bits: int = one_of(8, 16, default=16)

    @classmethod
    def choices(cls, context: Context) -> Choices:
        return {"bits": (8, 16)}

    def apply(self, band: Band) -> Band:
        return replace(band, column_bits=self.bits)
