"""A small layer for writing CUDA C, and the lane operations as expressions in it."""

import contextlib
import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from sparsepath.layout.fields import Fields
from sparsepath.layout.parts import Part

SUM, PRODUCT, ATOM = range(3)


@dataclass(frozen=True)
class Expression:
    """An `index_t` of the generated code. It is unsigned, so a negative constant wraps around."""

    text: str
    binding: int = ATOM

    def __str__(self) -> str:
        return self.text

    def _apply(self, sign: str, other: Index, binding: int) -> Expression:
        right = as_expression(other)
        left_text = f"({self})" if self.binding < binding else self.text
        right_text = f"({right})" if right.binding <= binding else right.text
        return Expression(f"{left_text} {sign} {right_text}", binding)

    def __add__(self, other: Index) -> Expression:
        if isinstance(other, int) and other <= 0:
            return self - -other
        return self._apply("+", other, SUM)

    def __sub__(self, other: Index) -> Expression:
        return self if other == 0 else self._apply("-", other, SUM)

    def __rsub__(self, other: int) -> Expression:
        return as_expression(other) - self

    def __mul__(self, other: int) -> Index:
        return 0 if other == 0 else self if other == 1 else self._apply("*", other, PRODUCT)

    def __floordiv__(self, other: int) -> Expression:
        return self if other == 1 else self._apply("/", other, PRODUCT)

    def __mod__(self, other: int) -> Expression:
        return self._apply("%", other, PRODUCT)

    __radd__ = __add__


Index = Expression | int
LANE = Expression("lane")


def as_expression(index: Index) -> Expression:
    if isinstance(index, Expression):
        return index
    return Expression(str(index) if 0 <= index < 2**31 else f"index_t({index}LL)")


class Source:
    """The statements of a kernel's body, and `decode.IndexOps`."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self._depth = 1

    def add(self, *lines: str) -> None:
        self.lines += ["  " * self._depth + line for line in lines]

    @contextlib.contextmanager
    def scope(self, opening: str = "") -> Iterator[None]:
        self.add(f"{opening} {{".lstrip())
        self._depth += 1
        yield
        self._depth -= 1
        self.add("}")

    def let(self, name: str, value: Index | str) -> Expression:
        self.add(f"const index_t {name} = {value};")
        return Expression(name)

    def element(self, fields: Fields, name: str, index: Index) -> Expression:
        return Expression(f"index_t(__ldg(&{fields.prefix}_{name}[{index}]))")

    def choose(self, index: Index, edge: int, below: Index, otherwise: Index) -> Expression:
        options = f"{as_expression(below)} : {as_expression(otherwise)}"
        return Expression(f"index_t({index} < {edge} ? {options})")


class ThreadLanes:
    """`decode.LaneOps` for one step of a batch. A CUDA thread is a lane, so lanes are expressions.

    Loads of the matrix are written at once. What needs x is kept in `arithmetic`, to follow the
    loads of the whole batch.
    """

    def __init__(self, code: Source, part: Part) -> None:
        self.code, self.part = code, part
        self._prefix, self._lines = part.fields.prefix, itertools.count()
        self.arithmetic: list[str] = []

    def line(self, name: str, line: Index) -> str:
        return f"value_at<false>({self._prefix}_{name}, {line * 32 + LANE})"

    def seven_bytes(self, name: str, shifts: str, line: Index) -> str:
        return f"short_value({self._prefix}_{name}, {self._prefix}_{shifts}, {line * 32 + LANE})"

    def codes(self, name: str, line: Index, bits: int) -> str:
        if bits == 4:
            return f"(once(&{self._prefix}_{name}[{line * 16 + LANE // 2}]) >> lane % 2 * 4) & 15"
        return f"once(&{self._prefix}_{name}[{line * 32 + LANE}])"

    def lookup(self, name: str, codes: str, bits: int) -> str:
        return f"value_at<true>({self._prefix}_{name}, {codes})"

    def bit(self, name: str, line: Index) -> str:
        return f"(once(&{self._prefix}_{name}[{line}]) >> lane & 1)"

    def broadcast(self, name: str, index: Index, mask: str, line: Index) -> str:
        return f"masked(value_at<true>({self._prefix}_{name}, {index}), {self.bit(mask, line)})"

    def columns(self, name: str, step: Index, base: Index) -> Expression:
        shape = self.part.shape
        position = step * self.part.threads + (LANE // shape.span if shape.span < 32 else 0)
        stored = Expression(f"index_t(once(&{self._prefix}_{name}[{position}]))")
        across = LANE % shape.span if shape.across and shape.span > 1 else 0
        self.code.add(f"columns[ahead] = {stored + base + across};")
        return Expression("columns[ahead]")

    def fetch(self, columns: Expression, offset: int) -> str:
        self.arithmetic.append(f"const Row x{offset} = row_of(x, {columns + offset});")
        return f"x{offset}"

    def multiply_add(self, values: str, x: str, sums: str) -> str:
        loaded = f"values[ahead][{next(self._lines)}]"
        self.code.add(f"{loaded} = masked({values}, is_step);")
        self.arithmetic.append(f"{sums} = multiply_add({loaded}, {x}, {sums});")
        return sums
