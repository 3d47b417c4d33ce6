"""Running a batch's jobs on Ray. Workers need sparsepath, but none of the caller's files."""

import contextlib
import logging
import os
import tempfile
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from unittest import mock

from sparsepath.experiments.job import Job, supervise
from sparsepath.tuner.log import LogWriter

ATTEMPTS = 3
"""How often a job is sent out before the loss of its workers counts as its own failure."""


@contextlib.contextmanager
def connected(address: str) -> Iterator[Any]:
    """Ray, connected to a cluster, or with "local" to a new one on loopback."""
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    if address == "local":
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # On Linux too, this means loopback.
    try:
        import ray
    except ImportError:
        raise ImportError('--ray needs the extra "sparsepath[ray]"') from None

    options: dict[str, Any] = {"include_dashboard": False} if address == "local" else {}
    # Even without a dashboard or usage reports, Ray's API server asks cloud metadata services
    # where it is running. Tasks do not need that server.
    with contextlib.ExitStack() as patches:
        try:
            patches.enter_context(mock.patch("ray._private.node.Node.start_api_server"))
        except AttributeError, ImportError:
            raise ImportError(
                f"Ray {ray.__version__} was not started, because sparsepath cannot switch off its "
                'API server; install the version that the extra "sparsepath[ray]" names'
            ) from None
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR, **options)
    try:
        yield ray
    finally:
        ray.shutdown()


def _work(job: Job, files: dict[str, bytes], earlier: bytes) -> Iterator[bytes]:
    """On a worker: run the job in a scratch folder, and yield its log's lines as they appear."""
    with tempfile.TemporaryDirectory() as folder:
        here = {}
        for at, (path, content) in enumerate(files.items()):
            here[path] = str(copy := Path(folder, str(at), Path(path).name))
            copy.parent.mkdir()
            copy.write_bytes(content)
        log = Path(folder, "log.jsonl")
        log.write_bytes(earlier)
        plugins = tuple(here.get(plugin, plugin) for plugin in job.plugins)
        sent = len(earlier)

        def news() -> Iterator[bytes]:
            nonlocal sent
            lines, end, _ = log.read_bytes()[sent:].rpartition(b"\n")
            sent += len(lines + end)
            if end:
                yield lines + end

        for _ in supervise(replace(job, file=here[job.file], log=str(log), plugins=plugins)):
            yield from news()
        yield from news()


@dataclass(frozen=True)
class Slot:
    """What one job has to itself: all of a node's cores, or one of its GPUs."""

    node: str
    cpus: float
    gpu: int | None


def _slots(ray: Any, device: str) -> list[Slot]:
    nodes = [node for node in ray.nodes() if node["Alive"]]
    if device == "cuda":
        counts = ((node["NodeID"], int(node["Resources"].get("GPU", 0))) for node in nodes)
        return [Slot(node, 0, gpu) for node, gpus in counts for gpu in range(gpus)]
    # Several nodes on one host have the same cores.
    hosts = {node["NodeManagerAddress"]: node for node in nodes if node["Resources"].get("CPU")}
    return [Slot(node["NodeID"], node["Resources"]["CPU"], None) for node in hosts.values()]


def _send(ray: Any, job: Job, slot: Slot) -> Any:
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    paths = [job.file, *(plugin for plugin in job.plugins if plugin.endswith(".py"))]
    task = ray.remote(_work).options(
        num_cpus=slot.cpus,
        num_gpus=int(slot.gpu is not None),
        scheduling_strategy=NodeAffinitySchedulingStrategy(slot.node, soft=False),
        max_retries=0,  # A retry from here resumes from the lines that have come back.
    )
    files = {path: Path(path).read_bytes() for path in paths}
    return task.remote(job, files, Path(job.log).read_bytes())


def run_on_ray(jobs: Iterable[Job], address: str, device: str) -> Iterator[Job]:
    """Yields each job as it ends. Its log grows on this machine while it runs."""
    waiting, losses = deque(jobs), Counter[str]()
    if not waiting:
        return
    with connected(address) as ray, contextlib.ExitStack() as open_logs:
        running: dict[Any, tuple[Job, Slot, LogWriter]] = {}
        while waiting or running:
            slots = _slots(ray, device)
            if not slots and not running:
                raise ValueError(f"the Ray cluster has no node that can run a {device} job")
            busy = {slot for _, slot, _ in running.values()}
            for slot in [slot for slot in slots if slot not in busy][: len(waiting)]:
                job = waiting.popleft()
                log = open_logs.enter_context(LogWriter(job.log))
                try:
                    running[_send(ray, job, slot)] = job, slot, log
                except OSError as error:
                    log.close()
                    job.fail("error", str(error))
                    yield job
            for stream in ray.wait(list(running), timeout=5)[0] if running else ():
                job, _, log = running[stream]
                try:
                    log.append(ray.get(next(stream)))
                    continue
                except (StopIteration, ray.exceptions.RayError) as error:
                    ending = error
                del running[stream]
                log.close()
                if isinstance(ending, ray.exceptions.RayTaskError):
                    job.fail("error", f"on the worker: {ending.cause!r}")
                elif isinstance(ending, ray.exceptions.RayError):
                    losses[job.log] += 1
                    if losses[job.log] < ATTEMPTS:
                        waiting.append(job)
                        continue
                    job.fail("crashed", f"lost {ATTEMPTS} workers: {type(ending).__name__}")
                yield job
