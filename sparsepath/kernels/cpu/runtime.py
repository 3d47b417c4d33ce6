"""The process's one thread pool and entry point, compiled from runtime.ll on first use."""

import ctypes
import os
import re
import string
import threading
from importlib import resources
from typing import Any

import llvmlite.binding as llvm
import numpy as np

from sparsepath.kernels.backend import Run
from sparsepath.kernels.cpu.host import host_device
from sparsepath.kernels.cpu.jit import MachineCode
from sparsepath.system.memory import Array, allocate
from sparsepath.system.threads import MAX_THREADS

SPINS = 1_000
"""Rounds that a waiting thread keeps its core: some tens of microseconds."""
YIELDS = 4_000
"""Rounds that a worker then offers its core to others before it sleeps: about a millisecond."""

SEAT_WORDS, LOCK_WORD = 32, 11
C_CONTIGUOUS, ALIGNED, WRITEABLE, METH_FASTCALL = 0x1, 0x100, 0x400, 0x80
PAUSES = {
    "x86_64": ("call void @llvm.x86.sse2.pause()", "declare void @llvm.x86.sse2.pause()"),
    "aarch64": ("call void @llvm.aarch64.isb(i32 15)", "declare void @llvm.aarch64.isb(i32)"),
}


def runtime_source(triple: str) -> str:
    machine = triple.split("-")[0].replace("arm64", "aarch64")
    pause, declaration = PAUSES.get(machine, ("", ""))
    template = resources.files(__package__).joinpath("runtime.ll").read_text()
    return string.Template(template).substitute(
        object_header=object.__basicsize__,
        type_offset=object.__basicsize__ - 8,
        readable=C_CONTIGUOUS | ALIGNED,
        writable=C_CONTIGUOUS | ALIGNED | WRITEABLE,
        spins=SPINS,
        patience=SPINS + YIELDS,
        pause=pause,
        pause_declaration=declaration,
        yield_core="SwitchToThread" if os.name == "nt" else "sched_yield",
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
        host = host_device()
        source = runtime_source(host.triple)
        for name in set(re.findall(r"@(Py\w+)", source)):
            llvm.add_symbol(name, ctypes.addressof(ctypes.c_char.in_dll(ctypes.pythonapi, name)))
        self._code = MachineCode(source, host.triple, host.architecture, host.features)
        self._method = _MethodDef(b"product", self._code.address("product"), METH_FASTCALL, None)
        self._seats = allocate(MAX_THREADS * SEAT_WORDS, np.int64).reshape(MAX_THREADS, -1)
        self._starts = np.array([(self._seats.ctypes.data, at) for at in range(MAX_THREADS)])
        seats_address = ctypes.CFUNCTYPE(ctypes.c_void_p)(self._code.address("seats_address"))
        ctypes.c_void_p.from_address(seats_address()).value = self._seats.ctypes.data
        self._reset(1)
        # Workers outlive the interpreter's shutdown, so their code and seats must as well.
        _python("Py_IncRef", None, ctypes.py_object)(self)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=lambda: self._reset(self._threads))

    def _reset(self, threads: int) -> None:
        """A forked child has the seats but none of the workers."""
        self._seats[:] = 0
        self._growing = threading.Lock()
        self._threads = 1
        self._grow(threads)

    def _grow(self, threads: int) -> None:
        pointer = ctypes.c_void_p
        with self._growing:
            for seat in range(self._threads, threads):
                lock = _python("PyThread_allocate_lock", pointer)()
                _python("PyThread_acquire_lock", ctypes.c_int, pointer, ctypes.c_int)(lock, 1)
                self._seats[seat, LOCK_WORD] = lock
                # If no thread can be started, the others take this seat's tiles.
                start = _python("PyThread_start_new_thread", ctypes.c_ulong, pointer, pointer)
                start(self._code.address("worker"), self._starts[seat].ctypes.data)
                self._threads = seat + 1

    def entry_point(self, program: Array, threads: int) -> Run:
        """A built-in function that runs `program`, and keeps it alive."""
        self._grow(threads)
        pointer = ctypes.c_void_p
        new = _python("PyCFunction_NewEx", ctypes.py_object, pointer, ctypes.py_object, pointer)
        return new(ctypes.addressof(self._method), program, None)


_runtime: list[Runtime] = []
_starting = threading.Lock()


def runtime() -> Runtime:
    if not _runtime:
        with _starting:
            if not _runtime:
                _runtime.append(Runtime())
    return _runtime[0]
