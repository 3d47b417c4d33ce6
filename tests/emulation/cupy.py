"""A stand-in for the `cupy` module. Device memory is host memory between guard pages."""

import ctypes
import functools
import itertools
import subprocess
import tempfile
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from numpy import may_share_memory, shares_memory  # noqa: F401

from tests.guarded import guarded, guarded_copy

FOLDER = Path(__file__).parent
COMPILER = ["g++", "-std=c++17", "-w", f"-I{FOLDER}"]


class ndarray(np.ndarray):
    __module__ = "cupy"

    @property
    def data(self):
        return SimpleNamespace(ptr=self.ctypes.data, device_id=0)

    def get(self):
        return np.array(self)

    def set(self, host):
        assert (host.shape, host.dtype) == (self.shape, self.dtype)
        self[...] = host

    def __dlpack_device__(self):
        return 2, 0


def empty(shape, dtype):
    return guarded(shape, dtype).view(ndarray)


def zeros(shape, dtype):
    return asarray(np.zeros(shape, dtype))


def asarray(array):
    return array if isinstance(array, ndarray) else guarded_copy(np.asarray(array)).view(ndarray)


def from_dlpack(tensor):
    return np.from_dlpack(tensor).view(ndarray)


def emulated_source(source):
    return f'#include "device.h"\n{source}\nDEFINE_LAUNCH(spmv)\n'


@functools.cache
def _compile(source, options):
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, f"kernel{next(_numbers)}.so")
        command = [*COMPILER, "-shared", "-fPIC", "-xc++", "-", "-o", library]
        subprocess.run(command, input=emulated_source(source), text=True, check=True)
        return ctypes.PyDLL(library), None


class Module:
    def load(self, library):
        self._launch = library.launch
        self._launch.restype = ctypes.c_bool

    def get_function(self, name):
        return self._enqueue

    def _enqueue(self, grid, block, arguments):
        # Like a real launch, this holds addresses and does not keep the arrays alive.
        values = [_argument(value) for value in arguments]

        def run():
            pointers = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
            assert self._launch(*grid, *block, pointers), "threads missed a shuffle or a barrier"

        get_current_stream().enqueue(run)


def _argument(value):
    if isinstance(value, ndarray):
        return ctypes.c_void_p(value.data.ptr)
    return {float: ctypes.c_double, np.float64: ctypes.c_double, np.uint64: ctypes.c_uint64}[
        type(value)
    ](value)


class Stream:
    def __init__(self, non_blocking=False):
        self.ptr, self._captured = next(_numbers), None

    def __enter__(self):
        self._outer, _current.stream = get_current_stream(), self
        return self

    def __exit__(self, *error):
        _current.stream = self._outer

    def enqueue(self, work):
        self._captured.append(work) if self.is_capturing() else work()

    def is_capturing(self):
        return self._captured is not None

    def begin_capture(self):
        self._captured = []

    def end_capture(self):
        captured, self._captured = self._captured, None
        return SimpleNamespace(launch=lambda stream=None: [work() for work in captured])

    def synchronize(self):
        assert not self.is_capturing(), "a capturing stream cannot be synchronised"


class Event:
    def record(self, stream):
        self.milliseconds = time.perf_counter() * 1e3

    def synchronize(self):
        pass


_numbers, _current = itertools.count(), threading.local()
_default_stream = Stream()


def get_current_stream():
    return getattr(_current, "stream", _default_stream)


_PROPERTIES = {
    "name": b"Emulated GPU",
    "major": 9,
    "minor": 0,
    "multiProcessorCount": 4,
    "l2CacheSize": 2**22,
}
cuda = SimpleNamespace(
    Event=Event,
    Module=Module,
    Stream=Stream,
    compiler=SimpleNamespace(compile_using_nvrtc=_compile),
    get_current_stream=get_current_stream,
    get_elapsed_time=lambda start, stop: stop.milliseconds - start.milliseconds,
    runtime=SimpleNamespace(
        getDevice=lambda: 0,
        getDeviceCount=lambda: 1,
        getDeviceProperties=lambda device: _PROPERTIES,
    ),
)
