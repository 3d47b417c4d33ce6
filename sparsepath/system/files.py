"""Writing files so that a full disk, a kill or a second writer loses nothing."""

import errno
import os
import shutil
import sys
from pathlib import Path
from typing import IO

PathLike = str | os.PathLike[str]

_WINDOWS_LOCKED_BYTE = 2**31 - 2
"""Windows keeps readers from a locked byte, so it lies far past the end of any log."""


def write_whole(path: PathLike, content: str | bytes | memoryview) -> None:
    """Afterwards the file holds all of `content`, or what it held before. Text becomes UTF-8.

    A symbolic link is followed, and the file keeps its permissions.
    """
    data = content.encode(errors="replace") if isinstance(content, str) else content
    if Path(path).exists() and not Path(path).is_file():  # A pipe or a device holds nothing.
        Path(path).write_bytes(data)
        return
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".{os.urandom(8).hex()}.tmp")
    try:
        if os.path.lexists(target):
            os.close(os.open(target, os.O_WRONLY))  # A rename would ignore write protection.
        with draft.open("xb") as file:
            file.write(data)
            if target.exists():
                shutil.copymode(target, draft)
                file.flush()
                os.fsync(file.fileno())  # A power cut could otherwise lose both versions.
        draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        if os.path.lexists(draft):
            draft.unlink()


def same_file(first: PathLike, second: PathLike) -> bool:
    """Whether two paths lead to one file, which need not exist yet."""
    try:
        return os.path.samefile(first, second)
    except OSError:
        return os.path.realpath(first) == os.path.realpath(second)


def set_lock(file: IO[bytes], locked: bool) -> bool:
    """Take or release the file's lock, which also ends with the process. False if it is taken."""
    try:
        if sys.platform == "win32":
            import msvcrt

            file.seek(_WINDOWS_LOCKED_BYTE)
            msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK if locked else msvcrt.LK_UNLCK, 1)
        else:
            import fcntl

            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB if locked else fcntl.LOCK_UN)
    except OSError as error:  # Any other error means that the file system has no locks.
        return error.errno not in (errno.EAGAIN, errno.EACCES)
    return True
