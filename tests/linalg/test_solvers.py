"""The solvers beside SciPy's, on NumPy's steps and on kernels."""

import functools
import gc
import itertools
import signal
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
import scipy.sparse as sp
import scipy.sparse.linalg as sla
from hypothesis import given, settings
from hypothesis import strategies as st

import sparsepath
from sparsepath import linalg
from sparsepath import strategies as s
from sparsepath.accelerated.ledger import PROCESS
from sparsepath.accelerated.side import Side
from sparsepath.graph import presets
from sparsepath.linalg import kernels
from sparsepath.linalg.forecast import Forecast
from sparsepath.linalg.vectors import Vectors
from sparsepath.matrices import gallery
from tests.cases import DTYPES, random_values

each_solver = pytest.mark.parametrize("name", linalg.__all__)


def operator(matrix, **options):
    return sparsepath.build(matrix, presets(matrix.dtype.name)["csr_scalar"], **options)


def renumbered(matrix):
    nodes = s.Input(matrix.dtype.name), s.Renumber(), s.Compress(), s.ThreadRow()
    return sparsepath.build(matrix, sparsepath.Plan.of(*nodes))


def shuffled_stencil(side):
    order = np.random.default_rng(0).permutation(side**2)
    return gallery.stencil(side, 5)[order][:, order]


FORMS = {
    "operator": operator,
    "renumbered": renumbered,
    "plain": sp.csr_array,
    "coo": sp.coo_matrix,
}
each_form = pytest.mark.parametrize("form", [operator, sp.csr_array], ids=["operator", "plain"])


def solve(library, name, A, b, **options):
    """x, info and the number of iterations."""
    calls = []
    options |= {"callback_type": "pr_norm"} if name == "gmres" else {}
    return *getattr(library, name)(A, b, callback=calls.append, **options), len(calls)


def dominant_matrix(rng, rows, dtype, hermitian):
    coordinates = rng.integers(rows, size=(2, 4 * rows))
    matrix = sp.csr_array((random_values(rng, 4 * rows, dtype), coordinates), shape=(rows, rows))
    matrix = matrix + matrix.conj().T if hermitian else matrix
    return (matrix + sp.diags_array(1.1 * abs(matrix).sum(axis=1) + 0.5)).astype(dtype)


@settings(max_examples=80)
@given(
    name=st.sampled_from(linalg.__all__),
    form=st.sampled_from(list(FORMS)),
    dtypes=st.sampled_from(
        [(each, each) for each in DTYPES] + [("f", "d"), ("d", "D"), ("D", "d")]
    ),
    rows=st.sampled_from([1, 2, 17, 513, 6000]),
    preconditioner=st.sampled_from([None, sp.dia_array, sp.csr_array, sla.aslinearoperator]),
    guesses=st.booleans(),
    seed=st.integers(0, 1000),
)
def test_the_residual_is_small_after_about_as_many_iterations_as_scipys(
    name, form, dtypes, rows, preconditioner, guesses, seed
):
    rng = np.random.default_rng(seed)
    matrix = dominant_matrix(rng, rows, dtypes[0], hermitian=name == "cg")
    b, x0 = given_vectors = random_values(rng, (2, rows), dtypes[1])
    kept, rtol = given_vectors.copy(), np.finfo(dtypes[1]).eps ** 0.5
    options = {"rtol": rtol, "x0": x0 if guesses else None}
    options["M"] = preconditioner and preconditioner(sp.diags_array(1 / matrix.diagonal()))
    x, info, iterations = solve(linalg, name, FORMS[form](matrix), b, **options)
    expected, _, expected_iterations = solve(sla, name, matrix, b, **options)
    assert (info, x.dtype, x.shape) == (0, expected.dtype, expected.shape)
    assert np.linalg.norm(b - matrix @ x) <= 1.05 * rtol * np.linalg.norm(b)
    assert abs(iterations - expected_iterations) <= 2 + 0.15 * expected_iterations
    np.testing.assert_array_equal(given_vectors, kept)


@each_solver
@pytest.mark.parametrize("form", [operator, renumbered, sp.csr_array])
def test_callbacks_see_scipys_iterates(name, form):
    matrix, seen = shuffled_stencil(12), {sla: [], linalg: []}
    b = np.random.default_rng(0).random(144)
    options = {"callback_type": "x", "restart": 3} if name == "gmres" else {}
    for library, A in ((sla, matrix), (linalg, form(matrix))):
        keep = lambda x, into=seen[library]: into.append(x.copy())  # noqa: E731
        assert getattr(library, name)(A, b, maxiter=5, callback=keep, **options)[1] == 5
    np.testing.assert_allclose(seen[linalg], seen[sla], rtol=1e-10)


def test_gmres_keeps_its_basis_as_orthogonal_as_scipys():
    matrix, b = sp.diags_array(np.logspace(0, 9, 150)).tocsr(), np.ones(150)
    options = {"restart": 150, "maxiter": 1, "rtol": 1e-6}
    ours = solve(linalg, "gmres", operator(matrix), b, **options)
    assert ours[1:] == pytest.approx(solve(sla, "gmres", matrix, b, **options)[1:], abs=3)


