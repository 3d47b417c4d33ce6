"""`cusparseSpMV` with its descriptors, buffer and preprocessing kept.

It is called through ctypes because CuPy sets all that up on every call, and refuses cuSPARSE
calls while a graph is being captured.
"""

import ctypes
import functools
import weakref
from collections.abc import Sequence
from ctypes import byref, c_int64, c_size_t, c_void_p
from typing import Any

import numpy as np
import scipy.sparse as sp

from sparsepath.kernels.cuda.device import Gpu

VALUE_TYPES = {"float32": 0, "float64": 1, "complex64": 4, "complex128": 5}
INDEX_TYPES = {"int32": 2, "int64": 3}
DEFAULT_ALGORITHM = NON_TRANSPOSE = BASE_ZERO = 0
ROW_MAJOR = 2


@functools.cache
def library() -> ctypes.CDLL:
    from cuda.pathfinder import load_nvidia_dynamic_lib  # CuPy depends on it.

    return ctypes.CDLL(load_nvidia_dynamic_lib("cusparse").abs_path)


def invoke(name: str, *arguments: Any) -> None:
    status = getattr(library(), f"cusparse{name}")(*arguments)
    if status:
        raise RuntimeError(f"cusparse{name} failed with status {status}")


def pointer(array: Any) -> c_void_p:
    return c_void_p(array.data.ptr)


class SpMV:
    """y = A x on the current stream, for a matrix that `cusparseCreate<format>` describes.

    x and y are vectors, or blocks in C order.
    """

    def __init__(
        self,
        gpu: Gpu,
        format: str,
        sizes: Sequence[int],
        arrays: Sequence[Any],
        x: Any,
        y: Any,
        algorithm: int = DEFAULT_ALGORITHM,
    ) -> None:
        """`arrays` are two host arrays of indices, then the values."""
        self._cupy, self._vectors = gpu.cupy, (x, y)
        self._arrays = [gpu.upload(array) for array in arrays]
        self.value_type = VALUE_TYPES[x.dtype.name]
        index_types = [INDEX_TYPES[array.dtype.name] for array in arrays[: 2 - (format == "Coo")]]
        self.handle = self.create("Create", "Destroy")
        self.matrix = self.create(
            f"Create{format}", "DestroySpMat", *map(c_int64, sizes), *map(pointer, self._arrays),
            *index_types, BASE_ZERO, self.value_type,
        )  # fmt: skip
        self.x, self.y = self._dense(x), self._dense(y)
        self._name, transposes = ("SpMV", 1) if x.ndim == 1 else ("SpMM", 2)
        self._scalars = np.array([[1], [0]], x.dtype)
        self.one, self.zero = (c_void_p(scalar.ctypes.data) for scalar in self._scalars)
        self._arguments: tuple[Any, ...] = (
            self.handle, *[NON_TRANSPOSE] * transposes, self.one, self.matrix, self.x, self.zero,
            self.y, self.value_type, algorithm,
        )  # fmt: skip
        self.use_current_stream()
        size = c_size_t()
        invoke(f"{self._name}_bufferSize", *self._arguments, byref(size))
        self._buffer = gpu.cupy.empty(max(size.value, 1), np.uint8)
        self._arguments += (pointer(self._buffer),)
        if format == "Csr" and hasattr(library(), f"cusparse{self._name}_preprocess"):
            invoke(f"{self._name}_preprocess", *self._arguments)

    def _dense(self, array: Any) -> c_void_p:
        values = pointer(array), self.value_type
        if array.ndim == 1:
            return self.create("CreateDnVec", "DestroyDnVec", c_int64(len(array)), *values)
        sizes = map(c_int64, (*array.shape, array.shape[1]))
        return self.create("CreateDnMat", "DestroyDnMat", *sizes, *values, ROW_MAJOR)

    def create(self, constructor: str, destructor: str, *arguments: Any) -> c_void_p:
        descriptor = c_void_p()
        invoke(constructor, byref(descriptor), *arguments)
        destroy = getattr(library(), f"cusparse{destructor}")
        weakref.finalize(self, destroy, descriptor).atexit = False
        return descriptor

    def use_current_stream(self) -> None:
        invoke("SetStream", self.handle, c_void_p(self._cupy.cuda.get_current_stream().ptr))

    def __call__(self) -> None:
        self.use_current_stream()
        invoke(self._name, *self._arguments)


def csr_product(
    gpu: Gpu, matrix: sp.csr_array, x: Any, y: Any, algorithm: int = DEFAULT_ALGORITHM
) -> SpMV:
    arrays = matrix.indptr, matrix.indices, matrix.data
    return SpMV(gpu, "Csr", (*matrix.shape, matrix.nnz), arrays, x, y, algorithm)
