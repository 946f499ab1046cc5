"""Moves a registry alias to a version that has earned it, and back."""

import json
import statistics
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np

from spotting import Spotter
from spotting.data.labels import Label
from spotting.data.scenes import Scene
from spotting.data.shards import HELD_OUT, Shards, Split
from spotting.errors import SpotError
from spotting.evaluation.text_metrics import Matches
from spotting.training import general
from spotting.training.evidence import Comparison, hmean, matches
from spotting_pipelines.execution.progress import Progress, no_progress
from spotting_pipelines.tracking import registration, registry, tracking

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities.model_registry import ModelVersion

DEFAULT_ALIAS = "production"
_REMEMBERED = 100  # earlier holders of an alias
_MOST_IMAGES = 2000  # of one dataset


@dataclass(frozen=True, slots=True)
class Trial:
    """A version against the model that it would replace. `objections` are the reasons to refuse it."""

    rival: str
    on_data: Comparison
    general_before: general.Scores
    general_after: general.Scores
    objections: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Promotion:
    """There is no `trial` for a rollback, or where the version holds the alias already."""

    name: str
    alias: str
    version: int
    holder: int | None
    is_promoted: bool = True
    trial: Trial | None = None


def promote(
    model: str,
    alias: str = DEFAULT_ALIAS,
    data: Sequence[str] = (),
    *,
    force: bool = False,
    progress: Progress = no_progress,
) -> Promotion:
    """`model` is NAME/VERSION, NAME@ALIAS, or NAME for its candidate. Both it and its rival are scored afresh.

    `data` defaults to what the version was trained on; its validation rows are used.
    """
    client = tracking.connect()
    candidate = registry.find_version(model)
    name, number = candidate.name, int(candidate.version)
    if (holder := _holder(client, name, alias)) == number:
        return Promotion(name, alias, number, holder)
    opened = [Shards.open(location) for location in data] or _training_data(client, candidate, force)
    trial = _trial(candidate, holder, opened, progress)
    record = {"holder": holder, **asdict(trial), "data": [shards.identity for shards in opened]}
    client.set_model_version_tag(name, str(number), f"compared.{alias}", json.dumps(record))
    if trial.objections and not force:
        return Promotion(name, alias, number, holder, False, trial)
    if _holder(client, name, alias) != holder:
        raise SpotError(f"{name}@{alias} moved while the two were compared; run it again")
    if trial.objections:
        forced = f"{time.strftime('%Y-%m-%d %H:%M UTC', time.gmtime())}: {'; '.join(trial.objections)}"
        client.set_model_version_tag(name, str(number), f"forced.{alias}", forced)
    if holder is not None:
        _set_earlier_holders(client, name, alias, [*_earlier_holders(client, name, alias), holder])
    client.set_registered_model_alias(name, alias, str(number))
    return Promotion(name, alias, number, holder, True, trial)


def roll_back(model: str, alias: str = DEFAULT_ALIAS) -> Promotion:
    """Give the alias back to its previous holder. Each call goes one further back. `model` is NAME or NAME@ALIAS.

    Behind the first holder is the model that it was compared with, which is registered so that the alias can name it.
    """
    name, _, named = model.removeprefix("models:/").partition("@")
    name, alias = name.partition("/")[0], named or alias
    client = tracking.connect()
    with tracking.faults_of(model):
        holder, earlier = _holder(client, name, alias), _earlier_holders(client, name, alias)
    while earlier and earlier[-1] == holder:
        earlier.pop()
    if not earlier and holder is not None:
        first = client.get_model_version(name, str(holder))
        if registration.BASELINE not in first.tags:
            earlier = [registration.register_baseline(name, registry.baseline_of(first))]
    if not earlier:
        raise SpotError(f"{name}@{alias} has no earlier holder to go back to")
    client.set_registered_model_alias(name, alias, str(previous := earlier.pop()))
    _set_earlier_holders(client, name, alias, earlier)
    return Promotion(name, alias, previous, holder)


