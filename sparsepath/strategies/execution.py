"""How a layout is run. These leave the partition alone, and the other device ignores them."""

from dataclasses import dataclass

from sparsepath.strategies.base import (
    Choices,
    Context,
    Move,
    Stage,
    Strategy,
    one_of,
    register,
    whole,
)
from sparsepath.system.device import Device


@register
@dataclass(frozen=True)
class CpuExecution(Strategy):
    """One thread or all, how x is gathered, and what is prefetched."""

    name = "cpu_execution"
    stage = Stage.EXECUTION
    only_on = "cpu"
    unwritten_if_none = ("threads",)
    parallel: bool = one_of(False, True, default=True)
    gather: str = one_of("loads", "packed", "instruction", default="packed")
    """Scalar loads of each index and x; the same with indices read 8 bytes at a time; a gather."""
    prefetch: int = whole(least=0, most=2**20, default=0)
    """How many bytes ahead the matrix is prefetched."""
    lookahead: int = whole(least=0, most=2**20, default=0)
    """How many nonzeros ahead a gathered x is prefetched."""
    threads: int | None = whole(default=None)
    """The most threads of a parallel product. By default, all that the operator may use."""

    @classmethod
    def choices(cls, context: Context) -> Choices:
        small = context.matrix.nnz < 50_000 and context.device.threads > 1
        is_x_cold = context.matrix.x_bytes > context.device.core_cache_bytes
        instruction = ("instruction",) if "avx2" in context.device.features else ()
        fewer = (context.device.threads // share for share in (8, 4, 2))
        return {
            "parallel": (False, True) if small else (True,),
            "gather": ("loads", "packed", *instruction),
            "prefetch": (0, 1024, 2048, 4096, 8192),
            "lookahead": (0, 64, 128, 256) if is_x_cold else (0,),
            "threads": (*(count for count in fewer if count > 1), None),
        }

    @classmethod
    def openings(cls, context: Context) -> list[Move]:
        """Where x is gathered from beyond a core's cache, a lookahead may hide the wait."""
        matrix = context.matrix
        is_far = 4 * matrix.x_bytes > context.device.last_cache_bytes and matrix.spread > 0.25
        return [(cls(prefetch=8192, lookahead=128),)] if is_far else []

    def threads_on(self, device: Device) -> int:
        return min(self.threads or device.threads, device.threads) if self.parallel else 1


@register
@dataclass(frozen=True)
class CudaExecution(Strategy):
    """Warps in a CUDA block, steps loaded at once, and whether the matrix bypasses the caches."""

    name = "cuda_execution"
    stage = Stage.EXECUTION
    only_on = "cuda"
    warps: int = one_of(1, 2, 4, 8, 16, default=4)
    unroll: int = one_of(1, 2, 4, 8, default=4)
    streaming: bool = one_of(False, True, default=False)
    resident_warps: int = one_of(16, 32, 48, 64, default=32)
    """Warps that must fit on a multiprocessor. Fewer leave each more registers for its loads."""

    @classmethod
    def choices(cls, context: Context) -> Choices:
        return {
            "warps": (1, 2, 4, 8, 16),
            "unroll": (1, 2, 4, 8),
            "streaming": (False, True),
            "resident_warps": (16, 32, 48, 64),
        }


@register
@dataclass(frozen=True)
class AlternateSweeps(Strategy):
    """Every other CPU product runs backwards, and starts on what is still in the cache."""

    name = "alternate_sweeps"
    stage = Stage.SWEEP
    only_on = "cpu"
