"""Scores a model, or any tool's predictions, against labelled shards on Ray Data, and logs the outcome to MLflow."""

import shelve
import shlex
import tempfile
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import batched
from pathlib import Path
from typing import Any

from spotting.data.shards import HELD_OUT, Shards, Split
from spotting.errors import SpotError
from spotting.evaluation import lexicons
from spotting.evaluation.protocols import PROTOCOLS
from spotting.evaluation.report import pages
from spotting.evaluation.summary import summarise
from spotting.io import files
from spotting.models.folder import DEFAULT_MODEL
from spotting_pipelines.evaluation.judging import Judge, Outcomes, Rotation
from spotting_pipelines.evaluation.predictions import predictions_for
from spotting_pipelines.execution import cluster
from spotting_pipelines.execution.mapping import in_tasks, with_spotters
from spotting_pipelines.execution.progress import Progress, no_progress
from spotting_pipelines.tracking import registry, tracking

_GROUPS_PER_TASK = 4

type _Subject = dict[str, Any]  # the figures that say what was scored


def evaluate(
    location: str,
    model: str | None = None,
    *,
    predictions: str | None = None,
    split: str | None = None,
    protocol: str = "standard",
    lexicon: str = "none",
    words: str | None = None,
    rotate: Rotation = 0,
    lines: bool = False,
    report: str | None = None,
    progress: Progress = no_progress,
) -> dict[str, Any]:
    """Takes the `test` split, else `val`, unless told. Returns the figures, what they are of, and the report's path."""
    if predictions and (model or rotate or lines):
        extra = "--model" if model else "--rotate" if rotate else "--lines"
        raise SpotError(f"predictions are scored as they are; leave out {extra}, or --predictions to run a model")
    if protocol not in PROTOCOLS:
        raise SpotError(f"unknown protocol {protocol!r}; give {_choices('--protocol', PROTOCOLS)}")
    shards = Shards.open(location)
    rows = _split(shards, split, location)
    judge = Judge(PROTOCOLS[protocol], _lexicon(lexicon, words, rows, protocol == "mango"), rotate, lines, len(rows))
    parts = [replace(rows, groups=groups) for groups in batched(rows.groups, _GROUPS_PER_TASK, strict=False)]
    if predictions:
        subject, outcomes = _judge_predictions(judge, parts, predictions)
    else:
        subject, outcomes = _judge_model(judge, parts, model or DEFAULT_MODEL)
    cluster.require_visible(cluster.connect(), shards.location, "the shards")

    # A large split's thumbnails would not fit in memory.
    with tempfile.TemporaryDirectory() as folder, shelve.open(Path(folder) / "thumbnails") as thumbnails:
        judged = []
        for part in outcomes:
            for image, thumbnail in part:
                judged.append(image)
                thumbnails[image.id] = thumbnail
            progress(len(judged), len(rows))
        about = {"data": shards.identity, "data_location": shards.location, "split": rows.title}
        figures = subject | about | {"protocol": judge.rules()} | summarise(judged)
        report = report or _default_report()
        for page, html in pages(report, figures, judged, lambda image: thumbnails[image.id]):
            files.write_bytes(page, html.encode())
    run = tracking.log_evaluation(figures, files.read_bytes(report).decode())
    return figures | {"mlflow_run": run, "report": report}


def _choices(option: str, values: Iterable[str]) -> str:
    return " or ".join(f"{option} {value}" for value in values)


def _split(shards: Shards, name: str | None, location: str) -> Split:
    with suppress(SpotError):
        return shards.split(name) if name else shards.split("test", "val")
    command = f"spot evaluate {shlex.quote(location)} --split"
    advice = [f"`{command} {known}`" for known in sorted(shards.splits)]
    if "train" in shards.splits and shards.for_training().held_out:
        advice.insert(0, f"`{command} {HELD_OUT}` for the rows that training leaves out")
    raise SpotError(f"{location}: has no {name or 'test or val'} rows; run {', or '.join(advice)}")


def _lexicon(kind: str, words: str | None, rows: Split, mango_rule: bool) -> lexicons.Lexicon:
    listed_kinds = ("strong", "weak", "generic")
    if kind not in lexicons.KINDS:
        raise SpotError(f"unknown lexicon {kind!r}; give {_choices('--lexicon', lexicons.KINDS)}")
    if words and kind not in listed_kinds:
        raise SpotError(f"--words needs the kind of its lexicon; give {_choices('--lexicon', listed_kinds)}")
    if not words and kind in listed_kinds:
        wanted = "FOLDER, of a voc_NAME.txt for each image" if kind == "strong" else "FILE, with a word on each line"
        raise SpotError(f"--lexicon {kind} needs its words; add --words {wanted}")
    if words and kind == "strong":
        return lexicons.Lexicon(kind, by_image=lexicons.read_lists(words), mango_rule=mango_rule)
    listed = lexicons.read_list(words) if words else ()
    if words and not listed:
        raise SpotError(f"{words}: holds no words; give --words FILE, with a word on each line")
    if kind == "full":
        truths = (word for row in rows.rows(["words"]) for word in row["words"] if not word["ignore"])
        listed = tuple(dict.fromkeys(word["text"].upper() for word in truths))
    return lexicons.Lexicon(kind, listed, mango_rule=mango_rule)


def _judge_model(judge: Judge, parts: list[Split], model: str) -> tuple[_Subject, Iterator[Outcomes]]:
    version = registry.pinned(model)  # An alias may move while this runs.
    folder = registry.find_model(version)
    subject = {"model": folder.identity, "model_name": model}
    if version.startswith("models:/"):
        subject["model_uri"] = version
    return subject, with_spotters(cluster.connect(), folder, judge.model, parts)


def _judge_predictions(judge: Judge, parts: list[Split], location: str) -> tuple[_Subject, Iterator[Outcomes]]:
    ids_by_part = [[row["id"] for row in part.rows(["id"])] for part in parts]
    ids = [id for own in ids_by_part for id in own]
    predicted = predictions_for(ids, location)
    shares = [{id: predicted[id] for id in own if id in predicted} for own in ids_by_part]
    subject = {"predictions": location, "unpredicted": len(ids) - len(predicted)}
    return subject, in_tasks(judge.predictions, list(zip(parts, shares, strict=True)))


def _default_report() -> str:
    return str(files.home() / "reports" / f"{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:6]}.html")
