"""This machine's CPU as a `Device`."""

import functools
from dataclasses import replace
from pathlib import Path

import llvmlite.binding as llvm

from sparsepath.system.device import Device
from sparsepath.system.interrupts import interrupts_held
from sparsepath.system.threads import default_threads


def host_device(threads: int | None = None) -> Device:
    threads = threads or default_threads()
    return replace(_host(), threads=threads, host_threads=threads)


def vector_bytes(features: frozenset[str]) -> int:
    return 64 if "avx512f" in features else 32 if "avx" in features else 16


@functools.cache
@interrupts_held()
def _host() -> Device:
    features = frozenset(name for name, has in llvm.get_host_cpu_features().items() if has)
    caches = _cache_sizes()
    return Device(
        kind="cpu",
        name=llvm.get_host_cpu_name(),
        threads=1,
        vector_bytes=vector_bytes(features),
        core_cache_bytes=caches.get(2, 2**20),
        last_cache_bytes=caches[max(caches)] if caches else 2**24,
        architecture=llvm.get_host_cpu_name(),
        triple=llvm.get_process_triple(),
        features=features,
    )


def _cache_sizes() -> dict[int, int]:
    """Bytes by level, where Linux tells. They only steer the search."""
    return {
        int((size.parent / "level").read_text()): int(size.read_text().strip().rstrip("K")) * 1024
        for size in sorted(Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size"))
    }
