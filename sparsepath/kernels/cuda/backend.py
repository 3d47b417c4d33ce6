"""A GPU as a `Backend`."""

import threading
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp

from sparsepath.kernels.backend import Run, Timer
from sparsepath.kernels.cuda import cusparse
from sparsepath.kernels.cuda.device import current_device, load_cupy
from sparsepath.kernels.cuda.generator import generate
from sparsepath.layout.parts import Layout, Variant
from sparsepath.system.memory import Array

GRAPH_CALLS = 16
"""Calls in the captured graph whose replays are timed."""


class CudaResident:
    def __init__(self, layout: Layout, cupy: Any) -> None:
        self.layout, self._cupy = layout, cupy
        self._device_id = cupy.cuda.runtime.getDevice()
        self._arrays = {name: cupy.asarray(array) for name, array in layout.arrays().items()}
        cupy.cuda.get_current_stream().synchronize()  # Any stream may use the arrays from now on.

    def refresh_values(self) -> None:
        for part in self.layout.parts():
            for name in {"values", "table", "live"} & part.fields.arrays.keys():
                self._arrays[f"{part.fields.prefix}_{name}"].set(part.fields.arrays[name])
        self._cupy.cuda.get_current_stream().synchronize()

    def compile(self, variant: Variant) -> Run:
        cupy, layout, kernel = self._cupy, self.layout, generate(self.layout, variant)
        # RawKernel would add -ftz=true, which flushes subnormal float32 values to zero.
        binary, _ = cupy.cuda.compiler.compile_using_nvrtc(kernel.source, ("--std=c++17",))
        module = cupy.cuda.Module()
        module.load(binary)
        launch, grid, block = module.get_function("spmv"), (kernel.blocks,), (kernel.threads,)

        arrays, scratch = tuple(self._arrays.values()), Scratch(cupy, layout, variant)
        dtype, device_id, array_type = variant.dtype, self._device_id, cupy.ndarray
        x_shape, y_shape = (layout.columns * variant.vectors,), (layout.rows * variant.vectors,)
        x_bytes, y_bytes = x_shape[0] * dtype.itemsize, y_shape[0] * dtype.itemsize
        scalars = (float, complex) if variant.is_complex else float

        def usable(vector: Any, shape: tuple[int]) -> bool:
            return bool(
                type(vector) is array_type
                and vector.shape == shape
                and vector.dtype == dtype
                and vector.flags.c_contiguous
                and (vector.data.device_id == device_id or not shape[0])
            )

        def run(x: Any, y: Any, alpha: Any, beta: Any) -> bool:
            if not (usable(x, x_shape) and usable(y, y_shape)):
                return False
            overlap = -y_bytes < y.data.ptr - x.data.ptr < x_bytes
            if overlap or not (isinstance(alpha, scalars) and isinstance(beta, scalars)):
                return False
            factors = alpha.real, alpha.imag, beta.real, beta.imag
            launch(grid, block, (x, y, *factors, *scratch.take(), *arrays))
            return True

        return run


class Scratch:
    """Partial sums and their counters, never shared by launches that may run at the same time."""

    def __init__(self, cupy: Any, layout: Layout, variant: Variant) -> None:
        self._cupy, self._rows = cupy, layout.split_rows
        self._bytes = layout.partials * variant.vectors * variant.dtype.itemsize
        self._by_stream: dict[tuple[int, int], tuple[Any, Any]] = {}
        self._captured: list[tuple[Any, Any]] = []

    def take(self) -> tuple[Any, Any]:
        if not self._rows:
            return np.uint64(0), np.uint64(0)
        stream = self._cupy.cuda.get_current_stream()
        if stream.is_capturing():  # A graph may be replayed on any stream, at any later time.
            self._captured.append(buffers := self._allocate())
            return buffers
        key = stream.ptr, threading.get_ident()  # One handle stands for each thread's own stream.
        if key not in self._by_stream:
            self._by_stream[key] = self._allocate()
        return self._by_stream[key]

    def _allocate(self) -> tuple[Any, Any]:
        return self._cupy.empty(self._bytes, np.uint8), self._cupy.zeros(self._rows, np.uint32)


class CudaBackend:
    baseline_name = "cuSPARSE"

    def __init__(self) -> None:
        self.xp = load_cupy()
        self.device = current_device(self.xp)

    def load(self, layout: Layout) -> CudaResident:
        """CuPy's OutOfMemoryError is a MemoryError."""
        return CudaResident(layout, self.xp)

    def to_host(self, array: Any) -> Array:
        return np.asarray(array.get())

    def timer(self, call: Callable[[], Any]) -> Timer:
        """Device time, from replays of a captured graph, which leaves Python's time out."""
        cuda = self.xp.cuda
        cuda.get_current_stream().synchronize()
        with cuda.Stream(non_blocking=True) as stream:
            call()
            stream.synchronize()
            stream.begin_capture()
            try:
                for _ in range(GRAPH_CALLS):
                    call()
            finally:
                graph = stream.end_capture()

        def seconds_each(calls: int, keep_alive: Any = call) -> float:
            replays, start, stop = -(-calls // GRAPH_CALLS), cuda.Event(), cuda.Event()
            graph.launch(stream)  # The device is then busy while the timed replays are queued.
            start.record(stream)
            for _ in range(replays):
                graph.launch(stream)
            stop.record(stream)
            stop.synchronize()
            return float(cuda.get_elapsed_time(start, stop)) / 1e3 / (replays * GRAPH_CALLS)

        return seconds_each

    def baseline(self, matrix: sp.csr_array, x: Any) -> Callable[[], Any]:
        if not matrix.nnz:  # cuSPARSE refuses null arrays.
            y = self.xp.empty(max(matrix.shape[0], 1), matrix.dtype)
            return lambda: y.fill(0)
        return cusparse.csr_product(self.xp, matrix, x, self.xp.empty(matrix.shape[0], x.dtype))
