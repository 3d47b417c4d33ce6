"""Device arrays that are as strict as CuPy's: they never mix with NumPy's, or across devices."""

import operator
import threading
from types import SimpleNamespace

import numpy as np


class Thread(threading.local):
    device = 0
    relaxed = False
    """It may allocate while a graph is being captured in global mode."""

    def __init__(self):
        self.streams = {}


current = Thread()


class ndarray:
    __module__ = "cupy"

    def __init__(self, host, device):
        self._host, self._device = host, device

    def __array__(self, *arguments, **options):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")

    def __getattr__(self, name):
        if name in ("shape", "dtype", "ndim", "size", "nbytes", "itemsize", "strides", "fill"):
            return getattr(self._host, name)
        if name in ("reshape", "view", "swapaxes", "astype"):
            return lambda *given: ndarray(getattr(self._host, name)(*given), self._device)
        raise AttributeError(name)

    @property
    def T(self):
        return ndarray(self._host.T, self._device)

    @property
    def flags(self):
        flags = self._host.flags
        return SimpleNamespace(c_contiguous=flags.c_contiguous, f_contiguous=flags.f_contiguous)

    @property
    def data(self):
        return SimpleNamespace(ptr=self._host.ctypes.data, device_id=self._device)

    def __len__(self):
        return len(self._host)

    def __getitem__(self, index):
        return ndarray(self._host[index], self._device)

    def __setitem__(self, index, value):
        operand(self)[index] = operand(value)

    def _apply(self, function, other):
        if getattr(other, "__array_ufunc__", True) is None:
            return NotImplemented
        return ndarray(function(operand(self), operand(other)), self._device)

    def __add__(self, other):
        return self._apply(operator.add, other)

    def __mul__(self, other):
        return self._apply(operator.mul, other)

    def __matmul__(self, other):
        return self._apply(operator.matmul, other)

    __rmul__ = __mul__

    def get(self):
        return np.array(self._host)

    def set(self, host):
        assert (type(host), host.shape, host.dtype) == (np.ndarray, self.shape, self.dtype)
        self._host[...] = host

    def __dlpack__(self, **arguments):
        return self._host.__dlpack__(**arguments)

    def __dlpack_device__(self):
        return 2, self._device


def operand(value):
    """What a kernel on the current device may compute with."""
    if np.isscalar(value):
        return value
    if not isinstance(value, ndarray):
        raise TypeError(f"Unsupported type {type(value)}")
    if value._device != current.device:
        raise ValueError("The device where the array resides is different from the current device")
    return value._host
