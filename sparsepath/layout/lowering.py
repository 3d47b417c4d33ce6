"""The one lowering: from the partition of any legal plan to a layout, for either device."""

import math
from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from sparsepath.graph import Plan
from sparsepath.layout.fields import Fields
from sparsepath.layout.interleave import interleave
from sparsepath.layout.partitioner import Partitioner, Warps, pack_warps
from sparsepath.layout.parts import BandLayout, Layout, Part, Reduction
from sparsepath.layout.slots import add_encoded_values, add_plain_values, slots_of
from sparsepath.strategies import Band, CpuExecution, MisfitError, StepValues
from sparsepath.strategies.partition import Shape, expand, offsets
from sparsepath.strategies.values import summarise_lines
from sparsepath.system.device import Device
from sparsepath.system.memory import Array, check_memory


class TooLargeError(MemoryError):
    """A layout has more padding than its caller allows."""


def lower(plan: Plan, partitioner: Partitioner, most_slots: float = math.inf) -> Layout:
    """Raises MemoryError before allocating a layout that is too large, and MisfitError."""
    layout = _lower_structure(plan, partitioner, most_slots)
    add_plain_values(layout, partitioner.matrix.data)  # Last, when the partition has been freed.
    return layout


def _lower_structure(plan: Plan, partitioner: Partitioner, most_slots: float) -> Layout:
    matrix, device = partitioner.matrix, partitioner.device
    rows, columns = map(int, matrix.shape)
    bands = [band for band in partitioner.bands(plan) if (band.rows[:1] >= 0).any()]
    visits = np.zeros(rows, np.int8)  # By no block, by one, or by several.
    for band in bands:
        visits += np.bincount(band.rows[band.rows >= 0], minlength=rows).clip(max=2)
    if not visits.all():
        bands.append(_band_of_empty_rows(np.flatnonzero(visits == 0), device))
    packed = [pack_warps(band, matrix.dtype.itemsize) for band in bands]
    slots = sum(warps.slots for streams in packed for warps in streams)
    if slots > most_slots:
        raise TooLargeError(f"padding makes {slots:,} slots of {matrix.nnz:,} nonzeros")
    check_memory(slots * (matrix.dtype.itemsize + 12), "this plan's layout")

    prefetches = device.kind == "cpu" and (plan.find(CpuExecution) or CpuExecution()).prefetch
    layouts: list[BandLayout] = []
    partial_rows = np.zeros(0, np.int64)
    for band, streams in zip(bands, packed, strict=True):
        destinations = band.rows[band.rows >= 0].astype(np.int64)
        split = np.flatnonzero(visits[destinations] > 1)
        destinations[split] = rows + len(partial_rows) + np.arange(len(split))
        partial_rows = np.append(partial_rows, band.rows[split])
        layouts.append(_lower_band(f"band{len(layouts)}", band, streams, destinations, matrix))
        if prefetches and streams and "row_offsets" not in layouts[-1].fields:
            _add_frontiers(layouts[-1].fields, band, matrix)
    fixup, split_rows = _fixup(partial_rows)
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


def _band_of_empty_rows(rows: Array, device: Device) -> Band:
    """Strategies that cut nonzeros pass over empty rows, whose zeros must still be written."""
    nothing = np.zeros(0, np.int32)
    band = Band(
        device, 0, nothing, rows, np.zeros(len(rows) + 1, np.int64), nothing, nothing, nothing
    )
    return band.with_block_rows(device.max_block_rows)


def _add_frontiers(fields: Fields, band: Band, matrix: sp.csr_array) -> None:
    """Where the next block's lowest and highest columns begin, which is the x it finds cold."""
    first, stop = band.blocks[:-1], band.blocks[1:]
    lows = np.minimum.reduceat(matrix.indices.take(matrix.indptr[band.rows], mode="clip"), first)
    ends = matrix.indices.take(matrix.indptr[band.rows + 1] - 1, mode="clip")
    highs = np.maximum(np.maximum.reduceat(ends, first) - (stop - first), 0)
    fields.add_array("next_low", np.roll(lows, -1), np.int32)
    fields.add_array("next_high", np.roll(highs, -1), np.int32)


def _fixup(partial_rows: Array) -> tuple[Fields, int]:
    """The pieces of a row are neighbours in their band, and so are their partial sums."""
    fields = Fields("fixup")
    starts = np.flatnonzero(np.diff(partial_rows, prepend=-1))
    if len(starts):
        edges = np.append(starts, len(partial_rows))
        fields.add_table("split_rows", partial_rows[starts])
        fields.add_table("split_partials", edges)
        fields.add_table("partial_owner", expand(np.diff(edges))[0])
    return fields, len(starts)


