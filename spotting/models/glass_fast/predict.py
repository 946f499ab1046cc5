"""From an image to words, on any engine.

The detector is at its best on words 25 to 70 pixels high. After a first look at the whole image,
it looks closer at what seemed small, and from further away if anything seemed large.
"""

import cv2
import numpy as np
import shapely

from spotting import outlines
from spotting.geometry import shapes
from spotting.models import Engine
from spotting.models.config import ModelConfig
from spotting.models.glass_fast import close_ups, layout
from spotting.models.glass_fast.outlining import Found, find_outlines
from spotting.models.glass_fast.spelling import Speller
from spotting.resampling import resized
from spotting.results import Word

_TILE, _TILE_MARGIN = 2560, 256
_FIRST_LOOK = 0.9  # most of the time goes here, and the closer look makes up most of what is lost
_LARGE, _DISTANCE = 72.0, 0.4  # a word height in the first look, and how much smaller the distant look is
_LEEWAY = 1.3  # looks measure a word differently, so each also takes words a little outside its own range
_LENGTH_SAY = 0.25  # the power of a word's length when two looks disagree


def predict(engine: Engine, config: ModelConfig, image: np.ndarray, min_score: float) -> list[Word]:
    speller = Speller(engine, config.charset, image)
    search_scale = _FIRST_LOOK * config.search_scale(*image.shape[1::-1])
    searched, scale = _scaled(image, search_scale)
    fields, context = _detect(engine, searched)
    found, closer = find_outlines(fields), close_ups.close_ups(image, fields, scale)
    heights, regions = _heights(found), found.outlines / scale
    own = (
        np.ones(len(regions), bool) if closer is None else (heights >= close_ups.SMALL) | (closer.owner_of(regions) < 0)
    )
    looks = [speller.read(found[own], regions[own], context)]

    if closer is not None:
        fields, context = _detect(engine, closer.picture)
        found = find_outlines(fields)
        regions, own = closer.to_image(found.outlines)
        own &= _heights(found) / close_ups.ZOOM < close_ups.SMALL * _LEEWAY
        looks.append(speller.read(found[own], regions[own], context))
    if (heights > _LARGE).any():
        searched, scale = _scaled(image, search_scale * _DISTANCE)
        fields, context = _detect(engine, searched)
        found = find_outlines(fields)
        found = found[_heights(found) / _DISTANCE > _LARGE / _LEEWAY]
        looks.append(speller.read(found, found.outlines / scale, context))
    return _merged([[word for word in words if word.score >= min_score] for words in looks])


def _scaled(image: np.ndarray, scale: float) -> tuple[np.ndarray, np.ndarray]:
    """The resized image, and its exact scale (x, y)."""
    full_size = np.array(image.shape[1::-1], np.float32)
    size = np.maximum((full_size * scale).round(), 1)
    return resized(image, int(size[0]), int(size[1])), size / full_size


def _heights(found: Found) -> np.ndarray:
    return outlines.sizes(found.outlines)[1]


def _merged(looks: list[list[Word]]) -> list[Word]:
    """Where two looks saw the same place, the surer reading stays, with an edge for a whole word over a part."""
    ranked = [(number, word) for number, words in enumerate(looks) for word in words]
    if sum(map(bool, looks)) < 2:
        return [word for _, word in ranked]
    ranked.sort(key=lambda pair: -pair[1].score * len(pair[1].text) ** _LENGTH_SAY)
    places, kept = shapes([np.array(word.polygon) for _, word in ranked]), np.ones(len(ranked), bool)
    for better, worse in sorted(shapely.STRtree(places).query(places).T.tolist()):
        if better < worse and kept[better] and ranked[better][0] != ranked[worse][0]:
            first, second = places[better], places[worse]
            kept[worse] &= first.intersection(second).area < 0.5 * min(first.area, second.area)
    return [word for (_, word), stays in zip(ranked, kept, strict=True) if stays]


def _detect(engine: Engine, image: np.ndarray) -> list[np.ndarray]:
    """The detector's maps, (h, w, channels). A long image goes in tiles, whose maps are joined: no word is cut."""
    height, width = image.shape[:2]
    axis = int(width > height)
    if (length := image.shape[axis]) <= _TILE or min(height, width) > _TILE:
        right, bottom = (-side % layout.SIZE_MULTIPLE for side in (width, height))
        padded = cv2.copyMakeBorder(image, 0, bottom, 0, right, cv2.BORDER_CONSTANT)
        rows, columns = (-(-side // layout.STRIDE) for side in (height, width))
        return [output[0, :, :rows, :columns].transpose(1, 2, 0) for output in engine.run("detector", padded[None])]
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
