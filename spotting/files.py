"""Paths and fsspec URLs. Names are opaque: nothing here expands a glob."""

import os
import posixpath
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import fsspec
from fsspec.implementations.local import LocalFileSystem

from spotting.errors import SpotError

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


def resolve(location: str) -> tuple[fsspec.AbstractFileSystem, str]:
    """The file system that holds `location`, and the path within it."""
    if is_local(location):
        return LocalFileSystem(), os.path.abspath(os.path.expanduser(location.removeprefix("file://")))
    try:
        # Other processes write where we list, so a cached listing would be stale.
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
    return fs.cat_file(path)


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
    return os.fsencode(path).decode("utf-8", "backslashreplace")


def walk(location: str) -> Iterator[Entry]:
    """Every file under a folder, in name order, or the one file that `location` names."""
    fs, root = resolve(location)
    if fs.isfile(root):
        yield describe(location)
    elif not fs.isdir(root):
        raise SpotError(f"{location}: no such file or folder")
    elif is_local(location):
        yield from _walk_disk(location, root, "", {os.path.realpath(root)})
    else:
        for path, info in sorted(fs.find(root, detail=True).items()):
            if not path.endswith("/"):
                relative = path[len(root.rstrip("/")) + 1 :]
                yield _entry(join(location, relative), relative, info)


def _walk_disk(location: str, root: str, within: str, visited: set[str]) -> Iterator[Entry]:
    """Unlike fsspec's walk, this follows links to folders, each folder once."""
    for item in sorted(os.scandir(join(root, within)), key=lambda item: item.name):
        relative = join(within, item.name)
        if item.is_dir():
            if (real := os.path.realpath(item.path)) not in visited:
                visited.add(real)
                yield from _walk_disk(location, root, relative, visited)
        elif item.is_file() or item.is_symlink():
            yield _entry(join(location, relative), relative, _stat_info(item.stat(follow_symlinks=item.is_file())))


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
