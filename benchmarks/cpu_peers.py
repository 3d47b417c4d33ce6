"""The CPU peers: SciPy, MKL with and without `optimize`, and a threaded CSR loop."""

import functools

import numba
import numpy as np

from benchmarks import mkl
from benchmarks.method import check, timed


@numba.njit(parallel=True, cache=True, fastmath={"contract", "reassoc"})
def _csr_loop(indptr, indices, data, shares, x, y):
    for share in numba.prange(len(shares) - 1):
        for row in range(shares[share], shares[share + 1]):
            total = y.dtype.type(0)
            for entry in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
                total += data[entry] * x[np.uint64(indices[entry])]
            y[row] = total


def threaded_csr(matrix, x, y):
    """Each thread takes an equal share of the nonzeros."""
    shares = np.searchsorted(matrix.indptr, np.linspace(0, matrix.nnz, numba.get_num_threads() + 1))
    shares[-1] = matrix.shape[0]
    return functools.partial(_csr_loop, matrix.indptr, matrix.indices, matrix.data, shares, x, y)


def peers(matrix, x, y, transpose=False):
    """Checked calls by name, and the seconds that each took to set up."""
    product = matrix.T if transpose else matrix
    makers = {}
    if x.ndim == 1 and not transpose:
        makers["CSR loop"] = lambda: threaded_csr(matrix, x, y)
    if mkl.library():
        block = x if x.ndim == 2 else None
        makers["MKL"] = lambda: mkl.Matrix(matrix, False, transpose, block).bind(x, y)
        makers["MKL optimized"] = lambda: mkl.Matrix(matrix, True, transpose, block).bind(x, y)
    calls, setup = {"SciPy": lambda: product @ x}, {}
    for name, make in makers.items():
        calls[name], setup[name] = timed(make)
        y.fill(np.nan)
        calls[name]()
        check(name, product.tocsr(), x, y)
    return calls, setup
