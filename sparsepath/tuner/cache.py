"""A disk cache of plans. Whatever goes wrong with it only costs a search."""

import contextlib
import hashlib
import json
import os
from pathlib import Path
from typing import Any

import platformdirs

from sparsepath._version import __version__
from sparsepath.matrices.features import pattern_digest
from sparsepath.strategies import Strategy
from sparsepath.system.files import write_whole
from sparsepath.tuner.options import Options, describe_machine
from sparsepath.tuner.records import Result
from sparsepath.tuner.space import Space, choices_of


def cache_folder() -> Path:
    return Path(os.environ.get("SPARSEPATH_CACHE_DIR") or platformdirs.user_cache_dir("sparsepath"))


class CacheEntry:
    """The place for one pattern, machine, version, product and search space.

    The space is the strategies that are offered, with their choices. So new values share a plan
    with the old ones unless they allow another encoding, and a new strategy is never hidden.
    """

    def __init__(self, space: Space, options: Options) -> None:
        offered = [(n.name, choices_of(n, space.context), _code(n)) for n in space.offered()]
        problem = [pattern_digest(space.matrix), options.vectors, options.tolerance]
        key = [*problem, describe_machine(space.device), __version__, offered, options.require]
        text = json.dumps([*key, options.exclude], default=repr)
        self._path = cache_folder() / f"{hashlib.sha256(text.encode()).hexdigest()[:40]}.json"

    def load(self, budget: float) -> Result | None:
        """The result of a search of at least this budget."""
        try:
            entry = json.loads(self._path.read_bytes())
            return Result.from_dict(entry["result"]) if entry["budget"] >= budget else None
        except OSError, ValueError, TypeError, LookupError:
            return None

    def store(self, budget: float, result: Result) -> None:
        with contextlib.suppress(OSError):
            self._path.parent.mkdir(parents=True, exist_ok=True)
            write_whole(self._path, json.dumps({"budget": budget, "result": result.to_dict()}))


def _code(strategy: type[Strategy]) -> list[Any]:
    """The instructions and numbers of a user's methods, so that an edit is searched anew."""
    methods = () if strategy.is_built_in() else vars(strategy).values()
    codes = (method.__code__ for method in methods if hasattr(method, "__code__"))
    return [(c.co_code, [n for n in c.co_consts if isinstance(n, int | float)]) for c in codes]
