"""The CUDA kernel generator: the body of kernel.cu, with every band in the one launch."""

import math
import re
import string
import textwrap
from dataclasses import dataclass
from importlib import resources

from sparsepath.kernels import decode
from sparsepath.kernels.cuda.device import has_overlapping_launches
from sparsepath.kernels.cuda.source import LANE, Expression, Index, Source, ThreadLanes
from sparsepath.kernels.decode import read
from sparsepath.layout.fields import Pieces
from sparsepath.layout.parts import BandLayout, Layout, Part, Reduction, Variant
from sparsepath.matrices.canonical import offset_type
from sparsepath.strategies import CudaExecution
from sparsepath.system.memory import Array

C_TYPES = {
    "uint8": "unsigned char",
    "uint16": "unsigned short",
    "uint32": "unsigned",
    "int32": "int",
    "int64": "long long",
    "float32": "float",
    "float64": "double",
}

IDENTITY = Pieces(((0, 0, 1),))
PANEL_REALS = 8
"""A launch takes this many real columns, whose sums fit in registers and in shared memory."""
WIDEST_LOAD = 16
"""Bytes that a thread loads with one instruction."""
MOST_RESIDENT_BLOCKS = 16
"""A multiprocessor of any architecture holds this many."""


@dataclass(frozen=True)
class CudaKernel:
    source: str
    blocks: int
    threads: int
    overlaps: bool
    """It may be launched before the kernel ahead of it in the stream has ended."""
    arrays: dict[str, Array]
    """The arguments that follow x, y, alpha, beta, partials and arrivals."""


def template(name: str) -> string.Template:
    return string.Template(resources.files(__package__).joinpath(name).read_text())


