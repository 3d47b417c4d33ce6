"""SELL-8 and BSR: the arrays that classic.c multiplies by, and its compilation."""

import ctypes
import functools
import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from sparsepath.system.memory import allocate
from sparsepath.system.threads import default_threads

SLICE = 8
WINDOWS, BLOCK_SIZES = (1, 256, 8192), (2, 3, 4)
MOST_FILL = 3
"""A format that would store more than this many numbers for each nonzero cannot win."""
C_TYPES = {"float32": "float", "float64": "double"}


@functools.cache
def library(dtype, avx2=False, openmp=None):
    """classic.c for this machine or for AVX2, on GCC's OpenMP or on the library `openmp`."""
    if dtype.name not in C_TYPES:
        raise ValueError(f"there is no C kernel for {dtype}")
    target = ["-march=x86-64-v3", "-mtune=native"] if avx2 else ["-march=native"]
    flags = ["-O3", "-fopenmp", "-shared", "-fPIC", f"-DREAL={C_TYPES[dtype.name]}", *target]
    linked = [openmp, f"-Wl,-rpath,{openmp.parent}"] if openmp else []
    with tempfile.TemporaryDirectory() as folder:
        source, output = Path(__file__).with_suffix(".c"), Path(folder) / "classic.so"
        compiler = os.environ.get("CC", "cc")
        subprocess.run([compiler, *flags, source, *linked, "-o", output], check=True)
        return ctypes.CDLL(str(output), os.RTLD_DEEPBIND)  # It keeps to its own OpenMP.


def bind(function, *fields):
    """A call of `function` on a structure of these integers, floats and arrays, in this order."""
    words = [field.ctypes.data if isinstance(field, np.ndarray) else field for field in fields]
    kinds = [("", "f8" if isinstance(word, float) else "i8") for word in words]
    structure = np.array(tuple(words), kinds)
    call = functools.partial(function, ctypes.c_void_p(structure.ctypes.data))
    call.keeps = structure, fields
    return call


def sell(matrix, x, y, window, avx2=False):
    """Rows are sorted by length within windows, and each slice of eight is stored by steps."""
    rows, lengths = matrix.shape[0], np.diff(matrix.indptr)
    order = np.lexsort((-lengths, np.arange(rows) // window))
    widths = np.maximum.reduceat(lengths[order], np.arange(0, rows, SLICE))
    starts = np.append(0, np.cumsum(widths, dtype=np.int64)) * SLICE
    _check_fill(starts[-1], matrix)
    lanes = np.argsort(order)
    first_slots = starts[lanes // SLICE] + lanes % SLICE
    slots = np.repeat(first_slots - SLICE * matrix.indptr[:-1].astype(np.int64), lengths)
    slots += SLICE * np.arange(matrix.nnz)
    columns, values = _zeros(starts[-1], np.int32), _zeros(starts[-1], matrix.dtype)
    columns[slots], values[slots] = matrix.indices, matrix.data
    order = order.astype(np.int32) if window > 1 else 0
    return _product(library(matrix.dtype, avx2).sell, starts, columns, order, values, x, y)


def bsr(matrix, x, y, size, avx2=False):
    if matrix.shape[0] % size or matrix.shape[1] % size:
        raise ValueError(f"the shape is no multiple of {size}")
    blocks = matrix.tobsr((size, size))
    _check_fill(blocks.data.size, matrix)
    blocks.sort_indices()
    values = _zeros(blocks.data.size + 1, matrix.dtype)
    values[:-1] = blocks.data.transpose(0, 2, 1).ravel()
    starts, columns = blocks.indptr.astype(np.int64), blocks.indices.astype(np.int32)
    return _product(library(matrix.dtype, avx2)[f"bsr{size}"], starts, columns, 0, values, x, y)


def makers(matrix, x, y, avx2=False):
    """For each format's name, a function that sets up its call of y = A x."""
    return {
        f"SELL-8-{window}": functools.partial(sell, matrix, x, y, window, avx2)
        for window in WINDOWS
    } | {f"BSR {size}": functools.partial(bsr, matrix, x, y, size, avx2) for size in BLOCK_SIZES}


def _check_fill(stored, matrix):
    if stored > MOST_FILL * matrix.nnz:
        raise ValueError(f"it would store {stored / matrix.nnz:.1f} numbers for each nonzero")


def _zeros(count, dtype):
    """On huge pages, as our own arrays are."""
    array = allocate(int(count), dtype)
    array.fill(0)
    return array


def _product(function, starts, columns, order, values, x, y):
    threads = default_threads()
    work = starts + np.arange(len(starts))
    shares = np.searchsorted(work, np.linspace(0, work[-1], threads + 1))
    return bind(function, threads, len(y), shares, starts, columns, order, values, x, y)
