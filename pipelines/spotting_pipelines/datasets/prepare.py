"""A labelled dataset to shards."""

import hashlib
import math
import random
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

from spotting.data.labels import formats
from spotting.data.labels.items import SPLITS, Item, Reject, Source
from spotting.errors import SpotError
from spotting.io import archives, files
from spotting_pipelines.datasets.shard_writing import PlannedShard, finished, write_shards
from spotting_pipelines.execution.progress import Progress, no_progress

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
    """`source` and `labels` may be archives, which are unpacked under `out` for a while. Returns the manifest."""
    if format not in formats.READERS:
        raise SpotError(f"unknown format {format!r}; the formats are {', '.join(formats.READERS)}")
    check_split(split)
    out, given = files.absolute(out), [files.absolute(location) for location in (source, labels) if location]
    staging, packed = files.join(out, files.META, "unpacked"), [one for one in given if archives.is_archive(one)]
    # Unpacked files are new each time, so the archives' own versions stand for theirs.
    origin = ascii((format, split, [files.describe(one).version for one in packed]))
    if packed == given and (manifest := finished(out, _digest([origin]))):
        return manifest

    dataset = Source(*(archives.unpacked(one, staging) if one in packed else one for one in given))
    shards, rejects, items = plan(format, dataset, split)
    if not (shards or rejects):
        raise SpotError(f"{source}: holds no images")
    versions = (
        ascii(
            (
                item.image.relative,
                item.split,
                given[0] in packed or item.image.version,
                given[-1] in packed or item.label_version,
            )
        )
        for item in (() if packed == given else items)
    )
    manifest = write_shards(out, format, _digest(chain([origin], versions)), shards, progress, rejects)
    if packed:
        files.remove_folder(staging)
    return manifest


def check_split(split: str | None) -> None:
    if split not in (None, *SPLITS):
        raise SpotError(f"unknown split {split!r}; the splits are {', '.join(SPLITS)}")


def plan(format: str, dataset: Source, split: str | None) -> tuple[list[PlannedShard], list[Reject], list[Item]]:
    """Shuffled shards of even size, the rejects known so far, and the items that the shards hold."""
    found = list(formats.READERS[format](dataset))
    items = [replace(item, split=split) if split else item for item in found if isinstance(item, Item)]
    rejects = [reject for reject in found if isinstance(reject, Reject)]
    # Which of two records is the right one cannot be told.
    repeated = {path for path, count in Counter(item.image.path for item in items).items() if count > 1}
    rejects += [Reject("image", path, None, "it is labelled more than once") for path in sorted(repeated)]
    items = [item for item in items if item.image.path not in repeated]
    random.Random(0).shuffle(items)
    return [shard for name in SPLITS for shard in _shards(format, name, items)], rejects, items


def _digest(parts: Iterable[str]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part.encode())
    return digest.hexdigest()


def _shards(format: str, split: str, items: list[Item]) -> Iterator[PlannedShard]:
    members = [item for item in items if item.split == split]
    wanted = max(sum(item.image.size for item in members) / _SHARD_BYTES, len(members) / _SHARD_ROWS)
    count = min(math.ceil(wanted), len(members))
    for number in range(count):
        share = members[number::count]
        yield PlannedShard(f"{split}-{number:05d}.parquet", len(share), partial(formats.rows, format, share))
