"""One matrix of a batch, tuned in a process of its own."""

import _thread
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from sparsepath.matrices.readers.reading import matrix_name
from sparsepath.strategies.plugins import load_plugin
from sparsepath.tuner.log import append, read_log, reopen
from sparsepath.tuner.records import Failure

HEARTBEAT_SECONDS = 0.25


@dataclass(frozen=True)
class Job:
    file: str
    log: str
    options: dict[str, Any]
    """Keyword arguments of `tune`."""
    timeout: float | None = None
    plugins: tuple[str, ...] = ()

    def fail(self, status: str, error: str) -> None:
        reopen(Path(self.log))
        append(Path(self.log), Failure(matrix_name(self.file), status, error))


def supervise(job: Job) -> Iterator[None]:
    """Run the job, yielding now and then. However it ends, its log says how."""
    command = [sys.executable, "-P", "-m", __name__, json.dumps(asdict(job))]
    started, before = time.monotonic(), reopen(Path(job.log))
    with (
        tempfile.TemporaryFile() as output,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=output, stderr=output) as child,
    ):
        while not _ends_within(child, HEARTBEAT_SECONDS):
            if job.timeout is not None and time.monotonic() - started > job.timeout:
                child.kill()
                child.wait()
                job.fail("timeout", f"not finished after {job.timeout:g} s")
                return
            yield
        output.seek(0)
        last_words = output.read().decode(errors="replace").strip().splitlines()[-1:]
    after = read_log(job.log)
    if child.returncode < 0:
        job.fail("crashed", f"the process died: {signal.strsignal(-child.returncode)}")
    elif child.returncode or not after.result or after == before:
        job.fail("error", "".join(last_words) or f"the process exited with {child.returncode}")


def _ends_within(child: "subprocess.Popen[bytes]", seconds: float) -> bool:
    # Popen.wait with a timeout polls every few milliseconds, which would disturb the timing.
    time.sleep(seconds)
    return child.poll() is not None


def _stop_with_parent() -> None:
    """An orphan would share the cores, and its log, with the next batch."""
    os.read(sys.stdin.fileno(), 1)
    _thread.interrupt_main()
    time.sleep(2)
    os._exit(1)


def _main(job: Job) -> None:
    from sparsepath.api import tune

    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=_stop_with_parent, daemon=True).start()
    try:
        for plugin in job.plugins:
            load_plugin(plugin)
        tune(job.file, log=job.log, **job.options)
    except Exception as error:
        sys.exit(" ".join(str(error).split()) or repr(error))


if __name__ == "__main__":
    _main(Job(**json.loads(sys.argv[1])))
