"""Ends a worker that has stopped making progress, so that Ray replaces it."""

import faulthandler
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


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
