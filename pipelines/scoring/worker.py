"""What a scoring worker does with a chunk: fetch, decode and read. A fault of one image becomes its error row."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np
import pyarrow as pa

from pipelines.scoring import lakes
from pipelines.watchdog import watchdog
from spotting import Result, Spotter, files, images
from spotting.errors import ImageError, SpotError
from spotting.files import Entry
from spotting.tables import RESULT_SCHEMA
from spotting.threads import mapped_ahead

_FETCHES, _LARGE_FILE = 8, 32 * 2**20
_LONGEST_READ_SECONDS = 600
_LARGEST_DECODED = 64 * 2**20


class Fetched(NamedTuple):
    entry: Entry
    image: bytes | np.ndarray | None
    error: str | None = None


class Read(NamedTuple):
    rows: pa.Table
    seconds: float


def fetch(entries: list[Entry]) -> Iterator[Fetched]:
    """In order. If no listed file can be reached, the fault is this worker's access, and the job stops."""
    is_worth_threads = all(
        not files.is_local(entry.path) and lakes.IN_TABLE < entry.size < _LARGE_FILE for entry in entries
    )
    unreached = 0
    for fetched, is_unreached in mapped_ahead(_fetch, entries, _FETCHES if is_worth_threads else 1):
        if (unreached := unreached + is_unreached) == max(len(entries), 2):
            raise SpotError(
                f"{fetched.entry.path}: {fetched.error}, like every file beside it; "
                "each node needs the lake at the same path, and the right to read it"
            )
        yield fetched


def _fetch(entry: Entry) -> tuple[Fetched, bool]:
    try:
        if entry.size == lakes.UNDESCRIBED:
            entry = files.patiently(files.describe, entry.path)
        return Fetched(entry, files.patiently(lakes.content_of, entry)), False
    except ImageError as error:
        return Fetched(entry, None, str(error)), entry.version is not None and isinstance(error.__cause__, OSError)
    except PermissionError as error:
        if not files.is_denied_object(error):
            raise SpotError(f"{entry.path}: {error}") from error
        return Fetched(entry, None, f"access denied: {error}"), True


def decode(entries: list[Entry]) -> list[Fetched]:
    """The work of a decoder, which runs apart from the readers."""
    return [_decoded(fetched) for fetched in fetch(entries)]


def _decoded(fetched: Fetched) -> Fetched:
    try:
        pixels = images.decode(fetched.image) if isinstance(fetched.image, bytes) else None
    except ImageError as error:
        return Fetched(fetched.entry, None, str(error))
    return fetched if pixels is None or pixels.nbytes > _LARGEST_DECODED else fetched._replace(image=pixels)


def read(spotter: Spotter, items: list[Entry] | list[Fetched]) -> Read:
    began, results = time.perf_counter(), []
    arrived = cast(Iterable[Fetched], fetch(cast(list[Entry], items)) if isinstance(items[0], Entry) else items)
    waiting: list[Entry] = []

    def readable() -> Iterator[bytes | np.ndarray]:
        for entry, image, error in arrived:
            if image is None:
                results.append(failed(entry, spotter.model, error or ""))
            else:
                waiting.append(entry)
                yield image

    with watchdog(_LONGEST_READ_SECONDS + files.PATIENCE_SECONDS) as feed:
        for at, result in enumerate(spotter.read_many(readable())):
            results.append(replace(result, path=files.printable(waiting[at].path), version=waiting[at].version))
            feed()
    return Read(as_table(results), time.perf_counter() - began)


def failed(entry: Entry, model: str, error: str) -> Result:
    return Result(files.printable(entry.path), model, entry.version, error=error)


def as_table(results: list[Result]) -> pa.Table:
    return pa.Table.from_pylist([result.to_row() for result in results], RESULT_SCHEMA)