def _lower_band(
    name: str, band: Band, packed: list[Warps], destinations: Array, matrix: sp.csr_array
) -> BandLayout:
    edges = np.minimum(band.blocks, len(destinations))  # Filler rows come last and are not written.
    sizes = np.diff(edges)
    first_row = np.zeros(len(sizes), np.int64)
    first_row[sizes > 0] = np.minimum.reduceat(destinations, edges[:-1][sizes > 0])
    fields = Fields(name)
    fields.add_table("block_rows", edges)
    fields.add_table("first_row", first_row)
    has_partials = bool(destinations.max() >= matrix.shape[0])
    owner, rank = expand(sizes)
    distances = destinations - first_row[owner]
    if has_partials or not np.array_equal(distances, rank):
        fields.add_table("row_offsets", distances)
    del owner, rank, distances

    parts: list[Part] = []
    costs = 0.5 * sizes + 16
    for warps in packed:
        parts += _lower_stream(f"{name}_part{len(parts)}", band, warps, matrix.data)
        step_cost = warps.threads * (1 + warps.stream.shape.cells / 3)
        warp_costs = warps.steps * step_cost + warps.threads + 8
        costs += np.bincount(_warp_blocks(band, warps), warp_costs, len(sizes))
    covers = (
        bool(parts)
        and parts[0].shape == Shape()
        and not parts[0].warps_share_rows
        and len(parts[0].sources) == packed[0].slots
        and _reaches_every_row(packed[0], len(band.rows))
    )
    layout = BandLayout(
        fields=fields,
        parts=tuple(parts),
        blocks=len(sizes),
        most_rows=_most_rows(band),
        first_part_covers=covers,
        has_partials=has_partials,
        block_positions=band.rows[band.blocks[:-1]],
        block_costs=costs,
    )
    if (mirror := band.mirror) is None:
        return layout
    fields.add_table("ready", mirror.ready)
    return replace(
        layout, tile_blocks=mirror.tile_blocks, twins=mirror.twins, hermitian=mirror.hermitian
    )


def _most_rows(band: Band) -> int:
    return int(np.diff(band.blocks).max())


def _warp_blocks(band: Band, warps: Warps) -> Array:
    return np.searchsorted(band.blocks, warps.stream.runs.target[warps.first], side="right") - 1


def _reaches_every_row(warps: Warps, rows: int) -> bool:
    targets = warps.stream.runs.target
    return warps.size.sum() == len(targets) and bool(np.bincount(targets, minlength=rows).all())


def _lower_stream(name: str, band: Band, warps: Warps, values: Array) -> list[Part]:
    """One part or, where only some warps have one value a step, two."""
    part, threads = _lower_warps(name, band, warps), band.device.host_threads
    try:
        return [add_encoded_values(part, values, threads)]
    except MisfitError:
        if not isinstance(part.encoding, StepValues):
            raise
    uniform = summarise_lines(slots_of(part, values, threads))[2]
    fits = np.diff(offsets(~uniform)[offsets(warps.steps) * part.step_lines]) == 0
    if 8 * warps.steps[fits].sum() < warps.steps.sum():  # Too few to pay for a second loop.
        return [replace(part, encoding=None)]
    del part
    plain = replace(band, encoding=None)
    return [
        add_encoded_values(_lower_warps(name, band, warps.take(fits)), values, threads),
        _lower_warps(f"{name}_plain", plain, warps.take(~fits)),
    ]


def _lower_warps(name: str, band: Band, warps: Warps) -> Part:
    stream = warps.stream
    blocks = _warp_blocks(band, warps)
    fields = Fields(name)
    fields.add_table("block_warps", np.searchsorted(blocks, np.arange(len(band.blocks))))
    fields.add_table("warp_steps", offsets(warps.steps))

    rank = np.arange(warps.threads)
    busy = rank < warps.size[:, None]
    threads = np.minimum(warps.first[:, None] + rank, len(stream.runs.target) - 1)
    targets = stream.runs.target[threads]
    pieces = int(np.bincount(targets[busy]).max()) > 1
    if pieces and not band.crosses_rows:
        # Threads of one row become neighbours, as a segmented shuffle needs.
        order = np.argsort(np.where(busy, targets, len(band.rows)), axis=1, kind="stable")
        threads = np.take_along_axis(threads, order, axis=1)
        targets = stream.runs.target[threads]
    repeats = busy[:, 1:] & (targets[:, 1:] == targets[:, :-1])
    distinct = busy.copy()
    distinct[:, 1:] &= ~repeats
    warps_share = band.crosses_rows or (pieces and int(np.bincount(targets[distinct]).max()) > 1)

    local = targets - band.blocks[blocks][:, None]
    in_line = local[:, :1] + rank * stream.shape.rows
    past_the_end = in_line >= np.diff(band.blocks)[blocks][:, None]
    consecutive = False
    if band.crosses_rows:
        reduction = Reduction.SEGMENTED
    elif repeats.any() and distinct.sum() == len(targets):
        reduction = Reduction.WARP
    else:
        reduction = Reduction.THREAD
        consecutive = stream.shape.height == 1 and bool(
            np.where(busy, local == in_line, past_the_end).all()
        )
    by_warp = consecutive or reduction is Reduction.WARP
    fields.add_table(
        "targets", local[:, 0] if by_warp else np.where(busy, local, _most_rows(band)).ravel()
    )
    starts, counts = stream.runs.start[threads], stream.runs.count[threads] * busy
    del threads, targets, local, in_line
    return Part(
        fields=fields,
        shape=stream.shape,
        lanes=warps.lanes,
        reduction=reduction,
        consecutive=consecutive,
        lanes_share_rows=band.crosses_rows or bool(repeats.any()),
        warps_share_rows=warps_share,
        mirrored=stream.mirrored,
        encoding=band.encoding,
        sources=interleave(fields, band, warps, starts, counts),
    )
