"""Ends a worker that has stalled or can no longer be trusted, so that Ray replaces it."""

import faulthandler
import os
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from spotting.errors import is_not_a_bug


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
def dying_of_bugs() -> Iterator[None]:
    """Running out of memory, or a fault of the GPU, may spoil every later image. A death is isolated and retried."""
    try:
        yield
    except Exception as error:
        if is_not_a_bug(error):
            raise
        traceback.print_exc()
        os._exit(1)
