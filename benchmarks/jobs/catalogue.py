"""The jobs, as users would write them. Run as a module, it times one and prints a line of JSON.

    python -m benchmarks.jobs.catalogue JOB MATRIX.npz scipy|accelerate

Each job returns a few numbers, by which the two runs are compared.
"""

import json
import sys
import time
import warnings

import numpy as np
import scipy.sparse as sp
import scipy.sparse.linalg as sla


def _random(*shape):
    return np.random.default_rng(0).standard_normal(shape)


def _solver(solve):
    def job(A):
        jacobi = sp.diags_array(1 / A.diagonal())
        x, _ = solve(A, np.ones(A.shape[0]), rtol=1e-8, M=jacobi)
        return np.linalg.norm(x)

    return job


def eigsh(A):
    return sla.eigsh(A, 6, which="SA", tol=1e-8, v0=_random(A.shape[0]))[0]


def lobpcg(A):
    warnings.simplefilter("ignore")  # It stops at `maxiter`.
    return sla.lobpcg(A, _random(A.shape[0], 8), maxiter=60)[0].max()


def svds(A):
    return sla.svds(A, 20, v0=_random(min(A.shape)))[1]


def lsqr(A):
    return np.linalg.norm(sla.lsqr(A, _random(A.shape[0]), damp=1.0, atol=1e-10, btol=1e-10)[0])


def expm_multiply(A):
    return np.linalg.norm(sla.expm_multiply(-100 / A.diagonal().max() * A, np.ones(A.shape[0])))


def pagerank(A):
    """Personalised, for each of several nodes."""
    shares, scores = 1 / np.maximum(A @ np.ones(A.shape[1]), 1), []
    for node in range(8):
        rank = np.zeros(A.shape[0])
        for _ in range(60):
            rank = 0.85 * ((rank * shares) @ A)
            rank[node] += 1 - rank.sum()
        scores.append(rank.max())
    return scores


def time_stepping(A):
    """The heat equation, by explicit Euler steps."""
    u, step = np.ones(A.shape[0]), 0.4 / A.diagonal().max()
    for _ in range(3000):
        u -= step * (A @ u)
    return np.linalg.norm(u)


def multigrid(A):
    import pyamg

    solver = pyamg.smoothed_aggregation_solver(A)
    return np.linalg.norm(solver.solve(np.ones(A.shape[0]), tol=1e-8, accel="cg"))


def randomized_svd(A):
    from sklearn.utils.extmath import randomized_svd

    return randomized_svd(A, 30, random_state=0)[1]


# The function, the kind of matrix, and the library that is imported before the clock starts.
JOBS = {
    "cg": (_solver(sla.cg), "triangles, quadratic", None),
    "cg, elasticity": (_solver(sla.cg), "elasticity", None),
    "bicgstab": (_solver(sla.bicgstab), "convection", None),
    "gmres": (_solver(sla.gmres), "tetrahedra", None),
    "eigsh": (eigsh, "elasticity", None),
    "lobpcg": (lobpcg, "elasticity", None),
    "svds": (svds, "graph", None),
    "lsqr": (lsqr, "graph", None),
    "expm_multiply": (expm_multiply, "tetrahedra", None),
    "pagerank": (pagerank, "graph", None),
    "time stepping": (time_stepping, "hexahedra, uniform", None),
    "multigrid": (multigrid, "triangles", "pyamg"),
    "randomized_svd": (randomized_svd, "graph", "sklearn.utils.extmath"),
}


def main(name, path, contender):
    job, _, library = JOBS[name]
    if library:
        __import__(library)
    A = sp.load_npz(path)
    np.random.seed(0)  # PyAMG and `expm_multiply` draw from it.
    started = time.perf_counter()
    if contender == "accelerate":
        import sparsepath

        A = sparsepath.accelerate(A)
    result = job(A)
    seconds = time.perf_counter() - started
    loaded = ["llvmlite" in sys.modules, "numba" in sys.modules, "optuna" in sys.modules]
    step = ("SciPy", "CSR", "plan", "search")[sum(loaded)]
    print(json.dumps({"seconds": seconds, "result": np.ravel(result).tolist(), "step": step}))


if __name__ == "__main__":
    main(*sys.argv[1:])
