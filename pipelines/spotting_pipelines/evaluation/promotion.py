"""Moves a registry alias to a version that has earned it, and back."""

import json
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from spotting import Spotter
from spotting.data.shards import HELD_OUT, Shards
from spotting.errors import SpotError
from spotting_pipelines.execution.progress import Progress, no_progress
from spotting_pipelines.tracking import registry, tracking

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities.model_registry import ModelVersion

DEFAULT_ALIAS = "production"
_REMEMBERED = 100  # earlier holders of an alias


@dataclass(frozen=True, slots=True)
class Promotion:
    """`scores` are by version number, where there was a holder to compare with."""

    name: str
    alias: str
    version: int
    holder: int | None
    scores: dict[int, float]
    is_promoted: bool
    warning: str | None = None


def promote(
    model: str, alias: str = DEFAULT_ALIAS, data: Sequence[str] = (), *, progress: Progress = no_progress
) -> Promotion:
    """`model` is NAME/VERSION, NAME@ALIAS, or NAME for its candidate. Both it and the holder are scored afresh.

    `data` defaults to what the version was trained on; its validation rows are used.
    """
    client = tracking.connect()
    candidate = registry.find_version(model)
    name, number = candidate.name, int(candidate.version)
    holder = _holder(client, name, alias)
    scores = {}
    if holder is None:
        # What cannot be loaded must not go live.
        folder = registry.find_model(f"models:/{name}/{number}")
        Spotter.load(folder.path, device="cpu").read(np.zeros((64, 64, 3), np.uint8))
    elif holder != number:
        opened = [Shards.open(location) for location in data or _training_data(client, candidate)]
        scores = {one: _score(f"models:/{name}/{one}", opened, progress) for one in (holder, number)}
        compared = {"holder": holder, "scores": scores, "data": [shards.identity for shards in opened]}
        client.set_model_version_tag(name, str(number), f"compared.{alias}", json.dumps(compared))
        if scores[number] < scores[holder]:
            return Promotion(name, alias, number, holder, scores, False)
        if _holder(client, name, alias) != holder:
            raise SpotError(f"{name}@{alias} moved while the two were compared; run it again")
        _set_earlier_holders(client, name, alias, [*_earlier_holders(client, name, alias), holder])
    client.set_registered_model_alias(name, alias, str(number))
    is_worse = holder is None and candidate.tags.get("against_start") == "worse"
    warning = f"It scored less than {candidate.tags['from']}, which it was trained from." if is_worse else None
    return Promotion(name, alias, number, holder, scores, True, warning)


def roll_back(model: str, alias: str = DEFAULT_ALIAS) -> Promotion:
    """Give the alias back to its previous holder. Each call goes one further back. `model` is NAME or NAME@ALIAS."""
    name, _, named = model.removeprefix("models:/").partition("@")
    name, alias = name.partition("/")[0], named or alias
    client = tracking.connect()
    holder, earlier = _holder(client, name, alias), _earlier_holders(client, name, alias)
    while earlier and earlier[-1] == holder:
        earlier.pop()
    if not earlier:
        raise SpotError(f"{name}@{alias} has no earlier holder to go back to")
    client.set_registered_model_alias(name, alias, str(previous := earlier.pop()))
    _set_earlier_holders(client, name, alias, earlier)
    return Promotion(name, alias, previous, holder, {}, True)


def _holder(client: MlflowClient, name: str, alias: str) -> int | None:
    version = client.get_registered_model(name).aliases.get(alias)
    return None if version is None else int(version)


def _earlier_holders(client: MlflowClient, name: str, alias: str) -> list[int]:
    return list(json.loads(client.get_registered_model(name).tags.get(f"earlier.{alias}", "[]")))


def _set_earlier_holders(client: MlflowClient, name: str, alias: str, versions: list[int]) -> None:
    client.set_registered_model_tag(name, f"earlier.{alias}", json.dumps(versions[-_REMEMBERED:]))


def _training_data(client: MlflowClient, version: ModelVersion) -> list[str]:
    inputs = client.get_run(version.run_id).inputs if version.run_id else None
    if not (used := inputs.dataset_inputs if inputs else []):
        raise SpotError(f"{version.name}/{version.version} was trained without shards; give --data to compare it on")
    return [json.loads(one.dataset.source)["uri"] for one in used]


def _score(model: str, data: list[Shards], progress: Progress) -> float:
    """The mean over datasets. Each is scored on its val rows, else on those that training held out, else on test."""
    from spotting_pipelines.evaluation.evaluate import evaluate

    splits = [(shards, shards.split("val", HELD_OUT, "test").title) for shards in data]
    scores = [_headline(evaluate(shards.location, model, split=split, progress=progress)) for shards, split in splits]
    return round(statistics.mean(scores), 2)


def _headline(figures: dict[str, Any]) -> float:
    """Whole strings right where each image holds one, else the end-to-end H-mean, or with no outlines the tokens'."""
    for row in figures["strings"]:
        if row["group"] == "all" and 2 * row["images"] > figures["images"]:
            return float(row["accuracy"])
    scores = figures["end_to_end"] if figures["truths"] else figures["text"]["tokens"]
    return float(scores["hmean"])
