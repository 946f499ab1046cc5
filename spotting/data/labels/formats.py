"""Every label format by name, and what turns a reader's item into a shard's row."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from spotting.data.labels import (
    Label,
    ccpd,
    coco_style,
    label_studio,
    paddle,
    per_image,
    result_rows,
    synthtext,
    transcripts,
)
from spotting.data.labels.items import Item, Reject, Source
from spotting.data.labels.polygons import checked_numbers
from spotting.data.scenes import shard_row
from spotting.errors import ImageError, LabelError
from spotting.geometry.boxes import scaling
from spotting.io import files, images, sources
from spotting.io.tables import Row

READERS: dict[str, Callable[[Source], Iterator[Item | Reject]]] = {
    "synthtext": synthtext.read,
    "textocr": partial(coco_style.read, parse=coco_style.textocr, names_are_ids=True),
    "ccpd": ccpd.read,
    "icdar": partial(per_image.read, parse=per_image.icdar),
    "icdar2013": partial(per_image.read, parse=per_image.icdar2013),
    "mlt": partial(per_image.read, parse=per_image.mlt),
    "totaltext": partial(per_image.read, parse=per_image.total_text, extensions="txt|mat"),
    "ctw1500": partial(per_image.read, parse=per_image.ctw1500, extensions="txt|xml"),
    "cocotext": partial(coco_style.read, parse=coco_style.coco_text),
    "curved-synthtext": partial(coco_style.read, parse=coco_style.curved_synthtext),
    "paddle": paddle.read,
    "labelstudio": label_studio.read,
    "jsonl": result_rows.read_json_lines,
    "results": result_rows.read_parquet,
    "csv": transcripts.read_csv,
    "transcripts": transcripts.read_whole_texts,
}
_LOSSLESS = ("png", "tif", "tiff")
_ASPECT_TOLERANCE = 0.01


def rows(format: str, items: list[Item]) -> Iterator[Row | Reject]:
    """Each item gives a row or a reject of its image, and a reject for each bad label."""
    for item in items:
        try:
            parsed = list(item.labels())
            content, size = _image(item)
            labels = _fitted([label for label in parsed if isinstance(label, Label)], item, size)
        except (ImageError, LabelError) as error:
            yield Reject("image", item.image.path, None, str(error))
            continue
        labels = [replace(label, ignore=True) if _is_astray(label, size) else label for label in labels]
        if parsed and not labels:
            # Kept, it would be learned and scored as a picture without text.
            yield Reject("image", item.image.path, None, "all of its labels were rejected")
        else:
            yield shard_row(files.printable(item.image.relative), format, item.split, content, labels, size)
        yield from (reject for reject in parsed if isinstance(reject, Reject))


def _image(item: Item) -> tuple[bytes, tuple[int, int]]:
    """A file whose stored pixels are the picture that was labelled, and their width and height."""
    content = sources.encoded(item.copy or item.image.path)
    if item.as_viewed and not np.array_equal(images.viewed_to_stored(content), np.eye(3)):
        # Turning the labels instead would leave mirrored words, and text without a position, as they are stored.
        format = "PNG" if files.extension(item.image.path) in _LOSSLESS else "JPEG"
        content = images.encode(images.decode(content), format, quality=95)
    return content, images.checked_size(content)


def _fitted(labels: list[Label], item: Item, size: tuple[int, int]) -> list[Label]:
    """A tool may have shown a larger or smaller copy. A benchmark's image of another size is another image."""
    stated = checked_numbers(item.size or size)
    if np.array_equal(stated, size):
        return labels
    if item.as_viewed and stated.min() > 0:
        across, down = size / stated
        if math.isclose(across, down, rel_tol=_ASPECT_TOLERANCE):
            return [label.mapped(scaling(across, down)) for label in labels]
    raise LabelError("the image is not the size that its labels say")


def _is_astray(label: Label, size: tuple[int, int]) -> bool:
    """Whether a word lies wholly outside the image, or reaches absurdly far beyond it."""
    if label.polygon is None:
        return False
    low, high = label.polygon.min(0), label.polygon.max(0)
    is_outside = (high <= 0) | (low >= size)
    is_vast = high - low > 2 * max(size)
    return bool(np.any(is_outside | is_vast))
