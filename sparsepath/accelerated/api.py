"""`accelerate`."""

import math
import os
from typing import Any

import scipy.sparse  # noqa: F401  The job needs it in any case, so it is not booked as set-up.

from sparsepath.accelerated.ledger import PROCESS

with PROCESS.paying():
    from sparsepath.accelerated.contents import Options
    from sparsepath.accelerated.matrix import adopted, side_of
    from sparsepath.matrices.canonical import checked_copy, copied
    from sparsepath.system.arguments import checked_threads, checked_tolerance, is_operator

MOST_DIAGONAL_CELLS, LEAST_BLOCK_CELLS = 1.75, 16
"""For each nonzero, and in a block. Near these, SciPy's DIA and BSR take as long as its CSR."""
LEAST_NONZEROS = 5000
"""With fewer, a call costs more than its arithmetic, in any format."""


def accelerate(A: Any, *, threads: int | None = None, tolerance: float = 0.0) -> Any:
    """A copy of A as a SciPy CSR matrix whose products get faster as they are used.

    It starts on SciPy's own product, and pays for each faster kernel out of the time saved. The
    last bits of a product may change when the kernel does. `tune` and `build` give fixed bits.

    Args:
        A: any SciPy sparse matrix, a path, or a CPU operator, whose plan it then starts on.
        threads: by default the cores that this process may use, capped by OMP_NUM_THREADS.
        tolerance: a plan may move each row's values by this share of their absolute sum.
    """
    options = Options(checked_threads(threads), checked_tolerance(tolerance))
    if is_operator(A):
        return _from_operator(A, options)
    if isinstance(A, str | os.PathLike):
        from sparsepath.matrices.readers.reading import read_matrix

        return adopted(read_matrix(A), options)
    with PROCESS.paying():
        copy = checked_copy(A, options.threads)
        matrix = adopted(copy, options._replace(was_faster=_beats_csr(A, copy.nnz)))
        contents = matrix._storage.contents
        if contents.options.was_faster:
            contents.original = A._with_data(copied(A.data, options.threads, copy.dtype))
        return matrix


def _beats_csr(A: Any, nnz: int) -> bool:
    """Whether SciPy multiplies by A faster than by its CSR form, which has `nnz` entries."""
    if nnz < LEAST_NONZEROS:
        return False
    if A.format == "dia":
        return A.data.size < MOST_DIAGONAL_CELLS * nnz
    return A.format == "bsr" and math.prod(A.blocksize) >= LEAST_BLOCK_CELLS


def _from_operator(operator: Any, options: Options) -> Any:
    if operator.device != "cpu":
        raise ValueError(
            "accelerate takes an operator on the CPU; pass operator.tocsr() for a copy"
        )
    threads = options.threads or operator._pair.backend.device.threads
    matrix = adopted(operator.tocsr(), options._replace(threads=threads))
    side_of(matrix, matrix.dtype).start_on(operator.plan)
    return matrix
