"""The CUDA back end: CUDA C, compiled by NVRTC and launched through CuPy."""
