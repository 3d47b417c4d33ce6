"""Ctrl-C always ends a search or a change of kernels, even where Python drops the exception.

It drops one that strikes a finaliser, and Numba turns some into other errors.
"""

import contextlib
import signal
import threading
from collections.abc import Iterator
from types import FrameType

_state = threading.local()


def _remember(number: int, frame: FrameType | None) -> None:
    _state.interrupted = True
    raise KeyboardInterrupt


def raise_if_interrupted() -> None:
    if getattr(_state, "interrupted", False):
        _state.interrupted = False
        raise KeyboardInterrupt


@contextlib.contextmanager
def remembering_interrupts() -> Iterator[None]:
    """Inside this, `raise_if_interrupted` works. A handler of the user's own is left alone."""
    in_main = threading.current_thread() is threading.main_thread()
    if not in_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    try:
        signal.signal(signal.SIGINT, _remember)
        yield
    except KeyboardInterrupt:
        _state.interrupted = False
        raise
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        raise_if_interrupted()


@contextlib.contextmanager
def interrupts_held() -> Iterator[None]:
    """Ctrl-C takes effect afterwards. A library that it struck halfway could stay broken."""
    handler, arrived = signal.getsignal(signal.SIGINT), []
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield
        return
    try:
        signal.signal(signal.SIGINT, lambda *arguments: arrived.append(arguments))
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if arrived:
            handler(*arrived[0])
