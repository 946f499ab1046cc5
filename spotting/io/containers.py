"""Files that hold several images. A page is named `FILE#page=N`, and an archive's member `FILE#MEMBER`."""

import os
import posixpath
import re
import tarfile
import threading
import zipfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from spotting.errors import ImageError
from spotting.io import files, images, pages
from spotting.io.files import Entry

MAX_MEMBERS = 1_000_000
MAX_EXPANSION, ALWAYS_ALLOWED_BYTES = 200, 2**30

_TAR = r"\.(?:tar|tgz|tbz2|txz|tar\.(?:gz|bz2|xz|zst))"
ARCHIVE_ENDING = rf"(?:{_TAR}|\.zip)"
PAGE_ENDING = r"#page=([0-9]{1,9})$"
DOCUMENT_EXTENSIONS = ("pdf", "tif", "tiff")
_NO_SUCH_MEMBER = "no such image in the archive"
_NESTED = "an archive inside an archive is not opened"

_is_tar, _is_archive = (re.compile(f"{ending}$", re.IGNORECASE).search for ending in (_TAR, ARCHIVE_ENDING))

type Skip = Callable[[str], None]
"""Told the name of each file that is no image."""


class ImageRef(NamedTuple):
    """Where an image lies. `content` is that of its file or member, once that is fetched."""

    file: Entry
    member: str | None = None
    page: int | None = None
    content: bytes | np.ndarray | None = None
    error: str | None = None  # known before it is read

    @property
    def _fragment(self) -> str:
        return ("" if self.member is None else f"#{self.member}") + ("" if self.page is None else f"#page={self.page}")

    @property
    def path(self) -> str:
        return self.file.path + self._fragment

    @property
    def relative(self) -> str:
        return self.file.relative + self._fragment

    @property
    def version(self) -> str | None:
        return self.file.version


def is_tar(path: str) -> bool:
    return bool(_is_tar(files.unchained(path)[0]))


def is_archive(path: str) -> bool:
    return bool(_is_archive(files.unchained(path)[0]))


def is_container(path: str) -> bool:
    """By its name alone."""
    return files.extension(path) in DOCUMENT_EXTENSIONS or is_archive(path)


def holds_images(path: str) -> bool:
    """Whether a listed file gets rows."""
    return files.is_image(path) or (is_container(path) and not files.is_resource_fork(path))


def split(path: str) -> tuple[str, str]:
    """A path's file, and its fragment with the `#`, by name alone."""
    fragment = re.search(rf"(?i:{ARCHIVE_ENDING})(#)|(#)page=[0-9]+$", path)
    end = max(fragment.start(1), fragment.start(2)) if fragment else len(path)
    return path[:end], path[end:]


def locate(path: str) -> ImageRef:
    """What a path names. A file that has the whole name comes first, and a missing one has no version."""
    if (whole := files.describe(path)).version is not None or "#" not in path:
        return ImageRef(whole)
    suffix = re.search(PAGE_ENDING, path)
    rest, page = (path[: suffix.start()], int(suffix[1])) if suffix else (path, None)
    if suffix and (file := files.describe(rest)).version is not None:
        return ImageRef(file, page=page)
    for ending in re.finditer(f"{ARCHIVE_ENDING}(?=#)", rest, re.IGNORECASE):
        if (file := files.describe(rest[: ending.end()])).version is not None:
            return ImageRef(file, rest[ending.end() + 1 :], page)
    return ImageRef(whole)


def expand(entry: Entry, skip: Skip = lambda _: None) -> Iterator[ImageRef]:
    """Every image and page of a file, the pages of an archive's documents too."""
    for ref in contents(entry, skip):
        yield from pages_of(ref) if ref.member is not None else [ref]


def contents(
    entry: Entry, skip: Skip = lambda _: None, is_wanted: Callable[[ImageRef], bool] = lambda _: True
) -> Iterator[ImageRef]:
    """An archive's members, a document's pages, or else the file itself. A file at fault ends in its own error.

    A tar is streamed, and its members that are wanted come with their content.
    """
    try:
        if is_tar(entry.path):
            yield from _tar_members(entry, skip, is_wanted)
        elif is_archive(entry.path):
            yield from _zip_members(entry, skip)
        else:
            yield from [ImageRef(entry, page=number) for number in pages.numbers(entry)] or [ImageRef(entry)]
    except ImageError as error:
        yield ImageRef(entry, error=str(error))


def pages_of(ref: ImageRef) -> list[ImageRef]:
    """A file or member as it is, or its pages if its content shows it to be a document."""
    if ref.error or ref.page is not None or isinstance(ref.content, np.ndarray):
        return [ref]
    try:
        ref = ref._replace(content=(content := content_of(ref)))
        return [ref._replace(page=number) for number in pages.numbers_in(content)] or [ref]
    except ImageError as error:
        return [ref._replace(content=None, error=str(error))]


