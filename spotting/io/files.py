"""Paths and fsspec URLs. Names are opaque: nothing here expands a glob."""

import io
import os
import posixpath
import re
import shutil
import tempfile
import threading
import uuid
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

import fsspec
from fsspec.implementations.local import LocalFileSystem

from spotting.errors import ImageError, SpotError
from spotting.io.retry import is_denied_object, with_retries

IMAGE_EXTENSIONS = frozenset(
    {"avif", "bmp", "gif", "heic", "heif", "hif", "jfif", "jp2", "jpe", "jpeg", "jpg", "mpo"}
    | {"pbm", "pgm", "png", "pnm", "ppm", "tif", "tiff", "webp"}
)
META = "_meta"
RESOURCE_FORK = r"__MACOSX/|(^|/)\._[^/]*$"  # macOS keeps attributes under these names, on other disks and in archives
_TEMPORARY = ".tmp"
_MOST_KINDS = 100
_REMOTE_BLOCK_BYTES = 2**20


class Entry(NamedTuple):
    """A listed file. `relative` is its path within the listed folder."""

    path: str
    relative: str
    version: str | None
    size: int
    table_row: tuple[str, str | None, int] | None = None
    """The Parquet file that holds or names it, that file's version, and the row."""


def is_local(location: str) -> bool:
    return "://" not in location or location.startswith("file://")


def _is_s3(location: str) -> bool:
    return location.startswith("s3://")


def resolve(location: str) -> tuple[fsspec.AbstractFileSystem, str]:
    """The file system that holds `location`, and the path within it."""
    if is_local(location):
        path = os.path.abspath(os.path.expanduser(location.removeprefix("file://")))
        return LocalFileSystem(), path.replace(os.sep, "/")
    try:
        # Other processes write where we list, so a cached listing would be stale.
        if _is_s3(location):  # whose keys may hold the "::" that chains other URLs
            return fsspec.filesystem("s3", use_listings_cache=False, max_concurrency=1), location[5:].rstrip("/")
        return fsspec.url_to_fs(location, use_listings_cache=False)
    except (ValueError, ImportError) as error:
        raise SpotError(f"{location}: {error}") from error


def unchained(location: str) -> tuple[str, str]:
    """`zip://photos::a.zip` as `zip://photos` and `::a.zip`. Any other location has no second part."""
    if is_local(location) or _is_s3(location):
        return location, ""
    inner, chain, outer = location.partition("::")
    return inner, chain + outer


def absolute(location: str) -> str:
    """A name for `location` that means the same in every process."""
    if is_local(location):
        return resolve(location)[1]
    inner, outer = unchained(location)
    return (inner if inner.endswith("://") else inner.rstrip("/")) + (outer and f"::{absolute(outer[2:])}")


def join(location: str, *names: str) -> str:
    inner, outer = unchained(location)
    return posixpath.join(inner, *names) + outer


def parent(location: str) -> str:
    inner, outer = unchained(location)
    scheme, separator, path = inner.partition("://") if not is_local(inner) else ("", "", inner)
    return scheme + separator + posixpath.dirname(path) + outer


def exists(location: str) -> bool:
    fs, path = resolve(location)
    return fs.exists(path)


def read_bytes(location: str) -> bytes:
    fs, path = resolve(location)
    return Path(path).read_bytes() if is_local(location) else fs.cat_file(path)


class _RemoteFile(io.RawIOBase):
    """Reads by ranges, and waits out passing faults. A store's fault is a SpotError, so no parser calls it damage."""

    def __init__(self, entry: Entry) -> None:
        self._entry, self._position = entry, 0
        self._fs, self._path = resolve(entry.path)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if (position := offset + (0, self._position, self._entry.size)[whence]) < 0:
            raise OSError("seek before the start of the file")
        self._position = position
        return position

    def readall(self) -> bytes:
        return self._next(self._entry.size)

    def readinto(self, buffer: Any) -> int:
        content = self._next(len(buffer))
        buffer[: len(content)] = content
        return len(content)

    def _next(self, size: int) -> bytes:
        if (end := min(self._position + size, self._entry.size)) <= self._position:
            return b""
        try:
            content = with_retries(partial(self._fs.cat_file, self._path, start=self._position, end=end))
        except FileNotFoundError as error:
            raise ImageError("no such file") from error
        except Exception as error:
            if isinstance(error, PermissionError) and is_denied_object(error):
                raise ImageError(f"access denied: {error}") from error
            raise SpotError(f"{self._entry.path}: {error}") from error
        self._position += len(content)
        return content


