"""PaddleOCR's and PPOCRLabel's `Label.txt`: an image's path, a tab, and a JSON list of regions."""

import json
from collections.abc import Iterator

import numpy as np

from spotting.data.labels import Label
from spotting.data.labels.items import Item, Reject, Source, deferred, flag, numbered_lines, word
from spotting.data.labels.polygons import checked_numbers, checked_polygon, upright_box
from spotting.data.labels.records import Annotation, Find, Record, read_records
from spotting.errors import LabelError
from spotting.io.tables import Row

# PaddleOCR's mark of illegible text, then PPOCRLabel's of a box that is not read yet or that it could not read.
_PLACEHOLDERS = ("*", "TEMPORARY", "待识别", "NULL", "无法识别")


def read(source: Source) -> Iterator[Item | Reject]:
    return read_records(source, source.label_files(r"label\.txt", "Label.txt"), numbered_lines, _annotation)


def _annotation(record: Record, find: Find) -> Annotation:
    name, tab, regions = record.content.partition("\t")
    if not tab:
        raise LabelError("no tab follows the image's name")
    return Annotation(find(name.strip()), deferred(_word, record.file, json.loads(regions), record.line))


def _word(region: Row) -> Label:
    text, points = region["transcription"], checked_numbers(region["points"])
    polygon = upright_box(points[::2]) if _is_dragged_rectangle(points) else checked_polygon(points)
    return word(text, polygon, illegible=flag(region, "difficult") or text in _PLACEHOLDERS)


def _is_dragged_rectangle(points: np.ndarray) -> bool:
    """PPOCRLabel starts a rectangle wherever the drag began, and goes sideways from there."""
    if points.shape != (4, 2):
        return False
    (first_x, first_y), (last_x, last_y) = points[0], points[2]
    return np.array_equal(points[[1, 3]], [(last_x, first_y), (first_x, last_y)])
