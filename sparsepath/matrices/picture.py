"""A matrix in a few kilobytes, so that a report can draw it from the log alone."""

import itertools
from typing import Any

import numpy as np
import scipy.sparse as sp

CELLS = 64


def picture(matrix: sp.csr_array) -> dict[str, Any]:
    """`density`: nonzeros in each cell of a grid. `row_lengths`: [length, rows] pairs."""
    rows, columns = matrix.shape
    height, width = min(CELLS, rows), min(CELLS, columns)
    edges = matrix.indptr[np.arange(height + 1) * rows // max(height, 1)]
    density = []
    for start, stop in itertools.pairwise(edges):
        cells = matrix.indices[start:stop].astype(np.int64) * width // max(columns, 1)
        density.append(np.bincount(cells, minlength=width).tolist())
    counts = np.bincount(np.diff(matrix.indptr))
    lengths = [[int(length), int(counts[length])] for length in np.flatnonzero(counts)]
    return {"density": density, "row_lengths": lengths}
