"""The CUDA kernel generator: the body of kernel.cu, with every band in the one launch."""

import re
import string
import textwrap
from dataclasses import dataclass
from importlib import resources

from sparsepath.kernels import decode
from sparsepath.kernels.cuda.source import LANE, Expression, Index, Source, ThreadLanes
from sparsepath.kernels.decode import read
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


@dataclass(frozen=True)
class CudaKernel:
    source: str
    blocks: int
    threads: int
    arrays: dict[str, Array]
    """The arguments that follow x, y, alpha, beta, partials and arrivals."""


def template(name: str) -> string.Template:
    return string.Template(resources.files(__package__).joinpath(name).read_text())


def generate(layout: Layout, variant: Variant) -> CudaKernel:
    execution = layout.plan.find(CudaExecution) or CudaExecution()
    code, blocks = Source(), 0
    shared_rows = max((band.most_rows for band in layout.bands if not _is_direct(band)), default=0)
    if shared_rows:
        code.add(f"__shared__ Row sums[{shared_rows}];")
    for band in layout.bands:
        with code.scope(f"{'else ' if blocks else ''}if (blockIdx.x < {blocks + band.blocks})"):
            block = code.let("block", Expression("blockIdx.x") - blocks)
            BandBody(code, layout, band, execution.unroll).emit(block)
        blocks += band.blocks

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
        row_reals=variant.row_reals,
        is_complex=str(variant.is_complex).lower(),
        conjugate=str(variant.conjugate).lower(),
        streaming=str(execution.streaming).lower(),
        arrays="".join(
            f",\n    const {C_TYPES[array.dtype.name]}* __restrict__ {name}"
            for name, array in arrays.items()
        ),
        body="\n".join(code.lines),
    )
    return CudaKernel(source, max(blocks, 1), 32 * execution.warps, arrays)


def _is_direct(band: BandLayout) -> bool:
    """Whether each row is finished inside one warp, which then needs no shared memory."""
    return len(band.parts) == 1 and band.first_part_covers


class BandBody:
    def __init__(self, code: Source, layout: Layout, band: BandLayout, unroll: int) -> None:
        self.code, self.layout, self.band, self.unroll = code, layout, band, unroll

    def emit(self, block: Index) -> None:
        code, band = self.code, self.band
        first = code.let("rows_before", read(code, band.fields, "block_rows", block))
        code.let("rows", read(code, band.fields, "block_rows", block + 1) - first)
        code.let("first_row", read(code, band.fields, "first_row", block))
        if _is_direct(band):
            self._part(band.parts[0], block)
            return
        each_row = "for (index_t local = threadIdx.x; local < rows; local += 32 * WARPS)"
        code.add(f"{each_row} sums[local] = Row{{}};", "__syncthreads();")
        for part in band.parts:
            self._part(part, block)
            code.add("__syncthreads();")
        with code.scope(each_row):
            self._write(Expression("local"), "sums[local]")

    def _write(self, local: Expression, total: str) -> None:
        code, fields, fixup = self.code, self.band.fields, self.layout.fixup
        if "row_offsets" in fields:
            local = read(code, fields, "row_offsets", Expression("rows_before") + local)
        row = code.let("row", Expression("first_row") + local)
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
                for steps in decode.warp_steps(code, part, warp):
                    self._steps(part, steps, sums)
                self._reduce(part, sums)
            if part.reduction is Reduction.SEGMENTED:
                code.add("__syncthreads();")
            if part.warps_share_rows:
                with code.scope("for (int turn = 0; turn < WARPS && round + turn < end; ++turn)"):
                    with code.scope("if (turn == warp_in_block)"):
                        self._commit(sums)
                    code.add("__syncthreads();")
            else:
                self._commit(sums)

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
        unroll = max(1, self.unroll // part.step_lines)
        bounds = f"index_t batch = {steps.first}, stop = {steps.stop}; batch < stop"
        with code.scope(f"for ({bounds}; batch += {unroll})"):
            code.add("#pragma unroll")
            with code.scope(f"for (int ahead = 0; ahead < {unroll}; ++ahead)"):
                code.add("const bool is_step = ahead == 0 || batch + ahead < stop;")
                step = code.let("step", "is_step ? batch + ahead : stop - 1")
                decode.multiply_step(ops, part, steps, step, sums)
                if part.reduction is Reduction.SEGMENTED:
                    with code.scope(f"if (is_step && {ops.bit('closes', step)})"):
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
                *(f"{name} = sum_neighbours<{shape.span}>({name}, target, lane);" for name in sums),
                f"if (!is_first_neighbour<{shape.span}>(target, lane)) target = rows;",
            )
        if first < stop:
            code.add(f"if (lane % {stop} >= {first}) target = rows;")

    def _commit(self, sums: list[str]) -> None:
        if _is_direct(self.band):
            with self.code.scope("if (target < rows)"):
                self._write(Expression("target"), sums[0])
            return
        for down, name in enumerate(sums):
            row = Expression("target") + down
            self.code.add(f"if ({row} < rows) add_to(&sums[{row}], {name});")
