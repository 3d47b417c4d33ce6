"""Importing this module makes a fork wait until no other thread is inside Numba or llvmlite.

A child has only the thread that forked, so it would wait for ever on a lock that another held.
"""

import contextlib
import importlib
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


def _import_executors() -> None:
    """SciPy imports Python's thread pools, whose module can be imported only at some moments.

    While a fork waits here, it would add the second half of a fork handler without the first.
    After the main script has ended, it is too late for its exit handler, which we do not need.
    """
    try:
        importlib.import_module("concurrent.futures.thread")
    except RuntimeError:
        from unittest import mock

        with mock.patch("threading._register_atexit"):
            importlib.import_module("concurrent.futures.thread")


_import_executors()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_acquire_locks, after_in_parent=_release_locks, after_in_child=_release_locks
    )
