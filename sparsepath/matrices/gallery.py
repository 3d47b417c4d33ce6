"""Seeded generators of the kinds of matrix that people multiply by, as canonical float64 CSR."""

import itertools
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from sparsepath.matrices.canonical import offset_type
from sparsepath.matrices.limits import check_size

STENCIL_DIMENSIONS = {5: 2, 9: 2, 7: 3, 27: 3}

NEAREST_NEIGHBOURS = 12
"""Made mutual, these give a node 14 to 15 neighbours, as a mesh of tetrahedra does."""

DEGREE_EXPONENT = 2.2
"""The share of a graph's nodes with degree d falls as d to the minus this."""


def stencil(side: int, points: int = 7, distinct: bool = False, seed: int = 0) -> sp.csr_array:
    """Finite differences on a square (5 or 9 points) or a cube (7 or 27) of `side` nodes a side.

    The matrix is the positive definite Laplacian with constant coefficients or, with `distinct`,
    a diagonally dominant one with random, non-symmetric values.
    """
    if points not in STENCIL_DIMENSIONS:
        raise ValueError(f"points must be 5 or 9 (2-D), or 7 or 27 (3-D), not {points}")
    _require_at_least(1, side=side)
    dimensions = STENCIL_DIMENSIONS[points]
    rows = side**dimensions
    check_size(rows, rows, rows * points)
    moves = np.array(list(itertools.product((-1, 0, 1), repeat=dimensions)))
    if points < len(moves):
        moves = moves[np.abs(moves).sum(axis=1) <= 1]

    inside = np.ones((1, points), dtype=bool)
    for axis in range(dimensions):
        reached = np.arange(side)[:, None] + moves[:, axis]
        inside = (inside[:, None] & (reached >= 0) & (reached < side)).reshape(-1, points)
    offsets = (moves @ side ** np.arange(dimensions)[::-1]).astype(np.int32)
    columns = (np.arange(rows, dtype=np.int32)[:, None] + offsets)[inside]
    pattern = _pattern(inside.sum(axis=1), columns)

    if distinct:
        couplings = np.random.default_rng(seed).uniform(-1.5, -0.5, pattern.nnz)
        return _make_dominant(_with_values(pattern, couplings))
    weights = np.where(moves.any(axis=1), -1.0, points - 1.0)
    return _with_values(pattern, np.broadcast_to(weights, inside.shape)[inside])


def mesh(nodes: int, unknowns: int = 1, symmetric: bool = False, seed: int = 0) -> sp.csr_array:
    """An unstructured 3-D mesh in reverse Cuthill-McKee order, with `unknowns` rows a node.

    Random points are joined to their nearest neighbours, and each pair of joined nodes has a dense
    block of distinct values. The diagonal dominates, so `symmetric` makes it positive definite.
    """
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    _require_at_least(1, nodes=nodes, unknowns=unknowns)
    rows = nodes * unknowns
    check_size(rows, rows)
    rng = np.random.default_rng(seed)
    graph = _join_neighbours(rng.random((nodes, 3)))
    order = reverse_cuthill_mckee(graph, symmetric_mode=True)
    graph = graph[order][:, order]
    graph.sort_indices()

    blocks = rng.uniform(-1.0, -0.1, (graph.nnz, unknowns, unknowns))
    if symmetric:
        mirror = _with_values(graph, np.arange(graph.nnz)).tocsc().data
        blocks += blocks[mirror].transpose(0, 2, 1)
    matrix = sp.bsr_array((blocks, graph.indices, graph.indptr), shape=(rows, rows)).tocsr()
    del blocks
    return _make_dominant(matrix)


