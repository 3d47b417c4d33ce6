"""The matrices that are measured."""

from pathlib import Path

import numpy as np
import scipy.sparse as sp

import sparsepath
from sparsepath.matrices import gallery
from sparsepath.matrices.canonical import canonical
from sparsepath.matrices.readers.reading import has_matrix_suffix, matrix_name


def from_folder(folder):
    """The real-valued matrices of a folder, as (name, matrix)."""
    paths = filter(has_matrix_suffix, Path(folder).iterdir())
    for path in sorted(paths, key=lambda path: path.name.lower()):
        matrix = sparsepath.read_matrix(path)
        if matrix.dtype.kind != "c":
            yield matrix_name(path), matrix


def gallery_makers(nnz, seed=0):
    """Seven kinds of matrix with about `nnz` nonzeros each."""
    return {
        "stencil 7, constant": lambda: gallery.stencil(round((nnz / 7) ** (1 / 3))),
        "stencil 27": lambda: gallery.stencil(round((nnz / 26.5) ** (1 / 3)), 27, True, seed),
        "mesh": lambda: gallery.mesh(int(nnz / 14.6), seed=seed),
        "mesh, 3 unknowns": lambda: gallery.mesh(int(nnz / 132), 3, seed=seed),
        "mesh, symmetric": lambda: gallery.mesh(int(nnz / 14.6), symmetric=True, seed=seed + 1),
        "power law": lambda: gallery.power_law(int(nnz / 11.7), seed=seed),
        "power law, weighted": lambda: gallery.power_law(int(nnz / 11.7), 12, True, seed + 1),
    }


def from_gallery(nnz, seed=0):
    return ((name, make()) for name, make in gallery_makers(nnz, seed).items())


def shuffled_meshes(nnz):
    """Meshes whose nodes are numbered at random, as some generators leave them."""
    for share in (1, 3):
        mesh = gallery.mesh(int(share * nnz / 14.6))
        order = np.random.default_rng(0).permutation(mesh.shape[0])
        yield "mesh", canonical(mesh[order][:, order])


def scattered(nnz):
    """Columns drawn at random, which no numbering can help."""
    shapes = {
        "wide, small": (0.1, 2000, 0.2),
        "wide": (0.5, 2000, 0.1),
        "very wide": (0.5, 6000, 0.4),
        "square, long rows": (1, 100, 0.01),
        "square, short rows": (1, 5, 0.2),
    }
    for name, (share, row_length, columns_a_nonzero) in shapes.items():
        count = share * nnz
        rows, columns = int(count / row_length), int(count * columns_a_nonzero)
        yield name, canonical(sp.random_array((rows, columns), density=row_length / columns, rng=0))
