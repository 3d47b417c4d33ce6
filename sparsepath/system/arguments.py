"""Checks of arguments that several entry points share. They import nothing slow."""

import math
import numbers
import sys
from typing import Any

from sparsepath.system.threads import MAX_THREADS


def whole_number(name: str, value: Any, least: int, most: float = math.inf) -> int:
    if not isinstance(value, numbers.Integral) or not least <= int(value) <= most:
        limits = f"{least} or more" if most == math.inf else f"from {least} to {most}"
        raise ValueError(f"{name} must be a whole number, {limits}, not {value!r}")
    return int(value)


def checked_threads(threads: Any) -> int | None:
    return None if threads is None else whole_number("threads", threads, 1, MAX_THREADS)


def checked_tolerance(tolerance: Any) -> float:
    if not (isinstance(tolerance, numbers.Real) and 0 <= float(tolerance) < 1):
        raise ValueError(f"tolerance must be a number, 0 or more and under 1, not {tolerance!r}")
    return float(tolerance)


def is_operator(A: Any) -> bool:
    """No operator exists before its module is imported, and importing that is slow."""
    module = sys.modules.get("sparsepath.operator")
    return module is not None and isinstance(A, module.Operator)


def is_cupy(value: Any) -> bool:
    return type(value).__module__.startswith("cupy")
