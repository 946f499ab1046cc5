"""From each image's verdicts to a benchmark's figures."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np
import shapely

from spotting.data.labels import Label
from spotting.data.labels.ccpd import subset_of
from spotting.evaluation.metrics import Tally, Verdict, judge, tally
from spotting.evaluation.protocols import Protocol, for_word_spotting
from spotting.evaluation.text_metrics import TextTally, aligned_passages
from spotting.geometry.boxes import RotatedBox, shapes

OUTCOMES = ("right", "misread", "missed", "false")
_ANGLE_STEP = 30


@dataclass(frozen=True, slots=True)
class Judged:
    """One image's outcome."""

    id: str
    verdicts: list[Verdict]
    spotting: Tally
    text: TextTally
    string_is_right: bool | None
    """For an image that holds one string: a CCPD plate, or a label with no position."""
    passage: tuple[str, str] | None
    """The true text and the text that was read, where the labels have no positions."""

    @classmethod
    def of(cls, id: str, source: str, labels: list[Label], words: list[dict[str, Any]], protocol: Protocol) -> "Judged":
        is_placed = source != "transcripts" and all(label.polygon is not None for label in labels)
        is_one_string = len(labels) == 1 and source != "transcripts" and (source == "ccpd" or not is_placed)
        is_right = _string_is_right(labels[0], words) if is_one_string and not labels[0].ignore else None
        if is_placed:
            spotting = tally([for_word_spotting(label) for label in labels], words, protocol)
            text = TextTally.of(aligned_passages(labels, words, protocol))
            return cls(id, judge(labels, words, protocol), spotting, text, is_right, None)
        if any(label.ignore and label.polygon is None for label in labels):
            return cls(id, [], Tally(), TextTally(), None, None)  # Any word could be the ignored one.
        truth = " ".join(label.text for label in labels if not label.ignore)
        passage = truth, " ".join(word["text"] for word in words)
        return cls(id, [], Tally(), TextTally.of([passage]), is_right, passage)

    @property
    def outcomes(self) -> dict[str, int]:
        """Of its words or, where they have no positions, of its one string or its tokens."""
        if self.passage is None:
            return _counted(self.verdicts)
        if self.string_is_right is not None:
            return {"right" if self.string_is_right else "misread": 1}
        return self.text.tokens.outcomes()

    @property
    def mistakes(self) -> int:
        wrong = sum(count for outcome, count in self.outcomes.items() if outcome != "right")
        return max(wrong, int(self.string_is_right is False))


def _counted(verdicts: list[Verdict]) -> dict[str, int]:
    counts = Counter[str](verdict.outcome for verdict in verdicts)
    return {outcome: counts[outcome] for outcome in OUTCOMES}


def _string_is_right(label: Label, words: list[dict[str, Any]]) -> bool:
    """Other text in such a picture is unlabelled, so the answer is the surest word, or all of them."""
    surest = max(words, key=lambda word: word.get("score") or 0, default={"text": ""})
    answers = [surest["text"]]
    if label.polygon is None:
        answers.append("".join(word["text"] for word in words))
    return _squeezed(label.text) in map(_squeezed, answers)


def _squeezed(text: str) -> str:
    return "".join(text.upper().split())


def summarise(images: list[Judged]) -> dict[str, Any]:
    verdicts = [verdict for image in images for verdict in image.verdicts]
    counts = Tally.of(verdicts)
    spotting = sum((image.spotting for image in images), Tally())
    text = sum((image.text for image in images), TextTally())
    return {
        "images": len(images),
        "truths": counts.truths,
        **counts.scores(),
        "word_spotting": spotting.scores()["end_to_end"],
        "text": text.scores(),
        "outcomes": _counted(verdicts),
        "by_size": _by_size(verdicts),
        "by_angle": _by_angle(verdicts),
        "strings": _strings(images),
    }


def _row(name: str, verdicts: list[Verdict]) -> dict[str, Any]:
    counts = Tally.of(verdicts)
    return {"group": name, "truths": counts.truths, **{task: row["hmean"] for task, row in counts.scores().items()}}


def _by_size(verdicts: list[Verdict]) -> list[dict[str, Any]]:
    """Four groups with equally many truths, by the square root of the area, as in GLASS's table 5."""
    sizes = np.sqrt(shapely.area(shapes([verdict.polygon for verdict in verdicts])))
    true_sizes = sizes[[verdict.outcome != "false" for verdict in verdicts]]
    if not len(true_sizes):
        return []
    edges = np.quantile(true_sizes, (0.25, 0.5, 0.75))
    names = [f"{size} to {edge:.0f} px" for size, edge in zip("SML", edges, strict=True)] + ["XL"]
    groups = np.searchsorted(edges, sizes)
    return [_row(name, [verdicts[index] for index in np.flatnonzero(groups == at)]) for at, name in enumerate(names)]


def _by_angle(verdicts: list[Verdict]) -> list[dict[str, Any]]:
    groups = defaultdict(list)
    for verdict in verdicts:
        angle = RotatedBox.around(verdict.polygon).angle if len(verdict.polygon) > 3 else 0
        nearest = round(angle / _ANGLE_STEP) * _ANGLE_STEP
        groups[180 if nearest == -180 else nearest].append(verdict)
    return [_row(f"{angle}°", groups[angle]) for angle in sorted(groups)]


def _strings(images: list[Judged]) -> list[dict[str, Any]]:
    """The share of whole strings that are right: over all, and for each CCPD subset."""
    groups = defaultdict(list)
    for image in images:
        if image.string_is_right is not None:
            for name in filter(None, ("all", subset_of(image.id))):
                groups[name].append(image.string_is_right)
    return [
        {"group": name, "images": len(rights), "accuracy": round(100 * sum(rights) / len(rights), 2)}
        for name, rights in sorted(groups.items())
    ]
