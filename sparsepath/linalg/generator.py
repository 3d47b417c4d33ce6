"""From a step's function to its kernel, for any dtype.

A kernel's tiles are ranges of chunks. Each chunk leaves its partial sums in the scratch memory, and
a last, empty tile adds them in order. Chunks depend on the length alone, and so do the bits.
The call's x holds the operands' addresses, its y takes the sums, and alpha and beta are scalars.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from sparsepath.kernels.cpu import ir
from sparsepath.kernels.cpu.ir import I64, POINTER, Index, Type, Value
from sparsepath.kernels.cpu.tile_function import TileFunction
from sparsepath.linalg.steps import GROUP, Identity
from sparsepath.linalg.symbols import Group, Lanes, Sum
from sparsepath.system.device import Device

IDENTITY, BASIS = -1, -2
BYTE = Type("i8")


@dataclass(frozen=True)
class Signature:
    """All that a kernel's source depends on."""

    function: Callable[..., Any]
    operands: tuple[int, ...]
    """IDENTITY, BASIS, or for a vector the position of the first operand that is the same one."""
    dtype: np.dtype


@dataclass(frozen=True)
class StepKernel:
    source: str
    """Its one array holds the reals in a chunk, the reals in a vector, and the number of chunks."""
    results: int
    """How many numbers of the dtype it returns, or returns for each group of a basis."""
    per_group: bool
    real_results: tuple[bool, ...]


@functools.cache
def step_kernel(signature: Signature, device: Device) -> StepKernel:
    writer = _StepWriter(signature, device)
    sums = writer.emit()
    real = tuple(len(each.parts) == 1 for each in sums)
    return StepKernel(writer.code.text(), len(sums), writer.per_group, real)


class _StepWriter:
    def __init__(self, signature: Signature, device: Device) -> None:
        self.signature, self.is_complex = signature, signature.dtype.kind == "c"
        self.code = code = TileFunction(signature.dtype, device)
        self.size = 2 if self.is_complex else 1
        self.has_basis = BASIS in signature.operands
        # Two registers hide the latency of an addition. A group has enough sums without that.
        self.lanes = code.real.times(code.register * (1 if self.has_basis else 2))
        sizes = code.bind("sizes", np.empty(0))
        self.chunk, self.length, self.chunks = (self._integer(sizes, at) for at in range(3))
        self.addresses = [
            code.load(POINTER, code.argument("x"), at) for at in range(len(signature.operands))
        ]
        names = ("alpha", "beta")[: signature.function.__code__.co_argcount - len(self.addresses)]
        self.scalars = [self._scalar(name) for name in names]
        self.header = self.addresses[signature.operands.index(BASIS)] if self.has_basis else None
        self.count = self._integer(self.header, 0) if self.header else 1
        self.per_group = False

    def _integer(self, pointer: Value, index: int) -> Index:
        return self.code.integer(self.code.load(I64, pointer, index))

    def _repeated(self, number: Value) -> Lanes:
        picks = [at % self.size for at in range(self.lanes.width)]
        return Lanes(self.code, self.code.shuffle(number, picks), self.is_complex)

    def _scalar(self, name: str) -> Lanes:
        code = self.code
        parts = (code.argument(f"{name}_{part}") for part in ("real", "imag")[: self.size])
        rounded = (code.convert("fptrunc", part, code.real) for part in parts)
        return self._repeated(code.join([code.splat(part, 1) for part in rounded]))

    def _least(self, left: Index, right: Index) -> Index:
        code = self.code
        return code.integer(code.select(code.less(left, right), *map(ir.as_value, (left, right))))

    def emit(self) -> list[Sum]:
        code = self.code
        # A first call only counts the sums, which the loop must know. Its code is never used.
        sums = self._round(0, *self._group(0), store=False)
        with code.loop("group", 0, self.count, GROUP) as groups:
            rows, weights = self._group(groups.index)
            slot = groups.index // GROUP if self.per_group else 0
            with code.loop("chunk", code.first, code.stop) as chunks:
                totals = self._chunk(chunks.index, rows, weights, sums)
                for at, total in enumerate(totals):
                    place = (chunks.index + self.chunks * slot) * len(totals) + at
                    code.store(total, code.argument("scratch"), place)
        if sums:
            with code.when(code.less(code.stop, 1)):
                self._add_chunks(len(sums) * self.size)
        return sums

    def _group(self, first: Index) -> tuple[list[Value], list[Lanes]]:
        """The addresses and weights of a group's rows. The last row stands in for missing ones."""
        if not self.header:
            return [], []
        code = self.code
        start, weights = (code.load(POINTER, self.header, at) for at in (1, 3))
        stride, number = self._integer(self.header, 2), code.real.times(self.size)
        rows = [first + at for at in range(GROUP)]
        return (
            [code.address(start, BYTE, stride * self._least(row, self.count - 1)) for row in rows],
            [self._repeated(code.load(number, weights, row * self.size)) for row in rows],
        )

    def _chunk(
        self, chunk: Index, rows: list[Value], weights: list[Lanes], sums: list[Sum]
    ) -> list[Value]:
        """The loop over one chunk. It gives the real, and any imaginary, part of each sum."""
        code, first = self.code, chunk * self.chunk
        stop = self._least(first + self.chunk, self.length)
        zeros = [ir.zero(self.lanes) for each in sums for _ in each.parts]
        with code.loop("real", first, stop, self.lanes.width, zeros) as loop:
            terms = [part for each in self._round(loop.index, rows, weights) for part in each.parts]
            loop.carried = [
                code.multiply_add(*term, total)
                for term, total in zip(terms, loop.carried, strict=True)
            ]
        totals = map(self._add_lanes, loop.carried)
        return [
            next(totals) if part < len(each.parts) else ir.zero(code.real)
            for each in sums
            for part in range(self.size)
        ]

    def _round(
        self, at: Index, rows: list[Value], weights: list[Lanes], store: bool = True
    ) -> list[Sum]:
        """Call the step's function on the lanes from `at`, and store what it changed."""
        code, operands = self.code, self.signature.operands

        def load(address: Value) -> Lanes:
            return Lanes(code, code.load(self.lanes, address, at), self.is_complex)

        vectors = {number: load(self.addresses[number]) for number in set(operands) if number >= 0}
        loaded = {number: vector.value for number, vector in vectors.items()}
        symbols = {IDENTITY: Identity(), BASIS: Group([*map(load, rows)], weights), **vectors}
        result = self.signature.function(*(symbols[each] for each in operands), *self.scalars)
        for number, vector in vectors.items():
            if store and vector.value != loaded[number]:
                code.store(vector.value, self.addresses[number], at)
        self.per_group = isinstance(result, list)
        return [result] if isinstance(result, Sum) else list(result or ())

    def _add_lanes(self, vector: Value) -> Value:
        while (half := vector.type.width // 2) > 0:
            halves = (self.code.shuffle(vector, range(at, at + half)) for at in (0, half))
            vector = self.code.binary("fadd", *halves)
        return vector

    def _add_chunks(self, reals: int) -> None:
        code, sums = self.code, self.code.real.times(reals)
        with code.loop("group", 0, self.count if self.per_group else 1, GROUP) as groups:
            slot = groups.index // GROUP
            first = self.chunks * slot
            with code.loop("chunk", first, first + self.chunks, 1, [ir.zero(sums)]) as loop:
                partial = code.load(sums, code.argument("scratch"), loop.index * reals)
                loop.carried = [code.binary("fadd", loop.carried[0], partial)]
            code.store(loop.carried[0], code.argument("y"), slot * reals)
