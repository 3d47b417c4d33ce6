"""Other libraries give their usual results, and most of their products reach our kernels."""

import numpy as np
import pyamg
import pytest
import scipy.sparse as sp
import scipy.sparse.linalg as sla
import skfem
from sklearn.decomposition import NMF, TruncatedSVD
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import randomized_svd

import sparsepath
from sparsepath.accelerated.steps import CSR, PLAN, SCIPY

N = 400
B = np.cos(np.arange(N))
BLOCK = np.random.default_rng(0).random((N, 4))

# Each call, and the step that it must reach.
CALLS = {
    "cg": (lambda A: sla.cg(A, B, rtol=1e-10)[0], PLAN),
    "bicg": (lambda A: sla.bicg(A, B, rtol=1e-10)[0], PLAN),
    "gmres": (lambda A: sla.gmres(A, B, rtol=1e-10)[0], PLAN),
    "lsqr": (lambda A: sla.lsqr(A, B, atol=1e-12, btol=1e-12)[0], PLAN),
    "eigsh": (lambda A: sla.eigsh(A, 2, v0=B)[0], PLAN),
    "lobpcg": (lambda A: sla.lobpcg(A, BLOCK.copy(), tol=1e-5, maxiter=500)[0], CSR),
    "svds": (lambda A: sla.svds(A, 2, v0=B)[1], PLAN),
    "expm_multiply": (lambda A: sla.expm_multiply(-3 * A, B), PLAN),
    "condense": (lambda A: sla.cg(*skfem.condense(A, B, D=np.arange(9), expand=False))[0], PLAN),
    "aggregation": (lambda A: pyamg.smoothed_aggregation_solver(A).solve(B, tol=1e-10), CSR),
    "ruge_stuben": (lambda A: pyamg.ruge_stuben_solver(A).solve(B, tol=1e-10, accel="cg"), CSR),
    "randomized_svd": (lambda A: randomized_svd(A, 3, random_state=0)[1], CSR),
    "TruncatedSVD": (lambda A: TruncatedSVD(3, random_state=0).fit(A).singular_values_, CSR),
    "NMF": (lambda A: NMF(3, random_state=0, tol=1e-2).fit(abs(A)).reconstruction_err_, CSR),
    "Ridge": (lambda A: Ridge(tol=1e-10).fit(A, B).coef_, PLAN),
    "LogisticRegression": (lambda A: LogisticRegression(tol=1e-9).fit(A, B > 0).coef_, PLAN),
}


def poisson():
    return sp.csr_array(pyamg.gallery.poisson((25, 16)))


@pytest.mark.parametrize("cls", [sp.csr_array, sp.csr_matrix])
@pytest.mark.parametrize("name", CALLS)
def test_products_reach_our_kernels(eager, name, cls):
    call, step = CALLS[name]
    found = call(sparsepath.accelerate(cls(poisson())))
    np.testing.assert_allclose(found, call(cls(poisson())), atol=1e-5)
    assert eager[step] and eager[CSR] + eager[PLAN] > eager[SCIPY]


@pytest.mark.parametrize(
    "call",
    [
        lambda A: sla.spsolve(A, B),
        lambda A: sla.eigsh(A, 2, sigma=0, v0=B)[0],
        lambda A: sp.csgraph.connected_components(A)[1],
        lambda A: sp.block_array([[A, A.T], [None, A]]) @ np.r_[B, B],
        lambda A: (normalize(A, copy=False), A @ B)[1],
        lambda A: (skfem.enforce(A, D=np.arange(9), overwrite=True), A @ B)[1],
    ],
)
def test_calls_that_read_or_write_the_arrays(eager, call):
    A = sparsepath.accelerate(poisson())
    for _ in range(4):
        A @ B
    assert A.plan
    np.testing.assert_allclose(call(A), call(poisson()), atol=1e-10)
