"""Prefetching in Numba loops that read `array[indices[i]]`, which the hardware cannot foresee."""

from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils

AHEAD = 512
"""How many rounds ahead such a loop prefetches."""


def _prefetch(typing_context: Any, array: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(array)(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
        hints = [cgutils.int32_t(hint) for hint in (0, 3, 1)]  # To be read, kept, and data.
        type = ir.FunctionType(ir.VoidType(), [value.type for value in (address, *hints)])
        function = cgutils.get_or_insert_function(builder.module, type, "llvm.prefetch.p0")
        builder.call(function, [address, *hints])

    return numba.void(array, numba.intp), emit


prefetch: Any = numba.extending.intrinsic(_prefetch)
"""`prefetch(array, index)` asks for an item of a flat array. No index can fault."""
