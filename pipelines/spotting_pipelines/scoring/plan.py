"""Lists a lake in the background and keeps what is missing on disk, so that scoring starts before listing ends."""

import os
import pickle
import queue
import tempfile
import threading
import zlib
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import NamedTuple

import numpy as np

from spotting.io import files
from spotting.io.files import Entry
from spotting.io.retry import with_retries
from spotting_pipelines.scoring.lakes import UNDESCRIBED
from spotting_pipelines.scoring.store import Done, Homes

_PAGE = 1000


class Chunk(NamedTuple):
    """Images that one task reads."""

    entries: list[Entry]
    homes: Homes

    def split(self, size: int) -> Iterator[Chunk]:
        for start in range(0, len(self.entries), size):
            entries = self.entries[start : start + size]
            paths = (files.printable(entry.path) for entry in entries) if self.homes else ()
            yield Chunk(entries, {path: self.homes[path] for path in paths if path in self.homes})


class Plan:
    """`images` and `missing` count what has been listed so far."""

    def __init__(self, lake: Iterable[Entry], done: Done) -> None:
        self.images = self.missing = 0
        self.is_listed = False
        self._spool, self._is_closed = tempfile.TemporaryFile(), False  # noqa: SIM115
        self._pages: queue.SimpleQueue[tuple[int, int] | Exception | None] = queue.SimpleQueue()
        threading.Thread(target=self._list, args=(lake, done), daemon=True).start()

    def close(self) -> None:
        self._is_closed = True
        self._spool.close()

    def _list(self, lake: Iterable[Entry], done: Done) -> None:
        entries, end = iter(lake), 0
        try:
            while not self._is_closed and (page := list(islice(entries, _PAGE))):
                missing, homes = done.missing(_described(page, done))
                self.images, self.missing = self.images + len(page), self.missing + len(missing)
                if missing:
                    packed = zlib.compress(pickle.dumps((list(map(tuple, missing)), homes)), 1)
                    os.pwrite(self._spool.fileno(), packed, end)
                    self._pages.put((len(packed), end))
                    end += len(packed)
            self.is_listed = True
            self._pages.put(None)
        except Exception as error:
            self._pages.put(error)

    def pages(self) -> Iterator[Chunk]:
        while page := self._pages.get():
            if isinstance(page, Exception):
                raise page
            entries, homes = pickle.loads(zlib.decompress(os.pread(self._spool.fileno(), *page)))
            yield Chunk(list(map(Entry._make, entries)), homes)

    def sample(self, count: int) -> Chunk:
        """Waits for the whole listing, and draws from it evenly."""
        rng, drawn, draws = np.random.default_rng(), Chunk([], {}), np.zeros(0)
        for page in self.pages():
            own = rng.random(len(page.entries))
            if len(kept := np.flatnonzero(own < (draws[-1] if len(draws) == count else 1))):
                entries, draws = drawn.entries + [page.entries[at] for at in kept], np.concatenate([draws, own[kept]])
                order = draws.argsort()
                drawn = next(Chunk([entries[at] for at in order], drawn.homes | page.homes).split(count))
                draws = draws[order[:count]]
        return drawn


def _described(page: list[Entry], done: Done) -> list[Entry]:
    """Only an entry that has a row needs its version now, to tell whether it has changed."""
    unknown = np.array([at for at, entry in enumerate(page) if entry.size == UNDESCRIBED], np.int64)
    if len(asked := unknown[done.has([page[at].path for at in unknown])]):
        with ThreadPoolExecutor(32) as pool:
            answers = pool.map(lambda path: with_retries(files.describe, path), [page[at].path for at in asked])
            for at, entry in zip(asked, answers, strict=True):
                page[at] = entry
    return page
