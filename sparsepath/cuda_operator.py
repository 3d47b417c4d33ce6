"""The operator on a GPU."""

from typing import Any

import numpy as np

from sparsepath.operator import Operator, is_cupy

DLPACK_CUDA = (2, 13)
"""DLPack's device types for a GPU's own memory and for managed memory."""


class CudaOperator(Operator):
    """Device arrays are used where they are, on the current stream. A NumPy x gets a NumPy y."""

    def _multiply(
        self, x: Any, out: Any = None, alpha: Any = 1.0, beta: Any = 0.0, vector: bool = False
    ) -> Any:
        cupy = self._pair.backend.xp
        if _is_on_device(x):
            x, target = (
                a if is_cupy(a) or not _is_on_device(a) else cupy.from_dlpack(a) for a in (x, out)
            )
            result = super()._multiply(x, target, alpha, beta, vector)
            return result if out is None else out
        x, _ = self._checked(np, x, out, alpha, beta, vector)
        staged = cupy.asarray(out) if beta else None
        result = super()._multiply(cupy.asarray(x), staged, alpha, beta, vector).get()
        if out is None:
            return result
        out[...] = result
        return out


def _is_on_device(array: Any) -> bool:
    return hasattr(array, "__dlpack_device__") and array.__dlpack_device__()[0] in DLPACK_CUDA
