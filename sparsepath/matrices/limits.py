"""The limits on size, checked before anything is allocated."""

import math
from pathlib import Path

import psutil

MAX_DIMENSION = 2_000_000_000
"""Row and column numbers are 32-bit in every kernel. Offsets into the nonzeros may be 64-bit."""

MAX_NONZEROS = 2**40


def check_size(rows: int, columns: int, nonzeros: int = 0) -> None:
    """Raise ValueError for a matrix past the stated limits or too tall for this machine."""
    if max(rows, columns) > MAX_DIMENSION:
        raise ValueError(
            f"the size {rows:,} x {columns:,} is past the limit of "
            f"{MAX_DIMENSION:,} rows or columns"
        )
    if nonzeros > MAX_NONZEROS:
        raise ValueError(f"{nonzeros:,} entries are past the limit of {MAX_NONZEROS:,}")
    try:
        # Even with no entries, tuning keeps about this much for each row and column.
        check_memory(96 * rows + 32 * columns, f"a {rows:,} x {columns:,} matrix")
    except MemoryError as error:
        raise ValueError(f"the size is past this machine's limit: {error}") from None


def check_memory(needed: int, what: str) -> None:
    """Raise MemoryError if `needed` bytes are not free now."""
    if needed < 2**24:  # Asking the system costs more than so small an allocation.
        return
    free = min(psutil.virtual_memory().available, _left_in_container())
    if needed > free:
        raise MemoryError(
            f"{what} needs {needed / 2**30:,.1f} GiB of memory and {free / 2**30:,.1f} GiB is free"
        )


def _left_in_container() -> float:
    """What a container's memory limit leaves this process. The system's figure ignores it."""
    try:
        limit = int(Path("/sys/fs/cgroup/memory.max").read_text())
    except (OSError, ValueError):  # There is no such file, or it says "max".
        return math.inf
    return limit - psutil.Process().memory_info().rss
