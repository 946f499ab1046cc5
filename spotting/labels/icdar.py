"""ICDAR 2015 labels: a `gt_NAME.txt` for each image, with lines `x1,y1,...,x4,y4,text` and `###` for illegible text."""

import posixpath
import re
from collections.abc import Iterator
from functools import partial

from spotting import files
from spotting.errors import LabelError, SpotError
from spotting.labels import Label
from spotting.labels.items import Item, Reject, checked_polygon

_SPLIT_WORDS = {"test": "test", "testing": "test", "val": "val", "valid": "val", "validation": "val"}
_SPLIT_WORDS |= {"train": "train", "training": "train"}


def read(source: str, labels: str | None) -> Iterator[Item | Reject]:
    """Labels lie under `labels`, or else among the images."""
    label_files: dict[str, list[files.Entry]] = {}
    for entry in files.walk(labels or source):
        if files.extension(entry.path) == "txt":
            label_files.setdefault(_image_stem(entry.relative), []).append(entry)
    if not label_files:
        raise SpotError(f"{labels or source}: holds no label files (gt_NAME.txt); give their folder with --labels")
    for image in files.list_images(source)[0]:
        split = split_of(image.relative) or split_of(posixpath.basename(source)) or "train"
        candidates = label_files.get(posixpath.splitext(posixpath.basename(image.relative))[0].lower(), [])
        if len(candidates) > 1:
            # Splits number their images alike, so the folder decides.
            folder = posixpath.dirname(image.relative)
            beside = [entry for entry in candidates if posixpath.dirname(entry.relative) == folder]
            candidates = beside or [entry for entry in candidates if split_of(entry.relative) == split] or candidates
        if len(candidates) == 1:
            version = f"{image.version} {candidates[0].version}"
            yield Item(image.relative, split, image.path, image.size, version, partial(parse, candidates[0].path))
        else:
            yield Reject("image", image.path, None, "several label files" if candidates else "no label file")


def split_of(path: str) -> str | None:
    """The split that a path's innermost such name tells, as in `ch4_test_images`."""
    folders = posixpath.dirname(path) if files.extension(path) in {*files.IMAGE_EXTENSIONS, "txt"} else path
    words = re.split(r"[^a-z]+", folders.lower())
    return next((_SPLIT_WORDS[word] for word in reversed(words) if word in _SPLIT_WORDS), None)


def _image_stem(label_file: str) -> str:
    stem = posixpath.basename(label_file).lower().removeprefix("gt_").removesuffix(".txt")
    return stem.rpartition(".")[0] if files.extension(stem) in files.IMAGE_EXTENSIONS else stem


def parse(location: str) -> Iterator[Label | Reject]:
    try:
        lines = re.split(r"\r\n?|\n", files.read_bytes(location).decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        raise LabelError("the label file is not UTF-8") from error
    for number, line in enumerate(lines, 1):
        if line.strip():
            try:
                yield _parse_line(line)
            except LabelError as error:
                yield Reject("label", location, number, str(error))


def _parse_line(line: str) -> Label:
    *coordinates, text = line.split(",", 8)
    try:
        polygon = checked_polygon(map(float, coordinates))
    except ValueError as error:
        raise LabelError("a coordinate is not a number") from error
    text = text.strip()
    return Label(text, polygon, ignore=text in ("###", ""))
