"""Conjugate gradients with a multigrid preconditioner. It needs `pip install pyamg`."""

import numpy as np
import pyamg

from sparsepath.linalg import cg
from sparsepath.matrices import gallery

A = gallery.stencil(200, points=5)
b = np.ones(A.shape[0])

M = pyamg.smoothed_aggregation_solver(A).aspreconditioner()
iterations = []
x, info = cg(A, b, rtol=1e-8, M=M, callback=iterations.append)

print(f"{len(iterations)} iterations, residual {np.linalg.norm(b - A @ x) / np.linalg.norm(b):.1e}")
