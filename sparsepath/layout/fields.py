"""The named data of a layout: arrays, and formulas in place of regular ones."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import DTypeLike

from sparsepath.matrices.canonical import offset_type
from sparsepath.system.memory import Array, allocate


@dataclass(frozen=True)
class Pieces:
    """Straight lines as (first index, value at index 0, slope): constant, linear or piecewise."""

    lines: tuple[tuple[int, int, int], ...]


@dataclass(frozen=True)
class Periodic:
    """first + slope * (i % period) + drift * (i // period)"""

    first: int
    slope: int
    drift: int
    period: int


Formula = Pieces | Periodic

LONG_TABLE, TABLE_HEAD = 4096, 256
"""A long table is read whole only if its head follows a formula."""


def fit_formula(values: Array, most_pieces: int = 3) -> Formula | None:
    if len(values) > LONG_TABLE and fit_formula(values[:TABLE_HEAD], most_pieces) is None:
        return None
    values = values.astype(np.int64, copy=False)
    slopes = np.append(np.diff(values), 0)
    lines: list[tuple[int, int, int]] = []
    start = 0
    while start < len(values) and len(lines) < most_pieces:
        slope = int(slopes[start])
        lines.append((start, int(values[start]) - slope * start, slope))
        bends = slopes[start:-1] != slope
        start = start + 1 + int(bends.argmax()) if bends.any() else len(values)
    if start >= len(values):
        return Pieces(tuple(lines) or ((0, 0, 0),))
    period = lines[1][0]
    drift = int(values[period] - values[0])
    if (values[period:] - values[:-period] == drift).all():
        return Periodic(int(values[0]), lines[0][2], drift, period)
    return None


def narrowest(values: Array) -> DTypeLike:
    """The smallest type for integers that are not negative."""
    largest = int(values.max(initial=0))
    wide = offset_type(largest)
    return np.min_scalar_type(largest) if largest < 2**16 and wide == np.int32 else wide


@dataclass
class Fields:
    prefix: str
    """Makes the names unique in a layout."""
    arrays: dict[str, Array] = field(default_factory=dict)
    formulas: dict[str, Formula] = field(default_factory=dict)

    def __contains__(self, name: str) -> bool:
        return name in self.arrays or name in self.formulas

    def add_array(self, name: str, values: Array, dtype: DTypeLike | None = None) -> None:
        self.arrays[name] = allocate(values.size, dtype or values.dtype)
        self.arrays[name][:] = values.ravel()

    def add_table(self, name: str, values: Array) -> None:
        """Integers, as a formula if they follow one, else in the narrowest type."""
        formula = fit_formula(values)
        if formula is None:
            self.add_array(name, values, narrowest(values))
        else:
            self.formulas[name] = formula
