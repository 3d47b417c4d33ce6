"""The CUDA peers: cuSPARSE's formats, with descriptors, buffers and preprocessing kept."""

import sys
from ctypes import byref, c_int, c_size_t, c_void_p

import numpy as np

from benchmarks.method import checker, race, timed
from sparsepath.kernels.cuda import cusparse
from sparsepath.kernels.cuda.cusparse import NON_TRANSPOSE, SpMV, invoke, pointer

CSR_ALG1, CSR_ALG2, COO_ALG1, SELL_ALG1 = 2, 3, 1, 5
SLICE = 32
SPMV_OP_VERSION = 12908
"""The release whose cusparse.h this follows. The experimental calls differ between releases."""


def sliced_ell(gpu, matrix, x, y):
    """None where padding would quadruple the matrix."""
    lengths = np.diff(matrix.indptr)
    widths = np.maximum.reduceat(lengths, np.arange(0, len(lengths), SLICE))
    starts = np.append(0, np.cumsum(widths, dtype=np.int64) * SLICE)
    if starts[-1] > min(4 * matrix.nnz, 2**31 - 1):
        return None
    rows = np.repeat(np.arange(len(lengths)), lengths)
    slots = starts[rows // SLICE] + (np.arange(matrix.nnz) - matrix.indptr[rows]) * SLICE
    slots += rows % SLICE
    columns, values = np.full(starts[-1], -1, np.int32), np.zeros(starts[-1], matrix.dtype)
    columns[slots], values[slots] = matrix.indices, matrix.data
    sizes = (*matrix.shape, matrix.nnz, int(starts[-1]), SLICE)
    arrays = starts.astype(np.int32), columns, values
    return SpMV(gpu, "SlicedEll", sizes, arrays, x, y, SELL_ALG1)


def coo(gpu, matrix, x, y):
    entries = matrix.tocoo()
    arrays = entries.row, entries.col, entries.data
    return SpMV(gpu, "Coo", (*matrix.shape, matrix.nnz), arrays, x, y, COO_ALG1)


def spmv_op(gpu, matrix, x, y):
    """None where the toolkit is older."""
    csr, version = cusparse.csr_product(gpu, matrix, x, y), c_int()
    invoke("GetVersion", csr.handle, byref(version))
    if version.value < SPMV_OP_VERSION:
        return None
    operands = NON_TRANSPOSE, csr.matrix, csr.x, csr.y, csr.y, csr.value_type, 0
    size, description, plan = c_size_t(), c_void_p(), c_void_p()
    invoke("SpMVOp_bufferSize", csr.handle, *operands, byref(size))
    buffer = gpu.cupy.empty(max(size.value, 1), np.uint8)
    invoke("SpMVOp_createDescr", csr.handle, byref(description), *operands, pointer(buffer))
    invoke("SpMVOp_createPlan", csr.handle, description, byref(plan), None, c_size_t(0))

    def call(keep_alive=buffer):
        csr.use_current_stream()
        invoke("SpMVOp", csr.handle, plan, csr.one, csr.zero, csr.x, csr.y, csr.y)

    return call


def peers(gpu, matrix, x, y):
    """Checked calls by name, and the seconds that each took to set up."""
    makers = {
        "CSR 1": lambda: cusparse.csr_product(gpu, matrix, x, y, CSR_ALG1),
        "CSR 2": lambda: cusparse.csr_product(gpu, matrix, x, y, CSR_ALG2),
        "COO": lambda: coo(gpu, matrix, x, y),
        "sliced ELL": lambda: sliced_ell(gpu, matrix, x, y),
        "SpMVOp": lambda: spmv_op(gpu, matrix, x, y),
    }
    calls, setup, reference = {}, {}, checker(matrix, x.get())
    for name, make in makers.items():
        try:
            call, seconds = timed(make)
            if call is not None:
                y.fill(0)
                call()
                reference(name, y.get())
                calls[name], setup[name] = call, seconds
        except (RuntimeError, MemoryError) as refusal:
            print(f"{name} is left out: {refusal}", file=sys.stderr)
    return calls, setup


def through_python(cupy, op, matrix, x):
    """Seconds a call as a program sees them: ours, and CuPy's `A @ x`, which is not a peer."""

    def timer(call):
        def seconds_each(calls):
            _, seconds = timed(
                lambda: ([call() is None for _ in range(calls)], stream.synchronize())
            )
            return seconds / calls

        return seconds_each

    stream, calls = cupy.cuda.get_current_stream(), {"ours through Python": lambda: op @ x}
    if cupy.__name__ == "cupy":  # The emulation has no sparse matrices.
        from cupyx.scipy.sparse import csr_matrix

        on_device = csr_matrix(matrix)
        calls["CuPy A @ x"] = lambda: on_device @ x
    return race(calls, rounds=3, timer=timer)
