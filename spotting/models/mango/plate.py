"""MANGO with S = 1: one string from a whole image, with no centre lines.

The one cell's instance attention runs on a small copy of the image. Fine features cost ten times as much for each
pixel, so they are computed only where it attends, in a window of fixed size.
"""

from dataclasses import replace
from typing import TYPE_CHECKING

import cv2
import numpy as np

from spotting.data.labels import Label
from spotting.data.scenes import Scene
from spotting.geometry import outlines
from spotting.geometry.boxes import upright
from spotting.geometry.resampling import Picture, padded, resized, straightened
from spotting.models import Batch, Engine, ctc
from spotting.models.config import ModelConfig
from spotting.models.dense.layout import CELL, SIZE_MULTIPLE
from spotting.models.mango.windows import Windows, stride_of
from spotting.models.word_targets import word_targets
from spotting.options import Options
from spotting.results import Attention, Word

if TYPE_CHECKING:
    from spotting.models.network import Network

COARSE = 256  # the longer side of the small copy
WINDOW, _STRING = np.array([144, 56]), np.array([108, 46])  # the window, and what of it the string may fill
_PEAKS, _SURE = 3, 0.1  # where a reading scores less, the next peak of the attention is tried
STRIDE = stride_of("mango-plate")


class MangoPlate:
    def __init__(self, config: ModelConfig) -> None:
        self._config = config

    def targets(self, scenes: list[Scene], rng: np.random.Generator) -> Batch:
        """`words.*` has the scenes that hold one string or none. `coarse` has the small copies of all."""
        usable = [index for index, scene in enumerate(scenes) if len(scene.labels) < 2 and not scene.ignored().any()]
        labels = [next(iter(scenes[index].labels), Label("", None)) for index in usable]
        words = word_targets(labels, np.array(usable, np.int64), self._config.charset, self._config.max_length)
        return words | {"coarse": np.stack([resized(scene.image, COARSE, COARSE) for scene in scenes])}

    def network(self) -> "Network":
        from spotting.models.mango.plate_network import PlateNetwork

        return PlateNetwork(self._config)

    def longest_text(self, aspect: float) -> int:
        return self._config.max_length

    def predict(self, engine: Engine, image: Picture, options: Options) -> list[Word]:
        size = np.array(image.shape[1::-1])
        small = np.maximum(size * (options.size or COARSE) // size.max(), 1)
        coarse = padded(resized(image, *small.tolist()), SIZE_MULTIPLE)
        logits, words = engine.run("locator", coarse[None])[0][0].copy(), []
        for _ in range(_PEAKS):
            box = attended_box(logits)
            if (word := self._read(engine, image, box[None] * size / small, options)).text:
                words.append(word)
                if word.score > _SURE:
                    break
            # Suppress this peak and its surroundings.
            centre, extent = box
            left, top = np.maximum(centre - extent, 0).astype(int) // CELL
            right, bottom = (centre + extent + CELL).astype(int) // CELL
            logits[top:bottom, left:right] = -np.inf
        best = max(words, key=lambda word: word.score, default=None)
        return [best] if best and options.keeps(best) else []

    def _read(self, engine: Engine, image: Picture, boxes: np.ndarray, options: Options) -> Word:
        corners, regions = windows_on(boxes)
        pictures = straightened(image, outlines.from_polygons(list(corners)), *WINDOW[::-1].tolist())
        features, windows = engine.run("glyphs", pictures)[0][0], Windows.around(regions, STRIDE, WINDOW // STRIDE)
        inputs = windows.reader_inputs(features, regions, WINDOW[None, None] / 2, np.zeros((1, 2), np.int64))
        probabilities, masks = engine.run("reader", *inputs)
        [text], [score] = ctc.until_end(
            options.restricted(probabilities[0], self._config.charset), self._config.charset
        )
        width, height = windows.sizes[0]
        attended = corners[0, 0] + windows.corners()[0] * (corners[0, 2] - corners[0, 0]) / WINDOW
        word = Word.at(text, float(score), upright((0, 0), image.shape[1::-1]))
        return replace(word, attention=Attention(masks[0, : len(text), :height, :width].copy(), attended))


def attended_box(logits: np.ndarray) -> np.ndarray:
    """(2, 2): the centre and size, in pixels, of the attention around the peak of `logits` (h, w)."""
    peak = np.unravel_index(logits.argmax(), logits.shape)
    chances = 1 / (1 + np.exp(-logits.astype(np.float64).clip(-30, 30)))
    labels = cv2.connectedComponents((chances >= 0.25 * chances[peak]).view(np.uint8))[1]
    rows, columns = np.nonzero(labels == labels[peak])
    points, weights = np.stack([columns, rows], 1) + 0.5, chances[rows, columns]
    centre = np.average(points, 0, weights)
    return np.stack([centre, np.sqrt(12 * np.average((points - centre) ** 2, 0, weights) + 1)]) * CELL


def windows_on(boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For `boxes` (N, 2, 2): each window's corners (N, 4, 2), and the box as an outline within its window."""
    centres, sizes = boxes[:, 0], np.maximum(boxes[:, 1], 1)
    zoom = (_STRING / sizes).min(1, keepdims=True)
    within = upright((WINDOW - sizes * zoom) / 2, (WINDOW + sizes * zoom) / 2)
    return upright(centres - WINDOW / zoom / 2, centres + WINDOW / zoom / 2), outlines.from_polygons(list(within))
