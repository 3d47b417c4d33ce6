"""Writing sums to y."""

from collections.abc import Callable

from sparsepath.kernels.cpu import ir
from sparsepath.kernels.cpu.ir import Index, Type, Value
from sparsepath.kernels.cpu.kernel import Kernel
from sparsepath.kernels.cpu.scaling import Scaling


class Writer(Scaling):
    """y = alpha * sums + beta * y. With beta = 0, y is not read."""

    def __init__(self, code: Kernel) -> None:
        super().__init__(code, code.variant.is_complex)
        self.code, self.size, self.row = code, code.size, code.real.times(code.reals)

    def load_row(self, pointer: Value, row: Index) -> Value:
        return self.code.load(self.row, pointer, row * self.size)

    def write_row(self, total: Value, row: Index, may_be_partial: bool) -> None:
        code, rows = self.code, self.code.layout.rows
        if not may_be_partial:
            self._write(total, code.row_at(code.y, row))
            return
        with code.when(code.less(row, rows)):
            self.write_row(total, row, False)
        with code.when(code.less(rows - 1, row)):
            code.store(total, code.partials, (row - rows) * self.size)

    def write_range(self, sums: Value, first_row: Index, rows: Index) -> None:
        def write(type: Type, at: Index, address: Value) -> None:
            self._write(self.code.load(type, sums, at), address)

        self._over_range(first_row, rows, write)

    def prepare_range(self, first_row: Index, rows: Index) -> None:
        """y = beta * y, for rows that `add_range` and mirror images then add to."""

        def prepare(type: Type, at: Index, address: Value) -> None:
            self._update(ir.zero(type), address)

        self._over_range(first_row, rows, prepare)

    def add_range(self, sums: Value, first_row: Index, rows: Index) -> None:
        def add(type: Type, at: Index, address: Value) -> None:
            self.code.accumulate(self.scale(self.alpha, self.code.load(type, sums, at)), address)

        self._over_range(first_row, rows, add)

    def _over_range(
        self, first_row: Index, rows: Index, visit: Callable[[Type, Index, Value], None]
    ) -> None:
        """In whole vectors where the rows of y lie like the sums, and then row by row."""
        code, y = self.code, self.code.row_at(self.code.y, first_row)
        together: Index = 0
        if code.is_dense and self.size < code.register:
            each = code.register // self.size
            together = rows // each * each
            with code.loop("y", 0, together, each) as loop:
                visit(
                    code.real.times(code.register),
                    loop.index * self.size,
                    code.row_at(y, loop.index),
                )
        with code.loop("y", together, rows) as loop:
            visit(self.row, loop.index * self.size, code.row_at(y, loop.index))

    def _write(self, total: Value, address: Value) -> None:
        self._update(self.scale(self.alpha, total), address)

    def _update(self, addend: Value, address: Value) -> None:
        code = self.code
        code.store(self.plus_beta_y(addend, lambda: code.load(addend.type, address)), address)
