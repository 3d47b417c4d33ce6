"""The options of a search, checked once, and the header that records them in a log."""

import datetime
import hashlib
import importlib.metadata
import math
import numbers
import platform
from collections.abc import Iterable
from dataclasses import dataclass, fields
from typing import Any

import scipy.sparse as sp

from sparsepath._version import __version__
from sparsepath.graph.successions import strategy_named
from sparsepath.matrices.features import pattern_digest, values_digest
from sparsepath.matrices.picture import picture
from sparsepath.system.arguments import checked_tolerance, whole_number
from sparsepath.system.device import Device
from sparsepath.tuner.records import LOG_VERSION, Header

DEFAULT_BUDGET = 5.0


@dataclass(frozen=True)
class Options:
    budget: float | None = DEFAULT_BUDGET
    """None where only `trials` ends the search."""
    trials: int | None = None
    seed: int = 0
    require: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    vectors: int = 1
    """The columns of x in the product that is searched for."""
    tolerance: float = 0.0
    """The share of a row's sum of magnitudes by which its values may move in all."""
    sampler: Any = None
    """An Optuna sampler, or None for TPE."""
    method: str = "guided"
    """For comparison, "optuna" leaves all to the sampler, without predictions or neighbours."""

    @classmethod
    def checked(
        cls,
        budget: float | None,
        trials: int | None,
        seed: int,
        require: Iterable[str],
        exclude: Iterable[str],
        *,
        vectors: int = 1,
        tolerance: float = 0.0,
        sampler: Any = None,
    ) -> Options:
        if trials is not None:
            trials = whole_number("trials", trials, 0)
        elif budget is None:
            budget = DEFAULT_BUDGET
        if budget is not None and not (isinstance(budget, numbers.Real) and 0 <= budget < math.inf):
            raise ValueError(f"budget must be a number of seconds, 0 or more, not {budget!r}")
        budget = None if budget is None else float(budget)
        tolerance = checked_tolerance(tolerance)
        if sampler is not None:
            from optuna.samplers import BaseSampler

            if not isinstance(sampler, BaseSampler):
                raise TypeError(
                    f"sampler must be an instance of an Optuna sampler, not {sampler!r}"
                )
        return cls(
            budget,
            trials,
            whole_number("seed", seed, 0),
            _names(require),
            _names(exclude),
            whole_number("vectors", vectors, 1),
            tolerance,
            sampler,
        )

    def to_dict(self) -> dict[str, Any]:
        """As a log's header holds them, with the sampler by the name of its class."""
        plain = {spec.name: getattr(self, spec.name) for spec in fields(self)}
        return plain | {"sampler": self.sampler and type(self.sampler).__name__}

    @property
    def searches(self) -> bool:
        return self.budget != 0 and self.trials != 0


def _names(names: Iterable[str]) -> tuple[str, ...]:
    listed = [names] if isinstance(names, str) else names
    return tuple(sorted({strategy_named(name).name for name in listed}))


def describe_machine(device: Device) -> dict[str, Any]:
    """Times are comparable where this is equal."""
    return {
        "device": device.kind,
        "name": device.name,
        "architecture": device.architecture,
        "threads": device.threads,
        "vector_bytes": device.vector_bytes,
        "last_cache_bytes": device.last_cache_bytes,
        "system": platform.system(),
    }


def make_header(matrix: sp.csr_array, name: str | None, device: Device, options: Options) -> Header:
    identity = pattern_digest(matrix) + matrix.dtype.name + values_digest(matrix)
    libraries = ("numpy", "scipy", "llvmlite", "optuna")
    return Header(
        version=LOG_VERSION,
        started=datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        matrix={
            "name": name,
            "rows": int(matrix.shape[0]),
            "columns": int(matrix.shape[1]),
            "nnz": int(matrix.nnz),
            "dtype": matrix.dtype.name,
            "digest": hashlib.sha256(identity.encode()).hexdigest(),
            **picture(matrix),
        },
        machine=describe_machine(device),
        versions={
            "sparsepath": __version__,
            "python": platform.python_version(),
            **{library: importlib.metadata.version(library) for library in libraries},
        },
        options=options.to_dict(),
    )
