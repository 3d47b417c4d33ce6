"""The typed records of a search, and their form in a log or the cache."""

import math
from collections.abc import Iterable
from dataclasses import MISSING, dataclass, field, fields
from typing import Annotated, Any, ClassVar, Self

from sparsepath.graph import Plan, presets
from sparsepath.strategies import Input
from sparsepath.tuner.schema import Seconds, checked

LOG_VERSION = 1

_MATRIX_KEYS = {
    **dict.fromkeys(("rows", "columns", "nnz"), int),
    **dict.fromkeys(("dtype", "digest"), str),
    **dict.fromkeys(("density", "row_lengths"), list[list[int]]),
    "name": str | None,
}
_MACHINE_KEYS = {"device": str, "name": str, "threads": int}


@dataclass(frozen=True)
class Record:
    kind: ClassVar[str]

    def to_dict(self) -> dict[str, Any]:
        values = ((spec.name, getattr(self, spec.name)) for spec in fields(self))
        plain = {name: v.to_dict() if isinstance(v, Plan) else v for name, v in values}
        return {"kind": self.kind, **plain}

    @classmethod
    def from_dict(cls, data: Any) -> Self:
        """Raises ValueError unless the data is a sound record. Unknown keys are passed over."""
        checked(data, dict[str, Any], f"a {cls.kind}")
        known = {}
        for spec in fields(cls):
            if spec.name in data:
                known[spec.name] = checked(data[spec.name], spec.type, spec.name)
            elif spec.default is spec.default_factory is MISSING:
                raise ValueError(f"the {cls.kind} has no {spec.name}")
        record = cls(**known)
        record._check()
        return record

    def _check(self) -> None:
        """Raise ValueError if fields of the right types still make no sense."""


@dataclass(frozen=True)
class Header(Record):
    """Opens a run."""

    kind = "run"
    version: int
    started: str
    matrix: Annotated[dict[str, Any], _MATRIX_KEYS]
    machine: Annotated[dict[str, Any], _MACHINE_KEYS]
    versions: dict[str, str]
    options: dict[str, Any]
    transposed: bool = False
    """The run searches for the matrix's transpose."""

    def _check(self) -> None:
        Input(self.matrix["dtype"])
        widths = {len(row) for row in self.matrix["density"]}
        if len(widths) > 1 or (self.matrix["nnz"] and not any(map(any, self.matrix["density"]))):
            raise ValueError("matrix.density must be a grid of the nonzeros")
        if any(len(pair) != 2 for pair in self.matrix["row_lengths"]):
            raise ValueError("matrix.row_lengths must be a list of pairs")

    def measures_like(self, other: Header) -> bool:
        """Whether the two runs of one matrix time the same product on the same machine."""
        product = {"vectors": 1, "tolerance": 0.0}
        return (self.machine, self.transposed) == (other.machine, other.transposed) and all(
            self.options.get(name, default) == other.options.get(name, default)
            for name, default in product.items()
        )


@dataclass(frozen=True)
class Trial(Record):
    kind = "trial"
    plan: Plan
    status: str
    """ok, or why not: misfit, too_large, out_of_memory, wrong_result, error or crashed."""
    seconds: Seconds | None = None
    """The median of `samples`, corrected for the load by the leader's time beside it."""
    samples: list[float] = field(default_factory=list)
    phases: dict[str, float] = field(default_factory=dict)
    origin: str = ""
    """predicted, neighbour, optuna, random, final, or the name of a preset."""
    elapsed: float = 0.0
    """Seconds from the start of the run to the end of the trial."""
    bytes_per_nonzero: float | None = None
    share: Annotated[float, 1e-15] = 1.0
    """The share of the nonzeros that it ran on. Times are scaled to the whole matrix."""
    error: str | None = None

    def _check(self) -> None:
        if (self.status == "ok") != (self.seconds is not None):
            raise ValueError("a trial has seconds if its status is ok, and only then")


@dataclass(frozen=True, repr=False)
class Result(Record):
    """Closes a run. Both times were taken afresh, in turns."""

    kind = "result"
    plan: Plan
    seconds: Seconds
    baseline: str
    baseline_seconds: Seconds | None
    """None if the baseline could not be built."""
    gflops: float
    bytes_per_nonzero: float
    trials: int
    """Candidates that this call tried."""
    search_seconds: float
    source: str
    """search, prediction or cache."""

    @property
    def speedup(self) -> float | None:
        return self.baseline_seconds and self.baseline_seconds / self.seconds

    @property
    def break_even(self) -> int | None:
        """Products after which the search has paid for itself. None if it never does."""
        saved = (self.baseline_seconds or 0.0) - self.seconds
        return math.ceil(self.search_seconds / saved) if saved > 0 else None

    def to_dict(self) -> dict[str, Any]:
        return {**super().to_dict(), "speedup": self.speedup, "break_even": self.break_even}

    def figures(self, trials: Iterable[Trial] = ()) -> list[tuple[str, str]]:
        """The figures as (label, text), with the best preset if `trials` holds any."""

        def over(name: str, seconds: float | None) -> str:
            if seconds is None:
                return f"unknown, since {name} did not run"
            return f"{seconds / self.seconds:.2f}x {name} ({format_seconds(seconds)})"

        timed = preset_trials(trials)
        against_presets = [
            ("over presets", f"{over(name, trial.seconds)}, the best preset of {len(timed)} timed")
            for name, trial in timed.items()
        ]
        repaid = "never" if self.baseline_seconds else "unknown"
        found = f"{self.trials} trials" if self.source == "search" else f"from the {self.source}"
        return [
            ("time", format_seconds(self.seconds)),
            ("GFLOP/s", f"{self.gflops:.3g}"),
            ("speed-up", over(self.baseline, self.baseline_seconds)),
            *against_presets[:1],
            ("bytes a nonzero", f"{self.bytes_per_nonzero:.2f}"),
            ("break-even", repaid if self.break_even is None else f"{self.break_even:,} products"),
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


def preset_trials(trials: Iterable[Trial]) -> dict[str, Trial]:
    """The last trial of each preset that was timed, by its name and with the fastest first."""
    timed = [trial for trial in trials if trial.seconds]
    plans = presets(timed[0].plan.dtype) if timed else {}
    found = {n: t for t in timed for n, plan in plans.items() if n == t.origin or plan == t.plan}
    return dict(sorted(found.items(), key=lambda item: item[1].seconds or 0.0))


def format_seconds(seconds: float) -> str:
    for unit, size in (("us", 1e-6), ("ms", 1e-3)):
        if seconds < 999.5 * size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds:.3g} s"
