"""Writing a function that the pool can run."""

import numpy as np

from sparsepath.kernels.cpu import ir
from sparsepath.kernels.cpu.ir import POINTER, Function, Index, Integer, Type, Value
from sparsepath.kernels.cpu.phases import SYMBOL, Routine
from sparsepath.kernels.cpu.structures import Call, field
from sparsepath.system.device import Device
from sparsepath.system.memory import Array

LARGEST_STACK_ARRAY = 2**15
"""In bytes. A thread's stack may be small, so larger arrays lie in its workspace."""


class TileFunction(Function):
    """A function that works on the range from `first` to `stop`, on numbers of one dtype."""

    def __init__(self, dtype: np.dtype, device: Device) -> None:
        super().__init__(f"void @{SYMBOL}(ptr %arrays, ptr %call, i64 %first, i64 %stop)")
        real = np.finfo(dtype).dtype
        self.real, self.register = ir.type_of(real), device.vector_lanes(real.itemsize)
        self.arrays: list[Array] = []
        self.workspace_bytes = 0
        self._loaded: dict[str, Value] = {}

    # As attributes these would make a cycle, which would keep a layout until the next collection.

    @property
    def first(self) -> Integer:
        return Integer(self, "%first")

    @property
    def stop(self) -> Integer:
        return Integer(self, "%stop")

    def routine(self) -> Routine:
        return Routine(self.text(), self.arrays, self.workspace_bytes)

    def argument(self, name: str) -> Value:
        """A field of the `Call`."""
        offset, type = field(Call, name)
        return self._load_once(f"call.{name}", Type(type), f"i8, ptr %call, i64 {offset}")

    def bind(self, label: str, array: Array) -> Value:
        """The address of an array, which joins `arrays` when its label is first used."""
        if label not in self._loaded:
            self.arrays.append(array)
        return self._load_once(label, POINTER, f"ptr, ptr %arrays, i64 {len(self.arrays) - 1}")

    def _load_once(self, label: str, type: Type, place: str) -> Value:
        if label not in self._loaded:
            address = self.at_entry(POINTER, f"getelementptr {place}", f"{label}.at")
            self._loaded[label] = self.at_entry(type, f"load {type}, {address}", label)
        return self._loaded[label]

    def stack_array(self, type: Type, count: int, stem: str) -> Value:
        size = count * type.bits // 8 * max(1, type.width)
        if size <= LARGEST_STACK_ARRAY:
            return super().stack_array(type, count, stem)
        place = f"getelementptr i8, {self.argument('workspace')}, i64 {self.workspace_bytes}"
        self.workspace_bytes += size
        return self.at_entry(POINTER, place, self._fresh(stem))

    def accumulate(self, addend: Value, pointer: Value, index: Index = 0) -> None:
        address = self.address(pointer, self.real, index)
        self.store(self.binary("fadd", addend, self.load(addend.type, address)), address)

    def add_times_i(self, addend: Value, vector: Value, sign: float = 1.0) -> Value:
        """`addend + sign * i * vector`, on vectors of real and imaginary parts side by side."""
        width = vector.type.width
        swapped = self.shuffle(vector, [at ^ 1 for at in range(width)])
        signs = ir.constants(self.real.element, [-sign, sign] * (width // 2))
        return self.multiply_add(swapped, signs, addend)
