"""What reading gives back."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from spotting.geometry import RotatedBox


@dataclass(frozen=True, slots=True)
class Word:
    """A word that was read. `score`, from 0 to 1, rises with the chance that the text is right."""

    text: str
    score: float
    box: RotatedBox
    polygon: list[list[float]]

    @classmethod
    def at(cls, text: str, score: float, polygon: np.ndarray) -> "Word":
        box = RotatedBox(*(round(value, 2) + 0.0 for value in RotatedBox.around(polygon)))
        return cls(text, round(score, 4), box, polygon.astype(np.float64).round(2).tolist())

    def to_row(self) -> dict[str, Any]:
        return {"text": self.text, "score": self.score, "box": self.box._asdict(), "polygon": self.polygon}

    @classmethod
    def from_row(cls, row: dict[str, Any]) -> "Word":
        return cls(row["text"], row["score"], RotatedBox(**row["box"]), row["polygon"])


@dataclass(frozen=True, slots=True)
class Result:
    """One image's words in reading order, or the `error` that kept it from being read."""

    path: str | None
    model: str
    version: str | None = None
    width: int | None = None
    height: int | None = None
    words: list[Word] = field(default_factory=list)
    text: str = ""
    error: str | None = None

    def to_row(self) -> dict[str, Any]:
        """A row of the result table, ready for JSON."""
        return {
            "path": self.path,
            "version": self.version,
            "width": self.width,
            "height": self.height,
            "words": [word.to_row() for word in self.words],
            "text": self.text,
            "model": self.model,
            "error": self.error,
        }
