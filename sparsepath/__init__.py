"""An autotuner for sparse matrix-vector products."""
