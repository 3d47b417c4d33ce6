"""The matrix that `tolerance=` multiplies by: near the given one, and cheaper to store.

Assembled matrices are symmetric, or have few values, only up to rounding. Each step here proposes
new values, which are taken if every row i keeps `sum |b_ij - a_ij| <= tolerance * sum |a_ij|`.
"""

import bisect
from collections.abc import Iterator

import numpy as np
import scipy.sparse as sp

from sparsepath.matrices.features import MOST_DISTINCT
from sparsepath.matrices.updates import places_in
from sparsepath.matrices.values import Dictionary, reals, transposed, with_values
from sparsepath.system.memory import Array

MARGIN = 1 - 2.0**-20
"""The share of the tolerance that is used, so that the bound holds however its sums are rounded."""
FEW_VALUES = 255
"""What a dictionary of one byte holds."""


class _Rows:
    """Measures how far other values on a matrix's pattern are from its own."""

    def __init__(self, matrix: sp.csr_array) -> None:
        self.matrix, self.lengths = matrix, np.diff(matrix.indptr)
        self._wide = matrix.data.astype(np.result_type(matrix.dtype, np.float64), copy=False)
        self._unusual = np.flatnonzero(~np.isfinite(matrix.data))
        sizes = self._sums(abs(self._wide))
        self.sizes = np.where(np.isfinite(sizes), sizes, 0)
        """The sum of each row's magnitudes. A row that is not finite has none, and never moves."""

    def _sums(self, values: Array) -> Array:
        return np.asarray(with_values(self.matrix, values) @ np.ones(self.matrix.shape[1]))

    def errors(self, values: Array) -> Array:
        moved = abs(values - self._wide)
        theirs, ours = values[self._unusual], self._wide[self._unusual]
        kept = (theirs == ours) | (np.isnan(theirs) & np.isnan(ours))
        moved[self._unusual] = np.where(kept, 0, np.inf)
        return self._sums(moved)

    def tolerance_of(self, values: Array) -> float:
        """The least tolerance that allows these values."""
        errors = self.errors(values)
        shares = np.where(errors == 0, 0, errors / self.sizes)
        return float(np.nan_to_num(shares, nan=np.inf, posinf=np.inf).max(initial=0))


def approximate(matrix: sp.csr_array, tolerance: float) -> sp.csr_array:
    """A matrix on the same pattern. It is symmetric or Hermitian if the tolerance allows that."""
    if not (tolerance and matrix.nnz):
        return matrix
    with np.errstate(all="ignore"):
        rows, limit = _Rows(matrix), MARGIN * tolerance

        def first_allowed(proposals: Iterator[Array], otherwise: Array) -> Array:
            return next((each for each in proposals if rows.tolerance_of(each) <= limit), otherwise)

        values = first_allowed(_symmetrised(rows), matrix.data)
        values = first_allowed(_narrowed(values, limit), values)
        values = first_allowed(_merged(rows, values, limit), values)
    return with_values(matrix, values.copy() if values is matrix.data else values)


def asymmetry(matrix: sp.csr_array) -> float:
    """The least tolerance with which the matrix counts as symmetric or Hermitian."""
    with np.errstate(all="ignore"):
        rows = _Rows(matrix)
        return min(map(rows.tolerance_of, _symmetrised(rows)), default=np.inf)


def _symmetrised(rows: _Rows) -> Iterator[Array]:
    """Twins meet in the middle, or else nearer to the one whose row is smaller.

    An entry whose twin is not stored becomes zero.
    """
    matrix, values = rows.matrix, rows.matrix.data
    if matrix.shape[0] != matrix.shape[1]:
        return
    mirror = transposed(matrix)[0]
    places, has_twin = places_in(mirror, matrix)
    twins = np.where(has_twin, mirror.data.take(places, mode="clip"), 0)
    del mirror, places
    for images in (twins, twins.conj())[: 1 + np.iscomplexobj(values)]:
        agreed = (values == images) | ~np.isfinite(values)
        yield np.where(agreed, values, (values / 2 + images / 2) * has_twin)
        ours, theirs = np.repeat(rows.sizes, rows.lengths), rows.sizes[matrix.indices]
        between = values * (theirs / (ours + theirs)) + images * (ours / (ours + theirs))
        yield np.where(agreed, values, between * has_twin).astype(values.dtype)


def _narrowed(values: Array, limit: float) -> Iterator[Array]:
    """The nearest bfloat16 values, and then the nearest float32 ones."""
    parts = reals(values)
    if limit > 2.0**-12:  # Rounding to 8 bits moves a typical row four times as far as this.
        bits = parts.astype(np.float32).view(np.uint32)
        short = ((bits + np.uint32(0x8000)) & np.uint32(0xFFFF0000)).view(np.float32)
        yield np.where(np.isfinite(parts), short, parts).view(values.dtype)
    yield parts.astype(np.float32).astype(parts.dtype).view(values.dtype)


def _merged(rows: _Rows, values: Array, limit: float) -> Iterator[Array]:
    """Magnitudes that lie close together become one, and dust becomes zero.

    Equal magnitudes stay equal, so symmetry is kept. Most entries move far less than they may, so
    the first proposals let each have more than its even share of what is left to its row.
    """
    parts = reals(values)
    dictionary = Dictionary(parts.dtype, MOST_DISTINCT + 1)
    codes = dictionary.code(abs(parts))
    if codes is None:
        return
    counts = rows.lengths * (len(parts) // len(values))
    shares = (limit * rows.sizes - rows.errors(values)) / np.maximum(counts, 1)
    reach = np.full(dictionary.used, np.inf)
    np.minimum.at(reach, codes, np.repeat(shares, counts))
    for boldness in (16, 4, MARGIN):
        table = _clustered(dictionary.table[: dictionary.used], boldness * reach)
        if len(np.unique(table)) > max(FEW_VALUES, len(table) // 2):
            return  # No encoding would gain from this.
        merged = np.copysign(table[codes], parts).view(values.dtype)
        yield merged if np.iscomplexobj(values) else merged + 0  # Which makes -0.0 into 0.0.


def _clustered(magnitudes: Array, reach: Array) -> Array:
    """For each magnitude, the one that stands for its cluster. The first of them is zero.

    [0, 1e-17, 0.99, 1, 1.01, 2] with a reach of 0.02 -> [0, 0, 1, 1, 1, 2]
    """
    order = np.argsort(magnitudes)
    order = order[np.isfinite(magnitudes[order])]
    rising = magnitudes[order].astype(np.float64)
    lows, highs = (rising - reach[order]).tolist(), (rising + reach[order]).tolist()
    points, result = rising.tolist(), magnitudes.copy()
    first = 0
    while first < len(points):
        chosen, high = first, highs[first]  # The highest that all below it can reach, or zero.
        while first and chosen + 1 < len(points) and points[chosen + 1] <= high:
            chosen += 1
            high = min(high, highs[chosen])
        stop = chosen + 1
        while stop < len(points) and lows[stop] <= points[chosen]:
            stop += 1
        lowest = bisect.bisect_left(points, max(lows[first:stop]), first, chosen)
        chosen = min(max((first + stop) // 2, lowest), chosen)  # The middle is nearest to most.
        result[order[first:stop]] = points[chosen]
        first = stop
    return result
