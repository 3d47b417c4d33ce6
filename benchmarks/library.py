"""The library's other features on the CPU, each beside SciPy and MKL."""

import os
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import scipy.io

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


def measure(matrix):
    """`matrix` is symmetric positive definite."""
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.dict(os.environ, SPARSEPATH_CACHE_DIR=folder),
    ):
        op = sparsepath.tune(matrix)
        for dtype, factor in (
            ("float64", 1),
            ("float32", 1),
            ("complex128", 1 + 2j),
            ("complex64", 1 + 2j),
        ):
            other = (matrix * factor).astype(dtype)
            yield _product(dtype, sparsepath.tune(other, budget=0), other)
        other = matrix.multiply(np.arange(1.0, matrix.shape[1] + 1)).tocsr()
        unsymmetric = sparsepath.tune(other, budget=0)
        yield _product("op.T, unsymmetric", unsymmetric.T, other, True)
        del other, unsymmetric
        yield _update(op, matrix)
        x = np.ones(matrix.shape[1])
        times = race({"ours": lambda: sparsepath.tune(matrix), "SciPy": lambda: matrix @ x}, 1)
        yield _row("cache hit", times, note=f"{times['ours'] / times['SciPy']:.0f} SciPy products")
        yield _reading(matrix, folder)
