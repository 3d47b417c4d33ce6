"""Canonical CSR: validated, sorted, without duplicates, and owned by nobody else."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import DTypeLike, NDArray

from sparsepath.matrices.limits import check_size
from sparsepath.system.memory import on_small_pages
from sparsepath.system.threads import copy_into, default_threads, in_slices

DTYPES = ("float32", "float64", "complex64", "complex128")

MAX_OFFSET_32 = 2**31 - 1
"""Offsets above this are stored in 64 bits."""

_DEFAULTS = vars(sp.csr_array((0, 0)))
"""The attributes that this version of SciPy gives to a compressed matrix."""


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


def canonical(
    matrix: Any, dtype: DTypeLike | None = None, threads: int = 1, copy: bool = True
) -> sp.csr_array:
    """A private CSR copy of any SciPy sparse matrix. Stored zeros stay; duplicates are summed.

    Nothing is taken on trust: SciPy's own conversions read outside their arrays when an index is
    out of range, and its sortedness flags go stale when a caller writes to `indices`. With
    `copy=False`, arrays that need no change are shared.
    """
    _check_type(matrix)
    check_size(*matrix.shape)
    target = value_type(matrix.dtype, dtype)
    # Duplicates are summed in the wider type: int8 would wrap around, and bool would saturate.
    summed_in = np.result_type(target, value_type(matrix.dtype, _widest(matrix.dtype)))
    data, indices, indptr = _checked_arrays(matrix, summed_in)
    offsets = offset_type(len(indices))
    is_sorted = _strictly_sorted(indptr, indices, threads)
    must_copy = matrix.format == "csr" and (copy or not is_sorted)  # Others have been converted.

    def converted(array: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
        if array.dtype == dtype and array.flags.c_contiguous and not must_copy:
            return array.view(dtype)  # Kernels know a dtype by its identity.
        try:
            with np.errstate(over="raise", under="ignore", invalid="ignore"):
                return copied(array, threads, dtype)
        except FloatingPointError:
            raise ValueError(f"the matrix has values too large for {dtype}") from None

    data = converted(data, target if is_sorted else summed_in)
    arrays = data, converted(indices, offsets), converted(indptr, offsets)
    result = unchecked(sp.csr_array, arrays, matrix.shape)
    if not is_sorted:
        result.has_sorted_indices = must_copy = False
        result.sum_duplicates()
        result.data = converted(result.data, target)
    result.has_canonical_format = True
    return result


def checked_copy(matrix: Any, threads: int | None = None) -> Any:
    """A private CSR copy that keeps the dtype, the order within rows and SciPy's old interface."""
    _check_type(matrix)
    if matrix.format != "csr":
        check_size(*matrix.shape)
    native = np.dtype(matrix.dtype.char)
    arrays = _checked_arrays(matrix, native)
    if matrix.format == "csr":
        index = np.dtype(np.int32 if max(a.itemsize for a in arrays[1:]) <= 4 else np.int64)
        dtypes = native, index, index
        arrays = tuple(copied(a, threads, dtype) for a, dtype in zip(arrays, dtypes, strict=True))
    return unchecked(sp.csr_matrix if sp.isspmatrix(matrix) else sp.csr_array, arrays, matrix.shape)


def unchecked(cls: Any, arrays: tuple[NDArray[Any], ...], shape: tuple[int, ...]) -> Any:
    """A compressed matrix on this very data, indices and indptr. SciPy's would make views."""
    matrix = object.__new__(cls)
    vars(matrix).update(_DEFAULTS, _shape=shape)
    matrix.data, matrix.indices, matrix.indptr = arrays
    return matrix


def copied(
    array: NDArray[Any], threads: int | None, dtype: DTypeLike | None = None
) -> NDArray[Any]:
    copy = on_small_pages(np.empty(array.shape, array.dtype if dtype is None else dtype))
    copy_into(copy, array, threads or default_threads())
    return copy


def _check_type(matrix: Any) -> None:
    if not sp.issparse(matrix):
        raise TypeError(f"expected a sparse matrix or a path, not {type(matrix).__name__}")
    if matrix.ndim != 2:
        raise ValueError(f"expected a two-dimensional matrix, not shape {matrix.shape}")


def _checked_arrays(matrix: Any, summed_in: np.dtype[Any]) -> tuple[NDArray[Any], ...]:
    """The data, indices and indptr of the matrix as CSR. Only CSR shares them with the result."""
    _validate(matrix)
    if matrix.format == "coo":
        values = matrix.data.astype(summed_in, copy=False)
        matrix = sp.coo_array((values, matrix.coords), shape=matrix.shape)
    if matrix.format != "csr":
        _validate(matrix := matrix.tocsr())
    count = int(matrix.indptr[-1])
    return matrix.data[:count], matrix.indices[:count], matrix.indptr


def _widest(dtype: np.dtype[Any]) -> str:
    if dtype.name in DTYPES:
        return dtype.name
    return "complex128" if dtype.kind == "c" else "float64"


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
    if indices.dtype.kind not in "iu":
        raise ValueError(f"{name} indices must be integers, not {indices.dtype}")
    # Read as unsigned, a negative index is larger than any that its type can hold.
    unsigned = indices.view(indices.dtype.str.replace("i", "u"))
    if indices.size and int(unsigned.max()) >= min(size, np.iinfo(indices.dtype).max + 1):
        raise ValueError(f"a {name} index is outside the range 0 to {size - 1}")


def _strictly_sorted(indptr: NDArray[Any], indices: NDArray[Any], threads: int) -> bool:
    def are_sorted(rows: slice) -> bool:
        starts = indptr[rows.start : rows.stop + 1]
        columns = indices[starts[0] : starts[-1]]
        if len(columns) < len(starts):  # Most rows are empty, so they are not visited.
            falls = (np.flatnonzero(columns[1:] <= columns[:-1]) + 1).astype(starts.dtype) + starts[
                0
            ]
            return bool((starts[np.searchsorted(starts, falls)] == falls).all())
        rises = np.empty(len(columns) + 1, bool)
        np.greater(columns[1:], columns[:-1], out=rises[1:-1])
        rises[np.subtract(starts, starts[0], dtype=np.intp)] = True
        return bool(rises.all())

    return all(in_slices(are_sorted, len(indptr) - 1, threads, len(indices)))
