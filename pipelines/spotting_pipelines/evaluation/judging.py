"""What a worker does with its part of a split: it reads or takes the words, judges them, and makes thumbnails."""

import random
from dataclasses import dataclass
from typing import Literal

import numpy as np

from spotting import Spotter
from spotting.data.labels import Label
from spotting.data.scenes import Scene
from spotting.data.shards import Split
from spotting.errors import SpotError
from spotting.evaluation.lexicons import Lexicon
from spotting.evaluation.protocols import Protocol
from spotting.evaluation.report import Thumbnail
from spotting.evaluation.summary import Judged
from spotting.geometry.boxes import transform
from spotting.io import images
from spotting.io.tables import Row

type Rotation = float | Literal["random"]
type Outcomes = list[tuple[Judged, Thumbnail]]


@dataclass(frozen=True)
class Judge:
    """An evaluation's rules. `images` is the size of the whole split."""

    protocol: Protocol
    lexicon: Lexicon
    rotate: Rotation
    lines: bool
    images: int

    def rules(self) -> str:
        rules = [str(self.protocol), str(self.lexicon)]
        if self.rotate:
            rules.append("turned at random" if self.rotate == "random" else f"turned by {self.rotate:g} degrees")
        if self.lines:
            rules.append("by line")
        return ", ".join(rules)

    def model(self, spotter: Spotter, part: Split) -> Outcomes:
        rows = list(part.rows())
        shown: list[tuple[list[Label], Thumbnail]] = []

        def image_of(row: Row) -> np.ndarray:
            """Decoded one at a time, since a part's pixels may not fit in memory."""
            scene = self._scene(row)
            shown.append((scene.labels, Thumbnail.of(scene.image, self.images)))
            return scene.image

        results = spotter.read_many(map(image_of, rows), lines=self.lines)
        words = {row["id"]: result.to_row()["words"] for row, result in zip(rows, results, strict=True)}
        return self._outcomes(rows, shown, words)

    def predictions(self, payload: tuple[Split, dict[str, list[Row]]]) -> Outcomes:
        part, predicted = payload
        rows = list(part.rows())
        shown = [(scene.labels, Thumbnail.of(scene.image, self.images)) for scene in map(self._scene, rows)]
        words = {row["id"]: _on_stored_pixels(predicted.get(row["id"], []), row) for row in rows}
        return self._outcomes(rows, shown, words)

    def _scene(self, row: Row) -> Scene:
        angle = random.Random(row["id"]).uniform(0, 360) if self.rotate == "random" else self.rotate
        scene = Scene.from_row(row)
        return scene.turned(angle) if angle else scene

    def _outcomes(
        self, rows: list[Row], shown: list[tuple[list[Label], Thumbnail]], words: dict[str, list[Row]]
    ) -> Outcomes:
        words = self.lexicon.applied(words)
        return [
            (Judged.of(row["id"], row["source"], labels, words[row["id"]], self.protocol), thumbnail)
            for row, (labels, thumbnail) in zip(rows, shown, strict=True)
        ]


def _on_stored_pixels(words: list[Row], row: Row) -> list[Row]:
    """Predictions refer to the picture that a viewer shows, and a shard's labels to the stored pixels."""
    is_text_alone = row["source"] == "transcripts" or any(label["box"] is None for label in row["words"])
    if is_text_alone:
        return words
    if not all(word["polygon"] for word in words):
        raise SpotError(f"a prediction for {row['id']} has no polygon; these labels have positions, so give it one")
    to_stored = images.viewed_to_stored(row["image"])
    return [word | {"polygon": transform(np.array(word["polygon"]), to_stored).tolist()} for word in words]
