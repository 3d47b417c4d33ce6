"""The other half of a symmetric product: y[column] += alpha * value * x[row]."""

from sparsepath.kernels.cpu.ir import Index
from sparsepath.kernels.cpu.lanes import Columns, Values, VectorLanes
from sparsepath.kernels.cpu.writer import Writer


class MirrorImage:
    """For one warp, whose threads start at these rows of the matrix."""

    def __init__(
        self, ops: VectorLanes, writer: Writer, rows: list[Index], conjugate: bool
    ) -> None:
        self.ops, self.conjugate = ops, conjugate
        code, shape = ops.code, ops.part.shape
        last = code.layout.columns - shape.rows  # Only idle threads are ever past it.
        rows = [code.choose(row, last, row, last) for row in rows]
        self.factors = [
            [
                writer.scale(writer.alpha, vector)
                for vector in ops.spread(code.x, rows, down, shape.down)
            ]
            for down in range(shape.height)
        ]

    def __call__(self, columns: Columns, offset: int, lines: list[Values]) -> None:
        ops, code, shape = self.ops, self.ops.code, self.ops.part.shape
        sums = ops.zeros()
        for values, factor in zip(lines, self.factors, strict=True):
            sums = ops.multiply_add(values, factor, sums)
        products = ops.products(sums, self.conjugate)
        if not shape.across:
            products = ops.fold(products, shape.span)
        each = (shape.span if shape.across else 1) * ops.row_reals
        origin = code.address(code.y, code.real, (columns.base + offset) * ops.row_reals)
        for thread, column in enumerate(columns.indices or ()):
            address = code.address(origin, code.real, column * ops.row_reals)
            for chunk in code.chunks(each):
                addend = code.pick(products, [thread * each + at for at in chunk])
                code.accumulate(addend, address, chunk.start)
