"""Finding CuPy and a GPU, and describing one as a `Device`."""

import re
from types import ModuleType

from sparsepath.kernels.backend import DeviceError
from sparsepath.system.device import Device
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


def current_device(cupy: ModuleType) -> Device:
    properties = cupy.cuda.runtime.getDeviceProperties(cupy.cuda.runtime.getDevice())
    return describe(
        f"sm_{properties['major']}{properties['minor']}",
        properties["name"].decode(),
        properties["multiProcessorCount"],
        properties["l2CacheSize"],
    )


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
