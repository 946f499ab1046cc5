"""A second look at small text: the places that seem to hold some are enlarged and packed into one small picture.

It finds what enlarging the whole image would find, for a fraction of the cost.
"""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from spotting.geometry.packing import packed
from spotting.geometry.resampling import Picture, assembled, resized
from spotting.models.dense import layout
from spotting.models.dense.layout import CELL

SMALL = 24.0  # word height in the searched image, in pixels
ZOOM = 1.6
_HINT_LOGIT = -2.0
_MARGIN, _BLOCK = 5, 16  # in cells of the first look, and in pixels of the second
_MAX_SHARE = 0.6  # of the searched image's area; a page of small print is left to the first look


@dataclass(frozen=True, slots=True)
class CloseUps:
    """T tiles. `sources` and `tiles` are (T, 2, 2): top-left and bottom-right, in the image and in `picture`."""

    picture: Picture
    sources: np.ndarray
    tiles: np.ndarray
    owners: np.ndarray  # for each cell of the first look, the tile that answers for it, or -1
    cell_size: np.ndarray  # (2,) in the image's pixels

    def to_image(self, outlines: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Outlines in `picture` mapped to the image, and whether the tile that shows each one answers for it."""
        centres = outlines.mean((1, 2))[:, None]
        inside = ((centres >= self.tiles[:, 0]) & (centres < self.tiles[:, 1])).all(2)
        tile = inside.argmax(1)
        source, target = self.sources[tile, None, None], self.tiles[tile, None, None]
        ratio = (source[..., 1, :] - source[..., 0, :]) / (target[..., 1, :] - target[..., 0, :])
        mapped = ((outlines - target[..., 0, :]) * ratio + source[..., 0, :]).astype(np.float32)
        return mapped, inside.any(1) & (self.owner_of(mapped) == tile)

    def owner_of(self, outlines: np.ndarray) -> np.ndarray:
        middles = outlines[:, :, outlines.shape[2] // 2].mean(1)
        columns, rows = (middles // self.cell_size).astype(int).clip(0, np.array(self.owners.shape[::-1]) - 1).T
        return self.owners[rows, columns]


def close_ups(image: Picture, fields: np.ndarray, scale: np.ndarray) -> CloseUps | None:
    """`fields` are the detector's, for `image` at `scale` (x, y). None where a second look is not worth taking."""
    hints = layout.field_map(fields, layout.CORE) > _HINT_LOGIT
    hints &= layout.field_map(fields, layout.LOG_HEIGHT) < math.log(SMALL / layout.BASE_HEIGHT)
    if not hints.any():
        return None
    near, around = (cv2.dilate(hints.view(np.uint8), np.ones((2 * reach + 1,) * 2, np.uint8)) for reach in (1, _MARGIN))
    _, labels, boxes, _ = cv2.connectedComponentsWithStats(around)
    # Tiles are whole blocks of one lattice, so a word is sampled the same way wherever its tile begins. Otherwise
    # the least change in the first look, as between engines, would move every word in the tile.
    block, limit = max(1, round(_BLOCK / ZOOM / float(scale.mean()))), np.array(image.shape[1::-1])
    corners = np.stack([boxes[1:, :2], boxes[1:, :2] + boxes[1:, 2:4]], 1) * CELL / scale
    starts = np.minimum((corners[:, 0] / block).round().astype(int), (limit - 1) // block) * block
    ends = np.where(corners[:, 1] >= limit - 1, limit, (corners[:, 1] / block).round().astype(int) * block)
    ends = ends.clip(starts + 1, limit)
    sizes = np.maximum((ends - starts) * _BLOCK // block, 1)
    places, (width, height) = packed(-(-sizes // _BLOCK) * _BLOCK)
    if width * height > max(_MAX_SHARE * hints.size * CELL**2, 384**2):
        return None
    moves = zip(*(part.tolist() for part in (starts, ends, places, sizes)), strict=True)
    parts = (
        (*place, resized(image[top:bottom, left:right], *size)) for (left, top), (right, bottom), place, size in moves
    )
    picture = assembled(width, height, parts)
    tiles = np.stack([places, places + sizes], 1)
    return CloseUps(picture, np.stack([starts, ends], 1), tiles, labels * near - 1, CELL / scale)
