"""Ends a worker that has stalled or has run out of memory, so that Ray replaces it."""

import faulthandler
import os
import re
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from spotting.errors import is_not_a_bug

# PyTorch, OpenVINO and OpenCV raise their general errors for it.
_OUT_OF_MEMORY = re.compile(r"out of memory|insufficient memory|(failed to|can't|cannot) allocate|bad_alloc", re.I)


@contextmanager
def watchdog(seconds: float) -> Iterator[Callable[[], None]]:
    """Gives a function to call on progress. The timer needs no GIL, so it also ends a decoder that is stuck."""

    def feed() -> None:
        faulthandler.dump_traceback_later(seconds, exit=True, file=sys.__stderr__ or 2)

    feed()
    try:
        yield feed
    finally:
        faulthandler.cancel_dump_traceback_later()


@contextmanager
def exit_on_out_of_memory() -> Iterator[None]:
    """It may spoil every later image, and a death is traced to its image. Any other error fails the job, in view."""
    try:
        yield
    except Exception as error:
        if is_not_a_bug(error) or not (isinstance(error, MemoryError) or _OUT_OF_MEMORY.search(str(error))):
            raise
        traceback.print_exc()
        os._exit(1)
