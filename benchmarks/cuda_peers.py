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


def in_programs(backend, op, matrix, x, ours, best_peer):
    """Our speed over a rival's, in two settings that are nearer to a program than a bare replay.

    Successive launches of ours overlap, which a kernel in between mostly prevents. So each product
    is followed by a tiny one, whose own time is taken off.
    """
    cupy = backend.xp
    if cupy.__name__ != "cupy":  # The emulation has neither ufuncs nor sparse matrices.
        return {}
    from cupyx.scipy.sparse import csr_matrix

    tiny, stream, on_device = cupy.zeros(1000), cupy.cuda.get_current_stream(), csr_matrix(matrix)

    def other_kernel():
        cupy.add(tiny, tiny, out=tiny)

    def host_timer(call):
        def seconds_each(calls):
            _, seconds = timed(
                lambda: ([call() is None for _ in range(calls)], stream.synchronize())
            )
            return seconds / calls

        return seconds_each

    other_kernel()
    mixed = {
        "ours": lambda: (ours(), other_kernel()),
        "peer": lambda: (best_peer(), other_kernel()),
    }
    times = race(mixed | {"alone": other_kernel}, rounds=3, timer=backend.timer)
    called = race({"ours": lambda: op @ x, "CuPy": lambda: on_device @ x}, 3, host_timer)
    return {
        "the best peer, between other kernels": (times["peer"] - times["alone"])
        / (times["ours"] - times["alone"]),
        "CuPy's A @ x, from Python": called["CuPy"] / called["ours"],
    }
