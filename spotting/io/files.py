"""Paths and fsspec URLs. Names are opaque: nothing here expands a glob."""

import os
import posixpath
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import fsspec
from fsspec.implementations.local import LocalFileSystem

from spotting.errors import SpotError
from spotting.io.retry import with_retries

IMAGE_EXTENSIONS = frozenset(
    {"avif", "bmp", "gif", "heic", "heif", "hif", "jfif", "jp2", "jpe", "jpeg", "jpg", "mpo"}
    | {"pbm", "pgm", "png", "pnm", "ppm", "tif", "tiff", "webp"}
)
META = "_meta"


class Entry(NamedTuple):
    """A listed file. `relative` is its path within the listed folder."""

    path: str
    relative: str
    version: str | None
    size: int


def is_local(location: str) -> bool:
    return "://" not in location or location.startswith("file://")


def _is_s3(location: str) -> bool:
    return location.startswith("s3://")


def resolve(location: str) -> tuple[fsspec.AbstractFileSystem, str]:
    """The file system that holds `location`, and the path within it."""
    if is_local(location):
        return LocalFileSystem(), os.path.abspath(os.path.expanduser(location.removeprefix("file://")))
    try:
        # Other processes write where we list, so a cached listing would be stale.
        if _is_s3(location):  # whose keys may hold the "::" that chains other URLs
            return fsspec.filesystem("s3", use_listings_cache=False, max_concurrency=1), location[5:].rstrip("/")
        return fsspec.url_to_fs(location, use_listings_cache=False)
    except (ValueError, ImportError) as error:
        raise SpotError(f"{location}: {error}") from error


def absolute(location: str) -> str:
    """A name for `location` that means the same in every process."""
    return resolve(location)[1] if is_local(location) else location.rstrip("/")


def join(location: str, *names: str) -> str:
    return posixpath.join(location, *names)


def exists(location: str) -> bool:
    fs, path = resolve(location)
    return fs.exists(path)


def read_bytes(location: str) -> bytes:
    fs, path = resolve(location)
    return Path(path).read_bytes() if is_local(location) else fs.cat_file(path)


def write_bytes(location: str, content: bytes | memoryview) -> None:
    """Write a file that a reader sees whole or not at all."""
    fs, path = resolve(location)
    if not is_local(location):
        fs.pipe_file(path, bytes(content))
        return
    target = Path(path)
    # A table's folder holds committed files only.
    staging = target.parent / META if target.suffix == ".parquet" and target.parent.name != META else target.parent
    staging.mkdir(parents=True, exist_ok=True)
    temporary = staging / f"{uuid.uuid4().hex}.tmp"
    with temporary.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    temporary.replace(target)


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
    try:
        info = _stat_info(os.stat(path)) if is_local(location) else fs.info(path)
        return _entry(location, posixpath.basename(path), info)
    except (FileNotFoundError, NotADirectoryError):
        return Entry(location, posixpath.basename(path), None, 0)


def printable(path: str) -> str:
    """The path, with any bytes that are not UTF-8 escaped, since tables and JSON cannot hold them."""
    return path if path.isascii() else os.fsencode(path).decode("utf-8", "backslashreplace")


def walk(location: str, *, in_order: bool = True, enter: Callable[[str], bool] = bool) -> Iterator[Entry]:
    """Every file under a folder, or the one file that `location` names.

    Without `in_order`, even a vast folder is streamed. `enter` may save time by ruling out folders of a disk.
    """
    fs, root = resolve(location)
    if fs.isfile(root):
        yield describe(location)
    elif not fs.isdir(root):
        raise SpotError(f"{location}: no such file or folder")
    elif is_local(location):
        yield from _walk_disk(location, in_order, enter)
    else:
        start, folder = len(root.rstrip("/")) + 1, location.rstrip("/")
        for path, info in _walk_s3(fs, root) if _is_s3(location) else sorted(fs.find(root, detail=True).items()):
            if not path.endswith("/"):
                yield _entry(f"{folder}/{path[start:]}", path[start:], info)


def _walk_s3(fs: Any, root: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """Page by page, where fsspec would hold the whole listing."""
    bucket, _, prefix = root.rstrip("/").partition("/")
    request = {"Bucket": bucket, "Prefix": prefix and f"{prefix}/", **fs.req_kw}
    while True:
        page = with_retries(partial(fs.call_s3, "list_objects_v2", **request))
        yield from ((f"{bucket}/{one['Key']}", one | {"size": one["Size"]}) for one in page.get("Contents", ()))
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
                relative = join(folder, item.name)
                if item.is_dir() and in_order:
                    yield from entered(relative)
                elif item.is_dir():
                    later.append(relative)
                elif item.is_file() or item.is_symlink():
                    with suppress(FileNotFoundError):
                        stat = item.stat(follow_symlinks=item.is_file())
                        yield _entry(join(location, relative), relative, _stat_info(stat))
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
    version = info.get("ETag", "").strip('"') or f"{info['size']}-{info.get('mtime', info.get('created'))}"
    return Entry(path, relative, version, info["size"])


def extension(path: str) -> str:
    """In lower case, without the dot; empty where the name has none."""
    _, dot, ending = posixpath.basename(path).rpartition(".")
    return ending.lower() if dot else ""


def is_image(path: str) -> bool:
    return (ending := extension(path)) in IMAGE_EXTENSIONS or not ending


def list_images(location: str) -> tuple[list[Entry], int]:
    """The files that count as images, and how many others were skipped. A file named outright always counts."""
    entries = list(walk(location))
    images = [entry for entry in entries if entry.path == location or is_image(entry.path)]
    return images, len(entries) - len(images)


def list_tables(folder: str) -> list[str]:
    """The committed Parquet files of a folder, which may not exist yet."""
    fs, root = resolve(folder)
    names = [posixpath.basename(path) for path in fs.ls(root, detail=False)] if fs.isdir(root) else []
    return [join(folder, name) for name in sorted(names) if name.endswith(".parquet") and name[0] not in "._"]


def home() -> Path:
    """The work folder."""
    return Path(os.environ.get("SPOT_HOME") or "~/.spot").expanduser().absolute()
