"""What `accelerate` takes, and what the matrix offers beside its products."""

import copy
import gc
import pickle
import weakref
from operator import add, matmul, mul, sub

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp

import sparsepath
from sparsepath.accelerated import side
from sparsepath.accelerated.matrix import side_of
from sparsepath.accelerated.steps import CSR, PLAN, SCIPY
from sparsepath.kernels.cpu.phases import program_of
from sparsepath.matrices import gallery
from tests.cases import AWKWARD, assert_product, awkward_matrix, random_matrix, random_values

FORMATS = ["csr", "csc", "coo", "bsr", "dia", "lil", "dok"]


def climbed(A, x=None):
    for _ in range(5):
        A @ (np.ones(A.shape[1], A.dtype) if x is None else x)
    return A


@pytest.mark.parametrize("kind", ["array", "matrix"])
@pytest.mark.parametrize("layout", FORMATS)
def test_any_format_becomes_csr_of_the_same_interface_and_dtype(layout, kind):
    dense = np.array([[1, 0, 2], [0, 3, 0]], "int16")
    A = sparsepath.accelerate(getattr(sp, f"{layout}_{kind}")(dense))
    assert isinstance(A, getattr(sp, f"csr_{kind}")) and A.dtype == dense.dtype and A.plan is None
    np.testing.assert_array_equal(A.toarray(), dense)
    np.testing.assert_array_equal(A @ np.arange(3), [4, 3], strict=True)


@pytest.mark.parametrize("kind", AWKWARD)
def test_awkward_matrices_at_every_step(eager, kind):
    rng = np.random.default_rng(0)
    plain = awkward_matrix(kind, rng)
    A = sparsepath.accelerate(plain)
    for ours, theirs in (A, plain), (A.T, plain.T):
        for columns in (), (0,), (2,), (11,):
            x = random_values(rng, (ours.shape[1], *columns), "float64")
            for _ in range(4):
                assert_product(theirs, x, ours @ x)
    assert set(eager) == ({SCIPY, CSR, PLAN} if plain.nnz else {SCIPY})


def test_it_owns_its_arrays_and_frees_them_at_once(eager):
    plain = random_matrix()
    A, before = climbed(sparsepath.accelerate(plain)), plain.toarray()
    climbed(A.T)
    plain.data[:] = 0
    np.testing.assert_array_equal(A.toarray(), before)
    data = weakref.ref(A.data)
    gc.disable()
    try:
        del A
        assert data() is None
    finally:
        gc.enable()


def test_small_results_have_scipys_class_and_large_ones_pickle_as_it():
    A = sparsepath.accelerate(random_matrix())
    assert {type(B) for B in (2 * A, A + A, A[1:], A.copy(), A @ A.T)} == {sp.csr_array}
    large = 2 * sparsepath.accelerate(gallery.stencil(24))
    assert b"sparsepath" not in pickle.dumps(large)


@pytest.mark.parametrize("cls", [sp.csr_array, sp.csr_matrix])
def test_a_result_is_accelerated_when_a_plain_csr_matrix_stands_on_the_left(eager, cls):
    plain, left = cls(random_matrix(9, 9, density=0.5)), cls(sp.diags_array(np.arange(9.0)))
    A = sparsepath.accelerate(plain)
    for operation in add, sub, mul, matmul:
        result = operation(left, A)
        assert type(result) is type(A)
        np.testing.assert_array_equal(result.toarray(), operation(left, plain).toarray())


def test_a_path(tmp_path):
    scipy.io.mmwrite(tmp_path / "a.mtx", plain := random_matrix())
    np.testing.assert_array_equal(sparsepath.accelerate(tmp_path / "a.mtx").data, plain.data)


def test_it_starts_on_an_operators_plan_and_is_independent_of_it():
    op = sparsepath.tune(plain := random_matrix(), budget=0)
    for operator in op, op.T:
        A, x = sparsepath.accelerate(operator), np.arange(operator.shape[1]) / 7
        expected = operator @ x
        op.update_values(2 * plain)
        assert A.plan == operator.plan
        np.testing.assert_array_equal(A @ x, expected)


