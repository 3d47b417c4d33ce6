"""Conjugate gradients on a Poisson problem. One import differs from plain SciPy."""

import numpy as np
import scipy.sparse as sp

from sparsepath.linalg import cg
from sparsepath.matrices import gallery

A = gallery.stencil(40)
b = np.ones(A.shape[0])

x, info = cg(A, b, rtol=1e-8, M=sp.diags_array(1 / A.diagonal()))

print(f"info {info}, residual {np.linalg.norm(b - A @ x) / np.linalg.norm(b):.1e}")
