"""The back ends, by name."""

from sparsepath.kernels.backend import Backend


def backend_for(device: str, threads: int | None = None) -> Backend:
    if device == "cpu":
        from sparsepath.kernels.cpu.backend import CpuBackend
        from sparsepath.kernels.cpu.host import host_device

        return CpuBackend(host_device(threads))
    if device == "cuda":
        from sparsepath.kernels.cuda.backend import CudaBackend

        return CudaBackend()
    raise ValueError(f'device must be "cpu" or "cuda", not {device!r}')
