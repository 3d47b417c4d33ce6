"""The one lowering: from the partition of any legal plan to a layout, for either device."""

import math
from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from sparsepath.graph import Plan
from sparsepath.layout.fields import Fields
from sparsepath.layout.partitioner import PackedBand, Partitioner, Warps
from sparsepath.layout.parts import BandLayout, Layout, Part
from sparsepath.layout.slots import add_plain_values
from sparsepath.layout.streams import lower_stream
from sparsepath.matrices.numbering import Renumbered
from sparsepath.strategies import Band, CpuExecution, Renumber
from sparsepath.strategies.partition import NO_ENTRY, Shape, expand, offsets
from sparsepath.system.device import Device
from sparsepath.system.memory import Array, check_memory

LEAST_MEAN_GAP = 32
"""Empty rows that lie in longer gaps than this are stored as ranges, and not one by one."""


class TooLargeError(MemoryError):
    """A layout has more padding than its caller allows."""


def lower(plan: Plan, partitioner: Partitioner, most_slots: float = math.inf) -> Layout:
    """Raises MemoryError before allocating a layout that is too large, and MisfitError."""
    node = plan.find(Renumber)
    if node and node.runs_on(partitioner.device) and (found := partitioner.renumbered()):
        renumbered, inner = found
        return _renumbered(lower(plan, inner, most_slots), renumbered)
    layout = lower_structure(plan, partitioner, partitioner.packed(plan)[0], most_slots)
    add_plain_values(layout, partitioner.matrix.data)  # Last, when the partition has been freed.
    return layout


def _renumbered(layout: Layout, renumbered: Renumbered) -> Layout:
    """The layout of a renumbered matrix, made to take the user's vectors and values."""
    origin = np.append(renumbered.origin, renumbered.origin.dtype.type(NO_ENTRY))  # At index -1.
    for part in layout.parts():
        part.sources[:] = origin[part.sources]
    layout.numbering.add_array("order", renumbered.order)
    layout.numbering.add_array("places", renumbered.places)
    bands = (
        band
        if band.twins is None
        else replace(band, twins=origin[band.twins], unequal_twins=origin[band.unequal_twins])
        for band in layout.bands
    )
    return replace(layout, bands=tuple(bands))


def lower_structure(
    plan: Plan, partitioner: Partitioner, packed: list[PackedBand], most_slots: float = math.inf
) -> Layout:
    """The layout without its plain values. The estimate counts this, for a sample of the rows."""
    matrix, device = partitioner.matrix, partitioner.device
    rows, columns = map(int, matrix.shape)
    slots = sum(warps.slots for _, streams in packed for warps in streams)
    if slots > most_slots:
        raise TooLargeError(f"padding makes {slots:,} slots of {matrix.nnz:,} nonzeros")
    check_memory(slots * (matrix.dtype.itemsize + 12), "this plan's layout")

    execution = plan.find(CpuExecution)
    prefetches = execution and execution.runs_on(device) and execution.prefetch
    layouts: list[BandLayout] = []
    partial_rows = np.zeros(0, np.int64)
    written = [band.rows[: np.count_nonzero(band.rows >= 0)] for band, _ in packed]
    for (band, streams), own in zip(packed, written, strict=True):
        destinations, split = _destinations(own, rows + len(partial_rows), not band.in_panels)
        partial_rows = np.append(partial_rows, own[split])
        layouts.append(_lower_band(f"band{len(layouts)}", band, streams, destinations, matrix))
        if prefetches and streams and "row_offsets" not in layouts[-1].fields:
            _add_frontiers(layouts[-1].fields, band, matrix)
    fixup, split_rows = _fixup(partial_rows)
    if sum(map(len, written)) - len(partial_rows) + split_rows < rows:
        layouts.append(_lower_empty_rows(f"band{len(layouts)}", written, rows, device))
    return Layout(
        plan,
        device,
        rows,
        columns,
        matrix.dtype,
        tuple(layouts),
        fixup,
        split_rows,
        len(partial_rows),
    )


def _destinations(rows: Array, first_partial: int, are_adjacent: bool) -> tuple[Array, Array]:
    """Where each local row is written, and which of them are pieces of a row of y.

    Rows [4,7,7,9] with partial sums from 20 on go to [4,20,21,9], and the pieces are [1,2].
    A row's partial sums are neighbours even where its pieces are not.
    """
    if not are_adjacent:
        order = np.argsort(rows, kind="stable")
        in_order, split = _destinations(rows[order], first_partial, True)
        destinations = np.empty_like(in_order)
        destinations[order] = in_order
        return destinations, order[split]
    repeats = np.flatnonzero(rows[1:] == rows[:-1])
    if not len(repeats):
        return rows, repeats
    destinations, split = rows.astype(np.int64), np.union1d(repeats, repeats + 1)
    destinations[split] = first_partial + np.arange(len(split))
    return destinations, split


