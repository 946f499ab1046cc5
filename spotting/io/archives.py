"""Zip and tar archives as folders."""

import hashlib
import posixpath
import shutil
import tarfile
import zipfile
from collections.abc import Iterator
from typing import IO

from spotting.errors import SpotError
from spotting.io import files

_ENDINGS = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.xz", ".tar.bz2")
_MAX_EXPANSION, _ALWAYS_ALLOWED = 200, 2**30
_DAMAGE = (zipfile.BadZipFile, tarfile.TarError, EOFError, NotImplementedError, RuntimeError)


def is_archive(location: str) -> bool:
    return location.lower().endswith(_ENDINGS)


def unpacked(location: str, staging: str) -> str:
    """Unpack under `staging`, unless that is done, and return the folder. It is named as the archive is.

    A compressed tar cannot be read at random, so archives are streamed once to where every worker can see them.
    """
    archive = files.describe(location)
    if archive.version is None:
        raise SpotError(f"{location}: no such file")
    place = files.join(staging, hashlib.sha256(ascii((location, archive.version)).encode()).hexdigest()[:12])
    folder, done = files.join(place, archive.relative.partition(".")[0] or "files"), files.join(place, "done")
    if files.exists(done):
        return folder
    fs, root = files.resolve(folder)
    room = max(_MAX_EXPANSION * archive.size, _ALWAYS_ALLOWED)
    try:
        for name, size, content in _members(location):
            if (room := room - size) < 0:
                raise SpotError(f"{location}: unpacks to over {_MAX_EXPANSION} times its size")
            # Rooted first, so that no name leads out of the folder.
            target = root + posixpath.normpath("/" + name.replace("\\", "/").lstrip("/"))
            if files.is_local(folder):
                fs.makedirs(posixpath.dirname(target), exist_ok=True)
            with fs.open(target, "wb") as copy:
                shutil.copyfileobj(content, copy)
    except _DAMAGE as error:
        raise SpotError(f"{location}: not a whole, readable archive ({error})") from error
    files.write_bytes(done, b"")
    return folder


def _members(location: str) -> Iterator[tuple[str, int, IO[bytes]]]:
    """Plain files only."""
    fs, path = files.resolve(location)
    with fs.open(path, "rb") as file:
        if location.lower().endswith(".zip"):
            with zipfile.ZipFile(file) as zipped:
                for entry in zipped.infolist():
                    if not entry.is_dir():
                        yield entry.filename, entry.file_size, zipped.open(entry)
            return
        with tarfile.open(fileobj=file, mode="r|*") as tar:
            for member in tar:
                if member.isfile() and (content := tar.extractfile(member)):
                    yield member.name, member.size, content
