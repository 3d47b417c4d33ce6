"""Strategies on the whole matrix: from `input` to `compress`."""

import math
from dataclasses import dataclass, replace

import numpy as np

from sparsepath.matrices.canonical import DTYPES, offset_type
from sparsepath.strategies.base import (
    Choices,
    Context,
    Move,
    PlanError,
    Stage,
    Strategy,
    doubling,
    one_of,
    real,
    register,
    whole,
)
from sparsepath.strategies.partition import (
    Band,
    Trunk,
    descending_within,
    entries_of,
    offsets,
    subdivide,
)
from sparsepath.system.memory import Array

MAX_BANDS = 32
LEAST_SCATTER = 16
"""Of `Features.scatter`. A mesh that is numbered at random has 20 to 70, and a random graph 8."""
REPAYING_LENGTH = 12
"""In the last cache, renumbering gains 1.3x or more on rows of 15 nonzeros, and nothing on 7."""


@register
@dataclass(frozen=True)
class Input(Strategy):
    """The canonical matrix, and the product that is wanted of it."""

    name = "input"
    stage = Stage.INPUT
    unwritten_if_none = ("tolerance", "vectors")
    dtype: str = one_of(*DTYPES, default="float64")
    tolerance: float | None = real(above=0, most=1, default=None)
    """The operator multiplies by `matrices.tolerance.approximate` of the matrix."""
    vectors: int | None = whole(least=2, default=None)
    """Blocks of this many columns in C order run on the layout, which was chosen for them."""

    @classmethod
    def choices(cls, context: Context) -> Choices:
        return {"dtype": (context.matrix.dtype,)}


@register
@dataclass(frozen=True)
class Renumber(Strategy):
    """Numbers rows and columns breadth first, so that the neighbours of a node lie together in x.

    The path 0-3-1-2 becomes 0-1-2-3. Each product takes x into that order and y back from it.
    The lowering does this before all other strategies, and only to a square matrix.
    """

    name = "renumber"
    stage = Stage.NUMBERING
    only_on = "cpu"
    sample_misjudges = True

    @classmethod
    def promising(cls, context: Context) -> bool:
        matrix = context.matrix
        return matrix.x_bytes > context.device.core_cache_bytes and matrix.scatter > LEAST_SCATTER

    @classmethod
    def openings(cls, context: Context) -> list[Move]:
        """With short rows and a small x, the permutations may cost what they save."""
        size, device = context.matrix.x_bytes, context.device
        are_repaid = context.lengths.mean >= REPAYING_LENGTH and size > 2 * device.core_cache_bytes
        return [(cls(),)] if are_repaid or 4 * size > device.last_cache_bytes else []


@register
@dataclass(frozen=True)
class SortRows(Strategy):
    """Bins rows by length, longest bin first and empty rows last, within each `window` of rows.

    Lengths [2,5,0,3,5,4] with step 1 give the order [1,4,5,3,0,2].
    """

    name = "sort_rows"
    stage = Stage.ORDER
    step: int = whole(default=1)
    window: int | None = whole(default=None)

    @classmethod
    def choices(cls, context: Context) -> Choices:
        steps = doubling(1, min(4, context.lengths.longest))
        return {"step": steps, "window": (*doubling(128, min(16384, context.lengths.rows)), None)}

    @classmethod
    def promising(cls, context: Context) -> bool:
        return context.lengths.shortest < context.lengths.longest

    def apply(self, trunk: Trunk) -> Trunk:
        lengths = trunk.lengths
        if not len(lengths):
            return trunk
        bins = (lengths - lengths.min()) // self.step + (lengths > 0)
        windows = subdivide(np.array([0, len(lengths)]), self.window or len(lengths))
        return replace(trunk, order=trunk.order[descending_within(bins, windows)])

    def is_idle(self, before: Trunk, after: Trunk) -> bool:
        return np.array_equal(before.order, after.order)


@register
@dataclass(frozen=True)
class BandRows(Strategy):
    """Sorts rows into length classes, each of which gets a path of its own.

    The edges are 0, lowest, lowest * rate, ..., highest. A class holds its lower edge.
    """

    name = "band_rows"
    stage = Stage.BAND
    lowest: int = whole()
    highest: int = whole()
    rate: float = real(above=1, default=2)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.highest < self.lowest:
            raise PlanError("band_rows: highest must be at least lowest")
        if math.log(self.highest / self.lowest, self.rate) > MAX_BANDS - 2:
            raise PlanError(f"band_rows: this rate gives more than {MAX_BANDS} classes")

    @classmethod
    def choices(cls, context: Context) -> Choices:
        longest = context.lengths.longest
        return {
            "lowest": doubling(4, min(128, longest)),
            "highest": doubling(128, min(4096, longest)),
            "rate": (32,),
        }

    @classmethod
    def promising(cls, context: Context) -> bool:
        return context.lengths.longest > 4 * context.lengths.mean

    @property
    def edges(self) -> tuple[int, ...]:
        edges, edge = {0, self.highest}, float(self.lowest)
        while edge < self.highest:
            edges.add(math.ceil(edge))
            edge *= self.rate
        return tuple(sorted(edges))

    def classify(self, lengths: Array) -> Array:
        return (np.searchsorted(self.edges, lengths, side="right") - 1).astype(np.int8)

    def apply(self, trunk: Trunk) -> Trunk:
        return replace(trunk, classes=self.classify(trunk.lengths))


@register
@dataclass(frozen=True)
class Compress(Strategy):
    """Makes each band a local matrix, with its rows and offsets counted from zero."""

    name = "compress"
    stage = Stage.COMPRESS
    slow = True

    def apply(self, trunk: Trunk) -> dict[int, Band]:
        """The bands that have rows, by class."""
        if not trunk.classes.any():
            return {0: local_matrix(trunk, trunk.order)} if len(trunk.order) else {}
        present = np.flatnonzero(np.bincount(trunk.classes))
        return {int(at): local_matrix(trunk, trunk.order[trunk.classes == at]) for at in present}


def local_matrix(trunk: Trunk, rows: Array) -> Band:
    matrix = trunk.matrix
    columns = matrix.indices.astype(np.int32, copy=False)
    if len(rows) == matrix.shape[0] and np.array_equal(rows, np.arange(len(rows), dtype=np.int32)):
        indptr = matrix.indptr.astype(np.int64)
        sources = np.arange(matrix.nnz, dtype=offset_type(matrix.nnz))
    else:
        starts = matrix.indptr[rows].astype(np.int64)
        indptr = offsets(matrix.indptr[rows + 1] - starts)
        sources = entries_of(starts, indptr, offset_type(matrix.nnz), trunk.device.host_threads)
        columns = columns.take(sources)
    band = Band(
        trunk.device, matrix.shape[1], matrix.data, rows, indptr, columns, sources, np.zeros(1, int)
    )
    return band.with_block_rows(trunk.device.ranges.default_block_rows)
