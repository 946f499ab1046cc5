"""Temporary folders that do not outlast their process for long, even a killed one."""

import atexit
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

_PREFIX, _LOCK, _CLAIMED = "spot-", ".lock", ".claimed"


def scratch_folder() -> Path:
    """A new folder, removed when the process exits. After a kill, the next `sweep` on this machine removes it."""
    sweep()
    folder = Path(tempfile.mkdtemp(prefix=_PREFIX))
    lock = FileLock(folder / _LOCK, thread_local=False)
    lock.acquire()
    (folder / _CLAIMED).touch()  # only now may a sweep try the lock
    atexit.register(_remove, folder, lock)
    return folder


def sweep() -> None:
    """Remove the scratch folders of dead processes, whose locks the system has let go."""
    for claim in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*/{_CLAIMED}"):
        with suppress(OSError):  # which the time-out of a lock that is held is too
            lock = FileLock(claim.with_name(_LOCK), thread_local=False)
            lock.acquire(blocking=False)
            _remove(claim.parent, lock)


def _remove(folder: Path, lock: FileLock) -> None:
    lock.release()
    shutil.rmtree(folder, ignore_errors=True)
