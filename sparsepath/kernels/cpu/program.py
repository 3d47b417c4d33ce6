"""From a layout to a callable: compile the kernels, and share their blocks out as tiles."""

from typing import Any

import numpy as np

from sparsepath.kernels.backend import Run
from sparsepath.kernels.cpu.generator import band_kernel, fixup_kernel
from sparsepath.kernels.cpu.jit import compile_source
from sparsepath.kernels.cpu.kernel import Kernel
from sparsepath.kernels.cpu.runtime import runtime
from sparsepath.layout.parts import Layout, Variant
from sparsepath.strategies import AlternateSweeps, CpuExecution
from sparsepath.strategies.partition import offsets
from sparsepath.system.memory import Array

TILES_PER_THREAD = 48
LEAST_TILE_COST = 1500
"""In the units of `BandLayout.block_costs`, about cycles. Claiming a tile takes some fifty."""


class Program(np.ndarray):
    """The `%Program` of runtime.ll. It owns everything that it points at."""

    owned: list[Any]


def kernels(layout: Layout, variant: Variant) -> list[Kernel]:
    """One for each band, then the fix-up if blocks share rows."""
    fixup = [fixup_kernel(layout, variant)] if layout.split_rows else []
    return [band_kernel(layout, band, variant) for band in layout.bands] + fixup


def compile_layout(layout: Layout, variant: Variant) -> Run:
    owned: list[Any] = []

    def address(array: Array) -> int:
        owned.append(array)
        return int(array.ctypes.data)

    functions = np.zeros((len(layout.bands) + 1, 2), np.int64)
    for at, kernel in enumerate(kernels(layout, variant)):
        code = compile_source(kernel.text(), layout.device)
        owned.append(code)
        arrays = np.array([address(array) for array in kernel.arrays], np.int64)
        functions[at] = code.address("run_blocks"), address(arrays)

    parallel = (layout.plan.find(CpuExecution) or CpuExecution()).parallel
    tiles, shares = _schedule(layout, layout.device.threads if parallel else 1)
    threads = len(shares) - 1
    fixup = np.append(functions[-1], (0, layout.split_rows))
    dtype = np.dtype(variant.dtype.name)
    scalars = (float, complex) if variant.is_complex else (float,)
    owned += [dtype, scalars]
    program = np.array(
        [
            *map(id, (np.ndarray, dtype, scalars)),
            layout.columns * variant.vectors,
            layout.rows * variant.vectors,
            dtype.itemsize,
            address(np.ascontiguousarray(np.hstack([functions[tiles[:, 0]], tiles[:, 1:]]))),
            address(np.append(shares[1:] << 32 | shares[:-1], len(tiles) << 32)),
            threads,
            layout.partials * variant.vectors * dtype.itemsize,
            address(fixup) if layout.split_rows else 0,
            layout.plan.find(AlternateSweeps) is not None,
            0,
        ],
        np.int64,
    ).view(Program)
    program.owned = owned
    return runtime().entry_point(program, threads)


def _schedule(layout: Layout, threads: int) -> tuple[Array, Array]:
    """Tiles as (band, first block, stop), and the boundaries of each thread's share of them.

    Tiles of all bands are ordered by their rows, so that two cores seldom write one line of y.
    """
    total = sum(band.block_costs.sum() for band in layout.bands)
    size = max(LEAST_TILE_COST, total / (threads * TILES_PER_THREAD))
    found = [np.zeros((5, 0))]
    for at, band in enumerate(layout.bands):
        spent = offsets(band.block_costs.astype(np.int64))
        first = np.flatnonzero(np.diff(spent[: -1 : band.tile_blocks] // size, prepend=-1))
        first *= band.tile_blocks
        stop = np.append(first[1:], band.blocks)
        positions = np.maximum.accumulate(band.block_positions[first])
        costs = spent[stop] - spent[first]
        found.append(np.array([np.full(len(first), at), first, stop, positions, costs]))
    table = np.hstack(found).astype(np.int64)
    table = table[:, np.argsort(table[3], kind="stable")]
    threads = max(1, min(threads, table.shape[1], int(total // (2 * LEAST_TILE_COST))))
    middles = offsets(table[4])[:-1] + table[4] / 2
    shares = np.searchsorted(middles, np.linspace(0, table[4].sum(), threads + 1))
    return table[:3].T, shares.astype(np.int64)
