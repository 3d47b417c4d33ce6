"""The two calls of CUDA's driver that CuPy does not offer, with the structures of cuda.h."""

import contextlib
import ctypes
import functools
import os
import struct
from collections.abc import Iterator, Sequence
from ctypes import c_int, c_uint, c_uint64, c_void_p

PROGRAMMATIC_STREAM_SERIALIZATION = 6
CAPTURE_MODE_RELAXED = 2

CALL = struct.Struct("2Q4d2Q")
"""The arguments that change from call to call: x, y, alpha, beta, partials and arrivals."""


class Attribute(ctypes.Structure):
    _fields_ = (("id", c_uint64), ("value", c_int * 16))


class Config(ctypes.Structure):
    _fields_ = (
        ("grid", c_uint * 3),
        ("block", c_uint * 3),
        ("shared_bytes", c_uint),
        ("stream", c_void_p),
        ("attributes", ctypes.POINTER(Attribute)),
        ("attribute_count", c_uint),
    )


@functools.cache
def library() -> ctypes.CDLL:
    return ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")


class Launch:
    """A kernel with its arguments laid out once. One thread may use it."""

    def __init__(
        self, function: int, blocks: int, threads: int, overlaps: bool, arrays: Sequence[int]
    ) -> None:
        overlap = ctypes.pointer(Attribute(PROGRAMMATIC_STREAM_SERIALIZATION, (1,)))
        self._config = Config((blocks, 1, 1), (threads, 1, 1), 0, None, overlap, overlaps)
        words = [0] * (CALL.size // 8) + list(arrays)
        self._words = (c_uint64 * len(words))(*words)
        first = ctypes.addressof(self._words)
        places = (c_void_p * len(words))(*range(first, first + 8 * len(words), 8))
        self._launch = functools.partial(
            library().cuLaunchKernelEx, ctypes.byref(self._config), c_void_p(function), places, None
        )

    def __call__(self, stream: int, *call: float) -> None:
        CALL.pack_into(self._words, 0, *call)
        self._config.stream = stream
        if status := self._launch():
            raise RuntimeError(f"cuLaunchKernelEx failed with status {status}")


@contextlib.contextmanager
def relaxed_capture() -> Iterator[None]:
    """Let this thread allocate and load although a graph is being captured in global mode."""
    mode = c_int(CAPTURE_MODE_RELAXED)
    status = library().cuThreadExchangeStreamCaptureMode(ctypes.byref(mode))
    try:
        yield
    finally:
        if not status:
            library().cuThreadExchangeStreamCaptureMode(ctypes.byref(mode))
