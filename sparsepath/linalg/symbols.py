"""What a step's function is called on to write its kernel. Each operation emits instructions."""

from dataclasses import dataclass

from sparsepath.kernels.cpu import ir
from sparsepath.kernels.cpu.ir import Value
from sparsepath.kernels.cpu.tile_function import TileFunction


@dataclass(frozen=True)
class Sum:
    """A dot product: the sum of `left * right` over all lanes, for each of its parts."""

    parts: list[tuple[Value, Value]]
    """The real part, and an imaginary one unless it is zero."""


class Lanes:
    """The numbers that a vector has in one round of a loop. Complex ones are pairs of lanes."""

    def __init__(self, code: TileFunction, value: Value, is_complex: bool) -> None:
        self.code, self.value, self.is_complex = code, value, is_complex

    def _with(self, value: Value) -> Lanes:
        return Lanes(self.code, value, self.is_complex)

    def _swapped(self) -> Value:
        return self.code.shuffle(self.value, [at ^ 1 for at in range(self.value.type.width)])

    def _signed(self, value: Value, first: float) -> Value:
        signs = [first, -first] * (value.type.width // 2)
        return self.code.binary("fmul", value, ir.constants(value.type.element, signs))

    def __add__(self, other: Lanes) -> Lanes:
        return self._with(self.code.binary("fadd contract", self.value, other.value))

    def __sub__(self, other: Lanes) -> Lanes:
        return self._with(self.code.binary("fsub contract", self.value, other.value))

    def __mul__(self, other: Lanes) -> Lanes:
        code, lanes = self.code, range(self.value.type.width)
        if not self.is_complex:
            return self._with(code.binary("fmul contract", self.value, other.value))
        real, imag = (code.shuffle(self.value, [at & ~1 | part for at in lanes]) for part in (0, 1))
        direct = code.binary("fmul", real, other.value)
        return self._with(code.multiply_add(self._signed(imag, -1.0), other._swapped(), direct))

    def __setitem__(self, everything: slice, other: Lanes) -> None:
        self.value = other.value

    def __iadd__(self, other: Lanes) -> Lanes:
        self[:] = self + other
        return self

    def __isub__(self, other: Lanes) -> Lanes:
        self[:] = self - other
        return self

    def __imul__(self, other: Lanes) -> Lanes:
        self[:] = other * self
        return self

    def squared_norm(self) -> Sum:
        return Sum([(self.value, self.value)])

    def dot(self, other: Lanes) -> Sum:
        parts = [(self.value, other.value)]
        if self.is_complex:
            parts.append((self.value, self._signed(other._swapped(), 1.0)))
        return Sum(parts)


@dataclass(frozen=True)
class Group:
    """Some rows of a `Basis`, with their weights."""

    rows: list[Lanes]
    weights: list[Lanes]

    def dots(self, *vectors: Lanes) -> list[Sum]:
        return [row.dot(vector) for row in self.rows for vector in vectors]

    def weighted_sum(self) -> Lanes:
        first, *others = (each * row for each, row in zip(self.weights, self.rows, strict=True))
        return sum(others, first)
