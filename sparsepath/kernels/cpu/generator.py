"""The CPU kernel generator: a function for each band, and one for rows that blocks share."""

import functools
from collections.abc import Callable

from sparsepath.kernels import decode
from sparsepath.kernels.cpu import ir
from sparsepath.kernels.cpu.ir import I1, I64, Index, Value
from sparsepath.kernels.cpu.kernel import Kernel
from sparsepath.kernels.cpu.lanes import VectorLanes, Vectors
from sparsepath.kernels.cpu.mirror import MirrorImage
from sparsepath.kernels.cpu.writer import Writer
from sparsepath.kernels.decode import read
from sparsepath.layout.parts import SPARE_SUMS, BandLayout, Layout, Part, Reduction, Variant
from sparsepath.strategies.partition import Shape

MirrorMaker = Callable[[VectorLanes, list[Index]], MirrorImage]


def band_kernel(layout: Layout, band: BandLayout, variant: Variant, panel: range) -> Kernel:
    code = Kernel(layout, variant, panel)
    size, writer = code.size, Writer(code)
    capacity = -(-band.most_rows // 1024) * 1024 + SPARE_SUMS
    sums = code.stack_array(code.real, capacity * size, "sums")
    with code.loop("block", code.first, code.stop) as blocks:
        block = blocks.index
        first, stop = (read(code, band.fields, "block_rows", block + at) for at in (0, 1))
        first_row = read(code, band.fields, "first_row", block)
        if "ready" in band.fields:
            low, high = (read(code, band.fields, "ready", block + at) for at in (0, 1))
            writer.prepare_range(low, high - low)

        def mirror(ops: VectorLanes, targets: list[Index], top: Index = first_row) -> MirrorImage:
            return MirrorImage(ops, writer, [top + target for target in targets], band.hermitian)

        add_up = functools.partial(_add_up, code, band, block, sums, mirror)
        if has_nan := add_up(may_skip_masks=_masks_are_dear(code, band)):
            with code.when(has_nan):
                code.comment("padding may have met an x that is not finite: again, with masks")
                add_up(may_skip_masks=False)
        code.comment("write the block's rows")
        if "row_offsets" in band.fields:
            with code.loop("row", 0, stop - first) as loop:
                row = first_row + read(code, band.fields, "row_offsets", first + loop.index)
                writer.write_row(writer.load_row(sums, loop.index), row, band.has_partials)
        elif "ready" in band.fields:
            writer.add_range(sums, first_row, stop - first)
        else:
            writer.write_range(sums, first_row, stop - first)
    return code


def _add_up(
    code: Kernel,
    band: BandLayout,
    block: Index,
    sums: Value,
    mirror: MirrorMaker,
    may_skip_masks: bool,
) -> Value | None:
    """Fill a block's sums from all parts. If masks were skipped, returns whether one is NaN."""
    stores = [_may_store(part) and not at for at, part in enumerate(band.parts)]
    if not (band.first_part_covers and stores[0]):
        first, stop = (read(code, band.fields, "block_rows", block + at) for at in (0, 1))
        with code.loop("clear", 0, (stop - first) * code.size, code.register) as loop:
            code.store(ir.zero(code.real.times(code.register)), sums, loop.index)
    largest = max(band.parts, key=lambda part: len(part.sources), default=None)
    any_nan = None
    for part, store in zip(band.parts, stores, strict=True):
        wanted = []
        if part is largest and "next_low" in band.fields and code.is_dense:
            starts = (code.y, "first_row"), (code.x, "next_low"), (code.x, "next_high")
            wanted = [(vector, read(code, band.fields, name, block)) for vector, name in starts]
        warps = WarpLoop(code, part, sums, store, may_skip_masks)
        if has_nan := warps.emit(block, wanted, mirror if part.mirrored else None):
            any_nan = code.binary("or", any_nan, has_nan) if any_nan else has_nan
    return any_nan


def fixup_kernel(layout: Layout, variant: Variant, panel: range) -> Kernel:
    code, fields = Kernel(layout, variant, panel), layout.fixup
    writer = Writer(code)
    with code.loop("split_row", code.first, code.stop) as rows:
        first, stop = (read(code, fields, "split_partials", rows.index + at) for at in (0, 1))
        with code.loop("partial", first, stop, carried=[ir.zero(writer.row)]) as loop:
            partial = writer.load_row(code.partials, loop.index)
            loop.carried = [code.binary("fadd", loop.carried[0], partial)]
        writer.write_row(loop.carried[0], read(code, fields, "split_rows", rows.index), False)
    return code


def _masks_are_dear(code: Kernel, band: BandLayout) -> bool:
    """Whether a block is better run without masking its padding, and again if that gives a NaN.

    With mask registers, a mask costs nothing unless it must wait for a value to be decoded.
    """
    is_decoded = any(part.encoding for part in band.parts)
    repeatable = not any(p.mirrored or p.reduction is Reduction.SEGMENTED for p in band.parts)
    return code.stride == 1 and repeatable and (is_decoded or not code.has_masks)


def _may_store(part: Part) -> bool:
    """Whether no two results of the part meet in a row, so that they need not be added."""
    lanes_meet = part.lanes_share_rows and part.reduction is not Reduction.WARP
    return part.shape == Shape() and not lanes_meet and not part.warps_share_rows


class WarpLoop:
    """The loop over one part's warps in a block."""

    def __init__(
        self, code: Kernel, part: Part, sums: Value, store: bool, may_skip_masks: bool
    ) -> None:
        self.code, self.part, self.sums, self.store = code, part, sums, store
        self.ops = VectorLanes(code, part, may_skip_masks)
        self.size = code.size

    def emit(
        self,
        block: Index,
        wanted: list[tuple[Value, Index]],
        mirror: MirrorMaker | None,
    ) -> Value | None:
        """Each warp also prefetches its share of the `wanted` vectors, from the given rows on.

        If masks were skipped, returns whether a sum is NaN.
        """
        code, part = self.code, self.part
        code.comment(f"{part.fields.prefix}: {part.lanes} lanes, {part.shape}")
        code.comment(part.reduction.value)
        first, stop = (read(code, part.fields, "block_warps", block + at) for at in (0, 1))
        flags = ir.Type(f"i{code.real.bits}", len(self.ops.chunks[0]))
        with code.loop("warp", first, stop, carried=[ir.zero(flags)]) as warps:
            rows = part.threads * part.shape.rows
            for vector, row in wanted:
                at = ((warps.index - first) * rows + row) * self.size
                start = code.address(vector, code.real, at)
                for line in range(0, rows * self.size, 512 // code.real.bits):
                    code.prefetch(code.address(start, code.real, line), write=vector == code.y)
            if part.reduction is Reduction.SEGMENTED:
                self._segmented(warps.index)
            else:
                image = mirror(self.ops, self._targets(warps.index)) if mirror else None
                sums = self._accumulate(warps.index, image)
                self._commit(warps.index, sums)
                flat = [vector for vectors in sums for vector in vectors if self.ops.skipped_masks]
                for pair in zip(flat[::2], flat[1::2] + flat[-1:], strict=False):
                    is_nan = code.convert("sext", code.binary("fcmp uno", *pair), flags)
                    warps.carried = [code.binary("or", warps.carried[0], is_nan)]
        if not self.ops.skipped_masks:
            return None
        signs = code.binary("icmp slt", warps.carried[0], ir.zero(flags))
        return code.call(I1, f"llvm.vector.reduce.or.{signs.type.suffix}", signs)

    def _accumulate(
        self, warp: Index, image: MirrorImage | None, rows: Value | None = None
    ) -> list[Vectors]:
        sums = [self.ops.zeros()] * self.part.shape.height
        each = len(sums[0])

        def regroup(flat: Vectors) -> list[Vectors]:
            return [flat[at : at + each] for at in range(0, len(flat), each)]

        for steps in decode.warp_steps(self.code, self.part, warp):
            carried = [vector for vectors in sums for vector in vectors]
            with self.code.loop("step", steps.first, steps.stop, carried=carried) as loop:
                sums = regroup(loop.carried)
                sums = decode.multiply_step(self.ops, self.part, steps, loop.index, sums, image)
                if rows is not None:
                    sums = [self._close_rows(loop.index, sums[0], rows)]
                loop.carried = [vector for vectors in sums for vector in vectors]
            sums = regroup(loop.carried)
        return [self.ops.products(vectors) for vectors in sums]

    def _targets(self, warp: Index) -> list[Index]:
        """The block's row for each thread."""
        part, fields, threads = self.part, self.part.fields, self.part.threads
        if part.consecutive or part.reduction is Reduction.WARP:
            first = read(self.code, fields, "targets", warp)
            return [first + at * part.shape.rows * part.consecutive for at in range(threads)]
        if "targets" in fields.arrays:
            return self.code.elements(fields, "targets", warp * threads, threads)
        return [read(self.code, fields, "targets", warp * threads + at) for at in range(threads)]

    def _commit(self, warp: Index, sums: list[Vectors]) -> None:
        part, shape = self.part, self.part.shape
        if not shape.down:
            sums = [self.ops.fold(vectors, shape.span) for vectors in sums]
        rows = shape.span if shape.down else 1  # That a thread has side by side in its vectors.
        if part.reduction is Reduction.WARP:
            sums = [self.ops.fold(vectors, part.threads, rows) for vectors in sums]
        if part.consecutive or part.reduction is Reduction.WARP:
            targets = [read(self.code, part.fields, "targets", warp)]
            rows *= part.threads if part.consecutive else 1
        else:
            targets = self._targets(warp)
        for thread, target in enumerate(targets):
            address = self.code.address(self.sums, self.code.real, target * self.size)
            for down, vectors in enumerate(sums):
                for chunk in self.code.chunks(rows * self.size):
                    total = self.code.pick(vectors, [thread * rows * self.size + n for n in chunk])
                    self._add(total, address, down * self.size + chunk.start)

    def _add(self, total: Value, address: Value, index: Index) -> None:
        (self.code.store if self.store else self.code.accumulate)(total, address, index)

    def _segmented(self, warp: Index) -> None:
        """Each lane keeps its current row, and adds its sum there whenever a row ends."""
        code, lanes = self.code, self.part.lanes
        rows = code.stack_array(I64, lanes, "lane_rows")
        with code.loop("lane", 0, lanes) as loop:
            target = read(code, self.part.fields, "targets", warp * lanes + loop.index)
            code.store(ir.as_value(target), rows, loop.index)
        (tails,) = self._accumulate(warp, None, rows)
        spilled = self._spill(tails)
        with code.loop("lane", 0, lanes) as loop:
            self._add_lane(spilled, loop.index, rows)

    def _spill(self, vectors: Vectors) -> Value:
        spilled = self.code.stack_array(self.code.real, self.part.lanes * self.size, "lane_sums")
        for vector, chunk in zip(vectors, self.ops.chunks, strict=True):
            self.code.store(vector, spilled, chunk.start)
        return spilled

    def _add_lane(self, spilled: Value, lane: Index, rows: Value) -> None:
        code = self.code
        row = code.integer(code.load(I64, rows, lane))
        total = code.load(code.real.times(self.size), spilled, lane * self.size)
        self._add(total, self.sums, row * self.size)
        code.store(ir.as_value(row + 1), rows, lane)

    def _close_rows(self, step: Index, sums: Vectors, rows: Value) -> Vectors:
        code = self.code
        spilled = self._spill(self.ops.products(sums))
        closes = ir.as_value(code.element(self.part.fields, "closes", step))
        count = code.integer(code.call(I64, "llvm.ctpop.i64", closes))
        with code.loop("close", 0, count, carried=[closes]) as loop:
            left = code.integer(loop.carried[0])
            lane = code.call(I64, "llvm.cttz.i64", loop.carried[0], Value(I1, "true"))
            self._add_lane(spilled, code.integer(lane), rows)
            loop.carried = [ir.as_value(left & left - 1)]
        start = code.address(*code.array(self.part.fields, "closes"), step)
        kept = []
        for vector, chunk in zip(sums, self.ops.chunks * self.ops.parts, strict=True):
            lanes = range(chunk.start // self.size, -(-chunk.stop // self.size))
            bits = self.ops.lane_bits(start, lanes)
            closed = code.shuffle(bits, [n // self.size - lanes.start for n in chunk])
            kept.append(code.select(closed, ir.zero(vector.type), vector))
        return kept
