"""Samples of a matrix: evenly spread runs of consecutive rows, with all the columns."""

import numpy as np
import scipy.sparse as sp


def sample_rows(matrix: sp.csr_array, nnz: int, runs: int, align: int) -> sp.csr_array:
    """About `nnz` nonzeros, or the matrix itself if that would save little.

    Runs start and end at multiples of `align` rows, so blocks and patches fall as in the whole.
    """
    rows = matrix.shape[0]
    if matrix.nnz <= 2 * nnz or rows <= 2 * align:
        return matrix
    length = align * max(1, round(rows * nnz / matrix.nnz / runs / align))
    runs = max(1, min(runs, round(rows * nnz / matrix.nnz / length)))
    centres = (np.arange(runs) + 0.5) * rows / runs
    starts = np.maximum(centres - length / 2, 0).astype(int) // align * align
    chosen = np.unique(np.minimum(starts[:, None] + np.arange(length), rows - 1))
    sample = matrix[chosen]
    return sample if sample.nnz else matrix
