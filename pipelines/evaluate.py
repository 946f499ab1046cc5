"""Scores a model, or any tool's predictions, against labelled shards."""

import json
import posixpath
from collections.abc import Iterator
from functools import partial
from typing import Any

from pipelines import cluster
from pipelines.fanout import with_spotters
from pipelines.progress import Progress, no_progress
from pipelines.registry import find_model
from spotting import Spotter, files
from spotting.errors import SpotError
from spotting.labels import Label
from spotting.metrics import PROTOCOL, Tally, tally
from spotting.models.folder import DEFAULT_MODEL
from spotting.scenes import Scene
from spotting.shards import Group, Shards, Split
from spotting.tables import RESULT_SCHEMA, Row, open_table


def evaluate(
    location: str,
    model: str | None = None,
    *,
    predictions: str | None = None,
    split: str | None = None,
    progress: Progress = no_progress,
) -> dict[str, Any]:
    """Takes the `test` split, else `val`, unless told. Returns the counts and scores, and what they are of."""
    if model and predictions:
        raise SpotError("give a model or predictions, not both")
    shards = Shards.open(location)
    rows = shards.split(split) if split else shards.split("test", "val")
    if predictions:
        subject, counts = {"predictions": predictions}, _tally_predictions(rows, predictions)
    else:
        folder, counts = find_model(model or DEFAULT_MODEL), Tally()
        subject = {"model": folder.identity}
        progress(0, len(rows))
        for part in with_spotters(cluster.connect(), folder, None, partial(_tally_group, rows.name), rows.groups):
            counts += part
            progress(counts.images, len(rows))
    about = {"data": shards.identity, "split": rows.name, "protocol": PROTOCOL}
    return {**subject, **about, "images": counts.images, "truths": counts.truths, **counts.scores()}


def _tally_group(split: str, spotter: Spotter, group: Group) -> Tally:
    scenes = [Scene.from_row(row) for row in Split(split, (group,)).rows()]
    results = zip(scenes, spotter.read_many([scene.image for scene in scenes]), strict=True)
    return sum((tally(scene.labels, result.to_row()["words"]) for scene, result in results), Tally())


def _tally_predictions(split: Split, location: str) -> Tally:
    """A prediction belongs to the image whose id ends its path, or else to the one with its file name."""
    by_name: dict[str, list[Row]] = {}
    for row in _prediction_rows(location):
        by_name.setdefault(posixpath.basename(row["path"]), []).append(row)
    counts, matched = Tally(), 0
    for row in split.rows(["id", "words"]):
        named = by_name.get(posixpath.basename(row["id"]), [])
        candidates = [other for other in named if f"/{other['path']}".endswith(f"/{row['id']}")] or named
        if len(candidates) > 1:
            raise SpotError(f"{location}: {len(candidates)} rows could be for {row['id']}")
        matched += len(candidates)
        words = (candidates[0]["words"] or []) if candidates else []
        counts += tally([Label.from_row(word) for word in row["words"]], words)
    if not matched:
        raise SpotError(f"{location}: no row is for an image of the {split.name} split")
    return counts


def _prediction_rows(location: str) -> Iterator[Row]:
    if not files.exists(location):
        raise SpotError(f"{location}: no such file or folder")
    if tables := [location] if location.endswith(".parquet") else files.list_tables(location):
        for table in tables:
            with open_table(table, RESULT_SCHEMA) as file:
                yield from file.read(["path", "words"]).to_pylist()
        return
    for number, line in enumerate(files.read_bytes(location).splitlines(), 1):
        try:
            if line.strip():
                row = json.loads(line)
                words = [
                    {"text": str(word["text"]), "polygon": [(float(x), float(y)) for x, y in word["polygon"]]}
                    for word in row["words"] or []
                ]
                yield {"path": str(row["path"]), "words": words}
        except (ValueError, KeyError, TypeError) as error:
            raise SpotError(f"{location}, line {number}: not a result row in JSON ({error!r})") from error
