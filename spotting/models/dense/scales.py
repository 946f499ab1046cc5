"""Where the detector looks, on any engine.

The detector is at its best on words 25 to 70 pixels high. After a first look at the whole image,
it looks closer at what seemed small, and from further away if anything seemed large.
"""

from dataclasses import dataclass

import numpy as np
import shapely

from spotting.geometry import outlines
from spotting.geometry.boxes import shapes
from spotting.geometry.resampling import Picture, assembled, padded, resized
from spotting.models import Engine
from spotting.models.config import ModelConfig
from spotting.models.dense import close_ups, layout
from spotting.models.dense.outlining import Found, find_outlines
from spotting.options import Options
from spotting.results import Word

_TILE, _TILE_MARGIN = 2560, 256
_FIRST_LOOK = 0.9  # most of the time goes here, and the closer look makes up most of what is lost
_LARGE, _DISTANCE = 72.0, 0.4  # a word height in the first look, and how much smaller the distant look is
_LEEWAY = 1.3  # looks measure a word differently, so each also takes words a little outside its own range
_LENGTH_SAY = 0.25  # the power of a word's length when two looks disagree


@dataclass(frozen=True, slots=True)
class Look:
    """A picture made from the image, the detector's features of it, and the words to read there."""

    picture: Picture
    features: Picture  # (h, w, channels)
    found: Found  # in the picture
    regions: np.ndarray  # the same outlines, in the image


def first_look(engine: Engine, config: ModelConfig, image: Picture, options: Options) -> tuple[Look, np.ndarray]:
    """The look at the whole image, and the detector's fields."""
    height, width = image.shape[:2]
    scale = options.size / max(width, height) if options.size else _FIRST_LOOK * config.search_scale(width, height)
    return look_at(engine, image, scale)


def all_looks(engine: Engine, image: Picture, first: Look, fields: np.ndarray) -> list[Look]:
    """The first look and those that it calls for, each with the words that it answers for."""
    scale = _scale_of(first.picture, image)
    closer, heights = close_ups.close_ups(image, fields, scale), _heights(first.found)
    own = np.ones(len(heights), bool)
    if closer is not None:
        own = (heights >= close_ups.SMALL) | (closer.owner_of(first.regions) < 0)
    looks = _kept(first, own)

    if closer is not None:
        fields, features = _detect(engine, closer.picture)
        found = find_outlines(fields)
        regions, own = closer.to_image(found.outlines)
        own &= _heights(found) / close_ups.ZOOM < close_ups.SMALL * _LEEWAY
        looks += _kept(Look(closer.picture, features, found, regions), own)
    if (heights > _LARGE).any():
        distant, _ = look_at(engine, image, float(scale.mean()) * _DISTANCE, first.picture)
        looks += _kept(distant, _heights(distant.found) / _DISTANCE > _LARGE / _LEEWAY)
    return looks


def _kept(look: Look, own: np.ndarray) -> list[Look]:
    """With a copy of the features, since the engine reuses its outputs."""
    return [Look(look.picture, look.features * 1, look.found[own], look.regions[own])] if own.any() else []


def look_at(engine: Engine, image: Picture, scale: float, copy: Picture | None = None) -> tuple[Look, np.ndarray]:
    """A smaller `copy` of the image saves time."""
    picture = resized(image if copy is None else copy, *(max(1, round(side * scale)) for side in image.shape[1::-1]))
    fields, features = _detect(engine, picture)
    found = find_outlines(fields)
    return Look(picture, features, found, found.outlines / _scale_of(picture, image)), fields


def _scale_of(picture: Picture, image: Picture) -> np.ndarray:
    """(x, y)."""
    return np.divide(picture.shape[1::-1], image.shape[1::-1], dtype=np.float32)


def _heights(found: Found) -> np.ndarray:
    return outlines.sizes(found.outlines)[1]


def merged(looks: list[list[Word]]) -> list[Word]:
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


def _detect(engine: Engine, picture: Picture) -> list[Picture]:
    """The detector's maps, (h, w, channels). A long picture goes in tiles, whose maps are joined: no word is cut."""
    height, width = picture.shape[:2]
    axis = int(width > height)
    if (length := picture.shape[axis]) <= _TILE or min(height, width) > _TILE:
        whole = padded(picture, layout.SIZE_MULTIPLE)
        maps = [part[0].swapaxes(0, 1).swapaxes(1, 2) for part in engine.run("detector", whole[None])]
        strides = [len(whole) // len(part) for part in maps]
        return [part[: -(-height // stride), : -(-width // stride)] for part, stride in zip(maps, strides, strict=True)]
    joined: list[Picture] = []
    for start in range(0, length, step := _TILE - 2 * _TILE_MARGIN):
        before = min(start, _TILE_MARGIN)
        tile = picture[_along(axis, start - before, start + step + _TILE_MARGIN)]
        for number, part in enumerate(_detect(engine, tile)):
            stride = round(tile.shape[axis] / part.shape[axis])
            if not start:
                joined.append(assembled(-(-width // stride), -(-height // stride), [(0, 0, part[:1, :1])]))
            own = part[_along(axis, before // stride, (before + step) // stride)]
            joined[number][_along(axis, start // stride, (start + step) // stride)] = own
    return joined


def _along(axis: int, start: int, stop: int) -> tuple[slice, ...]:
    return (slice(None),) * axis + (slice(start, stop),)
