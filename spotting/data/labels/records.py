"""What the formats of labelling tools share: files of records, each of which labels one image.

Such tools show a picture with its EXIF orientation applied, so their labels refer to that picture.
"""

import json
import posixpath
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from spotting.data.labels.items import (
    MALFORMED,
    UNLABELLED,
    Item,
    Labels,
    Reject,
    Source,
    read_text,
    reason_for,
    split_named,
)
from spotting.errors import LabelError, SpotError
from spotting.io import containers, files


class Record(NamedTuple):
    """One record as it is stored. `line` is its line, or its number in a file that has no lines."""

    file: str
    line: int
    content: Any


class Annotation(NamedTuple):
    image: files.Entry
    labels: Labels
    split: str | None = None
    size: tuple[int, int] | None = None


type Find = Callable[[str], files.Entry]


def read_records(
    source: Source,
    label_files: list[files.Entry],
    load: Callable[[str], Iterable[tuple[int, Any]]],
    parse: Callable[[Record, Find], Annotation],
) -> Iterator[Item | Reject]:
    """Images that no record names are rejected, and not taken to be without text."""
    named: set[str] = set()

    def find(name: str) -> files.Entry:
        image = source.find(name, beside=file)
        named.update((image.path, containers.split(image.path)[0]))
        return image

    for file in label_files:
        for line, content in load(file.path):
            try:
                image, labels, split, size = parse(Record(file.path, line, content), find)
                if split and not split_named(split):
                    raise LabelError("the split is not train, val or test")
                split = split_named(split or posixpath.basename(file.relative)) or source.split_of(image)
                yield Item(image, split, labels, file.version, as_viewed=True, size=size)
            except MALFORMED as error:
                yield Reject("image", file.path, line, reason_for(error))
    yield from (Reject("image", image.path, None, UNLABELLED) for image in source.images if image.path not in named)


def read_json(location: str) -> Any:
    try:
        return json.loads(read_text(location))
    except (ValueError, RecursionError) as error:
        raise SpotError(f"{location}: not JSON ({error})") from error
