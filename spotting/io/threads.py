"""Work on threads, in order and with bounded memory."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor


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
