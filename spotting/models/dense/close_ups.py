"""Closer views of small text. The places that seem to hold some are enlarged, each to suit its text, and packed.

That finds what enlarging the whole image would find, and the empty parts cost nothing.
Heights are of words, in the pixels of the coarse view.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from spotting.geometry import outlines
from spotting.geometry.packing import packed
from spotting.geometry.resampling import Picture, assembled, on_host, resized
from spotting.models.dense import layout
from spotting.models.dense.layout import CELL

SMALL = 24.0
HINT_LOGIT = -2.0
_WANTED = 27.0  # what small words are enlarged to
_UNRELIABLE = 13.0  # under this, the detector takes words for higher than they are
_LEGIBLE = 5.0  # in the image's own pixels
_LEAST_ZOOM, _ZOOM_STEP = 1.6, 1.25
_MARGIN, _BLOCK = 5, 16  # in cells of the coarse view, and in pixels of a closer one
_MOST_PIXELS, _OVERLAP = 4_000_000, 96  # of one closer view, and between the bands of a place that needs several


@dataclass(frozen=True, slots=True)
class _Kind:
    most_scale: float  # times the image's own size; more only enlarges its blur
    takes: float  # the closer view alone answers for words under this height
    enough: float  # the coarse view does for a place whose usual word is this high


# Print is handed over whole, so that a line's words stay together.
_SIGNS, _PRINT = _Kind(1.44, SMALL, SMALL), _Kind(2.2, 40.0, 19.0)
_PRINT_CELLS = 400  # of hints, in one place
_SAMPLES, _LEAST_FLAT_SHARE = 64, 0.4  # along a picture's side
LEEWAY = 1.3  # views measure a word differently, so each also keeps words a little outside its own range


@dataclass(frozen=True, slots=True)
class _Tile:
    """A rectangle of the image. Corners are (2, 2): top-left and bottom-right."""

    place: int
    source: np.ndarray
    own: np.ndarray  # it answers for words centred here
    size: np.ndarray  # (2,) when enlarged


@dataclass(frozen=True, slots=True)
class CloseUp:
    """T tiles in one picture. `targets` (T, 2, 2) is where they lie in it."""

    picture: Picture
    tiles: list[_Tile]
    targets: np.ndarray


def is_drawn(image: Picture) -> bool:
    """Whether much of it is exactly flat, as a screen or a page is and a photograph is not."""
    step = max(image.shape[:2]) // _SAMPLES + 1
    samples = on_host(image[::step, ::step])
    return bool((samples[:, 1:] == samples[:, :-1]).all(2).sum() > _LEAST_FLAT_SHARE * samples[..., 0].size)


class CloseUps:
    """The places that the coarse view, whose `fields` are of `image` at `scale` (x, y), saw too small."""

    def __init__(self, image: Picture, fields: np.ndarray, scale: np.ndarray) -> None:
        self._image, self._scale, self._tiles = image, scale, list[_Tile]()
        log_heights = layout.field_map(fields, layout.LOG_HEIGHT)
        is_core = layout.field_map(fields, layout.CORE) > HINT_LOGIT
        hints = is_core & (log_heights < math.log(SMALL / layout.BASE_HEIGHT))
        self._owners, self._takes = np.zeros(hints.shape, np.int32), np.zeros(1)
        if not hints.any():
            return
        near, around = (cv2.dilate(hints.view(np.uint8), np.ones((2 * reach + 1,) * 2)) for reach in (1, _MARGIN))
        count, labels, boxes, _ = cv2.connectedComponentsWithStats(around)
        self._takes = np.zeros(count)
        for place, (left, top, width, height, _) in enumerate(boxes[1:].tolist(), 1):
            window = np.s_[top : top + height, left : left + width]
            inside = labels[window] == place
            own_hints = hints[window] & inside
            corners = np.array([[left, top], [left + width, top + height]]) * CELL / scale
            (x0, y0), (x1, y1) = corners.astype(int).tolist()
            kind = _PRINT if own_hints.sum() >= _PRINT_CELLS or is_drawn(image[y0:y1, x0:x1]) else _SIGNS
            measured = is_core[window] & inside if kind is _PRINT else own_hints
            usual = layout.BASE_HEIGHT * math.exp(np.quantile(log_heights[window][measured], 0.4))
            if usual >= kind.enough or usual / scale.mean() < _LEGIBLE:
                continue
            self._takes[place] = kind.takes
            self._owners[window][inside if kind is _PRINT else inside & (near[window] > 0)] = place
            is_level = kind is _SIGNS or layout.field_map(fields, layout.AXIS.start)[window][own_hints].mean() > 0
            self._tiles += self._cut(place, corners, self._scale_for(usual, kind), int(is_level))

    def _scale_for(self, usual: float, kind: _Kind) -> float:
        """In steps, so that a slight change in the coarse view, as between engines, seldom changes it."""
        first = float(self._scale.mean())
        zoom = min(_WANTED / (usual * (0.75 if usual < _UNRELIABLE else 1)), kind.most_scale / first)
        return first * _LEAST_ZOOM * _ZOOM_STEP ** max(0, round(math.log(zoom / _LEAST_ZOOM, _ZOOM_STEP)))

    def _cut(self, place: int, corners: np.ndarray, scale: float, axis: int) -> Iterator[_Tile]:
        """A place's tiles: one, or bands stacked along `axis`, which run with its lines."""
        # Tiles are whole blocks of one lattice, so a word is sampled the same way wherever its tile begins.
        block, limit = max(1, round(_BLOCK / scale)), np.array(self._image.shape[1::-1])
        start = np.minimum((corners[0] / block).round().astype(int), (limit - 1) // block) * block
        end = np.where(corners[1] >= limit - 1, limit, (corners[1] / block).round().astype(int) * block)
        end = end.clip(start + 1, limit)
        breadth = (end - start)[1 - axis] * _BLOCK / block
        overlap = _OVERLAP // _BLOCK * block
        step = max(4 * overlap, int(_MOST_PIXELS / breadth / _BLOCK) * block - 2 * overlap)
        for near in range(start[axis], end[axis], step):
            own, source = np.array([start, end]), np.array([start, end])
            own[:, axis] = near, near + step
            source[:, axis] = np.clip((near - overlap, near + step + overlap), start[axis], end[axis])
            yield _Tile(place, source, own, np.maximum((source[1] - source[0]) * _BLOCK // block, 1))

    def __iter__(self) -> Iterator[CloseUp]:
        group: list[_Tile] = []
        for tile in self._tiles:
            if group and sum(one.size.prod() for one in (*group, tile)) > _MOST_PIXELS:
                yield self._packed(group)
                group = []
            group.append(tile)
        if group:
            yield self._packed(group)

    def _packed(self, tiles: list[_Tile]) -> CloseUp:
        sizes = np.array([tile.size for tile in tiles])
        places, (width, height) = packed(-(-sizes // _BLOCK) * _BLOCK)
        parts = []
        for tile, (x, y) in zip(tiles, places.tolist(), strict=True):
            (left, top), (right, bottom) = tile.source.tolist()
            parts.append((x, y, resized(self._image[top:bottom, left:right], *tile.size.tolist())))
        return CloseUp(assembled(width, height, parts), tiles, np.stack([places, places + sizes], 1))

    def takes_over(self, regions: np.ndarray) -> np.ndarray:
        """(N,): whether a closer view answers for each word of the coarse view. `regions` are in the image."""
        return self._heights(regions) < self._takes[self._owner_of(regions)]

    def to_image(self, close_up: CloseUp, found: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Outlines in the close-up mapped to the image, and whether it answers for each."""
        centres = found.mean((1, 2))[:, None]  # (N, 1, 2)
        is_in_tile = ((centres >= close_up.targets[:, 0]) & (centres < close_up.targets[:, 1])).all(2)
        tile = is_in_tile.argmax(1)
        places, sources, owns = (
            np.array([getattr(one, name) for one in close_up.tiles])[tile] for name in ("place", "source", "own")
        )
        targets = close_up.targets[tile]
        ratios = (sources[:, 1] - sources[:, 0]) / (targets[:, 1] - targets[:, 0])
        shifts = sources[:, 0] - targets[:, 0] * ratios
        regions = (found * ratios[:, None, None] + shifts[:, None, None]).astype(np.float32)

        middles = _middles(regions)
        is_own = is_in_tile.any(1) & (self._owner_of(regions) == places)
        is_own &= ((middles >= owns[:, 0]) & (middles < owns[:, 1])).all(1)
        return regions, is_own & (self._heights(regions) < self._takes[places] * LEEWAY)

    def _heights(self, regions: np.ndarray) -> np.ndarray:
        return outlines.sizes(regions)[1] * self._scale.mean()

    def _owner_of(self, regions: np.ndarray) -> np.ndarray:
        """(N,): the place that answers for each word, or 0."""
        cells = (_middles(regions) * self._scale // CELL).astype(int)
        columns, rows = cells.clip(0, np.array(self._owners.shape[::-1]) - 1).T
        return self._owners[rows, columns]


def _middles(regions: np.ndarray) -> np.ndarray:
    return regions[:, :, outlines.RIBS // 2].mean(1)
