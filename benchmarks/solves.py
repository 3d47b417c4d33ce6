"""Iterations and whole solves of `sparsepath.linalg`, beside SciPy's and fused C.

python -m benchmarks.solves iterations [--solver cg] [--nonzeros 300000] [--folder matrices]
python -m benchmarks.solves whole [--solver cg] [--nonzeros 300000] [--first-run]
"""

import argparse
import functools
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import geometric_mean, median

import numpy as np
import scipy.sparse as sp
import scipy.sparse.linalg

import sparsepath
import sparsepath.linalg
from benchmarks import assembled, classic, cpu_peers, mkl, sets, tables
from benchmarks.method import PAUSE, race, random_like, timed
from sparsepath.matrices import gallery
from sparsepath.system.memory import allocate

SOLVERS = ("cg", "bicgstab", "gmres")
RESTART = 30
ITERATIONS = 60
"""Of a timed solve, which starts afresh so that it never converges to numbers that underflow."""
BLAS_SPIN = 0.11
"""Seconds for which OpenBLAS's threads keep their cores after SciPy's last dot product."""
LONG_SOLVE, ALLOWANCE = 0.5, 0.02
"""In seconds. A short solve's ratio is 0.9 where ours takes SciPy's time / 0.9 + the allowance."""

WHOLE_SOLVE = """
import json, sys, time, numpy as np, scipy.sparse as sp, scipy.sparse.linalg
path, module, solver, options = sys.argv[1:]
A = sp.load_npz(path)
b = np.random.default_rng(0).random(A.shape[0])
time.sleep(0.2)  # OpenBLAS's threads spin after their import.
start = time.perf_counter()
solve = getattr(__import__(module, fromlist=[solver]), solver)
x, info = solve(A, b, M=sp.diags_array(1 / A.diagonal()), **json.loads(options))
print(time.perf_counter() - start, np.linalg.norm(b - A @ x) / np.linalg.norm(b))
"""


def definite_matrices(nonzeros, folder=None):
    """Symmetric positive definite matrices with short and long rows, as (name, matrix)."""
    for name, matrix in sets.from_folder(folder) if folder else ():
        symmetric = matrix.shape[0] == matrix.shape[1] and not (matrix != matrix.T).nnz
        if symmetric and (matrix.diagonal() > 0).all():
            yield name, matrix
    for count in nonzeros:
        yield "stencil 5", gallery.stencil(round((count / 5) ** (1 / 2)), 5)
        yield "stencil 27", gallery.stencil(round((count / 26.5) ** (1 / 3)), 27)
        for kind in ("triangles", "tetrahedra", "elasticity"):
            yield kind, assembled.assemble(kind, count)


def fused_c(matrix, b):
    """Jacobi CG on the peer's product that makes it fastest, with the rest in one OpenMP region."""
    x, r, p, q, inverse = vectors = allocate(5 * len(b), b.dtype).reshape(5, -1)
    vectors[:], inverse[:] = b, 1 / matrix.diagonal()
    products = cpu_peers.peers(matrix, p, q)[0]
    del products["SciPy"]

    def solve(product, work):
        x[:], r[:] = 0, b
        np.multiply(inverse, b, out=p)
        rho = float(np.einsum("i,i", r, p))
        rest = classic.bind(work, len(b), x, r, p, q, inverse, rho, 0.0)
        for _ in range(ITERATIONS):
            product()
            rest()
        return x, ITERATIONS

    solves = {}
    for name, product in products.items():
        # Two OpenMP runtimes would spin against each other.
        openmp = mkl.openmp_library() if name.startswith("MKL") else None
        work = classic.library(b.dtype, openmp=openmp).cg_vector_work
        solves[name] = functools.partial(solve, product, work)

    def seconds(name):
        time.sleep(PAUSE)
        return min(timed(solves[name])[1] for _ in range(2))

    time.sleep(BLAS_SPIN)
    best = min(solves, key=seconds)
    return best, solves[best]


