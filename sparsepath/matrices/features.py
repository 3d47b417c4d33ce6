"""Structure features: what the search reads from a matrix before it builds anything."""

import hashlib
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from sparsepath.matrices.values import Dictionary, narrowed, same_bits, same_pattern, transposed
from sparsepath.system.memory import Array

MOST_DISTINCT = 2**16 - 1
"""Distinct values are counted up to what the widest dictionary holds."""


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
    def of(cls, lengths: Array) -> "RowLengths":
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

    @classmethod
    def of(cls, matrix: sp.csr_array) -> "Features":
        values = matrix.data
        dictionary = Dictionary(values.dtype, MOST_DISTINCT + 1)
        codes = dictionary.code(values)
        distinct = None if codes is None else dictionary.used - int(codes.all())
        candidates = values if codes is None else dictionary.table[: dictionary.used]
        exact = (bits for bits in (16, 32) if _holds(candidates, bits))
        return cls(
            rows=matrix.shape[0],
            columns=matrix.shape[1],
            nnz=matrix.nnz,
            dtype=matrix.dtype.name,
            lengths=RowLengths.of(np.diff(matrix.indptr)),
            distinct_values=distinct,
            exact_bits=next(exact, 64),
            sampled_symmetry=_sampled_symmetry(matrix),
        )

    @property
    def csr_bytes(self) -> int:
        return self.nnz * (np.dtype(self.dtype).itemsize + 4) + 4 * (self.rows + 1)

    @property
    def flops(self) -> int:
        return self.nnz * (8 if self.dtype.startswith("complex") else 2)


def _holds(values: Array, bits: int, chunk: int = 2**16) -> bool:
    starts = range(0, len(values), chunk)
    return all(narrowed(values[at : at + chunk], bits) is not None for at in starts)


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
    digest.update(matrix.indptr.astype(np.int64))
    digest.update(matrix.indices.astype(np.int32, copy=False))
    return digest.hexdigest()


def values_digest(matrix: sp.csr_array) -> str:
    return hashlib.sha256(matrix.data.view(np.uint8)).hexdigest()
