"""Samples of a matrix: evenly spread runs of consecutive rows, with all the columns."""

import numpy as np
import scipy.sparse as sp

from sparsepath.strategies.partition import expand, offsets


def sample_rows(matrix: sp.csr_array, size: int, runs: int, align: int) -> sp.csr_array:
    """About `size` nonzeros or rows, whichever there are more of, or the matrix if it is not much
    larger. Runs start at multiples of `align` rows, so blocks and patches fall as in the whole."""
    rows, share = matrix.shape[0], size / max(matrix.nnz, matrix.shape[0], 1)
    if share >= 0.5:
        return matrix
    length = align * max(1, round(rows * share / runs / align))
    runs = max(1, min(runs, round(rows * share / length)))
    centres = (np.arange(runs) + 0.5) * rows / runs
    starts = np.maximum(centres - length / 2, 0).astype(int) // align * align
    chosen = np.unique(np.minimum(starts[:, None] + np.arange(length), rows - 1))
    # Where rows are very long, the sample holds their beginnings.
    lengths = matrix.indptr[chosen + 1] - matrix.indptr[chosen]
    longest = int(lengths.max())
    while longest > 64 and np.minimum(lengths, longest).sum() > 2 * size:
        longest //= 2
    lengths = np.minimum(lengths, longest)
    owner, entries = expand(lengths)
    entries += matrix.indptr[chosen][owner]
    arrays = (
        matrix.data[entries],
        matrix.indices[entries],
        offsets(lengths).astype(matrix.indptr.dtype),
    )
    return sp.csr_array(arrays, shape=(len(chosen), matrix.shape[1]))
