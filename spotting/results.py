"""What reading gives back."""

import io
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from spotting.errors import ImageError, SpotError
from spotting.geometry.boxes import RotatedBox, boxes_around, long_sides
from spotting.geometry.reading_order import into_lines
from spotting.text.scripts import spaced

if TYPE_CHECKING:
    from PIL import Image

    from spotting.io.sources import Source


@dataclass(frozen=True, slots=True)
class Attention:
    """Where MANGO looked for each character: `masks` (characters, h, w), over the `corners` (4, 2) of the image."""

    masks: np.ndarray
    corners: np.ndarray


@dataclass(frozen=True, slots=True)
class Word:
    """A word that was read. `score`, from 0 to 1, is the chance that the text is right."""

    text: str
    score: float
    box: RotatedBox
    polygon: list[list[float]]
    attention: Attention | None = field(default=None, compare=False, repr=False)

    @classmethod
    def at(cls, text: str, score: float, polygon: np.ndarray) -> "Word":
        return cls.many([text], np.array([score]), polygon[None])[0]

    @classmethod
    def many(cls, texts: list[str], scores: np.ndarray, polygons: np.ndarray) -> "list[Word]":
        """From `scores` (N,) and `polygons` (N, points, 2)."""
        boxes, points = (boxes_around(polygons).round(2) + 0.0).tolist(), polygons.astype(np.float64).round(2).tolist()
        return list(map(cls, texts, scores.round(4).tolist(), map(RotatedBox._make, boxes), points))

    def to_row(self) -> dict[str, Any]:
        return {"text": self.text, "score": self.score, "box": self.box._asdict(), "polygon": self.polygon}

    @classmethod
    def from_row(cls, row: dict[str, Any]) -> "Word":
        return cls(row["text"], row["score"], RotatedBox(**row["box"]), row["polygon"])


@dataclass(frozen=True, slots=True)
class Region:
    """Text that was found but could not be read."""

    box: RotatedBox
    polygon: list[list[float]]

    def to_row(self) -> dict[str, Any]:
        return {"box": self.box._asdict(), "polygon": self.polygon}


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
    unread: list[Region] = field(default_factory=list)
    image_token: str | None = field(default=None, compare=False, repr=False)

    def draw(self, image: "Source | None" = None, *, attention: bool = False) -> "Image.Image":
        """The image with its words outlined, unread text in grey, and with MANGO's character attention if asked.

        `image` is needed only for one that was given without a path, and is not among the latest few.
        """
        from spotting.io import drawing, sources

        if self.error:
            raise ImageError(self.error)
        if image is None and (image := self.path or sources.kept(self.image_token)) is None:
            raise SpotError("the image is no longer in memory; pass it to draw")
        pixels = sources.pixels(image)
        unread = [Word("", 0.0, region.box, region.polygon) for region in self.unread]
        maps = [(word.attention.masks, word.attention.corners) for word in self.words if attention and word.attention]
        return drawing.draw(drawing.with_attention(pixels, maps) if maps else pixels, [*unread, *self.words])

    def _repr_jpeg_(self) -> bytes | None:
        """A notebook shows this."""
        with suppress(SpotError):
            (picture := self.draw()).thumbnail((1280, 1280))
            picture.save(buffer := io.BytesIO(), "JPEG", quality=90)
            return buffer.getvalue()
        return None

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
            "unread": [region.to_row() for region in self.unread],
        }


def arranged(found: list[Word], as_lines: bool) -> dict[str, Any]:
    """A result's `words`, `text` and `unread`, from a model's words in any order. One with no text was not read."""
    lines = into_lines([word for word in found if word.text])
    return {
        "words": list(map(joined, lines)) if as_lines else [word for line in lines for word in line],
        "text": "\n".join(spaced(word.text for word in line) for line in lines),
        "unread": [Region(word.box, word.polygon) for word in found if not word.text],
    }


def joined(line: list[Word]) -> Word:
    """A line as one word, for line-level labels. Its polygon runs along the words' tops and back under them."""
    if len(line) == 1:
        return line[0]
    tops, bottoms = zip(*(long_sides(np.array(word.polygon)) for word in line), strict=True)
    polygon = np.concatenate([*tops, np.concatenate(bottoms)[::-1]])
    score = np.average([word.score for word in line], weights=[len(word.text) for word in line])
    return Word.at(spaced(word.text for word in line), float(score), polygon)
