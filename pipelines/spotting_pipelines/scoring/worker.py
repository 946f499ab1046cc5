"""What a scoring worker does with a chunk: fetch, decode and read. A fault of one image becomes its error row."""

import time
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import pyarrow as pa

from spotting import Result, Spotter
from spotting.errors import ImageError, SpotError
from spotting.io import containers, files, images, pages, sources
from spotting.io.containers import ImageRef
from spotting.io.retry import RETRY_SECONDS, is_denied_object, with_retries
from spotting.io.tables import RESULT_SCHEMA
from spotting.io.threads import mapped_ahead
from spotting_pipelines.execution.watchdog import exit_on_out_of_memory, watchdog
from spotting_pipelines.scoring import image_tables, lakes

_FETCHES, _LARGE_FILE = 8, 16 * 2**20
_LONGEST_READ_SECONDS = 600
_DECODED_BYTES = 512 * 2**20  # of one chunk; the rest is left to the reader


class Fetched(NamedTuple):
    ref: ImageRef
    is_unreached: bool = False  # listed, but missing or forbidden to this worker


class Read(NamedTuple):
    rows: pa.Table
    origins: list[int]  # for each row, the place of its image in the chunk
    documents: list[tuple[str, str | None, int]]  # the path, version and page count of those that turned out to be one
    seconds: float = 0.0
    is_unreached: bool = False  # all of its files


def fetch(refs: list[ImageRef]) -> Iterator[Fetched]:
    def is_small_and_remote(ref: ImageRef) -> bool:
        is_whole_file = ref == ImageRef(ref.file) and ref.file.size != image_tables.IN_TABLE
        return is_whole_file and not files.is_local(ref.path) and ref.file.size < _LARGE_FILE

    is_worth_threads = all(ref.content is None and is_small_and_remote(ref) for ref in refs)
    return mapped_ahead(_fetch, refs, _FETCHES if is_worth_threads else 1)


def _fetch(ref: ImageRef) -> Fetched:
    if ref.error or ref.content is not None:
        return Fetched(ref)
    try:
        ref = ref._replace(file=lakes.described(ref.file))
        return Fetched(ref._replace(content=with_retries(_content, ref)))
    except ImageError as error:
        is_unreached = ref.version is not None and isinstance(error.__cause__, OSError)
        return Fetched(ref._replace(error=str(error)), is_unreached)
    except PermissionError as error:
        if not is_denied_object(error):
            raise SpotError(f"{ref.path}: {error} (check the credentials)") from error
        return Fetched(ref._replace(error=f"access denied: {error}"), True)


def _content(ref: ImageRef) -> bytes | None:
    """None for a page, whose document is opened instead."""
    if ref.file.size == image_tables.IN_TABLE:
        images.require_size(len(content := image_tables.content(ref.file)))
        return content
    if ref.page is None:
        return containers.content_of(ref)
    pages.open_document(ref.file)
    return None


def require_access(ref: ImageRef, has_read_others: bool) -> None:
    """For the driver, when a worker reached none of its files. Error rows are right only if the files are at fault."""
    own = _fetch(ref)
    if not own.is_unreached:
        raise SpotError(f"{ref.path}: a worker cannot read it; each node needs the lake, and the right to read it")
    if not has_read_others and str(own.ref.error).startswith("access denied"):
        raise SpotError(f"{ref.path}: {own.ref.error}, like every file so far (check the credentials)")


def decode(refs: list[ImageRef]) -> list[ImageRef]:
    """The work of a decoder, which runs apart from the readers. What it cannot do, it leaves to them to explain."""
    decoded, room = list(refs), _DECODED_BYTES
    for at, (ref, _) in enumerate(fetch(refs)):
        if ref.error or (isinstance(ref.content, bytes) and pages.is_document(ref.content)):
            continue
        with suppress(ImageError):
            if sources.decoding_bytes(ref) <= room:
                decoded[at] = ref._replace(content=sources.pixels(ref))
                room -= sources.held_bytes(decoded[at])
    return decoded


def read(spotter: Spotter, refs: list[ImageRef]) -> Read:
    began, results = time.perf_counter(), []
    origins: list[int] = []
    documents: list[tuple[str, str | None, int]] = []
    unreached: list[bool] = []

    def readable() -> Iterator[ImageRef]:
        for at, (ref, is_unreached) in enumerate(fetch(refs)):
            unreached.append(is_unreached)
            parts = containers.pages_of(ref)
            if parts[0].page != ref.page:
                documents.append((ref.path, ref.version, len(parts)))
            origins.extend([at] * len(parts))
            yield from parts

    with exit_on_out_of_memory(), watchdog(_LONGEST_READ_SECONDS + RETRY_SECONDS) as feed:
        for result in spotter.read_many(readable()):
            results.append(result)
            feed()
    return Read(as_table(results), origins, documents, time.perf_counter() - began, all(unreached))


def failed(ref: ImageRef, model: str, error: str) -> Read:
    return Read(as_table([Result(files.printable(ref.path), model, ref.version, error=error)]), [0], [])


def as_table(results: list[Result]) -> pa.Table:
    return pa.Table.from_pylist([result.to_row() for result in results], RESULT_SCHEMA)
