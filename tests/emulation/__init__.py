"""Two GPUs on the CPU, for tests only: CUDA C through g++, and what sparsepath uses of CuPy."""

import sys

from tests.emulation import cupy, cupyx, cusparse


def install(monkeypatch):
    sparse = cusparse.Library()
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    monkeypatch.setitem(sys.modules, "cupyx.scipy.sparse.linalg", cupyx)
    monkeypatch.setattr("sparsepath.kernels.cuda.cusparse.library", lambda: sparse)
    monkeypatch.setattr("sparsepath.kernels.cuda.driver.library", lambda: cupy.Driver)
    monkeypatch.setattr("sparsepath.kernels.cuda.backend.GRAPH_CALLS", 1)
