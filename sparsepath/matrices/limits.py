"""The limits on size, checked before anything is allocated."""

from sparsepath.system.memory import check_memory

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
        check_memory(32 * rows + 16 * columns, f"a {rows:,} x {columns:,} matrix")
    except MemoryError as error:
        raise ValueError(f"the size is past this machine's limit: {error}") from None
