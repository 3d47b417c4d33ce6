"""Krylov solvers with SciPy's signatures, whose vector work is fused and runs on all cores.

x, info = sparsepath.linalg.cg(A, b, M=jacobi)
"""

from sparsepath.linalg.biconjugate_gradients import bicgstab
from sparsepath.linalg.conjugate_gradients import cg
from sparsepath.linalg.minimal_residual import gmres

__all__ = ["bicgstab", "cg", "gmres"]
