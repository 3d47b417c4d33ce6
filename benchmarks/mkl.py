"""MKL's inspector-executor products through ctypes, on a kept handle."""

import ctypes
import functools
import importlib.metadata
import weakref

import numpy as np
import scipy.sparse as sp

NON_TRANSPOSE, TRANSPOSE, ROW_MAJOR, COLUMN_MAJOR = 10, 11, 101, 102
GENERAL, SYMMETRIC, UPPER, NON_UNIT = 20, 21, 41, 50
LETTERS = {"float32": "s", "float64": "d", "complex64": "c", "complex128": "z"}


class Description(ctypes.Structure):
    _fields_ = (("type", ctypes.c_int), ("mode", ctypes.c_int), ("diag", ctypes.c_int))


@functools.cache
def library():
    """The library of the `mkl` package, or None if that is not installed."""
    try:
        return ctypes.CDLL(str(_installed("mkl", "libmkl_rt.so")))
    except importlib.metadata.PackageNotFoundError:
        return None


def openmp_library():
    """The path of the OpenMP runtime that MKL's threads belong to."""
    return _installed("intel-openmp", "libiomp5.so")


def _installed(package, name):
    files = importlib.metadata.files(package)
    return min(file.locate().resolve() for file in files if file.name.startswith(name))


def _check(status):
    if status:
        raise RuntimeError(f"MKL returned status {status}")


def _pointer(array):
    return ctypes.c_void_p(array.ctypes.data)


def _scalar(value, dtype):
    real = np.ctypeslib.as_ctypes_type(np.finfo(dtype).dtype)
    if dtype.kind != "c":
        return real(value)
    pair = type("Complex", (ctypes.Structure,), {"_fields_": (("re", real), ("im", real))})
    return pair(value, 0)


class Matrix:
    """A handle on a copy of a CSR matrix, optimised for one kind of product or not at all."""

    def __init__(self, matrix, optimize, transpose=False, block=None, symmetric=False):
        """With `symmetric`, MKL is given the upper triangle alone."""
        if symmetric and (matrix.shape[0] != matrix.shape[1] or (matrix != matrix.T).nnz):
            raise ValueError("the matrix is not symmetric")
        mkl, self.matrix = library(), sp.triu(matrix, format="csr") if symmetric else matrix.copy()
        self._name = f"mkl_sparse_{LETTERS[matrix.dtype.name]}_"
        self._operation = TRANSPOSE if transpose else NON_TRANSPOSE
        self._description = Description(SYMMETRIC if symmetric else GENERAL, UPPER, NON_UNIT)
        self._handle = handle = ctypes.c_void_p()
        indptr, indices, data = self.matrix.indptr, self.matrix.indices, self.matrix.data
        arrays = map(_pointer, (indptr, indptr[1:], indices, data))
        _check(mkl[self._name + "create_csr"](ctypes.byref(handle), 0, *matrix.shape, *arrays))
        weakref.finalize(self, mkl.mkl_sparse_destroy, handle)
        if not optimize:
            return
        hint = handle, self._operation, self._description
        if block is None:
            _check(mkl.mkl_sparse_set_mv_hint(*hint, 1_000_000))
        else:
            _check(mkl.mkl_sparse_set_mm_hint(*hint, _order(block), block.shape[1], 1_000_000))
        _check(mkl.mkl_sparse_optimize(handle))

    def bind(self, x, y):
        """A call of y = A x with every argument converted beforehand."""
        one, zero = (_scalar(value, self.matrix.dtype) for value in (1, 0))
        head = self._operation, one, self._handle, self._description
        if x.ndim == 1:
            name, tail = "mv", (_pointer(x), zero, _pointer(y))
        else:
            lead_x, lead_y = (max(a.strides) // a.itemsize for a in (x, y))
            name, tail = (
                "mm",
                (_order(x), _pointer(x), x.shape[1], lead_x, zero, _pointer(y), lead_y),
            )
        call = functools.partial(library()[self._name + name], *head, *tail)
        call.keeps = self, x, y
        return call


def _order(block):
    return ROW_MAJOR if block.flags.c_contiguous else COLUMN_MAJOR
