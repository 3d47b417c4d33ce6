"""A disk cache of plans. Whatever goes wrong with it only costs a search."""

import contextlib
import hashlib
import json
import os
import tempfile
from pathlib import Path

import platformdirs
import scipy.sparse as sp

from sparsepath._version import __version__
from sparsepath.matrices.features import pattern_digest
from sparsepath.system.device import Device
from sparsepath.tuner.options import Options, describe_machine
from sparsepath.tuner.records import Result


def cache_folder() -> Path:
    return Path(os.environ.get("SPARSEPATH_CACHE_DIR") or platformdirs.user_cache_dir("sparsepath"))


class CacheEntry:
    """The place for one pattern, dtype, device, thread count, version, `require` and `exclude`."""

    def __init__(self, matrix: sp.csr_array, device: Device, options: Options) -> None:
        key = [pattern_digest(matrix), matrix.dtype.name, describe_machine(device), __version__]
        text = json.dumps([*key, options.require, options.exclude])
        self._path = cache_folder() / f"{hashlib.sha256(text.encode()).hexdigest()[:40]}.json"

    def load(self, budget: float) -> Result | None:
        """The result of a search of at least this budget."""
        try:
            entry = json.loads(self._path.read_bytes())
            result = Result.from_dict(entry["result"])
            return result if entry["budget"] >= budget and result.speedup > 0 else None
        except (OSError, ValueError, TypeError, LookupError, ArithmeticError):
            return None

    def store(self, budget: float, result: Result) -> None:
        with contextlib.suppress(OSError):
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=self._path.parent) as folder:
                draft = Path(folder, "entry")
                draft.write_text(json.dumps({"budget": budget, "result": result.to_dict()}))
                draft.replace(self._path)
