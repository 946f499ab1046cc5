"""What a lake holds: a folder or prefix, a glob, a list of paths, or Parquet with an image column."""

import glob
import io
import posixpath
import re
from collections.abc import Callable, Iterable, Iterator
from fnmatch import fnmatchcase
from functools import lru_cache
from itertools import chain, islice

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from fsspec.utils import glob_translate

from spotting import files, images
from spotting.errors import ImageError, SpotError
from spotting.files import Entry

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
        if files.patiently(files.exists, self.location) or not glob.has_magic(self.location):
            return files.walk(self.location, in_order=False)
        root = posixpath.dirname(self.location)
        while glob.has_magic(root) and not files.exists(root):
            root = posixpath.dirname(root)
        pattern = self.location[len(root) :].lstrip("/")
        matches, parts = re.compile(glob_translate(pattern)).match, pattern.partition("**")[0].split("/")
        steps = parts[:-1] if "**" in pattern else parts

        def may_hold(folder: str) -> bool:
            return all(map(fnmatchcase, folder.split("/"), steps))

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
        with _opened(tables[0].path) as file:
            self.column = _image_column(tables[0].path, file.schema_arrow, self.column)
            holds_paths = _is_text(file.schema_arrow.field(self.column).type)
        if holds_paths:
            yield from self._listed(
                tables[0].path,
                lambda: filter(None, chain.from_iterable(_cells(one.path, self.column) for one in tables)),
            )
            return
        for table in tables:
            with _opened(table.path) as file:
                _image_column(table.path, file.schema_arrow, self.column)
                count, key = (
                    file.metadata.num_rows,
                    next((n for n in ("id", "path") if n in file.schema_arrow.names), None),
                )
            names: Iterable[str] = (f"/{cell}" for cell in _cells(table.path, key)) if key else [""] * count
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


def _opened(location: str) -> pq.ParquetFile:
    fs, path = files.resolve(location)
    try:
        return pq.ParquetFile(path, filesystem=fs)
    except pa.ArrowInvalid as error:
        raise SpotError(f"{location}: not a whole Parquet file") from error


def _cells(location: str, column: str | None) -> Iterator[str]:
    with _opened(location) as file:
        for batch in file.iter_batches(columns=[column]):
            yield from batch[0].to_pylist()


def _is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def _image_column(location: str, schema: pa.Schema, wanted: str | None) -> str:
    """File contents, as binary or as a struct with `bytes`, or else paths."""

    def holds_files(kind: pa.DataType) -> bool:
        is_struct = pa.types.is_struct(kind) and kind.get_field_index("bytes") >= 0
        return is_struct or kind in (pa.binary(), pa.large_binary(), pa.binary_view())

    contents = [field.name for field in schema if holds_files(field.type)]
    usable = contents + [field.name for field in schema if _is_text(field.type)]
    for name in [wanted] if wanted else ["image", *(contents if len(contents) == 1 else []), "path"]:
        if name in usable:
            return name
    raise SpotError(f"{location}: has no column of images; name one with --column ({', '.join(schema.names)})")


@lru_cache(maxsize=1)
def _row_group(location: str, version: str | None, column: str, number: int) -> pa.ChunkedArray:
    with _opened(location) as file:
        return file.read_row_group(number, [column], use_threads=False)[column]


@lru_cache(maxsize=8)
def _layout(location: str, version: str | None, column: str | None) -> tuple[str, np.ndarray]:
    """The image column, and each row group's first row."""
    with _opened(location) as file:
        rows = [file.metadata.row_group(number).num_rows for number in range(file.num_row_groups)]
        return _image_column(location, file.schema_arrow, column), np.cumsum([0, *rows])


def content_of(entry: Entry) -> bytes:
    """An entry's encoded image."""
    if entry.size != IN_TABLE:
        return images.fetch(entry.path, entry.size)
    match = _ROW.fullmatch(entry.path)
    assert match is not None
    column, starts = _layout(match[1], entry.version, entry.relative or None)
    number = int(starts.searchsorted(row := int(match[2]), "right")) - 1
    cell = _row_group(match[1], entry.version, column, number)[row - int(starts[number])].as_py()
    return (cell["bytes"] if isinstance(cell, dict) else cell) or b""


def entry_of(path: str) -> Entry:
    """The entry behind a result row's path."""
    if (entry := files.describe(path)).version:
        return entry
    if _ROW.fullmatch(path):
        return Entry(path, "", None, IN_TABLE)
    raise ImageError("no such file")