def _lower_empty_rows(name: str, written: list[Array], rows: int, device: Device) -> BandLayout:
    """Some strategies pass over empty rows, whose zeros must still be written."""
    taken = np.unique(np.concatenate([[-1, rows], *written]))
    gaps, most = np.diff(taken) - 1, device.ranges.most_block_rows
    if gaps.sum() < LEAST_MEAN_GAP * np.count_nonzero(gaps):
        gap, rank = expand(gaps)
        edges = np.append(np.arange(0, len(gap), most), len(gap))
        return _lower_rows(name, edges, taken[gap] + 1 + rank, rows)
    gap, rank = expand(-(-gaps // most))
    first_row = taken[gap] + 1 + rank * most
    return _row_ranges(name, offsets(np.minimum(taken[gap + 1] - first_row, most)), first_row)


def _row_ranges(name: str, edges: Array, first_row: Array) -> BandLayout:
    """Blocks that write zeros to consecutive rows. Bands add their parts to this."""
    fields, sizes = Fields(name), np.diff(edges)
    fields.add_table("block_rows", edges)
    fields.add_table("first_row", first_row)
    return BandLayout(
        fields=fields,
        parts=(),
        blocks=len(sizes),
        most_rows=int(sizes.max()),
        first_part_covers=False,
        has_partials=False,
        block_positions=first_row,
        block_costs=0.5 * sizes + 16,
    )


def _lower_rows(name: str, edges: Array, destinations: Array, rows: int) -> BandLayout:
    """Blocks that write to any rows of y, or to partial sums.

    Blocks that go to [5,6,7] and [9,8]:

        block_rows [0,3,5]  first_row [5,8]  row_offsets [0,1,2, 1,0]

    With [8,9] in the second, there would be no `row_offsets`.
    """
    sizes = np.diff(edges)
    first_row = np.zeros(len(sizes), np.int64)
    first_row[sizes > 0] = np.minimum.reduceat(destinations, edges[:-1][sizes > 0])
    layout = _row_ranges(name, edges, first_row)
    has_partials = bool(destinations.max() >= rows)
    jumps = np.append(np.diff(destinations) != 1, False)
    jumps[edges[1:] - 1] = False
    if has_partials or jumps.any():
        layout.fields.add_table("row_offsets", destinations - np.repeat(first_row, sizes))
    return replace(layout, has_partials=has_partials)


def _lower_band(
    name: str, band: Band, packed: list[Warps], destinations: Array, matrix: sp.csr_array
) -> BandLayout:
    edges = np.minimum(band.blocks, len(destinations))  # Filler rows come last and are not written.
    layout = _lower_rows(name, edges, destinations, matrix.shape[0])
    parts: list[Part] = []
    costs = layout.block_costs
    for warps in packed:
        parts += lower_stream(f"{name}_part{len(parts)}", band, warps, matrix.data)
        step_cost = warps.threads * (1 + warps.stream.shape.cells / 3)
        warp_costs = warps.steps * step_cost + warps.threads + 8
        costs = costs + np.bincount(warps.blocks(band), warp_costs, len(costs))
    covers = (
        bool(parts)
        and parts[0].shape == Shape()
        and not parts[0].warps_share_rows
        and parts[0].targeted_rows == len(band.rows)
    )
    layout = replace(
        layout,
        parts=tuple(parts),
        most_rows=band.most_rows,
        first_part_covers=covers,
        block_positions=band.rows[band.blocks[:-1]],
        block_costs=costs,
    )
    if (mirror := band.mirror) is None:
        return layout
    layout.fields.add_table("ready", mirror.ready)
    return replace(
        layout,
        tile_blocks=mirror.tile_blocks,
        twins=mirror.twins,
        unequal_twins=mirror.unequal_twins,
        hermitian=mirror.hermitian,
    )


def _add_frontiers(fields: Fields, band: Band, matrix: sp.csr_array) -> None:
    """Where the next block's lowest and highest columns begin, which is the x it finds cold."""
    first, stop = band.blocks[:-1], band.blocks[1:]
    lows = np.minimum.reduceat(matrix.indices.take(matrix.indptr[band.rows], mode="clip"), first)
    ends = matrix.indices.take(matrix.indptr[band.rows + 1] - 1, mode="clip")
    highs = np.maximum(np.maximum.reduceat(ends, first) - (stop - first), 0)
    fields.add_array("next_low", np.roll(lows, -1), np.int32)
    fields.add_array("next_high", np.roll(highs, -1), np.int32)


def _fixup(partial_rows: Array) -> tuple[Fields, int]:
    """The tables from which the partial sums of each split row are added up.

    Partial sums of the rows [7,7,9,9,9]:

        split_rows [7,9]  split_partials [0,2,5]  partial_owner [0,0,1,1,1]
    """
    fields = Fields("fixup")
    starts = (
        np.flatnonzero(np.diff(partial_rows, prepend=-1)) if len(partial_rows) else partial_rows
    )
    if len(starts):
        edges = np.append(starts, len(partial_rows))
        fields.add_table("split_rows", partial_rows[starts])
        fields.add_table("split_partials", edges)
        fields.add_table("partial_owner", expand(np.diff(edges))[0])
    return fields, len(starts)
