"""A device as data. Strategies and kernel parts read what they need from it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Device:
    kind: str
    """Either "cpu" or "cuda"."""
    name: str
    threads: int
    """CPU threads that a product may use, or a GPU's multiprocessors."""
    vector_bytes: int
    """The width of a SIMD register. Unused on CUDA, where a warp always has 32 lanes."""
    core_cache_bytes: int
    last_cache_bytes: int
    architecture: str
    """LLVM's CPU name, or a CUDA architecture such as "sm_90"."""
    triple: str = ""
    features: frozenset[str] = frozenset()
    """LLVM's names for the instruction sets that may be used."""
    host_threads: int = 1
    """CPU threads that building a layout may use."""

    @property
    def default_block_rows(self) -> int:
        return 256 if self.kind == "cpu" else 128

    @property
    def max_block_rows(self) -> int:
        """A block's sums live on the stack or in shared memory, so larger blocks are cut."""
        return 4096 if self.kind == "cpu" else 512

    def vector_lanes(self, itemsize: int) -> int:
        """How many values of this size one instruction works on."""
        return max(1, self.vector_bytes // itemsize) if self.kind == "cpu" else 32
