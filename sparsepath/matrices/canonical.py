"""Canonical CSR: validated, sorted, without duplicates, and owned by nobody else."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import DTypeLike, NDArray

from sparsepath.matrices.limits import check_size

DTYPES = ("float32", "float64", "complex64", "complex128")

MAX_OFFSET_32 = 2**31 - 1
"""Offsets above this are stored in 64 bits."""


def offset_type(largest: int) -> np.dtype[Any]:
    """The integer type for offsets up to `largest`."""
    return np.dtype(np.int32 if largest <= MAX_OFFSET_32 else np.int64)


def value_type(source: DTypeLike, wanted: DTypeLike | None = None) -> np.dtype[Any]:
    """The type that a matrix of type `source` is multiplied in. Only `wanted` lowers precision."""
    given = np.dtype(source)
    if wanted is not None:
        chosen = np.dtype(wanted)
    elif given.kind in "biu":
        chosen = np.dtype(np.float64)
    else:
        chosen = np.result_type(given, np.float32)
    if chosen.name not in DTYPES:
        raise ValueError(f"dtype {chosen} is not supported: pass dtype= one of {', '.join(DTYPES)}")
    if given.kind == "c" and chosen.kind != "c":
        raise ValueError(f"dtype {chosen} would drop the imaginary parts of a complex matrix")
    return np.dtype(chosen.name)


def canonical(matrix: Any, dtype: DTypeLike | None = None) -> sp.csr_array:
    """A private CSR copy of any SciPy sparse matrix. Stored zeros stay; duplicates are summed.

    Nothing is taken on trust: SciPy's own conversions read outside their arrays when an index is
    out of range, and its sortedness flags go stale when a caller writes to `indices`.
    """
    if not sp.issparse(matrix):
        raise TypeError(f"expected a sparse matrix or a path, not {type(matrix).__name__}")
    if matrix.ndim != 2:
        raise ValueError(f"expected a two-dimensional matrix, not shape {matrix.shape}")
    check_size(*matrix.shape)
    target = value_type(matrix.dtype, dtype)
    _validate(matrix)
    # Duplicates are summed in the wider type: int8 would wrap around, and bool would saturate.
    summed_in = np.result_type(target, value_type(matrix.dtype, _widest(matrix.dtype)))
    if matrix.format == "coo":
        values = matrix.data.astype(summed_in, copy=False)
        matrix = sp.coo_array((values, matrix.coords), shape=matrix.shape)
    source = matrix.tocsr()
    shared = matrix.format == "csr"  # Any other format has just been copied.
    count = int(source.indptr[-1])
    offsets = offset_type(count)
    result = sp.csr_array(matrix.shape, dtype=target)
    result.indptr = source.indptr.astype(offsets, copy=shared)
    result.indices = source.indices[:count].astype(offsets, copy=shared)
    result.data = source.data[:count]
    if not shared:
        _validate(result)
    if not _strictly_sorted(result.indptr, result.indices):
        result.data = result.data.astype(summed_in)
        result.has_sorted_indices = result.has_canonical_format = False
        result.sum_duplicates()
    result.data = _cast(result.data, target, shared)
    result.has_canonical_format = True
    return result


def _widest(dtype: np.dtype[Any]) -> str:
    if dtype.name in DTYPES:
        return dtype.name
    return "complex128" if dtype.kind == "c" else "float64"


def _cast(values: NDArray[Any], dtype: np.dtype[Any], copy: bool) -> NDArray[Any]:
    try:
        with np.errstate(over="raise", under="ignore", invalid="ignore"):
            return values.astype(dtype, copy=copy)
    except FloatingPointError:
        raise ValueError(f"the matrix has values too large for {dtype}") from None


def _validate(matrix: Any) -> None:
    rows, columns = matrix.shape
    if matrix.format == "coo":
        if not len(matrix.row) == len(matrix.col) == len(matrix.data):
            raise ValueError("the matrix's row, col and data arrays differ in length")
        _check_range(matrix.row, rows, "row")
        _check_range(matrix.col, columns, "column")
    elif matrix.format == "csc":
        _check_compressed(matrix, columns, rows, "row")
    elif matrix.format in ("csr", "bsr"):
        height, width = getattr(matrix, "blocksize", (1, 1))
        _check_compressed(matrix, rows // height, columns // width, "column")


def _check_compressed(matrix: Any, major: int, minor: int, minor_name: str) -> None:
    indptr = matrix.indptr
    if indptr.shape != (major + 1,):
        raise ValueError(f"indptr has {indptr.size} entries, and the shape needs {major + 1}")
    if indptr[0] != 0 or (indptr[1:] < indptr[:-1]).any():
        raise ValueError("indptr must start at 0 and never decrease")
    if indptr[-1] > min(len(matrix.indices), len(matrix.data)):
        raise ValueError("indptr points past the end of indices or data")
    _check_range(matrix.indices[: indptr[-1]], minor, minor_name)


def _check_range(indices: NDArray[Any], size: int, name: str) -> None:
    if indices.size and (indices.min() < 0 or indices.max() >= size):
        raise ValueError(f"a {name} index is outside the range 0 to {size - 1}")


def _strictly_sorted(indptr: NDArray[Any], indices: NDArray[Any]) -> bool:
    rises = np.ones(len(indices) + 1, dtype=bool)
    np.greater(indices[1:], indices[:-1], out=rises[1:-1])
    rises[indptr] = True
    return bool(rises.all())
