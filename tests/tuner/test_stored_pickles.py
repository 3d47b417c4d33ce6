"""Operators that version 0.1.0 pickled."""

import pickle
from pathlib import Path

import numpy as np
import scipy.sparse as sp

from tests.cases import assert_product

STORED = Path(__file__).parent / "version_1"
MATRIX = sp.csr_array(np.tril(np.arange(1.0, 1601).reshape(40, 40)))
X = np.cos(np.arange(40.0))


def test_they_open_with_their_plans_results_and_views():
    stored = pickle.loads((STORED / "operators.pickle").read_bytes())
    tuned, transposed = stored["tuned"], stored["transposed"]
    assert (tuned.result.trials, transposed.result.trials, tuned.result.plan) == (6, 6, tuned.plan)
    assert_product(MATRIX, X, tuned @ X)
    assert_product((1 - 2j) * MATRIX.T, X, stored["adjoint"] @ X)
    assert_product(MATRIX != 0, X, stored["pattern"] @ X)
    assert "symmetric_half" in stored["built"][1].plan.names
    for op in stored["built"]:
        assert_product(MATRIX + MATRIX.T, X, op @ X)
    tuned.update_values(2 * MATRIX)
    assert_product(2 * MATRIX.T, X, transposed @ X)


def test_a_cuda_operator_opens(cupy):
    op = pickle.loads((STORED / "cuda.pickle").read_bytes())
    assert op.device == "cuda"
    assert_product(MATRIX, X, op @ X)
