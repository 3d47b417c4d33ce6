"""The typed records of a search, and their form in a log or the cache."""

import math
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, Self

from sparsepath.graph import Plan

LOG_VERSION = 1


@dataclass(frozen=True)
class Record:
    kind: ClassVar[str]

    def to_dict(self) -> dict[str, Any]:
        values = ((spec.name, getattr(self, spec.name)) for spec in fields(self))
        plain = {name: v.to_dict() if isinstance(v, Plan) else v for name, v in values}
        return {"kind": self.kind, **plain}

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Self:
        known = {spec.name: data[spec.name] for spec in fields(cls) if spec.name in data}
        if "plan" in known:
            known["plan"] = Plan.from_dict(known["plan"])
        return cls(**known)


@dataclass(frozen=True)
class Header(Record):
    """Opens a run."""

    kind = "run"
    version: int
    started: str
    matrix: dict[str, Any]
    machine: dict[str, Any]
    versions: dict[str, str]
    options: dict[str, Any]
    transposed: bool = False
    """The run searches for the matrix's transpose."""


@dataclass(frozen=True)
class Trial(Record):
    kind = "trial"
    plan: Plan
    status: str
    """ok, or why not: misfit, too_large, out_of_memory, wrong_result, error or crashed."""
    seconds: float | None = None
    """The median of `samples`."""
    samples: list[float] = field(default_factory=list)
    phases: dict[str, float] = field(default_factory=dict)
    origin: str = ""
    """predicted, neighbour, optuna, final, or the name of a preset."""
    elapsed: float = 0.0
    """Seconds from the start of the run to the end of the trial."""
    bytes_per_nonzero: float | None = None
    share: float = 1.0
    """The share of the nonzeros that it ran on. Times are scaled to the whole matrix."""
    error: str | None = None


@dataclass(frozen=True, repr=False)
class Result(Record):
    """Closes a run. Both times were taken afresh, in turns."""

    kind = "result"
    plan: Plan
    seconds: float
    baseline: str
    baseline_seconds: float
    gflops: float
    bytes_per_nonzero: float
    trials: int
    """Candidates that this call tried."""
    search_seconds: float
    source: str
    """search, prediction or cache."""

    @property
    def speedup(self) -> float:
        return self.baseline_seconds / self.seconds

    @property
    def break_even(self) -> int | None:
        """Products after which the search has paid for itself. None if it never does."""
        saved = self.baseline_seconds - self.seconds
        return math.ceil(self.search_seconds / saved) if saved > 0 else None

    def to_dict(self) -> dict[str, Any]:
        return {**super().to_dict(), "speedup": self.speedup, "break_even": self.break_even}

    def figures(self) -> list[tuple[str, str]]:
        """The figures as (label, text)."""
        baseline = f"{self.baseline} ({format_seconds(self.baseline_seconds)})"
        found = f"{self.trials} trials" if self.source == "search" else f"from the {self.source}"
        return [
            ("time", format_seconds(self.seconds)),
            ("GFLOP/s", f"{self.gflops:.3g}"),
            ("speed-up", f"{self.speedup:.2f}x {baseline}"),
            ("bytes a nonzero", f"{self.bytes_per_nonzero:.2f}"),
            ("break-even", "never" if self.break_even is None else f"{self.break_even:,} products"),
            ("search", f"{found} in {self.search_seconds:.2f} s"),
        ]

    def __repr__(self) -> str:
        return "\n".join(
            [str(self.plan), *(f"{label:<16} {text}" for label, text in self.figures())]
        )


@dataclass(frozen=True)
class Failure(Record):
    """Why a job of a batch ended without a result. For an unreadable file it stands alone."""

    kind = "failure"
    name: str
    status: str
    """error, crashed or timeout."""
    error: str
    version: int = LOG_VERSION


def format_seconds(seconds: float) -> str:
    for unit, size in (("us", 1e-6), ("ms", 1e-3)):
        if seconds < 999.5 * size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds:.3g} s"
