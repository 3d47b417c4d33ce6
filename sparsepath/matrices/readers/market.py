"""A Matrix Market stream as canonical CSR: the count of entries, their places and the symmetry."""

import io
from collections.abc import Iterable
from typing import IO, Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from sparsepath.matrices.canonical import canonical
from sparsepath.matrices.readers.market_body import diagonal_faults, read_body
from sparsepath.matrices.readers.market_header import Header, read_header
from sparsepath.matrices.readers.market_plain import Entries
from sparsepath.system.memory import check_memory

Triplets = tuple[NDArray[Any], NDArray[Any], NDArray[Any]]
"""Rows, columns and values."""

_BYTES_TO_ASSEMBLE = 48
"""About how much more memory each entry needs on its way to CSR."""


def read_market(stream: IO[bytes]) -> sp.csr_array:
    """The matrix in a stream of Matrix Market text."""
    with io.TextIOWrapper(stream, encoding="utf-8-sig", errors="replace") as text:
        header = read_header(text)
        collect = _collect_coordinates if header.index_fields else _collect_array
        rows, columns, values = collect(read_body(text, header), header)
    check_memory(_BYTES_TO_ASSEMBLE * len(values), f"a matrix of {len(values):,} entries")
    if header.symmetry == "general":
        return _to_csr(rows, columns, values, header)
    if (rows < columns).any() and (rows > columns).any():
        return _join_triangles(rows, columns, values, header)
    return _to_csr(*_with_mirror(rows, columns, values, header), header)


def _collect_coordinates(chunks: Iterable[Entries], header: Header) -> Triplets:
    none = np.zeros(0, dtype=np.int32)
    rows, columns, values = [none], [none], [_no_values(header)]
    for indices, chunk_values in chunks:
        rows.append(indices[0])
        columns.append(indices[1] if indices[1:] else np.zeros_like(indices[0]))
        values.append(chunk_values)
    count = sum(map(len, values))
    if count != header.entries:
        raise _wrong_count(count, header.entries, header)
    return np.concatenate(rows), np.concatenate(columns), np.concatenate(values)


def _collect_array(chunks: Iterable[Entries], header: Header) -> Triplets:
    """The nonzeros of a dense listing, which runs down each column in turn."""
    places, nonzeros, count = [np.zeros(0, dtype=np.int64)], [_no_values(header)], 0
    for _, chunk_values in chunks:
        kept = np.flatnonzero(chunk_values)
        places.append(kept + count)
        nonzeros.append(chunk_values[kept])
        count += len(chunk_values)
    place, values = np.concatenate(places), np.concatenate(nonzeros)

    size = header.shape[0]
    triangle = size * (size + 1) // 2
    expected = {"general": header.entries, "skew-symmetric": triangle - size}
    needed = expected.get(header.symmetry, triangle)
    if count == header.entries:
        columns, rows = np.divmod(place, max(size, 1))
    elif header.symmetry != "general" and count in (needed, triangle):
        lengths = np.arange(size, 0, -1) - (count != triangle)
        ends = np.cumsum(lengths)
        columns = np.searchsorted(ends, place, side="right")
        rows = size - (ends[columns] - place)
    else:
        raise _wrong_count(count, needed, header)

    faulty, rule = diagonal_faults(rows, columns, values, header.symmetry)
    if faulty.any():
        entry = faulty.argmax()
        raise ValueError(
            f"{rule}, and read as {count:,} entries, row {rows[entry] + 1} has {values[entry]}"
        )
    if header.symmetry != "general" and count == header.entries:
        listed = _to_csr(rows, columns, values, header)
        if not _is_own_mirror(listed, header):
            raise ValueError(f"the entries fill both triangles, which are not {header.symmetry}")
    return rows.astype(np.int32), columns.astype(np.int32), values


def _no_values(header: Header) -> NDArray[Any]:
    return np.zeros(0, dtype=np.complex128 if header.value_fields == 2 else np.float64)


def _wrong_count(count: int, needed: int, header: Header) -> ValueError:
    hint = ", so it may be truncated or cut short" if count < needed else ""
    return ValueError(
        f"line {header.size_line}: the size line calls for {needed:,} entries "
        f"and the file has {count:,}{hint}"
    )


def _to_csr(
    rows: NDArray[Any], columns: NDArray[Any], values: NDArray[Any], header: Header
) -> sp.csr_array:
    return canonical(sp.coo_array((values, (rows, columns)), shape=header.shape))


def _mirrored(values: NDArray[Any], header: Header) -> NDArray[Any]:
    if header.symmetry == "skew-symmetric":
        return -values
    return values.conj() if header.symmetry == "hermitian" else values


def _with_mirror(
    rows: NDArray[Any], columns: NDArray[Any], values: NDArray[Any], header: Header
) -> Triplets:
    off_diagonal = rows != columns
    mirror = columns[off_diagonal], rows[off_diagonal], _mirrored(values[off_diagonal], header)
    # With the upper triangle last, the rows of an ordered file come out sorted.
    halves = [(rows, columns, values), mirror][:: -1 if (rows < columns).any() else 1]
    rows, columns, values = map(np.concatenate, zip(*halves, strict=True))
    return rows, columns, values


def _is_own_mirror(matrix: sp.csr_array, header: Header) -> bool:
    transposed = matrix.tocsc()
    return (
        np.array_equal(matrix.indptr, transposed.indptr)
        and np.array_equal(matrix.indices, transposed.indices)
        and np.array_equal(matrix.data, _mirrored(transposed.data, header), equal_nan=True)
    )


def _join_triangles(
    rows: NDArray[Any], columns: NDArray[Any], values: NDArray[Any], header: Header
) -> sp.csr_array:
    """Entries on both sides of the diagonal are the whole matrix, or each pair once."""
    listed = _to_csr(rows, columns, values, header)
    if _is_own_mirror(listed, header):
        return listed
    pattern = sp.csr_array((np.ones(listed.nnz, bool), listed.indices, listed.indptr), header.shape)
    twice = sp.tril(pattern.multiply(pattern.T), -1, format="coo")
    if twice.nnz:
        row, column = twice.row[0] + 1, twice.col[0] + 1
        raise ValueError(
            f"entries such as ({row}, {column}) and ({column}, {row}) are in both triangles, and "
            f"the triangles do not match: list one of them, or change {header.symmetry} to general"
        )
    return _to_csr(*_with_mirror(rows, columns, values, header), header)
