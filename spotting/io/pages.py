"""Documents: PDFs and TIFFs, whose pages count from 1."""

import atexit
import io
import os
import shutil
import tempfile
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import lru_cache
from typing import IO, NamedTuple, Protocol

import numpy as np
from PIL import ImageFile

from spotting.errors import ImageError
from spotting.io import files, images

MAX_DOCUMENT_BYTES = 8 * 2**30
HEAD_BYTES = 1024  # A PDF's signature may lie anywhere in these.

_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_IN_MEMORY_BYTES = 16 * 2**20
_BYTES_BEFORE_REOPENING = 2**29  # decoded; both readers keep some of each page until they are closed


class Page(NamedTuple):
    """One page of a file's bytes, as a source to read."""

    content: bytes
    number: int


class _Reader(Protocol):
    count: int

    def peak_bytes(self, index: int) -> int: ...
    def decode(self, index: int) -> np.ndarray: ...
    def close(self) -> None: ...


def is_pdf(content: bytes) -> bool:
    # An image's comment may quote the signature, but every image format starts with bytes that text does not have.
    before, signature, _ = content[:HEAD_BYTES].partition(b"%PDF-")
    return bool(signature) and b"\0" not in before


def is_document(content: bytes) -> bool:
    return content.startswith(_TIFF_SIGNATURES) or is_pdf(content)


class _Tiff:
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        with images.decoding():
            self._picture = self._open()
            self._frames = images.tiff_pages(self._picture)
        self.count = len(self._frames)

    def _open(self) -> ImageFile.ImageFile:
        self._file.seek(0)
        return images.open_picture(self._file)

    def peak_bytes(self, index: int) -> int:
        with images.decoding("page"):
            try:
                images.seek(self._picture, self._frames[index])
            except Exception:
                self._picture = self._open()  # Pillow would take itself to be at that frame.
                raise
            return images.peak_bytes(self._picture)

    def decode(self, index: int) -> np.ndarray:
        self.peak_bytes(index)
        with images.decoding("page"):
            if not self._picture.tile:  # decoded before, and so perhaps changed
                self._picture = self._open()
                self.peak_bytes(index)
            return images.to_array(self._picture, self._open, as_stored=False)

    def close(self) -> None:
        del self._picture


def _reader(file: IO[bytes]) -> _Reader:
    file.seek(0)
    if not is_pdf(file.read(HEAD_BYTES)):
        return _Tiff(file)
    from spotting.io.pdf import Pdf

    if (reader := Pdf(file)).count > images.MAX_PAGES:
        reader.close()
        raise ImageError(f"the file is over the limit of {images.MAX_PAGES:,} pages")
    return reader


class Document:
    """An open document. Safe to share between threads."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._lock = file, threading.Lock()
        self._reader: _Reader | None = _reader(file)
        self._decoded_bytes = 0
        self.count = self._reader.count

    def close(self) -> None:
        if self._reader is not None:
            self._reader.close()
        self._reader, self._decoded_bytes = None, 0

    def __del__(self) -> None:
        if hasattr(self, "_reader"):
            self.close()  # PDFium's own finaliser would not wait for its lock.
        self._file.close()

    @contextmanager
    def _reading(self, number: int) -> Iterator[_Reader]:
        require_page(number, self.count)
        with self._lock:
            self._reader = self._reader or _reader(self._file)
            yield self._reader

    def peak_bytes(self, number: int) -> int:
        """The most memory that decoding the page takes."""
        with self._reading(number) as reader:
            return reader.peak_bytes(number - 1)

    def decode(self, number: int) -> np.ndarray:
        with self._reading(number) as reader:
            image = reader.decode(number - 1)
            self._decoded_bytes += image.nbytes
            if self._decoded_bytes > _BYTES_BEFORE_REOPENING or image.nbytes > _BYTES_BEFORE_REOPENING / 8:
                self.close()
            return image


def require_page(number: int, count: int) -> None:
    if not 1 <= number <= count:
        raise ImageError(f"there is no page {number}; the file has {count:,}")


def count(content: bytes) -> int:
    """An ordinary image has one page."""
    return Document(io.BytesIO(content)).count if is_document(content) else 1


def numbers(entry: files.Entry) -> range:
    """The pages that a file's rows are named by. An ordinary image has none, nor has a TIFF of one page."""
    with images.fetching(entry.path), files.open_file(entry) as file:
        if not is_document(head := file.read(HEAD_BYTES)):
            return range(0)
        _require_size(entry)
        # PDFium reads under its lock and hides a failed read, so it gets no remote file.
        return _numbers(head, _local_copy(file, entry) if is_pdf(head) else file)


def numbers_in(content: bytes) -> range:
    """As `numbers`, for a file's bytes."""
    return _numbers(content, io.BytesIO(content)) if is_document(content) else range(0)


def _numbers(head: bytes, file: IO[bytes]) -> range:
    with file, closing(_reader(file)) as reader:
        return range(1, reader.count + 1) if reader.count > 1 or is_pdf(head) else range(0)


def _require_size(entry: files.Entry) -> None:
    if entry.size > MAX_DOCUMENT_BYTES:
        raise ImageError(f"the document is over the limit of {MAX_DOCUMENT_BYTES >> 30} GiB")


def _local_copy(file: IO[bytes], entry: files.Entry) -> IO[bytes]:
    """A local file as it is. A large remote one goes to a file with no name, which not even a kill leaves behind."""
    if files.is_local(entry.path):
        return file
    copy: IO[bytes] = io.BytesIO() if entry.size <= _IN_MEMORY_BYTES else tempfile.TemporaryFile()  # noqa: SIM115
    with file:
        file.seek(0)
        shutil.copyfileobj(file, copy, _IN_MEMORY_BYTES)
    return copy


def open_document(entry: files.Entry) -> Document:
    """The last two stay open, since pages come in runs."""
    with _opening:
        return _cached_document(entry, os.getpid())


_opening = threading.Lock()


@lru_cache(maxsize=2)
def _cached_document(entry: files.Entry, process: int) -> Document:
    """A forked process would share its parent's place in the file."""
    _require_size(entry)
    with images.fetching(entry.path):
        document = Document(_local_copy(files.open_file(entry), entry))
    # Registered last, so that it runs before PDFium shuts down.
    atexit.unregister(_close_documents)
    atexit.register(_close_documents)
    return document


def _close_documents() -> None:
    _cached_document.cache_clear()
