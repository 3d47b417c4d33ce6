"""This machine's CPU as a `Device`."""

import functools
import os
from dataclasses import replace
from pathlib import Path

import llvmlite.binding as llvm

from sparsepath.strategies import Device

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


def host_device(threads: int | None = None) -> Device:
    threads = threads or default_threads()
    return replace(_host(), threads=threads, host_threads=threads)


def vector_bytes(features: frozenset[str]) -> int:
    return 64 if "avx512f" in features else 32 if "avx" in features else 16


@functools.cache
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
