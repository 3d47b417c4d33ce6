"""Importing this module makes a fork wait until no other thread is inside Numba or llvmlite.

A child has only the thread that forked, so it would wait for ever on a lock that another held.
"""

import contextlib
import logging  # noqa: F401  Its fork handler takes a lock that Numba needs, so it must run after ours.
import operator
import os
import sys
import threading

delay_forks = threading.RLock()
"""Hold this while importing a large library. Never ask for it from inside a compiler."""

_COMPILER_LOCKS = {
    "numba.core.compiler_lock": operator.attrgetter("global_compiler_lock"),
    "llvmlite.binding.ffi": operator.attrgetter("lib._lock"),
}
"""By module, in the order in which a compilation takes them."""

_held = contextlib.ExitStack()


def _acquire_locks() -> None:
    _held.enter_context(delay_forks)
    for module, lock_of in _COMPILER_LOCKS.items():
        with contextlib.suppress(KeyError, AttributeError):  # It has not been imported.
            _held.enter_context(lock_of(sys.modules[module]))


def _release_locks() -> None:
    _held.pop_all().close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_acquire_locks, after_in_parent=_release_locks, after_in_child=_release_locks
    )
