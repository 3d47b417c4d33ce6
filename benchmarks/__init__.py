"""Benchmarks: sparsepath beside its peers. See docs/performance.md."""

import os

# Idle OpenMP threads must stop spinning within the pause between two contenders' bursts.
os.environ.setdefault("KMP_BLOCKTIME", "10")
os.environ.setdefault("NUMBA_THREADING_LAYER", "omp")
