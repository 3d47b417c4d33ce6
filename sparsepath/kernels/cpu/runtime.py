"""The process's one thread pool and entry point, compiled from runtime.ll on first use."""

import atexit
import contextlib
import ctypes
import os
import re
import string
import threading
import time
from collections.abc import Iterator
from importlib import resources
from typing import Any

import llvmlite.binding as llvm
import numpy as np

from sparsepath.kernels.cpu import openblas
from sparsepath.kernels.cpu.host import host_device
from sparsepath.kernels.cpu.jit import MachineCode
from sparsepath.kernels.cpu.structures import STRUCTURES, Call, Pool, Seat, field
from sparsepath.system.forks import around_forks
from sparsepath.system.memory import Array, allocate
from sparsepath.system.threads import MAX_THREADS

SPINS = 1_000
"""Rounds that a waiting thread keeps its core: some tens of microseconds."""
GRACE = 100
"""Rounds that the caller waits for a worker to start on a short phase: a few microseconds."""
YIELDS = 4_000
"""Rounds that a worker then offers its core to others before it sleeps: about a millisecond."""
REVIEW_NANOSECONDS = 2_000_000
"""How long a choice of threads holds. Making one takes a few microseconds."""

STATES = {"idle": 0, "posted": 1, "running": 2, "asleep": 3, "dismissed": 4, "borrowing": 5}
"""Of a seat. The pool itself is idle, running or borrowing."""
C_CONTIGUOUS, ALIGNED, WRITEABLE, METH_FASTCALL = 0x1, 0x100, 0x400, 0x80
PAUSES = {
    "x86_64": ("call void @llvm.x86.sse2.pause()", "declare void @llvm.x86.sse2.pause()"),
    "aarch64": ("call void @llvm.aarch64.isb(i32 15)", "declare void @llvm.aarch64.isb(i32)"),
}
_ACCESS = re.compile(r"  (?:(\S+) = )?(get|set|field|item) (\w+)\.?(\w*) ([^,\n]+)(?:, (.+))?")


def runtime_source(triple: str) -> str:
    machine = triple.split("-")[0].replace("arm64", "aarch64")
    pause, declaration = PAUSES.get(machine, ("", ""))
    template = resources.files(__package__).joinpath("runtime.ll").read_text()
    code = re.sub(r"(?m)^;.*", "", template)
    return string.Template(_ACCESS.sub(_expand_access, code)).substitute(
        STATES,
        call_words=ctypes.sizeof(Call) // 8,
        seat_bytes=ctypes.sizeof(Seat),
        readable=C_CONTIGUOUS | ALIGNED,
        writable=C_CONTIGUOUS | ALIGNED | WRITEABLE,
        spins=SPINS,
        grace=GRACE,
        patience=SPINS + YIELDS,
        monotonic=openblas.CLOCK_MONOTONIC,
        pause=pause,
        pause_declaration=declaration,
        yield_core="SwitchToThread" if os.name == "nt" else "sched_yield",
    )


def _expand_access(match: re.Match[str]) -> str:
    """LLVM's own instructions for one of the forms that the top of runtime.ll lists."""
    result, form, structure, name, pointer, operand = match.groups()
    if form == "item":
        size = ctypes.sizeof(STRUCTURES[structure])
        return f"  {result} = getelementptr [{size} x i8], ptr {pointer}, i64 {operand}"
    offset, type = field(STRUCTURES[structure], name)
    address = result if form == "field" else f"%{name}.{match.start()}"
    return (
        f"  {address} = getelementptr i8, ptr {pointer}, i64 {offset}"
        + {
            "field": "",
            "get": f"\n  {result} = load {type}, ptr {address}",
            "set": f"\n  store {type} {operand}, ptr {address}",
        }[form]
    )


