"""What the search asks of a device before it builds anything. No device need be present."""

import importlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Protocol

from sparsepath.graph import Plan
from sparsepath.layout.partitioner import Warps
from sparsepath.strategies import Band, Context, Device, Strategy

Path = tuple[Strategy, ...]

Wish = tuple[Path, list[Path]]
"""A trunk's nodes and each band's. The search takes the plan of its space that is most like it."""


@dataclass(frozen=True)
class Work:
    """What one product with a plan has to do, judged from a sample of the rows."""

    plan: Plan
    context: Context
    counts: Mapping[str, float]
    """The operations of the whole product, by name. One that does not occur counts as zero."""
    traffic: float
    """The bytes of the layout, x and y."""
    sample: list[tuple[Band, list[Warps]]]
    """The sample's bands, each with the warps of its streams."""
    vectors: int = 1
    """The columns of x."""


class CostModel(Protocol):
    """The module `cost` of a back end."""

    CONSTANTS: Mapping[str, float]
    """Positive numbers, which `benchmarks/fit.py` fits to logs."""

    def cost(self, work: Work, constants: Mapping[str, float]) -> float:
        """The time of a product in any unit. Only ratios for one matrix are used."""

    def skeletons(self, context: Context) -> Iterator[Wish]:
        """Ways to share out the work, to which strategies add their opening moves.

        The first keeps the rows in order, as patches need.
        """


def cost_model(device: Device) -> CostModel:
    return importlib.import_module(f"sparsepath.kernels.{device.kind}.cost")
