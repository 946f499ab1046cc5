"""Scores of the text alone, which do not depend on how a reader cuts lines into words."""

import re
import unicodedata
from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np
import shapely
from rapidfuzz.distance import Levenshtein

from spotting.data.labels import Label
from spotting.evaluation.metrics import in_ignored_region, percentages
from spotting.evaluation.protocols import UNSPACED, Protocol
from spotting.geometry.boxes import RotatedBox, axes, overlap_areas, shapes

_TOKEN = re.compile(rf"[{UNSPACED}]|[^\s{UNSPACED}]+")

type Passage = tuple[str, str]  # the true text of one place, and what was read there


@dataclass(frozen=True, slots=True)
class Matches:
    """How many tokens or characters the truth and the reading have in common, in any order."""

    hits: int = 0
    predictions: int = 0
    truths: int = 0

    @classmethod
    def of(cls, truth: Counter[str], reading: Counter[str]) -> "Matches":
        return cls((truth & reading).total(), reading.total(), truth.total())

    def __add__(self, other: "Matches") -> "Matches":
        return Matches(self.hits + other.hits, self.predictions + other.predictions, self.truths + other.truths)

    def scores(self) -> dict[str, float]:
        return percentages(self.hits, self.predictions, self.truths)

    def outcomes(self) -> dict[str, int]:
        """Without a position, a misread one counts as one missed and one false."""
        return {"right": self.hits, "missed": self.truths - self.hits, "false": self.predictions - self.hits}


@dataclass(frozen=True, slots=True)
class TextTally:
    """Counts that add up over images."""

    tokens: Matches = Matches()
    characters: Matches = Matches()
    edits: int = 0

    @classmethod
    def of(cls, passages: list[Passage]) -> "TextTally":
        """For one image."""
        truth = " ".join(truth for truth, _ in passages)
        reading = " ".join(reading for _, reading in passages)
        return cls(
            Matches.of(Counter(tokens(truth)), Counter(tokens(reading))),
            Matches.of(Counter(characters(truth)), Counter(characters(reading))),
            sum(Levenshtein.distance(*map(characters, passage)) for passage in passages),
        )

    def __add__(self, other: "TextTally") -> "TextTally":
        return TextTally(self.tokens + other.tokens, self.characters + other.characters, self.edits + other.edits)

    def scores(self) -> dict[str, Any]:
        """In percent. Character accuracy is one less the character error rate, and never negative."""
        right = max(self.characters.truths - self.edits, 0)
        return {
            "true_tokens": self.tokens.truths,
            "outcomes": self.tokens.outcomes(),
            "tokens": self.tokens.scores(),
            "characters": self.characters.scores(),
            "character_accuracy": round(100 * right / max(self.characters.truths, 1), 2),
        }


def tokens(text: str) -> list[str]:
    """Words without the punctuation at their ends. Each Han character or kana is a token by itself."""
    trimmed = (_without_end_punctuation(token) for token in _TOKEN.findall(_folded(text)))
    return [token for token in trimmed if token]


def characters(text: str) -> str:
    return "".join(_folded(text).split())


def _folded(text: str) -> str:
    """Case, width and the kind of apostrophe are not compared. Accents are."""
    return unicodedata.normalize("NFKC", text).casefold().replace("’", "'")


def _without_end_punctuation(token: str) -> str:
    kept = [index for index, character in enumerate(token) if not unicodedata.category(character).startswith("P")]
    return token[kept[0] : kept[-1] + 1] if kept else ""


def aligned_passages(labels: list[Label], words: list[dict[str, Any]], protocol: Protocol) -> list[Passage]:
    """Joins the labels and words of each place, such as a line that one side has whole and the other in pieces."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    truths = [(label.text, label.polygon) for label in labels if label.polygon is not None and not label.ignore]
    ignored = [label.polygon for label in labels if label.polygon is not None and label.ignore]
    readings = [(word["text"], np.array(word["polygon"])) for word in words]
    true_shapes, read_shapes = (shapes([polygon for _, polygon in side]) for side in (truths, readings))
    read_areas = shapely.area(read_shapes)
    is_dropped = in_ignored_region(overlap_areas(shapes(ignored), read_shapes), read_areas, protocol)

    # A label and a word are of one place where one holds most of the other. Words are numbered after the labels.
    smaller_areas = np.minimum(shapely.area(true_shapes)[:, None], read_areas)
    is_linked = (overlap_areas(true_shapes, read_shapes) > smaller_areas / 2) & ~is_dropped
    label_numbers, word_numbers = np.nonzero(is_linked)
    count = len(truths) + len(readings)
    links = coo_array((np.ones(len(label_numbers)), (label_numbers, len(truths) + word_numbers)), (count, count))
    _, places = connected_components(links, directed=False)

    members: dict[int, tuple[list[Any], list[Any]]] = defaultdict(lambda: ([], []))
    for place, truth in zip(places[: len(truths)], truths, strict=True):
        members[place][0].append(truth)
    for place, reading, dropped in zip(places[len(truths) :], readings, is_dropped, strict=True):
        if not dropped:
            members[place][1].append(reading)
    return [_joined(own_truths, own_readings) for own_truths, own_readings in members.values()]


def _joined(truths: list[tuple[str, np.ndarray]], readings: list[tuple[str, np.ndarray]]) -> Passage:
    """Each side's texts, in order along the first label's reading direction."""
    if len(truths) > 1 or len(readings) > 1:
        box = RotatedBox.around(truths[0][1])
        along, down = axes(box.angle)
        direction = down if box.h > box.w and len(truths[0][0]) > 2 else along  # a column, or a line
        truths, readings = (sorted(side, key=lambda one: one[1].mean(0) @ direction) for side in (truths, readings))
    return " ".join(text for text, _ in truths), " ".join(text for text, _ in readings)
