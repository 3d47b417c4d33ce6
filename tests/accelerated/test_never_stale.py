"""An accelerated matrix and a plain one agree through any products, changes and derivations."""

import copy
import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse.linalg import aslinearoperator

import sparsepath
from sparsepath.accelerated.steps import CSR, PLAN, SCIPY
from tests.cases import DTYPES, random_matrix, random_values

pytestmark = pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")

N = 12
PRODUCTS = {
    "A @ x": lambda A, X: A @ X[:, 0].copy(),
    "strided x": lambda A, X: A.dot(X[:, 0]),
    "a list": lambda A, X: A @ X[:, 0].tolist(),
    "a column": lambda A, X: A @ X[:, :1],
    "two columns": lambda A, X: A @ X[:, :2].copy(),
    "C order": lambda A, X: A @ X,
    "Fortran order": lambda A, X: A @ np.asfortranarray(X),
    "x @ A": lambda A, X: X[:, 0] @ A,
    "X @ A": lambda A, X: X.T @ A,
    "A.T": lambda A, X: A.T @ X[:, 0],
    "A.T.conj()": lambda A, X: A.T.conj() @ X[:, 0],
    "rmatvec": lambda A, X: aslinearoperator(A).rmatvec(X[:, 0]),
    "*": lambda A, X: A * X[:, 0] if sp.isspmatrix(A) else (A * X[:, 0]).toarray(),
}
CHANGES = [
    "A *= 2",
    "A[i, j] = 3",
    "A[i] = 0",
    "A.setdiag(i)",
    "A.data *= -1",
    "A.data[i :: 5] = j",
    "np.add.at(A.data, np.arange(A.nnz)[::3], 1)",
    "A.data = A.data + 1",
    "A.data = A.data.astype(np.result_type(A.dtype, 'float64'))",
    "A.data = A.data[::-1]",
    "held.append(A.data + 1); A.data = held[-1]",
    "A.indices[:] = N - 1 - A.indices; A.has_sorted_indices = False",
    "A.indices = A.indices.astype('int64')",
    "A.data[::2] = 0; A.eliminate_zeros()",
    "A.resize((i + 1, j + 1)); A.resize((N, N))",
    "A.sum_duplicates()",
    "A.T.data[:] += 1",
    "A.tocoo().data[:] += 1",
    "held.append(A.data)",
    "held.append(A.data[i:])",
    "held.append(np.asarray(memoryview(A.data)))",
    "[np.add(array, 1, out=array) for array in held]",
    "held.clear()",
    "A.toarray(), A.diagonal(), A.nnz",
]
DERIVED = [
    "A.T",
    "A.conj()",
    "A.T.conj()",
    "A.conj().T",
    "A.copy()",
    "2 * A",
    "A + A.T",
    "A @ A",
    "type(A)(A).copy() - 2 * A",
    "type(A)(A).copy() @ A",
    "type(A)(A).copy() * A",
    "A[::-1]",
    "A.tocsc()",
    "A.T.tocsr()",
    "A.real",
    "type(A)(A)",
    "sp.csr_array(A)",
    "copy.copy(A)",
    "copy.deepcopy(A)",
    "pickle.loads(pickle.dumps(A, 5))",
]
MOVES = st.tuples(
    st.sampled_from([*CHANGES, *(f"matrices.append({text})" for text in DERIVED)])
    | st.just("matrices[1:] = []"),
    st.integers(0, 3),
    st.integers(0, N - 1),
    st.integers(0, N - 1),
)


def assert_agree(ours, theirs, product, X, times):
    expected = product(theirs, X)
    for _ in range(times):
        found = product(ours, X)
        assert type(found) is type(expected) and found.dtype == expected.dtype
        scale = abs(expected).max() + 1
        np.testing.assert_allclose(found, expected, 0, 1e3 * np.finfo(found.dtype).eps * scale)


