"""Finite-element matrices as scikit-fem assembles them, with their boundary unknowns removed."""

import numpy as np
import scipy.sparse as sp
import skfem
from skfem.helpers import grad
from skfem.models.elasticity import lame_parameters, linear_elasticity
from skfem.models.poisson import laplace, mass

JITTER = 0.2
"""How far an inner node of an irregular mesh moves, as a share of the spacing."""


@skfem.BilinearForm
def convection(u, v, w):
    """Diffusion in a flow that circles the centre of the square."""
    du, dv = grad(u), grad(v)
    along_flow = (0.5 - w.x[1]) * du[0] + (w.x[0] - 0.5) * du[1]
    return 0.01 * (du[0] * dv[0] + du[1] * dv[1]) + along_flow * v


elasticity = linear_elasticity(*lame_parameters(1.0, 0.3))

# The mesh, the element, the form, the nonzeros for each node of the mesh, and the jitter.
KINDS = {
    "triangles": (skfem.MeshTri, skfem.ElementTriP1(), laplace, 7, JITTER),
    "triangles, quadratic": (skfem.MeshTri, skfem.ElementTriP2(), laplace, 46, JITTER),
    "triangles, mass": (skfem.MeshTri, skfem.ElementTriP1(), mass, 7, JITTER),
    "convection": (skfem.MeshTri, skfem.ElementTriP1(), convection, 7, JITTER),
    "tetrahedra": (skfem.MeshTet, skfem.ElementTetP1(), laplace, 15, JITTER),
    "hexahedra, uniform": (skfem.MeshHex, skfem.ElementHex1(), laplace, 27, 0.0),
    "elasticity": (
        skfem.MeshTet,
        skfem.ElementVector(skfem.ElementTetP1()),
        elasticity,
        135,
        JITTER,
    ),
}


def assemble(kind, nnz, seed=0):
    """A matrix of one of the KINDS, with roughly `nnz` nonzeros."""
    mesh_type, element, form, node_nnz, jitter = KINDS[kind]
    dimensions = element.refdom.dim()
    side = round((nnz / node_nnz) ** (1 / dimensions)) + 2
    mesh = mesh_type.init_tensor(*[np.linspace(0, 1, side)] * dimensions)
    inner = ((mesh.p > 0) & (mesh.p < 1)).all(axis=0)
    moves = np.random.default_rng(seed).uniform(-jitter, jitter, mesh.p.shape) / side
    basis = skfem.Basis(mesh_type(mesh.p + inner * moves, mesh.t), element, intorder=2)
    return sp.csr_array(skfem.condense(form.assemble(basis), D=basis.get_dofs(), expand=False))


def from_assembly(nnz, seed=0):
    """Each kind, as (name, matrix)."""
    return ((kind, assemble(kind, nnz, seed)) for kind in KINDS)
