"""A stand-in for the `cupy` module. Device memory is host memory between guard pages."""

import ctypes
import functools
import itertools
import subprocess
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from sparsepath.kernels.cuda.driver import CALL, CAPTURE_MODE_RELAXED
from tests.emulation.arrays import current, ndarray
from tests.guarded import guarded

FOLDER = Path(__file__).parent
COMPILER = [
    "g++",
    "-std=c++17",
    "-w",
    "-fno-gnu-unique",
    "-fsanitize=alignment",
    "-fsanitize-undefined-trap-on-error",
    f"-I{FOLDER}",
]


_numbers, _functions, _streams = itertools.count(1), {}, {}
_capturing_globally = set()


def _check_not_capturing():
    assert current.relaxed or not _capturing_globally, "not permitted while capturing"


def empty(shape, dtype, order="C"):
    assert order == "C"
    _check_not_capturing()
    return ndarray(guarded(shape, dtype), current.device)


def zeros(shape, dtype):
    array = empty(shape, dtype)
    get_current_stream().enqueue(lambda: array.fill(0))
    return array


def asarray(array):
    if isinstance(array, ndarray) and array.data.device_id == current.device:
        return array
    host = array.get() if isinstance(array, ndarray) else np.asarray(array)
    result = empty(host.shape, host.dtype)
    result.set(host)
    return result


def copyto(target, source):
    get_current_stream().enqueue(lambda: target.set(source.get()))


def from_dlpack(tensor):
    return ndarray(np.from_dlpack(tensor), tensor.__dlpack_device__()[1])


def shares_memory(left, right):
    return np.shares_memory(left._host, right._host)


may_share_memory = shares_memory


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
        _check_not_capturing()
        self._launch, self._device = library.launch, current.device
        self._launch.restype = ctypes.c_bool

    def get_function(self, name):
        _functions[number := next(_numbers)] = self
        return SimpleNamespace(ptr=number)


class Driver:
    """A stand-in for libcuda."""

    @staticmethod
    def cuLaunchKernelEx(config, function, places, extra):
        module, config = _functions[function.value], config._obj
        stream = _streams[config.stream]
        if not module._device == stream.device == current.device:
            return 400  # CUDA_ERROR_INVALID_HANDLE
        # Like a real launch, this copies the addresses and does not keep the arrays alive.
        values = [ctypes.c_uint64(ctypes.c_uint64.from_address(at).value) for at in places]
        assert len(values) >= CALL.size // 8
        geometry = config.grid[0], config.block[0]

        def run():
            pointers = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
            assert module._launch(*geometry, pointers), "threads missed a shuffle or a barrier"

        stream.enqueue(run)
        return 0

    @staticmethod
    def cuThreadExchangeStreamCaptureMode(mode):
        wanted = mode._obj.value == CAPTURE_MODE_RELAXED
        mode._obj.value, current.relaxed = CAPTURE_MODE_RELAXED * current.relaxed, wanted


class Device:
    def __init__(self, number):
        self._number = number

    def __enter__(self):
        self._outer, current.device = current.device, self._number

    def __exit__(self, *error):
        current.device = self._outer


class Graph(list):
    def launch(self, stream=None):
        for work in self:
            work()

    def upload(self, stream):
        pass


class Stream:
    def __init__(self, non_blocking=False):
        self.ptr, self.device, self._captured = next(_numbers), current.device, None
        _streams[self.ptr] = self

    def __enter__(self):
        current.streams.setdefault(self.device, []).append(self)
        return self

    def __exit__(self, *error):
        current.streams[self.device].pop()

    def enqueue(self, work):
        self._captured.append(work) if self.is_capturing() else work()

    def is_capturing(self):
        return self._captured is not None

    def begin_capture(self, mode=CAPTURE_MODE_RELAXED):
        self._captured = Graph()
        _capturing_globally.update([self] if mode == cuda.runtime.streamCaptureModeGlobal else [])

    def end_capture(self):
        _capturing_globally.discard(self)
        graph, self._captured = self._captured, None
        return graph

    def synchronize(self):
        _check_not_capturing()
        assert not self.is_capturing(), "a capturing stream cannot be synchronised"


class Event:
    def record(self, stream):
        self.milliseconds = time.perf_counter() * 1e3

    def synchronize(self):
        pass


@functools.cache
def _default_stream(device):
    return Stream()


def get_current_stream():
    return (current.streams.get(current.device) or [_default_stream(current.device)])[-1]


_PROPERTIES = {
    "name": b"Emulated GPU",
    "major": 9,
    "minor": 0,
    "multiProcessorCount": 4,
    "l2CacheSize": 2**22,
}
cuda = SimpleNamespace(
    Device=Device,
    Event=Event,
    Module=Module,
    Stream=Stream,
    compiler=SimpleNamespace(compile_using_nvrtc=_compile),
    get_current_stream=get_current_stream,
    get_elapsed_time=lambda start, stop: stop.milliseconds - start.milliseconds,
    runtime=SimpleNamespace(
        getDevice=lambda: current.device,
        setDevice=lambda number: setattr(current, "device", number),
        streamCaptureModeGlobal=0,
        getDeviceCount=lambda: 2,
        getDeviceProperties=lambda device: _PROPERTIES,
    ),
)
