"""The source of the plain CSR kernels: for one vector, for a block, and for packing a block.

Lanes and widths count real numbers, of which a complex number has two *parts*. The kernels are
given indptr, indices and data as their arrays.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sparsepath.kernels.cpu import ir, structures
from sparsepath.kernels.cpu.ir import I64, POINTER, Index, Integer, Type, Value
from sparsepath.kernels.cpu.scaling import Scaling
from sparsepath.kernels.cpu.tile_function import TileFunction
from sparsepath.system.device import Device

PANEL_REGISTERS = 8
"""The registers that hold a row's sums. Twice as many would leave AVX2 none to work with."""
PREFETCHED_ENTRIES = 1024
"""How far ahead. A quarter of this left a fifth of the memory's bandwidth unused."""
BYTE = Type("i8")


class Types(NamedTuple):
    dtype: np.dtype
    """Of x, y and the sums. The matrix's values are converted to it as they are loaded."""
    values: np.dtype
    indices: np.dtype
    conjugate: bool
    prefetch: bool = False
    """The matrix comes from memory, faster than the hardware alone would fetch it."""
    single_steps: bool = False
    """Rows hold one entry each, so a step of several would be nearly all masked."""


def parts_of(dtype: np.dtype) -> int:
    return 2 if dtype.kind == "c" else 1


def _advanced(code: TileFunction, pointer: Value, count: Index, stride: Index) -> Value:
    """`count * stride` bytes after the pointer."""
    distance = code.binary("mul", ir.as_value(count), ir.as_value(stride))
    return code.address(pointer, BYTE, code.integer(distance))