def test_bad_arguments_are_refused(cupy):
    A = random_matrix()
    for wrong in 0, 1.5, "2":
        with pytest.raises(ValueError, match="threads"):
            sparsepath.accelerate(A, threads=wrong)
    for wrong in -1e-9, np.nan, 1, "0":
        with pytest.raises(ValueError, match="tolerance"):
            sparsepath.accelerate(A, tolerance=wrong)
    with pytest.raises(TypeError, match="ndarray"):
        sparsepath.accelerate(A.toarray())
    with pytest.raises(ValueError, match="CPU"):
        sparsepath.accelerate(sparsepath.tune(A, "cuda", budget=0))
    A.indices[3] = 70
    with pytest.raises(ValueError, match="outside the range"):
        sparsepath.accelerate(A)


def test_a_wrong_shape_raises_as_in_scipy(eager):
    A = climbed(sparsepath.accelerate(random_matrix()))
    for x in np.ones(69), np.ones((69, 3)):
        with pytest.raises(ValueError, match="dimension mismatch"):
            A @ x


def test_the_old_class_can_be_reshaped_in_place(eager):
    plain = sp.csr_matrix(random_matrix())
    A = climbed(sparsepath.accelerate(plain))
    A.shape = plain.shape = 70, 90
    assert_product(plain, np.ones(90), climbed(A) * np.ones(90))


@pytest.mark.parametrize("given", ["matrix", "array", "subset", "transpose", "unsorted"])
def test_update_values_keeps_the_layout(eager, given):
    plain, x = random_matrix()[:, ::-1] if given == "unsorted" else random_matrix(), np.ones(70)
    A = climbed(sparsepath.accelerate(plain))
    layout, new = side_of(A, A.dtype).kernel.resident.layout, 3 * plain
    if given == "transpose":
        A.T.update_values(new.T)
    elif given == "array":
        A.update_values(new.data)
    else:
        A.update_values(new := new if given == "matrix" else sp.triu(new))
    assert_product(new, x, A @ x)
    assert_product(new, x, climbed(A) @ x)
    assert side_of(A, A.dtype).kernel.resident.layout is layout


def test_a_refused_update_changes_nothing():
    plain = random_matrix(dtype="float32")
    A = sparsepath.accelerate(plain)
    wrong = {
        "outside": sp.csr_array(np.ones(A.shape, "float32")),
        "round": plain.astype(float) / 3,
        "shape": plain.T,
        "values for": np.ones(3),
    }
    for message, values in wrong.items():
        with pytest.raises(ValueError, match=message):
            A.update_values(values)
    np.testing.assert_array_equal(A.data, plain.data)


def test_threads_reach_kernels_results_and_copies(eager):
    for threads in 1, 3:
        A = sparsepath.accelerate(gallery.stencil(20), threads=threads)
        for B in A, A.T, 2 * A, copy.deepcopy(A), pickle.loads(pickle.dumps(A.T)):
            assert program_of(side_of(climbed(B), B.dtype).run).device.threads == threads


def test_tolerance_moves_the_plans_values_and_not_the_matrix(eager):
    plain = random_matrix()
    A = climbed(sparsepath.accelerate(plain, tolerance=1e-6))
    columns = np.array([A @ unit for unit in np.eye(70)]).T
    errors = abs(columns - plain).sum(axis=1)
    assert errors.any() and (errors <= 1e-6 * abs(plain).sum(axis=1)).all()
    np.testing.assert_array_equal([climbed(A.T) @ unit for unit in np.eye(90)], columns)
    np.testing.assert_array_equal(A.data, plain.data)


def test_a_symmetric_matrix_has_one_plan_for_both_sides(eager):
    plain = random_matrix(70, 70)
    A = climbed(climbed(sparsepath.accelerate(plain + plain.T).T).T)
    assert A.plan and side_of(A.T, A.dtype) is side_of(A, A.dtype)


def test_slices_of_search_fill_the_plan_cache(eager, monkeypatch):
    monkeypatch.setattr("sparsepath.accelerated.planned.SEARCH_SECONDS", 0.3)
    plain, x = gallery.mesh(300), np.ones(300)
    A = climbed(sparsepath.accelerate(plain))
    monkeypatch.setattr(side, "SEARCH_SHARE", 1.0)
    while side_of(A, A.dtype).step.search_seconds < np.inf:
        assert_product(plain, x, A @ x)
    result = sparsepath.tune(plain, budget=0.3).result
    assert result.source == "cache" and result.plan == A.plan
