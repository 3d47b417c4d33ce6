"""First-run compilation and imports, done before a budget starts to count."""

import functools

import numpy as np
import scipy.sparse as sp

from sparsepath import strategies as s
from sparsepath.graph import Plan
from sparsepath.layout.lowering import lower
from sparsepath.layout.partitioner import Partitioner
from sparsepath.matrices.canonical import canonical


@functools.cache
def warm_up(dtype: np.dtype, device: s.Device) -> None:
    """Lower a tiny matrix along paths that reach every Numba function, to compile or load it."""
    matrix = canonical(sp.eye_array(40, 300) + sp.eye_array(40, 300, k=1), dtype)
    trunk = (s.Input(dtype.name), s.SortRows(), s.Compress())
    paths = (
        (s.BlockNnz(32), s.DiagonalSteps(), s.ThreadRow(), s.NarrowColumns(8), s.ConstantValues()),
        (s.SymmetricHalf(), s.ThreadRow()),
        (s.ThreadSplit(1),),
        (s.FillWarps(2),) if device.kind == "cuda" else (s.ThreadRow(),),
        (s.ThreadNnz(2), s.DictionaryValues()),
    )
    for path in paths:
        lower(Plan(trunk, (path,)), Partitioner(matrix, device))
