"""The limits that Linux's control groups put on this process, as in a container or a Slurm job.

The system's own counts of cores and memory ignore them.
"""

import contextlib
import math
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

MEMBERSHIPS = Path("/proc/self/cgroup")
MOUNTS = Path("/sys/fs/cgroup")


def memory_limit() -> float:
    """In bytes, or infinity."""
    files = ("memory.max",), ("memory.limit_in_bytes",)
    return min((limit for (limit,) in _settings("memory", *files)), default=math.inf)


def cpu_quota() -> float:
    """How many cores' worth of time the process may use, or infinity."""
    files = ("cpu.max",), ("cpu.cfs_quota_us", "cpu.cfs_period_us")
    quotas = (quota / period for quota, period in _settings("cpu", *files) if quota > 0)
    return min(quotas, default=math.inf)


def _settings(
    controller: str, version_2: tuple[str, ...], version_1: tuple[str, ...]
) -> Iterator[list[int]]:
    """The numbers in these files, for the process's group and each group above it."""
    try:
        memberships = MEMBERSHIPS.read_text(errors="surrogateescape").splitlines()
    except OSError:
        return
    for line in memberships:
        _, controllers, path = line.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        mount, files = (MOUNTS / controller, version_1) if controllers else (MOUNTS, version_2)
        group = PurePosixPath(path.lstrip("/"))
        # A container may see its own group at the top, and none of the folders below that.
        for folder in (group, *group.parents):
            with contextlib.suppress(OSError, ValueError):  # There is no file, or it says "max".
                words = " ".join((mount / folder / file).read_text() for file in files).split()
                if words:
                    yield [int(word) for word in words]