def generate(layout: Layout, variant: Variant, columns: int | None = None) -> CudaKernel:
    """The kernel for this many columns of a block, from where x and y point. By default, all."""
    reals = variant.row_reals // variant.vectors * (columns or variant.vectors)
    execution = layout.plan.find(CudaExecution) or CudaExecution()
    code, blocks = Source(), 0
    shared_rows = max((band.most_rows for band in layout.bands if not _is_direct(band)), default=0)
    if shared_rows:
        code.add(f"__shared__ Row sums[{shared_rows}];")
    # Blocks start in order, so the longest go first and the shortest fill the end.
    for band in sorted(layout.bands, key=lambda band: -band.block_costs.max()):
        count = -(-band.blocks // execution.warps) if _has_warp_blocks(band) else band.blocks
        with code.scope(f"{'else ' if blocks else ''}if (blockIdx.x < {blocks + count})"):
            BandBody(code, layout, band, execution).emit(Expression("blockIdx.x") - blocks)
        blocks += count

    overlaps = has_overlapping_launches(layout.device)
    arrays = layout.arrays()
    reach = max([layout.rows + layout.partials, *(2 * len(p.sources) for p in layout.parts())])
    source = template("kernel.cu").substitute(
        # Strategies of users may have any text among their parameters.
        plan=textwrap.indent(
            textwrap.fill(re.sub(r"[^\w(),.:=>-]", " ", str(layout.plan)), 92), "//     "
        ),
        blocks=max(blocks, 1),
        threads=32 * execution.warps,
        real=C_TYPES[variant.real.name],
        index_type="unsigned" if offset_type(reach).itemsize == 4 else "unsigned long long",
        warps=execution.warps,
        resident_blocks=min(execution.resident_warps // execution.warps, MOST_RESIDENT_BLOCKS),
        overlap=str(overlaps).lower(),
        row_alignment=row_alignment(variant),
        row_reals=reals,
        stride=variant.row_reals,
        is_complex=str(variant.is_complex).lower(),
        conjugate=str(variant.conjugate).lower(),
        streaming=str(execution.streaming).lower(),
        arrays="".join(
            f",\n    const {C_TYPES[array.dtype.name]}* __restrict__ {name}"
            for name, array in arrays.items()
        ),
        body="\n".join(code.lines),
    )
    return CudaKernel(source, max(blocks, 1), 32 * execution.warps, overlaps, arrays)


def row_alignment(variant: Variant) -> int:
    """x and y must lie on multiples of this many bytes, for the widest loads of their rows."""
    return math.gcd(variant.row_reals * variant.real.itemsize, WIDEST_LOAD)


def _is_direct(band: BandLayout) -> bool:
    """Whether each row is finished inside one warp, which then needs no shared memory."""
    return len(band.parts) == 1 and band.first_part_covers


def _has_warp_blocks(band: BandLayout) -> bool:
    """Whether each of the band's blocks is one such warp, so that a CUDA block can run several."""
    return _is_direct(band) and band.parts[0].fields.formulas.get("block_warps") == IDENTITY


class BandBody:
    def __init__(
        self, code: Source, layout: Layout, band: BandLayout, execution: CudaExecution
    ) -> None:
        self.code, self.layout, self.band, self.execution = code, layout, band, execution

    def emit(self, cuda_block: Expression) -> None:
        code, band = self.code, self.band
        if _has_warp_blocks(band):
            block = code.let("block", f"{cuda_block * self.execution.warps} + warp_in_block")
            code.add(f"if (block >= {band.blocks}) return;")
        else:
            block = code.let("block", cuda_block)
        first = code.let("rows_before", read(code, band.fields, "block_rows", block))
        code.let("rows", read(code, band.fields, "block_rows", block + 1) - first)
        code.let("first_row", read(code, band.fields, "first_row", block))
        if _is_direct(band):
            self._direct(band.parts[0], block)
            return
        each_row = "for (index_t local = threadIdx.x; local < rows; local += 32 * WARPS)"
        code.add(f"{each_row} sums[local] = Row{{}};", "__syncthreads();")
        for part in band.parts:
            self._part(part, block)
            code.add("__syncthreads();")
        with code.scope(each_row):
            self._write(code.let("row", self._row(Expression("local"))), "sums[local]")

    def _direct(self, part: Part, block: Index) -> None:
        """A warp finds its rows of y before its steps, so that no load follows the last sum."""
        code = self.code
        code.add(f"// {part.fields.prefix}: {part.shape}; {part.reduction.value}")
        first, stop = (read(code, part.fields, "block_warps", block + at) for at in (0, 1))
        loop = f"for (index_t warp = {first} + warp_in_block; warp < {stop}; warp += WARPS)"
        if _has_warp_blocks(self.band):
            code.let("warp", block)
        with code.scope("" if _has_warp_blocks(self.band) else loop):
            warp = Expression("warp")
            code.add("Row sum0{};", f"index_t target = {self._target(part, warp)};")
            row = code.let("row", f"target < rows ? {self._row(Expression('target'))} : 0")
            self._sum(part, warp, ["sum0"])
            with code.scope("if (target < rows)"):
                self._write(row, "sum0")

    def _row(self, local: Expression) -> Expression:
        """The row of y, or the partial sum, for one of the block's rows."""
        fields = self.band.fields
        if "row_offsets" in fields:
            local = read(self.code, fields, "row_offsets", Expression("rows_before") + local)
        return Expression("first_row") + local

    def _write(self, row: Expression, total: str) -> None:
        code, fixup = self.code, self.layout.fixup
        if not self.band.has_partials:
            code.add(f"write_row(out, row, {total});")
            return
        code.add(f"if (row < {self.layout.rows}) write_row(out, row, {total});")
        with code.scope("else"):
            partial = code.let("partial", row - self.layout.rows)
            owner = code.let("owner", read(code, fixup, "partial_owner", partial))
            code.let("first", read(code, fixup, "split_partials", owner))
            code.let("stop", read(code, fixup, "split_partials", owner + 1))
            code.let("split_row", read(code, fixup, "split_rows", owner))
            code.add(
                f"write_partial(out, partials, partial, {total}, arrivals + owner, "
                "first, stop, split_row);"
            )

    def _part(self, part: Part, block: Index) -> None:
        """Warps beyond the block's run in rounds. Every thread reaches every barrier."""
        code = self.code
        code.add(f"// {part.fields.prefix}: {part.shape}; {part.reduction.value}")
        first, stop = (read(code, part.fields, "block_warps", block + at) for at in (0, 1))
        sums = [f"sum{down}" for down in range(part.shape.height)]
        with code.scope(
            f"for (index_t round = {first}, end = {stop}; round < end; round += WARPS)"
        ):
            warp = code.let("warp", "round + warp_in_block")
            code.add(*(f"Row {name}{{}};" for name in sums), "index_t target = rows;")
            with code.scope("if (warp < end)"):
                code.add(f"target = {self._target(part, warp)};")
                self._sum(part, warp, sums)
            if part.reduction is Reduction.SEGMENTED:
                code.add("__syncthreads();")
            if not part.warps_share_rows:
                self._commit(sums)
            elif part.reduction is Reduction.WARP and part.shape.rows == 1:
                code.add("add_across_warps(sums, sum0, target, rows, lane, warp_in_block);")
            else:
                with code.scope("for (int turn = 0; turn < WARPS && round + turn < end; ++turn)"):
                    with code.scope("if (turn == warp_in_block)"):
                        self._commit(sums)
                    code.add("__syncthreads();")

    def _sum(self, part: Part, warp: Expression, sums: list[str]) -> None:
        for steps in decode.warp_steps(self.code, part, warp):
            self._steps(part, steps, sums)
        self._reduce(part, sums)

    def _target(self, part: Part, warp: Expression) -> Index:
        """The block's row that a lane's first sum belongs to."""
        shape = part.shape
        thread = LANE // shape.span
        down = LANE % shape.span if shape.down else 0
        if part.consecutive:
            return read(self.code, part.fields, "targets", warp) + (LANE if shape.down else thread)
        if part.reduction is Reduction.WARP:
            return read(self.code, part.fields, "targets", warp) + down
        return read(self.code, part.fields, "targets", warp * part.threads + thread) + down

    def _steps(self, part: Part, steps: decode.Steps, sums: list[str]) -> None:
        """A short last batch repeats its last step as padding, so no branch parts the loads."""
        code, ops = self.code, ThreadLanes(self.code, part)
        unroll = max(1, self.execution.unroll // part.step_lines)
        bounds = f"index_t batch = {steps.first}, stop = {steps.stop}; batch < stop"
        each_step = f"for (int ahead = 0; ahead < {unroll}; ++ahead)"
        with code.scope(f"for ({bounds}; batch += {unroll})"):
            code.add(f"index_t columns[{unroll}];", f"Value values[{unroll}][{part.step_lines}];")
            code.add("#pragma unroll")
            with code.scope(each_step):
                code.add("const bool is_step = ahead == 0 || batch + ahead < stop;")
                step = code.let("step", "is_step ? batch + ahead : stop - 1")
                decode.multiply_step(ops, part, steps, step, sums)
            code.add(f"await_vectors_after(columns[{unroll - 1}]);", "#pragma unroll")
            with code.scope(each_step):
                code.add(*ops.arithmetic)
                if part.reduction is Reduction.SEGMENTED:
                    closes = ops.bit("closes", Expression("batch + ahead"))
                    with code.scope(f"if (batch + ahead < stop && {closes})"):
                        code.add("add_to(&sums[target++], sum0);", "sum0 = Row{};")

    def _reduce(self, part: Part, sums: list[str]) -> None:
        """Add up the lanes that share a row, and take the target from all but one of them."""
        code, shape = self.code, part.shape
        whole_warp = part.reduction is Reduction.WARP
        first, stop = shape.span if shape.down else 1, 32 if whole_warp else shape.span
        if first < stop:
            code.add(*(f"{name} = butterfly<{first}, {stop}>({name});" for name in sums))
        if part.lanes_share_rows and not whole_warp:
            code.add(
                f"const unsigned continuing = continuing_lanes<{shape.span}>(target, rows, lane);",
                *(
                    f"{each} = sum_neighbours<{shape.span}>({each}, continuing, lane);"
                    for each in sums
                ),
                "if (continuing >> lane & 1) target = rows;",
            )
        if first < stop:
            code.add(f"if (lane % {stop} >= {first}) target = rows;")

    def _commit(self, sums: list[str]) -> None:
        for down, name in enumerate(sums):
            row = Expression("target") + down
            self.code.add(f"if ({row} < rows) add_to(&sums[{row}], {name});")
