"""A GPU as a `Backend`."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp

from sparsepath.kernels.backend import Timer
from sparsepath.kernels.cuda import cusparse
from sparsepath.kernels.cuda.device import current_gpu
from sparsepath.kernels.cuda.resident import CudaResident
from sparsepath.layout.parts import Layout
from sparsepath.system.memory import Array

GRAPH_CALLS = 32
"""The most calls in a captured graph. Between two replays the device idles for a moment."""
MOST_BUILDERS = 6
"""More threads than this only wait for the interpreter."""


class CudaBackend:
    baseline_name = "cuSPARSE"

    def __init__(self) -> None:
        self.gpu = current_gpu()
        self.xp, self.device = self.gpu.cupy, self.gpu.describe()
        self.builders = max(1, min(self.device.host_threads // 2, MOST_BUILDERS))

    def load(self, layout: Layout) -> CudaResident:
        """CuPy's OutOfMemoryError is a MemoryError."""
        return CudaResident(layout, self.gpu)

    def entered(self) -> Any:
        return self.gpu.entered()

    def to_device(self, array: Array) -> Any:
        return self.gpu.upload(np.ascontiguousarray(array))

    def to_host(self, array: Any) -> Array:
        return np.asarray(array.get())

    def timer(self, call: Callable[[], Any]) -> Timer:
        """Device time, from replays of a captured graph, which leaves Python's time out."""
        cuda, graphs = self.xp.cuda, {}
        with self.gpu.entered():
            cuda.get_current_stream().synchronize()
            stream, start, stop = cuda.Stream(non_blocking=True), cuda.Event(), cuda.Event()

        def captured(calls: int) -> Any:
            stream.begin_capture()
            try:
                for _ in range(calls):
                    call()
            finally:
                graph = stream.end_capture()
            graph.upload(stream)
            return graph

        def seconds_each(calls: int) -> float:
            size = min(calls, GRAPH_CALLS)
            replays = -(-calls // size)
            with self.gpu.entered(), stream:
                if size not in graphs:
                    graphs[size] = captured(size)
                if replays > 1:  # The device is then busy while the timed replays are queued.
                    graphs[size].launch(stream)
                start.record(stream)
                for _ in range(replays):
                    graphs[size].launch(stream)
                stop.record(stream)
                stop.synchronize()
            return float(cuda.get_elapsed_time(start, stop)) / 1e3 / (replays * size)

        return seconds_each

    def baseline(self, matrix: sp.csr_array, x: Any) -> Callable[[], Any]:
        """Raises MemoryError if cuSPARSE's copy of the matrix does not fit."""
        with self.gpu.setting_up():
            y = self.xp.empty((max(matrix.shape[0], 1), *x.shape[1:]), x.dtype)
            if not matrix.nnz:  # cuSPARSE refuses null arrays.
                return lambda: y.fill(0)
            product = cusparse.csr_product(self.gpu, matrix, x, y)
            product()  # cuSPARSE loads its kernels at the first call, which no graph should hold.
            return product
