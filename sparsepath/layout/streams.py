"""Lowering one stream of a band: from its warps to the parts that a kernel loops over."""

from dataclasses import replace

import numpy as np

from sparsepath.layout.fields import Fields
from sparsepath.layout.interleave import interleave
from sparsepath.layout.partitioner import Warps
from sparsepath.layout.parts import Part, Reduction
from sparsepath.layout.slots import add_encoded_values
from sparsepath.strategies import Band
from sparsepath.strategies.encoding import PartialFitError
from sparsepath.strategies.partition import offsets
from sparsepath.system.compiled import compiled
from sparsepath.system.memory import Array

LEAST_ENCODED_SHARE = 1 / 8
"""Of a stream's steps. Encoding fewer does not pay for a second loop."""


def lower_stream(name: str, band: Band, warps: Warps, values: Array) -> list[Part]:
    """One part or, where the band's encoding fits only some warps, an encoded and a plain one."""
    part, threads = _lower_warps(name, band, warps), band.device.host_threads
    try:
        return [add_encoded_values(part, values, threads)]
    except PartialFitError as error:
        misfits = offsets(~error.fitting_lines)
    fits = np.diff(misfits[offsets(warps.steps) * part.step_lines]) == 0
    # Where threads add to the same row, a split would let the values decide the order of the sum.
    is_ordered = part.lanes_share_rows or part.warps_share_rows or part.mirrored
    if is_ordered or warps.steps[fits].sum() < LEAST_ENCODED_SHARE * warps.steps.sum():
        return [replace(part, encoding=None)]
    del part
    plain = replace(band, encoding=None)
    return [
        add_encoded_values(_lower_warps(name, band, warps.take(fits)), values, threads),
        _lower_warps(f"{name}_plain", plain, warps.take(~fits)),
    ]


def _lower_warps(name: str, band: Band, warps: Warps) -> Part:
    """Give each lane its row, choose the reduction, and interleave the entries.

    A block of rows with lengths [1,3,2], sorted, in warps of two lanes:

        runs     target [1,2,0]  start [1,4,0]  count [3,2,1]
        fields   block_warps [0,2]  warp_steps [0,3,4]  targets [1,2, 0,3]

    The idle lane's target, 3, is a spare sum past the block's rows.
    """
    stream, runs = warps.stream, warps.stream.runs
    blocks = warps.blocks(band)
    fields = Fields(name)
    fields.add_table("block_warps", np.searchsorted(blocks, np.arange(len(band.blocks))))
    fields.add_table("warp_steps", offsets(warps.steps))

    rows, visits = _count_rows(runs.target, warps.first, warps.size, len(band.rows))
    busy = int(warps.size.sum())
    # Threads of one row become neighbours, as a segmented shuffle needs.
    by_row = rows < busy and not band.crosses_rows
    targets, starts, counts, in_line = _fill_lanes(
        runs.target, runs.start, runs.count, warps.first, warps.size, warps.threads, by_row,
        band.blocks[blocks], band.blocks[blocks + 1], stream.shape.rows, band.most_rows,
    )  # fmt: skip
    if band.crosses_rows:
        reduction = Reduction.SEGMENTED
    else:
        reduction = Reduction.WARP if len(blocks) == visits < busy else Reduction.THREAD
    consecutive = reduction is Reduction.THREAD and stream.shape.height == 1 and in_line
    by_warp = consecutive or reduction is Reduction.WARP
    fields.add_table("targets", targets[:, 0] if by_warp else targets.ravel())
    del targets
    return Part(
        fields=fields,
        shape=stream.shape,
        lanes=warps.lanes,
        reduction=reduction,
        consecutive=consecutive,
        lanes_share_rows=band.crosses_rows or visits < busy,
        warps_share_rows=band.crosses_rows or rows < visits,
        mirrored=stream.mirrored,
        encoding=band.encoding,
        sources=interleave(fields, band, warps, starts, counts),
        warps=len(blocks),
        targeted_rows=rows,
    )


@compiled
def _count_rows(target: Array, first: Array, size: Array, band_rows: int) -> tuple[int, int]:
    """How many rows the warps add to, and the same with a row counted once for each warp."""
    last_warp = np.zeros(band_rows, np.uint32)
    rows = visits = 0
    for warp in range(len(first)):
        for row in target[first[warp] : first[warp] + size[warp]]:
            rows += last_warp[row] == 0
            visits += last_warp[row] != warp + 1
            last_warp[row] = warp + 1
    return rows, visits


@compiled
def _fill_lanes(
    target: Array,
    start: Array,
    count: Array,
    first: Array,
    size: Array,
    threads: int,
    by_row: bool,
    top_rows: Array,
    stop_rows: Array,
    stride: int,
    spare_row: int,
) -> tuple[Array, Array, Array, bool]:
    """By warp and thread: the block's row, the first entry and the count of entries. Last, whether
    the threads of every warp stand `stride` rows apart, with idle ones only past the block."""
    targets = np.full((len(first), threads), spare_row, np.int32)
    starts = np.zeros((len(first), threads), np.int64)
    counts = np.zeros((len(first), threads), np.int32)
    order, in_line = np.empty(threads, np.uint64), True
    for warp in range(len(first)):
        for thread in range(size[warp]):
            run, place = first[warp] + thread, thread
            while by_row and place and target[order[place - 1]] > target[run]:
                order[place] = order[place - 1]
                place -= 1
            order[place] = run
        top = target[order[0]]
        for thread in range(size[warp]):
            chosen = order[thread]
            targets[warp, thread] = target[chosen] - top_rows[warp]
            starts[warp, thread], counts[warp, thread] = start[chosen], count[chosen]
            in_line &= target[chosen] == top + thread * stride
        in_line &= size[warp] == threads or top + size[warp] * stride >= stop_rows[warp]
    return targets, starts, counts, in_line
