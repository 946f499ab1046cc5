"""Scores a model, or any tool's predictions, against labelled shards on Ray Data, and logs the outcome to MLflow."""

import random
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

from spotting import Spotter
from spotting.data.labels import Label
from spotting.data.scenes import Scene
from spotting.data.shards import HELD_OUT, Shards, Split
from spotting.errors import SpotError
from spotting.evaluation import lexicons
from spotting.evaluation.protocols import PROTOCOLS, Protocol
from spotting.evaluation.summary import Judged, summarise
from spotting.io import files
from spotting.io.tables import Row
from spotting.models.folder import DEFAULT_MODEL
from spotting_pipelines.evaluation.predictions import predictions_for
from spotting_pipelines.execution import cluster
from spotting_pipelines.execution.fanout import in_tasks, with_spotters
from spotting_pipelines.execution.progress import Progress, no_progress
from spotting_pipelines.tracking.registry import find_model

_WORST_SHOWN = 12
_GROUPS_PER_TASK = 4
_LABEL_COLUMNS = ["id", "source", "words"]


@dataclass(frozen=True)
class _Rules:
    protocol: Protocol
    lexicon: lexicons.Lexicon
    rotate: float | Literal["random"]
    lines: bool

    def __str__(self) -> str:
        turned = "at random" if self.rotate == "random" else f"by {self.rotate} degrees"
        return f"{self.protocol}, {self.lexicon}" + f", turned {turned}" * bool(self.rotate) + ", by line" * self.lines

    def scene(self, row: Row) -> Scene:
        angle = random.Random(row["id"]).uniform(0, 360) if self.rotate == "random" else self.rotate
        return Scene.from_row(row).turned(angle) if angle else Scene.from_row(row)

    def judge(self, rows: list[Row], labels: list[list[Label]], words: dict[str, list[Row]]) -> list[Judged]:
        words = self.lexicon.applied(words)
        return [
            Judged.of(row["id"], row["source"], truth, words.get(row["id"], []), self.protocol)
            for row, truth in zip(rows, labels, strict=True)
        ]


def evaluate(
    location: str,
    model: str | None = None,
    *,
    predictions: str | None = None,
    split: str | None = None,
    protocol: str = "standard",
    lexicon: str = "none",
    words: str | None = None,
    rotate: float | Literal["random"] = 0,
    lines: bool = False,
    report: str | None = None,
    progress: Progress = no_progress,
) -> dict[str, Any]:
    """Takes the `test` split, else `val`, unless told. Returns the figures, what they are of, and the report's path."""
    if predictions and (model or rotate or lines):
        raise SpotError("predictions are scored as they are, so they go with none of --model, --rotate and --lines")
    if protocol not in PROTOCOLS:
        raise SpotError(f"unknown protocol {protocol!r}; the protocols are {', '.join(PROTOCOLS)}")
    shards = Shards.open(location)
    if not split and set(shards.splits) == {"train"}:
        raise SpotError(
            f"{location}: has only train rows; give --split {HELD_OUT} for those that training leaves, or train"
        )
    rows = shards.split(split) if split else shards.split("test", "val")
    rules = _Rules(PROTOCOLS[protocol], _lexicon(lexicon, words, rows, protocol == "mango"), rotate, lines)
    starts = range(0, len(rows.groups), _GROUPS_PER_TASK)
    parts = [replace(rows, groups=rows.groups[start : start + _GROUPS_PER_TASK]) for start in starts]
    ids = [[row["id"] for row in part.rows(["id"])] for part in parts]
    cluster.require_visible(cluster.connect(), shards.location, "the shards")
    if predictions:
        subject, known = {"predictions": predictions}, predictions_for([id for own in ids for id in own], predictions)
        shares = [{id: known[id] for id in own if id in known} for own in ids]
        outcomes = in_tasks(partial(_judge_predictions, rules), list(zip(parts, shares, strict=True)))
    else:
        folder = find_model(model or DEFAULT_MODEL)
        subject = {"model": folder.identity}
        outcomes = with_spotters(cluster.connect(), folder, partial(_judge_model, rules), parts)
    judged: list[Judged] = []
    for outcome in outcomes:
        judged += outcome
        progress(len(judged), len(rows))

    figures = {**subject, "data": shards.identity, "split": rows.title, "protocol": str(rules), **summarise(judged)}
    return figures | _publish(figures, _worst(judged, parts, ids, rules), report)


def _lexicon(kind: str, words: str | None, rows: Split, mango_rule: bool) -> lexicons.Lexicon:
    if kind not in lexicons.KINDS:
        raise SpotError(f"unknown lexicon {kind!r}; the lexicons are {', '.join(lexicons.KINDS)}")
    if bool(words) != (kind in ("strong", "weak", "generic")):
        raise SpotError("--words goes with, and only with, --lexicon strong, weak or generic")
    if words and kind == "strong":
        return lexicons.Lexicon(kind, by_image=lexicons.read_lists(words), mango_rule=mango_rule)
    listed = lexicons.read_list(words) if words else ()
    if kind == "full":
        truths = (word for row in rows.rows(["words"]) for word in row["words"] if not word["ignore"])
        listed = tuple(dict.fromkeys(word["text"].upper() for word in truths))
    return lexicons.Lexicon(kind, listed, mango_rule=mango_rule)


def _judge_model(rules: _Rules, spotter: Spotter, part: Split) -> list[Judged]:
    rows, labels = list(part.rows()), []

    def image_of(row: Row) -> Any:
        labels.append((scene := rules.scene(row)).labels)
        return scene.image

    results = zip(rows, spotter.read_many(map(image_of, rows), lines=rules.lines), strict=True)
    words = {row["id"]: result.to_row()["words"] for row, result in results}
    return rules.judge(rows, labels, words)


def _judge_predictions(rules: _Rules, payload: tuple[Split, dict[str, list[Row]]]) -> list[Judged]:
    rows = list(payload[0].rows(_LABEL_COLUMNS))
    return rules.judge(rows, [[Label.from_row(word) for word in row["words"]] for row in rows], payload[1])


def _worst(judged: list[Judged], parts: list[Split], ids: list[list[str]], rules: _Rules) -> list[tuple[Judged, Any]]:
    worst = sorted((one for one in judged if one.mistakes), key=lambda one: (-one.mistakes, one.id))[:_WORST_SHOWN]
    wanted = {one.id for one in worst}
    holders = (part for part, own in zip(parts, ids, strict=True) if wanted.intersection(own))
    images = {row["id"]: rules.scene(row).image for part in holders for row in part.rows() if row["id"] in wanted}
    return [(one, images[one.id]) for one in worst]


def _publish(figures: dict[str, Any], worst: list[tuple[Judged, Any]], report: str | None) -> dict[str, str]:
    from spotting.evaluation.report import render
    from spotting_pipelines.tracking import tracking

    page = render(figures, worst)
    run = tracking.log_evaluation(figures, page)
    report = report or str(files.home() / "reports" / f"{run}.html")
    files.write_bytes(report, page.encode())
    return {"mlflow_run": run, "report": report}