def power_law(nodes: int, degree: int = 12, weighted: bool = False, seed: int = 0) -> sp.csr_array:
    """A directed Chung-Lu graph with about `degree` links a node, like a social network.

    Row lengths and column popularity follow one power law: hubs have long rows and are linked to
    often, and some rows are empty. Labels are shuffled, so they hold no locality. The values are
    all 1 or, with `weighted`, distinct.
    """
    _require_at_least(1, nodes=nodes, degree=degree)
    check_size(nodes, nodes, nodes * degree)
    rng = np.random.default_rng(seed)
    # Starting at rank 10 keeps the largest hub near 1% of the links or below, as in real graphs.
    popularity = rng.permutation(np.arange(10.0, nodes + 10) ** (-1 / (DEGREE_EXPONENT - 1)))
    popularity /= popularity.sum()
    lengths = rng.multinomial(nodes * degree, popularity)
    columns = np.repeat(
        np.arange(nodes, dtype=np.int32), rng.multinomial(nodes * degree, popularity)
    )
    rng.shuffle(columns)
    pattern = _pattern(lengths, columns)
    values = rng.uniform(0.1, 1.0, pattern.nnz) if weighted else np.ones(pattern.nnz)
    return _with_values(pattern, values)


def huge_rows(rows: int, huge: int = 4, seed: int = 0) -> sp.csr_array:
    """A circuit-like matrix: short rows, and `huge` rows that each reach 30 to 90% of the columns.

    A short row has its diagonal and about three more entries, most of them near the diagonal. Four
    huge rows hold over a third of the nonzeros. The values are distinct.
    """
    _require_at_least(1, rows=rows)
    if not 0 <= huge <= rows:
        raise ValueError(f"huge must be from 0 to the number of rows, {rows}, not {huge}")
    check_size(rows, rows)
    rng = np.random.default_rng(seed)
    lengths = rng.geometric(1 / 4, rows)
    # Cauchy distances: mostly neighbouring devices, and now and then a wire across the chip.
    distances = np.rint(20 * rng.standard_cauchy(lengths.sum()))
    distances[np.cumsum(lengths) - 1] = 0
    distances += np.repeat(np.arange(rows, dtype=np.int32), lengths)
    pattern = _pattern(lengths, np.mod(distances, rows, out=distances).astype(np.int32))
    del distances

    if huge:
        rails = [np.flatnonzero(rng.random(rows) < share) for share in rng.uniform(0.3, 0.9, huge)]
        lengths = np.zeros(rows, dtype=np.int64)
        lengths[np.sort(rng.choice(rows, huge, replace=False))] = [len(rail) for rail in rails]
        pattern = pattern + _pattern(lengths, np.concatenate(rails))
    return _with_values(pattern, rng.standard_normal(pattern.nnz))


def _require_at_least(least: int, **arguments: int) -> None:
    for name, value in arguments.items():
        if value < least:
            raise ValueError(f"{name} must be at least {least}, not {value}")


def _pattern(lengths: NDArray[Any], columns: NDArray[Any]) -> sp.csr_array:
    """The square Boolean matrix with these columns, row after row. Repeated ones merge."""
    offsets = offset_type(len(columns))
    indptr = np.zeros(len(lengths) + 1, dtype=offsets)
    np.cumsum(lengths, out=indptr[1:])
    arrays = np.ones(len(columns), dtype=bool), columns.astype(offsets, copy=False), indptr
    pattern = sp.csr_array(arrays, shape=(len(lengths), len(lengths)))
    pattern.sum_duplicates()
    return pattern


def _with_values(pattern: sp.csr_array, values: NDArray[Any]) -> sp.csr_array:
    return sp.csr_array((values, pattern.indices, pattern.indptr), shape=pattern.shape)


def _join_neighbours(points: NDArray[np.float64]) -> sp.csr_array:
    """The symmetric pattern that joins each point to itself and to its nearest neighbours."""
    from scipy.spatial import KDTree

    # Points in the tree's own order are looked up from cache, several times faster.
    points = points[KDTree(points, balanced_tree=False).indices]
    tree = KDTree(points, balanced_tree=False)
    count = min(NEAREST_NEIGHBOURS + 1, len(points))
    batches = np.array_split(points, len(points) // 2**17 + 1)
    nearest = [tree.query(batch, count, workers=-1)[1].astype(np.int32) for batch in batches]
    pattern = _pattern(np.full(len(points), count), np.concatenate(nearest).ravel())
    return pattern + pattern.T


def _make_dominant(matrix: sp.csr_array) -> sp.csr_array:
    """Set the diagonal of a matrix of negative couplings to just over the sum of its row's."""
    matrix.setdiag(-(matrix @ np.ones(matrix.shape[1])))
    return matrix
