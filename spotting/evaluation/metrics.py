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


def percentages(hits: int, predictions: int, truths: int) -> dict[str, float]:
    return {
        "precision": round(100 * hits / max(predictions, 1), 2),
        "recall": round(100 * hits / max(truths, 1), 2),
        "hmean": round(200 * hits / max(predictions + truths, 1), 2),
    }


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
        truths, predictions = found + counts["missed"], found + counts["false"]
        return cls(images=1, truths=truths, predictions=predictions, found=found, read=counts["right"])

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(*(mine + theirs for mine, theirs in zip(astuple(self), astuple(other), strict=True)))

    def scores(self) -> dict[str, dict[str, float]]:
        """Precision, recall and H-mean in percent, for each task."""
        return {
            "detection": percentages(self.found, self.predictions, self.truths),
            "end_to_end": percentages(self.read, self.predictions, self.truths),
        }

    def flat_scores(self, prefix: str) -> dict[str, float]:
        return {f"{prefix}/{task}_{name}": value for task, row in self.scores().items() for name, value in row.items()}


class Verdict(NamedTuple):
    """What became of one true word, or of a word that matched none. The polygon is the truth's where there is one."""

    outcome: Outcome
    truth: str | None
    reading: str | None
    polygon: np.ndarray

    @property
    def is_right(self) -> bool:
        return self.outcome == "right"


def judge(labels: list[Label], words: list[dict[str, Any]], protocol: Protocol = STANDARD) -> list[Verdict]:
    """For one image's words, as in a result row. Each truth in turn takes the first free word that overlaps it."""
    placed = [(label, label.polygon) for label in labels if label.polygon is not None]
    polygons = [np.array(word["polygon"]) for word in words]
    truths, predictions = shapes([polygon for _, polygon in placed]), shapes(polygons)
    ignored = np.array([label.ignore for label, _ in placed], bool)
    intersections, areas = overlap_areas(truths, predictions), shapely.area(predictions)  # (truths, words), (words,)
    unions = shapely.area(truths)[:, None] + areas - intersections
    overlaps = intersections > protocol.overlap * unions
    free = ~in_ignored_region(intersections[ignored], areas, protocol)
    verdicts = []
    for row in np.flatnonzero(~ignored):
        label, polygon = placed[row]
        candidates = np.flatnonzero(overlaps[row] & free)
        if len(candidates):
            free[candidates[0]] = False
            reading = words[candidates[0]]["text"]
            outcome: Outcome = "right" if protocol.same_text(label.text, reading) else "misread"
            verdicts.append(Verdict(outcome, label.text, reading, polygon))
        else:
            verdicts.append(Verdict("missed", label.text, None, polygon))
    return verdicts + [Verdict("false", None, words[index]["text"], polygons[index]) for index in np.flatnonzero(free)]


def in_ignored_region(intersections: np.ndarray, areas: np.ndarray, protocol: Protocol) -> np.ndarray:
    """(words,), from the areas (ignored regions, words) that they share and the words' own (words,)."""
    return np.asarray((intersections > protocol.overlap * areas).any(0))


def tally(labels: list[Label], words: list[dict[str, Any]], protocol: Protocol = STANDARD) -> Tally:
    return Tally.of(judge(labels, words, protocol))
