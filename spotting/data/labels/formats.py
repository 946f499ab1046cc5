"""Every label format by name, and what turns a reader's item into a shard's row."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from spotting.data.labels import Label, ccpd, coco_style, per_image, synthtext, user_formats
from spotting.data.labels.items import Item, Reject, Source
from spotting.data.scenes import shard_row
from spotting.errors import ImageError, LabelError
from spotting.io import files, images
from spotting.io.tables import Row

READERS: dict[str, Callable[[Source], Iterator[Item | Reject]]] = {
    "synthtext": synthtext.read,
    "textocr": partial(coco_style.read, parse=coco_style.textocr),
    "ccpd": ccpd.read,
    "icdar": partial(per_image.read, parse=per_image.icdar),
    "icdar2013": partial(per_image.read, parse=per_image.icdar2013),
    "mlt": partial(per_image.read, parse=per_image.mlt),
    "totaltext": partial(per_image.read, parse=per_image.total_text, extensions="txt|mat"),
    "ctw1500": partial(per_image.read, parse=per_image.ctw1500, extensions="txt|xml"),
    "cocotext": partial(coco_style.read, parse=coco_style.coco_text),
    "curved-synthtext": partial(coco_style.read, parse=coco_style.curved_synthtext),
    "paddle": user_formats.paddle,
    "labelstudio": user_formats.label_studio,
    "jsonl": user_formats.jsonl,
    "csv": user_formats.text_csv,
    "results": user_formats.results,
}


def rows(format: str, items: list[Item]) -> Iterator[Row | Reject]:
    """Each item gives a row, with a reject for each bad label, or else one reject."""
    for item in items:
        try:
            parsed, content = list(item.labels()), images.fetch(item.image.path)
            size = images.checked_size(content)
            if item.size not in (None, size):
                raise LabelError("the image is not the size that its labels say")
        except (ImageError, LabelError) as error:
            yield Reject("image", item.image.path, None, str(error))
            continue
        labels = [label for label in parsed if isinstance(label, Label)]
        if item.as_viewed:
            to_stored = images.viewed_to_stored(content)
            if np.linalg.det(to_stored) < 0:
                yield Reject("image", item.image.path, None, "its pixels are stored mirrored; save it again upright")
                continue
            labels = [label.mapped(to_stored) for label in labels]
        labels = [replace(label, ignore=True) if _is_astray(label, size) else label for label in labels]
        yield shard_row(files.printable(item.image.relative), format, item.split, content, labels, size)
        yield from (reject for reject in parsed if isinstance(reject, Reject))


def _is_astray(label: Label, size: tuple[int, int]) -> bool:
    """Whether a word lies wholly outside the image, or reaches absurdly far beyond it."""
    if label.polygon is None:
        return False
    low, high = label.polygon.min(0), label.polygon.max(0)
    return bool(np.any((high <= 0) | (low >= size) | (high - low > 2 * max(size))))
