"""A layout on a GPU, and the launching of its kernels."""

import functools
import threading
from typing import Any

import numpy as np

from sparsepath.kernels.backend import Run, panels
from sparsepath.kernels.cuda.device import Gpu
from sparsepath.kernels.cuda.driver import Launch
from sparsepath.kernels.cuda.generator import PANEL_REALS, generate, row_alignment
from sparsepath.layout.parts import Layout, Variant


@functools.lru_cache(maxsize=256)
def _function(gpu: Gpu, source: str) -> Any:
    """Candidates often differ in their arrays alone, so recent code is kept."""
    cuda = gpu.cupy.cuda
    with gpu.setting_up():
        # RawKernel would add -ftz=true, which flushes subnormal float32 values to zero.
        binary, _ = cuda.compiler.compile_using_nvrtc(source, ("--std=c++17",))
        module = cuda.Module()
        module.load(binary)
        return module.get_function("spmv")


class CudaResident:
    def __init__(self, layout: Layout, gpu: Gpu) -> None:
        self.layout, self._gpu = layout, gpu
        with gpu.setting_up():
            self._arrays = {name: gpu.upload(array) for name, array in layout.arrays().items()}

    def refresh_values(self) -> None:
        """On the current stream, so that products which are queued there keep the old values."""
        with self._gpu.entered():
            for name, array in self.layout.value_arrays().items():
                self._arrays[name].set(array)
            self._gpu.cupy.cuda.get_current_stream().synchronize()

    def compile(self, variant: Variant) -> Run:
        gpu, layout, arrays = self._gpu, self.layout, self._arrays
        kernels = {
            panel.start * variant.dtype.itemsize: generate(layout, variant, len(panel))
            for panel in panels(variant, PANEL_REALS)
        }
        functions = [_function(gpu, kernel.source) for kernel in kernels.values()]
        scratch, mine = Scratch(gpu, layout, variant), threading.local()
        dtype, array_type, number = variant.dtype, gpu.cupy.ndarray, gpu.number
        current_device, current_stream = (
            gpu.cupy.cuda.runtime.getDevice,
            gpu.cupy.cuda.get_current_stream,
        )
        x_shape, y_shape = (layout.columns * variant.vectors,), (layout.rows * variant.vectors,)
        x_bytes, y_bytes = x_shape[0] * dtype.itemsize, y_shape[0] * dtype.itemsize
        scalars, alignment = (
            (float, complex) if variant.is_complex else float,
            row_alignment(variant),
        )

        def address(vector: Any, shape: tuple[int]) -> int | None:
            if type(vector) is not array_type or vector.shape != shape or vector.dtype != dtype:
                return None
            data = vector.data
            usable = vector.flags.c_contiguous and data.device_id == number
            return data.ptr if (usable and not data.ptr % alignment) or not shape[0] else None

        def launches() -> list[tuple[int, Launch]]:
            """For this thread: each panel's launch, and the bytes of a row that lie before it."""
            gpu.cupy.cuda.runtime.setDevice(number)  # A new thread has no context yet.
            addresses = [array.data.ptr for array in arrays.values()]
            mine.launches = [
                (skipped, Launch(function.ptr, k.blocks, k.threads, k.overlaps, addresses))
                for (skipped, k), function in zip(kernels.items(), functions, strict=True)
            ]
            return mine.launches

        def run(x: Any, y: Any, alpha: Any, beta: Any) -> bool:
            x_at, y_at = address(x, x_shape), address(y, y_shape)
            if x_at is None or y_at is None or -y_bytes < y_at - x_at < x_bytes:
                return False
            if not (isinstance(alpha, scalars) and isinstance(beta, scalars)):
                return False
            if current_device() != number:
                with gpu.entered():
                    return run(x, y, alpha, beta)
            ready = getattr(mine, "launches", None) or launches()
            stream, factors = current_stream(), (alpha.real, alpha.imag, beta.real, beta.imag)
            partials = scratch.take(stream)
            for skipped, launch in ready if y_bytes else ():
                launch(stream.ptr, x_at + skipped, y_at + skipped, *factors, *partials)
            return True

        return run


class Scratch:
    """Partial sums and their counters, never shared by launches that may run at the same time.

    A launch leaves its counters at zero, so they are cleared only when they are allocated.
    """

    def __init__(self, gpu: Gpu, layout: Layout, variant: Variant) -> None:
        self._gpu, self._rows = gpu, layout.split_rows
        self._bytes = layout.partials * min(variant.row_reals, PANEL_REALS) * variant.real.itemsize
        self._buffers: dict[object, tuple[Any, Any]] = {}

    def take(self, stream: Any) -> tuple[int, int]:
        if not self._rows:
            return 0, 0
        # A graph may be replayed on any stream at any later time, so each captured call has its
        # own. One handle stands for each thread's default stream, so the thread is in the key.
        key = object() if stream.is_capturing() else (stream.ptr, threading.get_ident())
        if key not in self._buffers:
            with self._gpu.setting_up():
                partials = self._gpu.cupy.empty(self._bytes, np.uint8)
                self._buffers[key] = partials, self._gpu.upload(np.zeros(self._rows, np.uint32))
        partials, arrivals = self._buffers[key]
        return partials.data.ptr, arrivals.data.ptr
