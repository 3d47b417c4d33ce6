"""Borrowing OpenBLAS's threads while they spin.

After each BLAS call they wait for the next on their cores, for tens of milliseconds and without
yielding, so our own workers get no turn. `gotoblas_pthread(threads, function, arguments, stride)`
runs a function on them. Only builds on POSIX threads have it. It waits for every thread, and one
that it wakes spins afterwards, so we borrow only threads that are on a core already. Linux tells
which are, through their CPU clocks. NumPy and SciPy may each have their own copy of the library.
NumPy's does not export the function, so its address is read from the file's symbol table.
"""

import ctypes
import sys
import time

from sparsepath.kernels.cpu.structures import SEAT_BYTES, Pool
from sparsepath.system.memory import Array
from sparsepath.system.symbols import addresses_beside

BLAS_USERS = ("numpy._core._multiarray_umath", "scipy.linalg._fblas")
"""Extension modules that link to a BLAS. A symbol is looked up in their libraries too."""
EXPORTS = [
    f"{prefix}openblas_get_num_threads{suffix}"
    for prefix in ("scipy_", "")
    for suffix in ("64_", "")
]
"""Each build of OpenBLAS exports one of these."""
SYMBOLS = ("gotoblas_pthread", "blas_cpu_number", "blas_server_avail")
CLOCK_MONOTONIC = 1
LEAST_STALL = 1_000_000
"""Times are in nanoseconds. A wait this long means a thread that was busy or had lost its core."""
STALLED_SHARE = 0.25
"""Waiting for less than this share of the borrowed time still beats the use of our own threads."""
REST_PER_STALL = 20
"""After a stall we do not borrow for this many times as long, which bounds what stalls cost."""
FORGIVEN = 200_000_000
"""Time without stalls counts as rest, up to this much. Any thread loses its core now and then."""
LONGEST_REST = 10**10
STRANGER_SHARE = 0.25
"""Threads that we do not know are worth identifying once they use this share of a core."""
READING_INTERVAL = 10_000_000
"""The process's CPU time counts other threads at the scheduler's ticks, up to this far apart."""


def clock_function() -> int | None:
    """The address of `clock_gettime`, on the one system where threads are borrowed."""
    if sys.platform != "linux":
        return None
    return ctypes.cast(ctypes.CDLL(None).clock_gettime, ctypes.c_void_p).value


class Library:
    """One copy of OpenBLAS."""

    def __init__(self, address: int, allowed: int, started: int) -> None:
        """Takes the addresses of `SYMBOLS`."""
        integer, pointer = ctypes.c_int, ctypes.c_void_p
        self.address = address
        self._run = ctypes.CFUNCTYPE(integer, integer, pointer, pointer, integer)(address)
        self._allowed, self._started = map(integer.from_address, (allowed, started))
        self.clocks: list[int] = []
        """The CPU clocks of the workers that have answered a roll call, in OpenBLAS's order."""

    def has(self, threads: int) -> bool:
        """Whether it runs on this many threads, the caller included."""
        return bool(self._started.value) and self._allowed.value >= threads

    def identify(self, threads: int, seats: Array, roll_call: int) -> None:
        self._run(threads, roll_call, seats.ctypes.data, SEAT_BYTES)
        self.clocks = [*map(time.pthread_getcpuclockid, seats["thread"][1:threads].tolist())]

    def is_spinning(self, threads: int) -> bool:
        """Work goes to the first workers, so if the last that we need is on a core, all are."""
        if not self.has(threads) or len(self.clocks) < threads - 1:
            return False
        clock = self.clocks[threads - 2]
        try:
            return time.clock_gettime_ns(clock) < time.clock_gettime_ns(clock)
        except OSError:  # A fork has ended the thread.
            self.clocks = []
            return False


def library_of(module: str) -> Library | None:
    """The OpenBLAS that an imported extension module links to, if its threads can be borrowed."""
    linked = ctypes.CDLL(getattr(sys.modules[module], "__file__", None))
    exports = [getattr(linked, name) for name in EXPORTS if hasattr(linked, name)]
    addresses = addresses_beside(exports[0], SYMBOLS) if exports else None
    return Library(*addresses) if addresses else None


class Borrower:
    """Chooses the pool's lender."""

    def __init__(self, pool: Pool, seats: Array, roll_call: int) -> None:
        self.pool, self._seats, self._roll_call = pool, seats, roll_call
        self.own_threads: list[int] = []
        self._libraries: dict[int, Library] = {}
        self._unopened = list(BLAS_USERS)
        self._last_reading: tuple[int, int] | None = None
        self._resting_until = 0
        self.rest(0)

    def rest(self, nanoseconds: int) -> None:
        """Use our own threads until the next review, and add to the rest that is owed."""
        self.pool.lender_threads = self.pool.borrowed_time = self.pool.working_time = 0
        self._resting_until = max(self._resting_until, time.monotonic_ns() - FORGIVEN) + nanoseconds

    def review(self, threads: int) -> None:
        """Lend the next calls, of up to this many threads, the one library that is spinning.

        If two spin, one may do so only because we keep it busy. Left alone, it falls asleep.
        """
        pool = self.pool
        waited = pool.borrowed_time - pool.working_time
        stalled = waited > max(LEAST_STALL, STALLED_SHARE * pool.borrowed_time)
        self.rest(min(REST_PER_STALL * waited, LONGEST_REST) if stalled else 0)
        if time.monotonic_ns() < self._resting_until:
            return
        self._open_libraries()
        spinning = [each for each in self._libraries.values() if each.is_spinning(threads)]
        if len(spinning) == 1:
            pool.lender, pool.lender_threads = spinning[0].address, threads
        self._identify_strangers(threads)

    def _open_libraries(self) -> None:
        for name in [name for name in self._unopened if name in sys.modules]:
            self._unopened.remove(name)
            if found := library_of(name):
                self._libraries.setdefault(found.address, found)

    def _identify_strangers(self, threads: int) -> None:
        """A roll call wakes a library's threads, so it waits until unknown threads use a core."""
        libraries = self._libraries.values()
        unknown = [
            each for each in libraries if each.has(threads) and len(each.clocks) < threads - 1
        ]
        now, last = time.monotonic_ns(), self._last_reading
        if not unknown or (last and now - last[0] < READING_INTERVAL):
            return
        clocks = [time.CLOCK_THREAD_CPUTIME_ID, *map(time.pthread_getcpuclockid, self.own_threads)]
        clocks += [clock for each in libraries for clock in each.clocks]
        try:
            known = sum(map(time.clock_gettime_ns, clocks))
        except OSError:  # A fork has ended a library's threads.
            for library in libraries:
                library.clocks = []
            return
        self._last_reading = now, time.process_time_ns() - known
        if last and self._last_reading[1] - last[1] > STRANGER_SHARE * (now - last[0]):
            unknown[0].identify(threads, self._seats, self._roll_call)
            self._last_reading = None
