import itertools
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp

from sparsepath.matrices.gallery import huge_rows, mesh, power_law, stencil
from sparsepath.matrices.readers.reading import read_matrix

RANDOM = [
    partial(stencil, points=9, distinct=True),
    mesh,
    partial(mesh, unknowns=3),
    partial(power_law, weighted=True),
    partial(huge_rows, huge=1),
]


@pytest.mark.parametrize("generate", RANDOM)
@pytest.mark.parametrize("size", [1, 2, 50])
def test_canonical_with_distinct_values(generate, size):
    matrix = generate(size)
    assert isinstance(matrix, sp.csr_array) and matrix.dtype == np.float64
    matrix.check_format()
    assert all((np.diff(row) > 0).all() for row in np.split(matrix.indices, matrix.indptr))
    assert len(np.unique(matrix.data)) == matrix.nnz


@pytest.mark.parametrize("generate", RANDOM)
def test_the_seed_decides(generate):
    assert (generate(30, seed=1) != generate(30, seed=1)).nnz == 0
    assert (generate(30, seed=1) != generate(30, seed=2)).nnz > 0


@pytest.mark.parametrize(
    ("points", "dimensions", "norm"), [(5, 2, 1), (9, 2, np.inf), (7, 3, 1), (27, 3, np.inf)]
)
@pytest.mark.parametrize("side", [1, 2, 4])
def test_a_stencil_joins_grid_neighbours(points, dimensions, norm, side):
    grid = np.array(list(itertools.product(range(side), repeat=dimensions)))
    distance = np.linalg.norm(grid[:, None] - grid, norm, axis=2)
    expected = (points - 1.0) * (distance == 0) - (distance == 1)
    np.testing.assert_array_equal(stencil(side, points).toarray(), expected)
    np.testing.assert_array_equal(stencil(side, points, True).toarray() != 0, expected != 0)


@pytest.mark.parametrize("unknowns", [1, 3])
def test_a_symmetric_mesh_is_positive_definite(unknowns):
    dense = mesh(60, unknowns, symmetric=True).toarray()
    np.testing.assert_array_equal(dense, dense.T)
    assert np.linalg.eigvalsh(dense).min() > 0


def test_a_mesh_is_irregular_and_local():
    matrix = mesh(10_000).tocoo()
    neighbours = np.bincount(matrix.row) - 1
    assert 13.5 < neighbours.mean() < 15 and len(np.unique(neighbours)) > 8
    assert 100 < len(np.unique(matrix.row - matrix.col)) < 3000


def test_mesh_blocks_are_dense():
    expected = np.kron(mesh(40).toarray() != 0, np.ones((3, 3)))
    np.testing.assert_array_equal(mesh(40, 3).toarray() != 0, expected)


def test_power_law_has_scattered_hubs():
    matrix = power_law(20_000)
    assert (matrix.data == 1).all() and 10 < matrix.nnz / 20_000 <= 12
    for degrees in matrix.sum(axis=0), matrix.sum(axis=1):
        assert degrees.max() > 100 * np.median(degrees) and degrees.min() == 0
        assert abs(np.corrcoef(degrees, np.arange(20_000))[0, 1]) < 0.03


def test_huge_rows_hold_a_large_share():
    lengths = np.sort(np.diff(huge_rows(5000).indptr))
    assert lengths[-5] < 50 and lengths[-4] > 1000
    assert lengths[-4:].sum() > lengths.sum() / 5


@pytest.mark.parametrize(
    ("call", "name"),
    [
        (partial(stencil, 3, points=6), "points"),
        (partial(stencil, 2000), "limit"),
        (partial(mesh, 0), "nodes"),
        (partial(power_law, 5, degree=0), "degree"),
        (partial(huge_rows, 3), "huge"),
    ],
)
def test_bad_arguments_are_named(call, name):
    with pytest.raises(ValueError, match=name):
        call()


def test_the_example_file_is_a_stencil():
    example = read_matrix(Path(__file__).parents[2] / "examples" / "poisson.mtx")
    assert (example != stencil(64, points=5)).nnz == 0
