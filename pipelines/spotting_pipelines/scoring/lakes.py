"""What a lake holds: a folder or prefix, a glob, a list of paths, or Parquet with an image column."""

import glob
import io
import os
import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from itertools import chain, islice
from typing import IO

import numpy as np
import pyarrow as pa
from fsspec.utils import glob_translate

from spotting.errors import ImageError, SpotError
from spotting.io import containers, files, images, pages
from spotting.io.containers import ImageRef
from spotting.io.files import Entry
from spotting.io.retry import with_retries
from spotting_pipelines.scoring import image_tables, result_files
from spotting_pipelines.scoring.lake_names import is_within, real_path, rebased

UNDESCRIBED = -1  # in place of an entry's size
_LISTS = ("txt", "lst", "list")
_PEEK = 1000  # files that decide whether a folder is one of tables

type _Named = tuple[str, tuple[str, str | None, int] | None]  # a path, and the table's row that names it


class Lake:
    """Lists each file of images once, as a stream. `root` is the folder or file that all of them come from."""

    def __init__(self, location: str, out: str, column: str | None = None, keep: Sequence[str] = ()) -> None:
        """A wrong name, address or key fails now, where a later fault is waited out."""
        self.location, self.column = files.absolute(location), column
        self._out, self._keep = out, keep
        self.skipped, self.kept = files.Skipped(), pa.schema([])
        self.lists_paths = self.has_named_images = False
        self._entries: Iterable[Entry] = ()
        try:
            self._is_glob = not files.exists(self.location)
        except PermissionError as error:
            raise SpotError(f"{self.location}: {error} (check the credentials)") from error
        if self._is_glob and not glob.has_magic(self.location):
            raise SpotError(f"{self.location}: no such file or folder")
        self.root = self.location
        if self._is_glob or files.extension(self.location) in _LISTS:
            self.root = files.parent(self.location)
        while self._is_glob and glob.has_magic(self.root) and not files.exists(self.root):
            self.root = files.parent(self.root)

    def rename(self, root: str) -> None:
        """List it under another name of the same place."""
        if root != self.root:
            self.location, self.root = rebased(self.location, self.root, root), root

    def open(self) -> Lake:
        """Lists enough to tell what kind of lake it is."""
        own = self._own_folders()
        found: Iterator[Entry] = (entry for entry in self._files() if not _is_written_by_us(entry, own))
        first = list(islice(found, _PEEK))
        found, tables = chain(first, found), [entry for entry in first if self._is_table(entry)]
        if [entry.path for entry in first] == [self.location] and files.extension(self.location) in _LISTS:
            self.lists_paths = True
            self._entries = _listed(self.location, lambda: ((name, None) for name in _lines(self.location)))
        elif tables and (self.column or self._keep or not any(map(_is_picture, first))):
            self._open_tables(_first_whole(tables), found)
        else:
            self._entries = self._counted(found, self._holds_images)
        if self._keep and not self.kept:
            raise SpotError(f"{self.location}: is not Parquet, so it has no columns to keep")
        return self

    def __iter__(self) -> Iterator[Entry]:
        for entry in self._entries:
            if not self.has_named_images:
                self.has_named_images = _is_named_picture(entry.path) or files.extension(entry.path) == "parquet"
            yield entry

    def _open_tables(self, example: Entry, found: Iterator[Entry]) -> None:
        with image_tables.opened(example.path) as file:
            self.column = image_tables.image_column(example.path, file.schema_arrow, self.column)
            self.lists_paths = image_tables.is_text(file.schema_arrow.field(self.column).type)
        self.kept = image_tables.kept_schema(example.path, self._keep)
        if not self.lists_paths:
            self._entries = self._counted(found, lambda entry: self._is_table(entry) or _is_picture(entry))
            return
        tables = list(self._counted(found, self._is_table))

        def named() -> Iterator[_Named]:
            for table in tables:
                cells = enumerate(image_tables.cells(table.path, self.column))
                yield from ((name, (table.path, table.version, row)) for row, name in cells if name)

        self._entries = _listed(tables[0].path, named)

    def _is_table(self, entry: Entry) -> bool:
        return files.extension(entry.path) == "parquet" and (entry.path == self.location or not _is_aside(entry))

    def _holds_images(self, entry: Entry) -> bool:
        """Among loose images, a table counts only if it holds images too: one of paths would list them again."""
        if entry.path == self.location or containers.holds_images(entry.path):
            return True
        return self._is_table(entry) and _starts_an_image(io.BytesIO(image_tables.first_content(entry.path)))

    def _counted(self, entries: Iterable[Entry], is_wanted: Callable[[Entry], bool]) -> Iterator[Entry]:
        for entry in entries:
            if is_wanted(entry):
                yield entry
            else:
                self.skipped.add(entry.path)

    def _own_folders(self) -> tuple[str, ...]:
        """The names that a listing may have for the results folder."""
        if files.is_local(self._out) and files.is_local(self.root):
            out, root = real_path(self._out), real_path(self.root)
            if is_within(out, root):
                return self._out, rebased(out, root, self.root)
        return (self._out,)

    def _files(self) -> Iterator[Entry]:
        if not self._is_glob:
            return files.walk(self.location, in_order=False)
        pattern = files.unchained(self.location)[0].removeprefix(files.unchained(self.root)[0]).lstrip("/")
        matches, parts = re.compile(glob_translate(pattern)).match, pattern.partition("**")[0].split("/")
        steps = parts[:-1] if "**" in pattern else parts

        def may_hold(folder: str) -> bool:
            return all(map(fnmatchcase, folder.split("/"), steps, strict=False))

        # A folder that matches brings all that is in it.
        entries = files.walk(self.root, in_order=False, enter=may_hold)
        return (entry for entry in entries if any(map(matches, _with_folders(entry.relative))))


