"""Detection and end-to-end H-mean, by the ICDAR robust-reading rules with no lexicon."""

from dataclasses import astuple, dataclass
from typing import Any

import numpy as np
import shapely

from spotting.geometry import overlap_areas, shapes
from spotting.labels import Label

PROTOCOL = "IoU > 0.5, no lexicon, case ignored"
_SPECIAL = "!?.:,*\"()·[]/'"


@dataclass(frozen=True, slots=True)
class Tally:
    """Counts that add up over images."""

    images: int = 0
    truths: int = 0
    predictions: int = 0
    found: int = 0
    read: int = 0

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


def same_text(truth: str, reading: str) -> bool:
    """Equal but for case; the reading may lack one special character at either end of the truth."""
    truth, reading = truth.upper(), reading.upper()
    starts = (0, 1) if truth[:1] in _SPECIAL else (0,)
    ends = (None, -1) if truth[-1:] in _SPECIAL else (None,)
    return any(truth[start:end] == reading for start in starts for end in ends)


def tally(labels: list[Label], words: list[dict[str, Any]]) -> Tally:
    """Score one image's words, as in a result row. Each truth in turn takes the first free word that overlaps it."""
    placed = [(label, label.polygon) for label in labels if label.polygon is not None]
    truths = shapes([polygon for _, polygon in placed])
    predictions = shapes([np.array(word["polygon"]) for word in words])
    ignored = np.array([label.ignore for label, _ in placed], bool)
    shared, areas = overlap_areas(truths, predictions), shapely.area(predictions)
    free = ~(shared[ignored] > 0.5 * areas).any(0)
    kept, found, read = int(free.sum()), 0, 0
    overlaps = shared > 0.5 * (shapely.area(truths)[:, None] + areas - shared)
    for row in np.flatnonzero(~ignored):
        if len(candidates := np.flatnonzero(overlaps[row] & free)):
            free[candidates[0]] = False
            found += 1
            read += same_text(placed[row][0].text, words[candidates[0]]["text"])
    return Tally(1, int((~ignored).sum()), kept, found, read)
