"""One generated function, with its access to the layout's arrays and to x and y."""

from collections.abc import Sequence

import numpy as np

from sparsepath.kernels.cpu import ir
from sparsepath.kernels.cpu.ir import Index, Type, Value
from sparsepath.kernels.cpu.tile_function import TileFunction
from sparsepath.layout.fields import Fields
from sparsepath.layout.parts import Layout, Variant
from sparsepath.strategies import CpuExecution


class Kernel(TileFunction):
    """A function that runs a range of a layout's blocks, on a panel of the columns of x and y."""

    def __init__(self, layout: Layout, variant: Variant, panel: range) -> None:
        super().__init__(variant.dtype, layout.device)
        self.layout, self.variant = layout, variant
        self.execution = layout.plan.find(CpuExecution) or CpuExecution()
        self.has_masks = "avx512f" in layout.device.features
        self.x, self.y, self.partials = map(self.argument, ("x", "y", "scratch"))
        self.stride = variant.row_reals
        """Real numbers from one row of x or y to the next."""
        self.reals = len(panel) * self.stride // variant.vectors
        """Those of them that are in the panel."""
        self.size = 1 << (self.reals - 1).bit_length()
        """What a row takes in registers and among the sums. Spare places repeat its last number."""
        self.is_dense = self.reals == self.size == self.stride
        if self.reals < self.stride:  # From an array, so that all panels share their code.
            first = np.array([panel.start * self.stride // variant.vectors])
            skipped = self.integer(self.load(ir.I64, self.bind("panel", first)))
            self.x, self.y = (
                self.address(vector, self.real, skipped) for vector in (self.x, self.y)
            )

    def row_at(self, vector: Value, row: Index) -> Value:
        """The address of a row of x or y."""
        return self.address(vector, self.real, row * self.stride)

    def array(self, fields: Fields, name: str) -> tuple[Value, Type]:
        """An array's address and the type of its elements."""
        array = fields.arrays[name]
        return self.bind(f"{fields.prefix}_{name}", array), ir.type_of(array.dtype)

    def element(self, fields: Fields, name: str, index: Index) -> Index:
        pointer, type = self.array(fields, name)
        return self.integer(self.load(type, pointer, index))

    def elements(self, fields: Fields, name: str, first: Index, count: int) -> list[Index]:
        """Neighbouring integers of an array, each by its own load or cut from wider loads."""
        pointer, type = self.array(fields, name)
        start = self.address(pointer, type, first)
        packed = min(count, 64 // type.bits) if self.execution.gather == "packed" else 1
        numbers: list[Index] = []
        for at in range(0, count, packed):
            word = self.load(Type(f"i{packed * type.bits}"), self.address(start, type, at))
            whole = self.integer(word)
            mask = 2**type.bits - 1
            fields_of_word = (whole >> type.bits * index & mask for index in range(packed))
            numbers += fields_of_word if packed > 1 else [whole]
        return numbers

    def choose(self, index: Index, edge: int, below: Index, otherwise: Index) -> Index:
        choices = ir.as_value(below), ir.as_value(otherwise)
        return self.integer(self.select(self.less(index, edge), *choices))

    def chunks(self, count: int) -> list[range]:
        """`count` numbers as registers."""
        return [range(at, min(at + self.register, count)) for at in range(0, count, self.register)]

    def pick(self, vectors: Sequence[Value], positions: Sequence[int]) -> Value:
        """The numbers at these positions, as one vector."""
        width = vectors[0].type.width
        used = sorted({position // width for position in positions})
        if len(used) > 2:
            half = len(positions) // 2
            return self.join([self.pick(vectors, p) for p in (positions[:half], positions[half:])])
        picks = [used.index(at // width) * width + at % width for at in positions]
        return self.shuffle(vectors[used[0]], picks, vectors[used[-1]] if used[1:] else None)
