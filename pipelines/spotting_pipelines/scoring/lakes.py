"""What a lake holds: a folder or prefix, a glob, a list of paths, or Parquet with an image column."""

import glob
import io
import posixpath
import re
from collections.abc import Callable, Iterable, Iterator
from fnmatch import fnmatchcase
from itertools import chain, islice

import numpy as np
from fsspec.utils import glob_translate

from spotting.errors import ImageError, SpotError
from spotting.io import files, images
from spotting.io.files import Entry
from spotting.io.retry import with_retries
from spotting_pipelines.scoring import image_tables

UNDESCRIBED, IN_TABLE = -1, -2  # in place of an entry's size
_LISTS = ("txt", "lst", "list")
_PEEK = 1000  # files that decide whether a folder is one of tables
_ROW = re.compile(r"(.*?\.parquet)#(\d+)(/.*)?", re.DOTALL | re.IGNORECASE)


class Lake:
    """Lists each image once, as a stream. `skipped` counts the other files so far."""

    def __init__(self, location: str, out: str, column: str | None = None) -> None:
        self.location, self.column, self.skipped = files.absolute(location), column, 0
        self._own = files.join(out, files.META, "")

    def require_present(self) -> None:
        """A wrong name, address or key fails now, where a later fault is waited out."""
        try:
            if not (files.exists(self.location) or glob.has_magic(self.location)):
                raise SpotError(f"{self.location}: no such file or folder")
        except PermissionError as error:
            raise SpotError(f"{self.location}: {error} (check the credentials)") from error

    def __iter__(self) -> Iterator[Entry]:
        found: Iterator[Entry] = (entry for entry in self._files() if not entry.path.startswith(self._own))
        first = list(islice(found, _PEEK))
        found, kinds = chain(first, found), {files.extension(entry.path) for entry in first if not _is_aside(entry)}
        if [entry.path for entry in first] == [self.location] and files.extension(self.location) in _LISTS:
            yield from self._listed(self.location, lambda: _lines(self.location))
        elif "parquet" in kinds and not kinds & {"", *files.IMAGE_EXTENSIONS}:
            yield from self._tables([entry for entry in found if self._counts(_is_table(entry))])
        else:
            yield from (
                entry for entry in found if self._counts(entry.path == self.location or files.is_image(entry.path))
            )

    def _counts(self, is_wanted: bool) -> bool:
        self.skipped += not is_wanted
        return is_wanted

    def _files(self) -> Iterator[Entry]:
        if with_retries(files.exists, self.location) or not glob.has_magic(self.location):
            return files.walk(self.location, in_order=False)
        root = posixpath.dirname(self.location)
        while glob.has_magic(root) and not files.exists(root):
            root = posixpath.dirname(root)
        pattern = self.location[len(root) :].lstrip("/")
        matches, parts = re.compile(glob_translate(pattern)).match, pattern.partition("**")[0].split("/")
        steps = parts[:-1] if "**" in pattern else parts

        def may_hold(folder: str) -> bool:
            return all(map(fnmatchcase, folder.split("/"), steps, strict=False))

        # A folder that matches brings all that is in it.
        entries = files.walk(root, in_order=False, enter=may_hold)
        return (entry for entry in entries if any(map(matches, _with_folders(entry.relative))))

    def _listed(self, source: str, read: Callable[[], Iterable[str]]) -> Iterator[Entry]:
        """Read twice, so that only the paths that seem to repeat are held in memory."""
        folder = posixpath.dirname(source)

        def paths() -> Iterator[str]:
            for name in read():
                is_whole = "://" in name or name.startswith(("/", "~/"))
                yield files.absolute(name if is_whole else files.join(folder, name))

        hashes = np.fromiter(map(hash, paths()), np.int64)
        hashes.sort()
        repeated, seen = set(hashes[1:][hashes[1:] == hashes[:-1]].tolist()), set()
        del hashes
        for path in paths():
            if hash(path) in repeated:
                if path in seen:
                    continue
                seen.add(path)
            # Asking a remote store about each name is left to the workers.
            yield files.describe(path) if files.is_local(path) else Entry(path, "", None, UNDESCRIBED)

    def _tables(self, tables: list[Entry]) -> Iterator[Entry]:
        with image_tables.opened(tables[0].path) as file:
            self.column = image_tables.image_column(tables[0].path, file.schema_arrow, self.column)
            holds_paths = image_tables.is_text(file.schema_arrow.field(self.column).type)
        if holds_paths:
            yield from self._listed(
                tables[0].path,
                lambda: filter(None, chain.from_iterable(image_tables.cells(one.path, self.column) for one in tables)),
            )
            return
        for table in tables:
            with image_tables.opened(table.path) as file:
                image_tables.image_column(table.path, file.schema_arrow, self.column)
                count, key = (
                    file.metadata.num_rows,
                    next((n for n in ("id", "path") if n in file.schema_arrow.names), None),
                )
            names: Iterable[str] = (f"/{cell}" for cell in image_tables.cells(table.path, key)) if key else [""] * count
            for row, name in enumerate(names):
                yield Entry(f"{table.path}#{row}{name}", self.column, table.version, IN_TABLE)


def _is_aside(entry: Entry) -> bool:
    """Writers of tables keep their notes under names such as `_SUCCESS` and `_meta`."""
    return any(part.startswith(("_", ".")) for part in entry.relative.split("/"))


def _is_table(entry: Entry) -> bool:
    return files.extension(entry.path) == "parquet" and not _is_aside(entry)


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


def content_of(entry: Entry) -> bytes:
    """An entry's encoded image."""
    if entry.size != IN_TABLE:
        return images.fetch(entry.path, entry.size)
    match = _ROW.fullmatch(entry.path)
    assert match is not None
    return image_tables.content(match[1], entry.version, entry.relative or None, int(match[2]))


def entry_of(path: str) -> Entry:
    """The entry behind a result row's path."""
    if (entry := files.describe(path)).version:
        return entry
    if _ROW.fullmatch(path):
        return Entry(path, "", None, IN_TABLE)
    raise ImageError("no such file")