def open_file(entry: Entry) -> IO[bytes]:
    """A listed file, to read a part at a time."""
    if _is_s3(entry.path):
        return io.BufferedReader(_RemoteFile(entry), _REMOTE_BLOCK_BYTES)
    fs, path = resolve(entry.path)
    return open(path, "rb") if is_local(entry.path) else fs.open(path, "rb")


def write_bytes(location: str, content: bytes | memoryview) -> None:
    """Write a file that a reader sees whole or not at all."""
    if is_local(location):
        with writing(location) as file:
            file.write(content)
    else:
        fs, path = resolve(location)
        fs.pipe_file(path, bytes(content))


@contextmanager
def writing(location: str) -> Iterator[IO[bytes]]:
    """As `write_bytes`, a part at a time."""
    fs, path = resolve(location)
    if not is_local(location):
        with tempfile.TemporaryFile() as file:
            yield file
            file.seek(0)
            with fs.open(path, "wb") as remote:
                shutil.copyfileobj(file, remote)
        return
    target = Path(path)
    # A table's folder holds committed files only.
    staging = target.parent / META if target.suffix == ".parquet" and target.parent.name != META else target.parent
    staging.mkdir(parents=True, exist_ok=True)
    temporary = staging / f"{uuid.uuid4().hex}{_TEMPORARY}"
    try:
        with temporary.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(target)
    except BaseException:
        temporary.unlink(missing_ok=True)
        raise


def remove_unfinished(folder: str) -> None:
    """Clear what killed writers left in a table's folder. Nothing else may be writing there."""
    if is_local(folder):
        for path in Path(absolute(folder), META).glob(f"*{_TEMPORARY}"):
            path.unlink(missing_ok=True)


def remove(location: str) -> None:
    fs, path = resolve(location)
    fs.rm_file(path)


def remove_folder(location: str) -> None:
    if is_local(location):
        shutil.rmtree(absolute(location))
    else:
        for entry in walk(location):
            remove(entry.path)


def describe(location: str) -> Entry:
    """One file as a listing would give it. A missing file has no version."""
    fs, path = resolve(location)
    name = posixpath.basename(path)
    try:
        return _entry(location, name, _stat_info(os.stat(path)) if is_local(location) else fs.info(path))
    except OSError as error:
        # Any other fault of a local file, such as a circle of links, is told when it is read.
        if not (is_local(location) or isinstance(error, FileNotFoundError)):
            raise
        return Entry(location, name, None, 0)


def printable(path: str) -> str:
    """The path, with any bytes that are not UTF-8 escaped, since tables and JSON cannot hold them."""
    return path if path.isascii() else os.fsencode(path).decode("utf-8", "backslashreplace")


def walk(location: str, *, in_order: bool = True, enter: Callable[[str], bool] = bool) -> Iterator[Entry]:
    """Every file under a folder, or the one file that `location` names.

    Without `in_order`, even a vast folder is streamed. `enter` may save time by ruling out folders of a disk.
    """
    fs, root = resolve(location)
    if _is_s3(location):
        yield from _walk_s3(fs, root, location)
    elif fs.isfile(root):
        yield describe(location)
    elif root and not fs.isdir(root):
        raise SpotError(f"{location}: no such file or folder")
    elif is_local(location):
        yield from _walk_disk(location, in_order, enter)
    else:
        for path, info in sorted(fs.find(root, detail=True).items()):
            if not path.endswith("/"):
                relative = path.removeprefix(root).lstrip("/")
                yield _entry(join(location, relative), relative, info)


def _walk_s3(fs: Any, root: str, location: str) -> Iterator[Entry]:
    """Page by page and once. fsspec would hold the whole listing, and make another to answer `isdir`."""
    bucket, _, key = root.partition("/")
    request = {"Bucket": bucket, **fs.req_kw}
    if key:
        # A right to read under a prefix gives none to ask about the prefix itself.
        with suppress(FileNotFoundError, PermissionError):
            head = with_retries(partial(fs.call_s3, "head_object", Key=key, **request))
            yield _entry(location, posixpath.basename(key), head | {"size": head["ContentLength"]})
            return
    request["Prefix"] = prefix = key and f"{key}/"
    folder = location.rstrip("/")
    while True:
        try:
            page = with_retries(partial(fs.call_s3, "list_objects_v2", **request))
        except FileNotFoundError as error:
            raise SpotError(f"{location}: no such file or folder") from error
        if key and not (page.get("Contents") or page.get("IsTruncated") or "ContinuationToken" in request):
            raise SpotError(f"{location}: no such file or folder")
        for listed in page.get("Contents", ()):
            if not listed["Key"].endswith("/"):
                relative = listed["Key"][len(prefix) :]
                yield _entry(f"{folder}/{relative}", relative, listed | {"size": listed["Size"]})
        if not page.get("IsTruncated"):
            return
        request["ContinuationToken"] = page["NextContinuationToken"]


