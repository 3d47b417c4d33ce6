"""The one way in which a loop over arrays is compiled. Numba is imported at the first call."""

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

from sparsepath.system.forks import delay_forks
from sparsepath.system.interrupts import interrupts_held


@functools.cache
def load_numba() -> ModuleType:
    """The module that uses Numba. Raises ImportError if NUMBA_DISABLE_JIT is set."""
    with delay_forks, interrupts_held():
        from sparsepath.system import dispatchers
    return dispatchers


class _Compiled:
    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function)
        self._function = function
        self._dispatcher: Any = None

    def _loaded(self) -> Any:
        if self._dispatcher is None:
            self._dispatcher = load_numba().dispatcher(self._function)
        return self._dispatcher

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self._loaded()(*arguments, **keywords)

    @property
    def _numba_type_(self) -> Any:
        """Numba asks for this when one compiled function calls another."""
        return self._loaded()._numba_type_


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function as machine code that releases the GIL."""
    return _Compiled(function)
