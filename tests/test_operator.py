"""What is always true of an operator, on both devices."""

import io
import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse import linalg

import sparsepath
from sparsepath.graph import presets
from sparsepath.matrices import gallery
from tests.cases import DTYPES, assert_product, random_matrix, random_values

RNG = np.random.default_rng(0)


def built(matrix, device, preset="sell_c_sigma"):
    return sparsepath.build(matrix, presets("float32")[preset], device=device.name)


@pytest.mark.parametrize("x_dtype", [*DTYPES, "int64", "int8", "bool", "float16", ">f8"])
@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "int32"])
def test_the_result_has_scipys_type(device, dtype, x_dtype):
    matrix = (random_matrix() * 9).astype(dtype)
    x = (random_values(RNG, 70, np.result_type(x_dtype, "f4")) * 9).astype(x_dtype)
    y = built(matrix, device) @ x
    assert y.dtype == np.result_type("float64" if dtype == "int32" else dtype, x_dtype)
    assert_product(matrix, x, y)


def test_extended_precision_is_not_lowered():
    matrix, x = random_matrix(), np.ones(70, np.longdouble) / 3
    y = sparsepath.tune(matrix, budget=0) @ x
    assert y.dtype == np.longdouble
    assert_product(matrix, x, y)


def test_x_may_be_a_list_strided_read_only_or_unaligned(device):
    matrix, wide = random_matrix(), RNG.random(140)
    op, x = built(matrix, device), wide[::2].copy()
    x.flags.writeable = False
    unaligned = np.frombuffer(b"\0" + x.tobytes(), offset=1)
    for form in (x, x.tolist(), wide[::2], unaligned, x[::-1].copy()[::-1]):
        np.testing.assert_array_equal(op @ form, op.matvec(x))
    assert_product(matrix, x, op.dot(x))
    assert op.matvec(x[:, None]).shape == (op @ x[:, None]).shape == (90, 1)
    assert op @ x is not op @ x


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtypes", [("f8", "f8"), ("f8", "c16"), ("c8", "c8")])
def test_blocks_of_vectors(device, dtypes, order):
    matrix = random_matrix(dtype=dtypes[0])
    op = built(matrix, device)
    for count in (0, 1, 2, 3, 8, 19):
        block = np.array(random_values(RNG, (70, count), dtypes[1]), order=order)
        assert_product(matrix, block, device.get(op @ device.put(block)))


@pytest.mark.parametrize("count", [1, 2, 3, 5])
@pytest.mark.parametrize("orders", ["CC", "CF", "FC", "FF"])
def test_a_block_with_out_alpha_and_beta(device, orders, count):
    matrix, x, old = random_matrix(), RNG.random((70, count)), RNG.random((90, count))
    x_there, out = (
        device.put(a) if o == "C" else device.put(a.T.copy()).T
        for a, o in zip((x, old), orders, strict=True)
    )
    assert built(matrix, device).matmat(x_there, out, 2, -3) is out
    np.testing.assert_allclose(device.get(out), 2 * (matrix @ x) - 3 * old)


def test_stacks_of_vectors_and_of_blocks(device):
    matrix, stack = random_matrix(), RNG.random((2, 3, 70))
    op, dense = built(matrix, device), matrix.toarray()
    for x in (stack, stack[0], stack[0, :1], stack[:0]):
        np.testing.assert_allclose(op.matvec(x), x @ dense.T)
    blocks = stack.swapaxes(1, 2)
    np.testing.assert_allclose(op @ blocks, dense @ blocks)
    np.testing.assert_allclose(op.matmat(blocks[None]), dense @ blocks[None])
    np.testing.assert_allclose(op.rmatvec(op.matvec(stack)), stack @ dense.T @ dense)


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_out_may_be_any_subclass_of_ndarray(device, tmp_path):
    matrix, x = random_matrix(), RNG.random((70, 3))
    op, mapped = built(matrix, device), np.memmap(tmp_path / "y", float, "w+", shape=(4, 90))
    for out in (mapped[0], np.asmatrix(np.empty((90, 1))), np.ma.zeros(90)):
        assert op.matvec(x[:, 0] if out.ndim == 1 else x[:, :1], out=out) is out
        assert_product(matrix, x[:, 0], np.asarray(out).ravel())
    assert_product(matrix, x, op.matmat(x, out=mapped[1:].T))


