"""From a layout to a program: generate the kernels, and share their blocks out as tiles."""

import numpy as np

from sparsepath.kernels.backend import Run
from sparsepath.kernels.cpu.generator import band_kernel, fixup_kernel
from sparsepath.kernels.cpu.kernel import Kernel
from sparsepath.kernels.cpu.phases import Phase, Program, tile_cost
from sparsepath.layout.parts import Layout, Variant
from sparsepath.strategies import AlternateSweeps, CpuExecution
from sparsepath.strategies.partition import offsets


def kernels(layout: Layout, variant: Variant) -> list[Kernel]:
    """One for each band, then the fix-up if blocks share rows."""
    fixup = [fixup_kernel(layout, variant)] if layout.split_rows else []
    return [band_kernel(layout, band, variant) for band in layout.bands] + fixup


def layout_program(layout: Layout, variant: Variant) -> Program:
    """A phase for all bands, and one that adds up the partial sums of rows that blocks share."""
    phases = [_band_phase(layout, variant)]
    if layout.split_rows:
        phases.append(Phase.single(fixup_kernel(layout, variant).routine(), layout.split_rows))
    return Program(
        phases,
        layout.device,
        variant.dtype,
        x_length=layout.columns * variant.vectors,
        y_length=layout.rows * variant.vectors,
        scratch_bytes=layout.partials * variant.vectors * variant.dtype.itemsize,
        alternates=layout.plan.find(AlternateSweeps) is not None,
    )


def compile_layout(layout: Layout, variant: Variant) -> Run:
    return layout_program(layout, variant).compile()


def _band_phase(layout: Layout, variant: Variant) -> Phase:
    """Tiles of all bands are ordered by their rows, so two cores seldom write one line of y."""
    parallel = (layout.plan.find(CpuExecution) or CpuExecution()).parallel
    threads = layout.device.threads if parallel else 1
    total = sum(band.block_costs.sum() for band in layout.bands)
    size = tile_cost(total, threads)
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
    routines = [band_kernel(layout, band, variant).routine() for band in layout.bands]
    return Phase.balanced(routines, table[:3].T, table[4], threads, positions=table[3])
