"""GLASS as in its paper: a rotated Mask R-CNN, a local crop network, interleaved fusion and an attention decoder."""

from typing import TYPE_CHECKING

import cv2
import numpy as np

from spotting.data.scenes import Scene
from spotting.geometry import outlines
from spotting.geometry.boxes import RotatedBox, axes, upright
from spotting.geometry.resampling import Picture, padded, resized
from spotting.models import Batch, Engine, ctc
from spotting.models.config import ModelConfig
from spotting.models.word_targets import owners_of
from spotting.options import Options
from spotting.results import Word

if TYPE_CHECKING:
    from spotting.models.network import Network

_SIZE_MULTIPLE = 32


class GlassR50:
    def __init__(self, config: ModelConfig) -> None:
        self._config = config

    def targets(self, scenes: list[Scene], rng: np.random.Generator) -> Batch:
        """`ignored` (B, H/4, W/4), and `words.*` for every word. Those whose text cannot be learned have length -1."""
        ignored, words = np.zeros((len(scenes), *np.array(scenes[0].image.shape[:2]) // 4), np.uint8), []
        for scene, canvas in zip(scenes, ignored, strict=True):
            regions, is_whole = scene.outlines(), scene.whole_words()
            centres = regions.mean((1, 2))
            counts = ~scene.ignored() & ((centres >= 0) & (centres < scene.image.shape[1::-1])).all(1)
            for polygon in outlines.to_polygons(regions[~counts]):
                cv2.fillPoly(canvas, [(polygon / 4).astype(np.int32)], 1)
            words.append([(scene.labels[at].text * int(is_whole[at]), regions[at]) for at in np.flatnonzero(counts)])
        texts = [text for own in words for text, _ in own]
        regions = np.array([region for own in words for _, region in own], np.float32).reshape(-1, 2, outlines.RIBS, 2)
        classes, lengths = ctc.encode(texts, self._config.charset)
        return {
            "ignored": ignored > 0,
            "words.boxes": _boxes(list(outlines.to_polygons(regions))),
            "words.outlines": regions,
            "words.owners": owners_of(words),
            "words.classes": classes,
            "words.lengths": np.where((lengths > 0) & (lengths <= self._config.max_length), lengths, -1),
        }

    def network(self) -> "Network":
        from spotting.models.glass_r50.network import GlassR50Network

        return GlassR50Network(self._config)

    def longest_text(self, aspect: float) -> int:
        return self._config.max_length

    def predict(
        self, engine: Engine, image: Picture, options: Options, true_polygons: list[np.ndarray] | None = None
    ) -> list[Word]:
        """With `true_polygons`, their boxes are read in place of the detector's, as in the paper's table 6."""
        size, charset = np.array(image.shape[1::-1]), self._config.charset
        if options.cropped:
            true_polygons = [upright((0, 0), size)]
        scale = options.size / size.max() if options.size else self._config.search_scale(*size.tolist())
        small = np.maximum((size * scale).round().astype(int), 1)
        picture = padded(resized(image, *small.tolist()), _SIZE_MULTIPLE)
        given = [] if true_polygons is None else [_boxes([polygon * small / size for polygon in true_polygons])]
        boxes, scores, masks, probabilities = engine.run("read", picture[None], *given)
        if not len(boxes):
            return []
        texts, confidence = ctc.until_end(options.restricted(probabilities, charset), charset)
        words = [
            Word.at(text.strip(), float(score), mask_polygon(mask, RotatedBox(*box.tolist())) * size / small)
            for text, score, mask, box in zip(texts, confidence * scores, masks, boxes, strict=True)
        ]
        return [word for word in words if word.text and options.keeps(word)]


def _boxes(polygons: list[np.ndarray]) -> np.ndarray:
    boxes = np.array([RotatedBox.around(polygon) for polygon in polygons], np.float32).reshape(-1, 5)
    boxes[:, 2:4] = np.maximum(boxes[:, 2:4], 1)
    return boxes


def mask_polygon(mask: np.ndarray, box: RotatedBox) -> np.ndarray:
    """The top and bottom edges of the mask's largest piece. A piece that fills its box, or none, gives the box."""
    count, labels, stats, _ = cv2.connectedComponentsWithStats((mask > 0.5).view(np.uint8))
    if count < 2 or not 0.1 < stats[1:, cv2.CC_STAT_AREA].max() / mask.size < 0.9:
        return box.corners()
    largest = 1 + stats[1:, cv2.CC_STAT_AREA].argmax()
    left, _, width, _, _ = stats[largest]
    x = np.linspace(left, left + width, outlines.RIBS)
    # A mask's corners are rounded, so its ends are measured a little inside.
    inset = width // 14
    columns = (labels == largest)[:, x.astype(int).clip(left + inset, left + width - 1 - inset)]
    top, bottom = columns.argmax(0), len(mask) - columns[::-1].argmax(0)
    polygon = np.concatenate([np.stack([x, top], 1), np.stack([x, bottom], 1)[::-1]]) / len(mask) - 0.5
    return (polygon * (box.w, box.h)) @ axes(box.angle) + (box.cx, box.cy)
