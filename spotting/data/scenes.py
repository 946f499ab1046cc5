"""An image with its labels, and its row in a shard."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from spotting.data.labels import Label
from spotting.geometry import outlines
from spotting.geometry.resampling import turned
from spotting.io import images

_FEWEST_TO_TELL_CASE = 60


@dataclass(slots=True)
class Scene:
    image: np.ndarray  # (height, width, 3) RGB
    labels: list[Label]

    def outlines(self) -> np.ndarray:
        return outlines.from_polygons([label.polygon for label in self.labels if label.polygon is not None])

    def ignored(self) -> np.ndarray:
        return np.array([label.ignore for label in self.labels], bool)

    def with_case_marked(self) -> "Scene":
        """Much text, all in capitals, was probably typed without regard to case."""
        text = "".join(label.text for label in self.labels if label.chars is None)
        if not text.isupper() or len(text) < _FEWEST_TO_TELL_CASE:
            return self
        return Scene(self.image, [replace(label, caseless=True) for label in self.labels])

    def whole_words(self) -> np.ndarray:
        """(words,): whether each word lies inside the image, but for a sliver."""
        inner = outlines.grown(self.outlines(), np.full(4, -0.15))
        return np.asarray(((inner >= 0) & (inner <= self.image.shape[1::-1])).all((1, 2, 3)))

    def with_cut_words_ignored(self) -> "Scene":
        marked = zip(self.labels, self.whole_words().tolist(), strict=True)
        return Scene(self.image, [replace(label, ignore=label.ignore or not whole) for label, whole in marked])

    def turned(self, angle: float) -> "Scene":
        """Turned counter-clockwise, on a canvas that grows so that nothing is cut."""
        image, matrix = turned(self.image, angle)
        return Scene(image, [label.mapped(matrix) for label in self.labels])

    @classmethod
    def from_row(cls, row: dict[str, Any]) -> "Scene":
        """Labels in a shard refer to the stored pixels."""
        return cls(images.decode(row["image"], as_stored=True), [Label.from_row(word) for word in row["words"]])


def shard_row(
    id: str, source: str, split: str, image: bytes, labels: list[Label], size: tuple[int, int]
) -> dict[str, Any]:
    width, height = size
    words = [label.to_row() for label in labels]
    return {
        "id": id,
        "source": source,
        "split": split,
        "image": image,
        "width": width,
        "height": height,
        "words": words,
    }
