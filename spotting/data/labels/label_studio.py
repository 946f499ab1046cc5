"""Label Studio's full JSON export. A task's last annotation counts; predictions never do."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from urllib.parse import unquote

import numpy as np

from spotting.data.labels import Label
from spotting.data.labels.items import UNLABELLED, Item, Reject, Source, deferred, word
from spotting.data.labels.paths import AMBIGUOUS, NO_SUCH_IMAGE, folded
from spotting.data.labels.polygons import checked_numbers, checked_polygon
from spotting.data.labels.records import Annotation, Find, Record, read_json, read_records
from spotting.errors import LabelError
from spotting.geometry.boxes import axes, upright
from spotting.io import files
from spotting.io.tables import Row

# An upload's name gains the first eight digits of a UUID, or all of one in some releases.
_UPLOAD_PREFIX = re.compile(r"[0-9a-f]{8}(?:(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})?-")

type _ByUploadName = dict[str, list[str]]


def read(source: Source) -> Iterator[Item | Reject]:
    by_upload_name = defaultdict(list)
    for image in source.images:
        by_upload_name[_upload_name(posixpath.basename(image.relative))].append(image.relative)
    exports = source.label_files(r"[^/]*\.json", "JSON export")
    return read_records(source, exports, _tasks, partial(_annotation, by_upload_name))


def _tasks(location: str) -> Iterable[tuple[int, Row]]:
    tasks = read_json(location)
    return enumerate(tasks if isinstance(tasks, list) else [tasks], 1)


def _annotation(by_upload_name: _ByUploadName, record: Record, find: Find) -> Annotation:
    task = record.content
    if "data" not in task:
        raise LabelError("not a task of the full export; export as JSON, not JSON-MIN")
    image = _image(_address(task["data"]), by_upload_name, find)
    done = [annotation for annotation in task.get("annotations", ()) if not annotation.get("was_cancelled")]
    if not done:
        raise LabelError(UNLABELLED)
    regions: dict[str | int, Row] = defaultdict(dict)
    size = None
    for number, result in enumerate(done[-1]["result"]):
        # A region's shape and its text are separate results with one id.
        value = result.get("value", {})
        if "points" in value or "x" in value:
            size = (result["original_width"], result["original_height"])
        regions[result.get("id", number)].update(value)
    shaped = [region for region in regions.values() if "points" in region or "x" in region]
    if not shaped and any("text" in region for region in regions.values()):
        raise LabelError("the task has text but no rectangle or polygon")
    return Annotation(image, deferred(partial(_word, size), record.file, shaped, record.line), size=size)


def _address(data: Row) -> str:
    """It is only matched against the source's files, never fetched."""
    for value in data.values():
        if isinstance(value, str):
            local_path = value.rpartition("?d=")[2]
            address = unquote(local_path.partition("?")[0])
            if files.extension(address) in files.IMAGE_EXTENSIONS:
                return address
    raise LabelError("the task names no image")


def _image(address: str, by_upload_name: _ByUploadName, find: Find) -> files.Entry:
    name = posixpath.basename(address)
    prefix = _UPLOAD_PREFIX.match(name)
    if not prefix or "upload/" not in address:
        return find(address)
    # An upload keeps nothing of its folder. The source may hold Label Studio's copies, or the originals.
    original = name[prefix.end() :]
    with suppress(LabelError):
        return find(name)
    candidates = by_upload_name.get(_upload_name(original), [])
    if len(candidates) > 1:
        raise LabelError(AMBIGUOUS)
    if not candidates:
        raise LabelError(NO_SUCH_IMAGE)
    return find(candidates[0])


def _upload_name(name: str) -> str:
    """As Django stores it: spaces become underscores, and other marks go."""
    return re.sub(r"[^-\w.]", "", folded(name).strip().replace(" ", "_"))


def _word(size: tuple[int, int] | None, region: Row) -> Label:
    """Positions are in percent. A rectangle turns clockwise about the corner at its `x` and `y`."""
    pixels_per_percent = checked_numbers(size) / 100
    if "points" in region:
        points = checked_numbers(region["points"]) * pixels_per_percent
    else:
        origin = checked_numbers([region["x"], region["y"]]) * pixels_per_percent
        extent = checked_numbers([region["width"], region["height"]]) * pixels_per_percent
        # One that was dragged backwards has a negative extent.
        level = upright(np.minimum(extent, 0), np.maximum(extent, 0))
        points = level @ axes(-float(checked_numbers(region.get("rotation") or 0))) + origin
    text = region.get("text", [])
    return word(" ".join(text) if isinstance(text, list) else text, checked_polygon(points))
