"""What every strategy is, and the registry that the graph is built from."""

import contextlib
import math
import numbers
import traceback
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import MISSING, dataclass, field, fields
from enum import IntEnum
from types import MappingProxyType
from typing import Any, ClassVar

from sparsepath.matrices.features import Features, RowLengths
from sparsepath.system.device import Device
from sparsepath.system.memory import Array


class PlanError(ValueError):
    """A plan or one of its strategies is not legal."""


class MisfitError(PlanError):
    """A legal plan whose value encoding cannot hold this matrix's values."""


class Stage(IntEnum):
    """A path takes its strategies in this order, and at most one from each stage."""

    INPUT = 0
    EXECUTION = 10
    SWEEP = 15
    NUMBERING = 17
    ORDER = 20
    BAND = 30
    COMPRESS = 40
    PANELS = 45
    PAD = 50
    BLOCK = 60
    DIAGONALS = 70
    SHARED_COLUMNS = 72
    DENSE_BLOCKS = 74
    ROW_RUNS = 76
    WARP = 80
    THREAD = 90
    THREAD_ORDER = 100
    LANES = 110
    COLUMNS = 120
    VALUES = 130


@dataclass(frozen=True)
class Context:
    """What a strategy sees when it fits its ranges to a matrix."""

    matrix: Features
    lengths: RowLengths
    """Of the band, or of the whole matrix before `compress`."""
    device: Device


Choices = Mapping[str, tuple[Any, ...]]


@dataclass(frozen=True)
class Strategy:
    """Subclass this as a frozen dataclass whose fields are the parameters, then `register` it."""

    name: ClassVar[str]
    stage: ClassVar[Stage]
    only_after: ClassVar[tuple[str, ...]] = ()
    """If not empty, the only strategies that this one may directly follow."""
    never_after: ClassVar[tuple[str, ...]] = ()
    unwritten_if_none: ClassVar[tuple[str, ...]] = ()
    """Parameters that plans show only when they are set."""
    because: ClassVar[str] = ""
    """The reason for `only_after` or `never_after`, for error messages."""
    only_on: ClassVar[str | None] = None
    """The kind of device that it is meant for, if not for all. Any other device ignores it."""
    slow: ClassVar[bool] = False
    """Applying it takes long, so a search keeps the result for other plans that begin alike."""
    needs_row_numbers: ClassVar[bool] = False
    """Where it is offered, a large matrix is screened on leading rows, which keep their numbers."""
    sample_misjudges: ClassVar[bool] = False
    """What it gains shows only on the whole matrix. So a search tries it whatever the estimate
    says, and takes the best plans with and without it into the final."""

    @classmethod
    def runs_on(cls, device: Device) -> bool:
        return cls.only_on in (None, device.kind)

    @classmethod
    def is_built_in(cls) -> bool:
        """Whether it comes with this package. Any other is always tried, and always checked."""
        return cls.__module__.startswith(f"{__package__}.")

    @classmethod
    def choices(cls, context: Context) -> Choices:
        """The values worth trying for each parameter, in rising order."""
        return {}

    @classmethod
    def promising(cls, context: Context) -> bool:
        """Whether the search should offer this strategy when it is not required."""
        return True

    @classmethod
    def openings(cls, context: Context) -> Sequence[Move]:
        """The moves with which a prediction tries this strategy. A quick one looks beyond the
        first only if that gains something, so the likeliest come first."""
        return ()

    def apply(self, state: Any) -> Any:
        """The pure transform: of a `Trunk` before `compress`, of a `Band` after it."""
        return state

    def apply_to_sample(self, state: Any, numbers: Array) -> Any:
        """The transform for an estimate. The state holds only the rows of these numbers, and the
        result is counted but never run."""
        return self.apply(state)

    def is_idle(self, before: Any, after: Any) -> bool:
        """Whether the transform did next to nothing. A search then drops it from the plan."""
        return False

    def __post_init__(self) -> None:
        for spec in fields(self):
            if "check" not in spec.metadata:
                continue
            accepts, wanted = spec.metadata["check"]
            value = getattr(self, spec.name)
            if isinstance(value, numbers.Integral) and not isinstance(value, bool):
                value = int(value)
                object.__setattr__(self, spec.name, value)
            if not accepts(value):
                raise PlanError(f"{self.name}: {spec.name} must be {wanted}, not {value!r}")

    @property
    def parameters(self) -> dict[str, Any]:
        values = ((spec.name, getattr(self, spec.name)) for spec in fields(self))
        return {n: v for n, v in values if v is not None or n not in self.unwritten_if_none}

    def __str__(self) -> str:
        arguments = ", ".join(f"{key}={value}" for key, value in self.parameters.items())
        return f"{self.name}({arguments})" if arguments else self.name


Move = tuple[Strategy, ...]
"""Nodes that are put into a plan together, each in place of any other of its stage."""


@contextlib.contextmanager
def blamed_on(strategy: Strategy | type[Strategy]) -> Iterator[None]:
    """An error in a user's strategy names the strategy and the line in the user's file."""
    try:
        yield
    except PlanError, MemoryError:
        raise
    except Exception as error:
        if strategy.is_built_in():
            raise
        places = [
            f" at {frame.f_code.co_filename}, line {line}"
            for frame, line in traceback.walk_tb(error.__traceback__)
            if frame.f_globals.get("__name__") == strategy.__module__
        ]
        cause = f"{type(error).__name__}{''.join(places[-1:])}: {error}"
        raise PlanError(f"the strategy {strategy.name} raised {cause}") from error


def whole(least: int = 1, most: int = 2**31 - 1, default: Any = MISSING) -> Any:
    """A parameter that is a whole number in a range. A default of None may be passed too."""

    def accepts(value: Any) -> bool:
        return (value is None is default) or (type(value) is int and least <= value <= most)

    wanted = f"a whole number from {least} to {most}"
    return field(default=default, metadata={"check": (accepts, wanted)})


def real(above: float, most: float = math.inf, default: Any = MISSING) -> Any:
    def accepts(value: Any) -> bool:
        if value is None is default:
            return True
        return isinstance(value, int | float) and math.isfinite(value) and above < value <= most

    wanted = f"a number above {above}" + (f" and at most {most}" if most < math.inf else "")
    return field(default=default, metadata={"check": (accepts, wanted)})


def one_of(*options: Any, default: Any = MISSING) -> Any:
    def accepts(value: Any) -> bool:
        return any(type(value) is type(option) and value == option for option in options)

    wanted = "one of " + ", ".join(map(str, options))
    return field(default=default, metadata={"check": (accepts, wanted)})


def doubling(least: int, most: float) -> tuple[int, ...]:
    """`least`, twice that, and so on up to `most`. Never empty."""
    return tuple(least << shift for shift in range(max(1, int(most // least)).bit_length()))


_registry: dict[str, type[Strategy]] = {}
REGISTRY: Mapping[str, type[Strategy]] = MappingProxyType(_registry)


def register[Registered: type[Strategy]](strategy: Registered) -> Registered:
    """Make a strategy a node of the graph. The search, plan files and drawings follow from that."""
    if strategy.name in _registry:
        raise ValueError(f"a strategy named {strategy.name} is already registered")
    _registry[strategy.name] = strategy
    return strategy


def unregister(name: str) -> None:
    del _registry[name]
