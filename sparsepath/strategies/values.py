"""The lossless value encodings, each with its decoder."""

import threading
from dataclasses import dataclass

import numpy as np

from sparsepath.matrices.values import Dictionary, narrowed, reals
from sparsepath.strategies.base import (
    Choices,
    Context,
    Move,
    one_of,
    register,
)
from sparsepath.strategies.encoding import Index, Lanes, Slots, ValueEncoding, ValueOps
from sparsepath.system.compiled import compiled
from sparsepath.system.memory import Array, words


@register
@dataclass(frozen=True)
class ConstantValues(ValueEncoding):
    """All values are equal, so a slot is one bit: nonzero or padding."""

    name = "constant_values"

    @classmethod
    def promising(cls, context: Context) -> bool:
        return context.matrix.distinct_values == 1

    @classmethod
    def openings(cls, context: Context) -> list[Move]:
        return [(cls(),)]

    def encode(self, slots: Slots) -> dict[str, Array]:
        values, live, uniform = _summarise_lines(slots)
        distinct = words(values[live != 0])
        if not uniform.all() or (distinct != distinct[:1]).any():
            raise self.misfit("its values are not all equal")
        return {"values": reals(values[[live.argmax()]]), "live": live}

    def decode(self, ops: ValueOps, line: Index, lanes: int) -> Lanes:
        return ops.broadcast("values", 0, "live", line)


@register
@dataclass(frozen=True)
class StepValues(ValueEncoding):
    """One value for all lanes of a step, as in a constant stencil. Other warps stay plain."""

    name = "step_values"

    @classmethod
    def promising(cls, context: Context) -> bool:
        return 1 < (context.matrix.distinct_values or 0) <= 1024

    @classmethod
    def openings(cls, context: Context) -> list[Move]:
        return [(cls(),)]

    def encode(self, slots: Slots) -> dict[str, Array]:
        values, live, uniform = _summarise_lines(slots)
        if not uniform.all():
            raise self.misfit("the values of a step differ", fitting_lines=uniform)
        return {"values": reals(values), "live": live}

    def decode(self, ops: ValueOps, line: Index, lanes: int) -> Lanes:
        return ops.broadcast("values", line, "live", line)


@register
@dataclass(frozen=True)
class DictionaryValues(ValueEncoding):
    """Codes of 4, 8 or 16 bits into a table. Code 0 is padding."""

    name = "dictionary_values"
    bits: int = one_of(4, 8, 16, default=8)

    @classmethod
    def choices(cls, context: Context) -> Choices:
        distinct = context.matrix.distinct_values or 2**16
        return {"bits": (next((bits for bits in (4, 8) if distinct < 2**bits), 16),)}

    @classmethod
    def promising(cls, context: Context) -> bool:
        return 1 < (context.matrix.distinct_values or 0) < context.matrix.nnz / 16

    @classmethod
    def openings(cls, context: Context) -> list[Move]:
        return [(cls(*cls.choices(context)["bits"]),)]

    def encode(self, slots: Slots) -> dict[str, Array]:
        dictionary, numbering = Dictionary(slots.dtype, 2**self.bits), threading.Lock()

        def coded(chunk: Array) -> Array:
            with numbering:
                codes = dictionary.code(chunk.ravel())
            if codes is None:
                raise self.misfit(f"it has more than {2**self.bits - 1} distinct values")
            if self.bits == 4 and chunk.shape[1] > 1:
                pairs = codes.view(np.uint32)
                codes = pairs | pairs >> 12
            return codes.astype(np.uint16 if self.bits == 16 else np.uint8, copy=False)

        codes = slots.converted(coded)
        return {"table": reals(dictionary.table[: max(32, slots.count + 1)]), "values": codes}

    def decode(self, ops: ValueOps, line: Index, lanes: int) -> Lanes:
        bits = max(self.bits, 8 // lanes)  # A line takes a byte at least.
        return ops.lookup("table", ops.codes("values", line, bits), bits)


@register
@dataclass(frozen=True)
class NarrowValues(ValueEncoding):
    """Values as float32 or bfloat16, where that holds every one of them exactly."""

    name = "narrow_values"
    bits: int = one_of(16, 32, default=32)

    @classmethod
    def choices(cls, context: Context) -> Choices:
        return {"bits": (16, 32) if context.matrix.exact_bits == 16 else (32,)}

    @classmethod
    def promising(cls, context: Context) -> bool:
        matrix = context.matrix
        return matrix.exact_bits < np.finfo(matrix.dtype).bits and matrix.distinct_values != 1

    @classmethod
    def openings(cls, context: Context) -> list[Move]:
        return [(cls(context.matrix.exact_bits),)] if context.matrix.exact_bits < 64 else []

    def encode(self, slots: Slots) -> dict[str, Array]:
        def narrow(chunk: Array) -> Array:
            values = narrowed(chunk.ravel(), self.bits)
            if values is None:
                raise self.misfit(f"its values need more than {self.bits} bits")
            return values

        return {"values": slots.converted(narrow)}

    def decode(self, ops: ValueOps, line: Index, lanes: int) -> Lanes:
        return ops.line("values", line)


def _summarise_lines(slots: Slots) -> tuple[Array, Array, Array]:
    """For each line: one of its values, a bit for each live lane, and whether all are equal."""
    values, live, uniform = zip(*slots.each_chunk(_summarise_chunk), strict=True)
    return np.concatenate(values), np.concatenate(live), np.concatenate(uniform)


def _summarise_chunk(chunk: Array) -> tuple[Array, Array, Array]:
    lines, lanes = chunk.shape
    values, live = np.zeros(lines, chunk.dtype), np.empty(lines, np.uint64)
    uniform = np.ones(lines, np.bool_)
    planes = [np.ascontiguousarray(bits).reshape(lines, lanes) for bits in words(chunk.ravel()).T]
    for at, plane in enumerate(planes):
        words(values)[:, at] = _summarise(planes[0], plane, live, uniform)
    return values, live.astype(f"u{max(1, lanes // 8)}"), uniform


@compiled
def _summarise(first_words: Array, slots: Array, live: Array, uniform: Array) -> Array:
    values = np.empty(len(slots), np.uint64)
    for line in range(len(slots)):
        # The live values are all equal if OR and AND over them agree.
        some, every, lanes = np.uint64(0), ~np.uint64(0), np.uint64(0)
        for lane in range(slots.shape[1]):
            is_live = np.uint64(first_words[line, lane] != 0)
            lanes |= is_live << np.uint64(lane)
            some |= np.uint64(slots[line, lane])
            every &= np.uint64(slots[line, lane]) | (is_live - np.uint64(1))
        values[line], live[line] = some, lanes
        uniform[line] &= lanes == 0 or some == every
    return values
