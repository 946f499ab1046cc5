"""Where the detector searches, and at what size, on any engine.

The detector is at its best on words 25 to 70 pixels high. A coarse view of the whole image tells where text is and
how high, even where it is too small to outline. What seemed small is then viewed closer, and what seemed large
from further away.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain, compress
from typing import Any

import numpy as np
import shapely

from spotting.geometry import outlines
from spotting.geometry.boxes import shapes
from spotting.geometry.resampling import Picture, assembled, padded, resized
from spotting.models import Engine
from spotting.models.config import ModelConfig
from spotting.models.dense import layout
from spotting.models.dense.close_ups import LEEWAY, CloseUps, is_drawn
from spotting.models.dense.fine_patterns import without_fine_patterns
from spotting.models.dense.outlining import Found, find_outlines
from spotting.models.scores import LONGEST_WORD
from spotting.models.word_targets import owners_of
from spotting.options import Options
from spotting.results import Word

_TILE, _TILE_MARGIN = 2560, 256
_COARSE_VIEW, _COARSE_PIXELS = 0.9, 400_000  # the scale for a small image, and up to what size of view
_LEAST_SCALE = 0.25  # at which the smallest legible text still leaves a hint
_SCREEN_SCALE, _SCREEN_PIXELS = 0.5, 3_700_000  # at which a lone small word on a 5K screen does
_PHOTOGRAPH_SCALE = 0.3  # at which the least that a camera resolves does
_LARGE, _DISTANCE = 72.0, 0.4  # a word height in a view, and how much smaller the next view is
_FARTHEST = 224  # the longer side of the view that finds a word which fills the frame
_FAINT_LOGIT = -1.0  # of a core that is worth one more view
_LENGTH_SAY = 0.25  # the power of a word's length when two views disagree
_SAME_PLACE = 0.5  # the share of the smaller outline that the other covers
_SURELY_A_WORD = 0.8  # the detector's score


@dataclass(frozen=True, slots=True)
class View:
    """A picture made from the image, the detector's features of it, and the words to read there."""

    picture: Picture
    features: Picture  # (h, w, channels)
    found: Found  # in the picture
    regions: np.ndarray  # the same outlines, in the image


def coarse_view(engine: Engine, config: ModelConfig, image: Picture, options: Options) -> tuple[View, np.ndarray]:
    """The view of the whole image, and the detector's fields."""
    height, width = image.shape[:2]
    if options.size:
        return view_at(engine, image, options.size / max(width, height))
    return view_at(engine, image, _coarse_scale(config, image))


def _coarse_scale(config: ModelConfig, image: Picture) -> float:
    height, width = image.shape[:2]

    def to_pixels(pixels: int, least: float, most: float) -> float:
        return max(min(math.sqrt(pixels / (width * height)), most), least)

    usual = to_pixels(_COARSE_PIXELS, config.coarse_scale, _COARSE_VIEW) * config.search_scale(width, height)
    for_screens = to_pixels(_SCREEN_PIXELS, _LEAST_SCALE, _SCREEN_SCALE)
    if usual >= for_screens:
        return usual
    return max(usual, for_screens if is_drawn(image) else min(for_screens, _PHOTOGRAPH_SCALE))


def all_views(engine: Engine, image: Picture, first: View, fields: np.ndarray) -> Iterator[View]:
    """The coarse view and those that it calls for, each with the words that it answers for."""
    close_ups, is_hinted = CloseUps(image, fields, _scale_of(first.picture, image)), _is_hinted(fields)
    first, answered = replace(first, features=first.features * 1), [first.regions[:0]]
    for close_up in close_ups:
        fields, features = _detect(engine, close_up.picture)
        found = find_outlines(fields)
        regions, own = close_ups.to_image(close_up, found.outlines)
        answered.append(regions[own])
        yield from _kept(View(close_up.picture, features, found, regions), own)
    is_missed = (first.found.scores >= _SURELY_A_WORD) & _is_clear_of(first.regions, np.concatenate(answered))
    yield from _kept(first, ~close_ups.takes_over(first.regions) | is_missed)
    yield from (
        _distant_views(engine, image, first) if len(first.regions) else _farthest_views(engine, image, first, is_hinted)
    )


