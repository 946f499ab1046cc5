"""Work on threads, in order and with bounded memory."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager


def mapped_ahead[Item, Outcome](
    work: Callable[[Item], Outcome], items: Iterable[Item], threads: int
) -> Iterator[Outcome]:
    """`map`, at most twice `threads` items ahead of the caller. One thread is the caller's own."""
    if threads == 1:
        yield from map(work, items)
        return
    with ThreadPoolExecutor(threads) as pool:
        yield from in_order((pool.submit(work, item) for item in items), 2 * threads)


def in_order[Outcome](futures: Iterable[Future[Outcome]], ahead: int) -> Iterator[Outcome]:
    """Takes at most `ahead` more futures than it has given results."""
    pending: deque[Future[Outcome]] = deque()
    try:
        for future in futures:
            pending.append(future)
            if len(pending) > ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()


class Budget:
    """A semaphore that counts bytes. A request for more than the whole waits for the whole."""

    def __init__(self, total: int) -> None:
        self._total = self._free = total
        self._turn, self._changed = threading.Lock(), threading.Condition()

    def acquire(self, amount: int) -> None:
        if not (amount := min(amount, self._total)):
            return
        # Those behind a large request wait for it, or it might never get its turn.
        with self._turn, self._changed:
            self._changed.wait_for(lambda: self._free >= amount)
            self._free -= amount

    def release(self, amount: int) -> None:
        with self._changed:
            self._free += min(amount, self._total)
            self._changed.notify_all()

    @contextmanager
    def reserved(self, amount: int) -> Iterator[None]:
        self.acquire(amount)
        try:
            yield
        finally:
            self.release(amount)
