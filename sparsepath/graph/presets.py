"""The classic formats, as paths in the graph."""

from sparsepath.graph.plan import Plan
from sparsepath.strategies import (
    BandRows,
    BlockNnz,
    BlockRows,
    BlockSplit,
    Compress,
    Input,
    PadRows,
    SortRows,
    ThreadNnz,
    ThreadRow,
    ThreadSplit,
    WarpLanes,
    WarpRows,
)


def presets(dtype: str = "float64") -> dict[str, Plan]:
    """Plans by name. Each is legal for every matrix, on either device."""
    start, compress = Input(dtype), Compress()
    return {
        "csr_scalar": Plan.of(start, compress, ThreadRow(), WarpLanes(1)),
        "csr_vector": Plan.of(start, compress, BlockRows(16), WarpRows(1), ThreadSplit(4)),
        "ell": Plan.of(start, compress, PadRows(32), ThreadRow(), WarpLanes(32)),
        "sell_c_sigma": Plan.of(start, SortRows(1, 1024), compress, ThreadRow(), WarpLanes(16)),
        "csr_adaptive": Plan(
            (start, BandRows(32, 1024, 32), compress),
            (
                (BlockNnz(1024), ThreadRow()),
                (BlockNnz(1024), WarpRows(1), ThreadSplit(4)),
                (BlockSplit(2048), ThreadSplit(8)),
            ),
        ),
        "csr5": Plan.of(start, compress, ThreadNnz(16)),
    }
