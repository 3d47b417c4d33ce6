"""A layout: the arrays that a kernel reads, and the facts that its code is generated from.

A block owns some rows and keeps a sum for each. Each *part* of its band runs warps that add to
those sums. Then the block writes them to y or, for a row that it shares, to a partial sum.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum

import numpy as np

from sparsepath.graph import Plan
from sparsepath.layout.fields import Fields
from sparsepath.strategies.encoding import ValueEncoding
from sparsepath.strategies.partition import Shape
from sparsepath.system.device import Device
from sparsepath.system.memory import Array

SPARE_SUMS = 128
"""Idle lanes and patches that overhang the last row add zeros to sums past the block's rows."""


class Reduction(Enum):
    THREAD = "each thread adds to its own row"
    WARP = "all threads of a warp add to one row"
    SEGMENTED = "threads cross rows"


@dataclass(frozen=True)
class Part:
    """Warps that run the same code. A step is one entry for each thread of a warp.

    Fields, indexed by:
      block            block_warps (boundaries)
      warp             warp_steps (boundaries); warp_far (boundaries among the wide steps, where
                       there are both kinds); warp_base (what narrow indices count from)
      warp or thread   targets (the block's row; by warp if `consecutive` or Reduction.WARP)
      step and thread  near (narrow indices), far (32-bit indices)
      step             closes (a bit for each lane whose row ends here; Reduction.SEGMENTED)
      line             values, or the arrays of the encoding; a step has height * width lines
    """

    fields: Fields
    shape: Shape
    lanes: int
    reduction: Reduction
    consecutive: bool
    """The threads of each warp add to consecutive rows."""
    lanes_share_rows: bool
    warps_share_rows: bool
    mirrored: bool
    """Each entry also adds to the row of y that its column names."""
    encoding: ValueEncoding | None
    sources: Array
    """Where each slot's value is in the matrix, or NO_ENTRY. Kernels do not read it."""
    warps: int
    targeted_rows: int
    """How many rows of the band have a thread that begins on them."""
    value_arrays: tuple[str, ...] = ("values",)
    """The names of the arrays that change with the matrix's values."""

    @property
    def threads(self) -> int:
        return self.lanes // self.shape.span

    @property
    def step_lines(self) -> int:
        return self.shape.height * self.shape.width


@dataclass(frozen=True)
class BandLayout:
    """Fields: block_rows (boundaries among the band's rows) and first_row, by block.

    Unless all blocks hold consecutive rows of y, `row_offsets` gives each row's distance from
    `first_row`. Row numbers from the matrix's row count on are partial sums. `next_low` and
    `next_high` are columns worth prefetching.
    """

    fields: Fields
    parts: tuple[Part, ...]
    blocks: int
    most_rows: int
    first_part_covers: bool
    """The first part reaches every row, and from one warp only."""
    has_partials: bool
    block_positions: Array
    """A row of y near each block, so that neighbours can run on one core."""
    block_costs: Array
    tile_blocks: int = 1
    """One thread must run this many blocks in a row."""
    twins: Array | None = None
    """With mirrored parts, the positions of values that must stay equal. Then the field `ready`
    gives each block the rows of y that it is the first to touch."""
    hermitian: bool = False
    unequal_twins: Array | None = None
    """Likewise, the pairs that are stored twice because their values differ."""


@dataclass(frozen=True)
class Layout:
    plan: Plan
    device: Device
    rows: int
    columns: int
    dtype: np.dtype
    bands: tuple[BandLayout, ...]
    fixup: Fields
    """For rows that blocks share: split_rows, split_partials (boundaries), partial_owner."""
    split_rows: int
    partials: int
    numbering: Fields = field(default_factory=lambda: Fields("numbering"))
    """Where the bands number rows and columns their own way: `order`, the user's number for each
    of theirs, and `places`, its inverse."""

    @property
    def is_renumbered(self) -> bool:
        return "order" in self.numbering

    def parts(self) -> Iterator[Part]:
        for band in self.bands:
            yield from band.parts

    def arrays(self) -> dict[str, Array]:
        """All that a product reads of the matrix, by unique name."""
        owners = [band.fields for band in self.bands] + [part.fields for part in self.parts()]
        return {
            f"{fields.prefix}_{name}": array
            for fields in (*owners, self.fixup, self.numbering)
            for name, array in fields.arrays.items()
        }

    def value_arrays(self) -> dict[str, Array]:
        """Those of `arrays` that change with the matrix's values."""
        return {
            f"{part.fields.prefix}_{name}": part.fields.arrays[name]
            for part in self.parts()
            for name in part.value_arrays
        }

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self.arrays().values())


@dataclass(frozen=True)
class Variant:
    """Which product a kernel computes from a layout."""

    dtype: np.dtype
    """Of x and y: the matrix's, or its double-precision twin."""
    vectors: int = 1
    """Columns of x and y, in row-major order."""
    conjugate: bool = False

    @property
    def is_complex(self) -> bool:
        return self.dtype.kind == "c"

    @property
    def real(self) -> np.dtype:
        return np.finfo(self.dtype).dtype

    @property
    def row_reals(self) -> int:
        """Real numbers in a row of x or y."""
        return self.vectors * (2 if self.is_complex else 1)
