"""Lists a lake in the background and keeps what is missing on disk, so that scoring starts before listing ends."""

import pickle
import queue
import tempfile
import threading
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import batched, compress

import numpy as np

from spotting.io import containers, files
from spotting.io.containers import ImageRef
from spotting.io.files import Entry
from spotting.io.threads import mapped_ahead
from spotting_pipelines.scoring import image_tables, lakes
from spotting_pipelines.scoring.done import MISSING, Done, Listed

_BATCH = 1000
_DOCUMENTS_AT_ONCE = 16

type CountParts = Callable[[str, str | None, int, bool], None]
"""Told a container's path and version, how many parts it has, and whether one is its own error."""


class Plan:
    """`images` and `missing` count what has been listed so far.

    A tar cannot be listed without reading it. So it waits in the plan whole, and is streamed when its turn comes,
    unless `lists_tars` asks for the names at the cost of a second pass.
    """

    def __init__(
        self,
        lake: Iterable[Entry],
        done: Done,
        count_parts: CountParts,
        *,
        skip: containers.Skip = lambda _: None,
        column: str | None = None,
        lists_tars: bool = False,
    ) -> None:
        self._done, self._count_parts, self._skip = done, count_parts, skip
        self._column, self._lists_tars = column, lists_tars
        self.images = self.missing = self._waiting_tars = 0
        self._is_listed = self._is_closed = False
        self._lock = threading.Lock()
        self._spool = tempfile.TemporaryFile()  # noqa: SIM115
        self._spooled: queue.SimpleQueue[tuple[int, int] | Exception | None] = queue.SimpleQueue()
        threading.Thread(target=self._list, args=(lake,), daemon=True).start()

    @property
    def is_counted(self) -> bool:
        """Whether `images` and `missing` are final."""
        return self._is_listed and not self._waiting_tars

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            self._spool.close()

    def _list(self, lake: Iterable[Entry]) -> None:
        try:
            refs = (ref for entries in batched(lake, _BATCH, strict=False) for ref in self._missing_of(list(entries)))
            for batch in batched(refs, _BATCH, strict=False):
                # Plain tuples pickle several times faster.
                packed = zlib.compress(pickle.dumps([(tuple(ref.file), *ref[1:]) for ref in batch]), 1)
                with self._lock:
                    self._spooled.put((self._spool.seek(0, 2), self._spool.write(packed)))
            self._is_listed = True
            self._spooled.put(None)
        except Exception as error:
            self._spooled.put(error)

    def _missing_of(self, entries: list[Entry]) -> Iterator[ImageRef]:
        if self._is_closed:
            raise InterruptedError
        kinds = defaultdict(list)
        for entry in self._not_done(self._described(entries)):
            kinds[_kind(entry)].append(entry)
        yield from self._counted([ImageRef(entry) for entry in kinds["image"]])
        documents = mapped_ahead(lambda one: list(containers.contents(one)), kinds["document"], _DOCUMENTS_AT_ONCE)
        for entry, refs in zip(kinds["document"], documents, strict=True):
            is_one_image = refs == [ImageRef(entry)]
            yield from self._counted(refs) if is_one_image else self._missing_parts(entry, refs)
        for entry in kinds["table"]:
            yield from self._missing_parts(entry, image_tables.rows(entry, self._column))
        for entry in kinds["zip"] + (kinds["tar"] if self._lists_tars else []):
            yield from self._missing_parts(entry, containers.contents(entry, self._skip, lambda _: False))
        if not self._lists_tars:
            with self._lock:
                self._waiting_tars += len(kinds["tar"])
            yield from map(ImageRef, kinds["tar"])

    def _described(self, entries: list[Entry]) -> list[Entry]:
        """Only a container, or an entry that has a row, needs its version now."""
        unknown = [at for at, entry in enumerate(entries) if entry.size == lakes.UNDESCRIBED]
        has_rows = self._done.has([entries[at].path for at in unknown])
        asked = [at for at, has_row in zip(unknown, has_rows, strict=True) if has_row or _kind(entries[at]) != "image"]
        with ThreadPoolExecutor(32) as pool:
            for at, entry in zip(asked, pool.map(lakes.described, [entries[at] for at in asked]), strict=True):
                entries[at] = entry
        return entries

    def _not_done[One: Listed](self, listed: list[One]) -> list[One]:
        """Those that are done are counted."""
        counts = self._done.row_counts(listed)
        with self._lock:
            self.images += int(counts[counts != MISSING].sum())
        return list(compress(listed, (counts == MISSING).tolist()))

    def _counted(self, missing: list[ImageRef]) -> list[ImageRef]:
        with self._lock:
            self.images, self.missing = self.images + len(missing), self.missing + len(missing)
        return missing

    def _missing_parts(self, container: Entry, refs: Iterable[ImageRef]) -> Iterator[ImageRef]:
        """A part that comes with its content was wanted, and is passed on at once."""
        unchecked: list[ImageRef] = []
        count, has_own_row = 0, False
        for ref in refs:
            count, has_own_row = count + 1, ref.path == container.path
            if ref.content is not None:
                yield from self._counted([ref])
                continue
            if len(unchecked) == _BATCH:
                yield from self._counted(self._not_done(unchecked))
                unchecked = []
            unchecked.append(ref)
        # Its own error comes last, and so is not read before the count is noted.
        self._count_parts(container.path, container.version, count, has_own_row)
        yield from self._counted(self._not_done(unchecked))

    def _batches(self) -> Iterator[list[ImageRef]]:
        while place := self._spooled.get():
            if isinstance(place, Exception):
                raise place
            with self._lock:
                self._spool.seek(place[0])
                packed = self._spool.read(place[1])
            yield [ImageRef(Entry(*file), *rest) for file, *rest in pickle.loads(zlib.decompress(packed))]

    def __iter__(self) -> Iterator[ImageRef]:
        """All that is missing. A tar's members bring their content, so take them no faster than they are read."""
        for batch in self._batches():
            for ref in batch:
                if self._waiting_tars and ref == ImageRef(ref.file) and _kind(ref.file) == "tar":
                    yield from self._stream(ref.file)
                else:
                    yield ref

    def _stream(self, tar: Entry) -> Iterator[ImageRef]:
        is_begun = self._done.has([tar.path])[0]

        def is_missing(ref: ImageRef) -> bool:
            return not is_begun or self._done.row_counts([ref])[0] == MISSING

        yield from self._missing_parts(tar, containers.contents(tar, self._skip, is_missing))
        with self._lock:
            self._waiting_tars -= 1

    def sample(self, count: int) -> Iterator[ImageRef]:
        """Waits for the whole listing, and draws from it evenly. Needs `lists_tars`."""
        rng, draws = np.random.default_rng(), np.zeros(0)
        drawn: list[ImageRef] = []
        for batch in self._batches():
            own = rng.random(len(batch))
            if len(kept := np.flatnonzero(own < (draws[-1] if len(draws) == count else 1))):
                drawn, draws = drawn + [batch[at] for at in kept], np.concatenate([draws, own[kept]])
                order = draws.argsort()[:count]
                drawn, draws = [drawn[at] for at in order], draws[order]
        in_tars = defaultdict(set)
        # In order, so that a document or a row group is opened once for all that is drawn from it.
        for ref in sorted(drawn, key=lambda ref: (ref.file.table_row or (), ref.path)):
            if ref.member is not None and not ref.error and containers.is_tar(ref.file.path):
                in_tars[ref.file].add(ref.member)
            else:
                yield ref
        for tar, members in in_tars.items():
            yield from containers.fetch_members(tar, members)


def _kind(entry: Entry) -> str:
    """By its name. A missing file counts as an image, to get an error row."""
    if entry.size == image_tables.IN_TABLE or (entry.version is None and entry.size != lakes.UNDESCRIBED):
        return "image"
    if (extension := files.extension(entry.path)) == "parquet":
        return "table"
    if extension in containers.DOCUMENT_EXTENSIONS:
        return "document"
    if extension in files.IMAGE_EXTENSIONS or not containers.is_archive(entry.path):
        return "image"
    return "tar" if containers.is_tar(entry.path) else "zip"
