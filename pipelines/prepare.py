"""A labelled dataset to shards."""

import hashlib
import math
import random
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from pipelines.progress import Progress, no_progress
from pipelines.shard_writing import PlannedShard, write_shards
from spotting import files, images
from spotting.errors import ImageError, LabelError, SpotError
from spotting.labels import Label, icdar
from spotting.labels.items import Item, Reject
from spotting.scenes import shard_row
from spotting.tables import Row

READERS = {"icdar": icdar.read}
SPLITS = ("train", "val", "test")
_SHARD_BYTES, _SHARD_ROWS = 64 * 2**20, 1024


def prepare(
    format: str,
    source: str,
    out: str,
    *,
    labels: str | None = None,
    split: str | None = None,
    progress: Progress = no_progress,
) -> dict[str, Any]:
    """Returns the manifest."""
    if format not in READERS:
        raise SpotError(f"unknown format {format!r}; the formats are {', '.join(READERS)}")
    check_split(split)
    found = list(READERS[format](files.absolute(source), labels and files.absolute(labels)))
    if not found:
        raise SpotError(f"{source}: holds no images")
    items = [replace(item, split=split or item.split) for item in found if isinstance(item, Item)]
    digest = hashlib.sha256(format.encode())
    for item in items:
        digest.update(ascii((item.id, item.split, item.version)).encode())
    random.Random(0).shuffle(items)
    plan = [shard for name in sorted({item.split for item in items}) for shard in _plan(format, name, items)]
    rejects = [reject for reject in found if isinstance(reject, Reject)]
    return write_shards(out, format, digest.hexdigest(), plan, progress, rejects)


def check_split(split: str | None) -> None:
    if split not in (None, *SPLITS):
        raise SpotError(f"unknown split {split!r}; the splits are {', '.join(SPLITS)}")


def _plan(format: str, split: str, items: list[Item]) -> Iterator[PlannedShard]:
    members = [item for item in items if item.split == split]
    wanted = max(sum(item.size for item in members) / _SHARD_BYTES, len(members) / _SHARD_ROWS)
    count = min(math.ceil(wanted), len(members))
    for number in range(count):
        share = members[number::count]
        yield PlannedShard(f"{split}-{number:05d}.parquet", len(share), partial(_rows, format, share))


def _rows(format: str, items: list[Item]) -> Iterator[Row | Reject]:
    for item in items:
        try:
            parsed = list(item.labels())
            labels = [label for label in parsed if isinstance(label, Label)]
            yield shard_row(files.printable(item.id), format, item.split, images.fetch(item.image), labels)
            yield from (reject for reject in parsed if isinstance(reject, Reject))
        except (ImageError, LabelError) as error:
            yield Reject("image", item.image, None, str(error))
