"""One live job to a results folder.

Object stores have no locks, and a versioned bucket keeps every write. So the holder writes its lease once, and again
only to answer another job that asks whether it is alive.
"""

import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from spotting.errors import SpotError
from spotting.io import files

_POLL_SECONDS, _ANSWER_SECONDS = 1.0, 10.0


@contextmanager
def lease(folder: str) -> Iterator[Callable[[], None]]:
    """Gives a check to call before each write, which fails if another job has taken the folder."""
    location, question = (files.join(folder, files.META, name) for name in ("lease", "lease-question"))
    own, refusal = uuid.uuid4().hex, f"{folder}: another job is writing there"

    def is_held() -> bool:
        return _text(location).startswith(own)

    def check() -> None:
        if not is_held():
            raise SpotError(refusal)

    def answer() -> None:
        answered = ""
        while not released.wait(_POLL_SECONDS):
            with suppress(Exception):  # A store that is away stops every other job too.
                if (asker := _text(question)) not in ("", answered) and is_held():
                    files.write_bytes(location, f"{own} {asker}".encode())
                    answered = asker

    if _is_alive(location, question, own):
        raise SpotError(refusal)
    files.write_bytes(location, own.encode())
    released, answering = threading.Event(), threading.Thread(target=answer, daemon=True)
    answering.start()
    try:
        yield check
    finally:
        released.set()
        answering.join()
        if is_held():
            files.remove(location)


def _is_alive(location: str, question: str, asker: str) -> bool:
    """A lease that does not change was left by a killed job. Watching it needs no agreement between clocks."""
    if not (left := _text(location)):
        return False
    files.write_bytes(question, asker.encode())
    try:
        deadline = time.monotonic() + _ANSWER_SECONDS
        while time.monotonic() < deadline and _text(location) == left:
            time.sleep(_POLL_SECONDS / 4)
        return _text(location) not in (left, "")
    finally:
        if _text(question) == asker:
            files.remove(question)


def _text(location: str) -> str:
    with suppress(FileNotFoundError):
        return files.read_bytes(location).decode()
    return ""