class Cover(NamedTuple):
    """How registers cover a row of X. Many widths share one cover, and so one kernel.

    With four lanes, a width of 10 is covered as [0 1 2 3] [4 5 6 7] [6 7 8 9]. The last register
    overlaps its neighbour, so that nothing is masked and nothing past the row is touched.
    """

    lanes: int
    panel: int
    """The width of the panels that a loop takes first, or 0 if there is no such loop."""
    registers: int
    """For what the panels leave."""

    @classmethod
    def of(cls, columns: int, types: Types, device: Device) -> Cover:
        parts = parts_of(types.dtype)
        width, most = columns * parts, PANEL_REGISTERS // parts_of(types.values)
        lanes = min(device.vector_lanes(types.dtype.itemsize // parts), 1 << width.bit_length() - 1)
        panels = (width // lanes - 1) // most
        return cls(lanes, most * lanes if panels else 0, -(-width // lanes) - panels * most)


class _Block:
    """A two-dimensional ndarray, read through its header. Its strides are in bytes."""

    def __init__(self, code: TileFunction, number: int, dtype: np.dtype, strided: bool) -> None:
        def field(name: str) -> Value:
            offset, _ = structures.field(structures.Array, name)
            return code.load(POINTER, code.address(header, BYTE, offset))

        header = code.load(POINTER, code.argument("x"), number)
        self._code, self._parts, self._strided = code, parts_of(dtype), strided
        self.data, strides = field("data"), field("strides")
        self.row_stride = code.integer(code.load(I64, strides))
        self._column_stride = code.integer(code.load(I64, strides, 1))
        self.width = code.integer(code.load(I64, field("shape"), 1)) * self._parts

    def _addresses(self, row: Index, offset: Index, lanes: int) -> list[Value]:
        """Of a register's numbers, or of the whole register if they lie side by side."""
        code = self._code
        start = _advanced(code, self.data, row, self.row_stride)
        if not self._strided:
            return [code.address(start, code.real, offset)]
        first = _advanced(code, start, offset // self._parts, self._column_stride)
        steps = range(lanes // self._parts)
        return [_advanced(code, first, step, self._column_stride) for step in steps]

    def load(self, row: Index, offset: Index, lanes: int) -> Value:
        code, addresses = self._code, self._addresses(row, offset, lanes)
        piece = code.real.times(lanes // len(addresses))
        return code.join([code.load(piece, address) for address in addresses])

    def store(self, row: Index, offset: Index, register: Value) -> None:
        code, addresses = self._code, self._addresses(row, offset, register.type.width)
        size = register.type.width // len(addresses)
        for at, address in enumerate(addresses):
            code.store(code.shuffle(register, range(at * size, (at + 1) * size)), address)


class _RowSums:
    """A row of the matrix times some registers of X.

    A step takes several entries. The last step ends where the row does, and masks the entries that
    it shares with an earlier step or row. So a row's length decides only the branch of one loop,
    which doubles the speed on short rows of irregular lengths.
    """

    def __init__(
        self, code: TileFunction, types: Types, starts: Sequence[Value], lanes: int, stride: Index
    ) -> None:
        """Row j of a register lies `j * stride` bytes after its start."""
        self.code, self.types = code, types
        self.starts, self.lanes, self.stride = starts, lanes, stride
        self.index, self.parts = ir.type_of(types.indices), parts_of(types.values)
        self.indptr, self.indices, self.data = (
            code.bind(name, np.empty(0)) for name in ("indptr", "indices", "data")
        )
        self.count = len(starts) * self.parts
        """A complex value's two parts have sums of their own."""

    def of(self, row: Index) -> list[Value]:
        code, size = self.code, self.count * self.lanes * self.code.real.bits // 8
        first, stop = (code.integer(code.load(self.index, self.indptr, row + n)) for n in (0, 1))
        # Wide rows of X keep the processor busy without steps, whose masked loads are wasted.
        step = 1 if self.count > 2 or self.types.single_steps else 4 if size <= 64 else 2
        sums = self._in_steps(first, stop, 1) if step == 1 else self._masked(first, stop, step)
        if self.parts == 1:
            return sums
        sign = -1.0 if self.types.conjugate else 1.0
        return [code.add_times_i(*pair, sign) for pair in zip(sums[::2], sums[1::2], strict=True)]

    def _in_steps(self, first: Index, stop: Index, step: int) -> list[Value]:
        zeros = [ir.zero(self.code.real.times(step * self.lanes))] * self.count
        with self.code.loop("entry", first, stop, step, zeros) as loop:
            loop.carried = self._add_step(loop.index, step, loop.carried)
        return loop.carried

    def _masked(self, first: Integer, stop: Integer, step: int) -> list[Value]:
        """A step that ends among the matrix's first entries would begin before them."""
        code, lanes = self.code, self.lanes
        early = code.select(code.less(stop, step), ir.as_value(stop), ir.as_value(0))
        singly = code.join(self._in_steps(first, code.integer(early), 1))
        sums = code.either(
            code.less(step - 1, stop), lambda: code.join(self._stepped(first, stop, step)), singly
        )
        return [
            code.shuffle(sums, range(at, at + lanes)) for at in range(0, sums.type.width, lanes)
        ]

    def _stepped(self, first: Integer, stop: Integer, step: int) -> list[Value]:
        code, lanes, length = self.code, self.lanes, stop - first
        before = self._in_steps(first, stop - step, step)
        after = self._add_step(stop - step, step, before)
        limits = ir.as_value(length), ir.as_value((length - 1 & step - 1) + 1)
        integer = Type(f"i{code.real.bits}")
        left = code.convert("trunc", code.call(I64, "llvm.umin.i64", *limits), integer)
        needed = ir.constants(integer.element, [step - at // lanes for at in range(step * lanes)])
        mask = code.binary("icmp sge", code.splat(left, step * lanes), needed)
        return [self._fold(code.select(mask, *pair)) for pair in zip(after, before, strict=True)]

    def _add_step(self, entry: Index, step: int, sums: Sequence[Value]) -> list[Value]:
        code, lanes, parts = self.code, self.lanes, self.parts
        columns = [code.load(self.index, self.indices, entry + at) for at in range(step)]
        register = code.real.times(lanes)
        xs = [
            code.join(
                [
                    code.load(register, _advanced(code, start, code.integer(at), self.stride))
                    for at in columns
                ]
            )
            for start in self.starts
        ]
        stored = ir.type_of(np.empty(0, self.types.values).real.dtype).times(step * parts)
        widen = {"b": "uitofp", "u": "uitofp", "i": "sitofp"}.get(self.types.values.kind, "fpext")
        if self.types.prefetch and step > 1:
            code.prefetch(code.address(self.indices, self.index, entry + PREFETCHED_ENTRIES))
            code.prefetch(
                code.address(self.data, stored.times(0), (entry + PREFETCHED_ENTRIES) * parts)
            )
        values = code.load(stored, self.data, entry * parts)
        values = code.convert(widen, values, code.real.times(step * parts))
        factors = [
            code.shuffle(values, [at // lanes * parts + part for at in range(step * lanes)])
            for part in range(parts)
        ]
        pairs = [(factor, x) for x in xs for factor in factors]
        return [code.multiply_add(*pair, old) for pair, old in zip(pairs, sums, strict=True)]

    def _fold(self, sums: Value) -> Value:
        """Add up the sums of a step's entries."""
        while (half := sums.type.width // 2) >= self.lanes:
            halves = (self.code.shuffle(sums, range(at, at + half)) for at in (0, half))
            sums = self.code.binary("fadd", *halves)
        return sums


@functools.cache
def vector_source(types: Types, device: Device) -> str:
    code, parts = TileFunction(types.dtype, device), parts_of(types.dtype)
    scaling = Scaling(code, parts == 2)
    sums = _RowSums(code, types, [code.argument("x")], parts, types.dtype.itemsize)
    with code.loop("row", code.first, code.stop) as rows:
        total = scaling.scale(scaling.alpha, *sums.of(rows.index))
        y = code.address(code.argument("y"), code.real, rows.index * parts)
        code.store(scaling.plus_beta_y(total, lambda: code.load(total.type, y)), y)
    return code.text()


@functools.cache
def block_source(types: Types, device: Device, cover: Cover, strided_y: bool) -> str:
    """Y = alpha A X + beta Y. The call's x holds the ids of X, whose rows are contiguous, and Y."""
    code, lanes = TileFunction(types.dtype, device), cover.lanes
    scaling = Scaling(code, types.dtype.kind == "c")
    x, y = _Block(code, 0, types.dtype, False), _Block(code, 1, types.dtype, strided_y)

    def row_sums(offsets: Sequence[Index]) -> _RowSums:
        starts = [code.address(x.data, code.real, offset) for offset in offsets]
        return _RowSums(code, types, starts, lanes, x.row_stride)

    def write(row: Index, offsets: Sequence[Index], sums: _RowSums) -> None:
        """Registers may overlap, so all of them are read before any is written."""
        scaled = [scaling.scale(scaling.alpha, total) for total in sums.of(row)]
        updated = [
            scaling.plus_beta_y(total, functools.partial(y.load, row, offset, lanes))
            for total, offset in zip(scaled, offsets, strict=True)
        ]
        for register, offset in zip(updated, offsets, strict=True):
            y.store(row, offset, register)

    last = x.width - lanes
    rest = last // cover.panel * cover.panel if cover.panel else 0
    rest_offsets = [*(rest + at * lanes for at in range(cover.registers - 1)), last]
    rest_sums = row_sums(rest_offsets)
    with code.loop("row", code.first, code.stop) as rows:
        if cover.panel:
            with code.loop("panel", 0, rest, cover.panel) as panels:
                offsets = [panels.index + at for at in range(0, cover.panel, lanes)]
                write(rows.index, offsets, row_sums(offsets))
        write(rows.index, rest_offsets, rest_sums)
    return code.text()


@functools.cache
def packing_source(dtype: np.dtype, device: Device, lanes: int) -> str:
    """Y = X, where X has any strides and Y contiguous rows. The call's x holds their ids."""
    code = TileFunction(dtype, device)
    x, y = _Block(code, 0, dtype, True), _Block(code, 1, dtype, False)
    last = x.width - lanes
    with code.loop("row", code.first, code.stop) as rows:
        with code.loop("column", 0, last, lanes) as columns:
            y.store(rows.index, columns.index, x.load(rows.index, columns.index, lanes))
        y.store(rows.index, last, x.load(rows.index, last, lanes))
    return code.text()
