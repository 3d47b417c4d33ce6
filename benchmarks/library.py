"""The library's other features on the CPU, each beside SciPy and MKL."""

import os
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import scipy.io
from scipy.sparse.linalg import LinearOperator, cg

import sparsepath
from benchmarks import cpu_peers, mkl
from benchmarks.method import check, race, random_like, timed


def _row(feature, times, **more):
    of_mkl = [seconds for name, seconds in times.items() if name.startswith("MKL")]
    peers = {"SciPy": times["SciPy"], "MKL": min(of_mkl, default=None)}
    return {"feature": feature, "ours": times["ours"], **peers, **more}


def _product(feature, op, matrix, transpose=False):
    x = random_like(matrix, op.shape[1])
    y = np.empty(op.shape[0], matrix.dtype)
    check(feature, (matrix.T if transpose else matrix).tocsr(), x, op.matvec(x, out=y))
    calls, _ = cpu_peers.peers(matrix, x, y, transpose)
    return _row(feature, race(calls | {"ours": lambda: op.matvec(x, out=y)}, rounds=5))


def _blocks(feature, op, matrix):
    x, y = random_like(matrix, matrix.shape[1]), np.empty(matrix.shape[0])
    for order in "CF":
        block = random_like(matrix, matrix.shape[1], 8, order=order)
        check(feature, matrix, block, op @ block)
        calls, _ = cpu_peers.peers(matrix, block, np.empty((len(y), 8), order=order))
        ours = {"ours": lambda block=block: op @ block, "one": lambda: op @ x}
        times = race(calls | ours, rounds=5)
        note = f"{8 * times['one'] / times['ours']:.1f}x the speed of 8 products"
        yield _row(f"{feature}, order {order}", times, note=note)


def _update(op, matrix):
    x, new = np.ones(matrix.shape[1]), matrix * 2
    calls = {"ours": lambda: op.update_values(new), "SciPy": lambda: matrix @ x}
    if mkl.library():
        calls["MKL"] = lambda: mkl.Matrix(new, optimize=True)
    times = race(calls, rounds=5)
    op.update_values(matrix)
    note = f"{times['ours'] / times['SciPy']:.1f} SciPy products; MKL makes a new handle"
    return _row("update_values", times, note=note)


def _reading(matrix, folder):
    scipy.io.mmwrite(path := Path(folder, "matrix.mtx"), matrix, symmetry="general")
    readers = {"ours": sparsepath.read_matrix, "SciPy": lambda p: scipy.io.mmread(p).tocsr()}
    times = {name: min(timed(lambda r=r: r(path))[1] for _ in "ab") for name, r in readers.items()}
    return _row("reading a .mtx file", times)


def _solves(op, matrix):
    rhs, steps = random_like(matrix, matrix.shape[0]), []
    operators = {"ours": op, "SciPy": matrix}
    if mkl.library():
        x, y, handle = np.empty(len(rhs)), np.empty(len(rhs)), mkl.Matrix(matrix, optimize=True)
        call = handle.bind(x, y)

        def product(vector):
            x[:] = vector
            call()
            return y

        operators["MKL"] = LinearOperator(matrix.shape, product, dtype=matrix.dtype)
    cg(op, rhs, rtol=1e-8, maxiter=100, callback=steps.append)
    calls = {name: lambda a=a: cg(a, rhs, rtol=1e-8, maxiter=100) for name, a in operators.items()}
    times = {name: min(timed(call)[1] for _ in "abc") for name, call in calls.items()}
    yield _row("CG solve", times, note=f"{len(steps)} iterations")
    _, predicted = timed(
        lambda: cg(sparsepath.tune(matrix, budget=0, cache=False), rhs, rtol=1e-8, maxiter=100)
    )
    yield _row("CG solve with budget=0", times | {"ours": predicted})
    yield _row(
        "CG solve with the search", times | {"ours": times["ours"] + op.result.search_seconds}
    )


def measure(matrix):
    """`matrix` is symmetric positive definite."""
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.dict(os.environ, SPARSEPATH_CACHE_DIR=folder),
    ):
        op = sparsepath.tune(matrix)
        yield _product("float64", op, matrix)
        for dtype, factor in (("float32", 1), ("complex128", 1 + 2j), ("complex64", 1 + 2j)):
            other = (matrix * factor).astype(dtype)
            yield _product(dtype, sparsepath.tune(other), other)
        other = matrix.multiply(np.arange(1.0, matrix.shape[1] + 1)).tocsr()
        unsymmetric = sparsepath.tune(other, cache=False)
        yield _product("op.T, unsymmetric", unsymmetric.T, other, True)
        yield from _blocks("op @ X, unsymmetric", unsymmetric, other)
        del other, unsymmetric
        yield from _blocks("op @ X", op, matrix)
        yield _update(op, matrix)
        x = np.ones(matrix.shape[1])
        times = race({"ours": lambda: sparsepath.tune(matrix), "SciPy": lambda: matrix @ x}, 1)
        yield _row("cache hit", times, note=f"{times['ours'] / times['SciPy']:.0f} SciPy products")
        yield _reading(matrix, folder)
        yield from _solves(op, matrix)
