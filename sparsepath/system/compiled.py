"""The one way in which a loop over arrays is compiled. Numba is imported at the first call."""

import functools
import os
import sys
from collections.abc import Callable
from pathlib import Path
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


def cache_is_warm(package: str = "layout") -> bool:
    """Whether Numba has stored code of this subpackage since its installation, without Numba.

    It looks where Numba would, and reads only names and dates. So it is a forecast: a new dtype
    or strategy may still need a compilation.
    """
    import hashlib

    import platformdirs

    sources = Path(__file__).parents[1] / package
    name = f"{package}_{hashlib.sha1(os.fsencode(sources), usedforsecurity=False).hexdigest()}"
    chosen = os.environ.get("NUMBA_CACHE_DIR")
    if chosen or not os.access(sources, os.W_OK):
        folder = Path(chosen or platformdirs.user_cache_dir("numba", appauthor=False), name)
    else:
        folder = sources / "__pycache__"
    indexes = folder.glob(f"*.py{sys.version_info.major}{sys.version_info.minor}*.nbi")
    try:
        installed = max((source.stat().st_mtime for source in sources.glob("*.py")), default=0)
        return os.access(folder, os.W_OK) and any(i.stat().st_mtime >= installed for i in indexes)
    except OSError:
        return False
