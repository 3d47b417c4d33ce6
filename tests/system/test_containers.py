"""Cores and memory as containers and Slurm limit them, on made-up /proc and /sys files."""

import math
import os

import psutil
import pytest

from sparsepath.system import cgroups, threads
from sparsepath.system.memory import check_memory

GIB = 2**30


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Eight cores of two threads each, and a function that adds control groups."""

    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    siblings = "cpu{}/topology/thread_siblings_list"
    write({siblings.format(cpu): f"{cpu % 8},{cpu % 8 + 8}" for cpu in range(16)})
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16), raising=False)
    monkeypatch.setattr(threads, "CPU_FOLDER", tmp_path)
    monkeypatch.setattr(threads, "_count_cores", threads._count_cores.__wrapped__)
    monkeypatch.setattr(cgroups, "MOUNTS", tmp_path)
    monkeypatch.setattr(cgroups, "MEMBERSHIPS", tmp_path / "self")
    return write


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({}, 8),
        ({"self": "0::/", "cpu.max": "max 100000"}, 8),
        ({"self": "0::/", "cpu.max": "200000 100000"}, 2),
        ({"self": "0::/", "cpu.max": "50000 100000"}, 1),
        ({"self": "0::/a/b", "a/cpu.max": "300000 100000", "a/b/cpu.max": "max 100000"}, 3),
        ({"self": "1:cpu:/", "cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 1000}, 8),
        ({"self": "1:cpu,cpuacct:/a", "cpu/cpu.cfs_quota_us": 20, "cpu/cpu.cfs_period_us": 5}, 4),
    ],
)
def test_physical_cores_within_the_quota(machine, files, cores):
    machine(files)
    assert threads.usable_cores() == cores


def test_only_the_cores_of_the_affinity_count(machine, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 8, 3})
    assert threads.usable_cores() == 2


@pytest.mark.parametrize(
    "files",
    [
        {"self": "0::/", "memory.max": GIB},
        {"self": "0::/job/step", "job/memory.max": GIB, "job/step/memory.max": "max"},
        {"self": "4:memory:/docker/unseen\n0::/", "memory/memory.limit_in_bytes": GIB},
        {
            "self": "4:memory:/slurm/job",
            "memory/memory.limit_in_bytes": 2**63 - 4096,
            "memory/slurm/job/memory.limit_in_bytes": GIB,
        },
    ],
)
def test_the_least_memory_limit_of_all_groups_holds(machine, files):
    assert cgroups.memory_limit() == math.inf
    machine(files)
    assert cgroups.memory_limit() == GIB
    with pytest.raises(MemoryError, match=r"a layout needs 1\.0 GiB"):
        check_memory(GIB, "a layout")


def test_a_limit_on_the_address_space_holds(monkeypatch):
    limit = psutil.Process().memory_info().vms + GIB
    monkeypatch.setattr(psutil.Process, "rlimit", lambda *_: (limit, limit))
    check_memory(GIB // 16, "a layout")
    with pytest.raises(MemoryError):
        check_memory(2 * GIB, "a layout")
