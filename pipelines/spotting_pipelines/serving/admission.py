"""How much a replica takes on at once. The rest waits its turn, or is refused."""

import asyncio
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager, suppress

from fastapi import HTTPException

from spotting.io.images import MAX_DECODING_BYTES

_FILE_BYTES_AT_ONCE = 128 * 2**20
_PIXEL_BYTES_AT_ONCE = 512 * 2**20
_PIXEL_BYTES_ADMITTED = 5 * MAX_DECODING_BYTES


def overloaded() -> HTTPException:
    return HTTPException(503, "too many requests are waiting; try again", {"Retry-After": "1"})


class Budget:
    """A semaphore whose takers have sizes, served in order. One that is larger than all of it runs alone."""

    def __init__(self, at_once: float, admitted: float = float("inf")) -> None:
        """`admitted` bounds what runs and what waits together."""
        self._at_once, self._max_admitted = at_once, admitted
        self.admitted = 0
        self._taken = 0
        self._turn = asyncio.Lock()
        self._freed = asyncio.Event()

    @asynccontextmanager
    async def taken(self, amount: int) -> AsyncIterator[None]:
        if self.admitted and self.admitted + amount > self._max_admitted:
            raise overloaded()
        self.admitted += amount
        try:
            await self._take(amount)
            try:
                yield
            finally:
                self._taken -= amount
                self._freed.set()
        finally:
            self.admitted -= amount

    async def _take(self, amount: int) -> None:
        async with self._turn:
            while self._taken and self._taken + amount > self._at_once:
                self._freed.clear()
                await self._freed.wait()
            self._taken += amount


class Admission:
    """A request takes these in this order."""

    def __init__(self, capacity: int) -> None:
        self.requests = Budget(capacity, capacity)
        self.file_bytes = Budget(_FILE_BYTES_AT_ONCE)
        self.pixel_bytes = Budget(_PIXEL_BYTES_AT_ONCE, _PIXEL_BYTES_ADMITTED)


async def to_completion[T](work: Awaitable[T]) -> T:
    """A thread cannot be stopped, so a caller that has gone keeps its share until the thread is done."""
    future = asyncio.ensure_future(work)
    try:
        return await asyncio.shield(future)
    finally:
        while not future.done():
            with suppress(asyncio.CancelledError):
                await asyncio.wait([future])
