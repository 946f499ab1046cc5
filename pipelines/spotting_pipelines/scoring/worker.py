"""What a scoring worker does with a chunk: fetch, decode and read. A fault of one image becomes its error row."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np
import pyarrow as pa

from spotting import Result, Spotter
from spotting.errors import ImageError, SpotError
from spotting.io import files, images
from spotting.io.files import Entry
from spotting.io.retry import RETRY_SECONDS, is_denied_object, with_retries
from spotting.io.tables import RESULT_SCHEMA
from spotting.io.threads import mapped_ahead
from spotting_pipelines.execution.watchdog import dying_of_bugs, watchdog
from spotting_pipelines.scoring import lakes

_FETCHES, _LARGE_FILE = 8, 32 * 2**20
_LONGEST_READ_SECONDS = 600
_LARGEST_DECODED = 64 * 2**20


class Fetched(NamedTuple):
    entry: Entry
    image: bytes | np.ndarray | None
    error: str | None = None
    is_unreached: bool = False  # listed, but missing or forbidden to this worker


class Read(NamedTuple):
    rows: pa.Table
    seconds: float = 0.0
    is_unreached: bool = False  # all of its files


def fetch(entries: list[Entry]) -> Iterator[Fetched]:
    is_worth_threads = all(not files.is_local(one.path) and lakes.IN_TABLE < one.size < _LARGE_FILE for one in entries)
    return mapped_ahead(_fetch, entries, _FETCHES if is_worth_threads else 1)


def _fetch(entry: Entry) -> Fetched:
    try:
        if entry.size == lakes.UNDESCRIBED:
            entry = with_retries(files.describe, entry.path)
        return Fetched(entry, with_retries(lakes.content_of, entry))
    except ImageError as error:
        return Fetched(entry, None, str(error), entry.version is not None and isinstance(error.__cause__, OSError))
    except PermissionError as error:
        if not is_denied_object(error):
            raise SpotError(f"{entry.path}: {error} (check the credentials)") from error
        return Fetched(entry, None, f"access denied: {error}", True)


def require_access(entry: Entry, has_read_others: bool) -> None:
    """For the driver, when a worker reached none of its files. Error rows are right only if the files are at fault."""
    own = _fetch(entry)
    if not own.is_unreached:
        raise SpotError(f"{entry.path}: a worker cannot read it; each node needs the lake, and the right to read it")
    if not has_read_others and str(own.error).startswith("access denied"):
        raise SpotError(f"{entry.path}: {own.error}, like every file so far (check the credentials)")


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
    unreached: list[bool] = []

    def readable() -> Iterator[bytes | np.ndarray]:
        for entry, image, error, is_unreached in arrived:
            unreached.append(is_unreached)
            if image is None:
                results.append(failed(entry, spotter.model, error or ""))
            else:
                waiting.append(entry)
                yield image

    with dying_of_bugs(), watchdog(_LONGEST_READ_SECONDS + RETRY_SECONDS) as feed:
        for at, result in enumerate(spotter.read_many(readable())):
            results.append(replace(result, path=files.printable(waiting[at].path), version=waiting[at].version))
            feed()
    return Read(as_table(results), time.perf_counter() - began, all(unreached))


def failed(entry: Entry, model: str, error: str) -> Result:
    return Result(files.printable(entry.path), model, entry.version, error=error)


def as_table(results: list[Result]) -> pa.Table:
    return pa.Table.from_pylist([result.to_row() for result in results], RESULT_SCHEMA)
