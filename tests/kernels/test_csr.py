"""The plain CSR kernels give the right product, and touch nothing outside their arrays."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st

from sparsepath.kernels.cpu.csr import CsrProduct
from sparsepath.kernels.cpu.csr_source import Cover, Types
from sparsepath.kernels.cpu.host import host_device
from sparsepath.kernels.cpu.phases import program_of
from tests.cases import AWKWARD, DTYPES, assert_product, awkward_matrix, random_values
from tests.guarded import guarded, guarded_copy

STORAGE = {
    "C": guarded_copy,
    "F": lambda block, at_end: guarded_copy(block.T, at_end).T,
    "reversed": lambda block, at_end: guarded_copy(block[::-1, ::-1], at_end)[::-1, ::-1],
    "inside": lambda block, at_end: np.pad(block, 3, constant_values=np.nan)[3:-3, 3:-3],
}


@st.composite
def products(draw):
    """A kernel whose arrays touch unreadable pages, and the matrix that it must multiply by."""
    rng, dtype = np.random.default_rng(draw(st.integers(0, 99))), draw(st.sampled_from(DTYPES))
    matrix = awkward_matrix(draw(st.sampled_from(AWKWARD)), rng, dtype)
    index, at_end = draw(st.sampled_from(["int32", "int64"])), draw(st.booleans())
    fenced = sp.csr_array(matrix.shape)
    fenced.data = guarded_copy(matrix.data, at_end)
    fenced.indices = guarded_copy(matrix.indices.astype(index), at_end)
    fenced.indptr = guarded_copy(matrix.indptr.astype(index), at_end)
    device = replace(host_device(3), vector_bytes=draw(st.sampled_from([16, 32, 64])))
    device = replace(device, core_cache_bytes=2**16)  # So that small blocks have several panels.
    wide, conjugate = np.result_type(dtype, draw(st.sampled_from(DTYPES))), draw(st.booleans())
    expected = (matrix.conj() if conjugate else matrix).astype(wide)
    return CsrProduct(fenced, device, wide, conjugate), expected, rng, at_end


@settings(max_examples=150)
@given(products())
def test_one_vector(problem):
    product, matrix, rng, at_end = problem
    x = guarded_copy(random_values(rng, matrix.shape[1], matrix.dtype), at_end)
    if x.size:
        x[rng.integers(x.size)] = np.nan  # A masked entry must not bring it into another row.
    y = guarded(matrix.shape[0], matrix.dtype, at_end)
    assert product.run(x, y, 1.0, 0.0)
    assert_product(matrix, x, y)


@settings(max_examples=150)
@given(products(), st.integers(0, 18) | st.integers(19, 150), *[st.sampled_from([*STORAGE])] * 2)
def test_blocks_of_any_width_and_strides(problem, count, x_storage, y_storage):
    product, matrix, rng, at_end = problem
    x = STORAGE[x_storage](random_values(rng, (matrix.shape[1], count), matrix.dtype), at_end)
    y = STORAGE[y_storage](np.full((matrix.shape[0], count), np.nan, matrix.dtype), at_end)
    product.matmat(x, y)
    assert_product(matrix, x, y)

    alpha, beta = (2j, -0.5j) if matrix.dtype.kind == "c" else (2.0, -0.5)
    once = y.copy()
    product.matmat(x, y, alpha, beta)
    np.testing.assert_array_equal(y, (alpha + beta) * once)


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint8", "int32", "uint64"])
def test_integer_values_are_converted_as_they_are_loaded(dtype):
    matrix = sp.csr_array(np.arange(-20, 22).reshape(6, 7).astype(dtype))
    x, y = np.arange(7.0), np.ones(6)
    assert CsrProduct(matrix, host_device(), "float64").run(x, y, 2.0, 3.0)
    np.testing.assert_allclose(y, 2 * (matrix.toarray() @ x) + 3, rtol=1e-14)


def test_a_few_kernels_serve_all_widths():
    float64, device = np.dtype("float64"), replace(host_device(), vector_bytes=64)
    types = Types(float64, float64, np.dtype("int32"), False)
    assert len({Cover.of(count, types, device) for count in range(1, 2000)}) <= 24


def test_threads_share_the_nonzeros_evenly_where_the_first_rows_are_long():
    lengths = np.r_[np.full(100, 2000), np.ones(20_000, int)]
    indptr = np.r_[0, lengths.cumsum()]
    matrix = sp.csr_array((np.ones(indptr[-1]), np.arange(indptr[-1]) % 2000, indptr))
    (phase,) = program_of(CsrProduct(matrix, host_device(2)).run).phases
    middle_row = phase.tiles[phase.shares[1], 1]
    assert 0.5 < indptr[middle_row] / matrix.nnz < 0.75


@pytest.mark.parametrize("count", [1, 3, 8, 40])
def test_as_many_nonzeros_as_rows_need_not_be_one_in_each(count):
    rng = np.random.default_rng(count)
    matrix, x = sp.random_array((200, 50), density=1 / 50, rng=rng).tocsr(), rng.random((50, count))
    assert matrix.nnz == 200 and np.diff(matrix.indptr).max() > 1
    CsrProduct(matrix, host_device()).matmat(x, y := np.empty((200, count)))
    np.testing.assert_allclose(y, matrix.toarray() @ x, rtol=1e-13)
