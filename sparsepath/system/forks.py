"""Importing this module makes a fork wait for our imports and compilations on other threads.

A child has only the thread that forked, so it would wait for ever on a lock that another held.
"""

import contextlib
import importlib
import logging  # noqa: F401  Its fork handler takes a lock that Numba needs, so it must run after ours.
import operator
import os
import sys
import threading
import time
import traceback
from collections.abc import Callable

delay_forks = threading.RLock()
"""Hold this while loading a large library or a kernel. Never ask for it from inside a compiler."""

_COMPILER_LOCKS = {
    "numba.core.compiler_lock": operator.attrgetter("global_compiler_lock"),
    "llvmlite.binding.ffi": operator.attrgetter("lib._lock"),
}
"""By module, in the order in which a compilation takes them."""

around_forks: list[Callable[[], contextlib.AbstractContextManager[None]]] = []
"""Contexts that a fork enters. A handler registered while a fork waits would miss its beginning."""

LONGEST_IMPORT = 30.0
"""Seconds. An import that takes longer may be waiting for the very thread that forks."""

_held = contextlib.ExitStack()


def _before_fork() -> None:
    """An import may need these locks, so they are not held while we wait for one."""
    deadline = time.monotonic() + LONGEST_IMPORT
    _acquire_locks()
    while _is_importing() and time.monotonic() < deadline:
        _release_locks()
        time.sleep(1e-3)
        _acquire_locks()


def _is_importing() -> bool:
    """Whether another thread holds a module's lock, for an import that a call of ours began."""
    for thread, innermost in sys._current_frames().items():
        if thread != threading.get_ident():
            frames = traceback.walk_stack(innermost)
            packages = [str(frame.f_globals.get("__name__")).split(".")[0] for frame, _ in frames]
            if "importlib" in packages and "sparsepath" in packages[packages.index("importlib") :]:
                return True
    return False


def _acquire_locks() -> None:
    _held.enter_context(delay_forks)
    for module, lock_of in _COMPILER_LOCKS.items():
        with contextlib.suppress(KeyError, AttributeError):  # It has not been imported.
            _held.enter_context(lock_of(sys.modules[module]))
    for context in around_forks:
        _held.enter_context(context())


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
        before=_before_fork, after_in_parent=_release_locks, after_in_child=_release_locks
    )