def iteration_row(name, matrix, solver, budget, rounds):
    op, b = sparsepath.tune(matrix, budget=budget), random_like(matrix, matrix.shape[0])
    options = {"rtol": 0.0, "M": sp.diags_array(1 / matrix.diagonal()), "maxiter": ITERATIONS}
    if solver == "gmres":
        options |= {"restart": RESTART, "maxiter": ITERATIONS // RESTART}
    calls = {
        "ours": functools.partial(getattr(sparsepath.linalg, solver), op, b, **options),
        "SciPy": functools.partial(getattr(scipy.sparse.linalg, solver), matrix, b, **options),
    }
    peer = ""
    if solver == "cg":
        peer, calls["fused C"] = fused_c(matrix, b)
    residuals = {key: np.linalg.norm(b - matrix @ call()[0]) for key, call in calls.items()}
    # BiCGSTAB's residuals are erratic, so rounding alone moves them by a large factor.
    if max(residuals.values()) > 100 * residuals["SciPy"] + 1e-10 * np.linalg.norm(b):
        raise AssertionError(f"the residuals differ on {name}: {residuals}")
    samples = {key: [] for key in calls}
    for key in list(calls) * rounds:
        time.sleep(BLAS_SPIN)
        samples[key].append(race({key: calls[key]}, rounds=1)[key])
    times = {key: median(seconds) for key, seconds in samples.items()}
    ours = times.pop("ours")
    cells = [name, f"{matrix.nnz:,}", solver, f"{ours / ITERATIONS * 1e6:,.1f}", peer]
    return cells, {f"over {key}": seconds / ours for key, seconds in times.items()}


def whole_row(name, matrix, solver, first_run):
    """Each solve has a fresh process and an empty plan cache."""
    options = {"rtol": 1e-8} | ({"restart": RESTART, "maxiter": 20} if solver == "gmres" else {})
    with tempfile.TemporaryDirectory() as folder:
        sp.save_npz(path := Path(folder) / "matrix.npz", matrix, compressed=False)
        caches = ["SPARSEPATH_CACHE_DIR"] + ["NUMBA_CACHE_DIR"] * first_run
        environment = os.environ | dict.fromkeys(caches, folder)

        def run(module):
            command = sys.executable, "-c", WHOLE_SOLVE, path, module, solver, json.dumps(options)
            return map(float, subprocess.check_output(command, env=environment).split())

        (theirs, wanted), (ours, residual) = run("scipy.sparse.linalg"), run("sparsepath.linalg")
    if not residual <= 2 * max(wanted, options["rtol"]):
        raise AssertionError(f"the residual on {name} is {residual}, and SciPy's {wanted}")
    if theirs > LONG_SOLVE:
        ratios = {"over SciPy": theirs / ours}
    else:
        ratios = {"short, allowing 20 ms": (theirs + 0.9 * ALLOWANCE) / ours}
    return [name, f"{matrix.nnz:,}", solver, f"{theirs:.3f}", f"{ours:.3f}"], ratios


def print_table(headings, rows):
    """Rows are (cells, ratios by name). Each kind of ratio gets a column, a mean and a minimum."""
    kinds = list(dict.fromkeys(kind for _, ratios in rows for kind in ratios))

    def line(cells, ratios):
        cells = cells + [""] * (len(headings) - len(cells))
        return cells + [f"{ratios[kind]:.2f}x" if kind in ratios else "" for kind in kinds]

    columns = {kind: [ratios[kind] for _, ratios in rows if kind in ratios] for kind in kinds}
    summaries = [
        ([label], {kind: summary(column) for kind, column in columns.items()})
        for label, summary in (("geometric mean", geometric_mean), ("worst", min))
    ]
    print(tables.markdown(headings + kinds, [line(*row) for row in rows + summaries]), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("table", nargs="?", choices=("iterations", "whole"), default="iterations")
    parser.add_argument("--solver", nargs="+", choices=SOLVERS, default=SOLVERS)
    parser.add_argument("--nonzeros", nargs="*", type=float, default=(5e4, 5e5, 5e6))
    parser.add_argument("--folder", help="its symmetric matrices are measured too")
    parser.add_argument("--budget", type=float, help="seconds of search for each matrix")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--first-run", action="store_true", help="with Numba's cache empty")
    given = parser.parse_args()
    matrices = list(definite_matrices(given.nonzeros, given.folder))
    for solver in given.solver:
        if given.table == "whole":
            headings = ["SciPy, s", "Ours, s"]
            rows = [whole_row(*each, solver, given.first_run) for each in matrices]
        else:
            headings = ["Iteration, us", "Product of fused C"]
            rows = [iteration_row(*each, solver, given.budget, given.rounds) for each in matrices]
        print_table(["Matrix", "Nonzeros", "Solver", *headings], rows)


if __name__ == "__main__":
    main()
