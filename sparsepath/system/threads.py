"""How many cores there are, and sharing a long pass over arrays among short-lived threads."""

import contextlib
import contextvars
import functools
import math
import os
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from sparsepath.system.cgroups import cpu_quota

LEAST_WORK = 2**20
"""Numbers that a thread must get before starting it pays."""
MOST_SLICES = 16
"""More threads than this only wait for memory."""
MAX_THREADS = 1024

CPU_FOLDER = Path("/sys/devices/system/cpu")


def usable_cores() -> int:
    """The physical cores that this process may run on, within its container's CPU quota."""
    affinity = frozenset(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else None
    return _count_cores(affinity)


@functools.cache
def _count_cores(cpus: frozenset[int] | None) -> int:
    """Two spinning threads on one core would share its caches and its arithmetic."""
    if cpus is None:
        import psutil

        return psutil.cpu_count(logical=False) or os.cpu_count() or 1
    try:
        siblings = (CPU_FOLDER / f"cpu{cpu}/topology/thread_siblings_list" for cpu in cpus)
        cores = len({file.read_bytes() for file in siblings})
    except OSError:
        cores = len(cpus)
    return math.ceil(min(cores, cpu_quota()))


def default_threads() -> int:
    """The cores that this process may use, capped by OMP_NUM_THREADS."""
    cap = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    cores = min(usable_cores(), MAX_THREADS)
    return min(cores, int(cap)) if cap.isdecimal() and int(cap) else cores


class Task[Item]:
    """A call on a thread of its own. Unlike an executor, it works after the main script ends."""

    def __init__(self, work: Callable[..., Item], *arguments: Any) -> None:
        self._error: BaseException | None = None
        self._done = threading.Event()
        context = contextvars.copy_context()  # It holds NumPy's error settings.
        try:
            threading.Thread(target=context.run, args=(self._run, work, arguments)).start()
        except RuntimeError:  # The process may have no more threads, or is shutting down.
            self._run(work, arguments)

    def _run(self, work: Callable[..., Item], arguments: tuple[Any, ...]) -> None:
        try:
            self._value = work(*arguments)
        except BaseException as error:
            self._error = error
        self._done.set()

    def wait(self) -> None:
        """Ctrl-C is raised once the call has ended, so that no write comes after it."""
        try:
            self._done.wait()
        finally:
            self._done.wait()

    def result(self) -> Item:
        self.wait()
        if self._error is not None:
            raise self._error
        return self._value


def in_slices[Item](
    work: Callable[[slice], Item], count: int, threads: int, size: int | None = None
) -> list[Item]:
    """`work` on even slices of `range(count)`, which stand for `size` numbers in all.

    It must release the GIL, as NumPy's loops and `nogil` Numba functions do.
    """
    shares = max(1, min(threads, MOST_SLICES, count, (size or count) // LEAST_WORK))
    if shares == 1:
        return [work(slice(0, count))]
    slices = [slice(count * at // shares, count * (at + 1) // shares) for at in range(shares)]
    with contextlib.ExitStack() as waits:
        tasks = []
        for at in slices[1:]:
            tasks.append(Task(work, at))
            waits.callback(tasks[-1].wait)
        return [work(slices[0]), *(task.result() for task in tasks)]


def copy_into(target: Any, source: Any, threads: int) -> None:
    """`target[...] = source`, for arrays of one shape."""

    def copy(at: slice) -> None:
        target[at] = source[at]

    in_slices(copy, len(target), threads, target.size)
