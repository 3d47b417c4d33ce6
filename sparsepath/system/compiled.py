"""The one way in which a loop over arrays is compiled."""

from collections.abc import Callable
from typing import Any

import numba


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function as machine code that releases the GIL."""
    return numba.njit(cache=True, nogil=True)(function)
