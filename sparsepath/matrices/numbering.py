"""Numbering the nodes of a mesh so that neighbours lie together in x."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from sparsepath.system.compiled import compiled
from sparsepath.system.memory import Array
from sparsepath.system.prefetch import prefetch
from sparsepath.system.threads import in_slices

LINE_NUMBERS = 8
"""The numbers of x in a cache line."""
PROBE_NNZ, PROBES = 20_000, 3
"""The size of a piece of the matrix by which its numbering is judged, and how many there are."""
QUEUE_AHEAD = 8
"""Rows whose entries are prefetched while the one before them is visited."""
SHORT_ROW = 64
"""Up to here a row is sorted by insertion, as it is copied."""


@dataclass(frozen=True)
class Renumbered:
    """A square matrix with its rows and columns in one new order."""

    matrix: sp.csr_array
    order: Array
    """The old number of each new one."""
    places: Array
    """The new number of each old one."""
    origin: Array
    """For each nonzero, the one of the old matrix that it is."""


def renumbered(matrix: sp.csr_array, threads: int = 1) -> Renumbered:
    """In Cuthill and McKee's order: breadth first, from the rim of the graph.

    SciPy's ordering also sorts each row's neighbours by degree. That gains a product nothing, and
    takes quadratic time at a hub.
    """
    size = matrix.shape[0]
    rim = _breadth_first(matrix.indptr, matrix.indices, size // 2, size)[-1] if size else 0
    order = _breadth_first(matrix.indptr, matrix.indices, rim, size)
    places = np.empty_like(order)
    places[order] = np.arange(size, dtype=order.dtype)
    result, lengths = sp.csr_array(matrix.shape, dtype=matrix.dtype), np.diff(matrix.indptr)[order]
    result.indptr = np.append(0, np.cumsum(lengths)).astype(matrix.indptr.dtype)
    result.indices, origin = np.empty_like(matrix.indices), np.empty_like(matrix.indices)
    result.data = np.empty_like(matrix.data)

    def copy(at: slice) -> None:
        edges = result.indptr[at.start : at.stop + 1]
        _copy_rows(matrix.indptr, matrix.indices, order[at], places, edges, result.indices, origin)
        for row in np.flatnonzero(lengths[at] > SHORT_ROW):
            entries = slice(edges[row], edges[row + 1])
            rising = np.argsort(result.indices[entries])
            for array in (result.indices, origin):
                array[entries] = array[entries][rising]
        entries = slice(edges[0], edges[-1])
        matrix.data.take(origin[entries], out=result.data[entries], mode="clip")

    in_slices(copy, size, threads, matrix.nnz)
    return Renumbered(result, order, places, origin)


def scatter(matrix: sp.csr_array) -> float:
    """How many times more cache lines of x a run of rows reads than it would after `renumbered`.

    A run of consecutive rows is compared with as many rows around one node. That is 1 to 3 for a
    matrix that is well numbered, and at most 8 for a graph that no numbering can help.
    """
    size = matrix.shape[0]
    if size != matrix.shape[1] or not matrix.nnz:
        return 1.0
    count, ratios = max(1, min(size // PROBES, PROBE_NNZ * size // matrix.nnz)), []
    for first in np.arange(PROBES) * size // PROBES:
        around = _breadth_first(matrix.indptr, matrix.indices, first, count)
        run = matrix.indices[matrix.indptr[first] : matrix.indptr[first + count]]
        if max(len(run), (matrix.indptr[around + 1] - matrix.indptr[around]).sum()) > 4 * PROBE_NNZ:
            return 1.0  # There are hubs, around which no numbering is local.
        lines_now = len(np.unique(run // LINE_NUMBERS))
        lines_then = len(np.unique(matrix[around].indices)) / LINE_NUMBERS
        ratios.append(lines_now / max(lines_then, 1))
    return float(np.median(ratios))


def spread(matrix: sp.csr_array) -> float:
    """The share of nonzeros that read a cache line of x which those just before them have not.

    It is about 0.01 for a mesh that is well numbered, and near 1 for columns drawn at random.
    """
    firsts = np.arange(1, PROBES + 1) * matrix.nnz // (PROBES + 1)
    runs = [matrix.indices[first : first + PROBE_NNZ] // LINE_NUMBERS for first in firsts]
    lines = sum(np.count_nonzero(np.diff(np.sort(run))) for run in runs)
    return float(lines / max(1, sum(map(len, runs))))


@compiled
def _breadth_first(indptr: Array, indices: Array, start: int, count: int) -> Array:
    """The first `count` nodes that a walk meets. When it runs dry, it goes on at the next unmet."""
    size = len(indptr) - 1
    order, is_met = np.empty(count + 1, np.int32), np.zeros(size, np.bool_)
    visited = met = 0
    while met < count:
        if visited == met:
            while is_met[start]:
                start = (start + 1) % size
            order[met], is_met[start] = start, True
            met += 1
        prefetch(indptr, order[min(visited + 2 * QUEUE_AHEAD, met - 1)])
        prefetch(indices, indptr[order[min(visited + QUEUE_AHEAD, met - 1)]])
        node = order[visited]
        for column in indices[indptr[node] : indptr[node + 1]]:
            order[met] = column
            met += not is_met[np.uint32(column)]
            is_met[np.uint32(column)] = True
            if met == count:
                break
        visited += 1
    return order[:count]


@compiled
def _copy_rows(
    indptr: Array,
    indices: Array,
    order: Array,
    places: Array,
    edges: Array,
    columns: Array,
    origin: Array,
) -> None:
    last = len(order) - 1
    for row in range(len(order)):
        prefetch(indptr, order[min(row + 2 * QUEUE_AHEAD, last)])
        prefetch(indices, indptr[order[min(row + QUEUE_AHEAD, last)]])
        first, source = edges[row], indptr[order[row]] - edges[row]
        for entry in range(first, edges[row + 1]):
            columns[entry] = places[np.uint32(indices[source + entry])]
        is_short = edges[row + 1] - first <= SHORT_ROW
        for entry in range(first, edges[row + 1]):
            column, at = columns[entry], entry
            while is_short and at > first and columns[at - 1] > column:
                columns[at], origin[at] = columns[at - 1], origin[at - 1]
                at -= 1
            columns[at], origin[at] = column, source + entry
