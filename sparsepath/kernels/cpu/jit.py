"""Compiling IR text to machine code, which is freed with the last object that uses it.

Ctrl-C is held inside llvmlite, which frees an object twice if it strikes during a hand-over.
"""

import functools
import weakref
from dataclasses import replace

import llvmlite
import llvmlite.binding as llvm

from sparsepath.system.code_cache import StoredCode
from sparsepath.system.device import Device
from sparsepath.system.interrupts import interrupts_held


@functools.cache
def _initialise(native: bool) -> None:
    if native:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
    else:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()


def _target_machine(device: Device, level: int = 2, **settings: str) -> llvm.TargetMachine:
    native, features = device.triple == llvm.get_process_triple(), device.features
    _initialise(native)
    # What a CPU's name implies may be switched off on this machine, as some hypervisors do.
    known = {*features, *(llvm.get_host_cpu_features() if native else ())}
    flags = ",".join(("+" if name in features else "-") + name for name in sorted(known))
    target = llvm.Target.from_triple(device.triple)
    return target.create_target_machine(
        cpu=device.architecture, features=flags, opt=level, **(settings or {"jit": native})
    )


def _parse(source: str, triple: str, context: llvm.ContextRef) -> llvm.ModuleRef:
    module = llvm.parse_assembly(source, context=context)
    module.triple = triple
    module.verify()
    return module


@interrupts_held()
def _free(engine: llvm.ExecutionEngine, context: llvm.ContextRef) -> None:
    engine.close()
    context.close()


class MachineCode:
    @interrupts_held()
    def __init__(self, source: str, device: Device, stored: bool = False, level: int = 2) -> None:
        """`stored` keeps it on disk for other processes. `level` is the effort, from 0 to 3."""
        machine = _target_machine(device, level)
        context = llvm.create_context()  # A context never frees its constants.
        self._engine = llvm.create_mcjit_compiler(_parse(source, device.triple, context), machine)
        if stored:
            target = device.triple, device.architecture, sorted(device.features)
            file = StoredCode(source, target, level, llvmlite.__version__, llvm.llvm_version_info)
            self._engine.set_object_cache(lambda _, code: file.save(code), lambda _: file.load())
        # The garbage collector could otherwise free the context before the engine.
        weakref.finalize(self, _free, self._engine, context).atexit = False
        self._engine.finalize_object()
        self._addresses: dict[str, int] = {}

    def address(self, function: str) -> int:
        if function not in self._addresses:
            self._addresses[function] = self._engine.get_function_address(function)
        return self._addresses[function]


_recent = functools.lru_cache(maxsize=64)(MachineCode)


def compile_source(source: str, device: Device, stored: bool = False) -> MachineCode:
    """Candidates often differ in their arrays alone, so recent code is kept."""
    return _recent(source, replace(device, threads=1, host_threads=1), stored)


@interrupts_held()
def assembly(source: str, device: Device) -> str:
    """Position-independent, so that any program can link it."""
    machine = _target_machine(device, reloc="pic", codemodel="small")
    return str(machine.emit_assembly(_parse(source, device.triple, llvm.create_context())))