def content_of(ref: ImageRef) -> bytes:
    """The bytes of its file or member. A tar is searched from its start."""
    if ref.error:
        raise ImageError(ref.error)
    if isinstance(ref.content, bytes):
        return ref.content
    if ref.member is None:
        return images.fetch(ref.file.path, ref.file.size)
    if is_tar(ref.file.path):
        return content_of(next(fetch_members(ref.file, [ref.member])))
    with _archive_faults(ref.file):
        archive, members = _open_zip(ref.file)
        if not (info := members.get(ref.member)):
            raise ImageError(_NO_SUCH_MEMBER)
        images.require_size(info.file_size)
        if info.flag_bits & 1:
            raise ImageError("the archive's member is encrypted")
        with archive.open(info) as member:
            return member.read(info.file_size + 1)


def fetch_members(tar: Entry, names: Iterable[str]) -> Iterator[ImageRef]:
    """These members with their content or their error, in the tar's order and in one pass."""
    wanted, fault = set(names), _NO_SUCH_MEMBER
    for ref in contents(tar, is_wanted=lambda ref: ref.member in wanted):
        if ref.member is None:
            fault = ref.error or fault
        elif ref.member in wanted:
            wanted.remove(ref.member)
            yield ref
        if not wanted:
            return
    yield from (ImageRef(tar, name, error=fault) for name in sorted(wanted))


@contextmanager
def _archive_faults(entry: Entry) -> Iterator[None]:
    if entry.version is None:
        raise ImageError("no such file")
    with images.decoding("archive"):
        yield


class _Members:
    """Names an archive's members in turn, each differently, and holds the archive to its limits."""

    def __init__(self, archive: Entry) -> None:
        self._room = max(MAX_EXPANSION * archive.size, ALWAYS_ALLOWED_BYTES)
        self._seen, self._count = Counter[str](), 0

    def name(self, stored: str, size: int) -> str:
        self._count, self._room = self._count + 1, self._room - size
        if self._count > MAX_MEMBERS:
            raise ImageError(f"the archive is over the limit of {MAX_MEMBERS:,} members")
        if self._room < 0:
            raise ImageError(f"the archive unpacks to over {MAX_EXPANSION} times its size")
        self._seen[name := files.printable(stored)] += 1
        return name if self._seen[name] == 1 else f"{name}#copy={self._seen[name]}"


class WholeHeader(tarfile.TarInfo):
    """tarfile takes a cut or damaged header for the end of the archive, which would lose the rest in silence."""

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> "WholeHeader":
        try:
            return super().fromtarfile(archive)
        except tarfile.HeaderError as error:
            if type(error).__name__ == "EOFHeaderError":
                raise
            raise tarfile.ReadError(str(error)) from error


def _tar_members(entry: Entry, skip: Skip, is_wanted: Callable[[ImageRef], bool]) -> Iterator[ImageRef]:
    members = _Members(entry)
    with _archive_faults(entry), files.open_file(entry) as file:
        try:
            archive = tarfile.open(fileobj=file, mode="r:*", tarinfo=WholeHeader)  # noqa: SIM115
        except tarfile.ReadError as error:
            raise ImageError("not a tar archive") from error
        while info := archive.next():
            archive.members.clear()  # type: ignore[attr-defined]
            ref = ImageRef(entry, members.name(info.name, info.size))
            if info.isdir():
                continue
            if not (info.isfile() and holds_images(info.name)):
                skip(info.name)
            elif is_archive(info.name):
                yield ref._replace(error=_NESTED)
            elif info.size > images.MAX_BYTES:
                yield ref._replace(error=f"the file is over the limit of {images.MAX_BYTES >> 20} MiB")
            elif is_wanted(ref) and (content := archive.extractfile(info)):
                yield ref._replace(content=content.read())
            else:
                yield ref


def _zip_members(entry: Entry, skip: Skip) -> Iterator[ImageRef]:
    with _archive_faults(entry):
        _, members = _open_zip(entry)
    for name, info in members.items():
        if holds_images(info.filename):
            yield ImageRef(entry, name, error=_NESTED if is_archive(info.filename) else None)
        else:
            skip(info.filename)


_opening = threading.Lock()


def _open_zip(entry: Entry) -> tuple[zipfile.ZipFile, dict[str, zipfile.ZipInfo]]:
    """The last two stay open, since members come in runs."""
    with _opening:
        return _cached_zip(entry, os.getpid())


@lru_cache(maxsize=2)
def _cached_zip(entry: Entry, process: int) -> tuple[zipfile.ZipFile, dict[str, zipfile.ZipInfo]]:
    """A forked process would share its parent's place in the file."""
    archive, members = zipfile.ZipFile(files.open_file(entry)), _Members(entry)
    infos = (info for info in archive.infolist() if not info.is_dir())
    return archive, {members.name(info.filename, info.file_size): info for info in infos}


def file_name(relative: str) -> str:
    """A relative path to save a picture under. A member's name may hold anything, so none of it is left a folder."""
    file, fragment = split(relative)
    folder, name = posixpath.split(file)
    name += re.sub(r'[\\/:*?"<>|\x00-\x1f]', "_", fragment)
    return posixpath.join(folder, files.printable(name).encode()[-200:].decode(errors="ignore"))
