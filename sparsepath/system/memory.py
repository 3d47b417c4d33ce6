"""How much memory is free, and arrays that lie well in it."""

import ctypes
import mmap
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from sparsepath.system.cgroups import memory_limit

Array = NDArray[Any]

HUGE_PAGE = 2**21


def allocate(count: int, dtype: DTypeLike) -> Array:
    """An uninitialised array on a cache line, and on huge pages if it fills much of one.

    Huge pages keep the hardware prefetcher going and spread an array evenly over the cache's sets.
    """
    size = count * np.dtype(dtype).itemsize
    if size >= HUGE_PAGE // 4 and hasattr(mmap, "MADV_HUGEPAGE"):
        # NumPy asks for huge pages from 4 MiB on. Pages that are never touched cost nothing.
        alignment, spare = HUGE_PAGE, 2 * HUGE_PAGE
    else:
        alignment, spare = 64, 64
    memory = np.empty(size + spare, np.uint8)
    skipped = -memory.ctypes.data % alignment
    return memory[skipped : skipped + size].view(dtype)


def lies_on_huge_pages(array: Array) -> bool:
    """Whether it is as a large array from `allocate` would be, so that a copy gains nothing."""
    return array.ndim == 1 and array.flags.carray and array.ctypes.data % HUGE_PAGE == 0


def on_small_pages(array: Array) -> Array:
    """Take back NumPy's request for huge pages, for an array that has not been written yet.

    A virtual machine returns free huge pages to its host, and fetching them again takes five times
    as long as filling small ones. That is too much where nobody knows if the array will be reused.
    """
    if array.nbytes >= 2 * HUGE_PAGE and hasattr(mmap, "MADV_NOHUGEPAGE"):
        skipped = -array.ctypes.data % mmap.PAGESIZE
        start, size = array.ctypes.data + skipped, array.nbytes - skipped
        ctypes.CDLL(None).madvise(
            ctypes.c_void_p(start), ctypes.c_size_t(size), mmap.MADV_NOHUGEPAGE
        )
    return array


def check_memory(needed: int, what: str) -> None:
    """Raise MemoryError if `needed` bytes are not free now."""
    if needed < 2**24:  # Asking the system costs more than so small an allocation.
        return
    import psutil

    process = psutil.Process()
    used = process.memory_info()
    free = min(psutil.virtual_memory().available, memory_limit() - used.rss)
    if hasattr(psutil, "RLIMIT_AS") and (addresses := process.rlimit(psutil.RLIMIT_AS)[0]) >= 0:
        free = min(free, addresses - used.vms)  # Some clusters limit a job with `ulimit -v`.
    free = max(free, 0)
    if needed > free:
        raise MemoryError(
            f"{what} needs {needed / 2**30:,.1f} GiB of memory and {free / 2**30:,.1f} GiB is free"
        )


def words(values: Array) -> Array:
    """The bits of each value, as a row of one or two unsigned words."""
    size = min(values.itemsize, 8)
    return values.view(f"u{size}").reshape(len(values), values.itemsize // size)


def same_bits(left: Array, right: Array) -> bool:
    return bool(np.array_equal(words(left), words(right)))
