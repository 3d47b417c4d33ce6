import contextlib
import itertools
import multiprocessing
import os
import sys
import threading

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings

import sparsepath
from sparsepath import strategies as s
from sparsepath.kernels.cpu.backend import CpuResident
from sparsepath.matrices import gallery
from tests.cases import assert_product, problems, random_matrix, random_values


def plan_with(*nodes):
    return sparsepath.Plan.of(s.Input(), s.Compress(), s.ThreadRow(), *nodes)


@settings(max_examples=30)
@given(problems())
def test_values_that_fit_keep_the_plan(device, problem):
    matrix, plan, rng = problem
    op = sparsepath.build(matrix, plan, device.name)
    op.update_values(-2 * matrix)
    x = random_values(rng, matrix.shape[1], matrix.dtype)
    assert op.plan == plan
    assert_product(-2 * matrix, x, op @ x)


@pytest.mark.parametrize(
    "node", [s.ConstantValues(), s.DictionaryValues(4), s.NarrowValues(16), s.StepValues()]
)
def test_values_that_do_not_fit_move_to_another_plan(device, node):
    matrix, x = random_matrix(), np.arange(70.0)
    op = sparsepath.build(matrix != 0, plan_with(node), device.name)
    op @ np.ones((70, 2))
    op.update_values(matrix)
    assert node not in op.plan.bands[0]
    assert_product(matrix, x, op @ x)
    assert_product(matrix, np.c_[x, x], op @ np.c_[x, x])


@pytest.mark.parametrize("symmetric", [False, True])
def test_an_earlier_transpose_follows_even_when_the_symmetry_goes(device, symmetric):
    op = sparsepath.build(gallery.mesh(50, symmetric=symmetric), plan_with(), device.name)
    transposed, new, x = op.T, gallery.mesh(50), np.arange(50.0)
    transposed @ x
    new.data[:] = np.arange(new.nnz)
    op.update_values(new)
    assert_product(new.T, x, transposed @ x)
    transposed.update_values(new)
    assert_product(new.T, x, op @ x)


@pytest.mark.parametrize("form", ["csr", "csc", "coo", "lil", "dia"])
def test_a_subset_of_the_pattern_in_any_format(form):
    matrix, x = gallery.stencil(4, distinct=True), np.arange(64.0)
    op = sparsepath.build(matrix, plan_with())
    for subset in (sp.tril(matrix), sp.csr_array(matrix.shape), matrix):
        op.update_values(subset.asformat(form))
        assert_product(subset, x, op @ x)


def test_a_refusal_changes_nothing_and_the_new_matrix_is_not_kept(device):
    matrix, x = sp.eye_array(5, format="csr"), np.arange(5.0)
    op = sparsepath.build(matrix, plan_with(), device.name)
    for error, message, bad in [
        (ValueError, r"entry \(0, 2\) is outside", 7 * matrix + sp.eye_array(5, k=2)),
        (ValueError, "shape", sp.eye_array(6)),
        (ValueError, "imaginary", 1j * matrix),
        (TypeError, "sparse", np.eye(5)),
        (ValueError, "4 new values for 5", np.ones(4)),
    ]:
        with pytest.raises(error, match=message):
            op.update_values(bad)
        np.testing.assert_array_equal(op @ x, x)
    op.update_values(new := 2 * matrix)
    new.data[:] = 0
    np.testing.assert_array_equal([op @ x, op.T @ x], [2 * x, 2 * x])


def test_new_values_are_rounded_only_if_the_user_chose_the_dtype():
    matrix = random_matrix()
    with pytest.raises(ValueError, match="would round"):
        sparsepath.tune(matrix.astype("float32"), budget=0).update_values(matrix)
    op = sparsepath.tune(2 * matrix, budget=0, dtype="float32")
    op.update_values(matrix)
    assert_product(matrix.astype("float32"), x := np.ones(70, "float32"), op @ x)


@pytest.mark.parametrize("nodes", [(), (s.DictionaryValues(4),), (s.ConstantValues(),)])
def test_an_interrupt_on_any_line_leaves_all_views_old_or_all_new(nodes):
    old, x = random_matrix(12, 12, density=0.3) != 0, np.arange(12.0)
    new = sp.csr_array(old * 2.0)
    new.data[0] = 3  # constant_values moves to another plan.
    outcomes = set()
    for count in itertools.count():
        op, lines = sparsepath.build(old, plan_with(*nodes)), itertools.count()
        op.T @ x, op @ np.c_[x, x]

        def interrupt(frame, event, argument, lines=lines, count=count):
            if "sparsepath/product" not in frame.f_code.co_filename:
                return None
            if event == "line" and next(lines) == count:
                raise KeyboardInterrupt
            return interrupt

        with contextlib.suppress(KeyboardInterrupt):
            sys.settrace(interrupt)
            op.update_values(new)
        sys.settrace(None)
        outcomes.add(is_new := op.tocsr().max() > 1)
        matrix = new if is_new else old
        assert_product(matrix.T, x, op.T @ x)
        assert_product(matrix, np.c_[x, x], op @ np.c_[x, x])
        assert_product(matrix, x, op @ x)
        if next(lines) < count:
            break
    assert outcomes == {False, True}


def test_a_subset_of_a_dense_row_is_placed_by_bisection():
    """A search along the row for each entry would take minutes here."""
    size = 400_000
    matrix = sp.vstack(
        [sp.csr_array(np.ones((1, size))), sp.eye_array(size - 1, size, k=1)]
    ).tocsr()
    op, subset = sparsepath.build(matrix, plan_with()), matrix.copy()
    subset.data = np.arange(matrix.nnz) * (np.arange(matrix.nnz) % 20 == 0.0)
    subset.eliminate_zeros()
    op.update_values(subset)
    np.testing.assert_array_equal(op @ np.ones(size), subset.sum(axis=1))


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork")
def test_a_child_forked_in_the_middle_of_an_update_finishes_it(monkeypatch):
    matrix, x = random_matrix(), np.arange(90.0)
    op, inside, forked = sparsepath.build(matrix, plan_with()), threading.Event(), threading.Event()
    op.T @ x
    parent = os.getpid()

    def pause(resident):
        inside.set()
        assert os.getpid() != parent or forked.wait(60)

    monkeypatch.setattr(CpuResident, "refresh_values", pause)
    (thread := threading.Thread(target=op.update_values, args=[2 * matrix])).start()
    inside.wait(60)
    context = multiprocessing.get_context("fork")
    (child := context.Process(target=lambda: assert_product(2 * matrix.T, x, op.T @ x))).start()
    child.join(60)
    forked.set()
    thread.join()
    assert child.exitcode == 0


@pytest.mark.parametrize(
    "encoding", [s.ShortExponents(), s.NarrowValues(32), s.DictionaryValues(8)]
)
def test_large_encoded_arrays_are_used_where_they_were_written(encoding):
    matrix, rng = gallery.stencil(400, 5), np.random.default_rng(0)
    op = sparsepath.build(matrix, plan_with(encoding))
    x = rng.integers(9, size=matrix.shape[1]).astype(float)
    np.testing.assert_array_equal(op @ x, matrix @ x)
    matrix.data = rng.integers(1, 100, matrix.nnz).astype(float)
    op.update_values(matrix)
    np.testing.assert_array_equal(op @ x, matrix @ x)