@pytest.mark.parametrize(
    "view", [lambda a: a, lambda a: a.T, lambda a: a.T.conj() if sp.issparse(a) else a.H]
)
def test_nnz_diagonal_tocsr_and_values_in_that_order(device, view):
    matrix = random_matrix(dtype="complex128")
    op, expected = view(built(matrix, device)), view(matrix).tocsr()
    assert op.nnz == expected.nnz
    for k in (0, 3, -2):
        np.testing.assert_array_equal(op.diagonal(k), expected.diagonal(k))
    copy = op.tocsr()
    np.testing.assert_array_equal(copy.toarray(), expected.toarray())
    copy.data[:] = np.arange(op.nnz) * 1j
    assert (op.tocsr() != expected).nnz == 0
    op.update_values(copy.data)
    x = random_values(RNG, op.shape[1], "complex128")
    assert_product(copy, x, op @ x)


def test_a_long_block_in_column_order(device):
    matrix, block = random_matrix(3, 9000), np.asfortranarray(RNG.random((9000, 8)))
    assert_product(matrix, block, built(matrix, device) @ block)


@pytest.mark.parametrize("preset", ["sell_c_sigma", "csr_scalar", "csr5"])
@pytest.mark.parametrize(("dtype", "alpha"), [("f8", 2), ("f4", np.float64(0.5)), ("c16", 1 - 2j)])
def test_alpha_and_beta(device, preset, dtype, alpha):
    matrix = random_matrix(200, 70, dtype, density=0.4)
    op = built(matrix, device, preset)
    x, old = random_values(RNG, 70, dtype), random_values(RNG, 200, dtype)
    out = device.put(old)
    assert op.matvec(device.put(x), out=out, alpha=alpha, beta=-3 * alpha) is out
    np.testing.assert_allclose(device.get(out), alpha * (matrix @ x - 3 * old), atol=1e-4)
    out = device.put(old * np.nan)
    op.matvec(device.put(x), out=out, alpha=alpha, beta=0)
    np.testing.assert_allclose(device.get(out), alpha * (matrix @ x), atol=1e-4)


def test_a_complex_alpha_on_a_real_matrix_and_a_strided_out(device):
    matrix, x, out = random_matrix(), RNG.random(70), np.ones(180, complex)
    built(matrix, device).matvec(x, out=out[::2], alpha=1j, beta=2)
    np.testing.assert_allclose(out[::2], 1j * (matrix @ x) + 2)
    assert (out[1::2] == 1).all()


def test_bad_arguments_raise_and_write_nothing(device):
    op, put = built(random_matrix(70, 70), device), device.put
    x, out, both = put(np.ones(70)), put(np.full(70, 5.0)), put(np.ones(100))
    for error, message, arguments in [
        (ValueError, "dimension mismatch", {"x": put(np.ones(71)), "out": out}),
        (ValueError, "dimension mismatch", {"x": put(np.ones((70, 2)))}),
        (ValueError, "dimension mismatch", {"x": 3.0}),
        (TypeError, "numbers", {"x": ["a"] * 70}),
        (ValueError, "out must have shape", {"x": x, "out": put(np.ones(69))}),
        (ValueError, "dtype", {"x": x, "out": put(np.ones(70, "float32"))}),
        (TypeError, "out must be", {"x": x, "out": [0.0] * 70}),
        (ValueError, "overlaps", {"x": out, "out": out}),
        (ValueError, "overlaps", {"x": both[:70], "out": both[30:]}),
        (ValueError, "read-only", {"x": np.ones(70), "out": np.broadcast_to(1.0, 70)}),
        (ValueError, "beta needs out", {"x": x, "beta": 1.0}),
        (TypeError, "alpha", {"x": x, "out": out, "alpha": "2"}),
    ]:
        with pytest.raises(error, match=message):
            op.matvec(**arguments)
    assert (device.get(out) == 5).all()
    assert (device.get(both) == 1).all()


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_transpose_and_adjoint(device, dtype):
    matrix, x = random_matrix(dtype=dtype), random_values(RNG, 90, dtype)
    op = built(matrix, device)
    for _ in range(2):
        assert_product(matrix.T, x, op.T @ x)
        assert_product(matrix.conj().T, x, op.H @ x)
        assert_product(matrix.conj().T, x, op.rmatvec(x))
    assert_product(matrix.T, x, x @ op)
    assert_product(matrix.conj().T, x[:, None], op.rmatmat(x[:, None]))
    assert_product(matrix.conj(), x[:70], op.T.H @ x[:70])
    assert_product(matrix, x[:70], op.T.T @ x[:70])


@pytest.mark.parametrize("mirror", [lambda half: half.T, lambda half: half.conj().T])
def test_a_symmetric_or_hermitian_matrix_reuses_its_own_layout(device, mirror):
    half, x = random_matrix(70, 70, "complex128"), random_values(RNG, 70, "complex128")
    matrix = half + mirror(half)
    op = built(matrix, device)
    assert op.T.plan is op.plan
    assert_product(matrix.T, x, op.T @ x)
    assert_product(matrix.conj().T, x, op.H @ x)