def _holder(client: MlflowClient, name: str, alias: str) -> int | None:
    version = client.get_registered_model(name).aliases.get(alias)
    return None if version is None else int(version)


def _earlier_holders(client: MlflowClient, name: str, alias: str) -> list[int]:
    return list(json.loads(client.get_registered_model(name).tags.get(f"earlier.{alias}", "[]")))


def _set_earlier_holders(client: MlflowClient, name: str, alias: str, versions: list[int]) -> None:
    client.set_registered_model_tag(name, f"earlier.{alias}", json.dumps(versions[-_REMEMBERED:]))


def _training_data(client: MlflowClient, version: ModelVersion, may_be_gone: bool) -> list[Shards]:
    inputs = client.get_run(version.run_id).inputs if version.run_id else None
    try:
        return [Shards.open(json.loads(one.dataset.source)["uri"]) for one in (inputs.dataset_inputs if inputs else [])]
    except SpotError as error:
        if may_be_gone:
            return []
        raise SpotError(f"{error}; it was trained on these shards, so give --data to compare it on") from error


def _trial(candidate: ModelVersion, holder: int | None, data: list[Shards], progress: Progress) -> Trial:
    """A version that cannot be loaded or run raises here, and so does not go live even by force."""
    folder = registry.find_model(f"models:/{candidate.name}/{candidate.version}")
    rival = registry.find_model(f"models:/{candidate.name}/{holder}") if holder else registry.baseline_of(candidate)
    old, new = Spotter.load(rival), Spotter.load(folder)
    new.read(np.zeros((64, 64, 3), np.uint8))
    on_data = _compared(old, new, data, progress)
    before, after = general.general_scores(old), general.general_scores(new)

    objections = []
    if on_data.verdict == "worse":
        objections.append(f"it is worse on the data ({on_data})")
    elif on_data.verdict == "no evidence":
        objections.append(f"there is no evidence ({on_data}; --data gives other shards)")
    is_specialist = candidate.tags.get("specialist") == "true" or folder.config.is_one_string
    if not is_specialist and (loss := general.forgotten(before, after)):
        objections.append(f"it has lost general reading ({loss}), and was not trained with --specialist")
    return Trial(f"version {holder}" if holder else rival.identity, on_data, before, after, tuple(objections))


def _compared(old: Spotter, new: Spotter, data: list[Shards], progress: Progress) -> Comparison:
    """The mean over datasets, each on its val rows, else on those that training held out, else on test."""
    splits = []
    for shards in data:
        with suppress(SpotError):
            splits.append(shards.split("val", HELD_OUT, "test"))
    done, total = 0, 2 * sum(min(len(split), _MOST_IMAGES) for split in splits)
    # A model of one string gives no outline, so then neither is asked for one.
    is_one_string = old.config.is_one_string or new.config.is_one_string

    def counted(spotter: Spotter, split: Split) -> Matches:
        nonlocal done
        counts = Matches()
        for own in _matches(spotter, split, is_one_string):
            counts, done = counts + own, done + 1
            progress(done, max(done, total))
        return counts

    pairs = [(counted(old, split), counted(new, split)) for split in splits]
    if not (pairs := [pair for pair in pairs if pair[0].truths]):
        return Comparison(0, 0, 0)
    before, after = (round(statistics.mean(map(hmean, side)), 2) for side in zip(*pairs, strict=True))
    return Comparison(before, after, sum(counts.truths for counts, _ in pairs))


def _matches(spotter: Spotter, split: Split, is_one_string: bool) -> Iterator[Matches]:
    waiting = deque[tuple[list[Label], str]]()

    def images() -> Iterator[np.ndarray]:
        for row in islice(split.rows(), _MOST_IMAGES):
            scene = Scene.from_row(row)
            waiting.append((scene.labels, row["source"]))
            yield scene.image

    for result in spotter.read_many(images()):
        labels, source = waiting.popleft()
        yield matches(labels, result.to_row()["words"], source, is_one_string)
