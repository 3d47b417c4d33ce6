"""Conjugate gradients on a Poisson problem. One line differs from plain SciPy."""

import numpy as np
from scipy.sparse.linalg import cg

import sparsepath
from sparsepath.matrices import gallery

A = gallery.stencil(40)
b = np.ones(A.shape[0])

op = sparsepath.tune(A, budget=1)
x, info = cg(op, b, rtol=1e-8)

print(op.result)
print(f"residual {np.linalg.norm(b - A @ x) / np.linalg.norm(b):.1e}")
