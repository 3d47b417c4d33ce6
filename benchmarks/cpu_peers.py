"""The CPU peers: libraries (SciPy, MKL and a threaded CSR loop), and the classic formats."""

import functools
import warnings

import numba
import numpy as np

from benchmarks import classic, mkl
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


def is_library(name):
    """Whether a peer is one of the libraries, and not one of the classic formats in C."""
    return name.startswith(("SciPy", "MKL", "CSR loop"))


def peers(matrix, x, y, transpose=False, avx2=False):
    """Checked calls by name, and the seconds that each took to set up.

    A peer that refuses the matrix is left out. `avx2` builds the classic formats for AVX2.
    """
    product = matrix.T if transpose else matrix
    makers = {}
    if x.ndim == 1 and not transpose:
        makers["CSR loop"] = lambda: threaded_csr(matrix, x, y)
        makers |= classic.makers(matrix, x, y, avx2)
    if mkl.library():
        block = x if x.ndim == 2 else None

        def on_mkl(optimize, symmetric):
            return lambda: mkl.Matrix(matrix, optimize, transpose, block, symmetric).bind(x, y)

        makers["MKL"], makers["MKL optimized"] = on_mkl(False, False), on_mkl(True, False)
        makers["MKL symmetric"] = on_mkl(True, True)
    calls, setup = {"SciPy": lambda: product @ x}, {}
    for name, make in makers.items():
        try:
            call, seconds = timed(make)
            y.fill(np.nan)
            call()
            check(name, product.tocsr(), x, y)
        except ValueError:  # The peer is not meant for this matrix.
            continue
        except Exception as error:
            warnings.warn(f"{name} is left out: {error}", stacklevel=2)
        else:
            calls[name], setup[name] = call, seconds
    return calls, setup
