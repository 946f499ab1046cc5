"""The words of a batch that a recogniser can learn from."""

import numpy as np

from spotting.data.labels import Label
from spotting.data.scenes import Scene
from spotting.geometry import outlines
from spotting.geometry.boxes import upright
from spotting.models import Batch, ctc
from spotting.text.scripts import STACKED_MARK
from spotting.text.shapes import to_shapes

SMALLEST_READ = 7  # pixels high; smaller words are only found


def is_stacked(label: Label) -> bool:
    """Whether its characters stand upright in a column, and so lie across the word's direction."""
    if label.chars is None or label.polygon is None or len(label.polygon) > 4 or len(label.chars) < 2:
        return False
    own, word = label.chars[0, 1] - label.chars[0, 0], label.polygon[1] - label.polygon[0]
    return bool(abs(own @ word) < 0.7 * np.linalg.norm(own) * np.linalg.norm(word))


def reading_of(label: Label, charset: str) -> str:
    """What a reader with these classes should give for the label's outline, laid straight."""
    return STACKED_MARK * len(label.text) if is_stacked(label) else to_shapes(label.text, charset)


def words_to_read(scenes: list[Scene], rng: np.random.Generator, most: int) -> tuple[list[Label], np.ndarray]:
    """Whole, legible words and some places without text, and the scene of each.

    A scene gives `most` words at most, so that a page in one font does not fill the batch.
    """
    chosen = []
    for scene in scenes:
        is_large_enough = outlines.sizes(scene.outlines())[1] >= SMALLEST_READ
        legible = rng.permutation(np.flatnonzero(~scene.ignored() & scene.whole_words() & is_large_enough))[:most]
        blanks = _blank_places(scene.outlines(), scene.image.shape[1::-1], rng)
        chosen.append([*(scene.labels[index] for index in legible), *(Label("", place) for place in blanks)])
    return [label for labels in chosen for label in labels], owners_of(chosen)


def word_targets(labels: list[Label], owners: np.ndarray, charset: str, longest: float = np.inf) -> Batch:
    """`words.*` for the N words that fit the charset and the length: outlines, owners, classes, lengths, caseless,
    and chars, (N, longest text, 4, 2), which is NaN where characters have no boxes.
    """
    classes, lengths = ctc.encode([reading_of(label, charset) for label in labels], charset)
    known = (lengths >= 0) & (lengths <= longest)
    classes = classes[known, : max(1, lengths[known].max(initial=0))]
    labels = [label for label, fits in zip(labels, known, strict=True) if fits]
    chars = np.full((*classes.shape, 4, 2), np.nan, np.float32)
    for row, label in zip(chars, labels, strict=True):
        if label.chars is not None and len(label.chars) == len(label.text) <= len(row):
            row[: len(label.text)] = label.chars
    nowhere = np.full((4, 2), np.nan)
    regions = outlines.from_polygons([nowhere if label.polygon is None else label.polygon for label in labels])
    parts = {
        "outlines": regions,
        "owners": owners[known],
        "classes": classes,
        "lengths": lengths[known],
        "caseless": np.array([label.caseless for label in labels], bool),
        "chars": chars,
    }
    return {f"words.{name}": part for name, part in parts.items()}


def owners_of(groups: list) -> np.ndarray:
    return np.repeat(np.arange(len(groups)), [len(group) for group in groups])


def _blank_places(words: np.ndarray, size: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    """Up to one word-shaped place that touches no word. The reader learns to read nothing there."""
    extent = np.exp(rng.uniform(2.5, 4.2)) * np.array([rng.uniform(0.8, 5), 1])
    low = rng.random((8 * (rng.random() < 0.6 or not len(words)), 1, 2)) * np.maximum(np.array(size) - extent, 0)
    apart = ((low > words.max((1, 2))) | (low + extent < words.min((1, 2)))).any(2).all(1)
    return upright(low[apart][:1, 0], low[apart][:1, 0] + extent)
