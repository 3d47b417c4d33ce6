"""The arithmetic of alpha and beta."""

from collections.abc import Callable

from sparsepath.kernels.cpu import ir
from sparsepath.kernels.cpu.ir import Value
from sparsepath.kernels.cpu.tile_function import TileFunction


class Scaling:
    """Multiplies vectors by the call's alpha and beta. With beta = 0, y is not read."""

    def __init__(self, code: TileFunction, is_complex: bool) -> None:
        self._code, self._is_complex = code, is_complex
        names = [f"{name}_{part}" for name in ("alpha", "beta") for part in ("real", "imag")]
        scalars = [code.argument(name) for name in names]
        rounded = [code.convert("fptrunc", scalar, code.real) for scalar in scalars]
        self.alpha, self.beta = rounded[:2], rounded[2:]
        nonzero = [code.binary("fcmp une", part, ir.zero(part.type)) for part in scalars[2:]]
        self._reads_y = code.binary("or", *nonzero)

    def scale(self, factor: list[Value], vector: Value) -> Value:
        code, width = self._code, vector.type.width
        scaled = code.binary("fmul", code.splat(factor[0], width), vector)
        if not self._is_complex:
            return scaled
        turned = code.binary("fmul", code.splat(factor[1], width), vector)
        is_complex = code.binary("fcmp une", factor[1], ir.zero(code.real))
        # A real factor must not turn an infinite part into NaN through 0 * inf.
        return code.either(is_complex, lambda: code.add_times_i(scaled, turned), scaled)

    def plus_beta_y(self, addend: Value, load_y: Callable[[], Value]) -> Value:
        def updated() -> Value:
            return self._code.binary("fadd", addend, self.scale(self.beta, load_y()))

        return self._code.either(self._reads_y, updated, addend)
