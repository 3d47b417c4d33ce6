"""The lane operations in portable vector IR.

A warp's numbers are a list of vectors, none wider than a register. Lane by lane they hold the
`row_reals` numbers of a row of x: one for a real vector, more for complex values or a block.
"""

from dataclasses import dataclass

from sparsepath.kernels.cpu import ir
from sparsepath.kernels.cpu.ir import I1, I32, I64, POINTER, Index, Type, Value
from sparsepath.kernels.cpu.kernel import Kernel
from sparsepath.layout.parts import Part

Vectors = list[Value]


@dataclass(frozen=True)
class Values:
    """A line of the matrix's values, with real and imaginary parts side by side."""

    vectors: Vectors
    live: Vectors | None = None
    """Which lanes are not padding. Without it, those whose bits are not all zero."""


@dataclass(frozen=True)
class Columns:
    base: Index
    """The column that the indices count from."""
    indices: list[Index] | None
    vectors: Vectors | None


class VectorLanes:
    """`decode.LaneOps` for one part."""

    def __init__(self, code: Kernel, part: Part, may_skip_masks: bool = False) -> None:
        self.code, self.part, self._may_skip_masks = code, part, may_skip_masks
        self.skipped_masks = False
        """Padding has been multiplied like any value, so an x that is not finite makes a NaN."""
        self._fetched: dict[int, Vectors] = {}
        self.parts = 2 if code.variant.is_complex else 1
        self.row_reals = code.size
        self.value_chunks = code.chunks(part.lanes * self.parts)
        self.chunks = code.chunks(part.lanes * self.row_reals)

    def zeros(self) -> Vectors:
        """Sums at the start. Complex ones are kept apart for each part of the values."""
        return [ir.zero(self.code.real.times(len(chunk))) for chunk in self.chunks] * self.parts

    def _stream(self, name: str, index: Index, size: int) -> Value:
        """The address of item `index` in an array of items of `size` bytes that is read once."""
        code, byte = self.code, Type("i8")
        address = code.address(code.array(self.part.fields, name)[0], byte, index * size)
        if code.execution.prefetch:
            for at in range(0, size, 64):
                ahead = code.address(address, byte, code.execution.prefetch + at)
                code.prefetch(ahead)
        return address

    def _widen(self, stored: Value) -> Value:
        code, width = self.code, stored.type.width
        if stored.type.element == "i16":  # bfloat16 is the upper half of a float32.
            bits = code.convert("zext", stored, I32.times(width))
            bits = code.binary("shl", bits, ir.constants("i32", [16] * width))
            stored = code.convert("bitcast", bits, Type("float", width))
        return code.convert("fpext", stored, code.real.times(width))

    def line(self, name: str, line: Index) -> Values:
        type = self.code.array(self.part.fields, name)[1]
        start = self._stream(name, line, self.part.lanes * self.parts * type.bits // 8)
        loads = (self.code.load(type.times(len(c)), start, c.start) for c in self.value_chunks)
        return Values([self._widen(stored) for stored in loads])

    def seven_bytes(self, name: str, shifts: str, line: Index) -> Values:
        code, table = self.code, self.code.array(self.part.fields, shifts)[0]
        start, vectors = self._stream(name, line, 7 * self.part.lanes * self.parts), []
        for chunk in self.value_chunks:
            count, type = len(chunk), I64.times(len(chunk))
            stored = code.load(Type("i8", 8 * count), start, 7 * chunk.start)
            # The seventh byte is taken twice, which puts the sign where a double has it.
            spread = code.shuffle(stored, [at // 8 * 7 + min(at % 8, 6) for at in range(8 * count)])
            words = code.convert("bitcast", spread, type)
            sign, size = (
                code.binary("and", words, ir.constants("i64", [mask] * count))
                for mask in (-(2**63), 2**55 - 1)
            )
            positive, negative = (code.splat(code.load(I64, table, at), count) for at in (0, 1))
            shift = code.select(code.binary("icmp slt", words, ir.zero(type)), negative, positive)
            size = code.select(
                code.binary("icmp eq", size, ir.zero(type)), size, code.binary("add", size, shift)
            )
            vectors.append(
                code.convert("bitcast", code.binary("or", sign, size), code.real.times(count))
            )
        return Values(vectors)

    def _bit_fields(self, start: Value, bits: int, lanes: range) -> Value:
        """The packed fields of these lanes, as the low bits of one integer."""
        code, first = self.code, lanes.start * bits
        word = Type(f"i{max(8, len(lanes) * bits)}")
        loaded = code.load(word, code.address(start, Type("i8"), first // 8))
        return code.binary("lshr", loaded, Value(word, str(first % 8))) if first % 8 else loaded

    def codes(self, name: str, line: Index, bits: int) -> Value:
        """Only their address: `lookup` knows in what form it wants them."""
        return self._stream(name, line, self.part.lanes * bits // 8)

    def lookup(self, name: str, codes: Value, bits: int) -> Values:
        code = self.code
        table, type = code.array(self.part.fields, name)
        in_registers = code.has_masks and bits == 4 and type == code.real and self.parts == 1
        if in_registers and self.part.lanes >= code.register:
            return Values([self._permute(table, codes, lanes) for lanes in self.value_chunks])
        entries = []
        for lane in range(self.part.lanes):
            entry = code.integer(self._bit_fields(codes, bits, range(lane, lane + 1))) & 2**bits - 1
            entries.append(code.load(type.times(self.parts), table, entry * self.parts))
        each = len(self.value_chunks[0]) // self.parts
        starts = range(0, len(entries), each)
        return Values([self._widen(code.join(entries[at : at + each])) for at in starts])

    def _permute(self, table: Value, codes: Value, lanes: range) -> Value:
        """Sixteen entries fit in one or two 512-bit registers, which one instruction indexes."""
        code, width = self.code, len(lanes)
        vector, integer = code.real.times(width), Type(f"i{code.real.bits}")
        eights = [range(at, at + 8) for at in lanes[::8]]
        words = [code.splat(self._bit_fields(codes, 4, eight), 8) for eight in eights]
        if width == 8:  # The upper half of each 64-bit index is ignored, like all but four bits.
            words = [code.splat(self._bit_fields(codes, 4, lanes), 16)]
        spread = code.convert("bitcast", code.join(words), integer.times(width))
        shifts = ir.constants(integer.element, [4 * (lane % 8) for lane in range(width)])
        indices = code.binary("lshr", spread, shifts)
        low = code.load(vector, table)
        if width == 16:
            return code.call(vector, "llvm.x86.avx512.permvar.sf.512", low, indices)
        high = code.load(vector, table, 8)
        return code.call(vector, "llvm.x86.avx512.vpermi2var.pd.512", low, indices, high)

    def lane_bits(self, start: Value, lanes: range) -> Value:
        """These lanes of a word that has a bit for each lane of the warp."""
        code, width = self.code, len(lanes)
        if code.has_masks:
            exact = code.convert("trunc", self._bit_fields(start, 1, lanes), Type(f"i{width}"))
            return code.convert("bitcast", exact, I1.times(width))
        # A blend reads each lane's sign, and one broadcast of the word serves several vectors.
        size, vector = min(32, max(8, self.part.lanes)), Type(f"i{code.real.bits}", width)
        word = code.load(Type(f"i{size}"), start, lanes.start // size)
        copies = code.convert("bitcast", code.splat(word, width * vector.bits // size), vector)
        shifts = ir.constants(vector.element, [vector.bits - 1 - lane % size for lane in lanes])
        return code.binary("icmp slt", code.binary("shl", copies, shifts), ir.zero(vector))

    def broadcast(self, name: str, index: Index, mask: str, line: Index) -> Values:
        code, parts = self.code, self.parts
        pointer, type = code.array(self.part.fields, name)
        value = self._widen(code.load(type.times(parts), pointer, index * parts))
        vector = code.shuffle(value, [at % parts for at in self.value_chunks[0]])
        start = code.address(*code.array(self.part.fields, mask), line)
        live = [
            self.lane_bits(start, range(chunk.start // parts, chunk.stop // parts))
            for chunk in self.value_chunks
        ]
        if self.row_reals == 1:
            return Values([vector] * len(live), live)
        masks = (code.shuffle(bits, [at // parts for at in self.value_chunks[0]]) for bits in live)
        return Values([code.select(mask, vector, ir.zero(vector.type)) for mask in masks])

    def columns(self, name: str, step: Index, base: Index) -> Columns:
        code, part = self.code, self.part
        origin = code.row_at(code.x, base)
        type = code.array(part.fields, name)[1]
        start = self._stream(name, step, part.threads * type.bits // 8)
        if code.execution.lookahead and part.shape.span == 1:
            last = len(part.fields.arrays[name]) - part.threads
            ahead = step * part.threads + code.execution.lookahead
            ahead = code.choose(ahead, last, ahead, last)
            for column in code.elements(part.fields, name, ahead, part.threads):
                code.prefetch(code.row_at(origin, column))
        if (
            code.execution.gather == "instruction"
            and part.shape.span == code.stride == 1
            and not part.mirrored
        ):
            loads = [code.load(type.times(len(c)), start, c.start) for c in self.chunks]
            wide = [code.convert("zext", load, I32.times(load.type.width)) for load in loads]
            return Columns(base, None, wide)
        indices = code.elements(part.fields, name, step * part.threads, part.threads)
        return Columns(base, indices, None)

    def fetch(self, columns: Columns, offset: int) -> Vectors:
        code = self.code
        origin = code.row_at(code.x, columns.base)
        if offset in self._fetched:
            return self._fetched.pop(offset)
        shape = self.part.shape
        if columns.indices and shape.span == code.stride == 1 and offset + 1 < shape.width:
            vectors, self._fetched[offset + 1] = self._neighbours(origin, columns.indices, offset)
            return vectors
        if columns.indices is not None:
            return self.spread(origin, columns.indices, offset, self.part.shape.across)
        origin = code.address(origin, code.real, offset)
        return [self._gather(origin, indices) for indices in columns.vectors or ()]

    def _neighbours(self, origin: Value, columns: list[Index], offset: int) -> list[Vectors]:
        """x at two adjacent offsets from each column, with one load for both."""
        code = self.code
        pairs = [code.load(code.real.times(2), code.row_at(origin, at), offset) for at in columns]
        both: list[Vectors] = [[], []]
        for chunk in self.chunks:
            even, odd = (code.join(pairs[chunk.start + at : chunk.stop : 2]) for at in (0, 1))
            for at, vectors in enumerate(both):
                picks = [lane // 2 * 2 + lane % 2 * len(chunk) + at for lane in range(len(chunk))]
                vectors.append(code.shuffle(even, picks, odd))
        return both

    def spread(self, origin: Value, rows: list[Index], offset: int, slope: int) -> Vectors:
        """Lane i of a thread's span gets row `rows[thread] + offset + slope * i` of a vector."""
        code, span, size = self.code, self.part.shape.span, self.row_reals
        addresses = [code.row_at(origin, row) for row in rows]
        places = [
            (
                addresses[lane // span],
                (offset + lane % span * slope) * code.stride + min(real, code.reals - 1),
            )
            for lane in range(self.part.lanes)
            for real in range(size)
        ]
        return [self._assemble(places[chunk.start : chunk.stop]) for chunk in self.chunks]

    def _gather(self, origin: Value, indices: Value) -> Value:
        code, width = self.code, indices.type.width
        vector, pointers = code.real.times(width), POINTER.times(width)
        addresses = code.emit(pointers, f"getelementptr {code.real}, {origin}, {indices}")
        name = f"llvm.masked.gather.{vector.suffix}.{pointers.suffix}"
        everywhere = ir.constants("i1", [1] * width)
        return code.call(vector, name, addresses, Value(I32, "1"), everywhere, ir.zero(vector))

    def _assemble(self, places: list[tuple[Value, int]]) -> Value:
        """A vector of the numbers at (address, offset), from as few loads as will do."""
        code, (address, first) = self.code, places[0]
        distances = [offset - first for at, offset in places if at == address]
        if len(distances) == len(places) > max(distances):
            loaded = code.load(code.real.times(max(distances) + 1), address, first)
            return code.shuffle(loaded, distances)
        half = len(places) // 2
        return code.join([self._assemble(places[:half]), self._assemble(places[half:])])

    def multiply_add(self, values: Values, x: Vectors, sums: Vectors) -> Vectors:
        code, sums = self.code, list(sums)
        for at, chunk in enumerate(self.chunks):
            factors = [
                code.pick(values.vectors, [n // self.row_reals * self.parts + part for n in chunk])
                for part in range(self.parts)
            ]
            if self._may_skip_masks and not values.live:
                self.skipped_masks, sums[at] = True, code.multiply_add(factors[0], x[at], sums[at])
                continue
            live = values.live[at] if values.live else self._nonzero(factors[0])
            # Where padding is zero, clearing x keeps a blend out of the sums' dependency chain.
            blends = code.has_masks or values.live is not None
            operand = x[at] if blends else code.select(live, x[at], ir.zero(x[at].type))
            for part, factor in enumerate(factors):
                place = part * len(self.chunks) + at
                total = code.multiply_add(factor, operand, sums[place])
                sums[place] = code.select(live, total, sums[place]) if blends else total
        return sums

    def products(self, sums: Vectors, conjugate: bool = False) -> Vectors:
        """For complex values, combine the sums of re(a) x and of im(a) x."""
        if self.parts == 1:
            return sums
        sign = -1.0 if conjugate != self.code.variant.conjugate else 1.0
        pairs = zip(sums[: len(self.chunks)], sums[len(self.chunks) :], strict=True)
        return [self.code.add_times_i(real, imaginary, sign) for real, imaginary in pairs]

    def fold(self, vectors: Vectors, group: int, rows: int = 1) -> Vectors:
        """Add up each `group` of neighbouring items, where an item is `rows` rows' numbers."""
        code = self.code
        while group > 1:
            group //= 2
            half = group * rows * self.row_reals
            count = len(vectors) * vectors[0].type.width // 2
            lows = [[n // half * 2 * half + n % half for n in c] for c in code.chunks(count)]
            vectors = [
                code.binary(
                    "fadd", code.pick(vectors, low), code.pick(vectors, [n + half for n in low])
                )
                for low in lows
            ]
        return vectors

    def _nonzero(self, vector: Value) -> Value:
        bits = Type(f"i{vector.type.bits}", vector.type.width)
        return self.code.binary(
            "icmp ne", self.code.convert("bitcast", vector, bits), ir.zero(bits)
        )
