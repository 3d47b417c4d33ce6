"""`tolerance=` keeps its bound wherever the operator's matrix goes."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings

import sparsepath
from sparsepath.matrices import gallery
from tests.cases import (
    TOLERANCES,
    assert_product,
    assert_within,
    nearly_regular_matrices,
    random_values,
)


def check(op, matrix, tolerance):
    """The operator and its transpose multiply by one matrix, which is near the given one."""
    near, rng = op.tocsr(), np.random.default_rng(0)
    assert_within(matrix, near, tolerance)
    assert op.plan.trunk[0].tolerance == tolerance
    x, z = (random_values(rng, size, matrix.dtype) / 16 for size in matrix.shape[::-1])
    assert_product(near, x, op @ x)
    assert_product(near.T, z, op.T @ z)
    return near.toarray()


@settings(max_examples=40)
@given(nearly_regular_matrices(), TOLERANCES)
def test_through_transposes_updates_plans_and_pickles(device, matrix, tolerance):
    op = sparsepath.tune(matrix, device.name, budget=0, tolerance=tolerance)
    near = check(op, matrix, tolerance)
    np.testing.assert_array_equal(
        check(sparsepath.build(matrix, op.plan.to_dict()), matrix, tolerance), near
    )
    copy = pickle.loads(pickle.dumps(op))
    np.testing.assert_array_equal(check(copy, matrix, tolerance), near)
    matrix.data *= np.random.default_rng(1).uniform(0.5, 1, matrix.nnz)
    copy.T.update_values(matrix.T)
    check(copy, matrix, tolerance)


def test_a_log_and_the_cache_replay_it_and_the_default_is_exact(tmp_path):
    matrix = gallery.mesh(300)
    op = sparsepath.tune(matrix, budget=0.05, tolerance=1e-7, log=tmp_path / "log")
    again = sparsepath.tune(matrix, budget=0.05, tolerance=1e-7)
    assert again.result.source == "cache"
    for each in (op, again, sparsepath.build(matrix, tmp_path / "log")):
        np.testing.assert_array_equal(check(each, matrix, 1e-7), matrix.astype("f4").toarray())
    assert (sparsepath.tune(matrix, budget=0.05).tocsr() != matrix).nnz == 0


@pytest.mark.parametrize("tolerance", [-1e-9, float("nan"), 2, "1e-7"])
def test_a_tolerance_that_means_nothing_is_refused(tolerance):
    with pytest.raises(ValueError, match="tolerance"):
        sparsepath.tune(gallery.mesh(10), tolerance=tolerance)
