"""Matches words to labels by the ICDAR robust-reading rules, and counts the outcomes."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import astuple, dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
import shapely

from spotting.data.labels import Label
from spotting.evaluation.protocols import STANDARD, Protocol
from spotting.geometry.boxes import overlap_areas, shapes

type Outcome = Literal["right", "misread", "missed", "false"]


@dataclass(frozen=True, slots=True)
class Tally:
    """Counts that add up over images."""

    images: int = 0
    truths: int = 0
    predictions: int = 0
    found: int = 0
    read: int = 0

    @classmethod
    def of(cls, verdicts: "Iterable[Verdict]") -> "Tally":
        counts = Counter(verdict.outcome for verdict in verdicts)
        found = counts["right"] + counts["misread"]
        return cls(1, found + counts["missed"], found + counts["false"], found, counts["right"])

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(*(mine + theirs for mine, theirs in zip(astuple(self), astuple(other), strict=True)))

    def scores(self) -> dict[str, dict[str, float]]:
        """Precision, recall and H-mean in percent, for each task."""
        return {
            task: {
                "precision": round(100 * hits / max(self.predictions, 1), 2),
                "recall": round(100 * hits / max(self.truths, 1), 2),
                "hmean": round(200 * hits / max(self.predictions + self.truths, 1), 2),
            }
            for task, hits in (("detection", self.found), ("end_to_end", self.read))
        }

    def flat_scores(self, prefix: str) -> dict[str, float]:
        return {f"{prefix}/{task}_{name}": value for task, row in self.scores().items() for name, value in row.items()}


class Verdict(NamedTuple):
    """What became of one true word, or of a word that matched none. The polygon is the truth's where there is one."""

    outcome: Outcome
    truth: str | None
    reading: str | None
    polygon: np.ndarray


def judge(labels: list[Label], words: list[dict[str, Any]], protocol: Protocol = STANDARD) -> list[Verdict]:
    """For one image's words, as in a result row. Each truth in turn takes the first free word that overlaps it."""
    placed = [(label, label.polygon) for label in labels if label.polygon is not None]
    polygons = [np.array(word["polygon"]) for word in words]
    truths, predictions = shapes([polygon for _, polygon in placed]), shapes(polygons)
    ignored = np.array([label.ignore for label, _ in placed], bool)
    shared, areas = overlap_areas(truths, predictions), shapely.area(predictions)
    free = ~(shared[ignored] > protocol.overlap * areas).any(0)
    overlaps = shared > protocol.overlap * (shapely.area(truths)[:, None] + areas - shared)
    verdicts = []
    for row in np.flatnonzero(~ignored):
        label, polygon = placed[row]
        if len(candidates := np.flatnonzero(overlaps[row] & free)):
            free[candidates[0]], reading = False, words[candidates[0]]["text"]
            outcome: Outcome = "right" if protocol.same_text(label.text, reading) else "misread"
            verdicts.append(Verdict(outcome, label.text, reading, polygon))
        else:
            verdicts.append(Verdict("missed", label.text, None, polygon))
    return verdicts + [Verdict("false", None, words[index]["text"], polygons[index]) for index in np.flatnonzero(free)]


def tally(labels: list[Label], words: list[dict[str, Any]], protocol: Protocol = STANDARD) -> Tally:
    return Tally.of(judge(labels, words, protocol))
