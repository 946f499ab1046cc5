"""Checks a model's general reading, on shipped pictures that no run learns from.

They are rendered in other fonts than the pictures for rehearsal, by `benchmarks/shipped/general_pictures.py`.
"""

import math
import statistics
from collections import defaultdict
from collections.abc import Mapping
from functools import cache
from pathlib import Path

import pyarrow.parquet as pq

from spotting.data.scenes import Scene
from spotting.evaluation.protocols import STANDARD
from spotting.evaluation.text_metrics import Matches, TextTally, aligned_passages
from spotting.io.tables import Row
from spotting.spotter import Spotter
from spotting.text.shapes import reads_shapes
from spotting.training.evidence import hmean

UNREAD = "unread"  # scripts that the shipped model marks and does not read
CHECK_PICTURES = {
    "english": 8,
    "accented": 3,
    "cyrillic": 2,
    "greek": 2,
    "chinese": 2,
    "japanese": 2,
    "korean": 2,
    UNREAD: 3,
}
ALLOWED_LOSS = 2.0  # points, over all scripts
_ALLOWED_IN_ONE_SCRIPT = 10.0  # a script has too few words for a finer test
_WORDS_IN_A_PICTURE = 25

type Scores = Mapping[str, float]  # by script


@cache
def shipped_rows(name: str) -> list[Row]:
    """`check` or `rehearsal`: shard rows whose `source` is their script."""
    return pq.read_table(Path(__file__).with_name("pictures") / f"{name}.parquet").to_pylist()


def general_scores(spotter: Spotter) -> Scores:
    """Each script's H-mean of tokens. A model that reads one string has none.

    For scripts that the model should mark as unread, it is 100 less the words made up for every 100 that are there.
    """
    if spotter.config.is_one_string:
        return {}
    rows, counts = shipped_rows("check"), defaultdict[str, Matches](Matches)
    scenes = [Scene.from_row(row) for row in rows]
    for row, scene, result in zip(rows, scenes, spotter.read_many(scene.image for scene in scenes), strict=True):
        words = [word.to_row() for word in result.words]
        counts[row["source"]] += TextTally.of(aligned_passages(scene.labels, words, STANDARD)).tokens
    unread = counts.pop(UNREAD)
    scores = {script: hmean(own) for script, own in counts.items()}
    texts = (word["text"] for row in rows if row["source"] == UNREAD for word in row["words"])
    letters = {letter for text in texts for letter in text if letter.isalpha()}
    if reads_shapes(spotter.config.charset) and letters.isdisjoint(spotter.config.readable):
        scores[UNREAD] = round(100 * max(0, 1 - unread.outcomes()["false"] / unread.truths), 2)
    return scores


def overall(before: Scores, after: Scores) -> tuple[float, float]:
    """Both models' means over the pictures of the scripts that both were scored on."""
    weights = {script: count for script, count in CHECK_PICTURES.items() if script in before and script in after}
    first, second = (statistics.fmean([one[script] for script in weights], weights.values()) for one in (before, after))
    return round(first, 2), round(second, 2)


def forgotten(before: Scores, after: Scores, allowed: float = ALLOWED_LOSS) -> str | None:
    """What general reading was lost, with the figures."""
    if not before:
        return None
    if not after:
        return "it reads one string from each image"
    first, second = overall(before, after)
    if first - second > allowed:
        return f"{second:.1f} against {first:.1f}"
    falls = (script for script, score in before.items() if score - after.get(script, 100) > _allowed(script, score))
    return ", ".join(f"{script} {after[script]:.1f} against {before[script]:.1f}" for script in falls) or None


def _allowed(script: str, score: float) -> float:
    """Where half of the words are misread, any change of weights tips many, so two standard errors are allowed."""
    words = _WORDS_IN_A_PICTURE * CHECK_PICTURES[script]
    return max(_ALLOWED_IN_ONE_SCRIPT, 2 * math.sqrt(score * (100 - score) / words))
