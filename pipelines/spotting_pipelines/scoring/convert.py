"""A results folder for a spreadsheet or a labelling tool."""

import hashlib
import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import compress
from typing import IO
from urllib.parse import quote

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from spotting.errors import ImageError, SpotError
from spotting.io import containers, files, images, sources
from spotting.io.containers import ImageRef
from spotting.io.tables import RESULT_SCHEMA, conformed, open_table, with_unread
from spotting_pipelines.scoring import exports, image_tables, lakes, least_sure, result_files

FILE_NAMES = {"csv": "results.csv", "labelstudio": "tasks.json", "paddleocr": "Label.txt"}
_BATCH_WORDS = 50_000
_OPENED_AS_IS = ("jpg", "jpeg", "png", "bmp")  # Both tools show these as we read them.
_SIGNATURES = {b"\xff\xd8": "jpg", b"\x89PNG": "png"}
# PPOCRLabel drops each unchecked image from Label.txt as it saves, and keeps pre-annotations in the cache.
_PADDLE_CACHE, _PADDLE_CHECKED = "Cache.cach", "fileState.txt"

type Report = Callable[[str, str], None]
"""Told the path of an image that is left out, and why."""


@dataclass(slots=True)
class Converted:
    """`images` are in `file`, and `copies` of those were saved to `copy_folder`."""

    file: str
    copy_folder: str
    images: int = 0
    words: int = 0
    copies: int = 0
    left_out: int = 0


def convert(
    results: str,
    out: str,
    to: str,
    *,
    by_word: bool = False,
    least_sure_count: int | None = None,
    copy_images: bool = False,
    report: Report = lambda path, cause: None,
) -> Converted:
    """`out` is the file to write, or a folder for it if it has no extension."""
    if to not in FILE_NAMES:
        raise SpotError(f"unknown format {to!r}; the formats are {', '.join(FILE_NAMES)}")
    if by_word and to != "csv":
        raise SpotError("--words goes with --to csv")
    if copy_images and to == "csv":
        raise SpotError("--copy-images goes with --to labelstudio or paddleocr")
    if least_sure_count is not None and not 1 <= least_sure_count <= least_sure.MAX_IMAGES:
        raise SpotError(f"--least-sure takes from 1 to {least_sure.MAX_IMAGES:,} images")
    tables, converted = result_files.listed(files.absolute(results)), _places(files.absolute(out), to)
    chosen = least_sure.least_sure(tables, least_sure_count) if least_sure_count else None
    batches = _batches(map(_read, tables) if chosen is None else [chosen])
    if to == "csv":
        with files.writing(converted.file) as file:
            _write_csv(file, batches, by_word, converted)
        return converted

    paths = map(_paths, tables) if chosen is None else [pl.Series(chosen["path"])]
    namesakes = _namesakes(paths) if to == "paddleocr" else set()
    pictures = _Pictures(
        converted, report, lambda path: copy_images or (bool(namesakes) and _paddle_key(path) in namesakes)
    )
    (_write_paddle if to == "paddleocr" else _write_label_studio)(converted.file, map(pictures.place, batches))
    return converted


def _places(out: str, to: str) -> Converted:
    if not files.extension(out) or (files.is_local(out) and os.path.isdir(out)):
        return Converted(files.join(out, FILE_NAMES[to]), out)
    if files.extension(out) == "parquet":
        raise SpotError(f"{out}: name a folder, or a file such as {FILE_NAMES[to]}")
    # PPOCRLabel looks for its labels among the images.
    return Converted(out, files.parent(out) if to == "paddleocr" else f"{out.rpartition('.')[0]}-images")


def _read(table: str) -> pa.Table:
    with open_table(table, RESULT_SCHEMA) as file:
        return with_unread(file.read())


def _paths(table: str) -> pl.Series:
    with open_table(table, RESULT_SCHEMA) as file:
        return pl.Series(file.read(["path"])["path"])


