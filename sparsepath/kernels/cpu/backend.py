"""The CPU as a `Backend`."""

import contextlib
import time
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np
import scipy.sparse as sp

from sparsepath.kernels.backend import Run, Timer
from sparsepath.kernels.cpu.program import compile_layout
from sparsepath.kernels.cpu.runtime import runtime
from sparsepath.layout.parts import Layout, Variant
from sparsepath.system.device import Device
from sparsepath.system.memory import Array


@dataclass
class CpuResident:
    layout: Layout

    def compile(self, variant: Variant) -> Run:
        return compile_layout(self.layout, variant)

    def refresh_values(self) -> None:
        """Kernels read the layout's own arrays."""


class CpuBackend:
    xp: ModuleType = np
    baseline_name = "SciPy"
    builders = 1
    entered = contextlib.nullcontext

    def __init__(self, device: Device) -> None:
        self.device = device
        runtime()  # Compiled here, so that no trial pays for it.

    def load(self, layout: Layout) -> CpuResident:
        return CpuResident(layout)

    def to_device(self, array: Array) -> Array:
        return array

    def to_host(self, array: Any) -> Array:
        return np.asarray(array)

    def timer(self, call: Callable[[], Any]) -> Timer:
        def seconds_each(calls: int) -> float:
            start = time.perf_counter()
            for _ in range(calls):
                call()
            return (time.perf_counter() - start) / calls

        return seconds_each

    def baseline(self, matrix: sp.csr_array, x: Any) -> Callable[[], Any]:
        return lambda: matrix @ x