@settings(max_examples=60)
@given(
    st.sampled_from([sp.csr_array, sp.csr_matrix]),
    st.sampled_from(["float64", *DTYPES, "int64"]),
    st.sampled_from(["float64", "float32", "complex128"]),
    st.booleans(),
    st.lists(st.sampled_from(list(PRODUCTS.values())), min_size=1, max_size=2),
    st.lists(st.tuples(MOVES, st.integers(1, 4)), min_size=3, max_size=8),
)
def test_any_moves_at_any_step(eager, cls, dtype, x_dtype, symmetric, products, moves):
    plain = 4 * random_matrix(N, N, np.result_type(dtype, "float32"), density=0.3)
    plain = cls((plain + plain.T if symmetric else plain).astype(dtype))
    ours, theirs = ({"matrices": [A], "held": []} for A in (sparsepath.accelerate(plain), plain))
    X = random_values(np.random.default_rng(0), (N, 5), x_dtype)
    for (text, which, i, j), times in [(("", 0, 0, 0), 3), *moves]:
        for names in ours, theirs:
            A = names["matrices"][which % len(names["matrices"])]
            exec(text, {"np": np, "sp": sp, "copy": copy, "pickle": pickle, "N": N}
                 | names | {"A": A, "i": i, "j": j})  # fmt: skip
        for pair in zip(ours["matrices"], theirs["matrices"], strict=True):
            for product in products:
                assert_agree(*pair, product, X, times)
    for left, right in zip(ours["matrices"], theirs["matrices"], strict=True):
        np.testing.assert_array_equal(left.toarray(), right.toarray())


@pytest.fixture(params=["dia", "bsr"])
def in_faster_format(request, clock, monkeypatch):
    """With stored zeros, which DIA loses on its way to CSR and BSR keeps."""
    monkeypatch.setattr("sparsepath.accelerated.api.LEAST_NONZEROS", 0)
    bands = np.arange(3.0 * N).reshape(3, N) % 7
    diagonals = sp.dia_array((bands, [-1, 0, 2]), shape=(N, N))
    return diagonals if request.param == "dia" else diagonals.tobsr((4, 4))


@pytest.mark.parametrize("change", CHANGES)
def test_a_faster_format_serves_until_the_matrix_may_have_changed(in_faster_format, change):
    A, plain = sparsepath.accelerate(in_faster_format), in_faster_format.tocsr(copy=True)
    in_faster_format.data[:] = 0
    X = random_values(np.random.default_rng(0), (N, 5), "complex128")
    for text in ("", change):
        for matrix in A, plain:
            exec(text, {"np": np, "N": N, "A": matrix, "i": 5, "j": 7, "held": []})
        for product in PRODUCTS.values():
            assert_agree(A, plain, product, X, 1)


def test_a_faster_format_gives_the_product_of_csr_where_x_is_not_finite(in_faster_format):
    A, plain = sparsepath.accelerate(in_faster_format), in_faster_format.tocsr()
    for x in np.where(np.eye(N), np.inf, 1):
        np.testing.assert_array_equal([A @ x, x @ A], [plain @ x, x @ plain])
    assert A._storage.side(False, A.dtype).step.original.format == in_faster_format.format


def level_of(A, eager, x, products=5):
    """The step that runs the last of some products, each of which must be right."""
    for _ in range(products):
        eager.clear()
        y = A @ x
    (level,) = eager
    np.testing.assert_allclose(y, A._reader().toarray() @ x, atol=1e-12)
    return level


@pytest.mark.parametrize("change", [c for c in CHANGES if not c.startswith(("held.a", "[np"))])
def test_the_plan_returns_after_a_change(eager, change):
    A, x = sparsepath.accelerate(random_matrix(N, N, density=0.3)), np.arange(N, dtype=float)
    assert level_of(A, eager, x) == level_of(A.T, eager, x) == PLAN
    exec(change, {"np": np, "N": N, "A": A, "i": 5, "j": 7, "held": []})
    has_no_kernel = "::-1" in change or "int64" in change
    assert level_of(A, eager, x) == level_of(A.T, eager, x) == (SCIPY if has_no_kernel else PLAN)


def test_while_an_array_is_held_only_kernels_that_read_it_run(eager):
    A, x = sparsepath.accelerate(random_matrix(N, N, density=0.3)), np.ones(N)
    assert level_of(A, eager, x) == PLAN
    held = A.data[3:]
    assert (level_of(A, eager, x), level_of(A.T, eager, x)) == (CSR, SCIPY)
    held[:] = 7
    assert level_of(A, eager, x, products=1) == CSR
    del held
    assert level_of(A, eager, x) == PLAN


def test_a_real_conjugate_runs_the_same_plan_until_the_matrix_changes(eager):
    plain, x = random_matrix(N, N, density=0.3), np.ones(N)
    A = sparsepath.accelerate(plain)
    level_of(A.T, eager, x)
    adjoint = A.T.conj()
    assert level_of(adjoint, eager, x, products=1) == PLAN
    A.data[:] = 0
    np.testing.assert_allclose(adjoint @ x, plain.T @ x)
    assert not (A.T @ x).any()
