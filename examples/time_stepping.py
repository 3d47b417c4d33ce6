"""Implicit Euler for diffusion whose rate changes: new values each step, and one search."""

import numpy as np
import scipy.sparse as sp

import sparsepath
from sparsepath.linalg import cg
from sparsepath.matrices import gallery

stiffness = gallery.mesh(5_000, symmetric=True)
identity = sp.eye_array(stiffness.shape[0], format="csr")


def system(step):
    return identity + 0.01 * (2 + np.sin(step)) * stiffness


op = sparsepath.tune(system(0), budget=1)
heat = np.random.default_rng(0).random(stiffness.shape[0])
for step in range(10):
    op.update_values(system(step))
    heat, info = cg(op, heat, x0=heat, rtol=1e-10)

print(f"mean {heat.mean():.4f}, spread {heat.std():.4f}")
