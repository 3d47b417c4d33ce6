"""A small typed layer over LLVM IR text.

It writes SSA form directly, so a kernel needs code generation but no optimisation pipeline.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np


class Type(NamedTuple):
    element: str
    width: int = 0
    """Zero for a scalar."""

    def __str__(self) -> str:
        return f"<{self.width} x {self.element}>" if self.width else self.element

    @property
    def bits(self) -> int:
        """Of one element."""
        return {"float": 32, "double": 64, "ptr": 64}.get(self.element) or int(self.element[1:])

    @property
    def suffix(self) -> str:
        """How the type is spelled in the name of an intrinsic."""
        name = {"float": "f32", "double": "f64", "ptr": "p0"}.get(self.element, self.element)
        return f"v{self.width}{name}" if self.width else name

    def times(self, width: int) -> Type:
        return Type(self.element, width)


I1, I32, I64, POINTER, VOID = Type("i1"), Type("i32"), Type("i64"), Type("ptr"), Type("void")


def type_of(dtype: np.dtype) -> Type:
    if dtype.kind == "f":
        return Type("float" if dtype.itemsize == 4 else "double")
    return Type(f"i{8 * dtype.itemsize}")


class Value(NamedTuple):
    type: Type
    name: str

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


def zero(type: Type) -> Value:
    return Value(type, "zeroinitializer")


def constants(element: str, numbers: Sequence[int | float]) -> Value:
    listed = ", ".join(f"{element} {number}" for number in numbers)
    return Value(Type(element, len(numbers)), f"<{listed}>")


@dataclass(frozen=True)
class Integer:
    """A 64-bit integer of the generated code, with Python's operators. Never negative in / or %."""

    code: Function
    name: str

    def _apply(self, operation: str, other: Index, neutral: int | None) -> Integer:
        if other == neutral:
            return self
        result = self.code.emit(I64, f"{operation} i64 {self.name}, {as_value(other).name}")
        return Integer(self.code, result.name)

    def __add__(self, other: Index) -> Integer:
        return self._apply("add", other, 0)

    def __sub__(self, other: Index) -> Integer:
        return self._apply("sub", other, 0)

    def __rsub__(self, other: int) -> Integer:
        return Integer(self.code, str(other)) - self

    def __mul__(self, other: Index) -> Index:
        return self._apply("mul", other, 1) if other else 0

    def __floordiv__(self, other: int) -> Integer:
        return self._apply("udiv", other, 1)

    def __mod__(self, other: int) -> Integer:
        return self._apply("urem", other, None)

    def __and__(self, other: Index) -> Integer:
        return self._apply("and", other, None)

    def __rshift__(self, other: int) -> Integer:
        return self._apply("lshr", other, 0)

    __radd__, __rmul__ = __add__, __mul__


Index = Integer | int


def as_value(index: Index) -> Value:
    return Value(I64, index.name if isinstance(index, Integer) else str(index))


@dataclass
class Loop:
    carried: list[Value]
    """Inside the loop, assign the next round's values. After it, these are the results."""
    index: Integer = field(init=False)