def test_it_composes_like_any_linear_operator():
    matrix, x = random_matrix(), RNG.random(70)
    op = sparsepath.tune(matrix, budget=0)
    assert isinstance(op, linalg.LinearOperator)
    np.testing.assert_allclose((2 * op.T @ op - op.H * op) @ x, matrix.T @ (matrix @ x))
    np.testing.assert_allclose((op * 3)(x), 3 * (op * x))


@pytest.mark.parametrize("solver", ["cg", "gmres", "bicgstab", "minres", "qmr", "lsqr"])
def test_scipys_solvers(device, solver):
    matrix, b = gallery.mesh(40, symmetric=True) + sp.eye_array(40), np.ones(40)
    solution = getattr(linalg, solver)(built(matrix, device), b)[0]
    np.testing.assert_allclose(matrix @ solution, b, atol=2e-2)


def test_scipys_eigenvalue_and_singular_value_solvers(device):
    square, tall = gallery.mesh(40, symmetric=True), random_matrix(40, 25, density=0.3)
    eigenvalues = linalg.eigsh(built(square, device), k=2, v0=RNG.random(40))[0]
    np.testing.assert_allclose(eigenvalues, np.linalg.eigvalsh(square.toarray())[-2:])
    singular = linalg.svds(built(tall, device), k=2, v0=RNG.random(25))[1]
    np.testing.assert_allclose(np.sort(singular), np.linalg.svd(tall.toarray())[1][1::-1])


def test_the_operator_owns_its_matrix_and_trusts_no_flags(device):
    arrays = np.array([1.0, 2, 3, 0]), np.array([2, 0, 2, 1]), np.array([0, 3, 4])
    matrix = sp.csr_array(tuple(array.copy() for array in arrays), shape=(2, 3))
    matrix.has_canonical_format = True
    op, x = built(matrix, device), np.array([1, np.inf, 100])
    for array, original in zip((matrix.data, matrix.indices, matrix.indptr), arrays, strict=True):
        np.testing.assert_array_equal(array, original)
    matrix.data[:], matrix.indices[:] = 9, 0
    np.testing.assert_array_equal(op @ x, [402, np.nan])  # The stored zero meets the infinity.
    np.testing.assert_array_equal(op.T @ [1.0, 1.0], [2, 0, 4])
    np.testing.assert_array_equal(x, [1, np.inf, 100])


def test_indices_out_of_range_never_reach_a_kernel(device):
    matrix = random_matrix()
    matrix.indices[3] = 10**6
    with pytest.raises(ValueError, match="column index"):
        built(matrix, device)


def test_a_plan_never_lowers_precision(device):
    plan = presets("float32")["ell"]
    assert sparsepath.build(random_matrix(), plan, device.name).plan.dtype == "float64"
    assert sparsepath.tune(random_matrix(), device.name, budget=0, dtype="f4").dtype == "float32"


def test_a_pickle_names_one_function_of_the_package():
    op = sparsepath.tune(random_matrix(), trials=2, transpose=True)
    named = set()

    class Noting(pickle.Unpickler):
        def find_class(self, module, name):
            named.add(f"{module}.{name}")
            return super().find_class(module, name)

    assert Noting(io.BytesIO(pickle.dumps(op.H))).load().result == op.T.result
    assert {name for name in named if not name.startswith("numpy")} == {
        "sparsepath.operator.restore"
    }


def test_pickling(device):
    matrix, x = random_matrix(), RNG.random(70)
    op = sparsepath.tune(matrix, device.name, budget=0, transpose=True)
    copy, copy_transposed = pickle.loads(pickle.dumps((op, op.T)))
    assert (copy.plan, copy.result, copy.device) == (op.plan, op.result, device.name)
    np.testing.assert_array_equal(copy @ x, op @ x)
    copy.update_values(2 * matrix)
    np.testing.assert_array_equal(copy_transposed @ (op @ x), 2 * (op.T @ (op @ x)))


@pytest.mark.parametrize("count", [3, 40])
def test_a_search_for_blocks_is_recorded_and_replays(device, count):
    matrix, block = random_matrix(), RNG.random((70, count))
    op = sparsepath.tune(matrix, device.name, trials=3, vectors=count)
    assert op.plan == op.result.plan
    assert op.plan.to_dict()["trunk"][0]["vectors"] == count
    assert_product(matrix, block, op @ block)
    assert_product(matrix, block[:, 0], op @ block[:, 0])
    np.testing.assert_array_equal(
        sparsepath.build(matrix, op.plan, device.name) @ block, op @ block
    )
