"""Prefetching in Numba loops that read `array[indices[i]]`, which the hardware cannot foresee."""

import functools
from typing import Any

AHEAD = 512
"""How many rounds ahead such a loop prefetches."""


def _prefetch(typing_context: Any, array: Any, index: Any) -> Any:
    import numba
    from llvmlite import ir
    from numba.core import cgutils

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(array)(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
        hints = [cgutils.int32_t(hint) for hint in (0, 3, 1)]  # To be read, kept, and data.
        type = ir.FunctionType(ir.VoidType(), [value.type for value in (address, *hints)])
        function = cgutils.get_or_insert_function(builder.module, type, "llvm.prefetch.p0")
        builder.call(function, [address, *hints])

    return numba.void(array, numba.intp), emit


class _Prefetch:
    """Becomes an intrinsic when Numba first compiles a call of it."""

    @functools.cached_property
    def _numba_type_(self) -> Any:
        from numba.core.registry import cpu_target
        from numba.extending import intrinsic

        self._intrinsic = intrinsic(_prefetch)  # Numba refers to it weakly.
        cpu_target.typing_context.refresh()
        return cpu_target.typing_context.resolve_value_type(self._intrinsic)


prefetch: Any = _Prefetch()
"""`prefetch(array, index)` asks for an item of a flat array. No index can fault."""
