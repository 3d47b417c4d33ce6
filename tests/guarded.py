"""Arrays that touch an unreadable page, so that an access outside them ends the process."""

import ctypes
import mmap

import numpy as np

_protect = ctypes.CDLL(None).mprotect
_protect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


def guarded(shape, dtype, at_end=True):
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    inside = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, inside + 2 * mmap.PAGESIZE), np.uint8)
    memory[:] = 0xFF  # NaN, or an index far out of range
    for page in (0, mmap.PAGESIZE + inside):
        assert _protect(memory.ctypes.data + page, mmap.PAGESIZE, 0) == 0
    start = mmap.PAGESIZE + (inside - size) * at_end
    return memory[start : start + size].view(dtype).reshape(shape)


def guarded_copy(array, at_end=True):
    copy = guarded(array.shape, array.dtype, at_end)
    copy[...] = array
    return copy
