"""A stand-in for libcusparse, with the argument lists of cusparse.h, on SciPy."""

import ctypes

import numpy as np
import scipy.sparse as sp

from tests.emulation import cupy

VALUES = {0: "float32", 1: "float64", 4: "complex64", 5: "complex128"}
INDICES = {2: "int32", 3: "int64"}


def _array(pointer, count, dtype):
    memory = (ctypes.c_char * (count * np.dtype(dtype).itemsize)).from_address(pointer.value)
    return np.frombuffer(memory, dtype)


class Library:
    def __init__(self):
        self._objects = [None]

    def _create(self, reference, thing):
        reference._obj.value = len(self._objects)
        self._objects.append(thing)

    def cusparseCreate(self, handle):
        self._create(handle, "handle")

    def cusparseCreateDnVec(self, vector, size, values, type):
        self._create(vector, _array(values, size.value, VALUES[type]))

    def cusparseCreateDnMat(self, block, rows, columns, leading, values, type, order):
        assert (leading.value, order) == (columns.value, 2)
        flat = _array(values, rows.value * columns.value, VALUES[type])
        self._create(block, flat.reshape(rows.value, columns.value))

    def cusparseCreateCsr(
        self, matrix, m, n, nnz, ptr, cols, values, ptr_type, col_type, base, type
    ):
        arrays = (
            _array(values, nnz.value, VALUES[type]),
            _array(cols, nnz.value, INDICES[col_type]),
            _array(ptr, m.value + 1, INDICES[ptr_type]),
        )
        self._create(matrix, sp.csr_array(arrays, shape=(m.value, n.value)))

    def cusparseCreateCoo(self, matrix, m, n, nnz, rows, cols, values, index_type, base, type):
        where = tuple(_array(at, nnz.value, INDICES[index_type]) for at in (rows, cols))
        data = _array(values, nnz.value, VALUES[type])
        self._create(matrix, sp.coo_array((data, where), shape=(m.value, n.value)))

    def cusparseCreateSlicedEll(
        self, matrix, m, n, nnz, size, height, ptr, cols, values, ptr_type, col_type, base, type
    ):
        starts = _array(ptr, -(-m.value // height.value) + 1, INDICES[ptr_type])
        columns, slots = _array(cols, size.value, INDICES[col_type]), np.arange(size.value)
        rows = (np.searchsorted(starts, slots, "right") - 1) * height.value + slots % height.value
        live, data = columns >= 0, _array(values, size.value, VALUES[type])
        entries = data[live], (rows[live], columns[live])
        self._create(matrix, sp.coo_array(entries, shape=(m.value, n.value)))

    def cusparseSpMV_bufferSize(self, handle, op, alpha, a, x, beta, y, type, algorithm, size):
        size._obj.value = 8

    def cusparseSpMV(self, handle, op, alpha, a, x, beta, y, type, algorithm, buffer):
        assert [_array(factor, 1, VALUES[type])[0] for factor in (alpha, beta)] == [1, 0]
        a, x, y = (self._objects[descriptor.value] for descriptor in (a, x, y))
        cupy.get_current_stream().enqueue(lambda: np.copyto(y, a @ x))

    def cusparseSpMM_bufferSize(self, handle, op_a, op_b, *rest):
        self.cusparseSpMV_bufferSize(handle, op_a, *rest)

    def cusparseSpMM(self, handle, op_a, op_b, *rest):
        self.cusparseSpMV(handle, op_a, *rest)

    def cusparseSetStream(self, handle, stream):
        assert (stream.value or 0) == cupy.get_current_stream().ptr

    def cusparseGetVersion(self, handle, version):
        version._obj.value = 12600

    def cusparseDestroy(self, descriptor):
        self._objects[descriptor.value] = None

    cusparseDestroySpMat = cusparseDestroyDnVec = cusparseDestroyDnMat = cusparseDestroy
