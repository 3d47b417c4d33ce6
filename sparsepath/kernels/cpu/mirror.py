"""The other half of a symmetric product: y[column] += alpha * (value * x[row])."""

from sparsepath.kernels.cpu.ir import Index
from sparsepath.kernels.cpu.lanes import Columns, Values, VectorLanes
from sparsepath.kernels.cpu.writer import Writer


class MirrorImage:
    """For one warp, whose threads start at these rows of the matrix."""

    def __init__(
        self, ops: VectorLanes, writer: Writer, rows: list[Index], conjugate: bool
    ) -> None:
        self.ops, self.writer, self.conjugate = ops, writer, conjugate
        code, shape = ops.code, ops.part.shape
        last = code.layout.columns - shape.rows  # Only idle threads are ever past it.
        rows = [code.choose(row, last, row, last) for row in rows]
        self.factors = [ops.spread(code.x, rows, down, shape.down) for down in range(shape.height)]

    def __call__(self, columns: Columns, offset: int, lines: list[Values]) -> None:
        ops, code, shape = self.ops, self.ops.code, self.ops.part.shape
        sums = ops.zeros()
        for values, factor in zip(lines, self.factors, strict=True):
            sums = ops.multiply_add(values, factor, sums)
        products = ops.products(sums, self.conjugate)
        if not shape.across:
            products = ops.fold(products, shape.span)
        products = [self.writer.scale(self.writer.alpha, vector) for vector in products]
        rows, origin = shape.span if shape.across else 1, code.row_at(code.y, columns.base + offset)
        pieces = [(chunk.start, chunk) for chunk in code.chunks(rows * code.size)]
        if not code.is_dense:
            pieces = [
                (
                    row * code.stride + chunk.start,
                    range(row * code.size, (row + 1) * code.size)[chunk.start : chunk.stop],
                )
                for row in range(rows)
                for chunk in code.chunks(code.reals)
            ]
        for thread, column in enumerate(columns.indices or ()):
            address = code.row_at(origin, column)
            for place, numbers in pieces:
                addend = code.pick(products, [thread * rows * code.size + at for at in numbers])
                code.accumulate(addend, address, place)
