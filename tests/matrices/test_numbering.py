import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse.csgraph import reverse_cuthill_mckee

from sparsepath.matrices import gallery
from sparsepath.matrices.canonical import canonical
from sparsepath.matrices.numbering import renumbered, scatter


def shuffled(matrix):
    order = np.random.default_rng(0).permutation(matrix.shape[0])
    return canonical(matrix[order][:, order])


def mean_distance(matrix):
    entries = matrix.tocoo()
    return abs(entries.row - entries.col).mean()


@pytest.mark.parametrize(
    "matrix",
    [gallery.mesh(300), gallery.huge_rows(400), gallery.power_law(300), sp.csr_array((7, 7))],
)
@pytest.mark.parametrize("threads", [1, 3])
def test_it_is_the_same_matrix_in_another_order(monkeypatch, matrix, threads):
    monkeypatch.setattr("sparsepath.system.threads.LEAST_WORK", 16)
    found = renumbered(matrix, threads)
    np.testing.assert_array_equal(found.order[found.places], np.arange(matrix.shape[0]))
    expected = canonical(matrix[found.order][:, found.order])
    for name in ("indptr", "indices", "data"):
        np.testing.assert_array_equal(getattr(found.matrix, name), getattr(expected, name))
    np.testing.assert_array_equal(matrix.data[found.origin], expected.data)


def test_it_brings_neighbours_as_near_as_scipys_ordering():
    matrix = shuffled(gallery.mesh(20_000))
    order = reverse_cuthill_mckee(matrix, symmetric_mode=True)
    assert mean_distance(renumbered(matrix).matrix) < 1.2 * mean_distance(matrix[order][:, order])


def test_scatter_tells_a_badly_numbered_mesh_from_a_good_one_and_from_a_graph():
    mesh, random = gallery.mesh(100_000), sp.random_array((10**5, 10**5), density=1e-4, rng=0)
    assert scatter(shuffled(mesh)) > 16
    assert max(map(scatter, (mesh, canonical(random), gallery.power_law(100_000)))) < 10
