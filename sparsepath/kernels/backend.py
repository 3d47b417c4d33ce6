"""What the tuner and the operator need from a device."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from types import ModuleType
from typing import Any, Protocol

import scipy.sparse as sp

from sparsepath.layout.parts import Layout, Variant
from sparsepath.system.device import Device
from sparsepath.system.memory import Array

Run = Callable[[Any, Any, Any, Any], bool]
"""run(x, y, alpha, beta) on flat arrays. False means that nothing was done, because an argument
is not exactly what the kernel takes."""

Timer = Callable[[int], float]
"""Makes this many calls, and returns the seconds for each."""


def panels(variant: Variant, most_reals: int) -> list[range]:
    """The columns of a block that each pass over the matrix takes."""
    most = max(1, most_reals * variant.vectors // variant.row_reals)
    return [range(at, min(at + most, variant.vectors)) for at in range(0, variant.vectors, most)]


class DeviceError(RuntimeError):
    """The device that was asked for cannot be used."""


class Resident(Protocol):
    """A layout on its device."""

    layout: Layout

    def compile(self, variant: Variant) -> Run: ...

    def refresh_values(self) -> None:
        """Take over values that were written into the layout."""


class Backend(Protocol):
    device: Device
    xp: ModuleType
    """NumPy or CuPy."""
    baseline_name: str
    builders: int
    """How many candidates may be built at once without disturbing the one that is being timed."""

    def entered(self) -> AbstractContextManager[Any]:
        """Makes the device the current one."""

    def load(self, layout: Layout) -> Resident: ...

    def to_device(self, array: Array) -> Any: ...

    def to_host(self, array: Any) -> Array: ...

    def timer(self, call: Callable[[], Any]) -> Timer: ...

    def baseline(self, matrix: sp.csr_array, x: Any) -> Callable[[], Any]:
        """The product that the user would have without sparsepath."""
