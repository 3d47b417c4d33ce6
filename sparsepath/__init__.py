"""An autotuner for sparse matrix-vector products.

A = sparsepath.accelerate(A)  # Still a SciPy matrix. Its products get faster as they are used.
op = sparsepath.tune(A)  # Or search now for the fastest product.
y = op @ x
"""

import importlib
from typing import TYPE_CHECKING, Any

from sparsepath._version import __version__
from sparsepath.system import forks as _forks  # noqa: F401  It must come before SciPy and LLVM.

if TYPE_CHECKING:
    from sparsepath import graph, linalg, matrices, strategies
    from sparsepath.accelerated.api import accelerate
    from sparsepath.api import build, tune
    from sparsepath.graph import Plan
    from sparsepath.kernels.backend import DeviceError
    from sparsepath.matrices.readers.reading import read_matrix
    from sparsepath.operator import Operator
    from sparsepath.strategies import MisfitError, PlanError
    from sparsepath.tuner.log import read_log
    from sparsepath.tuner.records import Result

__all__ = [
    "DeviceError",
    "MisfitError",
    "Operator",
    "Plan",
    "PlanError",
    "Result",
    "__version__",
    "accelerate",
    "build",
    "graph",
    "linalg",
    "matrices",
    "read_log",
    "read_matrix",
    "strategies",
    "tune",
]

_HOMES = {
    "DeviceError": "kernels.backend",
    "MisfitError": "strategies",
    "Operator": "operator",
    "Plan": "graph",
    "PlanError": "strategies",
    "Result": "tuner.records",
    "accelerate": "accelerated.api",
    "build": "api",
    "read_log": "tuner.log",
    "read_matrix": "matrices.readers.reading",
    "tune": "api",
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that `import sparsepath` and `--help` are quick."""
    if name in _HOMES:
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    if name in __all__:
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
