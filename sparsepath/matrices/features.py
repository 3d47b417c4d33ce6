"""Structure features: what the search reads from a matrix before it builds anything."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from sparsepath.matrices.numbering import scatter, spread
from sparsepath.matrices.values import Dictionary, binades, narrowed, same_pattern, transposed
from sparsepath.system.memory import Array, same_bits

MOST_DISTINCT = 2**16 - 1
"""Distinct values are counted up to what the widest dictionary holds."""

LEAST_CORE_CACHE_BYTES = 2**19
MANY_VALUES = 10**6
"""Fewer fit in any last cache, so the pass that measures their exponents is saved."""

CHUNK = 2**16
"""Values that are looked at in one go, while they are in the cache."""

ROWS_PER_NONZERO = 16
"""A tall matrix with more rows than this for each nonzero is handled by its filled rows alone."""


def filled_rows(matrix: sp.csr_array) -> Array | None:
    """The rows that hold a nonzero, if they are few among many. Their cost is then all it takes."""
    if matrix.shape[0] <= max(CHUNK, ROWS_PER_NONZERO * matrix.nnz):
        return None
    entries = np.arange(matrix.nnz, dtype=matrix.indptr.dtype)
    return np.unique(np.searchsorted(matrix.indptr, entries, side="right") - 1).astype(np.int32)


def row_lengths(matrix: sp.csr_array) -> Array:
    """Of the rows that strategies see."""
    rows = filled_rows(matrix)
    return np.diff(matrix.indptr) if rows is None else matrix.indptr[rows + 1] - matrix.indptr[rows]


@dataclass(frozen=True)
class RowLengths:
    """A summary of the row lengths of a matrix or of one band."""

    rows: int
    nnz: int
    empty: int
    shortest: int
    longest: int
    deviation: float

    @classmethod
    def of(cls, lengths: Array) -> RowLengths:
        if not len(lengths):
            return cls(0, 0, 0, 0, 0, 0.0)
        return cls(
            rows=len(lengths),
            nnz=int(lengths.sum()),
            empty=len(lengths) - int(np.count_nonzero(lengths)),
            shortest=int(lengths.min()),
            longest=int(lengths.max()),
            deviation=float(lengths.std()),
        )

    @property
    def mean(self) -> float:
        return self.nnz / max(self.rows, 1)


@dataclass(frozen=True)
class Features:
    rows: int
    columns: int
    nnz: int
    dtype: str
    lengths: RowLengths
    distinct_values: int | None
    """None when there are more than MOST_DISTINCT."""
    exact_bits: int
    """The narrowest float (16, 32 or 64 bits) that holds every value exactly."""
    sampled_symmetry: str
    """symmetric, hermitian or general, judged from a few hundred entries."""
    scatter: float = 1.0
    """See `numbering.scatter`. It is 1 where x fits in the cache of any core."""
    spread: float = 0.0
    """See `numbering.spread`. It is 0 where x fits in the cache of any core."""
    binades: int = 0
    """See `values.binades`. It is 0 unless there are many values, and they need 64 bits."""

    @classmethod
    def of(cls, matrix: sp.csr_array) -> Features:
        values = matrix.data
        dictionary = Dictionary(values.dtype, MOST_DISTINCT + 1)
        distinct = _count_distinct(values, dictionary)
        candidates = values if distinct is None else dictionary.table[: dictionary.used]
        exact_bits = next((bits for bits in (16, 32) if _holds(candidates, bits)), 64)
        is_x_large = matrix.shape[1] * values.itemsize > LEAST_CORE_CACHE_BYTES
        return cls(
            rows=matrix.shape[0],
            columns=matrix.shape[1],
            nnz=matrix.nnz,
            dtype=matrix.dtype.name,
            lengths=RowLengths.of(row_lengths(matrix)),
            distinct_values=distinct,
            exact_bits=exact_bits,
            binades=binades(values) if exact_bits == 64 and matrix.nnz > MANY_VALUES else 0,
            sampled_symmetry=_sampled_symmetry(matrix),
            scatter=scatter(matrix) if is_x_large and filled_rows(matrix) is None else 1.0,
            spread=spread(matrix) if is_x_large else 0.0,
        )

    @property
    def csr_bytes(self) -> int:
        return self.nnz * (np.dtype(self.dtype).itemsize + 4) + 4 * (self.rows + 1)

    @property
    def x_bytes(self) -> int:
        return self.columns * np.dtype(self.dtype).itemsize

    @property
    def flops(self) -> int:
        return self.nnz * (8 if self.dtype.startswith("complex") else 2)


def _chunks(values: Array) -> Iterator[Array]:
    return (values[at : at + CHUNK] for at in range(0, len(values), CHUNK))


def _count_distinct(values: Array, dictionary: Dictionary) -> int | None:
    has_zero = False
    for chunk in _chunks(values):
        # Comparing with one value is several times faster than hashing, and patterns are common.
        is_constant = chunk[0] == chunk[-1] and same_bits(chunk[1:], chunk[:-1])
        codes = dictionary.code(chunk[:1] if is_constant else chunk)
        if codes is None:
            return None
        has_zero |= not codes.all()
    return dictionary.used - (not has_zero)


def _holds(values: Array, bits: int) -> bool:
    return all(narrowed(chunk, bits) is not None for chunk in _chunks(values))


def _sampled_symmetry(matrix: sp.csr_array) -> str:
    if matrix.shape[0] != matrix.shape[1] or not matrix.nnz:
        return "general"
    entries = np.linspace(0, matrix.nnz - 1, 257).astype(matrix.indptr.dtype)
    rows = np.searchsorted(matrix.indptr, entries, side="right") - 1
    return value_symmetry(matrix.data[entries], matrix[matrix.indices[entries], rows])


def symmetry(matrix: sp.csr_array) -> str:
    """general, symmetric or hermitian."""
    mirror, _ = transposed(matrix)
    return value_symmetry(matrix.data, mirror.data) if same_pattern(matrix, mirror) else "general"


def value_symmetry(values: Array, mirrored: Array) -> str:
    """The symmetry of a matrix whose pattern is symmetric, from its values and its transpose's."""
    if same_bits(values, mirrored):
        return "symmetric"
    is_hermitian = values.dtype.kind == "c" and np.array_equal(values, mirrored.conj())
    return "hermitian" if is_hermitian else "general"


def pattern_digest(matrix: sp.csr_array) -> str:
    """A hash of the shape and of where the nonzeros are."""
    digest = hashlib.sha256(repr(tuple(map(int, matrix.shape))).encode())
    for chunk in _chunks(matrix.indptr):
        digest.update(chunk.astype(np.int64).data)
    digest.update(matrix.indices.astype(np.int32, copy=False))
    return digest.hexdigest()


def values_digest(matrix: sp.csr_array) -> str:
    return hashlib.sha256(matrix.data.view(np.uint8)).hexdigest()