def _walk_disk(location: str, in_order: bool, enter: Callable[[str], bool]) -> Iterator[Entry]:
    """Unlike fsspec's walk, this follows links to folders, each folder once, and under the same name each time."""
    root = absolute(location)
    visited = {os.path.realpath(root)}

    def within(folder: str) -> Iterator[Entry]:
        later = []
        with os.scandir(join(root, folder)) as listing:
            for item in sorted(listing, key=lambda item: item.name) if in_order else listing:
                relative = posixpath.join(folder, item.name)
                # Unlike `item`'s own tests, these answer no for links that point at each other.
                is_link = item.is_symlink()
                is_folder = os.path.isdir(item.path) if is_link else item.is_dir()
                if is_folder and in_order:
                    yield from entered(relative)
                elif is_folder:
                    later.append(relative)
                elif is_link or item.is_file():
                    with suppress(FileNotFoundError):
                        stat = item.stat(follow_symlinks=is_link and os.path.isfile(item.path))
                        yield _entry(posixpath.join(location, relative), relative, _stat_info(stat))
        for relative in sorted(later):
            yield from entered(relative)

    def entered(folder: str) -> Iterator[Entry]:
        if enter(folder) and (real := os.path.realpath(join(root, folder))) not in visited:
            visited.add(real)
            # A folder that cannot be opened is listed as a file, so it gets an error of its own.
            is_open = os.access(real, os.R_OK | os.X_OK)
            yield from within(folder) if is_open else [Entry(join(location, folder), folder, None, 0)]

    return within("")


def _stat_info(stat: os.stat_result) -> dict[str, Any]:
    return {"size": stat.st_size, "mtime": stat.st_mtime_ns}


def _entry(path: str, relative: str, info: dict[str, Any]) -> Entry:
    stamp = info.get("mtime", info.get("created", info.get("CRC")))
    version = info.get("ETag", "").strip('"') or f"{info['size']}-{stamp}"
    return Entry(path, relative, version, info["size"])


def extension(path: str) -> str:
    """In lower case, without the dot; empty where the name has none."""
    _, dot, ending = posixpath.basename(unchained(path)[0]).rpartition(".")
    return ending.lower() if dot else ""


def is_resource_fork(path: str) -> bool:
    return bool(re.search(RESOURCE_FORK, path))


def is_image(path: str) -> bool:
    return ((ending := extension(path)) in IMAGE_EXTENSIONS or not ending) and not is_resource_fork(path)


class Skipped:
    """Counts the files that are no images, by kind."""

    def __init__(self) -> None:
        self._kinds, self._lock, self.count = Counter[str](), threading.Lock(), 0

    def add(self, path: str) -> None:
        kind = f".{ending}" if (ending := extension(path)) else "with no extension"
        if is_resource_fork(path):
            kind = "of macOS's attributes"
        with self._lock:
            self.count += 1
            if kind in self._kinds or len(self._kinds) < _MOST_KINDS:
                self._kinds[kind] += 1

    def __str__(self) -> str:
        kinds = ", ".join(f"{count:,} {kind}" for kind, count in self._kinds.most_common(6))
        return f"{self.count:,} other files" + (kinds and f" ({kinds})")


def list_images(location: str) -> tuple[list[Entry], int]:
    """The files that count as images, and how many others were skipped. A file named outright always counts."""
    entries = list(walk(location))
    images = [entry for entry in entries if entry.path == location or is_image(entry.path)]
    return images, len(entries) - len(images)


def list_tables(folder: str) -> list[str]:
    """The committed Parquet files of a folder, which may not exist yet."""
    fs, root = resolve(folder)
    try:
        names = [posixpath.basename(path) for path in fs.ls(root, detail=False) if path != root]
    except (FileNotFoundError, NotADirectoryError):
        return []
    return [join(folder, name) for name in sorted(names) if name.endswith(".parquet") and name[0] not in "._"]


def home() -> Path:
    """The work folder."""
    return Path(os.environ.get("SPOT_HOME") or "~/.spot").expanduser().absolute()
