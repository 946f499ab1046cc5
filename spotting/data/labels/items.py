"""What a label reader is given, and what it gives: images to put in shards, and what it had to leave out."""

import json
import posixpath
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from spotting.data.labels import Label
from spotting.data.labels.paths import PathIndex
from spotting.errors import LabelError, SpotError
from spotting.io import archives, containers, files

SPLITS = ("train", "val", "test")
UNLABELLED = "it has no labels"  # expected, so never taken as a sign of the wrong format
_NOTICE = re.compile(r"(^|/)(LICEN[CS]E|README|COPYING)$")
_PART_BYTES = 2**20  # a guess at the size of a page or member, to plan shards by
_SURROGATE = re.compile(r"[\ud800-\udfff]")
_SPLIT_WORDS = {"test": "test", "testing": "test", "val": "val", "valid": "val", "validation": "val"}
_SPLIT_WORDS |= {"train": "train", "training": "train"}


class Reject(NamedTuple):
    """An image that was left out, or one label of an image that was kept. `reason` is short enough to count by."""

    kind: str  # "image" or "label"
    file: str
    line: int | None
    reason: str


type Labels = Callable[[], Iterable[Label | Reject]]


@dataclass(frozen=True, slots=True)
class Item:
    """One image of a dataset. `labels()` runs on the worker that writes it, and carries only this image's records."""

    image: files.Entry
    split: str
    labels: Labels
    label_version: str | None
    as_viewed: bool = False
    """Whether the labels refer to the picture as a viewer shows it, and not to the stored pixels."""
    size: tuple[int, int] | None = None
    """The width and height that the labels assume, where they say."""
    copy: str | None = None
    """Where to read a tar's member instead, since a tar cannot be read at random."""


@dataclass(frozen=True)
class Source:
    """A dataset's files. Its label files lie under `labels`, or else among the images."""

    location: str
    labels: str | None = None

    @cached_property
    def entries(self) -> list[files.Entry]:
        """Without the `._` twins that macOS adds to archives."""
        return [entry for entry in files.walk(self.location) if not posixpath.basename(entry.path).startswith("._")]

    @cached_property
    def images(self) -> list[files.Entry]:
        return [entry for entry in self.entries if files.is_image(entry.path) and not _NOTICE.search(entry.relative)]

    def label_files(self, pattern: str, wanted: str) -> list[files.Entry]:
        """Those whose path ends as `pattern` says, in any case, or the one that `labels` names."""
        listed = files.walk(self.labels) if self.labels else self.entries
        ending = re.compile(rf"(^|/)(?!\._)({pattern})$", re.IGNORECASE)
        if found := [entry for entry in listed if entry.path == self.labels or ending.search(entry.relative)]:
            return found
        raise SpotError(f"{self.labels or self.location}: holds no {wanted}; say where with --labels")

    def split_of(self, image: files.Entry) -> str:
        return (
            split_named(posixpath.dirname(image.relative)) or split_named(posixpath.basename(self.location)) or "train"
        )

    @cached_property
    def _by_path(self) -> dict[str, files.Entry]:
        """The images, and the documents and archives that hold some."""
        return {files.printable(one.relative): one for one in self.entries if containers.holds_images(one.path)}

    @cached_property
    def _index(self) -> PathIndex:
        return PathIndex(self._by_path)

    def find(self, name: str, beside: files.Entry | None = None) -> files.Entry:
        """The image that the label file `beside` calls `name`. It may be `FILE#page=N` or `FILE#MEMBER`."""
        folder = posixpath.dirname(beside.relative) if beside else ""
        file, fragment = containers.split(name)
        try:
            return self._listed(name, folder)
        except LabelError:
            if not fragment:
                raise
        try:
            whole = self._listed(file, folder)
        except LabelError:
            if containers.is_archive(file) and archives.folder_name(file) == posixpath.basename(self.location):
                return self.find(fragment.removeprefix("#"))  # This source is that archive, unpacked.
            raise
        return files.Entry(whole.path + fragment, whole.relative + fragment, whole.version, _PART_BYTES)

    def _listed(self, name: str, folder: str) -> files.Entry:
        return self._by_path[self._index.find(files.printable(name), folder)]


def split_named(name: str) -> str | None:
    """The last split that a name has as a word, as in `ch4_test_images`."""
    words = re.findall("[a-z]+", unicodedata.normalize("NFKC", name).lower())
    return next((_SPLIT_WORDS[word] for word in reversed(words) if word in _SPLIT_WORDS), None)


def read_text(location: str) -> str:
    try:
        return files.read_bytes(location).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise LabelError(f"{posixpath.basename(location)} is not UTF-8; save it as UTF-8") from error


def numbered_lines(location: str) -> list[tuple[int, str]]:
    """Those that are not blank."""
    lines = enumerate(re.split(r"\r\n?|\n", read_text(location)), 1)
    return [(number, line.strip()) for number, line in lines if line.strip()]


MALFORMED = (LabelError, ValueError, KeyError, TypeError, IndexError, AttributeError, OverflowError, RecursionError)


def reason_for(error: Exception) -> str:
    if isinstance(error, LabelError):
        return str(error)
    if isinstance(error, json.JSONDecodeError):
        return "not valid JSON"
    return f"the field {error} is missing" if isinstance(error, KeyError) else "not in this format"


def parse_each[Record](
    parse: Callable[[Record], Label], file: str, records: Iterable[tuple[int | None, Record]]
) -> Iterator[Label | Reject]:
    """A label for each numbered record. A bad one costs only itself."""
    for line, record in records:
        try:
            yield parse(record)
        except MALFORMED as error:
            yield Reject("label", file, line, reason_for(error))


def deferred[Record](
    parse: Callable[[Record], Label], file: str, records: list[Record], line: int | None = None
) -> Labels:
    """`parse_each`, for the worker to call."""
    if not isinstance(records, list):
        raise LabelError("the labels are not a list")
    return partial(parse_each, parse, file, [(line, record) for record in records])


def flag(record: dict[str, Any], name: str) -> bool:
    """A missing one is false. A string is refused, since "false" would count as true."""
    value = record.get(name)
    if value not in (True, False, None):
        raise LabelError(f"{name} is not true or false, without quotes")
    return bool(value)


def word(text: object, polygon: np.ndarray | None, *, illegible: bool = False) -> Label:
    """In every format, `###` or no text marks a region to ignore. Spaces and accents get one spelling."""
    if not isinstance(text, str):
        raise LabelError("the text is not a string")
    if _SURROGATE.search(text):
        raise LabelError("the text is not valid Unicode")
    text = " ".join(unicodedata.normalize("NFC", text).replace("\0", "").split())
    return Label(text, polygon, ignore=illegible or text in ("###", ""))
