"""A labelled dataset to shards."""

import hashlib
import math
import posixpath
import random
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from spotting.data.labels import formats
from spotting.data.labels.items import SPLITS, Item, Reject, Source
from spotting.errors import SpotError
from spotting.io import archives, containers, files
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
    out = files.absolute(out)
    staging = files.join(out, files.META, "unpacked")
    given = [files.absolute(location) for location in (source, labels) if location]
    packed = [location for location in given if containers.is_archive(location)]
    # Unpacked files are new each time, so the archives' own versions stand for theirs.
    fingerprint = [ascii((format, split, [files.describe(archive).version for archive in packed]))]
    if packed == given and (manifest := finished(out, _digest(fingerprint))):
        return manifest

    dataset = Source(*(archives.unpacked(one, staging) if one in packed else one for one in given))
    items, rejects = collect(format, dataset, split)
    if not (items or rejects):
        raise SpotError(f"{source}: holds no images")
    if packed != given:
        images_are_packed, labels_are_packed = given[0] in packed, given[-1] in packed
        for item in items:
            versions = images_are_packed or item.image.version, labels_are_packed or item.label_version
            fingerprint.append(ascii((item.image.relative, item.split, *versions)))
    if not finished(out, _digest(fingerprint)):
        items = _with_tar_members_copied(items, staging)
    manifest = write_shards(out, format, _digest(fingerprint), plan(format, items), progress, rejects)
    if files.exists(staging):
        files.remove_folder(staging)
    return manifest


def check_split(split: str | None) -> None:
    if split not in (None, *SPLITS):
        raise SpotError(f"unknown split {split!r}; the splits are {', '.join(SPLITS)}")


def collect(format: str, dataset: Source, split: str | None) -> tuple[list[Item], list[Reject]]:
    """The dataset's images, shuffled, and the rejects that are known before any image is read."""
    found = list(formats.READERS[format](dataset))
    items = [replace(item, split=split) if split else item for item in found if isinstance(item, Item)]
    rejects = [reject for reject in found if isinstance(reject, Reject)]
    # Which of two records is the right one cannot be told.
    repeated = {path for path, count in Counter(item.image.path for item in items).items() if count > 1}
    rejects += [Reject("image", path, None, "it is labelled more than once") for path in sorted(repeated)]
    items = [item for item in items if item.image.path not in repeated]
    random.Random(0).shuffle(items)
    return items, rejects


def _with_tar_members_copied(items: list[Item], staging: str) -> list[Item]:
    """Each tar is streamed once, here. Otherwise every shard would search it from its start for every image."""
    copies: dict[str, dict[str, str]] = defaultdict(dict)  # by tar, then by member

    def with_copy(item: Item) -> Item:
        file, fragment = containers.split(item.image.path)
        if not (fragment and containers.is_tar(file)):
            return item
        member, page = containers.split(fragment.removeprefix("#"))
        name = _digest([ascii((file, member))])[:24] + posixpath.splitext(member)[1][:6]
        copies[file][member] = files.join(staging, "members", name)
        return replace(item, copy=copies[file][member] + page)

    items = list(map(with_copy, items))
    for tar, targets in copies.items():
        archives.copy_members(tar, targets)
    return items


def plan(format: str, items: list[Item]) -> list[PlannedShard]:
    """Shards of even size, each of one split."""
    return [shard for split in SPLITS for shard in _shards(format, split, items)]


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
