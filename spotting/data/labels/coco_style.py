"""Datasets whose labels are a few large JSON files: TextOCR, COCO-Text and Curved SynthText."""

import json
import posixpath
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from spotting.data.labels import Label
from spotting.data.labels.items import UNLABELLED, Item, Reject, Source, parse_each, read_text, split_named, word
from spotting.data.labels.polygons import checked_numbers, checked_polygon, from_any_corner
from spotting.errors import LabelError, SpotError
from spotting.geometry.outlines import RIBS
from spotting.io import files

_ADELAIDET_CHARSET = "".join(map(chr, range(32, 127)))

type Annotation = dict[str, Any]
_UNKNOWN, _PADDING = 95, 96  # Curved SynthText's classes after printable ASCII
_T = np.linspace(0, 1, RIBS)[:, None]
# (RIBS, 4): the weight of each control point of a cubic curve, at even steps along it
_BEZIER = np.array([1, 3, 3, 1]) * _T ** np.arange(4) * (1 - _T) ** np.arange(3, -1, -1)


def read(source: Source, parse: Callable[[Annotation], Label], names_are_ids: bool = False) -> Iterator[Item | Reject]:
    """`names_are_ids` lets an image lie in any folder: TextOCR says `train/` of those in `train_images/`."""
    for file in source.label_files(r"[^/]*\.json", "JSON label file"):
        images, annotations = _load(file.path)
        for image in images:
            name = image["file_name"]
            if annotations is None:
                yield Reject("image", name, None, UNLABELLED)
                continue
            try:
                entry = _find(source, name, file, names_are_ids)
            except LabelError as error:
                yield Reject("image", name, None, str(error))
                continue
            split = split_named(str(image.get("set"))) or split_named(file.relative) or "train"
            # As text, a million waiting annotations take a fifth of the memory.
            labels = partial(_parse, parse, entry.path, json.dumps(annotations.pop(_id(image["id"]), [])))
            size = (image["width"], image["height"]) if image.get("width") and image.get("height") else None
            yield Item(entry, split, labels, file.version, size=size)


def _find(source: Source, name: str, file: files.Entry, names_are_ids: bool) -> files.Entry:
    try:
        return source.find(name, beside=file)
    except LabelError:
        if not names_are_ids:
            raise
        return source.find(posixpath.basename(name))


def _load(location: str) -> tuple[list[dict[str, Any]], dict[str, list[Annotation]] | None]:
    """The images, and each one's annotations; None for a file that lists images only, as TextOCR's test split does."""
    try:
        stored = json.loads(read_text(location))
        is_keyed = "imgs" in stored
        images = list(stored["imgs"].values()) if is_keyed else stored["images"]
        listed = stored.get("anns", {}).values() if is_keyed else stored.get("annotations")
        by_image = defaultdict(list)
        for annotation in listed or ():
            by_image[_id(annotation["image_id"])].append(annotation)
        for number, image in enumerate(images, 1):
            if not isinstance(image.get("file_name"), str) or "id" not in image:
                raise ValueError(f"image {number} lacks its id or its file_name")
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise SpotError(
            f"{location}: not this dataset's JSON ({error!r}); name the right file with --labels"
        ) from error
    return images, by_image or None


def _id(value: object) -> str:
    """Data frames write 7 as 7.0."""
    return str(value).removesuffix(".0")


def _parse(parse: Callable[[Annotation], Label], image: str, annotations: str) -> Iterator[Label | Reject]:
    return parse_each(parse, image, ((None, annotation) for annotation in json.loads(annotations)))


def textocr(annotation: Annotation) -> Label:
    text = annotation["utf8_string"]
    return word(text, checked_polygon(annotation["points"]), illegible=text == ".")


def coco_text(annotation: Annotation) -> Label:
    """Version 1's `polygon` starts at the word's own top-left. Version 2's `mask` starts at any corner."""
    text = annotation.get("utf8_string", "")
    if "mask" in annotation:
        polygon = from_any_corner(checked_polygon(annotation["mask"]), len(text))
    else:
        polygon = checked_polygon(annotation["polygon"])
    is_legible = annotation["legibility"] == "legible" and annotation.get("language", "english") == "english"
    return word(text, polygon, illegible=not is_legible)


def curved_synthtext(annotation: Annotation) -> Label:
    """Two cubic curves, the top left to right and the bottom right to left, and the text as class numbers."""
    polygon = checked_polygon(_BEZIER @ checked_numbers(annotation["bezier_pts"]).reshape(2, 4, 2))
    classes = [number for number in map(int, annotation["rec"]) if number != _PADDING]
    if not all(0 <= number <= _UNKNOWN for number in classes):
        raise LabelError("a character's number is outside printable ASCII")
    text = "".join("\ufffd" if number == _UNKNOWN else _ADELAIDET_CHARSET[number] for number in classes)
    return word(text, polygon, illegible=_UNKNOWN in classes)
