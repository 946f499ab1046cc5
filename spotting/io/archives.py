"""Zip and tar archives as folders."""

import hashlib
import posixpath
import shutil
import tarfile
import zipfile
from collections.abc import Iterator
from typing import IO

from spotting.errors import SpotError
from spotting.io import containers, files

_DAMAGE = (zipfile.BadZipFile, tarfile.TarError, EOFError, NotImplementedError, RuntimeError)


def folder_name(archive: str) -> str:
    return posixpath.basename(archive).partition(".")[0] or "files"


def unpacked(location: str, staging: str) -> str:
    """Unpack under `staging`, unless that is done, and return the folder. It is named as the archive is.

    A compressed tar cannot be read at random, so archives are streamed once to where every worker can see them.
    """
    archive = files.describe(location)
    if archive.version is None:
        raise SpotError(f"{location}: no such file")
    place = files.join(staging, hashlib.sha256(ascii((location, archive.version)).encode()).hexdigest()[:12])
    folder = files.join(place, folder_name(location))
    done = files.join(place, "done")
    if files.exists(done):
        return folder
    fs, root = files.resolve(folder)
    room = max(containers.MAX_EXPANSION * archive.size, containers.ALWAYS_ALLOWED_BYTES)
    try:
        for name, size, content in _members(location):
            room -= size
            if room < 0:
                raise SpotError(f"{location}: unpacks to over {containers.MAX_EXPANSION} times its size")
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


def copy_members(tar: str, targets: dict[str, str]) -> None:
    """Copy these members, each to its location, in one pass. One that is missing or at fault is left out."""
    for ref in containers.contents(files.describe(tar), is_wanted=lambda ref: ref.member in targets):
        if ref.member in targets and isinstance(ref.content, bytes):
            files.write_bytes(targets[ref.member], ref.content)


def _members(location: str) -> Iterator[tuple[str, int, IO[bytes]]]:
    """Plain files only."""
    fs, path = files.resolve(location)
    with fs.open(path, "rb") as file:
        if not containers.is_tar(location):
            with zipfile.ZipFile(file) as zipped:
                for entry in zipped.infolist():
                    if not entry.is_dir():
                        yield entry.filename, entry.file_size, zipped.open(entry)
            return
        with tarfile.open(fileobj=file, mode="r|*") as tar:
            for member in tar:
                if member.isfile() and (content := tar.extractfile(member)):
                    yield member.name, member.size, content
