"""Phases that take x into a layout's own numbering, and bring y back from it."""

from dataclasses import replace

import numpy as np

from sparsepath.kernels.cpu.ir import I32, as_value
from sparsepath.kernels.cpu.phases import CACHE_LINE, Phase, Program, tile_cost
from sparsepath.kernels.cpu.scaling import Scaling
from sparsepath.kernels.cpu.tile_function import TileFunction
from sparsepath.layout.parts import Layout, Variant
from sparsepath.system.memory import Array

ROW_COST = 4
"""Cycles for a row that is fetched from anywhere in the last cache, with others under way."""
ROWS_AHEAD = 128


def in_users_order(inner: Program, layout: Layout, variant: Variant) -> Program:
    """x -> x[order] -> the inner product -> y = alpha * that[places] + beta * y"""
    size = -(-inner.x_length * variant.dtype.itemsize // CACHE_LINE) * CACHE_LINE
    inner_x = -(-inner.scratch_bytes // CACHE_LINE) * CACHE_LINE
    inner_y = inner_x + size
    order, places = (layout.numbering.arrays[name] for name in ("order", "places"))
    phases = [
        replace(_gather(order, inner, variant), y_offset=inner_x),
        *(replace(phase, x_offset=inner_x, y_offset=inner_y) for phase in inner.phases),
        replace(_gather(places, inner, variant), x_offset=inner_y),
    ]
    return replace(inner, phases=phases, scratch_bytes=inner_y + size)


def _gather(sources: Array, inner: Program, variant: Variant) -> Phase:
    """y[i] = alpha * x[sources[i]] + beta * y[i]"""
    code, size, rows = TileFunction(variant.dtype, inner.device), variant.row_reals, len(sources)
    scaling, table = Scaling(code, variant.is_complex), code.bind("sources", sources)
    x, y, row = code.argument("x"), code.argument("y"), code.real.times(size)
    with code.loop("row", code.first, code.stop) as loop:
        ahead = loop.index + ROWS_AHEAD
        ahead = code.integer(
            code.select(code.less(ahead, rows), as_value(ahead), as_value(loop.index))
        )
        later, source = (code.integer(code.load(I32, table, at)) for at in (ahead, loop.index))
        code.prefetch(code.address(x, code.real, later * size))
        target = code.address(y, code.real, loop.index * size)
        scaled = scaling.scale(scaling.alpha, code.load(row, x, source * size))
        code.store(scaling.plus_beta_y(scaled, lambda: code.load(row, target)), target)
    cost, threads = ROW_COST * variant.vectors, max(phase.threads for phase in inner.phases)
    edges = np.append(np.arange(0, rows, int(tile_cost(cost * rows, threads) / cost) + 1), rows)
    return Phase.over_rows(code.routine(), edges, cost * np.diff(edges), threads)
