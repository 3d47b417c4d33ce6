"""Writing sums to y."""

from collections.abc import Callable

from sparsepath.kernels.cpu import ir
from sparsepath.kernels.cpu.ir import Index, Type, Value
from sparsepath.kernels.cpu.kernel import Kernel


class Writer:
    """y = alpha * sums + beta * y. With beta = 0, y is not read."""

    def __init__(self, code: Kernel) -> None:
        self.code = code
        self.size = code.variant.row_reals
        self.row = code.real.times(self.size)
        double = Type("double")
        scalars = [
            code.argument(f"{n}_{part}") for n in ("alpha", "beta") for part in ("real", "imag")
        ]
        rounded = [code.convert("fptrunc", scalar, code.real) for scalar in scalars]
        self.alpha, self.beta = rounded[:2], rounded[2:]
        nonzero = [code.binary("fcmp une", scalar, ir.zero(double)) for scalar in scalars[2:]]
        self.reads_y = code.binary("or", *nonzero)

    def load_row(self, pointer: Value, row: Index) -> Value:
        return self.code.load(self.row, pointer, row * self.size)

    def write_row(self, total: Value, row: Index, may_be_partial: bool) -> None:
        code, rows = self.code, self.code.layout.rows
        if not may_be_partial:
            self._write(total, code.address(code.y, code.real, row * self.size))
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
        """In whole vectors, then row by row."""
        code = self.code
        width = max(code.register, self.size)
        whole = rows // (width // self.size) * width
        y = code.address(code.y, code.real, first_row * self.size)
        for first, stop, stride in ((0, whole, width), (whole, rows * self.size, self.size)):
            with code.loop("y", first, stop, stride) as loop:
                visit(code.real.times(stride), loop.index, code.address(y, code.real, loop.index))

    def _write(self, total: Value, address: Value) -> None:
        self._update(self.scale(self.alpha, total), address)

    def _update(self, addend: Value, address: Value) -> None:
        code = self.code

        def updated() -> Value:
            return code.binary(
                "fadd", addend, self.scale(self.beta, code.load(addend.type, address))
            )

        code.store(code.either(self.reads_y, updated, addend), address)

    def scale(self, factor: list[Value], vector: Value) -> Value:
        code, width = self.code, vector.type.width
        scaled = code.binary("fmul", code.splat(factor[0], width), vector)
        if not code.variant.is_complex:
            return scaled
        turned = code.binary("fmul", code.splat(factor[1], width), vector)
        is_complex = code.binary("fcmp une", factor[1], ir.zero(code.real))
        # A real factor must not turn an infinite part into NaN through 0 * inf.
        return code.either(is_complex, lambda: code.add_times_i(scaled, turned), scaled)
