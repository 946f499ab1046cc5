"""Writes a planned set of shards on Ray Data. Running the same plan again writes only what is missing.

`_meta/plan.json` is written first and `_meta/manifest.json` last. In between, each shard leaves a receipt.
"""

import hashlib
import json
import posixpath
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import pyarrow as pa

from spotting.data.labels.items import UNLABELLED, Reject
from spotting.data.shards import MANIFEST, PLAN, REJECTS, ROWS_PER_GROUP
from spotting.errors import SpotError
from spotting.io import files, tables
from spotting_pipelines.execution import cluster
from spotting_pipelines.execution.mapping import in_tasks
from spotting_pipelines.execution.progress import Progress

_RECEIPTS = files.join(files.META, "receipts")
_REJECT_SCHEMA = pa.schema({"kind": pa.string(), "file": pa.string(), "line": pa.int64(), "reason": pa.string()})


@dataclass(frozen=True, slots=True)
class PlannedShard:
    name: str
    images: int
    rows: Callable[[], Iterable[tables.Row | Reject]]


def write_shards(
    out: str,
    source: str,
    fingerprint: str,
    plan: Sequence[PlannedShard],
    progress: Progress,
    rejects: Sequence[Reject] = (),
) -> dict[str, Any]:
    """Returns the manifest. `rejects` are those known before any shard is written."""
    out = files.absolute(out)
    _claim(out, fingerprint)
    if manifest := finished(out, fingerprint):
        return manifest
    receipts = _receipts(out)
    missing = [shard for shard in plan if shard.name not in receipts]
    total = sum(shard.images for shard in plan)
    done = total - sum(shard.images for shard in missing)
    progress(done, total)
    if missing:
        cluster.require_shared(cluster.connect(), out, "the shards")
    for shard_name, images, receipt in in_tasks(partial(_write_shard, out), missing):
        receipts[shard_name] = receipt
        done += images
        progress(done, total)
    return _conclude(out, source, fingerprint, [receipts[shard.name] for shard in plan], rejects)


def finished(out: str, fingerprint: str) -> dict[str, Any] | None:
    """The manifest, where `out` holds all of that plan's shards."""
    if not files.exists(files.join(out, MANIFEST)):
        return None
    manifest = json.loads(files.read_bytes(files.join(out, MANIFEST)))
    is_whole = _shard_names(out) == set(manifest["files"])
    return manifest if manifest["fingerprint"] == fingerprint and is_whole else None


def _shard_names(out: str) -> set[str]:
    return {posixpath.basename(table) for table in files.list_tables(out)}


def _claim(out: str, fingerprint: str) -> None:
    plan = files.join(out, PLAN)
    if files.exists(plan) and json.loads(files.read_bytes(plan))["fingerprint"] == fingerprint:
        return
    if files.list_tables(out):
        raise SpotError(f"{out}: already holds other data, or the source has changed; choose a new folder or delete it")
    _discard(out, [])
    files.write_bytes(plan, json.dumps({"fingerprint": fingerprint}).encode())


def _discard(out: str, shard_files: list[str]) -> None:
    receipts = files.join(out, _RECEIPTS)
    stale = [entry.path for entry in files.walk(receipts)] if files.exists(receipts) else []
    for location in (*(files.join(out, name) for name in (*shard_files, MANIFEST)), *stale):
        if files.exists(location):
            files.remove(location)


def _receipts(out: str) -> dict[str, dict[str, Any]]:
    """Those whose shard is still there."""
    folder, present = files.join(out, _RECEIPTS), _shard_names(out)
    entries = files.walk(folder) if files.exists(folder) else ()
    found = (json.loads(files.read_bytes(entry.path)) for entry in entries if entry.path.endswith(".json"))
    return {receipt["name"]: receipt for receipt in found if receipt["name"] in present or not receipt["splits"]}


def _write_shard(out: str, shard: PlannedShard) -> tuple[str, int, dict[str, Any]]:
    made = list(shard.rows())
    rows = [row for row in made if not isinstance(row, Reject)]
    words = [word for row in rows for word in row["words"]]
    digest = hashlib.sha1(usedforsecurity=False)
    for row in rows:
        digest.update(row["image"])
        digest.update(repr((row["id"], row["split"], row["words"])).encode())
    if rows:
        table = pa.Table.from_pylist(rows, tables.SHARD_SCHEMA)
        tables.write_table(files.join(out, shard.name), table, rows_per_group=ROWS_PER_GROUP)
    receipt = {
        "name": shard.name,
        "splits": Counter(row["split"] for row in rows),
        "words": sum(not word["ignore"] for word in words),
        "ignored_words": sum(word["ignore"] for word in words),
        "charset": "".join({character for word in words if not word["ignore"] for character in word["text"]}),
        "content": digest.hexdigest(),
        "rejects": [reject for reject in made if isinstance(reject, Reject)],
    }
    files.write_bytes(files.join(out, _RECEIPTS, f"{shard.name}.json"), json.dumps(receipt).encode())
    return shard.name, shard.images, receipt


def _conclude(
    out: str, source: str, fingerprint: str, receipts: list[dict[str, Any]], known: Sequence[Reject]
) -> dict[str, Any]:
    rejects = [*known, *(Reject(*reject) for receipt in receipts for reject in receipt["rejects"])]
    rows = [reject._replace(file=files.printable(reject.file))._asdict() for reject in rejects]
    tables.write_table(files.join(out, REJECTS), pa.Table.from_pylist(rows, _REJECT_SCHEMA))
    rejected = {kind: [reject for reject in rejects if reject.kind == kind] for kind in ("image", "label")}
    splits = sum((Counter(receipt["splits"]) for receipt in receipts), Counter[str]())
    manifest: dict[str, Any] = {
        "format_version": tables.FORMAT_VERSION,
        "source": source,
        "fingerprint": fingerprint,
        "content": hashlib.sha256("".join(receipt["content"] for receipt in receipts).encode()).hexdigest(),
        "files": [receipt["name"] for receipt in receipts if receipt["splits"]],
        "images": splits.total(),
        "splits": dict(splits),
        "words": sum(receipt["words"] for receipt in receipts),
        "ignored_words": sum(receipt["ignored_words"] for receipt in receipts),
        "charset": "".join(sorted({character for receipt in receipts for character in receipt["charset"]})),
        "rejected_images": len(rejected["image"]),
        "rejected_labels": len(rejected["label"]),
    }
    # Labels first: where they cost their images, theirs is the reason to give.
    kept = {"label": manifest["words"] + manifest["ignored_words"], "image": manifest["images"]}
    for kind in kept:
        if complaint := _mostly_rejected(rejected[kind], kept[kind]):
            _discard(out, manifest["files"])
            raise SpotError(f"{complaint}. Is it in {source} format?")
    files.write_bytes(files.join(out, MANIFEST), json.dumps(manifest, indent=2, ensure_ascii=False).encode())
    return manifest


def _mostly_rejected(rejects: list[Reject], kept: int) -> str | None:
    """What to say, where more were rejected than kept. Unlabelled images count only where nothing else happened."""
    faults = [reject for reject in rejects if reject.reason != UNLABELLED]
    if not faults and not kept:
        faults = rejects
    if len(faults) <= kept:
        return None
    [(reason, _)] = Counter(reject.reason for reject in faults).most_common(1)
    example = next(reject for reject in faults if reject.reason == reason)
    place = f"{example.file}, line {example.line}" if example.line else example.file
    return f"{len(faults)} of {len(faults) + kept} {example.kind}s were rejected, most for this: {reason} ({place})"
