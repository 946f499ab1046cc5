"""From an image to words, on any engine."""

from dataclasses import dataclass

import cv2
import numpy as np

from spotting import outlines
from spotting.models import Engine, ctc
from spotting.models.config import ModelConfig
from spotting.models.glass_fast import layout
from spotting.models.glass_fast.outlining import Found, find_outlines
from spotting.resampling import resized, straightened
from spotting.results import Word

_TILE, _TILE_MARGIN = 2560, 256
_MAX_CROPS = 32  # of the base width, in one call of the reader
_SURE_OF_DIRECTION = 3.0


@dataclass(frozen=True, slots=True)
class _View:
    """The full-size image, and the detector's features at `scale` (x, y) times that size."""

    image: np.ndarray
    context: np.ndarray
    scale: np.ndarray


def predict(engine: Engine, config: ModelConfig, image: np.ndarray, min_score: float) -> list[Word]:
    height, width = image.shape[:2]
    return _spot(engine, config, image, config.search_scale(width, height), min_score)


def _spot(engine: Engine, config: ModelConfig, image: np.ndarray, scale: float, min_score: float) -> list[Word]:
    full_size = np.array(image.shape[1::-1], np.float32)
    size = np.maximum((full_size * scale).round(), 1)
    fields, context = _detect(engine, resized(image, int(size[0]), int(size[1])))
    found, view = find_outlines(fields), _View(image, context, size / full_size)
    return _read(engine, config.charset, view, found, min_score)


def _detect(engine: Engine, image: np.ndarray) -> list[np.ndarray]:
    """The detector's maps. A long image goes in overlapping tiles whose maps are joined, so each word is found once."""
    height, width = image.shape[:2]
    axis = int(width > height)
    if (length := image.shape[axis]) <= _TILE or min(height, width) > _TILE:
        right, bottom = (-side % layout.SIZE_MULTIPLE for side in (width, height))
        padded = cv2.copyMakeBorder(image, 0, bottom, 0, right, cv2.BORDER_CONSTANT)
        rows, columns = (-(-side // layout.STRIDE) for side in (height, width))
        return [output[0, :rows, :columns] for output in engine.run("detector", padded[None])]
    pieces, step = [], _TILE - 2 * _TILE_MARGIN
    for start in range(0, length, step):
        before = min(start, _TILE_MARGIN)
        maps = _detect(engine, _cut(image, axis, start - before, start + step + _TILE_MARGIN))
        pieces.append(
            [_cut(part, axis, before // layout.STRIDE, (before + step) // layout.STRIDE).copy() for part in maps]
        )
    return [np.concatenate(parts, axis) for parts in zip(*pieces, strict=True)]


def _cut(array: np.ndarray, axis: int, start: int, stop: int) -> np.ndarray:
    return array[:, start:stop] if axis else array[start:stop]


def _read(engine: Engine, charset: str, view: _View, found: Found, min_score: float) -> list[Word]:
    regions = found.outlines / view.scale
    texts, sureness, upside_down = _spell(engine, charset, view, regions)
    # The detector sees the word's surroundings and the reader its letters. Where they are not sure, try both ways.
    belief = found.certainty - upside_down
    doubtful = np.flatnonzero(belief < _SURE_OF_DIRECTION)
    other_texts, other_sureness, other_upside_down = _spell(engine, charset, view, outlines.turned(regions[doubtful]))
    for index, text, sure, wrong_way in zip(doubtful, other_texts, other_sureness, other_upside_down, strict=True):
        evidence = found.certainty[index] + (wrong_way - upside_down[index]) / 2
        if evidence + np.log((sureness[index] + 0.01) / (sure + 0.01)) < 0:
            texts[index], sureness[index], regions[index] = text, sure, outlines.turned(regions[[index]])[0]
    scores = sureness * found.scores
    polygons = outlines.to_polygons(regions)
    corners = [0, outlines.RIBS - 1, outlines.RIBS, -1]
    return [
        Word.at(text.strip(), score, polygon if curved else polygon[corners])
        for text, score, polygon, curved in zip(texts, scores.tolist(), polygons, found.curved, strict=True)
        if text.strip() and score >= min_score
    ]


def _spell(engine: Engine, charset: str, view: _View, regions: np.ndarray) -> tuple[list[str], np.ndarray, np.ndarray]:
    """Each region's text, how sure that is, and the logit that the region is upside down."""
    texts, sureness, upside_down = np.empty(len(regions), object), np.empty(len(regions)), np.empty(len(regions))
    if not len(regions):
        return [], sureness, upside_down
    spans, regions = layout.spans(regions), outlines.grown(regions, layout.CROP_MARGINS)
    for span in np.unique(spans).tolist():
        alike, width = np.flatnonzero(spans == span), span * layout.CROP_WIDTH
        for group in np.array_split(alike, -(-len(alike) * span // _MAX_CROPS)):
            crops = straightened(view.image, regions[group], layout.CROP_HEIGHT, width)
            in_context = regions[group] * view.scale / layout.STRIDE
            context = straightened(view.context, in_context, layout.CONTEXT_HEIGHT, width // layout.STEP)
            probabilities, upside_down[group] = engine.run("reader", crops, context)
            texts[group], sureness[group] = ctc.decode(probabilities, charset)
    return texts.tolist(), sureness, upside_down
