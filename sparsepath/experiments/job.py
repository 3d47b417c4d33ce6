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
from typing import Any

from sparsepath.matrices.readers.reading import MatrixFile, matrix_name
from sparsepath.strategies.plugins import load_plugin
from sparsepath.tuner.log import LogBusyError, LogWriter, read_log
from sparsepath.tuner.records import Failure

HEARTBEAT_SECONDS = 0.25
BUSY_STATUS = 75
"""How a job exits if another search took its log first. It is EX_TEMPFAIL of sysexits.h."""
WINDOWS_CRASH_STATUS = 0x8000_0000
"""Windows reports a crash as an exit status with this bit, such as 0xC0000005."""


@dataclass(frozen=True)
class Job:
    file: str
    log: str
    options: dict[str, Any]
    """Keyword arguments of `tune`."""
    timeout: float | None = None
    plugins: tuple[str, ...] = ()
    variable: str | None = None

    def fail(self, status: str, error: str) -> None:
        with LogWriter(self.log) as log:
            log.write(Failure(matrix_name(self.file), status, error))


def supervise(job: Job) -> Iterator[None]:
    """Run the job, yielding now and then. However it ends, its log says how.

    Raises LogBusyError, and writes nothing, if another search has the log.
    """
    command = [sys.executable, "-P", "-m", __name__, json.dumps(asdict(job))]
    with LogWriter(job.log) as log:
        started, before = time.monotonic(), log.found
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
    if child.returncode == BUSY_STATUS:
        raise LogBusyError("".join(last_words))
    after = read_log(job.log)
    if child.returncode < 0:
        job.fail("crashed", f"the process died: {signal.strsignal(-child.returncode)}")
    elif child.returncode & WINDOWS_CRASH_STATUS:
        job.fail("crashed", f"the process died: status 0x{child.returncode:X}")
    elif child.returncode or not after.result or after == before:
        job.fail("error", "".join(last_words) or f"the process exited with {child.returncode}")


def _ends_within(child: subprocess.Popen[bytes], seconds: float) -> bool:
    # Popen.wait with a timeout polls every few milliseconds, which would disturb the timing.
    time.sleep(seconds)
    return child.poll() is not None


def _stop_with_parent(pipe: int) -> None:
    """An orphan would share the cores, and its log, with the next batch."""
    os.read(pipe, 1)
    _thread.interrupt_main()
    time.sleep(2)
    os._exit(1)


def _main(job: Job) -> None:
    from sparsepath.api import tune

    # While a thread waits on standard input, Windows stalls each library that loads and looks at
    # it. So the parent's pipe moves aside, and standard input becomes empty.
    pipe = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=_stop_with_parent, args=(pipe,), daemon=True).start()
    try:
        for plugin in job.plugins:
            load_plugin(plugin)
        tune(MatrixFile(job.file, job.variable), log=job.log, **job.options)
    except Exception as error:
        print(" ".join(str(error).split()) or repr(error), file=sys.stderr)
        sys.exit(BUSY_STATUS if isinstance(error, LogBusyError) else 1)


if __name__ == "__main__":
    _main(Job(**json.loads(sys.argv[1])))
