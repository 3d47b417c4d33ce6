"""Numba's side of `compiled`, with a disk cache whose every fault costs only a compilation."""

import contextlib
import functools
import pickle
import zlib
from collections.abc import Callable
from typing import Any

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.compiler_lock import global_compiler_lock
from numba.core.serialize import dumps

from sparsepath.system.interrupts import interrupts_held

if numba.config.DISABLE_JIT:  # type: ignore[attr-defined]
    raise ImportError("sparsepath needs Numba's compiler, so NUMBA_DISABLE_JIT must not be set")


class _CheckedFiles(IndexDataCacheFile):
    """Stores a checksum with the machine code, which Numba would otherwise run unchecked.

    The checksum covers the signature and the source too. After a failed write, or two at once,
    Numba's index can point to code that was compiled for others.
    """

    def _checksum(self, key: Any, payload: bytes) -> int:
        return zlib.crc32(repr((self._version, self._source_stamp, key)).encode() + payload)

    def save(self, key: Any, data: Any) -> None:
        payload = dumps(data)
        super().save(key, (self._checksum(key, payload), payload))

    def load(self, key: Any) -> Any:
        checksum, payload = super().load(key) or (None, b"")
        return pickle.loads(payload) if checksum == self._checksum(key, payload) else None


class _OptionalCache(FunctionCache):
    """A damaged pickle raises nearly any type of exception."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        stamp = self._impl.locator.get_source_stamp()
        self._cache_file = _CheckedFiles(self.cache_path, self._impl.filename_base, stamp)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            return super().load_overload(sig, target_context)
        except Exception:
            with contextlib.suppress(OSError):
                self.flush()  # With an empty index, the code can be stored again.
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        with contextlib.suppress(Exception):
            super().save_overload(sig, data)


@global_compiler_lock
@functools.cache
@interrupts_held()
def dispatcher(function: Callable[..., Any]) -> Any:
    jitted: Any = numba.njit(nogil=True)(function)
    jitted.compile = interrupts_held()(jitted.compile)  # llvmlite is not safe to interrupt.
    with contextlib.suppress(RuntimeError, OSError):  # No folder can be written to.
        jitted._cache = _OptionalCache(function)
    return jitted
