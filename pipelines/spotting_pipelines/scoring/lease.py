"""One live job to a results folder. Object stores have no locks, so the holder keeps rewriting a small file."""

import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import count

from spotting.errors import SpotError
from spotting.io import files

_BEAT_SECONDS, _STALE_SECONDS = 1.0, 10.0


@contextmanager
def lease(folder: str) -> Iterator[Callable[[], None]]:
    """Gives a check to call before each write, which fails if another job has taken the folder."""
    location, own = files.join(folder, files.META, "lease"), uuid.uuid4().hex
    refusal = f"{folder}: another job is writing there"

    def holder() -> str:
        with suppress(FileNotFoundError):
            return files.read_bytes(location).decode()
        return ""

    def check() -> None:
        if not holder().startswith(own):
            raise SpotError(refusal)

    def beat() -> None:
        for number in count(1):
            if released.wait(_BEAT_SECONDS):
                return
            with suppress(Exception):  # A store that is away stops every other job too.
                if holder().startswith(own):
                    files.write_bytes(location, f"{own} {number}".encode())

    # A lease that stops changing was left by a killed job. Watching it needs no agreement between clocks.
    if left := holder():
        deadline = time.monotonic() + _STALE_SECONDS
        while time.monotonic() < deadline and holder() == left:
            time.sleep(_BEAT_SECONDS / 4)
        if holder() not in (left, ""):
            raise SpotError(refusal)
    files.write_bytes(location, own.encode())
    released, heart = threading.Event(), threading.Thread(target=beat, daemon=True)
    heart.start()
    try:
        yield check
    finally:
        released.set()
        heart.join()
        if holder().startswith(own):
            files.remove(location)
