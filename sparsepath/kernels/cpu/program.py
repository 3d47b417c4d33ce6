"""From a layout to a program: generate the kernels, and share their blocks out as tiles."""

from dataclasses import replace

import numpy as np

from sparsepath.kernels.backend import Run, panels
from sparsepath.kernels.cpu.generator import band_kernel, fixup_kernel
from sparsepath.kernels.cpu.permute import in_users_order
from sparsepath.kernels.cpu.phases import Phase, Program, tile_cost
from sparsepath.layout.parts import Layout, Variant
from sparsepath.strategies import AlternateSweeps, CpuExecution
from sparsepath.strategies.partition import offsets

SUM_REGISTERS = 16
"""A panel is as wide as keeps a warp's sums in about this many registers."""
PANEL_REALS = 8, 64
"""Narrower panels would use a part of each cache line of x, and wider ones gain nothing."""
MOST_EVEN_PARTS = 2
"""With more kinds of part, a share can take twice as long as another of the same cost."""


def layout_program(layout: Layout, variant: Variant) -> Program:
    """For each panel of x, a phase for all bands, and one for rows that blocks share."""
    sums = max((part.lanes * part.shape.height for part in layout.parts()), default=1)
    fitting = SUM_REGISTERS * layout.device.vector_lanes(variant.real.itemsize) // sums
    width = int(np.clip(1 << max(fitting, 1).bit_length() - 1, *PANEL_REALS))
    phases = []
    for panel in panels(variant, width):
        phases.append(_band_phase(layout, variant, panel))
        if layout.split_rows:
            fixup = fixup_kernel(layout, variant, panel)
            phases.append(Phase.single(fixup.routine(), layout.split_rows))
    program = Program(
        phases,
        layout.device,
        variant.dtype,
        x_length=layout.columns * variant.vectors,
        y_length=layout.rows * variant.vectors,
        scratch_bytes=layout.partials * min(2 * variant.row_reals, width) * variant.real.itemsize,
        alternates=layout.plan.find(AlternateSweeps) is not None,
    )
    return in_users_order(program, layout, variant) if layout.is_renumbered else program


def compile_layout(layout: Layout, variant: Variant) -> Run:
    return layout_program(layout, variant).compile()


def _band_phase(layout: Layout, variant: Variant, panel: range) -> Phase:
    """Tiles of all bands are ordered by their rows, so two cores seldom write one line of y."""
    threads = (layout.plan.find(CpuExecution) or CpuExecution()).threads_on(layout.device)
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
    routines = [band_kernel(layout, band, variant, panel).routine() for band in layout.bands]
    costs = table[4] * -(-len(panel) // 2)
    phase = Phase.balanced(routines, table[:3].T, costs, threads, positions=table[3])
    return replace(phase, has_even_shares=len([*layout.parts()]) <= MOST_EVEN_PARTS)
