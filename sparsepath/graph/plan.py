"""A plan: a trunk from `input` to `compress`, then a path for each band."""

import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sparsepath.graph.successions import check_path, strategy_named
from sparsepath.strategies import BandRows, Compress, PlanError, Stage, Strategy
from sparsepath.system.files import write_whole

PLAN_VERSION = 1


@dataclass(frozen=True)
class Plan:
    """Frozen, hashable, and legal by construction."""

    trunk: tuple[Strategy, ...]
    bands: tuple[tuple[Strategy, ...], ...]
    """A path for each class of `band_rows`, shortest rows first; one path without it."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "trunk", tuple(self.trunk))
        object.__setattr__(self, "bands", tuple(map(tuple, self.bands)))
        for path in self.bands:
            check_path([node.name for node in self.trunk + path])
        if not self.trunk or not isinstance(self.trunk[-1], Compress):
            raise PlanError("a plan's trunk must end with compress")
        if len(self.bands) != len(self.edges):
            raise PlanError(
                f"the plan has {len(self.bands)} band paths and needs {len(self.edges)}: "
                "one for each length class"
            )

    @classmethod
    def of(cls, *nodes: Strategy) -> Plan:
        """The plan in which every band takes the same path."""
        trunk = tuple(node for node in nodes if node.stage <= Stage.COMPRESS)
        check_path([node.name for node in nodes])
        return cls(trunk, (nodes[len(trunk) :],) * len(band_edges(trunk)))

    @property
    def edges(self) -> tuple[int, ...]:
        """The shortest row length of each band."""
        return band_edges(self.trunk)

    @property
    def dtype(self) -> str:
        return str(self.trunk[0].parameters["dtype"])

    @property
    def names(self) -> frozenset[str]:
        return frozenset(node.name for path in (self.trunk, *self.bands) for node in path)

    def find[Found: Strategy](self, kind: type[Found]) -> Found | None:
        """The trunk's node of this class."""
        return next((node for node in self.trunk if isinstance(node, kind)), None)

    def to_dict(self) -> dict[str, Any]:
        def listed(path: Iterable[Strategy]) -> list[dict[str, Any]]:
            return [{"name": node.name, **node.parameters} for node in path]

        bands = [listed(path) for path in self.bands]
        return {"version": PLAN_VERSION, "trunk": listed(self.trunk), "bands": bands}

    @classmethod
    def from_dict(cls, data: Any) -> Plan:
        if not isinstance(data, Mapping) or not {"version", "trunk", "bands"} <= data.keys():
            raise PlanError("not a plan: expected an object with version, trunk and bands")
        if data["version"] != PLAN_VERSION:
            raise PlanError(
                f"the plan has format version {data['version']!r}, and this sparsepath reads "
                f"version {PLAN_VERSION}"
            )
        if not isinstance(data["bands"], list | tuple):
            raise PlanError("a plan's bands must be a list of paths")
        return cls(_path(data["trunk"]), tuple(map(_path, data["bands"])))

    def save(self, path: str | os.PathLike[str]) -> None:
        write_whole(path, json.dumps(self.to_dict(), indent=2) + "\n")

    @classmethod
    def load(cls, source: Plan | Mapping[str, Any] | str | os.PathLike[str]) -> Plan:
        """A plan from itself, its dict or its file."""
        if isinstance(source, Plan):
            return source
        if not isinstance(source, str | os.PathLike):
            return cls.from_dict(source)
        try:
            return cls.from_dict(json.loads(Path(source).read_bytes()))
        except PlanError as error:
            raise PlanError(f"{source}: {error}") from None
        except (ValueError, RecursionError) as error:
            raise PlanError(f"{source}: not a plan, because it is not JSON: {error}") from None

    def band_label(self, band: int) -> str:
        low, *higher = self.edges[band:]
        return f"rows of {low} to {higher[0] - 1}" if higher else f"rows of {low} or more"

    def __str__(self) -> str:
        def joined(path: Iterable[Strategy]) -> str:
            return " -> ".join(map(str, path))

        if len(self.bands) == 1:
            return joined(self.trunk + self.bands[0])
        paths = (f"  {self.band_label(at)}: {joined(path)}" for at, path in enumerate(self.bands))
        return "\n".join([joined(self.trunk), *paths])

    def outline(self) -> str:
        """A node a line, with each band's path under its row lengths."""
        lines = [*map(str, self.trunk)]
        for at, path in enumerate(self.bands):
            if len(self.bands) == 1:
                lines += map(str, path)
            else:
                lines += [f"  {self.band_label(at)}:", *(f"    {node}" for node in path)]
        return "\n".join(lines)

    def __repr__(self) -> str:
        return f"<Plan {self}>"


def band_edges(trunk: Iterable[Strategy]) -> tuple[int, ...]:
    return next((node.edges for node in trunk if isinstance(node, BandRows)), (0,))


def _path(nodes: Any) -> tuple[Strategy, ...]:
    if not isinstance(nodes, list | tuple) or not all(isinstance(n, Mapping) for n in nodes):
        raise PlanError("a path must be a list of objects, each with a name and its parameters")
    return tuple(map(_node, nodes))


def _node(data: Mapping[str, Any]) -> Strategy:
    parameters = dict(data)
    strategy = strategy_named(parameters.pop("name", None))
    try:
        return strategy(**parameters)
    except TypeError as error:
        raise PlanError(f"{strategy.name} has the wrong parameters: {error}") from None
