"""Datasets whose labels are a few large JSON files: TextOCR, COCO-Text and Curved SynthText."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from spotting.data.labels import Label
from spotting.data.labels.items import (
    UNLABELLED,
    Item,
    Reject,
    Source,
    checked_polygon,
    parse_each,
    read_text,
    split_named,
    word,
)
from spotting.errors import LabelError, SpotError
from spotting.geometry.outlines import RIBS

_ADELAIDET_CHARSET = "".join(map(chr, range(32, 127)))

type Annotation = dict[str, Any]
_UNKNOWN, _PADDING = 95, 96  # Curved SynthText's classes after printable ASCII
_T = np.linspace(0, 1, RIBS)[:, None]
_BEZIER = np.array([1, 3, 3, 1]) * _T ** np.arange(4) * (1 - _T) ** np.arange(3, -1, -1)


def read(source: Source, parse: Callable[[Annotation], Label]) -> Iterator[Item | Reject]:
    for file in source.label_files(r"[^/]*\.json", "JSON label file"):
        images, annotations = _load(file.path)
        for image in images:
            try:
                entry = source.find(image["file_name"])
                if annotations is None:
                    raise LabelError(UNLABELLED)
            except LabelError as error:
                yield Reject("image", image["file_name"], None, UNLABELLED if annotations is None else str(error))
                continue
            split = split_named(image.get("set", "")) or split_named(file.relative) or "train"
            # As text, a million waiting annotations take a fifth of the memory.
            labels = partial(_parse, parse, entry.path, json.dumps(annotations.pop(str(image["id"]), [])))
            size = (image["width"], image["height"]) if image.get("width") else None
            yield Item(entry, split, labels, file.version, size=size)


def _load(location: str) -> tuple[list[dict[str, Any]], dict[str, list[Annotation]] | None]:
    """The images, and each one's annotations; None for a file that lists images only, as TextOCR's test split does."""
    try:
        stored = json.loads(read_text(location))
        is_keyed = "imgs" in stored
        images = list(stored["imgs"].values()) if is_keyed else stored["images"]
        listed = stored.get("anns", {}).values() if is_keyed else stored.get("annotations")
        by_image = defaultdict(list)
        for annotation in listed or ():
            by_image[str(annotation["image_id"])].append(annotation)
        if not all("file_name" in image and "id" in image for image in images):
            raise KeyError("file_name")
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise SpotError(
            f"{location}: not this dataset's JSON ({error!r}); name the right file with --labels"
        ) from error
    return images, by_image or None


def _parse(parse: Callable[[Annotation], Label], image: str, annotations: str) -> Iterator[Label | Reject]:
    return parse_each(parse, image, ((None, annotation) for annotation in json.loads(annotations)))


def textocr(annotation: Annotation) -> Label:
    text = annotation["utf8_string"]
    return word(text, checked_polygon(annotation["points"]), illegible=text == ".")


def coco_text(annotation: Annotation) -> Label:
    """Its outlines start at any corner, so words are taken to read left to right."""
    polygon = checked_polygon(annotation["mask"] if "mask" in annotation else annotation["polygon"])
    polygon = np.roll(polygon, -int(polygon.sum(1).argmin()), axis=0)
    is_legible = annotation["legibility"] == "legible" and annotation.get("language", "english") == "english"
    return word(annotation.get("utf8_string", ""), polygon, illegible=not is_legible)


def curved_synthtext(annotation: Annotation) -> Label:
    """Two cubic curves, the top left to right and the bottom right to left, and the text as class numbers."""
    polygon = checked_polygon(_BEZIER @ np.reshape(annotation["bezier_pts"], (2, 4, 2)))
    classes = [number for number in annotation["rec"] if number != _PADDING]
    text = "".join("\ufffd" if number == _UNKNOWN else _ADELAIDET_CHARSET[number] for number in classes)
    return word(text, polygon, illegible=_UNKNOWN in classes)
