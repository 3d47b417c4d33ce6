from fractions import Fraction

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings

from sparsepath.matrices import gallery
from sparsepath.matrices.canonical import canonical
from sparsepath.matrices.tolerance import approximate, asymmetry
from tests.cases import TOLERANCES, assert_within, nearly_regular_matrices


def jittered(matrix, by, seed=0):
    matrix = canonical(matrix)
    matrix.data *= 1 + by * np.random.default_rng(seed).uniform(-1, 1, matrix.nnz)
    return matrix


@settings(max_examples=300)
@given(nearly_regular_matrices(), TOLERANCES)
def test_every_row_keeps_the_bound_and_symmetry_is_found(matrix, tolerance):
    near = approximate(matrix, tolerance)
    assert_within(matrix, near, tolerance)
    assert (near.dtype, near.nnz) == (matrix.dtype, matrix.nnz)
    if asymmetry(matrix) < 0.99 * tolerance:
        dense = near.toarray()
        assert any(np.array_equal(dense, m, equal_nan=True) for m in (dense.T, dense.conj().T))


def test_the_bound_holds_in_exact_arithmetic():
    matrix = jittered(gallery.stencil(5), 4e-15)
    near = approximate(matrix, 1e-14)
    assert (near != matrix).nnz
    for ours, theirs in zip(matrix.toarray(), near.toarray(), strict=True):
        moved = sum(abs(Fraction(a) - Fraction(b)) for a, b in zip(ours, theirs, strict=True))
        assert moved <= Fraction(1e-14) * sum(map(Fraction, abs(ours)))


def test_values_merge_and_dust_goes():
    matrix = jittered(gallery.stencil(8) / 3, 1e-15) + 1e-18 * sp.eye_array(512, k=5)
    near = approximate(canonical(matrix), 1e-14)
    np.testing.assert_allclose(np.unique(near.data), [-1 / 3, 0, 2], rtol=1e-14)


@pytest.mark.parametrize(("tolerance", "spare_bits"), [(1e-7, 29), (1e-2, 45)])
def test_values_narrow(tolerance, spare_bits):
    near = approximate(gallery.mesh(9000), tolerance)
    assert not (near.data.view(np.uint64) % 2**spare_bits).any()


def test_twins_meet_nearer_to_the_smaller_row():
    matrix = sp.csr_array([[1e6, 1 + 1e-9], [1, 1]])
    assert asymmetry(matrix) == pytest.approx(1e-15, rel=0.1)
    assert asymmetry(sp.csr_array(np.ones((2, 3)))) == np.inf