def _listed(source: str, read: Callable[[], Iterable[_Named]]) -> Iterator[Entry]:
    """Read twice, so that only the paths that seem to repeat are held in memory."""
    folder = files.parent(source)

    def paths() -> Iterator[_Named]:
        for name, row in read():
            is_whole = "://" in name or name.startswith("~/") or os.path.isabs(name)
            yield files.absolute(name if is_whole else files.join(folder, name)), row

    hashes = np.fromiter((hash(path) for path, _ in paths()), np.int64)
    hashes.sort()
    repeated, seen = set(hashes[1:][hashes[1:] == hashes[:-1]].tolist()), set()
    del hashes
    for path, row in paths():
        if hash(path) in repeated:
            if path in seen:
                continue
            seen.add(path)
        # Asking a remote store about each name is left to the workers.
        entry = files.describe(path) if files.is_local(path) else Entry(path, "", None, UNDESCRIBED)
        yield entry._replace(table_row=row)


def described(entry: Entry) -> Entry:
    if entry.size != UNDESCRIBED:
        return entry
    return with_retries(files.describe, entry.path)._replace(table_row=entry.table_row)


def _is_written_by_us(entry: Entry, own_folders: tuple[str, ...]) -> bool:
    """This job's results and notes, or another's results in a folder below the lake's top."""
    folder, _, name = entry.path.rpartition("/")
    if name.endswith(".parquet") and result_files.is_own_name(name):
        return folder in own_folders or "/" in entry.relative
    return folder.endswith(files.META) and posixpath.dirname(folder) in own_folders


def _is_aside(entry: Entry) -> bool:
    """Writers of tables keep their notes under names such as `_SUCCESS` and `_meta`."""
    return any(part.startswith(("_", ".")) for part in entry.relative.split("/"))


def _is_named_picture(path: str) -> bool:
    return bool(files.extension(path)) and containers.holds_images(path)


def _is_picture(entry: Entry) -> bool:
    """Beside tables, a file with no extension is more often a licence than an image, so its content decides."""
    if files.extension(entry.path) or _is_aside(entry):
        return _is_named_picture(entry.path) and not _is_aside(entry)
    with suppress(ImageError), images.fetching(entry.path), files.open_file(entry) as file:
        return _starts_an_image(file)
    return False


def _starts_an_image(file: IO[bytes]) -> bool:
    if pages.is_document(file.read(pages.HEAD_BYTES)):
        return True
    file.seek(0)
    with suppress(ImageError), images.decoding():
        return bool(images.open_picture(file))
    return False


def _first_whole(tables: list[Entry]) -> Entry:
    for table in tables:
        with suppress(ImageError), image_tables.opened(table.path):
            return table
    return tables[0]


def _with_folders(path: str) -> Iterator[str]:
    while path.strip("/"):
        yield path
        path = posixpath.dirname(path)


def _lines(location: str) -> Iterator[str]:
    fs, path = files.resolve(location)
    with io.TextIOWrapper(fs.open(path, "rb"), "utf-8-sig") as text:
        try:
            for line in text:
                if "\0" in line:
                    raise UnicodeError
                if name := line.strip():
                    yield name
        except UnicodeError as error:
            raise SpotError(f"{location}: a list of paths must be saved as UTF-8") from error


def locate(path: str) -> ImageRef:
    """The image behind a result row's path, which may be a cell of a Parquet lake."""
    if (ref := containers.locate(path)).version or not (cell := image_tables.entry_of(path)):
        return ref
    page = re.search(containers.PAGE_ENDING, path)
    return ImageRef(cell, page=int(page[1]) if page else None, content=image_tables.content(cell))
