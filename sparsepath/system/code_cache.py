"""Machine code that is kept between processes, where Numba keeps its own."""

import contextlib
import functools
import hashlib
import os
import sys
from pathlib import Path

from sparsepath.system.files import write_whole

KERNELS = "kernels", "*.code"
NUMBA_LOOPS = "layout", f"*.py{sys.version_info.major}{sys.version_info.minor}*.nbi"


def _folder(package: str) -> Path:
    """Numba's choice for the modules of a subpackage."""
    sources = Path(__file__).parents[1] / package
    base = os.environ.get("NUMBA_CACHE_DIR")
    if not base and os.access(sources, os.W_OK):
        return sources / "__pycache__"
    if not base:
        import platformdirs

        base = platformdirs.user_cache_dir("numba", appauthor=False)
    digest = hashlib.sha1(os.fsencode(sources), usedforsecurity=False).hexdigest()
    return Path(base, f"{package}_{digest}")


class StoredCode:
    """One object file. Its checksum covers the key, so that no damaged or foreign code is run."""

    def __init__(self, *key: object) -> None:
        self._key = hashlib.sha256(repr(key).encode()).digest()
        self._path = _folder("kernels") / f"{self._key.hex()[:32]}.code"

    def _checksum(self, code: bytes) -> bytes:
        return hashlib.sha256(self._key + code).digest()

    def load(self) -> bytes | None:
        try:
            content = self._path.read_bytes()
        except OSError:
            return None
        checksum, code = content[: len(self._key)], content[len(self._key) :]
        return code if checksum == self._checksum(code) else None

    def save(self, code: bytes) -> None:
        with contextlib.suppress(OSError):  # The next process compiles it again.
            self._path.parent.mkdir(parents=True, exist_ok=True)
            write_whole(self._path, self._checksum(code) + code)


@functools.cache
def is_warm(package: str, pattern: str) -> bool:
    """Whether an earlier process stored such files for a subpackage.

    It is a forecast: an upgrade, or a new dtype or strategy, may still need a compilation.
    """
    try:
        return any(_folder(package).glob(pattern))
    except OSError:
        return False
