import pickle
from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st

import sparsepath
from sparsepath import Plan
from sparsepath import strategies as s
from sparsepath.kernels.cpu import host
from sparsepath.matrices import gallery
from tests.cases import DTYPES, NODES, assert_product, awkward_matrix, built, random_values
from tests.guarded import guarded, guarded_copy


def maybe(*names):
    return st.none() | st.one_of([NODES[name] for name in names])


PATHS = st.tuples(
    *map(maybe, ("diagonal_steps", "shared_columns", "dense_blocks", "row_runs")),
    maybe("warp_rows", "warp_split"),
    st.just(s.ThreadRow()) | NODES["thread_split"],
    st.sampled_from([None, s.SortThreads()]),
    maybe("warp_lanes"),
    maybe("narrow_columns"),
    st.sampled_from([None, s.StepValues(), s.DictionaryValues(16)]),
)


@settings(max_examples=150)
@given(st.integers(0, 2**32), NODES["cpu_execution"], NODES["symmetric_half"], PATHS)
def test_any_path_after_it(seed, execution, half, path):
    rng = np.random.default_rng(seed)
    dtype, kind = rng.choice(DTYPES), rng.choice(["ragged", "banded", "blocks"])
    upper = awkward_matrix(kind, rng, dtype)
    upper.resize(2 * upper.shape[:1])
    matrix = sp.csr_array(upper + (upper.conj() if half.hermitian else upper).T)
    matrix.data[::50] = 7  # Some pairs differ, and must stay apart.
    trunk = (
        s.Input(str(dtype)),
        execution,
        s.AlternateSweeps(),
        *[s.Renumber()][: seed % 2],
        s.Compress(),
    )
    count = int(rng.choice([1, 1, 1, 3, 4, 11]))
    op = built(matrix, Plan.of(*trunk, half, *filter(None, path)), count)
    shape = (matrix.shape[0], count)[: min(count, 2)]
    x, at_end = random_values(rng, shape, dtype), rng.random() < 0.5
    x[rng.integers(len(x))] = rng.choice([np.nan, 1])
    x, y = guarded_copy(x, at_end), guarded(shape, dtype, at_end)
    multiply = op.matmat if x.ndim == 2 else op.matvec
    assert_product(matrix, x, multiply(x, out=y))
    np.testing.assert_array_equal(op @ x, y)
    alpha = 2j if matrix.dtype.kind == "c" else 2
    np.testing.assert_allclose(multiply(x, y, alpha, 3), (alpha + 3) * (matrix @ x), atol=1e-3)
    assert_product(matrix.conj(), x, op.T.H @ x)


def plan_of(*nodes):
    return Plan.of(s.Input(), s.Compress(), *nodes, s.ThreadRow(), s.SortThreads())


@pytest.mark.parametrize("hermitian", [False, True])
def test_it_nearly_halves_the_bytes_and_keeps_dense_blocks_whole(hermitian):
    matrix = gallery.mesh(4000, 3, symmetric=True)
    if hermitian:
        matrix = matrix + 1j * (sp.triu(matrix, 1) - sp.tril(matrix, -1))
    full = sparsepath.build(matrix, plan_of(s.BlockRows(1024), s.DenseBlocks()))
    half = sparsepath.build(matrix, plan_of(s.SymmetricHalf(1024, 2, hermitian), s.DenseBlocks()))
    assert half.nbytes < 0.6 * full.nbytes


@pytest.mark.parametrize(("entry", "factor"), [(1e-200, 1e200), (1e200, 1e-200)])
def test_alpha_scales_the_products_and_not_x(entry, factor):
    matrix = sp.diags_array([entry] * 3, offsets=[-1, 0, 1], shape=(200, 200))
    op = sparsepath.build(matrix, plan_of(s.SymmetricHalf(64, 1)))
    y = op.matvec(np.full(200, factor), alpha=factor)
    np.testing.assert_allclose(y, factor * np.r_[2, [3] * 198, 2])


def test_threads_never_meet_in_y():
    matrix, x = gallery.mesh(20_000, symmetric=True), np.cos(np.arange(20_000))
    plan = plan_of(s.SymmetricHalf(256, 8), s.DiagonalSteps(32, 0.1))
    expected = sparsepath.build(matrix, plan, threads=1) @ x
    assert_product(matrix, x, expected)
    op = sparsepath.build(matrix, plan, threads=4)
    assert all(np.array_equal(op @ x, expected) for _ in range(300))


@pytest.mark.parametrize("numbering", [(), (s.Renumber(),)])
def test_new_values_keep_it_while_they_are_symmetric(numbering):
    matrix, x = gallery.mesh(500, symmetric=True), np.arange(500.0)
    plan = Plan.of(s.Input(), *numbering, s.Compress(), s.SymmetricHalf(64, 2), s.ThreadRow())
    op = sparsepath.build(matrix, plan)
    for new, keeps in ((3 * matrix, True), (sp.triu(matrix), False)):
        op.update_values(new)
        assert (op.plan == plan) == keeps
        assert_product(new, x, op @ x)


@pytest.mark.parametrize("share_unequal", [0.3, 1])
def test_after_new_values_it_has_the_bits_of_a_fresh_build(share_unequal):
    matrix, x = gallery.mesh(500, symmetric=True), np.cos(np.arange(500.0))
    before, rng = matrix.copy(), np.random.default_rng(0)
    before.data += rng.random(matrix.nnz) * (rng.random(matrix.nnz) < share_unequal)
    op = sparsepath.build(before, plan := plan_of(s.SymmetricHalf(64, 2)))
    op.update_values(matrix)
    assert op.plan == plan
    for twin in (pickle.loads(pickle.dumps(op)), sparsepath.build(matrix, plan)):
        np.testing.assert_array_equal(op @ x, twin @ x)


def test_it_is_predicted_for_blocks_beyond_the_cache(monkeypatch):
    small_cache = replace(host._host(), last_cache_bytes=2**20, core_cache_bytes=2**16)
    monkeypatch.setattr(host, "_host", lambda: small_cache)
    trials = []
    sparsepath.tune(gallery.mesh(4000, 3, symmetric=True), trials=1, progress=trials.append)
    assert {"symmetric_half", "dense_blocks"} <= trials[0].plan.names
    assert trials[0].bytes_per_nonzero < 6.5
