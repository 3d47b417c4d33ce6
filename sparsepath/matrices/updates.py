"""New values, checked and put in the order of a matrix's nonzeros."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from sparsepath.matrices.canonical import canonical
from sparsepath.matrices.values import same_pattern, with_values
from sparsepath.system.memory import Array


def as_matrix(new: Any, pattern: sp.csr_array) -> Any:
    """A sparse matrix as it is, or a plain array as the values of `pattern`."""
    if sp.issparse(new):
        return new
    values = np.asarray(new)
    if values.ndim != 1 or values.dtype.kind not in "biufc":
        raise TypeError("the new values must be a sparse matrix or a one-dimensional array")
    if len(values) != pattern.nnz:
        raise ValueError(f"there are {len(values):,} new values for {pattern.nnz:,} nonzeros")
    return with_values(pattern, values.astype(np.promote_types(values.dtype, "f4"), copy=False))


def holds_exactly(dtype: np.dtype, matrix: Any) -> bool:
    if np.can_cast(matrix.dtype, dtype):
        return True
    values = matrix.tocoo().data
    return np.array_equal(values.astype(dtype), values, equal_nan=True)


def values_on_pattern(pattern: sp.csr_array, matrix: Any, threads: int) -> Array:
    """A matrix's values in the order of `pattern`, with zeros where it stores nothing."""
    if matrix.shape != pattern.shape:
        raise ValueError(f"the new values have shape {matrix.shape}, not {pattern.shape}")
    is_plain = matrix.format == "csr" and matrix.dtype == pattern.dtype
    if (
        is_plain
        and matrix.data.shape == pattern.data.shape
        and same_pattern(pattern, matrix, threads)
    ):
        return np.ascontiguousarray(matrix.data)
    matrix = canonical(matrix, pattern.dtype)
    places, inside = places_in(pattern, matrix)
    outside = ~inside & (matrix.data != 0)
    if outside.any():
        entry = divmod(int(_cells(matrix)[outside.argmax()]), int(pattern.shape[1]))
        raise ValueError(
            f"entry {entry} is outside the pattern ({outside.sum()} such entries in all), "
            "and only values can be updated"
        )
    values = np.zeros_like(pattern.data)
    values[places[inside]] = matrix.data[inside]
    return values


def places_in(pattern: sp.csr_array, matrix: sp.csr_array) -> tuple[Array, Array]:
    """For each entry of `matrix`, its position among those of `pattern`, and whether it has one."""
    if same_pattern(pattern, matrix):
        return np.arange(matrix.nnz), np.ones(matrix.nnz, bool)
    ours, theirs = np.append(_cells(pattern), np.iinfo(np.int64).max), _cells(matrix)
    places = np.searchsorted(ours, theirs)
    return places, ours[places] == theirs


def _cells(matrix: sp.csr_array) -> Array:
    """Where each nonzero would stand in the flat dense matrix. These numbers rise."""
    entries = matrix.tocoo(copy=False)
    return entries.row.astype(np.int64) * matrix.shape[1] + entries.col