@each_solver
@each_form
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("dense", "b"),
    [
        ([[2, 1], [1, 2]], [0, 0]),
        ([[2, 1], [1, 2]], [np.nan, 1]),
        ([[2, np.nan], [1, 2]], [1, 1]),
        ([[0, 0], [0, 0]], [1, 1]),
        ([[1, 0], [0, 0]], [1, 1]),
        ([[1, 0], [0, -1]], [1, 1]),
        ([[0, 1], [-1, 0]], [1, 0]),
        ([[1, 0], [0, 1]], [[1], [2]]),
    ],
    ids=["zero b", "NaN in b", "NaN in A", "zero", "singular", "indefinite", "skew", "column"],
)
def test_hard_cases_end_as_in_scipy(name, form, dense, b):
    matrix = sp.csr_array(np.array(dense, float))
    x, info = getattr(linalg, name)(form(matrix), b)
    assert info == getattr(sla, name)(matrix, b)[1]
    assert info or np.allclose(matrix @ x, np.ravel(b))


@each_solver
@each_form
@pytest.mark.parametrize(
    ("dtype", "size"), [("d", 1e-200), ("d", 1e200), ("f", 1e-30), ("f", 1e30)]
)
def test_a_right_hand_side_whose_squares_leave_the_range_is_solved(name, form, dtype, size):
    matrix = gallery.stencil(6, 5).astype(dtype)
    x, info = getattr(linalg, name)(form(matrix), np.full(36, size, dtype))
    assert info == 0
    np.testing.assert_allclose(matrix @ (x / size), 1, atol=1e-4)


@each_solver
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_an_infinite_right_hand_side_is_no_success(name):
    assert getattr(linalg, name)(sp.eye_array(2), [np.inf, 1])[1] != 0


@each_solver
@each_form
def test_wrong_arguments_raise(name, form):
    square, run = form(sp.eye_array(3)), getattr(linalg, name)
    for A, b, options, words in [
        (form(sp.eye_array(3, 4)), np.ones(3), {}, "square"),
        (square, np.ones(4), {}, "incompatible"),
        (square, np.ones((3, 2)), {}, "incompatible"),
        (square, np.ones(3), {"x0": np.ones(2)}, "x0"),
        (square, np.ones(3), {"x0": "bM"}, "Mb"),
        (square, np.ones(3), {"M": sp.eye_array(2)}, "different shapes"),
        (square, np.ones(3), {"M": np.eye(2)}, "different shapes"),
        (square, np.ones(3), {"atol": -1}, "atol"),
    ]:
        with pytest.raises(ValueError, match=words):
            run(A, b, **options)


@each_solver
def test_what_has_no_kernel_goes_to_scipy(name):
    dense, b = gallery.stencil(4, 5).toarray(), np.arange(16)
    for A in (dense, sla.aslinearoperator(dense)):
        np.testing.assert_array_equal(getattr(linalg, name)(A, b)[0], getattr(sla, name)(A, b)[0])


@each_solver
def test_a_cuda_operator_goes_to_cupy(name, cupy, monkeypatch):
    op = operator(sp.eye_array(4), device="cuda")
    theirs = sys.modules["cupyx.scipy.sparse.linalg"]
    monkeypatch.setattr(theirs, name, lambda A, b, rtol: (A @ b, rtol), raising=False)
    x, info = getattr(linalg, name)(op, cupy.asarray(np.ones(4)), rtol=0.5)
    assert (x.get().tolist(), info) == ([1.0] * 4, 0.5)


@each_solver
def test_the_bits_depend_neither_on_threads_nor_on_other_solves(name):
    matrix, b = gallery.stencil(150, 5), np.random.default_rng(0).random(22_500)
    run = functools.partial(getattr(linalg, name), b=b, maxiter=8, M=sp.diags_array(1 + b))
    expected = run(operator(matrix, threads=1))[0]
    shared = [operator(matrix, threads=threads) for threads in (2, 3, 7)] * 3
    with ThreadPoolExecutor(4) as pool:
        assert all(np.array_equal(x, expected) for x, _ in pool.map(run, shared))


@each_solver
def test_the_transpose_of_an_operator_is_solved(name):
    rng = np.random.default_rng(0)
    matrix, b = dominant_matrix(rng, 300, "D", hermitian=name == "cg"), rng.random(300)
    x, _ = getattr(linalg, name)(operator(matrix).T, b, rtol=1e-10)
    np.testing.assert_allclose(matrix.T @ x, b, atol=1e-8)


@each_solver
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_ctrl_c_stops_a_solve(name):
    op, b = operator(gallery.stencil(30, 5)), np.full(900, np.nan)
    getattr(linalg, name)(op, b, maxiter=1)
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.05, signal.raise_signal, [signal.SIGINT]).start()
        getattr(linalg, name)(op, b, maxiter=10**9)


