"""Samples of a matrix: evenly spread runs of consecutive rows, with all the columns."""

import numpy as np
import scipy.sparse as sp

from sparsepath.strategies.partition import offsets
from sparsepath.system.memory import Array
from sparsepath.tuner.space import Space

SCREENING_RUNS, SCREENING_ALIGNMENT = 16, 4096
LEAST_BYTES_A_NONZERO = 4
"""At this size a screening sample still exceeds the cache, where other plans might win."""


def screening_sample(space: Space) -> sp.csr_array:
    """What trials run on: the matrix itself, unless it is far larger than the last cache."""
    matrix, size = space.matrix, space.device.last_cache_bytes // LEAST_BYTES_A_NONZERO
    # Rows alone cannot be renumbered, nor show what it costs to take x and y there and back.
    if matrix.nnz <= 2 * size or space.is_renumbering(space.offered()):
        return matrix
    if any(strategy.needs_row_numbers for strategy in space.offered()):
        return matrix[: max(1, int(np.searchsorted(matrix.indptr, size)))]
    return sample_rows(matrix, size, SCREENING_RUNS, SCREENING_ALIGNMENT)[0]


def sample_rows(
    matrix: sp.csr_array, size: int, runs: int, align: int
) -> tuple[sp.csr_array, Array | None]:
    """About `size` nonzeros or rows, whichever there are more of, or the matrix if it is not much
    larger. Runs start at multiples of `align` rows, so blocks and patches fall as in the whole.

    The numbers of the rows come second, or None for the whole matrix.
    """
    rows, share = matrix.shape[0], size / max(matrix.nnz, matrix.shape[0], 1)
    if share >= 0.5:
        return matrix, None
    length = align * max(1, round(rows * share / runs / align))
    runs = max(1, min(runs, round(rows * share / length)))
    centres = (np.arange(runs) + 0.5) * rows / runs
    starts = np.maximum(centres - length / 2, 0).astype(int) // align * align
    chosen = (starts[:, None] + np.arange(length)).ravel()
    chosen = chosen[(chosen < rows) & (chosen > np.maximum.accumulate(np.append(-1, chosen[:-1])))]
    # Where rows are very long, the sample holds their beginnings.
    lengths = matrix.indptr[chosen + 1] - matrix.indptr[chosen]
    longest = int(lengths.max())
    while longest > 64 and np.minimum(lengths, longest).sum() > 2 * size:
        longest //= 2
    lengths = np.minimum(lengths, longest)
    edges = offsets(lengths)
    entries = np.arange(edges[-1])
    entries += np.repeat(matrix.indptr[chosen] - edges[:-1], lengths)
    arrays = (
        matrix.data[entries],
        matrix.indices[entries],
        edges.astype(matrix.indptr.dtype),
    )
    return sp.csr_array(arrays, shape=(len(chosen), matrix.shape[1])), chosen