def _is_clear_of(regions: np.ndarray, others: np.ndarray) -> np.ndarray:
    """(N,): whether the middle of each outline touches none of the `others`."""
    middles = shapely.polygons(outlines.corners(outlines.grown(regions, np.full(4, -0.3))))
    touching, _ = shapely.STRtree(shapely.polygons(outlines.corners(others))).query(middles, "intersects")
    return ~np.isin(np.arange(len(regions)), touching)


def _distant_views(engine: Engine, image: Picture, nearer: View) -> Iterator[View]:
    """Each is further away, while words still seem large."""
    while (side := max(nearer.picture.shape[:2])) > _FARTHEST and (_heights(nearer.found) > _LARGE).any():
        nearer, _ = view_at(engine, image, side * _DISTANCE / max(image.shape[:2]), nearer.picture)
        yield from _kept(nearer, _heights(nearer.found) / _DISTANCE > _LARGE / LEEWAY)


def _farthest_views(engine: Engine, image: Picture, nearer: View, is_hinted: bool) -> Iterator[View]:
    """For an image that showed no word. Letters that fill the frame may not seem words at all."""
    for side in (_FARTHEST, _FARTHEST // 2):
        if side < max(nearer.picture.shape[:2]):
            nearer, fields = view_at(engine, image, side / max(image.shape[:2]), nearer.picture)
            yield from _kept(nearer, np.ones(len(nearer.regions), bool))
            is_hinted |= _is_hinted(fields)
            if not is_hinted or (nearer.found.scores >= _SURELY_A_WORD).any():
                return


def _is_hinted(fields: np.ndarray) -> bool:
    return bool(layout.field_map(fields, layout.CORE).max() > _FAINT_LOGIT)


def _kept(view: View, own: np.ndarray) -> list[View]:
    """With a copy of the features, since the engine reuses its outputs."""
    return [View(view.picture, view.features * 1, view.found[own], view.regions[own])] if own.any() else []


def view_at(engine: Engine, image: Picture, scale: float, copy: Picture | None = None) -> tuple[View, np.ndarray]:
    """A smaller `copy` of the image saves time."""
    picture = resized(image if copy is None else copy, *(max(1, round(side * scale)) for side in image.shape[1::-1]))
    fields, features = _detect(engine, picture)
    fields = without_fine_patterns(picture, fields)
    found = find_outlines(fields)
    return View(picture, features, found, found.outlines / _scale_of(picture, image)), fields


def _scale_of(picture: Picture, image: Picture) -> np.ndarray:
    """(x, y)."""
    return np.divide(picture.shape[1::-1], image.shape[1::-1], dtype=np.float32)


def _heights(found: Found) -> np.ndarray:
    return outlines.sizes(found.outlines)[1]


def merged(views: list[list[Word]]) -> list[Word]:
    """Where a place was read twice, the surer reading stays, with an edge for a whole word over a part."""
    words = list(chain.from_iterable(views))
    if len(words) < 2:
        return words
    order = sorted(range(len(words)), key=lambda index: _preference(words[index]), reverse=True)
    places, owners = shapes([np.array(words[index].polygon) for index in order]), owners_of(views)[order]
    pairs = shapely.STRtree(places).query(places)
    better, worse = pairs[:, pairs[0] < pairs[1]]
    smaller = shapely.area(places)[[better, worse]].min(0)
    is_same = shapely.area(shapely.intersection(places[better], places[worse])) >= _SAME_PLACE * smaller
    kept = np.ones(len(words), bool)
    for first, second in sorted(zip(better[is_same].tolist(), worse[is_same].tolist(), strict=True)):
        # Within a view, a mark that lies in its neighbour's loose outline is another word.
        if kept[first] and (owners[first] != owners[second] or words[order[second]].text in words[order[first]].text):
            kept[second] = False
    return [words[index] for index in sorted(compress(order, kept))]


def _preference(word: Word) -> tuple[bool, float]:
    """A closer view may hold only a part of an address, and read that part better than the whole."""
    return len(word.text) > LONGEST_WORD, word.score * len(word.text) ** _LENGTH_SAY


def _detect(engine: Engine, picture: Picture) -> list[Any]:
    """The detector's maps, (h, w, channels). A large picture goes in tiles, whose maps are joined: no word is cut."""
    height, width = picture.shape[:2]
    axis = int(width > height)
    if (length := picture.shape[axis]) <= _TILE:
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
