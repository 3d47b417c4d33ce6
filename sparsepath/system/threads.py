"""How many cores there are, and sharing a long pass over arrays among short-lived threads."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

Item = TypeVar("Item")

LEAST_WORK = 2**20
"""Numbers that a thread must get before starting it pays."""
MOST_THREADS = 16
MAX_THREADS = 1024


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def default_threads() -> int:
    """The cores that this process may use, capped by OMP_NUM_THREADS."""
    cap = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    cores = min(usable_cores(), MAX_THREADS)
    return min(cores, int(cap)) if cap.isdecimal() and int(cap) else cores


def in_slices(
    work: Callable[[slice], Item], count: int, threads: int, size: int | None = None
) -> list[Item]:
    """`work` on even slices of `range(count)`, which stand for `size` numbers in all.

    It must release the GIL, as NumPy's loops and `nogil` Numba functions do.
    """
    shares = max(1, min(threads, MOST_THREADS, count, (size or count) // LEAST_WORK))
    if shares == 1:
        return [work(slice(0, count))]
    slices = [slice(count * at // shares, count * (at + 1) // shares) for at in range(shares)]
    with ThreadPoolExecutor(shares) as pool:
        return list(pool.map(work, slices))


def copy_into(target: Any, source: Any, threads: int) -> None:
    """`target[...] = source`, for arrays of one shape."""

    def copy(at: slice) -> None:
        target[at] = source[at]

    in_slices(copy, len(target), threads, target.size)
