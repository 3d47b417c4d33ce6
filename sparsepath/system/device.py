"""A device as data. Strategies and kernel parts read what they need from it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Ranges:
    """The sizes that suit one kind of device. A pair is the least and the most worth trying."""

    least_block_rows: int
    default_block_rows: int
    most_block_rows: int
    """A block's sums live on the stack or in shared memory, so larger blocks are cut."""
    block_nnz: tuple[int, int]
    thread_split: tuple[int, int]
    thread_nnz: tuple[int, int]
    warp_lanes: int | None
    """None where a warp is made of SIMD vectors, and a plan may choose how many."""
    orders_blocks: bool
    """One thread can run several blocks in a row, so a block may add to the rows of later ones."""


RANGES = {
    "cpu": Ranges(
        least_block_rows=32,
        default_block_rows=256,
        most_block_rows=4096,
        block_nnz=(1024, 65536),
        thread_split=(4, 256),
        thread_nnz=(8, 128),
        warp_lanes=None,
        orders_blocks=True,
    ),
    "cuda": Ranges(
        least_block_rows=1,
        default_block_rows=128,
        most_block_rows=512,
        block_nnz=(256, 8192),
        thread_split=(1, 32),
        thread_nnz=(2, 16),
        warp_lanes=32,
        orders_blocks=False,
    ),
}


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
    def ranges(self) -> Ranges:
        return RANGES[self.kind]

    def vector_lanes(self, itemsize: int) -> int:
        """How many values of this size one instruction works on."""
        return self.ranges.warp_lanes or max(1, self.vector_bytes // itemsize)