@each_solver
@pytest.mark.parametrize("form", [sp.csr_array, sp.csc_matrix, sp.dia_array, sparsepath.accelerate])
def test_a_long_solve_moves_to_kernels_on_its_way(name, form, monkeypatch):
    ticks, products = iter(range(10**9)), []
    for field, value in vars(type(PROCESS)(lambda: next(ticks) * 2e-4)).items():
        monkeypatch.setattr(PROCESS, field, value)
    compile_step = kernels.compile_step
    monkeypatch.setattr(
        kernels, "compile_step", lambda *given: (products.append(given[1]), compile_step(*given))
    )
    matrix, b = gallery.stencil(130, 5), np.ones(16_900)
    x, info = getattr(linalg, name)(form(matrix), b, rtol=1e-9)
    assert info == 0
    assert np.linalg.norm(b - matrix @ x) <= 1.1e-9 * np.linalg.norm(b)
    assert products[-1] is not None
    assert PROCESS.foreseen == 0


@each_solver
def test_a_renumbered_solve_permutes_only_at_its_start_and_end(name, monkeypatch):
    op, runs, permuted = renumbered(shuffled_stencil(30)), [], Vectors._permuted
    monkeypatch.setattr(
        Vectors, "_permuted", lambda *given: runs.append(given[1]) or permuted(*given)
    )
    monkeypatch.setattr(op, "matvec", None)
    options = {"restart": 40, "maxiter": 1} if name == "gmres" else {"maxiter": 40}
    assert getattr(linalg, name)(op, np.ones(900), rtol=0, **options)[1] > 0
    assert all(runs) and 2 <= len(runs) <= 4


@each_solver
def test_the_numbering_may_change_at_any_product(name, monkeypatch):
    matrix, b = shuffled_stencil(12), np.random.default_rng(0).random(144)
    M, cycle = sp.diags_array(1 + b), [None, renumbered(matrix)._runs[0], operator(matrix)._runs[0]]
    runs = itertools.cycle(cycle)
    monkeypatch.setattr(Side, "run", None)
    monkeypatch.setattr(Side, "record", lambda self, seconds: setattr(self, "run", next(runs)))
    x, _ = getattr(linalg, name)(sparsepath.accelerate(matrix), b, b, M=M, maxiter=7)
    np.testing.assert_allclose(x, getattr(sla, name)(matrix, b, b, M=M, maxiter=7)[0], rtol=1e-9)


@each_solver
@each_form
def test_a_solve_frees_its_vectors_without_the_garbage_collector(name, form, monkeypatch):
    A, blocks, new = form(gallery.stencil(100, 5)), [], Vectors.reserve
    monkeypatch.setattr(
        Vectors,
        "reserve",
        lambda *given: blocks.append(weakref.ref((rows := new(*given)).base)) or rows,
    )
    gc.disable()
    try:
        getattr(linalg, name)(A, np.ones(10_000), maxiter=20)
        assert blocks and all(block() is None for block in blocks)
    finally:
        gc.enable()


def test_a_long_cycle_that_ends_early_takes_memory_for_its_iterations_only():
    rows, resident, process = 200_000, [], psutil.Process()
    A = sp.diags_array([1.0, 9, 2], offsets=[-1, 0, 1], shape=(rows, rows), format="csr")
    before = process.memory_info().rss
    _, info = linalg.gmres(
        A,
        np.ones(rows),
        restart=1000,
        callback=lambda _: resident.append(process.memory_info().rss),
        callback_type="pr_norm",
    )
    assert info == 0 and max(resident) - before < 200 * 8 * rows


def test_many_short_solves_pay_for_their_steps_together():
    code = """
import itertools, sys, numpy as np, scipy.sparse as sp, sparsepath.linalg
from sparsepath.accelerated.ledger import PROCESS
PROCESS.__init__((0.00001 * tick for tick in itertools.count()).__next__)
A, solves = sp.diags_array(np.arange(1.0, 31)).tocsr(), 0
while "sparsepath.linalg.kernels" not in sys.modules and solves < 5000:
    solves += 1
    assert np.allclose(A @ sparsepath.linalg.cg(A, np.ones(30), rtol=1e-9)[0], 1)
assert 100 < solves < 5000, solves
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_short_solve_loads_no_compiler():
    code = """
import sys, numpy as np, scipy.sparse as sp, sparsepath.linalg
for name in sparsepath.linalg.__all__:
    assert getattr(sparsepath.linalg, name)(sp.diags_array([1.0, 2, 3]), np.ones(3))[1] == 0
assert not {"llvmlite", "numba", "networkx", "optuna", "scipy.sparse.linalg"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("rows", "factor", "most", "expected"),
    [(10**6, 0.9, 999, 50), (10**6, 1.0, 999, 400), (10**6, 1.0, 120, 20), (200, 1.0, 999, 100)],
    ids=["steady", "stagnant", "maxiter", "finite termination"],
)
def test_the_forecast_after_a_hundred_products(rows, factor, most, expected):
    forecast = Forecast(rows)
    forecast.tolerance, forecast.most_products = 0.9**200, most
    for products in range(1, 101):
        forecast.residual = factor**products
        remaining = forecast.remaining(products)
    assert remaining == pytest.approx(expected)