def _python(name: str, result: Any, *arguments: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


class _MethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


class Runtime:
    def __init__(self) -> None:
        host, pointer = host_device(1), ctypes.c_void_p
        source = runtime_source(host.triple)
        for name in set(re.findall(r"@(Py\w+)", source)):
            llvm.add_symbol(name, ctypes.addressof(ctypes.c_char.in_dll(ctypes.pythonapi, name)))
        self._code = MachineCode(source, host, stored=True, level=0)
        self._serve, self._roll_call = map(self._code.address, ("serve", "roll_call"))
        self._method = _MethodDef(b"product", self._code.address("product"), METH_FASTCALL, None)
        self._new_function = _python(
            "PyCFunction_NewEx", ctypes.py_object, pointer, ctypes.py_object, pointer
        )
        self._callback = self._review
        self.pool = Pool(review=id(self._callback), read_clock=openblas.clock_function())
        self._reset()
        # Workers outlive the interpreter's shutdown, so their code and seats must as well.
        _python("Py_IncRef", None, ctypes.py_object)(self)
        # OpenBLAS ends its threads before a fork and at exit, and hangs if one is at work then.
        atexit.register(self._stop_borrowing, openblas.LONGEST_REST)
        around_forks.append(self._not_borrowing)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        """Begin without workers, as a forked child does. A call that needs them starts them."""
        pool = self.pool
        self._lock = threading.RLock()
        self._seats, borrowed_seats = self._new_seats(), self._new_seats()
        pool.seats, pool.borrowed_seats = self._seats.ctypes.data, borrowed_seats.ctypes.data
        pool.state, pool.threads = STATES["idle"], 1
        self.borrower = openblas.Borrower(pool, borrowed_seats, self._roll_call)

    def _new_seats(self) -> Array:
        seats = allocate(MAX_THREADS * ctypes.sizeof(Seat), np.uint8)
        seats.fill(0)
        seats = seats.view(np.dtype(Seat))
        seats["number"], seats["pool"] = np.arange(MAX_THREADS), ctypes.addressof(self.pool)
        return seats

    def _review(self, threads: int) -> None:
        """The machine code calls this to start workers, and to learn whose threads to use."""
        if not self._lock.acquire(blocking=False):  # Another thread reviews or forks.
            return
        try:
            while self.pool.threads < threads:
                self._start_worker()
            self.pool.next_review = time.monotonic_ns() + REVIEW_NANOSECONDS
            if self.pool.read_clock and self.pool.state == STATES["idle"]:
                self.borrower.review(threads)
        finally:
            self._lock.release()

    def _start_worker(self) -> None:
        """If no thread can be started, the others take this seat's tiles."""
        pointer, seat = ctypes.c_void_p, self._seats[self.pool.threads :]
        lock = _python("PyThread_allocate_lock", pointer)()
        _python("PyThread_acquire_lock", ctypes.c_int, pointer, ctypes.c_int)(lock, 1)
        seat["lock"][0] = lock
        self.pool.threads += 1
        start = _python("PyThread_start_new_thread", ctypes.c_long, pointer, pointer)
        if (thread := start(self._serve, seat.ctypes.data)) != -1:
            self.borrower.own_threads.append(thread)

    def _stop_borrowing(self, nanoseconds: int = 0) -> None:
        with self._lock:
            self.borrower.rest(nanoseconds)
            while self.pool.state == STATES["borrowing"]:
                time.sleep(1e-4)

    @contextlib.contextmanager
    def _not_borrowing(self) -> Iterator[None]:
        with self._lock:
            self._stop_borrowing()
            yield

    def entry_point(self, program: Array) -> Any:
        """A built-in function that runs `program`, and keeps it alive."""
        return self._new_function(ctypes.addressof(self._method), program, None)


_runtimes: list[Runtime] = []


def runtime() -> Runtime:
    """Threads that race here all get the first runtime. A lock could be inherited by a fork."""
    if not _runtimes:
        _runtimes.append(Runtime())
    return _runtimes[0]
