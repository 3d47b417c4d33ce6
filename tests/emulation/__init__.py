"""A GPU on the CPU, for tests only: CUDA C through g++, and as much of CuPy as sparsepath uses."""