class Function:
    def __init__(self, signature: str) -> None:
        self.prologue = [f"define {signature} nounwind {{", "entry:"]
        self.lines: list[str] = []
        self.declarations: dict[str, None] = {}
        self._block = "entry"
        self._names = 0

    def text(self) -> str:
        ending = ["  ret void", "}", "", *self.declarations, ""]
        return "\n".join(self.prologue + self.lines + ending)

    def _fresh(self, stem: str) -> str:
        self._names += 1
        return f"{stem}.{self._names}"

    def emit(self, type: Type, instruction: str, stem: str = "t") -> Value:
        name = "%" + self._fresh(stem)
        self.lines.append(f"  {name} = {instruction}")
        return Value(type, name)

    def comment(self, text: str) -> None:
        self.lines.append(f"  ; {text}")

    def at_entry(self, type: Type, instruction: str, name: str) -> Value:
        self.prologue.append(f"  %{name} = {instruction}")
        return Value(type, f"%{name}")

    def stack_array(self, type: Type, count: int, stem: str) -> Value:
        return self.at_entry(POINTER, f"alloca {type}, i64 {count}, align 64", self._fresh(stem))

    def address(self, pointer: Value, type: Type, index: Index) -> Value:
        if index == 0:
            return pointer
        return self.emit(POINTER, f"getelementptr {type}, {pointer}, {as_value(index)}")

    def load(self, type: Type, pointer: Value, index: Index = 0) -> Value:
        """`index` counts elements, also where `type` is a vector."""
        address = self.address(pointer, type.times(0), index)
        return self.emit(type, f"load {type}, {address}, align 1")

    def store(self, value: Value, pointer: Value, index: Index = 0) -> None:
        address = self.address(pointer, value.type.times(0), index)
        self.lines.append(f"  store {value}, {address}, align 1")

    def binary(self, operation: str, left: Value, right: Value) -> Value:
        type = I1.times(left.type.width) if "cmp" in operation else left.type
        return self.emit(type, f"{operation} {left}, {right.name}")

    def convert(self, operation: str, value: Value, type: Type) -> Value:
        return value if value.type == type else self.emit(type, f"{operation} {value} to {type}")

    def integer(self, value: Value) -> Integer:
        return Integer(self, self.convert("zext", value, I64).name)

    def less(self, left: Index, right: Index) -> Value:
        return self.binary("icmp slt", as_value(left), as_value(right))

    def select(self, condition: Value, chosen: Value, otherwise: Value) -> Value:
        return self.emit(chosen.type, f"select {condition}, {chosen}, {otherwise}")

    def call(self, type: Type, name: str, *arguments: Value) -> Value:
        types = ", ".join(str(argument.type) for argument in arguments)
        self.declarations[f"declare {type} @{name}({types})"] = None
        instruction = f"call {type} @{name}({', '.join(map(str, arguments))})"
        if type == VOID:
            self.lines.append(f"  {instruction}")
            return zero(VOID)
        return self.emit(type, instruction)

    def multiply_add(self, left: Value, right: Value, addend: Value) -> Value:
        return self.call(left.type, f"llvm.fmuladd.{left.type.suffix}", left, right, addend)

    def shuffle(self, left: Value, picks: Sequence[int], right: Value | None = None) -> Value:
        if list(picks) == list(range(left.type.width)):
            return left
        operands = f"{left}, {right or Value(left.type, 'poison')}, {constants('i32', picks)}"
        return self.emit(left.type.times(len(picks)), f"shufflevector {operands}")

    def join(self, vectors: Sequence[Value]) -> Value:
        """One vector from a power of two of equal ones."""
        if len(vectors) == 1:
            return vectors[0]
        half = len(vectors) // 2
        left, right = self.join(vectors[:half]), self.join(vectors[half:])
        return self.shuffle(left, range(2 * left.type.width), right)

    def splat(self, value: Value, width: int) -> Value:
        single = self.convert("bitcast", value, value.type.times(1))
        return self.shuffle(single, [0] * width)

    def prefetch(self, address: Value, write: bool = False) -> None:
        hints = (Value(I32, str(hint)) for hint in (int(write), 3, 1))
        self.call(VOID, "llvm.prefetch.p0", address, *hints)

    def _enter(self, label: str) -> None:
        self.lines.append(f"{label}:")
        self._block = label

    def _branch(self, condition: Value, taken: str, otherwise: str) -> None:
        self.lines.append(f"  br {condition}, label %{taken}, label %{otherwise}")

    @contextlib.contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        body, after = self._fresh("then"), self._fresh("after")
        self._branch(condition, body, after)
        self._enter(body)
        yield
        self.lines.append(f"  br label %{after}")
        self._enter(after)

    def either(self, condition: Value, compute: Callable[[], Value], otherwise: Value) -> Value:
        """`compute() if condition else otherwise`, as a branch."""
        before = self._block
        with self.when(condition):
            value, inside = compute(), self._block
        merge = f"[{value.name}, %{inside}], [{otherwise.name}, %{before}]"
        return self.emit(value.type, f"phi {value.type} {merge}")

    @contextlib.contextmanager
    def loop(
        self, name: str, first: Index, stop: Index, stride: int = 1, carried: Sequence[Value] = ()
    ) -> Iterator[Loop]:
        """`for name in range(first, stop, stride)`"""
        body, after, before = self._fresh(f"each_{name}"), self._fresh("done"), self._block
        self._branch(self.less(first, stop), body, after)
        self._enter(body)
        phis = len(self.lines)
        initial = [as_value(first), *carried]
        counter, *inside = (self.emit(value.type, "phi", name) for value in initial)
        loop = Loop(inside)
        loop.index = Integer(self, counter.name)
        yield loop
        following = loop.index + stride
        self._branch(self.less(following, stop), body, after)
        merges = [
            f" {start.type} [{start.name}, %{before}], [{end.name}, %{self._block}]"
            for start, end in zip(initial, [as_value(following), *loop.carried], strict=True)
        ]
        for at, merge in enumerate(merges):
            self.lines[phis + at] += merge
        self._enter(after)
        loop.carried = [
            self.emit(value.type, "phi" + merge)
            for value, merge in zip(carried, merges[1:], strict=True)
        ]