def _batches(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Of about the same number of words, with the columns of the first. An empty table gives one, for its header."""
    schema = None
    for rows in tables:
        schema = schema or rows.schema
        rows, words = conformed(rows, schema), pc.sum(pc.list_value_length(rows["words"])).as_py() or 0
        size = max(len(rows) // (words // _BATCH_WORDS + 1), 1)
        yield from (rows.slice(start, size) for start in range(0, len(rows) or 1, size))


def _count(converted: Converted, rows: pa.Table) -> None:
    converted.images += len(rows)
    converted.words += pc.sum(pc.list_value_length(rows["words"])).as_py() or 0


def _write_csv(file: IO[bytes], batches: Iterable[pa.Table], by_word: bool, converted: Converted) -> None:
    for number, rows in enumerate(batches):
        exports.write_csv(file, rows, by_word, is_first=not number)
        _count(converted, rows)


def _write_label_studio(location: str, batches: Iterable[tuple[pa.Table, list[str]]]) -> None:
    with files.writing(location) as file:
        separator = b""
        file.write(b"[")
        for rows, paths in batches:
            if paths:
                tasks = exports.label_studio_tasks(rows, list(map(_address, paths)))
                file.write(separator)
                separator = b",\n"
                file.write(exports.encoded_lines(tasks, separator.decode())[: -len(separator)])
        file.write(b"]\n")


def _address(path: str) -> str:
    """Label Studio serves local files by their path under its document root, which is `/` unless it is set."""
    return f"/data/local-files/?d={quote(path.lstrip('/'))}" if files.is_local(path) else path


def _write_paddle(location: str, batches: Iterable[tuple[pa.Table, list[str]]]) -> None:
    folder, locations = files.parent(location), [location]
    if posixpath.basename(location) == FILE_NAMES["paddleocr"]:
        if files.describe(files.join(folder, _PADDLE_CHECKED)).size:
            raise SpotError(f"{location}: holds labels that were checked in PPOCRLabel; choose another folder")
        locations.append(files.join(folder, _PADDLE_CACHE))
    with ExitStack() as stack:
        outputs = [stack.enter_context(files.writing(one)) for one in locations]
        for rows, paths in batches:
            content = exports.encoded_lines(exports.paddle_lines(rows, list(map(_paddle_key, paths)))) if paths else b""
            for file in outputs:
                file.write(content)


def _paddle_key(path: str) -> str:
    """PPOCRLabel knows an image by its name and its folder's."""
    return "/".join(path.rsplit("/", 2)[-2:])


def _namesakes(paths: Iterable[pl.Series]) -> set[str]:
    """The keys that several images share."""
    keys = pl.concat([part.str.extract(r"([^/]*/[^/]*)$") for part in paths])
    return set(keys.filter(keys.is_duplicated()))


class _Pictures:
    """Gives each row an ordinary picture file: its own where a labelling tool can open that, and else a copy."""

    def __init__(self, converted: Converted, report: Report, must_copy: Callable[[str], bool]) -> None:
        self._converted, self._report, self._must_copy = converted, report, must_copy

    def place(self, rows: pa.Table) -> tuple[pa.Table, list[str]]:
        """The rows that have a picture, and where each is."""
        rows = rows.filter(pc.field("error").is_null())
        paths: list[str] = rows["path"].to_pylist()
        copied = dict(self._copies([path for path in paths if not _opens_as_is(path) or self._must_copy(path)]))
        places = [copied.get(path, path) for path in paths]
        rows = rows.filter(np.array(list(map(bool, places)), bool))
        _count(self._converted, rows)
        return rows, list(compress(places, places))

    def _copies(self, paths: list[str]) -> Iterator[tuple[str, str]]:
        """Each path with its copy's, which is empty if it could not be made."""
        in_tars: dict[files.Entry, dict[str, list[tuple[str, int | None]]]] = defaultdict(lambda: defaultdict(list))
        for path in paths:
            try:
                ref = lakes.locate(path)
            except ImageError as error:
                ref = ImageRef(files.describe(path), error=str(error))
            if ref.member is not None and containers.is_tar(ref.file.path):
                in_tars[ref.file][ref.member].append((path, ref.page))
            else:
                yield path, self._copy(path, ref)
        for tar, members in in_tars.items():
            for ref in containers.fetch_members(tar, members):
                for path, page in members[ref.member or ""]:
                    yield path, self._copy(path, ref._replace(page=page))

    def _copy(self, path: str, ref: ImageRef) -> str:
        try:
            content = sources.encoded(ref)
            if not (
                extension := next((name for start, name in _SIGNATURES.items() if content.startswith(start)), None)
            ):
                content, extension = images.encode(images.decode(content), "PNG"), "png"
        except ImageError as error:
            self._converted.left_out += 1
            self._report(path, str(error))
            return ""
        # The digest keeps namesakes apart, and is the same in each export.
        stem = re.sub(r"[^\w-]+", "_", posixpath.basename(path))[-50:]
        digest = hashlib.sha256(path.encode()).hexdigest()[:12]
        files.write_bytes(copy := files.join(self._converted.copy_folder, f"{stem}-{digest}.{extension}"), content)
        self._converted.copies += 1
        return copy


def _opens_as_is(path: str) -> bool:
    is_part = "#" in path and path != image_tables.table_of(containers.split(path)[0])
    return not is_part and path.isprintable() and path.rpartition(".")[2].lower() in _OPENED_AS_IS and "::" not in path
