"""Finding CuPy and a GPU, and describing one as a `Device`."""

import contextlib
import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from sparsepath.kernels.backend import DeviceError
from sparsepath.kernels.cuda.driver import relaxed_capture
from sparsepath.system.device import Device
from sparsepath.system.memory import Array
from sparsepath.system.threads import default_threads


def load_cupy() -> ModuleType:
    try:
        import cupy
    except ImportError:
        raise DeviceError(
            'device="cuda" needs an NVIDIA GPU and CuPy: install the extra "sparsepath[cuda]" '
            '(CUDA 13) or "sparsepath[cuda12]"'
        ) from None
    try:
        problem = None if cupy.cuda.runtime.getDeviceCount() else "there is none"
    except RuntimeError as error:
        problem = str(error)
    if problem:
        raise DeviceError(
            f"CuPy found no usable GPU ({problem}): install an NVIDIA driver for its CUDA version"
        )
    return cupy


@dataclass(frozen=True)
class Gpu:
    """One device, which is entered for all work on it, whichever device the caller has current."""

    cupy: ModuleType
    number: int

    def entered(self) -> Any:
        return self.cupy.cuda.Device(self.number)

    @functools.cached_property
    def _stream(self) -> Any:
        return self.cupy.cuda.Stream(non_blocking=True)

    @contextlib.contextmanager
    def setting_up(self) -> Iterator[None]:
        """For work that no graph may capture, and whose result any stream may use afterwards."""
        with self.entered(), relaxed_capture(), self._stream:
            yield
            self._stream.synchronize()

    def upload(self, array: Array) -> Any:
        """`cupy.asarray` would leave a pinned copy of the array in CuPy's pool."""
        on_device = self.cupy.empty(array.shape, array.dtype)
        on_device.set(array)
        return on_device

    def describe(self) -> Device:
        properties = self.cupy.cuda.runtime.getDeviceProperties(self.number)
        return describe(
            f"sm_{properties['major']}{properties['minor']}",
            properties["name"].decode(),
            properties["multiProcessorCount"],
            properties["l2CacheSize"],
        )


_gpu = functools.cache(Gpu)
"""CuPy pools memory by stream, so a device keeps the one stream on which it is set up."""


def current_gpu() -> Gpu:
    cupy = load_cupy()
    return _gpu(cupy, cupy.cuda.runtime.getDevice())


def has_overlapping_launches(device: Device) -> bool:
    """Whether it has programmatic dependent launch, which came with sm_90."""
    return int(re.sub(r"\D", "", device.architecture)) >= 90


def describe(
    architecture: str, name: str = "GPU", multiprocessors: int = 128, cache_bytes: int = 50 * 2**20
) -> Device:
    """The defaults are a large card's, for predicting a plan without one at hand."""
    if not re.fullmatch(r"sm_\d{2,3}[a-z]?", architecture):
        raise ValueError(f"the architecture must look like sm_90, not {architecture!r}")
    return Device(
        "cuda",
        name,
        multiprocessors,
        0,
        0,
        cache_bytes,
        architecture,
        host_threads=default_threads(),
    )
